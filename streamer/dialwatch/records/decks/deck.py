"""A whole rate deck, from a file to a Tariff. One bad row refuses all of it."""

import gc
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from phonenumbers import country_code_for_region, is_valid_number, parse

from dialwatch.errors import UserError
from dialwatch.records import tables
from dialwatch.records.containers import join_quoted_lines, open_parts
from dialwatch.records.decks import cells as parsers
from dialwatch.records.decks import header
from dialwatch.records.decks.cells import DateReader, PriceReader, country_code_of, read_prefixes
from dialwatch.records.decks.header import DeckColumns, Row
from dialwatch.records.dialect import Dialect, names_cents
from dialwatch.records.faults import Fault, quoted
from dialwatch_core.calls import SECOND
from dialwatch_core.numbers.prices import ALWAYS_MS, RATE
from dialwatch_core.numbers.tariff import Tariff

log = logging.getLogger(__name__)

MOST_PREFIXES = 1_000_000
MOST_CHARS = 1 << 28
LONGEST_NAME = 80
_ROWS_COMPARED = 10
_WRITTEN_AT_ONCE = 4096  # bytes, so a file that is still being written is often a multiple of this
_TOO_MANY = f"a deck may have {MOST_PREFIXES:,} rows and prefixes, and 256 MB, at most"
_WITHDRAWN = re.compile("block|barred|delete|remove|closed|discontinued", re.I)
_AREA_AND_EXCHANGE = re.compile(r"[2-9]\d\d[2-9]\d\d\d?")
_HUNDREDTHS = ("GBp", "GBX", "USc", "USX", "EUc", "ZAc", "p", "c")  # as a currency
_NO_PRICE = ("", "-", "n/a", "na")


class _Terms(NamedTuple):
    """What a row says of its prefixes, in the order of RATE."""

    rate: float
    connect_fee: float
    first_s: int
    step_s: int
    included_s: int
    grace_ms: int
    least_cost: float
    until_ms: int


