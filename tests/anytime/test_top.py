import numpy as np
import pytest

from rmo_adapters import Replay, families
from rmo_async import Budget
from rmo_async.methods.anytime import RmoAnytime
from rmo_async.testing.simulation import simulate
from tests.anytime.cases import Scripted, alphabetical, only_ranking, ranked, with_gaps

SET = RmoAnytime(ordered=False)


@pytest.mark.parametrize("budget", [None, Budget(calls=5_000)])
@pytest.mark.parametrize("top", [1, 2, 4, 6, 7])
def test_the_top_is_found_and_each_place_proven(top, budget):
    ranking = ranked("gcadfbe", Scripted(alphabetical), top=top, budget=budget)
    assert (ranking.order, ranking.stopped) == (list("abcdefg")[:top], "done")
    assert [ranking.rank_ranges[item] for item in ranking.order] == [
        (place, place) for place in range(1, top + 1)
    ]


@pytest.mark.parametrize("method", ["rmo-anytime", SET])
def test_the_best_of_one(method):
    assert ranked("a", Scripted(alphabetical), top=1, method=method).order == ["a"]


def test_only_the_top_has_claims():
    ranking = only_ranking(families.paper(32), top=2)
    assert {better for better, _ in ranking.proven} == set(ranking.order)
    assert ranking.spent.calls < only_ranking(families.paper(32)).spent.calls


def test_a_stop_on_the_way_claims_nothing():
    ranking = only_ranking(families.uniform_noise(64), top=1, budget=Budget(calls=3_000))
    assert (ranking.stopped, ranking.proven) == ("budget", set())


def test_a_budget_too_small_for_a_proof_still_finds_the_best():
    run = simulate(
        "rmo-anytime",
        lambda seed: families.uniform_noise(48, seed=seed),
        seeds=10,
        top=1,
        budget=Budget(calls=1_400),
    )
    assert run.success_rate >= 0.8


def test_the_set_does_not_pay_to_separate_its_members():
    gaps = np.full((1, 10, 10), 0.35)
    gaps[0, :3, :3] = 0
    instance, places = with_gaps(gaps)
    as_a_set, in_order = (only_ranking(instance, method, top=3) for method in (SET, "rmo-anytime"))
    for ranking in (as_a_set, in_order):
        assert ranking.proven == {(top, rest) for top in places[:3] for rest in places[3:]}
    assert 5 * as_a_set.spent.calls < in_order.spent.calls


def test_the_set_of_all_items_is_free():
    ranking = ranked("abc", Scripted(alphabetical), top=3, method=SET)
    assert (set(ranking.order), ranking.spent.calls) == (set("abc"), 0)


def test_equal_weak_items_are_beaten_and_not_separated():
    gaps = np.zeros((1, 12, 12))
    gaps[0, 0] = 0.35
    instance, places = with_gaps(gaps)
    ranking = only_ranking(instance, top=1)
    assert ranking.rank_ranges[places[0]] == (1, 1)
    assert ranking.spent.calls < 3_000


def test_tied_leaders_are_too_close_and_neither_is_claimed():
    gaps = np.full((1, 8, 8), 0.35)
    gaps[0, 0, 1] = 0
    instance, places = with_gaps(gaps)
    ranking = only_ranking(instance, top=1, tolerance=0.05, delta=0.01)
    assert ranking.order[0] in places[:2]
    assert (ranking.too_close, ranking.proven) == ({tuple(sorted(places[:2]))}, set())


def test_many_equal_items_need_matches_in_proportion():
    oracle = Scripted(lambda _: 0.5)
    ranked([f"item-{number}" for number in range(40)], oracle, top=1, tolerance=0.2)
    assert len({frozenset(query[:2]) for query in oracle.queries}) <= 80


@pytest.mark.parametrize("budget", [None, Budget(calls=100)])
def test_a_sparse_table(budget):
    rows = [(better, worse, 1) for better, worse in ("ab", "bc", "cd", "de")] * 3
    for seed in range(5):
        judge = Replay.from_votes("judge", rows)
        ranking = ranked("edcba", judge, top=1, seed=seed, budget=budget)
        assert ("a", "b") in ranking.proven
        assert ("a", "c") not in ranking.proven
        assert ranking.order == ["a"]
