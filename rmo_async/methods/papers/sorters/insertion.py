"""Insertion sort, and plain binary insertion. Both lean on strong transitivity for their speed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from rmo_async.methods.duels.endings import Duel, decide
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.protocol import Routine

Insert: TypeAlias = Callable[[SortState, Duel, int, Sequence[int]], Routine[int]]
"""`insert(state, duel, item, ranked)` returns the item's place, and claims what it has shown.

Over a whole sort, its claims are all true, except with a chance of δ.
"""


def insertion_sort(state: SortState, duel: Duel, insert: Insert) -> Routine[None]:
    """Algorithm 7 of Jin et al. For a top K, each item is inserted among the best K so far."""
    for item in state.arena.shuffled():
        ranked = state.chain[: state.places]
        state.chain.insert((yield from insert(state, duel, item, ranked)) if ranked else 0, item)


def binary_insert(state: SortState, duel: Duel, item: int, ranked: Sequence[int]) -> Routine[int]:
    """Binary search, as Saad et al. (2023) use it: every duel is fought to the end.

    A drawn duel halves nothing, so the item may meet every rival, and δ is split for that.
    """
    size = state.problem.size
    delta = state.problem.delta / (size * (size - 1))
    rivals, upper, lower = list(ranked), None, None
    while rivals:
        middle = len(rivals) // 2
        rival = rivals.pop(middle)
        winner = yield from decide(duel, state.arena.match(item, rival), 0.0, delta)
        if winner == item:
            lower, rivals = rival, rivals[:middle]
        elif winner == rival:
            upper, rivals = rival, rivals[middle:]
    return place_between(state, item, ranked, upper, lower)


def place_between(
    state: SortState, item: int, ranked: Sequence[int], upper: int | None, lower: int | None
) -> int:
    """Claim that the item lies between two others. Among any that it drew with, margins decide."""
    start, end = 0, len(ranked)
    if upper is not None:
        state.claim(upper, (item, upper))
        start = ranked.index(upper) + 1
    if lower is not None:
        state.claim(item, (item, lower))
        end = ranked.index(lower)
    return start + sum(bool(state.arena.margins[item, other] <= 0) for other in ranked[start:end])
