"""From strengths to win rates: the verdicts seen, and predictions for all the rest.

Predictions are summed over groups of like opponents, so nothing here is done for each pair.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr

from rmo_async.methods.win_rate.many.cells import UnaskedCells
from rmo_async.methods.win_rate.many.strengths import PLACES, Strengths
from rmo_async.stats.arrays import Floats, Mask

CERTAIN = 1e-6
"""The doubt of an item whose cells have all been seen."""
_GROUPS = 48
_REMOTE, _MOST_SIMULATED, _DRAWS = 1e-4, 100, 1_000
# A judge whose taste depends on the place has other quirks too, such as texts that do well only
# against weak opponents. They are taken to have this share of the shifts' variance.
_QUIRKS = 0.1
# Strengths this far beyond the best and the worst item's complete the curve.
_BEYOND = np.array([0, 0.25, 0.5, 1, 2, 4])


class WinRates(NamedTuple):
    """Each is kept as the strength that earns it, on which scale its doubt is about normal."""

    level: Floats
    doubt: Floats
    """The standard deviation of `level`."""
    grid: Floats
    curve: Floats
    """The win rate of each strength in `grid`."""

    def at(self, levels: Floats) -> Floats:
        return np.asarray(np.interp(levels, self.grid, self.curve))

    def spread(self) -> Floats:
        """About the standard deviation of each win rate."""
        return (self.at(self.level + self.doubt) - self.at(self.level - self.doubt)) / 2

    def without(self, items: Mask) -> "WinRates":
        """These come last, for sure."""
        level = np.where(items, self.grid[0] - 1, self.level)
        return self._replace(level=level, doubt=np.where(items, CERTAIN, self.doubt))

    def edge(self, top: int) -> float:
        """The level that `top` items are expected to pass."""
        level, doubt = self.level, self.doubt
        low, high = (level - 9 * doubt).min(), (level + 9 * doubt).max()
        return float(brentq(lambda at: ndtr((level - at) / doubt).sum() - top, low, high))

    def top_chances(self, top: int) -> Floats:
        chances: Floats = ndtr((self.level - self.edge(top)) / self.doubt)
        near = np.flatnonzero((chances > _REMOTE) & (chances < 1 - _REMOTE))
        places = top - int((chances >= 1 - _REMOTE).sum())
        # Among few contenders the edge itself moves with their luck, so the contest is simulated.
        if 0 < places < len(near) <= _MOST_SIMULATED:
            luck = np.random.default_rng(0).standard_normal((_DRAWS, len(near)))
            levels = self.level[near] + self.doubt[near] * luck
            winners = np.argpartition(-levels, places, axis=1)[:, :places]
            chances[near] = np.bincount(winners.ravel(), minlength=len(near)) / _DRAWS
        return chances


def win_rates(strengths: Strengths, cells: UnaskedCells) -> WinRates:
    mean, variance, sides = strengths.placed_mean, strengths.placed_variance, strengths.sides
    grid, curves, noises = _against_the_field(strengths, cells)
    curve, slopes = curves.sum(axis=0), np.gradient(curves, grid, axis=1)
    predicted, slope, noise = (
        np.array([np.interp(mean[place], grid, values[place]) for place in (0, 1)])
        for values in (curves, slopes, noises)
    )

    # A seen cell replaces its prediction, and takes its part of the doubt away.
    share, first_and_second = cells.share[strengths.oracle], mean[PLACES, sides]
    gap, opponents = first_and_second[0] - first_and_second[1], variance[PLACES, sides][::-1]
    seen, total = strengths.forecast(gap, opponents, strengths.oracle), strengths.by_place
    surprise = total(share * (strengths.score - seen.mean)) * [[1], [-1]]
    level = np.interp((predicted + surprise).sum(axis=0), curve, grid)
    open_ = total(np.stack((share, share))).sum(axis=0) < 1 - 1e-9
    unseen_slope = np.maximum(slope - total(share * seen.slope), 0) * open_
    unseen_noise = (
        np.maximum(
            noise - total(share**2 * seen.variance * _unshared_variance(strengths, opponents)), 0
        )
        * open_
    )
    between = 2 * strengths.covariance[0] - variance[0]
    doubt = (unseen_slope**2 * variance + unseen_noise).sum(axis=0)
    doubt += 2 * unseen_slope.prod(axis=0) * between
    doubt += _QUIRKS * strengths.shift_variance * unseen_slope.sum(axis=0) ** 2
    doubt = np.sqrt(np.maximum(doubt, 0)) / slope.sum(axis=0)
    return WinRates(level, np.clip(doubt, CERTAIN, 1), grid, curve)


def _unshared_variance(strengths: Strengths, opponent: Floats) -> Floats:
    """The share of a verdict's variance that is its own noise.

    The rest comes from the variance of the `opponent`'s strength, which close rivals share.
    """
    return np.asarray(1 - np.arcsin(opponent / (opponent + strengths.noise)) * 2 / np.pi)


def _against_the_field(strengths: Strengths, cells: UnaskedCells) -> tuple[Floats, Floats, Floats]:
    """A grid of strengths; and for each place, what such a strength adds to a win rate, and the
    variance that the cells' fixed noise adds to that."""
    size = len(strengths.mean)
    # Groups shrink to single items at both ends, where each opponent matters.
    cuts = size * expit(np.linspace(-1, 1, _GROUPS) * np.log(2 * size))
    starts = np.unique(np.minimum(cuts.astype(np.intp), size - 1))
    counts = np.diff(starts, append=size)
    order = np.argsort(strengths.placed_mean, axis=1, kind="stable")
    mean, variance = strengths.placed_mean[PLACES, order], strengths.placed_variance[PLACES, order]
    centres = np.add.reduceat(mean, starts, axis=1) / counts
    squares = variance + (mean - np.repeat(centres, counts, axis=1)) ** 2
    spreads = np.add.reduceat(squares, starts, axis=1) / counts
    points = [*centres.min() - _BEYOND, *centres.mean(axis=0), *centres.max() + _BEYOND]
    grid: Floats = np.unique(np.round(points, 4))
    gaps = np.stack((grid[:, None] - centres[1], centres[0] - grid[:, None]))
    curves, noises = np.zeros((2, 2, len(grid)))
    own = _unshared_variance(strengths, spreads[::-1, None])
    for oracle in cells.oracles:
        first = strengths.forecast(gaps, spreads[::-1, None], oracle)
        weight = cells.weights[oracle] / (2 * (size - 1))
        # The groups hold the item itself, which would add a tie.
        curves += weight * (np.stack((first.mean[0], 1 - first.mean[1])) @ counts - 0.5)
        noises += weight * cells.share[oracle] * (first.variance * own @ counts)
    return grid, curves + 1e-7 * grid, noises
