"""OpenAI's files and batches on loopback, from the SDK's types and the Batch API's guide.

Every object that it sends is validated by the SDK's own type. A batch moves on one status each
time it is polled. Its lines are answered by `reply`, as direct calls are.
"""

import asyncio
import json
import random
import tempfile
from collections import Counter
from hashlib import blake2b
from itertools import count
from pathlib import Path

from aiohttp import web
from openai.types import Batch, FileDeleted, FileObject

from tests.llm.server import Call, JudgeServer, error, longer_wins

ENDPOINT = "/v1/chat/completions"
MAX_REQUESTS, MAX_BYTES = 50_000, 200 * 10**6
ENDED = ("completed", "failed", "expired", "cancelled")
NEXT = {"validating": "in_progress", "in_progress": "finalizing"}


def prompt_tokens(body):
    return len(Call(0, "", {}, body, None).prompt) // 4


def _identity(body):
    return blake2b(repr((body["model"], body["messages"])).encode()).digest()[:12]


def _sent(kind, fields):
    kind.model_validate(fields, strict=False)
    return web.json_response(fields)


class BatchServer(JudgeServer):
    def __init__(self, reply=longer_wins, *, keep_calls=True):
        super().__init__(reply, keep_calls=keep_calls)
        self.files, self.batches = {}, {}
        self.queue_limit = float("inf")
        """On the prompt tokens of the batches that have not ended."""
        self.ending = lambda batch: ("completed", None)
        """A batch's last status, and how many of its lines run. A status of None holds it back."""
        self.trouble = lambda route: None
        """A response to send instead, for a route such as "POST batches". It may be async."""
        self.after = lambda route: None
        """The same, once the request has had its effect."""
        self.spoil = lambda route, response: response
        """The last word on each response, which it may cut or replace."""
        self.full = lambda limit: f"Enqueued token limit reached. Limit: {limit:,} enqueued tokens."
        """The words for a full queue."""
        self.submitted = Counter()
        """How often each model and messages were in a batch that was accepted."""
        self.uploaded = 0
        self._numbers = count(1)
        self.queued = {}
        self._folder = tempfile.TemporaryDirectory()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._folder.cleanup()

    async def _handle(self, request):
        if request.path.endswith("/chat/completions"):
            return await super()._handle(request)
        kind, *rest = request.path.removeprefix("/openai").removeprefix("/v1").strip("/").split("/")
        route = " ".join([request.method, kind, *["id"] * bool(rest), *rest[1:]])
        self.last_request = request
        if route == "POST files":
            data = await self._receive(request)
        else:
            data = await request.json() if route == "POST batches" else request.query
        # A server goes on with a request that it has read, whether or not the client still lives.
        return await asyncio.shield(self._serve(route, data, *rest[:1]))

    async def _serve(self, route, data, *id):
        if (response := await _awaited(self.trouble(route))) is not None:
            return response
        if id and id[0] not in (self.files if "files" in route else self.batches):
            return error(404, f"No such object: {id[0]}")
        response = getattr(self, "_" + route.lower().replace(" ", "_"))(*id or [data])
        instead = await _awaited(self.after(route))
        return self.spoil(route, response if instead is None else instead)

    def _path(self, id):
        return Path(self._folder.name, id)

    async def _receive(self, request):
        fields = {"id": f"file-{next(self._numbers)}"}
        async for part in await request.multipart():
            if part.name != "file":
                fields[part.name] = await part.text()
                continue
            fields["filename"] = part.filename
            with self._path(fields["id"]).open("wb") as file:
                while chunk := await part.read_chunk(2**20):
                    self.uploaded += file.write(chunk)
        return fields

    def _store(self, id, filename, purpose):
        size = self._path(id).stat().st_size
        fixed = {"object": "file", "created_at": 0, "status": "processed"}
        self.files[id] = {
            "id": id,
            "bytes": size,
            "filename": filename,
            "purpose": purpose,
            **fixed,
        }
        return id

    def _post_files(self, fields):
        if fields.get("purpose") != "batch" or not fields.get("filename", "").endswith(".jsonl"):
            return error(400, "Invalid file format for Batch API. Must be .jsonl")
        if self._path(fields["id"]).stat().st_size > MAX_BYTES:
            return error(413, "The file is too large.")
        return self._get_files_id(self._store(**fields))

    def _get_files(self, query):
        wanted = [f for f in self.files.values() if query.get("purpose") in (None, f["purpose"])]
        return _page(wanted, query, 10_000, 10_000)

    def _get_files_id(self, id):
        return _sent(FileObject, self.files[id])

    def _get_files_id_content(self, id):
        return web.Response(body=self._path(id).read_bytes())

    def _delete_files_id(self, id):
        del self.files[id]
        return _sent(FileDeleted, {"id": id, "object": "file", "deleted": True})

    def _post_batches(self, fields):
        metadata = fields.get("metadata") or {}
        if fields.keys() - {"input_file_id", "endpoint", "completion_window", "metadata"}:
            return error(400, "Unknown parameter.")
        if (fields.get("endpoint"), fields.get("completion_window")) != (ENDPOINT, "24h"):
            return error(400, "Invalid endpoint or completion_window.")
        if len(metadata) > 16 or any(
            len(key) > 64 or not isinstance(value, str) or len(value) > 512
            for key, value in metadata.items()
        ):
            return error(400, "Invalid metadata.", param="metadata")
        if fields.get("input_file_id") not in self.files:
            return error(400, "No such file.", param="input_file_id")
        id = f"batch_{next(self._numbers)}"
        counts = {"total": 0, "completed": 0, "failed": 0}
        batch = {**fields, "id": id, "object": "batch", "created_at": 0, "status": "validating"}
        self.batches[id] = batch | {"request_counts": counts, "errors": self._accept(batch)}
        return _sent(Batch, self.batches[id] | {"errors": None})

    def _lines(self, batch):
        with self._path(batch["input_file_id"]).open("rb") as file:
            yield from map(json.loads, file)

    def _accept(self, batch):
        """The errors that validation will report. An oversized batch is created, and then fails."""

        def failure(code, message=""):
            return {"object": "list", "data": [{"code": code, "message": message}]}

        ids, models, tokens, requests = set(), set(), 0, []
        for line in self._lines(batch):
            if line["custom_id"] in ids or len(line["custom_id"]) > 64:
                return failure("duplicate_custom_id")
            if (line["method"], line["url"]) != ("POST", ENDPOINT):
                return failure("invalid_url")
            ids.add(line["custom_id"])
            models.add(line["body"]["model"])
            tokens += prompt_tokens(line["body"])
            requests.append(_identity(line["body"]))
        if len(models) != 1:
            return failure("mismatched_model" if models else "empty_file")
        if len(ids) > MAX_REQUESTS:
            return failure("too_many_tasks")
        if tokens + sum(self.queued.values()) > self.queue_limit:
            return failure("token_limit_exceeded", self.full(self.queue_limit))
        self.queued[batch["id"]] = tokens
        self.submitted.update(requests)
        batch["size"] = len(ids)
        return None

    def _get_batches(self, query):
        return _page(list(self.batches.values()), query, 20, 100)

    def _get_batches_id(self, id):
        batch = self.batches[id]
        if batch["errors"]:
            batch["status"] = "failed"
        elif batch["status"] in NEXT:
            batch["request_counts"]["total"] = batch["size"]
            batch["status"] = NEXT[batch["status"]]
        elif batch["status"] not in ENDED and (ending := self.ending(batch))[0]:
            self._end(batch, *ending)
        return _sent(Batch, batch)

    def _end(self, batch, status, run):
        results = {"output": [], "error": []}
        for number, line in enumerate(self._lines(batch)):
            result = {
                "id": "batch_req",
                "custom_id": line["custom_id"],
                "response": None,
                "error": None,
            }
            if run is None or number < run:
                self.count += 1
                call = Call(self.count, line["url"], {}, line["body"], None)
                self.calls += [call] * self._keep_calls
                reply = self.reply(call)
                failed = isinstance(reply, web.Response)
                code, body = (reply.status, json.loads(reply.text)) if failed else (200, reply)
                result["response"] = {"status_code": code, "request_id": "req", "body": body}
                batch["request_counts"]["failed" if failed else "completed"] += 1
            elif failed := status == "expired":
                result["error"] = {"code": "batch_expired", "message": "The window expired."}
            else:
                continue
            results["error" if failed else "output"].append(json.dumps(result, ensure_ascii=False))
        for kind, lines in results.items():
            if lines:
                random.Random(0).shuffle(lines)
                id = f"file-{next(self._numbers)}"
                self._path(id).write_text("\n".join(lines) + "\n", encoding="utf-8")
                batch[f"{kind}_file_id"] = self._store(id, f"{kind}.jsonl", "batch_output")
        batch["status"] = status
        del self.queued[batch["id"]]


async def _awaited(value):
    return await value if asyncio.iscoroutine(value) else value


def _page(entries, query, default, most):
    limit, entries = int(query.get("limit", default)), entries[::-1]
    if not 1 <= limit <= most:
        return error(400, "Invalid limit.", param="limit")
    start = [entry["id"] for entry in entries].index(query["after"]) + 1 if "after" in query else 0
    more = start + limit < len(entries)
    return web.json_response(
        {"object": "list", "data": entries[start : start + limit], "has_more": more}
    )
