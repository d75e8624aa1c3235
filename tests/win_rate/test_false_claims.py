"""Short runs of the traps. `python -m benchmarks.win_rate proofs` runs each many more times."""

import numpy as np
import pytest

from benchmarks.win_rate.traps import DELTA, TRAPS, run
from rmo_async.methods.win_rate import proofs
from rmo_async.methods.win_rate.betting import Bets
from rmo_async.methods.win_rate.filled import FilledTable

RUNS = 5


def false_claims(name, runs=RUNS):
    outcomes = [run(TRAPS[name], seed) for seed in range(runs)]
    assert all(outcome.ranking.stopped == "done" for outcome in outcomes)
    return sum(outcome.false_claim for outcome in outcomes)


@pytest.mark.parametrize("name", TRAPS)
def test_false_claims_are_within_delta_and_runs_end(name):
    assert false_claims(name) <= DELTA * RUNS


def test_a_threshold_for_one_claim_would_be_caught(monkeypatch):
    monkeypatch.setattr(proofs, "Bets", lambda size, delta, gap: Bets(size, delta * 12, gap))
    assert false_claims("equal items", 3 * RUNS) > DELTA * 3 * RUNS


def test_leaving_failures_out_of_the_bets_would_be_caught(monkeypatch):
    settle = proofs.BetLedger._settle

    def as_predicted(self, round, part, scores):
        settle(self, round, part, np.where(np.isnan(scores), round.predictions[part], scores))

    monkeypatch.setattr(proofs.BetLedger, "_settle", as_predicted)
    monkeypatch.setattr(FilledTable, "worst_shifts", lambda self: (np.zeros(3), np.zeros(3)))
    assert false_claims("one item's losses are slow, and half fail", 4) >= 3


@pytest.mark.parametrize("name", ["a few prompts reverse the order", "equal items"])
def test_trusting_the_predictions_would_be_caught(monkeypatch, name):
    settle = proofs.BetLedger._settle
    monkeypatch.setattr(
        proofs.BetLedger,
        "_settle",
        lambda self, round, part, scores: settle(self, round, part, round.predictions[part]),
    )
    assert false_claims(name, 5) >= 3
