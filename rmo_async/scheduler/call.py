"""One paid call, as a state machine, and what each fault means for it.

    waiting -> reserved -> sent ------> answered | no verdict | unknown
       ^          |  |      |
       |          |  +-> submitted ---> answered | no verdict
       +----------+---------+

A call holds its worst case from `RESERVED` until its attempt is settled. The reservation is in the
journal before the call is `SENT`, so a crash charges it. `SUBMITTED` is in the journal too, with a
handle: a batch or a person will answer, and a later run picks the call up and does not send it
again. A call goes back to `WAITING` to be tried again, or when the run stops. docs/architecture.md
gives the cause of each move.
"""

import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import TypeAlias

from rmo_async.budget import FREE, Cost
from rmo_async.journal.results import Attempt, CallName, StoredResult
from rmo_async.oracles.faults import Fault, OracleDead, TryAgain, Unavailable, Unreachable
from rmo_async.oracles.oracle import Oracle, Query
from rmo_async.oracles.service import Service

Send: TypeAlias = Callable[[], Awaitable[tuple[str, Cost]]]
Price: TypeAlias = Cost | Callable[[], Cost]

_NAMELESS = CallName()


class State(IntEnum):
    WAITING = auto()
    RESERVED = auto()
    SENT = auto()
    SUBMITTED = auto()
    ANSWERED = auto()
    NO_VERDICT = auto()
    UNKNOWN = auto()


WAITING, RESERVED, SENT, SUBMITTED, ANSWERED, NO_VERDICT, UNKNOWN = State

MOVES = {
    WAITING: {RESERVED, SUBMITTED},
    RESERVED: {SENT, SUBMITTED, WAITING},
    SENT: {ANSWERED, NO_VERDICT, UNKNOWN, WAITING},
    SUBMITTED: {ANSWERED, NO_VERDICT, WAITING},
}


@dataclass(eq=False, slots=True)
class Call:
    service: Service
    key: bytes
    """Empty for a stand-in, which only probes an endpoint. Its result is not stored."""
    place: int
    """In the order asked."""
    request: Query | Send
    """An oracle's query, or what buys a supplier's text."""
    name: CallName = _NAMELESS
    draws: int = 1
    sharing: Sequence[Oracle] = ()
    """The oracles that a query's call answers for. The first is `service`."""
    price: Price = FREE
    """A text's worst case. A query's is asked of its oracle."""
    state: State = WAITING
    worst_case: Cost = FREE
    units: int = 0
    """What it reserves, in picodollars."""
    attempts: int = 0
    faults: int = 0
    """The attempts that count against its cell. Those that an outage explains do not."""
    attempt: Attempt | None = None
    """The journal's row for the attempt under way."""
    started: float | None = None
    """When a worker took it up."""
    seconds: float | None = None
    """How long the last direct attempt took."""
    cost: Cost | None = None
    """The last attempt's, once that has been charged."""
    charged: int = 0
    """The same in picodollars. An unknown cost is charged all that was reserved."""
    probe: bool = False
    """True while it goes ahead of all others, to test a paused endpoint."""
    result: StoredResult | None = None
    """Set once it is settled for good. Of several judgments, this is the first."""
    listeners: tuple[Callable[[], object], ...] = ()
    """Told when it has a result."""

    def move(self, state: State) -> None:
        assert state in MOVES[self.state], f"a call cannot go from {self.state!r} to {state!r}"
        self.state = state
        if state is RESERVED:
            self.cost = self.seconds = None

    def listen(self, listener: Callable[[], object]) -> None:
        if self.result:
            listener()
        else:
            self.listeners += (listener,)

    def to_send(self) -> Query | Send:
        """The request. A query is told the attempt's number, and any tokens reserved for it."""
        request, worst_case = self.request, self.worst_case
        if isinstance(request, Query) and (self.attempts > 1 or worst_case.output_tokens):
            reserved = worst_case if worst_case.output_tokens else None
            return request._replace(attempt=self.attempts, reserved=reserved)
        return request

    def ask_worst_case(self) -> None:
        if isinstance(self.request, Query):
            assert isinstance(self.service, Oracle)
            self.worst_case = self.service.worst_case(self.request)
        else:
            self.worst_case = self.price if isinstance(self.price, Cost) else self.price()


def as_fault(error: Exception) -> Fault:
    """Sort any exception of an oracle into one of the kinds of trouble."""
    if isinstance(error, Fault):
        return error
    if isinstance(error, ConnectionRefusedError):
        return Unreachable(repr(error))
    if isinstance(error, TimeoutError | ConnectionError):
        return TryAgain(repr(error))
    frames = traceback.extract_tb(error.__traceback__)
    where = f", in {frames[-1].name} at line {frames[-1].lineno}" if frames else ""
    return OracleDead(f"{type(error).__name__}: {error}{where}")


def was_turned_away(fault: TryAgain) -> bool:
    """Whether the server did not take the call at all. Its cell is then not to blame."""
    return fault.after is not None or (isinstance(fault, Unavailable) and fault.cost.usd == 0)


def retry_may_differ(service: Service) -> bool:
    """Whether a second attempt could give another verdict than the first would have."""
    return isinstance(service, Oracle) and not service.repeatable


def may_hide_a_verdict(service: Service, fault: TryAgain) -> bool:
    """Whether a retry could bias the result: long replies time out more, and may favour a side."""
    outage = isinstance(fault, Unavailable) or fault.after is not None
    return retry_may_differ(service) and not outage


def most_faults(service: Service, fault: TryAgain) -> int:
    """After this many, the call has failed. An outage may take two to recognise, so allow 3."""
    return max(service.retry.attempts, 3 if isinstance(fault, Unavailable) else 1)
