"""An oracle for a reward model or a metric: it scores each answer once, and compares scores."""

import asyncio
import inspect
import math
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from dataclasses import replace
from typing import Any, Self, TypeAlias, Unpack

import anyio

from rmo_adapters.grading import Grade, GradingOracle
from rmo_async import Cost, Dataset, InputError, NoVerdict, OracleDead, TryAgain, Unavailable
from rmo_async.data import Answer, Prompt, Turns
from rmo_async.plugins import (
    MAX_CONCURRENCY,
    BadVerdict,
    Fault,
    OracleOptions,
    RunContext,
    Service,
    ServiceOptions,
    check_amount,
)

_LINGER_SECONDS = 0.01
"""A batch that is not full is scored once nothing has joined it for this long."""


class Exchange(tuple[str, str]):
    """(prompt, answer). In a conversation, each side's turns are joined by blank lines."""

    messages: list[dict[str, Any]]
    """The same turn by turn, as a chat template takes it."""
    reference: str | None

    @classmethod
    def of(cls, prompt: Prompt, answer: Turns) -> Self:
        if isinstance(answer, Answer) and answer.context:
            contexts = filter(None, (prompt.context, answer.context))
            prompt = replace(prompt, context="\n\n".join(contexts))
        asked = *(one.spelled_out for one in prompt.preamble), *prompt.turns
        exchange = cls(("\n\n".join(asked), "\n\n".join(answer)))
        exchange.reference = "\n\n".join(prompt.reference) if prompt.reference else None
        exchange.messages = [one.to_json() for one in prompt.chat(answer)]
        return exchange


ScoreList: TypeAlias = Iterable[float | None]
ScoreFunction: TypeAlias = Callable[[list[Exchange]], ScoreList | Awaitable[ScoreList]]
_Waiting: TypeAlias = tuple[Exchange, asyncio.Future[float | Exception]]


class _ScoringService(Service):
    def __init__(self, name: str, score: ScoreFunction, **options: Unpack[ServiceOptions]) -> None:
        super().__init__(name, **options)
        self.price_is_a_guess = False  # A score reports no cost.
        self._score = score

    def identity(self) -> dict[str, object]:
        return {"code": self._score}


class Scorer(GradingOracle):
    def __init__(
        self,
        name: str,
        data: Dataset,
        score: ScoreFunction,
        *,
        batch_size: int = 32,
        scale: float | None = None,
        tasks: Collection[str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """`score(batch)`, sync or async, returns a number for each (prompt, answer), or None.

        The higher score wins; with `scale`, the verdict is sigmoid(difference / scale). For
        prices, budgets and rate limits, a call is one answer scored: comparisons are free.
        `concurrency` (1 by default) and `timeout` are about batches.
        """
        weight = options.pop("weight", 1.0)
        options.pop("repeatable", None)
        workers = options.pop("concurrency", 1)
        check_amount(f"{name}: concurrency", workers or 0, positive=True, whole=True)
        check_amount(f"{name}: batch_size", batch_size or 0, positive=True, whole=True)
        check_amount(f"{name}: scale", scale, positive=True)
        if not callable(score):
            raise InputError(f"Oracle {name!r} needs a function from a batch to its scores.")
        # Room for one more batch, which fills while the others are being scored.
        answers_at_once = min(MAX_CONCURRENCY, int(batch_size * (workers + 1)))
        paid_for: Any = {**options, "concurrency": answers_at_once}
        grader = _ScoringService(f"{name} (scores)", score, **paid_for)
        super().__init__(name, data, grader, tasks=tasks, weight=weight, scale=scale)
        # Time spent waiting for a batch to leave is no part of `timeout`.
        grader.timeout = None
        self.batch_size, self._score, self._workers = int(batch_size), score, int(workers)

    def fingerprint(self) -> str:
        return repr((self.name, self.scale))

    def settings(self) -> dict[str, object]:
        own = {"batch_size": self.batch_size, "scale": self.scale, "price": self.grader.price}
        return super().settings() | own

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        self._waiting, self._filling = asyncio.Queue[_Waiting](), anyio.Lock()
        for _ in range(self._workers):
            context.spawn(self._work)

    async def _buy_grade(self, key: str, model: str, prompt_id: str, context: RunContext) -> Grade:
        prompt, answer = self.data.prompts[prompt_id], self.answer(model, prompt_id)
        price = Cost(self.grader.usd_per_call)

        async def send() -> tuple[str, Cost]:
            scored = asyncio.Future[float | Exception]()
            self._waiting.put_nowait((Exchange.of(prompt, answer), scored))
            if isinstance(outcome := await scored, Exception):
                raise outcome
            return repr(outcome), price

        stored = await context.buy(self.grader, f"{self.grader.name} {key}", price, send)
        return Grade(float(stored))

    async def _work(self) -> None:
        """Score one batch after another. A future that is already done has been cancelled."""
        while True:
            batch = [(one, scored) for one, scored in await self._fill() if not scored.done()]
            outcomes = await self._score_batch([one for one, _ in batch]) if batch else ()
            for (_, scored), outcome in zip(batch, outcomes, strict=True):
                if not scored.done():
                    scored.set_result(outcome)

    async def _fill(self) -> list[_Waiting]:
        async with self._filling:
            batch = [await self._waiting.get()]
            while len(batch) < self.batch_size:
                if self._waiting.empty():
                    await anyio.sleep(_LINGER_SECONDS)
                if self._waiting.empty():
                    break
                batch.append(self._waiting.get_nowait())
            return batch

    async def _score_batch(self, batch: list[Exchange]) -> Sequence[float | Exception]:
        size = len(batch)
        try:
            with anyio.move_on_after(self.timeout):
                scores = await anyio.to_thread.run_sync(self._call, batch, abandon_on_cancel=True)
                return self._checked(await scores if inspect.isawaitable(scores) else scores, size)
            raise TryAgain(f"A batch took over {self.timeout:g} s.")
        except Fault as fault:
            return [_share_of(fault, size) for _ in range(size)]
        except Exception as error:
            return [error] * size

    def _call(self, batch: list[Exchange]) -> ScoreList | Awaitable[ScoreList]:
        scores = self._score(batch)
        # A generator does its work as it is read, and that must not be on the event loop.
        return list(scores) if isinstance(scores, Iterator) else scores

    def _checked(self, scores: ScoreList, size: int) -> list[float | Exception]:
        try:
            given = [] if isinstance(scores, Mapping | Set) else list(scores)
        except TypeError:
            given = []
        if len(given) != size:
            raise BadVerdict(
                f"Oracle {self.name!r} must return one score for each of the {size} answers in "
                f"a batch, not {scores!r:.80}."
            )
        return [self._number(score) for score in given]

    def _number(self, score: Any) -> float | Exception:
        if score is None:
            return NoVerdict("An answer got no score.")
        try:
            if math.isfinite(score):
                return float(score)
        except (TypeError, ValueError):
            pass
        return BadVerdict(f"Oracle {self.name!r} scored an answer {score!r:.80}, not a number.")


def _share_of(fault: Fault, size: int) -> Fault:
    """A batch's fault, as one answer's."""
    usd, input_tokens, output_tokens = fault.cost
    cost = Cost(usd and usd / size, input_tokens // size, output_tokens // size)
    if isinstance(fault, TryAgain):
        kind = Unavailable if isinstance(fault, Unavailable) else TryAgain
        return kind(str(fault), cost=cost, after=fault.after)
    if isinstance(fault, NoVerdict):
        return NoVerdict(str(fault), cost=cost, final=fault.final)
    return OracleDead(str(fault), cost=cost)
