"""How often a run waits, on a virtual clock."""

from benchmarks.many_items.tables import Table, found, simulated
from benchmarks.many_items.waiting import timed
from rmo_async.methods.win_rate import WinRate

SCORES = simulated(0, 100)
ITEMS = [str(item) for item in range(100)]


def test_a_run_waits_seldom_and_batches_take_few_rounds():
    direct, batched = (timed(WinRate(), ITEMS, Table(SCORES), top=5, slow=x) for x in (0, 1))
    assert direct.round_trips <= 25 and batched.round_trips <= 12
    assert batched.calls <= 1_200
    assert found(SCORES, batched.ranking.order) >= 4


def test_slow_calls_hold_nothing_up_and_are_counted_in_the_end():
    slow = []

    def delay(query):
        slow.append(len(slow) in (10, 100, 200))
        return 200 if slow[-1] else 1

    run = timed(WinRate(), ITEMS, Table(SCORES), top=5, delay=delay)
    assert 200 < run.round_trips < 300
    assert run.ranking.health["judge"].verdicts == run.calls
