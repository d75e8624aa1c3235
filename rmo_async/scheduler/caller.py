"""Sends calls one by one: it reserves, waits for a slot, sends, and tries again."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, NoReturn

import anyio
import tenacity

from rmo_async.budget import FREE, UNITS_PER_USD, Cost
from rmo_async.errors import BadVerdict, InputError, JournalError
from rmo_async.oracles.faults import Fault, NoVerdict, OracleDead, TryAgain
from rmo_async.oracles.oracle import Oracle, Query, overrides
from rmo_async.oracles.service import Service
from rmo_async.results.progress import Pause
from rmo_async.scheduler.call import (
    ANSWERED,
    RESERVED,
    SENT,
    SUBMITTED,
    UNKNOWN,
    WAITING,
    Call,
    State,
    as_fault,
    most_faults,
)
from rmo_async.scheduler.endpoint import EndpointState, endpoints_by_name
from rmo_async.scheduler.outcomes import CheckedOutcome, bought_text, checked_outcome
from rmo_async.scheduler.run_state import RunState
from rmo_async.scheduler.settlement import OK, UNKNOWN_OUTCOME, UNSENT

_SECONDS_BETWEEN_LOOKS = 0.05


class Caller:
    """Call `begin`, then `complete`. After a stop, a call not in flight waits to be cancelled."""

    def __init__(self, run: RunState) -> None:
        self._run, job = run, run.job
        self._capped = {
            service.name: job.is_capped(service, if_it_costs=True) for service in job.services
        }
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[anyio.CancelScope, float] = {}
        self._next_deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._retrying: set[Call] = set()
        self._repriced: set[Call] = set()
        self.endpoints = endpoints_by_name(job.services)
        self.changed = asyncio.Event()
        """Set when there is something to commit, or money may have come free."""
        self.pending: dict[bytes, Call] = {}
        self.slowest_call = 0.0
        self._hold: anyio.Event | None = None
        self._longest_replies: dict[str, int] = {}
        # Under a cap in dollars, a service may lower its worst case as the money runs low.
        self._may_ask_less = {
            one.name
            for one in filter(job.caps_dollars, job.services)
            if not isinstance(one, Oracle) or overrides(one, "worst_case")
        }
        self._prices = {service.name: service.price for service in job.services}
        self._price_guessed = {service.name for service in job.services if service.price_is_a_guess}
        for name in self._price_guessed:
            run.ledger.accounts[name].expect(run.journal.dearest_call(name), has_worst_case=False)

    @property
    def retrying(self) -> int:
        return sum(call.state is not SENT for call in self._retrying)

    def count(self, state: State) -> int:
        """How many calls are in this state, not counting those in batches."""
        return sum(call.state is state for call in self._run.ledger.reserved)

    def pauses(self, least_probes: int = 0) -> dict[str, Pause]:
        every = (endpoint.pauses(least_probes) for endpoint in set(self.endpoints.values()))
        return {name: pause for pauses in every for name, pause in pauses.items()}

    def longest_reply(self, service: Service) -> int:
        """In tokens. It is tracked from the first time that it is asked for."""
        if service.name not in self._longest_replies:
            self.commit()
            self._longest_replies[service.name] = self._run.journal.longest_reply(service.name)
        return self._longest_replies[service.name]

    def hold(self) -> None:
        """Send nothing yet, since the method is being replayed from the journal.

        Otherwise each rerun would buy what a finished method had asked for ahead of need.
        """
        self._hold = anyio.Event()

    def end_hold_if(self, needed: Callable[[Call], bool]) -> bool:
        """End the hold if any call is `needed`. True if calls may now be sent."""
        if self._hold and any(map(needed, self.pending.values())):
            self._hold.set()
            self._hold = None
        return not self._hold

    def join(self, key: bytes, place: int) -> Call:
        """Share the pending call with this key. It takes the older place of the two."""
        if place < (call := self.pending[key]).place:
            call.place = place
            self.changed.set()
        return call

    def begin(self, call: Call) -> None:
        """Take a place in the queue for money. `complete` must follow."""
        name = call.service.name
        if call.key in self._run.journal.submissions:
            owner = self._run.journal.submissions[call.key].attempt.service
            raise InputError(
                f"An earlier run submitted requests of {owner!r} in a batch, and they would be "
                f"paid for twice. Collect them first, with that name and batch = true."
            )
        call.ask_worst_case()
        if call.worst_case.usd and not self._capped[name]:
            raise self._run.job.no_budget(f"{name!r} costs money")
        self.pending[call.key] = call
        self._run.ledger.queue(call)
        if self._hold:
            self._run.wakeup.set()

    async def complete(self, call: Call) -> None:
        """Return once `call.result` is set, to a verdict or a failure."""
        try:
            if self._hold:
                await self._hold.wait()
            if fault := await self._attempt(call):
                await self._retry(call, fault)
        except Exception as error:
            await self.give_up(call.service, error)

    async def _retry(self, call: Call, first: TryAgain) -> None:
        """The first attempt is made outside tenacity, which would double a call's CPU time."""
        first_fault, retry = [first], call.service.retry
        back_off = tenacity.wait_random_exponential(retry.first_delay, retry.max_delay)

        async def attempt() -> TryAgain | None:
            # Tenacity must see the first fault too, to back off before the second attempt.
            return first_fault.pop() if first_fault else await self._attempt(call)

        def announce(state: tenacity.RetryCallState) -> None:
            fault, name = state.outcome and state.outcome.result(), call.service.name
            self._run.last_fault = f"{name}: {fault}"
            self._log(call).warning("call_retrying", error=str(fault), delay=state.upcoming_sleep)

        self._retrying.add(call)
        try:
            await tenacity.AsyncRetrying(
                sleep=anyio.sleep,
                retry=tenacity.retry_if_result(bool),
                wait=lambda s: 0 if self.endpoints[call.service.name].holds(call) else back_off(s),
                before_sleep=announce,
            )(attempt)
        finally:
            self._retrying.remove(call)

    async def _attempt(self, call: Call) -> TryAgain | None:
        """Reserve, wait for a slot, and send once. A fault is returned if it should be retried."""
        endpoint, ledger = self.endpoints[call.service.name], self._run.ledger
        try:
            while True:
                while endpoint.holds(call):
                    await self._wait_out_a_pause(call, endpoint)
                if call.service.name in self._may_ask_less:
                    ledger.reprice(call)
                if wait_for_money := ledger.reserve(call):
                    self.changed.set()
                    await wait_for_money.wait()
                async with endpoint.slot(call):
                    if endpoint.limiter and not endpoint.holds(call):
                        await endpoint.limiter.pace(call)
                    if call not in self._repriced and not endpoint.holds(call):
                        return await self._send(call)
                # While it waited for the slot, its price changed or its endpoint paused.
                self._repriced.discard(call)
                self._abandon(call)
                ledger.queue(call)
        finally:
            if call.state in (RESERVED, SENT, SUBMITTED):
                self._abandon(call)
            if call.probe:
                endpoint.end_turn()

    async def _wait_out_a_pause(self, call: Call, endpoint: EndpointState) -> None:
        await endpoint.wait_for_turn(call)
        if call.probe and (stand_in := endpoint.stand_in(call)):
            stand_in.ask_worst_case()
            self._run.ledger.queue(stand_in)
            await self._attempt(stand_in)
            self._run.ledger.withdraw(stand_in)

    async def _send(self, call: Call) -> TryAgain | None:
        service, journal = call.service, self._run.journal
        call.attempts += 1
        if not (service.by_people or self._run.stopped):
            # If the process dies from here on, the next run charges this call's worst case.
            call.attempt = journal.new_attempt(
                service.name, call.attempts, call.draws, call.units, self._prices[service.name]
            )
            journal.put_attempt(call.attempt, UNKNOWN_OUTCOME, FREE)
            # The calls that start in one turn of the event loop share the first one's commit.
            commits = journal.commits
            await asyncio.sleep(0)
            if journal.commits == commits:
                self.commit()
        if self._run.stopped:
            await anyio.sleep_forever()
        call.move(SUBMITTED if service.by_people else SENT)
        if service.by_people:
            self._run.wakeup.set()
        started = self._loop.time()
        outcome = await self._exchange(call, math.inf if service.by_people else service.timeout)
        if call.state is ANSWERED:  # Through `RunContext.record`.
            return None
        if not service.by_people:
            call.seconds = self._loop.time() - started
        if isinstance(outcome, Exception):
            return self._failed(call, outcome)
        self.deliver(call, outcome)
        self.slowest_call = max(self.slowest_call, call.seconds or 0)
        return None

    async def _exchange(self, call: Call, timeout: float | None) -> CheckedOutcome | Exception:
        """Run the service's own code, under its timeout."""
        request, draws = call.to_send(), call.draws
        deadline = self._loop.time() + (timeout or math.inf)
        self._deadlines[scope := anyio.CancelScope()] = deadline
        if deadline < self._next_deadline:
            self._set_timer(deadline)
        try:
            with scope:  # A time-out cancels it, and skips to the line after this block.
                if not isinstance(request, Query):
                    return bought_text(*await request())
                oracle = call.sharing[0]
                outcome = (
                    await oracle.compare(request)
                    if draws == 1
                    else oracle.compare_many(request, draws)
                )
                return checked_outcome(call.sharing, request, outcome, draws)
            return TryAgain(f"no reply in {timeout:g} seconds")
        except anyio.get_cancelled_exc_class():
            if anyio.current_effective_deadline() == -math.inf:  # The run has cancelled it.
                raise
            # It awaited something that another task cancelled. Raising would end this worker.
            return TryAgain("the call was cancelled, though the run was not")
        except Exception as error:
            return error
        finally:
            del self._deadlines[scope]

    def _set_timer(self, deadline: float) -> None:
        """One timer serves all calls. A timer for each would be a tenth of a call's overhead."""
        if self._timer:
            self._timer.cancel()
        self._next_deadline = deadline
        self._timer = self._loop.call_at(deadline, self._time_out) if deadline < math.inf else None

    def _time_out(self) -> None:
        now, later = max(self._loop.time(), self._next_deadline), math.inf
        for scope, deadline in self._deadlines.items():
            if deadline <= now:
                scope.cancel()
            else:
                later = min(later, deadline)
        self._set_timer(later)

    def deliver(self, call: Call, outcome: CheckedOutcome) -> None:
        """Settle a direct call that has been answered, which also shows its service to be up."""
        self.endpoints[call.service.name].note_reply(call, outcome.cost, answered=True)
        self.settle(call, outcome)

    def _failed(self, call: Call, error: Exception) -> TryAgain | None:
        fault, service = as_fault(error), call.service
        endpoint, last_try = self.endpoints[service.name], False
        try:
            if isinstance(fault, TryAgain):
                was_paused = service.name in endpoint.pauses()
                counts_against_the_cell = endpoint.note_fault(
                    call, fault, self._run.ledger.reserved, self._run.journal.last_attempt
                )
                call.faults += counts_against_the_cell
                if not was_paused and service.name in endpoint.pauses():
                    self._log(call).warning("endpoint_paused", error=str(fault))
                last_try = call.faults >= most_faults(service, fault)
            elif isinstance(fault, NoVerdict):
                endpoint.note_reply(call, fault.cost, answered=False)
            else:
                raise error
        finally:
            self.settle(call, fault, last_try=last_try)
        if call.state is not WAITING:
            return None
        # Queued before the back-off, so that younger calls can't take its money meanwhile.
        self._run.ledger.queue(call)
        assert isinstance(fault, TryAgain)
        return fault

    def settle(
        self, call: Call, outcome: CheckedOutcome | Fault, *, last_try: bool = False
    ) -> None:
        """Charge and store the outcome, and then wake the tickets that wait for the call."""
        name = call.service.name
        self._run.settlement.settle(call, outcome, last_try=last_try)
        self._after_charge(call, type(outcome).__name__ if isinstance(outcome, Fault) else OK)
        if not call.result:
            return
        if isinstance(outcome, Fault):
            self._run.last_fault = f"{name}: {outcome}"
            self._log(call).warning("call_failed", error=str(outcome))
        elif name in self._longest_replies:
            longest = self._longest_replies
            longest[name] = max(longest[name], outcome.cost.output_tokens)
        self.pending.pop(call.key, None)
        # They refer back to the call, and such cycles would keep the garbage collector busy.
        listeners, call.listeners = call.listeners, ()
        for listener in listeners:
            listener()

    def _abandon(self, call: Call) -> None:
        """End an attempt that has no outcome. One that was sent is charged its worst case."""
        if call.state is SENT:
            cost, how, state = Cost(), UNKNOWN_OUTCOME, UNKNOWN
        else:
            cost, how, state = FREE, UNSENT, WAITING
        self._run.settlement.charge(call, cost, how)
        call.move(state)
        call.attempt = None
        self._after_charge(call, how)

    def _after_charge(self, call: Call, outcome: str) -> None:
        service, cost, units = call.service, call.cost or FREE, call.charged
        self.changed.set()
        if limiter := self.endpoints[service.name].limiter:
            limiter.correct(call, cost)
        # If the price was a guess, a bill for tokens can raise the worst case of longer prompts.
        shows_price = service.name in self._price_guessed and units > 0 and cost.input_tokens > 0
        if (units > call.units or shows_price) and not service.batcher:
            self._reprice(call, units)
        if self._run.logs_every_call and outcome != UNSENT:
            self._log(call).debug("call_ended", outcome=outcome, usd=units / UNITS_PER_USD)

    def _reprice(self, billed: Call, units: int) -> None:
        """After a surprising bill, the service's unsent calls reserve their worst case afresh."""
        service, usd = billed.service, units / UNITS_PER_USD
        self._price_guessed.discard(service.name)
        if units > billed.units > 0:
            self._log(billed).warning("worst_case_passed", usd=usd)
        if not self._capped[service.name]:
            self._run.fail(self._run.job.no_budget(f"{service.name!r} reported a cost of ${usd:g}"))
        for call in self.pending.values():
            if call.service is service and call is not billed and call.state in (WAITING, RESERVED):
                self._run.ledger.reprice(call)
                if call.state is RESERVED:
                    self._repriced.add(call)

    async def give_up(self, service: Service, error: Exception) -> NoReturn:
        """End the run because a service is dead or broken, and wait to be cancelled."""
        self.stop_on_error(service, error)
        while True:
            await anyio.sleep_forever()

    def stop_on_error(self, service: Service, error: Exception) -> None:
        if isinstance(error, BadVerdict | JournalError):
            self._run.fail(error)
        else:
            cause = str(error if isinstance(error, OracleDead | InputError) else as_fault(error))
            self._run.stop("oracle-failed", f"Oracle {service.name!r}: {cause}")
            self._run.log.error("oracle_failed", oracle=service.name, error=cause)

    async def commit_and_grant(self) -> None:
        """Commit and hand out money once for each turn of the event loop, not for each call."""
        ledger = self._run.ledger
        try:
            while True:
                await self.changed.wait()
                self.changed.clear()
                self.commit()
                ledger.grant()
                if ledger.stalled and not (ledger.refused or ledger.submitted):
                    # Another run holds the shared money. It may be on another thread, so poll.
                    self._loop.call_later(_SECONDS_BETWEEN_LOOKS, self.changed.set)
                self._run.wakeup.set()
        finally:
            self._set_timer(math.inf)

    def commit(self) -> None:
        try:
            self._run.journal.commit()
        except JournalError as error:
            self._run.fail(error)

    def _log(self, call: Call) -> Any:
        pair = call.request[:2] if isinstance(call.request, Query) else None
        return self._run.log.bind(oracle=call.service.name, pair=pair, attempt=call.attempts)
