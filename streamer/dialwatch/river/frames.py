"""River's mini-batches, in any kind of data frame that River takes. The result is of the same kind as the input."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from river.utils import dataframe

from dialwatch.errors import UserError
from dialwatch.records.messages import CallDecoder
from dialwatch.river.checks import check_label
from dialwatch_core.calls import Calls


def _values(series: Any) -> list[Any]:
    """A missing one is None, however the frame spells it."""
    pairs = zip(series.to_list(), series.is_null().to_list(), strict=True)
    return [None if is_missing else value for value, is_missing in pairs]


def calls_of(frame: Any, decoder: CallDecoder) -> Calls:
    wrapped = dataframe.into_frame(frame)
    return decoder.many(lambda name: _values(wrapped[name]), wrapped.columns, len(wrapped))


def first_whole_row(frame: Any, names: Sequence[str]) -> dict[Any, Any]:
    """The first that has all those values, without what it lacks. It is empty if there is none."""
    wrapped = dataframe.into_frame(frame)
    for row in np.flatnonzero(~np.isnan(numbers_of(frame, names)).any(1))[:1].tolist():
        values = {name: _values(wrapped[name][row : row + 1])[0] for name in wrapped.columns}
        return {name: value for name, value in values.items() if value is not None}
    return {}


def numbers_of(frame: Any, names: Sequence[str]) -> np.ndarray:
    """Those columns, with NaN for what is missing."""
    wrapped = dataframe.into_frame(frame)
    numbers = np.full((len(wrapped), len(names)), np.nan)
    present = np.isin(names, list(map(str, wrapped.columns)))
    if present.any():
        numbers[:, present] = wrapped.select(np.compress(present, names).tolist()).to_numpy()
    return numbers


def labels_of(frame: Any, labels: Any) -> list[Any]:
    """From a series, or a plain list or array. A missing one is None, however they spell it."""
    try:
        values = _values(dataframe.into_series(labels))
    except TypeError:
        values = list(labels)
    if len(values) != len(frame):
        raise UserError(f"there are {len(frame)} rows, but {len(values)} labels")
    values = [None if y != y else y for y in values]
    for y in values:
        check_label(y)
    return values


def frame_like(frame: Any, columns: Iterable[Hashable], table: np.ndarray) -> Any:
    by_column = dict(zip(columns, np.ascontiguousarray(table.T), strict=True))
    return dataframe.to_native_frame(by_column, like=dataframe.into_frame(frame))
