"""What an oracle is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from rmo_async.budget import Cost


class Query(NamedTuple):
    left: str
    """The item shown first."""
    right: str
    case: Any = None
    """One of `Oracle.cases(left, right)`, or None for a fresh draw."""
    seed: int = 0
    """64 bits hashed from the run's seed, the oracle, the pair and the draw's number."""
    attempt: int = 1
    shown: tuple[str, ...] = ()
    """If the call shows more than two items, all of them. `left` and `right` are the first two."""
    reserved: Cost | None = None
    """In `compare`, what `Oracle.worst_case` gave for this attempt, if that counts tokens."""

    @property
    def items(self) -> tuple[str, ...]:
        """Every item that the call shows, in order."""
        return self.shown or (self.left, self.right)


class Ballot(NamedTuple):
    """One person's vote."""

    voter: str
    score: float
    reason: str | None = None

    @property
    def in_words(self) -> str:
        return f"{self.voter}: {self.reason}" if self.reason else f"Voted by {self.voter}."


@dataclass(frozen=True, slots=True)
class Verdict:
    score: float
    """1 if left wins, 0 if right wins, 0.5 for a tie, or any value between."""
    usd: float | None = None
    """What the call cost. Left out, it is charged its worst case."""
    input_tokens: int = 0
    output_tokens: int = 0
    reason: str | None = None
    """The judge's own words."""
    ballots: Sequence[Ballot] = ()
    """If people gave it, their votes. `score` is then the mean."""

    @property
    def cost(self) -> Cost:
        return Cost(self.usd, self.input_tokens, self.output_tokens)


@dataclass(frozen=True, slots=True)
class Ordering:
    """What one call says of several items, or for several oracles."""

    values: Sequence[float] | Mapping[str, Sequence[float] | float | None]
    """A number for each of `Query.items`. The higher one wins, and equal ones tie.

    Oracles that answer `together` give these by oracle name. One that is left out or None has no
    verdict. If only two items are shown, the left one's score may stand for the two numbers.
    """
    usd: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    reason: str | None = None

    @property
    def cost(self) -> Cost:
        return Cost(self.usd, self.input_tokens, self.output_tokens)


Outcome: TypeAlias = float | Verdict | Sequence[float] | Ordering
"""What `Oracle.compare` returns. A number stands for a `Verdict`, and a list for an `Ordering`."""
