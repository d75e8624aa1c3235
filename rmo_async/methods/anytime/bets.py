"""The bets that prove. Nothing here trusts the model, which only sizes the stakes.

Each arm has six bets, each against a null of the form "the mean payoff is at most b":

    bets   shows that a side                  payoff             if the call fails   b
    0, 1   leads                              its margin         −1                  0
    2, 3   leads by less than the tolerance   minus its margin   −1                  −2·tolerance
    4, 5   has its lead hidden by failures    minus its margin   +1                  −2·tolerance

The last two claim nothing. They only end a pair that failures would keep open for ever.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rmo_async.methods.anytime.table import (
    BETS,
    DRAWN,
    FAILED,
    FIRST,
    SECOND,
    SQUARES,
    Bursts,
    PairTable,
)
from rmo_async.methods.limits import ROUNDING
from rmo_async.stats.arrays import Floats, Ints

# The most of its wealth that a bet may lose on one verdict.
_MAX_STAKE = 0.98
# After this many calls an arm's own mean counts as much as the forecast. So a wrong model cannot
# keep a pair open for ever.
_FORECAST_CALLS = 1_500

_PAYOFFS = np.zeros((5, BETS))
"""From a tally to the sums of the bets' payoffs."""
_PAYOFFS[FIRST] = 1, -1, -1, 1, -1, 1
_PAYOFFS[SECOND] = -_PAYOFFS[FIRST]
_PAYOFFS[FAILED] = -1, -1, -1, -1, 1, 1

Forecast = Callable[[Bursts, Floats], tuple[Floats, Floats]]
"""From bursts and the tally before each draw, to the payoffs' means and mean square."""


class Growth(NamedTuple):
    """The log of the factor by which each burst multiplied each side's wealth."""

    final: Floats
    peak: Floats
    """At its highest, during the burst."""


class PairBets:
    def __init__(
        self, table: PairTable, forecast: Forecast, delta: float, tolerance: float
    ) -> None:
        self._table, self._forecast, self._tolerance = table, forecast, tolerance
        self._nulls = np.maximum(np.repeat([0, -2, -2], 2) * tolerance, ROUNDING - 1)
        self._futile_at = -math.log(delta)

    def settle(self, bursts: Bursts, margins: Floats) -> Growth:
        """Settle every draw in the order asked, each at a stake set by the draws before it."""
        table, (rows, oracles, draws) = self._table, bursts
        burst = np.repeat(np.arange(len(rows)), draws)
        starts = np.cumsum(draws) - draws

        def sums_before(values: Floats) -> Floats:
            sums: Floats = np.cumsum(values, axis=0) - values
            sums -= sums[starts][burst]
            return sums

        tallies = _tallies(margins)
        before = table.tally[rows, oracles][burst] + sums_before(tallies)
        nulls = self._nulls_for_next(before, table.cells[rows, oracles][burst])
        stakes = self._stakes(bursts, before, nulls)
        gains = np.log1p(stakes * (tallies @ _PAYOFFS - nulls))

        growth = Growth(
            np.add.reduceat(gains, starts),
            np.maximum.reduceat((sums_before(gains) + gains)[:, :2], starts),
        )
        table.log_wealth[rows, oracles] += growth.final
        self._count(rows, oracles, np.add.reduceat(tallies, starts))
        table.calls += len(margins)
        return growth._replace(final=growth.final[:, :2])

    def _nulls_for_next(self, tally: Floats, cells: Floats) -> Floats:
        """The most that the mean of the cells not yet drawn can be, under each null."""
        drawn = tally[:, DRAWN, None]
        surplus = tally @ _PAYOFFS - self._nulls * drawn
        nulls: Floats = np.maximum(self._nulls - surplus / (cells[:, None] - drawn), ROUNDING - 1)
        return nulls

    def _stakes(self, bursts: Bursts, tally: Floats, nulls: Floats) -> Floats:
        """Kelly's stake, to second order, within what keeps wealth positive."""
        means, square = self._forecast(bursts, tally)
        means = (_FORECAST_CALLS * means + tally @ _PAYOFFS) / (
            _FORECAST_CALLS + tally[:, DRAWN, None]
        )
        edge = means - nulls
        spread = np.maximum(square[:, None] - means**2, ROUNDING) + edge**2
        stakes: Floats = np.minimum(np.maximum(edge / spread, 0), _MAX_STAKE / (1 + nulls))
        return stakes

    def _count(self, rows: Ints, oracles: Ints, change: Floats) -> None:
        table = self._table
        np.add.at(table.totals, oracles, change)
        tally = table.tally[rows, oracles] = table.tally[rows, oracles] + change
        drawn = tally[:, DRAWN, None]
        unseen = table.cells[rows, oracles][:, None] - drawn
        # The null is refuted even if every cell still unseen pays −1.
        least_surplus = tally @ _PAYOFFS - self._nulls * drawn - unseen * (1 + self._nulls)
        sure = least_surplus > ROUNDING * drawn
        # With every cell seen, a gap of exactly the tolerance is within it.
        sure[:, 2:4] |= (unseen == 0) & (least_surplus[:, 2:4] >= -ROUNDING * drawn)
        table.log_wealth[rows, oracles, 2:] += np.where(sure[:, 2:], np.inf, 0)
        table.sure[rows, oracles] |= sure[:, :2]
        won = table.log_wealth[rows, oracles, 2:] >= self._futile_at
        table.within[rows, oracles] |= won[:, :2]
        # A few failures only delay the middle bets, and those are worth waiting for.
        hidden = won[:, 2:] & (tally[:, FAILED, None] > self._tolerance / 2 * drawn)
        table.futile[rows, oracles] |= table.within[rows, oracles] | hidden | (unseen == 0)
        table.closed[rows] = table.futile[rows].all(axis=(1, 2))


def _tallies(margins: Floats) -> Floats:
    tallies = np.ones((len(margins), 5))
    tallies[:, FIRST] = np.fmax(margins, 0)
    tallies[:, SECOND] = np.fmax(-margins, 0)
    tallies[:, SQUARES] = (tallies[:, FIRST] + tallies[:, SECOND]) ** 2
    tallies[:, FAILED] = np.isnan(margins)
    return tallies
