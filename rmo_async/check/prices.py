"""Who pays for a judge's calls, and how many calls a list of requests takes."""

from collections.abc import Hashable, Iterable

from rmo_async.oracles.service import Service
from rmo_async.protocol import Request
from rmo_async.scheduler.job import Job


def payers(job: Job) -> list[Service]:
    """For each judge. Criteria that are judged together share one, and grades have their own."""
    first: dict[Hashable, Service] = {}
    return [
        one.quote(job.items).service
        if one.grades
        else first.setdefault(one.together or one.name, one)
        for one in job.oracles
    ]


def case_of(job: Job, request: Request) -> Hashable:
    return job.views[request.oracle].cases(*request.pair)[request.case or 0]


def calls_behind(job: Job, requests: Iterable[Request]) -> set[tuple[Hashable, tuple[int, ...]]]:
    """Each call's case, and the items that it shows."""
    calls = set[tuple[Hashable, tuple[int, ...]]]()
    for one in requests:
        graded = job.views[one.oracle].grades
        shown = [(one.left,), (one.right,)] if graded else [one.shown or one.pair]
        calls.update((case_of(job, one), items) for items in shown)
    return calls
