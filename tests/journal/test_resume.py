from dataclasses import replace

import numpy as np
import pytest

from benchmarks import crashes
from rmo_adapters import Bernoulli
from rmo_async import Budget, InputError, NoVerdict, OracleDead, Verdict, rank
from rmo_async.journal.reader import read_run, read_votes
from rmo_async.protocol import Request, Step
from tests.scheduler.parts import PAIR, Probe, cells, draws, raises


def test_a_killed_run_stays_within_its_cap_and_repays_only_calls_in_flight():
    results = crashes.sweep(kills=3)
    assert any(crash.was_running for crash in results)
    for crash in results:
        assert not (crash.lost or crash.over_the_cap)
        assert crash.paid_twice <= crashes.CONCURRENCY
        assert crash.unrecorded == 0


def test_raising_the_budget_goes_on_from_where_the_run_stopped(tmp_path):
    (tmp_path / "whole").mkdir()
    expected = crashes.run(tmp_path / "whole", 400, "rmo-anytime")
    first = crashes.run(tmp_path, 60, "rmo-anytime")
    second = crashes.run(tmp_path, 400, "rmo-anytime")
    assert (first.stopped, first.spent.calls) == ("budget", 60)
    assert second.spent.reused == 60 - first.spent.failures
    assert crashes.outcome(second) == crashes.outcome(expected)
    assert len(set(crashes.billed(tmp_path))) == len(crashes.billed(tmp_path))


@pytest.mark.parametrize(
    ("change", "reused"),
    [({"concurrency": 2}, 10), ({"weight": 3}, 10), ({"version": "2"}, 0), ({"ties": 0.1}, 0)],
)
async def test_a_key_covers_what_could_change_a_verdict_and_nothing_else(tmp_path, change, reused):
    for options in ({}, change):
        oracle = Bernoulli("coin", PAIR, [[0.5, 0.7], [0.3, 0.5]], **options)
        ranking = await rank(PAIR, [oracle], method=draws(10), journal=tmp_path / "j")
    assert (ranking.spent.reused, ranking.spent.calls) == (reused, 10 - reused)


@pytest.mark.parametrize(("p", "seed"), [(0.8, 0), (0.7, 1)])
async def test_another_matrix_or_seed_draws_afresh(tmp_path, p, seed):
    for chance, run_seed in ((0.7, 0), (p, seed)):
        oracle = Bernoulli("coin", PAIR, [[0.5, chance], [1 - chance, 0.5]])
        ranking = await rank(PAIR, oracle, method=draws(10), seed=run_seed, journal=tmp_path / "j")
    assert ranking.spent.reused == 0


async def test_a_failure_is_bought_again_in_its_place_and_leaves_the_path_alone(tmp_path):
    async def run(failing, calls=None):
        def act(query):
            if query.case in failing:
                raise NoVerdict("unreadable")
            return 1.0

        oracle, script = Probe(cases=range(30), act=act), cells(30, ahead=4)
        budget = Budget(calls=calls)
        ranking = await rank(PAIR, [oracle], method=script, budget=budget, journal=tmp_path / "j")
        path = [(reply.request.case, reply.failed) for reply in script.seen]
        return path, [query.case for query in oracle.queries], ranking

    first, _, _ = await run({2, 5}, calls=12)
    second, bought, _ = await run({5})
    third, bought_last, ranking = await run(set())
    assert second[:12] == first and third == second
    assert sorted(bought) == [2, 5, *range(12, 30)]
    assert bought_last == [5]
    assert ranking.health["probe"].failures == 0
    assert (await run(set()))[:2] == (third, [])


async def test_a_method_that_plans_from_its_budget_keeps_the_first_plan(tmp_path):
    plans = []

    def planner(problem):
        plans.append(problem.planned_calls)
        yield Step([Request(0, 0, 1)], 1)
        return [0, 1]

    for calls in (0, 10, 500):
        await rank(
            PAIR, Probe(), method=planner, budget=Budget(calls=calls), journal=tmp_path / "j"
        )
    assert plans == [0, 10, 10]


async def test_a_report_reads_the_last_runs_ranking_and_votes(tmp_path):
    for version, reason in (("1", "stale"), ("2", "odd \ud800 text \0 stays")):
        oracle = Probe(
            cases=["p", "q"], version=version, act=lambda _, r=reason: Verdict(1, reason=r)
        )
        ranking = await rank(PAIR, [oracle], method=cells(2), journal=tmp_path / "j")
    record = read_run(tmp_path / "j")
    assert record.ranking == ranking
    assert record.settings["oracles"]["probe"]["version"] == "2"
    assert [(vote.prompt, vote.score, vote.text) for vote in read_votes(tmp_path / "j")] == [
        (prompt, 1, "odd ? text \0 stays") for prompt in "pq"
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["j"]


async def test_cases_must_be_ids_that_a_later_run_can_recognise(tmp_path):
    for ids in (np.arange(5), range(5)):
        ranking = await rank(PAIR, Probe(cases=ids), method=cells(5), journal=tmp_path / "j")
    assert ranking.spent.reused == 5
    with pytest.raises(InputError, match="can't tell cases"):
        await rank(PAIR, Probe(cases=[object()]), journal=tmp_path / "j")


@pytest.mark.parametrize("cases", [None, range(10)])
async def test_a_run_that_met_only_an_outage_leaves_no_mark_on_the_next(tmp_path, cases):
    def healthy():
        return Probe(cases=cases, act=lambda query: query.left < query.right)

    down = Probe(cases=cases, act=raises(NoVerdict("down")))
    assert (await rank(["abc", *PAIR], down, journal=tmp_path / "j")).cause
    ranking = await rank(["abc", *PAIR], healthy(), journal=tmp_path / "j")
    assert (ranking.stopped, ranking.share_proven) == ("done", 1)


async def test_a_run_that_judged_nothing_does_not_hide_the_last_leaderboard(tmp_path):
    good = await rank(PAIR, Probe(), method=draws(5), journal=tmp_path / "j")
    dead = Probe(version="2", act=raises(OracleDead("bad key")))
    await rank(PAIR, dead, method=draws(5), journal=tmp_path / "j")
    last = read_run(tmp_path / "j").ranking
    assert replace(last, spent_in_journal=good.spent, spent_on_kind=good.spent) == good
    assert last.spent_in_journal.calls == 5 + len(dead.queries)
    assert len(list(read_votes(tmp_path / "j"))) == 5
