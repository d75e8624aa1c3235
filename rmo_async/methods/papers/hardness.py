"""The papers' measures of how hard an instance is.

`chances[u][i][j]` is the chance that oracle u prefers item i to item j, as in
`[oracle.matrix for oracle in instance.oracles]`. A pair that no oracle can part is infinitely hard.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from rmo_async.stats.arrays import Codes, Floats


def pair_hardness(chances: ArrayLike) -> Floats:
    """H = M / Σᵤ Δᵤ², for each pair, where Δᵤ = |pᵤ − ½|."""
    return _inverse((_gaps(chances) ** 2).mean(axis=0))


def average_hardness(chances: ArrayLike) -> Floats:
    """H̄ = 1 / (mean Δᵤ)², for each pair: what an oracle picked at random faces. H ≤ H̄."""
    return _inverse(_gaps(chances).mean(axis=0) ** 2)


def item_hardness(chances: ArrayLike) -> Floats:
    """Hᵢ: each item's hardest pair."""
    hardness = pair_hardness(chances)
    np.fill_diagonal(hardness, 0)
    hardest: Floats = hardness.max(axis=1, initial=0)
    return hardest


def wst_hardness(chances: ArrayLike) -> float:
    """N Σ H over neighbours: RMO-WST's calls, up to logarithms (Jin et al., Theorem 5.2)."""
    order = _true_order(chances)
    return float(len(order) * pair_hardness(chances)[order[:-1], order[1:]].sum())


def sst_hardness(chances: ArrayLike) -> float:
    """Σ Hᵢ: RMO-SST's calls, up to logarithms (Jin et al., Theorem 5.4)."""
    return float(item_hardness(chances).sum())


def floor(chances: ArrayLike, delta: float = 0.05) -> float:
    """Σ kl(δ, 1 − δ) / kl(p, ½) over neighbours, each on its best oracle.

    No method that proves the whole order can expect to need fewer calls.
    """
    order = _true_order(chances)
    gaps = _gaps(chances).max(axis=0)[order[:-1], order[1:]]
    evidence = np.array([_kl(0.5 + gap, 0.5) for gap in gaps.tolist()])
    return _kl(delta, 1 - delta) * float(_inverse(evidence).sum())


def separation(chances: ArrayLike, top: int, *, partition: bool = False) -> float:
    """Δ_K of Mohajer et al., equation 2, for the oracles' mean. Its root is the methods' `gap`.

    For sorting it is the least squared gap of a top item over any below it. For partitioning it
    is the squared gap between places K and K + 1.
    """
    order = _true_order(chances)
    squares = _gaps(chances).mean(axis=0)[np.ix_(order, order)] ** 2
    below = np.triu(np.ones_like(squares, dtype=bool), 1)
    gaps = squares[top - 1, top : top + 1] if partition else squares[:top][below[:top]]
    return float(gaps.min(initial=0.25))


def _gaps(chances: ArrayLike) -> Floats:
    gaps: Floats = np.abs(np.asarray(chances, dtype=float) - 0.5)
    return gaps


def _true_order(chances: ArrayLike) -> Codes:
    wins = np.sign(np.asarray(chances, dtype=float).mean(axis=0) - 0.5).sum(axis=1)
    return np.argsort(-wins, kind="stable")


def _inverse(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        inverses: Floats = 1 / values
    return inverses


def _kl(p: float, q: float) -> float:
    return sum(a * math.log(a / b) for a, b in ((p, q), (1 - p, 1 - q)) if a > 0)
