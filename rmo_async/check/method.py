"""The check as a method, so that its calls take the usual path through the budget and journal."""

from collections.abc import Iterable, Sequence

from rmo_async.journal.format import CHECK_METHOD
from rmo_async.protocol import Estimate, Problem, Reply, Request, Routine, RunEnded, Step

_REPLIES_IN_A_STEP = 256


class Check:
    """Asks for a fixed list of cells, in order, and keeps their scores."""

    name = CHECK_METHOD

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = requests
        self.scores: dict[Request | None, float] = {}
        """The left item's."""
        self.failed: set[Request] = set()

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        estimate, wanted = Estimate(range(problem.size)), set(self.requests)

        def keep(replies: Iterable[Reply]) -> None:
            for reply in replies:
                if (cell := reply.request._replace(since=0)) not in wanted:
                    continue
                if reply.verdicts + reply.retried:
                    self.scores[cell] = reply.total + reply.retried_total
                    self.failed.discard(cell)
                elif cell not in self.scores:
                    self.failed.add(cell)

        def conclude(late: Sequence[Reply]) -> Estimate:
            keep(late)
            return estimate

        keep(problem.stored)
        problem.publish(lambda: estimate)
        problem.conclude_with(conclude)
        # No reply changes what is asked next, so cells that failed before can be tried at once.
        unasked = [request._replace(since=problem.epoch) for request in self.requests]
        try:
            for unseen in range(len(unasked), 0, -_REPLIES_IN_A_STEP):
                keep((yield Step(unasked, min(_REPLIES_IN_A_STEP, unseen))))
                unasked = []
        except RunEnded as ended:
            keep(ended.replies)
        return estimate
