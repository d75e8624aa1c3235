"""The check as a method, so that its calls take the usual path through the budget and journal."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rmo_async.check.labels import LabelledPair
from rmo_async.check.result import check_result, with_reasons_and_prices
from rmo_async.protocol import Problem, Reply, Request, Routine, RunEnded, Step
from rmo_async.results.check import CheckResult
from rmo_async.scheduler.job import Job

_REPLIES_IN_A_STEP = 256


class Check:
    """Asks each judge about the labelled pairs, in both orders."""

    name, kind = "rmo check", "check"
    replays = False

    def __init__(self, job: Job, pairs: Sequence[LabelledPair]) -> None:
        self._job, self.pairs = job, pairs
        self.requests = [request for pair in pairs for request in pair.asked]

    def unjudged(self, problem: Problem) -> list[Request]:
        stored = {reply.request for reply in problem.stored}
        return [request for request in self.requests if request not in stored]

    def with_journal(self, result: CheckResult, journal: Path, run: int) -> CheckResult:
        """The scheduler calls this just before it saves the result."""
        return with_reasons_and_prices(result, self._job, self.pairs, journal, run)

    def __call__(self, problem: Problem) -> Routine[CheckResult]:
        wanted, failed = set(self.requests), set[Request]()
        scores: dict[Request | None, float] = {}

        def keep(replies: Iterable[Reply]) -> None:
            for reply in replies:
                if (cell := reply.request) not in wanted:
                    continue
                if reply.has_verdict:
                    scores[cell] = reply.total + reply.retried_total
                    failed.discard(cell)
                elif cell not in scores:
                    failed.add(cell)

        def result(late: Sequence[Reply] = ()) -> CheckResult:
            keep(late)
            return check_result(self._job, self.pairs, scores, failed)

        keep(problem.stored)
        problem.publish(result)
        problem.conclude_with(result)
        unasked = self.requests
        try:
            for unseen in range(len(unasked), 0, -_REPLIES_IN_A_STEP):
                keep((yield Step(unasked, min(_REPLIES_IN_A_STEP, unseen))))
                unasked = []
        except RunEnded as ended:
            keep(ended.replies)
        return result()
