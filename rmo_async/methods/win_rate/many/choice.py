"""Picks the pairs or groups whose verdicts would most shrink the variances that matter."""

from heapq import heapify, heappop, heappush

import numpy as np

from rmo_async.methods.win_rate.many.cells import OracleCells
from rmo_async.methods.win_rate.many.strengths import Strengths
from rmo_async.protocol import Request
from rmo_async.stats.arrays import Floats, Ints

# These were tuned on the simulated tables of benchmarks/many_items, with seeds below 10,000.
_OPPONENTS = 48
"""How many each item chooses from."""
_CROWDING = 2.0
"""A call in flight counts this many times over, since its verdict may settle the item."""
_LEAST_SHARE = 0.05
"""A wave ends early at a call that is worth this share of its first one."""
_MOST_RANDOM = 0.15
"""The largest share of pairs that get a random opponent and order. Tuned on flan-t5-base."""


def choose_calls(
    strengths: Strengths,
    cells: OracleCells,
    panel: list[int],
    importance: Floats,
    reliability: Floats,
    in_flight: Floats,
    calls: int,
    random: np.random.Generator,
) -> list[Request]:
    """The requests of up to this many calls, most useful first. It is a lazy greedy search.

    An item's `importance` is what it would be worth to know its strength, its `reliability` how
    likely its calls are to give a verdict, and `in_flight` how many of those are outstanding.
    """
    width, variance, in_flight = cells.widths[panel[0]], strengths.variance, in_flight.copy()
    # The share of an item's variance that a verdict against its equal removes.
    gain = 2 / np.pi * variance / (strengths.noise + 2 * variance)
    alone, crowding = importance * variance, _CROWDING * gain * width / 2
    worth = alone / (1 + crowding * in_flight) ** 2
    need = worth * reliability / (strengths.noise + 2 * variance)
    seekers, opponents = _candidates(strengths.mean, need, calls * width, random)
    information = _information(strengths, panel[0], seekers, opponents, width)
    information *= (reliability[seekers, None] * reliability[opponents])[:, None]
    information *= random.uniform(0.99, 1, information.shape)

    first_values = information * (worth[seekers, None] + worth[opponents])[:, None]
    totals = np.sort(first_values.reshape(len(seekers), -1))[:, 1 - width :].sum(axis=1)
    heap = list(zip((-totals).tolist(), range(len(seekers)), strict=True))
    heapify(heap)
    requests: list[Request] = []
    least = 0.0
    random_share = _random_share(strengths, panel[0])
    # Values only fall, so a queued one is an upper bound.
    while heap and calls and -heap[0][0] > least:
        row = heappop(heap)[1]
        seeker = seekers.item(row)
        values = (information[row] * (worth[seeker] + worth[opponents[row]])).ravel()
        best = [int(values.argmax())] if width == 2 else values.argsort()[1 - width :].tolist()
        picks = [x for x in best if values.item(x) > 0]
        if (value := sum(map(values.item, picks))) <= least:
            continue
        # Its value may have fallen since it was queued. If not by much, it is still good enough.
        if not heap or value >= -0.8 * heap[0][0]:
            if width == 2 and random.random() < random_share:
                shown = _random_pair(seeker, reliability, random)
            else:
                information[row].flat[picks] = 0
                shown = [seeker, *opponents[row].take(picks, mode="wrap").tolist()]
                if width > 2:
                    # Every item is as likely to get each place.
                    random.shuffle(shown)
                elif picks[0] >= opponents.shape[1]:
                    shown.reverse()
            if shown and (call := cells.take(panel, tuple(shown))):
                requests += call
                calls, least = calls - 1, max(least, _LEAST_SHARE * value)
                for item in shown:
                    in_flight[item] += 1
                    worth[item] = alone[item] / (1 + crowding[item] * in_flight[item]) ** 2
        heappush(heap, (-value, row))
    return requests


def _random_share(strengths: Strengths, oracle: int) -> float:
    """Random pairs test the model where it is confident. They matter if the lean exceeds the noise.

    Chosen pairs are close calls, and a strong text then has those only in the worse place. Its
    other place would never be seen, and the model would conclude that texts have no shifts.
    """
    lean = strengths.lean(oracle)
    return _MOST_RANDOM * lean**2 / (lean**2 + strengths.noise)


def _random_pair(item: int, reliability: Floats, random: np.random.Generator) -> list[int]:
    """Empty if the opponent that was drawn is the item itself, or its calls would likely fail."""
    opponent = int(random.integers(len(reliability)))
    if opponent == item or random.random() >= reliability[opponent]:
        return []
    return [item, opponent] if random.random() < 0.5 else [opponent, item]


def _information(
    strengths: Strengths, oracle: int, seekers: Ints, opponents: Ints, width: int
) -> Floats:
    """About the Fisher information of a verdict, by seeker, order of display and opponent.

    A group's order is not chosen, so it has one entry for both.
    """
    mean, own = strengths.side_mean, seekers[:, None]
    leads = np.stack((mean[0, own] - mean[1, opponents], mean[0, opponents] - mean[1, own]), axis=1)
    leads = leads + strengths.lean(oracle) if width == 2 else (leads[:, :1] - leads[:, 1:]) / 2
    variance = (strengths.noise + strengths.variance[own] + strengths.variance[opponents])[:, None]
    distinct = (opponents != own) & (np.diff(opponents, prepend=-1) > 0)
    return np.asarray(np.exp(-(leads**2) / (np.pi * variance)) / variance * distinct[:, None])


def _candidates(
    mean: Floats, need: Floats, count: int, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """The neediest items, and a sorted row of opponents for each.

    A third are its neighbours among the neediest. Near neighbours run out, so the others are at
    distances of every scale in the whole order.
    """
    # Ties must not go by position in the list, which is often sorted by quality already.
    size, shuffled = len(mean), random.permutation(len(mean))
    order = shuffled[np.argsort(mean[shuffled], kind="stable")]
    places = np.sort(np.argsort(-need[order] * random.uniform(0.99, 1, size))[:count])
    if size <= _OPPONENTS:
        return order[places], np.tile(np.arange(size), (len(places), 1))
    steps = np.arange(-_OPPONENTS // 6, _OPPONENTS // 6 + 1)
    near = places.take(np.arange(len(places))[:, None] + steps, mode="clip")
    shape = len(places), _OPPONENTS - len(steps)
    steps = (size ** random.random(shape)).astype(np.intp) * random.choice([-1, 1], shape)
    # A step past either end is reflected.
    far = size - 1 - np.abs(size - 1 - np.abs(places[:, None] + steps))
    return order[places], np.sort(order[np.hstack([near, far])])
