"""What all the parts of one run share: the job, the journal, the money, and whether to stop."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import anyio
import structlog

from rmo_async.ranking import Stopped
from rmo_async.scheduler.money import Cap, Ledger
from rmo_async.scheduler.resumption import Resumption
from rmo_async.scheduler.settlement import Settlement

_LOGGER = logging.getLogger("rmo_async")
_LOGGER.addHandler(logging.NullHandler())


class RunState:
    def __init__(
        self, resumption: Resumption, shared_caps: Mapping[str | None, Cap], *, wait: bool
    ) -> None:
        job, journal = self.job, self.journal = resumption.job, resumption.journal
        self.lookup, self.texts_used = resumption.lookup, resumption.stored.texts_used
        self.retry_failed, self.waits_for_batches = resumption.retry_failed, wait
        batched = {one.name for one in job.services if one.batcher}
        submitted = [
            one.attempt
            for one in journal.submissions.values()
            if one.attempt.service in batched and not one.collected
        ]
        self.ledger = Ledger(job.budget, job.services, journal.spent_before, submitted, shared_caps)
        self.settlement = Settlement(self.lookup.keys, journal, self.ledger)

        self.background = anyio.create_task_group()
        """For tasks that last until the oracles have been closed."""
        self.workers = anyio.create_task_group()
        """For tasks that are cancelled before that."""
        self.opening = anyio.CancelScope()
        """Around the opening of the oracles, which a stop cuts short."""
        self.wakeup = asyncio.Event()
        """Set whenever the loop that steps the method has something to look at."""

        self.log = _logger().bind(run=journal.run)
        self.logs_every_call = structlog.is_configured() or _LOGGER.isEnabledFor(logging.DEBUG)
        """Whether anyone may hear the debug event of each call, which is slow to build."""
        self.last_fault: str | None = None

        self.stopped: Stopped | None = None
        """Once this is set, nothing more is sent."""
        self.cause: str | None = None
        self.error: Exception | None = None
        """Raised to the caller, once the calls in flight are stored."""
        self.abandoned = False
        """True if the run should not wait for the calls in flight."""
        self.ends_in_failure = False
        """True if the result will say "oracle-failed", whatever `stopped` says."""

    async def changed(self) -> None:
        await self.wakeup.wait()
        self.wakeup.clear()

    def stop(self, stopped: Stopped, cause: str | None = None, *, abandon: bool = False) -> None:
        """The first reason given stands."""
        if not self.stopped:
            self.stopped, self.cause = stopped, cause
        self.abandoned |= abandon
        self.opening.cancel()
        self.wakeup.set()

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.stop("oracle-failed", str(error))


def _logger() -> Any:
    """The host's logging set-up is used as it is, and never changed."""
    if structlog.is_configured():
        return structlog.get_logger("rmo_async")
    # Left unconfigured, structlog would print every event to standard output.
    return structlog.wrap_logger(
        _LOGGER,
        wrapper_class=structlog.stdlib.BoundLogger,
        processors=[
            structlog.stdlib.filter_by_level,
            structlog.processors.KeyValueRenderer(key_order=["event"]),
        ],
    )
