"""How one oracle turns a lead into a score: an ordered probit, for any kind of verdict.

The oracle perceives the left answer's lead with Gaussian noise. Cut points, the same on either
side of zero, divide what it perceives into levels, and each level has a score. Wins and ties need
one cut point, a five-point scale two, and soft scores all seven. Which levels are in use, their
scores and their cut points are all learned from the verdicts.

Level 0 is a tie. Each level above it starts at a *cut* in the perceived lead, and at an *edge* in
|score − ½|. Its *height* is the mean |score − ½| of its verdicts.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rmo_async.stats.arrays import Floats, density

_EDGES = np.array([0, 0.2, 0.4, 0.6, 0.78, 0.9, 0.97])
"""The levels' edges, as shares of the largest |score − ½| among the oracle's verdicts."""
_LEAST_GAP = 1e-3
# No verdict is taken to be more surprising than this many standard deviations.
_MOST_SURPRISE = 4.0


class Prediction(NamedTuple):
    mean: Floats
    variance: Floats
    slope: Floats
    """The derivative of the mean score with respect to the lead."""


class Scale:
    def __init__(self) -> None:
        self._all_cuts = np.linspace(0.15, 0.15 + 1.5, len(_EDGES))
        # These have an entry for each level in use.
        self._edges, self._cuts, self._heights = np.zeros(1), self._all_cuts[:1], np.array([0.5])

    def predict(self, lead: Floats, variance: Floats) -> Prediction:
        """The score, if the oracle perceives a lead of this mean and variance."""
        # This runs for every cell, so it uses single precision, and a tanh that approximates Φ.
        lead32, per_deviation = lead.astype(np.float32), 1 / np.sqrt(variance.astype(np.float32))
        mean, square, slope = np.zeros((3, *lead.shape), np.float32)
        # Passing a cut moves the score from the height of the level below to this level's.
        below = 0.0
        for cut, height in zip(self._cuts.tolist(), self._heights.tolist(), strict=True):
            for sign in (1, -1):
                beyond = (sign * lead32 - cut) * per_deviation
                squared = beyond * beyond
                chance = 0.5 + 0.5 * np.tanh(beyond * (0.7979 + 0.03568 * squared))
                mean += sign * (height - below) * chance
                square += (height**2 - below**2) * chance
                slope += (height - below) * 0.3989 * np.exp(np.maximum(-0.5 * squared, -30))
            below = height
        found = mean + 0.5, np.maximum(square - mean**2, 1e-6), slope * per_deviation
        return Prediction._make(one.astype(float) for one in found)

    def learn(self, scores: Floats, lead: Floats, variance: Floats) -> None:
        """Move each cut point until as many verdicts are expected beyond it as were found."""
        heights = np.abs(scores - 0.5)
        edges = _EDGES * (heights.max() or 0.5)
        levels = edges.searchsorted(heights)
        counts = np.bincount(levels, minlength=len(edges) + 1)[1:]
        used = np.flatnonzero(counts) if counts.any() else np.zeros(1, np.intp)
        totals = np.bincount(levels, heights, len(edges) + 1)[1:]
        self._edges = edges[used]
        self._heights = np.where(counts, totals / np.maximum(counts, 1), 0.5)[used]

        cuts, per_deviation = self._all_cuts[: len(used)], variance**-0.5
        up, down = (lead - cuts[:, None]) * per_deviation, (-cuts[:, None] - lead) * per_deviation
        # Half a verdict on either side keeps a cut finite when all fall on one side of it.
        found = (np.cumsum(counts[::-1])[::-1][used] + 0.5) * len(lead) / (len(lead) + 1)
        excess = (ndtr(up) + ndtr(down)).sum(axis=1) - found
        moved = cuts + np.clip(
            excess / ((density(up) + density(down)) @ per_deviation + 1), -0.3, 0.3
        )
        gaps = _LEAST_GAP * np.arange(1, len(used) + 1)
        # The cuts stay in order. They are written into `_all_cuts`, where the next step starts.
        cuts[:] = np.maximum.accumulate(np.maximum(moved - gaps, 0)) + gaps
        self._cuts = cuts

    def derivatives(self, scores: Floats, lead: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The slope and the downward curvature of each score's log likelihood in the lead."""
        levels = self._edges.searchsorted(np.abs(scores - 0.5))
        bounds = np.concatenate(([-self._cuts[0]], self._cuts, [1e6]))
        # A loss is treated as a win with the opposite lead.
        sign, per_deviation = np.where(scores < 0.5, -1, 1), variance**-0.5
        low, high = ((bounds[levels + step] - sign * lead) * per_deviation for step in (0, 1))
        # Φ is precise in only one tail, so an interval that lies mostly in the other is mirrored.
        mirrored = low + high < 0
        low, high = np.where(mirrored, -high, low), np.where(mirrored, -low, high)
        beyond = np.maximum(low - _MOST_SURPRISE, 0)
        low, high = low - beyond, high - beyond
        chance, at_low, at_high = ndtr(-low) - ndtr(-high), density(low), density(high)
        slope = (at_low - at_high) / chance
        curvature = np.clip(slope**2 + (high * at_high - low * at_low) / chance, 0, 1)
        return np.where(mirrored, -sign, sign) * slope * per_deviation, curvature / variance
