"""What a model remembers of each judged stratum between fits. Most strata are never judged."""

import numpy as np

from rmo_async.stats.arrays import Floats, Ints


class Messages:
    """An array of this shape for each stratum: zeros, until something is stored for it."""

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
