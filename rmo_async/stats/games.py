"""Bradley-Terry with covariates: the log odds that left wins are sₗ − sᵣ + β · covariates.

A fit's parameters are one array: a strength for each item, then a coefficient β for each covariate.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rmo_async.stats.arrays import Codes, Floats, Mask
from rmo_async.stats.bradley_terry import fit_strengths, information, newton, prior_slope, sigmoid

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A normal prior on each coefficient, 10 logits wide. It only keeps one finite when the judge
# always prefers the longer answer, or when no model's length ever varies.
_RIDGE = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Games:
    """Weighted votes. Each array has an entry for each row."""

    size: int
    """How many items there are."""
    left: Codes
    right: Codes
    score: Floats
    weight: Floats
    prompt: Codes
    """-1 for votes that are each an observation of their own."""
    covariates: Floats
    """[row, covariate]. There may be none."""

    def take(self, rows: Codes | Mask) -> "Games":
        arrays = {name: one[rows] for name, one in vars(self).items() if name != "size"}
        return replace(self, **arrays)

    def pair_totals(self, values: Floats) -> Floats:
        """A value of each row, times its weight, summed into [left, right]."""
        pairs = self.left * self.size + self.right
        totals = np.bincount(pairs, values * self.weight, self.size**2)
        return np.asarray(totals, dtype=float).reshape(self.size, self.size)

    def wins(self) -> Floats:
        """[i, j] is i's total score against j, in either order."""
        return self.pair_totals(self.score) + self.pair_totals(1 - self.score).T

    def fit(self, prior: float) -> Floats:
        """The likeliest parameters. `prior` is as in `fit_strengths`."""
        plain = fit_strengths(self.wins(), prior=prior)
        if not self.covariates.shape[1]:
            return plain

        def slope(parameters: Floats) -> tuple[Floats, Floats]:
            chances = self.chances(parameters)
            strengths, coefficients = np.split(parameters, [self.size])
            pull = np.concatenate([prior_slope(strengths, prior), -_RIDGE * coefficients])
            return self.totals(self.score - chances) + pull, chances

        def curvature(parameters: Floats, chances: Floats) -> Floats:
            return self.information(chances * (1 - chances), parameters, prior)

        return newton(slope, curvature, np.pad(plain, (0, self.covariates.shape[1])), 1e-7)

    def chances(self, parameters: Floats) -> Floats:
        style = self.covariates @ parameters[self.size :]
        return sigmoid(parameters[self.left] - parameters[self.right] + style)

    def totals(self, values: Floats) -> Floats:
        """The weighted sum of each row's value times its logit's slope in each parameter."""
        values = values * self.weight
        return np.concatenate([self._by_item(values), values @ self.covariates])

    def totals_by_prompt(self, values: Floats, *, squared: bool = False) -> "csr_array":
        """`totals` of each prompt's rows. `squared` squares the slopes."""
        from scipy.sparse import csr_array, hstack  # Slow to import, and seldom needed.

        values, shape = values * self.weight, (self.prompt.max(initial=-1) + 1, self.size)
        signed = np.concatenate([values, values if squared else -values])
        where = np.tile(self.prompt, 2), np.concatenate([self.left, self.right])
        totals = csr_array((signed, where), shape=shape)
        if not self.covariates.shape[1]:
            return totals
        slopes = self.covariates.T ** (2 if squared else 1)
        more = np.transpose([np.bincount(self.prompt, values * slope) for slope in slopes])
        return csr_array(hstack([totals, csr_array(more)], format="csr"))

    def products(self, values: Floats) -> Floats:
        """The weighted sum of each row's value times the outer product of its slopes."""
        pairs = self.pair_totals(values)
        pairs += pairs.T
        return self._bordered(np.diag(pairs.sum(axis=1)) - pairs, values, 0)

    def information(self, variances: Floats, parameters: Floats, prior: float) -> Floats:
        """Fisher's information, the priors' included, from the variance of each row's score."""
        pairs = self.pair_totals(variances)
        strengths = information(pairs + pairs.T, parameters[: self.size], prior)
        return self._bordered(strengths, variances, _RIDGE)

    def _bordered(self, strengths: Floats, values: Floats, ridge: float) -> Floats:
        """The matrix of the strengths, with a row and a column added for each covariate."""
        if not (count := self.covariates.shape[1]):
            return strengths
        weighted = self.covariates.T * (values * self.weight)
        cross = np.array([self._by_item(row) for row in weighted])
        corner = weighted @ self.covariates + ridge * np.eye(count)
        return np.block([[strengths, cross.T], [cross, corner]])

    def _by_item(self, values: Floats) -> Floats:
        left, right = (np.bincount(side, values, self.size) for side in (self.left, self.right))
        return np.asarray(left - right, dtype=float)


def style_covariates(left: Floats, right: Floats, weight: Floats) -> Floats:
    """Chatbot Arena's: (a − b) / (a + b) for each of two answers' counts, scaled to unit variance.

    The variance is over both orders, where the mean is 0. Centring on a file's own mean would
    make the ratings depend on which model of each pair it happens to name first.
    """
    both = left + right
    contrasts = np.divide(left - right, both, out=np.zeros_like(both), where=both > 0)
    spread = np.sqrt(weight @ contrasts**2 / weight.sum())
    return np.asarray(contrasts / np.where(spread > 0, spread, 1))
