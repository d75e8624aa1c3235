"""One folder takes what another has paid for."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from rmo_async import Budget, FunctionOracle, InputError, NoVerdict, rank
from rmo_async.api import preview
from rmo_async.errors import JournalError
from rmo_async.journal.reader import read_answer_scores, read_texts, read_votes
from rmo_async.methods.win_rate import WinRate
from rmo_async.scheduler.job import Job
from tests.scheduler.parts import PAIR, Probe, Script, cells
from tests.scheduler.test_groups import ITEMS, orderer, pairs_of
from tests.scheduler.test_hooks import Writer
from tests.scheduler.test_stored import Noisy, dataset


@pytest.fixture
def ours(tmp_path):
    return tmp_path / "ours" / "journal.db"


@pytest.fixture
def theirs(tmp_path):
    return tmp_path / "theirs" / "journal.db"


def judge(models, **live):
    return Noisy("judge", dataset(models, 6, **live), usd_per_call=0.01)


def run(oracle, journal, calls=999, **options):
    return rank(oracle.items, oracle, budget=Budget(calls=calls), journal=journal, **options)


@pytest.mark.looptime
async def test_the_same_job_buys_nothing_and_keeps_its_claims(ours, theirs):
    first = await run(judge(["m1", "m5"], live=Writer("live")), theirs)
    before = theirs.read_bytes()
    for reuse in [theirs.parent, ours.parent], []:
        second = await run(judge(["m1", "m5"], live=Writer("live")), ours, calls=0, reuse=reuse)
        assert (second.stopped, second.proven, second.standings) == (
            "done",
            first.proven,
            first.standings,
        )
        assert (second.spent_in_journal.calls, second.spent.reused) == (0, first.spent.calls)
    assert sorted(vote[:8] for vote in read_votes(ours)) == sorted(
        v[:8] for v in read_votes(theirs)
    )
    assert read_answer_scores(ours, 2) == read_answer_scores(theirs, 1) != {}
    assert [file.read_bytes() for file in theirs.parent.iterdir()] == [before]


async def test_only_what_this_job_uses_is_copied_and_only_the_rest_is_bought(ours, theirs):
    await run(judge(["m1", "m2", "m9"]), theirs, tolerance=0)
    shared = sum("m9" not in vote[1:3] for vote in read_votes(theirs))
    ranking = await run(judge(["m1", "m2", "m3"]), ours, reuse=[theirs])
    assert ranking.spent.reused == shared > 0 < ranking.spent.calls
    assert not any("word " * 9 in str(text) for text in read_texts(ours).values())
    assert b"m9" not in ours.read_bytes()


def test_a_dry_run_counts_the_other_journal(ours, theirs):
    first = asyncio.run(run(judge(["m1", "m2"]), theirs))
    oracle = judge(["m1", "m2"])
    found = preview(Job.checked(oracle.items, oracle), WinRate(), ours, reuse=[theirs])
    assert (found.reusable, found.finished, ours.exists()) == (first.spent.calls, True, False)


@pytest.mark.looptime
async def test_groups_and_failures_come_over_with_no_journal_of_our_own(theirs):
    def act(query):
        if query.case == "q":
            raise NoVerdict("unreadable")
        return [3, 1, 2, 0][: len(query.items)]

    scripts = [Script([*pairs_of(3, 2, 1, 0), *pairs_of(0, 1, 2, case=1)]) for _ in range(2)]
    await rank(ITEMS, orderer(act=act), method=scripts[0], budget=Budget(calls=2), journal=theirs)
    await rank(ITEMS, orderer(), method=scripts[1], budget=Budget(calls=0), reuse=theirs)
    assert scripts[0].seen == scripts[1].seen and len(scripts[1].seen) == 9


async def test_a_journal_can_be_reused_while_it_is_written(ours, theirs):
    class Pausing(Probe):
        async def compare(self, query):
            if query.case == 5:
                oracle = Probe(cases=range(9))
                inner.append(
                    await rank(PAIR, oracle, method=cells(9), journal=ours, reuse=[theirs])
                )
            return 1.0

    inner = []
    await rank(PAIR, Pausing(cases=range(9), concurrency=1), method=cells(9), journal=theirs)
    assert (inner[0].spent.reused, inner[0].spent.calls) == (5, 4)


async def test_another_function_of_the_same_name_is_not_taken_for_ours(ours, theirs):
    def run(function, **options):
        return rank(PAIR, FunctionOracle(function, name="f", cases="p"), method=cells(1), **options)

    await run(lambda query: 1, journal=theirs)
    with pytest.raises(InputError, match=r"theirs.*'f' has changed"):
        await run(lambda query: 0, journal=ours, reuse=[theirs])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "no journal to reuse"),
        ("PRAGMA user_version = 4", "format 4.*Upgrade"),
        ("UPDATE results SET total = 1 - total", "damaged"),
        ("DROP TABLE results", "damaged"),
    ],
)
async def test_a_missing_newer_or_damaged_one_is_refused_before_any_call(
    ours, theirs, change, message
):
    if change:
        await rank(PAIR, Probe(cases=range(3)), method=cells(3), journal=theirs)
        with closing(sqlite3.connect(theirs)) as database, database:
            database.execute(change)
    oracle = Probe(cases=range(9))
    with pytest.raises(JournalError, match=message) as error:
        await rank(PAIR, oracle, method=cells(9), journal=ours, reuse=[theirs.parent])
    assert str(theirs.parent) in str(error.value) and not oracle.queries
