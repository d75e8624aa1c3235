"""Tournaments of majority votes that find the best item."""

import math
from collections.abc import Callable, Sequence

from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.duels.single_oracle import majority
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.methods.steps import side_by_side
from rmo_async.protocol import Routine


def knock_out(arena: Arena, items: Sequence[int], votes: int) -> Routine[int]:
    """SELECT: Algorithm 1 of Mohajer et al. In a round of odd size, one item has a bye."""
    alive = arena.shuffled(items)
    while len(alive) > 1:
        pairs = zip(alive[::2], alive[1::2], strict=False)
        winners = yield from side_by_side(majority(arena.match(*pair), votes) for pair in pairs)
        # The bye goes to the front, so that it plays in the next round.
        alive = alive[2 * len(winners) :] + winners
    return alive[0]


def sieve(arena: Arena, items: Sequence[int], votes: int) -> Routine[int]:
    """Find the best of n/log n items, sift the rest against it, and find the best survivor.

    This follows Mohajer et al.'s account of Braverman, Mao and Weinberg (2016), with `votes` as c.
    """
    log_size = max(math.ceil(math.log2(len(items))), 1)
    few, careful = math.ceil(len(items) / log_size), votes * log_size
    shuffled = arena.shuffled(items)
    pivot = yield from knock_out(arena, shuffled[:few], careful)
    alive = shuffled[few:]
    while len(alive) > few and votes < careful:
        winners = yield from side_by_side(majority(arena.match(pivot, x), votes) for x in alive)
        alive = [winner for winner in winners if winner != pivot]
        votes *= 2
    return (yield from knock_out(arena, [pivot, *alive], careful))


def one_by_one(
    state: SortState,
    best_of: Callable[[Arena, Sequence[int], int], Routine[int]],
    places: int,
    votes: int,
) -> Routine[None]:
    """Find the best item, take it out, and start afresh."""
    remaining = list(range(state.problem.size))
    while len(state.leaders) < places:
        state.leaders.append((yield from best_of(state.arena, remaining, votes)))
        remaining.remove(state.leaders[-1])
