"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

kernel: Decorator = numba.njit(**_OPTIONS)

# For the per-call path, which allocates nothing. Without numba's runtime there is no atomic reference
# count on each array that passes between functions; those cost more than the work itself.
lean: Decorator = numba.njit(**_OPTIONS, _nrt=False)
reordered: Decorator = numba.njit(**_OPTIONS, _nrt=False, fastmath={"reassoc", "contract"})  # sums vectorise
inline: Decorator = numba.njit(**_OPTIONS, _nrt=False, forceinline=True)
