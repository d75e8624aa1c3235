"""Checks that an oracle keeps the promises on which proofs, budgets and the journal rest."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice, pairwise, permutations
from statistics import median

from rmo_async.errors import InputError, RmoError
from rmo_async.oracles.faults import Fault, OracleDead
from rmo_async.oracles.function import Compare
from rmo_async.oracles.oracle import Oracle, Query
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.outcomes import checked_outcome, checked_verdict
from rmo_async.stats.seeds import nth_seed
from rmo_async.testing.context import MemoryContext
from rmo_async.testing.event_loop import Stopwatch, survives_cancellation

_ITEMS = 6
_BLOCKING_SECONDS = 0.02
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SECRET = re.compile(r'"([^"]*(?:api.?key|secret|password|authorization|token))": "[^"]', re.I)


class ContractError(AssertionError):
    """`problems` has a sentence for each broken rule, under the rule's name."""

    def __init__(self, oracle: str, problems: dict[str, str]) -> None:
        lines = "".join(f"\n- {rule}: {problem}" for rule, problem in problems.items())
        super().__init__(f"Oracle {oracle!r} breaks its contract:{lines}")
        self.problems = problems


async def check_oracle(
    oracle: Oracle | Compare,
    items: Sequence[str] = (),
    *,
    calls: int = 12,
    better: tuple[str, str] | None = None,
    timeout: float = 30.0,
) -> None:
    """Open `oracle`, make at most `calls` real calls, close it, and raise `ContractError`.

    `items` defaults to the oracle's own. `better` names a pair whose first item plainly wins, to
    check that scores point the right way. `timeout` is in seconds, for each call.
    """
    names = list(dict.fromkeys([*(better or ()), *(items or getattr(oracle, "items", ()))]))
    if len(names) < 2:
        raise InputError("check_oracle needs at least two items.")
    check = _Check(names[:_ITEMS], better, timeout)
    with check.rule("construction"):
        await check.run(Job.checked(check.items, oracle).oracles[0], calls)
    if check.problems:
        name = getattr(oracle, "name", getattr(oracle, "__name__", type(oracle).__name__))
        raise ContractError(name, check.problems)


def check_oracle_sync(
    oracle: Oracle | Compare,
    items: Sequence[str] = (),
    *,
    calls: int = 12,
    better: tuple[str, str] | None = None,
    timeout: float = 30.0,
) -> None:
    """`check_oracle`, for a test that is not async, or a notebook."""
    check = check_oracle(oracle, items, calls=calls, better=better, timeout=timeout)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, check).result()


