"""Hosted addresses appear here only where nothing is sent."""

import json
import traceback
from types import SimpleNamespace

import openai
import pytest

from rmo_adapters.llm.endpoint import Endpoint
from rmo_async import InputError, OracleDead
from tests.llm.judging import ask, judge_at
from tests.llm.server import error

KEY = "k3y-0123456789/abcdef"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


async def test_openais_secrets_go_to_no_other_host(server, monkeypatch):
    for name in ("ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Token: {KEY}")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OTHER_KEY", "other")
    await ask(judge_at(server))
    await ask(judge_at(server, base_url=None))
    await ask(judge_at(server, api_key_env="OTHER_KEY"))
    assert KEY not in str([call.headers for call in server.calls])
    sent = [call.headers.get("Authorization") for call in server.calls]
    assert sent == [None, None, "Bearer other"]


async def test_a_named_key_is_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    await ask(judge_at(server, api_key_env="OPENAI_API_KEY"))
    assert server.calls[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        (None, "OPENAI_API_KEY"),
        ("https://eu.api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://mine.openai.azure.com", "AZURE_OPENAI_API_KEY"),
        ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        ("https://api.anthropic.com/v1/", "ANTHROPIC_API_KEY"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "GEMINI_API_KEY"),
        ("https://bedrock-runtime.us-west-2.amazonaws.com/openai/v1", "AWS_BEARER_TOKEN_BEDROCK"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "AWS_BEARER_TOKEN_BEDROCK"),
        ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        ("https://bedrock-runtime.s3-us-west-2.amazonaws.com", None),
        ("https://bedrock-runtime.s3.amazonaws.com", None),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://notopenrouter.ai/api.openai.com", None),
    ],
)
def test_each_provider_has_its_own_variable(url, variable):
    assert Endpoint("m", url).key_variable == variable


def test_a_hosted_server_needs_a_key_or_the_word_that_it_has_none():
    with pytest.raises(InputError, match="api_key_env"):
        Endpoint("m", "https://llm.example/v1").check_secrets()
    Endpoint("m", "https://llm.example/v1", "").check_secrets()


async def test_a_missing_key_stops_the_opening_and_not_the_building(server):
    judge = judge_at(server, api_key_env="ABSENT_KEY")
    with pytest.raises(InputError, match="judge: set the environment variable ABSENT_KEY"):
        await judge.open(SimpleNamespace(items=judge.items))
    assert "ABSENT_KEY" in judge.notes[0]
    assert judge_at(server).notes == []


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "http://user:s3cret@127.0.0.1/v1"},
        {"base_url": "http://127.0.0.1/v1?key=s3cret"},
        {"base_url": "s3cret"},
        {"base_url": "http://127.0.0.1:s3cret"},
        {"api_key_env": "sk-s3cret"},
        {"api_key_env": "gsk_s3cret"},
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(options):
    with pytest.raises(InputError) as raised:
        Endpoint("m", **options).check_secrets()
    assert "s3cret" not in str(raised.value)


async def test_a_key_that_the_server_repeats_is_not_kept(server):
    judge = judge_at(server, api_key_env="OPENAI_API_KEY", parameters={"user": KEY})
    server.reply = lambda call: f"{call.headers['Authorization']}\n[[A]]"
    verdict = await ask(judge)
    server.reply = lambda call: error(401, f"{'x' * 390}{KEY}")
    with pytest.raises(OracleDead, match="Check the key in OPENAI_API_KEY") as raised:
        await ask(judge)
    kept = verdict, json.dumps(judge.settings()), judge.endpoint, judge.fingerprint(), judge
    assert KEY[:8] not in str((kept, traceback.format_exception(raised.value)))


def test_judges_share_limits_by_address_and_key(server):
    keyed = judge_at(server, api_key_env="OPENAI_API_KEY")
    assert judge_at(server).endpoint == judge_at(server, model="other").endpoint != keyed.endpoint


async def test_azure_is_called_as_the_sdks_own_client_calls_it(server):
    server.reply = lambda call: "[[A]]"
    origin = server.url.removesuffix("/v1")
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=origin, api_key=KEY, api_version="2024-10-21"
    ) as client:
        await client.chat.completions.create(model="mine", messages=[])
    options = {"model": "mine", "api_key_env": "OPENAI_API_KEY"}
    await ask(judge_at(server, base_url=origin, api_version="2024-10-21", **options))
    await ask(judge_at(server, base_url=origin + server.calls[0].path, **options))
    theirs, *ours = [
        (call.path, call.headers["api-key"], call.headers.get("Authorization"))
        for call in server.calls
    ]
    assert ours == [theirs, theirs]
