"""Steers a full ranking: average some likely orders, and ask about the unproven neighbours."""

import numpy as np

from rmo_async.methods.anytime.claims import Claims
from rmo_async.methods.anytime.oracle_choice import OracleChooser
from rmo_async.methods.anytime.order import OrderSampler
from rmo_async.methods.anytime.table import DRAWN, UNASKED, Bursts, PairTable, as_array
from rmo_async.stats.arrays import Floats, Ints, Mask
from rmo_async.stats.closure import respecting

# One draw puts an item anywhere in its range. The mean of a few puts it near the middle, where a
# verdict halves that range.
_SWEEPS = 5
# Orders are drawn nearer the likeliest than the posterior is. Hot ones scatter the calls.
_TEMPERATURE = 1 / 3
# A pair is stalled if its proof should cost this many times what the run has spent on an item,
_STALLED = 20.0
# or, however much the run has spent, if a new pair yields evidence this many times as fast.
_FAR_SLOWER = 12.0
# It then gives way to another that is worth this many times as much.
_WIDEN = 2.0
# That worth falls with its items' distance in the order, and as the order between them gets clear.
_DISTANCE_POWER = 0.25
_CLEAR_ODDS = 2.0
# A sharp pair can start badly. So after n calls, a pair is worth k/(k + n) of a new one at least.
_SECOND_CHANCE = 2.0


class Neighbours:
    def __init__(
        self, table: PairTable, chooser: OracleChooser, claims: Claims, random: np.random.Generator
    ) -> None:
        self._table, self._chooser, self._claims, self._random = table, chooser, claims, random
        self._size = len(table.row_of)
        self._sampler = OrderSampler(self._size, random)
        self._unsettled = np.arange(self._size)

    def learn(self, rows: Ints) -> None:
        self._sampler.set_odds(self._table.ends[rows], self._table.odds[rows])
        self._sampler.set_odds(self._claims.standing, np.inf)

    def bursts(self) -> Bursts:
        table, sampler = self._table, self._sampler
        sampler.order = sampler.mean_order(self._unsettled, _SWEEPS, self._random, _TEMPERATURE)
        places, standing = np.argsort(sampler.order), self._claims.standing
        if (places[standing[:, 0]] > places[standing[:, 1]]).any():
            sampler.order = respecting(sampler.order, self._claims.order.beats)
        rows = self._open_neighbours()
        self._unsettled = np.unique(table.ends[rows])
        wanted = np.unique(self._widened(rows))
        idle = self._random.permutation(wanted[~table.busy[wanted]])
        idle = idle[: max(len(wanted) - int(table.busy.sum()), 0)]
        self._claims.capital.lend(idle, table.odds[idle], max(len(wanted), 1))
        return self._chooser.bursts(idle, self._claims.need(idle), among=wanted)

    def best_order(self, random: np.random.Generator) -> Ints:
        return respecting(self._sampler.estimate(random), self._claims.order.beats)

    def _open_neighbours(self) -> Ints:
        """The open pairs that no item between them could settle. With none, all are settled."""
        table, claims, order = self._table, self._claims, self._sampler.order
        while True:
            if claims.withdrawn or table.closed.any():
                grid = (order[:, None], order)
                above, below = _covering(~claims.closed(*grid) | claims.decided(*grid))
                ones, others = order[above], order[below]
            else:
                ones, others = order[:-1], order[1:]
            undecided = ~claims.decided(ones, others)
            rows = table.rows(ones[undecided], others[undecided])
            # A pair is found to have no cells only when it gets its row.
            if not table.closed[rows].any():
                return rows

    def _widened(self, rows: Ints) -> Ints:
        """Replace stalled pairs. Where only true neighbours tell anything, guesses would stick."""
        table, chooser, random = self._table, self._chooser, self._random
        rates = table.evidence_rate[rows]
        spent_on_an_item = table.totals[:, DRAWN] @ chooser.costs / max(self._size, 1)
        stalled = self._claims.need(rows) > _STALLED * spent_on_an_item * rates
        stalled &= _WIDEN * rates < table.evidence_rate[UNASKED]
        stalled |= _FAR_SLOWER * rates < table.evidence_rate[UNASKED]
        if not (count := stalled.sum()):
            return rows
        # A third look anywhere, since two proven chains may have been joined by the wrong ends.
        choices = np.column_stack(
            [table.ends[rows[stalled]], random.integers(self._size, size=count)]
        )
        items = choices[np.arange(count), random.integers(3, size=count)]
        worth = self._worth_of_pairs(items)
        better = worth.max(axis=1) > _WIDEN * self._optimistic_rate(rows[stalled])
        pairs = np.unique(np.sort(np.column_stack([items, worth.argmax(axis=1)])[better]), axis=0)
        wider = table.rows(pairs[:, 0], pairs[:, 1])
        if table.closed[wider].any():
            return rows
        return np.concatenate([rows[~stalled], rows[stalled][~better], wider])

    def _worth_of_pairs(self, items: Ints) -> Floats:
        """Of each of these items against every item."""
        places = np.argsort(self._sampler.order)
        distance = abs(places[items, None] - places)
        weakest = np.clip(self._weakest_links(places[items])[:, places], 0, _CLEAR_ODDS)
        worth = self._optimistic_rate(self._table.row_of[items])
        worth *= np.exp(-2 * weakest) / np.maximum(distance, 1) ** _DISTANCE_POWER
        worth[(distance == 0) | self._claims.settled(items[:, None], np.arange(self._size))] = 0
        return worth

    def _optimistic_rate(self, rows: Ints) -> Floats:
        table = self._table
        share = _SECOND_CHANCE / (_SECOND_CHANCE + table.drawn(np.arange(table.count)))
        rates: Floats = np.maximum(
            table.evidence_rate[: table.count], share * table.evidence_rate[UNASKED]
        )
        return rates[rows]

    def _weakest_links(self, places: Ints) -> Floats:
        """From each of these places to every place, the least log odds of a link on the way."""
        links, here = self._sampler.links(), places[:, None]
        weakest = np.full((len(places), self._size), np.inf)
        below = np.arange(len(links)) >= here
        weakest[:, 1:] = np.minimum.accumulate(np.where(below, links, np.inf), axis=1)
        upward = np.minimum.accumulate(np.where(below, np.inf, links)[:, ::-1], axis=1)[:, ::-1]
        weakest[:, :-1] = np.minimum(weakest[:, :-1], upward)
        return weakest


def _covering(usable: Mask) -> tuple[Ints, Ints]:
    """Usable pairs of places, less some that are also joined through a place between them."""
    packed = np.packbits(np.triu(usable, 1), axis=1, bitorder="little")
    below = [int.from_bytes(row.tobytes(), "little") for row in packed]
    pairs = []
    for place, rest in enumerate(below):
        while rest:
            nearest = (rest & -rest).bit_length() - 1
            pairs.append((place, nearest))
            rest &= ~(below[nearest] | 1 << nearest)
    ends = as_array(pairs)
    return ends[:, 0], ends[:, 1]
