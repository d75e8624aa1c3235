"""The win rates taken apart by task and by oracle. These are estimates, not proofs."""

from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.filled import FilledTable, WeightedCells
from rmo_async.methods.win_rate.table import NONE
from rmo_async.stats.arrays import Floats, Ints


class GroupRates(NamedTuple):
    win_rates: Floats
    """NaN for an item that has no cell there."""
    variance: Floats
    """A rough one, for telling disagreement from noise."""


class Breakdown:
    def __init__(self, filled: FilledTable) -> None:
        self._filled, self._table = filled, filled.table

    def tasks(self) -> dict[str, GroupRates]:
        cells = self._filled.cells()
        boards = self._boards(cells, cells.task, list(self._table.labels.tasks))
        return dict(sorted(boards.items()))

    def oracles(self, names: list[str]) -> dict[str, GroupRates]:
        """A board for each oracle that has a weight, if there are several."""
        counted = np.where(self._table.weight > 0, self._table.oracle, NONE)
        if len(np.unique(counted[counted != NONE])) < 2:
            return {}
        return self._boards(self._filled.whole_strata(), counted, names)

    def first_scores(self, names: list[str]) -> dict[str, float]:
        """On the pairs that an oracle has both ways round, with the two orders counting equally.

        A close call often has the weaker answer in the judge's favourite place, hiding its lean.
        """
        table, found = self._table, {}
        for oracle, name in enumerate(names):
            strata = np.flatnonzero((table.oracle == oracle) & (table.prompt != NONE))
            cells = table.by_pair(table.size[strata], strata)
            if (both := (cells * cells.T) > 0).any():
                scores = table.by_pair(self._filled.means[strata], strata)[both] / cells[both]
                found[name] = float(np.average(scores, weights=np.minimum(cells, cells.T)[both]))
        return found

    def _boards(
        self, cells: WeightedCells, groups: Ints, names: list[str]
    ) -> dict[str, GroupRates]:
        order = np.argsort(groups, kind="stable")
        _, *parts = np.split(order, np.searchsorted(groups[order], np.arange(len(names))))
        return {
            name: self._board(cells.only(part))
            for name, part in zip(names, parts, strict=True)
            if len(part)
        }

    def _board(self, cells: WeightedCells) -> GroupRates:
        """Each win rate, plus its mean change over the opponents that these cells cover."""
        table, filled = self._table, self._filled
        weights = table.by_pair(cells.weight, cells.strata)
        wins = table.by_pair(cells.weight * cells.score, cells.strata)
        wins, weights = wins + (weights - wins).T, weights + weights.T
        met = weights > 0
        change = np.where(met, wins / np.where(met, weights, 1) - filled.head_to_head, 0)
        opponents = np.where(met.any(axis=1), met.sum(axis=1), np.nan)
        win_rates = np.clip(filled.win_rates + change.sum(axis=1) / opponents, 0, 1)

        verdicts = table.by_item(cells.verdicts, cells.verdicts, cells.strata)
        prompts = len(np.unique(cells.prompt[cells.prompt != NONE])) or np.inf
        # A coin's variance for each verdict, and a uniform win rate's for each prompt.
        return GroupRates(win_rates, 1 / (4 * np.maximum(verdicts, 1e-9)) + 1 / (12 * prompts))
