"""The table with predictions in place of its unseen verdicts, and the doubt that they leave."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.probit import Forecast
from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.stats.arrays import Floats, Ints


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


class FitSummary(NamedTuple):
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
        self.summary = FitSummary(self.win_rates, self.head_to_head)

    @abstractmethod
    def error(self) -> Floats:
        """Each win rate's variance about the full table's."""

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
