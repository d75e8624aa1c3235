"""Groups a pair's cells into independent observations: one for each prompt."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rmo_async.errors import InputError
from rmo_async.protocol import Problem, Reply, Request
from rmo_async.stats.seeds import hash_seed, nth_uniform


class Observation(NamedTuple):
    score: float
    """The candidate's weighted mean score, with each failure as 0."""
    failed: float
    """The share of that mean which failures leave unknown. A retry may have hidden a verdict, so
    it counts as one."""
    weight: float
    """The weight of the oracles that judge this prompt, as a share of the most on any prompt."""


class Observations:
    def __init__(self, problem: Problem, candidate: int, baseline: int) -> None:
        self._problem = problem
        self.orders = (candidate, baseline), (baseline, candidate)
        weighted = [index for index, oracle in enumerate(problem.oracles) if oracle.weight]
        finite = [index for index in weighted if problem.oracles[index].finite]
        self._unlimited = [index for index in weighted if index not in finite]
        self.promptless = False
        self.cells = self._cells_by_prompt(finite)
        """By a hash of the prompt, in an order that only the seed decides."""
        if not (self.cells or self._unlimited):
            names = " and ".join(repr(problem.items[item]) for item in self.orders[0])
            raise InputError(f"No oracle has a prompt on which to compare {names}.")
        draws = self._fresh_draws(0)
        self._heaviest = max(
            self._weight([*cells, *draws]) for cells in self.cells.values() or [[]]
        )

    def requests(self, prompt: int) -> list[Request]:
        """With only unlimited oracles, `prompt` is the observation's number."""
        return [*self.cells.get(prompt, ()), *self._fresh_draws(prompt)]

    def read(self, replies: Sequence[Reply]) -> Observation:
        """Repeats are averaged, then an oracle's orders of display, then oracles by weight."""
        requests = [reply.request for reply in replies]
        repeats = Counter((request.oracle, request.left) for request in requests)
        orders = Counter(oracle for oracle, _ in repeats)
        weight = self._weight(requests)
        score = failed = 0.0
        for reply in replies:
            oracle, left = reply.request[:2]
            share = self._problem.oracles[oracle].weight / weight
            share /= orders[oracle] * repeats[oracle, left]
            if reply.failed:
                failed += share
            else:
                mean = reply.total / reply.verdicts
                score += share * (mean if left == self.orders[0][0] else 1 - mean)
        return Observation(score, failed, weight / self._heaviest)

    def _cells_by_prompt(self, oracles: Sequence[int]) -> dict[int, list[Request]]:
        problem = self._problem
        cells: dict[tuple[Hashable, ...], list[Request]] = {}
        for index in oracles:
            oracle = problem.oracles[index]
            for left, right in self.orders:
                for position, case in enumerate(oracle.cases(left, right)):
                    prompt = oracle.prompt(case)
                    self.promptless |= prompt is None
                    alone = (oracle.name, problem.items[left], position)
                    # The order is fixed, so asking for old failures again changes no later request.
                    request = Request(index, left, right, position, since=problem.epoch)
                    cells.setdefault(alone if prompt is None else (prompt,), []).append(request)
        # By hash, so that the order of a file's rows plays no part.
        keys = sorted(cells, key=lambda key: hash_seed(problem.seed, key))
        return {hash_seed(key): cells[key] for key in keys}

    def _fresh_draws(self, number: int) -> list[Request]:
        problem = self._problem
        return [
            Request(index, *self.orders[nth_uniform(hash_seed(problem.seed, index), number) < 0.5])
            for index in self._unlimited
        ]

    def _weight(self, requests: Sequence[Request]) -> float:
        oracles = {request.oracle for request in requests}
        return math.fsum(self._problem.oracles[index].weight for index in oracles)
