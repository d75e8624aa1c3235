"""What the journal keeps of a user's own oracle, to tell later whether it has changed."""

import json
from dataclasses import asdict, dataclass, field

from rmo_async.journal.migrations import format_1_fingerprint
from rmo_async.journal.store import Journal
from rmo_async.oracles.service import Service


@dataclass
class Identity:
    """The stored form of `Service.identity()`."""

    parts: dict[str, str]
    """A hash for each of its ingredients."""
    since: int = 0
    """The journal's last result when it was first seen."""
    state: list[str] = field(default_factory=list)
    """The parts that it changes itself."""
    trusted: int = 0
    """The last result when the user said that a change does not matter."""
    noisy: bool = False
    """Whether it has given two answers to one query."""
    whole: bool = True
    """False if an older version listed the parts, so that only those on both lists compare."""
    fingerprint: str | None = None
    """What its keys were first made from, if that is not `fingerprint()`."""


def identity_of(journal: Journal, service: Service, keys: str) -> Identity:
    """`keys` is a hash of its version and fingerprint. If that is new, there are no parts yet."""
    query = "SELECT json FROM identities WHERE service = ? AND keys = ?"
    if text := journal.value(query, service.name, keys):
        return Identity(**json.loads(text))
    if journal.value(query, service.name, ""):  # It has results from before identities were kept.
        return Identity({}, whole=False, fingerprint=format_1_fingerprint(service))
    return Identity({}, since=journal.last_earlier_result)


def put_identity(journal: Journal, service: str, keys: str, identity: Identity) -> None:
    journal.put("identity", service, keys, json.dumps(asdict(identity)))


def verdicts_since(journal: Journal, service: str, since: int, most: int) -> list[int]:
    """The ids of up to `most` of its verdicts or texts after that result, evenly spread."""
    query = "SELECT id FROM results WHERE service = ? AND total IS NOT NULL AND id > ?"
    if most == 1:
        query += " LIMIT 1"
    ids = [id for (id,) in journal.rows(query, service, since)]
    return ids[:: max(len(ids) // most, 1)][:most]
