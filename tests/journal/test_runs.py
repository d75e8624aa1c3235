"""What a job takes from its earlier runs, and what the journal keeps of each."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from rmo_async import Budget, NoVerdict, Verdict, rank
from rmo_async.journal.reader import (
    list_runs,
    read_run,
    read_vote_columns,
    read_votes,
    read_votes_at,
)
from rmo_async.methods.win_rate import WinRate
from rmo_async.protocol import Grades, Request, Step
from tests.scheduler.parts import PAIR, Probe, Script, cells
from tests.scheduler.test_hooks import Writer
from tests.scheduler.test_stored import Noisy, Witness, asking, cases, dataset


class Planner(Witness):
    replays = False

    def __call__(self, problem):
        if self.memo:
            yield Step([Request(0, 1, 0, 0)], 1, memo=self.memo)
        return (yield from super().__call__(problem))


def failing(*positions):
    def act(query):
        if query.case in positions:
            raise NoVerdict("unreadable")
        return 1.0

    return Probe(cases=range(9), act=act)


async def test_a_method_that_does_not_replay_gets_all_that_is_stored_now(tmp_path):
    def run(oracle, method, calls=99, **options):
        budget = Budget(calls=calls)
        return rank(PAIR, oracle, method=method, budget=budget, journal=tmp_path / "j", **options)

    await run(failing(1), Planner(asking(2, 1, 0)))
    await run(failing(), method := Planner())
    assert (cases(method.problem.stored), method.problem.unfinished) == ([2, 1, 0], [])
    # With no money for the retry, the failure still counts.
    await run(failing(), method := Planner(asking(1)), calls=3, retry_failed=True)
    assert (cases(method.problem.stored), method.problem.unfinished) == ([2, 0], asking(1))
    assert [(one.request.case, one.failed) for one in method.late] == [(1, 1)]
    await run(failing(), method := Planner(asking(1)))
    assert [(one.verdicts, one.retried) for one in method.sent] == [(0, 1)] and not method.late


@pytest.mark.parametrize("bulk", [False, True])
async def test_fresh_draws_are_stored_under_their_numbers(tmp_path, bulk):
    def run(method):
        oracle = Probe()
        oracle.bulk, oracle.compare_many = bulk, lambda query, draws: draws / 2
        return rank(PAIR, oracle, method=method, journal=tmp_path / "j")

    asked = Request(0, 0, 1, draws=2, first_draw=5000)
    await run(Planner([asked]))
    ranking = await run(method := Planner([asked]))
    singles = [asked._replace(draws=1, first_draw=number) for number in (5000, 5001)]
    assert [one.request for one in method.problem.stored] == ([asked] if bulk else singles)
    assert ranking.spent.calls == 0


@pytest.mark.looptime
async def test_a_memo_is_on_disk_before_its_calls_and_belongs_to_its_job(tmp_path):
    def act(query):
        for suffix in ("", "-wal"):
            shutil.copy(tmp_path / f"j{suffix}", tmp_path / f"crashed{suffix}")
        return 1.0

    await rank(PAIR, Probe(cases="p", act=act), method=Planner(memo="one"), journal=tmp_path / "j")
    assert [one.state for one in list_runs(tmp_path / "crashed")] == ["killed"]
    for seed, memos in (0, ["one"]), (1, []):
        method = Planner()
        await rank(PAIR, Probe(cases="p"), method=method, seed=seed, journal=tmp_path / "crashed")
        assert method.problem.memos == memos


@pytest.mark.looptime
async def test_a_finished_job_returns_its_saved_result_until_its_data_change(tmp_path, monkeypatch):
    def run(prompts=6):
        data = dataset(["m1", "m4"], prompts, live=Writer("live"))
        return rank(data.models, Noisy("j", data), budget=Budget(calls=999), journal=tmp_path / "j")

    first = await run()
    assert first.usd_per_answer == {"live": 0.1}
    assert first.seconds_per_answer == {"live": pytest.approx(1, abs=0.01)}
    await run(prompts=8)
    monkeypatch.setattr(WinRate, "__call__", lambda self, problem: 1 / 0)
    again = await run()
    assert (again.standings, again.proven, again.spent.calls) == (first.standings, first.proven, 0)
    assert [one.repeats for one in list_runs(tmp_path / "j")] == [None, None, 1]
    assert list(read_votes(tmp_path / "j")) == list(read_votes(tmp_path / "j", run=1))
    with pytest.raises(ZeroDivisionError):
        await run(prompts=7)


async def test_every_run_keeps_its_votes_and_runs_share_the_rows(tmp_path):
    path = tmp_path / "j"
    for wanted in (0, 1, 2, 3), (0, 2, 3, 4, 5):
        await rank(PAIR, Probe(cases=range(9)), method=Script(asking(*wanted)), journal=path)
    assert [vote.case for vote in read_votes(path, run=1)] == list("0123")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM votes").fetchone() == (6,)
    whole = dict(enumerate(read_votes(path), 1))
    assert {vote.case for vote in whole.values()} >= set("02345")
    for row in range(len(whole) + 1):
        page = {number: vote for number, vote in whole.items() if row < number <= row + 2}
        assert read_votes_at(path, 2, list(page)) == page
        columns = read_vote_columns(path, 2, row, 2)
        assert columns.get("row", ()) == tuple(page)
        assert columns.get("score", ()) == tuple(vote.score for vote in page.values())


@pytest.mark.looptime
async def test_a_vote_is_not_shared_once_its_grade_has_changed(tmp_path):
    for run, grade in enumerate([-1.0, -2.0], 1):  # These two have the same hash.
        oracle = Probe(cases=range(1), version=str(run))
        oracle.known_verdict = lambda query: Verdict(0.5)
        oracle.grades = Grades(lambda item, case, grade=grade: grade, lambda gaps: gaps + 0.5)
        await rank(PAIR, oracle, method=Witness(asking(0)), journal=tmp_path / "j")
        assert [vote.grades for vote in read_votes(tmp_path / "j")] == [(grade, grade)]


@pytest.mark.looptime
async def test_a_live_run_shows_its_standings_while_it_waits(tmp_path):
    def act(query):
        if query.case == 5:
            (run,) = list_runs(path)
            seen.extend([run.state, read_run(path, run=run.run).ranking, list(read_votes(path))])
        return 0.0

    path, seen = tmp_path / "j", []
    oracle = Probe(cases=range(6), act=act, delay=lambda query: 60 if query.case == 5 else 0.1)
    await rank(PAIR, oracle, method=cells(6, ahead=1), journal=path)
    state, so_far, votes = seen
    assert (state, so_far.stopped, so_far.order, len(votes)) == ("live", None, ["b", "a"], 5)
    (ended,) = list_runs(path)
    path.unlink()
    await rank(PAIR, Probe(cases=range(6)), method=cells(6), journal=path)
    assert ended.state == "ended" and list_runs(path)[0].uid != ended.uid


async def test_a_job_searches_its_whole_table_only_once_and_keeps_what_it_found(tmp_path):
    class Counting(Noisy):
        keys = 0

        def key(self, query):
            self.keys += 1
            return super().key(query)

    async def run(models, method):
        oracle = Counting("judge", dataset(models, 50))
        await rank(models, oracle, method=method, journal=tmp_path / "j")
        return oracle.keys

    await run(["m1", "m2", "m3"], Planner([Request(0, 0, 1, 7), Request(0, 0, 2, 7)]))
    assert await run(["x1", "m2"], first := Planner()) >= 100
    assert await run(["x1", "m2"], again := Planner()) < 10
    assert cases(first.problem.stored) == cases(again.problem.stored) == [7]