class _Check:
    oracle: Oracle

    def __init__(self, items: list[str], better: tuple[str, str] | None, timeout: float) -> None:
        self.items, self.better, self.timeout = items, better, timeout
        self.problems: dict[str, str] = {}
        self.context = MemoryContext(items)
        self.scores: list[tuple[Query, float]] = []
        self.faults: list[Fault] = []
        self.pauses: list[float] = []
        self.cells: dict[str, Query] = {}

    def require(self, holds: object, rule: str, problem: str) -> None:
        if not holds:
            self.problems.setdefault(rule, problem)

    @contextmanager
    def rule(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            told = str(error) if isinstance(error, RmoError) else f"It raised {error!r}."
            self.require(False, name, told)

    async def run(self, oracle: Oracle, calls: int) -> None:
        self.oracle = oracle
        for hook in ("prepare", "open", "close"):
            is_async = inspect.iscoroutinefunction(getattr(oracle, hook))
            self.require(is_async, hook, f"Define it with `async def {hook}`.")
        if self.problems:
            return
        queries = []
        with self.rule("cases"):
            queries = self.queries(calls)
        with self.rule("settings"):
            self.check_settings()
        with self.rule("open"):
            await oracle.open(self.context)
        try:
            if "open" not in self.problems:
                await self.check_calls(queries)
        finally:
            with self.rule("close"):
                await oracle.close()
            for error in await self.context.stop():
                self.require(False, "spawn", f"A background task raised {error!r}.")

    def queries(self, count: int) -> list[Query]:
        """Both orders of each pair in turn, on two cases."""
        job = Job.checked(self.items, self.oracle)
        view, size = job.views[0], len(self.items)
        pairs = sorted(permutations(range(size), 2), key=lambda pair: (max(pair), min(pair)))
        cells = []
        for left, right in pairs:
            names = self.items[left], self.items[right]
            if not view.finite:
                mixed = "It must return a sequence for every pair, or None for every pair."
                self.require(self.oracle.cases(*names) is None, "cases", mixed)
                cells += [Query(*names)] * 2
                continue
            cases = list(islice(view.cases(left, right), 10_000))
            again = list(islice(self.oracle.cases(*names) or (), 10_000))
            self.require(cases == again, "cases", f"Two calls for {names} gave different cases.")
            self.require(len(set(cases)) == len(cases), "cases", f"A case of {names} is repeated.")
            for case in cases[:2]:
                hash(self.oracle.prompt(case))
                task = self.oracle.task(case)
                self.require(isinstance(task, str | None), "task", f"{task!r} is not text or None.")
                cells.append(Query(*names, case))
        self.require(cells, "cases", "No pair of the items has a case.")
        queries = [query._replace(seed=nth_seed(0, n)) for n, query in enumerate(cells[:count])]
        group = tuple(self.items[: self.oracle.answers_per_call])
        if len(group) > 2 and len(queries) > 2 and queries[2][:2] in permutations(group, 2):
            queries[2] = queries[2]._replace(left=group[0], right=group[1], shown=group)
        return queries

    def check_settings(self) -> None:
        if secret := _SECRET.search(json.dumps(self.oracle.settings())):
            self.require(False, "settings", f"{secret[1]!r} would be published in the report.")
        self.check_stable("fingerprint", self.oracle.fingerprint)

    def check_stable(self, rule: str, compute: Callable[[], str]) -> str:
        text = compute()
        self.require(isinstance(text, str), rule, f"It must return text, not {text!r:.80}.")
        self.require(
            text == compute() and not _ADDRESS.search(text),
            rule,
            f"{text!r:.80} would change by the next run, which would pay for everything again.",
        )
        return text

    async def check_calls(self, queries: list[Query]) -> None:
        for query in queries:
            with self.rule("compare"):
                try:
                    async with asyncio.timeout(self.timeout) as limit:
                        await self.check_call(
                            query, cancel=len(queries) > 4 and query is queries[-1]
                        )
                except Fault as fault:
                    self.faults.append(fault)
                    if isinstance(fault, OracleDead):
                        break
                except TimeoutError:
                    if not limit.expired():
                        raise
                    self.require(False, "compare", f"{query} took over {self.timeout:g} s.")
                    break
        if self.faults and not self.scores:
            self.require(False, "compare", f"No call gave a verdict. Last: {self.faults[-1]!r}.")
        if len(self.pauses) > 2:
            # The median, because a first call may fairly load a library.
            self.require(
                median(self.pauses) < _BLOCKING_SECONDS,
                "blocking",
                f"compare() holds the event loop for {1000 * median(self.pauses):.0f} ms, so no "
                "other call can run. Await the slow part, or run it in a thread.",
            )
        for service, worst, cost in self.context.purchases:
            listed = service in self.oracle.suppliers()
            self.require(listed, "suppliers", f"It buys from {service.name!r}, which is unlisted.")
            self.check_cost(worst.usd, cost.usd)
        self.check_direction()

    async def check_call(self, query: Query, *, cancel: bool) -> None:
        oracle = self.oracle
        if oracle.prepares:
            for left, right in pairwise(query.items):
                await oracle.prepare(Query(left, right, query.case, query.seed))
        if not query.shown and (known := oracle.known_verdict(query)):
            self.keep(query, known)
            return
        with self.rule("key"):
            self.check_key(query._replace(shown=()))
        with self.rule("lengths"):
            lengths = oracle.lengths(query._replace(shown=()))
            self.require(lengths is None or len(lengths) == 2, "lengths", "Return two, or None.")
        worst = oracle.worst_case(query).usd
        self.require(
            worst is not None or oracle.price is None,
            "worst_case",
            "It has a price but no worst case in dollars, so a budget could reserve nothing.",
        )
        if cancel:
            self.require(
                not await survives_cancellation(oracle.compare(query)),
                "cancellation",
                "compare() goes on when cancelled, so no timeout can end it. Catch Exception, "
                "not BaseException or CancelledError.",
            )
        elif oracle.bulk and query.case is None and len(self.scores) == 1:
            with self.rule("compare_many"):
                checked_verdict(oracle, query, oracle.compare_many(query, 100), 100)
            self.keep(query, await oracle.compare(query))
        else:
            call = Stopwatch(oracle.compare(query))
            outcome = await call
            self.pauses.append(call.longest_step)
            self.check_cost(worst, self.keep(query, outcome))

    def keep(self, query: Query, outcome: object) -> float | None:
        with self.rule("score"):
            checked = checked_outcome([self.oracle], query, outcome)
            score = checked.scores[0]
            self.require(score is not None, "score", "Its Ordering has no values under its name.")
            self.scores.append((query, score or 0.0))
            return checked.cost.usd
        return None

    def check_key(self, query: Query) -> None:
        key = self.check_stable("key", lambda: self.oracle.key(query))
        retried = self.oracle.key(query._replace(attempt=2))
        self.require(key == retried, "key", "It depends on the attempt.")
        cell = Query(*query[:3])
        other = self.cells.setdefault(key, cell)
        # Cells with equal texts may rightly share a key.
        lengths = self.oracle.lengths(cell)
        swapped = other == Query(cell.right, cell.left, cell.case)
        self.require(
            other == cell or (lengths and lengths == self.oracle.lengths(other) and not swapped),
            "key",
            f"It is the same for {other[:3]} and {cell[:3]}, so one's verdict would be taken "
            "for the other's.",
        )

    def check_cost(self, worst: float | None, usd: float | None) -> None:
        self.require(
            not usd or usd <= (worst or 0) * (1 + 1e-9),
            "worst_case",
            f"A call cost ${usd}, but its worst case was {worst}, so a budget could be passed. "
            "Set usd_per_call, or define worst_case().",
        )

    def check_direction(self) -> None:
        for pair in permutations(self.better, 2) if self.better else ():
            scores = [score for query, score in self.scores if query[:2] == pair]
            if scores and self.better:
                mean = sum(scores) / len(scores)
                self.require(
                    mean > 0.5 if pair == tuple(self.better) else mean < 0.5,
                    "direction",
                    f"{self.better[0]!r} is better, but with {pair[0]!r} on the left the mean "
                    f"score is {mean:g}. 1 means that the left item wins.",
                )
