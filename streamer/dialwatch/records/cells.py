"""Opening a file that a person or a spreadsheet saved, and reading its rows as cells of text."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dialwatch.errors import UserError
from dialwatch.records.expansion import gunzipped, safe_workbook

SEPARATORS = ",;\t|"
NOT_UTF_8 = "this is not UTF-8 text: save it as CSV UTF-8, as JSON or as a workbook"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx, xlsb and ods are zip files; then xls
MOST_SHEET_LINES = 2_200_000  # of a CSV file that is held in memory, blank ones included
MOST_SHEET_CHARS = 1 << 28
LONGEST_SHEET_LINE = 1 << 20
_LINES_TO_FIND_SEPARATOR = 200
_LONGEST_NAME = 500  # a longer cell names no column, and would be slow to fold

Row = tuple[int, list[str]]  # the row's number, counted from 1, and its cells


class Sheet(NamedTuple):
    name: str  # empty for CSV
    rows: Iterator[Row]


def read_sheets(path: Path) -> Iterator[Sheet]:
    """Each visible sheet of a workbook, or a CSV file as one sheet. Cells are trimmed and blank rows left out."""
    with open_file(path) as stream:
        if is_workbook(stream):
            yield from workbook_sheets(stream, path)
            return
        lines = _all_lines(as_text(stream), path)
    yield Sheet("", _without_blanks(_csv_rows(lines, path)))


def _all_lines(text: io.TextIOWrapper, path: Path) -> list[str]:
    lines: list[str] = []
    chars = 0
    for line in iter(partial(text.readline, LONGEST_SHEET_LINE), ""):
        if not lines and "\0" in line:
            raise UserError(f"{path}: {NOT_UTF_8}")
        lines.append(line)
        chars += len(line)
        if len(lines) > MOST_SHEET_LINES or chars > MOST_SHEET_CHARS or len(line) == LONGEST_SHEET_LINE:
            raise UserError(f"{path}: it may have {MOST_SHEET_LINES:,} lines and 256 MB at most, and 1 MB in a line")
    return lines


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    """The bytes of a file or pipe, gzipped or not."""
    with naming_failures(path), path.open("rb") as file:
        yield gunzipped(file, path) if file.peek(1)[:1] == b"\x1f" else file


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """A failure to read the file becomes a UserError."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path}: the gzip data is damaged or cut short") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def as_text(stream: Any) -> io.TextIOWrapper:
    """Bytes that are not UTF-8 become U+FFFD, so that they spoil only their own cell."""
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def is_workbook(stream: Any) -> bool:
    return stream.peek(4)[:4] in WORKBOOK_SIGNATURES


def workbook_sheets(stream: Any, path: Path) -> Iterator[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(safe_workbook(stream, path)))
        for about in workbook.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(about.name)
            if sheet.start is not None:
                empty_columns = [""] * sheet.start[1]  # calamine leaves these out, which would shift every position
                rows = ([*empty_columns, *map(_cell_text, row)] for row in sheet.iter_rows())
                yield Sheet(about.name, _without_blanks(enumerate(rows, 1)))
    except CalamineError as error:
        advice = "unzip it if it is an archive, or save it as CSV"
        raise UserError(f"{path}: this cannot be opened as a workbook ({error}): {advice}") from None


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation.

    `Duration (s)` is `duration`. Any other unit stays in the name, so that it is not taken for seconds.
    """
    if len(name) > _LONGEST_NAME:
        return name
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[(\[](s|secs?|seconds)[)\]]|[\W_]", "", folded) or name


def likeliest_separator(lines: Sequence[str]) -> str:
    """The one that cuts most lines into the same number of cells. A comma loses a tie: it may mark decimals."""

    def lines_of_one_width(separator: str) -> int:
        widths: Counter[int] = Counter()
        for line in lines[:_LINES_TO_FIND_SEPARATOR]:
            outside_quotes = re.sub(r'"[^"]*"', "", line)
            if separator in outside_quotes:
                widths[outside_quotes.count(separator)] += 1
        return max(widths.values(), default=0)

    best = max(reversed(SEPARATORS), key=lines_of_one_width)
    return best if lines_of_one_width(best) else ","


def _csv_rows(lines: Sequence[str], path: Path) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=likeliest_separator(lines), skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if reader.line_num > number and "".join(lines[number - 1 : reader.line_num]).count('"') % 2:
                raise csv.Error
            yield number, [cell.strip() for cell in cells]
            number = reader.line_num + 1
    except csv.Error:
        raise UserError(f"{path}: line {number}: a quote is not closed") from None


def _without_blanks(rows: Iterable[Row]) -> Iterator[Row]:
    return ((number, cells) for number, cells in rows if any(cells))


def _cell_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and abs(value) < 1e15:  # a spreadsheet keeps 15 digits
        return str(int(value)) if value.is_integer() else format(Decimal(f"{value:.15g}"), "f")
    if isinstance(value, timedelta):
        return _cell_text(value.total_seconds())
    return str(value)
