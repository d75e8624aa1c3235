"""The prompts as a sample: how the win rates would vary over other samples like it.

An *observation* is a cluster, a prompt, or a vote that has neither. See docs/proofs/new-prompts.md.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.calibration import laplacian
from rmo_async.methods.win_rate.model import SIGNS
from rmo_async.methods.win_rate.table import NONE, Table
from rmo_async.methods.win_rate.verdicts import Rows
from rmo_async.stats.arrays import Floats, Ints, sums_at

if TYPE_CHECKING:
    from rmo_async.methods.win_rate.filled import FilledTable

_OVERFIT = 3
"""Tuned on equal models, in runs that a budget cut short."""


class Sample(NamedTuple):
    prompts: int | None
    """The number of observations that have a verdict, unless some are votes with no prompt."""
    observations: Floats
    """How many each item has. Unequal ones count as fewer."""
    of_prompts: Floats
    """The covariance that the full table's win rates would have."""
    covariances: tuple[Floats, Floats]
    """Two estimates of our own win rates' covariance. The first is the sandwich, which holds under
    a wrong model. The second is the model's, which is steadier with few verdicts."""
    influence: Floats
    """[observation, item]: how far each observation moves each win rate."""


def sample_of(filled: "FilledTable") -> Sample:
    table, scope, size = filled.table, filled.scope, filled.table.size
    counted = np.flatnonzero(
        ~np.isnan(filled.rows.score) & np.isin(filled.rows.sheet, scope.sheets)
    )
    rows, weight = filled.rows.take(counted), filled.weight[counted]
    sides, pooled = np.stack((rows.left, rows.right)), table.pooled[rows.sheet]
    listed, names = ~table.pooled[scope.sheets], _observations_of(table, rows)
    alone = names == NONE
    names = np.append(table.observation[scope.sheets[listed]], np.where(alone, -1 - counted, names))
    distinct, numbers = np.unique(names, return_inverse=True)
    of_sheets, of_rows = np.split(numbers, [listed.sum()])

    def by_observation(of_listed_sheets: Floats, of_pooled_rows: Floats) -> Floats:
        sums = sums_at(of_rows * size + sides, of_pooled_rows * pooled, (len(distinct), size))
        np.add.at(sums, of_sheets, of_listed_sheets[listed])
        return sums

    parts, masses = filled.parts
    excess = weight * table.finite[rows.oracle] * (rows.score - filled.head_to_head[*sides])
    own = by_observation(parts, np.stack((excess, -excess)))
    # A verdict also moves the shared mean, and with it the predictions on all other prompts.
    pulls = csr_array(
        (
            np.outer(SIGNS, filled.pull[counted]).ravel(),
            (np.tile(of_rows, len(SIGNS)), filled.model.places(rows).ravel()),
        ),
        (len(distinct), len(filled.model.mean)),
    )
    influence = own + pulls @ filled.through_mean.T
    influence -= influence.sum(axis=0) / max(len(influence), 1)

    # Kish's effective count. A pooled verdict stands for an equal share of its item's pooled cells.
    counts = np.stack((weight, weight)) > 0
    share = masses[~listed].sum(axis=0) / sums_at(sides, counts * pooled, (size,)).clip(1)
    mass = by_observation(masses, share[sides] * counts)
    effective = mass.sum(axis=0) ** 2 / np.maximum((mass**2).sum(axis=0), 1e-300)
    judged = sums_at(of_rows * size + sides, counts, (len(distinct), size)) > 0
    observations = np.minimum(effective, judged.sum(axis=0))

    # A verdict pulls its pair's mean towards itself, which hides variance where a pair has few.
    of_a_cell = scope.totals.sum(axis=0) / np.maximum(scope.counts, 1)
    hidden = laplacian(of_a_cell**3 * scope.counts / scope.pair_weight / 4)
    bessel = np.sqrt(1 + 1 / np.maximum(observations - 1, 1))
    of_prompts, sandwich = (
        one * np.outer(bessel, bessel) + hidden
        for one in (own.T @ own + filled.unseen_spread, influence.T @ influence)
    )
    covariances = sandwich + filled.faults, of_prompts + filled.error
    # Both are too small while the model has few verdicts for its parameters.
    predicted = np.trace(filled.error) / max(np.trace(covariances[1]), 1e-300)
    overfit = 1 + _OVERFIT * predicted * (size + 3) / max(counts[0].sum(), size + 3)
    covariances = covariances[0] * overfit, covariances[1] * overfit
    prompts = None if alone.any() else int(judged.any(axis=1).sum())
    return Sample(prompts, observations, of_prompts, covariances, influence)


def _observations_of(table: Table, rows: Rows) -> Ints:
    """A pooled sheet doesn't know its cells' prompts, so those are looked up one by one."""
    names = table.observation[rows.sheet]
    for row in np.flatnonzero(table.pooled[rows.sheet] & table.finite[rows.oracle]).tolist():
        view = table.views[rows.oracle[row]]
        case = view.cases(int(rows.left[row]), int(rows.right[row]))[rows.case[row]]
        names[row] = table.observation_of(view, case)
    return names
