"""Fixtures for whole runs through the Batch API."""

import pytest

from benchmarks.judge_throughput import every_cell
from rmo_async import Budget, rank
from tests.llm.batch_server import BatchServer
from tests.llm.judging import graded, judge_at

CELLS = 36
BATCH = {"model": "gpt-4o", "batch": True, "poll_seconds": 0.001}
HALF_PRICE = 0.000175


@pytest.fixture
def server():
    with BatchServer() as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    async def run(data=None, usd=20, wait=True, method=every_cell, retry_failed=False, **options):
        data = data or graded()
        return await rank(
            data.models,
            [judge_at(server, data, **BATCH | options)],
            method=method,
            budget=Budget(usd=usd),
            journal=tmp_path / "journal.db",
            wait=wait,
            retry_failed=retry_failed,
        )

    return run


def assert_bought_once(server, ranking, cells=CELLS):
    assert (ranking.stopped, ranking.health["judge"].verdicts) == ("done", cells)
    assert (server.count, server.files) == (cells, {})
    assert ranking.spent_in_journal.usd == pytest.approx(cells * HALF_PRICE)
