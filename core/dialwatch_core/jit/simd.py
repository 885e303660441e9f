"""Elementary functions that compile to vector instructions in a kernel's loop, which the C library's do not."""

import math

import numpy as np

from dialwatch_core.jit import fused, inline, no_alloc, reordered

LOG_2 = math.log(2)
_ROUNDER = 1.5 * 2**52  # a sum with this has no fraction, and keeps its whole part in its last bits
_TAYLOR = np.array([1 / math.factorial(n) for n in range(11)])


@inline
def split(x: float) -> tuple[float, int]:
    """m in [1, 2) and e such that x = m 2**e, for x > 0."""
    bits = np.float64(x).view(np.uint64)
    mantissa = np.uint64((bits & np.uint64(0x000F_FFFF_FFFF_FFFF)) | np.uint64(0x3FF0_0000_0000_0000))
    return mantissa.view(np.float64), np.int64(bits >> np.uint64(52)) - 1023  # type: ignore[return-value]


@fused
def log(x: float) -> float:
    """Within 1e-12, for x > 0, from log(m) = 2 atanh((m - 1) / (m + 1))."""
    mantissa, exponent = split(x)
    s = (mantissa - math.sqrt(2.0)) / (mantissa + math.sqrt(2.0))
    t = s * s
    series = 1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * (1 / 11 + t * (1 / 13))))))
    return 2 * s * series + (np.float64(np.int32(exponent)) + 0.5) * LOG_2


@fused
def exp(x: float) -> float:
    """Within one part in 1e12, for x from -700 to 700: 2**n exp(r), where n is whole and r is small."""
    rounded = np.float64(x * (1 / LOG_2) + _ROUNDER)
    r = x - (rounded - _ROUNDER) * LOG_2
    c = _TAYLOR
    r2 = r * r
    low = c[0] + c[1] * r + r2 * (c[2] + c[3] * r)  # in three parts, which the processor works out side by side
    middle = c[4] + c[5] * r + r2 * (c[6] + c[7] * r)
    high = c[8] + c[9] * r + r2 * c[10]
    power = np.uint64((rounded.view(np.uint64) + np.uint64(1023)) << np.uint64(52))
    return (low + r2 * r2 * (middle + r2 * r2 * high)) * power.view(np.float64)


@no_alloc
def exp_all(values: np.ndarray) -> None:
    """In place, in a contiguous array of any shape."""
    for i in range(values.size):
        values.flat[i] = exp(values.flat[i])


@no_alloc
def log_all(values: np.ndarray) -> None:
    for i in range(values.size):
        values.flat[i] = log(values.flat[i])


@reordered
def total(values: np.ndarray) -> float:
    so_far = 0.0
    for i in range(values.size):
        so_far += values.flat[i]
    return so_far
