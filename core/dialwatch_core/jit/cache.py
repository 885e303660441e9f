"""Keeping compiled kernels on disk, so that a kernel from one build never runs in another.

numba checks only a kernel's own file. But a kernel also holds the code of the kernels that it calls, and the values
of the constants that it reads, and those may be in other files. So here the key of a compiled kernel is a digest of
all of them. An upgrade compiles again just the kernels that it changed.
"""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.environment import Environment, lookup_environment
from numba.core.runtime import rtsys

NO_FOLDER = (
    "no folder for compiled kernels can be written to, so every start compiles them again: "
    "set NUMBA_CACHE_DIR to a writable folder"
)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _environment if name == "_rebuild_env" else super().find_class(module, name)


def _environment(module: str, constants: list[Any], name: str) -> Environment:
    """numba would import the module of each function that a kernel holds, for globals that machine code never reads."""
    if (environment := lookup_environment(name)) is None:
        environment = Environment._memo[name] = Environment({"__name__": module})
        environment.consts[:] = constants
        environment.env_name = name
    return environment


class _Index(IndexDataCacheFile):
    def _load_data(self, name: str) -> Any:
        with open(self._data_path(name), "rb") as file:
            return _Unpickler(file).load()

    def _load_index(self) -> Any:
        """An earlier build's index names the classes of its kernels' arguments, which may have moved since."""
        try:
            return super()._load_index()
        except (ImportError, AttributeError):
            return {}


class _BuildCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Index(self._cache_path, self._impl.filename_base, self._cache_file._source_stamp)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), digest_of(self._py_func)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Machine code needs only numba's runtime. numba would first import all that it can compile, and SciPy too.

        So a kernel must not call `hash` on text, whose secret numba sets up in one of those imports.
        """
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def cache_for(function: Callable[..., Any]) -> FunctionCache | NullCache:
    """Where numba stores what it compiles for this function. With nowhere to store it, the kernel still runs."""
    try:
        return _BuildCache(function)
    except RuntimeError:
        warnings.warn(NO_FOLDER, RuntimeWarning, stacklevel=1)
        return NullCache()


def awaits_storing(kernel: Any) -> bool:
    """Whether the kernel can be kept on disk, and is not there yet for this build and processor."""
    store = kernel.whole._cache if hasattr(kernel, "whole") else None
    if not isinstance(store, _BuildCache):
        return False
    wanted = kernel.whole.targetctx.codegen().magic_tuple(), digest_of(kernel.py_func)
    return not any((numbas_key[1], digest) == wanted for numbas_key, digest in store._cache_file._load_index())


@cache
def digest_of(function: Callable[..., Any]) -> str:
    """Covers the function's bytecode, and every global that it names. Kernels are not recursive."""
    digest = hashlib.sha256(_describe((function.__code__, function.__defaults__)).encode())
    names = sorted(set(_names_in(function.__code__)))
    known = function.__globals__
    modules = [known[name] for name in names if isinstance(known.get(name), ModuleType)]
    own_modules = [module for module in modules if module.__name__.startswith("dialwatch")]
    for namespace in (known, *map(vars, own_modules)):
        for name in names:
            if name in namespace:
                digest.update(_describe(namespace[name]).encode())
    return digest.hexdigest()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _describe(value: Any) -> str:
    """Text that changes when the value does, and is the same in every process."""
    if hasattr(value, "py_func"):
        options = {name: sorted(v) if isinstance(v, set) else v for name, v in value.targetoptions.items()}
        return f"{digest_of(value.py_func)} {options}"
    if isinstance(value, CodeType):
        return _describe((value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_argcount))
    if isinstance(value, frozenset):
        return str(sorted(map(_describe, value)))
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype | None):
        return repr(value)
    # A named tuple's class is known by its fields. What is left comes from libraries, which numba's own key covers.
    return f"{getattr(value, '__name__', '')} {getattr(value, '_fields', '')}"
