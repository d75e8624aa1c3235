"""Who pays for a judge's calls, and how many calls a list of requests takes."""

from collections.abc import Hashable, Iterable, Sequence

from rmo_async.oracles.service import Service
from rmo_async.protocol import Request
from rmo_async.scheduler.job import Job


def payers(job: Job) -> list[Service]:
    """For each judge. One that grades answers alone buys its grades from another service."""
    return [first.quote(job.items).service if first.grades else first for first, *_ in job.sharing]


def calls_by_payer(job: Job, requests: Sequence[Request]) -> dict[str, int]:
    names = [payer.name for payer in payers(job)]
    return {
        name: len(calls_behind(job, (one for one in requests if names[one.oracle] == name)))
        for name in dict.fromkeys(names)
    }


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
