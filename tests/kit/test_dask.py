import runpy
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from examples.dask_cluster import PLAYERS, local_cluster, play
from rmo_adapters import ExecutorOracle
from rmo_async import Retry, rank_sync
from tests.kit.test_examples import EXAMPLES, order_in
from tests.kit.workers import killing_its_worker_once


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("distributed")
    with local_cluster() as cluster, cluster.get_client() as client:
        yield client


@pytest.fixture(scope="module")
def alone():
    return rank_sync(list(PLAYERS), [play], method="rmo-anytime")


def test_the_example(client, monkeypatch, capsys):
    # The example's own local_cluster() made this cluster. A second would take seconds to start.
    running = SimpleNamespace(get_client=lambda: nullcontext(client))
    monkeypatch.setattr("distributed.LocalCluster", lambda **_: nullcontext(running))
    runpy.run_path(str(EXAMPLES / "dask_cluster.py"), run_name="__main__")
    assert order_in(capsys.readouterr().out) == ["steady", "reckless", "timid"]


@pytest.mark.parametrize("dask_retries", [3, 0], ids=["dask recovers", "dask gives up"])
def test_a_killed_worker_leaves_the_single_process_result(client, alone, tmp_path, dask_retries):
    client.wait_for_workers(2)
    client.cluster.scheduler.allowed_failures = dask_retries
    workers = set(client.nthreads())
    deadly = partial(killing_its_worker_once, play, tmp_path / "killed")
    oracle = ExecutorOracle(deadly, client.get_executor(), name="play", retry=Retry(max_delay=0.1))
    # win-rate would go on without the lost call, and take another path.
    ranking = rank_sync(list(PLAYERS), [oracle], method="rmo-anytime")
    assert len(workers - set(client.nthreads())) == 1
    assert (ranking.stopped, ranking.spent.failures) == ("done", 0)
    assert bool(ranking.spent.retries) == (dask_retries == 0)
    assert ranking.share_proven == 1
    for part in ("order", "proven", "head_to_head"):
        assert getattr(ranking, part) == getattr(alone, part)
