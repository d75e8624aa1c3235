"""Finds a ticket's answer among what is known, or else says which call would give it."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from statistics import fmean

from rmo_async.journal.format import RETRIED, SPLIT
from rmo_async.journal.results import MemoryJournal, StoredResult
from rmo_async.oracles.batcher import Deferred
from rmo_async.oracles.faults import NoVerdict
from rmo_async.oracles.oracle import Ballot, Oracle, Query
from rmo_async.scheduler.call import Call
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.outcomes import checked_verdict
from rmo_async.scheduler.queries import Ticket, VerdictKeys, judgment_key


class Lookup:
    def __init__(self, job: Job, keys: Mapping[str, VerdictKeys], journal: MemoryJournal) -> None:
        self.keys = keys
        self._oracles, self._sharing = job.oracles, job.sharing
        self._journal = journal
        self.reopened: dict[bytes, tuple[Ticket, Sequence[Ballot]]] = {}
        """People's stored verdicts whose votes no longer count, which are asked for again."""
        self.intermediate: set[int] = set()
        """Results that were read on the way to an answer: a split group, or votes to recount."""

    def find(self, ticket: Ticket, last_result: float = math.inf) -> None:
        """Set the ticket's `key`, and its `answer` if one was stored by `last_result`."""
        oracle = self._oracles[ticket.request.oracle]
        if (known := oracle.known_verdict(ticket.pair)) is not None:
            ticket.answer = checked_verdict(oracle, ticket.pair, known)
            return
        while (found := self._stored(ticket, last_result)) and found.flags & SPLIT:
            self.intermediate.add(found.id)
            ticket.show(_two_thirds(ticket.query.shown, *ticket.pair.items))
        if oracle.by_people and found and found.total is not None:
            self.intermediate.add(found.id)
            found = self.recount(ticket, self._journal.ballots(found), found)
        ticket.answer = found

    def find_after(self, ticket: Ticket, call: Call) -> None:
        """`find`, once its call is settled. It is left with no answer if a group must be split."""
        if len(call.sharing) == 1 and not ticket.query.shown:
            ticket.answer = call.result
        else:
            self.find(ticket)

    def _stored(self, ticket: Ticket, last_result: float) -> StoredResult | None:
        index, query, journal = ticket.request.oracle, ticket.query, self._journal
        oracle, asked = self._oracles[index], self._sharing[index][0]
        key = ticket.key = self.keys[asked.name].of(query, ticket.draws)
        if oracle is asked and not query.shown:
            return journal.latest(key, last_result)
        own_key = judgment_key(self.keys[oracle.name].of(query), query, *ticket.pair.items)
        own = journal.latest(own_key, last_result)
        if own and own.total is not None:
            return own
        # A call that fails whole is stored once, under the call's key. The later failure stands.
        failures = filter(None, (own, journal.failure(key, last_result)))
        return max(failures, key=lambda failure: failure.id, default=None)

    def is_due(self, ticket: Ticket) -> bool:
        """Whether its answer is a failure that should be retried. A failed draw never is."""
        answer = ticket.answer
        return (
            isinstance(answer, StoredResult)
            and self._journal.is_due(answer)
            and ticket.draw is None
        )

    def is_settled(self, ticket: Ticket) -> bool:
        """Whether it has an answer. A failure that is due for a retry is cleared first."""
        if self.is_due(ticket):
            ticket.answer = None
        return ticket.answer is not None

    def unprepared_key(self, ticket: Ticket) -> bytes:
        return self.keys[self._sharing[ticket.request.oracle][0].name].unprepared(ticket.pair)

    def call_for(self, ticket: Ticket) -> Call:
        sharing = self._sharing[ticket.request.oracle]
        name = ticket.call_name(sharing[0])
        return Call(sharing[0], ticket.key, ticket.place, ticket.query, name, ticket.draws, sharing)

    def recount(
        self, ticket: Ticket, ballots: Sequence[Ballot], stored: StoredResult | None = None
    ) -> StoredResult | None:
        """People's verdict by the votes that count now. If it is new, it is stored at no cost."""
        oracle = self._oracles[ticket.request.oracle]
        counted = oracle.recount(ticket.pair, ballots)
        if stored and list(counted) == list(ballots):
            return stored
        if not counted:
            if stored:
                self.reopened[ticket.key] = ticket, ballots
            return None
        self.reopened.pop(ticket.key, None)
        self._journal.end_submission(ticket.key)
        retried = ticket.key in self._journal.failed_before and not oracle.repeatable
        return self._journal.put_result(
            ticket.key,
            oracle.name,
            ticket.call_name(oracle),
            fmean(ballot.score for ballot in counted),
            "\n".join(one.in_words for one in counted),
            RETRIED if retried else 0,
            counted,
        )

    async def prepare(
        self, ticket: Ticket, prepare: Callable[[Oracle, Query], Awaitable[None]]
    ) -> None:
        """Get the answers that its call will show. A group leaves out any that has failed."""
        pair, deferred = ticket.pair, None
        others = [item for item in ticket.query.shown if item not in pair.items]
        for item in (pair.right, *others):  # `prepare` takes a pair, so each goes with the left.
            try:
                for oracle in self._sharing[ticket.request.oracle]:
                    await prepare(oracle, pair._replace(right=item))
            except Deferred as waiting:  # The other answers must join the same batch.
                deferred = waiting
            except NoVerdict:
                if item == pair.right:
                    raise
                if not deferred:
                    ticket.show(tuple(one for one in ticket.query.shown if one != item))
        if deferred:
            raise deferred


def _two_thirds(shown: tuple[str, ...], left: str, right: str) -> tuple[str, ...]:
    """The smaller group for this pair, if `shown` is too long. Three such cover all its pairs."""
    thirds = (shown[start::3] for start in range(3))
    dropped = next(third for third in thirds if left not in third and right not in third)
    return tuple(item for item in shown if item not in dropped)
