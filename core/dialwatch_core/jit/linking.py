"""Compiling a kernel's helpers only as far as their caller needs them, and optimising all of them once.

numba takes every function the whole way: a wrapper for calls from Python, full optimisation, and machine code. A
caller then uses none of that. It links the function's LLVM code into its own, and optimises it all again. Our kernels
are a few hundred small functions, five or six deep, so most of the time would go on code that never runs.

So a kernel has two forms. Python calls its *whole*. Another kernel calls its *part*, which stops at LLVM code.
"""

import logging
import time
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from dialwatch_core.jit.cache import cache_for

EVERY_SECONDS = 5.0
QUIET_SECONDS = 30.0  # with nothing compiled for this long, what comes next is another wait

log = logging.getLogger("dialwatch.compiling")


class CompilerLog:
    """Logs every few seconds, so that a first start does not look like a hang. A short wait passes in silence."""

    def __init__(self) -> None:
        self._functions = 0
        self._began = 0.0  # on the monotonic clock, as are the next two
        self._told = 0.0
        self._last = -QUIET_SECONDS

    def count_function(self) -> None:
        now = time.monotonic()
        if now - self._last >= QUIET_SECONDS:
            self._functions = 0
            self._began = now
            self._told = now
        self._functions += 1
        self._last = now
        if now - self._told >= EVERY_SECONDS:
            self._told = now
            seconds = round(now - self._began)
            log.info(f"compiling kernels, which are kept for later runs: {self._functions} functions in {seconds} s")


progress = CompilerLog()


class Kernel:
    """Each form is made on first use. A command imports hundreds of kernels, and calls few of them."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.py_func = function
        self.targetoptions = options

    __call__: Any = property(attrgetter("whole"))  # so that no Python runs on the way

    @cached_property
    def whole(self) -> CPUDispatcher:
        whole = CPUDispatcher(self.py_func, targetoptions=self.targetoptions, pipeline_class=_KernelCompiler)
        whole._cache = cache_for(self.py_func)  # type: ignore[attr-defined]
        return whole

    @cached_property
    def _part(self) -> CPUDispatcher:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return _Part(self.py_func, targetoptions=options, pipeline_class=_PartCompiler)

    @property
    def _numba_type_(self) -> types.Dispatcher:
        """What another kernel finds under this one's name."""
        return types.Dispatcher(self._part)  # type: ignore[arg-type]


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.forceinline = False  # only its part may be inlined: see `add_ir_module`
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _KernelLibrary(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        """Only a part that asks for it is inlined. One vast function would take far longer to optimise.

        Nor is a kernel inlined into its wrapper for Python, which writes words that `references` says never change.
        """
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Only the whole is optimised."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Nothing else calls the parts that are linked in, so LLVM may drop the arguments that they do not use."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager(opt=2)
        passes.run(self._final_module, builder)

    def serialize_using_object_code(self) -> tuple[str, str, tuple[bytes, bytes]]:
        """numba would store the LLVM code too, and parse it at each start. Callers link parts, so names are enough."""
        self._ensure_finalized()
        names = [function.name for function in self._final_module.functions if not function.is_declaration]
        outline = parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))
        return self.name, "object", (self._get_compiled_object(), outline.as_bitcode())


class _Part(CPUDispatcher):
    def get_call_template(self, args: Any, keywords: Any) -> Any:
        """numba would compile a part again for each constant that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)

    def add_overload(self, compiled: Any) -> None:
        """It has no entry point, which numba uses only as the key by which a caller finds the code."""
        key = object()
        self.targetctx.insert_user_function(key, compiled.fndesc, [compiled.library])
        self.overloads[tuple(compiled.signature.args)] = compiled._replace(entry_point=key)
        progress.count_function()


class _PartCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _PartLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """The caller does, once all its parts are linked in."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
