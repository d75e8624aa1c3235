"""When a call may leave for an endpoint: its slots, its rate limits, and its outages.

An outage must fail no cell, and yet one prompt that crashes the server must fail alone. So a fault
counts against a cell only if the call left while its service was believed to be up.

Once the faults in a row outnumber the calls in flight, we take the service to be down, and pause
it. One waiting call at a time is then sent as a probe. A prompt whose probes keep failing may be
the cause, so if only such prompts are left, we probe with a request that has worked before.
"""

import math
from collections import Counter
from collections.abc import AsyncIterator, Collection, Hashable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice

import anyio

from rmo_async.budget import FREE, Cost
from rmo_async.oracles.faults import OracleDead, TryAgain, Unavailable
from rmo_async.oracles.oracle import Oracle, Query
from rmo_async.oracles.service import Retry, Service
from rmo_async.results.progress import Pause
from rmo_async.scheduler.call import Call, Price, Send, was_turned_away
from rmo_async.scheduler.rate_limits import RateLimiter, wait_at_most

# A plain `TryAgain` is taken for an outage once it has struck this many different calls.
_CALLS_IN_AN_OUTAGE = 3
# A prompt is suspect after this many failed probes, and every prompt after three times as many.
_PROBES_OF_A_PROMPT = 3
# The wait between probes triples each time, up to `max_delay`. If probes may be billed, it grows
# to four times that, so that a five-minute outage takes only eight.
_PROBE_GROWTH, _PAID_PROBE_FACTOR = 3, 4
# Without `max_outage`, we give up only after this many probes, however long they take.
_LEAST_PROBES = 12
# An address that has never answered is likely wrong. Six minutes still let a server start.
_PATIENCE_IF_NEVER_ANSWERED = 0.2


@dataclass
class _FaultStreak:
    """A service's faults in a row. A reply ends it only if its call left after the first fault."""

    began_at_attempt: int
    faults: int = 0
    keys: set[bytes] = field(default_factory=set)
    cause: str = ""
    turned_away: bool = False
    paused_at: float | None = None
    probes: int = 0
    used_a_stand_in: bool = False
    """Whether the last probe was a request that had worked before."""


class _ServiceState:
    """Kept for each service, since one model can be down while the endpoint's others work."""

    def __init__(self, service: Service) -> None:
        self.streak: _FaultStreak | None = None
        self.failed_probes = Counter[Hashable]()
        self.price_unknown = service.price_is_a_guess and not service.by_people
        self._faults_to_go_alone = (
            math.inf if service.by_people else max(2, service.retry.attempts - 2)
        )
        self.alone = anyio.Lock(fast_acquire=True)

    def must_go_alone(self, call: Call) -> bool:
        """Such calls are sent one at a time: any call while the price is unknown, and a cell's last
        attempts, so that a prompt that crashes the server cannot fail another."""
        return self.price_unknown or call.faults >= self._faults_to_go_alone

    @property
    def paused(self) -> bool:
        return self.streak is not None and self.streak.paused_at is not None


