"""Turns requests into tickets, a few at a time, and finished tickets into replies, in order."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup

from rmo_async.journal.store import Journal, Result
from rmo_async.oracles.batcher import Deferred
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.oracle import Oracle, Query, Verdict
from rmo_async.protocol import Reply, Request
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import Call
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import (
    Queries,
    VerdictKeys,
    cell_name,
    checked_verdict,
    still_counts,
)
from rmo_async.scheduler.votes import ReplyBuilder, VoteRecorder

# Tickets made in one go, and left queued. This keeps memory flat, however much a method asks for.
_WINDOW = 1024
# Batches take their calls at once, so this is the largest round.
_MOST_TICKETS = 250_000

PREPARING: ContextVar[int] = ContextVar("place of the ticket being prepared", default=-1)


@dataclass(eq=False, slots=True)
class Ticket:
    """One call's worth of a request, from being asked to being answered."""

    place: int
    request: Request
    query: Query
    draws: int
    source: Result | Call | Verdict | None = None
    """Where its answer comes from: the journal, a call, or the oracle's `known_verdict`."""

    @property
    def answer(self) -> Result | Verdict | None:
        return self.source.result if isinstance(self.source, Call) else self.source


class Lane:
    """One oracle's tickets, and the long-lived workers that serve them."""

    def __init__(
        self,
        oracle: Oracle,
        keys: VerdictKeys,
        journal: Journal,
        caller: Caller,
        batches: BatchQueue | None,
        workers: TaskGroup,
        wakeup: asyncio.Event,
    ) -> None:
        self._oracle = oracle
        self._keys = keys
        self._journal = journal
        self._caller = caller
        self._batches = batches
        self._workers = workers
        self._wakeup = wakeup
        self._worked = caller.endpoints[oracle.name].answered
        self._started = 0
        self._idle: list[anyio.Event] = []
        self.tickets: deque[Ticket] = deque()

    @property
    def idle(self) -> bool:
        return len(self._idle) == self._started and not self.tickets

    def add(self, ticket: Ticket) -> None:
        """Answer from the journal if possible. Otherwise a worker will."""
        if not self._oracle.prepares and not self._find_source(ticket):
            return
        self.tickets.append(ticket)
        if self._idle:
            self._idle.pop().set()
        elif self._started < self._oracle.concurrency:
            self._started += 1
            self._workers.start_soon(self._work)

    def _find_source(self, ticket: Ticket) -> Call | None:
        """Set the ticket's source, and return it if it is a new call for a worker to make."""
        oracle, query = self._oracle, ticket.query
        if (known := oracle.known_verdict(query)) is not None:
            ticket.source = checked_verdict(oracle, query, known)
            return None
        key = self._keys.of(query, ticket.draws)
        found = self._journal.find(key, ticket.request.since)
        if found and still_counts(oracle, self._journal, found):
            ticket.source = found
            if found.total is not None and oracle.name not in self._worked:
                self._worked[oracle.name] = query, oracle.worst_case(query)
        elif key in self._caller.pending:
            ticket.source = self._caller.join(key, ticket.place)
        else:
            cell = cell_name(oracle, query)
            ticket.source = call = Call(oracle, key, ticket.place, query, cell, ticket.draws)
            (self._batches or self._caller).begin(call)
            return None if self._batches else call
        return None

    async def _work(self) -> None:
        while True:
            while not self.tickets:
                self._idle.append(wake := anyio.Event())
                await wake.wait()
            ticket = self.tickets.popleft()
            call = await self._prepare(ticket) if self._oracle.prepares else ticket.source
            if isinstance(call, Call):
                await self._caller.complete(call)

    async def _prepare(self, ticket: Ticket) -> Call | None:
        oracle, query = self._oracle, ticket.query
        key = self._keys.unprepared(query)
        try:
            ticket.source = self._journal.find(key, ticket.request.since)
            if not ticket.source:
                PREPARING.set(ticket.place)
                await oracle.prepare(query)
                return self._find_source(ticket)
        except Deferred as deferred:
            deferred.then(partial(self.add, ticket))
        except NoVerdict as fault:
            cell = cell_name(oracle, query)
            ticket.source = self._caller.store_failure(oracle, key, cell, str(fault))
        except Exception as error:
            await self._caller.give_up(oracle, error)
        finally:
            self._wakeup.set()
        return None


class TicketQueue:
    def __init__(
        self,
        job: Job,
        keys: Mapping[str, VerdictKeys],
        journal: Journal,
        caller: Caller,
        batches: Mapping[str, BatchQueue],
        votes: VoteRecorder,
        workers: TaskGroup,
        wakeup: asyncio.Event,
    ) -> None:
        self.lanes = [
            Lane(one, keys[one.name], journal, caller, batches.get(one.name), workers, wakeup)
            for one in job.oracles
        ]
        self._votes = votes
        self._queries = Queries(job)
        self._window = _WINDOW + 4 * sum(oracle.concurrency for oracle in job.oracles)
        self._asked: deque[Request] = deque()
        self._expanding: Iterator[tuple[Query, int]] = iter(())
        self._request = Request(0, 0, 0)
        self._places = 0
        self._tickets: deque[Ticket] = deque()
        self._builder = ReplyBuilder()
        self._replies: deque[tuple[Reply, int]] = deque()
        self.last_given = 0
        """The place of the last ticket whose reply the method has been given."""

    def ask(self, requests: Iterable[Request]) -> None:
        self._asked.extend(requests)

    def admit(self) -> bool:
        """Hand tickets to the lanes. True if it stopped only to let other tasks run."""
        lanes, tickets = self.lanes, self._tickets
        queued = sum(len(lane.tickets) for lane in lanes)
        room = min(self._window - queued, _MOST_TICKETS - len(tickets))
        for _ in range(min(room, _WINDOW)):
            call = next(self._expanding, None)
            if call is None:
                if not self._asked:
                    return False
                self._request = self._asked.popleft()
                self._expanding = self._queries.expand(self._request)
                call = next(self._expanding)
            self._places += 1
            tickets.append(ticket := Ticket(self._places, self._request, *call))
            lanes[self._request.oracle].add(ticket)
        return room > 0

    def collect(self) -> int:
        """Make replies of the unbroken run of finished tickets. Returns how many are ready."""
        tickets = self._tickets
        while tickets and (answer := tickets[0].answer):
            ticket = tickets.popleft()
            self._votes.note(ticket.request, ticket.query, ticket.draws, answer, ticket.place)
            if reply := self._builder.add(ticket.request, ticket.draws, answer):
                self._replies.append((reply, ticket.place))
        return len(self._replies)

    def give(self, count: int) -> list[Reply]:
        ready = [self._replies.popleft() for _ in range(count)]
        if ready:
            self.last_given = ready[-1][1]
        return [reply for reply, _ in ready]

    def note_the_rest(self) -> None:
        """At the end, count the verdicts that lie behind an unfinished call too."""
        for ticket in self._tickets:
            if answer := ticket.answer:
                self._votes.note(ticket.request, ticket.query, ticket.draws, answer, ticket.place)

    def needs(self, call: Call) -> bool:
        """Whether the next reply depends on this call."""
        return bool(self._tickets) and (call.probe or call.place <= self._tickets[0].place)
