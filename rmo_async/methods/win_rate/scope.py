"""Which cells of the table count on one leaderboard, and each one's weight in its win rates.

A pair's score on a prompt averages its repeats, then the two orders of display, then the oracles by
weight. Prompts count by the mean weight of their oracles, so equally by default. An unlimited
oracle takes its weight's share of the whole. Opponents count equally.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from rmo_async.methods.win_rate.table import Table
from rmo_async.stats.arrays import Floats, Ints, Mask

_CELLS_IF_UNLIMITED = 1e12


class Scope:
    def __init__(
        self,
        table: Table,
        weights: Floats | None = None,
        task: str | None = None,
        opponents: Mask | None = None,
    ) -> None:
        """`weights` are the oracles', and `opponents[i, j]` says whether that pair counts."""
        self.table, self.task = table, task
        self.weights = table.weights if weights is None else weights
        self.sheets = np.arange(table.sheet_count)
        if task is not None:
            self.sheets = np.flatnonzero(table.task == table.tasks[task])
        self.opponents: Mask = ~np.eye(table.size, dtype=bool)
        if opponents is not None:
            self.opponents &= opponents
        self.pair_weight = 1 / self.opponents.sum(axis=1).min(where=self.field, initial=table.size)
        """A pair's weight in a win rate: 1 / (n − 1), or 1 where all meet only a baseline."""
        self._cells_of_layouts = lru_cache(4)(self._weigh_layouts)

        # These arrays are [oracle, left, right].
        raw, cells = self._sums_over_sheets()
        finite = table.finite[:, None, None]
        both_orders = raw + raw.swapaxes(1, 2)
        oracle_weights = self.weights[:, None, None] * (both_orders > 0)
        # For each pair, the finite oracles form one group, and each unlimited one is its own. A
        # group's raw weights are scaled to add up to its share of the weight of the pair's oracles.
        finite_raw = (both_orders * finite).sum(axis=0)
        group_weight = np.where(finite, (oracle_weights * finite).sum(axis=0), oracle_weights)
        divisor = np.where(finite, finite_raw, both_orders) * oracle_weights.sum(axis=0)
        self._scale = self.opponents * self.pair_weight * group_weight / np.maximum(divisor, 1e-300)

        self.totals: Floats = raw * self._scale
        """[oracle, left, right]: the weight of all cells."""
        cells = np.where(finite, cells, _CELLS_IF_UNLIMITED * cells)
        self.counts: Floats = cells[self.weights > 0].sum(axis=0)
        """[left, right]: how many cells count."""
        self.unjudgeable: Mask = self.opponents & ~oracle_weights.any(axis=0)
        """The pairs that count, and that no oracle with a weight can judge."""
        missing = self._missing_shares(finite_raw)
        self.missing: Floats = np.where(self.unjudgeable, 1, missing) * self.opponents
        """[i, j]: the share of the pair's score that nobody can judge, as answers are missing."""

    @property
    def field(self) -> Mask:
        return np.asarray(self.opponents.any(axis=1))

    @property
    def fingerprint(self) -> list[int]:
        """All that can change the win rates' meaning within a job: the number of sheets (a run
        with another budget may pool them, or stop pooling), and then the items left out."""
        return [len(self.sheets), *np.flatnonzero(~self.field).tolist()]

    def cells(self, sheets: Ints) -> tuple[Floats, Floats]:
        """[sheet, oracle, left, right]: the cells in each slot, and the weight of each of them."""
        layouts, places = np.unique(self.table.layout[sheets], return_inverse=True)
        counts, weights = self._cells_of_layouts(tuple(layouts.tolist()))
        return counts[places], weights[places]

    def _weigh_layouts(self, layouts: tuple[int, ...]) -> tuple[Floats, Floats]:
        counts = self.table.counts(np.array(layouts))
        return counts, self._raw_weights(np.array(layouts), counts) * self._scale

    def _sums_over_sheets(self) -> tuple[Floats, Floats]:
        """The raw weight of all cells, and their number."""
        table = self.table
        raw, cells = np.zeros((2, len(self.weights), table.size, table.size))
        layouts, repeats = np.unique(table.layout[self.sheets], return_counts=True)
        for block in table.blocks(np.arange(len(layouts))):
            counts = table.counts(layouts[block])
            weights = self._raw_weights(layouts[block], counts)
            raw += np.tensordot(repeats[block], counts * weights, 1)
            cells += np.tensordot(repeats[block], counts, 1)
        return raw, cells

    def _raw_weights(self, sheets: Ints, counts: Floats) -> Floats:
        """Before normalising: an oracle's weight, shared among the pair's cells on that prompt."""
        weights = self.weights[:, None, None] * (counts > 0)
        orders_shown = np.sign(weights) + np.sign(weights).swapaxes(2, 3)
        parts = np.array([view.part for view in self.table.views])[:, None, None]
        # The judges that have the pair on this prompt. Several oracles can be parts of one judge.
        judges = (np.sign(orders_shown) * parts).sum(axis=1, keepdims=True)
        # On a pooled sheet, each cell is a prompt of its own.
        pooled = self.table.pooled[sheets, None, None, None]
        sharing = np.where(pooled, 1, counts * orders_shown * judges)
        return np.asarray(weights / np.where(sharing, sharing, 1))

    def _missing_shares(self, judgeable: Floats) -> Floats:
        """`judgeable` is the weight of the prompts on which each pair can be judged."""
        lacking = defaultdict[Hashable, set[int]](set)
        judges = defaultdict[Hashable, set[int]](set)
        for oracle in np.flatnonzero(self.weights).tolist():
            view = self.table.views[oracle]
            for item, prompt in view.missing:
                if self.task is None or view.task(prompt) == self.task:
                    lacking[prompt].add(item)
                    judges[prompt].add(oracle)
        answered, weights = np.ones((len(lacking), self.table.size)), np.zeros(len(lacking))
        for row, (prompt, items) in enumerate(lacking.items()):
            answered[row, list(items)] = 0
            parts = sum(self.table.views[oracle].part for oracle in judges[prompt])
            weights[row] = self.weights[list(judges[prompt])].sum() / parts
        # A pair loses one of these prompts only if one of its own two items failed to answer it.
        both_answered = (answered.T * weights) @ answered
        lost = (weights.sum() - both_answered).clip(0)
        return np.asarray(lost / np.maximum(lost + judgeable, 1e-300))
