"""A whole rate deck, from a file to a Tariff. One bad row refuses all of it."""

import gc
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from phonenumbers import country_code_for_region

from dialwatch.errors import UserError
from dialwatch.records.cells import Row, read_sheets
from dialwatch.records.decks.columns import Columns, columns_by_content, columns_by_header, seems_to_hold_prices
from dialwatch.records.decks.values import (
    LONGEST_PREFIX,
    DateReader,
    PriceReader,
    country_code_of,
    read_prefixes,
    read_seconds,
)
from dialwatch.records.faults import quoted
from dialwatch_core.numbers.prices import RATE
from dialwatch_core.numbers.tariff import Tariff

log = logging.getLogger(__name__)

MOST_PREFIXES = 1_000_000
LONGEST_NAME = 80
_ROWS_COMPARED = 10
_WRITTEN_AT_ONCE = 4096  # bytes, so a file that is still being written is often a multiple of this
_TOO_MANY = f"a deck may have {MOST_PREFIXES:,} rows and prefixes at most"
_WITHDRAWN = re.compile("block|barred|delete|remove|closed|discontinued", re.I)
_AREA_AND_EXCHANGE = re.compile(r"[2-9]\d\d[2-9]\d\d")


class _Terms(NamedTuple):
    """What a row says of its prefixes, in the order of RATE."""

    rate: float
    connect_fee: float
    first_s: int
    step_s: int
    included_s: int


class _Entry(NamedTuple):
    terms: _Terms
    name: str
    sheet: str
    row: int


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large deck is millions of objects with no cycles. Walking them again and again would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_deck(path: Path, region: str | None, timezone: str | None = None) -> Tariff:
    """`region` explains national prefixes. Effective dates with no zone are in `timezone`, or else UTC."""
    sheets = {sheet.name: list(islice(sheet.rows, MOST_PREFIXES + 1)) for sheet in read_sheets(path)}
    entries: dict[tuple[str, int], _Entry] = {}  # by prefix and effective time
    try:
        if sum(map(len, sheets.values())) > MOST_PREFIXES:
            raise UserError(_TOO_MANY)
        columns_by_sheet = _sheets_of_prices(sheets)
        for name, columns in columns_by_sheet.items():
            if not name:
                _refuse_a_cut_row(path, sheets[name][columns.first_row :])
            _SheetReader(name, sheets[name], columns, region, timezone or "UTC").add_to(entries)
        _refuse_area_codes_alone([prefix for prefix, _ in entries], region)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not entries:
        raise UserError(f"{path}: the deck has no prices")
    for name, sheet_rows in sheets.items():
        if name not in columns_by_sheet and seems_to_hold_prices(sheet_rows):
            log.warning("%s: passed over sheet %r, which has no columns named prefix and rate", path, name)
    names: dict[str, int] = {}
    rows = [
        (int("2" + prefix), effective_ms, *entry.terms, names.setdefault(entry.name, len(names)))
        for (prefix, effective_ms), entry in entries.items()
    ]
    return Tariff.of(region, np.array(rows, RATE), list(names))


def _sheets_of_prices(sheets: dict[str, list[Row]]) -> dict[str, Columns]:
    if not any(sheets.values()):
        raise UserError("the file is empty")
    for find in (columns_by_header, columns_by_content):
        if found := {name: columns for name, rows in sheets.items() if (columns := find(rows))}:
            return found
    raise UserError("no header names a prefix column and a price column: name them prefix and rate")


