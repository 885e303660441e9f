"""A subscriber's counts as River's features, named span.channel.cell, and back again."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from dialwatch.errors import UserError
from dialwatch_core.model.profiles import Layout
from dialwatch_core.windows.channels import ALL_CELLS, CHANNEL_NAMES
from dialwatch_core.windows.shape import Shape

_MINUTES = [f"window.minute.{cell}" for cell in ("00", "01", "10", "11")]
_ALWAYS = Layout.of(Shape(60, ("minute", "duration")))  # they tell the window's length, and its number of calls


class Features(dict[Hashable, Any]):
    """A dict that also remembers the settings that it was counted under."""

    shape: Shape


@cache
def _places(layout: Layout) -> tuple[tuple[str, ...], np.ndarray]:
    """The features' names, and the cell of each."""
    histograms = (*_ALWAYS.histograms, *layout.histograms)
    places = {f"{b.name}.{cell}": b.start + i for b in histograms for i, cell in enumerate(b.kind.cells)}
    return tuple(places), np.array(list(places.values()))


def names_of(shape: Shape) -> list[str]:
    return list(_places(Layout.of(shape))[0])


def features_of(shape: Shape, cells: np.ndarray) -> Features:
    names, places = _places(Layout.of(shape))
    features = Features(zip(names, cells[places].tolist(), strict=True))
    features.shape = shape
    return features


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
    names, places = _places(Layout.of(shape))
    if not any(name in x for name in names):
        return None
    if isinstance(x, Features) and x.shape != shape and (differences := shape.misfits(x.shape)):
        raise UserError(f"the model does not fit CallWindows: {'; '.join(differences)}")
    counts = np.array(list(map(x.get, names, repeat(0))), float)
    if not ((counts >= 0) & (counts < 2**31) & (counts == np.rint(counts))).all():
        raise UserError("these are not the counts that CallWindows gave: put no scaler after it")
    cells = np.zeros(ALL_CELLS, np.int32)
    cells[places] = counts
    return cells
