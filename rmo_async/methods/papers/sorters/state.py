"""What a sorter has found so far, and the best order that follows from it."""

from collections.abc import Sequence

import numpy as np

from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.duels.endings import dissenters
from rmo_async.protocol import Estimate, Pair, Problem
from rmo_async.results.findings import Conflict
from rmo_async.stats.closure import PartialOrder, respecting

_NOTHING_KNOWN = "No duel has told any items apart, so the order means nothing."


class SortState:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.arena = Arena(problem)
        self.places = problem.top or problem.size
        """How many of the best items are wanted."""
        self.leaders: list[int] = []
        """The best items, in order."""
        self.chain: list[int] = []
        """Items in order among themselves. Others may belong between them."""
        self.known = PartialOrder(problem.size)
        self._claims: list[Pair] = []
        self._cycles: list[Pair] = []

    def claim(self, winner: int, pair: Pair) -> None:
        claim = (winner, pair[0] + pair[1] - winner)
        # One that closes a cycle is kept too, so that the driver withdraws the whole cycle.
        self._claims.append(claim)
        if not self.known.add(*claim):
            self._cycles.append(claim)

    def order(self) -> list[int]:
        """Claims come first, then the sorter's own order, then all verdicts' margins."""
        chain, chained, leading = iter(self.chain), set(self.chain), set(self.leaders)
        guess = [next(chain) if item in chained else item for item in self.arena.standings()]
        guess = self.leaders + [item for item in guess if item not in leading]
        order: list[int] = respecting(np.array(guess, dtype=np.intp), self.known.beats).tolist()
        return order

    def estimate(self, guarantee: str, notes: Sequence[str], *, proves: bool) -> Estimate:
        names, beats = self.problem.items, self.known.beats
        endings = [(match.ending, pair) for pair, match in self.arena.matches.items()]
        conflicts = [
            Conflict(
                "disagreement",
                [names[item] for item in pair],
                [self.problem.oracles[oracle].name for oracle in dissenters(match)],
            )
            for pair, match in self.arena.matches.items()
            if match.ending == "disagreement"
        ]
        for winner, loser in self._cycles:
            between = np.flatnonzero(beats[loser] & beats[:, winner]).tolist()
            conflicts.append(Conflict("cycle", [names[item] for item in (winner, loser, *between)]))
        if len(names) > 1 and not self.arena.margins.any():
            notes = [*notes, _NOTHING_KNOWN]
        return Estimate(
            self.order(),
            proven=list(self._claims) if proves else (),
            too_close=[pair for ending, pair in endings if ending == "too-close"],
            undecidable=[p for ending, p in endings if ending in ("undecidable", "disagreement")],
            guarantee=guarantee,
            conflicts=conflicts,
            notes=list(notes),
        )
