"""One run's dealings with its annotators: hands out tasks, and turns choices into verdicts.

A choice is durable at once, in the log. It becomes part of a verdict when its task closes, which
is when the task needs no more votes and none of them can still be undone. So a method never sees
a vote that is later taken back.

Nobody has to wait for someone who is away. When a person has no task left, the method is asked for
more. A skipped task stays open for colleagues who come later, but only until it holds the run up.
"""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress

import anyio

from rmo_adapters.human.choices import ChoiceLog, Entry
from rmo_adapters.human.leases import Leases, OpenTask, Rules
from rmo_adapters.human.task import Choice, Receipt
from rmo_async import NoVerdict, Oracle, Verdict
from rmo_async.plugins import FREE, Ballot, JournalError, RunContext

# A resumed run opens its unanswered tasks again within this time of opening the first.
RESUME_SECONDS = 5.0
# Tasks that the method has just asked for are open within this time.
OPENING_SECONDS = 0.2
# A skipped task is given up once this many later verdicts wait for it. A method that reads its
# verdicts in order might need none of them.
MAX_HELD_BACK = 20
# Tasks with no vote are given up only while they outnumber the voted ones by at most this many.
# Otherwise one person who skips everything would end the run before the others came.
SPARE_FAILURES = 5


class Voting:
    def __init__(self, oracle: Oracle, context: RunContext, rules: Rules) -> None:
        self.log = ChoiceLog(oracle, context, rules.excluded, rules.votes_per_task)
        self.ended = anyio.Event()
        self._oracle, self._context, self._rules = oracle, context, rules
        self._leases = Leases(oracle, context, rules)
        self._undoable: dict[str, tuple[Entry, float]] = {}
        self._someone_idle = anyio.Event()
        self._failures = 0
        self._replacing: set[str] = set()
        self._first_asked = math.inf
        self.log.pay_for_open_tasks()
        self._affordable_tasks = context.calls_left(oracle)
        context.spawn(self._keep_time)
        context.spawn(self._find_work)

    def end(self) -> None:
        self.ended.set()
        self._leases.wake_waiters()

    async def ask(self, task: OpenTask) -> Verdict:
        self._first_asked = min(self._first_asked, anyio.current_time())
        self._leases.add(task)
        try:
            self._review(task)
            await task.closed.wait()
        finally:
            if not task.closed.is_set():
                self._leases.remove(task)
                self._keep_votes(task)
        if task.verdict is None:
            raise NoVerdict("The annotators skipped it.", cost=FREE)
        return task.verdict

    def recount(self, task_id: str, stored: Sequence[Ballot]) -> Sequence[Ballot]:
        """The votes that count on a task now, or none if it should be offered for more."""
        # The oldest journals have verdicts, but no log of choices.
        votes = self.log.ballots(task_id) or [
            one for one in stored if one.voter not in self._rules.excluded
        ]
        if self.ended.is_set():
            return votes
        if task_id in self._leases.open or self.log.is_half_voted(task_id):
            return ()
        if len(votes) >= self._rules.votes_per_task or not self.log.has_excluded_vote(task_id):
            return votes
        # An excluded vote is replaced only if the budget can pay for that.
        if self._affordable_tasks is None or len(self._replacing) < self._affordable_tasks:
            self._replacing.add(task_id)
        return () if task_id in self._replacing else votes

    async def take(self, annotator: str) -> OpenTask | None:
        """Wait for a task. None once the run has ended."""
        if annotator in self._rules.excluded:
            await self.ended.wait()
        while not self.ended.is_set():
            self._leases.note_present(annotator)
            if task := self._leases.take(annotator):
                return task
            self._someone_idle.set()
            # Wake before the lease time is up, so that someone who waits still counts as present.
            with anyio.move_on_after(min(self._rules.lease_seconds / 2, 1)):
                await self._leases.changed.wait()
        return None

    async def choose(
        self,
        annotator: str,
        task_id: str,
        choice: Choice,
        reason: str | None = None,
        *,
        undoable: bool = False,
    ) -> Receipt:
        await self._until_asked_again(annotator, task_id)
        # Nothing below waits, so no second vote can come between the check and the store.
        if earlier := self.log.choice_on(annotator, task_id):
            if earlier.is_vote:
                return "already-counted"
            return "skipped" if choice == "skip" else "refused"
        if self.ended.is_set() or not (task := self._leases.votable(annotator, task_id)):
            return "refused"
        self._leases.note_present(annotator)
        self._make_final(annotator)
        now, shown = anyio.current_time(), task.shown_at.get(annotator)
        seconds = None if shown is None else round(now - shown, 2)
        entry = Entry(
            self.log.length, task_id, annotator, choice, reason, seconds, task.pair, task.swapped
        )
        self.log.add(entry)
        if undoable and self._rules.undo_seconds:
            self._undoable[annotator] = entry, now + self._rules.undo_seconds
        self._review(task)
        oldest = next(iter(self._leases.open.values()), None)
        if oldest and self._is_stuck(oldest) and self._context.held_back >= MAX_HELD_BACK:
            self._give_up([oldest])
        return "counted" if entry.is_vote else "skipped"

    def can_undo(self, annotator: str, task_id: str) -> bool:
        entry, _ = self._undoable.get(annotator, (None, 0))
        return entry is not None and entry.task == task_id and task_id in self._leases.open

    def undo(self, annotator: str, task_id: str) -> bool:
        """Take back their last choice, and give them its task again. Safe to send twice."""
        if self.can_undo(annotator, task_id):
            self.log.remove(self._undoable.pop(annotator)[0])
            self._review(task := self._leases.open[task_id])
            self._leases.lease(task, annotator)
        return self.log.choice_on(annotator, task_id) is None

    async def keep(self, annotator: str, task_id: str, *, renew: bool) -> bool:
        """Whether the task is still theirs to vote on."""
        await self._until_asked_again(annotator, task_id)
        task = self._leases.votable(annotator, task_id)
        if task and renew:
            self._leases.lease(task, annotator)
        return task is not None

    async def leave(self, annotator: str) -> None:
        self._leases.leave(annotator)

    def progress(self) -> tuple[int, int | None]:
        """The votes cast so far, and the most that there can be in the end."""
        cast = self.log.counted_votes
        if (tasks := self._context.calls_left(self._oracle)) is None:
            return cast, None
        in_open_tasks = sum(task.votes for task in self._leases.open.values())
        return cast, cast + max(tasks * self._rules.votes_per_task - in_open_tasks, 0)

    def unfinished(self) -> list[OpenTask]:
        """The open tasks that someone has yet to answer."""
        return [task for task in self._leases.open.values() if task.wanted]

    def fail(self, error: Exception) -> None:
        """A full disk or a changed image must end the run, and not just one person's request."""

        async def raise_in_the_run() -> None:
            raise error

        self._context.spawn(raise_in_the_run)

    async def _keep_time(self) -> None:
        """Ends leases and chances to undo, and stops waiting for people who have gone."""
        tick = min(self._rules.lease_seconds, self._rules.undo_seconds or 4, 4) / 4
        while not self.ended.is_set():
            await anyio.sleep(tick)
            now = anyio.current_time()
            for name in [name for name, (_, until) in self._undoable.items() if until <= now]:
                self._make_final(name)
            self._leases.end_expired()
            # The last person may have left before their skipped tasks could be given up.
            if self._only_stuck_tasks():
                self._someone_idle.set()

    async def _find_work(self) -> None:
        """When someone has no task, gets more from the method, or else ends the skipped ones."""
        while not self.ended.is_set():
            await self._someone_idle.wait()
            self._someone_idle = anyio.Event()
            await self._context.ask_more(self._oracle)
            # While any other task needs a colleague, the skipped ones can wait for them too.
            if self._only_stuck_tasks():
                await anyio.sleep(OPENING_SECONDS)
                if self._only_stuck_tasks():
                    self._give_up(list(self._leases.open.values()))

    def _only_stuck_tasks(self) -> bool:
        tasks = self._leases.open.values()
        return bool(tasks) and not self.ended.is_set() and all(map(self._is_stuck, tasks))

    def _is_stuck(self, task: OpenTask) -> bool:
        """Whether it was skipped, and only people who are away could still answer it."""
        return (
            task.skips > 0
            and not self._leases.holders[task.id]
            and task.answered_by >= self._leases.present
            and not any(self.can_undo(name, task.id) for name in task.answered_by)
        )

    def _give_up(self, tasks: Sequence[OpenTask]) -> None:
        failures = self._failures + sum(not task.votes for task in tasks)
        allowed = self.log.counted_votes // self._rules.votes_per_task + SPARE_FAILURES
        for task in tasks:
            if task.votes or failures <= allowed:
                self._close(task)

    def _review(self, task: OpenTask) -> None:
        """Close the task if it has had all that it will get, or else say what it still needs."""
        if task.id not in self._leases.open:
            return
        entries, rules = self.log.on_task(task.id), self._rules
        answered = {one.voter for one in entries}
        undoable = [one for one in entries if self.can_undo(one.voter, task.id)]
        task.votes = sum(one.is_vote for one in entries)
        task.skips = len(entries) - task.votes
        wanted = rules.votes_per_task - task.votes
        everyone = rules.annotators and answered >= {*rules.annotators, *self._leases.present}
        being_read = self._leases.holders[task.id] - answered
        given_up = (task.skips >= rules.max_skips or everyone) and not being_read
        if (wanted <= 0 or given_up) and not undoable:
            self._close(task)
        else:
            # A skip keeps its place while it can be undone.
            kept = sum(not one.is_vote for one in undoable)
            self._leases.want(task, max(wanted - kept, 0), answered)

    def _close(self, task: OpenTask) -> None:
        self._record(task)
        self._failures += not task.votes
        self._leases.remove(task)
        task.closed.set()

    def _record(self, task: OpenTask) -> None:
        key, value = self.log.closing_mark(task.id)
        if not (ballots := self.log.ballots(task.id)):
            self._context.save(self._oracle, key, value)
            return
        reason = "\n".join(one.in_words for one in ballots)
        mean, usd = statistics.fmean(one.score for one in ballots), self.log.owed_for(task.id)
        task.verdict = Verdict(mean, usd, reason=reason, ballots=ballots)
        self._context.record(self._oracle, task.query, task.verdict, {key: value})

    def _keep_votes(self, task: OpenTask) -> None:
        """The run is ending. A task that lacks votes waits for the next, if there will be one."""
        if task.votes >= (1 if self._context.stopped == "done" else self._rules.votes_per_task):
            # The votes are safe in the log, and the error must not hide why the run ended.
            with suppress(JournalError):
                self._record(task)

    def _make_final(self, annotator: str) -> None:
        entry, _ = self._undoable.pop(annotator, (None, 0))
        if entry and (task := self._leases.open.get(entry.task)):
            self._review(task)

    async def _until_asked_again(self, annotator: str, task_id: str) -> None:
        """After a restart, an annotator can be back sooner than the task that they hold."""
        while (
            task_id not in self._leases.open
            and annotator in self._leases.holders.get(task_id, ())
            and anyio.current_time() < self._first_asked + RESUME_SECONDS
            and not self.ended.is_set()
        ):
            await anyio.sleep(0.05)
