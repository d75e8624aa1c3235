"""One oracle's tickets, and the long-lived workers that answer them."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Collection
from contextvars import ContextVar
from functools import partial

import anyio
from anyio.abc import TaskGroup

from rmo_async.journal.store import Journal
from rmo_async.oracles.batcher import Deferred
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.function import FunctionOracle
from rmo_async.oracles.oracle import Oracle
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import SUBMITTED, Call
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.lookup import Lookup
from rmo_async.scheduler.queries import Ticket

# A ticket is overdue once it has taken this many times as long as nine in ten of the recent ones.
_TIMES_THE_USUAL, _RECENT = 1.5, 64
# An oracle that works in this process gets at least this long, so that one seed gives one result.
_SECONDS_IN_PROCESS = 2.0
# An oracle counts as remote once it has made this many calls, and none was quicker than this.
_CALLS_TO_TELL, _SECONDS_OF_A_WAIT = 16, 0.01

PREPARING: ContextVar[int] = ContextVar("place of the ticket being prepared", default=-1)


class Lane:
    def __init__(
        self,
        oracle: Oracle,
        lookup: Lookup,
        journal: Journal,
        caller: Caller,
        batches: BatchQueue | None,
        workers: TaskGroup,
    ) -> None:
        self.oracle = oracle
        self.slow = any(service.batcher for service in (oracle, *oracle.suppliers()))
        self.tickets: deque[Ticket] = deque()
        self.on_answer: Callable[[Ticket], None] = lambda ticket: None
        self._lookup = lookup
        self._journal = journal
        self._caller = caller
        self._batches = batches
        self._workers = workers
        self._worked = caller.endpoints[oracle.name].answered
        """A request that has worked, in any run, can test the endpoint during an outage."""
        self._clock = asyncio.get_running_loop().time
        self._durations: deque[float] = deque(maxlen=_RECENT)
        # How long a thread or a batch of scores takes depends on what else the process is doing.
        threaded = isinstance(oracle, FunctionOracle) and not oracle.is_async
        self._in_process = threaded or (oracle.grades is not None and not oracle.endpoint)
        self._started = 0
        self._idle: list[anyio.Event] = []

    @property
    def idle(self) -> bool:
        return len(self._idle) == self._started and not self.tickets

    def unsent(self) -> tuple[bool, bool]:
        """For people: whether any ticket has yet to reach them, and whether all slots are taken."""
        calls = self._caller.pending.values()
        out = sum(call.service is self.oracle and call.state is SUBMITTED for call in calls)
        busy = self._started - len(self._idle)
        return busy > out or bool(self.tickets), out >= self.oracle.concurrency

    def overdue_at(self, ticket: Ticket) -> float:
        """A person is overdue from the start. A batch never is, nor a call before any has ended."""
        if self.oracle.by_people and not self.slow:
            return -math.inf
        if self.slow or not self._durations:
            return math.inf
        started = ticket.started if ticket.call is None else ticket.call.started
        recent = sorted(self._durations)
        allowed = _TIMES_THE_USUAL * recent[(len(recent) - 1) * 9 // 10]
        if self._in_process or len(recent) < _CALLS_TO_TELL:
            allowed = max(2 * allowed, _SECONDS_IN_PROCESS)
        return (self._clock() if started is None else started) + allowed

    def add(self, ticket: Ticket) -> None:
        """Answer from the journal if possible. Otherwise a worker will."""
        if self.oracle.prepares or self._needs_a_worker(ticket):
            self.tickets.append(ticket)
            if self._idle:
                self._idle.pop().set()
            elif self._started < self.oracle.concurrency:
                self._started += 1
                self._workers.start_soon(self._work)

    def _needs_a_worker(self, ticket: Ticket) -> bool:
        """Answer it from the journal, or tie it to a call. True if a worker must send that call."""
        oracle, caller = self.oracle, self._caller
        self._lookup.find(ticket)
        if self._lookup.is_settled(ticket):
            if oracle.name not in self._worked and ticket.has_stored_verdict:
                self._worked[oracle.name] = ticket.query, oracle.worst_case(ticket.query)
            self.on_answer(ticket)
            return False
        if is_new := ticket.key not in caller.pending:
            ticket.call = self._lookup.call_for(ticket)
            (self._batches or caller).begin(ticket.call)
        else:
            ticket.call = caller.join(ticket.key, ticket.place)
        ticket.call.listen(partial(self._on_result, ticket, ticket.call))
        return is_new and not self._batches

    def _on_result(self, ticket: Ticket, call: Call) -> None:
        ticket.call = None
        self._lookup.find_after(ticket, call)
        if self._lookup.is_settled(ticket):
            self.on_answer(ticket)
        else:  # Its group was too long, so it needs a smaller call.
            ticket.started = None
            self.add(ticket)

    async def _work(self) -> None:
        while True:
            while not self.tickets:
                self._idle.append(wake := anyio.Event())
                await wake.wait()
            tickets, started = [self.tickets.popleft()], self._clock()
            if self.oracle.prepares:
                # One worker serves all the pairs of a group, or they would take every slot.
                while self.tickets and self.tickets[0].query == tickets[0].query:
                    tickets.append(self.tickets.popleft())
                for ticket in tickets:
                    ticket.started = started
                tickets = [ticket for ticket in tickets if await self._prepare(ticket)]
            for call in [ticket.call for ticket in tickets]:
                if call:
                    call.started = started
                    await self._caller.complete(call)
                    self._in_process |= (call.seconds or 0) < _SECONDS_OF_A_WAIT
            # Answers that were in the journal say nothing of how long a new one takes.
            if (seconds := self._clock() - started) > 0.001 or tickets:
                self._durations.append(seconds)

    async def _prepare(self, ticket: Ticket) -> bool:
        """Buy the answers that its call will show. True if there is then a call to send."""
        oracle, caller = self.oracle, self._caller
        key = self._lookup.unprepared_key(ticket)
        try:
            if not (failure := self._journal.find(key)):
                PREPARING.set(ticket.place)
                await self._lookup.prepare(ticket, lambda one, query: one.prepare(query))
                return self._needs_a_worker(ticket)
        except Deferred as deferred:
            deferred.then(partial(self.add, ticket))
            return False
        except NoVerdict as fault:
            failure = caller.store_failure(oracle, key, ticket.call_name(oracle), str(fault))
        except Exception as error:
            await caller.give_up(oracle, error)
        finally:
            caller.wake_the_run()
        ticket.answer = failure
        self.on_answer(ticket)
        return False

    def drop_all_but(self, wanted: Collection[Ticket]) -> None:
        """Drop the queued tickets, except those whose calls the `wanted` ones wait for."""
        keys = {ticket.key for ticket in wanted if ticket.key}
        self.tickets = deque(one for one in self.tickets if one in wanted or one.key in keys)

    def read_unread(self, ticket: Ticket) -> None:
        """Settle a call whose reply a batch has already given."""
        if self._batches:
            self._batches.begin(self._lookup.call_for(ticket))
