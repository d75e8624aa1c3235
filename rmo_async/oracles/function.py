"""Turns a plain function into an oracle."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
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
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._cases = cases
        self._threads: RunVar[anyio.CapacityLimiter] = RunVar("threads")
        self._named = bool(name)

    def cases(self, left: str, right: str) -> Sequence[Hashable] | None:
        return self._cases

    def fingerprint(self) -> str:
        return ascii([self.name])

    def identity(self) -> dict[str, object]:
        own = super().identity()
        return own | {"class": own.get("code"), "code": self._function}

    def format_1_fingerprint(self) -> str:
        """Only for finding the verdicts in a journal of format 1."""
        return ascii([self.name, *([] if self._named else _features(self._function))])

    async def compare(self, query: Query) -> Outcome:
        if self._is_async:
            outcome = self._function(query)
        else:
            # anyio's shared limiter would hold the calls to 40.
            if not (threads := self._threads.get(None)):
                self._threads.set(threads := anyio.CapacityLimiter(self.concurrency))
            outcome = await anyio.to_thread.run_sync(
                self._function, query, abandon_on_cancel=True, limiter=threads
            )
        return await outcome if inspect.isawaitable(outcome) else outcome

    def compare_now(self, query: Query) -> Outcome:
        if self._is_async:
            return super().compare_now(query)
        outcome = self._function(query)
        if inspect.isawaitable(outcome):
            raise InputError(f"Oracle {self.name!r} must be sync or async, to be simulated.")
        return outcome


def _features(value: object) -> list[object]:
    """What format 1 put in the keys of lambdas, partials and closures."""
    parts: list[object]
    if isinstance(value, partial):
        parts = [value.func, *value.args, *sorted(value.keywords.items())]
    elif isinstance(value, FunctionType):
        held = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # Not assigned yet.
                held.append(cell.cell_contents)
        if value.__name__ != "<lambda>":
            # Its code may be mended without paying again, and a number may be a counter.
            return [text for text in held if isinstance(text, str)]
        held += [value.__globals__.get(name) for name in value.__code__.co_names]
        settings = [setting for setting in held if not callable(setting)]
        parts = [value.__code__, value.__defaults__, *settings]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, tuple):
        parts = list(value)
    else:
        # Anything else may change as it is used, or print as an address.
        return [value] if isinstance(value, str | bytes | int | float) else []
    return [feature for part in parts for feature in _features(part)]
