"""A switch's records as the columns that its format names, from CSV with a header, CSV without one, or JSON.

Each reader has two methods. `columns` cuts a whole batch, and leaves the cells of an odd record empty. `row` reads one
record, and returns None for a blank one or raises a Fault. `read_columns` joins the two.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dialwatch.records import tables
from dialwatch.records.bulk.values import are_trimmed
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Fault
from dialwatch.records.formats import Format, Layout, Test
from dialwatch.records.rules import look_up, read_object
from dialwatch.records.structs import CHUNK, decode_each, path_tree
from dialwatch.records.switches import columns as col
from dialwatch.records.switches.columns import Column

Row = dict[str, str]
_Scalar = str | int | float | None


class Columns:
    """A batch of records by column, named as a Format names them."""

    def __init__(self, by_name: dict[str, Column], count: int) -> None:
        self.by_name = by_name
        self.count = count

    def __getitem__(self, choice: str) -> Column:
        present = [self.by_name[name] for name in choice.split("|") if name in self.by_name]
        return col.first_set(*present) if present else col.blank(self.count)

    def passing(self, test: Test) -> np.ndarray:
        return col.fits(self[test.column], test.pattern)


def with_doubled_quotes(record: str) -> str:
    """MySQL's INTO OUTFILE puts a backslash before the quotes around a caller's name, where CSV doubles them."""
    return record.replace('\\"', '""') if '"\\"' in record else record


class HeadedRows:
    def __init__(self, header: tables.Header, switch: Format, dialect: Dialect) -> None:
        self.separator = header.separator
        self.header = header
        self._dialect = dialect
        self.places = header.places(switch.columns)

    def row(self, record: str) -> Row | None:
        cells = tables.row_cells(with_doubled_quotes(record), self.separator, self._dialect)
        if cells is None or not self.header.is_data(cells, may_stop_early=False):
            return None
        return {name: cells[place] for name, place in self.places.items()}

    def columns(self, records: Sequence[str]) -> tuple[dict[str, Column], np.ndarray]:
        return _cut(records, self.separator, len(self.header.names), self.places, self._dialect)


class HeaderlessRows:
    """Each row is in one of the format's layouts. A file may change from one to another."""

    def __init__(self, separator: str, switch: Format, dialect: Dialect) -> None:
        self.separator = separator
        self._switch = switch
        self._dialect = dialect

    def row(self, record: str) -> Row | None:
        cells = tables.row_cells(with_doubled_quotes(record), self.separator, self._dialect)
        if cells is None:
            return None
        return dict(zip(self._layout_of(cells).names, cells, strict=False))

    def columns(self, records: Sequence[str]) -> tuple[dict[str, Column], np.ndarray]:
        for record in records[-tables.HEADER_WITHIN_LINES :]:
            cells = tables.cells_if_any(record, self.separator)
            if layout := self._switch.layout_of(cells):
                names = layout.names[: len(cells)]
                places = {name: place for place, name in enumerate(names) if name in self._switch.columns}
                return _cut(records, self.separator, len(cells), places, self._dialect)
        return {}, np.zeros(len(records), bool)

    def _layout_of(self, cells: Sequence[str]) -> Layout:
        if layout := self._switch.layout_of(cells):
            return layout
        raise Fault("wrong_format", f"these {len(cells)} cells are not what {self._dialect.format} writes")


