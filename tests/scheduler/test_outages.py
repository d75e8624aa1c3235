"""An endpoint's trouble pauses it and fails no cell. A prompt that crashes it fails alone."""

import anyio
import pytest

from rmo_async import Budget, Cost, NoVerdict, Retry, TryAgain, Unavailable, Verdict, rank
from rmo_async.plugins import FREE
from rmo_async.protocol import Request
from rmo_async.stats.seeds import nth_uniform
from tests.scheduler.parts import PAIR, Probe, Script, cells

pytestmark = pytest.mark.looptime

OUTAGES = {
    "5xx": lambda: Unavailable("HTTP 502"),
    "429": lambda: Unavailable("HTTP 429", cost=FREE),
    "429 with a delay": lambda: TryAgain("HTTP 429", cost=FREE, after=20),
    "refused": ConnectionRefusedError,
    "reset": ConnectionResetError,
    "plain": lambda: TryAgain("HTTP 500"),
}
WORST = 0.1


class Server(Probe):
    """A call takes two seconds or so, and costs a tenth of its worst case. Faults come at once."""

    def __init__(self, name="server", fault=lambda query: None, **options):
        super().__init__(name, cases=range(400), usd_per_call=WORST, **options)
        self.fault, self.began = fault, anyio.current_time()

    async def compare(self, query):
        self.queries.append(query)
        await anyio.sleep(0.05)
        if fault := self.fault(query):
            raise fault
        await anyio.sleep(1 + 2 * nth_uniform(query.seed, 1))
        self.answered.append(query)
        return Verdict(nth_uniform(query.seed, 0), usd=WORST / 10)


def down(kind, start, seconds):
    began = anyio.current_time()
    return lambda _: (
        OUTAGES[kind]() if 0 <= anyio.current_time() - began - start < seconds else None
    )


async def run(oracles, script, usd=20, **options):
    return await rank(PAIR, oracles, method=script, budget=Budget(usd=usd), **options)


@pytest.mark.parametrize("start", [0, 11])
@pytest.mark.parametrize("kind", OUTAGES)
async def test_five_minutes_of_outage_change_nothing_and_cost_few_reservations(kind, start):
    expected, script, reports = cells(100, ahead=30), cells(100, ahead=30), []
    await run(Server(), expected)
    server = Server(fault=down(kind, start, 300), repeatable=kind in ("reset", "plain"))
    watch = reports.append if kind == "5xx" else None
    ranking = await run(server, script, on_progress=watch)
    spent = ranking.spent
    assert (ranking.stopped, spent.failures, script.seen) == ("done", 0, expected.seen)
    assert len(server.answered) == 100
    assert spent.calls_unknown <= 20 and spent.usd_unknown == pytest.approx(
        WORST * spent.calls_unknown
    )
    assert spent.usd - spent.usd_unknown == pytest.approx(100 * WORST / 10)
    if watch:
        pause = max(
            (one.paused["server"] for one in reports if one.paused), key=lambda p: p.seconds
        )
        assert (pause.cause, pause.gives_up_after) == ("HTTP 502", 1800 if start else 360)
        assert pause.seconds > 290


async def test_an_address_that_never_answers_is_given_up_after_six_minutes():
    began = anyio.current_time()
    ranking = await run(Server(fault=down("refused", 0, 10**9)), cells(100))
    assert 360 < anyio.current_time() - began < 400
    assert "no answer at all" in ranking.cause and ranking.spent.usd == 0


@pytest.mark.parametrize("kind", OUTAGES)
async def test_an_outage_with_no_end_stops_the_run_with_its_cause_and_fails_no_cell(kind, tmp_path):
    began = anyio.current_time()
    server = Server(fault=down(kind, 11, 10**9))
    ranking = await run(server, cells(100), journal=tmp_path / "j")
    assert (ranking.stopped, ranking.spent.failures) == ("oracle-failed", 0)
    assert "Gave up after 1," in ranking.cause and str(OUTAGES[kind]()) in ranking.cause
    assert 1800 < anyio.current_time() - began < 2000 and ranking.spent.calls_unknown <= 32
    again = await run(Server(), script := cells(100), journal=tmp_path / "j")
    assert again.spent.calls == 100 - len(server.answered)
    assert all(reply.verdicts or reply.retried for reply in script.seen)


async def test_a_budget_that_an_outage_uses_up_is_not_named_as_the_cause():
    ranking = await run(Server(fault=down("5xx", 5, 10**9)), cells(100), usd=1.7)
    assert ranking.stopped == "oracle-failed" and "HTTP 502" in ranking.cause
    assert ranking.spent.usd <= 1.7


