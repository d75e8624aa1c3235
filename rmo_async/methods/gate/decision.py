"""What the observations so far show: the decision, an interval, and when to give up."""

import math
from statistics import NormalDist
from typing import Literal

import numpy as np

from rmo_async.methods.gate.bets import STEADY_SHARE, LineBets
from rmo_async.methods.gate.observations import Observation
from rmo_async.protocol import DEFAULT_TOLERANCE

# For tolerance 0, where only the budget ends a run on equal items.
_LEAST_STAKE = 0.002
# The interval's ends are found among these.
_GRID = np.arange(1, 200) / 200
# A forecast of prompts is for this chance of a decision.
_POWER = 0.8

# The score is known only to lie between `least`, with failures as losses, and `most`.
_LEAST_ABOVE, _LEAST_BELOW, _MOST_ABOVE, _MOST_BELOW = range(4)
_BETTER, _WORSE, _PERHAPS_WORSE, _HARDLY_BETTER, _HARDLY_WORSE, _PERHAPS_HARDLY_WORSE = range(6)


class SequentialTest:
    def __init__(self, margin: float, delta: float, tolerance: float | None) -> None:
        self.line = line = 0.5 - margin
        default = min(DEFAULT_TOLERANCE, margin / 2 or math.inf)
        self.tolerance = tolerance = default if tolerance is None else tolerance
        # Equal items make both strict claims false. With a margin, "worse" only has to mean
        # "not above the line", so exactly one claim is false and each can have all of delta.
        error = delta if margin else delta / 2
        self.confidence = max(1 - 2 * error, 0.0)
        claims = [
            (_LEAST_ABOVE, line, error),
            (_MOST_BELOW, line, error),
            (_LEAST_BELOW, line, error),
            (_LEAST_BELOW, line + tolerance, delta),
            (_LEAST_ABOVE, line - tolerance, delta),
            (_MOST_ABOVE, line - tolerance, delta),
            *((_LEAST_ABOVE, value, error) for value in _GRID),
            *((_MOST_BELOW, 1 - value, error) for value in _GRID),
        ]
        kinds, values, errors = map(np.array, zip(*claims, strict=True))
        self._kinds = kinds
        lines = np.where(np.isin(kinds, (_LEAST_BELOW, _MOST_BELOW)), 1 - values, values)
        self.bets = LineBets(lines, errors, min(tolerance or _LEAST_STAKE, DEFAULT_TOLERANCE))
        self.seen = 0
        self._weight = 0.0
        self._gains, self._squares = np.zeros(2), np.zeros(2)

    def add(self, observation: Observation) -> None:
        least, failed, weight = observation
        most = least + failed
        self.bets.observe(np.array([least, 1 - least, most, 1 - most])[self._kinds], weight)
        gains = weight * np.array([least - self.line, self.line - most])
        self._gains += gains
        self._squares += gains**2
        self._weight += weight
        self.seen += 1

    @property
    def decision(self) -> Literal["better", "worse", "undecided"]:
        won = self.bets.won
        return "better" if won[_BETTER] else "worse" if won[_WORSE] else "undecided"

    @property
    def failures_hide_worse(self) -> bool:
        return self.decision == "undecided" and bool(self.bets.won[_PERHAPS_WORSE])

    @property
    def soonest_answer(self) -> float:
        """The fewest observations that could show something new."""
        bets = (_BETTER, _WORSE) if self.bets.won[_PERHAPS_WORSE] else range(_PERHAPS_WORSE + 1)
        return min(map(self.bets.soonest_win, bets))

    @property
    def early_end(self) -> float:
        """About how many more observations the test takes if it is lucky."""
        early = self.bets.early_win
        ends = [early(_BETTER), early(_WORSE)]
        if self.tolerance:
            hidden = max(early(_PERHAPS_WORSE), early(_PERHAPS_HARDLY_WORSE))
            ends.append(max(early(_HARDLY_BETTER), min(early(_HARDLY_WORSE), hidden)))
        return min(ends)

    @property
    def within_tolerance(self) -> bool:
        """Or else failures hide on which side of the line the score lies."""
        won = self.bets.won
        hidden = won[_PERHAPS_WORSE] and won[_PERHAPS_HARDLY_WORSE]
        return self.tolerance > 0 and bool(won[_HARDLY_BETTER] and (won[_HARDLY_WORSE] or hidden))

    @property
    def settled(self) -> bool:
        return self.soonest_answer in (0, math.inf) or self.within_tolerance

    def bounds(self) -> tuple[float, float]:
        """On the mean score. Each is the last line of an unbroken run of won bets."""
        won = self.bets.won[-2 * len(_GRID) :].reshape(2, -1)
        low, high = np.cumprod(won, axis=1).sum(axis=1) / (len(_GRID) + 1)
        return float(low), float(1 - high)

    def observations_needed(self) -> int | None:
        """In all, for this test to decide if the gap holds. None if the gap is too small to say."""
        side = int(self._gains.argmax())
        gap = self._gains[side] / max(self.seen, 1)
        if gap <= max(self.tolerance / 2, _LEAST_STAKE) * self._weight / max(self.seen, 1):
            return None
        variance = self._squares[side] / self.seen
        bets, quantile = self.bets, NormalDist().inv_cdf
        error = max((1 - STEADY_SHARE) * bets.wealth[side] / bets.goals[side], 1e-12)
        more = variance * (max(quantile(_POWER) - quantile(error), 0) / gap) ** 2
        return self.seen + math.ceil(max(more, (self.seen + 1) / 2))
