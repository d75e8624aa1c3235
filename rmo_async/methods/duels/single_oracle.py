"""Duels that know only one oracle. With several, each draw comes from one picked at random."""

import math
from functools import reduce

from rmo_async.methods.duels.arena import Match
from rmo_async.methods.duels.endings import is_over
from rmo_async.methods.duels.sources import Tally
from rmo_async.protocol import Routine

# Even a unanimous oracle cannot pass `attempt_to_compare`'s bound with many fewer.
_FIRST_LOOK = 32


def majority(match: Match, votes: int) -> Routine[int]:
    """The duel of Mohajer, Suh and Elmahdy (2017): the higher score wins. It proves nothing.

    A coin breaks a tie, which the paper gives to the first.
    """
    if match.whole() is None:
        first, second, _ = yield from match.pooled(votes)
    if (whole := match.whole()) is not None:
        first, second = match.mean_scores(whole)
    if first == second:
        return match.pair[int(match.arena.random.integers(2))]
    return match.pair[first < second]


def successive_comparison(
    match: Match, precision: float, delta: float, *, accumulate: bool = False
) -> Routine[int | None]:
    """Probe-Rank's duel (Lou et al., 2022): ⌈2 ln(1/δ)/ε²⌉ draws, decided beyond ε/2.

    With `accumulate`, the pair's earlier draws count toward that number.
    """
    draws = math.ceil(2 * math.log(1 / delta) / precision**2)
    earlier = reduce(Tally.plus, match.totals) if accumulate else Tally()
    fresh = yield from match.pooled(max(draws - earlier.draws, 0))
    return _leader(match, earlier.plus(fresh), precision / 2)


def attempt_to_compare(match: Match, precision: float, delta: float) -> Routine[int | None]:
    """IIR's duel, ATC (Ren et al., 2019). It names a wrong winner with a chance of at most ½.

    It looks when the draws have doubled, not after each one, so that they can run side by side.
    """
    most = math.ceil(math.log(2 / delta) / (2 * precision**2))
    tally = Tally()
    while tally.draws < most and not is_over(match):
        more = min(max(tally.draws, _FIRST_LOOK), most - tally.draws)
        tally = tally.plus((yield from match.pooled(more)))
        bound = _hoeffding(tally.draws, 3 * delta / (math.pi * tally.draws) ** 2)
        if (winner := _leader(match, tally, bound)) is not None:
            return winner
    # A bare majority won't do: with soft scores, the worse item can lead in most samples.
    return _leader(match, tally, _hoeffding(most, (1 - delta) / 2)) if tally.draws == most else None


def _hoeffding(draws: int, delta: float) -> float:
    return math.sqrt(math.log(1 / delta) / (2 * draws))


def _leader(match: Match, tally: Tally, margin: float) -> int | None:
    if max(tally.first, tally.second) > (0.5 + margin) * tally.draws:
        return match.pair[tally.first < tally.second]
    return None
