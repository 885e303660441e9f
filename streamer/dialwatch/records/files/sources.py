"""The three readers of lines: plain JSON, a plain table, and a switch's records. `choosing` picks one for a file."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from dialwatch.records import tables
from dialwatch.records.bulk.plain import Decoded, Unhashed, read_plain
from dialwatch.records.dialect import CALL_FIELDS, LABEL_FIELDS, Dialect
from dialwatch.records.formats import first_value
from dialwatch.records.messages import CallDecoder
from dialwatch.records.rules import join_date_and_time, label_values, optional_text, read_object, text_of
from dialwatch.records.switches import columns as col
from dialwatch.records.switches.rows import JsonRows, Rows
from dialwatch_core.calls import Texts

Kind = Literal["calls", "labels"]
FIELDS = {"calls": CALL_FIELDS, "labels": LABEL_FIELDS}


class JsonLines:
    separator = None
    skipped_lines = 0

    def __init__(self, kind: Kind, dialect: Dialect) -> None:
        self.dialect = dialect
        self._kind = kind
        self._decoder = cache(partial(CallDecoder, dialect))  # for each order of day and month

    def values(self, record: str) -> Sequence[Any] | None:
        """The record's values in the order of its kind's FIELDS, or None if it is blank."""
        if not record.strip():
            return None
        if self._kind == "labels":
            return label_values(read_object(record, self.dialect), self.dialect)
        return self._decoder(None).values(record)

    def calls(self, records: Sequence[str], received_ms: np.ndarray, day_first: bool | None) -> Decoded:
        calls, index, rejects = self._decoder(day_first).decode(records, received_ms)
        return Decoded(calls, index, [reject for reject in rejects if records[reject.index].strip()])


class Table:
    """`places` has the column of each field that has one. A start may have two, for its date and its time."""

    def __init__(self, header: tables.Header, places: dict[str, list[int]], kind: Kind, dialect: Dialect) -> None:
        self.dialect = dialect
        self.header = header
        self.separator = header.separator
        self.skipped_lines = header.row + 1
        self._kind = kind
        self._places = [places.get(field, []) for field in FIELDS[kind]]

    def title(self, field: str) -> str:
        """Of the field's column, which may give its unit or its zone."""
        return " ".join(self.header.names[place] for place in self._places[FIELDS[self._kind].index(field)])

    def values(self, record: str) -> Sequence[Any] | None:
        cells = tables.row_cells(record, self.separator, self.dialect)
        # A short call may have been cut in the middle of a number. Labels are often typed, and stop early.
        if cells is None or not self.header.is_data(cells, may_stop_early=self._kind == "labels"):
            return None
        values = []
        for places in self._places:
            texts = [cells[place] for place in places if place < len(cells)]
            values.append(join_date_and_time(texts) if len(texts) > 1 else "".join(texts))
        return values

    def calls(self, records: Sequence[str], received_ms: np.ndarray, day_first: bool | None) -> Decoded:
        wanted = [place for places in self._places for place in places or [None]]  # type: ignore[list-item]
        cut = iter(tables.split_columns(records, self.separator, len(self.header.names), wanted, self.dialect))
        columns = [_joined([next(cut) for _ in range(max(1, len(places)))]) for places in self._places]
        return read_plain(columns, lambda i: self.values(records[i]), received_ms, self.dialect, day_first)


class Switch:
    """Its records are legs, which `switches.legs` reads through `rows`."""

    def __init__(self, rows: Rows, dialect: Dialect, skipped_lines: int = 0) -> None:
        self.dialect = dialect
        self.rows = rows
        self.separator = None if isinstance(rows, JsonRows) else rows.separator
        self.skipped_lines = skipped_lines

    def values(self, record: str) -> Sequence[Any] | None:
        """The columns that stand for each field, for the survey."""
        row = self.rows.row(record)
        if row is None or not self.dialect.switch or not self.dialect.switch.fits(row):
            return None
        return [first_value(row, self.dialect.call_paths.get(field, "")) for field in CALL_FIELDS]


Source = JsonLines | Table | Switch


def unhashed(source: JsonLines | Table, records: Sequence[str]) -> Unhashed:
    """Of records that were accepted."""
    rows = [source.values(record) or () for record in records]
    peer, ident, caller_id, source_ip = map(CALL_FIELDS.index, ("peer", "id", "caller_id", "source_ip"))
    return Unhashed(
        [text_of("peer", row[peer]) for row in rows],
        [text_of("id", row[ident]) for row in rows],
        [optional_text(row[caller_id], source.dialect) for row in rows],
        [optional_text(row[source_ip], source.dialect) for row in rows],
    )


def _joined(parts: Sequence[Texts]) -> Texts:
    return parts[0] if len(parts) == 1 else col.as_texts(col.joined(list(map(col.from_texts, parts)), " "))
