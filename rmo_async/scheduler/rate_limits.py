"""Holds an endpoint's calls to its requests and tokens a minute."""

from collections import deque
from dataclasses import dataclass

import anyio

from rmo_async.budget import Cost
from rmo_async.scheduler.call import Call

# A little over a minute, since a call leaves a moment after it is counted.
_WINDOW_SECONDS = 60.1


@dataclass(slots=True)
class _Usage:
    """One call's place in the last minute."""

    expires: float
    tokens: int
    expired: bool = False


class RateLimiter:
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
                await wait_at_most(self._corrected, delay)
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


async def wait_at_most(event: anyio.Event, seconds: float) -> None:
    # At least a millisecond, or a clock that rounds might never get there.
    with anyio.move_on_after(max(seconds, 0.001)):
        await event.wait()
