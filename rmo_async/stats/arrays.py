"""The array types that the numerical code shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Codes: TypeAlias = NDArray[np.intp]
"""Positions in a list of names."""
Mask: TypeAlias = NDArray[np.bool_]
