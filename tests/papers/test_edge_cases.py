from itertools import combinations, pairwise, permutations

import pytest

from rmo_adapters import Bernoulli, Replay, families
from rmo_async import Budget, FunctionOracle, Instance, NoVerdict, simulate
from rmo_async.methods.papers import ActiveRanking, ProbeRank, RmoWst
from tests.papers.cases import PROVING, each_of, every_method, run, truth


def table(items, *oracles):
    """An instance whose items are listed best first."""
    strengths = {item: -place for place, item in enumerate(items)}
    return Instance(sorted(items), oracles, strengths, strengths)


def assert_right(method, ranking, order):
    assert ranking.stopped == "done"
    assert ranking.order == order
    every = set(combinations(order, 2)) if method in PROVING else set()
    if "only pairs that met" in ranking.guarantee:
        assert set(pairwise(order)) <= ranking.proven <= every
    else:
        assert ranking.proven == every
    assert ranking.guarantee.startswith("Except" if method in PROVING else "Nothing is proven")


@every_method
@pytest.mark.parametrize("items", [[], ["only"]])
@pytest.mark.parametrize("budget", [None, Budget(calls=10)])
def test_fewer_than_two_items_need_no_call(method, items, budget):
    ranking = run(method, table(items, FunctionOracle(lambda query: 1.0)), budget=budget)
    assert (ranking.order, ranking.spent.calls, ranking.stopped) == (items, 0, "done")


@every_method
@pytest.mark.parametrize(
    "instance",
    [
        families.paper(2, 3),
        families.uniform_noise(5, 0.85),
        families.equal(6, 2, gap=0.5),
        families.equal(3, 1, gap=0.45, position_bias=0.6),
        families.equal(3, 1, gap=0.45, ties=0.3),
    ],
    ids=["two items", "one oracle", "noiseless", "prefers the first answer", "ties"],
)
def test_sorts_every_item_when_top_is_all_of_them(method, instance):
    assert_right(method, run(method, instance, top=len(instance.items)), truth(instance))


@every_method
def test_finds_a_top_two_for_fewer_calls_than_the_whole_order(method):
    instance = families.uniform_noise(7, 0.95)
    two, whole = run(method, instance, top=2), run(method, instance, top=7)
    assert two.order == truth(instance)[:2]
    assert two.spent.calls < whole.spent.calls or method.name == "copeland"
    if method in PROVING:
        assert [two.rank_ranges[item] for item in two.order] == [(1, 1), (2, 2)]


@every_method
def test_ends_by_itself_on_equal_items(method):
    ranking = run(method, families.equal(3, 2, gap=0), top=3, tolerance=0.1)
    assert (ranking.stopped, ranking.proven, len(ranking.order)) == ("done", set(), 3)
    if method in PROVING:
        assert len(ranking.too_close) == 3


@each_of(PROVING)
@pytest.mark.parametrize("seed", range(3))
def test_a_tied_pair_does_not_disturb_the_rest(method, seed):
    levels = {"a": 3, "b": 2, "c": 2, "d": 1}
    matrix = [[0.5 + 0.45 * ((x > y) - (x < y)) for y in levels.values()] for x in levels.values()]
    instance = Instance(list(levels), [Bernoulli("judge", list(levels), matrix)], levels, levels)
    ranking = run(method, instance, seed, tolerance=0.1)
    assert (ranking.order[0], ranking.order[-1]) == ("a", "d")
    assert ranking.too_close == {("b", "c")}
    assert ("a", "d") in ranking.proven
    assert all(levels[better] > levels[worse] for better, worse in ranking.proven)


@each_of([RmoWst(), ProbeRank(), ActiveRanking()])
def test_tolerance_zero_ends_at_the_limit_on_draws(method):
    ranking = run(method, families.equal(2, 1, gap=0), tolerance=0, budget=Budget(calls=10**16))
    assert (ranking.proven, len(ranking.undecidable)) == (set(), 1)


@every_method
def test_few_cases_are_bought_once_each(method):
    order, asked = ["d", "b", "a", "c"], []

    def judge(query):
        asked.append(query[:3])
        return float((order.index(query.left) < order.index(query.right)) == (query.case != 0))

    oracle = FunctionOracle(judge, cases=range(3))
    ranking = run(method, table(order, oracle), top=4, tolerance=0)
    assert_right(method, ranking, order)
    assert ranking.spent.calls == len(asked) == len(set(asked)) <= 36


