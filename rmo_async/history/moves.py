"""How far each model moved, and whether by more than noise. See docs/proofs/compare.md."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from rmo_async.ranking import Ranking
from rmo_async.results.findings import Interval, Standing

# Delta is split among the models. One whose answers did not change is unlikely to have moved, so
# its share is only this much of another's.
_SHARE_IF_UNCHANGED = 0.02
# Only this much of delta is used, because the runs' intervals are approximate. With all of it, runs
# that judged a fifth of a small table had a false move in 7% of comparisons.
_SHARE_OF_DELTA = 0.5


@dataclass(frozen=True)
class Place:
    rank: int
    win_rate: float | None
    rating: float | None


@dataclass(frozen=True)
class Move:
    item: str
    before: Place | None
    """None if that run did not rank it."""
    after: Place | None
    field_change: float | None = None
    """The part of the change in win rate that comes from rivals who joined, left or changed."""
    own_change: float | None = None
    """The rest: the change in its win rate against the same rivals."""
    own_change_range: tuple[float, float] | None = None
    """All the models' ranges hold together, except with a chance near delta."""
    real: bool | None = None
    """Whether that range leaves out zero. None if there is no range."""


def steady_rivals(old: Ranking, new: Ranking, changed: Collection[str]) -> list[str]:
    """The models that both runs have, less those whose answers changed, unless most did."""
    common = [item for item in new.standings if item in old.standings]
    steady = [item for item in common if item not in changed]
    return steady if 2 * len(steady) >= len(common) else common


def moves(old: Ranking, new: Ranking, answers_changed: Mapping[str, int]) -> list[Move]:
    """In the later run's order, and then the models that left."""
    changed = {item for item, count in answers_changed.items() if count}
    rivals = set(steady_rivals(old, new, changed))
    before, after = _places(old), _places(new)
    shares = {
        item: _SHARE_IF_UNCHANGED if answers_changed.get(item) == 0 else 1
        for item in old.standings.keys() & new.standings.keys()
    }
    level = _SHARE_OF_DELTA * min(old.delta, new.delta) / (sum(shares.values()) or 1)
    found = []
    for item in after | before:
        places = before.get(item), after.get(item)
        then, now = (_against(x, item, rivals) if item in shares else None for x in (old, new))
        if not (then and now):
            found.append(Move(item, *places))
            continue
        own = now.rate - then.rate
        whole = _standings(new)[item].win_rate.value - _standings(old)[item].win_rate.value
        span = _range(then, now, level * shares[item])
        real = None if span is None else not span[0] <= 0 <= span[1]
        found.append(Move(item, *places, whole - own, own, span, real))
    return found


def _standings(ranking: Ranking) -> dict[str, Standing]:
    """Moves are measured in plain win rates, so that runs with and without control compare."""
    return ranking.style.plain if ranking.style_control and ranking.style else ranking.standings


def _places(ranking: Ranking) -> dict[str, Place]:
    rows, unranked = _standings(ranking), set(ranking.unranked)
    if rows:
        return {
            item: Place(rank, row.win_rate.value, row.rating.value)
            for rank, (item, row) in enumerate(rows.items(), 1)
        }
    ranked = (item for item in ranking.order if item not in unranked)
    return {item: Place(rank, None, None) for rank, item in enumerate(ranked, 1)}


class _Rate(NamedTuple):
    rate: float
    errors: tuple[float, float] | None
    """Its standard errors downwards and upwards, which differ near 0 and 1."""


def _against(ranking: Ranking, item: str, rivals: Collection[str]) -> _Rate | None:
    """The item's win rate against only these rivals."""
    if not (count := len(rivals) - (item in rivals)):
        return None
    row, field = _standings(ranking)[item], len(ranking.standings) - 1
    rate, scores = row.win_rate.value, ranking.head_to_head.get(item, {})
    if count < field:
        against = [score for rival, score in scores.items() if rival in rivals]
        if len(against) < count:
            return None
        rate += fmean(against) - fmean(scores.values())
    if not (interval := _noise(ranking, row)):
        return _Rate(rate, None)
    # At worst, all of a win rate's noise comes from these rivals.
    scale = field / count / _quantile(ranking.delta)
    down, up = interval.value - interval.low, interval.high - interval.value
    return _Rate(rate, (scale * down, scale * up))


def _noise(ranking: Ranking, row: Standing) -> Interval | None:
    """An interval on a fixed table leaves out the luck of the answers, and so cannot serve."""
    if row.likely_ranks:
        return None
    unlimited = ranking.cells is None and not ranking.prompts
    return row.new_prompts or (row.win_rate if unlimited else None)


def _range(then: _Rate, now: _Rate, level: float) -> tuple[float, float] | None:
    """Newcombe's interval for a difference."""
    if not (then.errors and now.errors):
        return None
    change, reach = now.rate - then.rate, _quantile(level)
    return (
        max(change - reach * math.hypot(now.errors[0], then.errors[1]), -1),
        min(change + reach * math.hypot(now.errors[1], then.errors[0]), 1),
    )


def _quantile(level: float) -> float:
    return -NormalDist().inv_cdf(level / 2)
