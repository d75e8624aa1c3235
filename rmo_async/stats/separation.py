"""Which of several means differ, all pairs at once. See docs/proofs/new-prompts.md."""

from functools import cache

import numpy as np
from scipy.special import ndtr, stdtr

from rmo_async.stats.arrays import Floats, Ints, Mask

# A gap under this many standard errors is mostly noise, and a forecast from it would be too.
_LEAST_TELLING = 0.5
_GROWTHS = (1.1 ** np.arange(60)).astype(float)


class Separation:
    """A large-sample test of paired differences, between scores that lie from 0 to 1."""

    def __init__(
        self,
        means: Floats,
        covariance: Floats,
        observations: Floats,
        slack: tuple[Floats, Floats],
        delta: float,
    ) -> None:
        """`observations` counts each item's. `slack` is how far missing data could lower each
        mean, and how far it could raise it."""
        falls, rises = slack
        middles, blurs = means + (rises - falls) / 2, (rises + falls) / 2
        self._gaps, self._blurs = middles[:, None] - middles, blurs[:, None] + blurs
        self._uneven_blurs = np.abs(blurs[:, None] - blurs)
        self._errors = np.sqrt(gap_variances(covariance))
        self._counts = np.minimum.outer(observations, observations)
        self._delta = delta

    @property
    def separated(self) -> Mask:
        """[i, j]: i's mean is the higher."""
        separated = (self._gaps > self._blurs + self._errors) & (self._counts > 1.5)
        separated[separated] = self._passes(np.nonzero(separated))
        return np.asarray(separated)

    def growth_needed(self, better: int, worse: int, settled: float) -> float | None:
        """How many times the observations would separate the two, if their gap held.

        `settled` is the share of the variance that would be left if each were measured well.
        """
        pair = better, worse
        if self._gaps[pair] - self._blurs[pair] <= _LEAST_TELLING * self._errors[pair]:
            return None
        passes = self._passes(pair, _GROWTHS, settled)
        return float(_GROWTHS[passes.argmax()]) if passes.any() else None

    def _passes(
        self, pairs: tuple[int | Ints, ...], growth: Floats | int = 1, share: float = 1
    ) -> Mask:
        size, gap, blur = len(self._gaps), self._gaps[pairs], self._blurs[pairs]
        count, error = (
            self._counts[pairs] * growth,
            self._errors[pairs] * np.sqrt(share / growth) + 1e-12,
        )

        # Missing data tilts each mean up or down, and at most this share of pairs opposite ways.
        opposed = size**2 // 4 / (size * (size - 1) / 2)
        tilts = (opposed, blur), (1 - opposed, self._uneven_blurs[pairs])
        freedom = np.maximum(count - 1, 1)

        def tail(gap: Floats, error: Floats) -> Floats:
            # A tilt favours only one of the two, so a pair's two tails share its level.
            tails = (
                share / 2 * stdtr(freedom, (sign * tilt - gap) / error)
                for share, tilt in tilts
                for sign in (1, -1)
            )
            return np.asarray(sum(tails))

        # A sample that has missed a rare rout looks calm, so the lead must also survive one.
        rout = (1 + gap) / (count + 1)
        survives = tail(gap - rout, np.hypot(error, rout)) < self._delta / size
        return np.asarray(survives & (tail(gap, error) < range_level(size, self._delta)))


def gap_variances(covariance: Floats) -> Floats:
    own = np.diag(covariance)
    return np.asarray(np.maximum(own[:, None] + own - 2 * covariance, 0))


@cache
def range_level(size: int, delta: float) -> float:
    """The one-sided level for each pair, at which `size` equal means part with chance `delta`.

    That is Tukey's rule, from the distribution of the range of `size` normal variables.
    """
    lowest, step = np.linspace(-12, 12, 961, retstep=True)
    density = step * np.exp(-(lowest**2) / 2) / np.sqrt(2 * np.pi)
    above = ndtr(-lowest)
    low, high = 0.0, 60.0
    for _ in range(40):
        reach = (low + high) / 2
        # By differences, so that a tiny delta is not lost in rounding.
        beyond = np.minimum(ndtr(-lowest - reach) / above, 1 - 1e-16)
        exceeds = -np.expm1((size - 1) * np.log1p(-beyond)) * above ** (size - 1)
        low, high = (reach, high) if size * density @ exceeds > delta else (low, reach)
    return float(ndtr(-high / np.sqrt(2)))