@every_method
def test_scores_have_cells_in_one_order_only(method):
    oracle = Replay.from_scores("marks", ["b", "c", "a"], [[9, 8, 4], [5, 5, 5], [1, 6, 3]])
    assert_right(method, run(method, table(["b", "c", "a"], oracle), top=3), ["b", "c", "a"])


@every_method
def test_a_pair_with_no_cells_is_left_open(method):
    oracle = Replay.from_votes("votes", [("a", "b", 1.0), ("c", "a", 0.0)] * 4)
    ranking = run(method, table(["a", "b", "c"], oracle), top=3)
    assert ranking.order[0] == "a"
    if method in PROVING:
        assert (ranking.proven, ranking.undecidable) == ({("a", "b"), ("a", "c")}, {("b", "c")})


@each_of(PROVING)
def test_an_exact_tie_in_a_table_is_not_proven_by_rounding(method):
    oracle = Replay.from_votes("votes", [("a", "b", score) for score in (0.1, 0.2, 0.8, 0.9) * 9])
    ranking = run(method, table(["a", "b"], oracle), tolerance=0)
    assert (ranking.proven, ranking.too_close) == (set(), {("a", "b")})


@every_method
def test_an_oracle_of_weight_zero_is_not_asked(method):
    items = ["a", "b"]
    right = Bernoulli("right", items, [[0.5, 0.9], [0.1, 0.5]])
    wrong = Bernoulli("wrong", items, [[0.5, 0.0], [1.0, 0.5]], weight=0)
    ranking = run(method, table(items, wrong, right))
    assert (ranking.order, ranking.spent.oracles["wrong"].calls) == (items, 0)


@each_of([method for method in PROVING if method.name != "active-ranking"])
def test_oracles_that_disagree_are_named_and_prove_nothing(method):
    scores = {"likes-a": 1.0, "likes-b": 0.0}
    oracles = [Replay.from_votes(name, [("a", "b", score)] * 3) for name, score in scores.items()]
    ranking = run(method, table(["a", "b"], *oracles))
    assert (ranking.proven, ranking.undecidable) == (set(), {("a", "b")})
    assert [(one.kind, one.oracles) for one in ranking.conflicts] == [("disagreement", [*scores])]


@every_method
def test_ends_on_a_cycle(method):
    votes = [("a", "b", 1.0), ("b", "c", 1.0), ("c", "a", 1.0)] * 3
    ranking = run(method, table(["a", "b", "c"], Replay.from_votes("votes", votes)), top=3)
    assert (ranking.stopped, sorted(ranking.order)) == ("done", ["a", "b", "c"])


@each_of(PROVING)
def test_failed_cells_count_against_a_claim(method):
    def judge(query):
        if query.case > 1:
            raise NoVerdict("unreadable")
        return float(query.left == "b")

    ranking = run(method, table(["b", "a"], FunctionOracle(judge, cases=range(5))))
    assert (ranking.order, ranking.proven, ranking.undecidable) == (["b", "a"], set(), {("a", "b")})


@every_method
def test_a_small_budget_still_gives_a_useful_order(method):
    instance = families.uniform_noise(8, 0.9)
    trials = simulate(method, instance, seeds=3, top=8, budget=Budget(calls=600)).trials
    assert all(trial.ranking.spent.calls <= 600 for trial in trials)
    assert not any(trial.false_claims for trial in trials)
    # A random order would have 14 of the 28 pairs wrong.
    assert sum(trial.misordered for trial in trials) <= 3 * 3


@every_method
def test_a_budget_of_nothing_returns_every_item(method):
    ranking = run(method, families.paper(3), budget=Budget(calls=0))
    assert (len(ranking.order), ranking.spent.calls) == (3, 0)
    assert ranking.basis == "win-rate" or "means nothing" in ranking.notes[-1]


@every_method
def test_a_budget_that_covers_the_table_changes_nothing(method):
    votes = [(a, b, float(a < b or n == 0)) for a, b in permutations("abc", 2) for n in range(4)]
    instance = table(["a", "b", "c"], Replay.from_votes("votes", votes))
    assert run(method, instance, budget=Budget(calls=len(votes))) == run(method, instance)
