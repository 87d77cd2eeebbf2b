"""Bin counts and counting sort of non-negative integers."""

import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import check_unmasked


def _as_real_vector(name: str, values: ArrayLike) -> NDArray[Any]:
    check_unmasked(name, values)
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {array.shape}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers of at most 64 bits, not {array.dtype}")
    return array


def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> NDArray[Any]:
    """Count the occurrences of 0, 1, 2, ... in x, in at least `minlength` bins, as NumPy does.

    With `weights`, each value adds its weight to its bin. Floats count if they are whole. A
    negative or fractional value is a `ValueError`, and a range too large to hold a `MemoryError`.
    """
    if not 0 <= operator.index(minlength) <= sys.maxsize:
        raise ValueError(f"minlength must be from 0 to {sys.maxsize}, not {minlength}")
    if weights is None:
        return _native.bincount(_as_real_vector("x", x), None, minlength).view(np.intp)
    return _native.bincount(_as_real_vector("x", x), _as_real_vector("weights", weights), minlength)


def counting_sort(x: ArrayLike) -> NDArray[Any]:
    """Return x in ascending order, with its dtype, in time linear in its length and range.

    It takes the values that `bincount` takes.
    """
    values = _as_real_vector("x", x)
    return _native.counting_sort(values).astype(values.dtype, copy=False)
