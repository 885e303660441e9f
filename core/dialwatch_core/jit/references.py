"""Passing a named tuple of arrays between kernels as one pointer.

numba passes a tuple as all its numbers, and an array is at least seven. A tuple of 40 arrays would make 280 arguments
at every call, and LLVM would spend most of a first start on them. Instead, the numbers are laid out once, one to a
machine word, when Python calls a kernel. A kernel reads a field from those words.

A kernel can read the fields of such a tuple and pass it on. It cannot unpack it or return it.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import impl_ret_borrowed, lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.core.typing.typeof import typeof_impl
from numba.extending import NativeValue, models, register_model, unbox

_WORD = ir.IntType(64)
_Class = TypeVar("_Class", bound=type)


def by_reference(named_tuple: _Class) -> _Class:
    """A decorator for the class of a named tuple that kernels take."""
    as_a_tuple = typeof_impl.dispatch(tuple)
    typeof_impl.register(named_tuple, lambda value, context: _Reference(as_a_tuple(value, context)))
    return named_tuple


class _Reference(types.Type):
    def __init__(self, whole: Any) -> None:
        self.whole = whole
        super().__init__(f"&{whole.name}")

    @property
    def key(self) -> Any:
        return self.whole

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """For the names of functions in LLVM, which numba makes unique anyway."""
        return self.whole.instance_class.__name__, ()


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, _WORD.as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.whole.fields, reference.whole.types, strict=True)).get(name)


def _numbers_in(kind: ir.Type, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], ir.Type]]:
    """The place and the type of each number or pointer in a value, in the order of their words."""
    if isinstance(kind, ir.Aggregate):
        for i, member in enumerate(kind.elements):
            yield from _numbers_in(member, (*path, i))
    else:
        yield path, kind


def _word(builder: ir.IRBuilder, words: ir.Value, index: int, kind: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(words, [_WORD(index)], inbounds=True), kind.as_pointer())


@unbox(_Reference)
def _lay_out(reference: _Reference, python_object: ir.Value, unboxer: Any) -> NativeValue:
    """The words are on the stack until the kernel has returned to Python."""
    builder = unboxer.builder
    whole = unboxer.unbox(reference.whole, python_object)
    numbers = list(_numbers_in(whole.value.type))
    words = cgutils.alloca_once(builder, _WORD, size=len(numbers))
    for index, (path, kind) in enumerate(numbers):
        builder.store(builder.extract_value(whole.value, list(path)), _word(builder, words, index, kind))

    def release() -> None:
        if whole.cleanup:
            whole.cleanup()
        if unboxer.context.enable_nrt:
            unboxer.context.nrt.decref(builder, reference.whole, whole.value)

    return NativeValue(words, is_error=whole.is_error, cleanup=release)


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: ir.IRBuilder, reference: _Reference, words: ir.Value, name: str) -> ir.Value:
    """LLVM is told that the words never change, so that it need not read them again after each write to an array."""
    field = reference.whole.fields.index(name)
    field_type = reference.whole.types[field]
    value = context.get_value_type(field_type)(ir.Undefined)
    for index, (path, kind) in enumerate(_numbers_in(context.get_value_type(reference.whole))):
        if path[0] == field:
            number = builder.load(_word(builder, words, index, kind))
            number.set_metadata("invariant.load", builder.module.add_metadata([]))
            value = builder.insert_value(value, number, list(path[1:])) if path[1:] else number
    return impl_ret_borrowed(context, builder, field_type, value)
