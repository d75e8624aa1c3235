"""Draws for many pairs, chosen before any verdict is seen."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from rmo_async.methods.duels.arena import Arena
from rmo_async.methods.duels.sources import Tally
from rmo_async.methods.steps import side_by_side
from rmo_async.protocol import Routine

# Enough to fill any oracle's slots, without a generator in memory for every pair.
_PAIRS_AT_ONCE = 2_048
OPENING_SHARE = 1 / 20
"""What an opening round may add to a run that does reach its end."""
_OPENING_DRAWS_FOR_A_PAIR = 64


def play(arena: Arena, pairings: Iterable[tuple[int, int, int]]) -> Routine[list[Tally]]:
    """Tally each (item, opponent, draws). `Tally.first` is the item's score."""
    tallies: list[Tally] = []
    pairings = iter(pairings)
    while block := list(islice(pairings, _PAIRS_AT_ONCE)):
        played = yield from side_by_side(arena.match(i, j).pooled(n) for i, j, n in block)
        tallies += [
            tally if item < opponent else Tally(tally.second, tally.first, tally.draws)
            for (item, opponent, _), tally in zip(block, played, strict=True)
        ]
    return tallies


def round_robin(arena: Arena, draws: int) -> Routine[None]:
    """Share out `draws` over all pairs.

    Against the clock it plays in passes that double, so that a stop finds no pair far behind.
    """
    done, pairs = 0, math.comb(arena.problem.size, 2)
    while done < draws:
        more = min(max(done, pairs), draws - done) if arena.problem.timed else draws
        yield from play(arena, _spread_evenly(arena, more))
        done += more


def opening_round(arena: Arena, most: float, notes: list[str]) -> Routine[None]:
    """A round robin of up to `most` draws, for a run that may be stopped long before its end.

    One duel can use up a small budget, which would leave the other items unseen.
    """
    if draws := int(min(most, _OPENING_DRAWS_FOR_A_PAIR * math.comb(arena.problem.size, 2))):
        notes.append(
            f"The budget may not suffice, so up to {draws:,} draws were first spread over the "
            "pairs, to order the items that the method might not reach."
        )
        yield from round_robin(arena, draws)


def _spread_evenly(arena: Arena, draws: int) -> Iterator[tuple[int, int, int]]:
    """Every item plays equally often, or nearly."""
    ring = arena.shuffled()
    size, pairs = len(ring), math.comb(len(ring), 2)
    each, spare = divmod(draws, pairs or 1)
    for number in range(min(draws, pairs)):
        distance, seat = divmod(number, size)
        yield ring[seat], ring[(seat + distance + 1) % size], each + (number < spare)
