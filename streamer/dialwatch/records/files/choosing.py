"""What a file holds, judged from its first lines. A file that fits no reader is refused, with what to try."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from statistics import mode
from typing import Any

from dialwatch.errors import UserError
from dialwatch.records import tables
from dialwatch.records.cells import NOT_UTF_8, SEPARATORS, likeliest_separator, plain_name
from dialwatch.records.dialect import CALL_FIELDS, DISPENSABLE_FIELDS, LABEL_FIELDS, Dialect, names_cents, split_unit
from dialwatch.records.faults import Fault, quoted
from dialwatch.records.files.sources import JsonLines, Kind, Source, Switch, Table
from dialwatch.records.formats import FORMATS, Format
from dialwatch.records.rules import look_up, read_object
from dialwatch.records.switches.rows import HeadedRows, HeaderlessRows, JsonRows, with_doubled_quotes

_REQUIRED = {"calls": CALL_FIELDS[:3], "labels": LABEL_FIELDS[:2]}
_SQL = re.compile(r"\s*(INSERT\s+INTO|CREATE\s+TABLE|COPY\s.*\sFROM\s+stdin|-- .*\bdump\b)", re.I)
_TIME_IN_CELL = re.compile(r"\d:\d\d|^\d{10}(\d{3})?$")
_TIME_IN_ROW = re.compile(r"\d:\d\d|\d{10}")
_POSITIONS = re.compile(r"[1-9]\d{0,2}(\+[1-9]\d{0,2})*")


class Unfit(UserError):
    """The file is not the kind of table or JSON that the settings describe."""


class Empty(Unfit):
    pass


def choose_source(lines: Sequence[str], kind: Kind, dialect: Dialect) -> Source:
    first_lines = _first_lines(lines)
    if kind == "labels":
        return _plain_source(lines, kind, dialect)
    if dialect.format:
        return _source_in_given_format(lines, dialect)
    try:
        source = _plain_source(lines, kind, dialect)
    except Unfit:
        if not dialect.fields or _lacks_header(lines):
            _refuse_a_switchs_file(lines, dialect)
        raise
    if isinstance(source, Table):
        switch = _under_its_format(source, lines) if dialect.fields else None
        return switch or source
    if not dialect.fields and not any("subscriber" in record for record in json_objects(first_lines, dialect)):
        _refuse_a_switchs_file(lines, dialect)
    return source


def kind_of(lines: Sequence[str], dialect: Dialect) -> Kind:
    """Labels have a verdict and no duration."""
    lines = _first_lines(lines)
    names = [dialect.label_paths.get("label", "label"), dialect.call_paths.get("duration", "duration")]
    if is_json(lines):
        objects = json_objects(lines, dialect)
        found = [name for name in names if any(look_up(record, name) is not None for record in objects)]
    else:
        found = list(tables.find_header(lines, names).places(names))
    return "labels" if found == names[:1] else "calls"


def fitting_format(lines: Sequence[str], dialect: Dialect) -> str | None:
    for name in FORMATS:
        if _switch_source(lines, replace(dialect, format=name, fields={})):
            return name
    return None


def is_json(lines: Sequence[str]) -> bool:
    return any(re.match(r'\s*\{\s*"', line) for line in _filled(lines)[:3])


def json_objects(lines: Iterable[str], dialect: Dialect) -> list[dict[str, Any]]:
    objects = []
    for line in lines:
        with suppress(Fault):
            objects.append(read_object(line, dialect))
    return objects


def _filled(lines: Sequence[str]) -> list[str]:
    return list(islice(filter(str.strip, lines), tables.HEADER_WITHIN_LINES))


def _first_lines(lines: Sequence[str]) -> list[str]:
    filled = _filled(lines)
    if not filled:
        raise Empty("the file is empty")
    if "\0" in filled[0][:8]:  # UTF-16, or no text at all
        raise UserError(NOT_UTF_8)
    return filled


def _source_in_given_format(lines: Sequence[str], dialect: Dialect) -> Switch:
    source = _switch_source(lines, dialect)
    if source is None:
        _refuse_sql(lines)
        _refuse_damaged_json(lines, dialect)
        fitting = fitting_format(lines, dialect)
        advice = f"try --format {fitting}" if fitting else "check --format, or leave it out"
        raise Unfit(f"this is not what {dialect.format} writes: {advice}")
    _check_map(source, lines)
    return source


def _refuse_a_switchs_file(lines: Sequence[str], dialect: Dialect) -> None:
    if fitting := fitting_format(lines, dialect):
        raise Unfit(f"this looks like what {fitting} writes: try --format {fitting}") from None


def _switch_source(lines: Sequence[str], dialect: Dialect) -> Switch | None:
    """A reader in the dialect's format, if some of the first records fit that."""
    switch = dialect.switch
    assert switch
    if is_json(lines):
        rows = JsonRows(switch, dialect)
        for record in json_objects(_filled(lines), dialect):
            with suppress(Fault):
                if switch.fits(rows.flatten(record)):
                    return Switch(rows, dialect)
        return None
    header = tables.find_header(lines, switch.columns)
    needed = [*(test.column for test in switch.shape), FORMATS[str(dialect.format)].dialled]
    if all(any(map(header.places_of, choice.split("|"))) for choice in needed):
        return Switch(HeadedRows(header, switch, dialect), dialect, skipped_lines=header.row + 1)
    for separator in SEPARATORS if switch.layouts else "":
        if _first_layout(lines, separator, switch):
            titles = next(i for i, line in enumerate(lines) if _TIME_IN_ROW.search(line))
            return Switch(HeaderlessRows(separator, switch, dialect), dialect, skipped_lines=titles)
    return None


