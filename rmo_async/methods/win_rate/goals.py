"""What the next calls should teach, and whether there is anything left worth teaching."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from rmo_async.methods.win_rate.calibration import laplacian
from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.scale import density
from rmo_async.stats.arrays import Floats, Mask, sums_at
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
_TWINS, _USUAL_VERDICTS = 0.6, 6
"""Twins' verdicts lie nearer to a tie than predicted: their squares sum to under this share. Each
pair starts with a few usual verdicts, so that a short run of ties makes no twins."""
_LEAST_NEED = 0.05
_RANDOM_SHARE, _RANDOM_SHARE_TO_PROVE = 0.1, 0.6


class Goal(NamedTuple):
    importance: Floats
    """Calls should shrink trace(importance @ error)."""
    excess: float
    """That trace, over what would be enough. Infinite if only proofs can say."""
    need: Floats
    """How much each item wants random draws, from 0 to 1."""
    random_share: float = _RANDOM_SHARE
    """Of the spending."""
    focused: bool = False
    """Whether only the items near the edge of the top matter."""


def precision(filled: FilledTable, delta: float, *, amended: bool) -> Goal | None:
    """To know the win rates on new prompts nearly as well as the full table would tell them.

    Each aim is a set of weights on the errors, whose weighted sum should be at most 1. `amended`
    says that the job began with another's verdicts.
    """
    field, leeway = filled.scope.field, _LEEWAY if amended else 1
    errors, gap_errors = np.diag(filled.error), gap_variances(filled.error)
    own, of_gaps = _sampling_variances(filled)
    usual = own[field].mean()

    average = field / (leeway * ON_AVERAGE * usual * field.sum())
    overall = average @ errors
    # Nothing is gained by knowing an unusually steady item far better than the others.
    items = field / (leeway * _FOR_AN_ITEM * np.maximum(own, usual))
    neighbours = _neighbours_aim(filled, of_gaps, usual, delta) / leeway
    power = _power_aim(filled, of_gaps, leeway * overall, delta) / leeway
    excesses = (power * gap_errors).sum(), items * errors, neighbours * gap_errors
    if max(overall, *map(np.max, excesses)) <= 1:
        return None

    # The average is served first, since that serves the other aims too, unless they are far behind.
    ignored = 2 * overall if overall > 1 else 0.9
    of_power, of_items, of_neighbours = (np.maximum(one - ignored, 0) for one in excesses)
    of_average, of_power = field.sum() * max(overall - 0.9, 0), field.sum() * of_power
    importance = np.diag(of_average * average + of_items * items)
    importance += laplacian(of_power * power + of_neighbours * neighbours)
    weight = of_average + of_power + of_items.sum() + of_neighbours.sum()
    excess = (importance * filled.error).sum() / weight
    return Goal(importance, float(excess), _need(np.diag(importance) * errors, 0.5))


def order(filled: FilledTable, pairs: Mask, *, focused: bool) -> Goal:
    """To put these pairs the right way round on this table, and so prove them."""
    importance = laplacian(_closeness(filled, pairs))
    need = _need(np.diag(importance) * np.diag(filled.error), 1) if focused else np.ones(1)
    # Chosen cells mend the order. Once that is clear only proofs are wanting, which take draws.
    least_clear = (_gaps(filled) / np.sqrt(gap_variances(filled.error) + 1e-14))[pairs].min()
    share = np.interp(
        least_clear, (1, 3), (_RANDOM_SHARE if focused else _RANDOM_SHARE_TO_PROVE, 1)
    )
    return Goal(importance, np.inf, need * (pairs | pairs.T).any(axis=1), float(share), focused)


def best_few(filled: FilledTable, edge: Mask, delta: float) -> Goal | None:
    """The same for the pairs across the edge of the top, until the closest are precise."""
    _, of_gaps = _sampling_variances(filled)
    edge = edge & _unclear(filled, of_gaps, delta)
    if not edge.any():
        return None
    weights = _closeness(filled, edge)
    excess = (weights * gap_variances(filled.error)).sum() / (weights * ON_AVERAGE * of_gaps).sum()
    goal = order(filled, edge, focused=True)._replace(excess=excess, random_share=_RANDOM_SHARE)
    return goal if excess > 1 else None


def _neighbours_aim(filled: FilledTable, of_gaps: Floats, usual: float, delta: float) -> Floats:
    """One over the error that is allowed, for neighbours and twins that are not clearly apart."""
    field = np.flatnonzero(filled.scope.field)
    ranked = field[np.argsort(-filled.win_rates[field], kind="stable")]
    neighbours = np.zeros_like(filled.scope.opponents)
    neighbours[ranked[:-1], ranked[1:]] = True
    # Twins share their luck, so the full table knows their gap far better than the model expects.
    unlike = _unlikeness(filled)
    neighbours |= np.triu((unlike < 1) & filled.scope.opponents & ~neighbours.T)
    of_gaps = np.minimum(of_gaps, np.where(unlike < 1, 2 * usual * unlike, np.inf))

    hoped = _gaps(filled) + np.sqrt(gap_variances(filled.error) / unlike)
    decisive = hoped > _threshold(filled, delta) * np.sqrt(of_gaps)
    allowed = _FOR_A_DECISIVE_GAP * of_gaps * unlike, _FOR_A_GAP * np.maximum(of_gaps, 2 * usual)
    return np.asarray(
        (neighbours & _unclear(filled, of_gaps, delta)) / np.where(decisive, *allowed)
    )


def _unlikeness(filled: FilledTable) -> Floats:
    """For twins, their verdicts' squared distance from a tie, over the predicted. Otherwise 1."""
    counted, size = (filled.weight > 0) & ~np.isnan(filled.rows.score), filled.table.size
    rows, (mean, variance, _) = filled.rows.take(counted), filled.held_out
    predicted = (variance + (mean - 0.5) ** 2)[counted]
    usual = predicted.sum() / max(len(predicted), 1) + 1e-12
    # The model has partly learnt the twins' ties, so its predictions are trusted only halfway.
    found, expected = (
        sums_at(rows.left * size + rows.right, squares / usual, (size, size))
        for squares in ((rows.score - 0.5) ** 2, (predicted + usual) / 2)
    )
    share = (found + found.T + _USUAL_VERDICTS) / (expected + expected.T + _USUAL_VERDICTS)
    return np.where(share < _TWINS, share, 1)


