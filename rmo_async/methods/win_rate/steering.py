"""Sets each cell's rate: an even part that keeps the bets large, and a greedy part.

The even part is what proves, since a bet must survive an upset on any cell that could ring. The
greedy part goes to the cells that the model says would best mend the order.
"""

from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.table import CellTable
from rmo_async.methods.win_rate.tree_filled import TreeFilled
from rmo_async.protocol import Problem
from rmo_async.stats.arrays import Floats, Mask

_CHEAPEST = 0.01
_HELPER_PRICE = 0.05
_MOST_FOR_HELPERS = 0.5
"""Their spending, beside that on the oracles that count."""
_GREED = 8
"""A cell's greedy rate goes as this power of its gain."""
_LEAST_NEED = 0.02


class _Goal(NamedTuple):
    most_greedy: float
    """The greedy part's largest share of the spending."""
    reach: float
    """A pair matters little when its gap is well over this many standard errors."""


_WHOLE_ORDER = _Goal(most_greedy=0.42, reach=1.5)
_BEST_FEW = _Goal(most_greedy=0.95, reach=0.8)


class Steering:
    def __init__(self, problem: Problem, table: CellTable, answers: int, tolerance: float) -> None:
        """`answers` counts the model's strengths on single prompts."""
        self._table, self._answers, self._tolerance = table, answers, tolerance
        self._goal = _BEST_FEW if problem.top else _WHOLE_ORDER
        self._helps = table.weight == 0
        self._prices = relative_prices(problem)

    def rates(
        self, filled: TreeFilled, open: Mask, undrawn: Floats, in_flight: Floats, calls: float
    ) -> Floats | None:
        """Rates at which about `calls` cells ring in a round. None if no cell could help."""
        table = self._table
        doubt, covariance = filled.doubt(in_flight)
        error = np.sqrt(doubt[:, None] + doubt)
        gaps = np.abs(filled.win_rates[:, None] - filled.win_rates)
        # A pair is settled by showing its gap, or that the gap is within the tolerance.
        margins = np.maximum(gaps, self._tolerance - gaps)
        even = self._even(filled, open / (margins**2 + 4 * error**2)) * (undrawn > 0)
        if not even.any():
            return None
        price = self._prices[table.oracle]
        cost = undrawn * price
        even /= even @ cost

        surprise = np.where(open, (gaps / error / self._goal.reach) ** 2, np.inf)
        importance = np.exp((surprise.min() - surprise) / 2) / error
        gain = self._gains(filled, importance, covariance) / price * (undrawn > 0)
        greedy, advantage = self._greedy(gain, ~self._helps, even, cost)
        share = self._greedy_share(
            advantage, sureness=(margins / error)[open].min(), drawn=(table.size - undrawn).sum()
        )
        even, greedy = (1 - share) * even, share * greedy
        if self._helps.any():
            # A helper serves the proofs too, so it is weighed against an even draw.
            if self._goal is _WHOLE_ORDER:
                gain = self._gains(filled, open / error, covariance) / price * (undrawn > 0)
            helped, advantage = self._greedy(gain, self._helps, even / (1 - share), cost)
            greedy += helped * _MOST_FOR_HELPERS * np.clip(advantage - 1, 0, 1)
        speed = calls / ((even + greedy) @ undrawn)
        # A faster rate could not draw a finite cell twice, and the bets pay for traffic.
        return np.asarray(
            speed * even + np.minimum(speed * greedy, np.where(table.finite, 2, np.inf))
        )

    def _greedy(
        self, gain: Floats, among: Mask, even: Floats, cost: Floats
    ) -> tuple[Floats, float]:
        """Rates that cost 1 and favour the best cells, and their gain over that of even rates."""
        offered = gain * among
        rates = self._table.share * (offered / (offered.max() + 1e-300)) ** _GREED
        rates /= rates @ cost + 1e-300
        return rates, float(rates @ (cost * gain) / (even @ (cost * gain) + 1e-300))

    def _greedy_share(self, advantage: float, sureness: float, drawn: float) -> float:
        """Greed costs proofs, so it must promise a better order than even draws would give."""
        share = self._goal.most_greedy * np.clip((advantage - 1.1) / 0.2, 0, 1)
        # Once the least sure pair is four standard errors clear, only its proof is wanting.
        share *= np.clip((4 - sureness) / 3, 0, 1)
        if self._goal is _WHOLE_ORDER and self._answers:
            # Until each answer has been judged, the model can tell little about any one cell.
            share *= 0.4 + 0.6 * min(drawn / (0.75 * self._answers), 1)
        return float(share)

    def _even(self, filled: TreeFilled, hardness: Floats) -> Floats:
        """By weight, times each oracle's noise over the root of its price (Neyman's rule)."""
        table, need = self._table, hardness.max(axis=1)
        if self._goal is _BEST_FEW and need.any():
            need = np.maximum(need / need.max(), _LEAST_NEED) * (need > 0)
        else:
            need = np.sign(need)
        sums = np.bincount(table.oracle, table.share * filled.forecast.variance, table.oracles)
        noise = sums / np.maximum(np.bincount(table.oracle, table.share, table.oracles), 1e-300)
        effort = np.sqrt(np.maximum(noise, noise.max() / 4) / self._prices)
        needs = np.maximum(need[:, None], need).ravel()
        return np.asarray(table.weight * effort[table.oracle] * needs[table.pair])

    def _gains(self, filled: TreeFilled, importance: Floats, covariance: Floats) -> Floats:
        """How much one verdict would shrink the differences' variances, times their importance."""
        table, variance, (left, right) = self._table, filled.forecast.variance, covariance
        totals = importance.sum(axis=1)
        moved = totals[table.left] * left**2 + totals[table.right] * right**2
        moved += 2 * importance.ravel()[table.pair] * left * right
        return np.asarray(np.abs(moved) / variance)


def relative_prices(problem: Problem) -> Floats:
    """Beside the dearest oracle that counts. Where prices don't say, a helper is taken as cheap."""
    views = problem.oracles
    dearest = max(view.price or 0 for view in views if view.weight)
    return np.array(
        [
            max(view.price / dearest, _CHEAPEST)
            if dearest and view.price is not None
            else (1.0 if view.weight else _HELPER_PRICE)
            for view in views
        ]
    )
