"""What the next calls should teach, and whether there is anything left worth teaching."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from rmo_async.methods.win_rate.calibration import laplacian
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.separation import gap_variances, range_level

# The variance that unseen cells may add, as a share of that which the choice of prompts gives: on
# average, to any one item, and to the gap between two neighbours that are not clearly apart. That
# last must be more precise if the full table might separate the two.
ON_AVERAGE, _FOR_AN_ITEM, _FOR_A_GAP, _FOR_A_DECISIVE_GAP = 0.2, 0.4, 0.6, 0.22
_LOST_PAIRS, _MOST_FOR_POWER = 0.06, 1.5
"""The share of the full table's separated pairs that the unseen cells may cost; and how many times
more precise than `ON_AVERAGE` that may make a run."""
_LEEWAY = 1.35
"""A finished job only just meets these aims. Without leeway, any change to it, even a model that
leaves, would buy more calls for all the others."""
_LEAST_NEED = 0.05


class Goal(NamedTuple):
    importance: Floats
    """Calls should shrink trace(importance @ error)."""
    excess: float
    """That trace, over what would be enough. Infinite if only proofs can say."""
    need: Floats
    """How much each item wants random draws, from 0 to 1."""


def precision(filled: FilledTable, delta: float, *, amended: bool) -> Goal | None:
    """To know the win rates on new prompts nearly as well as the full table would tell them.

    Each aim is a set of weights on the errors, whose weighted sum should be at most 1. `amended`
    says that the job began with another's verdicts.
    """
    field, size, error = filled.scope.field, filled.table.size, np.diag(filled.error)
    own, of_gaps = _sampling_variances(filled)
    leeway = _LEEWAY if amended else 1
    usual, gap_errors = own[field].mean(), gap_variances(filled.error)
    gaps = np.abs(filled.win_rates[:, None] - filled.win_rates) * filled.scope.opponents
    threshold = -stdtrit(max(filled.sample.observations.max() - 1, 1), range_level(size, delta))

    average = field / (leeway * ON_AVERAGE * usual * field.sum())
    # Nothing is gained by knowing an unusually steady item or gap far better than the others.
    items = field / (_FOR_AN_ITEM * np.maximum(own, usual))
    decisive = gaps + np.sqrt(gap_errors) > threshold * np.sqrt(of_gaps)
    allowed = np.where(
        decisive, _FOR_A_DECISIVE_GAP * of_gaps, _FOR_A_GAP * np.maximum(of_gaps, 2 * usual)
    )
    neighbours = (
        _neighbours(filled) * _unclear(filled, of_gaps + gap_errors, delta) / (leeway * allowed)
    )
    power = _pairs_lost(gaps / np.sqrt(of_gaps), threshold) / (leeway * of_gaps)

    overall = average @ error
    # Where many pairs lie near the threshold, saving them would take most of the table. So this aim
    # may ask for only a little more precision, and fades away where that would fall far short.
    times = max((power * gap_errors).sum() / max(overall, 1e-300), 1e-9)
    power *= min(1, (_MOST_FOR_POWER / times) ** 1.5)
    excesses = (power * gap_errors).sum(), items * error, neighbours * gap_errors
    if max(overall, *map(np.max, excesses)) <= 1:
        return None
    # The average is served first, since that serves the others too, unless they are far behind.
    met = 2 * overall if overall > 1 else 0.9
    of_power, of_items, of_neighbours = (np.maximum(one - met, 0) for one in excesses)
    of_average, of_power = field.sum() * max(overall - 0.9, 0), field.sum() * of_power
    importance = np.diag(of_average * average + of_items * items)
    importance += laplacian(of_power * power + of_neighbours * neighbours)
    weight = of_average + of_power + of_items.sum() + of_neighbours.sum()
    excess = (importance * filled.error).sum() / weight
    return Goal(importance, float(excess), _need(np.diag(importance) * error, 0.5))


def _neighbours(filled: FilledTable) -> Mask:
    field = np.flatnonzero(filled.scope.field)
    order = field[np.argsort(-filled.win_rates[field], kind="stable")]
    neighbours = np.zeros_like(filled.scope.opponents)
    neighbours[order[:-1], order[1:]] = True
    return neighbours


def _pairs_lost(scores: Floats, threshold: float) -> Floats:
    """How fast each pair's chance of being separated falls with its extra variance, over what may
    be lost in all. `scores` are the gaps in standard errors, known to about a half."""
    distance = 2 * (scores - threshold)
    density = np.exp(-(distance**2) / 2) / np.sqrt(2 * np.pi)
    # One imagined pair keeps a run with nothing to separate from chasing nothing.
    return np.asarray(density * threshold / (_LOST_PAIRS * (ndtr(distance).sum() + 2)))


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
    least = 1 / (filled.sample.observations + 1) ** 2 * (filled.sample.observations > 0) / 4
    least += (np.add(*filled.slack()) / 8) ** 2 + 1e-12
    return np.diag(filled.sample.of_prompts) + least, gap_variances(
        filled.sample.of_prompts
    ) + least[:, None] + least


def _unclear(filled: FilledTable, variances: Floats, delta: float) -> Mask:
    """A pair is clear only well past the test's threshold, so that stopping cannot favour it."""
    threshold = 1.5 - ndtri(range_level(filled.table.size, delta))
    gaps = np.abs(filled.win_rates[:, None] - filled.win_rates)
    return np.asarray(
        gaps < threshold * np.sqrt(variances) + 3 / (filled.sample.observations.min() + 1)
    )


def _closeness(filled: FilledTable, pairs: Mask) -> Floats:
    """How fast each pair's chance of lying the wrong way round falls with its variance."""
    errors = gap_variances(filled.error) + 1e-14
    squares = np.where(pairs, (filled.win_rates[:, None] - filled.win_rates) ** 2 / errors, np.inf)
    return np.asarray(np.exp((squares.min() - squares) / 2) / np.sqrt(errors))


def _need(wants: Floats, enough: float) -> Floats:
    return np.asarray(np.clip(wants / (enough * wants.max() + 1e-300), _LEAST_NEED, 1))
