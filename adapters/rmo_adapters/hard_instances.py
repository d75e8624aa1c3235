"""The instances behind the lower bounds of Jin et al. (2025), section 5.3 and appendix B.5.

One pair is a biased coin among fair ones, so a method must search all pairs to find it. The truth
has the best item first, the second last, and the rest tied between them: only the one biased
pair is a real win, so judge claims by `is_correct`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rmo_adapters.bernoulli import Bernoulli
from rmo_adapters.families import from_gaps
from rmo_async import InputError, Instance


def one_biased_pair(
    n: int, epsilon: float = 0.1, m: int = 1, seed: int = 0, **options: Any
) -> Instance:
    """Problems 1 and 3: each of m oracles has a gap of ε/√m on one pair, and of 0 elsewhere."""
    if n < 2:
        raise InputError(f"A biased pair needs at least 2 items, not {n}.")
    gaps = np.zeros((m, n, n))
    gaps[:, 0, 1] = epsilon / math.sqrt(m)
    return from_gaps(gaps, seed, **options)


def is_correct(order: Sequence[str], instance: Instance, epsilon: float) -> bool:
    """Definition 5.7: every pair that `order` has the wrong way round has Σᵤ Δᵤ² < ε²."""
    places = [instance.items.index(item) for item in order]
    matrices = [oracle.matrix for oracle in instance.oracles if isinstance(oracle, Bernoulli)]
    gaps = np.array(matrices)[:, places][:, :, places] - 0.5
    against = np.triu((np.minimum(gaps, 0) ** 2).sum(axis=0))
    return bool((against < epsilon**2 * (1 - 1e-9)).all())
