"""What a service implements to have its calls answered in batches, hours later."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rmo_async.budget import FREE, Cost
from rmo_async.oracles.faults import Fault, TryAgain, Unavailable


class BatchLine(NamedTuple):
    id: str
    """Unique in its batch, and 32 characters long."""
    request: Any
    """An oracle's `Query`, or the `send` that was given to `RunContext.buy`."""
    worst_case: Cost
    """What `Batcher.plan` gave for it, and what is reserved."""


class BatchStatus(NamedTuple):
    text: str
    """For the progress display, such as "in progress, 310 of 2,000"."""
    ended: bool
    rest: Fault = Unavailable("The batch ended before this request ran.", cost=FREE)
    """Once it has ended, what became of the lines that have no result."""


class BatchLost(TryAgain):
    """The provider seems not to have a batch, or its results. `retry_failed` gives it up."""


class Deferred(Exception):
    """`RunContext.buy` put its request in a batch. `prepare` is called again once it is back."""

    def __init__(self, then: Callable[[Callable[[], object]], None]) -> None:
        super().__init__("The request waits for a batch.")
        self.then = then


class Batcher:
    """Set one as `Service.batcher`. The async methods may raise `TryAgain` or `OracleDead`."""

    poll_seconds: float = 60.0
    terms: Mapping[str, Any] = {}
    """JSON values that decide what a batch costs. They are stored with each one."""

    def for_terms(self, terms: Mapping[str, Any]) -> "Batcher":
        """What finds and prices a batch that was sent on these terms, which may be old ones."""
        return self

    def plan(self, requests: Sequence[Any], usd_left: float) -> Sequence[Cost]:
        """The worst cases of the first requests, as many as the next batch should hold.

        Only those that `usd_left` covers are sent. With none, it is asked again after a poll.
        """
        raise NotImplementedError

    async def submit(self, token: str, lines: Sequence[BatchLine]) -> str:
        """Create the batch, so that `find(token)` finds it, and return its handle.

        A fault whose cost is `FREE` says that there surely is no batch. If it also has `after`,
        the provider had no room, and the requests are planned again after so many seconds.
        """
        raise NotImplementedError

    async def find(self, token: str) -> str | None:
        """After a crash or a failed `submit`: the batch's handle, or None if there is none."""
        raise NotImplementedError

    async def poll(self, handle: str) -> BatchStatus:
        raise NotImplementedError

    def results(self, handle: str) -> AsyncIterator[tuple[str, tuple[str, Cost] | Fault]]:
        """An ended batch's lines: each id, with its raw reply and cost, or with its fault.

        It must raise if any result may be missing, since the batch's files are deleted next.
        """
        raise NotImplementedError

    def read(self, request: Any, reply: str, cost: Cost) -> object:
        """A raw reply as what `compare` returns, or as a bought text. It may raise any fault."""
        raise NotImplementedError

    async def discard(self, handle: str) -> None:
        """Delete the batch's files. All its results are in the journal. It may be repeated."""
