"""An oracle compares two items. Only `compare` is required; the other hooks are optional."""

from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Unpack

import numpy as np

from rmo_async.budget import Cost, check_amount
from rmo_async.errors import InputError
from rmo_async.service import Service, ServiceOptions
from rmo_async.style import Style


class Query(NamedTuple):
    left: str
    """The item shown first."""
    right: str
    case: Any = None
    """One of `Oracle.cases(left, right)`, or None for a fresh draw."""
    seed: int = 0
    """64 bits hashed from the run's seed, the oracle, the pair and the draw's number."""
    attempt: int = 1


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


class RunContext(Protocol):
    """What an open oracle may ask of the run. Call it on the run's event loop."""

    @property
    def items(self) -> Sequence[str]: ...

    async def buy(
        self,
        service: Service,
        key: str,
        worst_case: Cost,
        send: Callable[[], Awaitable[tuple[str, Cost]]],
    ) -> str:
        """Get a text from the journal, or pay for it once, with `service`'s limits and retries.

        `service` must be among `Oracle.suppliers()`. `key` must cover all but its version that
        could change the text, such as which model writes it. `send` may raise faults.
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

    def load(self, oracle: "Oracle", key: str) -> str | None:
        """Read state that an oracle of this name saved, in this run or an earlier one."""

    def save(self, oracle: "Oracle", key: str, value: str) -> None:
        """Keep state in the journal. Durable on return."""

    def spawn(self, task: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Start a background task. It is cancelled after `Oracle.close`."""


class OracleOptions(ServiceOptions, total=False):
    """`Oracle`'s optional keywords, for subclasses that pass them on."""

    weight: float


class Oracle(Service):
    items: Sequence[str] = ()
    """The items that it can judge, if it knows them."""
    bulk: bool = False
    """True if `compare_many` answers any number of fresh draws at once."""
    prepares: bool = False
    """True if `prepare` must run before `key`, `known_verdict` and `worst_case` can answer."""

    def __init__(
        self, name: str, *, weight: float = 1.0, **options: Unpack[ServiceOptions]
    ) -> None:
        """`weight` is its share in a win rate. With 0 it only helps to predict the others."""
        super().__init__(name, **options)
        check_amount(f"{name}: weight", weight)
        self.weight = float(weight)

    async def compare(self, query: Query) -> float | Verdict:
        """Judge one query, or raise one of `rmo_async.faults`."""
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

    def fingerprint(self) -> str:
        """All about the oracle, besides its version, that could change a verdict."""
        return self.name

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
        """Buy what the query needs first, such as a live model's answer. See `prepares`."""

    async def open(self, context: RunContext) -> None:
        """Called once before the first query."""

    async def close(self) -> None:
        """Called once after the last query, however the run ended."""

    def compare_many(self, query: Query, draws: int) -> float:
        """The sum of `draws` scores, at once. See `bulk`."""
        raise NotImplementedError(f"{type(self).__name__} must define compare_many()")

    def compare_now(self, query: Query) -> float | Verdict:
        """`compare` with no event loop, for `simulate`. This default suits one that never waits."""
        call = self.compare(query)
        try:
            call.send(None)
        except StopIteration as finished:
            outcome: float | Verdict = finished.value
            return outcome
        except RuntimeError as error:
            if "event loop" not in str(error):
                raise
        call.close()
        raise InputError(f"Oracle {self.name!r} needs an event loop: use rank(), not simulate().")

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "weight": self.weight}
