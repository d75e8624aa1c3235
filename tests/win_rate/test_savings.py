"""Each way of saving calls saves some. The full figures come from benchmarks/win_rate."""

import asyncio

import numpy as np
import pytest

from benchmarks.win_rate.accuracy import marks, proving
from benchmarks.win_rate.populations import Judge
from benchmarks.win_rate.recorded import instances
from benchmarks.win_rate.rivals import Cells, uniform
from benchmarks.win_rate.sampled_traps import equal
from benchmarks.win_rate.traps import on_a_virtual_clock
from rmo_adapters import Replay, families
from rmo_async import Budget, Oracle, rank, rank_sync, simulate
from rmo_async.oracles.faults import NoVerdict
from rmo_async.stats.seeds import nth_uniform

ITEMS = [f"m{number}" for number in range(13)]


def judge(size, prompts, name="judge", sign=1, **options):
    random = np.random.default_rng(0)
    scores = np.linspace(0, 1.5, 13)[:, None] + random.normal(size=(400, 13)).T
    return Replay.from_scores(name, ITEMS[:size], sign * scores[:size, :prompts], **options)


def test_recorded_verdicts_need_half_of_uniform_samplings_calls(shared_data):
    instance = instances("ja_mtbench")[1]
    cells = Cells(instance)
    theirs = [marks(instance, *uniform(cells, [16_000], seed)).misordered for seed in range(20)]
    ours = [proving(instance, 8_000, seed).misordered for seed in range(2)]
    assert np.mean(ours) < np.mean(theirs)


def test_the_best_two_cost_less_than_the_whole_order():
    instance = families.btl([16, 8, 1.2, 1.1, 1, 1])
    best, whole = (
        simulate("win-rate", instance, seeds=1, top=k, tolerance=0.05) for k in (2, None)
    )
    ranking = best.trials[0].ranking
    assert best.trials[0].right_set
    assert all(ranking.rank_ranges[item][1] <= 2 for item in ranking.order)
    assert best.calls < whole.calls / 5


def test_a_dear_oracle_gets_fewer_calls():
    instance = families.equal(4, 2, gap=0.02, prices=[1, 0.04])
    spent = (
        simulate("win-rate", instance, seeds=1, budget=Budget(calls=2_000)).trials[0].ranking.spent
    )
    dear, cheap = sorted(spent.oracles.values(), key=lambda spend: -spend.usd / spend.calls)
    assert cheap.calls > 3 * dear.calls
    assert dear.usd > cheap.usd


@pytest.mark.parametrize("before", [(12, 200), (13, 180)], ids=["a model", "prompts"])
def test_adding_to_a_leaderboard_reuses_the_journal(tmp_path, before):
    options = {"journal": tmp_path / "run.db"}
    rank_sync(ITEMS[: before[0]], judge(*before), **options)
    spent = rank_sync(ITEMS, judge(13, 200), **options).spent
    assert spent.calls < spent.reused / 5


def test_failed_cells_are_bought_in_the_next_run(tmp_path):
    class Patchy(Oracle):
        down = True

        def cases(self, left, right):
            return range(10)

        async def compare(self, query):
            if self.down and query.case < 2:
                raise NoVerdict("down")
            return float((query.left == "a") == (query.case < 6))

    oracle, options = (
        Patchy("patchy", repeatable=True),
        {"journal": tmp_path / "run.db", "tolerance": 0},
    )
    first = rank_sync(["a", "b"], oracle, **options)
    oracle.down = False
    second, third = (rank_sync(["a", "b"], oracle, **options) for _ in range(2))
    assert first.undecidable == {("a", "b")}
    assert (second.spent.calls, second.proven, second.undecidable) == (4, {("a", "b")}, set())
    assert (third.spent.calls, third.standings) == (0, second.standings)


def test_a_few_slow_calls_hold_nothing_up_and_are_counted():
    class Uneven(Judge):
        async def compare(self, query):
            await asyncio.sleep(300 if nth_uniform(query.seed, 0) < self.slow_share else 10)
            return self.compare_now(query)

    seconds = []
    for share in (0, 0.02):
        judge = Uneven(equal(0, 100), concurrency=32, timeout=None)
        judge.slow_share = share
        ranking, took = on_a_virtual_clock(rank(judge.items, judge))
        assert ranking.health["judge"].verdicts == ranking.spent.calls
        seconds.append(took)
    assert seconds[1] < 1.5 * seconds[0] + 300
