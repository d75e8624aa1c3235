"""Finds the journal's verdicts on a job's cells, whichever job bought them.

Only a key can tell whether a verdict is still valid. A result also names the cell that it was
bought for, which says where to look, so the work follows the verdicts and not the pairs of items.
If some are then left over, as when a model is renamed, a small table is searched whole.
"""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from itertools import chain, count, permutations
from typing import NamedTuple, cast

from anyio.lowlevel import checkpoint

from rmo_async.journal.format import Row
from rmo_async.journal.store import Journal, Result
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.oracle import Query, RunContext, Verdict
from rmo_async.oracles.service import Service
from rmo_async.protocol import CellId, Reply, Request
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import (
    Queries,
    VerdictKeys,
    prompt_name,
    still_counts,
    text_key,
)
from rmo_async.scheduler.votes import ReplyBuilder

_MOST_CELLS_SEARCHED = 250_000
# Calls in flight leave gaps among a pair's fresh draws, but none this long.
_LONGEST_GAP = 256


class StoredVerdict(NamedTuple):
    request: Request
    query: Query
    answer: Result | Verdict


class _Recall:
    """A context whose `buy` only reads the journal."""

    def __init__(self, stored: "StoredVerdicts", last_result: int) -> None:
        self.items = stored.job.items
        self._stored, self._last_result = stored, last_result

    async def buy(self, service: Service, key: str, *_: object) -> str:
        journal = self._stored.journal
        text = journal.latest(text_key(service, key), self._last_result)
        if not text:
            raise NoVerdict("It is not in the journal.")
        if text.total is None:
            self._stored.failed_texts += 1
            raise NoVerdict("It failed.")
        self._stored.on_text(service, text)
        return journal.text(text)


