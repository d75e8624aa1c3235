"""Partial orders: closing claims under transitivity, and fitting an order to them."""

from collections.abc import Iterable, Iterator

import numpy as np

from rmo_async.stats.arrays import Codes, Ints, Mask


class PartialOrder:
    def __init__(self, size: int) -> None:
        self.beats: Mask = np.zeros((size, size), dtype=bool)
        """`beats[i, j]`: i is above j. Read it freely; change it only through `add`."""

    def add(self, better: int, worse: int) -> bool:
        """Add a claim and all that follows. One that would close a cycle is refused: False."""
        beats = self.beats
        if better == worse or beats[worse, better]:
            return False
        if not beats[better, worse]:
            below = beats[worse].copy()
            below[worse] = True
            beats[beats[:, better] & ~beats[:, worse]] |= below
            beats[better] |= below
        return True

    def decided(self, one: int, other: int) -> bool:
        return bool(self.beats[one, other] or self.beats[other, one])


def pairs_of(matrix: Mask) -> Iterator[tuple[int, int]]:
    rows, columns = np.nonzero(matrix)
    return zip(rows.tolist(), columns.tolist(), strict=True)


def reachable(size: int, edges: Iterable[tuple[int, int]]) -> Mask:
    """The transitive closure of any edges. An item on a cycle reaches itself."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import shortest_path

    ends = np.array(list(edges), dtype=np.int32).reshape(-1, 2).T
    graph = csr_array((np.ones(ends.shape[1], dtype=bool), ends), shape=(size, size))
    return np.asarray(graph @ np.isfinite(shortest_path(graph, "D", unweighted=True)))


def respecting(order: Ints, beats: Mask) -> Codes:
    """`order`, with each item pulled up until it is above all that it beats. `beats` is closed."""
    if not len(order):
        return order
    ranked = beats[order][:, order]
    below = ranked.sum(axis=1)
    np.fill_diagonal(ranked, True)
    return order[np.lexsort((-below, ranked.argmax(axis=1)))]
