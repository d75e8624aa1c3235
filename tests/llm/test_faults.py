"""Each way in which a server can fail, its kind of fault, and what it is charged."""

import math
import socket
import time
from email.utils import formatdate

import anyio
import pytest
from aiohttp import web

from rmo_adapters.llm import connection
from rmo_adapters.llm.http_faults import Refusal
from rmo_async import NoVerdict, OracleDead, TooLong, TryAgain, Unavailable
from tests.llm.judging import QUERY, RATES, ask, judge_at, pair
from tests.llm.server import DROP, completion, error

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
BILLED, UNKNOWN = 0.0003, None
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41.5s"}


def body(text, status=200):
    return web.Response(text=text, status=status)


def refused():
    reply = completion(None)
    reply["choices"][0]["message"]["refusal"] = "I won't."
    return reply


CASES = {
    "rate": (error(429, "Quota exceeded, wait.", code="429"), Unavailable, "Rate limited", 0),
    "credit type": (error(429, type="insufficient_quota"), OracleDead, "no credit", 0),
    "credit code": (error(429, code="credit_balance_exhausted"), OracleDead, "no credit", 0),
    "402": (error(402, "Add credits."), OracleDead, "no credit.*Add credits", 0),
    "408": (error(408), TryAgain, "408", UNKNOWN),
    "409": (error(409), Unavailable, "409", 0),
    "498": (error(498, "Capacity exceeded."), Unavailable, "busy", 0),
    "503": (error(503), Unavailable, "busy or down", 0),
    "529": (error(529, "Overloaded"), Unavailable, "Overloaded", 0),
    "credit on hold": (error(402, headers={"retry-after": "3"}), Unavailable, "402", 0),
    "over a minute's tokens": (error(429, "Request too large for m"), TooLong, "too long", 0),
    "500": (error(500), Unavailable, "500", UNKNOWN),
    "504": (error(504), TryAgain, "504", UNKNOWN),
    "502 page": (body("<html>Bad gateway</html>", 502), Unavailable, "Bad gateway", UNKNOWN),
    "told to retry": (error(400, headers={"x-should-retry": "true"}), TryAgain, "400", 0),
    "401": (error(401), OracleDead, "No key was sent", 0),
    "404": (body('{"error": "no such model"}', 404), OracleDead, "no such model", 0),
    "in a list": (body('[{"error": {"message": "Nope"}}]', 401), OracleDead, "Nope", 0),
    "redirect": (error(307, headers={"location": "/elsewhere"}), OracleDead, "redirects", 0),
    "parameter": (error(400, "Only 1 works.", param="temperature"), OracleDead, "temperature", 0),
    "too long": (error(400, code="context_length_exceeded"), TooLong, "too long", 0),
    "too long, vLLM": (error(400, "maximum context length; max_tokens"), TooLong, "too long", 0),
    "moderation": (error(403, metadata={"flagged_input": "x"}), NoVerdict, "filter", 0),
    "dropped": (DROP, TryAgain, "broke", UNKNOWN),
    "html": (body("<html>"), TryAgain, "not a JSON object", UNKNOWN),
    "cut json": (body('{"choices": [{"mess'), TryAgain, "not a JSON object", UNKNOWN),
    "null": (body("null"), TryAgain, "not a JSON object", UNKNOWN),
    "deep": (body('{"error":' + "[" * 100_000), TryAgain, "not a JSON object", UNKNOWN),
    "no choices": ({"usage": USAGE}, TryAgain, "no message", BILLED),
    "odd choices": ({"choices": [7], "usage": USAGE}, TryAgain, "no message", BILLED),
    "error in a 200": ({"error": {"code": 502, "message": "Down"}}, Unavailable, "Down", UNKNOWN),
    "402 in a 200": ({"error": {"code": 402}, "usage": USAGE}, OracleDead, "no credit", BILLED),
    "failed midway": (completion("[[A]]", finish="error"), TryAgain, "middle", BILLED),
    "filtered reply": (completion("[[A]]", finish="content_filter"), NoVerdict, "filter", BILLED),
    "filtered, no message": (
        {"choices": [{"finish_reason": "content_filter: OTHER"}], "usage": USAGE},
        *(NoVerdict, "filter", BILLED),
    ),
    "window full": (completion("[[A]]", finish="model_length"), NoVerdict, "model_length", BILLED),
    "unheard of": (completion("[[A]]", finish="RECITATION"), NoVerdict, "not whole", BILLED),
    "refusal": (refused(), NoVerdict, "I won't", BILLED),
    "empty": (completion(None), NoVerdict, "empty", BILLED),
    "unreadable": (completion("Hard to say."), NoVerdict, "Hard to say", BILLED),
}


