"""From the names that a user gave to records, one on each line, whatever holds them.

A part is a file, or one sheet of a workbook. The rows of a sheet or of Parquet become lines of CSV. The records of a
JSON document, and paragraphs of names and values, become JSON Lines. Small files that expand hugely are refused.
"""

from __future__ import annotations

import csv
import glob
import gzip
import io
import re
import subprocess
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple, TextIO
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.csv

from dialwatch.errors import UserError
from dialwatch.records.dialect import Dialect
from dialwatch.records.formats import names_in
from dialwatch.records.objects import decode_any, look_up
from dialwatch.records.rules import UNDECODABLE
from dialwatch.records.tables import SEPARATORS, unbalanced

NOT_UTF_8 = "this is not UTF-8 text: save it as CSV UTF-8, as JSON or as a workbook"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx, xlsb and ods are zip files; then xls
PARQUET_SIGNATURE = b"PAR1"

BLOCK_CHARS = 1 << 20
BLOCK_ROWS = 1 << 13  # of a sheet, a JSON document or Parquet
BLOCK_LINES = 1 << 15  # for lines so short that a block would hold more
BLOCKS_AT_ONCE = 4
LINES_IN_A_RECORD = 20
MOST_HELD_BYTES = 256 << 20  # of a workbook or a JSON document, which is held in memory whole
MOST_IDLE_CHARS = 1 << 26  # in one line, or in blank lines in a row
MOST_EXPANSION = 200  # call records shrink 5 to 30 times under gzip
FREE_BYTES = 32 << 20  # to which any file may expand
_MOST_PADDING_BYTES = 1 << 20
_BLANK_CHARS = f' \n"{SEPARATORS}'  # a spreadsheet may save a million empty rows
_MANY_BLANK_LINES = 100

# An array, or an object over several lines.
_DOCUMENT = re.compile(r'\s*(\[\s*[{\]]|\{[ \t]*\r?\n\s*"|\{\s*"[^\n]*[\[{][ \t\r]*\n)')
_LIST_IN_OBJECT = re.compile(r'\s*\{[^\n]*?"\s*:\s*\[\s*[{\]]')
# As in RADIUS' detail files, and the plain events of FreeSWITCH and of Asterisk's AMI.
_PARAGRAPHS = re.compile(r"^(\tAcct-Status-Type = \w+|Event-Name: [A-Z_]+|Event: [A-Za-z]+)\r?$", re.M)
_NAMED_VALUE = re.compile(r"\s*([A-Za-z][-\w]*)(?: = |: )(.*)")


class LineBatch(NamedTuple):
    numbers: Sequence[int]  # the line on which each record starts; in a JSON document, which record it is
    records: list[str]

    def after(self, count: int) -> LineBatch:
        return LineBatch(self.numbers[count:], self.records[count:])


class FilePart(NamedTuple):
    name: str
    sheet: str  # empty unless it is one
    head: LineBatch
    rest: Iterator[LineBatch]

    @classmethod
    def of(cls, name: str, sheet: str, blocks: Iterator[LineBatch]) -> FilePart:
        return cls(name, sheet, next(blocks, LineBatch([], [])), blocks)


def find_files(names: Sequence[Path]) -> list[Path]:
    """Each file once. A directory stands for the files under it, and a glob for those that it matches."""
    files: dict[Path, Path] = {}
    for name in names:
        is_glob = not name.exists() and glob.escape(str(name)) != str(name)
        matches = sorted(map(Path, glob.glob(str(name), recursive=True))) if is_glob else [name]
        found = [file for match in matches for file in (files_under(match) if match.is_dir() else [match])]
        if not found:
            raise UserError(f"{name}: {'no file matches' if is_glob else 'the directory has no files'}")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def open_parts(path: Path, dialect: Dialect) -> Generator[FilePart, None, None]:
    """Each visible sheet of a workbook, or else the whole file or pipe, gzipped or not."""
    with _naming_failures(path), path.open("rb") as file:
        stream: Any = io.BufferedReader(_Gunzipped(file, path), 1 << 16) if file.peek(1)[:1] == b"\x1f" else file
        signature = stream.peek(4)[:4]
        if signature in WORKBOOK_SIGNATURES:
            for name, rows in _sheets(stream, path):
                yield FilePart.of(f"{path}, sheet {name}", name, _in_blocks(rows))
        elif signature == PARQUET_SIGNATURE:
            is_on_disk = stream is file and file.seekable()
            yield FilePart.of(
                str(path), "", _parquet_blocks(file if is_on_disk else io.BytesIO(_whole(stream, path)), path)
            )
        else:
            # Bytes that are not UTF-8 become U+FFFD, so that they spoil only their own cell.
            text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
            yield FilePart.of(str(path), "", _text_blocks(path, text, dialect))


