"""Makes any oracle unreliable, in the same way on every run."""

import math
from collections import Counter
from typing import Any, Unpack

import anyio

from rmo_async.budget import FREE, Cost, check_amount
from rmo_async.errors import InputError
from rmo_async.oracles.faults import NoVerdict, OracleDead, TryAgain
from rmo_async.oracles.function import Compare, FunctionOracle
from rmo_async.oracles.oracle import Oracle, OracleOptions, Outcome, Query
from rmo_async.stats.seeds import hash_seed, nth_uniform
from rmo_async.testing.scripted import QUICK_RETRY

_NONSENSE: tuple[Any, ...] = (math.nan, None, -0.5, 2.0, "left")
_PASSED_ON = (
    "answer_cost", "answer_json", "answers_per_call", "cases", "close", "cluster", "contents",
    "count_cells", "criterion", "fingerprint", "finished", "grades", "identity", "images", "key",
    "known_verdict", "lengths", "missing", "open", "part", "prepare", "prompt", "prompt_json",
    "recall", "recount", "source_id", "style", "suppliers", "task", "together", "voters",
)  # fmt: skip


class FaultyOracle(Oracle):
    def __init__(
        self,
        oracle: Oracle | Compare,
        *,
        try_again: float = 0.0,
        hangs: float = 0.0,
        nonsense: float = 0.0,
        no_verdict: float = 0.0,
        dies_after: int | None = None,
        seed: int = 0,
        **options: Unpack[OracleOptions],
    ) -> None:
        """Stand in for `oracle`, under its name and with its settings, but for quick retries.

        `try_again`, `hangs` and `nonsense` are shares of attempts, and `no_verdict` is a share of
        queries. Which are hit depends only on `seed` and the query. With `hangs`, `timeout` is
        one second unless given. After `dies_after` attempts, every one raises `OracleDead`.
        `injected` counts each kind.
        """
        inner = oracle if isinstance(oracle, Oracle) else FunctionOracle(oracle)
        inherited: Any = {key: getattr(inner, key) for key in OracleOptions.__optional_keys__}
        inherited.update({"retry": QUICK_RETRY, **({"timeout": 1.0} if hangs else {}), **options})
        super().__init__(inner.name, **inherited)
        self._shares = {"try_again": try_again, "hangs": hangs, "nonsense": nonsense}
        for option, share in {**self._shares, "no_verdict": no_verdict}.items():
            check_amount(option, share)
        check_amount("dies_after", dies_after, whole=True)
        if no_verdict > 1 or math.fsum(self._shares.values()) > 1:
            raise InputError("no_verdict, and try_again + hangs + nonsense, must be at most 1.")
        self.oracle = inner
        self.notes = inner.notes
        self.items, self.prepares = inner.items, inner.prepares
        self.endpoint, self.by_people = inner.endpoint, inner.by_people
        self.price_is_a_guess = inner.price_is_a_guess and "usd_per_call" not in options
        for hook in _PASSED_ON:
            setattr(self, hook, getattr(inner, hook))
        self._repriced = "usd_per_call" in options
        self._no_verdict, self._dies_after, self._seed = no_verdict, dies_after, seed
        self._attempts = 0
        self.injected = Counter[str]()

    async def compare(self, query: Query) -> Outcome:
        seed = hash_seed(self._seed, query.seed)
        kind = self._fault(seed, query.attempt)
        if kind is None:
            return await self.oracle.compare(query)
        self.injected[kind] += 1
        if kind == "dead":
            raise OracleDead("an injected end", cost=FREE)
        if kind == "no_verdict":
            raise NoVerdict("an injected failure")
        if kind == "nonsense":
            nonsense: float = _NONSENSE[seed % len(_NONSENSE)]
            return nonsense
        if kind == "hangs":
            await anyio.sleep_forever()
        raise TryAgain("an injected fault")

    def _fault(self, seed: int, attempt: int) -> str | None:
        self._attempts += 1
        if self._dies_after is not None and self._attempts > self._dies_after:
            return "dead"
        draw = nth_uniform(seed, attempt)
        for kind, share in self._shares.items():
            if (draw := draw - share) < 0:
                return kind
        return "no_verdict" if nth_uniform(seed, 0) < self._no_verdict else None

    @property
    def price(self) -> float | None:
        return self.usd_per_call if self._repriced else self.oracle.price

    @property
    def paid(self) -> bool:
        return super().paid if self._repriced else self.oracle.paid

    def worst_case(self, query: Query) -> Cost:
        return super().worst_case(query) if self._repriced else self.oracle.worst_case(query)

    def settings(self) -> dict[str, object]:
        faults = {**self._shares, "no_verdict": self._no_verdict, "dies_after": self._dies_after}
        return {**self.oracle.settings(), **super().settings(), **faults, "seed": self._seed}
