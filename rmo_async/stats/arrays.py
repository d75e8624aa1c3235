"""The array types that the numerical code shares."""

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


def inverse(matrices: Floats) -> Floats:
    return np.linalg.inv(matrices).astype(float, copy=False)
