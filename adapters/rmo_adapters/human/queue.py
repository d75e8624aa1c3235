"""An oracle whose verdicts come from people."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar, Unpack, get_args

import anyio
from anyio.lowlevel import checkpoint

from rmo_adapters.human.address import Address
from rmo_adapters.human.desk import Desk
from rmo_adapters.human.links import print_links
from rmo_adapters.human.task import Choice, Outcome, Task
from rmo_async.budget import check_amount
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.dataset import Dataset, Prompt, Turns
from rmo_async.errors import InputError, suggest
from rmo_async.oracle import OracleOptions, Query, RunContext, Verdict
from rmo_async.seeds import digest

if TYPE_CHECKING:
    from rmo_adapters.human.server import PageServer

MAX_ANNOTATORS = 1_000
MAX_NAME_CHARACTERS = 100
MAX_REASON_CHARACTERS = 10_000

T = TypeVar("T")


class HumanQueue(AnswerOracle):
    """`take`, `vote`, `renew` and `leave` can be awaited on any thread's event loop."""

    by_people = True

    def __init__(
        self,
        name: str,
        data: Dataset | None = None,
        *,
        question: str = "Which is better?",
        annotators: int | Iterable[str] = (),
        host: str = "127.0.0.1",
        port: int | None = None,
        public_url: str | None = None,
        on_links: Callable[[Mapping[str, str]], object] | None = None,
        lease_seconds: float = 180.0,
        max_skips: int = 3,
        tasks: Collection[str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """With no `data`, people see the items themselves, and every vote is a fresh draw.

        `annotators`, as names or a number, get a link each to a page that is served during the
        run. The links are printed to standard error, or passed to `on_links`. A task returns to
        the others after `lease_seconds` with no sign of its holder. It has no verdict once
        `max_skips` annotators have skipped it, or all who are present.
        """
        self.annotators = _checked_annotators(name, annotators)
        options.setdefault("concurrency", max(64, 2 * len(self.annotators)))
        if not isinstance(data, Dataset | None):
            raise InputError(
                f"{name}: data must be a Dataset. Leave it out to show the items themselves, or "
                "use Dataset.from_texts(texts) for one vote on each ordered pair."
            )
        super().__init__(name, data or Dataset.from_texts(()), tasks=tasks, **options)
        check_amount(f"{name}: lease_seconds", lease_seconds or 0, positive=True)
        check_amount(f"{name}: max_skips", max_skips or 0, positive=True, whole=True)
        self.question = question
        self.lease_seconds = lease_seconds
        self.max_skips = max_skips
        self.address = Address(host, port, public_url)
        self.address.check(name)
        self._plain = data is None
        self._on_links = on_links or partial(print_links, name)
        self._run: tuple[Desk, asyncio.AbstractEventLoop] | None = None
        self._server: PageServer | None = None

    async def take(self, annotator: str, *, timeout: float | None = None) -> Task | None:
        """Lease a task, or get the one that they hold. None when the run ends, or on timeout."""

        async def take(desk: Desk) -> Task | None:
            with anyio.move_on_after(timeout):
                return await desk.board.take(annotator)
            return None

        _check_name(self.name, annotator)
        with anyio.move_on_after(timeout):
            await self._opened()
        return await self._at_desk(annotator, take, None) if self._run else None

    async def vote(
        self, annotator: str, task_id: str, choice: Choice, *, reason: str | None = None
    ) -> Outcome:
        """A vote is in the journal when this returns "counted". It is safe to send again."""
        if choice not in get_args(Choice):
            raise InputError(f"Unknown choice {choice!r}. {suggest(str(choice), get_args(Choice))}")
        if len(reason or "") > MAX_REASON_CHARACTERS:
            raise InputError(f"A reason is limited to {MAX_REASON_CHARACTERS:,} characters.")
        refused: Outcome = "refused"
        return await self._at_desk(
            annotator, lambda desk: desk.vote(annotator, task_id, choice, reason), refused
        )

    async def renew(self, annotator: str, task_id: str) -> bool:
        """Start the lease afresh. False if the task is no longer theirs."""
        return await self._at_desk(
            annotator, lambda desk: desk.keep(annotator, task_id, renew=True), False
        )

    async def leave(self, annotator: str) -> None:
        """Return their task now, so that nobody waits for its lease to end."""

        async def leave(desk: Desk) -> None:
            desk.leave(annotator)

        await self._at_desk(annotator, leave, None)

    @property
    def ended(self) -> bool:
        """True once the run is over, which tells `take`'s None from a timeout."""
        return self._run is not None and self._run[0].board.closed

    async def compare(self, query: Query) -> Verdict:
        desk, _ = await self._opened()
        prompt = Prompt("", ()) if self._plain else self.data.prompts[query.case]
        cell = self.version, self.fingerprint(), self.key(query), self._plain and query.seed
        task_id = digest(cell, 16).hex()
        texts = prompt.turns, *self.answers(query), prompt.reference or ()
        return await desk.ask(Task(task_id, self.question, *texts), query)

    def cases(self, left: str, right: str) -> Sequence[str] | None:  # type: ignore[override]
        return None if self._plain else super().cases(left, right)

    def answer(self, model: str, prompt_id: str) -> Turns:
        return (model,) if self._plain else super().answer(model, prompt_id)

    def task(self, case: str) -> str | None:
        return None if self._plain else super().task(case)

    def key(self, query: Query) -> str:
        return repr(query[:2]) if self._plain else super().key(query)

    def fingerprint(self) -> str:
        return repr((self.name, self.question))

    def settings(self) -> dict[str, object]:
        return {
            **super().settings(),
            "question": self.question,
            "annotators": len(self.annotators),
            "lease_seconds": self.lease_seconds,
            "max_skips": self.max_skips,
        }

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        desk = Desk(self, context, self.lease_seconds, self.max_skips)
        self._run = desk, asyncio.get_running_loop()
        if not self.annotators:
            return
        from rmo_adapters.human.server import PageServer

        try:
            self._server = PageServer(self, context, desk, self.annotators, self.address)
            context.spawn(self._server.serve)
            self._on_links(self._server.links)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        if self._run:
            self._run[0].board.close()
        server, self._server = self._server, None
        if server:
            await server.stop()
        await super().close()

    async def _opened(self) -> tuple[Desk, asyncio.AbstractEventLoop]:
        # Polled, since an event would tie the caller to the run's thread.
        while self._run is None:
            await anyio.sleep(0.02)
        return self._run

    async def _at_desk(self, annotator: str, act: Callable[[Desk], Awaitable[T]], if_ended: T) -> T:
        _check_name(self.name, annotator)
        desk, loop = await self._opened()
        # Or a loop that never has to wait for a task would starve the run and the others.
        await checkpoint()

        async def on_the_runs_loop() -> T:
            return if_ended if desk.board.closed else await act(desk)

        if desk.board.closed or loop is asyncio.get_running_loop():
            return await on_the_runs_loop()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_the_runs_loop(), loop))


def _checked_annotators(oracle: str, annotators: int | Iterable[str]) -> list[str]:
    if isinstance(annotators, int):
        check_amount(f"{oracle}: annotators", annotators, whole=True)
        names = [f"annotator-{n + 1}" for n in range(min(annotators, MAX_ANNOTATORS + 1))]
    else:
        names = [annotators] if isinstance(annotators, str) else list(annotators)
    if len(names) > MAX_ANNOTATORS:
        raise InputError(f"{oracle}: the page is limited to {MAX_ANNOTATORS:,} annotators.")
    for name, count in Counter(names).items():
        _check_name(oracle, name)
        if count > 1:
            raise InputError(f"{oracle}: {count} annotators are named {name!r}.")
    return names


def _check_name(oracle: str, name: str) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_CHARACTERS):
        raise InputError(
            f"{oracle}: an annotator's name must be 1 to {MAX_NAME_CHARACTERS} printable "
            f"characters, not {name!r:.120}."
        )
