"""The generator protocol: a method yields steps, is sent replies, and returns an estimate.

A method refers to items, oracles and cases by their index. By default, replies come in the order
asked, so everything that a method sees is a function of its inputs and the seed.

A *cell* is one comparison that an oracle could make: two items, in one order, on one case.
A *group* is three or more items that one call shows, which judges all their pairs at once.

A method may have these attributes:

- `replays = False` makes a resumed run plan from `Problem.stored`, and not take its steps again.
- `kind` is "gate" or "check" if it gives no leaderboard.
- `with_journal(result, path, run)` may add to the result from the journal, before it is saved.
"""

from collections.abc import Callable, Collection, Generator, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from rmo_async.oracles.style import Style
from rmo_async.ranking import RunResult
from rmo_async.results.findings import LeaderboardFindings, RunFindings
from rmo_async.stats.arrays import Floats

Pair: TypeAlias = tuple[int, int]
CellId: TypeAlias = tuple[int, int, int, int | None]
"""A request's oracle, left, right and case."""
Until: TypeAlias = Literal["stable", "proven"]

DEFAULT_TOLERANCE = 0.02
MAX_ITEMS = 200_000
MAX_ITEMS_WITH_PAIRS = 4_096
"""For whatever keeps something for every pair."""


class Request(NamedTuple):
    """One cell of a finite oracle, or `draws` fresh draws from an unlimited one."""

    oracle: int
    left: int
    right: int
    case: int | None = None
    """A position in `OracleView.cases(left, right)`. None if the oracle is unlimited."""
    draws: int = 1
    first_draw: int | None = None
    """For an unlimited oracle, the number of the first of these draws among the ordered pair's,
    from 0. Left out, it is the next that has not been asked for."""
    shown: tuple[int, ...] = ()
    """If the call shows more than these two items, all of them in the order shown, with `left`
    before `right`. Requests that differ only in their pair are answered by one call."""

    @property
    def pair(self) -> Pair:
        return self[1:3]

    @property
    def cell(self) -> CellId:
        """With an unlimited oracle, all of an ordered pair's draws share one."""
        return self[:4]


class Reply(NamedTuple):
    """The answer to one request.

    A group loses items if it is too long, or if a model fails to write its answer. If two groups
    end up as the same call, the first gets the verdict, and the other neither verdict nor failure.
    """

    request: Request
    total: float
    """The sum of the left item's scores."""
    verdicts: int
    """How many scores `total` holds."""
    failed: int
    """How many draws gave no verdict, plus the `retried` ones. A failure is never a tie."""
    retried: int = 0
    """How many draws got a verdict only after a failed attempt that may have hidden another,
    such as a time-out. Estimates should use these. A claim must hold whatever they say."""
    retried_total: float = 0.0
    """The sum of the left item's scores in those."""

    @property
    def has_verdict(self) -> bool:
        """Whether any draw gave one, at the first attempt or after a retry."""
        return bool(self.verdicts or self.retried)

    def with_retried(self) -> "Reply":
        """The same reply, with the verdicts that came after a retry counted as ordinary ones."""
        total, verdicts = self.total + self.retried_total, self.verdicts + self.retried
        return Reply(self.request, total, verdicts, self.failed - self.retried)


class Step(NamedTuple):
    """Send `ask`, and resume the method with the `wait` oldest replies that it hasn't seen."""

    ask: Sequence[Request]
    wait: int
    patient: bool = True
    """With False, a reply that is overdue is passed over, and comes with a later step's. The
    method may then be sent fewer than `wait` replies, but at least one if it waits."""
    memo: str = ""
    """A note for later runs of this job, in `Problem.memos`. It is stored before `ask` is sent."""
    has_more: bool = False
    """With True, the method is resumed with no replies when a person has nothing to do. It should
    then ask for a little more."""


class RunEnded(Exception):
    """Thrown into a method when the budget, the user or a dead oracle ends the run.

    `replies` has those that the method hasn't seen, up to the first that is not in yet. They can be
    fewer or more than it waits for. A method may catch this and return a last estimate.
    Otherwise the one that it published stands.
    """

    def __init__(self, replies: list[Reply]) -> None:
        super().__init__()
        self.replies = replies


@dataclass(frozen=True)
class Estimate(LeaderboardFindings, RunFindings):
    order: Sequence[int]
    """Best first. With `Problem.top`, only the first `top` count."""
    proven: Collection[Pair] = ()
    """(better, worse). The scheduler adds what follows by transitivity. It does not for
    head-to-head wins on a finite table, since real verdicts have cycles."""
    too_close: Collection[Pair] = ()
    """Unproven pairs whose difference is within the tolerance, or exactly zero."""
    undecidable: Collection[Pair] = ()
    """Unproven pairs that failures or missing cells leave open for good."""
    separated: Collection[Pair] = ()
    """(better, worse) on new prompts. If every oracle is unlimited, the scheduler uses `proven`."""
    answer_score: Callable[[int, int, Hashable], float | None] | None = None
    """Given an oracle, an item and a case, that answer's estimated win rate on its own prompt."""


Item = TypeVar("Item", int, str)
"""A method knows an item by its position, and an oracle by its name."""


class Grades(NamedTuple, Generic[Item]):
    """For an oracle that grades each answer alone, so that comparing two needs no further call."""

    of: Callable[[Item, Hashable], float | None]
    """An item's grade on a case. Ask only about an answer that has been in a reply."""
    verdicts: Callable[[Floats], Floats]
    """The left answers' scores, from their grades less the right answers'."""


