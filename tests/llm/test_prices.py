"""Hosted addresses appear here only where nothing is sent."""

from decimal import Decimal

import genai_prices
import pytest
from aiohttp import web
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice, Tier, TieredPrices
from hypothesis import given
from hypothesis import strategies as st

from rmo_adapters.llm.completion import Usage
from rmo_adapters.llm.endpoint import Endpoint
from rmo_adapters.llm.prices import Tariff
from rmo_adapters.llm.token_bounds import most_tokens
from rmo_async import Budget, InputError, OracleDead, TryAgain, rank
from tests.llm.judging import QUERY, RATES, ask, graded, judge_at, pair
from tests.llm.server import completion, error


@pytest.mark.parametrize(
    ("options", "price", "paid"),
    [
        ({}, 0, False),
        ({"model": "deepseek-r1:8b"}, 0, False),
        ({"model": "gpt-4o", "usd_per_call": 0}, 0, False),
        ({"usd_per_million_tokens": {"input": 0, "output": 0}}, 0, False),
        ({"usd_per_call": 0.01}, 0.01, True),
        ({"model": "openai/gpt-oss-20b"}, 0, False),
        ({"model": "meta-llama/Llama-3.3-70B-Instruct"}, 0, False),
        ({"headers": {"X-Gateway-Key": "abc"}}, None, True),
        ({"api_key_env": "PROXY_KEY"}, None, True),
        ({"base_url": "https://api.openai.com/v1", "model": "gpt-4o-search-preview"}, None, True),
        ({"base_url": "https://openrouter.ai/api/v1", "model": "perplexity/sonar"}, None, True),
        ({"base_url": "https://llm.example/v1", "model": "gpt-4o"}, None, True),
        ({"base_url": "https://api.openai.com/v1"}, None, True),
    ],
)
def test_flat_free_and_unknown_prices(server, options, price, paid):
    judge = judge_at(server, **options)
    assert (judge.price, judge.paid, judge.worst_case(QUERY).usd) == (price, paid, price)


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://api.openai.com/v1", "gpt-4o"),
        ("https://mine.openai.azure.com", "gpt-4o"),
        ("https://openrouter.ai/api/v1", "openai/gpt-4o"),
        ("https://api.mistral.ai/v1", "mistral-large-latest"),
        ("https://api.anthropic.com/v1/", "claude-haiku-4-5"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini-2.5-flash"),
        ("https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1", "openai.gpt-oss-20b-1:0"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "qwen.qwen3-next-80b-a3b"),
        ("http://localhost:4000", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("http://localhost:4000", "bedrock/amazon.nova-pro-v1:0"),
        ("http://localhost:4000", "groq/llama-3.3-70b-versatile"),
        ("http://localhost:4000", "vertex_ai/gemini-2.5-flash"),
        ("http://localhost:4000", "google/gemini-2.5-flash"),
        ("http://localhost:4000", "openrouter/openai/gpt-4o"),
        ("http://localhost:4000", "gpt-4o"),
        ("http://localhost:4000", "anthropic/claude-sonnet-4-5"),
    ],
)
def test_listed_prices_leave_small_budgets_usable(server, url, model):
    judge = judge_at(server, base_url=url, model=model)
    assert 0 < judge.price < judge.worst_case(QUERY).usd < 0.1


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://api.groq.com/openai/v1", "llama-3.3-70b-versatile"),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
        ("https://mine.openai.azure.com", "o3-mini"),
        ("https://mine.openai.azure.com", "o4-mini"),
        ("https://mine.openai.azure.com", "gpt-4o"),
    ],
)
def test_a_batch_is_half_price_whether_or_not_the_table_says_so(server, url, model):
    direct, batched = judge_at(server, base_url=url, model=model).prices_by_mode
    assert batched == pytest.approx(direct / 2)


@pytest.mark.parametrize(
    ("model", "times"),
    [("gpt-4o", 1), ("o3", 1), ("gpt-5", 1), ("gpt-5.2", 1), ("gpt-5.4", 1.1), ("gpt-6-sol", 1.1)],
)
@pytest.mark.parametrize("batch", [False, True])
def test_openais_regional_hosts_charge_more_for_newer_models(server, model, times, batch):
    plain, regional = (
        judge_at(server, base_url=f"https://{host}/v1", model=model, batch=batch)
        for host in ("api.openai.com", "eu.api.openai.com")
    )
    assert regional.price == pytest.approx(times * plain.price)
    assert regional.worst_case(QUERY).usd == pytest.approx(times * plain.worst_case(QUERY).usd)


def test_logprobs_are_not_bought_from_a_provider_that_ignores_them(server):
    with pytest.raises(InputError, match="Anthropic sends no logprobs"):
        judge_at(server, base_url="https://api.anthropic.com/v1", verdict="logprobs")


