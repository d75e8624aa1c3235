import asyncio
import gc
import time
import tracemalloc

import anyio
import pytest

from rmo_adapters import families
from rmo_async import Budget, rank, simulate
from rmo_async.protocol import Request, Step
from rmo_async.stats.seeds import nth_uniform
from tests.scheduler.parts import PAIR, Probe, Script, cells, draws


@pytest.mark.looptime
async def test_replies_come_in_the_order_asked_though_the_last_finishes_first():
    oracle = Probe(cases=range(8), delay=lambda query: 8 - query.case, act=lambda q: q.case / 8)
    script = cells(8)
    await rank(PAIR, [oracle], method=script)
    assert [query.case for query in oracle.answered] == list(range(7, -1, -1))
    assert [reply.total for reply in script.seen] == [case / 8 for case in range(8)]


@pytest.mark.looptime
@pytest.mark.parametrize("budget", [None, Budget(usd=15.1)])
async def test_calls_leave_in_the_order_asked(budget):
    """A provider caches a prompt's opening only briefly, so methods ask its cells together."""
    price = 0.01 if budget else 0
    oracle = Probe(cases=range(2000), delay=lambda query: query.seed % 7, usd_per_call=price)
    await rank(PAIR, oracle, method=cells(2000), budget=budget)
    assert [query.case for query in oracle.queries] == list(range(1510 if budget else 2000))


@pytest.mark.looptime
@pytest.mark.parametrize("method", ["win-rate", "rmo-anytime"])
@pytest.mark.parametrize("budget", [None, Budget(calls=150)])
async def test_latency_and_concurrency_do_not_change_the_ranking(method, budget):
    def outcome(ranking):
        return ranking.order, ranking.proven, ranking.standings, ranking.stopped

    settings = {"budget": budget, "tolerance": 0.25}
    offline = simulate(method, families.logistic(4), seeds=[7], **settings).trials[0].ranking
    for options in (
        {"concurrency": 1},
        {"concurrency": 3, "latency": (0.1, 2)},
        # win-rate goes on without a slow reply, and then takes another path.
        {"concurrency": 256, "latency": 1, "latency_sigma": float(method != "win-rate")},
    ):
        case = families.logistic(4, **options)
        ranking = await rank(case.items, case.oracles, method=method, seed=7, **settings)
        assert outcome(ranking) == outcome(offline)


async def test_a_cell_is_bought_once_however_often_it_is_asked():
    oracle = Probe(cases=["x", "y"], delay=0.001)
    script = Script([Request(0, 0, 1, number % 2) for number in range(40)], ahead=6)
    ranking = await rank(PAIR, [oracle], method=script)
    assert len(oracle.queries) == ranking.spent.calls == ranking.health["probe"].verdicts == 2
    assert len(script.seen) == 40


async def test_draws_expand_to_distinct_calls_and_one_reply():
    oracle, script = Probe(), Script([Request(0, 0, 1, draws=50), Request(0, 0, 1, draws=50)])
    await rank(PAIR, [oracle], method=script)
    seeds = [query.seed for query in oracle.queries]
    assert len(set(seeds)) == 100
    total = sum(nth_uniform(seed, 0) for seed in seeds[:50])
    assert script.seen[0][1:4] == pytest.approx((total, 50, 0))


async def test_a_simulator_answers_a_billion_draws_at_once():
    case, script = families.uniform_noise(2, p=0.65), Script([Request(0, 0, 1, draws=10**9)])
    ranking = await rank(case.items, case.oracles, method=script)
    assert ranking.spent.calls == 10**9
    assert abs(script.seen[0].total / 10**9 - 0.5) == pytest.approx(0.15, abs=1e-4)


async def test_memory_is_flat_in_the_calls_waiting():
    async def peak(waiting):
        gc.collect()
        tracemalloc.start()
        script = Script([Request(0, 0, 1, draws=waiting)])
        await rank(PAIR, [Probe()], method=script, budget=Budget(calls=200))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert await peak(10**9) < 1.5 * await peak(5_000)


async def test_a_heavy_step_leaves_the_event_loop_free():
    loop, ticks = asyncio.get_running_loop(), []

    def heavy(problem):
        for _ in range(3):
            count = len(ticks)
            loop.call_soon_threadsafe(ticks.append, None)
            deadline = time.monotonic() + 5
            while len(ticks) == count and time.monotonic() < deadline:
                time.sleep(0.01)
            assert len(ticks) > count
            yield Step([Request(0, 0, 1)], 1)
        return [0, 1]

    assert (await rank(PAIR, [Probe()], method=heavy)).stopped == "done"


@pytest.mark.looptime
async def test_calls_in_flight_are_stored_when_the_method_finishes_without_them(tmp_path):
    def hasty(problem):
        yield Step([Request(0, 0, 1, case) for case in range(20)], 1)
        return [0, 1]

    oracle = Probe(cases=range(20), delay=lambda query: 1 + 5 * query.case, concurrency=4)
    await rank(PAIR, [oracle], method=hasty, journal=tmp_path / "run.db")
    assert len(oracle.answered) == len(oracle.queries) < 20
    again = await rank(
        PAIR, [Probe(cases=range(20))], method=cells(20), journal=tmp_path / "run.db"
    )
    assert again.spent.reused == len(oracle.queries)


@pytest.mark.looptime
async def test_progress_is_reported_while_a_call_is_slow():
    reports = []
    await rank(PAIR, [Probe(delay=2)], method=draws(8), on_progress=reports.append)
    assert sum(report.in_flight == 8 and not report.ranking.stopped for report in reports) >= 6
    assert (reports[-1].ranking.stopped, reports[-1].ranking.spent.calls) == ("done", 8)


async def test_no_task_or_setting_outlives_the_run():
    before = len(anyio.get_running_tasks()), gc.get_threshold()
    await rank(PAIR, [Probe(delay=0.001)], method=draws(50), budget=Budget(calls=20, seconds=60))
    assert (len(anyio.get_running_tasks()), gc.get_threshold()) == before