class StoredVerdicts:
    def __init__(self, job: Job, journal: Journal, keys: Mapping[str, VerdictKeys]) -> None:
        self.job, self.journal = job, journal
        self.on_text: Callable[[Service, Result], object] = lambda service, text: None
        self.on_unread: Callable[[Request, Query, bytes], object] = lambda *cell: None
        """Called for a cell whose reply was collected from a batch, to read it."""
        self.failed_texts = 0
        self._keys = keys
        self._queries = Queries(job)
        self._places = {item: place for place, item in enumerate(job.items)}

    async def up_to(self, last_result: int) -> list[StoredVerdict]:
        """What the journal held after that result: cells, and each pair's first fresh draws."""
        if not last_result:
            return []
        rows = self._rows("id <= ?", last_result)
        found = [one async for one in self._cells(rows, last_result, with_known=True)]
        for request in self._pairs(rows):
            found += [one async for one in self._draws(request, 0, last_result, gap=0)]
        return found

    async def late(
        self,
        given: Mapping[CellId, int],
        is_given: Callable[[int], bool],
        after: int,
    ) -> list[StoredVerdict]:
        """The results beyond those `given`, which counts them as `MethodStepper.given` does."""
        self.journal.commit()
        # Nearly all are given, so only the others are read whole.
        results = self.journal.rows("SELECT id FROM results")
        others = [result for (result,) in results if not is_given(result)]
        rows = self._rows("id IN (SELECT value FROM json_each(?))", json.dumps(others))
        later = [row for row in rows if row[0] > after] + self.journal.rows(
            "SELECT NULL, key, service, 1, left_item, right_item, prompt FROM submissions "
            "WHERE reply IS NOT NULL AND left_item IS NOT NULL"
        )
        everything = 2**62
        found = [
            one async for one in self._cells(later, everything) if one.request.cell not in given
        ]
        for request in self._pairs(rows):
            first = given.get(request.cell, 0)
            found += [one async for one in self._draws(request, first, everything, _LONGEST_GAP)]
        return [one for one in found if isinstance(one.answer, Result)]

    async def recall_answers(self) -> None:
        """Find each live model's stored answers, judged or not, for `on_text`."""
        job = self.job
        for left in (self._places[one.name] for one in job.suppliers if one.name in self._places):
            right = 0 if left else 1
            for oracle, view in enumerate(job.views):
                for position in range(len(view.cases(left, right)) if view.finite else 0):
                    request = Request(oracle, left, right, position)
                    await self._recall(request, self._query(request), self.journal.last_result)

    def _rows(self, condition: str, *values: object) -> list[Row]:
        suppliers = {one.name for one in self.job.suppliers}
        rows = self.journal.rows(
            "SELECT id, key, service, total IS NOT NULL, left_item, right_item, prompt "
            f"FROM results WHERE {condition} ORDER BY id",
            *values,
        )
        return [row for row in rows if row[2] not in suppliers]

    def _named(self, rows: Sequence[Row], *, finite: bool) -> dict[Request, set[str | None]]:
        """The prompts that the rows name, for each of this job's oracles and ordered pairs."""
        views, places = self.job.views, self._places
        oracles = {view.name: index for index, view in enumerate(views) if view.finite == finite}
        named: defaultdict[Request, set[str | None]] = defaultdict(set)
        for _, _, service, _, left, right, prompt in rows:
            if service in oracles and left in places and right in places:
                named[Request(oracles[service], places[left], places[right])].add(prompt)
        return named

    def _pairs(self, rows: Sequence[Row]) -> list[Request]:
        return sorted(self._named(rows, finite=False))

    async def _cells(
        self, rows: Sequence[Row], last_result: int, *, with_known: bool = False
    ) -> AsyncIterator[StoredVerdict]:
        job, journal = self.job, self.journal
        unlimited = {view.name for view in job.views if not view.finite}
        keys = (
            key for _, key, service, verdict, *_ in rows if verdict and service not in unlimited
        )
        unplaced = {bytes.fromhex(key) if isinstance(key, str) else key for key in keys}
        # One that only pays for what it prepares, as a scorer does, has no rows to go by.
        services = {row[2] for row in rows}
        unnamed = [with_known and one.prepares and one.name not in services for one in job.oracles]
        every = self._every_cell(lambda oracle: bool(unplaced) or unnamed[oracle])
        seen: set[Request] = set()
        for number, request in enumerate(chain(self._named_cells(rows), every)):
            if number % 1024 == 1023:
                await checkpoint()
            if request in seen:
                continue
            query = self._query(request)
            oracle, failed_texts = job.oracles[request.oracle], self.failed_texts
            if not await self._recall(request, query, last_result):
                # A live model's failure to answer is its cells' failure.
                failure = journal.latest(self._keys[oracle.name].unprepared(query), last_result)
                if failure and self.failed_texts > failed_texts:
                    seen.add(request)
                    yield StoredVerdict(request, query, failure)
                continue
            answer: Result | Verdict | None = oracle.known_verdict(query)
            if answer is None:
                unplaced.discard(key := self._keys[oracle.name].of(query))
                if (submission := journal.submissions.get(key.hex())) and submission.collected:
                    self.on_unread(request, query, key)
                answer = journal.latest(key, last_result)
                if answer and not still_counts(oracle, journal, answer):
                    continue
            elif not (with_known and oracle.prepares):
                continue
            if answer:
                seen.add(request)
                yield StoredVerdict(request, query, answer)

    def _named_cells(self, rows: Sequence[Row]) -> Iterator[Request]:
        cases: Sequence[Hashable] = ()
        indexed, by_prompt = -1, defaultdict[str | None, list[int]](list)
        for pair, prompts in sorted(self._named(rows, finite=True).items()):
            these = self.job.views[pair.oracle].cases(pair.left, pair.right)
            # Most pairs share one list of cases.
            if these is not cases or pair.oracle != indexed:
                cases, indexed = these, pair.oracle
                by_prompt.clear()
                for position, case in enumerate(cases):
                    by_prompt[prompt_name(self.job.oracles[indexed], case)].append(position)
            for position in sorted(chain.from_iterable(by_prompt.get(p, ()) for p in prompts)):
                yield Request(*pair[:3], position)

    def _every_cell(self, wanted: Callable[[int], bool]) -> Iterator[Request]:
        job, size = self.job, len(self.job.items)
        if size**2 > _MOST_CELLS_SEARCHED or not any(map(wanted, range(len(job.views)))):
            return
        if sum(filter(None, job.cells)) > _MOST_CELLS_SEARCHED:
            return
        for oracle, view in enumerate(job.views):
            for left, right in permutations(range(size), 2):
                if not (view.finite and wanted(oracle)):
                    break
                for position in range(len(view.cases(left, right))):
                    yield Request(oracle, left, right, position)

    def _query(self, request: Request) -> Query:
        return next(self._queries.expand(request))[0]

    async def _recall(self, request: Request, query: Query, last_result: int) -> bool:
        oracle = self.job.oracles[request.oracle]
        try:
            if oracle.prepares:
                await oracle.recall(query, cast(RunContext, _Recall(self, last_result)))
        except (NoVerdict, NotImplementedError):
            return False
        return True

    async def _draws(
        self, request: Request, first: int, last_result: int, gap: int
    ) -> AsyncIterator[StoredVerdict]:
        oracle, missed = self.job.oracles[request.oracle], 0
        for number in count(first):
            query = self._queries.draw(request, number)
            if not await self._recall(request, query, last_result):
                return
            answer = self.journal.latest(self._keys[oracle.name].of(query), last_result)
            if answer and still_counts(oracle, self.journal, answer):
                missed = 0
                yield StoredVerdict(request, query, answer)
            elif (missed := missed + 1) > gap:
                return


def replies_of(found: Sequence[StoredVerdict]) -> list[Reply]:
    """One for each cell, and one for all of a pair's fresh draws."""
    groups: defaultdict[Request, list[Result | Verdict]] = defaultdict(list)
    for one in found:
        groups[one.request].append(one.answer)
    builder, replies = ReplyBuilder(), list[Reply]()
    for request in sorted(groups):
        whole = request._replace(draws=len(groups[request]))
        replies += filter(None, [builder.add(whole, 1, answer) for answer in groups[request]])
    return replies
