"""Which cells are left to ask. It keeps only the pairs that have been asked about."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from statistics import fmean

import numpy as np

from rmo_async.errors import InputError
from rmo_async.protocol import CellId, OracleView, Problem, Request
from rmo_async.stats.seeds import hash_seed, nth_seed

_SAMPLED_PAIRS = 64
_FEWEST_CASES = 0.2


def sampled_cases(view: OracleView, size: int) -> Iterator[list[Sequence[Hashable]]]:
    """The cases of a few pairs, in both orders."""
    for number in range(_SAMPLED_PAIRS):
        one, step = divmod(nth_seed(0, number) % (size * (size - 1)), size - 1)
        other = (one + 1 + step) % size
        yield [view.cases(one, other), view.cases(other, one)]


def _mean_cases(view: OracleView, size: int) -> float:
    if not view.finite:
        return math.inf
    return fmean(len(cases) for pair in sampled_cases(view, size) for cases in pair)


class UnaskedCells:
    def __init__(self, problem: Problem) -> None:
        self._views, self._size = problem.oracles, problem.size
        self._seed = hash_seed(problem.seed, "cells")
        cases = [_mean_cases(view, problem.size) if view.weight else 0 for view in self._views]
        # Pairs are chosen first, so most of them must have a cell.
        if max(cases) < _FEWEST_CASES:
            raise InputError(
                f"With {problem.size:,} items, win-rate needs oracles that can judge most pairs. "
                "For votes that were recorded on only a few of them, use `rmo fit`."
            )
        weights = np.array([view.weight for view in self._views]) * np.greater(cases, 0)
        self.weights = weights / weights.sum()
        self.oracles: list[int] = np.flatnonzero(weights).tolist()
        self.share = self.weights / (2 * (problem.size - 1) * np.maximum(cases, 1e-9))
        """What a win in one of each oracle's cells adds to a win rate. 0 if it is unlimited."""
        self.exhausted: list[set[int]] = [set() for _ in self._views]
        """For each oracle, left × size + right of the ordered pairs that have no cell left."""
        self._asked: set[CellId] = set()

    def exclude(self, requests: Iterable[Request]) -> None:
        """An unlimited oracle is not asked about these pairs again: it would repeat its draws."""
        self._asked.update(request.cell for request in requests)

    def take(self, oracle: int, left: int, right: int) -> Request | None:
        """An unasked cell of the pair. Each pair starts at a case of its own."""
        view, pair = self._views[oracle], left * self._size + right
        start = nth_seed(self._seed, pair)
        count = len(view.cases(left, right)) if view.finite else 1
        cases = ((start + step) % count if view.finite else None for step in range(count))
        found = list(islice((x for x in cases if (oracle, left, right, x) not in self._asked), 2))
        if not found or (view.finite and len(found) == 1):
            self.exhausted[oracle].add(pair)
        if found and view.finite:
            self._asked.add((oracle, left, right, found[0]))
        return Request(oracle, left, right, found[0]) if found else None
