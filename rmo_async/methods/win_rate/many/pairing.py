"""Picks the pairs whose verdicts would most shrink the doubts that matter."""

import numpy as np

from rmo_async.methods.win_rate.many.cells import UnaskedCells
from rmo_async.methods.win_rate.many.strengths import Strengths
from rmo_async.protocol import Request
from rmo_async.stats.arrays import Floats, Ints

# Each needy item is weighed against this many needy neighbours, and this many others.
_RIVALS, _OPPONENTS = 6, 10
# A call in flight counts this many times over, since its verdict may settle the item.
_DECAY = 2.0
_NEGLIGIBLE = 1e-6
# Pairs that share no item are taken together, down to this share of the best one's value.
_NEARLY = 0.7


def pairings(
    strengths: Strengths,
    cells: UnaskedCells,
    oracle: int,
    importance: Floats,
    working: Floats,
    in_flight: Ints,
    count: int,
    random: np.random.Generator,
) -> list[Request]:
    """Up to `count` requests, which are added to `in_flight`, a count for each item.

    An item's importance is what it would be worth to know its strength exactly, and `working` is
    from 0 to 1 for how likely its calls are to give a verdict.
    """
    mean, variance, size = strengths.mean, strengths.variance, len(importance)
    # The share of an item's variance that a verdict against its equal removes.
    reach = 2 / np.pi * variance / (strengths.noise + 2 * variance)
    need = importance * working * reach / (1 + _DECAY * in_flight * reach) ** 2
    left, right = _candidates(mean, need, count, random)
    askable = [key not in cells.exhausted[oracle] for key in (left * size + right).tolist()]
    left, right = left[askable], right[askable]
    gap = strengths.placed_mean[0, left] - strengths.placed_mean[1, right]
    doubt = strengths.placed_variance[0, left] + strengths.placed_variance[1, right]
    forecast = strengths.forecast(gap, doubt, oracle)
    information = forecast.slope**2 / forecast.variance * working[left] * working[right]
    # Ties must not go by position in the list, which is often sorted by quality already.
    information *= random.uniform(0.99, 1, len(information))

    # Calls in flight will take some of an item's doubt away, so its next is worth less.
    alone, crowding = importance * strengths.covariance**2 / variance, _DECAY * reach
    requests: list[Request] = []
    least = 0.0
    while len(requests) < count:
        worth = alone / (1 + crowding * in_flight) ** 2
        values = information * (worth[0, left] + worth[1, right])
        if (best := values.max(initial=0)) <= least:
            break
        least = max(least, _NEGLIGIBLE * best)
        good = np.flatnonzero(values >= _NEARLY * best)
        good = good[np.argsort(-values[good], kind="stable")]
        playing: set[int] = set()
        for pair, one, other in np.array([good, left[good], right[good]]).T.tolist():
            if one not in playing and other not in playing and len(requests) < count:
                information[pair] = 0
                if request := cells.take(oracle, one, other):
                    requests.append(request)
                    playing.update((one, other))
        in_flight[list(playing)] += 1
    return requests


def _candidates(
    mean: Floats, need: Floats, count: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """The neediest items, against their neighbours among those and among all, in both orders."""
    size, shuffled = len(mean), random.permutation(len(mean))
    order = shuffled[np.argsort(mean[shuffled], kind="stable")]
    places = np.sort(np.argsort(-need[order] * random.uniform(0.99, 1, size))[: 2 * count])
    rivals = np.arange(len(places))[:, None] + np.arange(1, _RIVALS + 1)
    # Near neighbours run out, so distances of every scale are tried, and most for the neediest.
    shares = need[order[places]] + 1e-300
    seekers = np.concatenate(
        [places, random.choice(places, _OPPONENTS * len(places), p=shares / shares.sum())]
    )
    steps = (size ** random.random(len(seekers))).astype(np.intp)
    steps *= random.choice([-1, 1], len(steps))
    steps[(seekers + steps < 0) | (seekers + steps >= size)] *= -1
    ones = np.concatenate([np.repeat(places, _RIVALS), seekers])
    others = np.concatenate([places.take(rivals.ravel(), mode="clip"), seekers + steps])
    fit = (others >= 0) & (others < size) & (others != ones)
    ones, others = order[ones[fit]], order[others[fit]]
    pairs = np.sort(np.concatenate([ones * size + others, others * size + ones]))
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], size)
