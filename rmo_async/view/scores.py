"""Scores groups of votes by the rule that win rates follow.

Repeats are averaged first, then the two orders of display, then the judges by weight.
"""

from typing import NamedTuple

import numpy as np

from rmo_async.stats.arrays import Codes, Floats, Mask

# A judge of weight 0 decides a group only if no other judge saw it.
_LEAST_WEIGHT = 1e-15
# Sums that differ only by rounding must not turn a tie into a loss.
_DIGITS = 9


class Groups(NamedTuple):
    of: Codes
    """For each vote, its group."""
    example: Codes
    """For each group, one of its votes."""


class VoteScores(NamedTuple):
    """For each vote, from the side of one of its two models."""

    judge: Codes
    shown_first: Mask
    score: Floats
    """0 for a failure."""
    draws: Floats
    """0 for a failure."""


def grouped(*columns: Codes) -> Groups:
    """Votes that agree in every column form a group."""
    sizes = [int(column.max(initial=0)) + 1 for column in columns]
    distinct, of = np.unique(np.ravel_multi_index(columns, sizes), return_inverse=True)
    example = np.zeros(len(distinct), np.intp)
    example[of] = np.arange(len(of))
    return Groups(of, example)


def mean_scores(groups: Groups, verdicts: VoteScores, weights: Floats) -> Floats:
    """For each group, or NaN if it has no verdict. `weights` has one for each judge."""
    by_judge, orders = _by_judge_and_order(groups, verdicts)
    seen = np.isfinite(orders).sum(axis=1)
    means = np.nansum(orders, axis=1) / np.maximum(seen, 1)
    weight = np.maximum(weights, _LEAST_WEIGHT)[verdicts.judge[by_judge.example]] * (seen > 0)
    total, whole = (
        np.bincount(groups.of[by_judge.example], values, len(groups.example))
        for values in (weight * means, weight)
    )
    with np.errstate(invalid="ignore"):
        return np.asarray((total / whole).round(_DIGITS))


def changed_with_order(groups: Groups, verdicts: VoteScores) -> Mask:
    """For each vote, whether its judge saw its group in both orders, and said different things."""
    by_judge, orders = _by_judge_and_order(groups, verdicts)
    sides = np.sign(orders.round(_DIGITS) - 0.5)
    return np.asarray((np.abs(sides[:, 0] - sides[:, 1]) > 0)[by_judge.of])


def _by_judge_and_order(groups: Groups, verdicts: VoteScores) -> tuple[Groups, Floats]:
    """Each group split by judge, and each part's mean score in each order, or else NaN."""
    by_judge = grouped(groups.of, verdicts.judge) if verdicts.judge.any() else groups
    cells = 2 * by_judge.of + verdicts.shown_first
    total, draws = (
        np.bincount(cells, values, 2 * len(by_judge.example)).reshape(-1, 2)
        for values in (verdicts.score * verdicts.draws, verdicts.draws)
    )
    with np.errstate(invalid="ignore"):
        return by_judge, total / draws
