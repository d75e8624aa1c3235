"""Puts the estimated win rates into an `Estimate`."""

from itertools import starmap

import numpy as np
from scipy.special import logit, ndtri

from rmo_async.methods.win_rate.many.win_rates import WinRates
from rmo_async.protocol import Estimate, Problem
from rmo_async.results.findings import Interval, Standing
from rmo_async.stats.arrays import Mask
from rmo_async.stats.bradley_terry import ELO_MEAN, ELO_PER_LOGIT

# A progress report has only so many rows beyond the top.
_LIVE_ROWS = 200

_GUARANTEE = (
    "Nothing is proven. The win rates, intervals, ranks and chances are a model's estimates of "
    "what judging every pair would give, on these prompts and by these oracles."
)


def estimate(
    problem: Problem, rates: WinRates, judged: Mask, notes: list[str], *, final: bool
) -> Estimate:
    size, top, order = problem.size, problem.top, np.argsort(-rates.level, kind="stable")
    rows = order[judged[order]][: None if final else (top or 0) + _LIVE_ROWS]
    reach = ndtri(1 - problem.delta / 2) * rates.doubt[rows]
    levels = rates.level[rows] + np.outer((0, -1, 1), reach)
    shown = np.clip(rates.at(levels), 0, 1)
    # Half a win more or less keeps the rating of an unbeaten item finite.
    ratings = ELO_MEAN + ELO_PER_LOGIT * logit((shown * 2 * size + 0.5) / (2 * size + 1))
    descending = -rates.level[order]
    best = np.searchsorted(descending, -levels[2]) + 1
    worst = np.searchsorted(descending, -levels[1], side="right")
    chances = rates.top_chances(top)[rows].tolist() if top and top < size else [None] * len(rows)
    return Estimate(
        order.tolist(),
        basis="win-rate",
        guarantee=_GUARANTEE,
        standings={
            problem.items[item]: Standing(rate, rating, top_chance=chance, likely_ranks=ranks)
            for item, rate, rating, chance, ranks in zip(
                rows.tolist(),
                starmap(Interval, shown.T.tolist()),
                starmap(Interval, ratings.T.tolist()),
                chances,
                zip(best.tolist(), worst.tolist(), strict=True),
                strict=True,
            )
        },
        notes=notes,
    )
