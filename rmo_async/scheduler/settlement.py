"""Settles a call. Direct calls, batches, people and `simulate` differ only in how they send it."""

from collections.abc import Mapping
from typing import TypeAlias

from rmo_async.budget import Cost
from rmo_async.journal.format import FINAL, RETRIED, SAME_CALL, SPLIT
from rmo_async.journal.results import CallName, Result, Results
from rmo_async.oracles.faults import Fault, NoVerdict, TooLong, TryAgain, Unreachable
from rmo_async.oracles.oracle import Query, Verdict
from rmo_async.oracles.service import Service
from rmo_async.scheduler.call import ANSWERED, NO_VERDICT, WAITING, Call, may_hide_a_verdict
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.outcomes import Judgments, Text
from rmo_async.scheduler.queries import VerdictKeys, judgment_key

Answer: TypeAlias = Verdict | Judgments | Text

OK, UNSENT, UNKNOWN_OUTCOME = "ok", "unsent", "unknown"
"""How an attempt ended, if not by a fault whose cost is known."""


class Settlement:
    def __init__(self, keys: Mapping[str, VerdictKeys], journal: Results, ledger: Ledger) -> None:
        self._keys = keys
        self._journal = journal
        self._ledger = ledger

    def settle(self, call: Call, outcome: Answer | Fault, *, last_try: bool = False) -> None:
        """End the attempt under way: charge it, store what it brought, and move the call on.

        After any fault but `NoVerdict` the call waits to be sent again, unless it was the
        `last_try` that its cell is allowed.
        """
        service, journal = call.service, self._journal
        if call.cost is None:
            self.charge(call, *_bill(service, outcome))
        if not isinstance(outcome, Fault):
            call.move(ANSWERED)
            call.result = self._store(call, outcome) if call.key else None
        elif isinstance(outcome, NoVerdict) or (last_try and isinstance(outcome, TryAgain)):
            call.move(NO_VERDICT)
            call.result = self._store_fault(call, outcome) if call.key else None
        else:
            call.move(WAITING)
            if call.key and isinstance(outcome, TryAgain) and may_hide_a_verdict(service, outcome):
                journal.put_fault(call.key, service.name, journal.faults[call.key], hid=True)
        if service.by_people or service.batcher:
            journal.end_submission(call.key)
        call.attempt = None

    def charge(self, call: Call, cost: Cost, how: str) -> None:
        """Replace the attempt's reservation with its cost. `settle` calls this if nobody has."""
        service, journal = call.service, self._journal
        calls = 0 if how == UNSENT else call.draws
        call.cost, call.charged = cost, self._ledger.settle(call, calls, cost, answered=how == OK)
        if call.attempt:
            call.attempt.calls, call.attempt.units = calls, call.charged
        elif calls:
            call.attempt = journal.new_attempt(
                service.name, call.attempts, calls, call.charged, service.price
            )
        if call.attempt:
            journal.put_attempt(call.attempt, how, cost, call.seconds)

    def _store(self, call: Call, answer: Answer) -> Result:
        """A stored verdict is kept. Only people's is replaced, after a voter is excluded."""
        journal, key, name = self._journal, call.key, call.service.name
        if isinstance(answer, Judgments):
            return self._store_judgments(call, answer)
        if key in journal.verdicts and not call.service.by_people:
            return journal.verdicts[key]  # Copied from another journal while it was in a batch.
        if isinstance(answer, Text):
            return journal.put_result(key, name, call.name, 0.0, answer.text, attempt=call.attempt)
        flags = RETRIED * (key in journal.doubted and not call.sharing[0].repeatable)
        return journal.put_result(
            key, name, call.name, answer.score, answer.reason, flags, answer.ballots, call.attempt
        )

    def _store_judgments(self, call: Call, answer: Judgments) -> Result:
        """One row for each pair and oracle. The first also holds the call's reasons and cost."""
        journal, query = self._journal, call.request
        assert isinstance(query, Query)
        first: Result | None = None
        # Taken now, since a judgment that fails below may have the call's own key.
        call_doubted = call.key in journal.doubted
        for oracle, left, right, score in sorted(answer.all, key=lambda one: one.score is None):
            key = judgment_key(self._keys[oracle.name].of(query), query, left, right)
            if key in journal.verdicts:
                continue
            doubted = (call_doubted or key in journal.doubted) and not oracle.repeatable
            text = None if first else answer.reason
            result = journal.put_result(
                key,
                oracle.name,
                call.name._replace(left=left, right=right),
                score,
                "The reply has no verdict for this oracle." if score is None else text,
                RETRIED * doubted | SAME_CALL * bool(first),
                attempt=None if first else call.attempt,
            )
            if score is None and not first:
                self._ledger.accounts[call.service.name].spend.failures += 1
            first = first or result
        # Another journal may have given all of them while the call was in a batch.
        return first or journal.verdicts[key]

    def _store_fault(self, call: Call, fault: Fault) -> Result:
        if isinstance(fault, TooLong) and call.name.shown:
            return self._journal.put_result(
                call.key, call.service.name, call.name, None, str(fault), SPLIT | FINAL
            )
        tries = f" ({call.attempts} attempts)" if isinstance(fault, TryAgain) else ""
        final = isinstance(fault, NoVerdict) and fault.final
        return self.store_failure(call.service, call.key, call.name, f"{fault}{tries}", final, call)

    def store_failure(
        self,
        service: Service,
        key: bytes,
        name: CallName,
        reason: str,
        final: bool = False,
        call: Call | None = None,
    ) -> Result:
        """One row stands for every judgment that the call would have given."""
        self._ledger.accounts[service.name].spend.failures += 1
        flags = FINAL * final | RETRIED * (key in self._journal.failures)
        attempt = call.attempt if call else None
        return self._journal.put_result(key, service.name, name, None, reason, flags, (), attempt)


def _bill(service: Service, outcome: Answer | Fault) -> tuple[Cost, str]:
    cost = outcome.cost
    if not isinstance(outcome, Fault):
        return cost, OK
    if isinstance(outcome, Unreachable):
        return cost, UNSENT
    if service.by_people and cost.usd is None:
        cost = cost._replace(usd=0.0)  # People are paid only for a vote.
    return cost, UNKNOWN_OUTCOME if cost.usd is None else type(outcome).__name__
