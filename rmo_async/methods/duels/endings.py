"""Ends the duels that the papers would run for ever: on equal items, failures or spent cells."""

import math
from collections.abc import Callable
from typing import TypeAlias

from rmo_async.budget import check_amount
from rmo_async.errors import InputError
from rmo_async.methods.duels.arena import Match, MatchEnding
from rmo_async.methods.limits import ROUNDING
from rmo_async.protocol import Routine

Duel: TypeAlias = Callable[[Match, float, float], Routine[int | None]]
"""`duel(match, precision, delta)` returns the winner, or None if it is unsure.

It is likely to decide any gap |p − ½| above `precision`. If no oracle prefers an item, that item
is named with a chance of at most `delta`, unless the duel says otherwise.
"""

MAX_DRAWS = 10**12
"""For one pair and oracle. With tolerance 0, a simulator's counts would otherwise overflow."""
_PRIOR_DRAWS = 100


def check_draws(name: str, value: float | None, *, whole: bool = True) -> None:
    """Refuse an option that is no usable number of draws."""
    check_amount(name, value, positive=True, whole=whole)
    if value is not None and value > MAX_DRAWS:
        raise InputError(f"{name} is {value:g}, and the limit is {MAX_DRAWS:g}.")


def decide(duel: Duel, match: Match, precision: float, delta: float) -> Routine[int | None]:
    """Run a duel, unless the match is over. A whole table or a disagreement overrules it."""
    winner = None if is_over(match) else (yield from duel(match, precision, delta))
    if is_over(match) and (match.whole() is not None or match.ending == "disagreement"):
        return certain_winner(match)
    return winner


def is_over(match: Match) -> bool:
    match.ending = match.ending or _ending(match)
    return match.ending is not None


def is_drawn(match: Match) -> bool:
    """Whether the match was found to be over, with no winner."""
    return match.ending not in (None, "first", "second")


def certain_winner(match: Match) -> int | None:
    return {"first": match.pair[0], "second": match.pair[1]}.get(match.ending or "")


def dissenters(match: Match) -> list[int]:
    """The oracles that lean furthest to each of the two items."""
    tallies = match.whole() or match.totals
    sides = ([tally[side] / tally.draws for tally in tallies] for side in (0, 1))
    return [match.sources[means.index(max(means))].oracle for means in sides]


def anytime_radius(draws: float, delta: float) -> float:
    """How far a mean of scores strays from the truth, after any number of draws, but for `delta`.

    This is Robbins's normal-mixture bound, for Hoeffding's variance of ¼.
    """
    if not draws:
        return math.inf
    log_odds = math.log1p(draws / _PRIOR_DRAWS) - 2 * math.log(delta)
    return math.sqrt((draws + _PRIOR_DRAWS) * log_odds) / (2 * draws)


def _ending(match: Match) -> MatchEnding | None:
    if not match.sources:
        return "undecidable"
    whole, problem = match.whole(), match.arena.problem
    tallies = whole or match.totals
    spent = whole or max(tally.draws for tally in tallies) > MAX_DRAWS
    if not all(tally.draws for tally in tallies):
        return "undecidable" if spent else None
    delta = problem.delta / (math.comb(problem.size, 2) * len(tallies))
    radii = [0.0 if whole else anytime_radius(tally.draws, delta) for tally in tallies]
    # The least that each oracle's lead can be, whatever its failed draws would have said.
    firsts = [t.first / t.draws - r - 0.5 for t, r in zip(tallies, radii, strict=True)]
    seconds = [t.second / t.draws - r - 0.5 for t, r in zip(tallies, radii, strict=True)]
    for_first, for_second = max(firsts) > ROUNDING, max(seconds) > ROUNDING
    if for_first and for_second:
        return "disagreement"
    if whole and (for_first or for_second):
        return "first" if for_first else "second"
    tolerance = problem.tolerance_or_default
    if -min(*firsts, *seconds) <= tolerance + ROUNDING:
        return "too-close"
    # A gap above the tolerance, in any one oracle, would show as twice this in their mixture.
    visible = tolerance * min(match.shares) / 2
    radius = sum(share * r for share, r in zip(match.shares, radii, strict=True))
    hidden_by_failures = max(match.mean_scores(tallies)) + radius - 0.5 <= visible
    return "undecidable" if hidden_by_failures or spent else None
