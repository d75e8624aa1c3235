"""Seeded runs, each on its own sample of prompts. benchmarks/gate.py has the long version."""

from statistics import fmean, median

import numpy as np
import pytest

from benchmarks.gate import (
    PAIR,
    TRAPS,
    WORLDS,
    Table,
    covers,
    decide,
    growing,
    kelly_passes,
    noisy,
    share_decided,
    trials,
)
from rmo_adapters import Bernoulli
from rmo_async import Budget, Oracle, TryAgain
from rmo_async.stats.seeds import nth_uniform
from tests.error_rates import errs_too_often

DELTA = 0.2


@pytest.mark.parametrize("world", WORLDS)
def test_an_equal_candidate_gets_a_decision_in_at_most_delta_of_the_runs(world):
    def errs(seed):
        [(ranking, _)] = trials(world, 0.5, 30, [seed], delta=DELTA)
        return ranking.decision != "undecided" or not covers(ranking, 0.5)

    assert not errs_too_often(errs, allowed=DELTA, broken=0.32)


@pytest.mark.parametrize("trap", TRAPS)
def test_clusters_missing_answers_and_panels_fool_only_a_gate_that_is_not_told(trap):
    def fooled(told):
        def errs(seed):
            return share_decided(trap, [seed], delta=DELTA, told=told)

        return errs_too_often(errs, allowed=DELTA, broken=0.42)

    assert not fooled(told=True) and fooled(told=False)


def test_a_candidate_at_the_margin_passes_in_at_most_delta_of_the_runs():
    def errs(seed):
        [(ranking, _)] = trials(noisy, 0.4, 30, [seed], delta=DELTA, margin=0.1)
        return ranking.decision == "better"

    assert not errs_too_often(errs, allowed=DELTA, broken=0.3)


def test_an_unlimited_judge_that_favours_the_first_answer_fools_no_one():
    judge = Bernoulli("judge", PAIR, [[0.5, 0.5], [0.5, 0.5]], position_bias=0.5)

    def errs(seed):
        ranking = decide([judge], budget=Budget(calls=100), delta=DELTA, seed=seed)
        return ranking.decision != "undecided"

    assert not errs_too_often(errs, allowed=0.15, broken=0.3)


def test_it_finds_a_small_gap_twice_as_often_as_kelly_stakes():
    found = trials(noisy, 0.6, 80, range(100))
    ours = fmean(ranking.decision == "better" for ranking, _ in found)
    assert ours > 2 * fmean(kelly_passes(tables, 0.5, 0.025) for _, tables in found)


def test_the_interval_holds_after_an_early_stop_and_agrees_with_the_decision():
    found = [ranking for ranking, _ in trials(noisy, 0.75, 200, range(100), delta=DELTA)]
    assert fmean(not covers(ranking, 0.75) for ranking in found) <= DELTA
    assert all(ranking.gate.win_rate.low >= 0.5 for ranking in found)
    assert median(x.gate.win_rate.high - x.gate.win_rate.low for x in found) < 0.45


def test_adding_prompts_until_it_decides_is_one_test_unless_it_forgets():
    def fooled(remember):
        def errs(seed):
            ranking = growing(0.5, range(10, 61, 10), seed, delta=DELTA, remember=remember)
            return ranking.decision != "undecided"

        return errs_too_often(errs, allowed=DELTA, broken=0.38)

    assert not fooled(remember=True) and fooled(remember=False)


def test_the_forecast_of_prompts_is_enough_to_decide_a_gap_that_holds():
    decided = []
    for seed in range(60):
        [scores] = noisy(np.random.default_rng(seed), 0.6, 1_000)
        first = decide([Table("judge", scores[:60])], seed=seed)
        if first.decision == "undecided" and abs(first.gate.win_rate.value - 0.6) < 0.02:
            needed = first.prompts_needed["old"]
            assert 100 < needed < 500
            decided += [growing(0.6, (60, needed), seed + 100 * n).decision for n in range(2)]
    assert len(decided) > 15
    assert decided.count("better") > 0.65 * len(decided)


class LosesSlowly(Oracle):
    """A coin, but most of the candidate's losses time out, and the retry tosses it again."""

    def cases(self, left, right):
        return range(60)

    async def compare(self, query):
        luck = nth_uniform(query.seed, query.attempt)
        if luck < 0.4:
            raise TryAgain("timed out")
        return float((luck > 0.5) == (query.left == "new"))


def test_a_retry_that_may_have_hidden_a_loss_is_no_win():
    def share_better(**options):
        found = [decide([LosesSlowly("judge", **options)], seed=seed) for seed in range(10)]
        assert fmean(ranking.gate.win_rate.value for ranking in found) > 0.7
        return fmean(ranking.decision == "better" for ranking in found)

    assert share_better() <= 0.1
    assert share_better(repeatable=True) >= 0.9
