"""The array types and small functions that the numerical code shares."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Codes: TypeAlias = NDArray[np.intp]
"""Positions in a list of names."""
Mask: TypeAlias = NDArray[np.bool_]


def sums_at(places: Ints, values: NDArray[Any], shape: tuple[int, ...]) -> Floats:
    """An array of this shape, with each value added at its flat place."""
    sums = np.bincount(places.ravel(), values.ravel(), math.prod(shape))
    return sums.astype(float, copy=False).reshape(shape)


def ranks(values: Floats) -> Ints:
    """0 for the largest. Equal values keep their order."""
    return np.argsort(np.argsort(-values, kind="stable"))


def density(x: Floats) -> Floats:
    """The standard normal density."""
    return np.asarray(np.exp(-0.5 * x * x) * (2 * np.pi) ** -0.5)


def inverse(matrices: Floats) -> Floats:
    return np.linalg.inv(matrices).astype(float, copy=False)


def gap_variances(covariance: Floats) -> Floats:
    """[i, j]: the variance of the difference between i and j."""
    own = np.diag(covariance)
    return np.asarray(np.maximum(own[:, None] + own - 2 * covariance, 0))


def laplacian(weights: Floats) -> Floats:
    """The sum of weights[i, j] · dd′, where d is 1 at i and −1 at j.

    It is the covariance of items' totals, if each pair moves its two items by that variance. Its
    product with a covariance also has the weighted sum of the gaps' variances as its trace.
    """
    both = weights + weights.T
    return np.asarray(np.diag(both.sum(axis=1)) - both)