def _first_layout(lines: Sequence[str], separator: str, switch: Format) -> list[str]:
    """The columns of the first row that is in one of the format's layouts, if any is."""
    for line in _filled(lines):
        if layout := switch.layout_of(tables.cells_if_any(with_doubled_quotes(line), separator)):
            return layout.names
    return []


def _check_map(source: Switch, lines: Sequence[str]) -> None:
    """Refuse a switch's file that lacks a mapped column, or one that no call can do without."""
    dialect = source.dialect
    if isinstance(source.rows, JsonRows):
        return _check_json_map(lines, dialect.fields, dialect)
    switch: Format = FORMATS[str(dialect.format)]
    if isinstance(source.rows, HeadedRows):
        present = list(source.rows.places)
        shown = source.rows.header.names
    else:
        present = _first_layout(lines, source.rows.separator, switch)
        shown = present
    needed = [*filter(None, [dialect.call_paths.get("duration")]), *dialect.fields.values()]
    for choice in needed if dialect.trunks else [dialect.call_paths["subscriber"], *needed]:
        if not set(choice.split("|")) & set(present):
            raise UserError(f"this {dialect.format} file has no column {choice!r}: it has {_listed(shown, 30)}")
    for end in (switch.origin, switch.target) if dialect.trunks else ():
        if end and not set(end) & set(present):
            raise UserError(f"trunks need the column {end[0]!r}, which this file lacks: export it too")


def _under_its_format(table: Table, lines: Sequence[str]) -> Switch | None:
    """A switch's table that the user mapped by hand, where that alone would count its attempts as talk."""
    for name, switch in FORMATS.items():
        if switch.applies_to_maps:
            fields = {
                ours: theirs for ours, theirs in table.dialect.call_paths.items() if table.header.places_of(theirs)
            }
            if set(_REQUIRED["calls"]) <= set(fields):
                source = _switch_source(lines, replace(table.dialect, format=name, fields=fields))
                if source and isinstance(source.rows, HeadedRows):
                    return source
    return None


def _plain_source(lines: Sequence[str], kind: Kind, dialect: Dialect) -> JsonLines | Table:
    mapped = dialect.fields if kind == "calls" else dialect.label_fields
    if is_json(lines):
        _check_json_map(lines, mapped, dialect)
        return JsonLines(kind, dialect)
    paths = dialect.call_paths if kind == "calls" else dialect.label_paths
    header = tables.find_header(lines, [name for path in paths.values() for name in (path, *path.split("+"))])
    if mapped and all(map(_POSITIONS.fullmatch, mapped.values())) and not _is_numbered(header, mapped.values()):
        return _table_by_position(lines, kind, dialect)

    if kind == "calls" and "duration" not in mapped and not header.places_of("duration"):
        with_unit = [name for name in header.names if plain_name(split_unit(name)[0]) == "duration"]
        if len(with_unit) == 1:
            dialect = replace(dialect, fields={**mapped, "duration": with_unit[0].strip()})
            paths = dialect.call_paths

    # Two columns of one of these names are no reason to refuse a file: neither is read.
    dispensable = [name for name in DISPENSABLE_FIELDS if name not in mapped]
    places = {}
    for ours, theirs in paths.items():
        names = theirs.split("+") if ours == "start" and not header.places_of(theirs) else [theirs]
        found = header.places(names, dispensable)
        if len(found) == len(names):
            places[ours] = list(found.values())
    if missing := [ours for ours in dict.fromkeys([*_REQUIRED[kind], *mapped]) if ours not in places]:
        _refuse_sql(lines)
        if _lacks_header(lines):
            example = ",".join(f"{ours}={i}" for i, ours in enumerate(_REQUIRED[kind], 1))
            raise Unfit(f"this has no header: give each field's column by position, as in --map {example}")
        raise Unfit(
            f"no column {' or '.join(repr(paths.get(ours, ours)) for ours in missing)}: line {header.row + 1} has "
            f"{_listed(header.names)}; name yours with --map {missing[0]}=COLUMN"
        )
    return Table(header, places, kind, dialect)


