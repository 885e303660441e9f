"""A subscriber's counts as River's features, named span.channel.cell, and back again."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cache, lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from dialwatch.errors import UserError
from dialwatch.river.frames import first_whole_row, frame_like, numbers_of
from dialwatch_core.model.profiles import Layout
from dialwatch_core.windows.channels import ALL_CELLS, CHANNEL_NAMES
from dialwatch_core.windows.shape import Shape

_MINUTES = [f"window.minute.{cell}" for cell in ("00", "01", "10", "11")]
_ALWAYS = Layout.of(Shape(60, ("minute", "duration")))  # they tell the window's length, and its number of calls


class Features(dict[Hashable, Any]):
    """A dict that also remembers the settings that it was counted under, and its values as they were made."""

    shape: Shape
    counts: np.ndarray


@cache
def _places(layout: Layout) -> tuple[tuple[str, ...], np.ndarray]:
    """The features' names, and the cell of each."""
    histograms = (*_ALWAYS.histograms, *layout.histograms)
    places = {f"{b.name}.{cell}": b.start + i for b in histograms for i, cell in enumerate(b.kind.cells)}
    return tuple(places), np.array(list(places.values()))


def features_of(shape: Shape, cells: np.ndarray) -> Features:
    layout = Layout.of(shape)
    counts = cells.take(_places(layout)[1]).astype(np.int32, copy=False)
    features = Features(_named(layout, counts.tobytes()))
    features.shape = shape
    features.counts = counts
    return features


@lru_cache(maxsize=1)  # a pipeline asks for a call's counts to predict, and again to learn
def _named(layout: Layout, counts: bytes) -> dict[Hashable, int]:
    return dict(zip(_places(layout)[0], np.frombuffer(counts, np.int32).tolist(), strict=True))


def frame_of(shape: Shape, cells: np.ndarray, like: Any) -> Any:
    names, places = _places(Layout.of(shape))
    return frame_like(like, names, cells[:, places].astype(np.int64))


def shape_in_frame(frame: Any) -> Shape | None:
    return shape_in(first_whole_row(frame, _MINUTES))


def shape_in(x: Mapping[Any, Any]) -> Shape | None:
    """After a union or a data frame, only the names are left to tell the channels; None if there are none."""
    if isinstance(x, Features):
        return x.shape
    if not all(name in x for name in _MINUTES):
        return None
    window = int(sum(x[name] for name in _MINUTES))
    everything = Layout.of(Shape())
    found = {
        histogram.channel for histogram in everything.histograms if f"{histogram.name}.{histogram.kind.cells[0]}" in x
    }
    if found == {"minute", "duration"} and "day.minute.00" not in x:
        found = {"minute"}
    try:
        return Shape(window, tuple(name for name in CHANNEL_NAMES if name in found))
    except ValueError:
        raise UserError("these are not the counts that CallWindows gave: put no scaler after it") from None


def cells_in(x: Mapping[Any, Any], shape: Shape) -> np.ndarray | None:
    """None if x has no counts. One that is missing is 0."""
    layout = Layout.of(shape)
    names, places = _places(layout)
    if isinstance(x, Features) and x.shape == shape and x == _named(layout, x.counts.tobytes()):
        counts = x.counts
    elif any(name in x for name in names):
        if isinstance(x, Features) and (differences := shape.misfits(x.shape)):
            raise UserError(f"the model does not fit CallWindows: {'; '.join(differences)}")
        counts = _checked(np.array(list(map(x.get, names, repeat(0))), float))
    else:
        return None
    cells = np.zeros(ALL_CELLS, np.int32)
    cells[places] = counts
    return cells


def cells_in_frame(frame: Any, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that have counts, and their cells."""
    names, places = _places(Layout.of(shape))
    numbers = numbers_of(frame, names)
    is_missing = np.isnan(numbers)
    rows = np.flatnonzero(~is_missing.all(1))
    cells = np.zeros((len(rows), ALL_CELLS), np.int32)
    cells[:, places] = _checked(np.where(is_missing, 0, numbers)[rows])
    return rows, cells


def _checked(counts: np.ndarray) -> np.ndarray:
    if not ((counts >= 0) & (counts < 2**31) & (counts == np.rint(counts))).all():
        raise UserError("these are not the counts that CallWindows gave: put no scaler after it")
    return counts
