"""Who is working on which task. An annotator holds one task, and a task as many as it needs."""

import json
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from itertools import chain

import anyio

from rmo_async import Oracle, Query, Verdict
from rmo_async.plugins import RunContext


@dataclass(frozen=True)
class Rules:
    annotators: Set[str]
    """Those with links."""
    excluded: Set[str]
    votes_per_task: int
    max_skips: int
    lease_seconds: float
    undo_seconds: float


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
    shown_at: dict[str, float] = field(default_factory=dict)
    closed: anyio.Event = field(default_factory=anyio.Event)
    verdict: Verdict | None = None


class Leases:
    """A person holds their task for as long as they are present. That survives a restart."""

    def __init__(self, oracle: Oracle, context: RunContext, rules: Rules) -> None:
        self.open: dict[str, OpenTask] = {}
        """Oldest first, which is the order in which they are handed out."""
        self._present_until: dict[str, float] = {}
        self.holders = defaultdict[str, set[str]](set)
        self._oracle, self._context, self._rules = oracle, context, rules
        self._held: dict[str, str] = {}
        self.changed = anyio.Event()
        """Set when a task may have room for someone new."""
        for task_id, readers in map(json.loads, context.handles(oracle)):
            for name, held in readers.items():
                named = name in rules.annotators or not rules.annotators
                invited = named and name not in rules.excluded
                if held and invited and name not in self._held:
                    self.note_present(name)
                    self._held[name] = task_id
                    self.holders[task_id].add(name)

    @property
    def present(self) -> Set[str]:
        return self._present_until.keys()

    def note_present(self, annotator: str) -> None:
        self._present_until[annotator] = anyio.current_time() + self._rules.lease_seconds

    def leave(self, annotator: str) -> None:
        self._present_until.pop(annotator, None)
        self._release(annotator)

    def end_expired(self) -> None:
        for annotator, until in list(self._present_until.items()):
            if until <= anyio.current_time():
                self.leave(annotator)

    def add(self, task: OpenTask) -> None:
        self.open[task.id] = task

    def want(self, task: OpenTask, votes: int, answered_by: Iterable[str] = ()) -> None:
        """Say how many more votes a task needs, and who can't give them."""
        task.wanted, task.answered_by = votes, frozenset(answered_by)
        holders = self.holders[task.id]
        finished = holders & task.answered_by if votes else set(holders)
        for annotator in finished:
            self._release(annotator)
        if len(holders) < votes:
            self.wake_waiters()

    def remove(self, task: OpenTask) -> None:
        """The journal is not told, so a task that the run leaves open keeps its holders."""
        del self.open[task.id]
        for annotator in self.holders.pop(task.id, ()):
            del self._held[annotator]

    def take(self, annotator: str) -> OpenTask | None:
        """The task that they hold, or else the oldest that they can vote on."""
        ids = chain([self._held.get(annotator, "")], self.open)
        if task := next(filter(None, (self.votable(annotator, id) for id in ids)), None):
            self.lease(task, annotator)
        return task

    def votable(self, annotator: str, task_id: str) -> OpenTask | None:
        """The task, if they hold it or it has room for them."""
        task = self.open.get(task_id)
        if not task or annotator in task.answered_by or annotator in self._rules.excluded:
            return None
        holders = self.holders[task_id]
        return task if annotator in holders or len(holders) < task.wanted else None

    def lease(self, task: OpenTask, annotator: str) -> None:
        """Start or renew a lease, in place of any other that they hold."""
        self.note_present(annotator)
        if self._held.get(annotator) != task.id:
            self._release(annotator)
            self._held[annotator] = task.id
            self.holders[task.id].add(annotator)
            task.shown_at.setdefault(annotator, anyio.current_time())
            self._save(task.id)

    def _release(self, annotator: str) -> None:
        if task_id := self._held.pop(annotator, None):
            self.holders[task_id].remove(annotator)
            self.wake_waiters()
            self._save(task_id)

    def wake_waiters(self) -> None:
        self.changed.set()
        self.changed = anyio.Event()

    def _save(self, task_id: str) -> None:
        if task := self.open.get(task_id):
            handle = json.dumps([task_id, dict.fromkeys(self.holders[task_id], True)])
            self._context.keep_handle(self._oracle, task.query, handle)
