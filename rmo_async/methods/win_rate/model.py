"""The model that predicts unseen verdicts, and its fit by expectation propagation (Minka, 2001).

On each prompt, each oracle sees a *strength* in each item's answer. It also has a *lean*, which is
its bias towards the answer shown first. Those numbers form one Gaussian vector for each sheet:

    vector ~ Normal(shared mean, oracle covariance ⊗ item covariance)
    lead = strength[left] − strength[right] + lean

The shared mean holds each oracle's opinion of each item over all prompts. The two covariances say
how much the oracles agree, and which items do well on the same prompts. A verdict is the lead plus
noise, read on the oracle's `Scale`. A pooled sheet has no prompt, so its vector is the shared mean.

The fit replaces each verdict's likelihood with a Gaussian approximation, its *site*, and then
solves for all strengths and means at once. The likelihood is log-concave and outliers are capped,
so every site is finite and positive, and the fit cannot diverge.

In the einsums, p is a sheet, k and l are oracles (or sets of them: see `_MOST_SETS`), i and j are
places in a vector, and r is a row.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.scale import Prediction, Scale
from rmo_async.methods.win_rate.table import Table
from rmo_async.methods.win_rate.verdicts import Rows
from rmo_async.stats.arrays import Floats, Ints, inverse, ranks, sums_at

# A sheet's time grows with the cube of its vector's length. So past these limits, the oracles with
# the fewest cells share one *set* of strengths. Otherwise each oracle has its own.
_MOST_SETS, _LONGEST_VECTOR = 8, 1_300
_MOST_CACHED_ENTRIES = 2**22

_SWEEPS = 3
_SWEEPS_IF_ALL_ARE_NEW = 10
"""A fit adds these in proportion to the share of the verdicts that are new."""
_DAMPING = 0.7

# Vague priors. Leads are in units of their own standard deviation on a prompt.
_MEAN_VARIANCE = 2.0
_TASTE_VARIANCE = 0.1
"""How far one oracle's opinion of an item may differ from the others'."""
_TASK_VARIANCE = 0.5
"""How far one task's mean may differ from the whole's."""
_MEAN_LEAN_VARIANCE = 0.5
_FIRST_GUESS = {"strength": 0.3, "lean": 0.03, "noise": 0.37, "agreement": 0.6}
_LEAST_NOISE = 0.005

# The item covariance is shrunk towards independence by imaginary prompts. There are at least 15,
# and enough to make 6 for each item with the real ones, or a large field's would fit the noise.
# These were tuned on the random worlds of benchmarks/win_rate.
_IMAGINARY_PROMPTS, _PROMPTS_PER_ITEM = 15, 6
_PRIOR_WEIGHT = 1.0
_OVER_RELAXATION = 2.5
"""Lengthens the steps that fit the noise and the leans. Plain steps take many more sweeps."""

SIGNS = np.array([1.0, -1.0, 1.0])
"""How the left strength, the right strength and the lean count in a lead."""


class Beliefs(NamedTuple):
    """About the vectors of a block of sheets."""

    mean: Floats
    covariance: Floats
    covariance_given_mean: Floats
    """What would be left of it if the shared mean were known."""
    slope_by_mean: Floats
    """How the vector's mean moves with the shared mean."""


class _Conditional(NamedTuple):
    """The part of a block's `Beliefs` that does not depend on the shared mean."""

    covariance_given_mean: Floats
    slope_by_mean: Floats
    weighted_means: Floats
    """The sum of each sheet's sites' means, each times its precision."""
    pooled_precision: Floats
    """The sum of the pooled sheets' sites' precisions."""