def _is_numbered(header: tables.Header, names: Iterable[str]) -> bool:
    """Whether a header really has these numbers as names, as when a data frame numbered its columns."""
    cells = [name.strip() for name in header.names if name.strip()]
    if not all(name in cells for name in names):
        return False
    return cells in ([str(i) for i in range(first, first + len(cells))] for first in (0, 1))


def _table_by_position(lines: Sequence[str], kind: Kind, dialect: Dialect) -> Table:
    mapped = dialect.fields if kind == "calls" else dialect.label_fields
    if missing := [ours for ours in _REQUIRED[kind] if ours not in mapped]:
        raise Unfit(f"a map by position must also give the column of {' and '.join(missing)}")
    separator = likeliest_separator(lines)
    rows = [tables.cells_if_any(line, separator) for line in lines[: tables.HEADER_WITHIN_LINES]]
    width = mode(len(row) for row in reversed(rows) if row)
    places = {ours: [int(position) - 1 for position in theirs.split("+")] for ours, theirs in mapped.items()}
    if (last := max(map(max, places.values()))) >= width:
        raise Unfit(f"there is no column {last + 1}: the rows have {width} cells")
    # Titles and a header may stand above the calls. Unlike a call, they have no time in the column of the start.
    titles = 0
    if kind == "calls":
        starts = (row[places["start"][0]] if len(row) == width else "" for row in rows)
        titles = next((i for i, start in enumerate(starts) if re.search(r"^\W*\d|\d{4}", start)), 0)
    names = [f"column {i + 1}" for i in range(width)]
    if titles and len(rows[titles - 1]) == width:
        names = [title if title.strip() else name for title, name in zip(rows[titles - 1], names, strict=True)]
        _, unit = split_unit(names[places["duration"][0]])
        if unit != "s" and not dialect.duration_unit:
            dialect = replace(dialect, duration_unit=unit)
        if places.get("cost") and names_cents(names[places["cost"][0]]):
            dialect = replace(dialect, cost_unit=dialect.cost_unit or "cents")
    return Table(tables.Header(titles - 1, separator, names), places, kind, dialect)


def _check_json_map(lines: Sequence[str], mapped: Mapping[str, str], dialect: Dialect) -> None:
    objects = json_objects(lines if mapped else (), dialect)
    for ours, theirs in mapped.items():
        paths = [theirs, theirs.split("+")[0]] if ours == "start" else [theirs]
        if objects and all(look_up(record, path) is None for record in objects for path in paths):
            raise Unfit(f"no field {theirs!r} to read {ours} from: the first record has {_listed(list(objects[0]))}")


def _lacks_header(lines: Sequence[str]) -> bool:
    """Whether the first row of full width has a time in it."""
    return not is_json(lines) and any(map(_TIME_IN_CELL.search, tables.find_header(lines, []).names))


def _refuse_sql(lines: Sequence[str]) -> None:
    if any(map(_SQL.match, lines[: tables.HEADER_WITHIN_LINES])):
        raise UserError("this is an SQL dump: export the table as CSV, with a header")


def _refuse_damaged_json(lines: Sequence[str], dialect: Dialect) -> None:
    if is_json(lines) and not json_objects(_filled(lines), dialect):
        try:
            read_object(_filled(lines)[0], dialect)
        except Fault as fault:
            raise UserError(f"the JSON is damaged or cut short: {fault}") from None


def _listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(quoted, names[:most])) + (", ..." if len(names) > most else "")
