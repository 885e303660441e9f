"""CSV as people save it: finding the separator and the header, and cutting records into columns with Arrow."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow
import pyarrow.csv

from dialwatch.errors import UserError
from dialwatch.records import columns as col
from dialwatch.records import scanners
from dialwatch.records.batch import passing
from dialwatch.records.columns import Column
from dialwatch.records.dialect import Dialect, plain_name
from dialwatch.records.faults import Fault
from dialwatch.records.formats import Format, RowLayout, passes
from dialwatch.records.objects import Cut, Row, put_rows
from dialwatch.records.rules import too_large

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
PLACEHOLDERS = ("NULL", "null", "\\N")  # how databases export an absent value
_COLUMNS_COMPARED = 1000  # in choosing the header
_LINES_TO_FIND_SEPARATOR = 200


@dataclass(frozen=True)
class Header:
    row: int  # counted from 0
    separator: str
    names: list[str]

    @cached_property
    def plain_names(self) -> list[str]:
        return list(map(plain_name, self.names[:_COLUMNS_COMPARED]))

    def places_of(self, name: str) -> list[int]:
        """The columns of that name. Case, spaces and punctuation matter only to break a tie."""
        if name in self.names or re.search("[|+]", name):
            return [i for i, cell in enumerate(self.names) if cell == name]
        wanted = plain_name(name)
        return [i for i, cell in enumerate(self.plain_names) if cell == wanted]

    def places(self, names: Iterable[str], dispensable: Collection[str] = ()) -> dict[str, int]:
        """The column of each name that has one. A dispensable name with several columns is left out."""
        places = {}
        for name in names:
            found = self.places_of(name)
            if len(found) == 1:
                places[name] = found[0]
            elif found and name not in dispensable:
                raise UserError(f"{len(found)} columns are named {name!r}: rename all but one")
        return places


def find_header(lines: Sequence[str], wanted: Iterable[str]) -> Header:
    """The first row with the most of the wanted names; failing any, the first of the widest."""
    names = set(map(plain_name, wanted))
    headers = [
        Header(row, separator, cells_if_any(line, separator))
        for row, line in enumerate(lines[:HEADER_WITHIN_LINES])
        for separator in SEPARATORS
        if separator in line or separator == SEPARATORS[0]
    ]
    return max(headers, key=lambda header: (len(names.intersection(header.plain_names)), len(header.names)))


def likeliest_separator(lines: Sequence[str]) -> str:
    """The one that cuts most lines into the same number of cells. A comma loses a tie: it may mark decimals."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines[:_LINES_TO_FIND_SEPARATOR]]

    def lines_of_one_width(separator: str) -> int:
        return max(Counter(line.count(separator) for line in unquoted if separator in line).values(), default=0)

    best = max(reversed(SEPARATORS), key=lines_of_one_width)
    return best if lines_of_one_width(best) else ","


def split(record: str, separator: str) -> list[str]:
    """One record's cells, trimmed."""
    if '"\\"' in record:  # MySQL puts a backslash before the quotes around a caller's name, where CSV doubles them
        record = record.replace('\\"', '""')
    try:
        strict = record.count('"') % 2 == 1  # otherwise forgive a space after the closing quote
        cells = next(csv.reader([record], delimiter=separator, skipinitialspace=True, strict=strict))
    except csv.Error:
        raise Fault("malformed", "a quote is not closed") from None
    return ["" if cell in PLACEHOLDERS else cell for cell in map(str.strip, cells)]


def cells_if_any(record: str, separator: str) -> list[str]:
    try:
        return split(record, separator)
    except Fault:
        return []


class HeadedRows:
    """Rows under a header. `places` has the column of each name that is read."""

    def __init__(self, header: Header, places: dict[str, int], dialect: Dialect, may_stop_early: bool = False) -> None:
        self.header = header
        self.separator = header.separator
        self.places = places
        self._dialect = dialect
        self._may_stop_early = may_stop_early  # as labels do, which are typed. A short call may be cut in a number

    def cut(self, records: Sequence[str]) -> Cut:
        columns, is_odd = _cut(records, self.separator, len(self.header.names), self.places, self._dialect)
        name = max(self.places, key=self.places.__getitem__)
        title = self.header.names[self.places[name]].encode().lower().decode()
        is_odd |= scanners.find_words(columns[name], [title]) == 0  # files joined end to end repeat their header
        return _with_odd_rows(columns, records, is_odd, self._row, self.separator, self._dialect)

    def _row(self, cells: list[str]) -> Row | None:
        names = self.header.names
        if [cells[0].strip('\ufeff"'), *cells[1:]] == names:
            return None
        least = max((i + 1 for i, name in enumerate(names) if name), default=0)
        if any(cells[len(names) :]) or (len(cells) < least and not self._may_stop_early):
            raise Fault("malformed", f"the row has {len(cells)} cells, and the header {least}")
        return {name: cells[place] for name, place in self.places.items() if place < len(cells)}


