"""A mean and a variance for each item's strength, fitted by expectation propagation.

Strengths are standard normal. Real judges like some texts more in one place than in the other, so
each item also has a shift, which is added when it comes first and taken away when it comes second.
The first answer wins if its lead, plus the oracle's lean to that place, plus noise, passes the
oracle's margin for a tie. A soft score, such as a judge's probability, shows that sum itself: its
probit, in a unit of the oracle's own. A sweep takes time in proportion to the verdicts.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from rmo_async.methods.win_rate.probit import Forecast, Outcomes
from rmo_async.methods.win_rate.propagation import SIGNS
from rmo_async.protocol import Reply
from rmo_async.stats.arrays import Floats, Ints

# All of a sweep's messages move at once, and would overshoot.
_DAMPING = 0.7
# Before any verdict: the better of two random items wins about four times in five, but the
# noise's variance may well be five times more, or less.
_USUAL_NOISE, _LOG_NOISE_VARIANCE = 0.8, 2.5
# The variance of items' shifts is taken to be this share of the noise, as if from a few items.
_USUAL_SHIFT, _IMAGINED_ITEMS = 0.1, 2
_LEAST_NOISE, _MOST_NOISE = 1e-4, 1e3
# A soft score says no more for being nearer than this to 0 or 1.
_SUREST = 1e-4
PLACES = np.array([[0], [1]])


class Strengths:
    def __init__(self, items: int, oracles: int) -> None:
        self.mean, self.variance = np.zeros(items), np.ones(items)
        self.placed_mean, self.placed_variance = np.zeros((2, items)), np.ones((2, items))
        """Of each item's strength when it is shown first, and when it is shown second."""
        self.covariance = np.ones((2, items))
        """Of those with its strength."""
        self.shift_variance = _USUAL_SHIFT * _USUAL_NOISE
        self.noise = _USUAL_NOISE
        """A variance. Oracles share it, so that only their weights decide how much each counts."""
        self._lean, self._margin = np.zeros(oracles), np.full(oracles, 0.05)
        self._unit, self._soft_share = np.ones(oracles), np.zeros(oracles)
        self.oracle: Ints = np.zeros(0, dtype=np.intp)
        self.sides: Ints = np.zeros((2, 0), dtype=np.intp)
        self.score, self.count = np.zeros(0), np.zeros(0)
        # What one verdict says of its two items: precision, and mean times precision.
        self._messages = np.zeros((2, 2, 0))

    def add(self, replies: Sequence[Reply]) -> None:
        """Each must have a verdict."""
        if replies:
            oracle, *sides = np.array([reply.request[:3] for reply in replies]).T
            total, count = np.array([reply[1:3] for reply in replies]).T
            self.oracle, self.sides = np.append(self.oracle, oracle), np.hstack([self.sides, sides])
            self.score = np.append(self.score, total / count)
            self.count = np.append(self.count, count)
            self._messages = np.dstack([self._messages, np.zeros((2, 2, len(replies)))])

    def fit(self, sweeps: int) -> None:
        """Move on from the last fit."""
        score, single = self.score, self.count == 1
        ties = single & (score == 0.5)
        shares = np.stack((score * ~ties, (1 - score) * ~ties, ties))
        soft = single & ~ties & (score > 0) & (score < 1)
        probits = ndtri(np.clip(score, _SUREST, 1 - _SUREST)) * soft
        for _ in range(sweeps if len(score) else 0):
            self._sweep(shares, probits)

    def by_place(self, values: Floats) -> Floats:
        """Sums a value for each side of each verdict, by place and item."""
        size = len(self.mean)
        slots = self.sides + PLACES * size
        return np.bincount(slots.ravel(), values.ravel(), 2 * size).reshape(2, size).astype(float)

    def forecast(self, gap: Floats, doubt: Floats, oracle: Ints | int) -> Forecast:
        """For a first answer that leads by `gap`, with variance `doubt`."""
        spread = self.noise + doubt
        scale = (spread + self._soft_share[oracle] * self._unit[oracle] ** 2) ** -0.5
        outcomes = Outcomes((gap + self._lean[oracle]) * scale, self._margin[oracle] * scale)
        # Soft scores vary less than wins and losses. The factor is exact for an even pair.
        damping = np.arcsin(np.minimum(spread * scale**2, 1)) * 2 / np.pi
        return Forecast(outcomes.mean, outcomes.variance * damping, outcomes.slope * scale)

    def _sweep(self, shares: Floats, probits: Floats) -> None:
        messages, precision = self._messages, 1 / self.placed_variance[PLACES, self.sides]
        variance = 1 / (precision - messages[0])
        mean = variance * (precision * self.placed_mean[PLACES, self.sides] - messages[1])
        gap, scale = mean[0] - mean[1], (self.noise + variance.sum(axis=0)) ** -0.5
        lead, soft = (gap + self._lean[self.oracle]) * scale, probits != 0
        outcomes = Outcomes(lead, self._margin[self.oracle] * scale)
        self._fit_units(probits * scale, lead)
        miss = probits * self._unit[self.oracle] * scale - lead
        slope, squared, curvature = (
            np.where(soft, if_soft, if_hard) * scale**power
            for if_soft, if_hard, power in zip(
                (miss, miss**2, 1), outcomes.derivatives(shares), (1, 2, 2), strict=True
            )
        )
        # The lean moves first. If it and the shifts both took up one error, they would diverge.
        total = self._by_oracle
        step = (total(slope) - self._lean) / (total(curvature) + 1)
        self._lean += step
        moved = slope - curvature * step[self.oracle]
        slope, squared = moved, squared + moved**2 - slope**2
        shrink = 1 / (1 - curvature * variance)
        fresh = np.stack((curvature * shrink, (SIGNS * slope + curvature * mean) * shrink))
        messages += np.where(messages[0] == 0, 1, _DAMPING) * (fresh - messages)
        self._believe(*map(self.by_place, messages * self.count))

        # The oracles' habits are fitted to how well each verdict is predicted by the others.
        ties = (total(shares[2]) + 0.1) / (total(outcomes.tie) + 0.1)
        self._margin = np.clip(self._margin * np.clip(ties, 0.5, 1.5), 1e-4, 30)
        information = np.where(soft, scale**2 * 2, curvature * lead**2) * (self.noise * scale) ** 2
        self._fit_noise(
            self.count @ (squared - curvature) * self.noise / 2, self.count @ information / 4
        )

    def _believe(self, precision: Floats, evidence: Floats) -> None:
        """Solve each item's two equations, for its strength and its shift."""
        both, apart = precision.sum(axis=0), precision[0] - precision[1]
        firm, firm_shift = 1 + both, 1 / self.shift_variance + both
        determinant = firm * firm_shift - apart**2
        self.variance, variance, joint = np.array([firm_shift, firm, -apart]) / determinant
        pull, tilt = evidence.sum(axis=0), evidence[0] - evidence[1]
        self.mean, shift = self.variance * pull + joint * tilt, joint * pull + variance * tilt
        self.placed_mean = self.mean + SIGNS * shift
        self.placed_variance = self.variance + variance + 2 * SIGNS * joint
        self.covariance = self.variance + SIGNS * joint
        # MacKay's update: the shifts' squares, over how many of them the verdicts determine.
        found = shift @ shift + _IMAGINED_ITEMS * _USUAL_SHIFT * min(self.noise, 1)
        known = (1 - variance / self.shift_variance).sum() + _IMAGINED_ITEMS
        self.shift_variance = min(found / known, 4.0)

    def _fit_units(self, probits: Floats, lead: Floats) -> None:
        """The likeliest unit is the root of a quadratic. One imagined score keeps it finite."""
        soft, total = self._by_oracle(np.abs(np.sign(probits))), self._by_oracle
        squares, cross = total(probits**2) + 1, total(probits * lead)
        self._unit = (cross + np.sqrt(cross**2 + 4 * squares * (soft + 1))) / (2 * squares)
        self._soft_share = soft / np.maximum(total(np.ones(len(lead))), 1)

    def _fit_noise(self, pull: float, information: float) -> None:
        """One step of Fisher scoring, on its logarithm."""
        pull -= math.log(self.noise / _USUAL_NOISE) / _LOG_NOISE_VARIANCE
        step = min(max(pull / (information + 1 / _LOG_NOISE_VARIANCE), -0.5), 0.5)
        self.noise = min(max(self.noise * math.exp(_DAMPING * step), _LEAST_NOISE), _MOST_NOISE)

    def _by_oracle(self, values: Floats) -> Floats:
        return np.bincount(self.oracle, self.count * values, len(self._lean)).astype(float)
