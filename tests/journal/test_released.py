"""What version 0.1.0 paid for is never bought again."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from rmo_adapters.llm.direct import DirectCaller
from rmo_async import OracleDead
from rmo_async.errors import JournalError
from rmo_async.journal.reader import list_runs, read_run, read_spend, read_texts, read_votes
from rmo_async.scheduler.queries import VerdictKeys, text_key
from tests.journal import released


@pytest.fixture
def copy_of(tmp_path):
    def copy(name):
        for file in released.HERE.glob(f"{name}*"):
            shutil.copy(file, tmp_path)
        return tmp_path / name

    return copy


async def test_every_built_in_oracle_has_the_released_keys():
    golden = json.loads((released.HERE / "keys-0.1.0.json").read_text())
    assert await released.keys(VerdictKeys, text_key) == golden
    assert all(golden.values())


async def test_an_llm_run_resumes_with_nothing_bought_and_the_same_spend(copy_of, monkeypatch):
    async def refuse(*_, **__):
        raise OracleDead("Nothing should be bought.")

    monkeypatch.setattr(DirectCaller, "ask", refuse)
    path = copy_of("format-1-llm.db")
    before, old = path.read_bytes(), read_run(path).ranking
    votes = {vote[:8] for vote in read_votes(path)}
    assert path.read_bytes() == before
    for _ in range(2):
        ranking = await released.llm_run(path)
        assert (ranking.stopped, ranking.order, ranking.spent.calls) == ("done", old.order, 0)
        assert (ranking.spent_in_journal.calls, ranking.spent_in_journal.usd) == (40, 0.4)
        assert ranking.proven >= old.proven
    assert {vote[:8] for vote in read_votes(path)} >= votes
    assert ["some-model answers: Name a prime."] in read_texts(path).values()


async def test_peoples_votes_resume_with_nobody_asked_and_say_who_cast_them(copy_of):
    path = copy_of("format-1-people.db")
    for _ in range(2):
        ballots = [(vote.score, *vote.ballots) for vote in read_votes(path)]
        assert len(ballots) == 14 and all(score == one.score for score, one in ballots)
        assert {(one.voter, one.reason) for _, one in ballots} == {
            ("ana", None),
            ("ben", "More: detail."),
        }
        ranking, cast = await released.peoples_run(path)
        assert (ranking.order, cast, ranking.spent.reused) == (["c", "b", "a"], 0, 14)
        assert ranking.spent_in_journal.usd == 3.5


async def test_a_crashed_run_of_a_nameless_function_goes_on(copy_of):
    path = copy_of("format-1-crashed.db")
    before = read_spend(path)
    assert (before.calls_unknown, before.usd_unknown) == (1, 0.5) and before.calls > 1
    first, second = await released.crashing_run(path), await released.crashing_run(path)
    assert (first.order, first.spent.reused) == (["a", "b"], before.calls - 1)
    assert first.spent_in_journal.calls == before.calls + first.spent.calls
    assert second.spent.calls == 0


async def test_a_crashed_journal_without_its_log_does_not_open_as_empty(copy_of):
    path = copy_of("format-1-crashed.db")
    path.with_name(f"{path.name}-wal").unlink()
    for _ in range(2):
        with pytest.raises(JournalError, match=r"without format-1-crashed\.db-wal"):
            await released.crashing_run(path)


async def test_a_journal_of_format_2_opens_whole(copy_of):
    """It holds `released.peoples_run`."""
    path = copy_of("format-2.db")
    vote, spend = next(read_votes(path)), read_spend(path)
    assert vote.ballots[0].voter in ("ana", "ben")
    assert read_texts(path)[vote.prompt_text]["turns"] == [
        *released.data().prompts[vote.prompt].turns
    ]
    ranking, _ = await released.peoples_run(path)
    assert ranking.spent.reused == spend.calls == 4 * spend.usd > 10


@pytest.mark.parametrize("name", ["format-1-llm.db", "format-2-llm.db"])
def test_an_old_run_is_read_in_todays_shape(copy_of, name):
    with closing(sqlite3.connect(path := copy_of(name))) as database, database:
        (judge,) = read_run(path).ranking.health
        tasks = json.dumps({"maths": {"a": 0.6}, judge: {"a": 0.5}})
        database.execute("UPDATE runs SET ranking = json_set(ranking, '$.tasks', json(?))", [tasks])
    run = read_run(path)
    kinds = {name: board.kind for name, board in run.ranking.boards.items()}
    assert kinds == {"maths": "task", judge: "judge"}
    assert run.settings.keys() >= {"until", "style_control", "baseline", "sources"}
    assert "arithmetic" not in run.settings


async def test_a_finished_job_of_format_2_is_the_same_job_today(copy_of):
    """It holds `released.llm_run`. Whatever changes a job's hash makes users' finished jobs run."""
    path = copy_of("format-2-llm.db")
    saved, ranking = read_run(path).ranking, await released.llm_run(path)
    assert (ranking.spent.calls, ranking.proven) == (0, saved.proven)
    assert ranking.standings == saved.standings and list_runs(path)[-1].repeats == 1
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(DISTINCT job) FROM runs").fetchone() == (1,)
