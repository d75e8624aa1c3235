"""The stopping rule: what the next calls should achieve, and whether anything is left to achieve.

A win rate has two variances. *Sampling variance* comes from the choice of prompts, and no call can
shrink it. *Error variance* comes from the cells that are still unseen. A run stops once the second
is small beside the first. The constants were tuned on the worlds of benchmarks/win_rate.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.stats.arrays import Floats, Mask, density, gap_variances, laplacian, sums_at
from rmo_async.stats.separation import tukey_level, tukey_threshold

# The largest ratio of error variance to sampling variance that is allowed:
MEAN_RATIO = 0.2  # on average over the items;
_ITEM_RATIO = 0.4  # for any one item;
_GAP_RATIO = 0.6  # for the gap between two neighbours that are not clearly apart;
_DECISIVE_GAP_RATIO = 0.22  # and for such a gap, if the full table might separate the two.

_LOST_PAIRS = 0.06
"""The share of the full table's separated pairs that the unseen cells may cost."""
_MOST_PRECISION_FOR_POWER = 1.5
"""To save those pairs, a run may become this many times as precise as `MEAN_RATIO` asks."""
_LEEWAY = 1.35
"""A job that began with an earlier job's verdicts may have ratios this many times as large. A
finished job only just meets its aims, so any change to it would otherwise buy calls for all items.
"""
_TWIN_RATIO = 0.6
"""Two items are *twins* if their verdicts are much nearer to ties than predicted: the sum of
(score − ½)² is under this share of what was expected."""
_PRIOR_VERDICTS = 6
"""Each pair starts with this many ordinary verdicts, so that a few ties make no twins."""
_CLEAR_MARGIN = 1.5
"""In standard errors, how far past the test's threshold a gap must be to count as clear."""
_LEAST_PRIORITY = 0.05
_RANDOM_SHARE, _RANDOM_SHARE_TO_PROVE = 0.1, 0.6


class Goal(NamedTuple):
    importance: Floats
    """Calls should shrink trace(importance @ error covariance), which is a weighted sum of the
    error variances of win rates and of gaps."""
    excess: float
    """How many times too large that sum is. It is infinite if only proofs can say."""
    draw_priority: Floats
    """For each item, how much it needs random draws, from 0 to 1."""
    random_share: float = _RANDOM_SHARE
    """The share of the spending that goes to random draws."""
    for_the_top: bool = False
    """Whether only the items near the edge of the top matter."""


def precision_goal(filled: FilledTable, delta: float, *, amended: bool) -> Goal | None:
    """To know the win rates on new prompts nearly as well as the full table would tell them.

    There are four aims: for the mean over the items, for each item, for each gap between
    neighbours, and for *power*, which is to lose few of the pairs that the full table would
    separate. An aim's weights are one over the error variance that it allows. So its *excess*,
    which is weight times error variance, must be at most 1.
    """
    field, leeway = filled.scope.field, _LEEWAY if amended else 1
    item_errors = np.diag(filled.error_covariance)
    gap_errors = gap_variances(filled.error_covariance)
    item_sampling, gap_sampling = _sampling_variances(filled)
    typical = item_sampling[field].mean()

    mean_weights = field / (leeway * MEAN_RATIO * typical * field.sum())
    mean_excess = mean_weights @ item_errors
    # Nothing is gained by knowing an unusually steady item far better than the others.
    item_weights = field / (leeway * _ITEM_RATIO * np.maximum(item_sampling, typical))
    gap_weights = _neighbour_weights(filled, gap_sampling, typical, delta) / leeway
    power_weights = _power_weights(filled, gap_sampling, leeway * mean_excess, delta) / leeway
    excesses = (
        (power_weights * gap_errors).sum(),
        item_weights * item_errors,
        gap_weights * gap_errors,
    )
    if max(mean_excess, *map(np.max, excesses)) <= 1:
        return None

    # Each aim counts in `importance` by its *need*, which is its excess less 0.9. While the mean's
    # aim is unmet, the other aims subtract twice the mean's excess instead, since calls for the
    # mean serve them too.
    threshold = 2 * mean_excess if mean_excess > 1 else 0.9
    power_need, item_needs, gap_needs = (np.maximum(one - threshold, 0) for one in excesses)
    # The aims for the mean and for power stand for all the items at once.
    mean_need, power_need = field.sum() * max(mean_excess - 0.9, 0), field.sum() * power_need
    importance = np.diag(mean_need * mean_weights + item_needs * item_weights)
    importance += laplacian(power_need * power_weights + gap_needs * gap_weights)
    all_needs = mean_need + power_need + item_needs.sum() + gap_needs.sum()
    excess = (importance * filled.error_covariance).sum() / all_needs
    return Goal(importance, float(excess), _draw_priority(np.diag(importance) * item_errors, 0.5))


