import asyncio
import os
import signal

import anyio
import pytest

from rmo_async import rank_sync
from tests.scheduler.parts import PAIR, Probe, draws


class Signalling(Probe):
    """Signals its own process during the 20th call. The calls from the 17th on are slow."""

    def __init__(self, signals, slow):
        super().__init__(delay=lambda _: slow if len(self.queries) > 16 else 0.001)
        self.signals = signals

    async def compare(self, query):
        if len(self.queries) == 19:
            signals, self.signals = self.signals, []
            for number in signals:
                os.kill(os.getpid(), number)
        return await super().compare(query)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_one_signal_stores_the_calls_in_flight_and_returns_the_result(tmp_path, number):
    handler, oracle, script = signal.getsignal(number), Signalling([number], 0.05), draws(500)
    ranking = rank_sync(PAIR, [oracle], method=script, journal=tmp_path / "j")
    assert ranking.stopped == "interrupted"
    assert len(script.seen) == len(oracle.answered) == len(oracle.queries) < 100
    assert signal.getsignal(number) == handler
    again = rank_sync(PAIR, [Probe()], method=draws(500), journal=tmp_path / "j")
    assert again.spent.reused == len(oracle.queries)


def test_a_second_ctrl_c_abandons_the_calls_in_flight_and_charges_them(tmp_path):
    oracle = Signalling([signal.SIGINT] * 2, 200)
    ranking = rank_sync(PAIR, [oracle], method=draws(500), journal=tmp_path / "j")
    assert (ranking.stopped, ranking.spent.calls) == ("interrupted", len(oracle.queries))
    again = rank_sync(PAIR, [Probe()], method=draws(500), journal=tmp_path / "j")
    assert again.spent.reused == len(oracle.answered) == 16


def test_rank_sync_works_and_can_be_interrupted_inside_a_running_loop():
    async def cell_of_a_notebook():
        await anyio.sleep(0)
        done = rank_sync(PAIR, [Probe()], method=draws(5))
        return done, rank_sync(PAIR, [Signalling([signal.SIGINT], 0.05)], method=draws(5000))

    done, interrupted = asyncio.run(cell_of_a_notebook())
    assert (done.stopped, interrupted.stopped) == ("done", "interrupted")
