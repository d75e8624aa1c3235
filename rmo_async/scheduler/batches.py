"""One service's calls in batches: gathered, submitted under one handle, and collected later.

A batch's token and its requests are committed before the provider hears of it. So after a crash
at any point, the next run either finds the batch by its token or knows that there is none.

A batch is forgotten, and its files deleted, only once all its results are committed. If the
provider cannot give them, the run stops and the batch stays in the journal.
"""

import asyncio
import json
import math
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from anyio.lowlevel import checkpoint

from rmo_async.budget import FREE, UNITS_PER_USD, Cost, to_units
from rmo_async.journal.store import Batch, Submission
from rmo_async.oracles.batcher import Batcher, BatchLine, BatchLost
from rmo_async.oracles.faults import Fault, OracleDead, TryAgain, Unavailable
from rmo_async.oracles.oracle import Query
from rmo_async.oracles.service import Service
from rmo_async.scheduler.call import RESERVED, SUBMITTED, Call, Send, was_turned_away
from rmo_async.scheduler.caller import Caller
from rmo_async.scheduler.money import CAPS_LOCK
from rmo_async.scheduler.outcomes import bought_text, checked_outcome
from rmo_async.scheduler.run_state import RunState
from rmo_async.scheduler.settlement import OK, UNSENT

# Each attempt can take a day.
_MOST_ATTEMPTS = 3
# As dollars run low, batches shrink. One below this share of the calls so far isn't worth the wait.
_LEAST_SHARE_OF_CALLS = 0.05
_LINES_IN_A_COMMIT = 1000
# Polls are free, so at least this many must fail before the run gives up.
_FEWEST_POLLS = 3
_LONGEST_WAIT_FOR_ROOM = 48 * 3600
_NEVER_MADE = Unavailable("The batch was never created.", cost=FREE)
_GIVEN_UP = Unavailable("The provider lost the batch.")


@dataclass
class _FailureStreak:
    since: float = field(default_factory=anyio.current_time)
    count: int = 0

    @property
    def seconds(self) -> float:
        return anyio.current_time() - self.since


@dataclass
class _Outstanding:
    stored: Batch
    state: str = "submitted"
    known: bool = False
    """Whether the provider has shown in this run that it has the batch."""


