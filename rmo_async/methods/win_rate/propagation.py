"""What the models that are fitted by expectation propagation share."""

import numpy as np

from rmo_async.stats.arrays import Floats, Ints

SIGNS = np.array([[1.0], [-1.0]])
"""How the left item's strength, and the right's, count in the left item's lead."""


class Messages:
    """What a model remembers between fits: an array of this shape for each stratum.

    Most strata are never judged, so each is zeros, and takes no memory, until it is stored.
    """

    def __init__(self, *shape: int) -> None:
        self._strata: Ints = np.zeros(0, np.intp)
        self._values = np.zeros((*shape, 0))

    def of(self, strata: Ints) -> Floats:
        """A copy, with the strata on the last axis. They must be sorted, and distinct."""
        places = self._places(strata)
        return self._values[..., places]

    def store(self, strata: Ints, values: Floats) -> None:
        places = self._places(strata)
        self._values[..., places] = values

    def _places(self, strata: Ints) -> Ints:
        new = np.setdiff1d(strata, self._strata, assume_unique=True)
        if len(new):
            before = np.searchsorted(self._strata, new)
            self._strata = np.insert(self._strata, before, new)
            self._values = np.insert(self._values, before, 0, axis=-1)
        return np.searchsorted(self._strata, strata)


def variance_factor(found: Floats, expected: Floats) -> Floats:
    """The factor for a variance, from its squared residuals and what it would explain."""
    return np.asarray(np.clip((found + 10) / (expected + 10), 0.7, 1.4) ** 2)