class Model:
    def __init__(self, table: Table) -> None:
        self.table, size, oracles = table, table.size, len(table.views)
        self.set_count = min(oracles, _MOST_SETS, max(_LONGEST_VECTOR // (size + 1), 2))
        self.set_of = np.minimum(ranks(table.cell_counts), self.set_count - 1)
        """Which set of strengths each oracle sees."""
        self.scales = [Scale() for _ in table.views]
        self._noise_variance = np.full(oracles, _FIRST_GUESS["noise"])
        self._lean_variance = np.full(self.set_count, _FIRST_GUESS["lean"])
        self._oracle_covariance = _FIRST_GUESS["strength"] * _equally_correlated(
            self.set_count, _FIRST_GUESS["agreement"]
        )
        self._item_covariance = np.eye(size)

        opinions = _MEAN_VARIANCE + _TASTE_VARIANCE * np.eye(self.set_count)
        self._prior_mean = np.zeros(self.set_count * (size + 1))
        self._prior_precision = inverse(self._joint(opinions, np.eye(size), _MEAN_LEAN_VARIANCE))
        self._sites = np.zeros((2, 0))
        """For each row, in the order of arrival: a precision, and a mean times that precision."""
        self._fitted = 0
        self._blocks: dict[bytes, _Conditional] = {}

    def fit(self, rows: Rows, sheets: Ints | None = None) -> None:
        """Start from the last fit. With `sheets`, only the shared mean is fitted, to those."""
        self._sites = np.pad(self._sites, ((0, 0), (0, rows.size - self._sites.shape[1])))
        self._rows = rows = rows.take(~rows.failed)
        share_new = 1 - self._fitted / max(rows.size, 1)
        self._fitted = rows.size
        self._sheets = np.arange(self.table.sheet_count) if sheets is None else sheets
        self._solve()
        if not rows.size or self._nothing_to_predict():
            return
        for _ in range(_SWEEPS + round(share_new * _SWEEPS_IF_ALL_ARE_NEW)):
            self._sweep(learning=sheets is None)
            self._solve()

    def for_task(self, rows: Rows, sheets: Ints) -> "Model":
        """A copy whose shared mean is fitted to one task's sheets."""
        model = copy(self)
        model._prior_mean = self.mean
        model._prior_precision = np.eye(len(self.mean)) / _TASK_VARIANCE
        model.fit(rows, sheets)
        return model

    def beliefs(self, sheets: Ints) -> Beliefs:
        given_mean, slope, weighted_means, _ = self._block(sheets)
        mean = slope @ self.mean + np.einsum("pij,pj->pi", given_mean, weighted_means)
        from_mean = slope @ self.covariance @ slope.swapaxes(1, 2)
        return Beliefs(mean, given_mean + from_mean, given_mean, slope)

    def leads(self, beliefs: Beliefs) -> tuple[Floats, Floats]:
        """[sheet, oracle, left, right]: the mean and variance of the left answer's lead."""
        mean = beliefs.mean.reshape(len(beliefs.mean), self.set_count, -1)[:, self.set_of]
        lead = (mean[..., :-1] + mean[..., -1:])[..., None] - mean[..., None, :-1]
        return lead, self.quadratic_forms(beliefs.covariance)

    def quadratic_forms(self, matrices: Floats) -> Floats:
        """Each slot's d′Md, where d picks the slot's lead out of the sheet's vector."""
        own = self._by_set(matrices)[:, self.set_of]
        diagonal, lean = np.einsum("pkii->pki", own), own[:, :, -1, :-1]
        as_left = diagonal[..., :-1] + 2 * lean + diagonal[..., -1:]
        as_right = diagonal[..., :-1] - 2 * lean
        return np.asarray(as_left[..., None] + as_right[..., None, :] - 2 * own[..., :-1, :-1])

    def outer_sums(self, weights: Floats) -> Floats:
        """[sheet, set]: the sum of weight · dd′ over the slots, with d as in `quadratic_forms`."""
        by_set = np.einsum(
            "lk,pkij->plij", np.arange(self.set_count)[:, None] == self.set_of, weights
        )
        as_left, as_right = by_set.sum(axis=3), by_set.sum(axis=2)
        sums = np.empty((*by_set.shape[:2], self.table.size + 1, self.table.size + 1))
        sums[..., :-1, :-1] = -(by_set + by_set.swapaxes(2, 3))
        sums[..., -1, :-1] = sums[..., :-1, -1] = as_left - as_right
        diagonal = np.einsum("pkii->pki", sums)
        diagonal[..., :-1], diagonal[..., -1] = as_left + as_right, as_left.sum(axis=2)
        return sums

    def places(self, rows: Rows) -> Ints:
        """Where each row's left strength, right strength and lean lie in the vector."""
        start = self.set_of[rows.oracle] * (self.table.size + 1)
        return np.stack((start + rows.left, start + rows.right, start + self.table.size))

    def predict(self, oracle: int, sheets: Ints, lead: Floats, variance: Floats) -> Prediction:
        """`sheets` must broadcast against the leads."""
        return self.scales[oracle].predict(lead, variance + self._noise_on(oracle, sheets))

    def held_out(self, rows: Rows, lead: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's lead as the other verdicts predict it (the cavity): its mean and variance.

        The third array is each verdict's *pull*, the slope of its site's log likelihood.
        """
        precision, weighted_mean = self._sites[:, rows.arrival]
        cavity_variance = variance / np.maximum(1 - precision * variance, 1e-6)
        pull = weighted_mean - precision * lead
        return lead - cavity_variance * pull, cavity_variance, pull

    def _noise_on(self, oracle: int | Ints, sheets: Ints) -> Floats:
        # On a pooled sheet the answers' own strengths are noise too, so the noise is the whole
        # variance of a lead, which is 1.
        return np.where(self.table.pooled[sheets], 1.0, self._noise_variance[oracle])

    def _nothing_to_predict(self) -> bool:
        """Whether every cell is judged, and each oracle that has verdicts has met every pair."""
        rows, table = self._rows, self.table
        if rows.size < table.cell_counts.sum():
            return False
        rows = rows.take(rows.on(self._sheets)[0])
        met = np.tile(np.eye(table.size, dtype=bool), (len(table.views), 1, 1))
        met[rows.oracle, rows.left, rows.right] = met[rows.oracle, rows.right, rows.left] = True
        return bool(met[np.unique(rows.oracle)].all())

    def _judged_blocks(self) -> Iterator[Ints]:
        judged = np.zeros(self.table.sheet_count, bool)
        judged[self._rows.sheet] = True
        return (one for one in self.table.blocks(self._sheets) if judged[one].any())

    def _block(self, sheets: Ints) -> _Conditional:
        """The sheets' sites combined with their prior. Cached, memory permitting."""
        if block := self._blocks.get(sheets.tobytes()):
            return block
        found, sheet = self._rows.on(sheets)
        rows, count, length = self._rows.take(found), len(sheets), len(self._prior_mean)
        places, (precision, weighted) = self.places(rows), self._sites[:, rows.arrival]
        entries = (sheet * length + places)[:, None] * length + places
        products = (SIGNS[:, None] * SIGNS)[..., None] * precision
        precision = sums_at(entries, products, (count, length, length))
        weighted = sums_at(sheet * length + places, SIGNS[:, None] * weighted, (count, length))
        given_mean = inverse(self._sheet_precision + precision)
        slope, pooled = given_mean @ self._sheet_precision, self.table.pooled[sheets]
        given_mean[pooled], slope[pooled] = 0, np.eye(length)
        block = _Conditional(given_mean, slope, weighted, precision[pooled].sum(axis=0))
        if (len(self._blocks) + 1) * block.covariance_given_mean.size <= _MOST_CACHED_ENTRIES:
            self._blocks[sheets.tobytes()] = block
        return block

    def _solve(self) -> None:
        """The shared mean, with every sheet's own strengths integrated out."""
        self._blocks = {}
        self._sheet_precision = self._joint(
            inverse(self._oracle_covariance),
            inverse(self._item_covariance),
            1 / self._lean_variance,
        )
        precision = self._prior_precision.copy()
        weighted_mean = self._prior_precision @ self._prior_mean
        identity, explained = np.eye(len(precision)), np.zeros_like(precision)
        for sheets in self._judged_blocks():
            block = self._block(sheets)
            explained += len(sheets) * identity - block.slope_by_mean.sum(axis=0)
            precision += block.pooled_precision
            weighted_mean += np.einsum("pji,pj->i", block.slope_by_mean, block.weighted_means)
        # Integrating out a sheet's vector adds P − P(P + S)⁻¹P = P(I − slope_by_mean), where P is
        # the precision of its prior and S that of its sites.
        precision += self._sheet_precision @ explained
        self.covariance: Floats = inverse(precision)
        self.mean: Floats = self.covariance @ weighted_mean

    def _sweep(self, *, learning: bool) -> None:
        """Move each site towards its verdict's likelihood, given all the other verdicts."""
        found, leads, variances = [], [], []
        # Sums over the prompts' sheets, for learning the variances.
        squared_deviations, sheet_covariances, slopes = np.zeros((3, *self.covariance.shape))
        prompts = 0
        for sheets in self._judged_blocks():
            beliefs, (here, sheet) = self.beliefs(sheets), self._rows.on(sheets)
            places = self.places(self._rows.take(here))
            found.append(here)
            leads.append(SIGNS @ beliefs.mean[sheet, places])
            covariances = beliefs.covariance[sheet, places[:, None], places]
            variances.append(np.einsum("i,ijr,j->r", SIGNS, covariances, SIGNS))
            has_prompt = ~self.table.pooled[sheets]
            deviations = (beliefs.mean - self.mean)[has_prompt]
            squared_deviations += deviations.T @ deviations
            sheet_covariances += beliefs.covariance[has_prompt].sum(axis=0)
            slopes += beliefs.slope_by_mean[has_prompt].sum(axis=0)
            prompts += len(deviations)
        if not found:
            return
        rows = self._rows.take(np.concatenate(found))
        lead, cavity, _ = self.held_out(rows, np.concatenate(leads), np.concatenate(variances))
        variance = cavity + self._noise_on(rows.oracle, rows.sheet)
        slope, curvature = np.empty((2, len(lead)))
        for oracle in np.unique(rows.oracle).tolist():
            own = rows.oracle == oracle
            verdicts = rows.score[own], lead[own], variance[own]
            if learning:
                self.scales[oracle].learn(*verdicts)
            slope[own], curvature[own] = self.scales[oracle].derivatives(*verdicts)

        sites = self._sites[:, rows.arrival]
        fresh = np.stack((curvature, slope + curvature * lead)) / (1 - curvature * cavity)
        self._sites[:, rows.arrival] = sites + np.where(sites[0], _DAMPING, 1) * (fresh - sites)
        # The variances wait until nearly all verdicts have sites. One without looks like noise.
        if learning and (sites[0] > 0).mean() > 0.99 and self.table.prompts:
            has_prompt = ~self.table.pooled[rows.sheet]
            noise_terms = [
                np.bincount(rows.oracle, term * has_prompt, len(self._noise_variance))
                for term in (slope**2, curvature)
            ]
            # The deviations are from a mean that is itself uncertain.
            with_mean, precision = slopes @ self.covariance, self._sheet_precision
            sheet_covariances += prompts * self.covariance - with_mean - with_mean.T
            observed = precision @ squared_deviations @ precision
            expected = prompts * precision - precision @ sheet_covariances @ precision
            self._learn_variances(np.stack((observed, expected)), np.array(noise_terms))

    def _learn_variances(self, terms: Floats, noise_terms: Floats) -> None:
        """Grow each variance where the verdicts pull harder than it explains (MacKay, 1992).

        Twice the gradient of the log marginal likelihood is an *observed* term less an *expected*
        one. For the sheets' covariance K, each prompt gives K⁻¹mm′K⁻¹ and K⁻¹ − K⁻¹SK⁻¹, where m
        and S are the posterior mean and covariance of its vector less the shared mean. For the
        noise, each verdict gives its log likelihood's squared slope and its curvature.

        `terms` and `noise_terms` each stack the observed sum on the expected one, along axis f.
        """
        size, sets = self.table.size, self.set_count
        oracles, items = self._oracle_covariance, self._item_covariance
        # Verdicts fix only the variances' ratios. So the observed terms are scaled until there is
        # no gradient for growing all the variances together.
        covariance = self._joint(oracles, items, self._lean_variance)
        totals = (terms * covariance).sum(axis=(1, 2)) + noise_terms @ self._noise_variance + 1e-9
        balance = np.array([totals[1] / totals[0], 1])
        terms = (terms * balance[:, None, None]).reshape(2, sets, size + 1, sets, size + 1)
        item_terms = np.einsum("fkilj,kl->fij", terms[:, :, :-1, :, :-1], oracles)
        oracle_terms = np.einsum("fkilj,ij->fkl", terms[:, :, :-1, :, :-1], items)
        lean_terms = np.einsum("fkk->fk", terms[:, :, -1, :, -1])

        independent = np.eye(size) * size / np.trace(inverse(items))
        imaginary = max(_IMAGINARY_PROMPTS, _PROMPTS_PER_ITEM * size - self.table.prompts)
        items = _updated_covariance(items, item_terms, independent, imaginary)
        # It is scaled so that the difference of two items has a variance of 2, on average.
        self._item_covariance = items * (size - 1) / (np.trace(items) - items.sum() / size)
        deviations = np.sqrt(np.diag(oracles))
        usual = np.outer(deviations, deviations) * _equally_correlated(
            sets, _FIRST_GUESS["agreement"]
        )
        oracles = _updated_covariance(oracles, oracle_terms, usual, 2)
        lean = _updated_variances(self._lean_variance, lean_terms, _FIRST_GUESS["lean"])
        noise_terms = noise_terms * balance[:, None]
        noise = _updated_variances(self._noise_variance, noise_terms, _FIRST_GUESS["noise"])

        # Each set's leads are brought back to a variance of 1.
        set_noise = np.bincount(self.set_of, noise) / np.bincount(self.set_of)
        total = 2 * np.diag(oracles) + lean + set_noise
        self._oracle_covariance = oracles / np.sqrt(np.outer(total, total)) + 1e-3 * np.eye(sets)
        self._lean_variance = lean / total
        self._noise_variance = np.maximum(noise / total[self.set_of], _LEAST_NOISE)

    def _joint(self, oracles: Floats, items: Floats, leans: Floats | float) -> Floats:
        """A matrix over the vector: oracles ⊗ items for the strengths, and a diagonal of leans."""
        matrix = np.zeros((self.set_count, self.table.size + 1) * 2)
        matrix[:, :-1, :, :-1] = oracles[:, None, :, None] * items[:, None]
        matrix[:, -1, :, -1] = leans * np.eye(self.set_count)
        return matrix.reshape(self.set_count * (self.table.size + 1), -1)

    def _by_set(self, matrices: Floats) -> Floats:
        shape = len(matrices), *(self.set_count, self.table.size + 1) * 2
        return np.asarray(np.einsum("pkikj->pkij", matrices.reshape(shape)))


def _equally_correlated(size: int, correlation: float) -> Floats:
    return np.asarray(correlation + (1 - correlation) * np.eye(size))


def _updated_variances(variances: Floats, terms: Floats, prior: float) -> Floats:
    """One bounded step on the log scale, with a weak pull towards the `prior`."""
    observed, expected = terms
    gradient = variances * (observed - expected) - _PRIOR_WEIGHT * np.log(variances / prior)
    step = gradient / (variances * expected / _OVER_RELAXATION + _PRIOR_WEIGHT)
    return np.asarray(variances * np.exp(np.clip(step, -0.7, 0.7)))


def _updated_covariance(covariance: Floats, terms: Floats, prior: Floats, count: float) -> Floats:
    """One bounded step, as if `count` imaginary vectors had been seen with the covariance `prior`.

    The step is taken in whitened coordinates, in which `covariance` is the identity. It is the
    gradient divided by the expected term, and no axis's variance may more than halve or double.
    """
    observed, expected = terms
    root, identity = np.linalg.cholesky(covariance), np.eye(len(covariance))
    whitened_prior = np.linalg.solve(root, np.linalg.solve(root, prior).T)
    gradient = root.T @ (observed - expected) @ root + count * (whitened_prior - identity)
    values, axes = np.linalg.eigh(root.T @ expected @ root + count * identity)
    scaling = axes / np.sqrt(values) @ axes.T
    steps, axes = np.linalg.eigh(scaling @ gradient @ scaling)
    axes = root @ axes
    return np.asarray(axes * np.clip(1 + steps, 0.5, 2) @ axes.T)
