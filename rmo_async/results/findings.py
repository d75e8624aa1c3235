"""What a method can report besides an order and its proofs. Items and oracles go by name."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Decision: TypeAlias = Literal["better", "worse", "undecided"]


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.value, -self.high, -self.low)


@dataclass(frozen=True)
class Standing:
    """One row of a leaderboard."""

    win_rate: Interval
    """Mean score against the field, on these prompts."""
    rating: Interval
    """The same on the Elo scale."""
    new_prompts: Interval | None = None
    """The win rate to expect on other prompts like these."""
    tier: int | None = None
    """From 1. Every item of a tier is in `separated` above every item of the later ones."""
    top_chance: float | None = None
    """With `top`, the estimated chance that the item belongs there. It is not a guarantee."""
    likely_ranks: tuple[int, int] | None = None
    """The estimated range of ranks, where the intervals too come from a model and prove nothing."""
    against_baseline: Interval | None = None
    """With a `baseline`, the item's win rate against that one, on new prompts."""


@dataclass(frozen=True, kw_only=True)
class Board:
    """The leaderboard of one criterion, judge or task. Its claims hold for this board alone."""

    kind: Literal["criterion", "judge", "task"]
    order: list[str] = field(default_factory=list)
    """Best first. An item with no verdict here is left out."""
    standings: dict[str, Standing] = field(default_factory=dict)
    separated: list[tuple[str, str]] = field(default_factory=list)
    """(better, worse) on new prompts."""
    prompts: int | None = None
    """How many observations it rests on."""


@dataclass(frozen=True)
class StyleEffect:
    """The leaderboard with and without the effect of length and Markdown, each best first."""

    plain: dict[str, Standing]
    controlled: dict[str, Standing]
    """As if both answers of every pair had the same length and Markdown."""
    coefficients: dict[str, Interval]
    """For each count that varies, the Elo points that one standard deviation more is worth."""
    longer_scores: dict[str, float] = field(default_factory=dict)
    """For each oracle, the longer answer's estimated mean score over all cells, judged or not."""


@dataclass(frozen=True)
class OracleInsight:
    """What a method learned of one oracle."""

    sharpness: float
    """Its estimated mean |p − ½|."""
    share_of_calls: float
    usd: float


@dataclass(frozen=True)
class Voter:
    """What one person did for an oracle, over the journal's whole life."""

    votes: int = 0
    skips: int = 0
    seconds: float | None = None
    """The median time from seeing a task to voting on it."""
    chose_first: float | None = None
    """The first answer's share of their decided votes."""
    agreement: float | None = None
    """How often another person's vote on the same two answers is the same as theirs."""
    compared: int = 0
    """How many of their votes `agreement` rests on."""
    excluded: bool = False


@dataclass(frozen=True)
class Conflict:
    """Evidence that a method's assumptions are false."""

    kind: Literal["disagreement", "cycle"]
    items: list[str]
    oracles: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PromptScore:
    """The candidate's mean score against the baseline on one prompt."""

    prompt: str
    """Its key, as `Vote.prompt` has it."""
    task: str | None
    score: float
    text: str | None = None
    """How the prompt starts, after its id. The command line adds it from the journal."""


@dataclass(frozen=True)
class TaskScore:
    """The same over one task's judged prompts. It is an estimate, and decides nothing."""

    win_rate: float
    prompts: int


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """What lies behind a gate's decision."""

    candidate: str
    baseline: str
    margin: float
    win_rate: Interval | None
    """The candidate's, against the baseline on new prompts. None if nothing was judged."""
    confidence: float
    """The chance that the interval holds the true win rate, or more."""
    judged: int
    """The prompts, or the draws of unlimited oracles, that have a verdict."""
    available: int | None
    """All distinct prompts. None if every oracle is unlimited."""
    failures_hide_worse: bool = False
    """It is undecided, but would be "worse" if the failed verdicts were losses."""
    position_hides_worse: bool = False
    """It is undecided, because every oracle mostly picks an answer by its position."""
    tasks: dict[str, TaskScore] = field(default_factory=dict)
    """Worst first."""
    worst_prompts: list[PromptScore] = field(default_factory=list)
    """A few that the candidate lost, worst first."""


@dataclass(frozen=True, kw_only=True)
class RunFindings:
    """What a method of any kind can say about the run."""

    first_scores: dict[str, float] = field(default_factory=dict)
    """For each oracle, the first answer's estimated mean score over all cells, judged or not."""
    place_scores: dict[str, list[float]] = field(default_factory=dict)
    """For each oracle that orders several answers, the mean score of each place. Fair is 0.5."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class LeaderboardFindings:
    """What a method can say about the items, besides their order and its proofs."""

    basis: Literal["win-rate", "head-to-head"] = "head-to-head"
    """What "better" means: a higher mean score against the field, or winning the pair."""
    guarantee: str = ""
    """What `proven` means and assumes under this method, in plain words."""
    leads_with: Literal["separated", "proven"] = "proven"
    """Which claims answer the run's question: those on new prompts, or those on this table."""
    prompts: int | None = None
    """How many distinct prompts `separated` rests on."""
    prompts_needed: dict[str, int | None] = field(default_factory=dict)
    """For each rival that is not separated from the leader, about how many prompts in all would
    separate the two four times in five, if their gap held.
    None if the gap is too small to say, and `prompts` if more calls on these would do.
    With `top`, the rivals are the items left out, and the leader is the
    last one in."""
    unranked: list[str] = field(default_factory=list)
    """Items with no verdict at all. They come last in `order`, and have no standing."""
    standings: dict[str, Standing] = field(default_factory=dict)
    head_to_head: dict[str, dict[str, float]] = field(default_factory=dict)
    """The estimated mean score of one item against another."""
    tasks: dict[str, dict[str, float]] = field(default_factory=dict)
    """Each board's win rates, best first. Left empty, it is filled from `boards`."""
    boards: dict[str, Board] = field(default_factory=dict)
    """A leaderboard for each criterion, judge and task, wherever there are several."""
    baseline: str | None = None
    """If set, this item is rated 1000, and the ratings' intervals are about new prompts."""
    withheld: list[tuple[str, str]] = field(default_factory=list)
    """(better, worse) for each lead that is steady on these prompts, and but is not separated.
    It is so small that bad losses on a rare kind of prompt, which these missed, would undo it."""
    style: StyleEffect | None = None
    """Given whenever the answers' texts or counts are known."""
    style_control: bool = False
    """True if the order, the standings and `separated` are the controlled ones."""
    insights: dict[str, OracleInsight] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
