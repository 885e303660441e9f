"""River's mini-batches, in any kind of data frame that River takes. The result is of the same kind as the input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from river.utils import dataframe

from dialwatch.errors import UserError

Row = Mapping[Any, Any]


def rows_of(frame: Any) -> Iterator[Row]:
    """A missing value is left out, however the frame spells it."""
    wrapped = dataframe.into_frame(frame)
    missing = zip(*(wrapped[name].is_null().to_list() for name in wrapped.columns), strict=True)
    for row, are_missing in zip(wrapped.iter_rows(named=True), missing, strict=True):
        yield {
            name: value for (name, value), is_missing in zip(row.items(), are_missing, strict=True) if not is_missing
        }


def labelled_rows(frame: Any, labels: Any) -> Iterator[tuple[Row, Any]]:
    """The labels are a series, or a plain list or array. A missing one is None, however they spell it."""
    try:
        series = dataframe.into_series(labels)
        values = [None if missing else y for y, missing in zip(series.to_list(), series.is_null(), strict=True)]
    except TypeError:
        values = list(labels)
    if len(values) != len(frame):
        raise UserError(f"there are {len(frame)} rows, but {len(values)} labels")
    return zip(rows_of(frame), (None if y != y else y for y in values), strict=True)


def map_rows(frame: Any, function: Callable[[Row], Row], columns: Iterable[Hashable]) -> Any:
    results = list(map(function, rows_of(frame)))
    by_column = {name: [result[name] for result in results] for name in columns}
    return dataframe.to_native_frame(by_column, like=dataframe.into_frame(frame))
