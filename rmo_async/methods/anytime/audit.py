"""Looks for evidence against the claims. Steering alone never asks about a proven pair again."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from rmo_async.methods.anytime.claims import Claims
from rmo_async.methods.anytime.table import (
    DRAWN,
    FIRST,
    NO_BURSTS,
    SECOND,
    SQUARES,
    Bursts,
    PairTable,
)
from rmo_async.stats.arrays import Floats, Ints, Mask

# Spot checks start while they have cost less than this share of the run,
_SPOT_SHARE = 0.02
# or, at its end, less than this many calls to the cheapest oracle.
_LEAST_CALLS = 40
_TYPICAL_CALLS = 15
# A probe outlives this much bad luck, in summed margin.
_SLACK = 3.5
# A finite oracle can prove a lead that is no more than noise, and another may well reverse it.
# Leads under this many standard errors get a second opinion, for up to this share of the run.
_THIN = 2.0
_SECOND_OPINION_SHARE = 0.3
# An arm that leans against a claim by this many standard errors is probed whatever the cost.
_ALARMING = 3.0
_FEWEST_DRAWS, _MOST_DRAWS = 3, 256
# New probes are looked for when the replies have grown by this factor.
_SEARCH_GROWTH = 1.15
_MOST_CANDIDATES = 256


class _Probe(NamedTuple):
    oracle: int
    thorough: bool
    """A second opinion goes on until it sides with the claim; a spot check, while it opposes."""


class Audit:
    """A probe asks one oracle about one proven pair. Its bets decide, as they do anywhere."""

    def __init__(
        self, table: PairTable, claims: Claims, costs: Floats, random: np.random.Generator
    ) -> None:
        self._table, self._claims, self._costs, self._random = table, claims, costs, random
        self._probes: dict[int, _Probe] = {}
        self._spot_costs = np.zeros(len(costs))
        self._opinion_cost = 0.0
        self._search_at = 0.0

    def bursts(self, *, finishing: bool) -> Bursts:
        table = self._table
        self._probes = {
            row: probe
            for row, probe in self._probes.items()
            if table.busy[row] or self._worth_asking(row, thorough=probe.thorough)[probe.oracle]
        }
        due = table.calls >= self._search_at or (finishing and not self._probes)
        if due and len(self._claims.standing) and self._claims.leaders.any():
            self._search_at = table.calls * _SEARCH_GROWTH
            self._search(finishing)
        idle = [(row, *probe) for row, probe in self._probes.items() if not table.busy[row]]
        if not idle:
            return NO_BURSTS
        rows, oracles, thorough = np.array(idle, dtype=np.intp).T
        drawn = table.tally[rows, oracles, DRAWN]
        draws = np.clip(drawn // 2, _FEWEST_DRAWS, _MOST_DRAWS)
        draws = np.minimum(draws, table.cells[rows, oracles] - drawn)
        costs = draws * self._costs[oracles]
        np.add.at(self._spot_costs, oracles, costs * (1 - thorough))
        self._opinion_cost += costs @ thorough
        return Bursts(rows, oracles, draws.astype(np.intp))

    def _search(self, finishing: bool) -> None:
        table, claims = self._table, self._claims
        spent = float(table.totals[:, DRAWN] @ self._costs)
        wins = table.row_of[claims.standing[:, 0], claims.standing[:, 1]].astype(np.intp)
        wins = wins[self._sides(wins) != 0]
        against, squares = self._leans(np.arange(table.count))
        suspicion = against / np.sqrt(squares + 1)
        for row, oracle in np.argwhere(suspicion >= _ALARMING).tolist():
            self._start(row, oracle)

        leads = -against[wins].sum(axis=1) / np.sqrt(squares[wins].sum(axis=1) + 1)
        thin = wins[leads < _THIN][np.argsort(leads[leads < _THIN], kind="stable")]
        # Once the assumptions have failed, the oracles involved are heard on every win.
        for oracle in sorted({table.backer(*win) for win in claims.withdrawn}):
            for row, lead in zip(wins.tolist(), leads.tolist(), strict=True):
                self._start(row, oracle, thorough=lead < _THIN and table.oracles[oracle].finite)
        self._second_opinions(thin, _SECOND_OPINION_SHARE * spent - self._opinion_cost)

        least = _LEAST_CALLS * self._costs.min() if finishing else 0
        allowance = max(_SPOT_SHARE * spent, least) - self._spot_costs.sum()
        if allowance > 0:
            suspects = np.argwhere(suspicion > 1)
            worst_first = np.argsort(-suspicion[suspicion > 1], kind="stable")
            self._spot_checks(suspects[worst_first], wins, allowance)

    def _second_opinions(self, thin: Ints, allowance: float) -> None:
        """One for each win, from the oracle whose remaining cells cost least."""
        table = self._table
        for row in thin.tolist():
            askable = self._worth_asking(row, thorough=True)
            heard = ((table.tally[row, :, DRAWN] > 0) & ~askable).sum()
            costs = (table.cells[row] - table.tally[row, :, DRAWN]) * self._costs
            costs[~askable] = np.inf
            affordable = heard < 2 and costs.min() <= allowance
            if affordable and self._start(row, int(costs.argmin()), thorough=True):
                allowance -= costs.min()

    def _spot_checks(self, suspects: Ints, wins: Ints, allowance: float) -> None:
        spent = self._spot_costs + 1e-6 * self._random.random(len(self._costs))

        def at_random() -> Iterator[tuple[int, int]]:
            for row in self._random_claims(wins):
                yield row, int(np.where(self._worth_asking(row), spent, np.inf).argmin())

        for row, oracle in chain(suspects.tolist(), at_random()):
            if self._start(row, oracle):
                spent[oracle] += _TYPICAL_CALLS * self._costs[oracle]
                allowance -= _TYPICAL_CALLS * self._costs[oracle]
                if allowance <= 0:
                    return

    def _random_claims(self, wins: Ints) -> Iterator[int]:
        """By turns a win, on which oracles may disagree, and any claim, which may end a cycle."""
        claims, random = self._claims, self._random
        claimed = np.flatnonzero(claims.order.beats & claims.leaders[:, None])
        chosen = random.choice(claimed, min(len(claimed), _MOST_CANDIDATES), replace=False)
        pairs = np.column_stack(np.divmod(chosen, len(claims.leaders)))
        for win, pair in zip_longest(random.permutation(wins)[:_MOST_CANDIDATES].tolist(), pairs):
            if win is not None:
                yield win
            yield self._table.rows(pair[:1], pair[1:]).item()

    def _start(self, row: int, oracle: int, *, thorough: bool = False) -> bool:
        free = row not in self._probes and not self._table.busy[row]
        if started := free and bool(self._worth_asking(row, thorough=thorough)[oracle]):
            self._probes[row] = _Probe(oracle, thorough)
        return started

    def _worth_asking(self, row: int, *, thorough: bool = False) -> Mask:
        """For each oracle, whether it might yet overturn the row's claim."""
        table, rows = self._table, np.array([row])
        side = self._sides(rows).item()
        against, squares = (values[0] for values in self._leans(rows))
        # Ties and failures add no squares, and yet enough of them must end a probe.
        calls = np.maximum(squares, table.tally[row, :, DRAWN] / 4)
        bar = -_THIN * np.sqrt(calls) if thorough else np.minimum(calls / 4, 1.3 * np.sqrt(calls))
        worth: Mask = (against > bar - _SLACK) & ~table.futile[row, :, int(side > 0)] & (side != 0)
        return worth

    def _sides(self, rows: Ints) -> Ints:
        """1 where the first item is claimed to be the better, −1 where the second is, else 0."""
        first, second = self._table.ends[rows].T
        beats, leaders = self._claims.order.beats, self._claims.leaders
        forward = beats[first, second] & leaders[first]
        sides: Ints = forward.astype(np.intp) - (beats[second, first] & leaders[second])
        return sides

    def _leans(self, rows: Ints) -> tuple[Floats, Floats]:
        """Each arm's summed margin against its pair's claim, and its sum of squares."""
        tally = self._table.tally[rows]
        against = self._sides(rows)[:, None] * (tally[..., SECOND] - tally[..., FIRST])
        return against, tally[..., SQUARES]
