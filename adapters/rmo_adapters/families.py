"""Simulated instances with a known truth, for `simulate` and the benchmarks.

Each builder shuffles the items and the oracles by its seed, and passes other keywords on to
`Bernoulli`. A gap is a chance of winning, less ½.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rmo_adapters.bernoulli import Bernoulli
from rmo_async import Instance


def from_gaps(
    gaps: ArrayLike, seed: int = 0, *, prices: Sequence[float] | None = None, **options: Any
) -> Instance:
    """`gaps[oracle, i, j]`, for i < j, is the gap of the item in place i over that in place j.

    `strengths` is None where the oracles' mean preferences follow no order, as in a cycle.
    """
    upper = np.triu(np.asarray(gaps, dtype=float), 1)
    signed = upper - upper.swapaxes(1, 2)
    count, size, _ = signed.shape
    random = np.random.default_rng([seed, 1])
    places = random.permutation(size)
    signed = signed[:, places][:, :, places]
    items = [f"item-{number:0{len(str(size))}}" for number in range(size)]
    oracles = [
        Bernoulli(
            f"oracle-{number}",
            items,
            0.5 + signed[which],
            **{**options, **({"usd_per_call": prices[which]} if prices else {})},
        )
        for number, which in enumerate(random.permutation(count))
    ]
    mean = signed.mean(axis=0)
    first = oracles[0]
    kept = (1 - first.ties) * (1 - abs(first.position_bias))
    win_rates = 0.5 + kept * mean.sum(axis=1) / max(size - 1, 1)
    wins = np.sign(mean).sum(axis=1)
    ordered = ((wins[:, None] > wins) | (mean <= 0)).all()
    return Instance(
        items,
        oracles,
        strengths=dict(zip(items, wins.tolist(), strict=True)) if ordered else None,
        win_rates=dict(zip(items, win_rates.tolist(), strict=True)),
    )


def paper(n: int, m: int = 6, seed: int = 0, **options: Any) -> Instance:
    """Jin et al., section 6: one oracle with p ~ U[0.85, 0.95], the rest with U[0.55, 0.65]."""
    gaps = _random(seed).uniform(0.05, 0.15, (m, n, n))
    gaps[0] += 0.3
    return from_gaps(gaps, seed, **options)


def neighbours_only(n: int, seed: int = 0, **options: Any) -> Instance:
    """One oracle, with a gap of 0.3 between neighbours and U[0, 0.02] elsewhere."""
    gaps = np.where(_distance(n) == 1, 0.3, _random(seed).uniform(0, 0.02, (1, n, n)))
    return from_gaps(gaps, seed, **options)


def specialists(n: int, m: int = 6, seed: int = 0, **options: Any) -> Instance:
    """For each pair, one random oracle has a gap of 0.35, and the rest 0.02."""
    sharp = _random(seed).integers(m, size=(n, n))
    gaps = np.where(np.arange(m)[:, None, None] == sharp, 0.35, 0.02)
    return from_gaps(gaps, seed, **options)


def needle(n: int, m: int = 32, seed: int = 0, **options: Any) -> Instance:
    """One oracle has a gap of 0.35, and the rest 0.01."""
    gaps = np.full((m, n, n), 0.01)
    gaps[0] = 0.35
    return from_gaps(gaps, seed, **options)


def equal(n: int, m: int = 6, seed: int = 0, *, gap: float = 0.15, **options: Any) -> Instance:
    """Equally sharp oracles, with one gap everywhere. With `gap=0` the items are equal too."""
    return from_gaps(np.full((m, n, n), gap), seed, **options)


def uniform_noise(n: int, p: float = 0.65, seed: int = 0, **options: Any) -> Instance:
    """Mohajer et al.: one oracle, under which the better item always wins with chance p."""
    return equal(n, 1, seed, gap=p - 0.5, **options)


def logistic(
    n: int, slopes: Sequence[float] = (0.3, 2, 0.5, 1), seed: int = 0, **options: Any
) -> Instance:
    """p = expit(0.3 · slope · distance in rank), with one oracle for each slope."""
    gaps = np.tanh(0.15 * np.multiply.outer(slopes, _distance(n))) / 2
    return from_gaps(gaps, seed, **options)


def btl(scores: Sequence[float], seed: int = 0, **options: Any) -> Instance:
    """Bradley-Terry-Luce: one oracle, with p = wᵢ / (wᵢ + wⱼ) for positive scores w."""
    w = np.asarray(scores, dtype=float)
    return from_gaps([w[:, None] / (w[:, None] + w) - 0.5], seed, **options)


def _distance(n: int) -> NDArray[np.int_]:
    return np.arange(n) - np.arange(n)[:, None]


def _random(seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, 0])
