"""Each way in which a server can fail, its kind of fault, and what it is charged."""

import socket
import time
from email.utils import formatdate

import anyio
import pytest
from aiohttp import web

from rmo_adapters.llm import connection
from rmo_adapters.llm.http_faults import server_delay
from rmo_async import NoVerdict, OracleDead, TryAgain
from tests.llm.judging import QUERY, RATES, ask, judge_at, pair
from tests.llm.server import DROP, completion, error

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
BILLED, UNKNOWN = 0.0003, None
NO = {"x-should-retry": "false"}


def body(text, status=200):
    return web.Response(text=text, status=status)


def refused():
    reply = completion(None)
    reply["choices"][0]["message"]["refusal"] = "I won't."
    return reply


CASES = {
    "rate": (error(429, "Quota exceeded, wait.", code="429"), TryAgain, "Rate limited", 0),
    "credit type": (error(429, type="insufficient_quota"), OracleDead, "no credit", 0),
    "credit code": (error(429, code="credit_balance_exhausted"), OracleDead, "no credit", 0),
    "402": (error(402, "Add credits."), OracleDead, "no credit.*Add credits", 0),
    "408": (error(408), TryAgain, "408", UNKNOWN),
    "409": (error(409), TryAgain, "409", 0),
    "500": (error(500), TryAgain, "500", UNKNOWN),
    "502 page": (body("<html>Bad gateway</html>", 502), TryAgain, "Bad gateway", UNKNOWN),
    "told not to retry": (error(500, headers=NO), NoVerdict, "500", UNKNOWN),
    "told to retry": (error(400, headers={"x-should-retry": "true"}), TryAgain, "400", 0),
    "401": (error(401), OracleDead, "No key was sent", 0),
    "404": (body('{"error": "no such model"}', 404), OracleDead, "no such model", 0),
    "in a list": (body('[{"error": {"message": "Nope"}}]', 403), OracleDead, "Nope", 0),
    "redirect": (error(307, headers={"location": "/elsewhere"}), OracleDead, "redirects", 0),
    "parameter": (error(400, "Only 1 works.", param="temperature"), OracleDead, "temperature", 0),
    "limit's value": (error(400, "max_tokens is too large"), OracleDead, "max_tokens", 0),
    "too long": (error(400, code="context_length_exceeded"), NoVerdict, "too long", 0),
    "too long, vLLM": (error(400, "maximum context length; max_tokens"), NoVerdict, "too long", 0),
    "filter": (error(400, code="content_filter"), NoVerdict, "content filter", UNKNOWN),
    "moderation": (error(403, metadata={"flagged_input": "x"}), NoVerdict, "filter", UNKNOWN),
    "other 400": (error(400, "Odd."), NoVerdict, "Odd", 0),
    "dropped": (DROP, TryAgain, "broke", UNKNOWN),
    "html": (body("<html>"), TryAgain, "not a JSON object", UNKNOWN),
    "cut json": (body('{"choices": [{"mess'), TryAgain, "not a JSON object", UNKNOWN),
    "null": (body("null"), TryAgain, "not a JSON object", UNKNOWN),
    "deep": (body('{"error":' + "[" * 100_000), TryAgain, "not a JSON object", UNKNOWN),
    "no choices": ({"usage": USAGE}, TryAgain, "no message", BILLED),
    "odd choices": ({"choices": [7], "usage": USAGE}, TryAgain, "no message", BILLED),
    "error in a 200": ({"error": {"code": 502, "message": "Down"}}, TryAgain, "Down", UNKNOWN),
    "402 in a 200": ({"error": {"code": 402}, "usage": USAGE}, OracleDead, "no credit", BILLED),
    "failed midway": (completion("[[A]]", finish="error"), TryAgain, "middle", BILLED),
    "filtered reply": (completion("[[A]]", finish="content_filter"), NoVerdict, "filter", BILLED),
    "refusal": (refused(), NoVerdict, "I won't", BILLED),
    "empty": (completion(None), NoVerdict, "empty", BILLED),
    "unreadable": (completion("Hard to say."), NoVerdict, "Hard to say", BILLED),
}


