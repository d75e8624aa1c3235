"""The table with predictions in place of its unseen verdicts: the win rates, and their errors.

There are two errors. The unseen cells leave one about the full table, which more calls can shrink.
The choice of prompts leaves another, which they cannot: that is in `sample`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rmo_async.methods.win_rate.calibration import calibrate, features, laplacian
from rmo_async.methods.win_rate.grades import KnownGrades
from rmo_async.methods.win_rate.model import Beliefs, Model
from rmo_async.methods.win_rate.sample import Sample, sample_of
from rmo_async.methods.win_rate.scale import Prediction
from rmo_async.methods.win_rate.table import Scope
from rmo_async.methods.win_rate.verdicts import Rows
from rmo_async.stats.arrays import Floats, Ints, sums_at

_MOST_KEPT_CELLS = 2**20


class Block(NamedTuple):
    """Some sheets' cells. The arrays are [sheet, oracle, left, right]."""

    sheets: Ints
    counts: Floats
    weight: Floats
    """One cell's, in either item's win rate."""
    unseen: Floats
    """How many cells have no verdict."""
    unasked: Floats
    """The same, less those that failed."""
    won: Floats
    """The sum of the verdicts."""
    lead: Floats
    lead_variance: Floats
    prediction: Prediction
    beliefs: Beliefs
    rows: Ints
    at: tuple[Ints, ...]
    """Where those rows lie in the arrays."""

    @property
    def noise(self) -> Floats:
        """The part of a verdict's variance that its answers' strengths would not explain."""
        _, variance, slope = self.prediction
        return np.asarray(np.maximum(variance - slope**2 * self.lead_variance, variance / 10))


