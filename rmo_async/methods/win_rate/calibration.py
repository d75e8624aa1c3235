"""Checks one oracle's predictions against its verdicts, and corrects those of its unseen cells.

Each verdict is predicted from all the others, as an unseen cell is. If the model is right, the
residuals have no pattern. They are regressed on the ways in which predictions go wrong: an item is
too high or too low, margins are too wide or too narrow, or a pair has an effect of its own, as in a
cycle. The fitted pattern is then added to the unseen cells.

Chosen cells are near ties, while most unseen cells have confident predictions. So it is the random
draws that test those.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.scale import Prediction
from rmo_async.stats.arrays import Floats, Ints, laplacian, sums_at

FEATURE_COUNT = 4
_SLOPE, _OFFSET, _LEAD_STRETCH, _SCORE_STRETCH, _RESIDUAL = range(FEATURE_COUNT + 1)


class _Columns(NamedTuple):
    feature: int
    by_item: bool
    """Whether each item has a column, which counts for it on the left and against on the right."""
    prior_deviation: float
    """The small ones were tuned on the random worlds of benchmarks/win_rate."""


_COLUMNS_IN_THE_MODEL = (
    _Columns(_SLOPE, by_item=True, prior_deviation=1.0),  # An item's strength.
    _Columns(_SLOPE, by_item=False, prior_deviation=1.0),  # The lean.
)
_COLUMNS = (
    *_COLUMNS_IN_THE_MODEL,
    # An item sometimes loses to everyone, however strong it usually is.
    _Columns(_OFFSET, by_item=True, prior_deviation=0.015),
    _Columns(_LEAD_STRETCH, by_item=False, prior_deviation=0.15),
    # A judge sometimes answers at random, however clear the lead.
    _Columns(_SCORE_STRETCH, by_item=False, prior_deviation=0.15),
)
_PAIR_EFFECT = 0.05
"""Until the verdicts say more, a pair's own effect on its lead has this standard deviation."""
LEAST_VARIANCE = 0.01
"""This is added to each prediction's variance, so that none counts as sure."""
_PRIOR_VERDICTS = 10


class Correction(NamedTuple):
    wins: Floats
    """[left, right]: what to add to the unseen cells' weighted scores."""
    covariance: Floats
    """What the correction's uncertainty adds to the win rates' covariance."""
    misfit: float
    """The squared residuals, over the variances that were predicted."""


def features(prediction: Prediction, lead: Floats) -> list[Floats]:
    """How far a predicted score moves when its lead is shifted (`_SLOPE`), when the score is
    (`_OFFSET`), and when either is stretched away from a tie (the two `_STRETCH` features)."""
    mean, _, slope = prediction
    return [slope, np.ones_like(slope), slope * lead, mean - 0.5]


def calibrate(
    pairs: Ints, scores: Floats, held_out: Prediction, leads: Floats, unseen: Floats
) -> Correction:
    """`pairs` has each verdict's flat index into a [left, right] array.
    `unseen[feature, left, right]` has the weighted sums of the unseen cells' `features`."""
    size = unseen.shape[1]
    residuals, variances = scores - held_out.mean, held_out.variance + LEAST_VARIANCE
    misfit = (residuals**2 / variances).sum() + _PRIOR_VERDICTS
    misfit /= (held_out.variance / variances).sum() + _PRIOR_VERDICTS
    # [feature, feature, left, right]: weighted sums of products, with the residual as a feature.
    values = [*features(held_out, leads), residuals]
    sums = np.empty((len(values), len(values), size, size))
    for one, other in combinations_with_replacement(range(len(values)), 2):
        products = values[one] * values[other] / (variances * misfit)
        sums[one, other] = sums[other, one] = sums_at(pairs, products, (size, size))
    # The model counts its own doubt about these columns, so it must not be counted again here.
    _, already_in_model = _regress(sums, unseen, _COLUMNS_IN_THE_MODEL)

    # Each pair has a random effect on its lead. The effects' variance is a moment estimate, and is
    # never taken to be below its own standard error.
    precision, pull = sums[_SLOPE, _SLOPE], sums[_SLOPE, _RESIDUAL]
    information = (precision**2).sum() + 2 / _PAIR_EFFECT**4
    effect_variance = max((pull**2 - precision).sum() / information, np.sqrt(2 / information))
    pair_variance = 1 / (precision + 1 / effect_variance)
    # The effects are integrated out (a Schur complement), which leaves a few columns for each item.
    # `absorbed[x]` is each pair's fitted effect, with feature x as the response.
    absorbed = pair_variance * sums[_SLOPE]
    wins, covariance = _regress(
        sums - sums[:, _SLOPE, None] * absorbed,
        unseen - unseen[_SLOPE] * absorbed[:FEATURE_COUNT],
        _COLUMNS,
    )
    covariance += laplacian(unseen[_SLOPE] ** 2 * pair_variance) - already_in_model
    return Correction(wins + unseen[_SLOPE] * absorbed[_RESIDUAL], covariance, float(misfit))


def _regress(sums: Floats, unseen: Floats, columns: Sequence[_Columns]) -> tuple[Floats, Floats]:
    """Ridge regression. Returns each pair's correction, and the win rates' covariance."""
    size = unseen.shape[1]

    def gram(values: Floats, by_item: bool, other_by_item: bool) -> Floats:
        """The block of XᵀX for two groups of columns, from their products' sums by pair."""
        if by_item and other_by_item:
            return laplacian(values)
        total = (
            values.sum(axis=1) - values.sum(axis=0) if by_item or other_by_item else values.sum()
        )
        return np.reshape(total, (size if by_item else 1, -1))

    normal = np.vstack(
        [
            np.hstack([gram(sums[x.feature, y.feature], x.by_item, y.by_item) for y in columns])
            for x in columns
        ]
    )
    widths = [size if x.by_item else 1 for x in columns]
    normal += np.diag(np.repeat([x.prior_deviation**-2 for x in columns], widths))
    pull = np.vstack([gram(sums[x.feature, _RESIDUAL], x.by_item, False) for x in columns])
    effects = np.vstack([gram(unseen[x.feature], x.by_item, True) for x in columns])
    solved = np.linalg.solve(normal, np.hstack((pull, effects)))
    wins = sum(
        unseen[x.feature] * (fitted[:, None] - fitted if x.by_item else fitted)
        for x, fitted in zip(columns, np.split(solved[:, 0], np.cumsum(widths)[:-1]), strict=True)
    )
    return np.asarray(wins), effects.T @ solved[:, 1:]
