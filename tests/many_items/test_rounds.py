"""With a batch, every wait can take hours."""

import pytest

from benchmarks.many_items.tables import simulated
from rmo_async.methods.win_rate import WinRate
from rmo_async.protocol import OracleView, Problem, Reply


def rounds(method, size, cases, score, **settings):
    view = OracleView("judge", 1, 0, True, lambda *_: cases, lambda x: x, lambda _: None, slow=True)
    routine = method(Problem(list(map(str, range(size))), [view], **settings))
    count, waiting, replies = 0, [], None
    with pytest.raises(StopIteration):
        while True:
            step = routine.send(replies)
            count += bool(step.ask)
            waiting += [Reply(request, score(request), 1, 0) for request in step.ask]
            replies, waiting = waiting[: step.wait], waiting[step.wait :]
    return count


def test_the_best_few_take_few_rounds():
    scores = simulated(0, 200)
    assert rounds(WinRate(), 200, [0], lambda cell: scores[cell.left, cell.right], top=5) <= 8
