"""The hard budget: every call's worst case is reserved before it is sent, oldest first.

Money is counted in `units`, which are picodollars.
"""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import anyio

from rmo_async.budget import UNITS_PER_USD, Budget, Cost, Spend, TotalSpend, to_units
from rmo_async.journal.results import Attempt
from rmo_async.oracles.service import Service
from rmo_async.scheduler.call import RESERVED, Call
from rmo_async.text import counted, dollars

_NOTABLE_SHARE = 0.02

CAPS_LOCK = threading.RLock()
"""Hold it from a look at the caps until they are charged. Runs in other threads may share one."""


class Cap:
    """What is left of one budget, once everything spent or reserved is taken off."""

    def __init__(self, budget: Budget, owner: str | None, before: Spend) -> None:
        self._budget, self.owner = budget, owner
        self._carried_over = bool(before.calls) and budget.per == "journal"
        self.calls, usd_left = budget.left(before)
        self.units = to_units(usd_left) if usd_left < math.inf else usd_left
        self.queued_calls = self.queued_units = 0
        self.held_calls = self.held_units = 0
        """The calls that hold a reservation, in every run that shares it, and what they hold."""
        earlier = before if budget.per == "journal" else Spend()
        self.unknown_calls = earlier.calls_unknown
        self.unknown_units = to_units(earlier.usd_unknown)

    def covers(self, calls: int, units: int) -> bool:
        return calls <= self.calls and units <= self.units

    def refusal(self, calls: int) -> str:
        budget = self._budget
        whose = f"{self.owner}'s budget" if self.owner else "The budget"
        cap = f"{budget.calls:,} calls" if calls > self.calls else dollars(budget.usd or 0)
        span = ", counted over all runs on this journal," if self._carried_over else ""
        why, usd = "", self.unknown_units / UNITS_PER_USD
        if calls <= self.calls and usd > _NOTABLE_SHARE * (budget.usd or 0):
            why = (
                f" Of what is spent, {dollars(usd)} is the worst case of "
                f"{counted(self.unknown_calls, 'call')} whose outcome is unknown, as after a "
                "server's error or a time-out. The provider may have billed less."
            )
        return f"{whose} of {cap}{span} does not cover the next call. Raise it to go on.{why}"


class Account:
    """One service's spend in this run, and the caps that it draws on."""

    def __init__(self, caps: list[Cap]) -> None:
        self.caps = caps
        self.spend = Spend()
        self.least_units = 0
        """What every call reserves at least, once one has cost more than its worst case."""
        self._units = self._unknown_units = 0

    def refusal(self, calls: int, units: int) -> str | None:
        for cap in self.caps:
            if not cap.covers(calls, units):
                return cap.refusal(calls)
        return None

    def charge(
        self, calls: int, reserved_units: int, cost: Cost, *, answered: bool, held_calls: int = 0
    ) -> int:
        """Count an attempt, and return its picodollars. An unknown cost is all it reserved.

        If the caps were holding that reservation, for `held_calls` calls, they get it back.
        """
        units = reserved_units if cost.usd is None else to_units(cost.usd)
        held_units = reserved_units if held_calls else 0
        with CAPS_LOCK:
            for cap in self.caps:
                cap.held_calls -= held_calls
                cap.held_units -= held_units
                cap.calls -= calls - held_calls  # What was held has been taken off already.
                cap.units -= units - held_units
        self._units += units
        spend = self.spend
        spend.calls += calls
        spend.input_tokens += cost.input_tokens
        spend.output_tokens += cost.output_tokens
        if cost.usd is None and units and not answered:
            spend.calls_unknown += calls
            self._unknown_units += units
            for cap in self.caps:
                cap.unknown_calls += calls
                cap.unknown_units += units
        if units > reserved_units:
            self.expect(units, has_worst_case=bool(reserved_units))
        elif cost.usd == 0 and answered and not self._units:
            self.least_units = 0  # The service billed an earlier run, but not this one.
        return units

    def expect(self, units: int, *, has_worst_case: bool) -> None:
        """Reserve this much from now on, or twice this if the service states no worst case."""
        self.least_units = max(self.least_units, units if has_worst_case else 2 * units)

    def submit(self, attempt: Attempt, sign: int = 1) -> None:
        """Charge a request in a batch its worst case. Once it is back, undo that with `sign=-1`."""
        self.charge(sign * attempt.calls, sign * attempt.units, Cost(), answered=False)

    def spent(self) -> Spend:
        usd, unknown = self._units / UNITS_PER_USD, self._unknown_units / UNITS_PER_USD
        return replace(self.spend, usd=usd, usd_unknown=unknown)


