"""One run's dealings with its annotators: hands out tasks, and turns choices into verdicts.

A choice is durable at once, in the log. It becomes part of a verdict only when its task closes,
which is when the task needs no more votes and none of them can still be undone. So a method never
sees a vote that is later taken back, and a replay of the journal takes the same path.
"""

import json
import statistics
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import anyio

from rmo_adapters.human.choices import ChoiceLog, Entry
from rmo_adapters.human.leases import Leases, OpenTask
from rmo_adapters.human.task import SCORES, Choice, Outcome, Task
from rmo_async import NoVerdict, Oracle, Query, Verdict
from rmo_async.plugins import FREE, Ballot, JournalError, RunContext

# A resumed run asks for its unanswered cells together. This long after the first, all have come.
RESUME_SECONDS = 5.0


@dataclass(frozen=True)
class Rules:
    annotators: Set[str]
    """Those with links. A task waits for them, however long they are away."""
    excluded: Set[str]
    votes_per_task: int
    max_skips: int
    lease_seconds: float
    undo_seconds: float


@dataclass
class _WaitingCall:
    query: Query
    pair: str
    swapped: bool
    closed: anyio.Event = field(default_factory=anyio.Event)
    verdict: Verdict | None = None


class Voting:
    def __init__(self, oracle: Oracle, context: RunContext, rules: Rules) -> None:
        self.log = ChoiceLog(oracle, context, rules.excluded)
        self.ended = False
        self._oracle, self._context, self._rules = oracle, context, rules
        self._leases = Leases(rules.lease_seconds, self._save_readers)
        self._calls: dict[str, _WaitingCall] = {}
        self._votes_in_open_tasks: dict[str, int] = {}
        self._undoable: dict[str, tuple[Entry, float]] = {}
        self._present_until: dict[str, float] = {}
        self._first_asked: float | None = None
        self._paid_up_to = int(context.load(oracle, "paid") or 0)
        self._earlier_readers: dict[str, dict[str, bool]] = dict(
            map(json.loads, context.handles(oracle))
        )

    async def ask(self, task: Task, query: Query, pair: str, swapped: bool) -> Verdict:
        if self._first_asked is None:
            self._first_asked = anyio.current_time()
        call = self._calls[task.id] = _WaitingCall(query, pair, swapped)
        opened = self._leases.add(task)
        try:
            self._restore(opened)
            await call.closed.wait()
        finally:
            del self._calls[task.id]
            self._votes_in_open_tasks.pop(task.id, None)
            if not call.closed.is_set():
                self._leases.remove(opened)
                self._keep_votes(task.id, call)
        if call.verdict is None:
            raise NoVerdict("The annotators skipped it.", cost=FREE)
        return call.verdict

    async def expire_leases(self) -> None:
        """Ends leases and chances to undo, and stops waiting for people who have gone."""
        tick = min(self._rules.lease_seconds, self._rules.undo_seconds or 4, 4) / 4
        while not self.ended:
            await anyio.sleep(tick)
            now = anyio.current_time()
            changed = self._leases.release_expired()
            for name in [name for name, (_, until) in self._undoable.items() if until <= now]:
                self._make_final(name)
            if gone := [name for name, until in self._present_until.items() if until <= now]:
                for name in gone:
                    del self._present_until[name]
                changed = list(self._leases.open.values())
            for task in changed:
                self._review(task)

    def take_now(self, annotator: str) -> Task | None:
        if self.ended or annotator in self._rules.excluded:
            return None
        self._seen(annotator)
        opened = self._leases.take(annotator)
        return opened.task if opened else None

    async def take(self, annotator: str) -> Task | None:
        """Wait for a task. None once the run has ended."""
        while not (task := self.take_now(annotator)) and not self.ended:
            # Waking in time keeps someone who waits among those present.
            with anyio.move_on_after(self._rules.lease_seconds / 2):
                await self._leases.wait_for_room()
        return task

    async def choose(
        self,
        annotator: str,
        task_id: str,
        choice: Choice,
        reason: str | None = None,
        *,
        undoable: bool = False,
    ) -> Outcome:
        await self._until_asked_again(annotator, task_id)
        # Nothing below waits, so no second vote can come between the check and the store.
        if earlier := self.choice_on(annotator, task_id):
            repeated: Outcome = "skipped" if choice == "skip" else "refused"
            return "already-counted" if earlier.is_vote else repeated
        if self.ended or not (task := self._leases.votable(annotator, task_id)):
            return "refused"
        self._seen(annotator)
        self._make_final(annotator)
        call, now, shown = self._calls[task_id], anyio.current_time(), task.shown_at[annotator]
        seconds = None if shown is None else round(now - shown, 2)
        entry = Entry(
            self.log.length, task_id, annotator, choice, reason, seconds, call.pair, call.swapped
        )
        with self._writing():
            self.log.add(entry)
        if undoable and self._rules.undo_seconds:
            self._undoable[annotator] = entry, now + self._rules.undo_seconds
        self._review(task)
        return "counted" if entry.is_vote else "skipped"

    def can_undo(self, annotator: str, task_id: str) -> bool:
        entry, _ = self._undoable.get(annotator, (None, 0))
        return entry is not None and entry.task == task_id and task_id in self._leases.open

    def undo(self, annotator: str, task_id: str) -> bool:
        """Take back their last choice, and give them its task again. Safe to send twice."""
        if self.can_undo(annotator, task_id):
            with self._writing():
                self.log.remove(self._undoable.pop(annotator)[0])
            self._review(task := self._leases.open[task_id])
            self._leases.lease(task, annotator)
        return self.choice_on(annotator, task_id) is None

    async def keep(self, annotator: str, task_id: str, *, renew: bool) -> bool:
        """Whether the task is still theirs to vote on."""
        await self._until_asked_again(annotator, task_id)
        task = self._leases.votable(annotator, task_id)
        if task and renew:
            self._seen(annotator)
            self._leases.lease(task, annotator)
        return task is not None

    def leave(self, annotator: str) -> None:
        if annotator in self._present_until:
            self._present_until[annotator] = anyio.current_time()
        self._leases.release(annotator)

    def end(self) -> None:
        self.ended = True
        self._leases.wake_waiters()

    def pay_for_open_tasks(self) -> None:
        """Between runs, every vote is charged, since no later run may ask for its task again."""
        unpaid = sum(map(self._is_unpaid, self.log.since(self._paid_up_to)))
        if usd := unpaid * (self._oracle.usd_per_call or 0):
            self._context.charge(self._oracle, usd, {"paid": str(self.log.length)})
            self._paid_up_to = self.log.length

    def votes_to_pay(self, task_id: str) -> int:
        """The most that the task can still cost, in votes."""
        paid = sum(one.is_vote and not self._is_unpaid(one) for one in self.log.on_task(task_id))
        return max(self._rules.votes_per_task - paid, 0)

    def _is_unpaid(self, entry: Entry) -> bool:
        return entry.is_vote and entry.number >= max(self._paid_up_to, self._closed_at(entry.task))

    def choice_on(self, annotator: str, task_id: str) -> Entry | None:
        return next(
            (one for one in self._entries_that_count(task_id) if one.voter == annotator), None
        )

    def progress(self) -> tuple[int, int | None]:
        """The votes cast so far, and the most that there can be in the end."""
        cast = self.log.votes.total() - sum(self.log.votes[name] for name in self._rules.excluded)
        if (tasks := self._context.calls_left(self._oracle)) is None:
            return cast, None
        to_come = tasks * self._rules.votes_per_task - sum(self._votes_in_open_tasks.values())
        return cast, cast + max(to_come, 0)

    def open_tasks(self) -> dict[str, int]:
        """How many of the open tasks each annotator could still answer."""
        tasks = [task for task in self._leases.open.values() if task.wanted]
        return {
            name: sum(name not in task.answered_by for task in tasks)
            for name in self._rules.annotators
        }

    def _restore(self, task: OpenTask) -> None:
        """Take up a task where an earlier run left it."""
        readers, invited = self._readers(task.task.id), self._rules.annotators
        task.shown_at = dict.fromkeys(readers)
        self._review(task)
        for name, held in readers.items():
            free = not self._leases.held_by(name) and (name in invited or not invited)
            if held and free and self._leases.votable(name, task.task.id):
                self._leases.lease(task, name)

    def _review(self, task: OpenTask) -> None:
        """Close the task if it has had all that it will get, or else say what it still needs."""
        id, rules = task.task.id, self._rules
        if id not in self._leases.open:
            return
        entries = self._entries_that_count(id)
        answered = {one.voter for one in entries}
        undoable = [one for one in entries if self.can_undo(one.voter, id)]
        skips = sum(not one.is_vote for one in entries)
        votes = self._votes_in_open_tasks[id] = len(entries) - skips
        wanted = rules.votes_per_task - votes
        given_up = (
            skips
            and task.holders <= answered
            and (skips >= rules.max_skips or answered >= {*rules.annotators, *self._present_until})
        )
        if (wanted <= 0 or given_up) and not undoable:
            self._close(id, self._calls[id])
            del self._votes_in_open_tasks[id]
            self._leases.remove(task)
            self._calls[id].closed.set()
        else:
            # A skip keeps its place while it can be undone.
            kept = sum(not one.is_vote for one in undoable)
            self._leases.want(task, max(wanted - kept, 0), answered)

    def _close(self, task_id: str, call: _WaitingCall) -> None:
        votes = [one for one in self.log.on_task(task_id) if one.is_vote]
        mark = f"closed {task_id}", str(self.log.length)
        self._earlier_readers.pop(task_id, None)
        with self._writing():
            if not votes:
                self._context.save(self._oracle, *mark)
                return
            unpaid = sum(map(self._is_unpaid, votes))
            price = self._oracle.usd_per_call
            call.verdict = Verdict(
                statistics.fmean(SCORES[vote.choice] for vote in votes),
                price and price * min(unpaid, self.votes_to_pay(task_id)),
                reason="\n".join(
                    f"{vote.voter}: {vote.reason}" if vote.reason else f"Voted by {vote.voter}."
                    for vote in votes
                ),
                ballots=[Ballot(vote.voter, SCORES[vote.choice], vote.reason) for vote in votes],
            )
            self._context.record(self._oracle, call.query, call.verdict, dict([mark]))

    def _keep_votes(self, task_id: str, call: _WaitingCall) -> None:
        """The run is ending. A task that lacks votes waits for the next, if there will be one."""
        votes = sum(one.is_vote for one in self.log.on_task(task_id))
        if votes >= (1 if self._context.stopped == "done" else self._rules.votes_per_task):
            # The votes are safe in the log, and the error must not hide why the run ended.
            with suppress(JournalError):
                self._close(task_id, call)

    def _entries_that_count(self, task_id: str) -> list[Entry]:
        """Skips are forgotten once their task closes, so that a later run can offer it again."""
        return [
            one
            for one in self.log.on_task(task_id)
            if one.is_vote or one.number >= self._closed_at(task_id)
        ]

    def _closed_at(self, task_id: str) -> int:
        return int(self._context.load(self._oracle, f"closed {task_id}") or 0)

    def _make_final(self, annotator: str) -> None:
        entry, _ = self._undoable.pop(annotator, (None, 0))
        if entry and (task := self._leases.open.get(entry.task)):
            self._review(task)

    def _seen(self, annotator: str) -> None:
        self._present_until[annotator] = anyio.current_time() + self._rules.lease_seconds

    async def _until_asked_again(self, annotator: str, task_id: str) -> None:
        """After a restart, an annotator can be back sooner than the task that they hold."""
        while (
            not self.ended
            and task_id not in self._leases.open
            and not (
                self._first_asked and anyio.current_time() > self._first_asked + RESUME_SECONDS
            )
            and annotator in self._readers(task_id)
            and all(one.voter != annotator for one in self.log.on_task(task_id))
        ):
            await anyio.sleep(0.05)

    def _readers(self, task_id: str) -> dict[str, bool]:
        """Who was shown the task in an earlier run, and whether they held it."""
        saved = self._earlier_readers.get(task_id, {})
        return {name: held for name, held in saved.items() if name not in self._rules.excluded}

    def _save_readers(self, task: OpenTask) -> None:
        readers = {name: name in task.holders for name in task.shown_at}
        with self._writing():
            if call := self._calls.get(task.task.id):
                handle = json.dumps([task.task.id, readers])
                self._context.keep_handle(self._oracle, call.query, handle)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A journal that can't be written must end the run, and not just one person's request."""
        try:
            yield
        except JournalError as error:

            async def fail(cause: JournalError = error) -> None:
                raise cause

            self._context.spawn(fail)
            raise
