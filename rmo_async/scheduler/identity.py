"""Stops a run whose oracle has changed while its name and version have not.

A key can't see a user's code, so the journal keeps the hashes of the oracle's `ingredients`. One
that changes during a run, such as a counter or a log, is the oracle's state, and is never compared
again. An oracle that costs nothing is also asked a few stored cells again, which shows a change
that no ingredient does.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from rmo_async.errors import InputError
from rmo_async.journal.identities import Identity, identity_of, put_identity, verdicts_since
from rmo_async.journal.store import Journal
from rmo_async.oracles.ingredients import DECLARED, NO_TEXT, SOURCE, THE_TIME, ingredients
from rmo_async.oracles.oracle import Oracle
from rmo_async.oracles.service import Service, is_built_in
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.outcomes import checked_outcome
from rmo_async.scheduler.queries import Ticket, VerdictKeys, hashed
from rmo_async.scheduler.stored import StoredVerdicts
from rmo_async.scheduler.votes import lone_reply

_SHOWN = 3
_CELLS_ASKED_AGAIN = 8
# A different verdict may be noise. It counts as a change only if each of those cells then gets the
# same answer this many times over. A noisy oracle passes that test in under 1% of runs.
_REPEATS = 60
# One that is slower than this, and states no price, may be a paid service.
_IN_PROCESS_SECONDS = 0.05
_SECONDS_TO_ASK = 30
_ROUNDING = 1e-6


class Identities:
    def __init__(self, job: Job, journal: Journal) -> None:
        """Raises `InputError` if stored results of a service may be stale."""
        self._job, self._journal = job, journal
        self._records = {
            service.name: self._checked(service, parts)
            for service in (job.services if journal.path else ())
            if (parts := ingredients(service))
        }
        self.keys = {
            one.name: VerdictKeys(
                one, record.fingerprint if (record := self._records.get(one.name)) else None
            )
            for one in job.oracles
        }

    def _checked(self, service: Service, parts: dict[str, str]) -> Identity:
        journal = self._journal
        record = identity_of(journal, service, _version_hash(service))
        if verdicts_since(journal, service.name, record.since, 1):
            # A file that had no text when it gave those results, and has now, is its own output.
            written = (part for part, text in record.parts.items() if text == NO_TEXT)
            record.state = sorted({*record.state, *(part for part in written if parts.get(part))})
            changed = _differences(record.parts, parts) - set(record.state)
            if not record.whole:  # An older version listed its parts, so compare the shared ones.
                changed &= record.parts.keys() & parts.keys()
            if changed:
                self._refuse_unless_same(
                    service, record, {x: parts.get(x) for x in sorted(changed)}
                )
        record.parts, record.whole = parts, True
        return record

    def _refuse_unless_same(
        self, service: Service, record: Identity, changes: Mapping[str, object]
    ) -> None:
        token = hashed(service.name, list(changes.items())).hex()[:8]
        if service.same_as == token:
            record.trusted = self._journal.last_earlier_result
            return
        more = f", and {len(changes) - _SHOWN} more" if len(changes) > _SHOWN else ""
        raise InputError(
            f"{service.name!r} has changed since its results in this journal were bought, but its "
            f"version is still {str(service.version)!r}. What differs: "
            f"{'; '.join(list(changes)[:_SHOWN])}{more}. Nothing was reused or spent.\n"
            "To judge again, give it a new version. To keep the old results, if the change cannot "
            f'affect them, set same_as = "{token}" for one run. Both are keywords of the oracle, '
            "of FunctionOracle(function, ...) for a plain function, and keys in rmo.toml."
        )

    async def ask_again(self, stored: StoredVerdicts) -> None:
        """Raises `InputError` if a free oracle now gives other verdicts than it did."""
        journal = self._journal
        for oracle in filter(self._is_free_to_ask, self._job.oracles):
            record = self._records[oracle.name]
            since = max(record.since, record.trusted)
            results = verdicts_since(journal, oracle.name, since, _CELLS_ASKED_AGAIN)
            found = await stored.of(results) if results else []
            own = (one for one in found if self._job.oracles[one.request.oracle] is oracle)
            tickets = [one for one in own if not one.query.shown and lone_reply(one).verdicts == 1]
            tickets = tickets[:_CELLS_ASKED_AGAIN]
            changes = None
            # A fault says nothing of the verdicts, and the run will report it.
            with suppress(Exception), anyio.move_on_after(_SECONDS_TO_ASK):
                changes = await _changed_verdicts(oracle, tickets, record)
            if changes:
                self._refuse_unless_same(oracle, record, changes)

    def _is_free_to_ask(self, oracle: Oracle) -> bool:
        """It costs nothing, counts against no cap, and can answer without being opened."""
        record, journal = self._records.get(oracle.name), self._journal
        if not record or record.noisy or oracle.by_people or oracle.prepares or oracle.batcher:
            return False
        spent = journal.spent_before.get(oracle.name)
        if not spent or spent.usd or self._job.is_capped(oracle) or oracle.together is not None:
            return False
        quick = journal.quickest_call(oracle.name) < _IN_PROCESS_SECONDS
        return is_built_in(oracle.open.__module__) and (oracle.repeatable or quick)

    def write(self) -> None:
        for service in self._job.services:
            if record := self._records.get(service.name):
                put_identity(self._journal, service.name, _version_hash(service), record)

    def learn_state(self) -> None:
        """A part that changed during the run is state, unless it is code or in `depends_on`."""
        for service in self._job.services:
            if record := self._records.get(service.name):
                with suppress(InputError):  # A file that it depends on has gone.
                    changed = _differences(record.parts, ingredients(service))
                    edits = {x for x in changed if x.startswith(DECLARED) or x.endswith(SOURCE)}
                    record.state = sorted({*record.state, *changed - edits})
        self.write()

    def write_late(self) -> None:
        """For a run that had no journal, and is being given one."""
        described = ((one.name, ingredients(one)) for one in self._job.services)
        self._records = {name: Identity(parts) for name, parts in described if parts}
        self.write()


async def _changed_verdicts(
    oracle: Oracle, tickets: Sequence[Ticket], record: Identity
) -> dict[str, float]:
    async def score(ticket: Ticket) -> float:
        with anyio.fail_after(oracle.timeout):
            outcome = checked_outcome([oracle], ticket.pair, await oracle.compare(ticket.pair))
        return outcome.scores[0] or 0.0

    now = {ticket: await score(ticket) for ticket in tickets}
    changes = {
        f"its verdict on {ticket.pair.left!r:.40} against {ticket.pair.right!r:.40}": now[ticket]
        for ticket in tickets
        if ticket.result and abs(now[ticket] - (ticket.result.total or 0)) > _ROUNDING
    }
    if not changes or oracle.repeatable:
        return changes
    for ticket in [*tickets] * _REPEATS:
        if await score(ticket) != now[ticket]:
            record.noisy = True
            return {}
    return changes


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    differing = {part for part, _ in old.items() ^ new.items()}
    return {part for part in differing if THE_TIME not in (old.get(part), new.get(part))}


def _version_hash(service: Service) -> str:
    """A new version or fingerprint gives new keys, and so a new record."""
    fingerprint = service.fingerprint() if isinstance(service, Oracle) else None
    return hashed(str(service.version), fingerprint).hex()
