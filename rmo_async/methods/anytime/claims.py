"""Turns wealth into claims, and withdraws those that contradict each other."""

import math

import numpy as np

from rmo_async.methods.anytime.capital import PerItemDelta, SharedDelta
from rmo_async.methods.anytime.table import PairTable, as_array
from rmo_async.protocol import Pair, Problem
from rmo_async.stats.arrays import Floats, Ints, Mask
from rmo_async.stats.closure import PartialOrder, pairs_of, reachable


class Claims:
    """A win is a side whose capital has reached 1. With `top=None`, every win is a claim.

    With `top=K`, a win between two weak items may well be false, so only an item that is above
    all but K−1 of the rest has its wins claimed. That needs a true ranking, which a finite table
    may lack. There every win is paid for in full and claimed, and no chain of wins is.
    """

    def __init__(self, problem: Problem, table: PairTable, top: int | None) -> None:
        self._table, self.top, self._size = table, top, problem.size
        self.chained = not problem.finite
        self.capital = (
            SharedDelta(table, problem.delta)
            if top is None
            else PerItemDelta(table, problem.delta, top + 1 if self.chained else self._size)
        )
        self._all_pairs_bar = math.log(max(self._size * (self._size - 1), 1) / problem.delta)
        self.wins: dict[Pair, None] = {}
        """(winner, loser) of every bet won, in order, withdrawn ones too."""
        self.standing = as_array([])
        """The wins that lie on no cycle."""
        self.order = PartialOrder(self._size)
        """The closure of `standing`."""
        self.contested = np.zeros((self._size, self._size), dtype=bool)
        """Pairs that lie on a cycle of wins."""
        self.withdrawn: list[Pair] = []
        self.leaders = np.full(self._size, top is None)
        """The items whose place in `order` is claimed."""

    def need(self, rows: Ints) -> Floats:
        """The log wealth that each pair's nearer side lacks."""
        lacking: Floats = -self.capital.log_capital(rows).max(axis=1)
        return lacking

    def settled(self, ones: Ints, others: Ints) -> Mask:
        return self.decided(ones, others) | self.closed(ones, others)

    def decided(self, ones: Ints, others: Ints) -> Mask:
        return self.order.beats[ones, others] | self.order.beats[others, ones]

    def closed(self, ones: Ints, others: Ints) -> Mask:
        """No more calls could decide these pairs."""
        table = self._table
        closed: Mask = table.closed[table.row_of[ones, others]] | self.contested[ones, others]
        return closed

    def proven(self) -> list[Pair]:
        if self.top is None or not self.chained:
            return [(winner, loser) for winner, loser in self.standing.tolist()]
        return list(pairs_of(self.order.beats & self.leaders[:, None]))

    def update(self, rows: Ints, peak_log_capital: Floats) -> None:
        table, beats = self._table, self.order.beats
        places, sides = np.nonzero((peak_log_capital >= 0) | table.sure[rows].any(axis=1))
        added, has_cycle = [], bool(self.withdrawn)
        for row, side in zip(rows[places].tolist(), sides.tolist(), strict=True):
            winner, loser = win = (table.ends.item(row, side), table.ends.item(row, 1 - side))
            if win in self.wins:
                continue
            if beats[loser, winner]:
                if self.top is not None and not (
                    self.leaders[loser] and self._shows_conflict(row, side)
                ):
                    continue
                has_cycle = True
            self.wins[win] = None
            self.order.add(*win)
            added.append(win)
        if not added:
            return
        if has_cycle:
            self._withdraw_cycles()
        else:
            self.standing = np.concatenate([self.standing, added])
        if self.top is not None and (has_cycle or len(self.wins) >= self._size - self.top):
            beats, winners = self.order.beats, [winner for winner, _ in added]
            moved = np.logical_or(beats[:, winners].any(axis=1), has_cycle)
            moved[winners] = True
            self.leaders[moved] = beats[moved].sum(axis=1) >= self._size - self.top

    def _shows_conflict(self, row: int, side: int) -> bool:
        """A top-K win is too cheap to show a conflict: that takes an even share of δ."""
        table = self._table
        wealth = table.log_wealth[row, :, side].sum()
        return bool(table.sure[row, :, side].any() or wealth >= self._all_pairs_bar)

    def _withdraw_cycles(self) -> None:
        reach = reachable(self._size, self.wins)
        self.contested = reach & reach.T
        self.withdrawn = [win for win in self.wins if self.contested[win]]
        standing = [win for win in self.wins if not self.contested[win]]
        self.standing = as_array(standing)
        self.order.beats = reachable(self._size, standing)
