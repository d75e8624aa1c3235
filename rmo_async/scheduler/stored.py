"""Finds the journal's verdicts on a job's cells, whichever job bought them.

Only a cell's key can tell whether a stored verdict is still valid, but a large job has too many
cells to make every key. So each call is also stored with the names of its items and prompt, and we
make keys only for the cells with those names. If some verdicts are then left over, as when a model
has been renamed, and the table is small, we try every cell after all.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, combinations, permutations, repeat
from typing import cast

from anyio.lowlevel import checkpoint

from rmo_async.journal.store import Journal, StoredCall
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.oracle import Oracle, Query, RunContext
from rmo_async.oracles.service import Service
from rmo_async.protocol import Request
from rmo_async.scheduler.fair_sample import FreeShare, lost_to_edits, shuffled
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.lookup import Lookup
from rmo_async.scheduler.queries import Ticket, Tickets, prompt_name, text_key

_MOST_CELLS_SEARCHED = 250_000
# Calls in flight leave gaps among a pair's fresh draws, but none this long.
_LONGEST_GAP = 256


class _Recall:
    """A context whose `buy` only reads the journal."""

    def __init__(self, stored: "StoredVerdicts", last_result: float) -> None:
        self.items = stored.job.items
        self.met_a_failure = False
        self._stored, self.last_result = stored, last_result

    async def buy(self, service: Service, key: str, *_: object) -> str:
        journal = self._stored.journal
        text = journal.latest(text_key(service, key), self.last_result)
        if not text:
            raise NoVerdict("It is not in the journal.")
        if text.total is None:
            self.met_a_failure = True
            raise NoVerdict("It failed.")
        self._stored.texts_used[service.name].add(text.id)
        return journal.text(text)

    async def prepare(self, oracle: Oracle, query: Query) -> None:
        if oracle.prepares:
            await oracle.recall(query, cast(RunContext, self))


class StoredVerdicts:
    def __init__(self, job: Job, journal: Journal, lookup: Lookup) -> None:
        self.job, self.journal = job, journal
        self.texts_used: defaultdict[str, set[int]] = defaultdict(set)
        """For each supplier, the ids of the texts that this run has used."""
        self.known_elsewhere: list[Request] = []
        """Cells of a reused journal whose verdicts needed no call, so that none was copied."""
        self.lost: list[Ticket] = []
        """The cells that `now` found to have lost their verdicts to an edit of some answers."""
        self.lost_elsewhere: set[Request] = set()
        """Those that a reused journal has lost in that way."""
        self._lookup = lookup
        self._tickets = Tickets(job)
        self._places = {item: place for place, item in enumerate(job.items)}
        self._indexes = {oracle.name: index for index, oracle in enumerate(job.oracles)}
        self._positions: dict[tuple[int, int], tuple[object, dict[str | None, list[int]]]] = {}

    async def now(self, *, search: bool) -> list[Ticket]:
        """A ticket for each stored answer, and one with no answer for each call that is still out
        or is in `lost`."""
        calls = [*self.journal.calls_up_to(math.inf, math.inf), *self.journal.open_calls()]
        also = [*self.known_elsewhere, *self.lost_elsewhere]
        return await self._follow(calls, search=search, also=also, with_lost=True)

    async def up_to(self, last_result: int, last_vote: int) -> list[Ticket]:
        """What the journal held at that point, less the draws that were made in bulk."""
        calls = self.journal.calls_up_to(last_result, last_vote)
        found = await self._follow([one for one in calls if one.name.draws == 1], last_result)
        return [ticket for ticket in found if ticket.answer]

    async def of(self, results: Iterable[int]) -> list[Ticket]:
        """The tickets that were answered by the calls that gave these results."""
        self.journal.commit()
        found = await self._follow(self.journal.calls_behind(results), search=False)
        return [ticket for ticket in found if ticket.result]

    async def unread(self) -> list[Ticket]:
        """The tickets whose replies have been collected from a batch, but not yet read."""
        submissions = self.journal.submissions
        collected = {key: one for key, one in submissions.items() if one.collected}
        calls = [
            StoredCall(one.attempt.service, one.name, None, False) for one in collected.values()
        ]
        return [one for one in await self._follow(calls, search=False) if one.key in collected]

    async def recall_answers(self) -> None:
        """Add each live model's stored answers to `texts_used`, judged or not."""
        job, recall = self.job, _Recall(self, math.inf)
        live = [self._places[one.name] for one in job.suppliers if one.name in self._places]
        if not self.journal.last_result or len(job.items) < 2:
            return
        for left in live:
            right = 0 if left else 1
            for oracle, view in enumerate(job.views):
                for position in range(len(view.cases(left, right)) if view.finite else 0):
                    await self._look_up(Request(oracle, left, right, position), recall)

    async def _follow(
        self,
        calls: Sequence[StoredCall],
        last_result: float = math.inf,
        *,
        search: bool = True,
        also: Sequence[Request] = (),
        with_lost: bool = False,
    ) -> list[Ticket]:
        suppliers = {one.name for one in self.job.suppliers}
        calls = [call for call in calls if call.service not in suppliers]
        unlimited = {view.name for view in self.job.views if not view.finite}
        # Verdicts that no cell has claimed yet. Only they make a search of every cell worthwhile.
        unplaced = {one.result for one in calls if one.judged and one.service not in unlimited}
        recall, found = _Recall(self, last_result), list[Ticket]()
        seen: set[Hashable] = set()
        share, unanswered = FreeShare(self.job.oracles), list[Ticket]()
        named = zip(chain(self._requests(calls), also), repeat(True))
        rest = zip(self._every_cell(lambda: search and bool(unplaced)), repeat(False))
        for number, (request, is_named) in enumerate(chain(named, rest)):
            if number % 1024 == 1023:
                await checkpoint()
            if request in seen:
                continue
            seen.add(request)
            if not (ticket := await self._look_up(request, recall)):
                continue
            is_out = self._is_out(ticket, last_result)
            if ticket.answer or not is_out:
                share.add(ticket, named=is_named)
            if not (ticket.answer or is_out or ticket.key in self._lookup.reopened):
                # A run for proofs shows only pairs, so it would never ask for a group again.
                if is_named and (self.job.until == "stable" or not request.shown):
                    unanswered.append(ticket)
                continue
            if ticket.result:
                unplaced.discard(ticket.result.id)
            # A group that was made smaller is named both as asked and as shown, for one call.
            if not ticket.key or (request.cell, ticket.key) not in seen:
                seen.add((request.cell, ticket.key))
                found.append(ticket)
        lost = []
        if with_lost:
            ours = lost_to_edits(unanswered, found, self.journal, list(self._indexes))
            theirs = (ticket for ticket in unanswered if ticket.request in self.lost_elsewhere)
            lost = self.lost = shuffled({*ours, *theirs})
        surplus = set(share.surplus(asked_again=lost))
        found = [ticket for ticket in (*found, *lost) if ticket not in surplus]
        return sorted(found, key=lambda one: one.result.id if one.result else math.inf)

    async def _look_up(self, request: Request, recall: _Recall) -> Ticket | None:
        """Its ticket, with the answer if there is one. None if a text has yet to be bought."""
        ticket, journal = next(self._tickets.of(request)), self.journal
        oracle = self.job.oracles[request.oracle]
        recall.met_a_failure = False
        try:
            if oracle.prepares:
                await self._lookup.prepare(ticket, recall.prepare)
        except (NoVerdict, NotImplementedError):
            # A live model's failure to answer is its cells' failure.
            ticket.answer = journal.failure(self._lookup.unprepared_key(ticket), recall.last_result)
            return ticket if ticket.answer and recall.met_a_failure else None
        self._lookup.find(ticket, recall.last_result)
        return ticket

    def _is_out(self, ticket: Ticket, last_result: float) -> bool:
        """Whether its call is with a batch or with people."""
        in_a_batch = ticket.key in self.journal.submissions and last_result == math.inf
        return in_a_batch or ticket.key in self.journal.with_people

    def _requests(self, calls: Sequence[StoredCall]) -> Iterator[Request]:
        """The requests that these calls may have answered."""
        job, places = self.job, self._places
        unnumbered = Counter[Request]()
        for service, name, *_ in calls:
            items = [places.get(item or "", -1) for item in name.shown or name[:2]]
            if -1 in items:
                continue
            shown = tuple(items) if name.shown else ()
            # A judge that has been renamed may be any of this job's.
            known = self._indexes.get(service)
            for oracle in job.oracles if known is None else job.sharing[known]:
                index = self._indexes[oracle.name]
                if len(shown) > oracle.answers_per_call:
                    continue
                for left, right in combinations(items, 2):
                    if job.views[index].finite:
                        for case in self._cases(index, left, right).get(name.prompt, ()):
                            yield Request(index, left, right, case, shown=shown)
                    elif name.draw is None:  # An older format did not store the draw's number.
                        unnumbered[Request(index, left, right)] += 1
                    else:
                        draws, first = name.draws, name.draw
                        yield Request(
                            index, left, right, None, draws, first_draw=first, shown=shown
                        )
        for request, count in unnumbered.items():
            for number in range(count + _LONGEST_GAP):
                yield request._replace(first_draw=number)

    def _cases(self, index: int, left: int, right: int) -> dict[str | None, list[int]]:
        """The positions of a pair's cases, by prompt. Most pairs share one list of cases."""
        cases = self.job.views[index].cases(left, right)
        if (index, id(cases)) not in self._positions:
            by_prompt = defaultdict[str | None, list[int]](list)
            for position, case in enumerate(cases):
                by_prompt[prompt_name(self.job.oracles[index], case)].append(position)
            # The list is kept, so that no other takes its id.
            self._positions[index, id(cases)] = cases, by_prompt
        return self._positions[index, id(cases)][1]

    def _every_cell(self, wanted: Callable[[], bool]) -> Iterator[Request]:
        job, size = self.job, len(self.job.items)
        if size**2 > _MOST_CELLS_SEARCHED or not wanted():
            return
        if sum(filter(None, job.cells)) > _MOST_CELLS_SEARCHED:
            return
        for oracle, view in enumerate(job.views):
            for left, right in permutations(range(size), 2):
                if not (view.finite and wanted()):
                    break
                for position in range(len(view.cases(left, right))):
                    yield Request(oracle, left, right, position)
