"""Whole runs through an outage, a spent account and a proxy, beside a run that met none."""

import asyncio
import json

import anyio
import httpx2
import pytest
from aiohttp import web

from benchmarks.judge_throughput import every_cell
from rmo_adapters import LLMCandidate, LLMJudge
from rmo_async import Budget, Dataset, InputError, rank
from tests.llm.judging import RATES, graded, judge_at
from tests.llm.server import Call, error, longer_wins
from tests.scheduler.test_budget import on_virtual_clock

DATA = graded(4, 12)
SLOTS = 8
LOOK_AHEAD_USD = 2 * SLOTS * 0.00035
"""How many calls are in flight when a method ends depends on timing."""


def outcome(ranking):
    return ranking.stopped, ranking.order, ranking.proven, ranking.separated, ranking.standings


async def run_with(reply, usd=20, **options):
    """On a transport with no socket, so that the clock can be virtual. A call takes a second."""
    calls = []

    async def handle(request):
        calls.append(call := Call(len(calls) + 1, "", {}, json.loads(request.content), None))
        response = reply(call)
        await anyio.sleep(1 if isinstance(response, dict) else 0.1)
        if isinstance(response, dict):
            return httpx2.Response(200, json=response)
        return httpx2.Response(response.status, headers=dict(response.headers), text=response.text)

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(handle)) as client:
        address = {"model": "gpt-4o", "base_url": "http://127.0.0.1:1", "http_client": client}
        judge = LLMJudge("judge", DATA, **address, **options.pop("judge", {}))
        return await rank(DATA.models, [judge], budget=Budget(usd=usd), **options), calls


def refuse_the_connection():
    raise httpx2.ConnectError("Connection refused")


OUTAGES = {
    "502": lambda: error(502),
    "503": lambda: error(503),
    "refused": refuse_the_connection,
    "429": lambda: error(429),
    "429 with a delay": lambda: error(429, headers={"retry-after": "20"}),
    "Gemini's 429": lambda: error(429, details=[{"retryDelay": "45s"}]),
    "OpenRouter's 402": lambda: error(402, headers={"retry-after": "5"}),
    "Groq's 498": lambda: error(498),
}


@pytest.fixture(scope="module")
def expected():
    return on_virtual_clock(run_with(longer_wins))[0]


@pytest.mark.looptime
@pytest.mark.parametrize("failure", OUTAGES.values(), ids=OUTAGES)
async def test_five_minutes_of_outage_change_nothing(failure, expected):
    now = asyncio.get_running_loop().time
    start = now() + 2.5
    ranking, _ = await run_with(lambda c: failure() if 0 < now() - start < 300 else longer_wins(c))
    assert now() > start + 300
    assert (outcome(ranking), ranking.spent.failures) == (outcome(expected), 0)
    assert ranking.spent.calls_unknown <= 20
    assert ranking.spent.usd - ranking.spent.usd_unknown == pytest.approx(
        expected.spent.usd, abs=LOOK_AHEAD_USD
    )


class Billed:
    """gpt-4o, with replies of `tokens(call)`. It bills the calls that it then fails, too."""

    def __init__(self, failing=(), tokens=lambda call: 330 + call.number % 7 * 10):
        self.failing, self.tokens, self.usd = failing, tokens, 0.0

    def __call__(self, call):
        usage = len(call.prompt) // 4, min(needed := self.tokens(call), call.limit)
        self.usd += (usage[0] * 2.5 + usage[1] * 10) / 1e6
        if call.number in self.failing:
            return error(502)
        return longer_wins(call, usage=usage, finish="stop" if usage[1] == needed else "length")


@pytest.mark.looptime
@pytest.mark.parametrize("failing", [range(1, 9), range(60, 68), range(1, 144, 18)], ids=str)
async def test_a_job_of_55_cents_gets_through_eight_502s_under_a_cap_of_a_dollar(failing):
    ranking, _ = await run_with(server := Billed(failing), usd=1, method=every_cell)
    assert (ranking.stopped, ranking.health["judge"].verdicts) == ("done", 144)
    assert ranking.spent.usd_known == pytest.approx(0.55, abs=0.04)
    assert server.usd <= ranking.spent.usd < 0.8


@pytest.mark.looptime
async def test_a_run_that_errors_leave_no_money_for_says_so():
    ranking, _ = await run_with(server := Billed(range(1, 999, 2)), usd=1, method=every_cell)
    assert server.usd <= ranking.spent.usd <= 1
    assert f"worst case of {ranking.spent.calls_unknown} calls" in ranking.cause


@pytest.mark.looptime
async def test_a_lowered_limit_costs_a_judge_that_thinks_at_length_little(tmp_path):
    options = {"usd": 7, "method": every_cell, "journal": tmp_path / "journal.db"}
    ranking, _ = await run_with(Billed(tokens=lambda call: 3500), **options)
    assert (ranking.stopped, ranking.health["judge"].verdicts) == ("done", 144)
    assert 0 < ranking.spent.retries <= SLOTS
    assert ranking.spent.usd < 1.04 * 144 * 0.0354


@pytest.mark.looptime
async def test_a_cap_with_room_leaves_the_limit_alone():
    _, calls = await run_with(Billed(), usd=20)
    assert {call.limit for call in calls} == {4096}


@pytest.mark.looptime
async def test_a_prompt_that_always_crashes_the_server_fails_alone():
    ranking, _ = await run_with(
        lambda call: error(500) if "Question 3?" in call.prompt else longer_wins(call), tolerance=0
    )
    assert (ranking.stopped, ranking.order) == ("done", ["m3", "m2", "m1", "m0"])
    assert 0 < ranking.health["judge"].failures <= 12


