"""Stops a run whose oracle has changed while its name and version have not.

A key can't see a user's code, so the journal keeps a hash of each part of `Service.identity`.
Nothing here enters a key. A part that changes during a run, such as a counter or a log, is the
oracle's state, and is never compared again.
"""

import dataclasses
import json
import sys
from collections.abc import Mapping

from rmo_async.errors import InputError
from rmo_async.journal.store import Journal
from rmo_async.oracles.function import FunctionOracle
from rmo_async.oracles.service import Service
from rmo_async.scheduler.code_hashes import NO_TEXT, hashed_parts, version_hash
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import VerdictKeys, hashed

_SHOWN = 3
_PYTHON = "{}.{}".format(*sys.version_info)


@dataclasses.dataclass
class _Record:
    parts: dict[str, str]
    since: int
    """The journal's last result when it was made."""
    state: list[str] = dataclasses.field(default_factory=list)
    fingerprint: str | None = None
    """What its keys were made from in format 1, if that is not `fingerprint()`."""
    python: str = _PYTHON


class Identities:
    def __init__(self, job: Job, journal: Journal) -> None:
        """Raises `InputError` if stored results of a service may be stale."""
        self._journal = journal
        self._records = {
            service.name: self._checked(service, parts)
            for service in (job.services if journal.path else ())
            if (parts := hashed_parts(service))
        }
        self._services = {service.name: service for service in job.services}
        self.keys = {
            one.name: VerdictKeys(
                one, record.fingerprint if (record := self._records.get(one.name)) else None
            )
            for one in job.oracles
        }

    def _checked(self, service: Service, parts: dict[str, str]) -> _Record:
        journal, name = self._journal, service.name
        rows = journal.rows(
            "SELECT json FROM identities WHERE service = ? AND keys = ?",
            name,
            version_hash(service),
        )
        if not rows:
            in_format_1 = journal.rows(
                "SELECT 1 FROM attempts WHERE service = ? "
                "AND run IN (SELECT id FROM runs WHERE settings NOT LIKE '%\"until\":%') LIMIT 1",
                name,
            )
            if not in_format_1:
                return _Record(parts, journal.last_earlier_result)
            old = None
            if isinstance(service, FunctionOracle) and service.fingerprint() == ascii([name]):
                old = service.format_1_fingerprint()
            return _Record(parts, 0, fingerprint=old)
        record = _Record(**json.loads(rows[0][0]))
        stale = "SELECT 1 FROM results WHERE service = ? AND total IS NOT NULL AND id > ? LIMIT 1"
        if not journal.rows(stale, name, record.since):
            return dataclasses.replace(record, parts=parts, python=_PYTHON)
        # If it gave results before a file had any text, it writes that file. A crash can hide this.
        written = (part for part, text in record.parts.items() if text == NO_TEXT)
        record.state = sorted({*record.state, *(part for part in written if parts.get(part))})
        changed = sorted(_differences(record.parts, parts) - set(record.state))
        token = hashed(name, [(part, parts.get(part)) for part in changed]).hex()[:8]
        if changed and service.same_as != token:
            raise _changed(service, changed, token, record.python)
        return dataclasses.replace(record, parts=parts, python=_PYTHON)

    def write(self) -> None:
        for name, record in self._records.items():
            text = json.dumps(dataclasses.asdict(record))
            self._journal.put("identity", name, version_hash(self._services[name]), text)

    def learn_state(self) -> None:
        """Call it when the run is over."""
        for name, record in self._records.items():
            changed = _differences(record.parts, hashed_parts(self._services[name]))
            record.state = sorted({*record.state, *changed})
        self.write()

    def write_late(self) -> None:
        """For a run that had no journal, and is being given one."""
        described = ((name, hashed_parts(service)) for name, service in self._services.items())
        self._records = {name: _Record(parts, 0) for name, parts in described if parts}
        self.write()


def _changed(service: Service, parts: list[str], token: str, python: str) -> InputError:
    more = f", and {len(parts) - _SHOWN} more" if len(parts) > _SHOWN else ""
    upgrade = f" Python {python} compiled it then, which alone may explain this."
    return InputError(
        f"{service.name!r} has changed since its results in this journal were bought, but its "
        f"version is still {str(service.version)!r}. What differs: {'; '.join(parts[:_SHOWN])}"
        f"{more}.{upgrade if python != _PYTHON else ''} Nothing was reused or spent.\n"
        "To judge again, give it a new version. To keep the old results, if the change cannot "
        f'affect them, set same_as = "{token}" for one run. Both are keywords of the oracle, of '
        "FunctionOracle(function, ...) for a plain function, and keys in rmo.toml."
    )


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    return {part for part, _ in old.items() ^ new.items()}
