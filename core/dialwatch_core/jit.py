"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Widens to a signed 64-bit integer inside a kernel, where `int` would keep a narrow or unsigned type.
wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def _compiler(**options: Any) -> Decorator:
    options |= {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(**options)


kernel = _compiler()

# For the per-call path, which allocates nothing. Without numba's runtime there is no atomic reference
# count on each array that passes between functions; those cost more than the work itself.
lean = _compiler(_nrt=False)
reordered = _compiler(_nrt=False, fastmath={"reassoc", "contract"})  # sums vectorise
inline = _compiler(_nrt=False, forceinline=True)
