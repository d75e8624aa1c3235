"""Judges and live candidates in whole runs, with a journal."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import judge_faults
from rmo_adapters import LLMCandidate
from rmo_async import Budget, Dataset, InputError, rank
from rmo_async.data.dataset import Prompt
from tests.llm.judging import QUICK, RATES, graded, judge_at, pair
from tests.llm.server import JudgeServer, completion, error, longer_wins, verdict

EXAMPLE = Path(__file__).parents[2] / "examples" / "llm_leaderboard"


@pytest.fixture
def run(server, tmp_path):
    async def run(data, budget=None, on_progress=None, **options):
        judge = judge_at(server, data, **options)
        return await rank(
            data.models,
            [judge],
            tolerance=0,
            budget=budget or Budget(usd=20),
            journal=tmp_path / "journal.db",
            on_progress=on_progress,
        )

    return run


async def test_a_second_run_reuses_verdicts_until_the_judge_changes(run, server):
    first = await run(graded())
    assert (first.order, first.stopped, first.spent.usd) == (["m2", "m1", "m0"], "done", 0)
    assert (await run(graded(), concurrency=1, max_tokens=99)).spent.calls == 0
    for change in ({"model": "other"}, {"version": "2"}, {"system": "Be fair."}):
        again = await run(graded(), **change)
        assert (again.spent.calls, again.spent.reused) == (first.spent.calls, 0)


async def test_a_judge_that_has_moved_keeps_its_verdicts_if_it_says_so(run, server):
    await run(graded())
    with JudgeServer() as new:
        moved = {"base_url": new.url, "moved_from": f"{server.url}/"}
        assert (await run(graded(), **moved)).spent.calls == 0
        assert (await run(graded(4), **moved)).spent.calls == new.count > 0
        assert (await run(graded(), base_url=new.url)).spent.reused == 0


async def test_failed_cells_are_paid_for_again_only_after_a_change_of_settings(run, server):
    def reply(call):
        if "Question 2" in call.prompt and call.limit < 300:
            return completion("Let me think", finish="length")
        return longer_wins(call)

    server.reply, failures, calls = reply, [], []
    for limit, price in ((100, 1), (100, 1), (100, 2), (200, 2), (200, 2), (100, 2), (300, 2)):
        ranking = await run(graded(), max_tokens=limit, usd_per_call=price / 100)
        failures.append(ranking.health["judge"].failures)
        calls.append(ranking.spent.calls)
    failed = failures[0]
    assert failed and failures == [failed] * 6 + [0]
    assert calls[1:] == [0, 0, failed, 0, 0, failed]


@pytest.mark.parametrize("cap", [5, 20])
@pytest.mark.parametrize(
    "doubtful", [lambda: error(400, "No."), lambda: completion("[[A]]", usage=(2050, 5))]
)
async def test_the_request_that_checks_a_reply_counts_as_a_call(run, server, doubtful, cap):
    def reply(call):
        return doubtful() if "Question 1" in call.prompt else completion("[[C]]")

    server.reply = reply
    ranking = await run(graded(words=1000), Budget(calls=cap), concurrency=3)
    assert server.count == ranking.spent.calls == cap
    assert ranking.stopped == "budget"
    assert (await run(graded(words=1000), Budget(calls=cap))).spent_in_journal.calls == cap


async def test_an_edited_answer_is_judged_again(run):
    await run(pair())
    assert (await run(pair(first="Now by far the longer of the two."))).order[0] == "zeta-model"


async def test_identical_answers_tie_at_no_cost(run, server):
    ranking = await run(pair("Same.", "Same."), usd_per_call=1)
    assert (server.count, ranking.spent.usd, ranking.proven) == (0, 0, set())
    assert ranking.health["judge"].ties == 2


async def test_an_unreadable_verdict_is_no_vote_and_is_offered_again(run, server):
    server.reply = lambda call: "Hard to say."
    failed = await run(pair())
    health = failed.health["judge"]
    assert (health.verdicts, health.failures, failed.proven) == (0, 2, set())
    assert "Hard to say" in str(health.errors)
    server.reply = longer_wins
    assert (await run(pair())).proven == {("omega-model", "zeta-model")}


async def test_no_credit_stops_the_run_at_once_and_a_rate_limit_is_waited_out(run, server):
    server.reply = lambda call: error(429, "Pay up.", type="insufficient_quota")
    dead = await run(graded(), concurrency=1)
    assert (dead.stopped, server.count) == ("oracle-failed", 1)
    assert "no credit" in dead.cause

    slow_down = {"retry-after-ms": "50"}
    server.reply = lambda call: error(429, headers=slow_down) if call.number < 4 else "[[C]]"
    waited = await run(graded(), concurrency=1)
    assert (waited.stopped, waited.spent.retries, waited.spent.failures) == ("done", 2, 0)
    assert waited.seconds > 0.1


async def test_unsafe_runs_are_refused_before_any_call(run, server, monkeypatch):
    with pytest.raises(InputError, match="ABSENT_KEY"):
        await run(pair(), api_key_env="ABSENT_KEY", usd_per_call=0)
    monkeypatch.setenv("PROXY_KEY", "secret")
    with pytest.raises(InputError, match="price"):
        await run(pair(), api_key_env="PROXY_KEY")
    with pytest.raises(InputError, match=r"(?i)budget"):
        await run(pair(), Budget(), model="gpt-4o")
    with pytest.raises(InputError, match="ABSENT_KEY"):
        await run(with_candidate(server, api_key_env="ABSENT_KEY", usd_per_call=0))
    assert server.count == 0


async def test_no_key_reaches_the_journal_or_the_log(run, server, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("SOME_KEY", key := "0123456789abcdef")
    caplog.set_level("DEBUG")
    server.reply = lambda call: f"{key}\n[[A]]" if call.number % 2 else error(500, key)
    ranking = await run(graded(), api_key_env="SOME_KEY", usd_per_call=0)
    assert ranking.spent.retries
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert key not in str((stored, caplog.text, ranking.to_dict()))


async def test_plain_texts_are_ranked_by_a_criterion(run, server):
    slogans = ["Go.", "Go further.", "Go on."]
    ranking = await run(Dataset.from_texts(slogans), criterion="Which is the better slogan?")
    assert ranking.order == ["Go further.", "Go on.", "Go."]
    assert "<question>" not in server.calls[0].prompt


async def test_a_flaky_server_loses_no_verdict_and_is_never_underpaid(tmp_path):
    stages, flaky = await judge_faults.run(
        tmp_path / "journal.db", [0.2, 100], models=5, prompts=12, seed=0, timeout=3
    )
    assert flaky.outcomes.keys() == (judge_faults.FAULTS | judge_faults.GOOD).keys()
    for stage in stages:
        assert stage.tally <= stage.ranking.spent_in_journal.usd <= stage.cap
        assert stage.verdicts_stored == stage.verdicts_served
    assert max(flaky.verdicts.values()) == 1
    assert [stage.ranking.stopped for stage in stages] == ["budget", "done"]
    assert stages[-1].ranking.order == ["m4", "m3", "m2", "m1", "m0"]


def with_candidate(server, **options):
    live = LLMCandidate(
        "live", **{"model": "new", "base_url": server.url, "retry": QUICK, **options}
    )
    prompts = {"1": Prompt("1", ("First?", "Second?"))}
    return Dataset(prompts, {"old": {"1": ("a", "b")}, "older": {"1": ("a", "")}}, {"live": live})


def written(server):
    return [call.body["messages"] for call in server.calls if call.body["model"] == "new"]


async def test_a_live_candidate_answers_turn_by_turn_once_for_each_version(run, server):
    ranking = await run(with_candidate(server, system="Be brief.", usd_per_million_tokens=RATES))
    assert ranking.order[0] == "live"
    assert ranking.spent.usd == ranking.spent.oracles["live"].usd == 0.0006
    assert [message["content"] for message in written(server)[1]] == [
        *("Be brief.", "First?", "new answers: First?", "Second?")
    ]
    assert (await run(with_candidate(server, system="Be brief."))).spent.calls == 0
    for change in ({"version": "2"}, {"temperature": 1}, {"max_tokens": 50}, {"system": "Hi."}):
        # The answers come out the same, so their verdicts are reused.
        again = await run(with_candidate(server, **{"system": "Be brief.", **change}))
        assert again.spent.calls == again.spent.oracles["live"].calls == 2


async def test_a_live_candidate_is_held_to_the_budget(run, server):
    data = with_candidate(server, usd_per_call=1)
    ranking = await run(data, Budget(usd=1.5))
    assert (ranking.stopped, ranking.spent.usd, len(written(server))) == ("budget", 1, 1)
    assert (await run(data, Budget(usd=2))).stopped == "done"
    assert len(written(server)) == 2


@pytest.mark.parametrize(
    ("reply", "options", "judged"),
    [
        (completion("<think>Hm.</think> Use <think> tags."), {}, "Use <think> tags."),
        (completion("Cut sh", finish="length"), {"max_tokens": 2}, "Cut sh"),
        (completion("Cut sh", finish="length"), {}, None),
        (completion("Cut sh", finish="model_length"), {"max_tokens": 99}, None),
        (completion("<think>Hm", finish="length"), {"max_tokens": 2}, None),
        (completion(""), {}, None),
    ],
)
async def test_what_counts_as_a_live_answer(run, server, reply, options, judged):
    server.reply = lambda call: reply if call.body["model"] == "new" else longer_wins(call)
    data = with_candidate(server, **options)
    ranking = await run(replace(data, answers={"old": data.answers["old"]}))
    seen = {answer for call in server.calls for answer in call.answers} - {"", "a\nb"}
    assert seen == ({f"{judged}\n{judged}"} if judged else set())
    assert bool(ranking.proven) == bool(judged)


def knows_the_facts(call):
    rows = (EXAMPLE / "answers.csv").read_text().splitlines()
    (best,) = (row for row in rows if ",expert," in row and row.split(",")[1] in call.prompt)
    first, second = (answer.endswith(f" {best.split()[-1]}") for answer in call.answers)
    return verdict(call, "C" if first == second else "A" if first else "B")


def test_the_example_script(server, tmp_path, monkeypatch, capsys):
    server.reply = knows_the_facts
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["leaderboard.py", "my-judge", server.url])
    runpy.run_path(str(EXAMPLE / "leaderboard.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()[:4]
    assert [line.partition(":")[0] for line in lines] == ["expert", "student", "novice", "guesser"]


def test_the_example_settings_under_a_dollar_cap(server, tmp_path):
    server.reply = knows_the_facts
    shutil.copy(EXAMPLE / "answers.csv", tmp_path)
    settings = (EXAMPLE / "rmo.toml").read_text().replace("http://127.0.0.1:8080/v1", server.url)
    (tmp_path / "rmo.toml").write_text(settings.replace("calls = 300", "usd = 20"))
    command = [Path(sys.executable).with_name("rmo"), "run", "rmo.toml", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["order"] == ["expert", "student", "novice", "guesser"]
    assert result["spent"]["oracles"].keys() == {"correctness/geography", "correctness/nature"}
