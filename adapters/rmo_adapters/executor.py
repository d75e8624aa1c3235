"""An oracle whose function runs on a `concurrent.futures.Executor`: processes, or a cluster."""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from typing import Unpack

import anyio

from rmo_async import FunctionOracle, InputError, OracleDead, Query, Unavailable
from rmo_async.plugins import FREE, Fault, OracleOptions, Outcome, RunContext


class ExecutorOracle(FunctionOracle):
    def __init__(
        self,
        function: Callable[[Query], Outcome],
        executor: Executor | Callable[[], Executor],
        *,
        name: str | None = None,
        cases: Sequence[Hashable] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """Run `function(query)` on `executor`, with `concurrency` calls submitted at a time.

        An executor stays the caller's to shut down. Given a function that makes one, the oracle
        makes it when the run starts, replaces it if it breaks, and shuts it down at the end.
        """
        super().__init__(function, name=name, cases=cases, **options)
        if inspect.iscoroutinefunction(function):
            raise InputError(f"Oracle {self.name!r}: an executor cannot run an async function.")
        if not (isinstance(executor, Executor) or callable(executor)):
            raise InputError(
                f"Oracle {self.name!r} needs a concurrent.futures.Executor, or a function that "
                f"makes one, not {type(executor).__name__}. For Dask, pass client.get_executor()."
            )
        self._judge = function
        self._source = executor
        self._made: Executor | None = None

    async def open(self, context: RunContext) -> None:
        self._making = anyio.Lock(fast_acquire=True)
        await self._executor()

    async def compare(self, query: Query) -> Outcome:
        executor = await self._executor()
        try:
            call = asyncio.wrap_future(executor.submit(_outcome, self._judge, query))
        except BrokenExecutor as error:
            raise self._broken(executor, error) from error
        except Exception as error:
            raise OracleDead(f"The executor takes no work: {error}", cost=FREE) from error
        try:
            # Not `await call`: if the executor cancelled it, that would pass for our own end.
            await asyncio.wait([call])
        finally:
            call.cancel()
        if call.cancelled():
            raise Unavailable("The executor cancelled the call.")
        if failure := call.exception():
            raise self._as_fault(executor, failure) from failure
        if isinstance(outcome := call.result(), Exception):
            raise outcome
        return outcome

    async def close(self) -> None:
        made, self._made = self._made, None
        if made:
            made.shutdown(wait=False)

    async def _executor(self) -> Executor:
        if isinstance(self._source, Executor):
            return self._source
        async with self._making:
            if self._made is None:
                self._made = await anyio.to_thread.run_sync(self._source)
            return self._made

    def _as_fault(self, executor: Executor, failure: BaseException) -> Fault:
        if isinstance(failure, BrokenExecutor):
            return self._broken(executor, failure)
        cause = f"{type(failure).__name__}: {failure}"
        # pickle raises several types of error, and names itself in each.
        if "pickl" in cause.lower():
            return OracleDead(f"The call cannot be sent to a worker. {cause}")
        return Unavailable(f"The executor lost the call. {cause}")

    def _broken(self, executor: Executor, error: BrokenExecutor) -> Fault:
        if executor is self._source:
            return OracleDead(
                f"The executor is broken: {error} To survive this, pass a function that makes "
                "the executor."
            )
        if executor is self._made:
            self._made = None
            executor.shutdown(wait=False)
        return Unavailable(f"A worker was lost: {error}")


def _outcome(function: Callable[[Query], Outcome], query: Query) -> Outcome | Exception:
    """Runs on the worker. With the function's errors returned, all raised are the executor's."""
    try:
        return function(query)
    except (Fault, TimeoutError, ConnectionError) as error:
        return error
    except Exception as error:
        # As text: its traceback would not cross to another process, and it may not unpickle.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return OracleDead(f"{error!r}, in {place.name} at line {place.lineno}, on a worker")