class BatchQueue:
    def __init__(self, service: Service, run: RunState, caller: Caller) -> None:
        assert service.batcher
        self.service, self._run, self._caller = service, run, caller
        self._batcher: Batcher = service.batcher
        self._account = run.ledger.accounts[service.name]
        self._gathered: list[Call] = []
        self._batches = {x.token: _Outstanding(x) for x in run.journal.batches(service.name)}
        self._flush_asked = asyncio.Event()
        self._flushing = self.working = False
        self._resting = False
        """Nothing more is submitted before the next poll."""
        self._streaks: dict[str | None, _FailureStreak] = {}
        """By a batch's token, and under None for submitting."""
        self._failed = False
        """Whether anything has failed since the last poll began."""
        self._no_room: tuple[_FailureStreak, Fault] | None = None
        self._room_at = 0.0
        self.refused: tuple[Call, str] | None = None

    @property
    def states(self) -> dict[str, str]:
        """By the provider's id, with which a user can cancel a batch."""
        return {one.stored.handle or token[:6]: one.state for token, one in self._batches.items()}

    @property
    def at_rest(self) -> bool:
        """Whether nothing will happen before the next poll."""
        return not self.working and (self._resting or not self._gathered)

    @property
    def waiting(self) -> str | None:
        """Why a run that does not wait is unfinished, if this is why."""
        if self._batches:
            return f"Batches are under way ({', '.join(self.states)}). Run again to collect them."
        if self._gathered and not self.refused:
            why = f"{self._no_room[1]}." if self._no_room else "Some requests are still to be sent."
            return f"{why} Run again later."
        return None

    def begin(self, call: Call) -> None:
        """Gather the call, or pick it up where an earlier run left it."""
        submission = self._run.journal.submissions.get(call.key)
        if submission and submission.attempt.service != self.service.name:
            self._caller.begin(call)  # Raises, since another service has paid for it.
        self._caller.pending[call.key] = call
        self._run.wakeup.set()
        if not submission:
            self._gathered.append(call)
            return
        call.move(SUBMITTED)
        call.attempts = submission.attempt.number
        if submission.collected:
            reply, call.cost = self._run.journal.unread(call.key)
            call.attempt = submission.attempt
            self._read(call, reply, call.cost)

    def flush(self) -> None:
        """The method waits, and nothing more will join this round."""
        if not self.at_rest:
            self._flushing = True
            self._flush_asked.set()

    async def serve(self) -> None:
        while not self._run.stopped:
            with anyio.move_on_after(self._seconds_to_next_poll()):
                while not self._flushing:
                    await self._flush_asked.wait()
                    self._flush_asked.clear()
            await self.catch_up()

    def _seconds_to_next_poll(self) -> float:
        """Sooner than usual after a failure."""
        retry, seconds = self.service.retry, self._batcher.poll_seconds
        failures = min((streak.count for streak in self._streaks.values()), default=0)
        back_off = retry.first_delay * 2 ** (failures - 1) if 0 < failures < 20 else math.inf
        return min(seconds, back_off)

    async def catch_up(self) -> None:
        """Submit what has been flushed, or else look at the outstanding batches."""
        self.working = True
        try:
            await (self._submit() if self._flushing else self._poll_all())
            # A run that does not wait has no later poll, and must not mistake an outage for a wait.
            while self._failed and not (self._run.waits_for_batches or self._run.stopped):
                await anyio.sleep(self._seconds_to_next_poll())
                await self._poll_all()
        except Exception as error:
            self._caller.stop_on_error(self.service, error)
        finally:
            # The next batch waits for a new `flush`, so that the method first sees what came in.
            self._flushing = self.working = False
            self._caller.changed.set()

    async def _submit(self) -> None:
        self._gathered.sort(key=lambda call: call.place)
        while self._gathered and not (self._resting or self._run.stopped):
            with CAPS_LOCK:
                if not (costs := self._affordable()):
                    self._resting = True
                    return
                calls, self._gathered = self._gathered[: len(costs)], self._gathered[len(costs) :]
                token = self._write(calls, costs)
            lines = [
                BatchLine(call.key.hex(), call.request, cost)
                for call, cost in zip(calls, costs, strict=True)
            ]
            try:
                self._found(token, await self._batcher.submit(token, lines))
            except Fault as fault:
                # Unless it surely was not created, the next poll looks for it.
                if fault.cost.usd == 0:
                    self._end(token, [], fault if isinstance(fault, TryAgain) else _NEVER_MADE)
                    self._forget(token)
                if not _says_no_room(fault):
                    self._resting = True
                    self._note_failure(None, fault)

    def _affordable(self) -> Sequence[Cost]:
        """The worst cases of the next batch's requests."""
        account, ledger, self.refused = self._account, self._run.ledger, None
        calls_left = min((cap.calls for cap in account.caps), default=math.inf)
        units_left = min((cap.units for cap in account.caps), default=math.inf)
        most = int(min(calls_left, len(self._gathered)))
        wanted = self._gathered[: max(most, 1)]  # At least one, so that there is one to refuse.
        planned = self._batcher.plan([call.request for call in wanted], units_left / UNITS_PER_USD)
        fitting = 0
        for cost in planned:
            units_left -= to_units(cost.usd)
            if units_left < 0 or fitting >= calls_left:
                break
            fitting += 1
        made = ledger.spent()[1].oracles[self.service.name].calls
        if fitting < len(planned) and fitting < max(1, _LEAST_SHARE_OF_CALLS * made):
            if not (ledger.reserved or ledger.submitted):
                needed = sum(to_units(cost.usd) for cost in planned)
                self.refused = wanted[0], str(account.refusal(len(planned), needed))
            return []
        return planned[:fitting]

    def _write(self, calls: Sequence[Call], costs: Sequence[Cost]) -> str:
        journal, name, token = self._run.journal, self.service.name, secrets.token_hex(16)
        journal.put_batch(name, batch := Batch(token, None, json.dumps(self._batcher.terms)))
        for call, cost in zip(calls, costs, strict=True):
            call.move(RESERVED)
            call.attempts = max(call.attempts, journal.faults[call.key]) + 1
            units = to_units(cost.usd)
            attempt = journal.new_attempt(name, call.attempts, 1, units, self.service.price)
            journal.put_attempt(attempt, "submitted", FREE)
            self._account.submit(attempt)
            journal.put_submission(call.key, Submission(token, attempt, call.name))
            call.move(SUBMITTED)
        self._run.ledger.submitted += len(calls)
        self._batches[token] = _Outstanding(batch, "uploading")
        journal.commit()
        return token

    def _found(self, token: str, handle: str) -> None:
        batch = self._batches[token].stored._replace(handle=handle)
        self._batches[token] = _Outstanding(batch, known=True)
        self._streaks.pop(None, None)
        self._run.journal.put_batch(self.service.name, batch)
        self._run.journal.commit()

    async def _poll_all(self) -> None:
        self._resting, self._failed = anyio.current_time() < self._room_at, False
        for token in list(self._batches):
            try:
                await self._poll(token)
                self._streaks.pop(token, None)
            except Fault as fault:
                self._batches[token].state = f"no news: {fault}"
                self._note_failure(token, fault)

    async def _poll(self, token: str) -> None:
        _, handle, terms = self._batches[token].stored
        batcher = self._batcher.for_terms(json.loads(terms))
        if not handle:
            if not (handle := await batcher.find(token)):
                self._end(token, [], _NEVER_MADE)
                self._forget(token)
                return
            self._found(token, handle)
        if self._unsettled(token):
            status, batch = await batcher.poll(handle), self._batches[token]
            batch.state = status.text
            if not status.ended:
                batch.known = True
                return
            await self._collect(token, batcher.results(handle), status.rest)
        with suppress(TryAgain):  # Nothing waits for this, so it is left to a later poll.
            await batcher.discard(handle)
            self._forget(token)

    def _note_failure(self, token: str | None, fault: Fault) -> None:
        """Raises once the failures have lasted too long."""
        if not isinstance(fault, TryAgain):
            raise fault
        streak, retry = self._streaks.setdefault(token, _FailureStreak()), self.service.retry
        streak.count, self._failed = streak.count + 1, True
        lost_token = token if isinstance(fault, BatchLost) else None
        never_seen = lost_token and not self._batches[lost_token].known
        patient = self._run.waits_for_batches and not never_seen
        if streak.count < max(retry.attempts, _FEWEST_POLLS):
            return
        if patient and streak.seconds <= retry.longest_outage:
            return
        if not lost_token:
            raise OracleDead(f"Gave up after {streak.seconds:,.0f} seconds of outage: {fault}")
        if not self._run.retry_failed:
            raise OracleDead(
                f"{fault} It may have been billed, so its requests were not sent again. To give it "
                "up and send them again, pass --retry-failed (retry_failed=True in Python)."
            )
        # With `any_reply`, the loss is not taken for an outage, and does not delay the next batch.
        self._end(lost_token, [], _GIVEN_UP, any_reply=True)
        self._forget(lost_token)

    def _wait_for_room(self, fault: TryAgain) -> None:
        streak = self._no_room[0] if self._no_room else _FailureStreak()
        self._no_room, self._room_at = (streak, fault), anyio.current_time() + (fault.after or 0)
        if streak.seconds > _LONGEST_WAIT_FOR_ROOM:
            raise OracleDead(f"Gave up after {streak.seconds / 3600:.0f} hours: {fault}")

    def _unsettled(self, token: str) -> list[str]:
        submissions = self._run.journal.submissions.items()
        return [key.hex() for key, one in submissions if one.token == token and not one.collected]

    async def _collect(
        self, token: str, results: AsyncIterator[tuple[str, tuple[str, Cost] | Fault]], rest: Fault
    ) -> None:
        """Replies are settled as they come, and failures once the download has proved whole."""
        journal, unsettled = self._run.journal, set(self._unsettled(token))
        faults: list[tuple[str, Fault]] = []
        replies = 0
        async for id, outcome in results:
            replies += not isinstance(outcome, Fault)
            if id not in unsettled:
                continue
            unsettled.remove(id)
            if isinstance(outcome, Fault):
                faults.append((id, outcome))
                continue
            reply, cost = outcome
            call = self._take_back(id)
            if call.request is _FROM_AN_EARLIER_RUN:
                self._keep_unread(call, reply, cost)
            else:
                self._read(call, reply, cost)
            if replies % _LINES_IN_A_COMMIT == 0:
                journal.commit()
                await checkpoint()
        self._end(token, faults, rest, any_reply=replies > 0)

    def _end(
        self, token: str, faults: list[tuple[str, Fault]], rest: Fault, *, any_reply: bool = False
    ) -> None:
        """Settle the requests that got no reply: each by its own fault, or else by `rest`."""
        outcomes = dict.fromkeys(self._unsettled(token), rest) | dict(faults)
        for id, fault in outcomes.items():
            call = self._take_back(id)
            if fault.cost == FREE and isinstance(fault, Unavailable | OracleDead):
                self._run.settlement.charge(call, FREE, UNSENT)  # It never ran.
                call.attempts -= 1
            # If all of three or more failed, the provider was down, unless this had failed before.
            down = not any_reply and len(outcomes) > 2 and not self._run.journal.faults[call.key]
            if down and isinstance(fault, Unavailable) and not was_turned_away(fault):
                fault = OracleDead(f"Every request of a batch failed: {fault}")
            self._fail(call, fault)
        self._run.journal.commit()
        if any_reply:
            self._no_room = None
        elif isinstance(rest, TryAgain) and _says_no_room(rest):
            self._wait_for_room(rest)
            self._resting = bool(rest.after and self._gathered)
        elif outcomes and self._gathered and rest is not _NEVER_MADE:
            # A batch that failed whole is not sent again at once. Nothing is gathered yet at a
            # run's first poll, so an earlier run's batch causes no such delay there.
            self._resting = True

    def _forget(self, token: str) -> None:
        del self._batches[token]
        self._streaks.pop(token, None)
        self._run.journal.end_batch(token)
        self._run.journal.commit()

    def _take_back(self, id: str) -> Call:
        """The line's call, ready to be settled. Its reservation is no longer charged."""
        key = bytes.fromhex(id)
        _, attempt, name, _ = self._run.journal.submissions[key]
        self._account.submit(attempt, -1)
        self._run.ledger.submitted -= 1
        call = self._caller.pending.get(key) or Call(
            self.service, key, 0, _FROM_AN_EARLIER_RUN, name, state=SUBMITTED
        )
        call.attempt, call.attempts, call.units = attempt, attempt.number, attempt.units
        return call

    def _read(self, call: Call, reply: str, cost: Cost) -> None:
        request = call.request
        try:
            outcome = self._batcher.read(request, reply, cost)
            answer = (
                checked_outcome(call.sharing, request, outcome)
                if isinstance(request, Query)
                else bought_text(str(outcome), cost)
            )
        except Fault as fault:
            self._charge(call, cost)
            self._fail(call, fault)
        except Exception:
            # The reply is paid for, and a mended reader may yet make sense of it.
            self._keep_unread(call, reply, cost)
            raise
        else:
            self._charge(call, cost)
            self._caller.settle(call, answer)

    def _charge(self, call: Call, cost: Cost) -> None:
        """What the provider billed for a reply, whatever is made of it."""
        if call.cost is None:
            self._run.settlement.charge(call, cost, OK)

    def _keep_unread(self, call: Call, reply: str, cost: Cost) -> None:
        """Store a paid reply as it came, for `begin` to read once its request is asked."""
        self._charge(call, cost)
        self._run.journal.put_unread(call.key, reply, cost)

    def _fail(self, call: Call, fault: Fault) -> None:
        journal, service, last_try = self._run.journal, self.service, False
        if isinstance(fault, TryAgain) and not was_turned_away(fault):
            count = journal.faults[call.key] + 1
            last_try = count >= min(service.retry.attempts, _MOST_ATTEMPTS)
            journal.put_fault(call.key, service.name, count, hid=False)
        self._caller.settle(call, fault, last_try=last_try)
        if not call.result and call.request is not _FROM_AN_EARLIER_RUN:
            self._gathered.append(call)
        if isinstance(fault, OracleDead) and not self._run.stopped:
            self._caller.stop_on_error(service, fault)


def _says_no_room(fault: Fault) -> bool:
    return isinstance(fault, TryAgain) and fault.after is not None and fault.cost.usd == 0


async def _never_sent() -> tuple[str, Cost]:
    raise AssertionError("This stands for a request that only an earlier run knew.")


_FROM_AN_EARLIER_RUN: Send = _never_sent
