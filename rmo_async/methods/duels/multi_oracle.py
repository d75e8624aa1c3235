"""Compare and Try-Compare: Algorithms 3 to 6 of Jin, Wu, Gu and Farnoud (2025).

A set of oracles is a list of counts, because Algorithm 4 samples them with replacement. Copies of
one oracle share a request and an estimate, which is what makes a million draws cheap to simulate.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import TypeAlias

from rmo_async.methods.duels.arena import Match
from rmo_async.methods.duels.endings import is_over
from rmo_async.methods.duels.sources import Tally
from rmo_async.protocol import Routine

TryCompare: TypeAlias = Callable[[Match, float, float, float], Routine[int | None]]

N0 = 64
"""Algorithm 4's n₀ is this over h²."""


def try_compare(match: Match, delta: float, subset: float, gap: float) -> Routine[int | None]:
    """Algorithm 4: look for `subset` (s) oracles with a gap of `gap` (h)."""
    oracles = len(match.sources)
    sample = 2 ** math.ceil(math.log2(26 * math.log(1 / delta) * oracles / subset))
    copies = match.arena.random.multinomial(sample, [1 / oracles] * oracles).tolist()
    return _eliminate(match, delta, subset, copies, N0 / gap**2, reuse=False)


def practical_try_compare(
    match: Match, delta: float, subset: float, gap: float, *, n0: float = N0
) -> Routine[int | None]:
    """Algorithm 5. It tests on the draws that chose the oracles, so `delta` does not bound it."""
    return _eliminate(match, delta, subset, [1] * len(match.sources), n0 / gap**2, reuse=True)


def compare(
    match: Match, precision: float, delta: float, *, attempt: TryCompare = try_compare
) -> Routine[int | None]:
    """Algorithms 3 and 6: try ever fewer good oracles, and ever smaller gaps."""
    oracles = len(match.sources)
    for r_max in count(1):
        if precision**2 >= 4 * math.log(2 * oracles) * oracles * 2.0**-r_max:
            break
        delta_r = delta / (10 * r_max**3 * max(math.log(oracles), 1))
        for r in range(r_max + 1):
            subset = max(oracles * 2.0 ** (r - r_max), 1)
            winner = yield from attempt(match, delta_r, subset, 2 ** (-r / 2))
            if winner is not None or is_over(match):
                return winner
    return None


def _eliminate(
    match: Match, delta: float, subset: float, copies: list[int], n0: float, *, reuse: bool
) -> Routine[int | None]:
    """The loop of Algorithms 4 and 5. Each item keeps its own set: the oracles kindest to it."""
    round_draws = n0 * sum(copies)
    threshold = math.sqrt(2 * math.log(2 / delta) / round_draws)
    kept = [copies, copies]
    tallies = [Tally()] * len(copies)
    for _ in range(math.ceil(math.log(len(copies) / subset, 4 / 3)) + 1):
        size = sum(kept[0])
        each = math.ceil(round_draws / size)
        fresh = yield from match.tally([each * max(both) for both in zip(*kept, strict=True)])
        tallies = list(map(Tally.plus, tallies, fresh)) if reuse else fresh
        for side, item in enumerate(match.pair):
            means = [tally[side] / (tally.draws or 1) for tally in tallies]
            mean = sum(n * mean for n, mean in zip(kept[side], means, strict=True)) / size
            if mean - 0.5 >= threshold:
                return item
            kept[side] = _better_half(kept[side], means)
        if is_over(match):
            break
    return None


def _better_half(copies: Sequence[int], means: Sequence[float]) -> list[int]:
    """Those at or above the median."""
    half, room = [0] * len(copies), math.ceil(sum(copies) / 2)
    for oracle in sorted(range(len(copies)), key=means.__getitem__, reverse=True):
        half[oracle] = min(copies[oracle], room)
        room -= half[oracle]
    return half