def proof_goal(filled: FilledTable, pairs: Mask, *, for_the_top: bool) -> Goal:
    """To put these pairs the right way round on this table, and so prove them."""
    importance, errors = laplacian(_closeness(filled, pairs)), filled.error_covariance
    priority = np.ones(1)
    if for_the_top:
        priority = _draw_priority(np.diag(importance) * np.diag(errors), 1)
    # Chosen cells mend the order, but only random draws prove it. So as the closest pair goes from
    # one to three standard errors apart, all the spending moves to draws.
    closest = (_gaps(filled) / np.sqrt(gap_variances(errors) + 1e-14))[pairs].min()
    least_share = _RANDOM_SHARE if for_the_top else _RANDOM_SHARE_TO_PROVE
    share = float(np.interp(closest, (1, 3), (least_share, 1)))
    return Goal(importance, np.inf, priority * (pairs | pairs.T).any(axis=1), share, for_the_top)


def top_goal(filled: FilledTable, pairs: Mask, delta: float) -> Goal | None:
    """To know precisely the closest of these pairs, which have one item in the top and one out."""
    _, gap_sampling = _sampling_variances(filled)
    pairs = pairs & _unclear(filled, gap_sampling, delta)
    if not pairs.any():
        return None
    weights, gap_errors = _closeness(filled, pairs), gap_variances(filled.error_covariance)
    excess = (weights * gap_errors).sum() / (weights * MEAN_RATIO * gap_sampling).sum()
    goal = proof_goal(filled, pairs, for_the_top=True)
    return goal._replace(excess=excess, random_share=_RANDOM_SHARE) if excess > 1 else None


def _neighbour_weights(
    filled: FilledTable, gap_sampling: Floats, typical: float, delta: float
) -> Floats:
    """One over the error variance allowed, for neighbours and twins that are not clearly apart."""
    field = np.flatnonzero(filled.scope.field)
    ranked = field[np.argsort(-filled.win_rates[field], kind="stable")]
    watched = np.zeros_like(filled.scope.opponents)
    watched[ranked[:-1], ranked[1:]] = True
    # Twins rise and fall together over prompts, so their gap varies less than the model expects.
    ratios = _twin_ratios(filled)
    twins = ratios < 1
    watched |= np.triu(twins & filled.scope.opponents & ~watched.T)
    gap_sampling = np.minimum(gap_sampling, np.where(twins, 2 * typical * ratios, np.inf))

    # The model also underestimates the gap between twins, so its error variance is enlarged.
    hopeful_gaps = _gaps(filled) + np.sqrt(gap_variances(filled.error_covariance) / ratios)
    may_separate = hopeful_gaps > _threshold(filled, delta) * np.sqrt(gap_sampling)
    allowed = np.where(
        may_separate,
        _DECISIVE_GAP_RATIO * gap_sampling * ratios,
        _GAP_RATIO * np.maximum(gap_sampling, 2 * typical),
    )
    return np.asarray((watched & _unclear(filled, gap_sampling, delta)) / allowed)


def _twin_ratios(filled: FilledTable) -> Floats:
    """For twins, their verdicts' squared distance from a tie, over the predicted. Otherwise 1."""
    size, rows = filled.table.size, filled.rows.take(filled.counted)
    mean, variance, _ = filled.held_out
    predicted = (variance + (mean - 0.5) ** 2)[filled.counted]
    typical = predicted.sum() / max(len(predicted), 1) + 1e-12
    # The model has partly learnt the twins' ties, so its predictions are trusted only halfway.
    found, expected = (
        sums_at(rows.left * size + rows.right, squares / typical, (size, size))
        for squares in ((rows.score - 0.5) ** 2, (predicted + typical) / 2)
    )
    ratios = (found + found.T + _PRIOR_VERDICTS) / (expected + expected.T + _PRIOR_VERDICTS)
    return np.where(ratios < _TWIN_RATIO, ratios, 1)


