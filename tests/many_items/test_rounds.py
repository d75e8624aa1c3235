"""How often a run waits, on a virtual clock."""

import asyncio

import numpy as np

from benchmarks.many_items.tables import Table, found, simulated
from benchmarks.many_items.waiting import timed
from rmo_async import Budget
from rmo_async.methods.win_rate import WinRate
from rmo_async.methods.win_rate.many import run

SCORES = simulated(0, 100)
ITEMS = [str(item) for item in range(100)]


def test_a_run_waits_seldom_and_batches_take_few_rounds():
    direct, batched = (timed(WinRate(), ITEMS, Table(SCORES), top=5, slow=x) for x in (0, 1))
    assert direct.round_trips <= 25 and batched.round_trips <= 13
    assert batched.calls <= 1_200
    assert found(SCORES, batched.ranking.order) >= 4


def test_batches_end_after_twelve_rounds_however_close_the_edge(monkeypatch):
    # Without a limit on calls, only the rounds can end a run on items that are all alike.
    monkeypatch.setattr(run, "_pairs_afresh", lambda problem: 10_000)
    coins = np.random.default_rng(0).integers(2, size=(100, 100)).astype(float)
    batched = timed(WinRate(), ITEMS, Table(coins), top=5, slow=True)
    assert 12 <= batched.round_trips <= 13
    assert "stopped before the result was steady" in batched.ranking.notes[0]


def test_slow_calls_hold_nothing_up_and_are_counted_in_the_end():
    slow = []

    def delay(query):
        slow.append(len(slow) in (10, 100, 200))
        return 200 if slow[-1] else 1

    late = timed(WinRate(), ITEMS, Table(SCORES), top=5, delay=delay)
    assert 200 < late.round_trips < 300
    assert late.ranking.health["judge"].verdicts == late.calls


def test_the_two_waves_still_overlap_while_a_call_is_overdue():
    started = []

    def delay(query):
        started.append(asyncio.get_running_loop().time())
        return 50 if len(started) == 40 else 1

    timed(WinRate(), ITEMS, Table(SCORES), top=5, delay=delay, budget=Budget(calls=300))
    # A round trip takes two waves of 16 calls, so one wave at a time would need about 18.
    assert len(started) == 300 and started[-1] < 13
