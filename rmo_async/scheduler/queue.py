"""Turns requests into tickets, a few at a time, and answered tickets into replies, in order."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat

import anyio

from rmo_async.protocol import Reply, Request, Step
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import Call
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.fair_sample import is_free
from rmo_async.scheduler.lane import Lane
from rmo_async.scheduler.queries import Ticket, Tickets
from rmo_async.scheduler.run_state import RunState
from rmo_async.scheduler.votes import VoteRecorder, reply_to

# At most about this many tickets wait for a worker, so memory is flat however much a method asks.
_WINDOW = 1024
# A batch's tickets don't wait for a worker, so only this limits the size of a round of batches.
_MOST_TICKETS = 250_000


@dataclass(eq=False, slots=True)
class _Asked:
    request: Request
    draws_left: int
    tickets: list[Ticket] = field(default_factory=list)
    """Those that have their answers."""


class TicketQueue:
    def __init__(
        self, run: RunState, caller: Caller, batches: Mapping[str, BatchQueue], votes: VoteRecorder
    ) -> None:
        job, self._votes = run.job, votes
        self.lanes = {
            one.name: Lane(one, run, caller, batches.get(one.name)) for one, *_ in job.sharing
        }
        self._lane_of = [self.lanes[sharing[0].name] for sharing in job.sharing]
        """For each oracle. Those that share their calls share a lane."""
        self._patient = False
        self._make = Tickets(job)
        self._window = _WINDOW + 4 * sum(oracle.concurrency for oracle in job.oracles)
        self._requests: deque[Request] = deque()
        self._expanding: Iterator[tuple[Ticket, _Asked]] = iter(())
        """The remaining tickets of the request last taken up. One for many draws has many."""
        self._places = 0
        self._tickets: deque[tuple[Ticket, _Asked]] = deque()
        self._ready: deque[_Asked] = deque()
        self._not_given: dict[Ticket, None] = {}
        """Answers that are new to this run, until the method is given them."""
        self.passed_over: dict[Ticket, _Asked] = {}
        """Tickets that were overdue, or follow one that is. Their replies come out of order."""
        self._last_with_a_call: dict[int, Ticket] = {}
        """For each oracle, among the tickets that have left the queue."""

    def ask(self, step: Step) -> None:
        self._patient = step.patient
        self._requests.extend(step.ask)

    def admit(self) -> bool:
        """Hand tickets to the lanes. True if it stopped only to let other tasks run."""
        queued = sum(len(lane.tickets) for lane in self.lanes.values())
        room = min(self._window - queued, _MOST_TICKETS - len(self._tickets))
        for _ in range(min(room, _WINDOW)):  # No more in one turn of the event loop.
            if (entry := next(self._expanding, None)) is None:
                if not self._requests:
                    return False
                request = self._requests.popleft()
                asked = _Asked(request, request.draws)
                self._expanding = zip(self._make.of(request), repeat(asked))
                entry = next(self._expanding)
            ticket = entry[0]
            ticket.place = self._places = self._places + 1
            self._tickets.append(entry)
            self._lane_of[ticket.request.oracle].add(ticket)
        return room > 0

    def collect(self, pass_over_until: int = 0) -> int:
        """Take answered tickets in order, up to the first gap. Returns the replies now ready.

        While fewer than `pass_over_until` are ready, an overdue ticket is passed over.
        """
        tickets, ready = self._tickets, self._ready
        for ticket in [one for one in reversed(self.passed_over) if one.may_count]:
            if self._count(ticket, asked := self.passed_over.pop(ticket)):
                ready.appendleft(asked)
        while tickets:
            ticket, asked = tickets[0]
            if not ticket.answer and (
                len(ready) >= pass_over_until or self.overdue_at() > anyio.current_time()
            ):
                break
            tickets.popleft()
            if not self._take_in_order(ticket):
                self.passed_over[ticket] = asked
            elif self._count(ticket, asked):
                ready.append(asked)
        return len(ready)

    def _take_in_order(self, ticket: Ticket) -> bool:
        """Call it on each ticket as it leaves the queue. True if its answer may be counted now."""
        oracle = ticket.request.oracle
        if is_free(ticket, self._lane_of[oracle].oracle):
            ticket.follows = self._last_with_a_call.get(oracle)
        else:
            self._last_with_a_call[oracle] = ticket
        return ticket.may_count

    def _count(self, ticket: Ticket, asked: _Asked) -> bool:
        """Count its answer. True if its request now has all of its answers."""
        if self._votes.note(ticket):
            self._not_given[ticket] = None
        asked.tickets.append(ticket)
        asked.draws_left -= ticket.draws
        return not asked.draws_left

    def overdue_at(self) -> float:
        """When the oldest ticket with no answer becomes overdue."""
        if not self._tickets:
            return math.inf
        ticket, _ = self._tickets[0]
        return self._lane_of[ticket.request.oracle].overdue_at(ticket)

    @property
    def only_overdue_left(self) -> bool:
        return bool(self.passed_over) and not (self._tickets or self._requests)

    @property
    def held_back(self) -> int:
        """Answered tickets that the method cannot be sent, as an older one has no answer."""
        if not self._patient:
            return 0
        return sum(ticket.answer is not None for ticket, _ in self._tickets)

    def give(self, count: int) -> list[Reply]:
        given = [self._ready.popleft() for _ in range(count)]
        for asked in given:
            for ticket in asked.tickets:
                self._not_given.pop(ticket, None)
        return [reply_to(asked.request, asked.tickets) for asked in given]

    def unanswered(self) -> list[Ticket]:
        waiting = (*self.passed_over, *(ticket for ticket, _ in self._tickets))
        return [ticket for ticket in waiting if not ticket.answer]

    def never_given(self) -> list[Ticket]:
        """At the end, the answers that the method has not had, wherever they lie."""
        behind = [one for one, _ in self._tickets if self._take_in_order(one)]
        return [*self._not_given, *filter(self._votes.note, behind)]

    @property
    def waits_for_a_worker(self) -> bool:
        """Whether the next reply's ticket has yet to be taken up."""
        if not self._tickets:
            return False
        ticket, _ = self._tickets[0]
        return self._lane_of[ticket.request.oracle].tickets[:1] == [(ticket.place, ticket)]

    def needs(self, call: Call) -> bool:
        """Whether the next reply depends on this call."""
        if not self._tickets:
            return bool(self.passed_over)  # Any call might be behind an overdue reply.
        return call.probe or call.place <= self._tickets[0][0].place
