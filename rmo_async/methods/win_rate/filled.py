"""The table with predictions in place of its unseen verdicts: the win rates, and their errors.

There are two errors. The unseen cells leave one about the full table, which more calls can shrink.
The choice of prompts leaves another, which they cannot: that is in `sample`.

A cell is *unseen* if it has no verdict, and *unasked* if it has not failed either.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rmo_async.methods.win_rate.calibration import FEATURE_COUNT, calibrate, features
from rmo_async.methods.win_rate.grades import KnownGrades
from rmo_async.methods.win_rate.model import Beliefs, Model
from rmo_async.methods.win_rate.sample import Sample, sample_of
from rmo_async.methods.win_rate.scale import Prediction
from rmo_async.methods.win_rate.scope import Scope
from rmo_async.methods.win_rate.verdicts import Rows
from rmo_async.stats.arrays import Floats, Ints, Mask, laplacian, sums_at

_MOST_SLOTS_KEPT = 2**20
"""The blocks past this are made again for each pass, to save memory."""


class Block(NamedTuple):
    """Some sheets' slots. The arrays of floats are [sheet, oracle, left, right]."""

    sheets: Ints
    counts: Floats
    """How many cells the slot holds."""
    weight: Floats
    """The weight of each of those, in the win rates of its two items."""
    unseen: Floats
    unasked: Floats
    won: Floats
    """The sum of the left item's scores."""
    lead: Floats
    lead_variance: Floats
    prediction: Prediction
    beliefs: Beliefs
    rows: Ints
    """The rows that lie on these sheets."""
    row_slots: tuple[Ints, ...]
    """Each of those rows' index into the arrays."""

    @property
    def noise(self) -> Floats:
        """The part of a verdict's variance that its answers' strengths would not explain."""
        _, variance, slope = self.prediction
        # The linear term can overshoot, so a tenth of the variance is always left as noise.
        return np.asarray(np.maximum(variance - slope**2 * self.lead_variance, variance / 10))


