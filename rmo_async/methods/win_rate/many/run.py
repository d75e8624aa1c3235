"""The loop: it asks where the answer is least certain, and stops when it is steady."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import ndtr

from rmo_async.methods.win_rate.many.cells import OracleCells, on_one_prompt
from rmo_async.methods.win_rate.many.choice import choose_calls
from rmo_async.methods.win_rate.many.standings import SWEEPS_AFRESH, BoardFit, boards
from rmo_async.methods.win_rate.many.win_rates import distances_from_edge
from rmo_async.methods.win_rate.verdicts import MOST_FAILURES
from rmo_async.protocol import (
    DEFAULT_TOLERANCE,
    Estimate,
    Problem,
    Reply,
    Request,
    Routine,
    RunEnded,
    Step,
)
from rmo_async.stats.arrays import Floats, Mask, density
from rmo_async.stats.seeds import hash_seed

# Calls in flight, as a share of the items or of the calls so far, directly and in batches. Tuned on
# the simulated tables of benchmarks/many_items, for round trips against calls.
_AHEAD, _AHEAD_IN_BATCHES = 1 / 10, 0.3
_LEAST_AHEAD, _MOST_AHEAD = 32, 20_000
# A round of batches can take a day. Later rounds would only work on near-ties at the edge.
_MOST_ROUNDS = 12
_SWEEPS = 3
# A judge that cannot tell the items apart is given up at this many times the likely calls.
_TIMES_LIKELY_CALLS = 4
# With less noise than this, each verdict halves an item's range, as in a sort. Precision is then
# cheap, so the run aims for more of it.
_LITTLE_NOISE = 0.05
# A progress report has only so many rows beyond the top.
_LIVE_ROWS = 200

_GUARANTEE = (
    "Nothing is proven. The win rates, intervals, ranks and chances are statistical estimates of "
    "how these oracles judge these items, and allow for their noise. They say nothing of other "
    "prompts."
)


def likely_calls(problem: Problem) -> int:
    """Those still to buy. The stored verdicts do not spare new items their share."""
    cells, size = OracleCells(problem), problem.size
    stored = [reply.request for reply in problem.stored if reply.has_verdict]
    new = 1 - len({item for request in stored for item in request.pair}) / size
    if not (new or problem.unfinished) and ManyItems(problem, look_ahead=1).is_finished():
        return 0
    afresh = float(size * len(cells.graders))
    for panel in cells.panels:
        pairs = _pairs_afresh(problem) * cells.weights[panel].sum()
        pairs = 1 / (1 / pairs + 1 / (size * (size - 1) * cells.cases[panel[0]]))
        afresh += pairs / _worth_in_pairs(cells.widths[panel[0]])
    bought = sum(1 / math.comb(len(request.shown) or 2, 2) for request in stored)
    return math.ceil(max(afresh - bought, new * afresh))


def _pairs_afresh(problem: Problem) -> float:
    """Measured with a judge that picks the better of two random items 85% of the time."""
    size, top = problem.size, problem.top or problem.size
    return 20 * size if top == size else 4 * size + 120 * min(top, size - top) ** 0.8


def _worth_in_pairs(width: int) -> float:
    """The information in ordering this many equal items, in independent verdicts."""
    return math.comb(width, 2) * 3 / (width + 1)


class ManyItems:
    def __init__(self, problem: Problem, look_ahead: float) -> None:
        self._problem, self._look_ahead = problem, look_ahead
        self._top = problem.top if problem.top != problem.size else None
        self._cells = cells = OracleCells(problem)
        self._board = BoardFit(problem, cells, np.flatnonzero(cells.weights).tolist())
        self._slow = any(view.slow for view in problem.oracles if view.weight)
        self._random = np.random.default_rng(hash_seed(problem.seed, "many", len(problem.stored)))
        self._panel_size = {oracle: len(panel) for panel in cells.panels for oracle in panel}
        self._answered, self._failed, self._in_flight = np.zeros((3, problem.size))
        """Each item's calls."""
        self._outstanding = 0
        self._last_wave: Counter[Request] = Counter()
        """Its outstanding requests. Any others that are outstanding are overdue."""
        self._replies: list[Reply] = []
        self._unfinished = [x for x in problem.unfinished if x.oracle in self._panel_size]
        cells.exclude([*(reply.request for reply in problem.stored), *self._unfinished])
        again = set(self._unfinished)
        self._learn([x for x in problem.stored if x.request not in again], SWEEPS_AFRESH)
        # However many verdicts earlier runs left, items that are new get their calls.
        earlier = 0 if self._board.judged.all() else self._calls
        tolerance = max(problem.tolerance_or_default, 1e-6)
        times = max(_TIMES_LIKELY_CALLS * (DEFAULT_TOLERANCE / tolerance) ** 2, 1)
        self._most_calls = max(times * _pairs_afresh(problem), earlier + _pairs_afresh(problem))
        self._rounds = len(problem.memos)
        """Of batches, with those of this job's earlier runs."""
        # A finer tolerance takes more rounds, and so does a job that fills each one to its limit.
        scale = max(times / _TIMES_LIKELY_CALLS, _pairs_afresh(problem) / (5 * _MOST_AHEAD), 1)
        self._most_rounds = _MOST_ROUNDS * scale

    def play(self) -> Routine[Estimate]:
        self._problem.publish(lambda: self._estimate(final=False))
        self._problem.conclude_with(self._final_answer)
        try:
            # A text can fail with its partner, so those without a grade get two more tries.
            for _ in range(3):
                if ask := [x for one in self._board.graded for x in one.requests(self._random)]:
                    self._learn((yield Step(ask, len(ask))), 0)
            ask = self._unfinished or self._next_requests()
            while ask or self._outstanding:
                yield from self._step(ask)
                paused, ask = not ask, self._next_requests()
                # The last wave has left it steady. Overdue replies still count, but they do not
                # reopen the run, which could then wait for more like them again and again.
                while paused and not ask and self._outstanding:
                    yield from self._step([])
        except RunEnded as ended:
            self._learn(ended.replies, _SWEEPS)
        return self._estimate(final=False)

    def is_finished(self) -> bool:
        """Whether a run would ask for nothing beyond the stored verdicts. Don't `play` after it."""
        graded = all(one.judged.all() for one in self._board.graded)
        return graded and not self._next_requests()

    def _step(self, ask: list[Request]) -> Routine[None]:
        """Two waves overlap: the older one is read while the newer keeps the slots busy."""
        self._count(self._in_flight, ask, 1)
        self._outstanding += len(ask)
        wait = self._last_wave.total() or math.ceil(len(ask) / 2)
        if self._slow or not ask:
            wait = self._outstanding
        new_round = self._slow and bool(ask) and ask is not self._unfinished
        self._rounds += new_round
        memo = f"round {self._rounds}" if new_round else ""
        replies = yield Step(ask, wait, patient=self._slow, has_more=bool(ask), memo=memo)
        answered = [reply.request for reply in replies]
        self._last_wave = Counter(ask) - Counter(answered)
        self._count(self._in_flight, answered, -1)
        self._outstanding -= len(replies)
        self._learn(replies, SWEEPS_AFRESH if self._slow else _SWEEPS)

    @property
    def _calls(self) -> float:
        """A group counts as the pairs that would show as many items."""
        return float((self._answered + self._failed).sum() / 2)

    @property
    def _gives_up(self) -> bool:
        return self._calls >= self._most_calls or (self._slow and self._rounds >= self._most_rounds)

    def _next_requests(self) -> list[Request]:
        cells, compared, size = self._cells, self._board.compared, self._problem.size
        if not compared or self._gives_up:
            return []
        importance, excess = self._uncertainty()
        if excess <= 1:
            importance = 1.0 * (self._in_play & (self._answered == 0))
            if not importance.any():
                return []
        ahead = self._look_ahead * max(_AHEAD * max(size, self._calls), _LEAST_AHEAD)
        if self._slow:
            # The last round would overshoot, so rounds shrink as the goal comes near.
            share = np.clip(_AHEAD_IN_BATCHES * (excess - 1), _AHEAD * 2, _AHEAD_IN_BATCHES)
            ahead = max(share * self._calls, size * (excess > 2), _LEAST_AHEAD)
        room = max(round(min(ahead, _MOST_AHEAD) - self._in_flight.sum() / 2), 1)
        reliability = ((self._answered + 2) / (self._answered + 2 + self._failed)) ** 2
        reliability *= self._in_play
        weights = np.array([cells.weights[panel].sum() for panel in cells.panels])
        requests: list[Request] = []
        for panel, pairs in zip(
            cells.panels, self._random.multinomial(room, weights / weights.sum()), strict=True
        ):
            # One oracle's cells can run out while a light one's are left.
            calls = math.ceil(2 * max(pairs, not requests) / cells.widths[panel[0]])
            if calls:
                requests += choose_calls(
                    compared.strengths,
                    cells,
                    panel,
                    importance,
                    reliability,
                    self._in_flight,
                    calls,
                    self._random,
                )
        return requests

    @property
    def _in_play(self) -> Mask:
        given_up = (self._answered < 1e-9) & (self._failed > MOST_FAILURES - 1e-9)
        return np.asarray(~given_up & (self._cells.missing < 1))

    def _uncertainty(self) -> tuple[Floats, float]:
        """What it would be worth to know each item's strength; and how much judging every pair
        would change the result, as a multiple of what is allowed. At 1 the result is steady."""
        problem, rates, top, playing = self._problem, self._board.rates, self._top, self._in_play
        assert self._board.compared
        strictness = np.clip(self._board.compared.strengths.noise / _LITTLE_NOISE, 0.05, 1)
        if top is None or top >= playing.sum():
            variances = (rates.reducible * density(rates.level) * playing) ** 2
            enough = 2 * problem.tolerance_or_default * strictness
            return variances, variances.mean() / max(enough**2, 1e-12)
        distances = np.full(problem.size, np.inf)
        distances[playing] = distances_from_edge(
            rates.level[playing], rates.reducible[playing], top
        )
        # A tie at the edge would stay open for ever, so an item counts for less as its error comes
        # down to the judge's noise. The power was tuned on the simulated tables.
        misplaced = ndtr(-np.abs(distances)) @ rates.unseen**0.25 / 2
        allowed = problem.delta * min(top, problem.size - top) * strictness
        importance = np.exp(-0.5 * distances**2) * rates.unseen
        return importance, misplaced / allowed

    def _learn(self, replies: Sequence[Reply], sweeps: int) -> None:
        self._replies += replies
        self._count(self._answered, [x.request for x in replies if x.has_verdict], 1)
        self._count(self._failed, [x.request for x in replies if not x.has_verdict], 1)
        self._board.add(replies, sweeps)

    def _count(self, calls: Floats, requests: Sequence[Request], sign: int) -> None:
        """Add to each item's calls. One call answers many requests if it has a group or a panel."""
        for request in requests:
            if panel := self._panel_size.get(request.oracle):
                share = sign * request.draws / panel / (len(request.shown or request.pair) - 1)
                calls[request.left] += share
                calls[request.right] += share

    def _final_answer(self, late: Sequence[Reply]) -> Estimate:
        if late:
            self._learn(late, _SWEEPS)
        return self._estimate(final=True)

    def _estimate(self, *, final: bool) -> Estimate:
        problem, board = self._problem, self._board
        order, unranked = board.order(), np.flatnonzero(~board.judged).tolist()
        compared, values = board.compared, board.rates.value.tolist()
        places = {
            problem.oracles[oracle].name: compared.place_scores(oracle)
            for oracle in self._panel_size
            if compared and order
        }

        def answer_score(oracle: int, item: int, case: Hashable) -> float | None:
            return values[item] if board.judged[item] else None

        return Estimate(
            [*order, *unranked],
            basis="win-rate",
            guarantee=_GUARANTEE,
            standings=board.standings(order[: None if final else (self._top or 0) + _LIVE_ROWS]),
            unranked=[problem.items[item] for item in unranked],
            boards=boards(problem, self._cells, self._replies) if final else {},
            baseline=None if problem.baseline is None else problem.items[problem.baseline],
            first_scores={name: one[0] for name, one in places.items() if len(one) == 2},
            place_scores={name: one for name, one in places.items() if len(one) > 2},
            answer_score=answer_score if final and on_one_prompt(problem) else None,
            notes=self._notes() if final else [],
        )

    def _notes(self) -> list[str]:
        notes = []
        if self._gives_up and self._board.compared and self._uncertainty()[1] > 1:
            why = "the judge barely tells the closest items apart"
            if self._calls < self._most_calls:
                why = f"it had taken {self._rounds} rounds of batches"
            notes.append(
                f"It stopped before the result was steady, because {why}. "
                "A smaller tolerance makes it go on."
            )
        if self._board.rates.rise.any() or self._board.rates.fall.any():
            notes.append(
                "Some verdicts failed or some answers are missing. Each item's interval and chance "
                "allow that it would have lost those, and that its rivals would have won theirs."
            )
        if self._board.graded:
            notes.append(
                "One grade for each text can't show how noisy a judge is, so the intervals and "
                "chances assume a typical LLM judge's noise. For an exact metric they are too wide."
            )
        return notes
