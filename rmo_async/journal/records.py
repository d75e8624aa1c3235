"""What a report reads from a journal."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rmo_async.oracles.oracle import Ballot
from rmo_async.ranking import Kind, RunResult, Stopped


class Vote(NamedTuple):
    """A verdict or failure that a run used, whether it bought or reused it."""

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
    case: str | None = None
    """The oracle's own id for what it judged, which tells a prompt's samples apart."""
    call: int | None = None
    """The same for all the judgments of one paid call. None if it needed no call."""
    shown: tuple[str, ...] = ()
    """If the call showed more than two items, all of them in order."""
    grades: tuple[float, float] | None = None
    """The left and right answers' own grades, if each was graded alone."""
    criterion: str | None = None
    cluster: str | None = None


class PairTotal(NamedTuple):
    """The sum of one oracle's votes in a run on two items, shown in this order."""

    oracle: str
    left: str
    right: str
    on_prompts: bool
    """Votes that name no prompt are added up apart."""
    votes: int
    """Failures included."""
    verdicts: int
    score: float
    """The sum of the left item's scores."""
    squares: float
    """The sum of their squares."""


class Checkpoint(NamedTuple):
    """A moment in a run. `calls` and `usd` count the journal's whole life up to then."""

    run: int
    seconds: float
    verdicts: int
    """How many the method had seen, reused ones included."""
    calls: int
    usd: float
    share_proven: float


class RunSummary(NamedTuple):
    run: int
    uid: str
    """No run of another journal has it, even if that took this one's place."""
    kind: Kind
    started: str
    settings: dict[str, Any]
    state: Literal["live", "ended", "killed"]
    stopped: Stopped | None
    informed: bool
    """Whether it ended with any verdict, or needed none."""
    repeats: int | None
    """The earlier run whose saved result it returned, if its job had finished."""
    has_result: bool


@dataclass(frozen=True)
class RunRecord:
    """One run, with the checkpoints of every run of its kind up to it."""

    run: int
    started: str
    """In UTC, as ISO 8601."""
    settings: dict[str, Any]
    """version, method, method_options, sources, and the fields of `Job`."""
    ranking: RunResult
    """The best so far, if the run has not ended."""
    checkpoints: list[Checkpoint]
