"""Steps a method's generator and holds it to the protocol. It does no I/O."""

from collections.abc import Generator, Sequence

import numpy as np

from rmo_async.errors import MethodError
from rmo_async.protocol import CellId, Estimate, Method, Problem, Reply, RunEnded, Step
from rmo_async.ranking import RunResult
from rmo_async.scheduler.claims import ranking_of


class MethodStepper:
    def __init__(self, method: Method, problem: Problem, name: str) -> None:
        self.problem = problem
        self._name = name
        self._routine = method(problem)
        if not isinstance(self._routine, Generator):
            raise MethodError(f"Method {name!r} must be a generator function.")
        self._started = False
        self._outstanding = 0
        self._won, self._played = [0.0] * problem.size, [0] * problem.size
        self._final: Estimate | RunResult | None = None
        self._tallied: set[CellId] = set()

    def advance(self, replies: list[Reply]) -> Step | None:
        """The next step, or None once the method has returned."""
        self._tally(replies)
        self._outstanding -= len(replies)
        try:
            step = self._routine.send(replies) if self._started else next(self._routine)
        except StopIteration as stop:
            self._final = self._returned(stop.value)
            return None
        self._started = True
        if not isinstance(step, Step):
            raise MethodError(f"Method {self._name!r} yielded {step!r:.80}, not a Step.")
        self._outstanding += len(step.ask)
        if not 0 <= step.wait <= self._outstanding or not (step.wait or step.ask):
            raise MethodError(
                f"Method {self._name!r} waits for {step.wait} replies, "
                f"with {self._outstanding} requests outstanding."
            )
        return step

    def end(self, replies: list[Reply]) -> None:
        """Stop the method early, handing it the replies that it has not seen."""
        self._tally(replies)
        try:
            self._routine.throw(RunEnded(replies))
        except StopIteration as stop:
            self._final = self._returned(stop.value)
        except RunEnded:
            pass
        else:
            raise MethodError(f"Method {self._name!r} asked for more after the run had ended.")

    @property
    def takes_every_verdict(self) -> bool:
        """Whether to call `conclude`: the method asked for that, or it has given no answer."""
        problem = self.problem
        return bool(problem.final_answer or not (self._final or problem.best_so_far))

    def conclude(self, late: Sequence[Reply]) -> None:
        if final_answer := self.problem.final_answer:
            self._final = self._returned(final_answer(late))
        else:
            stored = [one for one in self.problem.stored if one.request.cell not in self._tallied]
            self._tally([*stored, *late])

    @property
    def estimate(self) -> Estimate | None:
        """The final one, if the method gave one."""
        return self._final if isinstance(self._final, Estimate) else None

    def result(self) -> RunResult:
        """The final answer, or else the best so far, by name and with no word of spending."""
        problem = self.problem
        estimate = self._final or self._returned((problem.best_so_far or self._by_mean_score)())
        return ranking_of(estimate, problem, self._name)

    def _tally(self, replies: Sequence[Reply]) -> None:
        """For a method that publishes no order of its own."""
        if self.problem.best_so_far:
            return
        for reply in replies:
            request, total, verdicts, *_ = reply.with_retried()
            for item, won in ((request.left, total), (request.right, verdicts - total)):
                self._won[item] += won
                self._played[item] += verdicts
            if verdicts:
                self._tallied.add(request.cell)

    def _by_mean_score(self) -> Estimate:
        means = [(won + 0.5) / (n + 1) for won, n in zip(self._won, self._played, strict=True)]
        return Estimate(
            sorted(range(len(means)), key=lambda item: -means[item]),
            notes=["The method published no order, so this one is by the mean score so far."],
        )

    def _returned(self, value: object) -> Estimate | RunResult:
        if isinstance(value, RunResult):
            return value
        value = value.tolist() if isinstance(value, np.ndarray) else value
        estimate = Estimate(value) if isinstance(value, list | tuple | range) else value
        if not isinstance(estimate, Estimate):
            raise MethodError(f"Method {self._name!r} returned {value!r:.80}, not an Estimate.")
        ranked, size = set(estimate.order), self.problem.size
        complete = not size or len(ranked) >= (self.problem.top or 1)
        if len(ranked) < len(estimate.order) or not complete or not ranked <= set(range(size)):
            raise MethodError(
                f"Method {self._name!r} must order the items' positions, each at most once."
            )
        return estimate
