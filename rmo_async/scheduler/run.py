"""A run from start to end: open the oracles, step the method, and stop in good order."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import anyio
from anyio.lowlevel import checkpoint

from rmo_async.errors import BadVerdict
from rmo_async.journal.runs import FinishedRun
from rmo_async.oracles.faults import OracleDead
from rmo_async.oracles.oracle import Oracle
from rmo_async.protocol import Reply, Step
from rmo_async.ranking import Ranking, RunResult, Stopped
from rmo_async.results.progress import Progress
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import SENT, SUBMITTED
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.context import OracleContext
from rmo_async.scheduler.health import health_of, how_it_ended
from rmo_async.scheduler.money import Cap
from rmo_async.scheduler.monitor import REPORT_EVERY_SECONDS, Monitor
from rmo_async.scheduler.queries import Ticket
from rmo_async.scheduler.queue import TicketQueue
from rmo_async.scheduler.resumption import Resumption
from rmo_async.scheduler.run_state import RunState
from rmo_async.scheduler.signals import Interrupt
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.scheduler.votes import VoteRecorder, lone_reply

T = TypeVar("T")

_SECONDS_TO_CLOSE = 10
_STORED_IN_A_TURN = 512
# A step that takes longer than this would hold up the calls, so the next ones run in a thread.
_HEAVY_SECONDS = 0.005
# The slowest step's time is multiplied by this at each later step, until it is no longer heavy.
# So a method that refits every few hundred steps stays in the thread.
_DECAY = 0.99
_FIRST_STEPS_IN_THE_THREAD = 15
# A pause is only named as the cause of a stop once this many probes have failed.
_PROBES_OF_AN_OUTAGE = 3


class Runner:
    def __init__(
        self,
        resumption: Resumption,
        on_progress: Callable[[Progress], object] | None,
        *,
        shared_caps: Mapping[str | None, Cap],
        wait: bool,
    ) -> None:
        self._resumption, self._history = resumption, resumption.history
        self._on_progress = on_progress
        self._run = run = RunState(resumption, shared_caps, wait=wait)
        self._caller = caller = Caller(run)
        self._batches = {x.name: BatchQueue(x, run, caller) for x in run.job.services if x.batcher}
        self._votes = VoteRecorder(
            run.job, run.journal, run.ledger, partial(run.stop, "oracle-failed")
        )
        self._queue = TicketQueue(run, caller, self._batches, self._votes)
        self._lanes = self._queue.lanes.values()
        self._context = OracleContext(run, caller, self._batches, self._queue)
        history = self._history if run.journal.path else None
        self._monitor = Monitor(history, run.ledger, watched=bool(on_progress))
        # Always the same thread, since malloc keeps freed memory for each thread that used it.
        self._method_thread = ThreadPoolExecutor(1)
        self._heaviest_step = _HEAVY_SECONDS / _DECAY**_FIRST_STEPS_IN_THE_THREAD
        self._method_returned = False
        self._uncounted: deque[Ticket] = deque()
        """Stored answers. They are counted a few at a time, while the first calls are out."""

    async def rank(self, interrupt: Interrupt, notes: Sequence[str]) -> RunResult:
        run, job = self._run, self._run.job
        run.log.info("run_started", items=len(job.items), oracles=len(job.oracles))
        if saved := await self._resumption.saved_result():
            result = self._repeat(*saved, notes)
        else:
            with interrupt.stopping(run):
                stepper = await self._ask_and_answer()
            # A bad score is the oracle's fault, and the verdicts before it still make a result.
            if run.error and not (stepper and isinstance(run.error, BadVerdict)):
                raise run.error
            assert stepper
            result = await self._conclude(stepper, notes)
        spent = result.spent
        figures = {"calls": spent.calls, "usd": spent.usd, "reused": spent.reused}
        run.log.info("run_ended", stopped=result.stopped, **figures)
        self._report(result)
        if run.error:
            raise run.error
        return result

    async def _ask_and_answer(self) -> MethodStepper | None:
        """None if the method could not be started."""
        async with self._run.background as background:
            background.start_soon(self._enforce_deadline)
            async with self._opened(), self._run.workers as workers:
                stepper = await self._drive()
                workers.cancel_scope.cancel()
            background.cancel_scope.cancel()
        return stepper

    def _repeat(
        self, finished: FinishedRun, stored: Sequence[Ticket], notes: Sequence[str]
    ) -> RunResult:
        """Return a finished job's result as it was saved."""
        if finished.has_its_votes:
            for oracle, draws in finished.verdicts:
                self._run.ledger.accounts[oracle].spend.reused += draws
        else:
            for ticket in stored:
                self._votes.note(ticket)
        notes = [*dict.fromkeys([*notes, *finished.result.notes])]
        result = self._with_all_spending(replace(finished.result, notes=notes))
        self._history.repeat_run(finished, result)
        return result

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[None]:
        """An oracle that can't open stops the run before its first call."""
        async with AsyncExitStack() as stack:
            try:
                with self._run.opening:
                    for oracle in self._run.job.oracles:
                        await oracle.open(self._context)
                        stack.push_async_callback(self._close, oracle)
                    for batches in self._batches.values():
                        await batches.catch_up()
            except OracleDead as fault:
                self._run.stop("oracle-failed", f"Oracle {oracle.name!r}: {fault}")
            except Exception as error:
                self._run.fail(error)
            try:
                yield
            finally:
                self._run.stop("interrupted")  # With no earlier reason, `rank` was cancelled.
                for lane in self._lanes:
                    lane.release_people()

    async def _close(self, oracle: Oracle) -> None:
        with anyio.move_on_after(_SECONDS_TO_CLOSE, shield=True):
            try:
                await oracle.close()
            except Exception as error:
                # The result is paid for, and matters more than the tidying up.
                self._run.log.warning("close_failed", oracle=oracle.name, error=repr(error))

    async def _enforce_deadline(self) -> None:
        if (seconds := self._run.job.seconds) is None:
            return
        deadline, cause = self._monitor.started + seconds, f"The {seconds:g} seconds are up."
        # A call cut off by the deadline is paid for and lost. So three quarters of the way
        # through, we look at the slowest call so far, and stop sending that long before the end.
        await anyio.sleep_until(deadline - seconds / 4)
        await anyio.sleep_until(deadline - self._caller.slowest_call)
        self._run.stop("budget", cause)
        await anyio.sleep_until(deadline)
        self._run.stop("budget", cause, abandon=True)

    async def _drive(self) -> MethodStepper | None:
        """An error is kept for later, since raising it here would cancel the calls in flight."""
        run, caller, workers = self._run, self._caller, self._run.workers
        stepper = None
        workers.start_soon(caller.commit_and_grant)
        for batches in self._batches.values():
            workers.start_soon(batches.serve)
        if self._on_progress:
            workers.start_soon(self._keep_reporting)
        try:
            stepper = await self._start_the_method()
            await self._step_until_done(stepper)
        except Exception as error:
            run.fail(error)
        while (caller.count(SENT) or self._batches_working) and not run.abandoned:
            await run.changed()
        stopped, _ = self._why_it_stopped(all_proven=False)
        run.ends_in_failure = bool(run.error) or stopped == "oracle-failed"
        return stepper

    async def _start_the_method(self) -> MethodStepper:
        resumption, run = self._resumption, self._run
        for ticket in await resumption.stored.unread():
            call = run.lookup.call_for(ticket)
            # The pairs of a group share one reply, which the first of them reads.
            unread = call.key in run.journal.submissions
            if unread and (batches := self._batches.get(call.service.name)):
                batches.begin(call)
        run.journal.commit()
        problem = await resumption.problem()
        if not resumption.replays:
            self._uncounted.extend(resumption.given)
            self._monitor.verdicts = sum(reply.verdicts for reply in problem.stored)
        elif run.journal.last_earlier_result:
            self._caller.hold()
        return MethodStepper(resumption.method, problem, resumption.method_name)

    @property
    def _batches_working(self) -> bool:
        return any(one.working for one in self._batches.values())

    async def _step_until_done(self, stepper: MethodStepper) -> None:
        replies: list[Reply] | None = []
        while replies is not None:
            self._monitor.verdicts += sum(reply.verdicts for reply in replies)
            step = await self._compute(partial(stepper.advance, replies))
            if step is None:
                await self._wait_for_the_overdue()
                self._method_returned = True
                self._run.stop("done")
                return
            if step.memo:
                self._history.put_memo(step.memo)
                self._run.journal.commit()
            self._queue.ask(step)
            replies = await self._next_replies(stepper, step)

    async def _wait_for_the_overdue(self) -> None:
        """Slow verdicts may differ from fast ones, so they are counted. People may never answer."""
        queue, run, oracles = self._queue, self._run, self._run.job.oracles
        late = [one for one in queue.passed_over if not oracles[one.request.oracle].by_people]
        if not late:
            return
        for lane in self._lanes:
            lane.drop_all_but(late)
        while not (run.stopped or run.ledger.refused or all(one.answer for one in late)):
            await run.changed()

    async def _compute(self, work: Callable[[], T]) -> T:
        """Run the method's code, or other slow work, in a thread if that has been worth it."""

        def timed() -> T:
            started = time.perf_counter()
            try:
                return work()
            finally:
                seconds = time.perf_counter() - started
                self._heaviest_step = max(self._heaviest_step * _DECAY, seconds)

        if self._heaviest_step <= _HEAVY_SECONDS:
            return timed()
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._method_thread, copy_context().run, timed)

    async def _next_replies(self, stepper: MethodStepper, step: Step) -> list[Reply] | None:
        """Wait for the replies that the step asks for. None if the run ends first."""
        queue, run, monitor = self._queue, self._run, self._monitor
        pass_over_until = 0 if step.patient else step.wait
        while True:
            if monitor.due():
                monitor.record(await self._compute(partial(monitor.look, stepper.result)))
                run.journal.commit()
            if run.stopped:
                return None
            more_to_do = queue.admit() | self._count_stored(_STORED_IN_A_TURN)
            # The stored answers are counted first, so that we can tell if a reply repeats one.
            ready = 0 if self._uncounted else queue.collect(pass_over_until)
            need_not_wait = not step.patient and ready > 0 and queue.only_overdue_left
            enough = ready >= step.wait or need_not_wait
            if enough or more_to_do:
                run.journal.commit()
                await checkpoint()
                if enough:
                    return queue.give(min(ready, step.wait))
                continue
            self._on_blocked()
            if any(lane.should_ask_the_method(has_more=step.has_more) for lane in self._lanes):
                return []
            await self._sleep(math.inf if step.patient else queue.overdue_at())

    def _count_stored(self, most: float) -> bool:
        """Count some of the answers that the method began with. True if more are left."""
        for _ in range(int(min(most, len(self._uncounted)))):
            self._votes.note(self._uncounted.popleft())
        return bool(self._uncounted)

    async def _sleep(self, until: float) -> None:
        """Until something changes, or that time comes, or the standings are to be saved."""
        loop, run = asyncio.get_running_loop(), self._run
        if (save := self._monitor.next_save) > loop.time():
            until = min(until, save)
        # A little late, or a clock that rounds might never get there.
        timer = loop.call_at(until + 0.001, run.wakeup.set) if until < math.inf else None
        try:
            await run.changed()
        finally:
            if timer:
                timer.cancel()

    def _on_blocked(self) -> None:
        """The method needs a reply that is not there.

        The budget ends a run only here, when that reply was refused. So the method always sees
        every reply before it, however far it had asked ahead.
        """
        queue, batches = self._queue, self._batches.values()
        may_send = self._caller.end_hold_if(queue.needs)
        if not may_send:  # A replay sends nothing until it must.
            return
        # A ticket that is back from a batch may get no worker, if they all wait for money.
        if (refused := self._run.ledger.refused) and queue.waits_for_a_worker:
            _, cause = refused
            self._run.stop("budget", cause)
        for call, cause in filter(None, (refused, *(one.refused for one in batches))):
            if queue.needs(call):
                self._run.stop("budget", cause)
        if batches and not (self._batches_working or self._run.stopped):
            self._submit_or_stop_for_batches()

    def _submit_or_stop_for_batches(self) -> None:
        """Submit once nothing more can join the round. Without `wait`, stop when all is sent."""
        batches = self._batches.values()
        stalled = self._run.ledger.stalled
        if stalled or all(lane.idle or not lane.slow for lane in self._lanes):
            for one in batches:
                one.flush()
        if self._run.waits_for_batches or not all(one.at_rest for one in batches):
            return
        idle = stalled or all(lane.idle or lane.oracle.by_people for lane in self._lanes)
        if idle and (reasons := [one.waiting for one in batches if one.waiting]):
            self._run.stop("waiting", " ".join(dict.fromkeys(reasons)))

    async def _keep_reporting(self) -> None:
        while True:
            await anyio.sleep(REPORT_EVERY_SECONDS)
            if latest := self._monitor.latest:
                self._report(self._monitor.with_spend(latest))
            self._run.wakeup.set()

    def _report(self, result: RunResult) -> None:
        if not self._on_progress:
            return
        caller = self._caller
        in_flight = caller.count(SENT) + caller.count(SUBMITTED)
        progress = Progress(
            cast(Ranking, result),
            in_flight,
            caller.retrying,
            self._run.last_fault,
            self._votes.replaying and not (in_flight or result.spent.calls),
            stopping=bool(self._run.stopped),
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
            self._run.fail(error)

    async def _conclude(self, stepper: MethodStepper, notes: Sequence[str]) -> RunResult:
        queue, journal = self._queue, self._run.journal
        self._count_stored(math.inf)
        unseen = queue.collect()
        if not self._method_returned:
            replies = queue.give(unseen)
            self._monitor.verdicts += sum(reply.verdicts for reply in replies)
            await self._compute(partial(stepper.end, replies))
        self._count_open_votes()
        late = queue.never_given()
        journal.commit()
        if stepper.takes_every_verdict:
            late = await self._resumption.late(late, self._votes)
            if not self._method_returned:
                late += self._resumption.still_lost(self._votes)
            await self._compute(partial(stepper.conclude, list(map(lone_reply, late))))
        result = await self._compute(stepper.result)
        stopped, cause = self._why_it_stopped(all_proven=result.share_proven == 1)
        if (submitted := self._run.ledger.submitted) and stopped != "waiting":
            ids = ", ".join(id for batches in self._batches.values() for id in batches.states)
            left = f"{submitted:,} requests are still in batches ({ids})."
            left += " Run again to collect them."
            if stopped == "budget":  # A run with no verdict shows only its cause.
                cause = f"{cause} {left}"
            else:
                notes = [*notes, left]
        cells, usd = await self._compute(partial(self._run.job.everything, journal.mean_prices()))
        result = replace(
            self._with_all_spending(result),
            stopped=stopped,
            cause=cause,
            notes=[*notes, *result.notes],
            health=health_of(self._votes.checks, result, self._run.job.cells),
            cells=cells,
            usd_for_all_cells=usd,
        )
        # A check quotes the journal's texts and prices, and must be saved with them.
        if journal.path and (add_to := getattr(self._resumption.method, "with_journal", None)):
            journal.release_votes()
            journal.commit()
            result = await self._compute(partial(add_to, result, journal.path, journal.run))
        self._monitor.record(result)
        estimate = stepper.estimate
        score_of = estimate.answer_score if estimate and journal.path else None
        scores = await self._compute(
            lambda: [*self._votes.answer_scores(score_of)] if score_of else []
        )
        self._history.end_run(result, stepper.problem.next_memo, scores)
        return result

    def _count_open_votes(self) -> None:
        """People's tasks that never closed may have votes that should count all the same."""
        lookup, oracles = self._run.lookup, self._run.job.oracles
        still_open = {
            ticket.key: (ticket, ())
            for ticket in self._queue.unanswered()
            if ticket.key and oracles[ticket.request.oracle].by_people
        }
        for ticket, ballots in (still_open | lookup.reopened).values():
            lookup.recount(ticket, ballots)
            if self._method_returned:  # Otherwise a task with no vote is left for the next run.
                self._run.journal.end_submission(ticket.key)

    def _with_all_spending(self, result: RunResult) -> RunResult:
        for name, texts in self._run.texts_used.items():
            earlier = sum(text <= self._run.journal.last_earlier_result for text in texts)
            self._run.ledger.accounts[name].spend.reused = earlier
        result = replace(
            self._monitor.with_spend(result), spent_on_kind=self._history.spent_on_kind()
        )
        if not isinstance(result, Ranking):
            return result
        usd, seconds = self._resumption.costs_per_answer()
        return replace(
            result,
            usd_per_answer=result.usd_per_answer | usd,
            seconds_per_answer=result.seconds_per_answer | seconds,
        )

    def _why_it_stopped(self, *, all_proven: bool) -> tuple[Stopped | None, str | None]:
        stopped, cause = self._run.stopped, self._run.cause
        if self._method_returned:
            stopped, cause = "done", None
        if stopped != "interrupted" and (complaint := self._context.silent_supplier()):
            return "oracle-failed", complaint
        stopped, cause = how_it_ended(stopped, cause, self._votes.checks, all_proven=all_proven)
        if stopped == "budget" and (outages := self._caller.pauses(_PROBES_OF_AN_OUTAGE)):
            name, pause = next(iter(outages.items()))
            return "oracle-failed", (
                f"Oracle {name!r} had been down for {pause.seconds:,.0f} seconds when the "
                f"budget ran out: {pause.cause}. {cause}"
            )
        return stopped, cause
