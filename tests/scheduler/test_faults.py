import asyncio
import logging
import math
import re

import anyio
import pytest
import structlog

from rmo_async import (
    Budget,
    Cost,
    FunctionOracle,
    Instance,
    NoVerdict,
    OracleDead,
    Retry,
    TryAgain,
    Unavailable,
    Verdict,
    rank,
    simulate,
)
from rmo_async.errors import BadVerdict
from rmo_async.journal.reader import read_run
from rmo_async.protocol import Request, Step
from rmo_async.stats.seeds import nth_uniform
from tests.scheduler.parts import PAIR, Probe, cells, draws, raises

pytestmark = pytest.mark.looptime


def fails_first(times, error):
    def act(query):
        if query.attempt <= times:
            raise error
        return 1.0

    return act


@pytest.mark.parametrize(
    "error", [TryAgain("busy"), ConnectionResetError(), TimeoutError(), asyncio.CancelledError()]
)
@pytest.mark.parametrize("repeatable", [False, True])
async def test_a_passing_fault_is_tried_again_with_bounded_jitter(error, repeatable):
    oracle = Probe(act=fails_first(3, error), retry=Retry(max_delay=1), repeatable=repeatable)
    ranking = await rank(PAIR, [oracle], method=(script := draws(2)))
    expected = (1, 1, 0, 0, 0) if repeatable else (0, 0, 1, 1, 1)
    assert [reply[1:] for reply in script.seen] == [expected] * 2
    assert (ranking.spent.calls, ranking.spent.retries, ranking.spent.failures) == (8, 6, 0)
    assert ranking.health["probe"].recovered == (0 if repeatable else 2)
    assert len(set(oracle.times)) > 5
    assert max(oracle.times) - min(oracle.times) <= 2.5


@pytest.mark.parametrize(
    ("error", "calls"), [(NoVerdict("unreadable"), 10), (TryAgain("down"), 15)]
)
async def test_a_failure_is_counted_and_is_never_a_vote(error, calls):
    def act(query):
        if query.case == 3:
            raise error
        return 1.0

    script = cells(10)
    ranking = await rank(PAIR, [Probe(cases=range(10), act=act)], method=script)
    assert script.seen[3][1:4] == (0, 0, 1)
    assert (ranking.stopped, ranking.spent.calls, ranking.spent.failures) == ("done", calls, 1)
    (reason,) = ranking.health["probe"].errors
    assert str(error) in reason


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OracleDead("no credit"), "no credit"),
        (KeyError("typo"), "KeyError: 'typo', in act"),
        (TryAgain("limit", after=86_400), "wait of 86,400 seconds"),
    ],
)
async def test_a_dead_oracle_ends_the_run_with_the_result_so_far(error, cause):
    def act(query):
        if query.case == 12:
            raise error
        return 1.0

    oracle, script = Probe(cases=range(500), act=act, delay=1, concurrency=4), cells(500)
    ranking = await rank(PAIR, [oracle], method=script)
    assert ranking.stopped == "oracle-failed"
    assert "'probe'" in ranking.cause and cause in ranking.cause
    assert len(script.seen) == 12
    assert len(oracle.queries) <= 16


@pytest.mark.parametrize("count", [3, 5000])
async def test_an_oracle_that_fails_most_cells_has_failed(count):
    oracle = Probe(act=raises(NoVerdict("no verdict in the reply")), delay=1)
    ranking = await rank(PAIR, [oracle], method=draws(count))
    assert ranking.stopped == "oracle-failed"
    assert "no verdict in the reply" in ranking.cause
    assert len(oracle.queries) <= 40


async def test_an_outage_late_in_a_run_ends_it():
    def act(query):
        if query.case >= 500:
            raise NoVerdict("gone")
        return 1.0

    oracle = Probe(cases=range(2000), act=act, delay=1)
    assert (await rank(PAIR, [oracle], method=cells(2000))).stopped == "oracle-failed"
    assert len(oracle.queries) < 650


async def test_failures_that_come_back_first_are_not_taken_for_a_majority():
    def act(query):
        if query.case % 5 == 0:
            raise NoVerdict("too long")
        return 1.0

    oracle = Probe(cases=range(256), act=act, delay=lambda q: q.case % 5, concurrency=256)
    assert (await rank(PAIR, [oracle], method=cells(256))).stopped == "done"


@pytest.mark.parametrize(
    "nonsense",
    [None, math.nan, 1.5, -0.1, "1", [1], Verdict(math.inf), Verdict(1, usd=-1), Verdict(None)],
    ids=repr,
)
async def test_nonsense_is_an_error_that_names_the_oracle_and_loses_nothing(tmp_path, nonsense):
    oracle = Probe(cases=range(9), act=lambda query: nonsense if query.case == 5 else 1, delay=1)
    with pytest.raises(BadVerdict, match="Oracle 'probe' returned"):
        await rank(PAIR, [oracle], method=cells(9), journal=tmp_path / "j")
    assert read_run(tmp_path / "j").ranking.stopped == "oracle-failed"
    again = await rank(PAIR, [Probe(cases=range(9))], method=cells(9), journal=tmp_path / "j")
    assert again.spent.reused == len(oracle.answered) - 1 >= 7