class FilledTable:
    def __init__(self, scope: Scope, model: Model, rows: Rows, grades: KnownGrades) -> None:
        self.scope, self.model, self.rows, self.grades = scope, model, rows, grades
        self.table = table = scope.table
        size, oracles = table.size, len(table.views)
        self._kept: list[Block] = []

        self.unseen, self.unasked, self.won, self.predicted, self.variance, self._noise = np.zeros(
            (6, oracles, size, size)
        )
        """Weighted sums by [oracle, left, right]. `predicted` and `variance` are of `unasked`."""
        self._guessed = np.zeros((oracles, size, size))
        self._features = np.zeros((4, oracles, size, size))
        self._local = np.zeros((size, size))
        self._by_mean = np.zeros((size, len(model.mean)))
        self._totals = np.zeros((len(table.pooled), size))
        self.weight, self.lead, self._lead_variance = np.zeros((3, len(rows.number)))
        """Of each row."""
        for block in self.blocks():
            self._add(block)
        self.lead, self._lead_variance, self.pull = model.held_out(
            rows, self.lead, self._lead_variance
        )
        self._calibrate()

        wins = (self.won + self._guessed + self._corrections).sum(axis=0)
        weights = self.scope.totals.sum(axis=0)
        wins += (weights - wins).T
        strengths = model.mean.reshape(model.sets, -1)[model.set_of[scope.oracles.argmax()], :-1]
        self.head_to_head: Floats = np.where(
            weights + weights.T,
            np.clip(wins / scope.pair_weight, 0, 1),
            ndtr(strengths[:, None] - strengths),
        )
        self.win_rates: Floats = (self.head_to_head * scope.opponents).sum(1) * scope.pair_weight
        self.through_mean: Floats = self._by_mean @ model.covariance
        """The win rates' covariance with the model's shared mean."""
        self.unseen_spread = self.misfit * (self._local + laplacian(self._noise.sum(axis=0)))
        """The covariance of what the unseen cells add, if the shared mean were known."""
        of_mean = self.misfit * self.through_mean @ self._by_mean.T
        self.error: Floats = self.unseen_spread + of_mean + self.faults
        """The covariance of the win rates about the full table's."""
        self.shared_error: Floats = np.diag(of_mean) / (np.diag(self.error) + 1e-300)
        """For each item, the share of that which comes from the shared mean."""

    def of(self, scope: Scope, model: Model | None = None) -> "FilledTable":
        """Another leaderboard, from the same verdicts."""
        return FilledTable(scope, model or self.model, self.rows, self.grades)

    def blocks(self) -> Iterator[Block]:
        if self._kept:
            return iter(self._kept)
        blocks = map(self._block, self.table.blocks(self.scope.sheets))
        if len(self.scope.sheets) * self.scope.totals.size <= _MOST_KEPT_CELLS:
            self._kept = list(blocks)
            return iter(self._kept)
        return blocks

    def _block(self, sheets: Ints) -> Block:
        table, model = self.table, self.model
        counts, weight = self.scope.cells(sheets)
        found, places = self.rows.on(sheets)
        rows = self.rows.take(found)
        at = places, rows.oracle, rows.left, rows.right
        slots, failed = np.ravel_multi_index(at, counts.shape), np.isnan(rows.score)
        finite = table.finite[rows.oracle]
        seen, lost, won = (
            sums_at(slots, values * finite, counts.shape)
            for values in (~failed, failed, np.nan_to_num(rows.score))
        )
        self.grades.write(sheets, counts, seen, won)
        beliefs = model.beliefs(sheets)
        lead, variance = model.leads(beliefs)
        each = (
            model.predict(oracle, sheets[:, None, None], lead[:, oracle], variance[:, oracle])
            for oracle in range(len(table.views))
        )
        prediction = Prediction(*(np.stack(part, axis=1) for part in zip(*each, strict=True)))
        unseen = counts - seen
        unasked = np.maximum(unseen - lost, 0)
        return Block(
            sheets,
            counts,
            weight,
            unseen,
            unasked,
            won,
            lead,
            variance,
            prediction,
            beliefs,
            found,
            at,
        )

    def _add(self, block: Block) -> None:
        mean, variance, _ = block.prediction
        unseen, unasked = block.weight * block.unseen, block.weight * block.unasked
        won = block.weight * block.won
        self.unseen += unseen.sum(axis=0)
        self.unasked += unasked.sum(axis=0)
        self.won += won.sum(axis=0)
        self._guessed += _weighted(unseen, mean)
        self.predicted += _weighted(unasked, mean)
        self.variance += _weighted(unasked, variance)
        self._noise += (
            _weighted(unasked * block.weight, block.noise) * self.table.finite[:, None, None]
        )
        self._features += [_weighted(unasked, x) for x in features(block.prediction, block.lead)]
        scores = (won + unseen * mean).sum(axis=1)
        self._totals[block.sheets] = scores.sum(axis=2) - scores.sum(axis=1)

        slopes = self.slopes(block)
        self._local += np.tensordot(slopes @ block.beliefs.local, slopes, ([0, 2], [0, 2]))
        self._by_mean += (slopes @ block.beliefs.inherited).sum(axis=0)
        self.weight[block.rows] = block.weight[block.at]
        self.lead[block.rows] = block.lead[block.at]
        self._lead_variance[block.rows] = block.lead_variance[block.at]

    def slopes(self, block: Block) -> Floats:
        """[sheet, item, vector]: how the win rates move with each sheet's strengths."""
        sums = self.model.outer_sums(block.weight * block.unasked * block.prediction.slope)
        return sums[:, :, :-1].swapaxes(1, 2).reshape(len(sums), self.table.size, -1)

    def _calibrate(self) -> None:
        rows, size = self.rows, self.table.size
        self.held_out = Prediction(*np.zeros((3, len(rows.number))))
        """Each row's verdict, as the others predict it."""
        self._corrections, self.faults = np.zeros_like(self.won), np.zeros((size, size))
        """`faults` is the covariance that the check adds to the win rates."""
        misfits = np.ones(len(self.won))
        for oracle in np.flatnonzero(self.scope.oracles).tolist():
            own = np.flatnonzero((rows.oracle == oracle) & (self.weight > 0))
            held_out = self.model.predict(
                oracle, rows.sheet[own], self.lead[own], self._lead_variance[own]
            )
            for column, values in zip(self.held_out, held_out, strict=True):
                column[own] = values
            if len(own := own[~np.isnan(rows.score[own])]) and self.unasked[oracle].any():
                self._corrections[oracle], faults, misfits[oracle] = calibrate(
                    rows.left[own] * size + rows.right[own],
                    rows.score[own],
                    Prediction._make(column[own] for column in self.held_out),
                    self.lead[own],
                    self._features[:, oracle],
                )
                self.faults += faults
        self.misfit = float(np.average(misfits, weights=self.variance.sum(axis=(1, 2)) + 1e-300))
        moved = self._corrections.sum(axis=0)
        # A correction may be off by half, unless each pair has the verdicts to tell its own mean.
        slots = (rows.oracle * size + rows.left) * size + rows.right
        verdicts = sums_at(slots, ~np.isnan(rows.score), self.won.shape)
        most = np.diag(laplacian((self.unasked**2 / (verdicts + 1e-3)).sum(axis=0)))
        half = (moved.sum(axis=1) - moved.sum(axis=0)) / 2
        self.doubted_correction: Floats = np.minimum(half**2, most)
        self.faults += _independent(self.doubted_correction)

    @cached_property
    def parts(self) -> tuple[Floats, Floats]:
        """[sheet, item]: what a sheet adds to a win rate beyond an average one; and its weight."""
        table, sheets = self.table, self.scope.sheets
        layouts, places = np.unique(table.layout[sheets], return_inverse=True)
        usual, mass = np.zeros((2, len(layouts), table.size))
        for block in table.blocks(np.arange(len(layouts))):
            weights = np.multiply(*self.scope.cells(layouts[block])).sum(axis=1)
            scores = weights * self.head_to_head
            usual[block] = scores.sum(axis=2) - scores.sum(axis=1)
            mass[block] = weights.sum(axis=2) + weights.sum(axis=1)
        return self._totals[sheets] - usual[places], mass[places]

    def answer_scores(self) -> Floats:
        """[sheet, item]: each answer's win rate on its own prompt. NaN where it has no cell."""
        parts, mass = self.parts
        return np.clip(self.win_rates + parts / np.where(mass, mass, np.nan), 0, 1)

    @cached_property
    def sample(self) -> Sample:
        return sample_of(self)

    def slack(self) -> tuple[Floats, Floats]:
        """How far each win rate would fall if its failed and missing verdicts were all losses, and
        how far it would rise if they were wins. Unasked cells fail as often as asked ones."""
        size, rows, counted = self.table.size, self.rows, self.weight > 0
        doubted = (np.isnan(rows.score) | rows.retried) * counted
        score = np.where(np.isnan(rows.score), self.held_out.mean, rows.score)
        slots, shape = rows.oracle * size + np.stack((rows.left, rows.right)), self.won.shape[:2]
        asked = sums_at(slots, np.stack((counted, counted)), shape)
        unasked = self.unasked.sum(axis=1) + self.unasked.sum(axis=2)
        stands_for = (unasked / np.maximum(asked, 1)).ravel()[slots]
        weight = self.weight * self.table.finite[rows.oracle] + stands_for
        at_risk = np.stack((score, 1 - score))
        falls, rises = (
            sums_at(slots, weight * doubted * x, shape).sum(0) for x in (at_risk, 1 - at_risk)
        )
        missing = self.scope.missing * self.scope.pair_weight
        lost = (missing * self.head_to_head).sum(axis=1)
        return falls + lost, rises + missing.sum(axis=1) - lost

    def mean_scores(self) -> Floats:
        """[oracle, left, right]: over all cells, judged or not. NaN where there are none."""
        totals = self.won + self._guessed + self._corrections
        return np.asarray(totals / np.where(self.scope.totals, self.scope.totals, np.nan))


def _weighted(weights: Floats, values: Floats) -> Floats:
    return np.asarray(np.einsum("pkij,pkij->kij", weights, values))


def _independent(variances: Floats) -> Floats:
    """Errors of these variances. With only two items, what one gains the other loses."""
    if len(variances) == 2:
        return laplacian(np.full((2, 2), variances.mean() / 2))
    return np.diag(variances)
