"""The replies so far, added up by stratum."""

import numpy as np

from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.stats.arrays import Floats, Ints


class Tallies:
    def __init__(self, table: CellTable) -> None:
        self._table = table
        self.count, self.total, self.squares, self.ties, self.failed = np.zeros(
            (5, len(table.size))
        )
        self.won = np.zeros((table.items, table.items))
        """[i, j]: what the verdicts on finite cells are sure to add to i's win rate."""
        self.lost_cells = table.missing.sum(axis=1) / (table.items - 1)
        """The part of each win rate that lies in failed or missing cells."""
        self._unlabelled: list[tuple[Ints, Ints, Floats]] = []
        self._labelled: list[tuple[Ints, Ints, Ints, Floats]] = []

    def add(self, strata: Ints, cases: Ints, scores: Floats) -> None:
        """A score of NaN is a failure."""
        table, failed = self._table, np.isnan(scores)
        self._count_failures(strata[failed], 1)
        strata, cases, scores = strata[~failed], cases[~failed], scores[~failed]
        np.add.at(self.count, strata, 1.0)
        np.add.at(self.total, strata, scores)
        np.add.at(self.squares, strata, scores**2)
        np.add.at(self.ties, strata[scores == 0.5], 1.0)
        weight = table.weight[strata] * table.finite[strata]
        self.won += table.by_pair(weight * scores, strata)
        self.won += table.by_pair(weight * (1 - scores), strata).T
        unlisted = table.finite[strata] & (table.case[strata] == NONE)
        self._unlabelled.append((strata[unlisted], cases[unlisted], scores[unlisted]))

    def unlisted(self) -> list[tuple[Ints, Ints, Ints, Floats]]:
        """Strata, prompts, tasks and scores of the verdicts on finite cells that are not listed."""
        if self._unlabelled:
            strata, cases, scores = map(np.concatenate, zip(*self._unlabelled, strict=True))
            prompts, tasks = self._table.labels_of(strata, cases)
            self._labelled.append((strata, prompts, tasks, scores))
            self._unlabelled = []
        return self._labelled

    def shares(self, strata: Ints) -> Floats:
        """Rows of wins, losses and ties. A soft score is part win and part loss."""
        count, ties = self.count[strata], self.ties[strata]
        wins = self.total[strata] - ties / 2
        return np.stack((wins, count - ties - wins, ties)) / count

    def replace_failures(self, strata: Ints, cases: Ints, scores: Floats) -> None:
        self._count_failures(strata, -1)
        self.add(strata, cases, scores)

    def _count_failures(self, strata: Ints, change: float) -> None:
        table = self._table
        np.add.at(self.failed, strata, change)
        weight = change * table.weight[strata] * table.finite[strata]
        self.lost_cells += table.by_item(weight, weight, strata)