async def test_cached_tokens_and_the_tier_granted_are_priced_as_the_table_says(server):
    usage = {"prompt_tokens": 900, "completion_tokens": 40}
    usage["prompt_tokens_details"] = {"cached_tokens": 600}
    server.reply = lambda call: completion("[[A]]", usage=usage, service_tier="priority")
    listed = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=900, output_tokens=40, cache_read_tokens=600),
        "gpt-4o",
        price_context={"service_tier": "priority"},
    )
    assert (await ask(judge_at(server, model="gpt-4o"))).usd == float(listed.total_price)


async def test_reasoning_that_shows_only_in_the_total_is_charged(server):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1100}
    server.reply = lambda call: completion("[[A]]", usage=usage)
    assert (await ask(judge_at(server, usd_per_million_tokens=RATES))).usd == 0.0102


@pytest.fixture
def router(server, monkeypatch):
    """The loopback server, taken for OpenRouter."""
    set_up = Endpoint.__init__

    def as_openrouter(self, *arguments):
        set_up(self, *arguments)
        self.provider, self.local = "openrouter", False

    monkeypatch.setattr(Endpoint, "__init__", as_openrouter)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return server


@pytest.mark.parametrize(("byok", "usd"), [(False, 0.25), (True, 1.25)])
async def test_openrouters_own_figure_is_charged(router, byok, usd):
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25, "is_byok": byok}
    usage["cost_details"] = {"upstream_inference_cost": 1}
    router.reply = lambda call: completion("[[A]]", usage=usage)
    assert (await ask(judge_at(router))).usd == usd


@pytest.mark.parametrize("price", [{"model": "openai/gpt-4o"}, {"usd_per_million_tokens": RATES}])
async def test_openrouters_dearest_allowed_provider_is_within_the_worst_case(router, price):
    provider = {"sort": "throughput", "max_price": {"prompt": 1, "completion": 999}}
    judge = judge_at(router, parameters={"provider": provider}, **price)
    await ask(judge)
    sent, worst = router.calls[0].body["provider"], judge.worst_case(QUERY)
    most = sent["max_price"]
    assert (sent["sort"], most["prompt"], most["request"]) == ("throughput", 1, 0)
    assert 0.8 * worst.usd < most["completion"] * worst.output_tokens / 1e6 < worst.usd
    router.reply = lambda call: error(404, "No endpoints found that satisfy the max price")
    with pytest.raises(OracleDead, match="raise usd_per_million_tokens"):
        await ask(judge)


async def test_openrouter_is_told_to_keep_the_prompt_whole_and_to_honour_logprobs(router):
    off = [{"id": "context-compression", "enabled": False}]
    await ask(judge_at(router, model="openai/gpt-4o", verdict="logprobs"))
    await ask(judge_at(router, model="openai/gpt-4o", parameters={"plugins": off}))
    assert [call.body["plugins"] for call in router.calls] == [off, off]
    assert [call.body["provider"].get("require_parameters") for call in router.calls] == [
        True,
        None,
    ]


async def test_the_fee_for_caching_is_declined_where_there_is_one(server):
    for model in ("gpt-5.6", "gpt-4o", "claude-sonnet-4-5"):
        await ask(judge_at(server, model=model))
    sent = [call.body.get("prompt_cache_options") for call in server.calls]
    assert sent == [{"mode": "explicit"}, None, None]

    unknown = error(400, "Unrecognized request argument supplied: prompt_cache_options")
    server.reply = lambda call: unknown if "prompt_cache_options" in call.body else "[[A]]"
    judge = judge_at(server, model="gpt-5.6")
    with pytest.raises(TryAgain):
        await judge.compare(QUERY)
    assert (await ask(judge)).score == 1


@pytest.mark.parametrize("model", ["my-alias", "gpt-4o-mini"])
async def test_a_proxys_first_bill_bounds_its_later_ones(server, model):
    def proxy(call):
        usage = (300, 20) if call.number == 1 else (len(call.prompt), call.limit)
        usd = {"x-litellm-response-cost": str((usage[0] * 15 + usage[1] * 75) / 1e6)}
        return web.json_response(completion("[[A]]", usage=usage), headers=usd)

    server.reply = proxy
    judge = judge_at(server, model=model)
    assert (await judge.compare(QUERY)).usd == 0.006
    for _ in range(3):
        worst_case = judge.worst_case(QUERY).usd
        assert 0.3 < (await judge.compare(QUERY)).usd <= worst_case
    assert judge.worst_case(QUERY).usd < 0.6
    await judge.close()


@pytest.mark.parametrize(
    ("options", "named", "usd"),
    [
        ({"model": "gpt-4o-mini"}, "gpt-4o-2024-08-06", 0.00035),
        ({"model": "my-alias"}, "gpt-4o", 0.00035),
        ({"model": "gpt-4o-mini"}, "gpt-4o-mini-2024-07-18", 0.000021),
        ({"model": "gpt-4o"}, "gpt-4o-mini", 0.00035),
        ({"model": "my-alias"}, "deepseek-r1", 0),
        ({"model": "my-alias", "usd_per_call": 0}, "gpt-4o", 0),
    ],
)
async def test_an_alias_is_charged_as_the_dearer_model_that_answered(server, options, named, usd):
    server.reply = lambda call: completion("[[A]]", model=named)
    assert (await ask(judge_at(server, **options))).usd == usd


