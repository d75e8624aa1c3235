"""Estimated win rates with their errors, and the chances of being in the top that follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rmo_async.stats.arrays import Floats

_TINY = 1e-9
_NUMBERS_DRAWN, _FEWEST_DRAWS = 100_000, 10


class RateEstimates(NamedTuple):
    """Errors and slack are on the probit scale, where an estimate is about normal."""

    value: Floats
    """What judging every pair would give."""
    expected: Floats
    """The same with its luck taken out."""
    unseen: Floats
    """The share of the information in an item's cells that has not been bought."""
    error: Floats
    """The standard error, about the win rate that the judges would give without their noise."""
    reducible: Floats
    """The error that judging every pair would remove."""
    fall: Floats
    """How much lower the estimate would be if the item had lost each unknown verdict."""
    rise: Floats

    @property
    def level(self) -> Floats:
        """`value` on the probit scale."""
        return np.asarray(ndtri(shrunk(self.value, len(self.value))))

    def bounds(self, quantile: float) -> Floats:
        """The ends of each level's interval."""
        reach = quantile * self.error
        return self.level + np.stack((-reach - self.fall, reach + self.rise))

    def top_chances(self, top: int) -> Floats:
        """Each item's, if it lost its unknown verdicts and every rival won its own."""
        size = len(self.value)
        # Win rates have a fixed sum, so a gap varies more than independent errors would make it.
        error = self.error * np.sqrt(size / (size - 1)) + _TINY
        level = ndtri(shrunk(np.minimum(self.expected, 1), size))
        shape = max(_NUMBERS_DRAWN // size, _FEWEST_DRAWS), size
        rivals = level + self.rise + error * np.random.default_rng(0).standard_normal(shape)
        edges = -np.partition(-rivals, (top - 1, top), axis=1)
        last_in, first_out = edges[:, [top - 1]], edges[:, [top]]
        to_beat = np.where(rivals >= last_in, first_out, last_in)
        return np.asarray(ndtr((level - self.fall - to_beat) / error).mean(axis=0))


def shrunk(rates: Floats, items: int) -> Floats:
    """As if each item had one more verdict, a tie. It keeps an unbeaten item's rating finite."""
    return (rates * 2 * (items - 1) + 0.5) / (2 * items - 1)


def weighted_mean(parts: Sequence[RateEstimates], weights: Sequence[float]) -> RateEstimates:
    """Errors are added as if they went together, as they may when judges read the same texts."""
    return RateEstimates(*np.average(parts, axis=0, weights=weights))


def distances_from_edge(level: Floats, error: Floats, top: int) -> Floats:
    """In standard errors, from the level that `top` items are expected to pass."""
    # It is slow to import, and only a search for the best few texts needs it.
    from scipy.optimize import brentq

    error = error + _TINY
    low, high = (level - 9 * error).min(), (level + 9 * error).max()
    edge = brentq(lambda at: ndtr((level - at) / error).sum() - top, low, high)
    return np.asarray((level - edge) / error)
