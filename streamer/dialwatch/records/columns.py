"""Whole columns of text. A column is the `Texts` that kernels read, and absent text is empty.

Arrow is imported only where it is used, since a worker on plain records needs none of that.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from dialwatch_core.calls import Texts
from dialwatch_core.jit import kernel

Column = Texts
of = Texts.of

_FEW_TEXTS = 50
_VALIDITY, _VALUES = 0, 1  # an Arrow array's buffers
_NO_BYTES = np.zeros(0, np.uint8)


def blank(rows: int) -> Column:
    return Column(_NO_BYTES, np.zeros(rows + 1, np.int64))


def of_one(text: str) -> Column:
    data = bytearray(text, "utf-8")
    return Column(np.frombuffer(data, np.uint8), np.array((0, len(data)), np.int64))


def split(joined: bytes, separator: bytes) -> Column:
    return Column(*_split(np.frombuffer(joined, np.uint8), ord(separator)))


def count(column: Column) -> int:
    return len(column.offsets) - 1


def is_blank(column: Column) -> bool:
    return not len(column.data)


def is_set(column: Column) -> np.ndarray:
    return column.offsets[1:] > column.offsets[:-1]


def text_at(column: Column, row: int) -> str:
    return column.data[column.offsets[row] : column.offsets[row + 1]].tobytes().decode()


def strings(column: Column) -> list[str]:
    data = column.data.tobytes()
    return [data[first:stop].decode() for first, stop in pairwise(column.offsets.tolist())]


def take(column: Column, which: np.ndarray) -> Column:
    """By indexes or by a mask."""
    return between(column, column.offsets[:-1][which], column.offsets[1:][which])


def between(column: Column, firsts: np.ndarray, stops: np.ndarray) -> Column:
    """The texts between these places in its data."""
    return blank(len(firsts)) if is_blank(column) else Column(*_gather(column.data, firsts, stops))


def concatenated(columns: Sequence[Column]) -> Column:
    starts = np.cumsum([0, *(len(column.data) for column in columns)])
    offsets = [column.offsets[:-1] + start for column, start in zip(columns, starts, strict=False)]
    return Column(np.concatenate([column.data for column in columns]), np.concatenate([*offsets, starts[-1:]]))


def where(flags: np.ndarray, column: Column, otherwise: Column | None = None) -> Column:
    if flags.all():
        return column
    if not flags.any():
        return otherwise or blank(len(flags))
    if otherwise is None:
        return between(column, column.offsets[:-1] * flags, column.offsets[1:] * flags)
    return take(concatenated([column, otherwise]), np.arange(len(flags)) + len(flags) * ~flags)


def first_set(first: Column, *others: Column) -> Column:
    """In each row, the first text that is not empty."""
    for column in others:
        if not is_blank(column):
            first = where(is_set(first), first, column)
    return first


def put(column: Column, rows: np.ndarray | list[int], texts: Column) -> Column:
    """With these texts in those rows."""
    if not len(rows):
        return column
    index = np.arange(count(column))
    index[rows] = count(column) + np.arange(len(rows))
    return take(concatenated([column, texts]), index)


def joined(columns: Sequence[Column], separator: str) -> Column:
    if len(columns) == 1:
        return columns[0]
    rows = count(columns[0])
    index = np.full((rows, 2 * len(columns) - 1), rows * len(columns))
    index[:, ::2] = np.arange(rows * len(columns)).reshape(len(columns), rows).T
    data, offsets = take(concatenated([*columns, of([separator])]), index.ravel())
    return Column(data, offsets[:: index.shape[1]].copy())


def ends_with(column: Column, ending: str) -> np.ndarray:
    stops = column.offsets[1:]
    found = stops - column.offsets[:-1] >= len(ending)
    for back, byte in enumerate(reversed(ending.encode()), 1):
        found[found] = column.data[stops[found] - back] == byte
    return found


def holds(column: Column, part: str) -> np.ndarray:
    import pyarrow.compute as pc

    if part.encode() not in column.data.tobytes():
        return np.zeros(count(column), bool)
    return _bits(pc.match_substring(_as_arrow(column), part))


def fits(column: Column, pattern: str) -> np.ndarray:
    """Whether all of each text fits the pattern. It is tried once on each distinct text."""
    if is_blank(column):
        return np.full(count(column), re.fullmatch(pattern, "") is not None)
    if count(column) <= _FEW_TEXTS:
        return _each_fits(strings(column), pattern)
    import pyarrow.compute as pc

    distinct, which = _distinct(column)
    if len(distinct) > _FEW_TEXTS:  # Arrow compiles the pattern anew at each call, and Python only once
        with suppress(ValueError):  # it cannot look ahead
            return _bits(pc.match_substring_regex(distinct, f"^(?:{pattern})$"))[which]
    return _each_fits(distinct.to_pylist(), pattern)[which]


def _each_fits(texts: list[str], pattern: str) -> np.ndarray:
    return np.array([bool(re.fullmatch(pattern, text, re.A)) for text in texts], bool)


def extract(column: Column, pattern: str) -> Column:
    """The pattern's one named group, where it is found."""
    import pyarrow.compute as pc

    if is_blank(column):
        return column
    distinct, which = _distinct(column)
    [found] = pc.extract_regex(distinct, pattern).flatten()
    return take(from_arrow(found), which)


def computed(column: Column, function: str, *arguments: str) -> Column:
    """By one of Arrow's functions of text, such as `replace_substring_regex`."""
    import pyarrow.compute as pc

    return column if is_blank(column) else from_arrow(getattr(pc, function)(_as_arrow(column), *arguments))


def from_arrow(array: Any) -> Column:
    """A copy of a large string array, since a kernel would be compiled again for Arrow's read-only memory."""
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    column = Column(np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]].copy(), ends - ends[0])
    return where(_bits(array, _VALIDITY), column) if array.null_count else column


def _bits(array: Any, buffer: int = _VALUES) -> np.ndarray:
    """Arrow's own `to_numpy` imports pandas wherever that is installed, which takes longer than a small file does."""
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def _as_arrow(column: Column) -> Any:
    import pyarrow as pa

    return pa.LargeStringArray.from_buffers(count(column), pa.py_buffer(column.offsets), pa.py_buffer(column.data))


def _distinct(column: Column) -> tuple[Any, np.ndarray]:
    coded = _as_arrow(column).dictionary_encode()
    return coded.dictionary, np.from_dlpack(coded.indices)


@kernel
def _gather(data: np.ndarray, firsts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(len(firsts) + 1, np.int64)
    for i in range(len(firsts)):
        offsets[i + 1] = offsets[i] + stops[i] - firsts[i]
    out = np.empty(offsets[-1], np.uint8)
    for i in range(len(firsts)):
        for j in range(stops[i] - firsts[i]):
            out[np.uint64(offsets[i] + j)] = data[np.uint64(firsts[i] + j)]
    return out, offsets


@kernel
def _split(joined: np.ndarray, separator: int) -> tuple[np.ndarray, np.ndarray]:
    separators = 0
    for at in range(len(joined)):  # with `sum`, loading this kernel would import SciPy
        separators += joined[at] == separator
    offsets = np.zeros(separators + 2, np.int64)
    out = np.empty(len(joined), np.uint8)
    row = 1
    for at in range(len(joined)):  # with no branch
        out[np.uint64(at + 1 - row)] = joined[at]
        offsets[np.uint64(row)] = at + 1 - row
        row += joined[at] == separator
    offsets[row] = len(joined) + 1 - row
    return out[: offsets[row]], offsets
