"""Settles a call. Direct calls, batches, people and `simulate` differ only in how they send it."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product

from rmo_async.budget import Cost
from rmo_async.journal.format import FINAL, RETRIED, SAME_CALL, SPLIT
from rmo_async.journal.results import CallName, MemoryJournal, StoredResult
from rmo_async.oracles.faults import Fault, NoVerdict, TooLong, TryAgain, Unreachable
from rmo_async.oracles.oracle import Query
from rmo_async.oracles.service import Service
from rmo_async.scheduler.call import (
    ANSWERED,
    NO_VERDICT,
    WAITING,
    Call,
    may_hide_a_verdict,
    retry_may_differ,
)
from rmo_async.scheduler.money import Ledger
from rmo_async.scheduler.outcomes import CheckedOutcome
from rmo_async.scheduler.queries import VerdictKeys, judgment_key

OK, UNSENT, UNKNOWN_OUTCOME = "ok", "unsent", "unknown"
"""How an attempt ended, if not by a fault whose cost is known."""


class Settlement:
    def __init__(
        self, keys: Mapping[str, VerdictKeys], journal: MemoryJournal, ledger: Ledger
    ) -> None:
        self._keys = keys
        self._journal = journal
        self._ledger = ledger

    def settle(
        self, call: Call, outcome: CheckedOutcome | Fault, *, last_try: bool = False
    ) -> None:
        """End the attempt under way: charge it, store what it brought, and move the call on.

        After any fault but `NoVerdict` the call waits to be sent again, unless it was the
        `last_try` that its cell is allowed.
        """
        service, journal = call.service, self._journal
        if call.cost is None and isinstance(outcome, Fault):
            self.charge(call, *_bill(service, outcome))
        elif call.cost is None:
            self.charge(call, outcome.cost, OK)
        if not isinstance(outcome, Fault):
            call.move(ANSWERED)
            call.result = self._store(call, outcome) if call.key else None
        elif isinstance(outcome, NoVerdict) or (last_try and isinstance(outcome, TryAgain)):
            call.move(NO_VERDICT)
            call.result = self._store_fault(call, outcome) if call.key else None
        else:
            call.move(WAITING)
            if call.key and isinstance(outcome, TryAgain) and may_hide_a_verdict(service, outcome):
                count = journal.faults[call.key]  # Only batches add to it.
                journal.put_fault(call.key, service.name, count, hid=True)
        if service.by_people or service.batcher:
            journal.end_submission(call.key)
        call.attempt = None

    def charge(self, call: Call, cost: Cost, how: str) -> None:
        """Replace the attempt's reservation with its cost. `settle` does, unless a batch has."""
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

    def _store(self, call: Call, outcome: CheckedOutcome) -> StoredResult:
        """One row for each pair and oracle. The first also holds the call's reasons and cost."""
        journal, first = self._journal, None
        # Check this first: the loop may store a failure under the call's own key.
        call_failed_before = call.key in journal.failed_before
        for service, key, name, score in self._rows(call, outcome.scores):
            # A stored verdict is kept. Only people's is replaced, after a voter is excluded.
            if key in journal.verdicts and not service.by_people:
                continue
            flags, text, attempt = 0, outcome.text, call.attempt
            if first:
                flags, text, attempt = SAME_CALL, None, None
            if (call_failed_before or key in journal.failed_before) and retry_may_differ(service):
                flags |= RETRIED
            if score is None:
                text = "The reply has no verdict for this oracle."
                if not first:  # Failures come last, so the call has brought no new verdict.
                    self._ledger.accounts[call.service.name].spend.failures += 1
            result = journal.put_result(
                key, service.name, name, score, text, flags, outcome.ballots, attempt
            )
            first = first or result
        # Another journal may have given all of them while the call was in a batch.
        return first or journal.verdicts[key]

    def _rows(
        self, call: Call, scores: Sequence[float | None]
    ) -> Sequence[tuple[Service, bytes, CallName, float | None]]:
        """Each score with its service, key and name. Failures come last."""
        if len(scores) == 1:
            return [(call.service, call.key, call.name, scores[0])]
        query, rows = call.request, []
        assert isinstance(query, Query)
        judgments = product(call.sharing, combinations(query.items, 2))
        for (oracle, (left, right)), score in zip(judgments, scores, strict=True):
            key = judgment_key(self._keys[oracle.name].of(query), query, left, right)
            rows.append((oracle, key, call.name._replace(left=left, right=right), score))
        return sorted(rows, key=lambda row: row[-1] is None)

    def _store_fault(self, call: Call, fault: Fault) -> StoredResult:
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
    ) -> StoredResult:
        """One row stands for every judgment that the call would have given."""
        self._ledger.accounts[service.name].spend.failures += 1
        flags = (FINAL if final else 0) | (RETRIED if key in self._journal.failures else 0)
        attempt = call.attempt if call else None
        return self._journal.put_result(key, service.name, name, None, reason, flags, (), attempt)


def _bill(service: Service, outcome: Fault) -> tuple[Cost, str]:
    """What a failed attempt is charged, and how it ended."""
    cost = outcome.cost
    if isinstance(outcome, Unreachable):
        return cost, UNSENT
    if service.by_people and cost.usd is None:
        cost = cost._replace(usd=0.0)  # People are paid only for a vote.
    return cost, UNKNOWN_OUTCOME if cost.usd is None else type(outcome).__name__