def _power_weights(
    filled: FilledTable, gap_sampling: Floats, mean_excess: float, delta: float
) -> Floats:
    """How fast each pair's chance of being separated falls with its error variance, divided by the
    number of pairs that may be lost."""
    threshold = _threshold(filled, delta)
    # The full table's t statistic is taken to be normal about ours, with a standard deviation of ½,
    # so it passes with chance Φ(distance). An error variance v scales t by 1 / √(1 + v / sampling).
    # Near the threshold, that lowers `distance` by about threshold · v / sampling.
    distance = 2 * (_gaps(filled) / np.sqrt(gap_sampling) - threshold)
    at_threshold = filled.scope.opponents * density(distance)
    # One pair, counted both ways, is added so that the loss allowed is never zero.
    weights = at_threshold * threshold / (_LOST_PAIRS * (ndtr(distance).sum() + 2) * gap_sampling)
    # Where many pairs lie near the threshold, saving them would take most of the table. So if this
    # aim asks for more than the most precision allowed, its weights are cut. With an exponent above
    # 1, the further the aim goes past that limit, the less precision it ends up asking for.
    excess = (weights * gap_variances(filled.error_covariance)).sum()
    times_as_precise = max(excess / max(mean_excess, 1e-100), 1e-9)
    return np.asarray(weights * min(1, (_MOST_PRECISION_FOR_POWER / times_as_precise) ** 1.5))


def _sampling_variances(filled: FilledTable) -> tuple[Floats, Floats]:
    """For each win rate, and for each gap. Both have a floor, or a run might never stop."""
    table, covariance = filled.table, filled.sample.full_table_covariance
    count = filled.scope.counts.max() if table.pooled.any() else table.prompts
    # Even if every prompt agrees, the next could differ.
    next_prompt = 1 / (count + 1) ** 2 / 4
    # A standard error far below what failed calls leave open is of no use.
    failures = (np.add(*filled.worst_shifts()) / 8) ** 2
    least = next_prompt + failures + 1e-12
    return np.diag(covariance) + least, gap_variances(covariance) + least[:, None] + least


def _gaps(filled: FilledTable) -> Floats:
    return np.asarray(np.abs(filled.win_rates[:, None] - filled.win_rates) * filled.scope.opponents)


def _threshold(filled: FilledTable, delta: float) -> float:
    return tukey_threshold(filled.table.size, filled.sample.effective_counts.max(), delta)


def _unclear(filled: FilledTable, gap_sampling: Floats, delta: float) -> Mask:
    """A pair is clear only well past the test's threshold, so a narrow pass still gets calls."""
    standard_errors = np.sqrt(gap_sampling + gap_variances(filled.error_covariance))
    threshold = _CLEAR_MARGIN - ndtri(tukey_level(filled.table.size, delta))
    counts = np.minimum.outer(filled.sample.effective_counts, filled.sample.effective_counts)
    # By the rule of three, n prompts can miss a kind of prompt whose share is 3 / n.
    return np.asarray(_gaps(filled) < threshold * standard_errors + 3 / (counts + 1))


def _closeness(filled: FilledTable, pairs: Mask) -> Floats:
    """How fast each pair's chance of lying the wrong way round falls with its error variance."""
    variances = gap_variances(filled.error_covariance) + 1e-14
    squares = np.where(pairs, _gaps(filled) ** 2 / variances, np.inf)
    return np.asarray(np.exp((squares.min() - squares) / 2) / np.sqrt(variances))


def _draw_priority(weighted_errors: Floats, full_from: float) -> Floats:
    """It is 1 where an item's weighted error is at least `full_from` times the largest."""
    shares = weighted_errors / (full_from * weighted_errors.max() + 1e-300)
    return np.asarray(np.clip(shares, _LEAST_PRIORITY, 1))