@pytest.mark.looptime
async def test_openai_is_sent_no_more_tokens_a_minute_than_it_counts():
    now, counted = asyncio.get_running_loop().time, []

    def reply(call):
        counted.append((now(), len(call.prompt) // 4 + call.limit))
        return longer_wins(call, usage=(len(call.prompt) // 4, 10))

    await run_with(reply, judge={"tokens_per_minute": 30_000})
    minutes = [sum(n for at, n in counted if start <= at < start + 60) for start, _ in counted]
    assert 20_000 < max(minutes) <= 30_000


NO_CREDIT = {
    "OpenAI": lambda: error(429, "You exceeded your current quota.", code="insufficient_quota"),
    "Anthropic": lambda: error(400, "Your credit balance is too low to access the API."),
    "Anthropic's limit": lambda: error(400, "You have reached your specified API usage limits."),
    "Groq": lambda: error(400, "A spend alert was reached.", code="blocked_api_access"),
    "LiteLLM": lambda: error(400, "Budget has been exceeded!", type="budget_exceeded"),
    "OpenRouter, DeepSeek": lambda: error(402, "Insufficient Balance"),
    "in unknown words": lambda: error(400, "Saldo agotado."),
}


@pytest.mark.looptime
@pytest.mark.parametrize("provider", NO_CREDIT)
async def test_a_spent_account_stops_the_run_and_it_resumes(provider, tmp_path):
    journal = tmp_path / "journal.db"
    stopped, calls = await run_with(
        lambda call: NO_CREDIT[provider]() if call.number > 20 else longer_wins(call),
        journal=journal,
    )
    assert (stopped.stopped, stopped.spent.failures) == ("oracle-failed", 0)
    assert sum("Question" in call.prompt for call in calls) <= 20 + SLOTS
    resumed, _ = await run_with(longer_wins, journal=journal)
    assert (resumed.stopped, resumed.order, resumed.spent.reused) == ("done", DATA.models[::-1], 20)


async def test_a_filtered_prompt_is_paid_for_once(server, tmp_path):
    filtered = lambda call: "Question 3?" in call.prompt  # noqa: E731
    server.reply = lambda c: error(400, code="content_filter") if filtered(c) else longer_wins(c)
    for _ in range(2):
        ranking = await rank(
            DATA.models,
            [judge_at(server, DATA, usd_per_million_tokens=RATES)],
            budget=Budget(usd=20),
            tolerance=0,
            journal=tmp_path / "journal.db",
        )
    assert ranking.health["judge"].failures == sum(map(filtered, server.calls)) > 0
    assert ranking.spent.calls == 0


class Proxy:
    """Keyless, on loopback, and paid: $15 and $75 for a million tokens."""

    def __init__(self):
        self.usd = 0.0

    def __call__(self, call):
        usage = len(call.prompt) // 4 + 1, min(call.limit or 300, 300 * call.number)
        self.usd += (usd := (usage[0] * 15 + usage[1] * 75) / 1e6)
        reply = longer_wins(call) | {
            "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        }
        return web.json_response(reply, headers={"x-litellm-response-cost": str(usd)})


@pytest.mark.parametrize("cap", [0.1, 2])
@pytest.mark.parametrize("paid", ["judge", "candidate"])
async def test_the_cap_holds_behind_a_proxy_that_reports_costs(server, tmp_path, cap, paid):
    proxy, data, model = Proxy(), graded(3, 40), "bedrock/some-model"
    server.reply = lambda call: proxy(call) if call.body["model"] == model else longer_wins(call)
    if paid == "candidate":
        live = LLMCandidate("live", model=model, base_url=server.url)
        data = Dataset(data.prompts, data.answers, {"live": live})
    for _ in range(4):
        judge = judge_at(server, data, model=model if paid == "judge" else "free")
        ranking = await rank(
            data.models, [judge], budget=Budget(usd=cap), tolerance=0, journal=tmp_path / "j.db"
        )
        assert ranking.stopped == "budget"
        assert cap / 5 < proxy.usd == pytest.approx(ranking.spent_in_journal.usd)
        assert proxy.usd <= cap


async def test_the_cap_holds_when_a_proxy_serves_a_dearer_model_under_a_listed_name(server):
    bills = []

    def reply(call):
        tokens = call.limit if bills else 10
        bills.append(tokens * 30e-6)
        headers = {"x-litellm-response-cost": str(bills[-1])}
        return web.json_response(longer_wins(call, usage=(100, tokens)), headers=headers)

    server.reply = reply
    judge = judge_at(server, DATA, model="gpt-4o-mini")
    await rank(DATA.models, [judge], budget=Budget(usd=0.5))
    assert 0.3 < sum(bills) <= 0.5


@pytest.mark.parametrize("model", ["us.anthropic.claude-next-v1:0", "bedrock/mine", "claude-next"])
async def test_a_hosted_model_with_no_price_is_not_free_behind_a_proxy(server, model):
    def run(budget, **options):
        data = graded(2, 3)
        return rank(data.models, [judge_at(server, data, model=model, **options)], budget=budget)

    stopped = await run(Budget(usd=1))
    assert (stopped.stopped, server.count) == ("oracle-failed", 1)
    assert "usd_per_million_tokens" in stopped.cause
    assert (await run(Budget(usd=1), usd_per_call=0)).stopped == "done"
    assert (await run(Budget(calls=1000))).stopped == "done"


async def test_a_proxy_with_no_budget_gets_one_call(server):
    server.reply = Proxy()
    with pytest.raises(InputError, match="reported a cost"):
        await rank(DATA.models, [judge_at(server, DATA)])
    assert server.count == 1