class Ledger:
    """A call gets its reservation only if that leaves enough for every older call in the line.

    Otherwise a fast oracle could spend the last dollar on replies that the method would never
    see, because an older one before them stays unpaid.
    """

    def __init__(
        self,
        budget: Budget,
        services: Sequence[Service],
        before: Mapping[str, Spend],
        submitted: Iterable[Attempt] = (),
        shared: Mapping[str | None, Cap] | None = None,
    ) -> None:
        """This run takes over the `submitted` attempts of earlier ones.

        `shared` has the caps that concurrent runs draw on too, by service. The run's is under None.
        """
        self._before, attempts = dict(before), list(submitted)
        for attempt in attempts:  # Taken off the earlier spend here, and charged to this run below.
            usd = attempt.units / UNITS_PER_USD
            unknown = attempt.calls if usd else 0
            self._before[attempt.service] += Spend(
                -attempt.calls, -usd, calls_unknown=-unknown, usd_unknown=-usd
            )
        whole = caps_of(budget, None, TotalSpend.of(self._before))
        self.accounts = {
            one.name: Account(
                whole
                + caps_of(one.budget, one.name, self._before.get(one.name, Spend()))
                + [cap for owner, cap in (shared or {}).items() if owner in (None, one.name)]
            )
            for one in services
        }
        for attempt in attempts:
            self.accounts[attempt.service].submit(attempt)
        self._caps = list({cap for account in self.accounts.values() for cap in account.caps})
        self._queued: dict[Call, Account] = {}
        """The line: calls that will need money, whether or not a worker has come to them."""
        self._waiting: dict[Call, anyio.Event] = {}
        """Those of them for which `reserve` has been called, and could not reserve at once."""
        self.reserved: set[Call] = set()
        self.submitted = len(attempts)
        """Requests in batches. Like the reserved calls, they may yet give money back."""
        self.refused: tuple[Call, str] | None = None
        """The oldest call, and why, if nothing that is under way could make room for it."""

    @property
    def short(self) -> bool:
        """Whether any call waits for money."""
        return bool(self._waiting)

    @property
    def stalled(self) -> bool:
        """Whether calls wait for money, and no direct call of this run can give any back."""
        return bool(self._waiting) and not self.reserved

    def units_for(self, call: Call) -> int:
        """What its next attempt must reserve."""
        least = self.accounts[call.service.name].least_units
        return max(to_units(call.worst_case.usd) * call.draws, least)

    def queue(self, call: Call) -> None:
        """Put it in line for money. `reserve` or `withdraw` takes it out."""
        account = self._queued[call] = self.accounts[call.service.name]
        call.units = self.units_for(call)
        for cap in account.caps:
            cap.queued_calls += call.draws
            cap.queued_units += call.units

    def withdraw(self, call: Call) -> bool:
        if account := self._queued.pop(call, None):
            for cap in account.caps:
                cap.queued_calls -= call.draws
                cap.queued_units -= call.units
        return bool(account)

    def reprice(self, call: Call) -> None:
        """Ask for its worst case afresh. If it is in the line, it now waits for that much."""
        call.ask_worst_case()
        if self.withdraw(call):
            self.queue(call)

    def reserve(self, call: Call) -> anyio.Event | None:
        """Reserve now if every queued call fits. If not, return an event that `grant` may set."""
        with CAPS_LOCK:
            for cap in self._caps:
                if not cap.covers(cap.queued_calls, cap.queued_units):
                    self._waiting[call] = anyio.Event()
                    return self._waiting[call]
            self._take_from_caps(call)
        return None

    def _take_from_caps(self, call: Call) -> None:
        self.withdraw(call)
        for cap in self.accounts[call.service.name].caps:
            cap.held_calls += call.draws
            cap.held_units += call.units
            cap.calls -= call.draws
            cap.units -= call.units
        self.reserved.add(call)
        call.move(RESERVED)

    def grant(self) -> None:
        """Reserve for the waiting calls that fit. Call it after anything has changed."""
        self.refused = None
        if self._waiting:
            with CAPS_LOCK:
                self._grant_in_order()

    def _grant_in_order(self) -> None:
        # The calls and units that are kept for older calls, which no worker has come to yet.
        kept = dict.fromkeys(self._caps, (0, 0))
        in_order = sorted(self._queued, key=lambda call: (not call.probe, call.place))
        for call in in_order:
            for cap in self._queued[call].caps:
                calls, units = kept[cap]
                if not cap.covers(calls + call.draws, units + call.units):
                    may_come_free = self.reserved or self.submitted or cap.held_calls
                    if call is in_order[0] and not may_come_free:
                        self.refused = call, cap.refusal(call.draws)
                    return
                if call not in self._waiting:
                    kept[cap] = calls + call.draws, units + call.units
            if granted := self._waiting.pop(call, None):
                self._take_from_caps(call)
                granted.set()
                if not self._waiting:
                    return

    def settle(self, call: Call, calls: int, cost: Cost, *, answered: bool) -> int:
        """Swap the reservation, if it holds one, for what the attempt cost, and return that."""
        held = call.draws if call in self.reserved else 0
        self.reserved.discard(call)
        account = self.accounts[call.service.name]
        account.spend.retries += bool(calls) and call.attempts > 1
        return account.charge(calls, call.units, cost, answered=answered, held_calls=held)

    def usd_left(self, service: Service) -> float:
        """Under its tightest cap, if every call in flight turned out to be free."""
        left = (cap.units + cap.held_units for cap in self.accounts[service.name].caps)
        return min(left, default=math.inf) / UNITS_PER_USD

    def spent(self) -> tuple[TotalSpend, TotalSpend]:
        """By this run, and over the journal's whole life."""
        now = {name: account.spent() for name, account in self.accounts.items()}
        ever = {
            name: self._before.get(name, Spend()) + now.get(name, Spend())
            for name in {**now, **self._before}
        }
        return TotalSpend.of(now), TotalSpend.of(ever)


def caps_of(budget: Budget, owner: str | None, before: Spend) -> list[Cap]:
    return [] if budget.calls is None and budget.usd is None else [Cap(budget, owner, before)]
