"""How well two raters agree, with prompts as the sample. See docs/proofs/agreement.md.

Counts come as an array whose first axis is the prompt. A confusion table's last two axes are what
each rater said: that the answer shown first won, a tie, or that the second won.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rmo_async.results.findings import Interval
from rmo_async.stats.arrays import Floats
from rmo_async.stats.separation import t_quantile
from rmo_async.stats.wilson import wilson

Statistic: TypeAlias = Callable[[Floats], Floats]

CONFIDENCE = 0.95
# Half an observation on each side, as in Jeffreys' interval.
_RARE_PROMPTS = 0.5


def share(hits: Floats, totals: Floats) -> Interval | None:
    """None if there is nothing to count."""
    counts = np.stack([hits, totals], axis=-1)[totals > 0]
    if not len(counts):
        return None
    value, variance = _jackknife(_ratio, counts)
    return _clustered_interval(value, variance, len(counts), totals.sum())


def agreement(tables: Floats) -> Interval | None:
    return share(np.trace(tables, axis1=1, axis2=2), tables.sum(axis=(1, 2)))


def kappa(tables: Floats) -> Interval | None:
    """Cohen's (1960): 0 is agreement by chance, and 1 is perfect. None if both never vary."""
    tables = tables[tables.any(axis=(1, 2))]
    if not len(tables) or (room := 1 - float(_by_chance(tables.sum(axis=0)))) < 1e-9:
        return None
    value, variance = _jackknife(_kappa, tables)
    # Worked out on the scale of agreement, where the bounds of 0 and 1 are known.
    agreed = _clustered_interval(
        1 - (1 - value) * room, variance * room**2, len(tables), tables.sum()
    )
    return Interval(value, max(1 - (1 - agreed.low) / room, -1), 1 - (1 - agreed.high) / room)


def kappa_gap(one: Floats, other: Floats, error: float) -> Interval | None:
    """One judge's kappa less another's, on the same labels. It misses with chance `error`."""
    tables = np.stack([one, other], axis=1)[one.any(axis=(1, 2))]
    return _gap(
        lambda both: _kappa(both[..., 0, :, :]) - _kappa(both[..., 1, :, :]), tables, 2, error
    )


def share_gap(one: Floats, other: Floats) -> Interval | None:
    """The same for two shares. Each array is [prompt, hits and total]."""
    if not (one[:, 1].any() and other[:, 1].any()):
        return None
    counts = np.stack([one, other], axis=1)[one[:, 1] + other[:, 1] > 0]
    return _gap(
        lambda both: _ratio(both[..., 0, :]) - _ratio(both[..., 1, :]), counts, 1, 1 - CONFIDENCE
    )


def _gap(statistic: Statistic, counts: Floats, widest: float, error: float) -> Interval | None:
    if (prompts := len(counts)) < 2:
        return None
    value, variance = _jackknife(statistic, counts)
    # The spread is taken about 0, as in McNemar's test, so a few prompts that agree prove little.
    variance += value**2 / prompts
    # On a rare prompt that the sample missed, the two could differ by all that they can.
    variance += _RARE_PROMPTS * (widest / prompts) ** 2
    reach = float(t_quantile(prompts, error)) * math.sqrt(variance)
    return Interval(value, value - reach, value + reach)


def _ratio(counts: Floats) -> Floats:
    return np.asarray(counts[..., 0] / np.maximum(counts[..., 1], 1e-12))


def _by_chance(tables: Floats) -> Floats:
    matches = (tables.sum(axis=-1) * tables.sum(axis=-2)).sum(axis=-1)
    return np.asarray(matches / np.maximum(tables.sum(axis=(-2, -1)), 1e-12) ** 2)


def _kappa(tables: Floats) -> Floats:
    agreed = np.trace(tables, axis1=-2, axis2=-1) / np.maximum(tables.sum(axis=(-2, -1)), 1e-12)
    chance = _by_chance(tables)
    return np.asarray((agreed - chance) / np.maximum(1 - chance, 1e-12))


def _jackknife(statistic: Statistic, counts: Floats) -> tuple[float, float]:
    """The statistic of the summed counts, and its variance from leaving out each prompt in turn."""
    total = counts.sum(axis=0)
    return float(statistic(total)), float(statistic(total - counts).var() * (len(counts) - 1))


def _clustered_interval(value: float, variance: float, prompts: int, most: float) -> Interval:
    """A sample that has missed a rare kind of prompt has too small a variance. So each end is
    worked out as if it also held half a prompt on which every pair went that way."""
    if prompts < 2:
        return Interval(value, 0.0, 1.0)
    ends = []
    for extreme in (0, 1):
        pull = (extreme - value) / (prompts + _RARE_PROMPTS)
        moved, wider = value + _RARE_PROMPTS * pull, variance + _RARE_PROMPTS * pull**2
        # Wilson's interval, at the number of independent votes that would have this variance.
        spread = max(moved * (1 - moved), 0)
        votes = min(spread / wider, most) if variance > 1e-15 and spread else prompts
        ends.append(wilson(moved, votes, float(t_quantile(prompts, 1 - CONFIDENCE))))
    return Interval(value, min(ends[0].low, value), max(ends[1].high, value))
