"""A run from start to end: open the oracles, step the method, and stop in good order."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from rmo_async.errors import BadVerdict
from rmo_async.journal.store import Journal, Result, Start
from rmo_async.oracles.faults import OracleDead
from rmo_async.oracles.oracle import Oracle, Query
from rmo_async.protocol import Method, Reply, Request
from rmo_async.ranking import Ranking, Stopped
from rmo_async.results.progress import Progress
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import SENT, SUBMITTED, Call
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.context import Context
from rmo_async.scheduler.health import health_of, how_it_ended
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.monitor import REPORT_EVERY_SECONDS, Events, Monitor
from rmo_async.scheduler.queries import VerdictKeys, cell_name
from rmo_async.scheduler.queue import TicketQueue
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.scheduler.stopping import Ending, Interrupt
from rmo_async.scheduler.stored import StoredVerdict, StoredVerdicts, replies_of
from rmo_async.scheduler.votes import VoteRecorder

T = TypeVar("T")

_SECONDS_TO_CLOSE = 10
# A method's steps run in a thread while the slowest recent one took this long. Its time fades with
# each step, so a method that refits every few hundred steps stays there, and a quick one moves to
# the event loop after fifteen.
_HEAVY_SECONDS, _FADING = 0.005, 0.99
# A pause is only named as the cause of a stop once this many probes have failed.
_PROBES_OF_AN_OUTAGE = 3


class Run:
    def __init__(
        self,
        job: Job,
        journal: Journal,
        keys: Mapping[str, VerdictKeys],
        start: Start,
        on_progress: Callable[[Progress], object] | None,
        *,
        wait: bool,
    ) -> None:
        self._job, self._journal, self._keys, self._start = job, journal, keys, start
        self._on_progress, self._wait = on_progress, wait
        self._ending = ending = Ending()
        self._events = Events(journal.run)
        batched = {one.name: one for one in job.services if one.batcher}
        submitted = [
            one.attempt
            for one in journal.submissions.values()
            if one.attempt.service in batched and not one.collected
        ]
        self._ledger = ledger = Ledger(job.budget, job.services, journal.spent_before, submitted)
        self._caller = caller = Caller(job, journal, ledger, self._events, ending)
        self._batches = {
            name: BatchQueue(one, caller, journal, ledger, ending) for name, one in batched.items()
        }
        self._votes = VoteRecorder(job, journal, ledger, ending)
        self._stored = StoredVerdicts(job, journal, keys)
        self._monitor = Monitor(journal, ledger, watched=bool(on_progress))
        # Always the same thread, since each one keeps the memory that its arrays once took.
        self._method_thread = ThreadPoolExecutor(1)
        self._heaviest_step = _HEAVY_SECONDS / _FADING**15
        self._method_returned = False

    async def rank(
        self, method: Method, name: str, interrupt: Interrupt, notes: Sequence[str]
    ) -> Ranking:
        job, ending = self._job, self._ending
        self._events.log.info("run_started", items=len(job.items), oracles=len(job.oracles))
        with interrupt.stopping(ending):
            async with anyio.create_task_group() as background:
                background.start_soon(self._enforce_deadline)
                self._context = Context(
                    job,
                    self._keys,
                    self._journal,
                    self._ledger,
                    self._caller,
                    self._batches,
                    ending,
                    background,
                )
                async with self._opened(), anyio.create_task_group() as workers:
                    await self._drive(method, name, workers)
                    workers.cancel_scope.cancel()
                background.cancel_scope.cancel()
        # A bad score is the oracle's fault, and the verdicts before it still make a result.
        if ending.error and not isinstance(ending.error, BadVerdict):
            raise ending.error
        ranking = await self._conclude(notes)
        if ending.error:
            raise ending.error
        return ranking

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[None]:
        """An oracle that can't open stops the run before its first call."""
        async with AsyncExitStack() as stack:
            try:
                with self._ending.opening:
                    for oracle in self._job.oracles:
                        await oracle.open(self._context)
                        stack.push_async_callback(self._close, oracle)
                    for batches in self._batches.values():
                        await batches.catch_up()
            except OracleDead as fault:
                self._ending.stop("oracle-failed", f"Oracle {oracle.name!r}: {fault}")
            except Exception as error:
                self._ending.fail(error)
            try:
                yield
            finally:
                self._ending.stop("interrupted")  # If nothing else has, the caller cancelled it.

    async def _close(self, oracle: Oracle) -> None:
        with anyio.move_on_after(_SECONDS_TO_CLOSE, shield=True):
            try:
                await oracle.close()
            except Exception as error:
                # The result is paid for, and matters more than the tidying up.
                self._events.log.warning("close_failed", oracle=oracle.name, error=repr(error))

    async def _enforce_deadline(self) -> None:
        if (seconds := self._job.seconds) is None:
            return
        deadline, cause = self._monitor.started + seconds, f"The {seconds:g} seconds are up."
        # Sending stops a little early, since a call cut off by the deadline is paid for and lost.
        await anyio.sleep_until(deadline - seconds / 4)
        await anyio.sleep_until(deadline - self._caller.slowest_call)
        self._ending.stop("budget", cause)
        await anyio.sleep_until(deadline)
        self._ending.stop("budget", cause, abandon=True)

    async def _drive(self, method: Method, name: str, workers: TaskGroup) -> None:
        """Errors are kept for later: a task group would wrap them, and drop calls in flight."""
        job, ending, caller, start = self._job, self._ending, self._caller, self._start
        workers.start_soon(caller.commit_and_grant)
        for batches in self._batches.values():
            workers.start_soon(batches.serve)
        if self._on_progress:
            workers.start_soon(self._keep_reporting)
        try:
            self._queue = TicketQueue(
                job,
                self._keys,
                self._journal,
                caller,
                self._batches,
                self._votes,
                workers,
                ending.wakeup,
            )
            self._stored.on_text = self._context.note_supplied
            self._stored_at_start = await self._stored.up_to(start.last_result)
            problem = job.problem(start.planned_calls, start.timed, self._journal.epoch)
            problem.stored, problem.memo = replies_of(self._stored_at_start), start.memo
            self._stepper = MethodStepper(method, problem, name)
            await self._step_until_done()
        except Exception as error:
            ending.fail(error)
        while (caller.count(SENT) or self._batches_working) and not ending.abandoned:
            await ending.changed()

    @property
    def _batches_working(self) -> bool:
        return any(one.working for one in self._batches.values())

    async def _step_until_done(self) -> None:
        replies: list[Reply] | None = []
        while replies is not None:
            self._monitor.verdicts += sum(reply.verdicts for reply in replies)
            step = await self._step(partial(self._stepper.advance, replies))
            if step is None:
                self._method_returned = True
                self._ending.stop("done")
                return
            self._queue.ask(step.ask)
            replies = await self._next_replies(step.wait)

    async def _step(self, work: Callable[[], T]) -> T:
        def timed() -> T:
            started = time.perf_counter()
            try:
                return work()
            finally:
                seconds = time.perf_counter() - started
                self._heaviest_step = max(self._heaviest_step * _FADING, seconds)

        if self._heaviest_step <= _HEAVY_SECONDS:
            return timed()
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._method_thread, copy_context().run, timed)

    async def _next_replies(self, count: int) -> list[Reply] | None:
        """None if the run ends first."""
        queue, ending, monitor = self._queue, self._ending, self._monitor
        while True:
            if monitor.due():
                look = partial(monitor.look, self._stepper.ranking)
                monitor.checkpoint(await self._step(look))
            if ending.stopped:
                return None
            more_to_admit = queue.admit()
            ready = queue.collect() >= count
            if ready or more_to_admit:
                self._journal.commit()
                await checkpoint()
                if ready:
                    return queue.give(count)
            else:
                self._on_blocked()
                await ending.changed()

    def _on_blocked(self) -> None:
        """The method needs a reply that is not there.

        The budget ends a run only here, when that reply was refused. So the method always sees
        every reply before it, however far it had asked ahead.
        """
        queue, caller, batches = self._queue, self._caller, self._batches.values()
        if caller.replay_over:
            if not any(map(queue.needs, caller.pending.values())):
                return
            caller.replay_over.set()
            caller.replay_over = None
        for refused in (self._ledger.refused, *(one.refused for one in batches)):
            if refused and queue.needs(refused[0]):
                self._ending.stop("budget", refused[1])
        if not batches or self._batches_working or self._ending.stopped:
            return
        lanes = list(zip(queue.lanes, self._job.oracles, self._job.views, strict=True))
        stalled = self._ledger.stalled
        if stalled or all(lane.idle or not view.slow for lane, _, view in lanes):
            for one in batches:
                one.flush()
        if self._wait or not all(one.at_rest for one in batches):
            return
        idle = stalled or all(lane.idle or oracle.by_people for lane, oracle, _ in lanes)
        if idle and any(one.waiting for one in batches):
            self._ending.stop(
                "waiting", f"Batches are under way{self._batch_ids()}. Run again to collect them."
            )

    def _batch_ids(self) -> str:
        ids = [id for batches in self._batches.values() for id in batches.states]
        return f" ({', '.join(ids)})" if ids else ""

    async def _keep_reporting(self) -> None:
        while True:
            await anyio.sleep(REPORT_EVERY_SECONDS)
            if latest := self._monitor.latest:
                self._report(self._monitor.with_spend(latest))
            self._ending.wakeup.set()

    def _report(self, ranking: Ranking) -> None:
        if not self._on_progress:
            return
        caller = self._caller
        in_flight = caller.count(SENT) + caller.count(SUBMITTED)
        progress = Progress(
            ranking,
            in_flight,
            caller.retrying,
            self._events.last_fault,
            self._votes.replaying and not (in_flight or ranking.spent.calls),
            stopping=bool(self._ending.stopped),
            paused=caller.pauses(),
            batches={
                f"{name} {id}": state
                for name, batches in self._batches.items()
                for id, state in batches.states.items()
            },
        )
        try:
            self._on_progress(progress)
        except Exception as error:
            self._ending.fail(error)

    async def _conclude(self, notes: Sequence[str]) -> Ranking:
        queue, stepper, checks = self._queue, self._stepper, self._votes.checks
        unseen = queue.collect()
        queue.note_the_rest()
        self._journal.commit()
        if not self._method_returned:
            replies = queue.give(unseen)
            self._monitor.verdicts += sum(reply.verdicts for reply in replies)
            await self._step(partial(stepper.end, replies))
        if stepper.takes_every_verdict:
            late = await self._late_verdicts()
            for request, query, answer in (*self._stored_at_start, *late):
                # A stored failure that this run asked about is counted already, or mended.
                failed = isinstance(answer, Result) and answer.total is None
                if not (failed and request.case is not None and request.cell in stepper.given):
                    self._votes.note(request, query, 1, answer)
            await self._step(partial(stepper.conclude, replies_of(late)))
        ranking = await self._step(stepper.ranking)
        cells, usd_for_all_cells = await self._step(self._job.everything)
        stopped, cause = self._why_it_stopped(ranking)
        if (submitted := self._ledger.submitted) and stopped != "waiting":
            left = f"{submitted:,} requests are still in batches{self._batch_ids()}."
            left += " Run again to collect them."
            # A run with no verdict shows only its cause.
            cause, notes = (
                (f"{cause} {left}", notes) if stopped == "budget" else (cause, [*notes, left])
            )
        health = health_of(checks, ranking, self._job.cells)
        notes = [*notes, *ranking.notes]
        ranking = replace(
            self._monitor.with_spend(ranking),
            stopped=stopped,
            cause=cause,
            notes=notes,
            health=health,
            cells=cells,
            usd_for_all_cells=usd_for_all_cells,
        )
        self._monitor.checkpoint(ranking)
        self._journal.finish_run(ranking, stepper.memo)
        spent = ranking.spent
        self._events.log.info(
            "run_ended", stopped=stopped, calls=spent.calls, usd=spent.usd, reused=spent.reused
        )
        self._report(ranking)
        return ranking

    async def _late_verdicts(self) -> list[StoredVerdict]:
        """Those on this job's cells that the method has had neither as replies nor as stored."""
        given = dict(self._stepper.given)
        for reply in replies_of(self._stored_at_start):
            request = reply.request
            if request.case is None or reply.has_verdict:
                given[request.cell] = max(given.get(request.cell, 0), request.draws)

        def read(request: Request, query: Query, key: bytes) -> None:
            oracle = self._job.oracles[request.oracle]
            if batches := self._batches.get(oracle.name):
                batches.begin(Call(oracle, key, 0, query, cell_name(oracle, query)))

        self._stored.on_unread = read
        places, last = self._votes.places, self._queue.last_given
        return await self._stored.late(
            given, lambda result: places.get(result, math.inf) <= last, self._start.last_result
        )

    def _why_it_stopped(self, ranking: Ranking) -> tuple[Stopped | None, str | None]:
        stopped, cause = self._ending.stopped, self._ending.cause
        if self._method_returned:
            stopped, cause = "done", None
        if stopped != "interrupted" and (complaint := self._context.silent_supplier()):
            return "oracle-failed", complaint
        stopped, cause = how_it_ended(stopped, cause, ranking, self._votes.checks)
        if stopped == "budget":
            for name, pause in self._caller.pauses(_PROBES_OF_AN_OUTAGE).items():
                return "oracle-failed", (
                    f"Oracle {name!r} had been down for {pause.seconds:,.0f} seconds when the "
                    f"budget ran out: {pause.cause}"
                )
        return stopped, cause
