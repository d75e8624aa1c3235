"""Lets people who have nothing to do ask the method for more."""

from collections.abc import Callable, Sequence

import anyio

from rmo_async.oracles.oracle import Oracle
from rmo_async.scheduler.lane import Lane


class Demand:
    def __init__(self, wake_the_run: Callable[[], object], held_back: Callable[[], int]) -> None:
        self.held_back = held_back
        self._wake_the_run = wake_the_run
        self._waiting: dict[str, anyio.Event] = {}
        self._resumed: set[str] = set()
        self._ended = False

    async def ask_more(self, oracle: Oracle) -> None:
        if not self._ended:
            self._wake_the_run()
            await self._waiting.setdefault(oracle.name, anyio.Event()).wait()

    def should_resume(self, lanes: Sequence[Lane], *, has_more: bool, short: bool) -> bool:
        """Call it when the method waits. `short` says that some call waits for money."""
        for lane in lanes if self._waiting else ():
            if (name := lane.oracle.name) not in self._waiting:
                continue
            unsent, full = lane.unsent()
            if unsent and not (short or full):
                continue  # More is on its way.
            if has_more and not (unsent or name in self._resumed):
                self._resumed.add(name)
                return True
            self._resumed.discard(name)
            self._waiting.pop(name).set()
        return False

    def end(self) -> None:
        self._ended = True
        while self._waiting:
            self._waiting.popitem()[1].set()
