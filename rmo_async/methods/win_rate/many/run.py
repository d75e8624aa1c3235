"""Asks where the answer is most in doubt, and stops when it is steady."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from rmo_async.methods.failed_cells import FailedCells
from rmo_async.methods.unread import with_retried, with_unranked
from rmo_async.methods.win_rate.many.cells import UnaskedCells, sampled_cases
from rmo_async.methods.win_rate.many.pairing import pairings
from rmo_async.methods.win_rate.many.standings import estimate
from rmo_async.methods.win_rate.many.strengths import Strengths
from rmo_async.methods.win_rate.many.win_rates import CERTAIN, WinRates, win_rates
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
from rmo_async.stats.arrays import Floats, Mask
from rmo_async.stats.seeds import hash_seed

# With fewer texts, judging enough of the table to prove its order is cheap.
FEWEST_TEXTS = 20

# Calls in flight are this share of the items or of the calls so far, within these limits.
_AHEAD, _LEAST_AHEAD, _MOST_AHEAD = 1 / 16, 32, 20_000
_SWEEPS, _OPENING_SWEEPS = 2, 20
# An item is given up after this many failures with no verdict.
_MOST_FAILURES = 6
# Candidates are drawn at random, so one draw with no cell left does not show that none is.
_TRIES = 5
# A judge that cannot tell the items apart is given up at this many times the likely calls.
_TIMES_LIKELY_CALLS = 4
# With little noise it is cheap to rule out the items that have barely played, so that is done.
_LITTLE_NOISE, _BARELY_KNOWN = 0.05, 0.25


def on_one_prompt(problem: Problem) -> bool:
    """Whether the job is many texts, each pair of which is judged on the same one prompt."""
    if problem.size < FEWEST_TEXTS:
        return False
    prompts = set()
    for view in problem.oracles:
        if view.weight and not view.finite:
            return False
        for pair in sampled_cases(view, problem.size) if view.weight else ():
            prompts |= {view.prompt(case) for cases in pair for case in cases} or {None}
            if len(prompts) > 1:
                return False
    return None not in prompts


def likely_calls(problem: Problem) -> int:
    """With the stored verdicts, which do not spare new items their share."""
    stored = [reply.request.pair for reply in problem.stored if reply.has_verdict]
    new = 1 - len({item for pair in stored for item in pair}) / problem.size
    afresh = _calls_afresh(problem)
    return max(afresh, len(stored) + round(new * afresh))


def _calls_afresh(problem: Problem) -> int:
    """Measured with a judge that picks the better of two random items 85% of the time."""
    size, top = problem.size, problem.top or problem.size
    return 20 * size if top == size else 4 * size + round(120 * min(top, size - top) ** 0.8)


class ManyItems:
    def __init__(self, problem: Problem, look_ahead: float) -> None:
        size = problem.size
        self._problem, self._look_ahead = problem, look_ahead
        self._top = problem.top if problem.top != size else None
        self._cells = UnaskedCells(problem)
        self._strengths = Strengths(size, len(problem.oracles))
        self._failed_cells = FailedCells(problem)
        self._random = np.random.default_rng(hash_seed(problem.seed, "many"))
        self._verdicts, self._failures, self._in_flight = np.zeros((3, size), dtype=np.intp)
        self._asked: deque[Request] = deque()
        self._calls = 0
        times = (
            _TIMES_LIKELY_CALLS * (DEFAULT_TOLERANCE / max(problem.tolerance_or_default, 1e-6)) ** 2
        )
        stored = [reply for reply in problem.stored if reply.has_verdict]
        self._cells.exclude(reply.request for reply in stored)
        self._learn(stored, _OPENING_SWEEPS)
        # However many verdicts earlier runs left, items that are new get their calls.
        earlier = 0 if self._verdicts.all() else self._calls
        afresh = _calls_afresh(problem)
        self._most_calls = max(max(times, 1) * afresh, earlier + afresh)

    def play(self) -> Routine[Estimate]:
        self._problem.publish(lambda: self._estimate(final=False))
        self._problem.conclude_with(self._final_answer)
        try:
            while step := self._next_step():
                self._absorb((yield step))
        except RunEnded as ended:
            self._absorb(ended.replies)
        return self._estimate(final=True)

    def _next_step(self) -> Step | None:
        size, asked = self._problem.size, self._asked
        ahead = min(
            self._look_ahead * max(_AHEAD * max(size, self._calls), _LEAST_AHEAD), _MOST_AHEAD
        )
        ahead = max(size, self._calls) if self._problem.slow else max(ahead, 2)
        requests = self._requests(int(ahead) - len(asked))
        while not (requests or asked) and (due := self._failed_cells.due(finishing=True)):
            requests = [cell for cell in due if not self._verdicts[list(cell.pair)].all()]
            np.add.at(self._in_flight, [item for cell in requests for item in cell.pair], 1)
        asked.extend(requests)
        wait = len(asked) if self._problem.slow or not requests else math.ceil(len(asked) / 2)
        return Step(requests, wait) if asked else None

    def _requests(self, count: int) -> list[Request]:
        if count <= 0 or self._calls >= self._most_calls or self._is_steady():
            return []
        odds = (self._verdicts + 2) / (self._verdicts + 2 + self._failures)
        working, importance = odds**2 * ~self._given_up, self._importance()
        strengths, cells, in_flight, random = (
            self._strengths,
            self._cells,
            self._in_flight,
            self._random,
        )
        requests: list[Request] = []
        for _ in range(_TRIES):
            for oracle, share in enumerate(random.multinomial(count, cells.weights).tolist()):
                if share:
                    requests += pairings(
                        strengths, cells, oracle, importance, working, in_flight, share, random
                    )
            if requests:
                break
        return requests

    @property
    def _given_up(self) -> Mask:
        return np.asarray((self._verdicts == 0) & (self._failures >= _MOST_FAILURES))

    def _importance(self) -> Floats:
        """What it would be worth to know each item's strength."""
        rates = self._rates
        if self._top is None:
            return rates.spread() ** 2
        distance = (rates.level - rates.edge(self._top)) / rates.doubt
        return np.asarray(np.exp(-0.5 * distance**2) * (rates.doubt > CERTAIN))

    def _is_steady(self) -> bool:
        problem, rates, top = self._problem, self._rates, self._top
        if not (self._verdicts | self._given_up).all():
            return False
        if top is not None:
            chances = rates.top_chances(top)
            # A tie at the edge stays in doubt for ever, among items with nothing left to learn.
            unknowable = self._cells.share.max() * math.sqrt(0.25 + self._given_up.sum())
            unsure = np.minimum(chances, 1 - chances)[rates.spread() > unknowable]
            misplaced = min(top - np.sort(chances)[-top:].sum(), unsure.sum())
            allowed = problem.delta * min(top, problem.size - top)
            outsiders = chances[(rates.doubt > _BARELY_KNOWN) & (chances < 0.5)].sum()
            noisiness = min(max(self._strengths.noise / _LITTLE_NOISE, 0.05), 1)
            return bool(misplaced <= allowed and outsiders <= allowed * noisiness)
        spread = math.sqrt(np.mean(rates.spread() ** 2))
        # While the doubts are wider than the noise, each verdict still halves one, as in a sort.
        noisy = np.mean(rates.doubt**2) <= self._strengths.noise / 4
        enough_to_sort = self._calls >= 2 * problem.size * math.log2(problem.size)
        return bool(spread <= 2 * problem.tolerance_or_default and (noisy or enough_to_sort))

    def _absorb(self, replies: list[Reply]) -> None:
        self._failed_cells.note(replies)
        answered = [self._asked.popleft() for _ in replies]
        np.subtract.at(self._in_flight, [item for cell in answered for item in cell.pair], 1)
        self._learn(replies, _OPENING_SWEEPS if self._problem.slow else _SWEEPS)

    def _learn(self, replies: Sequence[Reply], sweeps: int) -> None:
        oracles = self._problem.oracles
        replies = [with_retried(one) for one in replies if oracles[one.request.oracle].weight]
        for counts, judged in ((self._verdicts, True), (self._failures, False)):
            items = [x for one in replies if bool(one.verdicts) == judged for x in one.request.pair]
            np.add.at(counts, items, 1)
        self._calls += len(replies)
        self._strengths.add([reply for reply in replies if reply.verdicts])
        self._strengths.fit(sweeps)
        self._rates: WinRates = win_rates(self._strengths, self._cells).without(self._given_up)

    def _final_answer(self, late: Sequence[Reply]) -> Estimate:
        if late:
            self._learn(late, _SWEEPS)
        return self._estimate(final=True)

    def _estimate(self, *, final: bool) -> Estimate:
        judged, notes = self._verdicts > 0, []
        if self._calls >= self._most_calls and not self._is_steady():
            notes.append(
                "It stopped before the result was steady, because the judge barely tells the "
                "items in doubt apart. A smaller tolerance makes it go on."
            )
        found = estimate(self._problem, self._rates, judged, notes, final=final)
        return with_unranked(found, self._problem, set(np.flatnonzero(judged).tolist()))
