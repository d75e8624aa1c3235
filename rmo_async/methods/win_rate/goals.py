"""What the next calls should teach, and whether there is anything left worth teaching."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rmo_async.methods.win_rate.calibration import laplacian
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.separation import gap_variances, range_level

# The variance that unseen cells may add, as a share of that which the choice of prompts gives: on
# average, to any one item, and to the gap between two neighbours that are not clearly apart.
ON_AVERAGE, _FOR_AN_ITEM, _FOR_A_GAP = 0.2, 0.4, 0.3
_LEAST_NEED = 0.05


class Goal(NamedTuple):
    importance: Floats
    """Calls should shrink trace(importance @ error)."""
    excess: float
    """That trace, over what would be enough. Infinite if only proofs can say."""
    need: Floats
    """How much each item wants random draws, from 0 to 1."""


def precision(filled: FilledTable, delta: float) -> Goal | None:
    """To know the win rates on new prompts nearly as well as the full table would tell them."""
    field, size = filled.scope.field, filled.table.size
    own, of_gaps = _sampling_variances(filled)
    error, gap_errors = np.diag(filled.error), gap_variances(filled.error)
    order = np.flatnonzero(field)[np.argsort(-filled.win_rates[field], kind="stable")]
    neighbours = np.zeros((size, size), bool)
    neighbours[order[:-1], order[1:]] = True
    neighbours &= _unclear(filled, of_gaps + gap_errors, delta)

    allowed = ON_AVERAGE * own[field].sum(), _FOR_AN_ITEM * own, _FOR_A_GAP * of_gaps
    overall, items = error[field].sum() / allowed[0], field * error / allowed[1]
    gaps = neighbours * gap_errors / allowed[2]
    if max(overall, items.max(), gaps.max()) <= 1:
        return None
    # Each aim that is not met counts by its excess. The overall one stands for all the items.
    weights = field.sum() * max(overall - 0.9, 0), *(np.maximum(x - 0.9, 0) for x in (items, gaps))
    importance = np.diag(field * weights[0] / allowed[0] + weights[1] / allowed[1])
    importance += laplacian(weights[2] / allowed[2])
    excess = (importance * filled.error).sum() / sum(map(np.sum, weights))
    return Goal(importance, float(excess), _need(np.diag(importance) * error, 0.5))


def order(filled: FilledTable, pairs: Mask, *, focused: bool) -> Goal:
    """To put these pairs the right way round on this table, and so prove them."""
    importance = laplacian(_closeness(filled, pairs))
    need = _need(np.diag(importance) * np.diag(filled.error), 1) if focused else np.ones(1)
    return Goal(importance, np.inf, need * (pairs | pairs.T).any(axis=1))


def best_few(filled: FilledTable, edge: Mask, delta: float) -> Goal | None:
    """The same for the pairs across the edge of the top, until the closest are precise."""
    _, of_gaps = _sampling_variances(filled)
    errors = gap_variances(filled.error)
    edge = edge & _unclear(filled, of_gaps + errors, delta)
    if not edge.any():
        return None
    weights = _closeness(filled, edge)
    excess = (weights * errors).sum() / (weights * ON_AVERAGE * of_gaps).sum()
    return order(filled, edge, focused=True)._replace(excess=excess) if excess > 1 else None


def _sampling_variances(filled: FilledTable) -> tuple[Floats, Floats]:
    """Of each item, and each gap. Even if every prompt agrees the next could differ, and there is
    no use in precision far beyond what failures leave open."""
    least = 1 / (filled.observations + 1) ** 2 * (filled.observations > 0) / 4
    least += (np.add(*filled.slack()) / 8) ** 2 + 1e-12
    return np.diag(filled.sampling) + least, gap_variances(filled.sampling) + least[:, None] + least


def _unclear(filled: FilledTable, variances: Floats, delta: float) -> Mask:
    """A pair is clear only well past the test's threshold, so that stopping cannot favour it."""
    threshold = 1.5 - ndtri(range_level(filled.table.size, delta))
    gaps = np.abs(filled.win_rates[:, None] - filled.win_rates)
    return np.asarray(gaps < threshold * np.sqrt(variances) + 3 / (filled.observations.min() + 1))


def _closeness(filled: FilledTable, pairs: Mask) -> Floats:
    """How fast each pair's chance of lying the wrong way round falls with its variance."""
    errors = gap_variances(filled.error) + 1e-14
    squares = np.where(pairs, (filled.win_rates[:, None] - filled.win_rates) ** 2 / errors, np.inf)
    return np.asarray(np.exp((squares.min() - squares) / 2) / np.sqrt(errors))


def _need(wants: Floats, enough: float) -> Floats:
    return np.asarray(np.clip(wants / (enough * wants.max() + 1e-300), _LEAST_NEED, 1))
