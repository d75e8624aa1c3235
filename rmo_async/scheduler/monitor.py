"""What a run tells of itself: log events, and the best answer so far for listener and journal."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import anyio
import structlog

from rmo_async.journal.store import Journal
from rmo_async.ranking import Ranking
from rmo_async.scheduler.money import Ledger

REPORT_EVERY_SECONDS = 0.25
_CHECKPOINT_GROWTH = 1.15
# Looking may take this much time at first, and then this share of the run's.
_FREE_SECONDS, _SHARE_OF_TIME = 0.25, 0.05


_LOGGER = logging.getLogger("rmo_async")
_LOGGER.addHandler(logging.NullHandler())


class Events:
    """The host's logging set-up is used as it is, and never changed."""

    def __init__(self, run: int) -> None:
        hosted = structlog.is_configured()
        # Left unconfigured, structlog would print every event to standard output.
        logger = (
            structlog.get_logger("rmo_async")
            if hosted
            else structlog.wrap_logger(
                _LOGGER,
                wrapper_class=structlog.stdlib.BoundLogger,
                processors=[
                    structlog.stdlib.filter_by_level,
                    structlog.processors.KeyValueRenderer(key_order=["event"]),
                ],
            )
        )
        self.log: Any = logger.bind(run=run)
        self.every_call = hosted or _LOGGER.isEnabledFor(logging.DEBUG)
        """Whether anyone may hear the debug event of each call, which is slow to build."""
        self.last_fault: str | None = None


class Monitor:
    def __init__(self, journal: Journal, ledger: Ledger, *, watched: bool) -> None:
        self._journal = journal
        self._ledger = ledger
        self._watched = watched
        self.started = anyio.current_time()
        self._began = self._looked = time.perf_counter()
        self._seconds_looking = 0.0
        self._verdicts_at_look = -1
        self._next_checkpoint = 0.0
        self.verdicts = 0
        self.latest: Ranking | None = None

    def due(self) -> bool:
        now = time.perf_counter()
        wanted = (self._journal.path and self.verdicts >= self._next_checkpoint) or (
            self._watched and (not self.latest or now - self._looked >= REPORT_EVERY_SECONDS)
        )
        allowed = _FREE_SECONDS + _SHARE_OF_TIME * (now - self._began)
        changed = self.verdicts != self._verdicts_at_look
        return bool(wanted and changed and self._seconds_looking < allowed)

    def look(self, best_so_far: Callable[[], Ranking]) -> Ranking:
        """Call it only between the method's steps. It is safe in a thread."""
        before = time.perf_counter()
        self.latest = best_so_far()
        self._looked, self._verdicts_at_look = time.perf_counter(), self.verdicts
        self._seconds_looking += self._looked - before
        return self.latest

    def with_spend(self, ranking: Ranking) -> Ranking:
        spent, in_journal = self._ledger.spent()
        seconds = anyio.current_time() - self.started
        return replace(ranking, spent=spent, spent_in_journal=in_journal, seconds=seconds)

    def checkpoint(self, ranking: Ranking) -> None:
        if self.verdicts < self._next_checkpoint and not ranking.stopped:
            return
        self._next_checkpoint = self.verdicts * _CHECKPOINT_GROWTH + 1
        ranking = self.with_spend(ranking)
        spent = ranking.spent_in_journal
        figures = ranking.seconds, self.verdicts, spent.calls, spent.usd, ranking.share_proven
        self._journal.put("checkpoint", self._journal.run, *figures)