def ends_with_a_newline(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(-2, os.SEEK_END)
            return not {*b"\r\n"}.isdisjoint(file.read())
    except OSError:
        return False


def _refuse_a_cut_row(path: Path, rows: list[Row]) -> None:
    """A price of 0.45 that is cut to 0. would make its calls free. Whole files may lack a last line break too."""
    if not rows or not path.is_file() or path.suffix == ".gz" or ends_with_a_newline(path):
        return
    *others, last = (cells for _, cells in rows[-_ROWS_COMPARED:])
    is_cut = path.stat().st_size % _WRITTEN_AT_ONCE == 0 or re.fullmatch(r"\W?\d+[.,]", last[-1]) is not None
    if others and re.match(r"\+?\d", last[0]):
        is_cut |= len(last) < min(map(len, others))
    if len(rows) >= _ROWS_COMPARED and re.fullmatch(r"\W?[\d.,]*", last[-1]):
        is_cut |= _decimals(last[-1]) < min(_decimals(cells[-1]) for cells in others)
    if is_cut:
        raise UserError(
            f"row {rows[-1][0]}: the file seems to be half written. If it is whole, end it with a line break"
        )


def _decimals(cell: str) -> int:
    return len(found[1]) if (found := re.search(r"\d[.,](\d+)$", cell)) else 0


def _refuse_area_codes_alone(prefixes: Collection[str], region: str | None) -> None:
    """A North American deck may leave out the 1. Its 212555 would then be read as a part of Morocco."""
    if region and country_code_for_region(region) == 1 and all(map(_AREA_AND_EXCHANGE.fullmatch, prefixes)):
        for prefix in prefixes:
            if not country_code_of(prefix):
                raise UserError(f"prefixes such as {prefix} lack their country code: put a 1 before each")


class _SheetReader:
    def __init__(self, name: str, rows: list[Row], columns: Columns, region: str | None, timezone: str) -> None:
        self._name = name
        self._columns = columns
        self._region = region
        self._width = max(len(columns.header), max(columns.places.values()) + 1)
        self._prefix_place = columns.places.get("prefix", columns.places.get("country_code", 0))
        self._rows = [row for row in rows[columns.first_row :] if not self._is_remark(row[1])]
        if "status" in columns.places:
            self._rows = [row for row in self._rows if not self._is_withdrawn(row[1])]

        rate = PriceReader(self._column("rate"), columns.title("rate"))
        connect_fee = PriceReader(self._column("connect_fee"), columns.title("connect_fee"))
        self._fee_lacks_unit = rate.is_in_hundredths and not connect_fee.is_in_hundredths
        self._fee_lacks_unit &= not re.search("[$€£]|USD|EUR|GBP", columns.title("connect_fee"))
        # Cells repeat, so each is read once.
        self._rate = cache(rate)
        self._connect_fee = cache(connect_fee)
        self._billing = cache(_billing_seconds)
        self._terms = cache(self._read_terms)
        self._effective_ms = cache(DateReader(self._column("effective"), columns.title("effective"), timezone))

    def add_to(self, entries: dict[tuple[str, int], _Entry]) -> None:
        self._refuse_two_currencies()
        terms_cells = zip(*map(self._column, _Terms._fields), strict=True)
        names = map(cache(_tidy_name), self._column("name"))
        columns = zip(self._rows, self._prefix_cells(), terms_cells, self._effective_cells(), names, strict=True)
        for (number, cells), (country_code, prefix_cell), terms, effective, name in columns:
            try:
                if any(cells[self._width :]):
                    raise UserError("it has more cells than expected: quote any cell that holds the separator")
                entry = _Entry(self._terms(*terms), name, self._name, number)
                effective_ms = self._effective_ms(effective)
                for prefix in self._prefixes(country_code, prefix_cell):
                    earlier = entries.setdefault((prefix, effective_ms), entry)
                    if earlier is not entry:
                        entries[prefix, effective_ms] = _one_of_two(prefix, earlier, entry)
                if len(entries) > MOST_PREFIXES:
                    raise UserError(_TOO_MANY)
            except UserError as error:
                raise UserError(f"{_place(self._name, number)}: {error}") from None

    def _refuse_two_currencies(self) -> None:
        first = None
        for (number, _), currency in zip(self._rows, self._column("currency"), strict=True):
            first = first or currency
            if currency and currency.upper() != first.upper():
                cause = f"this price is in {quoted(currency)} and an earlier one in {quoted(first)}: use one currency"
                raise UserError(f"{_place(self._name, number)}: {cause}")

    def _is_remark(self, cells: list[str]) -> bool:
        """A heading, a footnote, a row of units, a total, or the header again."""
        if len(cells) - cells.count("") == 1:
            text = max(cells)
            is_row_with_other_separator = re.search(r"[;,\t|]\+?\d", text)
            return re.match(r"[*#\s]*[^\W\d]", text) is not None and not is_row_with_other_separator
        if cells[0].lower() in ("total", "totals"):
            return True
        prefix = _cell(cells, self._prefix_place)
        if prefix.isdecimal():
            return False
        has_price = re.search(r"\d|^free$", _cell(cells, self._columns.places["rate"]), re.I)
        has_prefix = re.match(r"\W*\d", prefix)
        return cells == self._columns.header or not (has_price or has_prefix)

    def _is_withdrawn(self, cells: list[str]) -> bool:
        """A carrier may list a destination that it has blocked, with a price of 0 or none. That is not a free call."""
        places = self._columns.places
        has_price = re.search("[1-9]", _cell(cells, places["rate"]))
        return not has_price and bool(_WITHDRAWN.search(_cell(cells, places["status"])))

    def _column(self, field: str) -> list[str]:
        place = self._columns.places.get(field)
        if place is None:
            return [""] * len(self._rows)
        return [cells[place] if place < len(cells) else "" for _, cells in self._rows]

    def _effective_cells(self) -> list[str]:
        dates = self._column("effective")
        if "effective_time" not in self._columns.places:
            return dates
        times = self._column("effective_time")
        return [f"{date} {time}" if ":" in time and date else date for date, time in zip(dates, times, strict=True)]

    def _prefix_cells(self) -> Iterator[tuple[str, str]]:
        """Each row's country code, where that has a column of its own and the prefix lacks it, and its prefixes."""
        places = self._columns.places
        none = [""] * len(self._rows)
        if "prefix" not in places and "area_code" not in places:
            return zip(none, self._column("country_code"), strict=True)
        prefixes = self._column("prefix" if "prefix" in places else "area_code")
        if "country_code" not in places:
            return zip(none, prefixes, strict=True)
        codes = [cell.lstrip("+0") for cell in self._column("country_code")]
        pairs = [(code, prefix) for code, prefix in zip(codes, prefixes, strict=True) if code.isdecimal()]
        repeating = sum(prefix.lstrip("+0").startswith(code) for code, prefix in pairs)
        are_whole = "prefix" in places and 2 * repeating >= len(pairs)
        if are_whole:
            return zip(none, (prefix or code for code, prefix in zip(codes, prefixes, strict=True)), strict=True)
        return zip(codes, prefixes, strict=True)

    def _prefixes(self, country_code: str, cell: str) -> Sequence[str]:
        digits = country_code + cell.removeprefix("+")
        is_plain = digits.isascii() and digits.isdigit() and len(digits) <= LONGEST_PREFIX
        if is_plain and digits[0] != "0" and not cell.startswith("0"):
            return [digits]
        codes = read_prefixes(country_code, self._region) if country_code else [""]
        return [prefix for code in codes for prefix in read_prefixes(cell, self._region, code)]

    def _read_terms(self, rate: str, connect_fee: str, first: str, step: str, included: str) -> _Terms:
        fee = self._connect_fee(connect_fee) if connect_fee not in ("", "-") else 0.0
        if fee and self._fee_lacks_unit and re.fullmatch(r"[\d.,]+", connect_fee):
            raise UserError(
                "the rate is in cents or pence, but the connect fee has no unit: add (cents) or ($) to its title"
            )
        return _Terms(self._rate(rate), fee, *self._billing(first, step, included))


def _billing_seconds(first: str, step: str, included: str) -> tuple[int, int, int]:
    """One increment alone is both the first and the step. A minimum alone has no step."""
    increments = [*read_seconds(first), *read_seconds(step)] or [0]
    is_only_a_minimum = len(increments) == 1 and not step
    return increments[0], 0 if is_only_a_minimum else increments[-1], max(read_seconds(included), default=0)


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _tidy_name(cell: str) -> str:
    """Alerts quote it, so it is one short line."""
    return "".join(filter(str.isprintable, " ".join(cell.split())))[:LONGEST_NAME]


def _one_of_two(prefix: str, earlier: _Entry, later: _Entry) -> _Entry:
    """Destinations with two names may share a code, as the USA and Canada do. Then the dearer counts."""
    if earlier.terms != later.terms and earlier.name == later.name:
        raise UserError(f"the prefix {prefix} has another price in {_place(earlier.sheet, earlier.row)}: keep one")
    return later if later.terms > earlier.terms else earlier


def _place(sheet: str, row: int) -> str:
    return f"sheet {sheet!r}, row {row}" if sheet else f"row {row}"
