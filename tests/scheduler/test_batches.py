"""The submitted state, against a provider in memory that outlives each run."""

import asyncio
from collections import Counter

import anyio
import pytest

from rmo_async import (
    Budget,
    Cost,
    Dataset,
    InputError,
    NoVerdict,
    OracleDead,
    Query,
    TryAgain,
    Unavailable,
    Verdict,
    rank,
)
from rmo_async.data.dataset import Candidate, Prompt
from rmo_async.journal.reader import read_spend
from rmo_async.plugins import FREE, Batcher, BatchStatus
from rmo_async.protocol import Request
from rmo_async.stats.seeds import nth_uniform
from tests.scheduler.parts import PAIR, Probe, Script, cells
from tests.scheduler.test_hooks import Longer
from tests.scheduler.test_stored import Witness, asking

pytestmark = pytest.mark.looptime

WORST, PRICE = 0.03, 0.01


class Provider(Batcher):
    """A batch takes an hour. `line(request, times sent)` may give a fault, or False for nothing."""

    poll_seconds = 600

    def __init__(self, line=lambda request, times: None, most=10**6):
        self.line, self.most = line, most
        self.batches, self.discarded, self.times = {}, set(), Counter()
        self.steps, self.at_step = 0, lambda step: None

    async def step(self):
        self.steps += 1
        self.at_step(self.steps)
        await anyio.sleep(1)

    def plan(self, requests, usd_left):
        return [Cost(WORST)] * min(len(requests), self.most)

    async def submit(self, token, lines):
        await self.step()
        results = []
        for id, request, _ in lines:
            self.times[id] += 1
            if (outcome := self.line(request, self.times[id])) is not False:
                reply = nth_uniform(request.seed, 0) if isinstance(request, Query) else request.text
                results.append((id, outcome or (str(reply), Cost(PRICE))))
        self.batches[token] = anyio.current_time(), results
        await self.step()
        return token

    async def find(self, token):
        return token if token in self.batches else None

    async def poll(self, handle):
        return BatchStatus("working", ended=anyio.current_time() > self.batches[handle][0] + 3600)

    async def results(self, handle):
        assert handle not in self.discarded
        for number, result in enumerate(reversed(self.batches[handle][1])):
            if number % 8 == 4:
                await self.step()
            yield result

    def read(self, request, reply, cost):
        return Verdict(float(reply), *cost) if isinstance(request, Query) else reply

    async def discard(self, handle):
        await self.step()
        self.discarded.add(handle)


@pytest.fixture
def run(tmp_path):
    def run(provider, method, usd=100, **options):
        oracle = Probe(cases=range(200), usd_per_call=PRICE)
        oracle.batcher = provider
        budget, journal = Budget(usd=usd), tmp_path / "j"
        return rank(PAIR, oracle, method=method, budget=budget, journal=journal, **options)

    return run


async def direct(script):
    await rank(PAIR, Probe(cases=range(200)), method=script)
    return [reply[:4] for reply in script.seen]


async def test_a_round_is_one_batch_and_gives_the_direct_replies(run, tmp_path):
    provider, script = Provider(most=120), cells(200)
    ranking = await run(provider, script)
    assert [reply[:4] for reply in script.seen] == await direct(cells(200))
    assert [len(results) for _, results in provider.batches.values()] == [120, 80]
    assert provider.discarded == set(provider.batches) and ranking.seconds < 4500
    assert (ranking.spent.calls, ranking.spent.usd, ranking.spent.usd_unknown) == (200, 2, 0)
    assert read_spend(tmp_path / "j") == ranking.spent
    assert (await run(None, cells(200))).spent.calls == 0


@pytest.mark.parametrize("step", range(1, 11))
async def test_a_run_cut_off_at_any_step_sends_nothing_twice_and_loses_nothing(run, tmp_path, step):
    provider = Provider(most=12)
    first = asyncio.create_task(run(provider, cells(20)))
    provider.at_step = lambda now: now == step and first.cancel()
    await asyncio.wait([first])
    assert first.cancelled() == (provider.steps >= step)
    ranking = await run(provider, script := cells(20))
    assert [reply[:4] for reply in script.seen] == await direct(cells(20))
    assert set(provider.times.values()) == {1} and provider.discarded == set(provider.batches)
    for spent in (ranking.spent_in_journal, read_spend(tmp_path / "j")):
        assert (spent.calls, spent.usd, spent.usd_unknown) == (20, 0.2, 0)


