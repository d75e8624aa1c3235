"""The method's options, the choice of who buys the verdicts, and how far to ask ahead.

Very many items go to `many`. Otherwise the `Tournament` draws cells at random, and its bets prove.
By default a `Survey` buys beside it, and stops once more calls would add little about new prompts.
`Proving` lets the tournament buy alone. Either way, `conclusion` fits a model to every known
verdict, fills the rest of the table with its predictions, and reads the leaderboard off that.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import ClassVar

import numpy as np

from rmo_async.budget import check_amount
from rmo_async.errors import InputError
from rmo_async.methods.failed_cells import FailedCells
from rmo_async.methods.win_rate import many
from rmo_async.methods.win_rate.conclusion import conclude
from rmo_async.methods.win_rate.known_replies import KnownReplies
from rmo_async.methods.win_rate.leaderboard import live_estimate, lone_estimate
from rmo_async.methods.win_rate.planning import RunForecast, plan, surveys
from rmo_async.methods.win_rate.proving import Proving
from rmo_async.methods.win_rate.style_control import check_style_control
from rmo_async.methods.win_rate.survey import Survey
from rmo_async.methods.win_rate.tournament import Tournament
from rmo_async.protocol import Estimate, Problem, Reply, Request, Routine, RunEnded, Step

MAX_ITEMS = 1_024
MAX_ROUTES = 4_000_000
"""Oracles times ordered pairs."""

_MOST_AHEAD = 20_000
_STEPS_PER_WINDOW = 12
_SLOW_OPENING = 400
"""Calls for each item in the first round, where a round can take a day."""
# The best few are found by dropping items early, which needs fresher verdicts.
_AHEAD_WITH_TOP = 0.12


@dataclass(frozen=True, kw_only=True)
class WinRate:
    """Ranks by mean score against the field. Its proofs assume nothing about the oracles."""

    name: ClassVar[str] = "win-rate"

    look_ahead: float = 1.0
    """Scales how many requests are kept outstanding. More keeps more slots busy, and takes more
    calls, since each is chosen on older verdicts."""

    def __post_init__(self) -> None:
        check_amount("look_ahead", self.look_ahead)

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        if problem.size < 2:
            return lone_estimate(problem)
        if _has_many_items(problem):
            return (yield from many.ManyItems(problem, self.look_ahead).play())
        _refuse_too_large(problem)
        # With no item to leave out, only the order is left to find.
        whole = problem.top == problem.size
        tournament = Tournament(replace(problem, top=None) if whole else problem)
        check_style_control(problem, tournament.table)
        verdicts = KnownReplies(problem.stored)
        prove = partial(self.next_step, tournament)
        buyer: Survey | Proving
        if surveys(tournament.problem, tournament.table):
            buyer = Survey(tournament, verdicts, prove, self.look_ahead)
        else:
            buyer = Proving(tournament, verdicts, prove)
        finished: Estimate | None = None
        outstanding: deque[Request] = deque()

        def so_far() -> Estimate:
            estimate = live_estimate(tournament.problem, buyer.summary, tournament.proofs)
            prompts = len(tournament.table.labels.prompts) * (problem.until == "stable")
            return replace(estimate, prompts=prompts if prompts > 1 else None)

        def final_answer(unasked: Sequence[Reply]) -> Estimate:
            if finished:
                # It ignores its look-ahead: which of those calls came back is chance.
                ahead = {request.cell for request in outstanding}
                unasked = [reply for reply in unasked if reply.request.cell not in ahead]
                if not unasked:
                    return finished
            verdicts.add_unasked(unasked)
            return conclude(tournament, verdicts, buyer.model)

        problem.publish(so_far)
        problem.conclude_with(final_answer)
        try:
            while step := buyer.next_step():
                outstanding += step.ask
                buyer.absorb(replies := (yield step))
                for _ in replies:
                    outstanding.popleft()
        except RunEnded as ended:
            buyer.absorb(ended.replies)
            return so_far()
        finished = final_answer([])
        return finished

    def forecast(self, problem: Problem) -> RunForecast | None:
        """What a run will probably take and show. None where that depends on the verdicts."""
        if problem.size < 2:
            return None
        if _has_many_items(problem):
            return RunForecast(many.likely_calls(problem), None)
        _refuse_too_large(problem)
        return plan(problem)

    def next_step(self, tournament: Tournament, failures: FailedCells) -> Step | None:
        """The tournament's next step, if it runs alone."""
        tournament.retry(failures.due())
        window = self._window(tournament)
        if tournament.open.any() or tournament.retrying:
            ask = tournament.requests(max(window - tournament.asked + tournament.answered, 0))
            if outstanding := tournament.asked - tournament.answered:
                # A step costs CPU for every pair, so with many items it takes more replies.
                least = max(24, tournament.problem.size**2 // 200)
                block = max(window // _STEPS_PER_WINDOW, min(window // 2, least))
                return Step(
                    ask, outstanding if tournament.problem.slow else min(outstanding, block)
                )
        if due := failures.due(finishing=True):
            tournament.retry(due)
            return self.next_step(tournament, failures)
        return None

    def _window(self, tournament: Tournament) -> int:
        """How many requests to keep outstanding."""
        # Replies come in order, so one slow call holds up the rest, and the slowest of thousands
        # takes some thirty times the median. Only a window this wide keeps many slots busy.
        seen, size = tournament.answered, tournament.problem.size
        if tournament.problem.slow:
            opening = min(tournament.table.cells / 8, _SLOW_OPENING * size)
            return ceil(max(opening, min(3 * seen, 3 * _calls_to_come(tournament))))
        scale = self.look_ahead * (_AHEAD_WITH_TOP if tournament.problem.top else 1)
        wanted = min(scale * 6 * seen**0.8, _MOST_AHEAD)
        # What is outstanding when the last pair settles may be paid for in vain.
        ahead = min(wanted, tournament.table.cells / 5, _calls_to_come(tournament))
        return int(max(ahead, size * np.clip(12 * scale, 4, 12)))


def _calls_to_come(tournament: Tournament) -> float:
    """A low guess at the replies that the run still needs."""
    proofs, win_rates, open = tournament.proofs, tournament.win_rates, tournament.open
    gaps = np.abs(win_rates[:, None] - win_rates)[open]
    widths = -(proofs.lead + proofs.lead.T)[open]
    enough = 2 * np.maximum(np.maximum(gaps, proofs.tolerance - gaps), 1e-9)
    # Widths fall no faster than one over the time that the clocks have run.
    more_time = max((widths / enough).max(initial=0) - 1, 0.05)
    seen, cells = tournament.answered, tournament.table.cells
    if cells == np.inf:
        return float(seen * more_time)
    unseen = max(cells - seen, 0)
    return float(0.6 * unseen * (1 - (unseen / max(cells, 1)) ** more_time))


def _has_many_items(problem: Problem) -> bool:
    estimating = problem.until == "stable" and not problem.style_control
    return estimating and (_too_many_pairs(problem) or many.on_one_prompt(problem))


def _too_many_pairs(problem: Problem) -> bool:
    size = problem.size
    return size > MAX_ITEMS or len(problem.oracles) * size * (size - 1) > MAX_ROUTES


def _refuse_too_large(problem: Problem) -> None:
    if _too_many_pairs(problem):
        raise InputError(
            f"For proofs or style control, win-rate takes up to {MAX_ITEMS:,} items, and "
            f"{MAX_ROUTES:,} for oracles times ordered pairs; this run has {problem.size:,} items "
            f"and {len(problem.oracles):,} oracles. Rank fewer, or leave until, tolerance and "
            "style_control at their defaults, for an estimate."
        )
