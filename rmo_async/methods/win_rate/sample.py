"""The prompts as a sample: how the win rates would vary over other samples like it.

An *observation* is a cluster, a prompt, or a vote that has neither. See docs/proofs/new-prompts.md.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.model import SIGNS
from rmo_async.methods.win_rate.table import NONE
from rmo_async.stats.arrays import Floats, Mask, laplacian, sums_at

if TYPE_CHECKING:
    from rmo_async.methods.win_rate.filled import FilledTable

_OVERFIT = 3
"""Variances are multiplied by 1 + this × the model's parameters per verdict × the share of the
variance that comes from predictions. It was tuned on items of equal strength, in runs that a budget
cut short."""


class Sample(NamedTuple):
    observations: int | None
    """How many have a verdict. None if some are votes with no prompt."""
    effective_counts: Floats
    """Each item's effective number of observations. Those of unequal weight count as fewer."""
    full_table_covariance: Floats
    """The covariance that the full table's win rates would have."""
    covariances: tuple[Floats, Floats]
    """Two estimates of our own win rates' covariance. The first is the sandwich, which holds under
    a wrong model. The second is the model's, which is steadier with few verdicts."""
    influence: Floats
    """[observation, item]: how far each observation moves each win rate."""


def sample_of(filled: "FilledTable") -> Sample:
    table, scope, observations = filled.table, filled.scope, _Observations(filled)
    rows, weight = observations.rows, filled.row_weight[observations.row_indexes]

    # An observation moves the win rates through its own cells.
    surprise = weight * table.finite[rows.oracle] * (rows.score - filled.head_to_head[*rows.sides])
    deviations, _ = filled.by_sheet
    direct = observations.sums(deviations, np.stack((surprise, -surprise)))
    # Its verdicts also move the shared mean, and with it the predictions on all other prompts.
    pulls = csr_array(
        (
            np.outer(SIGNS, filled.pull[observations.row_indexes]).ravel(),
            (np.tile(observations.of_rows, len(SIGNS)), filled.model.places(rows).ravel()),
        ),
        (observations.count, len(filled.model.mean)),
    )
    influence = direct + pulls @ filled.covariance_with_mean.T
    influence -= influence.sum(axis=0) / max(len(influence), 1)

    # Deviations are taken from a pair's own mean, so they are too small where it has few cells.
    # The share of a cell's variance that is lost is its leverage, weight / pair_weight. That
    # variance is at most weight² / 4, so each cell adds back leverage × weight² / 4.
    cell_weight = scope.totals.sum(axis=0) / np.maximum(scope.counts, 1)
    hidden = laplacian(cell_weight**3 * scope.counts / scope.pair_weight / 4)
    effective_counts = observations.effective_counts()
    bessel = np.sqrt(1 + 1 / np.maximum(effective_counts - 1, 1))
    full_table, sandwich = (
        covariance * np.outer(bessel, bessel) + hidden
        for covariance in (direct.T @ direct + filled.unseen_covariance, influence.T @ influence)
    )
    sandwich += filled.calibration_covariance
    modelled = full_table + filled.error_covariance

    # Both are too small while the model has few verdicts for its parameters.
    share_predicted = np.trace(filled.error_covariance) / max(np.trace(modelled), 1e-300)
    parameters = table.size + 3
    overfit = 1 + _OVERFIT * share_predicted * parameters / max((weight > 0).sum(), parameters)
    judged = None if observations.any_lone_vote else int(observations.judged.any(axis=1).sum())
    covariances = sandwich * overfit, modelled * overfit
    return Sample(judged, effective_counts, full_table, covariances, influence)


class _Observations:
    """Which observation each prompt's sheet belongs to, and each verdict."""

    def __init__(self, filled: "FilledTable") -> None:
        table, sheets = filled.table, filled.scope.sheets
        self._size = table.size
        _, self._sheet_weights = filled.by_sheet
        self.row_indexes = np.flatnonzero(~filled.rows.failed & np.isin(filled.rows.sheet, sheets))
        self.rows = rows = filled.rows.take(self.row_indexes)
        self._is_prompt, self._on_pooled = ~table.pooled[sheets], table.pooled[rows.sheet]

        # A pooled sheet doesn't know its cells' prompts, so those are looked up one by one.
        ids = table.observation[rows.sheet]
        for row in np.flatnonzero(self._on_pooled & table.finite[rows.oracle]).tolist():
            view = table.views[rows.oracle[row]]
            case = view.cases(int(rows.left[row]), int(rows.right[row]))[rows.case[row]]
            ids[row] = table.observation_of(view, case)
        # A vote with no prompt gets a negative id of its own.
        self.any_lone_vote = bool((ids == NONE).any())
        ids = np.where(ids == NONE, -1 - self.row_indexes, ids)

        of_prompts = table.observation[sheets[self._is_prompt]]
        distinct, indexes = np.unique(np.append(of_prompts, ids), return_inverse=True)
        self.count = len(distinct)
        self._of_prompts, self.of_rows = np.split(indexes, [len(of_prompts)])
        self._has_weight = np.tile(filled.row_weight[self.row_indexes] > 0, (2, 1))
        self.judged = self._sums_of_rows(self._has_weight) > 0
        """[observation, item]: whether the item has a verdict there that counts."""

    def sums(self, by_sheet: Floats, by_row: Floats) -> Floats:
        """[observation, item]. A prompt's sheet gives its own value, and a pooled one its rows'."""
        sums = self._sums_of_rows(by_row * self._on_pooled)
        np.add.at(sums, self._of_prompts, by_sheet[self._is_prompt])
        return sums

    def _sums_of_rows(self, by_side_and_row: Floats | Mask) -> Floats:
        places = self.of_rows * self._size + self.rows.sides
        return sums_at(places, by_side_and_row, (self.count, self._size))

    def effective_counts(self) -> Floats:
        """Kish's. A pooled verdict stands for an equal share of its item's pooled cells."""
        sides, has_weight = self.rows.sides, self._has_weight
        pooled_verdicts = sums_at(sides, has_weight * self._on_pooled, (self._size,))
        share = self._sheet_weights[~self._is_prompt].sum(axis=0) / pooled_verdicts.clip(1)
        weights = self.sums(self._sheet_weights, share[sides] * has_weight)
        effective = weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), 1e-300)
        return np.asarray(np.minimum(effective, self.judged.sum(axis=0)))