class JsonRows:
    def __init__(self, switch: Format, dialect: Dialect) -> None:
        self._switch = switch
        self._dialect = dialect
        # A list or an object is a fault in place of a vital value, and a sign in a test. Elsewhere it is ignored.
        vital = [switch.caller, switch.dialled, switch.dial_time, switch.answer_time, switch.talk_seconds, switch.id]
        self._vital = set("|".join(vital).split("|"))
        self._signs = {name for test in switch.skip_if for name in test.column.split("|")}
        self._tree = path_tree({path: path for path in switch.columns})
        self._decode = msgspec.json.Decoder(self._struct(self._tree)).decode

    def row(self, record: Any) -> Row | None:
        if isinstance(record, str) and not record.strip():
            return None
        return self.flatten(read_object(record, self._dialect))

    def flatten(self, record: Mapping[str, Any]) -> Row:
        row = {path: self._text(path, look_up(record, path)) for path in self._switch.columns}
        return {path: unquote(text) for path, text in row.items()} if self._switch.url_encoded else row

    def columns(self, records: Sequence[Any]) -> tuple[dict[str, Column], np.ndarray]:
        chunks = []
        for first in range(0, len(records), CHUNK):
            structs = decode_each(self._decode, records[first : first + CHUNK], self._dialect.max_message_bytes)
            chunks.append(Columns({}, len(structs)))
            self._gather(structs, self._tree, chunks[-1].by_name)
        paths = {path for chunk in chunks for path in chunk.by_name}
        by_name = {path: self._cleaned(pa.concat_arrays([chunk[path] for chunk in chunks])) for path in paths}
        return by_name, np.ones(len(records), bool)

    def _struct(self, tree: Mapping[str, Any]) -> Any:
        fields: list[Any] = []
        for i, (key, branch) in enumerate(tree.items()):
            if isinstance(branch, dict):
                inner = self._struct(branch)
                kind = inner | list[inner] | None  # type: ignore[valid-type]
            else:
                kind = _Scalar if branch in self._vital else Any
            fields.append((f"field{i}", kind, msgspec.field(default=None, name=key)))
        return msgspec.defstruct("Record", fields, gc=False)

    def _gather(self, objects: list[Any], tree: Mapping[str, Any], by_name: dict[str, Column]) -> None:
        """Add a column for each leaf of the tree. A list of objects stands for its last one."""
        if list in set(map(type, objects)):
            objects = [each[-1] if type(each) is list and each else each for each in objects]
        example = next(filter(None, objects), None)
        if example is None:
            return
        if not all(objects):
            nothing = type(example)()
            objects = [each or nothing for each in objects]
        for i, branch in enumerate(tree.values()):
            values = list(map(attrgetter(f"field{i}"), objects))
            if isinstance(branch, dict):
                self._gather(values, branch, by_name)
            elif (kinds := set(map(type, values)) - {type(None)}) == {str}:
                by_name[branch] = pa.array(values, col.TEXT)
            elif kinds == {int} and None not in values:
                by_name[branch] = col.of(list(map(str, values)))
            elif kinds:
                by_name[branch] = col.of([self._text(branch, value) for value in values])

    def _cleaned(self, column: Column) -> Column:
        column = column.fill_null(col.EMPTY)
        if not are_trimmed(col.as_texts(column)).all():
            column = col.of([text.strip() for text in column.to_pylist()])
        if self._switch.url_encoded:
            encoded = col.as_flags(pc.match_substring(column, "%"))
            column = col.put(column, encoded, [unquote(text).strip() for text in column.filter(encoded).to_pylist()])
        return column

    def _text(self, path: str, value: Any) -> str:
        if not isinstance(value, dict | list | bool):
            return "" if value is None else str(value).strip()
        if path in self._vital:
            raise Fault("unreadable_field", f"{path} is neither text nor a number")
        return "{}" if path in self._signs else ""


Rows = HeadedRows | HeaderlessRows | JsonRows


def read_columns(rows: Rows, records: Sequence[Any], switch: Format) -> tuple[Columns, dict[int, Fault | None]]:
    """The columns, and the records that are not in them: each with its fault, or with None if it is blank."""
    by_name, is_cut = rows.columns(records)
    columns = Columns(by_name, len(records))
    for test in switch.shape:
        is_cut &= columns.passing(test)

    left_out: dict[int, Fault | None] = {}
    odd_rows: list[Row] = []
    for i in np.flatnonzero(~is_cut).tolist():
        try:
            row = rows.row(records[i])
            if row is None:
                left_out[i] = None
            elif not any(test.passes(row) for test in switch.skip_if):
                switch.check_shape(row)
        except Fault as fault:
            row = None
            left_out[i] = fault
        odd_rows.append(row or {})
    if odd_rows:
        for name in switch.columns:
            by_name[name] = col.put(columns[name], ~is_cut, [row.get(name, "").strip() for row in odd_rows])
    return columns, left_out


def _cut(
    records: Sequence[str], separator: str, width: int, places: Mapping[str, int], dialect: Dialect
) -> tuple[dict[str, Column], np.ndarray]:
    """The columns, and which records Arrow cut as `row` would. They differ over spaces around a cell."""
    texts = tables.split_columns(records, separator, width, list(places.values()), dialect)
    is_cut = np.logical_and.reduce([are_trimmed(column) for column in texts])
    return dict(zip(places, map(col.from_texts, texts), strict=True)), is_cut
