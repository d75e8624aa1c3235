"""A driver with no event loop and no journal, for oracles that answer at once."""

from collections import deque
from dataclasses import replace
from itertools import count

from rmo_async.budget import to_units
from rmo_async.errors import RmoError
from rmo_async.journal.format import RETRIED
from rmo_async.journal.store import Result
from rmo_async.oracles.faults import NoVerdict, TryAgain, Unreachable
from rmo_async.oracles.oracle import Oracle, Query, Verdict
from rmo_async.protocol import CellId, Method, Reply, Request
from rmo_async.ranking import Ranking, Stopped
from rmo_async.scheduler.call import as_fault, may_hide_a_verdict, most_faults, was_turned_away
from rmo_async.scheduler.health import HealthCheck, health_of, how_it_ended
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.queries import Queries, checked_verdict
from rmo_async.scheduler.stepper import MethodStepper
from rmo_async.scheduler.votes import ReplyBuilder

# No time passes here, so an outage is measured in calls.
_LONGEST_OUTAGE = 100


class _Stop(Exception):
    def __init__(self, stopped: Stopped, cause: str) -> None:
        self.stopped, self.cause = stopped, cause


def run_offline(job: Job, method: Method, name: str) -> Ranking:
    """Give the method the replies that the scheduler would. Look-ahead is always paid for."""
    stepper = MethodStepper(method, job.problem(job.affordable_calls), name)
    caller = _Caller(job)
    replies: deque[Reply] = deque()
    stop: _Stop | None = None
    step = stepper.advance([])
    while step:
        try:
            for request in () if stop else step.ask:
                replies.append(caller.reply(request))
        except _Stop as error:
            stop = error
        if len(replies) < step.wait:
            stepper.end([replies.popleft() for _ in range(len(replies))])
            break
        step = stepper.advance([replies.popleft() for _ in range(step.wait)])
    if stepper.takes_every_verdict:
        paid = [reply for reply in replies if reply.has_verdict]
        cells = {one.request.cell: one for one in paid if one.request.case is not None}
        late = [one for cell, one in cells.items() if cell not in stepper.given]
        stepper.conclude(late + [one for one in paid if one.request.case is None])
    ranking, (spent, _) = stepper.ranking(), caller.ledger.spent()
    ending: tuple[Stopped, str | None] = (
        (stop.stopped, stop.cause) if step and stop else ("done", None)
    )
    stopped, cause = how_it_ended(*ending, ranking, caller.checks)
    health = health_of(caller.checks, ranking, job.cells)
    return replace(
        ranking, spent=spent, spent_in_journal=spent, stopped=stopped, cause=cause, health=health
    )


class _Caller:
    def __init__(self, job: Job) -> None:
        self._oracles = job.oracles
        self._queries = Queries(job)
        self._builder = ReplyBuilder()
        self._cells: dict[CellId, Reply] = {}
        self.ledger = Ledger(job.budget, job.services, {})
        self.checks = {oracle.name: HealthCheck(oracle) for oracle in job.oracles}

    def reply(self, request: Request) -> Reply:
        if request.case is not None and (seen := self._cells.get(request.cell)):
            return seen._replace(request=request)
        oracle = self._oracles[request.oracle]
        check = self.checks[oracle.name]
        for query, draws in self._queries.expand(request):
            answer = oracle.known_verdict(query) or self._call(oracle, query, draws, check)
            total = answer.score * draws if isinstance(answer, Verdict) else answer.total
            if total is not None:
                check.add_verdict(request.pair, total, draws, None)
            reply = self._builder.add(request, draws, answer)
        assert reply
        if request.case is not None:
            self._cells[request.cell] = reply
        return reply

    def _call(self, oracle: Oracle, query: Query, draws: int, check: HealthCheck) -> Result:
        account = self.ledger.accounts[oracle.name]
        worst = to_units(oracle.worst_case(query).usd) * draws
        faults = flags = 0
        for attempt in count(1):
            units = max(worst, account.least_units)
            if refusal := account.refusal(draws, units):
                raise _Stop("budget", refusal)
            if attempt > 1:
                query = query._replace(attempt=attempt)
                account.spend.retries += 1
            try:
                outcome = (
                    oracle.compare_now(query) if draws == 1 else oracle.compare_many(query, draws)
                )
            except RmoError:
                raise
            except Exception as error:
                fault = as_fault(error)
            else:
                verdict = checked_verdict(oracle, query, outcome, draws)
                account.charge(draws, units, verdict.cost, answered=True)
                check.add_call(failed=False)
                if flags:
                    check.recover(query, retried=True)
                return Result(0, 0, verdict.score, flags)
            if not isinstance(fault, Unreachable):
                account.charge(draws, units, fault.cost, answered=False)
            if isinstance(fault, TryAgain) and attempt < oracle.retry.attempts + _LONGEST_OUTAGE:
                faults += not was_turned_away(fault)
                flags |= RETRIED * may_hide_a_verdict(oracle, fault)
                if faults < most_faults(oracle, fault):
                    continue
            elif not isinstance(fault, NoVerdict):
                raise _Stop("oracle-failed", f"Oracle {oracle.name!r}: {fault}")
            break
        account.spend.failures += 1
        check.add_failure(query.seed, str(fault))
        if check.add_call(failed=True):
            raise _Stop("oracle-failed", check.complaint())
        return Result(0, 0, None)
