"""What runs that overlap in one process share: a budget's caps, and turns at a journal."""

import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from pathlib import Path

import anyio

from rmo_async.budget import Budget, Spend
from rmo_async.journal.errors import in_use
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.money import Cap, caps_of

_SECONDS_BETWEEN_TRIES = 0.02

_lock = threading.Lock()
_caps: dict[tuple[int, str | None], Cap] = {}
_users = Counter[tuple[int, str | None]]()
_journals: dict[Path, int] = {}
"""Those in use, each with the thread whose event loop runs it."""
_HELD_BY_OUTER_RUNS: ContextVar[tuple[Path, ...]] = ContextVar("journals", default=())

BLOCKED_THREAD: ContextVar[int | None] = ContextVar("blocked thread", default=None)
"""The one that `rank_sync` holds up until this run ends."""


@contextmanager
def shared_caps(job: Job) -> Iterator[dict[str | None, Cap]]:
    """One for each `Budget` object of the job, which lasts for as long as any run uses it."""
    budgets: dict[str | None, Budget] = {one.name: one.budget for one in job.services}
    budgets[None] = job.budget
    fresh = {
        (id(budget), owner): cap
        for owner, budget in budgets.items()
        for cap in caps_of(budget, owner, Spend())
    }
    with _lock:
        _users.update(fresh.keys())
        caps = {cap.owner: _caps.setdefault(key, cap) for key, cap in fresh.items()}
    try:
        yield caps
    finally:
        with _lock:
            _users.subtract(fresh.keys())
            for key in [key for key in fresh if not _users[key]]:
                del _users[key], _caps[key]


@asynccontextmanager
async def turn_at(journal: Path | None) -> AsyncIterator[None]:
    """Runs on one journal go one after another, so each can use what the others bought."""
    if journal is None:
        yield
        return
    path = journal.resolve()
    blocks_its_holder = path in _journals and _journals.get(path) == BLOCKED_THREAD.get()
    if blocks_its_holder or path in _HELD_BY_OUTER_RUNS.get():
        raise in_use(journal)  # Its holder cannot end before this run does.
    # Polled, since the run that holds it may be on another thread's event loop.
    while not _claim(path):
        await anyio.sleep(_SECONDS_BETWEEN_TRIES)
    token = _HELD_BY_OUTER_RUNS.set((*_HELD_BY_OUTER_RUNS.get(), path))
    try:
        yield
    finally:
        _HELD_BY_OUTER_RUNS.reset(token)
        del _journals[path]


def _claim(path: Path) -> bool:
    with _lock:
        free = path not in _journals
        _journals.setdefault(path, threading.get_ident())
        return free
