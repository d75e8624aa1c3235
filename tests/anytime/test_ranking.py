from itertools import combinations

import numpy as np
import pytest

from benchmarks.anytime.calls import FAMILIES
from rmo_adapters import Replay, families
from rmo_async import Budget, InputError, NoVerdict
from rmo_async.testing.simulation import simulate
from tests.anytime.cases import Scripted, alphabetical, only_ranking, ranked, with_gaps


@pytest.mark.parametrize(
    ("family", "most_calls"),
    [
        ("paper", 800),
        ("neighbours-only", 8_000),
        ("specialists", 4_000),
        ("needle", 2_500),
        ("equal", 5_000),
        ("logistic", 6_500),
    ],
)
def test_each_family_is_proven_in_few_calls(family, most_calls):
    run = simulate("rmo-anytime", lambda seed: FAMILIES[family](seed=seed), seeds=1)
    assert run.success_rate == 1
    assert all(trial.ranking.share_proven == 1 for trial in run.trials)
    assert run.calls < most_calls


@pytest.mark.parametrize("items", ["", "a"])
def test_nothing_to_compare_costs_nothing(items):
    ranking = ranked(items, Scripted(alphabetical))
    assert (ranking.order, ranking.spent.calls, ranking.stopped) == (list(items), 0, "done")


@pytest.mark.parametrize("items", ["ba", "gcadfbe"])
def test_a_noiseless_oracle(items):
    ranking = ranked(items, Scripted(alphabetical))
    assert ranking.order == sorted(items)
    assert ranking.proven == set(combinations(sorted(items), 2))
    assert ranking.spent.calls < 25 * len(items)


def test_steady_soft_scores_prove_faster_than_coins_of_the_same_mean():
    soft = ranked("cab", Scripted(lambda query: 0.45 + 0.1 * alphabetical(query)))
    coins = only_ranking(families.equal(3, 1, gap=0.05))
    assert (soft.order, soft.share_proven) == (list("abc"), 1)
    assert 3 * soft.spent.calls < coins.spent.calls


@pytest.mark.parametrize("options", [{"ties": 0.7}, {"position_bias": 0.5}, {"failures": 0.1}])
def test_ties_bias_and_a_few_failures_only_slow_the_proof(options):
    trial = simulate("rmo-anytime", families.equal(5, 2, gap=0.3, **options), seeds=1).trials[0]
    assert (trial.ranking.share_proven, trial.misordered) == (1, 0)


def test_equal_items_are_too_close_and_each_is_proven_against_the_rest():
    gaps = np.full((1, 4, 4), 0.4)
    gaps[0, 1, 2] = 0
    instance, (best, one, other, worst) = with_gaps(gaps)
    ranking = only_ranking(instance, tolerance=0.05)
    assert ranking.too_close == {tuple(sorted([one, other]))}
    assert ranking.proven == {
        (best, one),
        (best, other),
        (one, worst),
        (other, worst),
        (best, worst),
    }
    assert (ranking.rank_ranges[one], ranking.stopped) == ((2, 3), "done")


def test_a_pair_is_too_close_only_if_it_is_for_every_oracle():
    dull = Scripted(lambda _: 0.5, "dull", usd_per_call=0.001)
    sharp = Scripted(alphabetical, "sharp", usd_per_call=1_000)
    assert ranked("ba", dull, sharp).proven == {("a", "b")}
    assert ranked("ba", dull).too_close == {("a", "b")}


@pytest.mark.parametrize("tolerance", [0.5, 3])
def test_a_tolerance_beyond_any_gap_ends_at_once(tolerance):
    assert only_ranking(families.equal(3, 1, gap=0), tolerance=tolerance).spent.calls < 200


def test_a_pair_that_always_fails_is_undecidable_and_never_a_vote():
    def score(query):
        if {query.left, query.right} == {"b", "c"}:
            raise NoVerdict("too long")
        return alphabetical(query)

    ranking = ranked("abcd", Scripted(score))
    assert ranking.undecidable == {("b", "c")}
    assert len(ranking.proven) == 5
    assert "c" not in ranking.head_to_head["b"]
    assert "1 pair undecidable" in ranking.notes[0]


@pytest.mark.parametrize("failures", [0.2, 0.3, 0.6])
def test_failures_about_as_large_as_the_gap_still_end(failures):
    ranking = only_ranking(families.equal(2, 1, gap=0.125, failures=failures), tolerance=0.05)
    assert ranking.stopped == ("oracle-failed" if failures > 0.5 else "done")
    assert ranking.undecidable


