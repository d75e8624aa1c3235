"""The -wal file, and reading during a run."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from rmo_async import Budget, Dataset, Gate, Verdict, rank
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.errors import JournalError
from rmo_async.journal import store
from rmo_async.journal.files import reading
from rmo_async.journal.reader import read_run, read_spend, read_texts, read_votes
from rmo_async.plugins import Ballot
from tests.scheduler.parts import PAIR, Probe, cells, draws


async def run_and_crash(journal, into, at=30, calls=60, during=lambda: None):
    """Copy the files as they are in the middle of a run, which is what a crash leaves."""

    def act(query):
        during()
        if len(oracle.queries) == at:
            for suffix in ("", "-wal"):
                shutil.copy(f"{journal}{suffix}", f"{into}{suffix}")
        return 1.0

    oracle = Probe(act=act, concurrency=1)
    await rank(PAIR, oracle, method=draws(calls), journal=journal)


def resume(journal, oracle=None):
    return rank(PAIR, oracle or Probe(), method=draws(60), budget=Budget(calls=61), journal=journal)


@pytest.fixture(params=[20_000, 200], ids=["before a checkpoint", "after several"])
async def crashed(tmp_path, request, monkeypatch):
    monkeypatch.setattr(store, "_ROWS_IN_THE_LOG", request.param)
    await run_and_crash(tmp_path / "live.db", tmp_path / "run.db")
    return tmp_path / "run.db"


async def test_a_crashed_journal_with_its_log_is_whole(crashed):
    assert read_spend(crashed).calls == 30
    assert (await resume(crashed)).spent.reused == 29
    assert [file.name for file in crashed.parent.glob("run.db*")] == ["run.db"]


async def test_another_program_may_fold_the_log_in(crashed):
    with closing(sqlite3.connect(crashed)) as database:
        database.execute("SELECT * FROM runs").fetchall()
    assert not crashed.with_name("run.db-wal").exists()
    assert (await resume(crashed)).spent.reused == 29


async def test_a_copy_without_its_log_is_refused_until_the_user_gives_the_log_up(crashed):
    crashed.with_name("run.db-wal").unlink()
    before, oracle = crashed.read_bytes(), Probe()
    for _ in range(2):
        with pytest.raises(JournalError, match=r"without run\.db-wal"):
            await resume(crashed, oracle)
        with pytest.raises(JournalError, match=r"without run\.db-wal"):
            read_spend(crashed)
    assert not oracle.queries and crashed.read_bytes() == before
    crashed.with_name("run.db-wal-lost").touch()
    assert (await resume(crashed)).stopped == "done"
    assert not crashed.with_name("run.db-wal-lost").exists()


async def test_a_stale_log_is_not_applied_to_a_restored_copy(tmp_path):
    live, restored = tmp_path / "live.db", tmp_path / "run.db"
    await rank(PAIR, Probe(), method=draws(10), journal=live)
    backup = live.read_bytes()
    await run_and_crash(live, restored)
    restored.write_bytes(backup)
    with pytest.raises(JournalError, match="left by another copy"):
        await resume(restored)
    with pytest.raises(JournalError, match="left by another copy"):
        read_run(restored)
    assert restored.read_bytes() == backup
    restored.with_name("run.db-wal").unlink()
    assert (await resume(restored)).spent.reused == 10


async def test_a_reader_that_holds_checkpoints_up_hides_no_missing_log(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_ROWS_IN_THE_LOG", 200)
    live, copy, readers, calls = tmp_path / "live.db", tmp_path / "run.db", [], []

    def read():
        calls.append(read_spend(live).calls)
        if len(calls) == 8:
            readers.append(reading(live))
            readers[0].__enter__()
        if len(calls) == 40:
            readers[0].__exit__(None, None, None)

    await run_and_crash(live, copy, during=read)
    assert calls == list(range(1, 61))
    assert read_spend(copy).calls == 30
    copy.with_name("run.db-wal").unlink()
    with pytest.raises(JournalError):
        read_spend(copy)


async def test_the_report_of_a_leaderboard_has_the_spend_of_a_later_gate_and_crash(tmp_path):
    def oracle():
        return Probe(cases=range(30), usd_per_call=0.01, act=lambda query: query.left == "a")

    def gate(problem):  # Only a decision makes a gate.
        return cells(4)(problem)

    live, settings = (
        tmp_path / "live.db",
        {"budget": Budget(usd=5), "journal": tmp_path / "live.db"},
    )
    await rank(PAIR, oracle(), method=gate, **settings)
    decided = await rank(PAIR, oracle(), method=Gate("a", "b"), **settings)
    await run_and_crash(live, tmp_path / "run.db")
    ranking = read_run(tmp_path / "run.db").ranking
    assert (ranking.kind, ranking.spent.calls) == ("leaderboard", 4)
    assert ranking.spent_in_journal.calls == 4 + decided.spent.calls + 30
    assert read_run(live, kind="gate").ranking.decision == "better"
    assert (
        len(list(read_votes(live, kind="gate"))) > len(list(read_votes(tmp_path / "run.db"))) == 4
    )


async def test_texts_are_kept_once_and_votes_name_their_voters(tmp_path):
    class Panel(AnswerOracle):
        async def compare(self, query):
            return Verdict(0.5, ballots=[Ballot("ana", 1, "Shorter."), Ballot("ben", 0)])

    data = Dataset.from_texts({"a": "one", "b": "two \ud800", "c": "one"}, prompt="Count.")
    for name in ("first", "second"):
        await rank(data.models, Panel(name, data), tolerance=0, journal=tmp_path / "j")
    texts = read_texts(tmp_path / "j")
    assert sorted(map(str, texts.values())) == ["['one']", "['two ?']", "{'turns': ['Count.']}"]
    vote = next(vote for vote in read_votes(tmp_path / "j") if vote.left == "b")
    assert read_texts(tmp_path / "j", [vote.left_text]) == {vote.left_text: ["two ?"]}
    assert vote.ballots == (("ana", 1, "Shorter."), ("ben", 0, None))
