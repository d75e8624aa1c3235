"""The gate as a method: it asks prompt by prompt, until it knows or can no longer know."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import ClassVar, Literal

from rmo_async.errors import InputError, suggest
from rmo_async.methods.gate.bet import Bet
from rmo_async.methods.gate.observations import Observation, Observations
from rmo_async.protocol import DEFAULT_TOLERANCE, Estimate, Problem, Reply, Routine, RunEnded, Step

# For tolerance 0, where only the budget ends a run on equal items.
_LEAST_STAKE = 0.002


@dataclass(frozen=True)
class Gate:
    """Is `candidate` better than `baseline` on new prompts? The answer is `Ranking.decision`.

    With a `margin`, "better" means that its mean score against the baseline is above ½ − margin,
    and "worse" that it is below that.
    """

    candidate: str
    baseline: str
    margin: float = 0.0

    name: ClassVar[str] = "gate"

    def __post_init__(self) -> None:
        if self.candidate == self.baseline:
            raise InputError(f"The candidate and the baseline are both {self.candidate!r}.")
        if not (isinstance(self.margin, Real) and 0 <= float(self.margin) < 0.5):
            raise InputError(
                f"The margin is a win rate from 0 to under 0.5, such as 0.05, not {self.margin!r}."
            )

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        for item in (self.candidate, self.baseline):
            if item not in problem.items:
                raise InputError(f"There is no item {item!r}. {suggest(item, problem.items)}")
        if problem.top is not None:
            raise InputError("A gate decides about one pair, and takes no top.")
        pair = problem.items.index(self.candidate), problem.items.index(self.baseline)
        observations = Observations(problem, *pair)
        evidence = _Evidence(self, problem, observations, pair)
        problem.publish(evidence.estimate)
        unasked = iter(observations)
        sizes: deque[int] = deque()
        while not evidence.settled:
            # Ask at once for all that any decision needs, and a share of what has been seen.
            ahead = max(int(evidence.soonest_decision), 2 + evidence.seen // 8)
            batch = list(islice(unasked, max(ahead - len(sizes), 0)))
            sizes.extend(map(len, batch))
            try:
                replies = yield Step([ask for requests in batch for ask in requests], sizes[0])
            except RunEnded as ended:
                rest = deque(ended.replies)
                while sizes and len(rest) >= sizes[0] and not evidence.settled:
                    evidence.add([rest.popleft() for _ in range(sizes.popleft())])
                break
            sizes.popleft()
            evidence.add(replies)
        return evidence.estimate()


class _Evidence:
    def __init__(
        self, gate: Gate, problem: Problem, observations: Observations, pair: tuple[int, int]
    ) -> None:
        self._gate, self._delta, self._observations = gate, problem.delta, observations
        self._pair = pair
        self._line = line = 0.5 - gate.margin
        default = min(DEFAULT_TOLERANCE, gate.margin / 2 or math.inf)
        self._tolerance = tolerance = default if problem.tolerance is None else problem.tolerance

        def bet(above: float, error: float) -> Bet:
            least_stake = min(tolerance or _LEAST_STAKE, DEFAULT_TOLERANCE)
            return Bet(max(above, 1e-6), error, observations.count, least_stake)

        # Equal items make both strict claims false. With a margin, "worse" only has to mean
        # "not above the line", so exactly one claim is false and each can have all of delta.
        error = problem.delta if gate.margin else problem.delta / 2
        self._better, self._worse = bet(line, error), bet(1 - line, error)
        self._hardly_better = bet(1 - line - tolerance, problem.delta)
        self._hardly_worse = bet(line - tolerance, problem.delta)
        self._sums = Observation(0.0, 0.0, 0.0)
        self.seen = 0

    def add(self, replies: list[Reply]) -> None:
        least, failed, weight = self._observations.read(replies)
        most = least + failed
        self._better.observe(least, weight)
        self._worse.observe(1 - most, weight)
        self._hardly_better.observe(1 - least, weight)
        self._hardly_worse.observe(most, weight)
        sums = self._sums
        self._sums = Observation(
            sums.score + weight * least, sums.failed + weight * failed, sums.weight + weight
        )
        self.seen += 1

    @property
    def decision(self) -> Literal["better", "worse", "undecided"]:
        return "better" if self._better.won else "worse" if self._worse.won else "undecided"

    @property
    def soonest_decision(self) -> float:
        return min(self._better.soonest_win, self._worse.soonest_win)

    @property
    def settled(self) -> bool:
        return self.soonest_decision in (0, math.inf) or self._within_tolerance

    @property
    def _within_tolerance(self) -> bool:
        return self._tolerance > 0 and self._hardly_better.won and self._hardly_worse.won

    def estimate(self) -> Estimate:
        gate, decision, sums = self._gate, self.decision, self._sums
        judged = sums.weight - sums.failed
        mean = min(sums.score / judged, 1.0) if judged > 1e-9 else None
        strictly = decision == "worse" or (decision == "better" and not gate.margin)
        leads = decision == "better" if strictly else mean is not None and mean > 0.5
        order = self._pair if leads else (self._pair[1], self._pair[0])
        scores = {} if mean is None else {gate.candidate: mean, gate.baseline: 1 - mean}
        other = {gate.candidate: gate.baseline, gate.baseline: gate.candidate}
        return Estimate(
            order,
            proven=[order] if strictly else [],
            decision=decision,
            guarantee=self._guarantee(),
            head_to_head={item: {other[item]: score} for item, score in scores.items()},
            notes=self._notes(mean),
        )

    def _guarantee(self) -> str:
        return (
            "The decision is about new prompts, drawn as these were: whether the candidate's mean "
            f"score against the baseline is above {100 * self._line:.4g}%, under these judges. "
            f"The chance of a wrong decision is at most {100 * self._delta:.4g}%."
        )

    def _notes(self, mean: float | None) -> list[str]:
        count, sums, notes = self._observations.count, self._sums, []
        if mean is not None:
            among = "draws" if math.isinf(count) else f"of {count:,} prompts"
            notes.append(f"The candidate scored {mean:.1%}, over {self.seen:,} {among}.")
        if sums.failed:
            notes.append(
                f"{sums.failed / sums.weight:.1%} of the verdicts failed. They count as losses "
                "against 'better', and as wins against 'worse'."
            )
        if self.decision == "undecided" and self._within_tolerance:
            notes.append(
                f"The score is within the tolerance, {self._tolerance:g}, of {self._line:g}"
                + (", or failures hide on which side it lies." if sums.failed else ".")
            )
        elif self.decision == "undecided" and self.settled:
            rest = ", whatever the verdicts on the rest" if self.seen < count else ""
            notes.append(f"Too few prompts to tell: {count:,} cannot decide it{rest}.")
        if self._observations.promptless:
            notes.append("Votes that name no prompt are each taken to be on a different one.")
        return notes