class FilledTable:
    def __init__(self, scope: Scope, model: Model, rows: Rows, grades: KnownGrades) -> None:
        self.scope, self.model, self.rows, self.grades = scope, model, rows, grades
        self.table = scope.table
        self._kept: dict[int, Block] = {}
        self._sum_blocks()
        self._calibrate()
        self._estimate_win_rates()

    def for_scope(self, scope: Scope, model: Model | None = None) -> "FilledTable":
        """Another leaderboard, from the same verdicts."""
        return FilledTable(scope, model or self.model, self.rows, self.grades)

    def blocks(self) -> Iterator[Block]:
        for number, sheets in enumerate(self.table.blocks(self.scope.sheets)):
            block = self._kept.get(number) or self._block(sheets)
            if (len(self._kept) + 1) * block.counts.size <= _MOST_SLOTS_KEPT:
                self._kept[number] = block
            yield block

    def _block(self, sheets: Ints) -> Block:
        table, model = self.table, self.model
        counts, weight = self.scope.cells(sheets)
        found, places = self.rows.on(sheets)
        rows = self.rows.take(found)
        row_slots = places, rows.oracle, rows.left, rows.right
        flat, finite = np.ravel_multi_index(row_slots, counts.shape), table.finite[rows.oracle]
        seen, failed, won = (
            sums_at(flat, values * finite, counts.shape)
            for values in (~rows.failed, rows.failed, np.nan_to_num(rows.score))
        )
        self.grades.write(sheets, counts, seen, won)
        beliefs = model.beliefs(sheets)
        lead, variance = model.leads(beliefs)
        by_oracle = (
            model.predict(oracle, sheets[:, None, None], lead[:, oracle], variance[:, oracle])
            for oracle in range(len(table.views))
        )
        prediction = Prediction(*(np.stack(part, axis=1) for part in zip(*by_oracle, strict=True)))
        unseen = counts - seen
        unasked = np.maximum(unseen - failed, 0)
        by_slot = counts, weight, unseen, unasked, won, lead, variance, prediction
        return Block(sheets, *by_slot, beliefs, found, row_slots)

    def _sum_blocks(self) -> None:
        """The one pass over all the slots."""
        size, oracles = self.table.size, len(self.table.views)
        # Weighted sums over the cells, by [oracle, left, right].
        self.won, self.unseen, self.unasked = np.zeros((3, oracles, size, size))
        self._predicted_unseen, self.predicted_unasked = np.zeros((2, oracles, size, size))
        # The next three are sums over the unasked cells only.
        self.variance, self._noise = np.zeros((2, oracles, size, size))
        self._features = np.zeros((FEATURE_COUNT, oracles, size, size))
        self._covariance_given_mean = np.zeros((size, size))
        self._slope_by_mean = np.zeros((size, len(self.model.mean)))
        self._net_scores = np.zeros((self.table.sheet_count, size))
        """[sheet, item]: its weighted wins when shown left, less its losses when shown right."""
        self.row_weight, lead, lead_variance = np.zeros((3, self.rows.size))

        for block in self.blocks():
            mean, variance, _ = block.prediction
            unseen, unasked = block.weight * block.unseen, block.weight * block.unasked
            won = block.weight * block.won
            self.won += won.sum(axis=0)
            self.unseen += unseen.sum(axis=0)
            self.unasked += unasked.sum(axis=0)
            self._predicted_unseen += _weighted(unseen, mean)
            self.predicted_unasked += _weighted(unasked, mean)
            self.variance += _weighted(unasked, variance)
            finite = self.table.finite[:, None, None]
            self._noise += _weighted(unasked * block.weight, block.noise) * finite
            self._features += [
                _weighted(unasked, x) for x in features(block.prediction, block.lead)
            ]
            scores = (won + unseen * mean).sum(axis=1)
            self._net_scores[block.sheets] = scores.sum(axis=2) - scores.sum(axis=1)

            slopes, beliefs = self.slopes(block), block.beliefs
            over_sheets = [0, 2], [0, 2]
            self._covariance_given_mean += np.tensordot(
                slopes @ beliefs.covariance_given_mean, slopes, over_sheets
            )
            self._slope_by_mean += (slopes @ beliefs.slope_by_mean).sum(axis=0)
            self.row_weight[block.rows] = block.weight[block.row_slots]
            lead[block.rows] = block.lead[block.row_slots]
            lead_variance[block.rows] = block.lead_variance[block.row_slots]

        self.counted: Mask = (self.row_weight > 0) & ~self.rows.failed
        """The rows whose verdicts are a part of this leaderboard."""
        self._held_out_lead, self._held_out_variance, self.pull = self.model.held_out(
            self.rows, lead, lead_variance
        )

    def slopes(self, block: Block) -> Floats:
        """[sheet, item, vector]: how the win rates move with each sheet's strengths."""
        sums = self.model.outer_sums(block.weight * block.unasked * block.prediction.slope)
        return sums[:, :, :-1].swapaxes(1, 2).reshape(len(sums), self.table.size, -1)

    def _calibrate(self) -> None:
        """Compare each oracle's verdicts with their predictions, and correct the unseen cells."""
        rows, size = self.rows, self.table.size
        self.held_out = Prediction(*np.zeros((3, rows.size)))
        """Each row's verdict as the other rows predict it: leave-one-out."""
        self._corrections = np.zeros_like(self.won)
        self.calibration_covariance = np.zeros((size, size))
        """What the corrections' uncertainty adds to the win rates' covariance."""
        misfits = np.ones(len(self.won))
        for oracle in np.flatnonzero(self.scope.weights).tolist():
            own = np.flatnonzero((rows.oracle == oracle) & (self.row_weight > 0))
            held_out = self.model.predict(
                oracle, rows.sheet[own], self._held_out_lead[own], self._held_out_variance[own]
            )
            for column, values in zip(self.held_out, held_out, strict=True):
                column[own] = values
            judged = own[self.counted[own]]
            if len(judged) and self.unasked[oracle].any():
                self._corrections[oracle], covariance, misfits[oracle] = calibrate(
                    rows.left[judged] * size + rows.right[judged],
                    rows.score[judged],
                    Prediction._make(column[judged] for column in self.held_out),
                    self._held_out_lead[judged],
                    self._features[:, oracle],
                )
                self.calibration_covariance += covariance
        self.misfit = float(np.average(misfits, weights=self.variance.sum(axis=(1, 2)) + 1e-300))
        """The squared residuals, over the variances that the model predicted."""

        # Half of the correction to a win rate counts as a further standard error. It is capped at
        # the error of using no model: each route's mean verdict, with a variance of 1 / verdicts.
        by_pair = self._corrections.sum(axis=0)
        by_item = by_pair.sum(axis=1) - by_pair.sum(axis=0)
        routes = (rows.oracle * size + rows.left) * size + rows.right
        verdicts = sums_at(routes, ~rows.failed, self.won.shape)
        cap = np.diag(laplacian((self.unasked**2 / (verdicts + 1e-3)).sum(axis=0)))
        self.correction_variance: Floats = np.minimum((by_item / 2) ** 2, cap)
        self.calibration_covariance += _independent(self.correction_variance)

    def _estimate_win_rates(self) -> None:
        scope, model = self.scope, self.model
        wins = (self.won + self._predicted_unseen + self._corrections).sum(axis=0)
        weights = scope.totals.sum(axis=0)
        wins += (weights - wins).T  # What each item wins when it is shown on the right.
        # A pair that has no cells gets the prediction for the oracle with the most weight.
        sets = model.mean.reshape(model.set_count, -1)
        strengths = sets[model.set_of[scope.weights.argmax()], :-1]
        self.head_to_head: Floats = np.where(
            weights + weights.T,
            np.clip(wins / scope.pair_weight, 0, 1),
            ndtr(strengths[:, None] - strengths),
        )
        self.win_rates: Floats = (self.head_to_head * scope.opponents).sum(1) * scope.pair_weight

        self.covariance_with_mean: Floats = self._slope_by_mean @ model.covariance
        """[item, vector]: the win rates' covariance with the model's shared mean."""
        noise = laplacian(self._noise.sum(axis=0))
        self.unseen_covariance = self.misfit * (self._covariance_given_mean + noise)
        """The covariance of what the unseen cells add, if the shared mean were known."""
        from_mean = self.misfit * self.covariance_with_mean @ self._slope_by_mean.T
        self.error_covariance = self.unseen_covariance + from_mean + self.calibration_covariance
        """The covariance of the win rates about those of the full table."""
        self.share_from_mean = np.diag(from_mean) / (np.diag(self.error_covariance) + 1e-300)
        """For each item, the share of its error variance that comes from the shared mean."""

    @cached_property
    def by_sheet(self) -> tuple[Floats, Floats]:
        """Two [sheet, item] arrays. The *deviations* are what a sheet adds to a win rate, beyond an
        average sheet with the same cells. The *weights* are the sheet's share in that win rate."""
        table, sheets = self.table, self.scope.sheets
        layouts, places = np.unique(table.layout[sheets], return_inverse=True)
        average, weight = np.zeros((2, len(layouts), table.size))
        for block in table.blocks(np.arange(len(layouts))):
            weights = np.multiply(*self.scope.cells(layouts[block])).sum(axis=1)
            scores = weights * self.head_to_head
            average[block] = scores.sum(axis=2) - scores.sum(axis=1)
            weight[block] = weights.sum(axis=2) + weights.sum(axis=1)
        return self._net_scores[sheets] - average[places], weight[places]

    def answer_scores(self) -> Floats:
        """[sheet, item]: each answer's win rate on its own prompt. NaN where it has no cell."""
        deviations, weights = self.by_sheet
        return np.clip(self.win_rates + deviations / np.where(weights, weights, np.nan), 0, 1)

    @cached_property
    def sample(self) -> Sample:
        return sample_of(self)

    def worst_shifts(self) -> tuple[Floats, Floats]:
        """How far each win rate would fall if its failed and missing verdicts were all losses, and
        how far it would rise if they were wins."""
        size, rows, has_weight = self.table.size, self.rows, self.row_weight > 0
        doubtful = (rows.failed | rows.retried) * has_weight
        score = np.where(rows.failed, self.held_out.mean, rows.score)
        # Unasked cells are taken to fail as often as asked ones. So for each oracle and item, the
        # unasked cells' weight is shared equally among the rows.
        places, shape = rows.oracle * size + rows.sides, self.won.shape[:2]
        asked = sums_at(places, np.stack((has_weight, has_weight)), shape)
        unasked = self.unasked.sum(axis=1) + self.unasked.sum(axis=2)
        stands_for = (unasked / np.maximum(asked, 1)).ravel()[places]
        weight = self.row_weight * self.table.finite[rows.oracle] + stands_for
        scores = np.stack((score, 1 - score))
        falls, rises = (
            sums_at(places, weight * doubtful * x, shape).sum(0) for x in (scores, 1 - scores)
        )
        missing = self.scope.missing * self.scope.pair_weight
        missing_wins = (missing * self.head_to_head).sum(axis=1)
        return falls + missing_wins, rises + missing.sum(axis=1) - missing_wins

    def mean_scores(self) -> Floats:
        """[oracle, left, right]: over all cells, judged or not. NaN where there are none."""
        totals = self.won + self._predicted_unseen + self._corrections
        return np.asarray(totals / np.where(self.scope.totals, self.scope.totals, np.nan))


def _weighted(weights: Floats, values: Floats) -> Floats:
    """Summed over the sheets."""
    return np.asarray(np.einsum("pkij,pkij->kij", weights, values))


def _independent(variances: Floats) -> Floats:
    """The covariance of independent errors. With only two items, what one gains the other loses."""
    if len(variances) == 2:
        return laplacian(np.full((2, 2), variances.mean() / 2))
    return np.diag(variances)
