"""A `RunContext` held in memory, for opening an oracle outside a run."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any

from rmo_async.budget import Cost
from rmo_async.oracles.oracle import Oracle, Query, Verdict
from rmo_async.oracles.service import Service
from rmo_async.ranking import Stopped


class MemoryContext:
    """It has no budget, limits or retries. `purchases` lists (service, worst case, cost)."""

    def __init__(self, items: Sequence[str]) -> None:
        self.items = items
        self.stopped: Stopped | None = None
        self.held_back = 0
        self.purchases: list[tuple[Service, Cost, Cost]] = []
        self._bought: dict[tuple[str, str], str] = {}
        self._state: dict[tuple[str, str], str] = {}
        self._tasks: list[asyncio.Task[object]] = []

    async def buy(
        self,
        service: Service,
        key: str,
        worst_case: Cost | Callable[[], Cost],
        send: Callable[[], Awaitable[tuple[str, Cost]]],
    ) -> str:
        if (service.version, key) not in self._bought:
            reserved = worst_case if isinstance(worst_case, Cost) else worst_case()
            self._bought[service.version, key], cost = await send()
            self.purchases.append((service, reserved, cost))
        return self._bought[service.version, key]

    def record(
        self, oracle: Oracle, query: Query, verdict: Verdict, state: Mapping[str, str] | None = None
    ) -> bool:
        for key, value in (state or {}).items():
            self.save(oracle, key, value)
        return True

    def charge(self, oracle: Oracle, usd: float, state: Mapping[str, str]) -> None:
        for key, value in state.items():
            self.save(oracle, key, value)

    def extra_call(self, service: Service) -> bool:
        return True

    def keep_handle(self, oracle: Oracle, query: Query, handle: str) -> None:
        pass  # No later run could pick it up.

    def handles(self, oracle: Oracle) -> Sequence[str]:
        return ()

    def calls_left(self, oracle: Oracle) -> int | None:
        return None

    def usd_left(self, service: Service) -> float:
        return math.inf

    def longest_reply(self, service: Service) -> int:
        return 0

    async def ask_more(self, oracle: Oracle) -> None:
        pass  # There is no method to ask.

    def load(self, oracle: Oracle, key: str) -> str | None:
        return self._state.get((oracle.name, key))

    def save(self, oracle: Oracle, key: str, value: str) -> None:
        self._state[oracle.name, key] = value

    def spawn(self, task: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._tasks.append(asyncio.create_task(task()))

    async def stop(self) -> list[Exception]:
        """Cancel the background tasks, and return the errors that they raised."""
        for task in self._tasks:
            task.cancel()
        endings = await asyncio.gather(*self._tasks, return_exceptions=True)
        return [ending for ending in endings if isinstance(ending, Exception)]
