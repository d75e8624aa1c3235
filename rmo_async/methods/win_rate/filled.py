"""The table with predictions in place of its unseen verdicts, and the doubt that they leave."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.model import Forecast, Model
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.stats.arrays import Floats, Ints

_FOR_STOPPING = 1.15
"""A tournament that runs alone stops when its pairs look settled, which flatters their gaps."""


class WeightedCells(NamedTuple):
    """Weighted scores that stand for the table."""

    strata: Ints
    prompt: Ints
    task: Ints
    weight: Floats
    score: Floats
    verdicts: Floats

    def only(self, chosen: Ints) -> "WeightedCells":
        return WeightedCells._make(part[chosen] for part in self)


class Rates(NamedTuple):
    """What the standings need of a fit, without its arrays over all cells."""

    win_rates: Floats
    head_to_head: Floats


class FilledTable(ABC):
    def __init__(self, table: CellTable, votes: Tallies, forecast: Forecast, unmet: Floats) -> None:
        """`unmet` has the mean scores to use for pairs that have no cells."""
        self.table, self.votes, self.forecast = table, votes, forecast
        self.unseen = table.size - votes.count * table.finite
        """Each stratum's cells with no verdict, failed ones included."""
        weight = table.weight * self.unseen
        wins = table.by_pair(weight * forecast.mean)
        wins += (table.by_pair(weight) - wins).T + votes.won
        self.head_to_head = np.where(table.missing, unmet, wins * (table.items - 1))
        self.win_rates: Floats = self.head_to_head.sum(axis=1) / (table.items - 1)
        self.rates = Rates(self.win_rates, self.head_to_head)

    @abstractmethod
    def error(self, coming: Floats | None = None) -> Floats:
        """Each win rate's variance about the full table's, once any `coming` verdicts are in."""

    @abstractmethod
    def widen(self, parts: csr_array) -> tuple[Floats, Floats]:
        """The win rates' covariance over samples of prompts, and a variance to add to each.

        `parts[observation, item]` is what that prompt, as predicted, adds to the item's win rate.
        """

    @cached_property
    def means(self) -> Floats:
        """Of each stratum's cells, judged or predicted."""
        known = self.votes.total * self.table.finite
        return np.asarray((known + self.unseen * self.forecast.mean) / self.table.size)

    def slack(self) -> tuple[Floats, Floats]:
        """How far each win rate would fall if its failed verdicts were losses, or rise if wins."""
        table, votes, mean = self.table, self.votes, self.forecast.mean
        slots = table.oracle * table.items + table.sides
        failed, asked = (
            np.bincount(slots.ravel(), np.tile(counts, 2))
            for counts in (votes.failed, votes.failed + votes.count)
        )
        # Cells that were not asked are taken to fail as often as those that were.
        known, failing = votes.failed * table.finite, (failed / np.maximum(asked, 1))[slots]
        left, right = table.weight * (known + (self.unseen - known) * failing)
        unmet = table.missing / (table.items - 1)
        falls = table.by_item(left * mean, right * (1 - mean))
        falls += (unmet * self.head_to_head).sum(axis=1)
        rises = table.by_item(left, right) + unmet.sum(axis=1) - falls
        return falls, rises

    def cells(self) -> WeightedCells:
        """Listed cells, judged or predicted; and elsewhere the verdicts, each for its stratum."""
        table, votes = self.table, self.votes
        cells = self.whole_strata()
        listed = (table.case != NONE) & (table.weight > 0)
        if listed.all():
            return cells
        parts = [cells.only(np.flatnonzero(listed))]
        for strata, prompts, tasks, scores in votes.unlisted():
            weight = table.weight[strata] * table.size[strata] / votes.count[strata]
            unlisted = WeightedCells(strata, prompts, tasks, weight, scores, np.ones(len(strata)))
            parts.append(unlisted.only(np.flatnonzero(weight)))
        return WeightedCells(*map(np.concatenate, zip(*parts, strict=True)))

    def whole_strata(self) -> WeightedCells:
        table = self.table
        strata, weight = np.arange(len(table.size)), table.weight * table.size
        return WeightedCells(strata, table.prompt, table.task, weight, self.means, self.votes.count)


class TreeFilled(FilledTable):
    def __init__(self, table: CellTable, votes: Tallies, model: Model) -> None:
        super().__init__(table, votes, model.forecast(), model.head_to_head())
        self._model = model

    def error(self, coming: Floats | None = None) -> Floats:
        return self.doubt(np.zeros_like(self.unseen) if coming is None else coming)[0]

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
