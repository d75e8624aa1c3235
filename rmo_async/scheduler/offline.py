"""A driver with no event loop and no file, for oracles that answer at once."""

from collections import deque
from dataclasses import replace

from rmo_async.errors import RmoError
from rmo_async.journal.results import MemoryJournal
from rmo_async.oracles.faults import Fault, TryAgain
from rmo_async.oracles.oracle import Query
from rmo_async.protocol import Method, Reply, Request
from rmo_async.ranking import RunResult, Stopped
from rmo_async.scheduler.call import RESERVED, SENT, Call, as_fault, most_faults, was_turned_away
from rmo_async.scheduler.health import health_of, how_it_ended
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.lookup import Lookup
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.outcomes import CheckedOutcome, checked_outcome
from rmo_async.scheduler.queries import Ticket, Tickets, VerdictKeys
from rmo_async.scheduler.settlement import Settlement
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.scheduler.votes import VoteRecorder, lone_reply, reply_to

# No time passes here, so an outage is measured in calls.
_LONGEST_OUTAGE = 100


class _Stop(Exception):
    def __init__(self, stopped: Stopped, cause: str) -> None:
        self.stopped, self.cause = stopped, cause


def run_offline(job: Job, method: Method, name: str) -> RunResult:
    """Give the method the replies that the scheduler would. It pays for requests asked ahead."""
    stepper = MethodStepper(method, job.problem(job.affordable_calls), name)
    caller = _Caller(job)
    ready: deque[tuple[Reply, list[Ticket]]] = deque()
    stop: _Stop | None = None

    def give(count: int) -> list[Reply]:
        return [ready.popleft()[0] for _ in range(count)]

    step = stepper.advance([])
    while step:
        try:
            if not stop:
                ready.extend(map(caller.reply, step.ask))
        except _Stop as error:
            stop = error
        if len(ready) < step.wait:
            stepper.end(give(len(ready)))
            break
        step = stepper.advance(give(step.wait))
    if stepper.takes_every_verdict:
        late = [*(ticket for _, new in ready for ticket in new), *caller.new]
        stepper.conclude(list(map(lone_reply, late)))
    result, (spent, _), checks = stepper.result(), caller.ledger.spent(), caller.votes.checks
    ending: tuple[Stopped, str | None] = "done", None
    if stop and step:  # With no step left, the method returned before the stop could reach it.
        ending = stop.stopped, stop.cause
    stopped, cause = how_it_ended(*ending, checks, all_proven=result.share_proven == 1)
    health = health_of(checks, result, job.cells)
    return replace(
        result, spent=spent, spent_in_journal=spent, stopped=stopped, cause=cause, health=health
    )


class _Caller:
    def __init__(self, job: Job) -> None:
        # Nothing is kept, so a name will do for a fingerprint, which can be slow to make.
        keys = {one.name: VerdictKeys(one, one.name) for one in job.oracles}
        results = MemoryJournal()
        self.ledger = Ledger(job.budget, job.services, {})
        self.votes = VoteRecorder(job, results, self.ledger, self._fail)
        self.new: list[Ticket] = []
        """The answers to the request under way that are new to this run."""
        self._tickets = Tickets(job)
        self._lookup = Lookup(job, keys, results)
        self._settlement = Settlement(keys, results, self.ledger)

    def reply(self, request: Request) -> tuple[Reply, list[Ticket]]:
        tickets = []
        for ticket in self._tickets.of(request):
            self._lookup.find(ticket)
            while not ticket.answer:
                self._make(call := self._lookup.call_for(ticket))
                self._lookup.find_after(ticket, call)
            tickets.append(ticket)
            if self.votes.note(ticket):
                self.new.append(ticket)
        new, self.new = self.new, []
        return reply_to(request, tickets), new

    def _fail(self, cause: str) -> None:
        raise _Stop("oracle-failed", cause)

    def _make(self, call: Call) -> None:
        oracle = call.sharing[0]
        while not call.result:
            call.ask_worst_case()
            call.units = self.ledger.units_for(call)
            if refusal := self.ledger.accounts[oracle.name].refusal(call.draws, call.units):
                raise _Stop("budget", refusal)
            call.move(RESERVED)
            call.move(SENT)
            call.attempts += 1
            outcome, last_try = _send(call), False
            if isinstance(outcome, TryAgain):
                call.faults += not was_turned_away(outcome)
                last_try = call.faults >= most_faults(oracle, outcome)
            self._settlement.settle(call, outcome, last_try=last_try)
            may_retry = call.attempts < oracle.retry.attempts + _LONGEST_OUTAGE
            if not (call.result or (may_retry and isinstance(outcome, TryAgain))):
                self._fail(f"Oracle {oracle.name!r}: {outcome}")


def _send(call: Call) -> CheckedOutcome | Fault:
    oracle, query, draws = call.sharing[0], call.to_send(), call.draws
    assert isinstance(query, Query)
    try:
        outcome = oracle.compare_now(query) if draws == 1 else oracle.compare_many(query, draws)
    except RmoError:
        raise
    except Exception as error:
        return as_fault(error)
    return checked_outcome(call.sharing, query, outcome, draws)
