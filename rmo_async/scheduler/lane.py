"""One oracle's tickets, and the long-lived workers that answer them."""

import asyncio
import math
from collections import deque
from collections.abc import Collection
from contextvars import ContextVar
from functools import partial
from heapq import heappop, heappush

import anyio

from rmo_async.oracles.batcher import Deferred
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.function import FunctionOracle
from rmo_async.oracles.oracle import Oracle
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import SUBMITTED, Call
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.queries import Ticket
from rmo_async.scheduler.run_state import RunState

# A ticket is overdue once it has taken this many times as long as nine in ten of the recent ones.
_TIMES_THE_USUAL, _RECENT = 1.5, 64
# An in-process oracle's call is never overdue sooner than this, so that one seed gives one result.
_SECONDS_IN_PROCESS = 2.0
# Any oracle counts as in-process until this many calls are timed, and for good if one is this fast.
_FEWEST_TIMED_CALLS, _QUICKEST_REMOTE_SECONDS = 16, 0.01

PREPARING: ContextVar[int] = ContextVar("preparing", default=-1)
"""The place of the ticket for which a worker is buying answers. Their calls queue there too."""


class Lane:
    def __init__(
        self, oracle: Oracle, run: RunState, caller: Caller, batches: BatchQueue | None
    ) -> None:
        self.oracle, self._run, self._caller, self._batches = oracle, run, caller, batches
        self.slow = next(view.slow for view in run.job.views if view.name == oracle.name)
        self.tickets: list[tuple[int, Ticket]] = []
        """A heap of those that wait for a worker, by place. Money goes to the oldest call, so the
        workers must too, or they could all be left waiting for money with younger ones."""
        self._clock = asyncio.get_running_loop().time
        self._durations: deque[float] = deque(maxlen=_RECENT)
        # How long a thread or a batch of scores takes depends on what else the process is doing.
        threaded = isinstance(oracle, FunctionOracle) and not oracle.is_async
        self._in_process = threaded or (oracle.grades is not None and not oracle.endpoint)
        self._workers = 0
        self._idle: list[anyio.Event] = []
        self._person_waits: anyio.Event | None = None
        self._asked_last_time = False

    @property
    def idle(self) -> bool:
        return len(self._idle) == self._workers and not self.tickets

    def overdue_at(self, ticket: Ticket) -> float:
        """When the method may go on without this ticket, if it has asked not to wait for slow ones.

        It never waits for people. It always waits for a batch, and until any call has been timed.
        """
        if self.oracle.by_people and not self.slow:
            return -math.inf
        if self.slow or not self._durations:
            return math.inf
        started = ticket.started if ticket.call is None else ticket.call.started
        recent = sorted(self._durations)
        allowed = _TIMES_THE_USUAL * recent[(len(recent) - 1) * 9 // 10]
        if self._in_process or len(recent) < _FEWEST_TIMED_CALLS:
            allowed = max(2 * allowed, _SECONDS_IN_PROCESS)
        return (self._clock() if started is None else started) + allowed

    def add(self, ticket: Ticket) -> None:
        """Answer from the journal if possible. Otherwise a worker will."""
        if self.oracle.prepares or self._look_up_or_begin(ticket):
            heappush(self.tickets, (ticket.place, ticket))
            if self._idle:
                self._idle.pop().set()
            elif self._workers < self.oracle.concurrency:
                self._workers += 1
                self._run.workers.start_soon(self._work)

    def _look_up_or_begin(self, ticket: Ticket) -> bool:
        """Answer it from the journal, or tie it to a call. True if a worker must send that call."""
        caller, lookup = self._caller, self._run.lookup
        lookup.find(ticket)
        if ticket.answer and lookup.is_settled(ticket):
            if ticket.has_stored_verdict:
                caller.endpoints[self.oracle.name].note_worked(self.oracle, ticket.query)
            return False
        if ticket.key in caller.pending:
            call = caller.join(ticket.key, ticket.place)
        else:
            (self._batches or caller).begin(call := lookup.call_for(ticket))
        ticket.call = call
        call.listen(partial(self._on_result, ticket, call))
        # The oldest of a call's tickets takes it to a worker.
        return call.place == ticket.place and not self._batches

    def _on_result(self, ticket: Ticket, call: Call) -> None:
        ticket.call = None
        self._run.lookup.find_after(ticket, call)
        if not self._run.lookup.is_settled(ticket):  # Its group was too long, and has been split.
            ticket.started = None
            self.add(ticket)

    async def _work(self) -> None:
        while True:
            while not self.tickets:
                self._idle.append(wake := anyio.Event())
                await wake.wait()
            (_, ticket), started = heappop(self.tickets), self._clock()
            call = ticket.call
            if self.oracle.prepares and not (call or ticket.answer):
                call = await self._prepare_group(ticket, started)
            if call and call.started is None:
                call.started = started
                await self._caller.complete(call)
                self._in_process |= (call.seconds or 0) < _QUICKEST_REMOTE_SECONDS
            # Answers that were in the journal say nothing of how long a new one takes.
            if (seconds := self._clock() - started) > 0.001 or call:
                self._durations.append(seconds)

    async def _prepare_group(self, first: Ticket, started: float) -> Call | None:
        """One worker prepares all the pairs of a group, or they would take every slot."""
        group = [first]
        while self.tickets and (one := self.tickets[0][1]).query == first.query and not one.call:
            group.append(heappop(self.tickets)[1])
        for ticket in group:
            ticket.started = started
        to_send = [ticket for ticket in group if await self._prepare(ticket)]
        for ticket in to_send[1:]:  # There are several if the group has been split.
            heappush(self.tickets, (ticket.place, ticket))
        return to_send[0].call if to_send else None

    async def _prepare(self, ticket: Ticket) -> bool:
        """Buy the answers that its call will show. True if there is then a call to send."""
        oracle, run = self.oracle, self._run
        key = run.lookup.unprepared_key(ticket)
        try:
            if failure := run.journal.find(key):
                ticket.answer = failure
                return False
            PREPARING.set(ticket.place)
            await run.lookup.prepare(ticket, lambda one, query: one.prepare(query))
            return self._look_up_or_begin(ticket)
        except Deferred as deferred:
            deferred.then(partial(self.add, ticket))
        except NoVerdict as fault:
            name, run.last_fault = ticket.call_name(oracle), f"{oracle.name}: {fault}"
            ticket.answer = run.settlement.store_failure(oracle, key, name, str(fault))
            self._caller.changed.set()
        except Exception as error:
            await self._caller.give_up(oracle, error)
        finally:
            run.wakeup.set()
        return False

    def drop_all_but(self, wanted: Collection[Ticket]) -> None:
        """Drop the queued tickets, except those whose calls the `wanted` ones wait for."""
        keys = {ticket.key for ticket in wanted if ticket.key}
        self.tickets = sorted((at, x) for at, x in self.tickets if x in wanted or x.key in keys)

    # People who have nothing to do

    async def ask_more(self) -> None:
        """Wait until the method has asked for more of this oracle, or has nothing more to ask."""
        if not self._run.stopped:
            self._run.wakeup.set()
            self._person_waits = self._person_waits or anyio.Event()
            await self._person_waits.wait()

    def should_ask_the_method(self, *, has_more: bool) -> bool:
        """Call it when the method waits. True if it should be resumed to find people work."""
        if not self._person_waits:
            return False
        calls = self._caller.pending.values()
        with_people = sum(call.service is self.oracle and call.state is SUBMITTED for call in calls)
        # Each of those occupies a worker. Any other busy worker has a call that is yet to be sent.
        unsent = self._workers - len(self._idle) > with_people or bool(self.tickets)
        if unsent and with_people < self.oracle.concurrency and not self._run.ledger.short:
            return False  # More is on its way.
        # Asking is no use if work is stuck unsent, and we never ask twice in a row.
        ask = has_more and not unsent and not self._asked_last_time
        self._asked_last_time = ask
        if not ask:
            self.release_people()
        return ask

    def release_people(self) -> None:
        if self._person_waits:
            self._person_waits.set()
        self._person_waits = None
