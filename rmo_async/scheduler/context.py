"""The scheduler's side of `RunContext`."""

import math
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

import anyio

from rmo_async.budget import FREE, Cost, to_units
from rmo_async.oracles.batcher import Deferred
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.oracle import Oracle, Query, Verdict
from rmo_async.oracles.service import Service
from rmo_async.ranking import Stopped
from rmo_async.scheduler.batches import BatchQueue
from rmo_async.scheduler.call import SENT, SUBMITTED, Call, Price, Send
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.health import FAILURES_AHEAD
from rmo_async.scheduler.lane import PREPARING
from rmo_async.scheduler.money import CAPS_LOCK
from rmo_async.scheduler.outcomes import checked_outcome
from rmo_async.scheduler.queries import text_key
from rmo_async.scheduler.queue import TicketQueue
from rmo_async.scheduler.run_state import RunState


class OracleContext:
    def __init__(
        self, run: RunState, caller: Caller, batches: Mapping[str, BatchQueue], queue: TicketQueue
    ) -> None:
        self._run, self._caller, self._batches, self._queue = run, caller, batches, queue
        self._last_failure: dict[str, str] = {}

    @property
    def items(self) -> Sequence[str]:
        return self._run.job.items

    @property
    def stopped(self) -> Stopped | None:
        return "oracle-failed" if self._run.ends_in_failure else self._run.stopped

    def calls_left(self, oracle: Oracle) -> int | None:
        account, price = self._run.ledger.accounts[oracle.name], to_units(oracle.price)
        calls = self._caller.pending.values()
        held = sum(call.service is oracle and call.state in (SENT, SUBMITTED) for call in calls)
        limits = [held + cap.calls for cap in account.caps]
        limits += [held + cap.units / price for cap in account.caps if price]
        for one, cells in zip(self._run.job.oracles, self._run.job.cells, strict=True):
            if one.name == oracle.name and cells is not None:
                spend = account.spend
                limits.append(cells - spend.reused - spend.calls + spend.failures + spend.retries)
        least = min(limits, default=math.inf)
        return None if least == math.inf else max(int(least), 0)

    def usd_left(self, service: Service) -> float:
        return self._run.ledger.usd_left(service)

    def longest_reply(self, service: Service) -> int:
        return self._caller.longest_reply(service)

    async def ask_more(self, oracle: Oracle) -> None:
        await self._queue.lanes[oracle.name].ask_more()

    @property
    def held_back(self) -> int:
        return self._queue.held_back

    async def buy(self, service: Service, key: str, worst_case: Price, send: Send) -> str:
        journal, caller, place = self._run.journal, self._caller, PREPARING.get()
        full_key, batches = text_key(service, key), self._batches.get(service.name)
        while not (found := journal.find(full_key)):
            if full_key in caller.pending:
                call = caller.join(full_key, place)
            else:
                batches = self._batches_holding(full_key) or batches
                payer = batches.service if batches else service
                call = Call(payer, full_key, place, send, price=worst_case)
                (batches or caller).begin(call)
                if not batches:
                    await caller.complete(call)
            if batches and not call.result:
                raise Deferred(call.listen)
            if not call.result:
                call.listen((over := anyio.Event()).set)
                await over.wait()
        if found.total is None:
            self._last_failure[service.name] = reason = journal.text(found)
            failures = self._run.ledger.accounts[service.name].spend.failures
            if failures >= FAILURES_AHEAD and not self._run.texts_used[service.name]:
                self._run.stop("oracle-failed", self.silent_supplier())
            raise NoVerdict(f"{service.name}: {reason}")
        caller.endpoints[service.name].note_worked(service, send, worst_case)
        self._run.texts_used[service.name].add(found.id)
        return journal.text(found)

    def _batches_holding(self, key: bytes) -> BatchQueue | None:
        """Suppliers can share a key, as judges that grade together do. Any may have sent it."""
        submission = self._run.journal.submissions.get(key)
        return self._batches.get(submission.attempt.service) if submission else None

    def silent_supplier(self) -> str | None:
        """Names a live model that has only failed. Otherwise its judge would get the blame."""
        for name, reason in self._last_failure.items():
            if not self._run.texts_used[name]:
                return f"{name!r} gave no answer at all: {reason}"
        return None

    def record(
        self, oracle: Oracle, query: Query, verdict: Verdict, state: Mapping[str, str] | None = None
    ) -> bool:
        if not (call := self._under_way(oracle, query)):
            return False
        self._caller.deliver(call, checked_outcome([oracle], query, verdict))
        self._save_all(oracle, state or {})
        return True

    def charge(self, oracle: Oracle, usd: float, state: Mapping[str, str]) -> None:
        units = to_units(usd)
        self._run.ledger.accounts[oracle.name].charge(0, units, Cost(usd), answered=False)
        attempt = self._run.journal.new_attempt(oracle.name, 0, 0, units)
        self._run.journal.put_attempt(attempt, "part of a verdict", FREE)
        self._save_all(oracle, state)

    def extra_call(self, service: Service) -> bool:
        account = self._run.ledger.accounts[service.name]
        with CAPS_LOCK:
            if any(cap.calls < 1 for cap in account.caps):
                return False
            account.charge(1, 0, FREE, answered=False)
        attempt = self._run.journal.new_attempt(service.name, 0, 1, 0)
        self._run.journal.put_attempt(attempt, "part of a call", FREE)
        self._caller.commit()
        return True

    def keep_handle(self, oracle: Oracle, query: Query, handle: str) -> None:
        if call := self._under_way(oracle, query):
            self._run.journal.put_handle(call.key, oracle.name, handle, call.name)
            self._run.journal.commit()

    def handles(self, oracle: Oracle) -> Sequence[str]:
        return self._run.journal.handles(oracle.name)

    def _under_way(self, oracle: Oracle, query: Query) -> Call | None:
        call = self._caller.pending.get(self._run.lookup.keys[oracle.name].of(query))
        return call if call and call.state in (SENT, SUBMITTED) else None

    def load(self, oracle: Oracle, key: str) -> str | None:
        return self._run.journal.state(oracle.name, key)

    def save(self, oracle: Oracle, key: str, value: str) -> None:
        self._save_all(oracle, {key: value})

    def _save_all(self, oracle: Oracle, state: Mapping[str, str]) -> None:
        for key, value in state.items():
            self._run.journal.put_state(oracle.name, key, value)
        self._run.journal.commit()

    def spawn(self, task: Callable[[], Coroutine[Any, Any, object]]) -> None:
        async def guarded() -> None:
            try:
                await task()
            except Exception as error:
                self._run.fail(error)

        self._run.background.start_soon(guarded)