async def test_a_methods_own_error_reaches_the_caller_after_calls_in_flight_are_stored(tmp_path):
    def broken(problem):
        yield Step([Request(0, 0, 1, case) for case in range(4)], 1)
        raise ZeroDivisionError

    oracle = Probe(cases=range(4), delay=lambda query: 1 + query.case)
    with pytest.raises(ZeroDivisionError):
        await rank(PAIR, [oracle], method=broken, journal=tmp_path / "j")
    assert (await rank(PAIR, [oracle], method=cells(4), journal=tmp_path / "j")).spent.calls == 0


@pytest.mark.parametrize("native", [False, True])
async def test_cancellation_keeps_the_verdicts_and_charges_the_calls_in_flight(tmp_path, native):
    class Closing(Probe):
        closed = False

        async def close(self):
            await anyio.sleep(1)
            self.closed = True

    tasks, oracle = len(anyio.get_running_tasks()), Closing(delay=1)
    with pytest.raises(TimeoutError):
        run = rank(PAIR, [oracle], method=draws(100), journal=tmp_path / "j")
        if native:
            await asyncio.wait_for(run, 3.5)
        else:
            with anyio.fail_after(3.5):
                await run
    assert oracle.closed and len(anyio.get_running_tasks()) == tasks
    again = await rank(PAIR, [Probe()], method=draws(100), journal=tmp_path / "j")
    assert (again.spent.reused, again.spent.calls, again.spent_in_journal.calls) == (24, 76, 108)


async def test_events_carry_the_run_oracle_pair_attempt_and_cost():
    oracle = Probe(act=fails_first(1, TryAgain("busy")), usd_per_call=0)
    with structlog.testing.capture_logs() as events:
        await rank(PAIR, [oracle], method=draws(1))
    names = [event["event"] for event in events]
    assert names == ["run_started", "call_ended", "call_retrying", "call_ended", "run_ended"]
    wanted = {"run": 1, "oracle": "probe", "pair": ("a", "b"), "attempt": 2, "usd": 0}
    assert wanted.items() <= events[3].items()


async def test_with_structlog_unconfigured_events_go_to_the_standard_logger(caplog, capsys):
    structlog.reset_defaults()
    with caplog.at_level(logging.WARNING, "rmo_async"):
        await rank(PAIR, [Probe(act=fails_first(1, TryAgain("busy")))], method=draws(1))
    assert "call_retrying" in caplog.text and "busy" in caplog.text
    assert capsys.readouterr().out == "" and not structlog.is_configured()


@pytest.mark.parametrize("trouble", [math.nan, KeyError("typo")], ids=repr)
async def test_with_no_journal_a_failed_run_keeps_its_verdicts_and_says_where(trouble):
    def act(query):
        if query.case == 40 and isinstance(trouble, Exception):
            raise trouble
        return trouble if query.case == 40 else 1

    oracle = Probe(cases=range(60), act=act, delay=1)
    try:
        said = (await rank(PAIR, oracle, method=cells(60))).notes[-1]
    except BadVerdict as error:
        said = str(error)
    journal = re.search(r"kept in (\S+)\. Pass", said)[1]
    again = await rank(PAIR, Probe(cases=range(60)), method=cells(60), journal=journal)
    assert again.spent.reused == len(oracle.queries) - 1 >= 40


@pytest.mark.parametrize(
    "error", [ConnectionError(), Unavailable("busy", cost=Cost(0)), NoVerdict("no"), KeyError(1)]
)
async def test_simulate_meets_a_fault_as_rank_does(error):
    def act(query):
        if query.case % 7 == 3 and query.attempt < 3 + query.case // 2:
            raise error
        return nth_uniform(query.seed, 0)

    def oracle():
        return FunctionOracle(act, cases=range(20), usd_per_call=0.1, concurrency=1)

    async def on_the_loop(query):
        return act(query)

    script, offline, budget = cells(20, ahead=1), cells(20, ahead=1), Budget(usd=9)
    live = FunctionOracle(on_the_loop, name="act", cases=range(20), usd_per_call=0.1)
    ranking = await rank(PAIR, live, method=script, budget=budget)
    instance = Instance(PAIR, [oracle()], strengths={"a": 1, "b": 0}, win_rates={"a": 1, "b": 0})
    simulated = simulate(offline, instance, seeds=1, budget=budget).trials[0].ranking
    assert offline.seen == script.seen
    assert (simulated.stopped, simulated.spent) == (ranking.stopped, ranking.spent)
