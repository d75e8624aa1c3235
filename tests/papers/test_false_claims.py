import numpy as np
import pytest

from benchmarks.papers.false_claims import DELTA, JUDGES, drive, error_rate, fair_coin
from rmo_adapters import Replay
from rmo_async import Instance, simulate
from rmo_async.methods.duels import Arena
from rmo_async.methods.duels.endings import anytime_radius
from rmo_async.methods.duels.single_oracle import attempt_to_compare
from rmo_async.methods.papers import ActiveRanking, ProbeRank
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


def test_the_radius_holds_at_all_times_at_once():
    draws = np.arange(1, 2_001)
    means = np.random.default_rng(0).integers(2, size=(300, len(draws))).cumsum(axis=1) / draws
    strayed = (abs(means - 0.5) > [anytime_radius(n, DELTA) for n in draws]).any(axis=1)
    assert 0 < strayed.mean() <= DELTA
