"""CSV as people save it: finding the header and the separator, and cutting records into cells."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dialwatch.errors import UserError
from dialwatch.records.faults import Fault
from dialwatch.records.lines import Block

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
LINES_IN_A_RECORD = 20


@dataclass(frozen=True)
class Header:
    row: int
    separator: str
    names: list[str]

    def places(self, names: Iterable[str]) -> dict[str, int]:
        """The column of each name that has one. Case, spaces and punctuation matter only to break a tie."""
        places = {}
        for name in names:
            found = [i for i, cell in enumerate(self.names) if cell.strip() == name]
            found = found or [i for i, cell in enumerate(self.names) if _plain(cell) == _plain(name)]
            if len(found) > 1:
                raise UserError(f"{len(found)} columns are named {name!r}: rename all but one")
            if found:
                places[name] = found[0]
        return places


def find_header(lines: Sequence[str], wanted: Sequence[str]) -> Header:
    """The first row with the most of the wanted names; failing any, the first of the widest."""
    names = set(map(_plain, wanted))
    headers = [
        Header(row, separator, _cells_or_none(line, separator) or [])
        for row, line in enumerate(lines[:HEADER_WITHIN_LINES])
        for separator in SEPARATORS
    ]
    return max(headers, key=lambda header: (len(names & set(map(_plain, header.names))), len(header.names)))


def split_cells(record: str, separator: str) -> list[str]:
    try:
        strict = record.count('"') % 2 == 1  # otherwise forgive a space after the closing quote
        return next(csv.reader([record], delimiter=separator, skipinitialspace=True, strict=strict))
    except csv.Error:
        raise Fault("malformed", "a quote is not closed") from None


def split_rows(records: Sequence[str], separator: str) -> Sequence[list[str] | None]:
    try:
        rows = list(csv.reader(records, delimiter=separator, skipinitialspace=True, strict=True))
        if len(rows) == len(records):
            return rows
    except csv.Error:
        pass
    return [_cells_or_none(record, separator) for record in records]


def join_quoted_lines(blocks: Iterable[Block], separator: str) -> Iterator[Block]:
    """Make one record of the lines that a quoted cell spans. A stray quote spoils its own line alone."""
    carried = Block([], [])
    for block in blocks:
        if carried.records:
            block = Block([*carried.numbers, *block.numbers], carried.records + block.records)
        joined, carried = _join(block, separator, more=True)
        yield joined
    if carried.records:
        yield _join(carried, separator, more=False)[0]


def _join(block: Block, separator: str, more: bool) -> tuple[Block, Block]:
    """The records, and the last lines if a cell that opens there may close in the next block."""
    lines = block.records
    open_at = [i for i, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    if not open_at:
        return block, Block([], [])
    numbers: list[int] = []
    records: list[str] = []
    done, stop = 0, len(lines)
    for first, last in zip(open_at, [*open_at[1:], None], strict=True):
        if first < done:
            continue
        if last is None:
            stop = first if more and len(lines) - first < LINES_IN_A_RECORD else stop
        elif last - first < LINES_IN_A_RECORD and _is_one_record(lines[first : last + 1], separator):
            numbers += block.numbers[done : first + 1]
            records += [*lines[done:first], "\n".join(lines[first : last + 1])]
            done = last + 1
    return Block([*numbers, *block.numbers[done:stop]], records + lines[done:stop]), block.after(stop)


def _is_one_record(lines: Sequence[str], separator: str) -> bool:
    try:
        return len(list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))) == 1
    except csv.Error:
        return False


def _cells_or_none(record: str, separator: str) -> list[str] | None:
    try:
        return split_cells(record, separator)
    except Fault:
        return None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name
