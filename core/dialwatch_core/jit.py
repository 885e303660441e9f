"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

kernel: Decorator = numba.njit(cache=True, nogil=True, error_model="numpy")

# For the per-call path, which allocates nothing. Without numba's runtime there is no atomic reference
# count on each array that passes between functions; those cost more than the work itself.
lean: Decorator = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
inline: Decorator = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True)
