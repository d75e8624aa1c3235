"""The running totals of every pair that has been considered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmo_async.protocol import Pair, Problem, Reply
from rmo_async.stats.arrays import Floats, Ints, Mask

# A tally's columns. A verdict is a margin y = 2·score − 1 for the pair's first item: FIRST sums
# the positive margins, SECOND the negative ones' sizes, and SQUARES y².
FIRST, SECOND, SQUARES, FAILED, DRAWN = range(5)

BETS = 6
"""On each arm. See `bets`."""

UNASKED = 0
"""The row that stands for every pair that has none of its own. Its tallies stay zero."""


class Bursts(NamedTuple):
    """For each of some distinct pairs, a few calls to one oracle."""

    rows: Ints
    oracles: Ints
    draws: Ints


NO_BURSTS = Bursts(*np.zeros((3, 0), dtype=np.intp))


class PairTable:
    """One row for each pair, made on first use, and one column for each oracle.

    An arm is one oracle on one pair. Side 0 of a pair is "its first item is better".
    """

    def __init__(self, problem: Problem) -> None:
        self.columns = [index for index, view in enumerate(problem.oracles) if view.weight]
        """Each column's position in `problem.oracles`."""
        self.oracles = [problem.oracles[index] for index in self.columns]
        size, width = problem.size, len(self.columns)
        self.row_of = np.full((size, size), UNASKED, dtype=np.int32)
        self.count = 1
        self.totals = np.zeros((width, 5))
        """Each oracle's tally, over all pairs."""
        self.calls = 0

        self.ends = np.zeros((1, 2), dtype=np.intp)
        self.tally = np.zeros((1, width, 5))
        self.cells = np.full((1, width), np.inf)
        self.log_wealth = np.zeros((1, width, BETS))
        self.sure = np.zeros((1, width, 2), dtype=bool)
        """This finite arm prefers this side, whatever its unseen cells hold."""
        self.debt = np.zeros((1, 2))
        """What each side has borrowed from `capital.SharedDelta`, and not paid back."""
        self.holding = np.zeros((1, 2))
        """What its loans have grown to, less what it has paid back."""
        self.within = np.zeros((1, width, 2), dtype=bool)
        """On this arm, this side is shown not to lead by more than the tolerance."""
        self.futile = np.zeros((1, width, 2), dtype=bool)
        """This arm has no cells left, or cannot show this side to lead by the tolerance."""
        self.closed = np.zeros(1, dtype=bool)
        """Every arm is futile for both sides, so no more calls can decide the pair."""
        self.busy = np.zeros(1, dtype=bool)
        """A burst is in flight."""
        self.odds = np.zeros(1)
        """By the model: the log odds that the first item is the better."""
        self.evidence_rate = np.zeros(1)
        """By the model: the log wealth that the best open arm should gain for a unit of cost."""
        self._turn = np.zeros((1, 2), dtype=np.intp)
        self._opponents = np.zeros(size, dtype=np.intp)

    def rows(self, ones: Ints, others: Ints) -> Ints:
        """The rows of these distinct pairs."""
        new = self.row_of[ones, others] == UNASKED
        if new.any():
            self._add(np.sort(np.column_stack([ones[new], others[new]])))
        return self.row_of[ones, others].astype(np.intp)

    def drawn(self, rows: Ints) -> Floats:
        calls: Floats = self.tally[rows, :, DRAWN].sum(axis=1)
        return calls

    def pooled_log_wealth(self, rows: Ints) -> Floats:
        """Of the bets on each side, over all oracles."""
        wealth: Floats = self.log_wealth[rows, :, :2].sum(axis=1)
        return wealth

    def backer(self, winner: int, loser: int) -> int:
        """The oracle that has done most for this side."""
        row, side = self.row_of[winner, loser], int(winner > loser)
        wealth = np.where(self.sure[row, :, side], np.inf, self.log_wealth[row, :, side])
        return int(wealth.argmax())

    def turns(self, rows: Ints) -> Ints:
        """For each of a pair's items, how many opponents it had met once it met the other."""
        turn = self._turn[rows]
        return np.where(turn, turn, self._opponents[self.ends[rows]] + 1)

    def open_arms(self, rows: Ints) -> Mask:
        futile = self.futile[rows]
        return ~(futile[..., 0] & futile[..., 1])

    def send(self, rows: Ints) -> None:
        """Note that bursts are on their way, before any of their verdicts is known."""
        self.busy[rows] = True
        for row in rows[self._turn[rows, 0] == 0].tolist():
            self._opponents[self.ends[row]] += 1
            self._turn[row] = self._opponents[self.ends[row]]

    def add_unread(self, replies: Sequence[Reply]) -> None:
        """Count verdicts on which no bet was made. No bet may follow."""
        left, right = np.array([reply.request.pair for reply in replies]).T
        self.rows(*np.unique(np.sort(np.column_stack([left, right])), axis=0).T)
        oracles = np.searchsorted(self.columns, [reply.request.oracle for reply in replies])
        total, verdicts = np.array([reply[1:3] for reply in replies]).T
        first = np.where(left < right, total, verdicts - total)
        lead = 2 * first - verdicts
        change = np.zeros((len(replies), 5))
        # A sum of several verdicts is read as wins and losses, with no tie.
        change[:, FIRST] = np.where(verdicts > 1, first, np.maximum(lead, 0))
        change[:, SECOND] = change[:, FIRST] - lead
        change[:, SQUARES] = np.where(verdicts > 1, verdicts, lead**2)
        change[:, DRAWN] = verdicts
        np.add.at(self.tally, (self.row_of[left, right], oracles), change)
        np.add.at(self.totals, oracles, change)
        self.calls += int(verdicts.sum())

    def net_wins(self) -> Floats:
        """For each item, about how many more opponents it beats than it loses to."""
        leans = np.outer(np.tanh(self.odds / 2), [1, -1])
        return np.bincount(self.ends.ravel(), leans.ravel(), len(self.row_of)).astype(float)

    def _add(self, pairs: Ints) -> None:
        rows = np.arange(self.count, self.count + len(pairs))
        self.count += len(pairs)
        if self.count > len(self.ends):
            for name in _BY_ROW:
                old = getattr(self, name)
                setattr(self, name, np.concatenate([old, np.repeat(old[:1], self.count, axis=0)]))
        self.evidence_rate[rows] = self.evidence_rate[UNASKED]
        self.ends[rows] = pairs
        self.row_of[pairs[:, 0], pairs[:, 1]] = self.row_of[pairs[:, 1], pairs[:, 0]] = rows
        for column, view in enumerate(self.oracles):
            if view.finite:
                self.cells[rows, column] = [
                    len(view.cases(one, other)) + len(view.cases(other, one))
                    for one, other in pairs.tolist()
                ]
        empty = self.cells[rows] == 0
        self.within[rows] = self.futile[rows] = empty[..., None]
        self.closed[rows] = empty.all(axis=1)


_BY_ROW = (
    "ends",
    "tally",
    "cells",
    "log_wealth",
    "sure",
    "debt",
    "holding",
    "within",
    "futile",
    "closed",
    "busy",
    "odds",
    "evidence_rate",
    "_turn",
)


def as_array(pairs: Sequence[Pair]) -> Ints:
    return np.array(pairs, dtype=np.intp).reshape(-1, 2)
