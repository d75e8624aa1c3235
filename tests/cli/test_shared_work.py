"""`baseline`, `reuse` and `moved_from` in rmo.toml, against a judge on loopback."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.llm.server import JudgeServer, longer_wins

SETTINGS = """
baseline = "short"
[budget]
calls = 500
[data]
answers = "${HERE}/answers.csv"
[[oracles]]
type = "llm"
name = "judge"
model = "some-judge"
usd_per_call = 0.01
base_url = "${JUDGE_URL}"
"""
GATE = "gate", "--candidate", "long", "--baseline", "middle"
CHECK = "check", "--labels", "labels.csv"


@pytest.fixture
def server(rmo, monkeypatch, tmp_path):
    sizes = {"short": 1, "middle": 5, "long": 9}
    rows = [
        f"{n},Q{n},{x},{n}{'!' * (size + n % 7)}" for x, size in sizes.items() for n in range(8)
    ]
    Path("answers.csv").write_text("\n".join(["question_id,prompt,model,response", *rows]))
    labels = [f"{n},long,middle,model_a" for n in range(8)]
    Path("labels.csv").write_text("\n".join(["question_id,model_a,model_b,winner", *labels]))
    Path("mine").mkdir()
    Path("mine/rmo.toml").write_text(f'reuse = ["../rmo-out"]\n{SETTINGS}')
    monkeypatch.setenv("HERE", str(tmp_path))
    with JudgeServer(longer_wins) as server:
        monkeypatch.setenv("JUDGE_URL", server.url)
        yield server


def test_a_second_folder_buys_nothing_for_the_same_jobs(rmo, server):
    first = rmo("run", "--json", settings=SETTINGS).json
    assert first["standings"]["short"]["rating"]["value"] == 1000
    codes = [rmo(*GATE).code, rmo(*CHECK).code]
    bought = server.count
    assert rmo("run", "mine", "--dry-run", "--json").json["reusable"] > 0
    assert not Path("mine/rmo-out").exists()
    second = rmo("run", "mine", "--json").json
    assert second["standings"] == first["standings"]
    assert [rmo(*GATE, "mine").code, rmo(*CHECK, "mine").code] == codes
    assert not {2, 3} & {*codes}
    assert (server.count, second["spent_in_journal"]["calls"]) == (bought, 0)


def test_a_missing_newer_or_damaged_journal_is_refused_before_any_call(rmo, server):
    def refused(words):
        for command in (["run"], ["run", "--dry-run"], GATE, CHECK):
            outcome = rmo(*command, "mine")
            assert outcome.code == 3 and words in outcome.err and "../rmo-out" in outcome.err

    refused("no journal to reuse")
    assert server.count == 0
    rmo("run", settings=SETTINGS)
    bought, journal = server.count, Path("rmo-out/journal.db")
    for change, words in (
        ("UPDATE results SET total = 1 - total", "damaged"),
        ("PRAGMA user_version = 99", "Upgrade"),
    ):
        with closing(sqlite3.connect(journal)) as database, database:
            database.execute(change)
        refused(words)
    assert server.count == bought


def test_a_judge_that_moved_keeps_its_verdicts_only_if_the_settings_say_so(
    rmo, server, monkeypatch
):
    rmo("run", settings=SETTINGS)
    with JudgeServer(longer_wins) as gateway:
        monkeypatch.setenv("OLD_URL", server.url)
        monkeypatch.setenv("JUDGE_URL", gateway.url)
        assert rmo("run", settings=SETTINGS + 'moved_from = "${OLD_URL}"').code == 0
        assert gateway.count == 0
        assert rmo("run", settings=SETTINGS).code == 0
        assert gateway.count > 0


def test_an_unknown_baseline_is_named(rmo, server):
    outcome = rmo("run", settings=SETTINGS.replace('"short"', '"shrot"'))
    assert (outcome.code, server.count) == (2, 0) and "Did you mean 'short'" in outcome.err