async def test_without_waiting_each_run_collects_and_submits_what_it_can(run, tmp_path):
    provider, stops = Provider(), []
    while "done" not in stops:
        ranking = await run(provider, script := cells(12, ahead=4), wait=False)
        stops.append(ranking.stopped)
        assert ranking.seconds < 10
        assert ranking.spent_in_journal.usd == read_spend(tmp_path / "j").usd
        if len(stops) == 1:
            assert (ranking.spent.usd_unknown, ranking.spent.calls_unknown) == (0.12, 4)
        await anyio.sleep(2000)
    assert stops == ["waiting"] * 6 + ["done"] and set(provider.times.values()) == {1}
    assert [reply[:4] for reply in script.seen] == await direct(cells(12, ahead=4))


async def test_the_cap_covers_what_is_outstanding(run, tmp_path):
    provider, seen = Provider(), []
    provider.at_step = lambda _: seen.append(read_spend(tmp_path / "j").usd)
    ranking = await run(provider, cells(200), usd=1)
    assert ranking.stopped == "budget" and "$1.00 " in ranking.cause
    assert max(seen) <= 1 and 0.85 < ranking.spent.usd <= 1 and len(provider.batches) <= 7
    assert (await run(provider, cells(200), usd=9)).spent_in_journal.usd == 2


async def test_failed_lines_follow_the_three_kinds_of_trouble(run):
    def line(query, times):
        return {
            0: NoVerdict("filtered", cost=FREE, final=True),
            1: Unavailable("HTTP 500"),
            2: TryAgain("cut off", cost=Cost(PRICE)) if times == 1 else None,
            3: False if times < 6 else None,
        }.get(query.case)

    provider = Provider(line)
    ranking = await run(provider, script := cells(8))
    assert [(one.failed, one.retried) for one in script.seen[:4]] == [
        (1, 0),
        (1, 0),
        (1, 1),
        (0, 0),
    ]
    assert (ranking.stopped, ranking.spent.calls, ranking.spent.calls_unknown) == ("done", 11, 3)


@pytest.mark.parametrize("fault", [OracleDead("no credit", cost=FREE), Unavailable("HTTP 500")])
async def test_trouble_with_a_whole_batch_stops_the_run_and_fails_no_cell(run, fault):
    provider = Provider(lambda query, times: fault if times == 1 else None)
    ranking = await run(provider, cells(8))
    assert (ranking.stopped, ranking.spent.failures) == ("oracle-failed", 0)
    assert str(fault) in ranking.cause
    await run(provider, script := cells(8))
    assert [reply[:4] for reply in script.seen] == await direct(cells(8))


async def test_a_submission_that_seemed_to_fail_is_found_and_not_repeated(run):
    def lose_the_reply(step):
        if step == 2:
            raise TryAgain("timed out")

    provider = Provider()
    provider.at_step = lose_the_reply
    assert (await run(provider, cells(8))).spent.calls == 8 and len(provider.batches) == 1


async def test_another_job_gets_the_results_and_a_direct_call_may_not_repeat_them(run):
    provider = Provider()
    await run(provider, cells(6), wait=False)
    with pytest.raises(InputError, match="paid for twice"):
        await run(None, cells(6))
    await anyio.sleep(4000)
    ranking = await run(provider, method := Witness(asking(5)), seed=1)
    assert [reply.request.case for reply in method.late] == [0, 1, 2, 3, 4]
    assert (ranking.spent_in_journal.usd, len(provider.batches)) == (0.06, 1)


def live_data():
    class Send:
        def __init__(self, text):
            self.text = text

    class Live(Candidate):
        async def answer(self, context, prompt):
            text = f"{self.name} on {prompt.id}"
            return (await context.buy(self, text, Cost(WORST), Send(text)),)

    live = {name: Live(name, usd_per_call=PRICE) for name in PAIR}
    for model in live.values():
        model.batcher = Provider()
    return Dataset({str(n): Prompt(str(n), (f"Question {n}",)) for n in range(50)}, {}, live), live


async def test_a_judges_budget_ends_the_run_though_answers_come_back_out_of_order(tmp_path):
    judge = Longer("judge", live_data()[0], concurrency=2, budget=Budget(calls=10))
    script = Script(Request(0, 0, 1, case) for case in range(50))
    with anyio.fail_after(10**5):
        ranking = await rank(
            PAIR, judge, method=script, budget=Budget(calls=999), journal=tmp_path / "j"
        )
    assert (ranking.stopped, ranking.spent.oracles["judge"].calls) == ("budget", 10)


async def test_live_answers_go_in_one_round_and_their_verdicts_in_the_next(tmp_path):
    data, live = live_data()
    judge = Longer("judge", data, usd_per_call=PRICE, concurrency=2)
    judge.batcher = Provider()
    script = Script(Request(0, 0, 1, case) for case in range(50))
    ranking = await rank(PAIR, judge, method=script, budget=Budget(usd=9), journal=tmp_path / "j")
    assert [len(service.batcher.batches) for service in (judge, *live.values())] == [1, 1, 1]
    assert (ranking.spent.calls, len(script.seen)) == (150, 50) and ranking.seconds < 9000
