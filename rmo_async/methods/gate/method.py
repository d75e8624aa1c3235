"""The gate as a method: it asks prompt by prompt, until it knows or can no longer know."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from numbers import Real
from typing import ClassVar

from rmo_async.errors import InputError, suggest
from rmo_async.methods.gate.decision import SequentialTest
from rmo_async.methods.gate.history import Stage, earlier_stages, memo_of
from rmo_async.methods.gate.observations import Observation, Observations
from rmo_async.methods.gate.position import PositionBias
from rmo_async.methods.gate.scores import MeanScores
from rmo_async.methods.limits import ROUNDING
from rmo_async.methods.unread import UnreadVerdicts
from rmo_async.protocol import CellId, Pair, Problem, Reply, Request, Routine, RunEnded, Step
from rmo_async.ranking import GateDecision
from rmo_async.results.findings import GateResult, Interval
from rmo_async.text import counted


@dataclass(frozen=True)
class Gate:
    """Is `candidate` better than `baseline` on new prompts? It gives a `GateDecision`.

    With a `margin`, "better" means that its win rate against the baseline is above ½ − margin,
    and "worse" that it is not. A margin of 0.05 is five points: the line is at 45%.
    """

    candidate: str
    baseline: str
    margin: float = 0.0

    name: ClassVar[str] = "gate"
    kind: ClassVar[str] = "gate"

    def __post_init__(self) -> None:
        if self.candidate == self.baseline:
            raise InputError(f"The candidate and the baseline are both {self.candidate!r}.")
        if not (isinstance(self.margin, Real) and 0 <= float(self.margin) < 0.5):
            raise InputError(
                "The margin must be from 0 to under 0.5, such as 0.05 for five points of win "
                f"rate, not {self.margin!r}."
            )

    def __call__(self, problem: Problem) -> Routine[GateDecision]:
        for item in (self.candidate, self.baseline):
            if item not in problem.items:
                raise InputError(f"There is no item {item!r}. {suggest(item, problem.items)}")
        if problem.top is not None:
            raise InputError("A gate decides about one pair, and takes no top.")
        pair = problem.items.index(self.candidate), problem.items.index(self.baseline)
        return _GateRun(self, problem, pair).play()


class _VerdictsChanged(Exception):
    """An observation is not the one that the earlier test read."""


class _GateRun:
    def __init__(self, gate: Gate, problem: Problem, pair: Pair) -> None:
        self._gate, self._problem, self._candidate = gate, problem, pair[0]
        self._observations = Observations(problem, *pair)
        self._scores = MeanScores(problem, self._observations)
        self._unread = UnreadVerdicts(problem)
        self._slow = any(view.slow for view in problem.oracles if view.weight)
        self._asked: deque[tuple[int, int]] = deque()
        """Each outstanding cluster, with its number of requests."""
        self._ever_asked: set[CellId] = set()
        self._begin(earlier_stages(problem, self._observations))

    def _begin(self, earlier: list[Stage] | None) -> None:
        self._earlier, self._abandoned = earlier or [], earlier is None
        self._stages: list[Stage] = []
        self._test = SequentialTest(self._gate.margin, self._problem.delta, self._problem.tolerance)
        self._position = PositionBias(self._candidate)
        self._verdicts = self._failed = 0

    def play(self) -> Routine[GateDecision]:
        self._problem.publish(self._decision)
        self._problem.conclude_with(self._final_answer)
        try:
            try:
                yield from self._run_stages()
            except _VerdictsChanged:
                outstanding = sum(size for _, size in self._asked)
                self._asked.clear()
                self._begin(None)
                if outstanding:
                    self._note((yield Step([], outstanding)))
                yield from self._run_stages()
        except RunEnded as ended:
            self._note(ended.replies)
        return self._final_decision()

    def _run_stages(self) -> Routine[None]:
        for horizon, seen in self._earlier:
            yield from self._stage(horizon, seen, expected=seen)
        old = {key for _, seen in self._earlier for key in seen}
        if clusters := self._observations.clusters:
            new = [key for key in clusters if key not in old]
            yield from self._stage(len(new), new, {})
        else:
            yield from self._ask(count(), {})

    def _stage(
        self, horizon: int, clusters: Iterable[int], expected: Mapping[int, Observation]
    ) -> Routine[None]:
        self._test.bets.aim(horizon)
        self._stages.append(Stage(horizon, {}))
        return self._ask(clusters, expected)

    def _ask(self, clusters: Iterable[int], expected: Mapping[int, Observation]) -> Routine[None]:
        test, asked, unasked = self._test, self._asked, iter(clusters)
        has_more, someone_is_idle = True, False
        while not test.settled:
            room = max(self._room(), someone_is_idle)
            fresh = list(islice(unasked, room))
            has_more &= len(fresh) == room
            ask: list[Request] = []
            for cluster in fresh:
                ask += (requests := self._observations.requests(cluster))
                asked.append((cluster, len(requests)))
            self._ever_asked.update(request.cell for request in ask)
            if not asked:
                return
            wait = asked[0][1]
            try:
                # A prompt with a missing answer has nothing to ask.
                replies = (yield Step(ask, wait, has_more=has_more)) if ask or wait else []
            except RunEnded as ended:
                rest = deque(ended.replies)
                while asked and len(rest) >= asked[0][1] and not (test.settled or expected):
                    self._read([rest.popleft() for _ in range(asked[0][1])], expected)
                raise RunEnded(list(rest)) from None
            if not (someone_is_idle := len(replies) < wait):
                self._read(replies, expected)

    def _room(self) -> int:
        """How many more clusters to ask about now. It changes the cost, and never the decision.

        Asking for all that a lucky test would still need wastes little, since few are that lucky.
        The shares of `seen` were tuned on the `noisy` world of benchmarks/gate.py.
        """
        test, outstanding = self._test, len(self._asked)
        needed = min(test.early_end, 3 * (test.seen + 1))
        if self._slow:
            return 0 if outstanding else int(max(needed, 2 * test.soonest_answer, test.seen / 2))
        return max(int(max(needed, test.soonest_answer, 2 + test.seen / 6)) - outstanding, 0)

    def _read(self, replies: list[Reply], expected: Mapping[int, Observation]) -> None:
        self._note(replies)
        cluster, _ = self._asked.popleft()
        observation = self._observations.read(cluster, replies)
        if math.dist(expected.get(cluster, observation), observation) > ROUNDING:
            raise _VerdictsChanged
        self._test.add(observation)
        self._position.add(replies)
        self._verdicts += len(replies)
        self._failed += sum(reply.failed for reply in replies)
        if self._stages:
            self._stages[-1].seen[cluster] = observation

    def _note(self, replies: list[Reply]) -> None:
        self._scores.add(replies)
        self._unread.note(replies)

    def _final_answer(self, late: Sequence[Reply]) -> GateDecision:
        self._scores.add_unread(self._unread.replies(late), self._ever_asked)
        return self._final_decision()

    def _final_decision(self) -> GateDecision:
        """It also leaves the test for a later run to continue."""
        problem, test = self._problem, self._test
        problem.next_memo = problem.memo
        if len(self._stages) > len(self._earlier):
            over = test.decision != "undecided" or test.within_tolerance
            problem.next_memo = memo_of(problem, self._observations, self._stages, finished=over)
        return self._decision()

    def _decision(self) -> GateDecision:
        gate, test, by_position = self._gate, self._test, self._position_hides_worse()
        decision = "undecided" if by_position else test.decision
        mean, judged, tasks, worst_prompts = self._scores.summary()
        strictly = decision == "worse" or (decision == "better" and not gate.margin)
        leads = decision == "better" if strictly else mean is not None and mean > 0.5
        leader, rival = (gate.candidate, gate.baseline)[:: 1 if leads else -1]
        low, high = test.bounds()
        available = len(self._observations.prompts) or None
        forecast = available and test.seen and decision == "undecided" and not by_position
        return GateDecision(
            order=[leader, rival],
            proven={(leader, rival)} if strictly else set(),
            prompts=self._prompts_in(self._stages) if available else None,
            prompts_needed={rival: self._prompts_needed()} if forecast else {},
            decision=decision,
            gate=GateResult(
                **vars(gate),
                win_rate=None if mean is None else Interval(mean, min(low, mean), max(high, mean)),
                confidence=test.confidence,
                judged=judged,
                available=available,
                failures_hide_worse=test.failures_hide_worse,
                position_hides_worse=by_position,
                tasks=tasks,
                worst_prompts=worst_prompts,
            ),
            guarantee="The gate tests whether these judges would give the candidate a win rate "
            f"above {100 * test.line:.4g}% against the baseline, on new prompts like these. "
            "The chance of a wrong decision is at most "
            f"{100 * self._problem.delta:.4g}%.",
            notes=self._notes(by_position),
        )

    def _prompts_in(self, stages: Sequence[Stage]) -> int:
        return sum(len(self._observations.clusters[key]) for _, seen in stages for key in seen)

    def _prompts_needed(self) -> int | None:
        """If new clusters are as large as these."""
        needed, observations = self._test.observations_needed(), self._observations
        return needed and math.ceil(needed * len(observations.prompts) / len(observations.clusters))

    def _position_hides_worse(self) -> bool:
        """Such judges pull any build's score to ½, which would pass with a margin."""
        test = self._test
        within_margin = test.decision == "better" and test.line < 0.5 and test.bounds()[0] < 0.5
        return (within_margin or test.decision == "undecided") and self._position.rules_every_oracle

    def _notes(self, by_position: bool) -> list[str]:
        test, observations, notes = self._test, self._observations, []
        prompts = observations.prompts
        if self._abandoned:
            notes.append(
                "This is a new test, with its own chance of error. The last one had ended, or "
                "something has changed: its settings, its verdicts, its prompts or their weights. "
                "Repeating tests until one passes adds those chances up."
            )
        elif old := self._prompts_in(self._earlier):
            notes.append(f"This continues an undecided test of {old:,} prompts, at no extra risk.")
        if (clusters := len(observations.clusters)) < len(prompts):
            notes.append(
                f"The {len(prompts):,} prompts form {counted(clusters, 'cluster')}, and each "
                "cluster is one observation."
            )
        if missing := sum(bool(prompt.unanswered) for prompt in prompts):
            notes.append(
                f"An answer is missing on {missing:,} of the {len(prompts):,} prompts. "
                "Those count as losses against 'better', and as wins against 'worse'."
            )
        if share := self._failed / max(self._verdicts, 1):
            notes.append(
                f"{share:.1%} of the verdicts failed, or came after an attempt that may have "
                "hidden one. They count as losses against 'better', and as wins against 'worse'."
            )
        if test.decision == "undecided" and test.within_tolerance:
            notes.append(
                f"The win rate is within the tolerance, {100 * test.tolerance:.4g} points, of "
                f"{100 * test.line:.4g}%"
                + (", or unknown verdicts hide its side." if missing or share else ".")
            )
        elif test.decision == "undecided" and test.settled and not by_position and prompts:
            notes.append(f"Too few prompts to decide: there are {len(prompts):,}.")
        if observations.promptless:
            notes.append("Votes that name no prompt are each taken to be on a different one.")
        return notes
