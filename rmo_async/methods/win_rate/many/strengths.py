"""Thurstone's model, fitted by expectation propagation as in TrueSkill (Herbrich et al., 2006).

Each item has a strength with a standard normal prior. Real judges like some texts more in one
place than in the other, so each item also has a shift, which is added when it is shown before its
opponent and taken away when it is shown after. An oracle perceives the left item's lead, plus its
own lean between the two places, plus noise, and reads that on its `Scale`.

The fit stands in for each verdict with a Gaussian *site* on each of its two items. A sweep
updates all sites at once, in time proportional to the verdicts.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.scale import Prediction, Scale
from rmo_async.protocol import Request
from rmo_async.stats.arrays import Floats, Ints, sums_at

SIDES = np.array([[0], [1]])
SIGNS = 1.0 - 2 * SIDES

# Sites that all move at once would overshoot.
_DAMPING = 0.7
# The prior on the noise's variance: the better of two random items wins about four times in five,
# but the variance may well be five times more, or less.
USUAL_NOISE, _LOG_NOISE_VARIANCE = 0.8, 2.5
_NOISE_LIMITS = 1e-4, 1e3
# The prior on the shifts' variance, as a share of the noise. Tuned on flan-t5-base's table.
_USUAL_SHIFT = 0.1


class _Verdicts(NamedTuple):
    """Each array's last axis runs over the verdicts."""

    oracle: Ints
    shown: Ints
    """How many items the call showed."""
    items: Ints
    """The left and the right one."""
    places: Ints
    """Where the call showed those two."""
    call: Ints
    """Equal for the verdicts of one call."""
    score: Floats
    times: Floats
    """How many verdicts it counts as."""

    @classmethod
    def of(cls, requests: Sequence[Request], scores: Floats, times: Floats) -> "_Verdicts":
        rows = []
        for request in requests:
            shown = request.shown or request.pair
            call = hash((shown, request.case or 0, request.first_draw or 0))
            places = map(shown.index, request.pair)
            rows.append((request.oracle, len(shown), call, *request.pair, *places))
        oracle, widths, calls, *sides = np.array(rows, dtype=np.intp).reshape(-1, 7).T
        return cls(oracle, widths, np.array(sides[:2]), np.array(sides[2:]), calls, scores, times)