def in_larger_blocks(blocks: Iterator[LineBatch]) -> Iterator[LineBatch]:
    """A switch's records are long, and each block of them costs some hundreds of calls to Arrow."""
    while several := list(islice(blocks, BLOCKS_AT_ONCE)):
        numbers = list(chain.from_iterable(block.numbers for block in several))
        yield LineBatch(numbers, list(chain.from_iterable(block.records for block in several)))


def files_under(directory: Path) -> list[Path]:
    """Without hidden files, nor the lock files that Excel leaves."""
    files = {path: path.relative_to(directory).parts for path in directory.rglob("*") if path.is_file()}
    return sorted(path for path, steps in files.items() if not any(step.startswith((".", "~$")) for step in steps))


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    """A failure to read the file becomes a UserError."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path}: the gzip data is damaged or cut short") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


class _Gunzipped(io.RawIOBase):
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file = file
        self._path = path
        self._bytes_in = self._bytes_out = 0
        self._gzip = gzip.GzipFile(fileobj=SimpleNamespace(read=self._read_packed), mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._gzip.readinto1(memoryview(buffer)[: 1 << 20])
        self._bytes_out += size
        if self._bytes_out > max(FREE_BYTES, MOST_EXPANSION * self._bytes_in):
            raise UserError(f"{self._path}: it expands over {MOST_EXPANSION} times; if that is right, gunzip it first")
        return size

    def _read_packed(self, size: int) -> bytes:
        self._bytes_in += len(data := self._file.read(size))
        if self._bytes_in > 2 * self._bytes_out + _MOST_PADDING_BYTES:
            raise gzip.BadGzipFile
        return data


def _whole(stream: BinaryIO, path: Path) -> bytes:
    data = stream.read(MOST_HELD_BYTES + 1)
    if len(data) > MOST_HELD_BYTES:
        raise UserError(f"{path}: this kind of file may have {MOST_HELD_BYTES >> 20} MB: save it as CSV")
    return data


def _sheets(stream: BinaryIO, path: Path) -> Iterator[tuple[str, Iterator[tuple[int, str]]]]:
    """The library holds a sheet as one block from its first cell to its last, so a child process tries it first."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    data = _whole(stream, path)
    trial = [sys.executable, "-P", str(Path(__file__).with_name("workbook_trial.py"))]
    if subprocess.run(trial, input=data, capture_output=True).returncode:
        advice = "delete any stray cells far from the rest, or save it as CSV"
        raise UserError(f"{path}: this workbook is damaged, or far larger than its file: {advice}")
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for about in workbook.sheets_metadata:
            if about.visible == SheetVisibleEnum.Visible and (sheet := workbook.get_sheet_by_name(about.name)).start:
                yield about.name, _as_csv(sheet.iter_rows(), empty_columns=sheet.start[1])
    except CalamineError as error:
        advice = "unzip it if it is an archive, or save it as CSV"
        raise UserError(f"{path}: this cannot be opened as a workbook ({error}): {advice}") from None


def _as_csv(rows: Iterable[Sequence[Any]], empty_columns: int) -> Iterator[tuple[int, str]]:
    """The library leaves out the empty columns at the left, which would shift every position."""
    for number, row in enumerate(rows, 1):
        if any(cells := list(map(_cell_text, row))):
            line = io.StringIO()
            csv.writer(line, lineterminator="\r\n").writerow([""] * empty_columns + cells)
            yield number, line.getvalue()[:-2]


def _cell_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and abs(value) < 1e15:  # a spreadsheet keeps 15 digits
        return str(int(value)) if value.is_integer() else format(Decimal(f"{value:.15g}"), "f")
    if isinstance(value, timedelta):
        return _cell_text(value.total_seconds())
    return str(value)


