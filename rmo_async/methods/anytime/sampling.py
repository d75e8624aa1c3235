"""Turns bursts into requests, and their replies into margins."""

import numpy as np

from rmo_async.methods.anytime.table import Bursts, PairTable
from rmo_async.protocol import Problem, Reply, Request
from rmo_async.stats.arrays import Floats
from rmo_async.stats.seeds import hash_seed, nth_seed


class RequestSampler:
    """Shows each fresh draw in a random order, and deals a finite arm's cells in a random one."""

    def __init__(self, problem: Problem, table: PairTable) -> None:
        self._problem, self._table = problem, table
        self._random = np.random.default_rng(hash_seed(problem.seed, "sides"))
        self._unasked: dict[tuple[int, int, int], _ShuffledCells] = {}

    def requests(self, bursts: Bursts) -> list[Request]:
        table = self._table
        coins = iter((self._random.random(bursts.draws.sum()) < 0.5).tolist())
        requests: list[Request] = []
        for (first, second), column, draws in zip(
            table.ends[bursts.rows].tolist(),
            bursts.oracles.tolist(),
            bursts.draws.tolist(),
            strict=True,
        ):
            oracle = table.columns[column]
            if table.oracles[column].finite:
                arm = (oracle, first, second)
                if arm not in self._unasked:
                    self._unasked[arm] = _ShuffledCells(self._problem, *arm)
                requests += [self._unasked[arm].take() for _ in range(draws)]
            else:
                sides = (Request(oracle, first, second), Request(oracle, second, first))
                requests += [sides[next(coins)] for _ in range(draws)]
        return requests


def margins(replies: list[Reply]) -> Floats:
    """From −1 to 1, for the item with the lower position. NaN for a failure."""
    return np.array(
        [
            np.nan if failed else 2 * total - 1 if request.left < request.right else 1 - 2 * total
            for request, total, _, failed, *_ in replies
        ]
    )


class _ShuffledCells:
    """A pair's cells in both orders, shuffled lazily (Fisher-Yates), since few are ever dealt."""

    def __init__(self, problem: Problem, oracle: int, first: int, second: int) -> None:
        view = problem.oracles[oracle]
        self._arm = (oracle, first, second)
        self._forward = len(view.cases(first, second))
        self._left = self._forward + len(view.cases(second, first))
        self._seed = hash_seed(problem.seed, view.name, problem.items[first], problem.items[second])
        self._moved: dict[int, int] = {}

    def take(self) -> Request:
        place = nth_seed(self._seed, self._left) % self._left
        self._left -= 1
        cell = self._moved.get(place, place)
        self._moved[place] = self._moved.pop(self._left, self._left)
        oracle, first, second = self._arm
        if cell < self._forward:
            return Request(oracle, first, second, cell)
        return Request(oracle, second, first, cell - self._forward)
