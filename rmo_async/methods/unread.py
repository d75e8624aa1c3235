"""Paid verdicts that a method's tests never read, and that its last estimate should still use."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from rmo_async.protocol import CellId, Estimate, Problem, Reply


class UnreadVerdicts:
    """Those that are stored and never asked for, those got by a retry, and those that came late."""

    def __init__(self, problem: Problem) -> None:
        self._weights = [view.weight for view in problem.oracles]
        self._sent: list[Reply] = []
        self._stored: dict[CellId, Reply] = {}
        for reply in map(Reply.with_retried, problem.stored):
            earlier = self._stored.get(reply.request.cell)
            self._stored[reply.request.cell] = _plus(earlier, reply, 1) if earlier else reply

    def note(self, replies: Iterable[Reply], *, read: bool = True) -> None:
        """Call this with every reply that the method is sent."""
        for reply in replies:
            if not read:
                self._sent.append(reply.with_retried())
            elif reply.retried:
                self._sent.append(Reply(reply.request, reply.retried_total, reply.retried, 0))
            # An unlimited oracle's stored draws are the first that the method is sent.
            if self._stored and (stored := self._stored.get(reply.request.cell)):
                self._stored[reply.request.cell] = _plus(stored, reply.with_retried(), -1)

    def replies(self, late: Sequence[Reply]) -> list[Reply]:
        """Each has a verdict, by an oracle that counts. `late` is what `final_answer` is given."""
        every = (*self._stored.values(), *self._sent, *map(Reply.with_retried, late))
        return [one for one in every if one.verdicts > 0 and self._weights[one.request.oracle]]


def with_unranked(estimate: Estimate, problem: Problem, judged: Collection[int]) -> Estimate:
    """Moves the items that have no verdict to the end, and names them."""
    unjudged = [item for item in range(problem.size) if item not in judged and problem.size > 1]
    return replace(
        estimate,
        order=sorted(estimate.order, key=lambda item: item not in judged),
        unranked=[problem.items[item] for item in unjudged],
    )


def _plus(one: Reply, other: Reply, sign: int) -> Reply:
    verdicts = one.verdicts + sign * other.verdicts
    return Reply(one.request, min(max(one.total + sign * other.total, 0), verdicts), verdicts, 0)
