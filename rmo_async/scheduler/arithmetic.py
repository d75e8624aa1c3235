"""Tells whether a replay here would round as an earlier run did, and so make the same choices."""

from functools import cache
from hashlib import blake2b
from importlib.metadata import version

import numpy as np


@cache
def arithmetic() -> str:
    """Changes with this package's version, and with a processor or library that rounds otherwise.

    The sums are long, since BLAS shares only those among its threads.
    """
    numbers = np.random.default_rng(0).random(128**2)
    square = numbers.reshape(128, 128)
    results = np.exp(numbers), np.log1p(numbers), numbers @ numbers, np.linalg.inv(square @ square)
    bits = np.concatenate(results, axis=None).tobytes()
    return blake2b(version("rmo-async").encode() + bits, digest_size=8).hexdigest()