class Headerless:
    """Rows that are each in one of a format's layouts. A file may change from one to another."""

    def __init__(self, separator: str, switch: Format, dialect: Dialect) -> None:
        self.separator = separator
        self._switch = switch
        self._dialect = dialect

    def layout_of(self, cells: Sequence[str], skipped_too: bool = False) -> RowLayout | None:
        tests = [self._switch.shape, *(self._switch.skips if skipped_too else ())]
        for layout in self._switch.headerless:
            row = dict(zip(layout.names, cells, strict=False))
            if layout.holds(cells) and passes(layout.test, row) and any(passes(test, row) for test in tests):
                return layout
        return None

    def cut(self, records: Sequence[str]) -> Cut:
        columns: dict[str, Column] = {}
        is_odd = np.ones(len(records), bool)
        for record in records[-HEADER_WITHIN_LINES:]:
            cells = cells_if_any(record, self.separator)
            if layout := self.layout_of(cells):
                names = layout.names[: len(cells)]
                places = {name: place for place, name in enumerate(names) if name in self._switch.columns}
                columns, is_odd = _cut(records, self.separator, len(cells), places, self._dialect)
                is_odd |= ~passing(self._switch.shape | layout.test, columns, len(records))
                break
        return _with_odd_rows(columns, records, is_odd, self._row, self.separator, self._dialect)

    def _row(self, cells: list[str]) -> Row:
        if not (layout := self.layout_of(cells, skipped_too=True)):
            raise Fault("wrong_format", f"these {len(cells)} cells are not what {self._dialect.format} writes")
        return {name: cell for name, cell in zip(layout.names, cells, strict=False) if name in self._switch.columns}


def _with_odd_rows(
    columns: dict[str, Column],
    records: Sequence[str],
    is_odd: np.ndarray,
    row_of: Callable[[list[str]], Row | None],
    separator: str,
    dialect: Dialect,
) -> Cut:
    def read(record: str) -> Row | None:
        if len(record) > dialect.max_message_bytes:
            raise too_large(dialect)
        cells = split(record, separator)
        return row_of(cells) if any(cells) else None

    return Cut(columns, records, put_rows(columns, records, np.flatnonzero(is_odd).tolist(), read))


def _cut(
    records: Sequence[str], separator: str, width: int, places: Mapping[str, int], dialect: Dialect
) -> tuple[dict[str, Column], np.ndarray]:
    """The columns, and the records that `split` must cut again: of another width, blank, or with spaces at a cell."""
    # With a blank row at each end, Arrow skips no byte-order mark, and forgives no quote that is open at the end.
    data = "\n".join(["", *_only_plain_rows(records, dialect.max_message_bytes), "", ""]).encode()
    is_row = np.ones(len(records) + 2, bool)

    def leave_out(row: Any) -> str:
        is_row[row.number - 1] = False
        return "skip"

    wanted = {str(place): pyarrow.large_binary() for place in places.values()}
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=leave_out),
        pyarrow.csv.ConvertOptions(
            column_types=wanted, include_columns=list(wanted), null_values=PLACEHOLDERS, strings_can_be_null=True
        ),
    )
    if len(table) != is_row.sum():  # a quote ran on into the next record, so rows and records no longer match
        return dict.fromkeys(places, col.blank(len(records))), np.ones(len(records), bool)
    rows_so_far = is_row.cumsum()[:-1]
    columns = {}
    for name, place in places.items():
        cells, offsets = col.from_arrow(table[str(place)].combine_chunks())
        columns[name] = Column(cells, offsets[rows_so_far])
    is_odd = ~np.logical_or.reduce([col.is_set(column) for column in columns.values()])
    for column in columns.values():
        is_odd |= scanners.untrimmed(column)
    return columns, is_odd


def unbalanced(records: Sequence[str]) -> list[int]:
    """The places of the records that have an odd number of quotes, or span lines."""
    joined = "".join(records)
    counts = (map(str.count, records, repeat(mark)) if mark in joined else repeat(0) for mark in '"\n')
    quotes, breaks = (np.fromiter(each, int, len(records)) for each in counts)
    return np.flatnonzero(quotes % 2 | breaks).tolist()


def _only_plain_rows(records: Sequence[str], longest: int) -> list[str]:
    """The records, with blanks for those that are too long, have an open quote, or span lines."""
    plain = list(records)
    if max(map(len, records), default=0) > longest:
        plain = ["" if len(record) > longest else record for record in records]
    for i in unbalanced(plain):
        plain[i] = ""
    return plain