def _power_aim(filled: FilledTable, of_gaps: Floats, overall: float, delta: float) -> Floats:
    """How fast each pair's error costs it its chance of being separated, over the loss allowed."""
    threshold = _threshold(filled, delta)
    # Each gap, in the full table's standard errors, is taken as known to about a half.
    distance = 2 * (_gaps(filled) / np.sqrt(of_gaps) - threshold)
    at_threshold = filled.scope.opponents * density(distance)
    # One pair, counted both ways, is added so that the loss allowed is never zero.
    aim = at_threshold * threshold / (_LOST_PAIRS * (ndtr(distance).sum() + 2) * of_gaps)
    # Where many pairs lie near the threshold, saving them would take most of the table. So this aim
    # may ask for only a little more precision, and fades away where that would fall far short.
    asked = max((aim * gap_variances(filled.error)).sum() / max(overall, 1e-100), 1e-9)
    return np.asarray(aim * min(1, (_MOST_FOR_POWER / asked) ** 1.5))


def _sampling_variances(filled: FilledTable) -> tuple[Floats, Floats]:
    """Of each item, and each gap. Even if every prompt agrees the next could differ, and there is
    no use in precision far beyond what failures leave open."""
    table, covariance = filled.table, filled.sample.of_prompts
    count = filled.scope.counts.max() if table.pooled.any() else table.prompts
    least = 1 / (count + 1) ** 2 / 4 + (np.add(*filled.slack()) / 8) ** 2 + 1e-12
    return np.diag(covariance) + least, gap_variances(covariance) + least[:, None] + least


def _gaps(filled: FilledTable) -> Floats:
    return np.asarray(np.abs(filled.win_rates[:, None] - filled.win_rates) * filled.scope.opponents)


def _threshold(filled: FilledTable, delta: float) -> float:
    freedom = max(filled.sample.observations.max() - 1, 1)
    return float(-stdtrit(freedom, range_level(filled.table.size, delta)))


def _unclear(filled: FilledTable, of_gaps: Floats, delta: float) -> Mask:
    """A pair is clear only well past the test's threshold, so that stopping cannot favour it."""
    errors = np.sqrt(of_gaps + gap_variances(filled.error))
    threshold = 1.5 - ndtri(range_level(filled.table.size, delta))
    counts = np.minimum.outer(filled.sample.observations, filled.sample.observations)
    return np.asarray(_gaps(filled) < threshold * errors + 3 / (counts + 1))


def _closeness(filled: FilledTable, pairs: Mask) -> Floats:
    """How fast each pair's chance of lying the wrong way round falls with its variance."""
    errors = gap_variances(filled.error) + 1e-14
    squares = np.where(pairs, _gaps(filled) ** 2 / errors, np.inf)
    return np.asarray(np.exp((squares.min() - squares) / 2) / np.sqrt(errors))


def _need(wants: Floats, enough: float) -> Floats:
    return np.asarray(np.clip(wants / (enough * wants.max() + 1e-300), _LEAST_NEED, 1))
