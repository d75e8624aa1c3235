"""Probe-Rank's sorter: Algorithms 1 and 2 of Jin et al. It needs only weak transitivity."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rmo_async.methods.duels.endings import Duel, decide, is_drawn
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.methods.steps import side_by_side
from rmo_async.protocol import Pair, Routine
from rmo_async.stats.arrays import Codes, Mask

_CLOSED = np.iinfo(np.int8).max


def probe_sort(state: SortState, duel: Duel) -> Routine[None]:
    """Algorithm 1: take out the best remaining item, again and again."""
    size = state.problem.size
    levels = np.ones((size, size), dtype=np.int8)
    np.fill_diagonal(levels, _CLOSED)
    remaining = np.array(state.arena.shuffled(), dtype=np.intp)
    candidates = remaining
    while len(state.leaders) < state.places:
        candidates = yield from _probe_max(state, duel, remaining, candidates, levels)
        # Several are left only if no duel can part them.
        leads = state.arena.margins[np.ix_(candidates, candidates)].sum(axis=1)
        best = int(candidates[leads.argmax()])
        state.leaders.append(best)
        remaining = remaining[remaining != best]
        # A new candidate can only be one that lost to the best in a duel of their own.
        in_play = (levels[best, remaining] == _CLOSED) | np.isin(remaining, candidates)
        candidates = _unbeaten(state, remaining[in_play], among=remaining)


def probe(state: SortState, duel: Duel, pair: Pair, level: int) -> Routine[int | None]:
    """Line 6 of Algorithm 2, where `level` is τ. δ is split over both directions of each pair."""
    size = state.problem.size
    delta = state.problem.delta / (size * (size - 1)) * 6 / (math.pi * level) ** 2
    return decide(duel, state.arena.match(*pair), 2.0**-level, delta)


def _probe_max(
    state: SortState,
    duel: Duel,
    remaining: Codes,
    candidates: Codes,
    levels: NDArray[np.int8],
) -> Routine[Codes]:
    """Algorithm 2, with S as `remaining` and U as `candidates`. Returns what is left of U."""
    while len(candidates) > 1:
        # Lines 4 and 5. A row is a candidate, and a column is any item.
        due = np.zeros((len(candidates), state.problem.size), dtype=bool)
        due[:, remaining] = (levels[candidates] != _CLOSED)[:, remaining]
        due &= ~state.known.beats[candidates]
        if not due.any():
            break
        level = int(levels[candidates][due].min())
        for wave in _waves(state, candidates, due & (levels[candidates] == level)):
            winners = yield from side_by_side(probe(state, duel, pair, level) for pair in wave)
            for pair, winner in zip(wave, winners, strict=True):
                if winner is not None:
                    state.claim(winner, pair)
                closed = winner is not None or is_drawn(state.arena.match(*pair))
                levels[pair] = levels[pair[::-1]] = _CLOSED if closed else level + 1
        candidates = _unbeaten(state, candidates, among=remaining)
    return candidates


def _unbeaten(state: SortState, items: Codes, among: Codes) -> Codes:
    return items[~state.known.beats[:, items][among].any(axis=0)]


def _waves(state: SortState, items: Codes, due: Mask) -> Iterator[list[Pair]]:
    """Split the due pairs into waves in which no item plays twice, as in a Swiss tournament.

    Running them all at once would pay for what transitivity is about to imply. Each wave skips
    what is implied by then, and pairs items of like standing, whose result implies the most.
    """
    beats = state.known.beats
    row_of = {item: row for row, item in enumerate(items.tolist())}
    while True:
        above, below = np.count_nonzero(beats, axis=0), np.count_nonzero(beats, axis=1)
        in_play = above < state.places
        due &= ~(beats[items] | beats[:, items].T) & (in_play[items, None] | in_play)
        standing = (above + 1) / (above + below + 2)
        free = np.ones(state.problem.size, dtype=bool)
        wave = []
        for item in sorted(items[due.any(axis=1)].tolist(), key=standing.item):
            if free[item] and len(choices := np.flatnonzero(due[row_of[item]] & free)):
                rival = int(choices[np.abs(standing[choices] - standing[item]).argmin()])
                wave.append((item, rival))
                free[item] = free[rival] = due[row_of[item], rival] = False
                if rival in row_of:
                    due[row_of[rival], item] = False
        if not wave:
            return
        yield wave