def _parquet_blocks(file: BinaryIO, path: Path) -> Iterator[LineBatch]:
    """The header is line 0, so that a row's line is its number."""
    from pyarrow import compute as pc  # these two are slow to import
    from pyarrow import parquet

    def as_text(column: Any) -> Any:
        if pa.types.is_duration(column.type):
            ms = pc.cast(column, pa.duration("ms"), safe=False).cast("int64").cast("string")
            return pc.replace_substring_regex(ms, "$", "ms", max_replacements=1)
        try:
            text = column.cast(pa.string())
        except pa.ArrowInvalid:  # bytes that are no text
            return pa.nulls(len(column), pa.string())
        if pa.types.is_float64(column.type):  # as a data frame keeps numbers with gaps; Arrow would write 4.4e+11
            is_long = pc.and_(pc.greater_equal(column, 1e10), pc.less(column, 9e18))
            return pc.if_else(is_long, pc.cast(column, "int64", safe=False).cast("string"), text)
        return pc.replace_substring_regex(text, "[\\r\\n]", " ")

    room = max(FREE_BYTES, 10 * MOST_EXPANSION * file.seek(0, io.SEEK_END))
    first = 0
    try:
        for rows in parquet.ParquetFile(file).iter_batches(BLOCK_ROWS, use_threads=False):
            table = pa.Table.from_batches([rows])
            while any(map(pa.types.is_struct, table.schema.types)):
                table = table.flatten()  # with dotted names, as in JSON
            kept = [i for i, kind in enumerate(table.schema.types) if not re.search("list|map|extension", str(kind))]
            table = pa.table([as_text(table[i]) for i in kept], [table.column_names[i] for i in kept])
            pyarrow.csv.write_csv(table, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=not first))
            if (room := room - text.tell()) < 0:
                raise UserError(f"{path}: it expands far beyond its size; if that is right, save it as CSV")
            lines = text.getvalue().decode(errors="replace").split("\n")[:-1]
            yield LineBatch(range(first, first + len(lines)), lines)
            first += len(lines)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path}: this Parquet file is damaged or cut short: {str(error).splitlines()[0]}") from None


def _text_blocks(path: Path, text: TextIO, dialect: Dialect) -> Iterator[LineBatch]:
    with _naming_failures(path):
        block = text.read(BLOCK_CHARS)
        if "\0" in block[:8]:  # UTF-16, or no text at all
            raise UserError(f"{path}: {NOT_UTF_8}")
        if is_document(block, dialect):
            block += text.read(MOST_HELD_BYTES)
            if len(block) > MOST_HELD_BYTES:
                raise UserError(f"{path}: a JSON document may have 256 MB: write a record on each line, as jq -c does")
            yield from _in_blocks(enumerate(_document_records(path, block, dialect), 1))
            return
        blocks = _line_blocks(path, block, text, dialect.max_message_bytes)
        yield from _in_blocks(paragraphs_as_json(blocks)) if has_paragraphs(block) else blocks


def has_paragraphs(start: str) -> bool:
    return _PARAGRAPHS.search(start, 0, 8192) is not None


def paragraphs_as_json(blocks: Iterable[LineBatch]) -> Iterator[tuple[int, str]]:
    lines = chain.from_iterable(zip(*block, strict=True) for block in blocks)
    for is_filled, group in groupby(lines, key=lambda line: bool(line[1].strip())):
        while is_filled and (paragraph := list(islice(group, BLOCK_ROWS))):
            pairs = (found.groups() for _, text in paragraph if (found := _NAMED_VALUE.fullmatch(text.rstrip())))
            record = {name: value.strip('"').removeprefix(f"{name}=") for name, value in pairs}
            if "Event-Name" in record:
                record = {name: unquote(value) for name, value in record.items()}
            if not record.keys() <= {"Content-Length", "Content-Type", "Reply-Text", "Response", "Message"}:
                yield paragraph[0][0], msgspec.json.encode(record).decode()


def _line_blocks(path: Path, block: str, text: TextIO, longest_line: int) -> Iterator[LineBatch]:
    """A line over `longest_line` may be cut, but stays over it. Long runs of blank lines are left out."""
    first = 1
    blank_chars = 0
    while block:
        block = (block + _rest_of_line(path, text, longest_line)).removesuffix("\n")
        if _are_many_blank_lines(block):
            blank_chars += len(block)
            if blank_chars > MOST_IDLE_CHARS:
                raise UserError(f"{path}: over {MOST_IDLE_CHARS >> 20} MB of blank lines in a row")
            first += block.count("\n") + 1
        else:
            blank_chars = 0
            lines = block.split("\n")
            for at in range(0, len(lines), BLOCK_LINES):
                some = lines[at : at + BLOCK_LINES]
                if len(some) == len(lines) or not _are_many_blank_lines("\n".join(some)):
                    yield LineBatch(range(first + at, first + at + len(some)), some)
            first += len(lines)
        block = text.read(BLOCK_CHARS)


def _are_many_blank_lines(text: str) -> bool:
    return not text.lstrip(_BLANK_CHARS) and text.count("\n") >= _MANY_BLANK_LINES


def _rest_of_line(path: Path, text: TextIO, longest_line: int) -> str:
    kept = skipped = text.readline(longest_line + 1)
    chars = 0
    while skipped and not skipped.endswith("\n"):
        skipped = text.readline(BLOCK_CHARS)
        chars += len(skipped)
        if chars > MOST_IDLE_CHARS:
            raise UserError(f"{path}: a line is over {MOST_IDLE_CHARS >> 20} MB long")
    return kept


def _in_blocks(lines: Iterable[tuple[int, str]]) -> Iterator[LineBatch]:
    lines = iter(lines)
    while block := list(islice(lines, BLOCK_ROWS)):
        yield LineBatch([number for number, _ in block], [line for _, line in block])


