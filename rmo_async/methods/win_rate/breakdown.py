"""The win rates taken apart by task and by oracle. These are estimates, not proofs."""

from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.outlook import Cells, Outlook
from rmo_async.methods.win_rate.table import NONE
from rmo_async.stats.betting import Floats, Ints


class Board(NamedTuple):
    win_rates: Floats
    """NaN for an item that has no cell there."""
    variance: Floats
    """A rough one, for telling disagreement from noise."""


class Breakdown:
    def __init__(self, outlook: Outlook) -> None:
        self._outlook, self._table = outlook, outlook.table

    def tasks(self) -> dict[str, Board]:
        cells = self._outlook.cells()
        boards = self._boards(cells, cells.task, list(self._table.labels.tasks))
        return dict(sorted(boards.items()))

    def oracles(self, names: list[str]) -> dict[str, Board]:
        """A board for each oracle that has a weight."""
        table, strata = self._table, np.flatnonzero(self._table.weight)
        cells = Cells(
            np.arange(len(table.size)),
            table.prompt,
            table.task,
            table.weight * table.size,
            self._outlook.means,
            self._outlook.votes.count,
        ).only(strata)
        return self._boards(cells, table.oracle[strata], names)

    def _boards(self, cells: Cells, groups: Ints, names: list[str]) -> dict[str, Board]:
        order = np.argsort(groups, kind="stable")
        _, *parts = np.split(order, np.searchsorted(groups[order], np.arange(len(names))))
        return {
            name: self._board(cells.only(part))
            for name, part in zip(names, parts, strict=True)
            if len(part)
        }

    def _board(self, cells: Cells) -> Board:
        """Each win rate, plus its mean change over the opponents that these cells cover."""
        table, outlook = self._table, self._outlook
        weights = table.by_pair(cells.weight, cells.strata)
        wins = table.by_pair(cells.weight * cells.score, cells.strata)
        wins, weights = wins + (weights - wins).T, weights + weights.T
        met = weights > 0
        change = np.where(met, wins / np.where(met, weights, 1) - outlook.head_to_head, 0)
        opponents = np.where(met.any(axis=1), met.sum(axis=1), np.nan)
        win_rates = np.clip(outlook.win_rates + change.sum(axis=1) / opponents, 0, 1)

        verdicts = table.by_item(cells.verdicts, cells.verdicts, cells.strata)
        prompts = len(np.unique(cells.prompt[cells.prompt != NONE])) or np.inf
        # A coin's variance for each verdict, and a uniform win rate's for each prompt.
        return Board(win_rates, 1 / (4 * np.maximum(verdicts, 1e-9)) + 1 / (12 * prompts))
