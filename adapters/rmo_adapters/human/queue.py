"""An oracle whose verdicts come from people."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar, Unpack, get_args

import anyio
from anyio.lowlevel import checkpoint

from rmo_adapters.human.address import Address
from rmo_adapters.human.leases import OpenTask, Rules
from rmo_adapters.human.links import ORGANISER, print_links
from rmo_adapters.human.task import Choice, Receipt, Task, task_of
from rmo_adapters.human.voting import Voting
from rmo_async import Cost, Dataset, InputError, Query, Verdict
from rmo_async.data import AnswerOracle, Prompt, Turns
from rmo_async.plugins import (
    Ballot,
    JournalError,
    OracleOptions,
    RunContext,
    Voter,
    check_amount,
    digest,
    suggest,
)

if TYPE_CHECKING:
    from rmo_adapters.human.app import VotingPage

MAX_ANNOTATORS = 1_000
MAX_NAME_CHARACTERS = 100
MAX_REASON_CHARACTERS = 10_000
# With several votes on each task, one person can get this far ahead of the others.
OPEN_TASKS = 10_000

T = TypeVar("T")


class HumanQueue(AnswerOracle):
    """`take`, `vote`, `renew` and `leave` can be awaited on any thread's event loop."""

    by_people = True
    takes_images = True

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
        undo_seconds: float = 10.0,
        votes_per_task: int = 1,
        max_skips: int = 3,
        exclude: Iterable[str] = (),
        tasks: Collection[str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """With no `data`, people see the items themselves, and every vote is a fresh draw.

        `annotators`, as names or a number, get a link each to a page that is served during the
        run. The links are printed to standard error, or passed to `on_links`. A task returns to
        the others after `lease_seconds` with no sign of its holder. Its verdict is the mean
        of `votes_per_task` people's votes, each at `usd_per_call`. It gets no more once `max_skips`
        people have skipped it. The votes of those in `exclude` don't count.
        """
        self._named = _checked_annotators(name, annotators)
        excluded = _checked_annotators(name, exclude)
        self.annotators = [one for one in self._named if one not in excluded]
        options.setdefault("concurrency", OPEN_TASKS)
        if not isinstance(data, Dataset | None):
            raise InputError(
                f"{name}: data must be a Dataset. Leave it out to show the items themselves, or "
                "use Dataset.from_texts(texts) for one vote on each ordered pair."
            )
        super().__init__(name, data or Dataset.from_texts(()), tasks=tasks, **options)
        check_amount(f"{name}: lease_seconds", lease_seconds or 0, positive=True)
        check_amount(f"{name}: max_skips", max_skips or 0, positive=True, whole=True)
        check_amount(f"{name}: undo_seconds", undo_seconds)
        check_amount(f"{name}: votes_per_task", votes_per_task or 0, positive=True, whole=True)
        if self._named and (len(self._named) < votes_per_task or not self.annotators):
            raise InputError(
                f"{name}: votes_per_task is {votes_per_task}, but only {len(self.annotators)} of "
                "the annotators can vote."
            )
        self.question = question
        self.rules = Rules(
            frozenset(self.annotators),
            frozenset(excluded),
            int(min(votes_per_task, len(self.annotators) or votes_per_task)),
            max_skips,
            lease_seconds,
            undo_seconds,
        )
        self.address = Address(host, port, public_url)
        self.address.check(name)
        self.organiser_link: str | None = None
        """To a page that shows who has voted. It is set before `on_links` is called."""
        self._roster = self._named
        self._no_prompts = data is None
        """Then an item's name is the text that people see."""
        self._on_links = on_links
        self._run: tuple[Voting, asyncio.AbstractEventLoop] | None = None
        self._page: VotingPage | None = None
        self._finished = False

    async def take(self, annotator: str, *, timeout: float | None = None) -> Task | None:
        """Lease a task, or get the one that they hold. None when the run ends, or on timeout."""

        async def take(voting: Voting) -> Task | None:
            with anyio.move_on_after(timeout):
                if task := await voting.take(annotator):
                    return task_of(task.id, self.question, *self.shown(task.query))
            return None

        _check_name(self.name, annotator)
        with anyio.move_on_after(timeout):
            await self._started()
        return await self._in_the_run(annotator, take, None) if self._run else None

    async def vote(
        self, annotator: str, task_id: str, choice: Choice, *, reason: str | None = None
    ) -> Receipt:
        """A vote is in the journal when this returns "counted". It is safe to send again."""
        if choice not in get_args(Choice):
            raise InputError(f"Unknown choice {choice!r}. {suggest(str(choice), get_args(Choice))}")
        if len(reason or "") > MAX_REASON_CHARACTERS:
            raise InputError(f"A reason is limited to {MAX_REASON_CHARACTERS:,} characters.")
        refused: Receipt = "refused"
        return await self._in_the_run(
            annotator, lambda voting: voting.choose(annotator, task_id, choice, reason), refused
        )

    async def renew(self, annotator: str, task_id: str) -> bool:
        """Start the lease afresh. False if the task is no longer theirs."""
        return await self._in_the_run(
            annotator, lambda voting: voting.keep(annotator, task_id, renew=True), False
        )

    async def leave(self, annotator: str) -> None:
        """Return their task now, so that nobody waits for its lease to end."""
        await self._in_the_run(annotator, lambda voting: voting.leave(annotator), None)

    @property
    def ended(self) -> bool:
        """True once the run is over, which tells `take`'s None from a timeout."""
        return self._run[0].ended.is_set() if self._run else self._finished

    @property
    def price(self) -> float | None:
        """Of a task, with all its votes."""
        return self.usd_per_call and self.usd_per_call * self.rules.votes_per_task

    def worst_case(self, query: Query) -> Cost:
        if not (self.usd_per_call and self._run) or self.ended:
            return Cost(self.price)
        return Cost(self.usd_per_call * self._run[0].log.votes_to_pay(self._task_id(query)))

    def _task_id(self, query: Query) -> str:
        draw = query.seed if self._no_prompts else False
        return digest((self.version, self.fingerprint(), self.key(query), draw), 16).hex()

    def dearest_call(self, items: Sequence[str]) -> float | None:
        return self.price

    def shown(self, query: Query) -> tuple[Prompt, Turns, Turns]:
        """The prompt, the left answer and the right answer."""
        prompt = Prompt("", ()) if self._no_prompts else self.data.prompts[query.case]
        left, right = self.answers(query)
        return prompt, left, right

    async def compare(self, query: Query) -> Verdict:
        assert self._run
        key, mirrored = map(self.key, (query, query._replace(left=query.right, right=query.left)))
        pair = digest((self.version, self.fingerprint(), min(key, mirrored)), 16).hex()
        return await self._run[0].ask(OpenTask(self._task_id(query), query, pair, key > mirrored))

    def recount(self, query: Query, ballots: Sequence[Ballot]) -> Sequence[Ballot]:
        if self._run:
            return self._run[0].recount(self._task_id(query), ballots)
        return [one for one in ballots if one.voter not in self.rules.excluded]

    def voters(self) -> dict[str, Voter]:
        voted = self._run[0].log.voters() if self._run else {}
        return {name: Voter(excluded=name in self.rules.excluded) for name in self._roster} | voted

    def cases(self, left: str, right: str) -> Sequence[str] | None:  # type: ignore[override]
        return None if self._no_prompts else super().cases(left, right)

    def answer(self, model: str, prompt_id: str) -> Turns:
        return (model,) if self._no_prompts else super().answer(model, prompt_id)

    def task(self, case: str) -> str | None:
        return None if self._no_prompts else super().task(case)

    def key(self, query: Query) -> str:
        return repr(query[:2]) if self._no_prompts else super().key(query)

    def contents(self, items: Sequence[str]) -> object:
        """An exclusion changes stored verdicts, so it makes a new job."""
        table, excluded = super().contents(items), sorted(self.rules.excluded)
        return (table, excluded) if excluded else table

    def fingerprint(self) -> str:
        return repr((self.name, self.question))

    def settings(self) -> dict[str, object]:
        return {
            **super().settings(),
            "question": self.question,
            "annotators": len(self.annotators),
            "votes_per_task": self.rules.votes_per_task,
            "excluded": len(self.rules.excluded) or None,
            "lease_seconds": self.rules.lease_seconds,
            "max_skips": self.rules.max_skips,
        }

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        voting = Voting(self, context, self.rules)
        self._run = voting, asyncio.get_running_loop()
        try:
            known = {*self._named, *voting.log.votes}
            if unknown := self.rules.excluded - known:
                name = min(unknown)
                raise InputError(
                    f"{self.name}: cannot exclude {name!r}, who is no annotator and has no vote. "
                    f"{suggest(name, known)}"
                )
            # Outputs number the voters in this order, so it is kept from run to run.
            earlier = json.loads(context.load(self, "voters") or "[]")
            self._roster = list(dict.fromkeys([*earlier, *self._named, *voting.log.votes]))
            context.save(self, "voters", json.dumps(self._roster))
            if self.annotators:
                self._serve(context, voting)
        except BaseException:
            await self.close()
            raise

    def _serve(self, context: RunContext, voting: Voting) -> None:
        from rmo_adapters.human.app import VotingPage

        self._page = VotingPage(self, context, voting)
        context.spawn(self._page.serve)
        links = dict(self._page.links)
        self.organiser_link = links.pop(ORGANISER)
        if self._on_links:
            self._on_links(links)
        else:
            print_links(self.name, links, self.organiser_link)

    async def close(self) -> None:
        if self._run:
            self._run[0].end()
        page, self._page = self._page, None
        if page:
            await page.stop()
        if self._run:
            self._run[0].log.pay_for_open_tasks()
        await super().close()

    def finished(self) -> None:
        self._finished = True

    async def _started(self) -> None:
        # Polled, since an event would tie the caller to the run's thread.
        while not (self._run or self._finished):
            await anyio.sleep(0.02)

    async def _in_the_run(
        self, annotator: str, act: Callable[[Voting], Awaitable[T]], if_ended: T
    ) -> T:
        _check_name(self.name, annotator)
        await self._started()
        # Without this, a caller's loop that always finds a task would never let the run go on.
        await checkpoint()
        if not self._run:
            return if_ended
        voting, loop = self._run

        async def on_the_runs_loop() -> T:
            try:
                return if_ended if self.ended else await act(voting)
            except JournalError as error:
                voting.fail(error)
                raise

        if self.ended or loop is asyncio.get_running_loop():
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
