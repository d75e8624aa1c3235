"""A simulated oracle whose only randomness is the query's seed."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Unpack

import anyio
import numpy as np
from numpy.typing import ArrayLike

from rmo_async import InputError, NoVerdict, Oracle, Query, Retry, TryAgain
from rmo_async.plugins import Floats, OracleOptions, check_amount, nth_uniform


class Bernoulli(Oracle):
    def __init__(
        self,
        name: str,
        items: Sequence[str],
        matrix: ArrayLike,
        *,
        ties: float = 0.0,
        position_bias: float = 0.0,
        faults: float = 0.0,
        failures: float = 0.0,
        latency: float | tuple[float, float] = 0.0,
        latency_sigma: float = 0.0,
        **options: Unpack[OracleOptions],
    ) -> None:
        """`matrix[i][j]` is the chance that item i beats item j.

        A share `ties` of verdicts are ties. Of the rest, a share `position_bias` go to the first
        item whatever it is (to the second, if negative). A share `faults` of attempts must be
        tried again, and a share `failures` of draws have no verdict. `latency` is in seconds: one
        value or a uniform range, times a log-normal factor whose median is 1.
        """
        options.setdefault("usd_per_call", 0.0)
        options.setdefault("repeatable", True)
        options.setdefault("concurrency", 64)
        options.setdefault("retry", Retry(first_delay=0.001, max_delay=0.05))
        super().__init__(name, **options)
        self.items = list(items)
        self.matrix = _checked_matrix(name, self.items, matrix)
        shares = {"ties": ties, "faults": faults, "failures": failures}
        for option, share in {**shares, "position_bias": abs(position_bias)}.items():
            if not 0 <= share <= 1:
                raise InputError(f"{name}: {option} is a share, and cannot be {share!r}.")
        self.ties, self.position_bias = ties, position_bias
        self.faults, self.failures = faults, failures
        self.latency = (latency, latency) if isinstance(latency, int | float) else latency
        self.latency_sigma = latency_sigma
        for seconds in (*self.latency, latency_sigma):
            check_amount(f"{name}: latency", seconds)
        # Not tied to latency: that must never change which verdicts a seed gives.
        self.bulk = not (faults or failures) and type(self).compare is Bernoulli.compare
        self._index = {item: position for position, item in enumerate(self.items)}

    def fingerprint(self) -> str:
        return repr((self.name, self.ties, self.position_bias, self.failures))

    def key(self, query: Query) -> str:
        return repr((query.left, query.right, self._left_wins(query)))

    async def compare(self, query: Query) -> float:
        low, high = self.latency
        if high:
            seconds = low + (high - low) * nth_uniform(query.seed, 3 * query.attempt)
            quantile = nth_uniform(query.seed, 3 * query.attempt + 1) or 0.5
            await anyio.sleep(
                seconds * math.exp(self.latency_sigma * NormalDist().inv_cdf(quantile))
            )
        return self.compare_now(query)

    def compare_now(self, query: Query) -> float:
        if self.faults and nth_uniform(query.seed, 3 * query.attempt + 2) < self.faults:
            raise TryAgain("a simulated fault")
        if self.failures and nth_uniform(query.seed, 2) < self.failures:
            raise NoVerdict("a simulated failure")
        if self.ties and nth_uniform(query.seed, 1) < self.ties:
            return 0.5
        return float(nth_uniform(query.seed, 0) < self._left_wins(query))

    def compare_many(self, query: Query, draws: int) -> float:
        random = np.random.default_rng(query.seed)
        ties = random.binomial(draws, self.ties) if self.ties else 0
        return float(random.binomial(draws - ties, self._left_wins(query)) + ties / 2)

    def _left_wins(self, query: Query) -> float:
        fair: float = self.matrix.item(self._index[query.left], self._index[query.right])
        return fair * (1 - abs(self.position_bias)) + max(self.position_bias, 0)


def _checked_matrix(name: str, items: Sequence[str], matrix: ArrayLike) -> Floats:
    size = len(items)
    try:
        chances = np.array(matrix, dtype=float).reshape(size, size)
    except ValueError:
        raise InputError(f"{name}: the matrix must hold {size} rows of {size} numbers.") from None
    np.fill_diagonal(chances, 0.5)
    sound = (chances >= 0) & (chances <= 1) & (abs(chances + chances.T - 1) < 1e-6)
    if not sound.all():
        i, j = np.argwhere(~sound)[0]
        raise InputError(
            f"{name}: the chances for {items[i]!r} and {items[j]!r} are {chances[i, j]} and "
            f"{chances[j, i]}. They must lie in [0, 1] and add up to 1."
        )
    return chances
