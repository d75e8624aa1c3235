"""Bounds on every difference between items' win rates, valid at all times at once.

Each draw picks an unseen cell with a known chance. Let z be what its verdict adds to a difference
D, less what was predicted, over that chance; and let P be D with predictions in place of the unseen
verdicts. Then z has mean D − P, however poor the predictions. So for stakes λ that are fixed in
advance, and small enough to keep λz above −1,

    Π (1 + λz) · exp(−λ (D − P))

is a supermartingale, the bet's *wealth*. By Ville's inequality it seldom grows large, which rules
out low values of D. The argument is in docs/proofs/win-rate.md.

A cell of the pair itself moves each of the two win rates by z, and so D by 2z, which would halve
the safe stake. Such a cell's factor is therefore 1 + 2λz + c, with a *cushion* c. Every draw pays a
*premium* of c times the chance of such a cell, so the wealth's mean still cannot rise.
"""

from typing import NamedTuple

import numpy as np

from rmo_async.stats.arrays import Floats, Ints

_MOST_AT_RISK = 0.9
# There is a bet for each guess at the gap. The guesses fall from the widest by this ratio.
_WIDEST_GAP, _GAP_RATIO = 0.2, 1.6
# Stakes are rounded down to a ladder, so that a draw costs one logarithm a rung, not one a pair.
_RUNG = 2 ** (1 / 6)
_RUNGS = 144


class StakeInputs(NamedTuple):
    """What sets the stakes. All are fixed before the draws."""

    worst_fall: Floats
    """For each item: no cell that could be drawn gives it a z below −worst_fall."""
    variance: Floats
    """For each item, the expected z² of a draw. A poor guess costs only power."""
    pair_variance: Floats
    """[item, opponent]: the part of that from the pair's own cells."""
    pair_chance: Floats
    """[item, opponent]: the chance that a draw is one of the pair's cells, or more."""


class Surprises(NamedTuple):
    """Each draw twice, once from either side. A failure counts as a loss for both."""

    item: Ints
    opponent: Ints
    z: Floats


class Bets:
    """For each ordered pair, a mixture of bets, each sized for one guess at the gap.

    The last row and column stand for an item whose win rate is 0, and so bound the win rates
    themselves. The gaps' bounds all hold with chance 1 − delta, and so, separately, do the rates'.
    """

    def __init__(self, size: int, delta: float, narrowest_gap: float) -> None:
        count = 1 + max(4, int(np.log(_WIDEST_GAP / narrowest_gap) / np.log(_GAP_RATIO)))
        self._gaps = _WIDEST_GAP / _GAP_RATIO ** np.arange(count)[:, None, None]
        # Most pairs of a leaderboard are far apart, and a few are very close.
        mixture = 1 / (1 + (np.arange(count) / 3.5) ** 3)
        # Delta is shared equally among the claims (Bonferroni).
        claims = np.full((size + 1, size + 1), 2.0 * size)
        claims[:size, :size] = size * (size - 1)
        # log(wealth / threshold) is `_winnings - _staked * D`.
        self._winnings = np.log(mixture / mixture.sum())[:, None, None] - np.log(claims / delta)
        self._staked = np.zeros_like(self._winnings)

    def place(self, terms: StakeInputs) -> None:
        """Set the stakes: Kelly's for each gap, or the largest safe one if that is less."""
        falls, variances, pair_variance, pair_chance = (np.pad(values, (0, 1)) for values in terms)
        smaller, larger = np.minimum.outer(falls, falls), np.maximum.outer(falls, falls)
        # Where nothing is left to draw there is nothing to bet on.
        safe = np.divide(_MOST_AT_RISK, larger, out=np.zeros_like(larger), where=larger > 0)
        variance = variances[:, None] + variances + 2 * pair_variance + 1e-100
        # The pair's own cells belong to both items, so the smaller fall bounds them. A cushion
        # costs about pair_chance · c² / 2 in growth. This is Kelly's stake with that cost included.
        cushioned = (self._gaps + 2 * _MOST_AT_RISK * smaller * pair_chance) / (
            variance + 4 * smaller**2 * pair_chance
        )
        wanted = np.minimum(np.minimum(self._gaps / variance, cushioned), safe)
        self._ladder, self._rungs = _rounded_down(wanted)
        self._stakes = self._ladder[self._rungs]
        self._cushions = np.maximum(2 * self._stakes * smaller - _MOST_AT_RISK, 0)
        self._premiums = self._cushions * pair_chance

    def settle(self, surprises: Surprises, draws: int, lowest: Floats, highest: Floats) -> None:
        """`lowest` and `highest` are each item's P, with failed cells lost and with them won."""
        item, opponent, z = surprises
        ladder, rungs, stakes, size = self._ladder, self._rungs, self._stakes, len(lowest) + 1
        # The clip keeps every logarithm finite. It binds only on rungs too high for this draw.
        logs = np.log1p(np.maximum(z[:, None] * ladder, -_MOST_AT_RISK))
        everyone = np.arange(size)
        # z counts in the bets that `item` beats anyone, and that anyone beats `opponent`.
        for side, place in ((item, everyone[:, None]), (opponent, everyone)):
            slots = side[:, None] * len(ladder) + np.arange(len(ladder))
            sums = np.bincount(slots.ravel(), logs.ravel(), size * len(ladder))
            self._winnings += sums[place * len(ladder) + rungs]
        # For the pair itself, those sums hold two bets on z. They are replaced by one on 2z.
        own = stakes[:, item, opponent] * z
        joint = np.log1p(2 * own + self._cushions[:, item, opponent])
        slots = (np.arange(len(stakes))[:, None] * size + item) * size + opponent
        np.add.at(self._winnings.reshape(-1), slots.ravel(), (joint - 2 * np.log1p(own)).ravel())
        self._winnings -= self._premiums * draws
        self._winnings += stakes * draws * (np.append(lowest, 0)[:, None] - np.append(highest, 0))
        self._staked += stakes * draws

    def lower_bounds(self) -> Floats:
        """[i, j] is a bound on i's win rate less j's, from the wealth as it stands."""
        with np.errstate(divide="ignore"):
            bounds: Floats = np.maximum((self._winnings / self._staked).max(axis=0), -1e6)
        # Log wealth is convex and falls with D, so Newton's steps from below never pass the root.
        for _ in range(2):
            wealth = np.exp(self._winnings - self._staked * bounds)
            total, slope = wealth.sum(axis=0), (wealth * self._staked).sum(axis=0)
            bounds += np.log(np.maximum(total, 1)) * total / np.maximum(slope, 1e-300)
        return bounds


def _rounded_down(stakes: Floats) -> tuple[Floats, Ints]:
    """A ladder of stakes that ends in 0, and each stake's rung."""
    highest = max(stakes.max(), 1e-300)
    with np.errstate(divide="ignore"):
        depth = np.log(stakes / highest) / -np.log(_RUNG)
    rungs = np.minimum(np.ceil(depth), _RUNGS).astype(np.intp)
    used = 1 + rungs.max(where=rungs < _RUNGS, initial=0)
    return np.append(highest / _RUNG ** np.arange(used), 0), np.minimum(rungs, used)
