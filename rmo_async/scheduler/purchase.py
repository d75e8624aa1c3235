"""The one path of every paid operation: look it up, join a duplicate, reserve, send, store."""

import asyncio
import math
import traceback
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio

from rmo_async.budget import FREE, UNITS_PER_USD, Cost, to_units
from rmo_async.errors import BadVerdict, JournalError
from rmo_async.faults import Fault, NoVerdict, OracleDead, TryAgain
from rmo_async.journal.store import Journal, Result
from rmo_async.oracle import Query
from rmo_async.scheduler.ending import Ending, Wakeup
from rmo_async.scheduler.events import Events
from rmo_async.scheduler.ledger import Claim, Ledger
from rmo_async.scheduler.limits import Usage, limits_by_name
from rmo_async.scheduler.retry import try_again
from rmo_async.service import Service


class Goods(NamedTuple):
    """What a call that worked brought back."""

    total: float
    text: str | None
    cost: Cost


@dataclass(eq=False, slots=True)
class Purchase:
    service: Service
    key: bytes
    claim: Claim
    tokens: int
    send: Callable[["Purchase"], Awaitable[Goods]]
    query: Query | None
    """None for a live model's answer."""
    attempts: int = 0
    attempt_id: int = 0
    sent: bool = False
    """True while an attempt is in flight."""
    usage: Usage | None = None
    result: Result | None = None
    over: anyio.Event | None = None
    """Made by whoever waits for it."""


