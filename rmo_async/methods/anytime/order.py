"""Orders drawn from the posterior, by Gibbs moves that take an item out and put it back."""

import numpy as np

from rmo_async.stats.arrays import Floats, Ints

# Beyond these log odds, more evidence changes no draw.
_CERTAIN = 40.0
# An estimate averages orders over about this many moves.
_ESTIMATE_MOVES = 2_048


class OrderSampler:
    def __init__(self, size: int, random: np.random.Generator) -> None:
        self.order: Ints = random.permutation(size)
        """Best first."""
        self._odds = np.zeros((size, size), dtype=np.float32)

    def set_odds(self, pairs: Ints, odds: np.typing.ArrayLike) -> None:
        """Set the log odds that each pair's first item is the better."""
        clipped = np.clip(odds, -_CERTAIN, _CERTAIN)
        self._odds[pairs[:, 0], pairs[:, 1]] = clipped
        self._odds[pairs[:, 1], pairs[:, 0]] = -clipped

    def links(self) -> Floats:
        """The log odds that each item beats the next in the order."""
        return self._odds[self.order[:-1], self.order[1:]].astype(float)

    def _sweep(
        self, order: Ints, items: Ints, random: np.random.Generator, temperature: float
    ) -> None:
        """Move each of `items` to a random place in `order`, given where the others are."""
        size = len(order)
        places = np.argsort(order)
        everywhere = np.arange(size)
        # Adding Gumbel noise and taking the largest is a draw from the softmax.
        noise = random.gumbel(scale=temperature, size=4 * size)
        shifts = random.integers(3 * size, size=len(items))
        for item, shift in zip(items.tolist(), shifts.tolist(), strict=True):
            odds, old = self._odds[item].take(order), places[item]
            # The log odds given up by coming below all the items up to each place.
            given_up = odds.cumsum()
            given_up[:old] -= odds[:old]
            new = (noise[shift : shift + size] - given_up).argmax()
            if new < old:
                order[new + 1 : old + 1] = order[new:old]
                moved = slice(new, old + 1)
            elif new > old:
                order[old:new] = order[old + 1 : new + 1]
                moved = slice(old, new + 1)
            else:
                continue
            order[new] = item
            places[order[moved]] = everywhere[moved]

    def estimate(self, random: np.random.Generator) -> Ints:
        size = len(self.order)
        return self.mean_order(np.arange(size), max(_ESTIMATE_MOVES // max(size, 16), 2), random)

    def mean_order(
        self, items: Ints, sweeps: int, random: np.random.Generator, temperature: float = 1
    ) -> Ints:
        """By mean place over draws that move `items`. The sampler's own order stays as it is."""
        order = self.order.copy()
        places = np.zeros(len(order))
        for _ in range(sweeps):
            self._sweep(order, random.permutation(items), random, temperature)
            places[order] += np.arange(len(order))
        return np.argsort(places, kind="stable")
