"""Faults in a batch run, against a server that keeps its own bill. The benchmark has the checks."""

import time

import pytest

from benchmarks.batch_faults import SETTINGS, SPOILT, STATUSES, Provider, at_each_request, inject
from tests.llm.batching import CELLS, HALF_PRICE, assert_bought_once, run, server
from tests.llm.server import error

__all__ = ["run", "server"]

KINDS = {
    "status": [*STATUSES, *(fault for fault in SPOILT if "afterwards" in fault)],
    "body": ["page", "empty", "cut", "a line short"],
    "settings": [*SETTINGS],
}
DOWNLOAD = "GET files id content"


@pytest.mark.parametrize("faults", KINDS.values(), ids=KINDS)
async def test_a_fault_at_any_request_loses_and_repeats_nothing(faults, tmp_path):
    assert await at_each_request(faults, tmp_path) >= 15


@pytest.mark.parametrize("fault", [404, "page", "empty", "cut", "a line short", "late file"])
async def test_nothing_is_deleted_until_a_download_is_whole(fault, tmp_path):
    route, seen = "GET batches id" if fault == "late file" else DOWNLOAD, []

    def the_first_three(asked):
        seen.append(asked)
        return asked == route and seen.count(route) <= 3

    with Provider(0) as provider:
        await inject(provider, tmp_path / "journal.db", fault, the_first_three)
    assert (seen.count(route) > 3, provider.files) == (True, {})


async def test_a_file_of_results_that_is_late_is_waited_for(run, server):
    def late(route, reply):
        reply.body = reply.body.replace(b'"output_file_id"', b'"completed_at": %d, "x"' % now)
        return reply

    server.spoil, now = late, time.time()
    assert {(await run(wait=False)).stopped for _ in range(5)} == {"waiting"}
    server.spoil = lambda route, reply: reply
    assert_bought_once(server, await run(wait=False))


@pytest.mark.parametrize("gone", ["batches", "files"])
async def test_a_batch_that_the_provider_has_lost_can_be_given_up(run, server, gone):
    while server.count < CELLS:
        server.trouble = lambda route: error(503) if route == DOWNLOAD else None
        await run(wait=False)
    server.trouble = lambda route: None
    getattr(server, gone).clear()
    stopped = await run()
    assert (stopped.stopped, server.count) == ("oracle-failed", CELLS)
    assert "--retry-failed" in stopped.cause
    ranking = await run(retry_failed=True)
    assert (ranking.stopped, ranking.health["judge"].verdicts) == ("done", CELLS)
    assert ranking.spent_in_journal.calls_unknown == CELLS
    assert ranking.spent_in_journal.usd_known == pytest.approx(CELLS * HALF_PRICE)


async def test_retry_failed_gives_up_no_batch_that_is_only_slow_or_out_of_reach(run, server):
    await run(wait=False)
    server.trouble = lambda route: error(503)
    assert (await run(wait=False, retry_failed=True)).stopped == "oracle-failed"
    server.trouble = lambda route: None
    assert_bought_once(server, await run(retry_failed=True))


@pytest.mark.parametrize("submitted", [False, True])
async def test_without_waiting_a_dead_server_is_a_failure(run, server, submitted):
    if submitted:
        await run(wait=False)
    with Provider(0) as closed:
        pass
    stopped = await run(wait=False, base_url=closed.url)
    assert stopped.stopped == "oracle-failed"
    assert "Could not connect" in stopped.cause and "under way" not in stopped.cause
    assert_bought_once(server, await run())