@pytest.mark.parametrize(("reply", "kind", "message", "usd"), CASES.values(), ids=CASES)
async def test_a_failure_is_sorted_and_charged(server, reply, kind, message, usd):
    server.reply = lambda call: reply
    with pytest.raises(kind, match=message) as raised:
        await ask(judge_at(server, temperature=0, usd_per_million_tokens=RATES))
    assert raised.value.cost.usd == usd
    assert server.count == 1


both_transports = pytest.mark.parametrize("concurrency", [8, 256])


@both_transports
async def test_a_refused_connection_is_free(server, concurrency):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(TryAgain, match="Could not connect") as raised:
            url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
            await ask(judge_at(server, base_url=url, concurrency=concurrency))
    assert raised.value.cost.usd == 0


async def half_a_reply(call):
    response = web.StreamResponse(headers={"content-length": "1000"})
    await response.prepare(call.request)
    await response.write(b'{"choices"')
    await anyio.sleep(0.02 if call.number == 1 else 60)
    return DROP


@both_transports
async def test_a_reply_that_breaks_off_or_hangs_leaves_the_judge_usable(server, concurrency):
    server.reply = half_a_reply
    judge = judge_at(server, concurrency=concurrency)
    with pytest.raises(TryAgain, match="broke"):
        await judge.compare(QUERY)
    with pytest.raises(TimeoutError), anyio.fail_after(0.1):
        await judge.compare(QUERY)
    server.reply = lambda call: "[[A]]"
    assert (await ask(judge)).score == 1


async def test_a_huge_reply_is_refused(server, monkeypatch):
    monkeypatch.setattr(connection, "MAX_REPLY_BYTES", 1000)
    server.reply = lambda call: "x" * 2000 + "[[A]]"
    with pytest.raises(NoVerdict, match="over the limit"):
        await ask(judge_at(server))


async def test_the_servers_delay_is_passed_on(server):
    server.reply = lambda call: error(429, headers={"Retry-After-Ms": "250", "Retry-After": "9"})
    with pytest.raises(TryAgain) as raised:
        await ask(judge_at(server))
    assert raised.value.after == 0.25
    assert server_delay({"retry-after": "9"}) == 9
    assert 50 < server_delay({"retry-after": formatdate(time.time() + 60, usegmt=True)}) <= 60
    assert [server_delay({"retry-after": odd}) for odd in ("", "soon", "nan", "-1")] == [None] * 4


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}, "many"])
async def test_a_verdict_without_usage_is_kept_at_an_unknown_cost(server, usage):
    server.reply = lambda call: completion("[[A]]", usage=usage)
    verdict = await ask(judge_at(server, usd_per_million_tokens=RATES))
    assert (verdict.score, verdict.usd) == (1, None)


async def test_content_in_parts_leaves_out_the_thinking(server):
    parts = [{"type": "thinking", "text": "Final: [[A]]"}, {"type": "text", "text": "[[B]]"}]
    server.reply = lambda call: completion(parts)
    assert (await ask(judge_at(server))).score == 0


@pytest.mark.parametrize(("words", "tokens_read"), [(3000, 2500), (1500, 2048), (3000, 4098)])
async def test_a_prompt_that_the_server_cut_silently_gives_no_vote(server, words, tokens_read):
    answer = "word, " * words
    server.reply = lambda call: completion("[[A]]", usage=(tokens_read, 5))
    with pytest.raises(NoVerdict, match=f"too long.*only {tokens_read} tokens"):
        await ask(judge_at(server, pair(answer)))
    assert server.calls[0].answers[0] == answer


async def test_a_prompt_that_just_fills_a_window_is_not_taken_for_cut(server):
    server.reply = lambda call: completion("[[A]]", usage=(2048, 5))
    assert (await ask(judge_at(server, pair("word, " * 900)))).score == 1


async def test_the_limit_takes_the_name_that_the_model_wants(server):
    unsupported = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.reply = lambda call: error(400, unsupported) if "max_tokens" in call.body else "[[A]]"
    judge = judge_at(server, max_tokens=50)
    with pytest.raises(TryAgain) as raised:
        await judge.compare(QUERY)
    assert raised.value.cost.usd == 0
    assert (await judge.compare(QUERY)).score == 1
    assert server.calls[-1].body["max_completion_tokens"] == 50
    server.reply = lambda call: error(400, unsupported)
    with pytest.raises(OracleDead):
        await ask(judge)
