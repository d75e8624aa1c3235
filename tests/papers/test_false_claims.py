import math

import numpy as np
import pytest

from benchmarks.papers.false_claims import DELTA, JUDGES, drive, error_rate, fair_coin
from rmo_adapters import Replay
from rmo_async import Instance, simulate
from rmo_async.methods.duels import Arena
from rmo_async.methods.duels.endings import anytime_radius
from rmo_async.methods.duels.multi_oracle import try_compare
from rmo_async.methods.duels.single_oracle import attempt_to_compare
from rmo_async.methods.papers import ActiveRanking, ProbeRank
from rmo_async.methods.papers.sorters.insertion import binary_insert, insertion_sort
from rmo_async.methods.papers.sorters.interval_tree import tree_insert
from rmo_async.methods.papers.sorters.state import SortState
from tests.papers.cases import PROVING, each_of


@each_of(PROVING)
@pytest.mark.parametrize("judge", JUDGES)
def test_tied_items_are_seldom_separated(method, judge):
    assert error_rate(method, judge, 20, size=2, oracles=2, tolerance=0.05) <= DELTA


@each_of([ProbeRank(), ActiveRanking()])
def test_delta_is_shared_among_many_pairs(method):
    assert error_rate(method, fair_coin, 10, size=12, oracles=1, tolerance=0.2) <= DELTA


@each_of(PROVING)
def test_a_tied_table_is_seldom_separated(method):
    votes = [("a", "b", float(n % 2)) for n in range(150)]
    even = {"a": 0, "b": 0}
    instance = Instance(["a", "b"], [Replay.from_votes("votes", votes)], even, even)
    assert simulate(method, instance, seeds=10, delta=DELTA, tolerance=0).error_rate <= DELTA


@pytest.mark.parametrize("judge", JUDGES)
def test_iirs_duel_names_a_tied_item_in_at_most_half_its_runs(judge):
    def duel(problem):
        return attempt_to_compare(Arena(problem).match(0, 1), 0.25, 1 / 16)

    winners = [drive(duel, judge, size=2, oracles=1, seed=seed) for seed in range(200)]
    assert max(winners.count(0), winners.count(1)) <= 100


def test_the_tree_withstands_a_duel_that_errs_half_the_time():
    def worst_allowed_duel(match, precision, delta):
        if precision < 0.1:
            match.ending = "too-close"
            return None
        yield from ()
        return match.pair[match.arena.random.integers(2)]

    def insert(problem):
        state = SortState(problem)
        yield from tree_insert(state, worst_allowed_duel, 0, [1])
        return state.estimate("", [], proves=True)

    assert error_rate(insert, fair_coin, 50, size=2, oracles=1) <= DELTA


def test_binary_insertion_withstands_a_duel_that_uses_all_of_its_delta():
    def worst_allowed_duel(match, precision, delta):
        yield from ()
        luck = match.arena.random.random()
        return match.pair[int(luck < delta)] if luck < 2 * delta else None

    def sort(problem):
        state = SortState(problem)
        yield from insertion_sort(state, worst_allowed_duel, binary_insert)
        return state.estimate("", [], proves=True)

    # It errs in 18% of runs, and in 31% if only one direction of each pair is paid for.
    assert error_rate(sort, fair_coin, 300, size=5, oracles=1) <= DELTA + 0.04


@pytest.mark.parametrize("delta", [0.2, 1e-3])
@pytest.mark.parametrize("gap", [1, 0.25])
def test_the_least_lead_that_algorithm_4_accepts_is_as_rare_as_its_proof_needs(delta, gap):
    """Error rates lie too far below this bound to show a halved threshold."""

    def winner(lead):
        def steady(random, left, right, draws):
            drawn.append(draws)
            return draws * (0.5 + lead * (1 if left < right else -1)), draws

        def duel(problem):
            return try_compare(Arena(problem).match(0, 1), delta, 1, gap)

        drawn.clear()
        return drive(duel, steady, size=2, oracles=1, seed=0)

    drawn = []
    assert winner(0) is None
    # By Hoeffding's bound, equal items show this lead with a chance of (δ/2)⁴ at most.
    rare = math.sqrt(4 * math.log(2 / delta) / (2 * sum(drawn)))
    assert (winner(0.99 * rare), winner(1.01 * rare)) == (None, 0)


def test_the_radius_holds_at_all_times_at_once():
    draws = np.arange(1, 2_001)
    means = np.random.default_rng(0).integers(2, size=(300, len(draws))).cumsum(axis=1) / draws
    strayed = (abs(means - 0.5) > [anytime_radius(n, DELTA) for n in draws]).any(axis=1)
    assert 0 < strayed.mean() <= DELTA
