"""Who is working on which task. An annotator holds one task, and a task as many as it needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from rmo_async import Query, Verdict


@dataclass(eq=False)
class OpenTask:
    """A comparison that the run has asked for, and that people have not finished."""

    id: str
    query: Query
    pair: str
    """The same for the task that shows these two answers the other way round."""
    swapped: bool
    votes: int = 0
    skips: int = 0
    wanted: int = 0
    """How many more people it can be given to."""
    answered_by: frozenset[str] = frozenset()
    holders: set[str] = field(default_factory=set)
    shown_at: dict[str, float | None] = field(default_factory=dict)
    """To all who may be reading it, with a lease or without. None if that was in an earlier run."""
    closed: anyio.Event = field(default_factory=anyio.Event)
    verdict: Verdict | None = None

    def has_room_for(self, annotator: str) -> bool:
        return annotator not in self.answered_by and len(self.holders) < self.wanted


class _Lease(NamedTuple):
    on: OpenTask
    expires: float


class Leases:
    def __init__(self, seconds: float, on_change: Callable[[OpenTask], None]) -> None:
        """`on_change` is told of each task whose holders have changed."""
        self.open: dict[str, OpenTask] = {}
        """Oldest first, which is the order in which they are handed out."""
        self._seconds = seconds
        self._on_change = on_change
        self._held: dict[str, _Lease] = {}
        self._room_made = anyio.Event()

    def want(self, task: OpenTask, votes: int, answered_by: Iterable[str] = ()) -> None:
        """Say how many more votes a task needs, and who can't give them."""
        task.wanted, task.answered_by = votes, frozenset(answered_by)
        for annotator in task.holders & task.answered_by if votes else set(task.holders):
            task.holders.remove(annotator)
            del self._held[annotator]
        if len(task.holders) < votes:
            self.wake_waiters()

    def remove(self, task: OpenTask) -> None:
        self.want(task, 0)
        del self.open[task.id]

    def held_by(self, annotator: str) -> OpenTask | None:
        return self._held[annotator].on if annotator in self._held else None

    def take(self, annotator: str) -> OpenTask | None:
        """The task that they hold, or else the oldest that they can vote on."""
        free = (task for task in self.open.values() if task.has_room_for(annotator))
        if task := self.held_by(annotator) or next(free, None):
            self.lease(task, annotator)
        return task

    def votable(self, annotator: str, task_id: str) -> OpenTask | None:
        """The task, if they hold it, or if their lease ended and nobody took their place."""
        task = self.open.get(task_id)
        if task and annotator in task.shown_at:
            return task if annotator in task.holders or task.has_room_for(annotator) else None
        return None

    def lease(self, task: OpenTask, annotator: str) -> None:
        """Start or renew a lease, in place of any other that they hold."""
        now, new = anyio.current_time(), annotator not in task.holders
        if new:
            self.release(annotator)
        self._held[annotator] = _Lease(task, now + self._seconds)
        if new:
            task.holders.add(annotator)
            task.shown_at.setdefault(annotator, now)
            self._on_change(task)

    def release(self, annotator: str) -> None:
        if lease := self._held.pop(annotator, None):
            lease.on.holders.remove(annotator)
            self.wake_waiters()
            self._on_change(lease.on)

    def release_expired(self) -> None:
        now = anyio.current_time()
        for annotator in [name for name, lease in self._held.items() if lease.expires <= now]:
            self.release(annotator)

    async def wait_for_room(self) -> None:
        await self._room_made.wait()

    def wake_waiters(self) -> None:
        self._room_made.set()
        self._room_made = anyio.Event()
