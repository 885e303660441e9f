"""Prints the kernels that a worker's Python names, and that `warm_worker` has neither compiled nor loaded."""

import dis
import gc
from types import CodeType, FunctionType, ModuleType

from dialwatch.daemon import service
from dialwatch_core.jit.linking import Kernel


def named_in(code, namespace):
    values = [namespace.get(step.argval) for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    yield from values
    for module in (value for value in values if isinstance(value, ModuleType)):
        yield from map(vars(module).get, code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from named_in(inner, namespace)


if __name__ == "__main__":
    service.warm_worker()
    objects = gc.get_objects()
    compiled = {one.py_func for one in objects if type(one) is Kernel}
    functions = {one for one in objects if type(one) is FunctionType and str(one.__module__).startswith("dialwatch")}
    named = [value for function in functions - compiled for value in named_in(function.__code__, function.__globals__)]
    named += [value for function in functions for value in gc.get_referents(*function.__closure__ or ())]
    print(*sorted({one.py_func.__name__ for one in named if type(one) is Kernel and not one.whole.overloads}))
