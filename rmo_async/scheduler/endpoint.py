"""When a call may leave for an endpoint: its slots, its rate limits, and its outages.

An outage must fail no cell, and yet one prompt that crashes the server must fail alone. So a fault
counts against a cell only if the call left while its service was believed to be up. Once the faults
in a row outnumber the calls in flight, the service is paused, and one call at a time probes it.
If only suspect prompts are left to probe with, a request that has worked before is sent again.
"""

import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Collection, Hashable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice

import anyio

from rmo_async.budget import Cost
from rmo_async.faults import OracleDead, TryAgain, Unavailable
from rmo_async.oracle import Oracle, Query
from rmo_async.progress import Pause
from rmo_async.scheduler.call import Call, Price, Send, was_turned_away
from rmo_async.service import Service

# A little over a minute, since a call leaves a moment after it is counted.
_WINDOW_SECONDS = 60.1
# A plain `TryAgain` is taken for an outage once it has struck this many different calls.
_CALLS_IN_AN_OUTAGE = 3
# A prompt is suspect after this many failed probes, and every prompt after three times as many.
_PROBES_OF_A_PROMPT = 3
# Probes thin out quickly, and further if they cost money: five minutes then take eight.
_PROBE_GROWTH, _DEAR_PROBE_FACTOR = 3, 4
_LEAST_PROBES = 12


@dataclass(slots=True)
class _Usage:
    """One call's place in the last minute."""

    expires: float
    tokens: int
    expired: bool = False


class _Rates:
    """A sliding minute of calls.

    Rate-limit libraries can't take a count back. Here a call counts its worst case in tokens
    until it reports its usage, which is often several times less.
    """

    def __init__(self, most_requests: float, most_tokens: float) -> None:
        self._most_requests, self._most_tokens = most_requests, most_tokens
        self._minute: deque[_Usage] = deque()
        self._in_flight: dict[Call, _Usage] = {}
        self._tokens = self._least_tokens = 0
        self._queue = anyio.Lock(fast_acquire=True)
        self._corrected = anyio.Event()

    async def pace(self, call: Call) -> None:
        """Wait until one more call fits, and count it."""
        tokens = call.worst_case.input_tokens + call.worst_case.output_tokens
        async with self._queue:
            while (delay := self._delay(max(tokens, self._least_tokens))) > 0:
                self._corrected = anyio.Event()
                await _wait(self._corrected, delay)
        usage = _Usage(anyio.current_time() + _WINDOW_SECONDS, max(tokens, self._least_tokens))
        self._in_flight[call] = usage
        self._minute.append(usage)
        self._tokens += usage.tokens

    def correct(self, call: Call, cost: Cost) -> None:
        usage, tokens = self._in_flight.pop(call, None), cost.input_tokens + cost.output_tokens
        if not (usage and tokens):
            return
        if not call.service.refunds_tokens:
            tokens = max(tokens, cost.input_tokens + call.worst_case.output_tokens)
        if tokens > usage.tokens:
            self._least_tokens = max(self._least_tokens, tokens)
        if not usage.expired:
            self._tokens += tokens - usage.tokens
            usage.tokens = tokens
            self._corrected.set()

    def _delay(self, tokens: int) -> float:
        now, minute = anyio.current_time(), self._minute
        while minute and minute[0].expires <= now:
            minute[0].expired = True
            self._tokens -= minute.popleft().tokens
        full = len(minute) >= self._most_requests or self._tokens + tokens > self._most_tokens
        # A call larger than the limit goes when the minute is empty, or it never could.
        return minute[0].expires - now if full and minute else 0.0


@dataclass
class _Trouble:
    """A service's faults since the last reply to a call that left after the first of them."""

    began_at_attempt: int
    faults: int = 0
    keys: set[bytes] = field(default_factory=set)
    cause: str = ""
    turned_away: bool = False
    paused_at: float | None = None
    probes: int = 0
    repeated: bool = False
    """Whether the last probe was a request that had worked before."""


