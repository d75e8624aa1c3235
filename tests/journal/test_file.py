import random
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from rmo_async import Budget, NoVerdict, Verdict, rank
from rmo_async.errors import JournalError
from rmo_async.journal.reader import read_run, read_votes
from rmo_async.journal.store import Journal
from rmo_async.protocol import Request
from tests.scheduler.parts import PAIR, Probe, Script, draws


@pytest.fixture
async def journal(tmp_path):
    await rank(PAIR, [Probe()], method=draws(300), journal=tmp_path / "run.db")
    return tmp_path / "run.db"


async def refused(path, message):
    before, oracle = path.read_bytes(), Probe()
    with pytest.raises(JournalError, match=message) as error:
        await rank(PAIR, [oracle], method=draws(400), journal=path)
    assert str(path) in str(error.value)
    assert not oracle.queries
    assert path.read_bytes() == before


async def test_a_second_run_on_one_journal_is_refused(journal):
    with Journal.open(journal):
        script = f"from rmo_async import *; rank_sync([], lambda q: 1, journal={str(journal)!r})"
        other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert "in use by another run" in other.stderr
        await refused(journal, "in use by another run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 4", "format 4.*Upgrade"),
        ("PRAGMA application_id = 0", "another program's database"),
        ("UPDATE results SET total = 1 - total WHERE id = 7", "damaged.*row 7 of results"),
        ("UPDATE attempts SET calls = 0 WHERE id = 9", "damaged.*row 9 of attempts"),
        ("DROP TABLE attempts", "damaged"),
    ],
)
async def test_a_newer_foreign_or_altered_file_is_refused_untouched(journal, change, message):
    with closing(sqlite3.connect(journal)) as database, database:
        database.execute(change)
    await refused(journal, message)


async def test_a_cut_off_file_and_a_text_file_are_refused_untouched(journal):
    journal.write_bytes(journal.read_bytes()[:40_000])
    await refused(journal, "damaged")
    journal.write_text("model,score\n" * 100)
    await refused(journal, "not a journal")


async def test_random_damage_gives_the_right_result_or_a_clear_message(journal):
    whole, chance, expected, refusals = journal.read_bytes(), random.Random(0), draws(300), 0
    await rank(PAIR, [Probe()], method=expected)
    for _ in range(40):
        at, script = chance.randrange(len(whole) - 8), draws(300)
        journal.write_bytes(whole[:at] + chance.randbytes(8) + whole[at + 8 :])
        try:
            await rank(PAIR, [Probe()], method=script, journal=journal)
        except JournalError:
            refusals += 1
        else:
            assert [reply[:4] for reply in script.seen] == [reply[:4] for reply in expected.seen]
    assert refusals


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.looptime
@pytest.mark.parametrize("kilobytes", [10, 100, 150, 400])
async def test_a_full_disk_stops_the_run_and_loses_no_verdict(tmp_path, kilobytes):
    def oracle():
        return Probe(delay=lambda q: q.seed % 5, act=lambda _: Verdict(1, reason="because " * 50))

    first = oracle()
    with files_limited_to(kilobytes * 1024), pytest.raises(JournalError, match="disk space"):
        await rank(PAIR, [first], method=draws(400), journal=tmp_path / "j")
    assert len(first.answered) == len(first.queries)
    again = await rank(PAIR, [oracle()], method=draws(400), journal=tmp_path / "j")
    assert (again.spent.reused, again.spent_in_journal.calls) == (len(first.queries), 400)


def format_1_run(path):
    """The run that wrote format-1.db: cells, a failure and fresh draws."""

    def judge(query):
        if query.case == "r":
            raise NoVerdict("unreadable")
        return Verdict(0.75, usd=0.01, input_tokens=9, output_tokens=2, reason="Left is clearer.")

    oracles = [Probe("judge", cases="pqr", act=judge, usd_per_call=0.02), Probe("coin")]
    script = Script([*(Request(0, 0, 1, case) for case in range(3)), Request(1, 1, 0, draws=4)])
    return rank(PAIR, oracles, method=script, budget=Budget(calls=7), journal=path)


async def test_a_journal_of_format_1_opens_whole(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path)
    spent = read_run(path).ranking.spent
    assert (spent.calls, spent.usd, spent.input_tokens, spent.failures) == (7, 0.04, 18, 1)
    assert [vote.text for vote in read_votes(path)][1:3] == ["Left is clearer.", "unreadable"]
    ranking = await format_1_run(path)
    assert (ranking.spent.reused, ranking.spent.calls, ranking.spent_in_journal.usd) == (6, 0, 0.04)
