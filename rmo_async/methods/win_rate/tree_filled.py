"""The tree model's view of the table, and the doubt that is left in its win rates."""

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.methods.win_rate.tree_model import TreeModel
from rmo_async.stats.arrays import Floats

_FOR_STOPPING = 1.15
"""A tournament that runs alone stops when its pairs look settled, which flatters their gaps."""


class TreeFilled(FilledTable):
    def __init__(self, table: CellTable, votes: Tallies, model: TreeModel) -> None:
        super().__init__(table, votes, model.forecast(), model.head_to_head())
        self._model = model

    def error(self) -> Floats:
        return self.doubt(np.zeros_like(self.unseen))[0]

    def widen(self, parts: csr_array) -> tuple[Floats, Floats]:
        table = self.table
        _, covariance = self.doubt(np.zeros_like(self.unseen))
        # Doubt counts twice: as error in the win rate, and as spread that predictions smooth away.
        # Where verdicts stand for their stratum, their own spread soon shows both.
        shown = self.votes.count * (table.finite & (table.case == NONE))
        doubt = table.by_item(*(table.weight * self.unseen * covariance * 2 / (1 + shown)))
        return _FOR_STOPPING * (parts.T @ parts).toarray(), doubt

    def doubt(self, in_flight: Floats) -> tuple[Floats, Floats]:
        """Each win rate's variance, and each stratum's covariance with its two items' win rates.

        Both are as they will be once the verdicts `in_flight`, counted by stratum, have come.
        """
        table = self.table
        weight = table.weight * (self.unseen - in_flight * table.finite)
        covariance = self._through_strengths(weight, in_flight)
        if table.oracles > 1:
            covariance += self._through_tastes(weight, in_flight)
        covariance += table.weight * table.finite * self.forecast.variance
        return table.by_item(*(weight * covariance)) + 1e-14, covariance

    def _through_strengths(self, weight: Floats, in_flight: Floats) -> Floats:
        model, tree = self._model, self._model.tree
        slope = self.forecast.slope * model.sharpness[self.table.oracle]
        coming = np.flatnonzero(in_flight)
        leaves = tree.leaves[:, coming]
        firmness = slope[coming] ** 2 / self.forecast.variance[coming]
        shrink = np.maximum(1 - firmness * model.beliefs.variance[leaves], 0.3)
        precision = tree.gather(leaves, in_flight[coming] * firmness / shrink)
        beliefs = tree.beliefs(model.direct_precision + precision, precision)
        sway = weight * slope
        slopes = tree.gather(tree.leaves[0], sway) + tree.gather(tree.leaves[1], sway)
        return np.asarray(slope * tree.covariances(beliefs, slopes)[tree.leaves])

    def _through_tastes(self, weight: Floats, in_flight: Floats) -> Floats:
        table, (_, variance, slope) = self.table, self.forecast
        tastes = table.oracle * table.items + table.sides
        firmness, sway = (
            np.bincount(tastes.ravel(), np.tile(values, 2), table.oracles * table.items)
            for values in (in_flight * slope**2 / variance, weight * slope)
        )
        return np.asarray(slope * (sway / (self._model.taste_precision + firmness))[tastes])