class Strengths:
    def __init__(self, items: int, widths: Sequence[int]) -> None:
        """`widths` says how many items each oracle is shown at once."""
        self.mean, self.variance = np.zeros(items), np.ones(items)
        self.side_mean, self.side_variance = np.zeros((2, items)), np.ones((2, items))
        """Of each item's strength with its shift, on the left and on the right."""
        self.noise = USUAL_NOISE
        """A variance. Oracles share it, so that only their weights decide how much each counts."""
        self.leans = np.zeros((len(widths), max(widths)))
        """For each oracle, what each place adds to the item shown there."""
        self.shift_variance = _USUAL_SHIFT * USUAL_NOISE
        self._widths, self._scales = widths, [Scale() for _ in widths]
        self._verdicts = _Verdicts.of([], np.zeros(0), np.zeros(0))
        self._sites = np.zeros((2, 2, 0))
        """Precision, and mean times precision, for each side of each verdict."""

    def add(self, requests: Sequence[Request], scores: Floats, counts: Floats) -> None:
        new = _Verdicts.of(requests, scores, counts)
        self._verdicts = _Verdicts._make(map(np.hstack, zip(self._verdicts, new, strict=True)))
        self._calls = np.unique(self._verdicts.call, return_inverse=True)[1]
        self._sites = np.dstack([self._sites, np.zeros((2, 2, len(requests)))])

    def fit(self, sweeps: int) -> None:
        """Move on from the last fit."""
        for _ in range(sweeps if len(self._verdicts.score) else 0):
            self._sweep()

    def lean(self, oracle: int) -> float:
        """What coming before its opponent adds to an item, on average over the places."""
        width = self._widths[oracle]
        net_wins = width - 1 - 2 * np.arange(width)
        return float(self.leans[oracle, :width] @ net_wins / math.comb(width, 2))

    def predict(self, oracle: int, lead: Floats, variance: Floats | float) -> Prediction:
        """The left item's score, if its lead, with the lean, has this mean and variance."""
        unit = self._unit
        mean, spread, slope = self._scales[oracle].predict(
            lead / unit, np.asarray(variance + self.noise) / unit**2
        )
        return Prediction(mean, spread, slope / unit)

    @property
    def _unit(self) -> float:
        """The spread of perceived leads. In this unit, cut points hardly move with the noise."""
        return math.sqrt(2 + self.noise)

    def _sweep(self) -> None:
        oracle, shown, items, places, _, _, times = self._verdicts
        own = self._sites / np.maximum(times, 1)
        # The judges' habits are fitted to how well the other calls predict each verdict. The
        # judgments of one call never contradict each other, and would hide its noise.
        slots = self._calls * self.leans.shape[1] + places
        whole_call = [np.bincount(slots.ravel(), part.ravel())[slots] for part in own]
        mean, variance, slope, curvature = self._cavity(np.array(whole_call), learn=True)
        # Two judgments of one call that share an item share its noise, and have this correlation.
        # Dividing by the design effect leaves the call with no more information than it holds.
        correlation = np.arcsin(self.noise / 2 / (self.noise + variance.sum(axis=0))) * 2 / np.pi
        weight = times / (1 + (shown - 2) * correlation)

        # The leans move first. If they and the shifts both took up one error, they would diverge.
        slots, shape = oracle * self.leans.shape[1] + places, self.leans.shape
        pull = sums_at(slots, SIGNS * weight * slope, shape) - 2 * self.leans
        self.leans += pull / (2 * sums_at(slots, SIGNS**2 * weight * curvature, shape) + 2)
        self._fit_noise((slope**2 - curvature) * self.noise / 2, weight)

        mean, variance, slope, curvature = self._cavity(own, learn=False)
        fresh = np.stack((SIGNS**2 * curvature, SIGNS * slope + curvature * mean))
        fresh *= weight / (1 - curvature * variance)
        self._sites += np.where(self._sites[0] == 0, 1, _DAMPING) * (fresh - self._sites)
        slots, shape = items + SIDES * len(self.mean), self.side_mean.shape
        self._solve(*(sums_at(slots, part, shape) for part in self._sites))

    def _cavity(self, left_out: Floats, *, learn: bool) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean and variance of each verdict's items without these sites; and the slope and
        downward curvature of the verdict's log likelihood, by its lead."""
        oracles, _, items, places, _, score, _ = self._verdicts
        unit = self._unit
        precision = 1 / self.side_variance[SIDES, items]
        variance = 1 / np.maximum(precision - left_out[0], 1 / (1 + self.shift_variance))
        mean = variance * (precision * self.side_mean[SIDES, items] - left_out[1])
        lead = (SIGNS * (mean + self.leans[oracles, places])).sum(axis=0) / unit
        spread = (self.noise + variance.sum(axis=0)) / unit**2
        slope, curvature = np.zeros((2, len(lead)))
        for oracle in np.flatnonzero(np.bincount(oracles)).tolist():
            own, scale = oracles == oracle, self._scales[oracle]
            if learn:
                scale.learn(score[own], lead[own], spread[own])
            slope[own], curvature[own] = scale.derivatives(score[own], lead[own], spread[own])
        return mean, variance, slope / unit, curvature / unit**2

    def _solve(self, precision: Floats, evidence: Floats) -> None:
        """Each item's two equations, for its strength and its shift."""
        total, tilt = precision.sum(axis=0), precision[0] - precision[1]
        diagonal = 1 / self.shift_variance + total, 1 + total
        determinant = diagonal[0] * diagonal[1] - tilt**2
        self.variance, shift_variance, covariance = np.array([*diagonal, -tilt]) / determinant
        both, difference = evidence.sum(axis=0), evidence[0] - evidence[1]
        self.mean = self.variance * both + covariance * difference
        shift = covariance * both + shift_variance * difference
        self.side_mean = self.mean + SIGNS * shift
        self.side_variance = self.variance + shift_variance + 2 * SIGNS * covariance
        # MacKay's update: the shifts' squares, over how many of them the verdicts determine.
        # The prior counts as two items.
        squares = shift @ shift + 2 * _USUAL_SHIFT * min(self.noise, 1)
        determined = (1 - shift_variance / self.shift_variance).sum() + 2
        self.shift_variance = min(squares / determined, 4.0)

    def _fit_noise(self, slopes: Floats, weight: Floats) -> None:
        """One step of Fisher scoring on its logarithm, from each verdict's slope by that."""
        pull = weight @ slopes - math.log(self.noise / USUAL_NOISE) / _LOG_NOISE_VARIANCE
        step = np.clip(pull / (weight @ slopes**2 + 1 / _LOG_NOISE_VARIANCE), -0.5, 0.5)
        self.noise = float(np.clip(self.noise * math.exp(_DAMPING * step), *_NOISE_LIMITS))
