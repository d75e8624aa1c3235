"""Each way of saving calls saves some. The full figures come from benchmarks/win_rate."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.win_rate.curve import curve, marks, stops
from benchmarks.win_rate.recorded import full_table, instances
from benchmarks.win_rate.rivals import Cells, uniform
from benchmarks.win_rate.traps import on_a_virtual_clock
from rmo_adapters import Bernoulli, Replay, families
from rmo_async import Budget, Oracle, rank, rank_sync, simulate
from rmo_async.methods.win_rate import table
from rmo_async.oracles.faults import NoVerdict

ITEMS = [f"m{number}" for number in range(13)]


def judge(size, prompts, name="judge", sign=1, **options):
    random = np.random.default_rng(0)
    scores = np.linspace(0, 1.5, 13)[:, None] + random.normal(size=(400, 13)).T
    return Replay.from_scores(name, ITEMS[:size], sign * scores[:size, :prompts], **options)


def squared_error(instance, calls):
    truth = [instance.win_rates[item] for item in instance.items]
    ends = [next(stops(instance, [calls], seed)) for seed in range(3)]
    return np.mean([(end.win_rates - truth) ** 2 for end in ends])


def test_prompts_more_than_halve_the_squared_error(monkeypatch):
    instance = full_table(ITEMS, [judge(13, 60)])
    steered = squared_error(instance, 2_200)
    monkeypatch.setattr(table, "MAX_LISTED_CELLS", 0)
    assert steered < squared_error(instance, 2_200) / 2


def test_recorded_verdicts_need_half_of_uniform_samplings_calls(shared_data):
    instance = instances("ja_mtbench")[1]
    cells = Cells(instance)
    theirs = [marks(instance, *uniform(cells, [16_000], seed)).misordered for seed in range(20)]
    ours = [curve(instance, [8_000], seed)[0].misordered for seed in range(2)]
    assert np.mean(ours) < np.mean(theirs)


def test_the_benchmarks_curve_is_what_each_budget_gives():
    instance = full_table(ITEMS[:6], [judge(6, 80)])
    for budget, stop in zip((200, 500), stops(instance, (200, 500), 0), strict=True):
        options = {"budget": Budget(calls=budget), "until": "proven"}
        trial = simulate("win-rate", instance, seeds=1, **options).trials[0]
        found = [trial.ranking.standings[item].win_rate.value for item in instance.items]
        assert found == pytest.approx(stop.win_rates)


def test_position_bias_is_learned():
    (stop,) = stops(families.logistic(4, [1], position_bias=0.5), [1_000], 0)
    assert stop.filled.forecast.mean.mean() == pytest.approx(0.75, abs=0.04)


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


@pytest.mark.parametrize("sign", [1, -1])
def test_a_helper_cuts_the_error_even_if_it_always_says_the_opposite(sign):
    alone = full_table(ITEMS[:6], [judge(6, 100)])
    helped = replace(alone, oracles=[*alone.oracles, judge(6, 100, "helper", sign, weight=0)])
    assert squared_error(helped, 400) < squared_error(alone, 400) / 1.2


@pytest.mark.parametrize("listed_cells", [table.MAX_LISTED_CELLS, 0])
@pytest.mark.parametrize("before", [(12, 200), (13, 180)], ids=["a model", "prompts"])
def test_adding_to_a_leaderboard_reuses_the_journal(monkeypatch, tmp_path, before, listed_cells):
    monkeypatch.setattr(table, "MAX_LISTED_CELLS", listed_cells)
    options = {"journal": tmp_path / "run.db", "tolerance": 0.5}
    rank_sync(ITEMS[: before[0]], judge(*before), **options)
    spent = rank_sync(ITEMS, judge(13, 200), **options).spent
    assert spent.calls < spent.reused


def test_a_larger_budget_goes_on_from_the_last(tmp_path):
    oracle, journal = judge(5, 100), tmp_path / "run.db"
    rank_sync(oracle.items, oracle, budget=Budget(calls=150), journal=journal)
    resumed = rank_sync(oracle.items, oracle, budget=Budget(calls=400), journal=journal)
    fresh = rank_sync(oracle.items, oracle, budget=Budget(calls=400))
    assert (resumed.spent.calls, resumed.standings) == (250, fresh.standings)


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


def test_latency_and_concurrency_change_nothing():
    matrix = 0.5 + 0.15 * np.sign(np.arange(3) - np.arange(3)[:, None])
    results = [
        on_a_virtual_clock(rank(ITEMS[:3], Bernoulli("dice", ITEMS[:3], matrix, **timing)))[0]
        for timing in ({"concurrency": 1}, {"latency": 1, "latency_sigma": 1, "concurrency": 256})
    ]
    assert results[0].standings == results[1].standings
