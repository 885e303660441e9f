"""Arrays, as MessagePack extensions.

A plain array is its type, shape and bytes. An array of cells also has the name of each cell, so that it can be read
by a release that counts more channels. There, the cells that it lacks are 0.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from msgspec import Struct, msgpack, structs

from dialwatch_core.windows.channels import ALL_CELLS, HISTOGRAM_NAMED, HISTOGRAMS

# The fields, of whichever class, whose last axis is a row of cells.
CELL_FIELDS = ("cells", "log_theta", "typical")

_PLAIN = 1
_OF_CELLS = 2
_LONGEST_EMPTY_AXIS = 100_000
_TYPES = ("|b1", "|u1", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")
_SCALARS = {type(None), bool, int, float, str, bytes}  # most values are, and a call for each would be slow

# Each histogram's name, and the names of its cells with spaces between.
CellNames = tuple[tuple[str, str], ...]
_CELL_NAMES: CellNames = tuple((histogram.name, " ".join(histogram.kind.cells)) for histogram in HISTOGRAMS)


def storable(value: Any, cell_names: CellNames = _CELL_NAMES) -> Any:
    """The value in MessagePack's own types. A class becomes a map from its fields' names."""
    if is_dataclass(value):
        value = {name: getattr(value, name) for name in _field_names(type(value))}  # type: ignore[arg-type]
    elif isinstance(value, Struct):
        value = structs.asdict(value)

    if isinstance(value, dict):
        return {
            key: item if type(item) in _SCALARS else _storable_field(key, item, cell_names)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [item if type(item) in _SCALARS else storable(item, cell_names) for item in value]
    if isinstance(value, np.ndarray):
        return msgpack.Ext(_PLAIN, msgpack.encode(_parts(value)))
    return value.item() if isinstance(value, np.generic) else value


@cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _storable_field(name: object, value: Any, cell_names: CellNames) -> Any:
    if name in CELL_FIELDS and isinstance(value, np.ndarray):
        return msgpack.Ext(_OF_CELLS, msgpack.encode((*_parts(value), cell_names)))
    return storable(value, cell_names)


def _parts(array: np.ndarray) -> tuple[str, tuple[int, ...], bytes]:
    if array.dtype.str not in _TYPES:
        raise TypeError(f"cannot store an array of {array.dtype}")
    return array.dtype.str, array.shape, array.tobytes()


def read_array(code: int, data: memoryview) -> np.ndarray:
    """Raises ValueError for anything that `storable` did not write."""
    if code == _PLAIN:
        return _array(*msgpack.decode(data, type=tuple[str, tuple[int, ...], memoryview]))
    if code != _OF_CELLS:
        raise ValueError("an array is of an unknown kind")
    dtype, shape, raw, cell_names = msgpack.decode(data, type=tuple[str, tuple[int, ...], memoryview, CellNames])
    stored = _array(dtype, shape, raw)
    positions = _positions_of(cell_names)
    if shape[-1:] != positions.shape:
        raise ValueError("an array has more or fewer cells than names")
    cells = np.zeros((*shape[:-1], ALL_CELLS), dtype)
    cells[..., positions] = stored
    return cells


def _array(dtype: str, shape: tuple[int, ...], raw: memoryview) -> np.ndarray:
    if dtype not in _TYPES:
        raise ValueError("an array has an unknown type")
    if not len(raw) and max(shape, default=0) > _LONGEST_EMPTY_AXIS:
        raise ValueError("an array with nothing in it claims a vast shape")
    return np.frombuffer(raw, dtype).reshape(shape).copy()


@lru_cache(8)
def _positions_of(cell_names: CellNames) -> np.ndarray:
    """Where each stored cell stands in this release's row."""
    positions = []
    for name, cells in cell_names:
        histogram = HISTOGRAM_NAMED.get(name)
        if histogram is None or sorted(cells.split()) != sorted(histogram.kind.cells):
            raise ValueError(f"the histogram {name!r} is unknown, or has other cells")
        positions += [histogram.start + histogram.kind.cells.index(cell) for cell in cells.split()]
    return np.array(positions, int)
