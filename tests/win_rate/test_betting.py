"""The two facts that the proofs rest on: cells are drawn by their chances, and wealth is fair."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.win_rate.traps import Scores
from rmo_adapters import Bernoulli, Replay
from rmo_async.methods.win_rate.choice import at_random
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.grades import KnownGrades
from rmo_async.methods.win_rate.model import Model
from rmo_async.methods.win_rate.proofs import BetLedger, Draws
from rmo_async.methods.win_rate.scope import Scope
from rmo_async.methods.win_rate.table import Table
from rmo_async.methods.win_rate.verdicts import Verdicts
from rmo_async.protocol import Reply, Request
from rmo_async.scheduler.job import Job


def knowing(items, oracles, replies):
    problem = Job.checked(items, oracles).problem(None)
    table = Table(problem)
    verdicts, model = Verdicts(table), Model(table)
    verdicts.add(replies)
    model.fit(verdicts.rows)
    return problem, verdicts, FilledTable(Scope(table), model, verdicts.rows, KnownGrades(table))


def test_each_unseen_cell_is_drawn_by_its_weight_and_rate():
    oracles = [
        Scores("by prompt", np.zeros((2, 2, 3))),
        Replay.from_votes("pooled", [("a", "b", 1)] * 4),
        Bernoulli("unlimited", ["a", "b"], np.full((2, 2), 0.5)),
    ]
    known = [Reply(Request(oracle, 0, 1, 0), 1, 1, 0) for oracle in (0, 1)]
    _, verdicts, filled = knowing(["a", "b"], oracles, known)
    random, rates = np.random.default_rng(0), np.array([1, 2, 1])[:, None, None] * 20_000
    counts = Counter(
        at_random(filled, rates, random)[0].cells(filled.table, verdicts.__contains__, random)
    )
    assert len(counts) == 5 + 3 + 2 and not any(cell in verdicts for cell in counts)
    # Seven observations share two thirds, and three of them have two cells each.
    weights = 2 / 3 / 7 / 2, 2 / 3 / 7, 1 / 3 / 2
    for (oracle, *_), count in counts.items():
        assert count == pytest.approx(weights[oracle] * rates[oracle].item(), rel=0.12)


@pytest.mark.parametrize("variance", [30, 1e-4], ids=["small stakes", "the largest stakes"])
def test_wealth_at_the_truth_is_fair_under_wrong_predictions_and_uneven_rates(variance):
    random = np.random.default_rng(0)
    scores = np.triu(np.full((3, 3), 0.7))[:, :, None] + 0.3 * random.random((3, 3, 4))
    oracle = Scores("table", scores)
    means = (scores.mean(axis=2) + 1 - scores.mean(axis=2).T) / 2
    truth = np.append((means.sum(axis=1) - 0.5) / 2, 0)

    def reply(cell):
        return Reply(Request(*cell), scores[cell[1:]], 1, 0)

    problem, verdicts, filled = knowing(oracle.items, [oracle], [reply((0, 1, 0, 0))])
    everything = Verdicts(filled.table)
    everything.add(reply((0, *at)) for at in np.ndindex(scores.shape) if at[0] != at[1])
    filled.variance *= variance
    rates, ratios = random.uniform(2, 6, (1, 3, 3)), []
    for _ in range(500):
        slots, predictions = at_random(filled, rates, random)
        cells = list(slots.cells(filled.table, verdicts.__contains__, random))
        wealth = BetLedger(problem, [Draws.of(filled, rates, cells, predictions, False)])
        bets, start = wealth._bets, wealth._bets._winnings.copy()
        wealth.settle(everything)
        ratios.append(np.exp(bets._winnings - start - bets._staked * (truth[:, None] - truth)))
    mean, error = np.mean(ratios, axis=0), np.std(ratios, axis=0) / np.sqrt(len(ratios))
    pairs = ~np.eye(4, dtype=bool)
    assert (mean <= 1 + 3.5 * error)[:, pairs].all()
    # Small stakes lose next to nothing, so a bias either way would show.
    assert variance < 1 or (mean >= 0.995 - 3.5 * error)[:, pairs].all()
    assert error[0, pairs].min() > 1e-4
