"""Draws cells without replacement: each has an exponential clock, run down at its current rate.

The clocks come from hashes of names. A run with one more item or prompt therefore has the same
clocks on the old cells, and asks mostly for verdicts that the journal holds.
"""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.protocol import Request
from rmo_async.stats.arrays import Floats, Ints
from rmo_async.stats.seeds import nth_seed, nth_uniform


class CellSampler:
    def __init__(self, table: CellTable) -> None:
        self._table = table
        self.drawn = np.zeros(len(table.size), np.intp)
        """Cells in flight count as drawn."""
        self._until_ring = self._gaps(np.arange(len(self.drawn)), 0, 1)[:, 0]
        self._taken: defaultdict[int, set[int]] = defaultdict(set)
        self._tries: defaultdict[int, int] = defaultdict(int)

    @property
    def undrawn(self) -> Floats:
        return np.asarray(self._table.size - self.drawn * self._table.finite)

    def run(self, rates: Floats) -> tuple[Ints, Floats]:
        """Let one unit of time pass. Returns the strata that rang and when, in order."""
        self._until_ring -= rates
        due, width = np.flatnonzero(self._until_ring < 0), 1
        strata, times = [due[:0]], [rates[:0]]
        while len(due):
            rings = np.column_stack((self._until_ring[due], self._gaps(due, 1, width))).cumsum(1)
            rang = rings[:, :-1] < 0
            counts = rang.sum(axis=1)
            strata.append(np.repeat(due, counts))
            times.append(1 + rings[:, :-1][rang] / rates[strata[-1]])
            self.drawn[due] += counts
            self._until_ring[due] = rings[np.arange(len(due)), counts]
            due, width = due[self._until_ring[due] < 0], 2 * width
        time = np.concatenate(times)
        order = np.argsort(time, kind="stable")
        return np.concatenate(strata)[order], time[order]

    def requests(self, strata: Ints) -> list[Request]:
        """A request for each ring. Call it once for them, in order."""
        table = self._table
        columns = table.oracle, table.left, table.right, table.case, table.finite
        rows = zip(strata.tolist(), *(column[strata].tolist() for column in columns), strict=True)
        return [
            Request(oracle, left, right, self._pick(stratum) if case == NONE else case)
            if finite
            else Request(oracle, left, right)
            for stratum, oracle, left, right, case, finite in rows
        ]

    def _gaps(self, strata: Ints, skip: int, count: int) -> Floats:
        """The waits before coming rings: the least of n clocks runs n times as fast as one."""
        table = self._table
        numbers = self.drawn[strata, None] + np.arange(skip, skip + count)
        cells = table.size[strata, None] - numbers * table.finite[strata, None]
        waits = -np.log1p(-_nth_uniforms(table.key[strata, None], numbers))
        return np.where(cells > 0, waits / np.maximum(cells, 1), np.inf)

    def _pick(self, stratum: int) -> int:
        """An undrawn case of the stratum, each as likely as any other."""
        key, size = ~int(self._table.key[stratum]), int(self._table.size[stratum])
        taken = self._taken[stratum]
        while True:
            self._tries[stratum] += 1
            case = _stable_position(nth_seed(key, self._tries[stratum]), size)
            if case not in taken:
                taken.add(case)
                return case


def _stable_position(seed: int, size: int) -> int:
    """Uniform below `size`; as `size` grows it moves only to new places (Lamping and Veach)."""
    position = jumps = 0
    while (further := int((position + 1) / (1 - nth_uniform(seed, jumps)))) < size:
        position, jumps = further, jumps + 1
    return position


def _nth_uniforms(seeds: NDArray[np.uint64], numbers: Ints) -> Floats:
    # The scalar hash is all masked integer arithmetic, so it takes arrays as they are.
    uniforms: Floats = nth_uniform(seeds, numbers.astype(np.uint64))  # type: ignore
    return uniforms
