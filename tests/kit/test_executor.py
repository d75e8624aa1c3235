import asyncio
import multiprocessing
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest

from rmo_adapters import ExecutorOracle
from rmo_async import Cost, InputError, NoVerdict, OracleDead, Query, Retry, TryAgain, rank
from rmo_async.testing import check_oracle
from tests.kit.methods import ask_everything
from tests.kit.workers import killing_its_worker_once, noisy

ITEMS = ["a", "b", "c"]
QUICK = Retry(first_delay=0.001, max_delay=0.001)


def processes():
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


async def run(oracle):
    return await rank(ITEMS, [oracle], method=ask_everything)


class Held(Executor):
    """It runs nothing, and leaves each future for the test to settle."""

    def __init__(self):
        self.futures = []

    def submit(self, function, *arguments):
        self.futures.append(Future())
        return self.futures[-1]


async def test_threads_give_the_plain_function_s_result_and_stay_the_caller_s():
    with ThreadPoolExecutor(2) as threads:
        oracle = ExecutorOracle(noisy, threads)
        assert (await run(oracle)).notes == (await run(noisy)).notes
        await check_oracle(oracle, ITEMS)
        assert threads.submit(int).result() == 0


async def test_waiting_calls_take_no_thread_and_are_cancelled_with_the_run():
    held, threads = Held(), threading.active_count()
    task = asyncio.create_task(run(ExecutorOracle(noisy, held, concurrency=60, usd_per_call=0)))
    while len(held.futures) < 60:
        await asyncio.sleep(0.01)
    assert threading.active_count() < threads + 10
    task.cancel()
    await asyncio.wait([task])
    await asyncio.sleep(0)
    assert all(future.cancelled() for future in held.futures)


@pytest.mark.parametrize("lose", [Future.cancel, lambda f: f.set_exception(OSError("gone"))])
async def test_a_call_that_the_executor_loses_is_tried_again(lose):
    held = Held()
    call = asyncio.create_task(ExecutorOracle(noisy, held).compare(Query("a", "b")))
    await asyncio.sleep(0)
    lose(held.futures[0])
    with pytest.raises(TryAgain):
        await call


async def test_the_function_s_own_error_is_not_taken_for_a_lost_worker():
    def broken(query):
        raise KeyError("mine")

    with ThreadPoolExecutor(1) as threads, pytest.raises(OracleDead, match=r"mine.*in broken"):
        await ExecutorOracle(broken, threads).compare(Query("a", "b"))


def refuses(query):
    raise NoVerdict("too long", cost=Cost(0.25))


async def test_a_process_pool_carries_faults_and_refuses_what_it_cannot_pickle(tmp_path):
    with processes() as pool:
        with pytest.raises(NoVerdict, match="too long") as caught:
            await ExecutorOracle(refuses, pool).compare(Query("a", "b"))
        assert caught.value.cost == Cost(0.25)

        ranking = await run(ExecutorOracle(lambda query: 1.0, pool))
        assert ranking.stopped == "oracle-failed"
        assert "cannot be sent to a worker" in ranking.cause


async def test_a_pool_that_the_oracle_made_is_replaced_when_a_worker_dies(tmp_path):
    pools = []

    def make():
        pools.append(processes())
        return pools[-1]

    function = partial(killing_its_worker_once, noisy, tmp_path / "killed")
    ranking = await run(ExecutorOracle(function, make, name="noisy", retry=QUICK))
    assert ranking.notes == (await run(noisy)).notes
    assert ranking.spent.retries > 0
    assert len(pools) == 2
    with pytest.raises(RuntimeError, match="shutdown"):
        pools[1].submit(int)


async def test_the_caller_s_broken_pool_ends_the_run_with_the_remedy(tmp_path):
    with processes() as pool:
        function = partial(killing_its_worker_once, noisy, tmp_path / "killed")
        ranking = await run(ExecutorOracle(function, pool, name="noisy"))
    assert ranking.stopped == "oracle-failed"
    assert "pass a function that makes" in ranking.cause


async def test_a_closed_executor_ends_the_run_at_no_cost():
    threads = ThreadPoolExecutor(1)
    threads.shutdown()
    ranking = await run(ExecutorOracle(noisy, threads))
    assert (ranking.stopped, ranking.spent.retries) == ("oracle-failed", 0)


def test_wrong_arguments_are_refused_at_once():
    with pytest.raises(InputError, match="get_executor"):
        ExecutorOracle(noisy, object())
    with pytest.raises(InputError, match="async"):
        ExecutorOracle(run, Held())
