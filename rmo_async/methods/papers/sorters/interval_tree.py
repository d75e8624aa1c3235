"""Insertion by a random walk on a tree of intervals: Algorithms 8 and 9 of Jin et al.

They come from Ren, Liu and Shroff (2019). Each duel needs only a constant confidence, because the
walk can back out of a wrong turn.
"""

import math
from collections.abc import Sequence

from rmo_async.methods.duels.endings import Duel, decide, is_drawn
from rmo_async.methods.papers.sorters.insertion import place_between
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.methods.steps import side_by_side
from rmo_async.protocol import Routine

_STEP_CONFIDENCE = 15 / 16
"""Algorithm 9's q."""


def tree_insert(state: SortState, duel: Duel, item: int, ranked: Sequence[int]) -> Routine[int]:
    """Algorithm 8, IAI: attempt to insert, with ever finer precision.

    An item that no duel can part from this one leaves the tree, or no attempt would succeed.
    """
    rivals, precision = list(ranked), 0.25
    attempt, leaf = 0, None
    while leaf is None:
        attempt += 1
        delta = state.problem.delta / (state.problem.size - 1) * 6 / (math.pi * attempt) ** 2
        leaf = yield from _attempt_to_insert(state, duel, item, rivals, precision, delta)
        if leaf is None and (drawn := _drawn_with(state, item, rivals)):
            rivals = [rival for rival in rivals if rival not in drawn]
        else:
            precision /= 2
    upper, lower = [None, *rivals, None][leaf : leaf + 2]
    return place_between(state, item, ranked, upper, lower)


def _attempt_to_insert(
    state: SortState, duel: Duel, item: int, rivals: Sequence[int], precision: float, delta: float
) -> Routine[int | None]:
    """Algorithm 9, ATI. Returns how many rivals are above the item, or None if unsure.

    A node is the interval between two places in `rivals`. −1 and `len(rivals)` are the infinite
    ends. Only the current leaf's counter can be above 0, so one counter serves for all.
    """
    if not rivals:
        return 0
    depth = 1 + math.ceil(math.log2(1 + len(rivals)))
    most_steps = math.ceil(max(4 * depth, 512 / 25 * math.log(2 / delta)))
    path, counter = [(-1, len(rivals))], 0
    for step in range(1, most_steps + 1):
        upper, lower = path[-1]
        middle, at_leaf = (upper + lower) // 2, lower - upper == 1
        places = (upper, lower) if at_leaf else (upper, lower, middle)
        risk = 1 - _STEP_CONFIDENCE ** (1 / (len(places) if len(path) > 1 else 1))
        met = {place: rivals[place] for place in places if 0 <= place < len(rivals)}
        winners = yield from side_by_side(
            decide(duel, state.arena.match(item, rival), precision, risk) for rival in met.values()
        )
        if None in winners and _drawn_with(state, item, list(met.values())):
            return None
        won = dict(zip(met, winners, strict=True))
        # An unsure duel confirms nothing. An infinite end needs no duel.
        inside = won.get(upper) == met.get(upper) and won.get(lower, item) == item
        if at_leaf and inside:
            counter += 1
            slack = math.sqrt(step / 2 * math.log((math.pi * step) ** 2 / (3 * delta)))
            if counter > step / 2 + slack + 1:
                return lower
        elif counter:
            counter -= 1
        elif not inside:
            path.pop()
        elif won[middle] is not None:
            path.append((upper, middle) if won[middle] == item else (middle, lower))
    return path[-1][1] if counter >= 1 + 5 / 16 * most_steps else None


def _drawn_with(state: SortState, item: int, rivals: Sequence[int]) -> set[int]:
    matches = state.arena.matches
    met = ((rival, matches.get((min(item, rival), max(item, rival)))) for rival in rivals)
    return {rival for rival, match in met if match and is_drawn(match)}
