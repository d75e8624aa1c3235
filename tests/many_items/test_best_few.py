"""Seeded and small. benchmarks/many_items has the long version."""

import tracemalloc
from statistics import fmean

import numpy as np
import pytest

from benchmarks.many_items.coverage import covered
from benchmarks.many_items.rivals import halving
from benchmarks.many_items.tables import (
    Lazy,
    Table,
    flan,
    found,
    noisy_table,
    run,
    simulated,
    win_rates,
)
from rmo_adapters import Replay
from rmo_async import Budget, InputError, NoVerdict, Oracle, rank
from rmo_async.methods.win_rate import WinRate
from rmo_async.methods.win_rate.many import choice


def names(count):
    return [str(item) for item in range(count)]


def test_it_finds_more_of_the_top_than_halving_and_stops_by_itself():
    ours, theirs = [], []
    for seed in range(3):
        scores = simulated(seed, 100)
        ranking = run(scores, seed=seed, top=10)
        assert (ranking.stopped, ranking.proven, ranking.notes) == ("done", set(), [])
        assert ranking.spent.calls < 3_000
        ours.append(found(scores, ranking.order))
        theirs.append(found(scores, halving(scores, 10, ranking.spent.calls, seed)[0]))
    assert fmean(ours) >= max(9, fmean(theirs))


@pytest.mark.parametrize(("soft", "seed"), [(False, 3), (False, 5), (True, 0)])
def test_a_real_judge_with_a_strong_lean(soft, seed):
    scores = flan(soft=soft)
    ranking = run(scores, seed=seed, top=10)
    assert found(scores, ranking.order) >= 9
    assert covered(scores, ranking) > 0.9
    assert ranking.spent.calls < 64 * 63 / 2


def test_without_random_pairs_a_strong_lean_hides_the_errors(monkeypatch):
    monkeypatch.setattr(choice, "_MOST_RANDOM", 0)
    scores = flan(soft=False)
    assert any(covered(scores, run(scores, seed=seed, top=10)) < 0.85 for seed in range(5, 10))


def test_a_whole_order_has_intervals_and_ranks_that_cover():
    scores = simulated(0, 100)
    ranking, rates = run(scores), win_rates(scores)
    ranks = (-rates).argsort().argsort() + 1
    rows = [(int(item), standing) for item, standing in ranking.standings.items()]
    assert list(ranking.standings) == ranking.order
    assert fmean(x.win_rate.low <= rates[item] <= x.win_rate.high for item, x in rows) > 0.88
    assert fmean(x.likely_ranks[0] <= ranks[item] <= x.likely_ranks[1] for item, x in rows) > 0.88
    assert fmean(x.likely_ranks[1] - x.likely_ranks[0] for _, x in rows) < 25


def test_a_judge_with_no_noise_gets_an_exact_sort():
    scores = simulated(1, 60, sharpness=1e9)
    assert list(map(int, run(scores).order)) == np.argsort(-win_rates(scores)).tolist()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("top", [None, 1, 19])
@pytest.mark.parametrize("score", [0.5, 1.0, 0.9])
def test_a_judge_that_tells_nothing_ends_with_no_favourite(score, top):
    ranking = run(np.full((20, 20), score), top=top)
    assert ranking.stopped == "done"
    assert all(abs(x.win_rate.value - 0.5) < 0.1 for x in ranking.standings.values())


def test_a_coin_is_given_up_and_no_text_is_likely_to_be_best():
    ranking = run(simulated(0, 60, sharpness=0), top=3)
    assert ranking.spent.calls < 60 * 59 * 0.7
    assert max(standing.top_chance for standing in ranking.standings.values()) < 0.6


def test_oracles_count_by_weight_and_helpers_are_not_asked():
    scores = simulated(0, 40)
    oracles = [Table(scores, weight=9), Table(1 - scores, "rival"), Table(scores, "x", weight=0)]
    ranking = run(scores, oracles=oracles, top=5, calls=800)
    assert found(scores, ranking.order) >= 4
    assert ranking.spent.oracles["x"].calls == 0 < ranking.spent.oracles["rival"].calls < 200


def test_a_text_that_is_always_refused_is_unranked_and_costs_little():
    class Refusing(Table):
        async def compare(self, query):
            if "7" in query[:2]:
                raise NoVerdict("a content filter")
            return await super().compare(query)

    scores = simulated(0, 60)
    ranking = run(scores, oracles=[Refusing(scores)], top=5)
    assert ranking.unranked == ["7"] and ranking.notes[0].startswith("Some verdicts failed")
    assert "7" not in ranking.standings
    assert ranking.spent.failures <= 10


