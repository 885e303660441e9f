"""How kernels are compiled. This is the only package that reaches into numba's private parts.

A kernel is a function that numba compiles. `linking` compiles each one's helpers once, `references` passes tuples of
arrays between them, and `cache` keeps the result on disk. A new release of numba can break any of the three, which is
why `pyproject.toml` bounds its version.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dialwatch_core.jit.linking import Kernel
from dialwatch_core.jit.references import by_reference as by_reference

_LINE_BYTES = 64

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Widens to a signed 64-bit integer inside a kernel, where `int` would keep a narrow or unsigned type.
wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def _compiler(**options: Any) -> Decorator:
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options.setdefault("forceinline", False)  # or it would be taken over from the first caller

    def compile_later(function: Callable[..., Any]) -> Callable[..., Any]:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return function
        return Kernel(function, options)

    return compile_later


kernel = _compiler()

# For the per-call path, which allocates nothing. Without numba's runtime there is no atomic reference
# count on each array that passes between functions; those cost more than the work itself.
no_alloc = _compiler(_nrt=False)
reordered = _compiler(_nrt=False, fastmath={"reassoc", "contract"})  # sums and products vectorise
inline = _compiler(_nrt=False, forceinline=True)
fused = _compiler(_nrt=False, forceinline=True, fastmath={"contract"})  # a * b + c is one instruction


@intrinsic
def _prefetch(typing: Any, array: Any, byte: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *map(word, (0, 3, 1))]
        )
        return context.get_dummy_value()

    return numba.void(array, numba.int64), emit


def _no_prefetch(array: np.ndarray, byte: int) -> None:
    """With NUMBA_DISABLE_JIT set, kernels run as plain Python, which has no such instruction."""


# prefetch(array, byte) asks the processor to load that byte into its cache. Any offset is harmless.
prefetch: Any = _no_prefetch if numba.config.DISABLE_JIT else _prefetch  # type: ignore[attr-defined]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """It begins on a cache line, so that no vector load in a kernel straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + _LINE_BYTES, dtype)
    first = -spare.ctypes.data % _LINE_BYTES // spare.itemsize
    return spare[first : first + size].reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[:] = array
    return copy
