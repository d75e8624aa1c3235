"""Checks one oracle's predictions against its verdicts, and corrects those of its unseen cells.

Each verdict is predicted from all the others, as an unseen cell is. If the model is right, the
residuals have no pattern. They are regressed on the ways in which predictions go wrong: an item is
too high or too low, margins are too wide or too narrow, or a pair has an effect of its own, as in a
cycle. Chosen cells are close calls, so it is the random draws that test the confident predictions,
which most unseen cells have. The fitted pattern is then added to the unseen cells.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.scale import Prediction
from rmo_async.stats.arrays import Floats, Ints, sums_at


class _Columns(NamedTuple):
    feature: int
    by_item: bool
    """One for each item, which counts for it on the left and against it on the right."""
    spread: float
    """The prior standard deviation. The small ones were tuned on the random worlds."""


_COLUMNS = (
    _Columns(0, True, 1.0),  # An item's lead.
    _Columns(0, False, 1.0),  # The lean.
    _Columns(1, True, 0.015),  # An item's error on every cell alike, as when it collapses.
    _Columns(2, False, 0.15),  # The scale of the leads.
    _Columns(3, False, 0.15),  # The scale of the scores, as when a judge has lapses.
)
_PAIR_EFFECT = 0.05
# A prediction that claims to be nearly sure is given at least this variance.
_LEAST_VARIANCE = 0.01
_PRIOR_VERDICTS = 10


class Correction(NamedTuple):
    wins: Floats
    """[left, right]: what to add to the unseen cells' weighted scores."""
    covariance: Floats
    """Of the win rates, from the faults that the verdicts cannot rule out."""
    misfit: float
    """The squared residuals, over the variances that were predicted."""


def features(prediction: Prediction, lead: Floats) -> list[Floats]:
    """How a prediction moves with its lead, with a plain offset, and with two kinds of margin."""
    mean, _, slope = prediction
    return [slope, np.ones_like(slope), slope * lead, mean - 0.5]


def calibrate(
    pairs: Ints, scores: Floats, held_out: Prediction, leads: Floats, unseen: Floats
) -> Correction:
    """`pairs` is left × items + right for each verdict. `unseen[feature, left, right]` has the
    weighted sums of the unseen cells' `features`."""
    size = unseen.shape[1]
    residuals, variances = scores - held_out.mean, held_out.variance + _LEAST_VARIANCE
    misfit = (residuals**2 / variances).sum() + _PRIOR_VERDICTS
    misfit /= (held_out.variance / variances).sum() + _PRIOR_VERDICTS
    # [feature, feature, left, right]: weighted sums of products. The last is the residual.
    values = [*features(held_out, leads), residuals]
    sums = np.empty((len(values), len(values), size, size))
    for one, other in combinations_with_replacement(range(len(values)), 2):
        products = values[one] * values[other] / (variances * misfit)
        sums[one, other] = sums[other, one] = sums_at(pairs, products, (size, size))
    # The model itself fits each item's lead and the lean, and counts its own doubt about those.
    _, already_in_model = _regress(sums, unseen, _COLUMNS[:2])

    # Each pair's effect is integrated out, which leaves only a few columns for each item.
    precision, pull = sums[0, 0], sums[0, -1]
    # Their variance is a moment estimate, and is never taken to be below its own standard error.
    information = (precision**2).sum() + 2 / _PAIR_EFFECT**4
    spread = max((pull**2 - precision).sum() / information, np.sqrt(2 / information))
    pair_variance = 1 / (precision + 1 / spread)
    taken_up = pair_variance * sums[0]
    wins, covariance = _regress(
        sums - sums[:, :1] * taken_up, unseen - unseen[0] * taken_up[:-1], _COLUMNS
    )
    covariance += laplacian(unseen[0] ** 2 * pair_variance) - already_in_model
    return Correction(wins + unseen[0] * taken_up[-1], covariance, float(misfit))


def laplacian(weights: Floats) -> Floats:
    """The covariance of items' totals, if each ordered pair moves its two by this variance."""
    both = weights + weights.T
    return np.asarray(np.diag(both.sum(axis=1)) - both)


def _regress(sums: Floats, unseen: Floats, columns: Sequence[_Columns]) -> tuple[Floats, Floats]:
    """Ridge regression. Returns each pair's correction, and the win rates' covariance."""
    size = unseen.shape[1]

    def products(values: Floats, by_item: bool, other_by_item: bool) -> Floats:
        if by_item and other_by_item:
            return laplacian(values)
        total = (
            values.sum(axis=1) - values.sum(axis=0) if by_item or other_by_item else values.sum()
        )
        return np.reshape(total, (size if by_item else 1, -1))

    normal = np.vstack(
        [
            np.hstack([products(sums[x.feature, y.feature], x.by_item, y.by_item) for y in columns])
            for x in columns
        ]
    )
    widths = [size if x.by_item else 1 for x in columns]
    normal += np.diag(np.repeat([x.spread**-2 for x in columns], widths))
    pull = np.vstack([products(sums[x.feature, -1], x.by_item, False) for x in columns])
    effects = np.vstack([products(unseen[x.feature], x.by_item, True) for x in columns])
    solved = np.linalg.solve(normal, np.hstack((pull, effects)))
    wins = sum(
        unseen[x.feature] * (fitted[:, None] - fitted if x.by_item else fitted)
        for x, fitted in zip(columns, np.split(solved[:, 0], np.cumsum(widths)[:-1]), strict=True)
    )
    return np.asarray(wins), effects.T @ solved[:, 1:]
