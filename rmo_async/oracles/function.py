"""Turns a plain function into an oracle."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import TypeAlias, Unpack

import anyio
from anyio.lowlevel import RunVar

from rmo_async.errors import InputError
from rmo_async.oracles.oracle import Oracle, OracleOptions, Outcome, Query

Compare: TypeAlias = Callable[[Query], Outcome | Awaitable[Outcome]]


class FunctionOracle(Oracle):
    """`FunctionOracle(compare)`, where `compare(query)` is sync or async and returns a score.

    A sync function runs in worker threads, `concurrency` at a time.
    """

    def __init__(
        self,
        function: Compare,
        *,
        name: str | None = None,
        cases: Sequence[Hashable] | None = None,
        answers_per_call: int = 2,
        **options: Unpack[OracleOptions],
    ) -> None:
        inner = function.func if isinstance(function, partial) else function
        super().__init__(name or str(getattr(inner, "__name__", type(inner).__name__)), **options)
        try:
            inspect.signature(function).bind(None)
        except (TypeError, ValueError):
            raise InputError(
                f"Oracle {self.name!r} must be an Oracle, or a function of one argument: the query."
            ) from None
        self.answers_per_call = answers_per_call
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self._cases = cases
        self._threads: RunVar[anyio.CapacityLimiter] = RunVar("threads")
        self.has_a_given_name = bool(name)

    def cases(self, left: str, right: str) -> Sequence[Hashable] | None:
        return self._cases

    def fingerprint(self) -> str:
        return ascii([self.name])

    def identity(self) -> dict[str, object]:
        own = super().identity()
        return own | {"class": own.get("code"), "code": self.function}

    async def compare(self, query: Query) -> Outcome:
        if self.is_async:
            outcome = self.function(query)
        else:
            # anyio's shared limiter would hold the calls to 40.
            if not (threads := self._threads.get(None)):
                self._threads.set(threads := anyio.CapacityLimiter(self.concurrency))
            outcome = await anyio.to_thread.run_sync(
                self.function, query, abandon_on_cancel=True, limiter=threads
            )
        return await outcome if inspect.isawaitable(outcome) else outcome

    def compare_now(self, query: Query) -> Outcome:
        if self.is_async:
            return super().compare_now(query)
        outcome = self.function(query)
        if inspect.isawaitable(outcome):
            raise InputError(f"Oracle {self.name!r} must be sync or async, to be simulated.")
        return outcome
