"""Anytime-valid tests that a mean score is above a line, many side by side."""

import math

import numpy as np

from rmo_async.stats.arrays import Floats

MAX_STAKE = 0.95
STEADY_SHARE = 0.25
"""It costs about two points of power, and is what a test has left if prompts are added later."""
_STAKE_RATIO = 0.55
_TINY = 1e-300


class LineBets:
    """For each line, wealth that cannot grow in expectation while the mean score is at most that.

    A stake is the share of a purse that a score of 0 would lose. Steady purses, each with a
    fixed stake, catch a large gap early. When the number of observations is known, most wealth
    goes to a purse that stakes what it takes to reach the goal by the last one, as in STaR-Bets
    (Voráček and Orabona, 2025). Kelly stakes would maximise growth instead, which on 80 prompts
    finds less than half as many small gaps.
    """

    def __init__(self, lines: Floats, errors: Floats, least_stake: float) -> None:
        """With no last observation, gaps much below `least_stake` are never found."""
        self._lines, self.goals = np.maximum(lines, 1e-6), 1 / errors
        count = 1 + math.ceil(math.log(least_stake / MAX_STAKE, _STAKE_RATIO))
        self._stakes = MAX_STAKE * _STAKE_RATIO ** np.arange(count)[:, None]
        self._steady = np.full((count, len(lines)), 1 / count)
        self._aimed = np.zeros(len(lines))
        self.wealth: Floats = np.ones(len(lines))
        self.won = np.zeros(len(lines), dtype=bool)
        self._left = math.inf
        # One imagined observation, so that the first stakes are finite.
        self._squares, self._seen = np.full(len(lines), 0.5), 1
        self._gains = np.zeros(len(lines))

    def aim(self, observations: float) -> None:
        """Say how many more there are. It moves wealth between purses, and makes none."""
        self._left = observations
        # Wealth that is aimed at a few more observations would very likely be lost.
        if self._seen / 2 <= observations < math.inf:
            steady = np.maximum(self._steady.sum(axis=0), _TINY)
            self._steady *= STEADY_SHARE * self.wealth / steady
            self._aimed = (1 - STEADY_SHARE) * self.wealth

    def soonest_win(self, bet: int) -> float:
        """It cannot win in fewer observations than this. Infinite if there are not that many."""
        wealth, line = self.wealth.item(bet), self._lines.item(bet)
        if self.won[bet] or not wealth:
            return 0 if self.won[bet] else math.inf
        growth = math.log1p(MAX_STAKE * (1 - line) / line)
        needed = math.ceil((math.log(self.goals[bet]) - math.log(wealth)) / growth)
        return needed if needed <= self._left else math.inf

    def early_win(self, bet: int) -> float:
        """About how many observations it would take to win, were its mean gain one standard error
        above the mean so far. Wealth then grows by half the squared ratio of gain to spread."""
        wealth = self.wealth.item(bet)
        z_score = float(self._gains[bet]) / math.sqrt(self._squares[bet])
        ratio = (z_score + 1) / math.sqrt(self._seen)
        if self.won[bet] or ratio <= 0 or not wealth:
            return 0 if self.won[bet] else math.inf
        return 2 * (math.log(self.goals[bet]) - math.log(wealth)) / ratio**2

    def observe(self, scores: Floats, weight: float) -> None:
        """All are in [0, 1]. The stakes are fixed before any is read. A win is final."""
        gains = weight * (scores / self._lines - 1)
        gains[self.won] = 0
        if self._left < math.inf:
            self._aimed *= 1 + self._aimed_stakes() * gains
        self._steady *= 1 + self._stakes * gains
        self.wealth = self._aimed + self._steady.sum(axis=0)
        self.won |= self.wealth >= self.goals
        self._gains += gains
        self._squares += gains * gains
        self._seen += 1
        self._left -= 1

    def _aimed_stakes(self) -> Floats:
        lacking = np.maximum(self.goals - self.wealth, 0)
        shortfall = np.log1p(lacking / np.maximum(self._aimed, 1e-100))
        stakes: Floats = np.sqrt(shortfall / self._squares * (2 * self._seen / self._left))
        return np.minimum(stakes, MAX_STAKE)
