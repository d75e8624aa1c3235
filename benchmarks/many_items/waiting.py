"""Runs a job through the real scheduler on a virtual clock, to count how often it waits."""

import asyncio
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import looptime

from rmo_async import Ranking, rank


class Timed(NamedTuple):
    ranking: Ranking
    calls: int
    round_trips: float


def timed(method, items, oracle, *, concurrency=10_000, slow=False, delay=lambda _: 1, **settings):
    """Each call takes one second. With `slow`, the method is told that calls go in batches."""
    delayed = copy(oracle)
    delayed.concurrency = 10_000 if slow else concurrency

    async def compare(query):
        await asyncio.sleep(delay(query))
        return await oracle.compare(query)

    delayed.compare = compare

    def in_batches(problem):
        problem.oracles = [replace(view, slow=True) for view in problem.oracles]
        return method(problem)

    async def run():
        ranking = await rank(items, [delayed], method=in_batches if slow else method, **settings)
        return Timed(ranking, ranking.spent.calls, asyncio.get_running_loop().time())

    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(start=0)) as runner:
        return runner.run(run())
