"""Runs that overlap in one process."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from rmo_async import Budget, Verdict, rank, rank_sync
from rmo_async.errors import JournalError
from tests.scheduler.parts import PAIR, Probe, draws


@pytest.mark.looptime
@pytest.mark.parametrize("journals", [None, "one", "each"])
@pytest.mark.parametrize("own", [False, True])
async def test_one_budget_is_one_cap(tmp_path, journals, own):
    budget = Budget(calls=30)
    oracles = [Probe(delay=1, budget=budget if own else None) for _ in range(8)]
    runs = [
        rank(
            PAIR,
            oracle,
            method=draws(12),
            budget=None if own else budget,
            seed=seed,
            journal=journals and tmp_path / (journals if journals == "one" else str(seed)),
        )
        for seed, oracle in enumerate(oracles)
    ]
    rankings = await asyncio.gather(*runs)
    assert sum(len(one.queries) for one in oracles) == 30
    assert sum(one.spent.calls for one in rankings) == 30
    assert (await rank(PAIR, Probe(), method=draws(40), budget=budget)).spent.calls == 30


@pytest.mark.looptime
async def test_a_run_waits_for_money_that_another_gives_back():
    def run(budget):
        oracle = Probe(delay=1, usd_per_call=0.5, act=lambda query: Verdict(1, usd=0.01))
        return rank(PAIR, oracle, method=draws(10), budget=budget)

    rankings = await asyncio.gather(*map(run, [Budget(usd=1)] * 3))
    assert [one.stopped for one in rankings] == ["done"] * 3


def test_threads_share_a_cap_too():
    budget, together = Budget(calls=300), Barrier(4, timeout=60)

    class Waiting(Probe):
        async def open(self, context):
            together.wait()

    def run(_):
        return rank_sync(PAIR, Waiting(), method=draws(200), budget=budget).spent.calls

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(run, range(4))) == 300


async def test_a_run_inside_a_run_cannot_wait_for_its_journal(tmp_path):
    class Nested(Probe):
        async def open(self, context):
            await rank(PAIR, Probe(), method=draws(1), journal=tmp_path / "j")

    with pytest.raises(JournalError, match="in use"):
        await rank(PAIR, Nested(), method=draws(1), journal=tmp_path / "j")


async def test_nor_can_one_that_blocks_the_event_loop_of_its_holder(tmp_path):
    holder = asyncio.create_task(
        rank(PAIR, Probe(delay=60), method=draws(1), journal=tmp_path / "j")
    )
    await asyncio.sleep(0)
    with pytest.raises(JournalError, match="in use"):
        rank_sync(PAIR, Probe(), method=draws(1), journal=tmp_path / "j")
    holder.cancel()
    await asyncio.wait([holder])
