"""Annotators' secret links. The journal gets only their hashes, so it is safe to share."""

import json
import secrets
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256

from rmo_async import Oracle
from rmo_async.plugins import RunContext

ORGANISER = ""
"""Stands for the organiser, since no annotator can have this name."""


class Secrets:
    """A hash can't be shown again, so each run issues new secrets, and honours the old ones too."""

    def __init__(self, oracle: Oracle, context: RunContext, annotators: Sequence[str]) -> None:
        self.issued = {name: secrets.token_urlsafe(18) for name in (*annotators, ORGANISER)}
        earlier: dict[str, str] = json.loads(context.load(oracle, "links") or "{}")
        self._owners = {digest: name for digest, name in earlier.items() if name in self.issued}
        self._owners |= {_digest(secret): name for name, secret in self.issued.items()}
        context.save(oracle, "links", json.dumps(self._owners))

    def owner(self, secret: str) -> str | None:
        return self._owners.get(_digest(secret))


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def print_links(oracle: str, links: Mapping[str, str], organiser: str) -> None:
    width = max(map(len, links))
    lines = (f"  {name:{width}}  {link}" for name, link in links.items())
    title = f"Send each annotator of {oracle!r} their own link. Older links still work."
    own = f"Your own link shows who has voted: {organiser}"
    print("\n".join([title, *lines, own]), file=sys.stderr, flush=True)
