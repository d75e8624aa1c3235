"""Thurstone's model with ties: left wins if its lead, plus standard noise, passes a margin."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rmo_async.stats.arrays import Floats


class Forecast(NamedTuple):
    """For one unseen verdict of each stratum."""

    mean: Floats
    variance: Floats
    slope: Floats
    """Of the mean, by the left item's lead."""


class Outcomes:
    """The chances of a win, a loss and a tie, and their derivatives by the lead."""

    def __init__(self, lead: Floats, margin: Floats) -> None:
        # Further out, a tie's chance would be lost in rounding.
        lead, margin = np.clip(lead, -5, 5), np.clip(margin, 1e-4, 4)
        self._edges = np.stack((lead - margin, -lead - margin))
        self.win, self.loss = ndtr(self._edges)
        self.tie: Floats = 1 - self.win - self.loss
        self.mean: Floats = self.win + self.tie / 2

    @cached_property
    def _densities(self) -> Floats:
        return np.asarray(np.exp(-0.5 * self._edges**2) / np.sqrt(2 * np.pi))

    @property
    def slope(self) -> Floats:
        """Of the mean score."""
        return np.asarray(self._densities.sum(axis=0) / 2)

    @property
    def variance(self) -> Floats:
        return np.asarray(np.maximum(self.win + self.tie / 4 - self.mean**2, 1e-9))

    def derivatives(self, shares: Floats) -> tuple[Floats, Floats, Floats]:
        """The log likelihood's slope, squared slope and downward curvature.

        Each is a mean over `shares`, whose rows are wins, losses and ties.
        """
        up, down = self._densities
        bend_up, bend_down = self._edges * self._densities
        chances = np.stack((self.win, self.loss, self.tie))
        slopes = np.stack((up, -down, down - up)) / chances
        bends = np.stack((bend_up, bend_down, -bend_up - bend_down)) / chances
        squared = (shares * slopes**2).sum(axis=0)
        curvature = np.clip(squared + (shares * bends).sum(axis=0), 0, 1)
        return (shares * slopes).sum(axis=0), squared, curvature
