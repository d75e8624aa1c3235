"""What a report reads from a journal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rmo_async.oracles.oracle import Ballot
from rmo_async.ranking import Ranking


class Vote(NamedTuple):
    """One call's result that a run used, whether it bought or reused it."""

    oracle: str
    left: str
    right: str
    prompt: str | None
    task: str | None
    score: float | None
    """The left item's mean score, or None for a failure."""
    draws: int
    """Above 1 only for a simulator's bulk draws."""
    text: str | None
    """The judge's reasons, or why it failed."""
    source_id: str | int | None = None
    """The prompt's id as the user's own files have it."""
    prompt_text: int | None = None
    """For `read_texts`, as are the two answers' ids. None if the oracle shows no texts."""
    left_text: int | None = None
    right_text: int | None = None
    ballots: tuple[Ballot, ...] = ()
    """If people gave it, who voted how."""


class Checkpoint(NamedTuple):
    """A moment in a run. `calls` and `usd` count the journal's whole life up to then."""

    run: int
    seconds: float
    verdicts: int
    """How many the method had seen, reused ones included."""
    calls: int
    usd: float
    share_proven: float


@dataclass(frozen=True)
class RunRecord:
    """The last run that ended in order, with the checkpoints of every run up to it."""

    run: int
    started: str
    """In UTC, as ISO 8601."""
    settings: dict[str, Any]
    """version, method, method_options, items, top, delta, tolerance, seed, budget, oracles;
    and since format 2, until, style_control, arithmetic and sources."""
    ranking: Ranking
    checkpoints: list[Checkpoint]