class EndpointState:
    def __init__(self, services: Sequence[Service]) -> None:
        # An oracle alone on its endpoint needs no semaphore: it has only `concurrency` workers.
        self._slots: AbstractAsyncContextManager[object] = (
            nullcontext()
            if len(services) == 1 and isinstance(services[0], Oracle)
            else anyio.Semaphore(min(one.concurrency for one in services), fast_acquire=True)
        )
        requests = _strictest(one.requests_per_minute for one in services)
        tokens = _strictest(one.tokens_per_minute for one in services)
        self.limiter = RateLimiter(requests, tokens) if min(requests, tokens) < math.inf else None
        self._worked: dict[str, tuple[Query | Send, Price]] = {}
        self._services = services
        self._states = {one.name: _ServiceState(one) for one in services}
        self._quiet_until: float | None = None
        self._next_probe = -math.inf
        self._probe: Call | None = None
        self._waiting: set[Call] = set()
        self._changed = anyio.Event()

    def slot(self, call: Call) -> AbstractAsyncContextManager[object]:
        state = self._states[call.service.name]
        return self._alone(call, state) if state.must_go_alone(call) else self._slots

    @asynccontextmanager
    async def _alone(self, call: Call, state: _ServiceState) -> AsyncIterator[None]:
        async with state.alone:
            if state.must_go_alone(call):  # The call before it may have shown the price.
                async with self._slots:
                    yield
                return
        async with self._slots:
            yield

    def holds(self, call: Call) -> bool:
        """Whether the call must wait: the server asked for a delay, or its service is paused."""
        if self._quiet_until is not None and anyio.current_time() < self._quiet_until:
            return True
        return self._states[call.service.name].paused and not call.probe

    async def wait_for_turn(self, call: Call) -> None:
        """Until the pause is over, or this call has been chosen to probe the service."""
        self._waiting.add(call)
        try:
            while self.holds(call):
                until = -math.inf if self._quiet_until is None else self._quiet_until
                if self._states[call.service.name].paused and not call.probe:
                    until = max(until, self._next_probe)
                delay = until - anyio.current_time()
                if delay <= 0 and not self._probe:
                    paused = (one for one in self._waiting if self._states[one.service.name].paused)
                    self._appoint(min(paused, key=self._probe_order))
                else:
                    await wait_at_most(self._changed, delay if delay > 0 else math.inf)
        finally:
            self._waiting.remove(call)

    def stand_in(self, probe: Call) -> Call | None:
        """A request that has worked before, if the probe may be the cause of the trouble."""
        name = probe.service.name
        streak = self._states[name].streak
        if not streak or streak.turned_away or name not in self._worked:
            return None
        suspect = self._is_suspect(probe) or streak.probes >= 3 * _PROBES_OF_A_PROMPT
        # Stand-ins take turns with the waiting calls.
        streak.used_a_stand_in = suspect and not streak.used_a_stand_in
        if not streak.used_a_stand_in:
            return None
        request, price = self._worked[name]
        stand_in = Call(
            probe.service, b"", probe.place, request, sharing=probe.sharing, price=price
        )
        self._appoint(stand_in)
        return stand_in

    def end_turn(self) -> None:
        self._appoint(None)

    def _appoint(self, probe: Call | None) -> None:
        if self._probe:
            self._probe.probe = False
        if probe:
            probe.probe = True
        self._probe = probe
        self._changed.set()
        self._changed = anyio.Event()

    def _probe_order(self, call: Call) -> tuple[int, bool, int]:
        """Prefer the service probed least, then a prompt that is not suspect, then the oldest."""
        streak = self._states[call.service.name].streak
        return streak.probes if streak else 0, self._is_suspect(call), call.place

    def _is_suspect(self, call: Call) -> bool:
        return self._states[call.service.name].failed_probes[_prompt(call)] >= _PROBES_OF_A_PROMPT

    def note_worked(self, service: Service, request: Query | Send, price: Price = FREE) -> None:
        """A request that has worked, in any run, can test the service during an outage."""
        if service.name not in self._worked:
            self._worked[service.name] = request, price

    def note_reply(self, call: Call, cost: Cost, *, answered: bool) -> None:
        """Any reply shows that the service is up, even one with no verdict."""
        state = self._states[call.service.name]
        if answered or cost.usd:
            state.price_unknown = False
        if answered and call.draws == 1:
            self.note_worked(call.service, call.request, call.price)
        if state.streak and call.attempt and call.attempt.id > state.streak.began_at_attempt:
            if state.paused:
                self._next_probe = -math.inf
                self._appoint(self._probe)  # Only to wake the calls that wait.
            state.streak = None
        if self._quiet_until is not None and self._quiet_until <= anyio.current_time():
            self._quiet_until = None

    def note_fault(
        self, call: Call, fault: TryAgain, under_way: Collection[Call], last_attempt: int
    ) -> bool:
        """Whether it counts against the cell. Raises `OracleDead` when it is time to give up."""
        if call.service.by_people:
            return True
        state, retry = self._states[call.service.name], call.service.retry
        now = anyio.current_time()
        streak = state.streak = state.streak or _FaultStreak(last_attempt)
        streak.faults += 1
        streak.keys.add(call.key)
        streak.cause, streak.turned_away = str(fault), was_turned_away(fault)
        if fault.after is not None:
            if fault.after > retry.max_server_delay:
                raise OracleDead(
                    f"{fault}. It asks for a wait of {fault.after:,.0f} seconds: run again then."
                )
            self._quiet_until = max(self._quiet_until or now, now + fault.after)
        if streak.paused_at is None:
            widespread = isinstance(fault, Unavailable) or len(streak.keys) >= _CALLS_IN_AN_OUTAGE
            others = (one for one in under_way if one.service is call.service and one is not call)
            # There may be thousands, so they are counted only as far as the number of faults.
            in_flight = len(list(islice((one for one in others if one.attempt), streak.faults)))
            if fault.after or (widespread and streak.faults > in_flight):
                streak.paused_at = now
                self._schedule_probe(call, fault, 0)
        elif call.probe:
            streak.probes += 1
            state.failed_probes[_prompt(call)] += not streak.turned_away
            probed_enough = retry.max_outage is not None or streak.probes >= _LEAST_PROBES
            if probed_enough and (seconds := now - streak.paused_at) >= self._patience(retry):
                hint = "" if self._worked else ", with no answer at all in this run"
                raise OracleDead(f"Gave up after {seconds:,.0f} seconds of outage{hint}: {fault}")
            self._schedule_probe(call, fault, streak.probes)
        return not (call.probe or streak.turned_away)

    def _patience(self, retry: Retry) -> float:
        never_answered = retry.max_outage is None and not self._worked
        return retry.longest_outage * (_PATIENCE_IF_NEVER_ANSWERED if never_answered else 1)

    def _schedule_probe(self, call: Call, fault: TryAgain, failed: int) -> None:
        retry, paid = call.service.retry, call.units and fault.cost.usd != 0
        first = max(retry.first_delay, retry.max_delay / 60)
        longest = retry.max_delay * (_PAID_PROBE_FACTOR if paid else 1)
        delay = min(first * _PROBE_GROWTH ** min(failed, 20), longest)
        self._next_probe = max(self._next_probe, anyio.current_time() + delay)

    def pauses(self, least_probes: int = 0) -> dict[str, Pause]:
        now = anyio.current_time()
        return {
            one.name: Pause(streak.cause, now - streak.paused_at, self._patience(one.retry))
            for one in self._services
            if (streak := self._states[one.name].streak)
            and streak.paused_at is not None
            and streak.probes >= least_probes
        }


def endpoints_by_name(services: Sequence[Service]) -> dict[str, EndpointState]:
    groups: dict[Hashable, list[Service]] = {}
    for service in services:
        groups.setdefault(service.endpoint or id(service), []).append(service)
    shared = [(group, EndpointState(group)) for group in groups.values()]
    return {service.name: endpoint for group, endpoint in shared for service in group}


def _prompt(call: Call) -> Hashable:
    """What may be crashing the server: the call's prompt, or else the call itself."""
    return call.name.prompt or call.key


def _strictest(limits: Iterable[int | None]) -> float:
    return min((limit for limit in limits if limit), default=math.inf)
