"""Arrays that begin at a cache line. A vector that straddles two lines takes twice as long to move."""

import math
from typing import Any

import numpy as np

_CACHE_LINE_BYTES = 64


def aligned_empty(count: int, dtype: Any) -> np.ndarray:
    room = np.empty(count + _CACHE_LINE_BYTES, dtype)
    skipped = np.intp(room.ctypes.data) % _CACHE_LINE_BYTES
    start = (_CACHE_LINE_BYTES - skipped) // room.itemsize
    return room[start : start + count]


def aligned_floats(*shape: int) -> np.ndarray:
    """Return an empty array of float32."""
    return aligned_empty(math.prod(shape), np.float32).reshape(shape)


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    array = aligned_empty(count, dtype)
    array.fill(0)
    return array
