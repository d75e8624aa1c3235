"""Active Top-K ranking (Mohajer, Suh and Elmahdy, 2017), and its baseline from Braverman et al.

Every match is a majority of a fixed number of votes, so nothing is proven.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from rmo_async.budget import check_amount
from rmo_async.errors import InputError
from rmo_async.methods.duels.endings import check_draws
from rmo_async.methods.papers.forecast import about, binding_budget, within_cells
from rmo_async.methods.papers.sorters.heap import heap_of_groups
from rmo_async.methods.papers.sorters.knock_out import knock_out, one_by_one, sieve
from rmo_async.methods.papers.sorters.round_robin import OPENING_SHARE, opening_round
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.protocol import Estimate, Problem, Routine

SMALLEST_GAP = 1e-5
"""Stands in for a tolerance of 0, which no number of votes could serve."""


@dataclass(frozen=True, kw_only=True)
class _ByMajority:
    name: ClassVar[str]
    m: int | None = None
    """The votes in a match. Left out, it follows from `gap`, the budget or the tolerance."""
    gap: float | None = None
    """The least |p − ½| that matters, if known: √Δ_K, for sorting or for partitioning."""

    def __post_init__(self) -> None:
        check_draws("m", self.m)
        check_amount("gap", self.gap, positive=True)
        if self.gap is not None and not SMALLEST_GAP <= self.gap <= 0.5:
            raise InputError(
                f"gap is a chance of winning less ½, so it must be from {SMALLEST_GAP:g} to 0.5, "
                f"not {self.gap!r}."
            )
        if self.m is not None and self.gap is not None:
            raise InputError("Give m or gap, not both: gap serves only to work out m.")

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        state = SortState(problem)
        votes, reason = self.votes(problem)
        notes = [f"m = {votes:,}, {reason}."]
        if self._places(problem) < state.places:
            notes.append("Only first place was played for. Set top to play for more.")
        guarantee = "Nothing is proven: each match is a majority of a fixed number of votes."
        state.arena.publish(lambda: state.estimate(guarantee, notes, proves=False))
        yield from opening_round(state.arena, self._opening_draws(problem, votes), notes)
        yield from self._play(state, votes)
        return state.estimate(guarantee, notes, proves=False)

    def appetite(self, problem: Problem) -> str:
        votes, reason = self.votes(problem)
        calls = within_cells(problem, self._matches(problem) * votes)
        return f"{self.name} needs up to {about(calls)}: m = {votes:,}, {reason}."

    def votes(self, problem: Problem) -> tuple[int, str]:
        """m, and where it comes from."""
        if self.m is not None:
            return int(self.m), "as given"
        # Equation 16, with δ in place of (log n)^−ε: a match errs with a chance of exp(−2 m gap²).
        gap = self.gap or min(max(problem.tolerance_or_default, SMALLEST_GAP), 0.5)
        crucial = max(self._crucial_matches(problem), 1)
        enough = math.ceil(math.log(crucial / problem.delta) / (2 * gap**2)) | 1
        if self.gap is None and (budget := binding_budget(problem)) is not None:
            affordable = budget // max(self._matches(problem), 1)
            if affordable < enough:
                # An even number of votes is no surer than one fewer.
                return max(affordable - 1, 0) | 1, "which is what the budget allows"
        return enough, f"which is enough for gaps of {gap:g}"

    def _opening_draws(self, problem: Problem, votes: int) -> float:
        need = within_cells(problem, self._matches(problem) * votes)
        budget = binding_budget(problem)
        room = math.inf if budget is None else budget - need
        # Where m was cut to fit the budget, the opening round must not eat into it.
        return max(min(need * OPENING_SHARE, room), 0) if problem.timed else 0

    def _places(self, problem: Problem) -> int:
        return problem.top or min(problem.size, 1)

    def _matches(self, problem: Problem) -> int:
        """The most matches that can be played."""
        return sum(problem.size - 1 - place for place in range(self._places(problem)))

    def _crucial_matches(self, problem: Problem) -> int:
        """The most matches in which an upset could change the answer."""
        return self._places(problem) * _rounds(problem.size)

    def _play(self, state: SortState, votes: int) -> Routine[None]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Select(_ByMajority):
    """Algorithm 1: a knock-out for first place. With `top=K`, it is repeated K times."""

    name: ClassVar[str] = "select"

    def _play(self, state: SortState, votes: int) -> Routine[None]:
        return one_by_one(state, knock_out, self._places(state.problem), votes)


@dataclass(frozen=True, kw_only=True)
class Top(_ByMajority):
    """Algorithm 2. Sorting and partitioning are the same run: the order, or just its set."""

    name: ClassVar[str] = "top"

    def _places(self, problem: Problem) -> int:
        return problem.top or problem.size

    def _matches(self, problem: Problem) -> int:
        places, group = self._groups(problem)
        reruns = max(places - 1, 0) * max(group - 2, 0)
        return problem.size - places + reruns + _heap_matches(problem.size, places)

    def _crucial_matches(self, problem: Problem) -> int:
        places, group = self._groups(problem)
        return (2 * places - 1) * _rounds(group) + _heap_matches(problem.size, places)

    def _groups(self, problem: Problem) -> tuple[int, int]:
        """How many there are, and the size of the largest."""
        places = self._places(problem)
        return places, math.ceil(problem.size / max(places, 1))

    def _play(self, state: SortState, votes: int) -> Routine[None]:
        return heap_of_groups(state, votes)


@dataclass(frozen=True, kw_only=True)
class Braverman(_ByMajority):
    """Braverman, Mao and Weinberg (2016), repeated for a top K. Their c is `m` here."""

    name: ClassVar[str] = "braverman"

    def _matches(self, problem: Problem) -> int:
        """In matches of m votes: one for each item in both knock-outs, and two in the sieve."""
        return 4 * super()._matches(problem)

    def _crucial_matches(self, problem: Problem) -> int:
        """Each later match is at least twice as long as the sieve's first, and far safer."""
        return 2 * self._places(problem)

    def _play(self, state: SortState, votes: int) -> Routine[None]:
        return one_by_one(state, sieve, self._places(state.problem), votes)


def _rounds(size: int) -> int:
    return max(size - 1, 0).bit_length()


def _heap_matches(size: int, places: int) -> int:
    """Building a heap, then sinking a new root for each later place. A level takes two matches."""
    depths = (min(places, size - placed).bit_length() - 1 for placed in range(1, places))
    return 2 * (places - places.bit_count() + sum(depths))
