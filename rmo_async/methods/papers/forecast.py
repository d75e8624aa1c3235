"""Forecasts a method's calls, by running parts of it against made-up oracles."""

import math
from collections import Counter
from dataclasses import replace
from itertools import permutations
from typing import TypeVar

from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.protocol import Pair, Problem, Reply, Routine
from rmo_async.text import roughly

T = TypeVar("T")

TYPICAL_CHANCE = 0.65
"""How often the better item wins, in the forecasts that `appetite` gives."""


def cells_for_each_pair(problem: Problem) -> float:
    """The mean number of calls that a pair can take at most. Infinite with an unlimited oracle."""
    views = [view for view in problem.oracles if view.weight]
    if not all(view.finite for view in views):
        return math.inf
    pairs = permutations(range(problem.size), 2)
    cells = sum(len(view.cases(*pair)) for pair in pairs for view in views)
    return cells / (math.comb(problem.size, 2) or 1)


def within_cells(problem: Problem, calls: float) -> float:
    """No method can make more calls than there are cells."""
    pairs = math.comb(problem.size, 2)
    return min(calls, pairs * cells_for_each_pair(problem)) if pairs else 0


def binding_budget(problem: Problem) -> int | None:
    """The calls to plan for. None if there is no budget, or if it covers every cell."""
    budget = problem.planned_calls
    return None if budget is None or within_cells(problem, math.inf) < budget + 0.5 else budget


def about(calls: float) -> str:
    return f"about {roughly(calls):,} calls"


class TrialRun:
    """A sort in which the item in the lower position wins with this `chance`."""

    def __init__(self, problem: Problem, chance: float) -> None:
        unlimited = [replace(view, finite=False) for view in problem.oracles]
        self.state = SortState(replace(problem, oracles=unlimited, seed=0))
        self._chance = chance
        self._cells = cells_for_each_pair(problem)
        self._draws: Counter[Pair] = Counter()

    @property
    def calls(self) -> float:
        return sum(min(draws, self._cells) for draws in self._draws.values())

    def run(self, routine: Routine[T]) -> T:
        """Drive a routine that waits for all that it asks."""
        unseen: list[Reply] = []
        random = self.state.arena.random
        try:
            step = next(routine)
            while True:
                for request in step.ask:
                    (left, right), draws = request.pair, request.draws
                    self._draws[min(left, right), max(left, right)] += draws
                    chance = self._chance if left < right else 1 - self._chance
                    unseen.append(Reply(request, random.binomial(draws, chance), draws, 0))
                replies, unseen = unseen[: step.wait], unseen[step.wait :]
                step = routine.send(replies)
        except StopIteration as stop:
            result: T = stop.value
            return result
