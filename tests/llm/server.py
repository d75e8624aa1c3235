"""An OpenAI-compatible server on loopback, in a thread, for tests and benchmarks.

    with JudgeServer() as server:
        LLMJudge("judge", data, model="some-judge", base_url=server.url)

By default the longer answer wins, in whichever verdict mode is asked for, and a prompt that is
not a judge's gets an answer. For anything else pass `reply`: a function, sync or async, from a
`Call` to a text, a `completion(...)`, an `error(...)`, any aiohttp response, or `DROP`.
"""

import asyncio
import base64
import inspect
import json
import math
import re
import threading
from dataclasses import dataclass

from aiohttp import web

DROP = object()
"""Close the connection without a reply."""


@dataclass
class Call:
    number: int
    path: str
    headers: dict
    body: dict
    request: web.BaseRequest

    @property
    def prompt(self):
        return "\n".join(part["text"] for part in self._parts if part["type"] == "text")

    @property
    def images(self):
        """The bytes of each image, in order."""
        urls = [part["image_url"]["url"] for part in self._parts if part["type"] == "image_url"]
        return [base64.b64decode(url.partition(";base64,")[2]) for url in urls]

    @property
    def _parts(self):
        contents = [message["content"] for message in self.body["messages"]]
        lists = ([{"type": "text", "text": x}] if isinstance(x, str) else x for x in contents)
        return [part for parts in lists for part in parts]

    @property
    def answers(self):
        """The two answers in the default template, each with its turns joined."""
        return [
            "\n".join(
                text
                for _, text in re.findall(rf"<(answer_{x}\w*)>\n(.*?)\n</\1>", self.prompt, re.S)
            )
            for x in "ab"
        ]

    @property
    def limit(self):
        return self.body.get("max_tokens") or self.body.get("max_completion_tokens")


def completion(text, *, finish="stop", usage=(100, 10), tokens=None, **fields):
    """`tokens` is a list of {token: probability}, with the token that was written first."""
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": text},
    }
    if tokens:
        tops = [[{"token": t, "logprob": math.log(p)} for t, p in top.items()] for top in tokens]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top} for top in tops]}
    if isinstance(usage, tuple):
        usage = {
            "prompt_tokens": usage[0],
            "completion_tokens": usage[1],
            "total_tokens": sum(usage),
        }
    return {"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage, **fields}


def error(status, message="", *, headers=None, **fields):
    return web.json_response(
        {"error": {"message": message, **fields}}, status=status, headers=headers
    )


def verdict(call, label, **options):
    """ "A", "B" or "C", in the form that the call asks for."""
    if call.body.get("logprobs"):
        others = dict.fromkeys(sorted({"A", "B", "C"} - {label}), 0.05)
        return completion(label, tokens=[{label: 0.9, **others}], **options)
    if "response_format" in call.body:
        fields = {"reason": "It says more.", "verdict": "tie" if label == "C" else label}
        return completion(json.dumps(fields), **options)
    return completion(f"It says more.\n[[{label}]]", **options)


def longer_wins(call, **options):
    if "<answer_a" not in call.prompt:
        return completion(f"{call.body['model']} answers: {call.body['messages'][-1]['content']}")
    first, second = map(len, call.answers)
    return verdict(call, "C" if first == second else "A" if first > second else "B", **options)


class JudgeServer:
    def __init__(self, reply=longer_wins, *, keep_calls=True):
        self.reply = reply
        self.calls = []
        self.count = 0
        self._keep_calls = keep_calls

    async def _handle(self, request):
        body = json.loads(await request.content.read())
        self.count += 1
        call = Call(self.count, request.path_qs, request.headers, body, request)
        if self._keep_calls:
            self.calls.append(call)
        reply = self.reply(call)
        if inspect.isawaitable(reply):
            reply = await reply
        if reply is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(reply, str):
            reply = completion(reply)
        return web.json_response(reply) if isinstance(reply, dict) else reply

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
