"""An oracle compares two items. Only `compare` is required; the other hooks are optional."""

import math
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from itertools import islice, pairwise, permutations
from typing import Any, NamedTuple, Protocol, TypeAlias, Unpack, cast

import numpy as np

from rmo_async.budget import Cost, check_amount
from rmo_async.errors import InputError
from rmo_async.oracles.service import Quote, Service, ServiceOptions
from rmo_async.oracles.style import Style
from rmo_async.protocol import Grades
from rmo_async.ranking import Stopped
from rmo_async.results.findings import Voter

MAX_ORACLES = 1_024
# Past this many pairs or queries, cells are counted from a sample and prices are not searched.
_MOST_WALKED = 250_000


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


class StoredImage(Protocol):
    """An image, as the journal needs it."""

    @property
    def digest(self) -> str: ...

    @property
    def media_type(self) -> str: ...

    def read(self) -> bytes: ...


class RunContext(Protocol):
    """What an open oracle may ask of the run. Call it on the run's event loop."""

    @property
    def items(self) -> Sequence[str]: ...

    @property
    def stopped(self) -> Stopped | None:
        """Why the run is ending. It is set before waiting calls are cancelled, and `close`."""

    def calls_left(self, oracle: "Oracle") -> int | None:
        """The most verdicts that it can still be paid for, open calls included. None: no limit."""

    def usd_left(self, service: Service) -> float:
        """Under its tightest cap, not counting calls in flight. Infinite with no cap in dollars."""

    def longest_reply(self, service: Service) -> int:
        """The most output tokens of any call that it has answered, in this journal."""

    async def ask_more(self, oracle: "Oracle") -> None:
        """Say that a person has nothing to do. It returns once any more queries have come."""

    @property
    def held_back(self) -> int:
        """How many answers the method cannot be sent, because an older query is still open."""

    async def buy(
        self,
        service: Service,
        key: str,
        worst_case: Cost | Callable[[], Cost],
        send: Callable[[], Awaitable[tuple[str, Cost]]],
    ) -> str:
        """Get a text from the journal, or pay for it once, with `service`'s limits and retries.

        `service` must be among `Oracle.suppliers()`. `key` must cover all but its version that
        could change the text, such as which model writes it. `send` may raise faults.
        A `worst_case` that is a function is asked again when a call costs more than it said.
        Call this from `Oracle.prepare`, and let its exceptions pass.
        """

    def record(
        self,
        oracle: "Oracle",
        query: Query,
        verdict: Verdict,
        state: Mapping[str, str] | None = None,
    ) -> bool:
        """Store and charge the verdict for a `compare` that is still waiting. Durable on return.

        What that `compare` then returns is ignored. False means that nothing was stored,
        because the query already has a verdict or is not being asked. `state` is saved in the
        same commit, as by `save`.
        """

    def charge(self, oracle: "Oracle", usd: float, state: Mapping[str, str]) -> None:
        """Count money that is owed for work on queries that have no verdict yet.

        It reserves nothing, so that work must have been within its queries' worst cases, which
        should then leave it out. `state` is saved in the same commit, as by `save`.
        """

    def extra_call(self, service: Service) -> bool:
        """Count a second request that a call needs. If False, a cap has no room: don't send it.

        Its dollars are part of that call's cost.
        """

    def keep_handle(self, oracle: "Oracle", query: Query, handle: str) -> None:
        """Note where a query that people will answer now stands. Durable on return.

        The handle is kept, across runs, until the query has a verdict or has failed.
        """

    def handles(self, oracle: "Oracle") -> Sequence[str]:
        """Those that are kept for an oracle of this name, so that `open` can pick its tasks up."""

    def load(self, oracle: "Oracle", key: str) -> str | None:
        """Read state that an oracle of this name saved, in this run or an earlier one."""

    def save(self, oracle: "Oracle", key: str, value: str) -> None:
        """Keep state in the journal. Durable on return."""

    def spawn(self, task: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Start a background task. It is cancelled after `Oracle.close`."""


class OracleOptions(ServiceOptions, total=False):
    """`Oracle`'s optional keywords, for subclasses that pass them on."""

    weight: float
    """Its share in a win rate. With 0 it only helps to predict the others."""
    repeatable: bool
    """True if a query always gets the same verdict, so that a retry can't change one."""


class Oracle(Service):
    items: Sequence[str] = ()
    """The items that it can judge, if it knows them."""
    bulk: bool = False
    """Whether `compare_many` is used. Defining it sets this; an instance may turn it off."""
    prepares: bool = False
    """The same for `prepare`."""
    criterion: str | None = None
    """What it judges, if that has a name. Each criterion gets a board of its own."""
    answers_per_call: int = 2
    """The most items that a query may show. Above 2, `compare` must order `Query.items`."""
    together: Hashable | None = None
    """Oracles with equal values, and the same cases, share their calls. The first of them is asked
    and charged, and its `Ordering` answers for them all."""
    part: float = 1.0
    """Its share of one configured judge, if that became several oracles, one for each criterion."""
    grades: Grades[str] | None = None
    """Set by an oracle that grades each answer alone."""
    missing: Collection[tuple[str, Hashable]] = ()
    """(item, prompt) for each answer that an item failed to give."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for flag, hook in (("bulk", "compare_many"), ("prepares", "prepare")):
            if flag not in vars(cls) and getattr(cls, hook) is not getattr(Oracle, hook):
                setattr(cls, flag, True)

    def __init__(self, name: str, **options: Unpack[OracleOptions]) -> None:
        weight = options.pop("weight", 1.0)
        self.repeatable = bool(options.pop("repeatable", False))
        super().__init__(name, **cast(ServiceOptions, options))
        check_amount(f"{name}: weight", weight)
        self.weight = float(weight)

    async def compare(self, query: Query) -> Outcome:
        """Judge one query, or raise one of `rmo_async.oracles.faults`."""
        raise NotImplementedError(f"{type(self).__name__} must define compare()")

    def cases(self, left: str, right: str) -> Sequence[Hashable] | None:
        """The ids that it can judge for this ordered pair. None: every call is a fresh draw.

        This, `prompt` and `task` may be called before `open`, and from any thread.
        """
        return None

    def prompt(self, case: Any) -> Hashable | None:
        """The prompt behind a case, or None if there is none."""
        prompt: Hashable = case
        return prompt

    def task(self, case: Any) -> str | None:
        return None

    def cluster(self, case: Any) -> Hashable | None:
        """Prompts with equal values, such as paraphrases, are one observation."""
        return None

    def source_id(self, case: Any) -> Hashable | None:
        """The prompt's id as the user's own files have it."""
        return self.prompt(case)

    def prompt_json(self, case: Any) -> object:
        """The prompt that is judged, as a JSON value for the journal to keep, or None."""
        return None

    def answer_json(self, item: str, case: Any) -> object:
        """The same for an item's answer. It is asked only once the cell has been prepared."""
        return None

    def images(self, case: Any, item: str | None = None) -> Sequence[StoredImage]:
        """Those in `prompt_json(case)`, or with `item`, those in `answer_json(item, case)`."""
        return ()

    def answer_cost(self, item: str) -> tuple[float | None, float | None]:
        """The mean dollars and seconds of the item's answers, if they are known."""
        return None, None

    def count_cells(self, items: Sequence[str]) -> int:
        """A finite oracle's cases over all ordered pairs. Past 500 items, this default samples."""
        size = len(items)
        pairs = size * (size - 1)
        numbers: Iterable[int] = range(pairs)
        if pairs > _MOST_WALKED:
            numbers = np.random.default_rng(0).integers(pairs, size=_MOST_WALKED // 10).tolist()
        counts = [
            len(cases)
            for step, left in (divmod(number, size) for number in numbers)
            if (cases := self.cases(items[left], items[(left + step + 1) % size])) is not None
        ]
        return sum(counts) * pairs // len(counts) if counts else 0

    def quote(self, items: Sequence[str]) -> Quote:
        """What judging everything would take, for a dry run. It must call nothing."""
        finite = len(items) < 2 or self.cases(items[0], items[1]) is not None
        calls = self.count_cells(items) if finite else math.inf
        if type(self).worst_case is Oracle.worst_case or not self.price:
            return Quote(self, calls, self.price)
        return Quote(self, calls, self.dearest_call(items))

    def dearest_call(self, items: Sequence[str]) -> float | None:
        """For `quote`: the highest `worst_case` in dollars, or None if that is unknown."""
        if self.prepares:
            return None
        every = (
            Query(left, right, case)
            for left, right in permutations(items, 2)
            for cases in [self.cases(left, right)]
            for case in ([None] if cases is None else cases)
        )
        queries = list(islice(every, _MOST_WALKED + 1))
        return None if len(queries) > _MOST_WALKED else self.dearest_of(queries)

    def dearest_of(self, queries: Iterable[Query]) -> float | None:
        prices = [self.worst_case(query).usd for query in queries]
        return None if None in prices else max(filter(None, prices), default=0.0)

    def fingerprint(self) -> str:
        """All about the oracle, besides its version, that could change a verdict."""
        return self.name

    def contents(self, items: Sequence[str]) -> object:
        """A value whose `repr` changes when the table of cells does, which makes a new job.

        A method is told of the verdicts that earlier jobs bought. This default looks at a sample.
        """
        pairs = [(left, right, self.cases(left, right)) for left, right in pairwise(items[:50])]
        sample = (
            Query(left, right, cases[position])
            for left, right, cases in pairs
            if cases is not None and not self.prepares
            for position in range(0, len(cases), 1 + len(cases) // 20)
        )
        return [cases is None or len(cases) for *_, cases in pairs], list(map(self.key, sample))

    def key(self, query: Query) -> str:
        """All about the query that could change its verdict. A fresh draw's seed is added."""
        # A numpy scalar prints differently from the plain value that it equals.
        case = query.case.item() if isinstance(query.case, np.generic) else query.case
        return repr((query.left, query.right, case))

    def worst_case(self, query: Query) -> Cost:
        """The most that one call can cost. It is reserved before the call is sent."""
        return Cost(self.usd_per_call)

    def known_verdict(self, query: Query) -> Verdict | None:
        """A verdict that needs no call, such as a tie between identical answers."""
        return None

    def recount(self, query: Query, ballots: Sequence[Ballot]) -> Sequence[Ballot]:
        """Given a stored verdict's votes, those that count now. With none, it is asked again.

        Once the run has ended, it is asked about each query that is still open, with no ballots.
        """
        return ballots

    def voters(self) -> dict[str, Voter]:
        """If people answer, what each has done. It is also asked after `close`."""
        return {}

    def lengths(self, query: Query) -> tuple[int, int] | None:
        """The characters in the left and right answers, for the check of length bias."""
        return None

    def style(self, item: str, case: Any) -> Style | None:
        """The counts of the item's answer, for style control. It may be called from any thread."""
        return None

    def suppliers(self) -> Sequence[Service]:
        """The other services that it buys from, with `RunContext.buy`."""
        return ()

    async def prepare(self, query: Query) -> None:
        """Buy what the query needs first, such as a live model's answer. It may be repeated."""

    async def recall(self, query: Query, context: RunContext) -> None:
        """`prepare` with a `context.buy` that only reads the journal, to find stored verdicts.

        The oracle may not be open. Without this, a stored verdict is reused only if asked for.
        """
        raise NotImplementedError

    async def open(self, context: RunContext) -> None:
        """Called once before the first query."""

    async def close(self) -> None:
        """Called once after the last query, however the run ended."""

    def finished(self) -> None:
        """Called when `rank` returns or raises, even if it never opened this oracle."""

    def compare_many(self, query: Query, draws: int) -> float:
        """The sum of `draws` scores, at once."""
        raise NotImplementedError(f"{type(self).__name__} must define compare_many()")

    def compare_now(self, query: Query) -> Outcome:
        """`compare` with no event loop, for `simulate`. This default suits one that never waits."""
        call = self.compare(query)
        try:
            call.send(None)
        except StopIteration as finished:
            outcome: Outcome = finished.value
            return outcome
        except RuntimeError as error:
            if "event loop" not in str(error):
                raise
        call.close()
        raise InputError(f"Oracle {self.name!r} needs an event loop: use rank(), not simulate().")

    def settings(self) -> dict[str, object]:
        grouped = self.answers_per_call != 2 and self.answers_per_call
        named = {"criterion": self.criterion, "answers_per_call": grouped}
        return {
            **super().settings(),
            "weight": self.weight,
            **{key: one for key, one in named.items() if one},
        }


def overrides(oracle: Oracle, *hooks: str) -> bool:
    """Whether any of these hooks is not the default one."""
    return any(
        getattr(getattr(oracle, one), "__func__", None) is not getattr(Oracle, one) for one in hooks
    )
