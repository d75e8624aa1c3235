"""Decides when to ask the method for its best answer so far, and gives that to the journal."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import anyio

from rmo_async.journal.runs import JobHistory
from rmo_async.ranking import RunResult
from rmo_async.scheduler.money import Ledger

REPORT_EVERY_SECONDS = 0.25
_SAVE_EVERY_SECONDS = 2.0
_CHECKPOINT_GROWTH = 1.15
# Looking may take this much time at first, and then this share of the run's.
_FREE_SECONDS, _SHARE_OF_TIME = 0.25, 0.05


class Monitor:
    def __init__(self, history: JobHistory | None, ledger: Ledger, *, watched: bool) -> None:
        """`history` is None if there is no file to keep the standings in."""
        self._history = history
        self._ledger = ledger
        self._watched = watched
        self.started = anyio.current_time()
        self._began = self._looked = time.perf_counter()
        self._seconds_looking = 0.0
        self._verdicts_at_look = -1
        self._saved = -1, 0
        """The verdicts, and the requests in batches, when the standings were saved."""
        self._next_checkpoint = 0.0
        self._next_save = -math.inf
        self.verdicts = 0
        self.latest: RunResult | None = None

    @property
    def next_save(self) -> float:
        """When the journal should get new standings, on the event loop's clock."""
        unsaved = self._history and (self.verdicts, self._ledger.submitted) != self._saved
        return self._next_save if unsaved else math.inf

    def due(self) -> bool:
        now = time.perf_counter()
        wanted = (self._history and self.verdicts >= self._next_checkpoint) or (
            self._watched and (not self.latest or now - self._looked >= REPORT_EVERY_SECONDS)
        )
        changed = self.verdicts != self._verdicts_at_look
        if not ((wanted and changed) or self.next_save <= anyio.current_time()):
            return False
        return self._seconds_looking < _FREE_SECONDS + _SHARE_OF_TIME * (now - self._began)

    def look(self, best_so_far: Callable[[], RunResult]) -> RunResult:
        """Call it only between the method's steps. It is safe in a thread."""
        before = time.perf_counter()
        self.latest = best_so_far()
        self._looked, self._verdicts_at_look = time.perf_counter(), self.verdicts
        self._seconds_looking += self._looked - before
        return self.latest

    def with_spend(self, result: RunResult) -> RunResult:
        spent, in_journal = self._ledger.spent()
        seconds = anyio.current_time() - self.started
        return replace(result, spent=spent, spent_in_journal=in_journal, seconds=seconds)

    def record(self, result: RunResult) -> None:
        """Give the journal a checkpoint, and the standings, if it is time for either."""
        if not self._history:
            return
        before, now, result = time.perf_counter(), anyio.current_time(), self.with_spend(result)
        if self.verdicts >= self._next_checkpoint or result.stopped:
            self._next_checkpoint = self.verdicts * _CHECKPOINT_GROWTH + 1
            self._history.put_checkpoint(result, self.verdicts)
        if now >= self._next_save and not result.stopped:
            self._next_save = now + _SAVE_EVERY_SECONDS
            self._saved = self.verdicts, self._ledger.submitted
            self._history.put_standings(result)
        self._seconds_looking += time.perf_counter() - before
