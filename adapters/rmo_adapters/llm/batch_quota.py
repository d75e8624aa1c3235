"""The provider's limit on the prompt tokens in an account's unfinished batches.

Only a refused batch reveals it, and other people's batches count towards it too. Tokens here are
estimates: a quarter of the bytes, and so at least a quarter of the true count.
"""

import math
import re
from collections.abc import Mapping
from enum import Enum, auto

from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN

_AMOUNT = r"(\d[\d,]*(?:\.\d+)?) ?([KMB]?)\b"
_STATED = re.compile(rf"{_AMOUNT} enqueued tokens|limit of {_AMOUNT}")  # OpenAI's, and Azure's.
_MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9}
_MARGIN = 0.9
_GROWTH = 4
"""Batches grow quickly, since a refusal is free and an extra round can take a day."""


class Remedy(Enum):
    SMALLER_BATCH = auto()
    WAIT = auto()
    NONE = auto()


class BatchQuota:
    def __init__(self) -> None:
        self.queued: dict[str, int] = {}
        """The tokens of each of our batches that has not ended."""
        self._ceiling = math.inf
        """A little under the limit, once the provider has stated it."""
        self._allowed = math.inf
        """The most that we queue for now. A refusal lowers it, and a finished batch raises it."""

    @property
    def room(self) -> float:
        return self._allowed - sum(self.queued.values())

    def metadata(self, tokens: int, lines: int) -> dict[str, str]:
        """Kept with the batch, since a later process may be the one that learns of its refusal."""
        state = {
            "lines": lines,
            "tokens": tokens,
            "queued": tokens + sum(self.queued.values()),
            "cap": self._allowed,
            "ceiling": self._ceiling,
        }
        return {f"rmo_{name}": str(value) for name, value in state.items()}

    def observe(self, id: str, metadata: Mapping[str, str]) -> None:
        """Count a batch as queued. One from an earlier process tells what that had learnt."""
        if id not in self.queued:
            self._ceiling = min(self._ceiling, float(metadata.get("rmo_ceiling", "inf")))
            self._allowed = min(self._allowed, float(metadata.get("rmo_cap", "inf")))
            self.queued[id] = int(metadata.get("rmo_tokens", 0))

    def ended(self, id: str, *, ran: bool) -> None:
        del self.queued[id]
        if ran:
            self._allowed = min(self._ceiling, _GROWTH * self._allowed)

    def refused(self, metadata: Mapping[str, str], message: str) -> Remedy:
        queued, surely_fits = int(metadata.get("rmo_queued", 0)), 0.0
        if stated := _STATED.search(message):
            number, multiple = stated.group(1, 2) if stated[1] else stated.group(3, 4)
            limit = float(number.replace(",", "")) * _MULTIPLES[multiple]
            self._ceiling, surely_fits = _MARGIN * limit, limit / CHARACTERS_PER_TOKEN
        alone = metadata.get("rmo_lines") == "1" and queued == int(metadata["rmo_tokens"])
        if alone and queued > self._ceiling:
            return Remedy.NONE
        if alone or queued <= surely_fits:
            # Others have filled the queue, so this says nothing of the size of our batches.
            self._allowed = self._ceiling
            return Remedy.WAIT
        self._allowed = self._ceiling if queued > self._ceiling else max(surely_fits, queued / 2)
        return Remedy.SMALLER_BATCH
