"""How δ is shared out. A side is won when its capital, grown by its bets, reaches 1."""

import math

import numpy as np

from rmo_async.methods.anytime.table import PairTable
from rmo_async.stats.arrays import Floats, Ints
from rmo_async.stats.bradley_terry import sigmoid

# This much of δ is split evenly for good, and more among a handful of items.
_EVEN_SHARE = 0.1
_HANDFUL = 3
# A side that is sure to win borrows this many even shares of the bank for each burst.
_LOAN = 4.0
# A side that holds this many times its limit has no use for a loan.
_RICH = 3.0
# An unlikely side borrows less, by this power of its chance: what it loses is gone.
_CAUTION = 8


class SharedDelta:
    """For all pairs: lends δ to the sides being asked about, and takes back what isn't lost.

    Few of the N(N−1) sides ever need proving, so an even split wastes about log N of log wealth
    on each. The proof needs only that no debt is negative, and that together they never pass δ.
    """

    def __init__(self, table: PairTable, delta: float) -> None:
        size = max(len(table.row_of), 2)
        even = delta * min(max(_HANDFUL / size, _EVEN_SHARE), 1)
        self._table = table
        self._log_grant = math.log(even / (size * (size - 1)))
        self.reserve = delta - even

    def log_capital(self, rows: Ints) -> Floats:
        granted = self._log_grant + self._table.pooled_log_wealth(rows)
        with np.errstate(divide="ignore"):
            capital: Floats = np.logaddexp(granted, np.log(self._table.holding[rows]))
        return capital

    def lend(self, rows: Ints, odds: Floats, among: int) -> None:
        """Call this before any verdict of the bursts on these rows is known."""
        table = self._table
        limits = _LOAN * self.reserve / among * sigmoid(np.outer(odds, [1, -1])) ** _CAUTION
        # Old debts don't count against a side. If it still looks true, it will pay them back.
        loans = limits * (table.holding[rows] < _RICH * limits)
        if loans.sum() > self.reserve:
            loans *= self.reserve / loans.sum()
        table.holding[rows] += loans
        table.debt[rows] += loans
        self.reserve = max(self.reserve - loans.sum(), 0.0)

    def collect(self, rows: Ints, gains: Floats) -> None:
        """Take back the loans, never the winnings: the proof does not allow lending those."""
        table = self._table
        holding = table.holding[rows] * np.exp(np.minimum(gains, 100))
        repaid = np.minimum(holding, table.debt[rows])
        table.holding[rows] = np.minimum(holding - repaid, 1)
        table.debt[rows] -= repaid
        self.reserve += repaid.sum()


class PerItemDelta:
    """For top-K: δ is split among the items whose false losses would matter."""

    def __init__(self, table: PairTable, delta: float, items: int) -> None:
        self._table, self._allowance = table, delta / items

    def log_capital(self, rows: Ints) -> Floats:
        # The loser's kth opponent gets 1/(k(k+1)) of it. Side 0's loser is the second item.
        turn = self._table.turns(rows)[:, ::-1]
        grants = np.log(self._allowance / (turn * (turn + 1)))
        capital: Floats = grants + self._table.pooled_log_wealth(rows)
        return capital

    def lend(self, rows: Ints, odds: Floats, among: int) -> None:
        """Each item's share is fixed."""

    def collect(self, rows: Ints, gains: Floats) -> None:
        """Each item's share is fixed."""
