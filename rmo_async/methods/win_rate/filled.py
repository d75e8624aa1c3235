"""The table with predictions in place of its unseen verdicts: the win rates, and their errors.

There are two errors. The unseen cells leave one about the full table, which more calls can shrink.
The choice of prompts leaves one about new prompts, which they cannot.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from rmo_async.methods.win_rate.calibration import calibrate, features, laplacian
from rmo_async.methods.win_rate.grades import KnownGrades
from rmo_async.methods.win_rate.model import Beliefs, Model
from rmo_async.methods.win_rate.scale import Prediction
from rmo_async.methods.win_rate.table import NONE, Scope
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
        self.lead, self._lead_variance, self._pull = model.held_out(
            rows, self.lead, self._lead_variance
        )
        self._calibrate()

        wins = (self.won + self._guessed + self._corrections).sum(axis=0)
        weights = self.by_pair.sum(axis=0)
        wins += (weights - wins).T
        strengths = model.mean.reshape(model.views, -1)[model.view[scope.oracles.argmax()], :-1]
        self.head_to_head: Floats = np.where(
            weights + weights.T,
            np.clip(wins / scope.pair_weight, 0, 1),
            ndtr(strengths[:, None] - strengths),
        )
        self.win_rates: Floats = (self.head_to_head * scope.opponents).sum(1) * scope.pair_weight
        self.through_mean: Floats = self._by_mean @ model.covariance
        """The win rates' covariance with the model's shared mean."""
        self._unseen_spread = self.misfit * (self._local + laplacian(self._noise.sum(axis=0)))
        of_mean = self.misfit * self.through_mean @ self._by_mean.T
        self.error: Floats = self._unseen_spread + of_mean + self._faults
        """The covariance of the win rates about the full table's."""
        self.shared_error: Floats = np.diag(of_mean) / (np.diag(self.error) + 1e-300)
        """For each item, the share of that which comes from the shared mean."""

    def of(self, scope: Scope, model: Model | None = None) -> "FilledTable":
        """Another leaderboard, from the same verdicts."""
        return FilledTable(scope, model or self.model, self.rows, self.grades)

    @property
    def by_pair(self) -> Floats:
        """[oracle, left, right]: the weight of all cells."""
        return self.scope.totals

    def blocks(self) -> Iterator[Block]:
        if self._kept:
            return iter(self._kept)
        blocks = map(self._block, self.table.blocks(self.scope.sheets))
        if len(self.scope.sheets) * self.by_pair.size <= _MOST_KEPT_CELLS:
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
        self._corrections, self._faults = np.zeros_like(self.won), np.zeros((size, size))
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
                self._faults += faults
        self.misfit = float(np.average(misfits, weights=self.variance.sum(axis=(1, 2)) + 1e-300))
        moved = self._corrections.sum(axis=0)
        self.doubted_correction: Floats = ((moved.sum(axis=1) - moved.sum(axis=0)) / 2) ** 2
        """The variance that the check adds to each win rate: its correction may be off by half."""
        self._faults += _independent(self.doubted_correction)

    @cached_property
    def _parts(self) -> tuple[Floats, Floats]:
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
        parts, mass = self._parts
        return np.clip(self.win_rates + parts / np.where(mass, mass, np.nan), 0, 1)

    @cached_property
    def _observed(self) -> "_Observed":
        """An observation is a cluster, a prompt, or a vote that has neither."""
        table, sheets, (parts, mass) = self.table, self.scope.sheets, self._parts
        counted = np.flatnonzero(~np.isnan(self.rows.score) & np.isin(self.rows.sheet, sheets))
        rows, pull, weight = self.rows.take(counted), self._pull[counted], self.weight[counted]
        of_rows, pooled = table.observation[rows.sheet], table.pooled[rows.sheet]
        for row in np.flatnonzero(pooled & table.finite[rows.oracle]).tolist():
            view = table.views[rows.oracle[row]]
            case = view.cases(int(rows.left[row]), int(rows.right[row]))[rows.case[row]]
            of_rows[row] = table.observation_of(view, case)
        alone, listed = of_rows == NONE, ~table.pooled[sheets]
        names = np.append(table.observation[sheets[listed]], np.where(alone, -1 - counted, of_rows))
        distinct, numbers = np.unique(names, return_inverse=True)
        of_sheets, of_rows = np.split(numbers, [listed.sum()])
        shape, sides = (len(distinct), table.size), np.stack((rows.left, rows.right))

        def by_observation(of_listed: Floats, of_pooled: Floats) -> Floats:
            sums = sums_at(of_rows * table.size + sides, of_pooled * pooled, shape)
            np.add.at(sums, of_sheets, of_listed[listed])
            return sums

        excess = weight * table.finite[rows.oracle] * (rows.score - self.head_to_head[*sides])
        own = by_observation(parts, np.stack((excess, -excess)))
        # A pooled verdict stands for an equal share of its item's pooled cells.
        verdicts = np.bincount(sides.ravel(), np.tile(weight > 0, 2), table.size)
        in_pool = np.bincount(sides.ravel(), np.tile(pooled & (weight > 0), 2), table.size)
        masses = by_observation(
            mass, (mass[~listed].sum(0) / np.maximum(in_pool, 1))[sides] * (weight > 0)
        )
        effective = masses.sum(axis=0) ** 2 / np.maximum((masses**2).sum(axis=0), 1e-300)

        # A verdict also moves the shared mean, and with it the predictions on all other prompts.
        places = np.tile(of_rows, 3), self.model.places(rows).ravel()
        pulls = csr_array(
            (np.outer((1, -1, 1), pull).ravel(), places), (len(distinct), len(self.model.mean))
        )
        influence = own + pulls @ self.through_mean.T
        return _Observed(
            own.T @ own,
            np.cov(influence.T, ddof=0) * len(influence) if len(influence) else own.T @ own,
            np.minimum(effective, verdicts),
            None if alone.any() else len(distinct),
        )

    @property
    def observations(self) -> Floats:
        """How many each item has. Unequal ones count as fewer."""
        return self._observed.counts

    @property
    def prompts(self) -> int | None:
        """The number of observations, unless some are votes with no prompt."""
        return self._observed.prompts

    @cached_property
    def sampling(self) -> Floats:
        """The covariance of the full table's win rates over samples of prompts."""
        return self._unbiased(self._observed.spread + self._unseen_spread)

    @cached_property
    def covariances(self) -> tuple[Floats, Floats]:
        """Two estimates of the covariance about the win rates on all prompts. The first is the
        sandwich, which holds under a wrong model. The second is steadier with few verdicts."""
        return self._unbiased(self._observed.sandwich) + self._faults, self.sampling + self.error

    def _unbiased(self, covariance: Floats) -> Floats:
        # A verdict pulls its pair's mean towards itself, which hides variance where it has few.
        cells = self.by_pair.sum(axis=0) / np.maximum(self.scope.counts, 1)
        hidden = laplacian(cells**3 * self.scope.counts / self.scope.pair_weight / 4)
        factor = np.sqrt(1 + 1 / np.maximum(self.observations - 1, 1))
        return np.asarray(covariance * np.outer(factor, factor) + hidden)

    def slack(self) -> tuple[Floats, Floats]:
        """How far each win rate would fall if its failed and missing verdicts were all losses, and
        how far it would rise if they were wins. Unasked cells fail as often as asked ones."""
        size, rows, counted = self.table.size, self.rows, self.weight > 0
        doubted = (np.isnan(rows.score) | rows.retried) * counted
        score = np.where(np.isnan(rows.score), self.held_out.mean, rows.score)
        slots, shape = rows.oracle * size + np.stack((rows.left, rows.right)), self.won.shape[:2]
        asked = sums_at(slots, np.stack((counted, counted)), shape)
        unasked = self.unasked.sum(axis=1) + self.unasked.sum(axis=2)
        weight = (
            self.weight * self.table.finite[rows.oracle]
            + (unasked / np.maximum(asked, 1)).ravel()[slots]
        )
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
        return np.asarray(totals / np.where(self.by_pair, self.by_pair, np.nan))


class _Observed(NamedTuple):
    spread: Floats
    """Of what the observations add to the win rates, with predictions for their unseen cells."""
    sandwich: Floats
    """The same, with what they add through the fit."""
    counts: Floats
    prompts: int | None


def _weighted(weights: Floats, values: Floats) -> Floats:
    return np.asarray(np.einsum("pkij,pkij->kij", weights, values))


def _independent(variances: Floats) -> Floats:
    """Errors of these variances, where what one item gains the others lose."""
    size = len(variances)
    return (
        np.asarray(np.diag(variances))
        if size > 2
        else laplacian(np.full((2, 2), variances.mean() / 2))
    )