class _Entry(NamedTuple):
    terms: _Terms
    name: str
    jurisdiction: str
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
    sheets = _read_sheets(path)
    entries: dict[tuple[str, int], _Entry] = {}  # by prefix and effective time
    try:
        columns_by_sheet = _sheets_of_prices(sheets)
        for name, columns in columns_by_sheet.items():
            if not name:
                _refuse_a_cut_row(path, sheets[name][columns.first_row :])
            _SheetReader(name, sheets[name], columns, region, timezone or "UTC").add_to(entries)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if not entries:
        raise UserError(f"{path}: the deck has no prices")
    for name, sheet_rows in sheets.items():
        if name not in columns_by_sheet and header.seems_to_hold_prices(sheet_rows):
            log.warning("%s: passed over sheet %r, which has no columns named prefix and rate", path, name)
    names: dict[str, int] = {}
    rows = [
        (int("2" + prefix), effective_ms, *entry.terms, names.setdefault(entry.name, len(names)))
        for (prefix, effective_ms), entry in entries.items()
    ]
    return Tariff.of(region, np.array(rows, RATE), list(names))


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows that are not blank. A CSV file is one sheet, with no name."""
    sheets: dict[str, list[Row]] = {}
    lines = chars = 0
    for part in open_parts(path, Dialect(max_message_bytes=1 << 20)):
        separator = "," if part.sheet else tables.likeliest_separator(part.head.records)
        rows = sheets[part.sheet] = []
        for numbers, records in join_quoted_lines(chain([part.head], part.rest), separator):
            lines += len(records)
            chars += sum(map(len, records))
            if len(rows) > MOST_PREFIXES or lines > 3 * MOST_PREFIXES or chars > MOST_CHARS:
                raise UserError(f"{path}: {_TOO_MANY}")
            for number, record in zip(numbers, records, strict=True):
                try:
                    if any(cells := tables.split(record, separator)):
                        rows.append((number, cells))
                except Fault as fault:
                    raise UserError(f"{path}: line {number}: {fault}") from None
    return sheets


def _sheets_of_prices(sheets: dict[str, list[Row]]) -> dict[str, DeckColumns]:
    if not any(sheets.values()):
        raise UserError("the file is empty")
    for find in (header.columns_by_header, header.columns_by_content):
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
        raise UserError(f"row {rows[-1][0]}: the file seems half written. If it is whole, end it with a line break")


def _decimals(cell: str) -> int:
    return len(found[1]) if (found := re.search(r"\d[.,](\d+)$", cell)) else 0


class _SheetReader:
    def __init__(self, name: str, rows: list[Row], columns: DeckColumns, region: str | None, timezone: str) -> None:
        self._name = name
        self._columns = columns
        self._region = region
        places = columns.places
        self._width = max(len(columns.header), max(map(max, places.values())) + 1)
        self._prefix_place = next(places[field][0] for field in ("prefix", "npa", "country_code") if field in places)
        padded = ((number, cells + [""] * (self._width - len(cells))) for number, cells in rows[columns.first_row :])
        self._rows = [row for row in padded if not (self._is_remark(row[1]) or self._is_withdrawn(row[1]))]

        # Cells repeat, so each is read once.
        money = columns.of("rate", "surcharge", "connect_fee", "least_cost")
        currency = next(filter(None, self._column("currency")), "")
        unit = " (cents)" if currency in _HUNDREDTHS or names_cents(currency) else ""
        self._prices = {place: PriceReader(self._cells_at(place), columns.title(place) + unit) for place in money}
        self._price = cache(self._read_price)
        self._seconds = cache(parsers.read_seconds)
        dates = [*self._column("effective"), *self._column("until")]
        day_first = False if columns.is_north_american else None
        self._effective_ms, self._until_ms = (
            cache(DateReader(dates, columns.title(*columns.of(field)), timezone, day_first))
            for field in ("effective", "until")
        )
        terms = ("first_s", "step_s", "included_s", "grace_s", "shortest_s", "unit", "until")
        self._term_places = money + columns.of(*terms)
        self._terms = cache(self._read_terms)

    def add_to(self, entries: dict[tuple[str, int], _Entry]) -> None:
        self._refuse_two_currencies()
        header.refuse_unused_columns(self._columns, self._rows)
        terms_cells = zip(*map(self._cells_at, self._term_places), strict=True)
        names = zip(map(cache(_tidy_name), self._column("name")), self._column("jurisdiction"), strict=True)
        columns = zip(self._rows, self._prefix_cells(), terms_cells, self._effective_cells(), names, strict=True)
        for (number, cells), (country_code, prefix_cell), terms, effective, name in columns:
            try:
                if any(cells[self._width :]):
                    raise UserError("it has more cells than expected: quote any cell that holds the separator")
                entry = _Entry(self._terms(terms), *name, self._name, number)
                effective_ms = self._effective_ms(effective) or ALWAYS_MS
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
            is_same = currency.upper() == first.upper() and (currency in _HUNDREDTHS) == (first in _HUNDREDTHS)
            if currency and not is_same:
                cause = f"this price is in {quoted(currency)} and an earlier one in {quoted(first)}: use one currency"
                raise UserError(f"{_place(self._name, number)}: {cause}")

    def _is_remark(self, cells: list[str]) -> bool:
        """A heading, a footnote, a row of units, a total, or the header again."""
        if len(cells) - cells.count("") == 1:
            text = max(cells)
            is_row_with_other_separator = re.search(r"[;,\t|]\+?\d", text)
            return re.match(r"[*#\s]*[^\W\d]|[^\w]+$", text) is not None and not is_row_with_other_separator
        if cells[0].lower() in ("total", "totals"):
            return True
        prefix = cells[self._prefix_place]
        if prefix.isdecimal():
            return False
        has_price = any(re.search(r"\d|^free$", cells[place], re.I) for place in self._columns.places["rate"])
        has_prefix = re.match(r"\W*\d", prefix)
        return cells == self._columns.header or not (has_price or has_prefix)

    def _is_withdrawn(self, cells: list[str]) -> bool:
        """A carrier may list a destination that it has blocked, with a price of 0 or none. That is not a free call."""
        if not any(_WITHDRAWN.search(cells[place]) for place in self._columns.places.get("status", ())):
            return False
        return not any(re.search("[1-9]", cells[place]) for place in self._columns.places["rate"])

    def _column(self, field: str) -> list[str]:
        places = self._columns.places
        return self._cells_at(places[field][0]) if field in places else [""] * len(self._rows)

    def _cells_at(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self._rows]

    def _effective_cells(self) -> list[str]:
        dates = self._column("effective")
        times = self._column("effective_time")
        return [f"{date} {time}" if ":" in time and date else date for date, time in zip(dates, times, strict=True)]

    def _prefix_cells(self) -> Iterator[tuple[str, str]]:
        """Each row's country code, where that has a column of its own and the prefix lacks it, and its prefixes."""
        places = self._columns.places
        none = [""] * len(self._rows)
        if "prefix" not in places and "npa" in places:
            return zip(none, map("1{}{}".format, self._column("npa"), self._column("nxx")), strict=True)
        if "prefix" not in places and "area_code" not in places:
            return zip(none, self._column("country_code"), strict=True)
        prefixes = self._column("prefix" if "prefix" in places else "area_code")
        if "country_code" not in places:
            return zip(none, self._with_ones(prefixes), strict=True)
        codes = [cell.lstrip("+0") for cell in self._column("country_code")]
        pairs = [(code, prefix) for code, prefix in zip(codes, prefixes, strict=True) if code.isdecimal()]
        repeating = sum(prefix.lstrip("+0").startswith(code) for code, prefix in pairs)
        if "prefix" in places and 2 * repeating >= len(pairs):  # they are whole
            return zip(none, (prefix or code for code, prefix in zip(codes, prefixes, strict=True)), strict=True)
        return zip(codes, prefixes, strict=True)

    def _with_ones(self, prefixes: list[str]) -> list[str]:
        """A North American deck may leave out the 1, which no area code begins with. 212555 would then be Morocco."""
        bare = [re.sub(r"^(\d{3})\W(?=\d{3}$)", r"\1", prefix.removesuffix(".0")) for prefix in prefixes]
        lack_it = "npanxx" in self._columns.places
        if not lack_it and bare and all(map(_AREA_AND_EXCHANGE.fullmatch, bare)):
            lack_it = self._columns.is_north_american or not all(map(country_code_of, bare))
            areas = {prefix[:3] for prefix in bare}
            may_lack_it = not lack_it and country_code_for_region(self._region or "GB") == 1 and len(areas) > 1
            if may_lack_it and all(is_valid_number(parse(f"+1{area}2345678")) for area in areas):
                advice = "title the column NPANXX if they are North American, or else put a + before each"
                raise UserError(f"prefixes such as {bare[0]} may lack their country code: {advice}")
        return [re.sub(r"(^|[,;] *)(?=[2-9])", r"\g<1>1", digits) for digits in bare] if lack_it else prefixes

    def _prefixes(self, country_code: str, cell: str) -> Sequence[str]:
        digits = country_code + cell.removeprefix("+")
        is_plain = digits.isascii() and digits.isdigit() and len(digits) <= parsers.LONGEST_PREFIX
        if is_plain and digits[0] != "0" and not cell.startswith("0"):
            return [digits]
        codes = read_prefixes(country_code, self._region) if country_code else [""]
        return [prefix for code in codes for prefix in read_prefixes(cell, self._region, code)]

    def _read_price(self, place: int, cell: str) -> float:
        rate, reader = self._prices[self._columns.places["rate"][0]], self._prices[place]
        price = reader(cell)
        if price and rate.is_in_hundredths and not reader.names_a_unit and re.fullmatch(r"[\d.,]+", cell):
            title = self._columns.title(place)
            raise UserError(f"the rate is in cents or pence, but {title} has no unit: add (cents) or ($) to its title")
        return price

    def _read_terms(self, texts: tuple[str, ...]) -> _Terms:
        cells = dict(zip(self._term_places, texts, strict=True))
        places = self._columns.places

        def prices(field: str) -> list[float]:
            return [self._price(at, cells[at]) for at in places.get(field, ()) if cells[at].lower() not in _NO_PRICE]

        def seconds(field: str) -> list[int]:
            return [length for at in places.get(field, ()) for length in self._seconds(cells[at])]

        # Which of a North American call's rates applies depends on where it came from, so the highest counts.
        if not (rates := prices("rate")):
            raise UserError("the price is missing")
        rate = max(rates) * (parsers.units_in_a_minute(cells[places["unit"][0]]) if "unit" in places else 1)
        # One increment alone is both the first and the step. A minimum alone has no step.
        firsts = [self._seconds(cells[at]) for at in places.get("first_s", ())]
        steps = seconds("step_s")
        first_s = max([lengths[0] for lengths in firsts if lengths] + steps[:-1], default=steps[0] if steps else 0)
        step_s = (steps or [lengths[1] for lengths in firsts if len(lengths) > 1] or [0])[-1]
        grace_s = max(seconds("grace_s"), default=0)
        return _Terms(
            rate + sum(prices("surcharge")),
            sum(prices("connect_fee")),
            first_s,
            step_s,
            max([grace_s, *seconds("included_s")]),
            max([grace_s * SECOND, *(length * SECOND - 1 for length in seconds("shortest_s"))]),
            sum(prices("least_cost")),
            ("until" in places and self._until_ms(cells[places["until"][0]], True)) or 0,
        )


def _tidy_name(cell: str) -> str:
    """Alerts quote it, so it is one short line."""
    return "".join(filter(str.isprintable, " ".join(cell.split())))[:LONGEST_NAME]


def _one_of_two(prefix: str, earlier: _Entry, later: _Entry) -> _Entry:
    """Two destinations may share a code, as the USA and Canada do, and so may jurisdictions. The higher counts."""
    if earlier.terms != later.terms and (earlier.name, earlier.jurisdiction) == (later.name, later.jurisdiction):
        raise UserError(f"the prefix {prefix} has another price in {_place(earlier.sheet, earlier.row)}: keep one")
    return later if later.terms > earlier.terms else earlier


def _place(sheet: str, row: int) -> str:
    return f"sheet {sheet!r}, row {row}" if sheet else f"row {row}"
