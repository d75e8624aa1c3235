"""Headers for gateways: they are sent with every request, and their values are kept nowhere."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rmo_adapters.llm.endpoint import Endpoint
from rmo_async import InputError, OracleDead
from tests.llm.batch_server import BatchServer
from tests.llm.judging import ask, judge_at
from tests.llm.server import completion, error, longer_wins

TOKEN, LITERAL = 'gw-0123"456789/abcdef', "team-9876543210"
HEADERS = {"X-Gateway-Key": "Bearer ${GATEWAY_KEY}", "X-Team": LITERAL}


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", TOKEN)


async def test_values_may_hold_variables_and_dollar_signs(server):
    await ask(judge_at(server, headers=HEADERS | {"X-Plain": "$GATEWAY_KEY $$HOME a$b"}))
    sent = server.calls[0].headers
    assert (sent["x-gateway-key"], sent["x-team"]) == (f"Bearer {TOKEN}", LITERAL)
    assert sent["x-plain"] == f"{TOKEN} $HOME a$b"


def test_a_header_can_take_the_place_of_the_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-gateway")
    for url in ("https://gateway.example/v1", "https://api.openai.com/v1"):
        endpoint = Endpoint("m", url, headers={"Authorization": "Bearer $GATEWAY_KEY"})
        endpoint.check_secrets()
        assert endpoint.headers() == {"authorization": f"Bearer {TOKEN}"}


def test_openai_alone_is_told_the_organisation_and_the_project(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    assert Endpoint("m").headers() == {"openai-organization": "org", "openai-project": "project"}
    assert Endpoint("m", "https://gateway.example/v1").headers() == {}


def test_a_new_value_buys_nothing_again(server):
    one, other = (judge_at(server, headers={"X-Key": key}) for key in ("s3cret", "rotated"))
    assert (one.fingerprint(), one.settings()) == (other.fingerprint(), other.settings())
    assert one.endpoint != other.endpoint


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"X-Key": "${ABSENT_KEY}"}, "set the environment variable ABSENT_KEY"),
        ({"X-Key": "s3cret\r\nX-Other: 1"}, "x-key must be one line"),
        ({"X-Key": "s3cret é"}, "x-key must be one line"),
        ({"X-Key: s3cret": ""}, "names and texts"),
        ({"X-Key": ["s3cret"]}, "names and texts"),
        ("X-Key: s3cret", "names and texts"),
        ({"Content-Length": "1"}, "cannot be set"),
    ],
)
def test_a_bad_header_is_refused_without_its_value(headers, message):
    with pytest.raises(InputError, match=message) as raised:
        Endpoint("m", "http://127.0.0.1:1", headers=headers).check_secrets()
    assert "s3cret" not in str(raised.value)


async def test_a_short_value_is_hidden_in_an_error_and_spoils_no_other_word(server):
    judge = judge_at(server, headers={"X-Pin": "k7", "X-Debug": "1", "X-Version": "v1"})
    server.reply = lambda call: error(401, "x-pin=k7, x-debug: 1. Allowed: 1,100 of k77 at 0.1")
    with pytest.raises(OracleDead) as raised:
        await ask(judge)
    assert "x-pin=[key], x-debug: [key]. Allowed: 1,100 of k77 at 0.1" in str(raised.value)
    assert judge.settings()["base_url"] == server.url


SETTINGS = """
[budget]
usd = 5
[data]
answers = "answers.csv"
[[candidates]]
name = "live"
{chat}
[[oracles]]
type = "llm"
batch = true
poll_seconds = 0.001
{chat}
"""


def test_no_value_reaches_the_journal_the_log_or_any_output(tmp_path):
    """A gateway that repeats them in answers, in reasons and in errors, direct and in batches."""
    echo = f"{TOKEN} {LITERAL} {json.dumps(TOKEN)}"

    def reply(call):
        if call.number % 4 == 1:
            return error(500, echo) if call.number < 9 else error(400, echo, code="content_filter")
        return completion(f"{echo}\n{longer_wins(call)['choices'][0]['message']['content']}")

    rows = "".join(f"Question {n}?,old,Answer {n}\n" for n in range(6))
    (tmp_path / "answers.csv").write_text(f"prompt,model,response\n{rows}")
    with BatchServer(reply) as server:
        seen = []
        server.trouble = lambda route: seen.append(server.last_request.headers.get("x-team"))
        table = ", ".join(f'{name} = "{value}"' for name, value in HEADERS.items())
        chat = f'model = "gpt-4o"\nbase_url = "{server.url}"\nheaders = {{ {table} }}\n'
        chat += "retry = { first_delay = 0.001 }"
        (tmp_path / "rmo.toml").write_text(SETTINGS.format(chat=chat))
        command = [Path(sys.executable).with_name("rmo"), "run", "--verbose"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert set(seen) == {LITERAL}
    kept = done.stdout + done.stderr
    kept += b"".join(path.read_bytes() for path in tmp_path.glob("rmo-out/**/*.*"))
    assert b"[key]" in kept
    assert b"456789/abcdef" not in kept and LITERAL.encode() not in kept