@pytest.mark.parametrize("kind", ["5xx", "plain"])
@pytest.mark.parametrize(("ahead", "slots"), [(1, 8), (4, 1), (60, 8), (60, 64)])
async def test_a_prompt_that_always_crashes_the_server_fails_alone(kind, ahead, slots, tmp_path):
    items = "abcd"
    pairs = [(i, j) for i in range(4) for j in range(4) if i != j]
    requests = [Request(0, *pair, case) for case in range(5) for pair in pairs]
    for _ in range(2):  # The second run offers the failed cells again, and has nothing else to ask.
        script, began = Script(requests, ahead), anyio.current_time()
        server = Server(
            fault=lambda query: OUTAGES[kind]() if query.case == 4 else None, concurrency=slots
        )
        options = {"budget": Budget(usd=50), "journal": tmp_path / "j", "retry_failed": True}
        ranking = await rank(list(items), server, method=script, **options)
        assert {reply.request.case for reply in script.seen if reply.failed} == {4}
        assert (ranking.stopped, ranking.spent.failures) == ("done", 12)
        assert ranking.spent.calls_unknown <= 12 * 8 and anyio.current_time() - began < 600


async def test_calls_that_are_in_flight_when_a_prompt_kills_the_server_do_not_fail_with_it():
    class Fragile(Probe):
        crashed = -99.0

        async def compare(self, query):
            began = anyio.current_time()
            if began < self.crashed + 10:
                raise ConnectionRefusedError
            await anyio.sleep(1 if query.case == 3 else 5)
            if query.case == 3:
                self.crashed = anyio.current_time()
            if self.crashed >= began:
                raise ConnectionResetError
            return 1.0

    ranking = await rank(
        PAIR, Fragile(cases=range(30), repeatable=True), method=(script := cells(30))
    )
    assert [reply.request.case for reply in script.seen if reply.failed] == [3]
    assert ranking.stopped == "done"


async def test_one_model_that_is_down_fails_no_cell_while_another_on_its_endpoint_works():
    one, two = Server("one", down("5xx", 3, 300)), Server("two")
    one.endpoint = two.endpoint = "shared"
    script = Script(Request(oracle, 0, 1, case) for case in range(60) for oracle in (0, 1))
    ranking = await run([one, two], script)
    assert (ranking.stopped, ranking.spent.failures) == ("done", 0)
    assert ranking.spent.calls_unknown <= 20 and len(two.queries) == 60


async def test_scattered_faults_do_not_slow_a_wide_run():
    async def seconds(share):
        def fault(query):
            return (
                Unavailable("HTTP 500")
                if nth_uniform(query.seed, 5 + query.attempt) < share
                else None
            )

        began = anyio.current_time()
        ranking = await run(Server(fault=fault, concurrency=64), cells(400), usd=50)
        assert ranking.spent.failures == 0
        return anyio.current_time() - began

    assert await seconds(0.1) < 1.3 * await seconds(0)


async def test_a_final_failure_is_paid_for_once(tmp_path):
    def fault(query):
        if query.case in (2, 3):
            return NoVerdict("refused", cost=Cost(0.002), final=query.case == 2)
        return None

    asked = []
    for again in (False, True, False, True):
        server = Server(fault=fault)
        ranking = await run(server, cells(9), journal=tmp_path / "j", retry_failed=again)
        asked.append(sorted(query.case for query in server.queries))
        assert ranking.health["server"].failures == 2
    assert asked == [list(range(9)), [3], [], [3]]


async def test_a_refused_connection_is_not_a_call():
    server = Server(fault=down("refused", 10, 600))
    ranking = await rank(PAIR, server, method=cells(100), budget=Budget(calls=100))
    assert (ranking.stopped, ranking.spent.calls) == ("done", 100)
    assert len(server.queries) > 110


async def test_a_time_out_is_remembered_when_the_run_ends_before_the_retry(tmp_path):
    slow = Probe(cases=range(3), delay=lambda q: 99 * (q.case == 2), timeout=5, retry=Retry())
    await rank(PAIR, slow, method=cells(3), budget=Budget(calls=3), journal=tmp_path / "j")
    await rank(PAIR, Probe(cases=range(3)), method=(script := cells(3)), journal=tmp_path / "j")
    assert [(reply.failed, reply.retried) for reply in script.seen] == [(0, 0), (0, 0), (1, 1)]
