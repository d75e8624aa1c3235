"""Which of several means differ, all pairs at once. See docs/proofs/new-prompts.md.

It is Tukey's test on paired differences, with three additions. It corrects for skew. It counts
missing data against each claim. And it guards against *routs*, which are rare prompts on which the
leader loses outright: n prompts can easily miss a share of about 3 / n of them.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from rmo_async.stats.arrays import Floats, Ints, Mask, density, gap_variances

# A gap under this many standard errors is mostly noise, and a forecast from it would be too.
_LEAST_GAP_TO_FORECAST = 0.5
_POWER = 0.8
_GROWTHS = (1.1 ** np.arange(1, 70)).astype(float)
_SAMPLES_FOR_A_CHANCE = 2_000


class Separation:
    """A large-sample test of paired differences, between scores that lie from 0 to 1."""

    def __init__(
        self,
        means: Floats,
        covariances: Sequence[Floats],
        counts: Floats,
        worst_shifts: tuple[Floats, Floats],
        delta: float,
        influence: Floats,
    ) -> None:
        """
        Args:
            covariances: Estimates of the means' covariance. Each variance is the largest of them.
            counts: Each item's number of observations.
            worst_shifts: How far missing data could lower each mean, and how far raise it.
            influence: [observation, item], how far each observation moves each mean.
        """
        self.means, self.counts, self.worst_shifts, self._delta = means, counts, worst_shifts, delta
        self.covariance: Floats = max(covariances, key=np.trace)
        self._variances = np.max([np.diag(one) for one in covariances], axis=0).clip(0)
        self._pair_counts = np.maximum(np.minimum.outer(counts, counts), 1)
        # Missing data leaves each mean in a range. Gaps are taken between the ranges' midpoints, so
        # each mean may be biased by half its range.
        falls, rises = worst_shifts
        midpoints, biases = means + (rises - falls) / 2, (rises + falls) / 2
        self._gaps = midpoints[:, None] - midpoints
        self._opposed_biases = biases[:, None] + biases
        self._aligned_biases = np.abs(biases[:, None] - biases)

        # As in a score test, we want the variance that the pair would have if its gap were 0, and
        # take the larger of two estimates.
        # 1. A difference of scores has a variance of at most 1 − gap², which is 1 with no gap. So
        #    we divide by 1 − gap², with a floor of four standard errors as the gap is uncertain.
        # 2. `_skews` says how fast the variance changes with the gap, so we follow that line to 0.
        variances = np.max(list(map(gap_variances, covariances)), axis=0) + 1e-24
        largest_possible = np.maximum(1 - self._gaps**2, 4 * np.sqrt(variances))
        self._skews, gap_skews = _skews(influence)
        with_no_gap = (
            variances / np.minimum(largest_possible, 1),
            variances - gap_skews * self._gaps,
        )
        self._standard_errors: Floats = np.sqrt(np.maximum(*with_no_gap))

        # Only these pairs could pass, and the test is slow. It needs about two observations.
        possible = self._gaps > self._opposed_biases + self._standard_errors
        possible &= self._pair_counts > 1.5
        significant = possible.copy()
        significant[possible] = self._is_significant(np.nonzero(possible))
        self.separated: Mask = significant & self._survives_routs(np.s_[:, :])
        """[i, j]: i's mean is the higher."""
        self.withheld: Mask = significant & ~self.separated
        """The pairs that only the guard against routs holds back."""
        if len(means) == 2:
            # The gap is then 2 · mean − 1, so the claim must agree with the mean's own interval.
            self.separated = (self.intervals()[0] > 0.5)[:, None] & ~np.eye(2, dtype=bool)
            self.withheld &= ~self.separated

    def intervals(self) -> Floats:
        """The low and high ends for each mean alone: the outermost of three kinds of interval."""
        count, (falls, rises), means = np.maximum(self.counts, 1), self.worst_shifts, self.means
        t_squared = t_quantile(count, self._delta) ** 2

        # Wilson's, as if the mean came from `per_vote / variances` wins and losses. One of those
        # has the variance mean · (1 − mean), which gets a floor, as it is unreliable near 0 or 1.
        variances = self._variances + 0.25 / count**2
        per_vote = np.clip(means * (1 - means), np.sqrt(variances), 0.25)
        shrink = variances / per_vote * t_squared
        half_width = np.sqrt(means * (1 - means) * shrink + shrink**2 / 4)
        wilson = (means + shrink / 2 + np.outer((-1, 1), half_width)) / (1 + shrink)

        # Student's, moved for skew.
        shift = t_squared * self._skews / 2
        half_width = np.sqrt(t_squared * self._variances + shift**2)
        skewed = means + shift - half_width, means + shift + half_width

        # The mean if the prompts that the sample may have missed were all lost, or all won.
        missed = missed_share(count, self._delta)
        with_routs = means * (1 - missed), means + (1 - means) * missed

        lows, highs = np.stack((wilson, skewed, with_routs), axis=1)
        return np.asarray(np.clip((lows.min(axis=0) - falls, highs.max(axis=0) + rises), 0, 1))

    def top_chances(self, top: int) -> Floats:
        """Each item's chance of being in the top, if all missing data went against it."""
        (falls, rises), size = self.worst_shifts, len(self.means)
        if top >= size:
            return np.ones(size)
        noise = np.random.default_rng(0).multivariate_normal(
            np.zeros(size),
            self.covariance,
            _SAMPLES_FOR_A_CHANCE,
            check_valid="ignore",
            method="eigh",
        )
        rivals = self.means + rises + noise
        first_out, last_in = np.sort(rivals, axis=1)[:, size - top - 1 : size - top + 1].T[
            ..., None
        ]
        to_beat = np.where(rivals >= last_in, first_out, last_in)
        return np.asarray((self.means - falls + noise > to_beat).mean(axis=0))

    def growth_needed(self, better: int, worse: int) -> float | None:
        """The factor by which the sample must grow for 80% power, if the gap between the two held.

        It is None if the gap is too small to say.
        """
        pair = better, worse
        standard_error = self._standard_errors[pair]
        if self._gaps[pair] - self._opposed_biases[pair] <= _LEAST_GAP_TO_FORECAST * standard_error:
            return None
        bad_luck = ndtri(_POWER) * standard_error / np.sqrt(_GROWTHS)
        passes = self._is_significant(pair, _GROWTHS, bad_luck)
        passes &= self._survives_routs(pair, _GROWTHS, bad_luck)
        return float(_GROWTHS[passes.argmax()]) if passes.any() else None

    def _is_significant(
        self, pairs: tuple[int | Ints, ...], growth: Floats | int = 1, bad_luck: Floats | int = 0
    ) -> Mask:
        """With `growth` times the observations, and a gap that is smaller by `bad_luck`."""
        size, gap = len(self.means), self._gaps[pairs] - bad_luck
        error = self._standard_errors[pairs] / np.sqrt(growth)
        freedom = np.maximum(self._pair_counts[pairs] * growth - 1, 1)
        # At worst, half the means are biased up and half down. Then ⌊n²/4⌋ pairs have the sum of
        # their biases, and the rest the difference. A bias favours only one item of a pair, so the
        # p-value is the mean over both signs, and over those two kinds of pair.
        opposed = size**2 // 4 / max(size * (size - 1) / 2, 1)
        kinds = (opposed, self._opposed_biases[pairs]), (1 - opposed, self._aligned_biases[pairs])
        p_value = sum(
            share / 2 * stdtr(freedom, (sign * bias - gap) / error)
            for share, bias in kinds
            for sign in (1, -1)
        )
        return np.asarray(p_value < tukey_level(size, self._delta))

    def _survives_routs(
        self, pairs: tuple[int | slice, ...], growth: Floats | int = 1, bad_luck: Floats | int = 0
    ) -> Mask:
        """A sample that has missed the routs looks calm, so a lead must outweigh all that it may
        have missed. More items give more chances to miss, so the level falls with them."""
        level = min(self._delta, np.sqrt(self._delta / len(self.means)))
        missed = missed_share(self._pair_counts[pairs] * growth, level)
        gap = self._gaps[pairs] - self._opposed_biases[pairs] - bad_luck
        return np.asarray(gap * (1 - missed) > missed)


