"""Seeded and small. benchmarks/many_items has the long version."""

import tracemalloc
from statistics import fmean

import numpy as np
import pytest

from benchmarks.many_items.rivals import halving
from benchmarks.many_items.tables import (
    Lazy,
    Table,
    belonging,
    flan,
    found,
    run,
    simulated,
    win_rates,
)
from rmo_adapters import Replay
from rmo_async import Budget, InputError, NoVerdict, Oracle, rank
from rmo_async.methods.win_rate import WinRate
from rmo_async.methods.win_rate.many import win_rates as model


def names(count):
    return [str(item) for item in range(count)]


def test_it_finds_more_of_the_top_than_halving_and_stops_by_itself():
    ours, theirs = [], []
    for seed in range(4):
        scores = simulated(seed, 100)
        ranking = run(scores, seed=seed, top=10)
        assert (ranking.stopped, ranking.proven, ranking.notes) == ("done", set(), [])
        assert ranking.spent.calls < 3_000
        ours.append(found(scores, ranking.order))
        theirs.append(found(scores, halving(scores, 10, ranking.spent.calls, seed)[0]))
    assert fmean(ours) >= max(9.3, fmean(theirs))


def test_the_chances_are_calibrated_unless_the_doubts_are_understated(monkeypatch):
    def overconfidence(seeds):
        given, true = [], []
        for seed in range(seeds):
            scores = simulated(seed, 100, sharpness=1.5)
            truth = belonging(scores, 25)
            for item, standing in run(scores, seed=seed, top=25, calls=200).standings.items():
                if standing.top_chance > 0.7:
                    given.append(standing.top_chance)
                    true.append(truth[int(item)])
        return fmean(given) - fmean(true)

    assert abs(overconfidence(16)) < 0.08
    chances = model.WinRates.top_chances
    monkeypatch.setattr(
        model.WinRates, "top_chances", lambda x, top: chances(x._replace(doubt=x.doubt / 4), top)
    )
    assert overconfidence(5) > 0.12


@pytest.mark.parametrize("soft", [False, True])
def test_a_real_judge_with_a_strong_lean(soft):
    scores = flan(soft=soft)
    ranking = run(scores, top=10)
    assert found(scores, ranking.order) >= 9
    assert ranking.spent.calls < 64 * 63 / 2


def test_a_whole_order_has_intervals_and_ranks_that_cover():
    scores = simulated(0, 100)
    ranking, rates = run(scores), win_rates(scores)
    ranks = (-rates).argsort().argsort() + 1
    rows = [(int(item), standing) for item, standing in ranking.standings.items()]
    assert list(ranking.standings) == ranking.order
    assert fmean(x.win_rate.low <= rates[item] <= x.win_rate.high for item, x in rows) > 0.88
    assert fmean(x.likely_ranks[0] <= ranks[item] <= x.likely_ranks[1] for item, x in rows) > 0.88
    assert fmean(x.likely_ranks[1] - x.likely_ranks[0] for _, x in rows) < 20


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


def test_a_coin_is_given_up_with_a_note():
    ranking = run(simulated(0, 100, sharpness=0), top=3)
    assert ranking.spent.calls < 3_500
    assert "before the result was steady" in ranking.notes[0]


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
    assert (ranking.unranked, ranking.notes) == (["7"], [])
    assert "7" not in ranking.standings
    assert ranking.spent.failures <= 10


def test_a_small_budget_leaves_the_unseen_unranked():
    ranking = run(simulated(0, 100), calls=20)
    assert ranking.order[-60:] == ranking.unranked


def test_few_texts_or_a_wish_for_proofs_get_proofs():
    assert run(simulated(0, 10, sharpness=9)).proven
    assert run(simulated(0, 20, sharpness=9), tolerance=0).proven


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


async def test_a_resumed_run_ends_as_an_unbroken_one_and_added_texts_reuse_it(tmp_path):
    scores = simulated(0, 61)
    judge, settings = Table(scores), {"top": 5, "journal": tmp_path / "run.db"}
    unbroken = await rank(names(60), [judge], top=5)
    await rank(names(60), [judge], budget=Budget(calls=150), **settings)
    resumed = await rank(names(60), [judge], **settings)
    assert resumed.standings == unbroken.standings
    assert resumed.spent_in_journal.calls == unbroken.spent.calls
    assert (await rank(names(60), [judge], **settings)).spent.calls == 0

    broke = await rank(names(61), [judge], budget=Budget(calls=0, per="run"), **settings)
    assert len({*broke.order} & {*resumed.order}) >= 4
    assert broke.unranked == ["60"]
    added = await rank(names(61), [judge], **settings)
    assert not added.unranked
    assert added.spent.calls < unbroken.spent.calls / 2


async def test_texts_added_after_a_run_that_gave_up_are_forecast_and_judged(tmp_path):
    scores = np.full((41, 41), 0.5)
    scores[40], scores[:, 40] = 1, 0
    judge, settings = Table(scores), {"top": 1, "journal": tmp_path / "run.db"}
    first = await rank(names(40), [judge], tolerance=0.018, **settings)
    assert "before the result was steady" in first.notes[0]
    forecasts = []

    def method(problem):
        forecasts.append(WinRate().forecast(problem).calls)
        return WinRate()(problem)

    added = await rank(names(41), [judge], method=method, **settings)
    assert (added.order, added.unranked) == (["40"], [])
    assert first.spent.calls < forecasts[0] < first.spent.calls + 100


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
