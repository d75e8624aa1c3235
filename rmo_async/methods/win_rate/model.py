"""The model that predicts unseen verdicts, and its fit by expectation propagation (Minka, 2001).

On each prompt, each oracle sees a strength in each answer, and leans towards the first or the
second. Those numbers are one Gaussian vector. Its mean is shared by all prompts, and holds each
oracle's opinion of each model. Its covariance is how much the oracles agree, times how much the
models rise and fall together. A verdict is the left strength, less the right, plus the lean and
noise, read on the oracle's `Scale`. On a pooled sheet only the mean is left.

The fit replaces each verdict with a Gaussian *site*, and then solves exactly for all strengths and
means together, so effects that overlap cannot push each other about. The likelihood is log-concave
and surprises are capped, so every site is finite and positive, and the fit cannot diverge.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.scale import Prediction, Scale
from rmo_async.methods.win_rate.table import Table
from rmo_async.methods.win_rate.verdicts import Rows
from rmo_async.stats.arrays import Floats, Ints, inverse, sums_at

# A sheet's time grows with the cube of its vector, so past these the oracles with the fewest cells
# share one set of strengths.
_MOST_SETS, _LONGEST_VECTOR = 8, 1_300
_MOST_CACHED_ENTRIES = 2**22

_SWEEPS, _SWEEPS_FROM_NOTHING = 3, 10
_DAMPING = 0.7

# Leads are in units of their own standard deviation on a prompt. These are vague priors.
_MEAN_VARIANCE, _TASTE_VARIANCE, _TASK_VARIANCE = 2.0, 0.1, 0.5
_FIRST_GUESS = {"strength": 0.3, "lean": 0.03, "noise": 0.37, "agreement": 0.6}
_LEAST_NOISE = 0.005
_PRIOR_PROMPTS, _PROMPTS_FOR_A_MODEL = 15, 6
"""Models are taken to be unrelated, as if on enough prompts to make up this many for each model.
With fewer, a large field's correlations would fit the noise. Tuned on the random worlds."""
_PRIOR_WEIGHT, _GAIN = 1.0, 2.5
"""In the steps that fit the noise and the leans. Plain MacKay steps take many more sweeps."""

SIGNS = np.array([1.0, -1.0, 1.0])
"""How the left strength, the right strength and the lean count in a lead."""


class Beliefs(NamedTuple):
    """About the vectors of a block of sheets."""

    mean: Floats
    covariance: Floats
    local: Floats
    """The covariance that would be left if the shared mean were known."""
    inherited: Floats
    """How the vector's mean moves with the shared mean."""


class _Block(NamedTuple):
    local: Floats
    inherited: Floats
    evidence: Floats
    pooled_precision: Floats
    """The sum of the pooled sheets' sites."""


