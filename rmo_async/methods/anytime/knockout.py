"""Steers top-K: the unbeaten items play in rounds, and the last one left takes the next place."""

import math

import numpy as np

from rmo_async.methods.anytime.claims import Claims
from rmo_async.methods.anytime.oracle_choice import OracleChooser
from rmo_async.methods.anytime.table import UNASKED, Bursts, PairTable, as_array
from rmo_async.protocol import Pair
from rmo_async.stats.arrays import Floats, Ints, Mask
from rmo_async.stats.closure import PartialOrder, respecting

# A match is adjourned while another yields evidence this many times as fast. Two weak items that
# are nearly equal are far cheaper to beat than to separate.
_ADJOURN = 4.0
# A player's opponent is sought among this many of the next in line.
_NEXT_IN_LINE = 16
# On a budget, a round gets this much less than an even share, since matches overshoot,
# and later rounds deserve more.
_OVERSHOOT = 1.38
# No match on a budget gets more than this many shares.
_MOST_SHARES = 4.0
# Beyond these log odds, calls are better spent on proofs.
_ENOUGH_ODDS = 11.0
# Log odds grow this many times as fast as log wealth, where gaps are small.
_ODDS_PER_WEALTH = 4.0


class Knockout:
    """Plays for proofs. Given `planned_calls`, it first plays the whole tournament on leads."""

    def __init__(
        self,
        table: PairTable,
        chooser: OracleChooser,
        claims: Claims,
        random: np.random.Generator,
        *,
        top: int,
        ordered: bool,
        planned_calls: int | None,
    ) -> None:
        self._table, self._chooser, self._claims = table, chooser, claims
        self._top, self._ordered, self._planned_calls = top, ordered, planned_calls
        self._size = len(table.row_of)
        self._seeding = random.permutation(self._size)
        self._leads = PartialOrder(self._size)
        self._lead_wins: list[Pair] = []
        self._on_leads = bool(planned_calls)
        self._matches = np.zeros(0, dtype=np.intp)
        self._share = 0.0
        self._least_rate = 0.0

    def learn(self, rows: Ints) -> None:
        """The odds are read when they are needed."""

    def bursts(self) -> Bursts:
        while True:
            rows, need = self._playing_on_leads() if self._on_leads else self._playing_for_proof()
            self._matches = rows
            if len(rows) or not self._start_round():
                idle = ~self._table.busy[rows]
                return self._chooser.bursts(rows[idle], need[idle], among=rows)

    def best_order(self, random: np.random.Generator) -> Ints:
        table, beats = self._table, self._claims.order.beats
        results = (self._leads.beats if self._planned_calls else beats).copy()
        for row in self._matches.tolist():
            winner, loser = table.ends[row] if table.odds[row] > 0 else table.ends[row, ::-1]
            if not results[loser, winner]:
                results[winner] |= results[loser]
                results[winner, loser] = True
        net_losses = results.sum(axis=0) - results.sum(axis=1)
        return respecting(np.lexsort((-table.net_wins(), net_losses)), beats)

    def _playing_for_proof(self) -> tuple[Ints, Floats]:
        rows = self._matches
        settled = self._claims.settled(*self._table.ends[rows].T)
        rows = rows[~settled & (self._relative_rate(rows) >= self._least_rate)]
        return rows, self._claims.need(rows)

    def _playing_on_leads(self) -> tuple[Ints, Floats]:
        """A match ends at the log odds that its share of the calls buys on average."""
        table, rows = self._table, self._matches
        if not len(rows):
            return rows, np.zeros(0)
        odds, drawn, ends = table.odds[rows], table.drawn(rows), table.ends[rows]
        gained = abs(table.odds[: table.count]).sum()
        lacking = min(self._share * (gained + 1) / (table.calls + 1), _ENOUGH_ODDS) - abs(odds)
        over = (lacking <= 0) | (drawn >= _MOST_SHARES * self._share)
        over = (over | self._claims.settled(*ends.T)) & ~table.busy[rows]
        beats, played = self._claims.order.beats, over & table.cells[rows].any(axis=1)
        for (first, second), lean in zip(ends[played].tolist(), odds[played].tolist(), strict=True):
            upset = beats[second, first] or (lean < 0 and not beats[first, second])
            self._lead_wins.append((second, first) if upset else (first, second))
            self._leads.add(*self._lead_wins[-1])
        need = np.minimum(lacking / _ODDS_PER_WEALTH, self._claims.need(rows))
        return rows[~over], need[~over]

    def _start_round(self) -> bool:
        """False if the top is settled."""
        if self._top == self._size:
            return False
        beats = (self._leads if self._on_leads else self._claims.order).beats
        draw = self._draw_on_leads if self._on_leads else self._draw_for_proof
        wins = as_array(self._lead_wins) if self._on_leads else self._claims.standing
        above = np.bincount(wins[:, 1], minlength=self._size)
        placed = np.zeros(0, dtype=np.intp)
        while len(unbeaten := self._seeding[above[self._seeding] == 0]):
            full = len(placed) >= self._top
            players = unbeaten[:0] if full else self._contenders(unbeaten, beats)
            if draw(players, placed, unbeaten):
                return True
            if full:
                break
            placed = np.concatenate([placed, players])
            above -= np.bincount(wins[np.isin(wins[:, 0], players), 1], minlength=self._size)
            above[placed] = -1
        was_on_leads, self._on_leads = self._on_leads, False
        return was_on_leads

    def _contenders(self, unbeaten: Ints, beats: Mask) -> Ints:
        """Fewest wins first. Of two items too close to call, one plays on for both."""
        table = self._table
        if not self._on_leads:
            rows = np.flatnonzero(table.closed)
            tied = table.ends[rows[table.drawn(rows) > 0]]
            tied = tied[np.isin(tied, unbeaten).all(axis=1)]
            later = np.argsort(self._seeding)[tied].argmax(axis=1)
            unbeaten = unbeaten[~np.isin(unbeaten, tied[np.arange(len(tied)), later])]
        return unbeaten[np.argsort(beats[unbeaten].sum(axis=1), kind="stable")]

    def _draw_on_leads(self, players: Ints, placed: Ints, unbeaten: Ints) -> bool:
        table = self._table
        pairs = self._pairings(players)
        has_cells = table.cells[table.row_of[pairs[:, 0], pairs[:, 1]]].sum(axis=1) > 0
        self._matches = table.rows(*_disjoint(pairs[has_cells]).T)
        replays = max(self._top - len(placed) - 1, 0)
        matches_left = len(players) + 1 + replays * math.log2(self._size)
        calls_left = (self._planned_calls or 0) - table.calls
        self._share = max(calls_left / (_OVERSHOOT * matches_left), 0.5)
        return bool(len(self._matches))

    def _draw_for_proof(self, players: Ints, placed: Ints, unbeaten: Ints) -> bool:
        """Pair the players, and set each placed item against the unbeaten that it isn't above."""
        pairs = self._pairings(players)
        among, across = self._worth(*pairs.T), self._worth(placed[:, None], unbeaten)
        best = max(among.max(initial=0), across.max(initial=0))
        if not self._ordered and len(placed) + len(unbeaten) <= self._top and best < 1 / _ADJOURN:
            return False
        if not best:
            return len(players) > 1 and self._draw_from_the_beaten(players)
        self._least_rate = best / _ADJOURN
        above, below = np.nonzero(across >= self._least_rate)
        drawn = [
            _disjoint(pairs[among >= self._least_rate]),
            np.column_stack([placed[above], unbeaten[below]]),
        ]
        self._matches = self._table.rows(*np.concatenate(drawn).T)
        return True

    def _draw_from_the_beaten(self, players: Ints) -> bool:
        """Players that cannot meet, for want of cells, may be linked through other items."""
        worth = self._worth(players[:, None], np.arange(self._size))
        worth[np.arange(len(players)), players] = 0
        able = worth.any(axis=1)
        self._matches = self._table.rows(players[able], worth[able].argmax(axis=1))
        self._least_rate = worth[able].max(axis=1).min(initial=1) / _ADJOURN
        return bool(able.any())

    def _pairings(self, players: Ints) -> Ints:
        """In order of preference: the matches already begun, oldest first, then near neighbours."""
        ends = self._table.ends[1 : self._table.count]
        ones, steps = np.divmod(np.arange(len(players) * _NEXT_IN_LINE), _NEXT_IN_LINE)
        near = np.column_stack([ones, ones + steps + 1])
        begun = ends[np.isin(ends, players).all(axis=1)]
        return np.concatenate([begun, players[near[near[:, 1] < len(players)]]])

    def _worth(self, ones: Ints, others: Ints) -> Floats:
        rates = self._relative_rate(self._table.row_of[ones, others])
        return np.where(self._claims.settled(ones, others), 0, rates)

    def _relative_rate(self, rows: Ints) -> Floats:
        """As a share of a new pair's."""
        shares: Floats = self._table.evidence_rate[rows] / self._table.evidence_rate[UNASKED]
        return shares


def _disjoint(pairs: Ints) -> Ints:
    """Each pair that shares no item with one kept before it."""
    taken: set[int] = set()
    kept = []
    for one, other in pairs.tolist():
        if one not in taken and other not in taken:
            taken.update((one, other))
            kept.append((one, other))
    return as_array(kept)