def test_a_small_budget_leaves_the_unseen_unranked():
    ranking = run(simulated(0, 100), calls=20)
    assert ranking.order[-60:] == ranking.unranked


def test_only_a_wish_for_proofs_gets_proofs():
    scores = simulated(0, 6, sharpness=9)
    assert not run(scores).proven and run(scores, until="proven").proven


@pytest.mark.parametrize("top", [None, 1])
def test_one_more_text_changes_the_cost_only_a_little(top):
    def calls(size):
        runs = (run(noisy_table(seed, 24)[0][:size, :size], top=top) for seed in range(4))
        return fmean(ranking.spent.calls for ranking in runs)

    assert run(noisy_table(0, 2)[0], top=top).spent.calls == 2
    fewer, more = calls(19), calls(21)
    assert 0.75 < more / fewer < 1.4 and fewer < 0.8 * 19 * 18


def test_memory_follows_the_items_and_not_the_pairs():
    scores = Lazy(0, 6_000)
    tracemalloc.start()
    ranking = run(scores, top=10, calls=400)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(ranking.order) == 10
    assert peak < 6_000**2 / 2


@pytest.mark.parametrize("cases", [None, range(3)])
def test_too_many_items_for_pairs_work_with_any_oracle(cases):
    class Larger(Oracle):
        def cases(self, left, right):
            return cases

        async def compare(self, query):
            return float(int(query.left) > int(query.right))

    # The list is sorted, which must not pass for a lean to one side.
    assert set(run(range(1_100), oracles=[Larger("judge")], top=2).order) == {"1099", "1098"}


def test_what_cannot_be_done_with_so_many_items_is_refused():
    votes = Replay.from_votes("votes", [(str(n), str(n + 1), 1) for n in range(1_099)])
    with pytest.raises(InputError, match="rmo fit"):
        run(range(1_100), oracles=[votes])
    for method in ("rmo-anytime", "top", "copeland", "active-ranking", "rmo-wst"):
        with pytest.raises(InputError, match="up to 4,096 items"):
            run(Lazy(0, 5_000), method)


async def test_a_resumed_run_goes_on_from_its_verdicts_and_added_texts_reuse_it(tmp_path):
    scores = simulated(0, 61)
    judge, settings = Table(scores), {"top": 5, "journal": tmp_path / "run.db"}
    unbroken = await rank(names(60), [judge], top=5)
    await rank(names(60), [judge], budget=Budget(calls=150), **settings)
    resumed = await rank(names(60), [judge], **settings)
    assert found(scores[:60, :60], resumed.order) >= 4
    assert resumed.spent_in_journal.calls == 150 + resumed.spent.calls < 1.5 * unbroken.spent.calls
    assert (await rank(names(60), [judge], **settings)).spent.calls == 0

    broke = await rank(names(61), [judge], budget=Budget(calls=0, per="run"), **settings)
    assert len({*broke.order} & {*resumed.order}) >= 4
    assert broke.unranked == ["60"]
    added = await rank(names(61), [judge], **settings)
    assert not added.unranked
    assert added.spent.calls < unbroken.spent.calls / 2


async def test_a_text_added_to_a_finished_job_is_forecast_and_judged(tmp_path):
    scores = np.full((41, 41), 0.5)
    scores[40], scores[:, 40] = 1, 0
    judge, settings = Table(scores), {"top": 1, "journal": tmp_path / "run.db"}
    await rank(names(40), [judge], **settings)
    forecasts = []

    def method(problem):
        forecasts.append(WinRate().forecast(problem).calls)
        return WinRate()(problem)

    await rank(names(40), [judge], method=method, **settings)
    assert forecasts.pop() == 0
    added = await rank(names(41), [judge], method=method, **settings)
    assert (added.order, added.unranked) == (["40"], [])
    assert forecasts[0] > 0


async def test_a_run_in_which_everything_failed_is_tried_again(tmp_path):
    class Mended(Table):
        identity, broken = dict, True

        async def compare(self, query):
            if self.broken:
                raise NoVerdict("unreadable")
            return await super().compare(query)

    scores = simulated(0, 20)
    judge, settings = Mended(scores), {"top": 3, "journal": tmp_path / "run.db"}
    assert len((await rank(names(20), [judge], **settings)).unranked) == 20
    judge.broken = False
    assert found(scores, (await rank(names(20), [judge], **settings)).order) >= 2
