"""Which of several means differ, all pairs at once. See docs/proofs/new-prompts.md."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from rmo_async.stats.arrays import Floats, Ints, Mask

# A gap under this many standard errors is mostly noise, and a forecast from it would be too.
_LEAST_TELLING = 0.5
_POWER = 0.8
_GROWTHS = (1.1 ** np.arange(70)).astype(float)
_CHANCE_DRAWS = 2_000


class Separation:
    """A large-sample test of paired differences, between scores that lie from 0 to 1."""

    def __init__(
        self,
        means: Floats,
        covariances: Sequence[Floats],
        observations: Floats,
        slack: tuple[Floats, Floats],
        delta: float,
        influence: Floats | None = None,
    ) -> None:
        """Of several estimates of the covariance, each mean and gap takes the largest.
        `observations` counts each item's. `slack` is how far missing data could lower each mean,
        and how far it could raise it. `influence[observation, item]` tells of any skew."""
        self.means, self.observations, self.slack, self._delta = means, observations, slack, delta
        self.covariance: Floats = max(covariances, key=np.trace)
        self._variances = np.max([np.diag(one) for one in covariances], axis=0).clip(0)
        falls, rises = slack
        middles, blurs = means + (rises - falls) / 2, (rises + falls) / 2
        self._gaps, self._blurs = middles[:, None] - middles, blurs[:, None] + blurs
        self._uneven_blurs = np.abs(blurs[:, None] - blurs)
        self._counts = np.maximum(np.minimum.outer(observations, observations), 1)
        # As in a score test, the variance is that which the pair would have with no gap.
        variances = np.max(list(map(gap_variances, covariances)), axis=0) + 1e-24
        room = np.maximum(1 - self._gaps**2, 4 * np.sqrt(variances))
        self._skews, skews = _skews(np.zeros((1, len(means))) if influence is None else influence)
        tilted = variances - skews * self._gaps
        self.errors: Floats = np.sqrt(np.maximum(variances / np.minimum(room, 1), tilted))

        steady = (self._gaps > self._blurs + self.errors) & (self._counts > 1.5)
        steady[steady] = self._is_significant(np.nonzero(steady))
        self.separated: Mask = steady & self._survives_routs(np.s_[:, :])
        """[i, j]: i's mean is the higher."""
        self.withheld: Mask = steady & ~self.separated
        """The pairs that only the guard against rare routs holds back."""
        if len(means) == 2:
            # The gap is then one mean over again, and its interval must not say otherwise.
            self.separated = (self.intervals()[0] > 0.5)[:, None] & ~np.eye(2, dtype=bool)
            self.withheld &= ~self.separated

    def intervals(self) -> Floats:
        """The low and high ends for each mean alone: Wilson's, at the count that gives its
        variance. They also allow for skew, and for rare prompts that the sample has missed."""
        count, (falls, rises), means = np.maximum(self.observations, 1), self.slack, self.means
        variances = self._variances + 0.25 / count**2
        # Near 0 or 1, the mean is too uncertain to tell how much variance a prompt could have.
        spread = variances / np.clip(means * (1 - means), np.sqrt(variances), 0.25)
        square = stdtrit(np.maximum(count - 1, 1), 1 - self._delta / 2) ** 2
        pull = spread * square
        reach = np.sqrt(means * (1 - means) * pull + pull**2 / 4)
        low, high = (means + pull / 2 + np.outer((-1, 1), reach)) / (1 + pull)
        tilt, rare = square * self._skews / 2, unseen_share(count, self._delta)
        reach = np.sqrt(square * self._variances + tilt**2)
        low = np.min([low, means + tilt - reach, means * (1 - rare)], axis=0)
        high = np.max([high, means + tilt + reach, means + (1 - means) * rare], axis=0)
        return np.asarray(np.clip((low - falls, high + rises), 0, 1))

    def top_chances(self, top: int) -> Floats:
        """Of being among the best, with each item's own missing data against it."""
        (falls, rises), size = self.slack, len(self.means)
        luck = np.random.default_rng(0).multivariate_normal(
            np.zeros(size), self.covariance, _CHANCE_DRAWS, check_valid="ignore", method="eigh"
        )
        if top >= size:
            return np.ones(size)
        hopes = self.means + rises + luck
        first_out, last_in = np.sort(hopes, axis=1)[:, size - top - 1 : size - top + 1].T[..., None]
        to_beat = np.where(hopes >= last_in, first_out, last_in)
        return np.asarray((self.means - falls + luck > to_beat).mean(axis=0))

    def growth_needed(self, better: int, worse: int) -> float | None:
        """How many times the observations would separate the two four times in five, if their gap
        held. None if it is too small to say."""
        pair = better, worse
        if self._gaps[pair] - self._blurs[pair] <= _LEAST_TELLING * self.errors[pair]:
            return None
        bad_luck = ndtri(_POWER) * self.errors[pair] / np.sqrt(_GROWTHS)
        passes = self._is_significant(pair, _GROWTHS, bad_luck)
        passes &= self._survives_routs(pair, _GROWTHS, bad_luck)
        return float(_GROWTHS[passes.argmax()]) if passes.any() else None

    def _is_significant(
        self, pairs: tuple[int | Ints, ...], growth: Floats | int = 1, less: Floats | int = 0
    ) -> Mask:
        size, gap = len(self.means), self._gaps[pairs] - less
        error, freedom = self.errors[pairs] / np.sqrt(growth), self._counts[pairs] * growth - 1
        # Missing data tilts each mean up or down, and at most this share of pairs opposite ways.
        # A tilt favours only one of the two, so a pair's two tails share its level.
        opposed = size**2 // 4 / max(size * (size - 1) / 2, 1)
        tail = sum(
            share / 2 * stdtr(np.maximum(freedom, 1), (sign * tilt - gap) / error)
            for share, tilt in (
                (opposed, self._blurs[pairs]),
                (1 - opposed, self._uneven_blurs[pairs]),
            )
            for sign in (1, -1)
        )
        return np.asarray(tail < range_level(size, self._delta))

    def _survives_routs(
        self, pairs: tuple[int | slice, ...], growth: Floats | int = 1, less: Floats | int = 0
    ) -> Mask:
        """A sample that has missed a rare rout looks calm, so a lead must outweigh any such."""
        level = min(self._delta, np.sqrt(self._delta / len(self.means)))
        rare = unseen_share(self._counts[pairs] * growth, level)
        return np.asarray((self._gaps[pairs] - self._blurs[pairs] - less) * (1 - rare) > rare)


def _skews(influence: Floats) -> tuple[Floats, Floats]:
    """How fast the variance of each mean, and of each gap, grows with its true value.

    A sample that is short of routs has both too high a lead and too low a variance. The slope is
    the third moment over the second, and Johnson's (1978) correction to t takes two thirds of it.
    """
    squares, thirds = influence.T @ influence, 2 / 3 * (influence**2).T @ influence
    own = np.diag(thirds)
    of_gaps = own[:, None] - own - 3 * (thirds - thirds.T)
    return own / (np.diag(squares) + 1e-12), of_gaps / (gap_variances(squares) + 1e-12)


def unseen_share(count: Floats, chance: float) -> Floats:
    """The share of prompts that a sample misses with this chance: at 5%, about 3 / count."""
    return np.asarray(1 - chance ** (1 / count))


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