def test_a_table_is_exact_and_no_cell_is_asked_twice():
    def score(query):
        better_wins = query.case < (5 if {query.left, query.right} == {"a", "b"} else 6)
        return float(better_wins == (query.left < query.right))

    oracle = Scripted(score, cases=lambda *_: range(10))
    ranking = ranked("abc", oracle, tolerance=0)
    assert ranking.proven == {("a", "c"), ("b", "c")}
    assert ranking.too_close == {("a", "b")}
    assert len({query[:3] for query in oracle.queries}) == len(oracle.queries) <= 60


def test_rounding_does_not_break_an_exact_tie_of_soft_scores():
    rows = [("a", "b", score) for score in (0.1, 0.7, 0.7, 0.35, 0.65) * 7]
    for seed in range(10):
        ranking = ranked("ab", Replay.from_votes("judge", rows), tolerance=0, seed=seed, delta=1e-6)
        assert not ranking.proven


def test_pairs_with_cells_one_way_both_ways_or_none():
    rows = [("a", "b", 1)] * 9 + [("b", "a", 0)] * 2 + [("c", "b", 0)] * 5 + [("a", "d", 1)]
    ranking = ranked("abcd", Replay.from_votes("judge", rows))
    assert ranking.proven == {("a", "b"), ("b", "c"), ("a", "d")}
    assert ranking.undecidable == {("b", "d"), ("c", "d")}
    assert "these prompts" in ranking.guarantee


def test_a_table_beside_an_unlimited_oracle():
    table = Replay.from_votes("table", [("a", "b", 0.5), ("b", "c", 1)])
    assert ranked("cba", table, Scripted(alphabetical)).proven >= {("a", "b"), ("b", "c")}


def test_an_oracle_of_weight_zero_is_not_asked():
    helper = Scripted(lambda query: 1 - alphabetical(query), "helper", weight=0)
    ranking = ranked("cba", helper, Scripted(alphabetical))
    assert (ranking.order, helper.queries, list(ranking.insights)) == (
        list("abc"),
        [],
        ["scripted"],
    )


def test_insights_find_the_sharp_oracle():
    instance = families.paper(16)
    ranking = only_ranking(instance)
    sharp = max(instance.oracles, key=lambda oracle: oracle.matrix.max()).name
    assert ranking.insights[sharp].sharpness == pytest.approx(0.4, abs=0.05)
    assert ranking.insights[sharp].share_of_calls > 0.6
    assert sum(one.share_of_calls for one in ranking.insights.values()) == pytest.approx(1)


@pytest.mark.parametrize(("gaps", "favourite"), [((0.3, 0.3), 1), ((0.03, 0.45), 10)])
def test_calls_go_to_the_most_evidence_per_dollar(gaps, favourite):
    instance, _ = with_gaps(np.multiply.outer(gaps, np.ones((10, 10))), prices=[1, 10])
    ranking = only_ranking(instance)
    name = next(oracle.name for oracle in instance.oracles if oracle.price == favourite)
    assert ranking.insights[name].usd > 0.6 * ranking.spent.usd
    assert ranking.insights[name].usd == pytest.approx(ranking.spent.oracles[name].usd)


@pytest.mark.parametrize("prices", [(None, None), (0, 0), (0, 1), (None, 1), (None, 0)])
def test_prices_may_be_unknown_or_zero(prices):
    dull = Scripted(lambda query: float(query.seed % 2), "dull", usd_per_call=prices[0])
    sharp = Scripted(alphabetical, "sharp", usd_per_call=prices[1])
    assert ranked("cab", dull, sharp).order == list("abc")


def test_the_order_improves_with_the_budget_and_is_right_before_it_is_proven():
    runs = [
        simulate("rmo-anytime", families.paper(16), seeds=4, budget=Budget(calls=calls))
        for calls in (0, 60, 180, 350)
    ]
    misordered = [np.mean([trial.misordered for trial in run.trials]) for run in runs]
    assert misordered == sorted(misordered, reverse=True)
    assert misordered[-1] <= 1
    assert all(trial.ranking.share_proven < 1 for trial in runs[-1].trials)


def test_too_many_items_and_oracles_are_refused_before_any_call():
    oracles = [Scripted(alphabetical, f"judge-{number}") for number in range(300)]
    with pytest.raises(InputError, match="900 items and 300 oracles"):
        ranked([f"item-{number}" for number in range(900)], *oracles)
    assert not any(oracle.queries for oracle in oracles)