class Model:
    def __init__(self, table: Table) -> None:
        self.table, size, oracles = table, table.size, len(table.views)
        self.sets = min(oracles, _MOST_SETS, max(_LONGEST_VECTOR // (size + 1), 2))
        by_cells = np.argsort(np.argsort(-table.cells, kind="stable"))
        self.set_of = np.minimum(by_cells, self.sets - 1)
        """Which set of strengths each oracle sees."""
        self.scales = [Scale() for _ in table.views]
        self._noise = np.full(oracles, _FIRST_GUESS["noise"])
        self._lean = np.full(self.sets, _FIRST_GUESS["lean"])
        self._of_oracles = _FIRST_GUESS["strength"] * _alike(self.sets, _FIRST_GUESS["agreement"])
        self._of_models = np.eye(size)

        opinions = _MEAN_VARIANCE + _TASTE_VARIANCE * np.eye(self.sets)
        self._prior_mean = np.zeros(self.sets * (size + 1))
        self._prior_precision = inverse(self._joint(opinions, np.eye(size), _TASK_VARIANCE))
        self._sites = np.zeros((2, 0))
        """For each row by its number: a precision, and a mean times that precision."""
        self._fitted = 0
        self._blocks: dict[bytes, _Block] = {}

    def fit(self, rows: Rows, sheets: Ints | None = None) -> None:
        """Move on from the last fit. With `sheets`, only the shared mean is fitted, to those."""
        self._sites = np.pad(self._sites, ((0, 0), (0, len(rows.number) - self._sites.shape[1])))
        self._rows = rows = rows.take(~np.isnan(rows.score))
        new = 1 - self._fitted / max(len(rows.number), 1)
        self._fitted = len(rows.number)
        self._sheets = np.arange(len(self.table.pooled)) if sheets is None else sheets
        self._solve()
        # A table that is all judged has nothing to predict.
        predicts = 0 < self._fitted < self.table.cells.sum()
        for _ in range((_SWEEPS + round(new * _SWEEPS_FROM_NOTHING)) * predicts):
            self._sweep(learning=sheets is None)
            self._solve()

    def for_task(self, rows: Rows, sheets: Ints) -> "Model":
        """The same model, with a mean of these sheets' own."""
        model = copy(self)
        model._prior_mean = self.mean
        model._prior_precision = np.eye(len(self.mean)) / _TASK_VARIANCE
        model.fit(rows, sheets)
        return model

    def beliefs(self, sheets: Ints) -> Beliefs:
        local, inherited, evidence, _ = self._block(sheets)
        mean = inherited @ self.mean + np.einsum("pij,pj->pi", local, evidence)
        shared = inherited @ self.covariance @ inherited.swapaxes(1, 2)
        return Beliefs(mean, local + shared, local, inherited)

    def leads(self, beliefs: Beliefs) -> tuple[Floats, Floats]:
        """[sheet, oracle, left, right]: the mean and variance of the left answer's lead."""
        mean = beliefs.mean.reshape(len(beliefs.mean), self.sets, -1)[:, self.set_of]
        lead = (mean[..., :-1] + mean[..., -1:])[..., None] - mean[..., None, :-1]
        return lead, self.of_leads(beliefs.covariance)

    def of_leads(self, matrices: Floats) -> Floats:
        """Each cell's d'Md, where d picks its lead out of the sheet's vector."""
        own = self._by_set(matrices)[:, self.set_of]
        diagonal, lean = np.einsum("pkii->pki", own), own[:, :, -1, :-1]
        as_left = diagonal[..., :-1] + 2 * lean + diagonal[..., -1:]
        as_right = diagonal[..., :-1] - 2 * lean
        return np.asarray(as_left[..., None] + as_right[..., None, :] - 2 * own[..., :-1, :-1])

    def outer_sums(self, weights: Floats) -> Floats:
        """[sheet, set]: the sum of weight times dd', from weights[sheet, oracle, left, right]."""
        by_set = np.einsum("vk,pkij->pvij", np.arange(self.sets)[:, None] == self.set_of, weights)
        as_left, as_right = by_set.sum(axis=3), by_set.sum(axis=2)
        sums = np.empty((*by_set.shape[:2], self.table.size + 1, self.table.size + 1))
        sums[..., :-1, :-1] = -(by_set + by_set.swapaxes(2, 3))
        sums[..., -1, :-1] = sums[..., :-1, -1] = as_left - as_right
        diagonal = np.einsum("pvii->pvi", sums)
        diagonal[..., :-1], diagonal[..., -1] = as_left + as_right, as_left.sum(axis=2)
        return sums

    def places(self, rows: Rows) -> Ints:
        """Where each row's left strength, right strength and lean lie in the vector."""
        start = self.set_of[rows.oracle] * (self.table.size + 1)
        return np.stack((start + rows.left, start + rows.right, start + self.table.size))

    def predict(self, oracle: int, sheets: Ints, lead: Floats, variance: Floats) -> Prediction:
        """`sheets` is shaped to go with the leads."""
        return self.scales[oracle].predict(lead, variance + self._noise_on(oracle, sheets))

    def held_out(self, rows: Rows, lead: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
        """The rows' leads as the other verdicts predict them; and each one's pull on the fit."""
        precision, evidence = self._sites[:, rows.number]
        others = variance / np.maximum(1 - precision * variance, 1e-6)
        pull = evidence - precision * lead
        return lead - others * pull, others, pull

    def _noise_on(self, oracle: int | Ints, sheets: Ints) -> Floats:
        # With no prompt to go by, the answers' own strengths are noise too.
        return np.where(self.table.pooled[sheets], 1.0, self._noise[oracle])

    def _judged_blocks(self) -> Iterator[Ints]:
        judged = np.zeros(len(self.table.pooled), bool)
        judged[self._rows.sheet] = True
        return (one for one in self.table.blocks(self._sheets) if judged[one].any())

    def _block(self, sheets: Ints) -> _Block:
        """The sheets' sites combined with their prior. Small tables keep these between passes."""
        if block := self._blocks.get(sheets.tobytes()):
            return block
        found, sheet = self._rows.on(sheets)
        rows, count, length = self._rows.take(found), len(sheets), len(self._prior_mean)
        places, (precision, evidence) = self.places(rows), self._sites[:, rows.number]
        entries = (sheet * length + places)[:, None] * length + places
        products = (SIGNS[:, None] * SIGNS)[..., None] * precision
        precision = sums_at(entries, products, (count, length, length))
        evidence = sums_at(sheet * length + places, SIGNS[:, None] * evidence, (count, length))
        local = inverse(self._sheet_precision + precision)
        inherited, pooled = local @ self._sheet_precision, self.table.pooled[sheets]
        local[pooled], inherited[pooled] = 0, np.eye(length)
        block = _Block(local, inherited, evidence, precision[pooled].sum(axis=0))
        if len(self._sheets) * length**2 <= _MOST_CACHED_ENTRIES:
            self._blocks[sheets.tobytes()] = block
        return block

    def _solve(self) -> None:
        """The shared mean, with every sheet's own strengths integrated out."""
        self._blocks = {}
        self._sheet_precision = self._joint(
            inverse(self._of_oracles), inverse(self._of_models), 1 / self._lean
        )
        precision, pull = self._prior_precision.copy(), self._prior_precision @ self._prior_mean
        identity, fixed = np.eye(len(pull)), np.zeros_like(precision)
        for sheets in self._judged_blocks():
            block = self._block(sheets)
            fixed += len(sheets) * identity - block.inherited.sum(axis=0)
            precision += block.pooled_precision
            pull += np.einsum("pji,pj->i", block.inherited, block.evidence)
        # A sheet tells of the mean as far as its verdicts have fixed its own strengths.
        precision += self._sheet_precision @ fixed
        self.covariance: Floats = inverse(precision)
        self.mean: Floats = self.covariance @ pull

    def _sweep(self, *, learning: bool) -> None:
        """Move each site towards its verdict's likelihood, given all the other verdicts."""
        found, leads, variances = [], [], []
        # Sums over the prompts: of their deviations' squares, covariances and `inherited`.
        (squares, spread, inherited), prompts = np.zeros((3, *self.covariance.shape)), 0
        for sheets in self._judged_blocks():
            beliefs, (here, sheet) = self.beliefs(sheets), self._rows.on(sheets)
            places = self.places(self._rows.take(here))
            found.append(here)
            leads.append(SIGNS @ beliefs.mean[sheet, places])
            covariances = beliefs.covariance[sheet, places[:, None], places]
            variances.append(np.einsum("i,ijr,j->r", SIGNS, covariances, SIGNS))
            listed = ~self.table.pooled[sheets]
            deviations = (beliefs.mean - self.mean)[listed]
            squares += deviations.T @ deviations
            spread += beliefs.covariance[listed].sum(axis=0)
            inherited += beliefs.inherited[listed].sum(axis=0)
            prompts += len(deviations)
        if not found:
            return
        rows = self._rows.take(np.concatenate(found))
        lead, others, _ = self.held_out(rows, np.concatenate(leads), np.concatenate(variances))
        variance = others + self._noise_on(rows.oracle, rows.sheet)
        slope, curvature = np.empty((2, len(lead)))
        for oracle in np.unique(rows.oracle).tolist():
            own = rows.oracle == oracle
            verdicts = rows.score[own], lead[own], variance[own]
            if learning:
                self.scales[oracle].learn(*verdicts)
            slope[own], curvature[own] = self.scales[oracle].derivatives(*verdicts)

        sites = self._sites[:, rows.number]
        fresh = np.stack((curvature, slope + curvature * lead)) / (1 - curvature * others)
        self._sites[:, rows.number] = sites + np.where(sites[0], _DAMPING, 1) * (fresh - sites)
        # A new verdict has no site yet, and would look like pure noise.
        if learning and (sites[0] > 0).mean() > 0.99 and self.table.prompts:
            counted = ~self.table.pooled[rows.sheet]
            of_noise = [
                np.bincount(rows.oracle, x * counted, len(self._noise))
                for x in (slope**2, curvature)
            ]
            with_mean, prior = inherited @ self.covariance, self._sheet_precision
            spread += prompts * self.covariance - with_mean - with_mean.T
            pulls = np.stack((prior @ squares @ prior, prompts * prior - prior @ spread @ prior))
            self._learn_variances(pulls, np.array(of_noise))

    def _learn_variances(self, pulls: Floats, of_noise: Floats) -> None:
        """Grow each variance where the verdicts pull harder than it explains (MacKay, 1992).

        Each argument has the squared pulls that were found, and then those that were expected.
        """
        size, sets = self.table.size, self.sets
        # Verdicts fix only the variances' ratios, so an excess in all of them is dropped.
        covariance = self._joint(self._of_oracles, self._of_models, self._lean)
        found, expected = (pulls * covariance).sum(axis=(1, 2)) + of_noise @ self._noise + 1e-9
        shared = np.array([expected / found, 1])
        pulls = (pulls * shared[:, None, None]).reshape(2, sets, size + 1, sets, size + 1)
        strengths, leans = pulls[:, :, :-1, :, :-1], np.einsum("fvv->fv", pulls[:, :, -1, :, -1])
        of_models = np.einsum("fkilj,kl->fij", strengths, self._of_oracles)
        of_oracles = np.einsum("fkilj,ij->fkl", strengths, self._of_models)

        unrelated = np.eye(size) * size / np.trace(inverse(self._of_models))
        prompts = max(_PRIOR_PROMPTS, _PROMPTS_FOR_A_MODEL * size - self.table.prompts)
        models = _updated_covariance(self._of_models, of_models, unrelated, prompts)
        self._of_models = models * (size - 1) / (np.trace(models) - models.sum() / size)
        spreads = np.sqrt(np.diag(self._of_oracles))
        usual = np.outer(spreads, spreads) * _alike(sets, _FIRST_GUESS["agreement"])
        self._of_oracles = _updated_covariance(self._of_oracles, of_oracles, usual, 2)
        self._lean = _updated_variances(self._lean, leans, _FIRST_GUESS["lean"])
        self._noise = _updated_variances(
            self._noise, of_noise * shared[:, None], _FIRST_GUESS["noise"]
        )

        # Each set's leads are brought back to a variance of 1.
        noise = np.bincount(self.set_of, self._noise) / np.bincount(self.set_of)
        total = 2 * np.diag(self._of_oracles) + self._lean + noise
        self._of_oracles = self._of_oracles / np.sqrt(np.outer(total, total)) + 1e-3 * np.eye(sets)
        self._lean = self._lean / total
        self._noise = np.maximum(self._noise / total[self.set_of], _LEAST_NOISE)

    def _joint(self, of_oracles: Floats, of_models: Floats, leans: Floats | float) -> Floats:
        matrix = np.zeros((self.sets, self.table.size + 1) * 2)
        matrix[:, :-1, :, :-1] = of_oracles[:, None, :, None] * of_models[:, None]
        matrix[:, -1, :, -1] = leans * np.eye(self.sets)
        return matrix.reshape(self.sets * (self.table.size + 1), -1)

    def _by_set(self, matrices: Floats) -> Floats:
        shape = len(matrices), *(self.sets, self.table.size + 1) * 2
        return np.asarray(np.einsum("pvivj->pvij", matrices.reshape(shape)))


def _alike(size: int, correlation: float) -> Floats:
    return np.asarray(correlation + (1 - correlation) * np.eye(size))


def _updated_variances(variances: Floats, pulls: Floats, prior: float) -> Floats:
    """One bounded step on the log scale, with a weak pull towards the `prior`."""
    found, expected = pulls
    pull = variances * (found - expected) - _PRIOR_WEIGHT * np.log(variances / prior)
    step = pull / (variances * expected / _GAIN + _PRIOR_WEIGHT)
    return np.asarray(variances * np.exp(np.clip(step, -0.7, 0.7)))


def _updated_covariance(covariance: Floats, pulls: Floats, prior: Floats, draws: float) -> Floats:
    """One bounded step, as if `draws` more had been seen exactly, with the covariance `prior`."""
    found, expected = pulls
    root, identity = np.linalg.cholesky(covariance), np.eye(len(covariance))
    whitened = np.linalg.solve(root, np.linalg.solve(root, prior).T)
    excess = root.T @ (found - expected) @ root + draws * (whitened - identity)
    values, axes = np.linalg.eigh(root.T @ expected @ root + draws * identity)
    scaling = axes / np.sqrt(values) @ axes.T
    steps, axes = np.linalg.eigh(scaling @ excess @ scaling)
    axes = root @ axes
    return np.asarray(axes * np.clip(1 + steps, 0.5, 2) @ axes.T)
