"""Keeps verdicts that need no call, such as ties of identical answers, to their fair share.

A method takes its verdicts for a sample of the table. Free ones are quick, and outlive any change
of judge, so left alone they would crowd out the others, and every pair would look like a tie.
The queue makes each wait for the call before it. This module deals with the stored ones.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import combinations

from rmo_async.journal.store import StoredCall
from rmo_async.oracles.oracle import Oracle, Verdict
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import Ticket


def is_free(ticket: Ticket, oracle: Oracle) -> bool:
    """A comparison of two grades needs no call either, but its grades were paid for."""
    return isinstance(ticket.answer, Verdict) and not oracle.grades


def fair_share(
    tickets: Iterable[Ticket],
    job: Job,
    calls: Sequence[StoredCall],
    invalid: Collection[int | None],
) -> Iterator[Ticket]:
    """Of the free `tickets`, each judge and pair keeps as many as were stored, less the same share
    as it has lost of its paid verdicts. `invalid` has the ids of those lost results."""
    lanes = {x.name: sharing[0].name for x, sharing in zip(job.oracles, job.sharing, strict=True)}
    # A name that only the job or only the journal has may have been renamed, so all those are one.
    judges = {lanes.get(call.service) for call in calls}
    items = {item for call in calls for item in call.name.shown or call.name[:2]} & {*job.items}

    def key(service: str, pair: Iterable[str | None]) -> Hashable:
        judge = lanes.get(service) if lanes.get(service) in judges else None
        return judge, frozenset(item for item in pair if item in items)

    free, paid, lost = Counter[Hashable](), Counter[Hashable](), Counter[Hashable]()
    for call in calls:
        if call.free:
            free[key(call.service, call.name[:2])] += 1
        elif call.judged:
            for pair in combinations(call.name.shown or call.name[:2], 2):
                paid[key(call.service, pair)] += 1
                lost[key(call.service, pair)] += call.result in invalid

    kept = Counter[Hashable]()
    for ticket in tickets:
        own = key(job.oracles[ticket.request.oracle].name, ticket.pair.items)
        if kept[own] < round(free[own] * (1 - lost[own] / max(paid[own], 1))):
            kept[own] += 1
            yield ticket
