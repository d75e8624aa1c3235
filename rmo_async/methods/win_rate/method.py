"""The default method: which item will have the highest win rate on new prompts?

An item's *win rate* is its mean score against the others. Judging every pair on every prompt would
give a full table of verdicts (`table`). Most of its cells can be predicted from the rest, so this
method buys only some. It repeats four steps (`run`):

1. **Fit.** One model predicts every unseen cell from the verdicts so far (`model`, `scale`). Each
   verdict is also predicted from all the others, and any pattern in those residuals corrects the
   predictions (`calibration`). The filled table gives the win rates and their errors (`filled`).
2. **Stop** if the unseen cells add little to the error that the choice of prompts leaves anyway,
   both for the win rates and for the gaps between close neighbours (`goals`).
3. **Choose** the cells that would shrink the error most for their price (`choice`, `rounds`). Some
   more cells are picked at random. These *draws* test the model where it is confident.
4. **Buy** them, without waiting for the slowest.

The result makes two kinds of claim (`leaderboard`). *Separated* pairs come from a paired test with
prompts as the sample. *Proven* pairs are about this table alone, and come from bets on the random
draws that hold whatever the model predicts (`proofs`, `betting`).

The verdicts are the whole state, apart from a short record of each round's draws. So a run resumes
by fitting what is stored. Oracles that grade answers alone (`grades`) or order several at once
(`groups`) need no choosing. A ranking on a single prompt, or of very many items, is left to the
`many` package.
"""

from dataclasses import dataclass
from typing import ClassVar

from rmo_async.budget import check_amount
from rmo_async.errors import InputError
from rmo_async.methods.win_rate import many
from rmo_async.methods.win_rate.forecast import RunForecast, forecast
from rmo_async.methods.win_rate.groups import Groups, orders_groups
from rmo_async.methods.win_rate.leaderboard import lone_estimate
from rmo_async.methods.win_rate.run import Run
from rmo_async.protocol import Estimate, Problem, Routine

MAX_ITEMS = 1_024
MAX_ROUTES = 4_000_000
"""A route is one oracle and one ordered pair."""


@dataclass(frozen=True, kw_only=True)
class WinRate:
    """Ranks by mean score against the field."""

    name: ClassVar[str] = "win-rate"
    replays: ClassVar[bool] = False

    look_ahead: float = 1.0
    """Scales how many requests are asked at once. A larger value keeps the oracles busier, but
    takes more calls, since each is chosen on older verdicts."""

    def __post_init__(self) -> None:
        check_amount("look_ahead", self.look_ahead)

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        if problem.size < 2:
            return lone_estimate(problem)
        if _suits_many(problem):
            return (yield from many.ManyItems(problem, self.look_ahead).play())
        _refuse_too_large(problem)
        if any(orders_groups(problem, view) for view in problem.oracles):
            return (yield from Groups(problem, self.look_ahead).play())
        run = Run(problem, self.look_ahead)
        problem.publish(run.so_far)
        problem.conclude_with(run.conclude)
        yield from run.play()
        return run.so_far()

    def forecast(self, problem: Problem) -> RunForecast | None:
        """What a run will probably take and show. None where that depends on the verdicts."""
        if problem.size < 2:
            return None
        if _suits_many(problem):
            return RunForecast(many.likely_calls(problem), None)
        _refuse_too_large(problem)
        return forecast(problem)


def _suits_many(problem: Problem) -> bool:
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
