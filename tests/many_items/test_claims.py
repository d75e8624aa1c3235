"""Intervals and chances, against what the judge would say without its noise."""

from statistics import fmean

import numpy as np
import pytest

from benchmarks.many_items.coverage import coverage, pairs
from benchmarks.many_items.tables import Table, noisy_table, run
from rmo_async import NoVerdict
from rmo_async.methods.win_rate.many.compared import Compared
from rmo_async.stats.seeds import nth_uniform


@pytest.mark.parametrize("kind", ["hard", "graded", "soft"])
@pytest.mark.parametrize(("size", "runs"), [(3, 30), (16, 8)])
def test_intervals_cover(kind, size, runs):
    found = coverage(pairs(size, kind), range(runs))
    assert min(found.win_rates, found.ranks, found.against_baseline) >= 0.9


def test_chances_hold_unless_only_unjudged_pairs_count_as_uncertain(monkeypatch):
    found = coverage(pairs(5, noise=1), range(60), top=1)
    assert found.chance_given <= found.chance_true + 0.1

    def without_noise(self, honest=Compared.win_rates):
        rates = honest(self)
        return rates._replace(error=rates.reducible)

    monkeypatch.setattr(Compared, "win_rates", without_noise)
    found = coverage(pairs(5, noise=2), range(10), top=1)
    assert found.chance_given > found.chance_true + 0.1 and found.win_rates < 0.5


def test_an_unbeaten_text_has_a_modest_rating_and_a_real_interval():
    ranking = run(np.triu(np.ones((6, 6))))
    best, worst = ranking.standings["0"], ranking.standings["5"]
    assert (best.win_rate.value, worst.win_rate.value) == pytest.approx((1, 0), abs=1e-6)
    assert best.win_rate.low < 0.95
    assert 1_300 < best.rating.value < 1_600 and 400 < worst.rating.value < 700


def test_two_verdicts_leave_two_texts_open():
    row = run(np.triu(np.ones((2, 2))), top=1).standings["0"]
    assert row.likely_ranks == (1, 2) and row.win_rate.low < 0.5 and 0.6 < row.top_chance < 0.9


def test_losses_that_fail_win_no_chance():
    class HidesLosses(Table):
        async def compare(self, query):
            score = await super().compare(query)
            lost = score == (query.right == "0") and "0" in query[:2]
            if lost and nth_uniform(int(query.left), int(query.right)) < 0.7:
                raise NoVerdict("unreadable")
            return score

    coins = (np.random.default_rng(seed).integers(2, size=(10, 10)) for seed in range(15))
    runs = [run(x, oracles=[HidesLosses(x)], top=1) for x in coins]
    rows = [ranking.standings["0"] for ranking in runs if not ranking.unranked]
    assert fmean(row.win_rate.value for row in rows) > 0.6
    assert fmean(row.top_chance for row in rows) < 0.2
    assert fmean(row.win_rate.low <= 0.5 for row in rows) > 0.9


def test_a_text_with_no_answer_is_unranked_and_lowers_the_leaders_chance():
    class Lacking(Table):
        missing = (("5", 0),)

        def cases(self, left, right):
            return () if "5" in (left, right) else (0,)

    scores = np.triu(np.ones((6, 6)))
    lacking, without = run(scores, oracles=[Lacking(scores)], top=1), run(scores[:5, :5], top=1)
    assert (lacking.order, lacking.unranked, lacking.spent.calls) == (["0"], ["5"], 20)
    assert lacking.standings["0"].top_chance < without.standings["0"].top_chance - 0.2
    assert lacking.notes[0].startswith("Some verdicts failed or some answers are missing")


def test_the_baseline_is_rated_1000_and_each_text_meets_it():
    ranking = run(noisy_table(0, 12)[0], baseline="3")
    rows, place = list(ranking.standings.values()), ranking.order.index("3")
    assert (ranking.baseline, vars(rows[place].rating)) == (
        "3",
        {"value": 1000, "low": 1000, "high": 1000},
    )
    assert rows[0].rating.value >= 1000 >= rows[-1].rating.value
    assert rows[0].against_baseline.value >= 0.5 >= rows[-1].against_baseline.value
