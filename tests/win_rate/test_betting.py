"""The two facts that the proofs rest on: cells ring at their rates, and the wealth is fair."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from benchmarks.win_rate.traps import Scores
from rmo_adapters import Bernoulli, Replay
from rmo_async.methods.win_rate.probit import Forecast
from rmo_async.methods.win_rate.proofs import Proofs
from rmo_async.methods.win_rate.rounds import Round
from rmo_async.methods.win_rate.sampler import CellSampler
from rmo_async.methods.win_rate.table import CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.scheduler.job import Job


def problem_of(items, oracles, seed=0):
    return Job.checked(items, oracles, seed=seed).problem(None)


def test_each_kind_of_cell_rings_at_its_rate():
    items = ["a", "b"]
    oracles = [
        Scores("listed", np.zeros((2, 2, 3))),
        Replay.from_votes("unlisted", [("a", "b", 1)] * 5),
        Bernoulli("unlimited", items, np.full((2, 2), 0.5)),
    ]
    counts, runs = Counter(), 600
    for seed in range(runs):
        table = CellTable(problem_of(items, oracles, seed))
        clocks, asked = CellSampler(table), []
        for rate in (0.2, 0.5):
            strata, times = clocks.run(np.full(len(table.size), rate))
            assert (np.diff([0, *times, 1]) >= 0).all()
            asked += clocks.requests(strata)
        finite = [request for request in asked if request.case is not None]
        assert len(set(finite)) == len(finite)
        counts.update(asked)
    assert len(counts) == 6 + 5 + 2
    for request, count in counts.items():
        expected = 0.7 if request.case is None else 1 - np.exp(-0.7)
        assert count / runs == pytest.approx(expected, rel=0.14)
    assert chisquare([n for request, n in counts.items() if request.oracle == 1]).pvalue > 0.001


@pytest.mark.parametrize("variance", [1, 1e-4], ids=["small stakes", "the largest stakes"])
def test_wealth_at_the_truth_is_fair_under_wrong_predictions_and_uneven_rates(variance):
    random = np.random.default_rng(0)
    scores = np.triu(np.full((3, 3), 0.7))[:, :, None] + 0.3 * random.random((3, 3, 4))
    oracle = Scores("table", scores)
    means = (scores.mean(axis=2) + 1 - scores.mean(axis=2).T) / 2
    truth = np.append((means.sum(axis=1) - 0.5) / 2, 0)
    guesses = random.uniform(0.3, 0.7, 24)
    forecast, rates = (
        Forecast(guesses, np.full(24, variance), guesses),
        random.uniform(0.3, 0.9, 24),
    )
    ratios = []
    for seed in range(700):
        problem = problem_of(oracle.items, [oracle], seed)
        table = CellTable(problem)
        votes, clocks = Tallies(table), CellSampler(table)
        proofs = Proofs(problem, table, votes)
        start = proofs._bets._winnings.copy()
        round = Round(table, clocks, forecast, rates)
        drawn = len(round.strata)
        for part in (slice(0, drawn // 2), slice(drawn // 2, drawn))[drawn < 2 :]:
            strata = round.strata[part]
            verdicts = scores[table.left[strata], table.right[strata], table.case[strata]]
            proofs.settle(round, part, verdicts)
            votes.add(strata, table.case[strata], verdicts)
        bets = proofs._bets
        ratios.append(np.exp(bets._winnings - start - bets._staked * (truth[:, None] - truth)))
    mean, error = np.mean(ratios, axis=0), np.std(ratios, axis=0) / np.sqrt(len(ratios))
    pairs = ~np.eye(4, dtype=bool)
    assert (mean <= 1 + 3.5 * error)[:, pairs].all()
    # Only a cushion's premium, on the largest stakes, is paid for nothing.
    assert variance < 1 or (mean >= 1 - 3.5 * error)[:, pairs].all()
    assert error[0, pairs].min() > 0.002