class Purchaser:
    """Once the run is stopping, a purchase that isn't in flight just waits to be cancelled."""

    def __init__(
        self,
        services: Sequence[Service],
        journal: Journal,
        ledger: Ledger,
        events: Events,
        ending: Ending,
        driver: Wakeup,
    ) -> None:
        self._journal = journal
        self._ledger = ledger
        self._events = events
        self._ending = ending
        self._driver = driver
        self._limits = limits_by_name(services)
        self._books = Wakeup()
        # The clock of anyio.current_time(), without looking up the event loop for each call.
        self._now = asyncio.get_running_loop().time
        self.pending: dict[bytes, Purchase] = {}
        self.in_flight = 0
        self.worth_waiting_for = 0
        """The calls in flight that are charged even if abandoned."""
        self.retrying = 0
        self.slowest_call = 0.0

    def find(self, key: bytes, since: int, place: int) -> Result | Purchase | None:
        if result := self._journal.find(key, since):
            return result
        if (duplicate := self.pending.get(key)) and place < duplicate.claim.place:
            duplicate.claim.place = place
            self._books.set()
        return duplicate

    def begin(
        self,
        service: Service,
        key: bytes,
        place: int,
        worst_case: Cost,
        send: Callable[[Purchase], Awaitable[Goods]],
        query: Query | None = None,
        calls: int = 1,
    ) -> Purchase:
        """Take a place in the queue for money. `complete` must follow."""
        tab = self._ledger.tabs[service.name]
        claim = Claim(place, tab, calls, to_units(worst_case.usd) * calls)
        tokens = worst_case.input_tokens + worst_case.output_tokens
        purchase = self.pending[key] = Purchase(service, key, claim, tokens, send, query)
        self._ledger.queue(claim)
        return purchase

    async def complete(self, purchase: Purchase) -> None:
        """Return once `purchase.result` is set, to a verdict or a failure."""
        try:
            try:
                await self._attempt(purchase)
            except TryAgain as fault:
                await self._retry(purchase, fault)
        except (TryAgain, NoVerdict) as fault:
            tries = f" ({purchase.attempts} attempts)" if isinstance(fault, TryAgain) else ""
            purchase.result = self.store_failure(purchase.service, purchase.key, f"{fault}{tries}")
            self._log(purchase).warning("call_failed", error=str(fault))
        except Exception as error:
            await self.give_up(purchase.service, error)
        finally:
            self._ledger.withdraw(purchase.claim)
            del self.pending[purchase.key]
            if purchase.over:
                purchase.over.set()

    async def give_up(self, service: Service, error: Exception) -> None:
        """End the run over a dead or broken service. This never returns."""
        if isinstance(error, BadVerdict | JournalError):
            self._ending.fail(error)
        else:
            cause = str(error) if isinstance(error, OracleDead) else _described(error)
            self._ending.stop("oracle-failed", f"Oracle {service.name!r}: {cause}")
            self._events.log.error("oracle_failed", oracle=service.name, error=cause)
        await anyio.sleep_forever()

    def store_failure(self, service: Service, key: bytes, reason: str) -> Result:
        self._ledger.tabs[service.name].spend.failures += 1
        self._events.last_fault = f"{service.name}: {reason}"
        self._books.set()
        return self._journal.put_result(key, service.name, None, reason, asked_once=False)

    def deliver(self, purchase: Purchase, goods: Goods) -> None:
        """Settle the attempt in flight, and store what it brought."""
        self._settle(purchase, goods.cost, "ok")
        fresh_draw = purchase.query is not None and purchase.query.case is None
        purchase.result = self._journal.put_result(
            purchase.key, purchase.service.name, goods.total, goods.text, asked_once=fresh_draw
        )

    async def keep_books(self) -> None:
        """Commit and hand out money once for each turn of the event loop, not for each call."""
        while True:
            await self._books.wait()
            self._commit()
            self._ledger.grant()
            self._driver.set()

    def _commit(self) -> None:
        try:
            self._journal.commit()
        except JournalError as error:
            self._ending.fail(error)

    async def _retry(self, purchase: Purchase, first_fault: TryAgain) -> None:
        sleeping = False

        def before_sleep(fault: TryAgain, seconds: float) -> None:
            nonlocal sleeping
            sleeping = True
            self.retrying += 1
            # Queued before the sleep, so that younger calls can't take its money meanwhile.
            self._ledger.queue(purchase.claim)
            name = purchase.service.name
            self._events.last_fault = f"{name}: {fault} (trying again in {seconds:.1f} s)"
            self._log(purchase).warning("call_retrying", error=str(fault), delay=seconds)

        async def attempt() -> None:
            nonlocal sleeping
            sleeping = False
            self.retrying -= 1
            await self._attempt(purchase)

        try:
            await try_again(first_fault, attempt, purchase.service.retry, before_sleep)
        finally:
            self.retrying -= sleeping

    async def _attempt(self, purchase: Purchase) -> None:
        claim, limits = purchase.claim, self._limits[purchase.service.name]
        purchase.attempt_id = 0
        try:
            if not self._ledger.try_reserve(claim):
                self._books.set()
                await self._ledger.wait_to_reserve(claim)
            async with limits.slots:
                purchase.usage = await limits.pace(purchase.tokens) if limits.paced else None
                purchase.attempts += 1
                if not (purchase.service.by_people or self._ending.stopped):
                    await self._write_reservation(purchase)
                if self._ending.stopped:
                    await anyio.sleep_forever()
                await self._send(purchase)
        except TryAgain as fault:
            if fault.after and fault.after > purchase.service.retry.max_server_delay:
                raise OracleDead(
                    f"{fault}. It asks for a wait of {fault.after:,.0f} seconds: run again then."
                ) from fault
            if fault.after:
                limits.pause(fault.after)
            raise
        finally:
            if claim.reserved:
                charged = purchase.sent and not purchase.service.by_people
                self._settle(purchase, Cost() if charged else FREE, "unknown" if charged else "")

    async def _write_reservation(self, purchase: Purchase) -> None:
        """If the process dies from here on, the next run charges this call's worst case."""
        claim, journal = purchase.claim, self._journal
        purchase.attempt_id = journal.new_attempt()
        self._write_attempt(purchase, claim.calls, claim.units, FREE, "unknown")
        commits = journal.commits
        await asyncio.sleep(0)
        if journal.commits == commits:
            self._commit()

    async def _send(self, purchase: Purchase) -> None:
        service = purchase.service
        purchase.sent = True
        self.in_flight += 1
        self.worth_waiting_for += not service.by_people
        started = self._now()
        timeout = math.inf if service.by_people or service.timeout is None else service.timeout
        try:
            goods = await _within(started, timeout, purchase)
        except Exception as error:
            if purchase.result:
                return
            cost = error.cost if isinstance(error, Fault) else Cost()
            if service.by_people and cost.usd is None:
                cost = cost._replace(usd=0.0)
            self._settle(purchase, cost, type(error).__name__)
            raise
        if not purchase.result:
            self.deliver(purchase, goods)
        if not service.by_people:
            self.slowest_call = max(self.slowest_call, self._now() - started)

    def _settle(self, purchase: Purchase, cost: Cost, outcome: str) -> None:
        """An empty `outcome` releases a reservation that was never used."""
        claim = purchase.claim
        calls = claim.calls if outcome else 0
        reserved = claim.units
        units = self._ledger.settle(claim, calls, cost)
        if purchase.sent:
            purchase.sent = False
            self.in_flight -= 1
            self.worth_waiting_for -= not purchase.service.by_people
        if purchase.usage and (tokens := cost.input_tokens + cost.output_tokens):
            self._limits[purchase.service.name].correct(purchase.usage, tokens)
        if outcome and not purchase.attempt_id:
            purchase.attempt_id = self._journal.new_attempt()
        if purchase.attempt_id:
            self._write_attempt(purchase, calls, units, cost, outcome or "unsent")
        self._books.set()
        if outcome:
            claim.tab.spend.retries += purchase.attempts > 1
            if units > reserved > 0:
                self._log(purchase).warning("worst_case_passed", usd=units / UNITS_PER_USD)
            if self._events.every_call:
                self._log(purchase).debug("call_ended", outcome=outcome, usd=units / UNITS_PER_USD)

    def _write_attempt(
        self, purchase: Purchase, calls: int, units: int, cost: Cost, outcome: str
    ) -> None:
        self._journal.put_attempt(
            purchase.attempt_id,
            purchase.service.name,
            purchase.attempts,
            calls,
            units,
            cost,
            outcome,
        )
        self._books.set()

    def _log(self, purchase: Purchase) -> Any:
        query = purchase.query
        return self._events.log.bind(
            oracle=purchase.service.name,
            pair=query and (query.left, query.right),
            attempt=purchase.attempts,
        )


async def _within(started: float, timeout: float, purchase: Purchase) -> Goods:
    """Send, and sort the standard library's errors into faults."""
    try:
        with anyio.CancelScope(deadline=started + timeout):
            return await purchase.send(purchase)
    except (TimeoutError, ConnectionError) as error:
        raise TryAgain(repr(error)) from error
    except anyio.get_cancelled_exc_class() as error:
        if anyio.current_effective_deadline() == -math.inf:
            raise
        # It awaited something that another task cancelled. Passed on, this would end a worker.
        raise TryAgain("the call was cancelled, though the run was not") from error
    raise TryAgain(f"no reply in {timeout:g} seconds")


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    where = f", in {frames[-1].name} at line {frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
