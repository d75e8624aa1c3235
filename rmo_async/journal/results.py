"""What has been bought, by key. This part of the journal is held in memory, and needs no file."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rmo_async.budget import Cost
from rmo_async.journal.format import FINAL
from rmo_async.oracles.oracle import Ballot


class StoredResult(NamedTuple):
    """A row of the table `results`: a verdict, a bought text, or a failure."""

    id: int
    epoch: int
    total: float | None
    """The left item's score, summed over the draws. None for a failure."""
    flags: int = 0


class CallName(NamedTuple):
    """What a call was about, by which a later job can look it up. A bought text has no name."""

    left: str | None = None
    right: str | None = None
    prompt: str | None = None
    draw: int | None = None
    shown: tuple[str, ...] = ()
    draws: int = 1

    @property
    def shown_json(self) -> str | None:
        return json.dumps(self.shown) if self.shown else None

    @classmethod
    def from_columns(
        cls,
        left: str | None,
        right: str | None,
        prompt: str | None,
        draw: int | None,
        shown: str | None,
        draws: int | None = None,
    ) -> "CallName":
        return cls(left, right, prompt, draw, tuple(json.loads(shown)) if shown else (), draws or 1)


@dataclass(slots=True)
class Attempt:
    id: int
    run: int
    service: str
    number: int
    calls: int
    units: int
    """Picodollars: what was reserved, until it is settled, and then what it cost."""
    price: float | None = None


class MemoryJournal:
    """`simulate` uses this alone. `Journal` also writes everything down."""

    def __init__(self) -> None:
        self.run = self.last_attempt = self.last_result = 0
        self.last_earlier_result = 0
        """The id of the last result that an earlier run stored."""
        self.epoch = 0
        """Failures from earlier epochs are due for a retry, unless they are final."""
        self.faults = Counter[bytes]()
        """How many attempts in batches have counted against a call, over all runs."""
        self.failed_before: set[bytes] = set()
        """The keys of the calls that have failed, in any run, in a way that may hide a verdict."""
        self.verdicts: dict[bytes, StoredResult] = {}
        self.failures: dict[bytes, list[StoredResult]] = {}
        self._failure_texts: dict[int, str] = {}

    def find(self, key: bytes) -> StoredResult | None:
        """The verdict, or else a failure that is not due for a retry."""
        found = self.verdicts.get(key) or self.failure(key)
        return None if found and self.is_due(found) else found

    def failure(self, key: bytes, last_result: float = float("inf")) -> StoredResult | None:
        """The last one, as things stood after `last_result`."""
        for failure in reversed(self.failures.get(key, ())):
            if failure.id <= last_result:
                return failure
        return None

    def latest(self, key: bytes, last_result: float = float("inf")) -> StoredResult | None:
        """The verdict, or else the failure, as things stood after `last_result`."""
        verdict = self.verdicts.get(key)
        return verdict if verdict and verdict.id <= last_result else self.failure(key, last_result)

    def is_due(self, result: StoredResult) -> bool:
        return result.total is None and result.epoch < self.epoch and not result.flags & FINAL

    def text(self, result: StoredResult) -> str:
        return self._failure_texts.get(result.id, "")

    def ballots(self, result: StoredResult) -> Sequence[Ballot]:
        return ()

    def put_result(
        self,
        key: bytes,
        service: str,
        name: CallName,
        total: float | None,
        text: str | None,
        flags: int = 0,
        ballots: Sequence[Ballot] = (),
        attempt: Attempt | None = None,
    ) -> StoredResult:
        result = self._add(key, total, flags)
        if total is None and text:
            self._failure_texts[result.id] = text
        return result

    def _add(self, key: bytes, total: float | None, flags: int) -> StoredResult:
        self.last_result += 1
        self._remember(key, result := StoredResult(self.last_result, self.epoch, total, flags))
        return result

    def _remember(self, key: bytes, result: StoredResult) -> None:
        if result.total is None:
            self.failures.setdefault(key, []).append(result)
            self.failed_before.add(key)
        else:
            self.verdicts[key] = result

    def new_attempt(
        self, service: str, number: int, calls: int, units: int, price: float | None = None
    ) -> Attempt:
        self.last_attempt += 1
        return Attempt(self.last_attempt, self.run, service, number, calls, units, price)

    def put_attempt(
        self, attempt: Attempt, outcome: str, cost: Cost, seconds: float | None = None
    ) -> None:
        """It is charged its `calls` and `units`. A later outcome replaces an earlier one."""

    def put_fault(self, key: bytes, service: str, count: int, *, hid: bool) -> None:
        self.faults[key] = count
        if hid:
            self.failed_before.add(key)

    def end_submission(self, key: bytes) -> None:
        """Neither a batch nor a person holds the call any more."""