def _skews(influence: Floats) -> tuple[Floats, Floats]:
    """How fast the variance of each mean, and of each gap, grows with its true value.

    A sample that is short of routs has both too high a lead and too low a variance. The slope is
    the third moment over the second, and Johnson's (1978) correction to t takes two thirds of it.
    """
    squares, thirds = influence.T @ influence, 2 / 3 * (influence**2).T @ influence
    own = np.diag(thirds)
    of_gaps = own[:, None] - own - 3 * (thirds - thirds.T)
    return own / (np.diag(squares) + 1e-12), of_gaps / (gap_variances(squares) + 1e-12)


def t_quantile(counts: Floats | float, delta: float) -> Floats:
    """Student's two-sided interval reaches this many standard errors either way."""
    return np.asarray(stdtrit(np.maximum(np.subtract(counts, 1), 1), 1 - delta / 2))


def missed_share(count: Floats, chance: float) -> Floats:
    """The share of prompts that a sample misses with this chance: at 5%, about 3 / count."""
    return np.asarray(1 - chance ** (1 / count))


def tukey_threshold(size: int, count: float, delta: float) -> float:
    """The t statistic that a pair among `size` items must pass, with `count` observations."""
    return float(-stdtrit(max(count - 1, 1), tukey_level(size, delta)))


@cache
def tukey_level(size: int, delta: float) -> float:
    """The one-sided level for each pair, at which any two of `size` equal means are falsely
    separated with chance `delta`. It follows from the range of `size` normal variables."""
    lowest, step = np.linspace(-12, 12, 961, retstep=True)
    chances = step * density(lowest)
    above = ndtr(-lowest)
    low, high = 0.0, 60.0
    for _ in range(40):
        width = (low + high) / 2
        # By differences, so that a tiny delta is not lost in rounding.
        beyond = np.minimum(ndtr(-lowest - width) / above, 1 - 1e-16)
        exceeds = -np.expm1((size - 1) * np.log1p(-beyond)) * above ** (size - 1)
        low, high = (width, high) if size * chances @ exceeds > delta else (low, width)
    return float(ndtr(-high / np.sqrt(2)))
