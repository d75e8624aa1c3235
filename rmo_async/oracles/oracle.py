"""An oracle compares two items. Only `compare` is required; the other hooks are optional."""

from collections.abc import (
    Awaitable,
    Callable,
    Coroutine,
    Hashable,
    Mapping,
    Sequence,
)
from typing import Any, Protocol, Unpack, cast

from rmo_async.budget import Cost, check_amount
from rmo_async.errors import InputError
from rmo_async.oracles.hooks import Keys, Prices, Texts
from rmo_async.oracles.query import Ballot, Ordering, Outcome, Query, Verdict
from rmo_async.oracles.service import Service, ServiceOptions
from rmo_async.protocol import Grades
from rmo_async.ranking import Stopped
from rmo_async.results.findings import Voter

__all__ = [
    "MAX_ORACLES",
    "Ballot",
    "Oracle",
    "OracleOptions",
    "Ordering",
    "Outcome",
    "Query",
    "RunContext",
    "Verdict",
    "overrides",
]

MAX_ORACLES = 1_024


class RunContext(Protocol):
    """What an open oracle may ask of the run. Call it on the run's event loop."""

    @property
    def items(self) -> Sequence[str]: ...

    @property
    def stopped(self) -> Stopped | None:
        """Why the run is ending. Set before open calls are cancelled, and before `close`."""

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


class Oracle(Keys, Prices, Texts):
    """Define `compare`. The base classes hold the hooks that describe it, and all are optional."""

    bulk: bool = False
    """Whether `compare_many` is used. Defining it sets this; an instance may turn it off."""
    criterion: str | None = None
    """What it judges, if that has a name. Each criterion gets a board of its own."""
    answers_per_call: int = 2
    """The most items that a query may show. Above 2, `compare` must order `Query.items`."""
    together: Hashable | None = None
    """Oracles with equal values, and the same cases, share their calls. The first of them is asked
    and charged, and its `Ordering` answers for them all."""
    part: float = 1.0
    """The fraction of a judge that it stands for: 1/3 if one configured judge became 3 oracles."""
    grades: Grades[str] | None = None
    """Set by an oracle that grades each answer alone."""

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

    def settings(self) -> dict[str, object]:
        grouped = self.answers_per_call != 2 and self.answers_per_call
        named = {"criterion": self.criterion, "answers_per_call": grouped}
        return {
            **super().settings(),
            "weight": self.weight,
            **{key: one for key, one in named.items() if one},
        }

    # Answering

    async def compare(self, query: Query) -> Outcome:
        """Judge one query, or raise one of `rmo_async.oracles.faults`."""
        raise NotImplementedError(f"{type(self).__name__} must define compare()")

    def known_verdict(self, query: Query) -> Verdict | None:
        """A verdict that needs no call, such as a tie between identical answers."""
        return None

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

    # Its life in a run

    async def open(self, context: RunContext) -> None:
        """Called once before the first query."""

    async def close(self) -> None:
        """Called once after the last query, however the run ended."""

    def finished(self) -> None:
        """Called when `rank` returns or raises, even if it never opened this oracle."""

    # Buying something first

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

    # If people answer

    def recount(self, query: Query, ballots: Sequence[Ballot]) -> Sequence[Ballot]:
        """Given a stored verdict's votes, those that count now. With none, it is asked again.

        Once the run has ended, it is asked about each query that is still open, with no ballots.
        """
        return ballots

    def voters(self) -> dict[str, Voter]:
        """If people answer, what each has done. It is also asked after `close`."""
        return {}


def overrides(oracle: Oracle, *hooks: str) -> bool:
    """Whether any of these hooks is not the default one."""
    return any(
        getattr(getattr(oracle, one), "__func__", None) is not getattr(Oracle, one) for one in hooks
    )