@pytest.mark.parametrize("alias", ["gpt-4o-mini", "my-alias"])
async def test_an_alias_of_a_dearer_model_stops_a_run_with_a_dollar_cap(server, alias):
    server.reply = lambda call: completion("[[A]]", model="gpt-4o-2024-08-06")
    data = graded()
    ranking = await rank(data.models, [judge_at(server, data, model=alias)], budget=Budget(usd=1))
    assert (ranking.stopped, server.count, ranking.spent.usd) == ("oracle-failed", 1, 0.00035)
    assert "gpt-4o-2024-08-06 answered" in ranking.cause


async def test_a_proxy_that_knows_no_price_does_not_make_a_listed_model_free(server):
    nothing = {"x-litellm-response-cost": "0.0"}
    server.reply = lambda call: web.json_response(completion("[[A]]"), headers=nothing)
    assert (await ask(judge_at(server, model="gpt-4o"))).usd == 0.00035
    assert (await ask(judge_at(server))).usd == 0


async def test_a_project_that_is_set_to_the_priority_tier_is_within_the_worst_case(server):
    server.reply = lambda call: completion("A", usage=(200, call.limit), service_tier="priority")
    judge = judge_at(server, model="gpt-4o")
    assert (await ask(judge)).usd <= judge.worst_case(QUERY).usd


@pytest.mark.parametrize("mode", ["text", "json", "logprobs"])
@pytest.mark.parametrize(
    "answer", ["x" * 3000, "語" * 3000, "ﷺ" * 300], ids=["x", "cjk", "ligature"]
)
async def test_the_worst_case_covers_a_token_a_byte_and_a_full_reply(server, mode, answer):
    def dearest(call):
        tokens = len(call.prompt.replace("ﷺ", "x" * 33).encode()) + 300
        return completion("A", usage=(tokens, call.limit), tokens=[{"A": 1}])

    server.reply = dearest
    judge = judge_at(server, pair(answer), verdict=mode, usd_per_million_tokens=RATES)
    billed = (await ask(judge)).usd
    assert billed <= judge.worst_case(QUERY).usd < 1.2 * billed


def test_a_lone_surrogate_has_a_bound():
    assert most_tokens(["\ud800"]) == most_tokens(["abc"])


def tiered(base, higher):
    return TieredPrices(Decimal(base), [Tier(2000, Decimal(higher))])


TIERED = ModelPrice(
    input_mtok=tiered(1, 2), cache_write_mtok=tiered(2, 4), output_mtok=tiered(5, 9)
)


@given(st.integers(1, 4000), st.integers(0, 500), st.integers(0, 5000), st.integers(0, 5000))
def test_no_usage_costs_more_than_its_bound(prompt, output, cached, written):
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    usage = Usage(prompt_tokens=prompt, completion_tokens=output, prompt_tokens_details=details)
    steps = Tariff(ModelInfo(id="", match=ClauseEquals(""), prices=TIERED), {})
    assert steps.usd(usage) <= steps.most(prompt, output)
    priority = Tariff.listed("gpt-4o", Endpoint("gpt-4o"), {"service_tier": "priority"})
    assert priority.usd(usage, "priority") <= priority.most(prompt, output)


async def test_a_server_that_bills_above_the_worst_case_gets_no_more_calls(server):
    server.reply = lambda call: completion("[[A]]", usage=(100, 50_000))
    judge = judge_at(server, usd_per_million_tokens=RATES)
    assert (await judge.compare(QUERY)).usd == 0.5002
    with pytest.raises(OracleDead, match="ignores max_tokens"):
        await ask(judge)
    assert server.count == 1


def test_the_limit_has_the_name_that_each_provider_honours(server):
    def name(url):
        return judge_at(server, model="gpt-4o", base_url=url).chat.parameters.limit_name

    assert name("https://api.openai.com/v1") == "max_completion_tokens"
    assert name("https://mine.openai.azure.com") == "max_completion_tokens"
    assert name("https://api.deepseek.com") == "max_tokens"


def test_our_sums_agree_with_the_librarys_on_its_whole_table():
    details = {"cached_tokens": 300, "cache_write_tokens": 100}
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            tariff = Tariff(model, {})
            for prompt in (900, 300_000):
                usage = Usage(
                    prompt_tokens=prompt, completion_tokens=70, prompt_tokens_details=details
                )
                theirs = genai_prices.Usage(
                    input_tokens=prompt,
                    output_tokens=70,
                    cache_read_tokens=300,
                    cache_write_tokens=100,
                )
                listed = model.calc_price(theirs, provider)
                if listed.model_price.output_mtok and not listed.model_price.output_reasoning_mtok:
                    assert tariff.usd(usage) == pytest.approx(float(listed.total_price)), model.id
                    assert tariff.usd(usage) <= tariff.most(prompt + 500, 70), model.id
                    compared += 1
    assert compared > 2000