def is_document(start: str, dialect: Dialect) -> bool:
    """Whether a file that starts so holds arrays or pages, rather than a record on each line."""
    if _DOCUMENT.match(start):
        return True
    if not _LIST_IN_OBJECT.match(start):
        return False
    line, newline, _ = start.lstrip().partition("\n")
    if not newline and len(start) == BLOCK_CHARS:
        return True  # no record is that long
    try:
        return _records_of_page(decode_any(line), _signs_of_a_record(dialect)) is not None
    except UNDECODABLE:
        return line.rstrip().endswith(("},", "}")) and line.count("[") > line.count("]")  # its list goes on


def _document_records(path: Path, text: str, dialect: Dialect) -> Iterator[str]:
    """Documents may follow each other, as when each page was appended to the file."""
    signs = _signs_of_a_record(dialect)
    try:
        for document in msgspec.json.Decoder(float_hook=float).decode_lines(text):
            for item in document if isinstance(document, list) else [document]:
                page = _records_of_page(item, signs)
                for record in chain.from_iterable(map(_legs_of, [item] if page is None else page)):
                    yield msgspec.json.encode(record).decode()
    except UNDECODABLE as error:
        raise UserError(f"{path}: the JSON is damaged or cut short: {error}") from None


def _legs_of(record: Any) -> list[Any]:
    """Grandstream puts the legs of a call in one object, beside a summary."""
    legs = [leg for key, leg in record.items() if key.startswith("sub_cdr")] if isinstance(record, dict) else []
    return legs or [record.get("main_cdr", record) if isinstance(record, dict) else record]


def _records_of_page(document: Any, signs: Sequence[str]) -> list[Any] | None:
    """Of an object that is not itself a record: all its lists of records, or else its longest list of objects."""

    def is_record(item: Any) -> bool:
        return isinstance(item, dict) and any(look_up(item, path, lists=False) is not None for path in signs)

    if not isinstance(document, dict) or is_record(document):
        return None
    lists = []
    for value in document.values():
        if isinstance(value, list) and (not value or any(isinstance(item, dict) for item in value)):
            lists.append(value)
        elif isinstance(value, dict) and (inner := _records_of_page(value, signs)):
            lists.append(inner)
    of_records = [items for items in lists if any(map(is_record, items))]
    return list(chain.from_iterable(of_records)) if of_records else max(lists, key=len, default=None)


def _signs_of_a_record(dialect: Dialect) -> list[str]:
    """A page may say where it starts and ends, but it has no duration and no verdict."""
    signs = [dialect.fields.get(field, field) for field in ("duration", "subscriber")]
    signs += [dialect.fields.get("from", ""), dialect.label_fields.get("label", "label"), "op"]
    signs += [switch.talk_seconds or switch.id for switch in dialect.known_formats.values()]
    return [f"{envelope}{name}" for name in names_in(*signs) for envelope in ("", "payload.")]


def join_quoted_lines(blocks: Iterable[LineBatch], separator: str) -> Iterator[LineBatch]:
    """Make one record of the lines that a quoted cell spans.

    A CSV library would let one stray quote swallow all the rows after it. Here it spoils its own line alone.
    """
    carried = LineBatch([], [])
    for block in blocks:
        if carried.records:
            block = LineBatch([*carried.numbers, *block.numbers], carried.records + block.records)
        joined, carried = _join(block, separator, more_follows=True)
        yield joined
    if carried.records:
        joined, _ = _join(carried, separator, more_follows=False)
        yield joined


def _join(block: LineBatch, separator: str, more_follows: bool) -> tuple[LineBatch, LineBatch]:
    """The records, and the last lines if a cell that opens there may close in the next block."""
    lines = block.records
    # A cell of several lines opens on one line with an odd number of quotes, and closes on the next such line.
    if not (odd_lines := unbalanced(lines)):
        return block, LineBatch([], [])
    numbers: list[int] = []
    records: list[str] = []
    done = 0
    for first, last in pairwise(odd_lines):
        if first >= done and last - first < LINES_IN_A_RECORD and _is_one_record(lines[first : last + 1], separator):
            numbers += block.numbers[done : first + 1]
            records += lines[done:first]
            records.append("\n".join(lines[first : last + 1]))
            done = last + 1
    still_open = odd_lines[-1] >= done and len(lines) - odd_lines[-1] < LINES_IN_A_RECORD
    stop = odd_lines[-1] if still_open and more_follows else len(lines)
    return LineBatch([*numbers, *block.numbers[done:stop]], records + lines[done:stop]), block.after(stop)


def _is_one_record(lines: Sequence[str], separator: str) -> bool:
    try:
        return len(list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))) == 1
    except csv.Error:
        return False
