"""Arrays that begin on a cache line, so that no vector load in a kernel straddles two."""

import math

import numpy as np
from numpy.typing import DTypeLike

_LINE_BYTES = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    size = math.prod(shape)
    spare = np.zeros(size + _LINE_BYTES, dtype)
    first = -spare.ctypes.data % _LINE_BYTES // spare.itemsize
    return spare[first : first + size].reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[:] = array
    return copy