class _Line:
    """One service's use of the endpoint. One model can be down while the others work."""

    def __init__(self, service: Service) -> None:
        self.trouble: _Trouble | None = None
        self.failed_probes = Counter[Hashable]()
        self.price_unknown = service.price_is_a_guess and not service.by_people
        self.nearly_out = math.inf if service.by_people else max(2, service.retry.attempts - 2)
        self.alone = anyio.Lock(fast_acquire=True)

    @property
    def paused(self) -> bool:
        return self.trouble is not None and self.trouble.paused_at is not None


class EndpointState:
    def __init__(self, services: Sequence[Service]) -> None:
        # An oracle alone on its endpoint is held by the number of its workers, at no cost a call.
        self.slots: AbstractAsyncContextManager[object] = (
            nullcontext()
            if len(services) == 1 and isinstance(services[0], Oracle)
            else anyio.Semaphore(min(one.concurrency for one in services), fast_acquire=True)
        )
        requests = _strictest(one.requests_per_minute for one in services)
        tokens = _strictest(one.tokens_per_minute for one in services)
        self.rates = _Rates(requests, tokens) if min(requests, tokens) < math.inf else None
        self.answered: dict[str, tuple[Query | Send, Price]] = {}
        """For each service, a request that has worked."""
        self._services = services
        self._lines = {one.name: _Line(one) for one in services}
        self._quiet_until: float | None = None
        self._next_probe = -math.inf
        self._probe: Call | None = None
        self._waiting: set[Call] = set()
        self._changed = anyio.Event()
        self.calm = not any(line.price_unknown for line in self._lines.values())
        """While true, a first attempt needs only one of `slots`, and its reply no note."""

    def slot(self, call: Call) -> AbstractAsyncContextManager[object]:
        line = self._lines[call.service.name]
        if line.price_unknown or call.faults >= line.nearly_out:
            return self._alone(call, line)
        return self.slots

    @asynccontextmanager
    async def _alone(self, call: Call, line: _Line) -> AsyncIterator[None]:
        """The first call finds out the price. A last attempt can't be hit by another's crash."""
        async with line.alone:
            if line.price_unknown or call.faults >= line.nearly_out:
                async with self.slots:
                    yield
                return
        async with self.slots:
            yield

    def holds(self, call: Call) -> bool:
        """A server's own delay holds for all its services, and a pause for all but the probe."""
        if self._quiet_until is not None and anyio.current_time() < self._quiet_until:
            return True
        line = self._lines[call.service.name]
        return line.trouble is not None and line.paused and not call.probe

    async def wait_for_turn(self, call: Call) -> None:
        self._waiting.add(call)
        try:
            while self.holds(call):
                until = -math.inf if self._quiet_until is None else self._quiet_until
                if self._lines[call.service.name].paused and not call.probe:
                    until = max(until, self._next_probe)
                delay = until - anyio.current_time()
                if delay <= 0 and not self._probe:
                    paused = (one for one in self._waiting if self._lines[one.service.name].paused)
                    self._appoint(min(paused, key=self._unfitness))
                else:
                    await _wait(self._changed, delay if delay > 0 else math.inf)
        finally:
            self._waiting.remove(call)

    def stand_in(self, probe: Call) -> Call | None:
        """A request that has worked before, if the probe may be the cause of the trouble."""
        name = probe.service.name
        trouble = self._lines[name].trouble
        if not trouble or trouble.turned_away or name not in self.answered:
            return None
        suspect = self._unfitness(probe)[1] or trouble.probes >= 3 * _PROBES_OF_A_PROMPT
        trouble.repeated = suspect and not trouble.repeated
        if not trouble.repeated:
            return None
        request, price = self.answered[name]
        stand_in = Call(probe.service, b"", probe.place, request, price=price)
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

    def _unfitness(self, call: Call) -> tuple[int, bool, int]:
        line = self._lines[call.service.name]
        suspect = line.failed_probes[_subject(call)] >= _PROBES_OF_A_PROMPT
        return line.trouble.probes if line.trouble else 0, suspect, call.place

    def note_reply(self, call: Call, cost: Cost, *, answered: bool) -> None:
        """Any reply shows that the service is up, even one with no verdict."""
        line = self._lines[call.service.name]
        if answered or cost.usd:
            line.price_unknown = False
        if line.trouble and call.attempt and call.attempt.id > line.trouble.began_at_attempt:
            if line.paused:
                self._next_probe = -math.inf
                self._appoint(self._probe)
            line.trouble = None
        if self._quiet_until is not None and self._quiet_until <= anyio.current_time():
            self._quiet_until = None
        lines = self._lines.values()
        self.calm = self._quiet_until is None and not any(
            x.trouble or x.price_unknown for x in lines
        )

    def note_fault(
        self, call: Call, fault: TryAgain, under_way: Collection[Call], last_attempt: int
    ) -> bool:
        """Whether it counts against the cell. Raises `OracleDead` when it is time to give up."""
        line, retry, now = self._lines[call.service.name], call.service.retry, anyio.current_time()
        if call.service.by_people:
            return True
        trouble = line.trouble = line.trouble or _Trouble(last_attempt)
        self.calm = False
        trouble.faults += 1
        trouble.keys.add(call.key)
        trouble.cause, trouble.turned_away = str(fault), was_turned_away(fault)
        if fault.after is not None:
            if fault.after > retry.max_server_delay:
                raise OracleDead(
                    f"{fault}. It asks for a wait of {fault.after:,.0f} seconds: run again then."
                )
            self._quiet_until = max(self._quiet_until or now, now + fault.after)
        if trouble.paused_at is None:
            widespread = isinstance(fault, Unavailable) or len(trouble.keys) >= _CALLS_IN_AN_OUTAGE
            sent = (
                x for x in under_way if x.attempt and x.service is call.service and x is not call
            )
            if fault.after or (
                widespread and len(list(islice(sent, trouble.faults))) < trouble.faults
            ):
                trouble.paused_at = now
                self._schedule_probe(call, fault, 0)
        elif call.probe:
            trouble.probes += 1
            line.failed_probes[_subject(call)] += not trouble.turned_away
            tried = retry.max_outage is not None or trouble.probes >= _LEAST_PROBES
            if tried and (seconds := now - trouble.paused_at) >= retry.longest_outage:
                raise OracleDead(f"Gave up after {seconds:,.0f} seconds of outage: {fault}")
            self._schedule_probe(call, fault, trouble.probes)
        return not (call.probe or trouble.turned_away)

    def _schedule_probe(self, call: Call, fault: TryAgain, failed: int) -> None:
        retry, dear = call.service.retry, call.units and fault.cost.usd != 0
        first = max(retry.first_delay, retry.max_delay / 60)
        longest = retry.max_delay * (_DEAR_PROBE_FACTOR if dear else 1)
        delay = min(first * _PROBE_GROWTH ** min(failed, 20), longest)
        self._next_probe = max(self._next_probe, anyio.current_time() + delay)

    def pauses(self, least_probes: int = 0) -> dict[str, Pause]:
        now = anyio.current_time()
        return {
            one.name: Pause(trouble.cause, now - trouble.paused_at, one.retry.longest_outage)
            for one in self._services
            if (trouble := self._lines[one.name].trouble)
            and trouble.paused_at is not None
            and trouble.probes >= least_probes
        }


def endpoints_by_name(services: Sequence[Service]) -> dict[str, EndpointState]:
    groups: dict[Hashable, list[Service]] = {}
    for service in services:
        groups.setdefault(service.endpoint or id(service), []).append(service)
    shared = [(group, EndpointState(group)) for group in groups.values()]
    return {service.name: endpoint for group, endpoint in shared for service in group}


def _subject(call: Call) -> Hashable:
    """What may be crashing the server: the call's prompt, or else the call itself."""
    return call.cell[2] or call.key


async def _wait(event: anyio.Event, seconds: float) -> None:
    # At least a millisecond, or a clock that rounds might never get there.
    with anyio.move_on_after(max(seconds, 0.001)):
        await event.wait()


def _strictest(limits: Iterable[int | None]) -> float:
    return min((limit for limit in limits if limit), default=math.inf)
