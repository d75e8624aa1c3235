"""Whether intervals and chances hold, against the win rates of a judge without its noise."""

from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.many_items.tables import belonging, noisy_table, run, win_rates
from rmo_adapters import SimulatedJudge


class Coverage(NamedTuple):
    calls: float
    win_rates: float
    ranks: float
    against_baseline: float
    chance_given: float
    """The leader's mean `top_chance`."""
    chance_true: float
    """How often the leader belongs in the top."""


def coverage(world, seeds, top=None):
    """`world(seed)` gives the oracles, or None for a table's own; the table; and its means."""
    runs, rows = [], []
    for seed in seeds:
        oracles, scores, means = world(seed)
        ranking = run(scores, oracles=oracles, seed=seed, top=top, baseline="0")
        rates, leader = win_rates(means), ranking.order[0]
        ranks, versus = (-rates).argsort().argsort() + 1, (means[:, 0] + 1 - means[0]) / 2
        chance = ranking.standings[leader].top_chance or 0
        runs.append((ranking.spent.calls, chance, belonging(means, top or 1)[int(leader)]))
        for name, row in ranking.standings.items():
            item, against = int(name), row.against_baseline
            rows.append(
                (
                    row.win_rate.low <= rates[item] <= row.win_rate.high,
                    row.likely_ranks[0] <= ranks[item] <= row.likely_ranks[1],
                    against.low <= versus[item] <= against.high if item else np.nan,
                )
            )
    calls, *chances = map(fmean, zip(*runs, strict=True))
    return Coverage(calls, *np.nanmean(rows, axis=0).tolist(), *chances)


def covered(scores, ranking):
    """The share of intervals that hold the win rates of this full table."""
    rates, rows = win_rates(scores), ranking.standings.items()
    return fmean(row.win_rate.low <= rates[int(item)] <= row.win_rate.high for item, row in rows)


def pairs(size, kind="hard", noise=1.0):
    return lambda seed: (None, *noisy_table(seed, size, kind, noise))


def groups(size, width, lean=0.4):
    """A judge that orders `width` texts, and is as sharp as `simulated`'s on a pair. It adds
    `lean` to the first place, and steadily less to the later ones."""

    def world(seed):
        qualities = 2.5 * np.random.default_rng(seed).normal(size=(size, 1))
        judge = SimulatedJudge(
            "judge",
            [str(item) for item in range(size)],
            qualities,
            answers_per_call=width,
            place_bias=np.linspace(lean, 0, width).tolist(),
        )
        means = expit(qualities - qualities.T)
        return [judge], means, means

    return world