Conclusion: TypeAlias = Estimate | RunResult
"""A gate and a check give a result of their own kind, and any other method an estimate."""


@dataclass(frozen=True)
class OracleView:
    """What a method may know of an oracle."""

    name: str
    weight: float
    price: float | None
    """Dollars for a typical call, if known."""
    finite: bool
    cases: Callable[[int, int], Sequence[Hashable]]
    """A finite oracle's cases for (left, right). Pairs may share one sequence: never copy it."""
    prompt: Callable[[Hashable], Hashable | None]
    """The prompt behind a case. Equal values mean one prompt, across oracles too."""
    task: Callable[[Hashable], str | None]
    slow: bool = False
    """True if each wait for replies can take hours, as with a batch: ask in few, large rounds."""
    style: Callable[[int, Hashable], Style | None] = lambda item, case: None
    """The counts of an item's answer to a case, if known. When a live model's arrives depends on
    timing, so until the run ends, ask only about an answer that has been in a reply."""
    cluster: Callable[[Hashable], Hashable | None] = lambda case: None
    """Prompts with equal values are one observation. None leaves a prompt on its own.
    It also takes the prompts in `missing`, which may have no case."""
    criterion: str | None = None
    """What it judges, if that has a name. Each criterion gets a board of its own."""
    answers_per_call: int = 2
    """The most items that `Request.shown` may hold."""
    together: Hashable | None = None
    """Oracles with equal values answer the same cell in one call, whose whole price is `price`."""
    part: float = 1.0
    """The fraction of a judge that it stands for: 1/3 if one configured judge became an oracle for
    each of three criteria. A prompt's weight is the mean weight of its judges, which is its
    oracles' total `weight` over their total `part`."""
    grades: Grades[int] | None = None
    missing: Collection[tuple[int, Hashable]] = ()
    """(item, prompt) for each answer that an item failed to give. It has no cells there, and the
    prompt may have been dropped for every item. A claim must hold even if the item lost there."""
    missing_outside: Collection[Hashable] = ()
    """The prompts that an item outside the run failed to answer. They too may have been dropped."""


@dataclass
class Problem:
    """All that a method is told. It has two separate ways to leave itself a note in the journal:

    - for later runs of this job, such as after a crash: yield `Step.memo`, and read `memos`;
    - for a later job, such as one with more prompts: set `next_memo`, and read `memo`.
    """

    items: Sequence[str]
    oracles: Sequence[OracleView]
    top: int | None = None
    delta: float = 0.05
    tolerance: float | None = None
    """None leaves the choice to the method."""
    seed: int = 0
    planned_calls: int | None = None
    """The calls that the first run's budget allowed. A replay is told the same number, so that
    it takes the same steps. A method that does not replay gets this run's."""
    timed: bool = False
    """Whether the first run had a cap in seconds, which ends it at an unforeseeable point."""
    until: Until = "stable"
    """Whether the aim is to know about new prompts, or to settle every pair of this table."""
    stored: Sequence[Reply] = ()
    """The journal's verdicts and failures on this job's cells, oldest first. Asking for one is
    free. A method whose `replays` is False gets all that there are now. Any other gets what there
    was before the job's first run, so that every replay sees the same."""
    unfinished: Sequence[Request] = ()
    """What a method that does not replay should ask for first: failed cells that are due for
    another try, and calls that an earlier run left with a batch or a person."""
    style_control: bool = False
    """Whether to rank with the effect of length and Markdown taken out."""
    memo: str = ""
    """The last `next_memo` that this method, with these options, left before this job began."""
    memos: Sequence[str] = ()
    """Each `Step.memo` from earlier runs of this job, oldest first."""
    baseline: int | None = None
    """The item that is rated 1000."""
    next_memo: str = field(default="", init=False)
    """Set it to leave a later job its `memo`. It is stored when the run ends."""
    best_so_far: Callable[[], Conclusion] | None = field(default=None, init=False)
    final_answer: Callable[[Sequence[Reply]], Conclusion] | None = field(default=None, init=False)

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def finite(self) -> bool:
        """Whether any oracle that counts has a fixed table of cases."""
        return any(view.finite for view in self.oracles if view.weight)

    @property
    def slow(self) -> bool:
        return any(view.slow for view in self.oracles)

    @property
    def tolerance_or_default(self) -> float:
        return DEFAULT_TOLERANCE if self.tolerance is None else self.tolerance

    def publish(self, best_so_far: Callable[[], Conclusion]) -> None:
        """Say how to compute the best answer so far.

        The scheduler calls it between steps, at times that depend on the clock. So it must change
        nothing that the method reads, and draw nothing from the method's random generator.
        """
        self.best_so_far = best_so_far

    def conclude_with(self, final_answer: Callable[[Sequence[Reply]], Conclusion]) -> None:
        """Say how to compute the final answer, in place of the one that the method returns.

        The scheduler calls it once, however the run ended, with every verdict or failure on this
        run's cells that the method was never sent and that is not in `stored`. Timing chose some
        of them, so they may serve estimates and sure bounds, but no sequential test.
        """
        self.final_answer = final_answer


T = TypeVar("T")
Routine: TypeAlias = Generator[Step, list[Reply], T]
Method: TypeAlias = Callable[[Problem], Routine[Conclusion]]