@pytest.mark.parametrize(("reply", "kind", "message", "usd"), CASES.values(), ids=CASES)
async def test_a_failure_is_sorted_and_charged(server, reply, kind, message, usd):
    server.reply = lambda call: reply
    with pytest.raises(kind, match=message) as raised:
        await ask(judge_at(server, temperature=0, usd_per_million_tokens=RATES))
    assert (type(raised.value), raised.value.cost.usd, server.count) == (kind, usd, 1)


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (400, "API key not valid. Please pass a valid API key.", "No key was sent"),
        (400, "Model Not Exist", "check model"),
        (400, "some-judge is not a valid model ID", "check model"),
        (400, "max_tokens is too large", "rejects the parameter max_tokens"),
        (403, "You are not allowed to request logprobs from this model", "parameter logprobs"),
        (403, "Request blocked by a guardrail.", "refused access"),
        (400, "Saldo agotado.", "refuses every request.*Saldo"),
        (422, "Odd.", "refuses every request"),
    ],
)
async def test_a_trivial_prompt_tells_the_accounts_trouble_from_the_cells(
    server, status, message, advice
):
    judge = judge_at(server, verdict="logprobs", usd_per_million_tokens=RATES)
    server.reply = lambda call: error(status, message)
    with pytest.raises(OracleDead, match=advice) as raised:
        await ask(judge)
    assert raised.value.cost.usd == 0

    server.reply = lambda call: error(status, message) if "Why?" in call.prompt else "OK"
    with pytest.raises(NoVerdict, match="refused this prompt") as raised:
        await ask(judge)
    assert (raised.value.cost.usd, raised.value.final) == (BILLED, False)

    server.reply = lambda call: error(status, message) if "Why?" in call.prompt else error(429)
    with pytest.raises(Unavailable):
        await ask(judge)


async def test_a_filtered_prompt_is_charged_for_its_input_alone_and_only_once(server):
    server.reply = lambda call: error(400, code="content_filter")
    judge = judge_at(server, usd_per_million_tokens=RATES)
    with pytest.raises(NoVerdict, match="content filter") as raised:
        await ask(judge)
    assert raised.value.final
    assert raised.value.cost.usd == judge.worst_case(QUERY).input_tokens * RATES["input"] / 1e6


async def test_a_refused_connection_is_free(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="Could not connect") as raised:
            url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
            await ask(judge_at(server, base_url=url))
    assert raised.value.cost.usd == 0


async def half_a_reply(call):
    response = web.StreamResponse(headers={"content-length": "1000"})
    await response.prepare(call.request)
    await response.write(b'{"choices"')
    await anyio.sleep(0.02 if call.number == 1 else 60)
    return DROP


async def test_a_reply_that_breaks_off_or_hangs_leaves_the_judge_usable(server):
    server.reply = half_a_reply
    judge = judge_at(server)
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
    server.reply = lambda call: error(429, "You exceeded your quota.", details=[{}, RETRY_INFO])
    with pytest.raises(Unavailable) as raised:
        await ask(judge_at(server))
    assert raised.value.after == 41.5

    def server_delay(headers):
        return Refusal(429, {}, headers).delay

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


def vllm(window):
    def reply(call):
        tokens = len(call.prompt) // 4
        if tokens + (call.limit or 1) <= window:
            return completion("[[A]]", usage=(tokens, min(50, window - tokens)))
        return error(
            400,
            f"This model's maximum context length is {window} tokens. However, you requested "
            f"{call.limit or 0} output tokens and your prompt contains {tokens} input tokens.",
        )

    return reply


@pytest.mark.parametrize(("window", "requests"), [(2048, 4), (4096, 4), (4200, 6)])
async def test_our_own_limit_on_output_never_makes_a_prompt_too_long(server, window, requests):
    server.reply = vllm(window)
    judge = judge_at(server, usd_per_million_tokens=RATES)
    assert [(await judge.compare(QUERY)).score for _ in range(3)] == [1, 1, 1]
    assert server.count == requests
    await judge.close()
    with pytest.raises(TooLong):
        await ask(judge_at(server, pair("word" * window), usd_per_million_tokens=RATES))


def ollama(window, kept, characters_per_token):
    def reply(call):
        tokens = len(call.prompt) // characters_per_token
        return completion("[[A]]", usage=(kept if tokens > window else tokens, 5))

    return reply


@pytest.mark.parametrize(
    ("window", "kept"), [(4096, 2050), (4096, 2051), (4096, 4096), (6000, 3002)]
)
@pytest.mark.parametrize(("word", "per_token"), [("word, ", 4), ("語", 1), ("Überprüfung ", 3)])
async def test_a_prompt_that_was_cut_silently_gives_no_vote(server, window, kept, word, per_token):
    server.reply = ollama(window, kept, per_token)
    frame = len(judge_at(server, pair("")).messages(QUERY)[0][1])

    def judge_of(tokens):
        return judge_at(server, pair((word * 10_000)[: tokens * per_token - frame]))

    with pytest.raises(NoVerdict, match=f"too long.*only {kept} tokens"):
        await ask(judge_of(window + 1))
    # A prompt that really has that many tokens is read whole, unless none longer would be.
    assert (await ask(judge_of(min(kept, window - 1)))).score == 1


async def test_far_too_few_tokens_for_the_words_give_no_vote(server):
    server.reply = lambda call: completion("[[A]]", usage=(2400, 5))
    with pytest.raises(NoVerdict, match="only 2400 tokens"):
        await ask(judge_at(server, pair("word " * 3000)))
    assert server.count == 1


async def test_togethers_logprobs_are_read(server):
    reply = completion("A")
    top = {"A": math.log(0.6), "B": math.log(0.4)}
    logprobs = {"tokens": ["A"], "token_logprobs": [top["A"]], "top_logprobs": [top]}
    reply["choices"][0]["logprobs"] = logprobs
    server.reply = lambda call: reply
    assert (await ask(judge_at(server, verdict="logprobs"))).score == pytest.approx(0.6)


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
