"""Whether a judge favours an answer for the place in which it is shown."""

import math
from collections.abc import Iterator

from rmo_async.ranking import RunResult
from rmo_async.results.findings import Interval
from rmo_async.text import ordinal, percent

# A fair judge's first answer wins half of the decided votes. These are distances from a half.
_CLEAR_LEAN, _SEVERE_LEAN = 0.02, 0.25
# In one call a place's score has a standard deviation near 1/3, and the range of up to eight
# places seldom passes 4.5 of those.
_CHANCE_GAP_IN_PLACES = 1.5


def leans(first_wins: Interval | None, beyond: float = _CLEAR_LEAN) -> bool:
    """Whether the whole interval lies that far from a half."""
    return first_wins is not None and max(first_wins.low - 0.5, 0.5 - first_wins.high) > beyond


def goes_by_position(result: RunResult) -> bool:
    """Whether position clearly decides most of every judge's verdicts, ties included."""
    return bool(result.health) and all(
        x.verdicts > x.ties
        and leans(x.first_wins, _SEVERE_LEAN * x.verdicts / (x.verdicts - x.ties))
        for x in result.health.values()
    )


def describe_lean(judge: str, first_wins: Interval) -> str:
    place, share = "first" if first_wins.value > 0.5 else "second", first_wins.value
    return (
        f"{judge} picks the {place} answer in {percent(max(share, 1 - share))} of its verdicts, "
        "not counting ties. A fair judge would be near 50%."
    )


def severe_leans(result: RunResult) -> Iterator[str]:
    for name, health in result.health.items():
        if (share := health.first_wins) and leans(share, _SEVERE_LEAN):
            yield describe_lean(name, share)


def milder_leans(result: RunResult) -> Iterator[str]:
    for name, health in result.health.items():
        if (share := health.first_wins) and leans(share) and not leans(share, _SEVERE_LEAN):
            yield describe_lean(name, share)
    for name, scores in result.place_scores.items():
        verdicts = result.health[name].verdicts if name in result.health else 0
        if len(scores) < 2 or not verdicts:
            continue
        best, worst, calls = max(scores), min(scores), verdicts / math.comb(len(scores), 2)
        if best - worst > max(_CHANCE_GAP_IN_PLACES / math.sqrt(calls), 2 * _CLEAR_LEAN):
            yield (
                f"When {name} orders several answers, the one shown "
                f"{ordinal(scores.index(best) + 1)} scores {percent(best)} and the one shown "
                f"{ordinal(scores.index(worst) + 1)} scores {percent(worst)}. "
                "A fair judge would give each place 50%."
            )
