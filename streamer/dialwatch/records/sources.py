"""What a file holds, judged from its first lines. A file that fits no reader is refused, with what to try."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import mode
from typing import Any, Literal

from dialwatch.errors import UserError
from dialwatch.records import tables
from dialwatch.records.batch import RecordBatch, passing
from dialwatch.records.dialect import DISPENSABLE_FIELDS, Dialect, names_cents, plain_name, split_unit
from dialwatch.records.faults import Fault, quoted
from dialwatch.records.formats import names_in
from dialwatch.records.identity import RowIds
from dialwatch.records.messages import call_objects
from dialwatch.records.objects import Objects, objects_in, read_object
from dialwatch.records.plain import Namer
from dialwatch.records.tables import HeadedRows, Header, Headerless
from dialwatch.records.times import zone_in_title

Kind = Literal["calls", "labels"]

_SQL = re.compile(r"\s*(INSERT\s+INTO|CREATE\s+TABLE|COPY\s.*\sFROM\s+stdin|-- .*\bdump\b)", re.I)
_TIME_IN_CELL = re.compile(r"\d:\d\d|^\d{10}(\d{3})?$")
_TIME_IN_ROW = re.compile(r"\d:\d\d|\d{10}")
_POSITIONS = re.compile(r"[1-9]\d{0,2}([+|][1-9]\d{0,2})*")
_ENVELOPE = re.compile(r"^(payload\.)?(after\.)?")

# Names that exports give to each field, as `plain_name` writes them, the likeliest first.
USUAL_NAMES = {
    "subscriber": "subscriber extension user userid username agentusername msisdn line trunk trunkname device",
    "from": "caller callernumber callingnumber callingparty calling anumber aparty src source sourcenumber from "
    "fromnumber fromphonenumber cli ani origination originatingnumber callerid calleridnumber srcuser fromuser number",
    "to": "callee calleenumber called callednumber calledparty dialled dialed diallednumber dialednumber bnumber "
    "bparty cld dnis dst destinationnumber terminatingnumber to tonumber tophonenumber dstuser touser "
    "dialleddigits dialeddigits numberdialled numberdialed numbercalled destination",
    "peer": "peer other",
    "answer": "answertime answer answeredat answerstamp connecttime connectedat connect connected",
    "start": "start starttime startdatetime startedat startstamp callstart setuptime timestamp datetime calldate "
    "calltime eventtime date time",
    "duration": "billsec duration talktime callduration billedseconds seconds secs length dur sessiontime "
    "billedduration billableduration chargeableduration chargedduration billed",
    "end": "end endtime enddatetime endedat endstamp callend disconnecttime releasetime stoptime hanguptime",
    "direction": "direction calldirection",
    "id": "id callid uniqueid uuid",
    "account": "account accountcode customer tenant",
    "cost": "cost charge price callcost callcharge totalcost chargedamount amount",
    "caller_id": "callerid cli ani",
    "source_ip": "sourceip srcip",
    "sip_code": "sipcode sipstatus sipresponsecode",
}


class Unfit(UserError):
    """The file is not the kind of table or JSON that the settings describe."""


class Empty(Unfit):
    """The file has nothing in it."""


@dataclass(frozen=True)
class Source:
    """How to read one file or feed. Its dialect has what the file itself shows, such as the unit in a title."""

    cutter: Objects | HeadedRows | Headerless
    dialect: Dialect
    skipped_lines: int = 0  # titles and the header

    def batch(self, records: Sequence[str], day_first: bool | None = None) -> RecordBatch:
        switch = self.dialect.switch
        own_order = switch.day_first if switch else None
        return RecordBatch(self.cutter.cut(records), self.dialect, day_first if own_order is None else own_order)

    def namer(self, ids: RowIds) -> Namer:
        cutter = self.cutter
        fields = () if self.dialect.switch else ("subscriber", "start", "duration", "peer", "from", "to", "direction")
        known = names_in(*(self.dialect.call_paths.get(field, "") for field in fields))
        if isinstance(cutter, Objects):
            return partial(ids, ",", (), [path.rpartition(".")[2] for path in known])
        if isinstance(cutter, Headerless):
            return partial(ids, cutter.separator, list(map(str, range(64))), ())
        keys = cutter.header.plain_names
        known = [keys[cutter.places[name]] for name in known if name in cutter.places]
        return partial(ids, cutter.separator, keys, known)


def choose_source(lines: Sequence[str], kind: Kind, dialect: Dialect) -> Source:
    first_lines = _first_lines(lines)
    if kind == "labels":
        return _plain_source(lines, kind, dialect)
    if dialect.format:
        return _source_in_given_format(lines, dialect)
    try:
        source = _plain_source(lines, kind, dialect)
    except Unfit as error:
        if not dialect.fields or _lacks_header(lines):
            _refuse_a_switchs_file(lines, dialect)
        fitting = fitting_format(lines, dialect)
        raise Unfit(f"{error}; or try --format {fitting}" if fitting else str(error)) from None
    if dialect.fields:
        if _lacks_header(lines) and (fitting := fitting_format(lines, dialect)):  # no title says what that knows
            own = dialect.known_formats[fitting]
            unit, zone = dialect.duration_unit or own.duration_unit, dialect.log_timezone or own.timezone
            source = replace(source, dialect=replace(source.dialect, duration_unit=unit, log_timezone=zone))
        return _under_its_format(source, lines) or source
    if is_json(lines) and "subscriber" not in source.batch(first_lines).cut.columns:
        _refuse_a_switchs_file(lines, dialect)
    return source


def kind_of(lines: Sequence[str], dialect: Dialect) -> Kind:
    """Labels have a verdict and no duration."""
    lines = _first_lines(lines)
    label = dialect.label_paths.get("label", "label")
    start, duration, end = (dialect.call_paths.get(field, field) for field in ("start", "duration", "end"))
    names = names_in(label, start, duration, end)
    if is_json(lines):
        found: Iterable[str] = Objects(names, names, dialect).cut(lines).columns
    else:
        found = tables.find_header(lines, names).places(names, names)
    has_length = _has_all([duration], found) or _has_all([start, end], found)
    return "labels" if label in found and not has_length else "calls"


def fitting_format(lines: Sequence[str], dialect: Dialect) -> str | None:
    for name in dialect.known_formats:
        with suppress(UserError):
            if _switch_source(lines, replace(dialect, format=name, fields={})):
                return name
    return None


def guess_map(lines: Sequence[str], dialect: Dialect) -> dict[str, str]:
    """The fields that seem to have other names than ours, for `inspect` to show. No other command reads by a guess."""
    if is_json(lines):
        names = [_ENVELOPE.sub("", path) for record in objects_in(lines[:10], dialect) for path in _paths_in(record)]
    else:
        names = tables.find_header(lines, " ".join(USUAL_NAMES.values()).split()).names
    unused = {bare_name(name): name for name in reversed(names)}
    has_date_and_time = {"date", "time"} <= unused.keys()
    guesses: dict[str, str] = {}
    for field, usual in USUAL_NAMES.items():
        is_needless = field == "from" and "subscriber" in guesses and not unused.keys() & {"direction", "calldirection"}
        if not is_needless and (found := next((name for name in usual.split() if name in unused), None)):
            guesses[field] = unused.pop(found)
            if found == "date" and has_date_and_time:
                guesses[field] += f"+{unused['time']}"
    if "answer" in guesses:
        guesses["start"] = "|".join(filter(None, [guesses.pop("answer"), guesses.get("start")]))
    if "duration" in guesses and "start" in guesses:
        guesses.pop("end", None)
    if not guesses.keys() >= {"direction", "from", "to"}:  # only then can it matter who called
        for ours, side in ("subscriber", "from"), ("peer", "to"):
            if name := guesses.pop(side, None):
                guesses.setdefault(ours, name)
    spelled: Callable[[str], str] = str if is_json(lines) else plain_name
    return {ours: name for ours, name in guesses.items() if ours in ("from", "to") or spelled(name) != spelled(ours)}


def bare_name(name: str) -> str:
    """Without its unit or its zone."""
    return plain_name(re.sub(r"[ _(\[]+(UTC|GMT)\b.*", "", split_unit(name)[0], flags=re.I))


def is_json(lines: Sequence[str]) -> bool:
    return any(re.match(r'\s*\{\s*"', line) for line in _filled(lines)[:3])


def _paths_in(record: Mapping[str, Any], depth: int = 3) -> Iterable[str]:
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            yield from (f"{key}.{path}" for path in _paths_in(value, depth - 1))
        else:
            yield key


def _filled(lines: Sequence[str]) -> list[str]:
    return list(islice(filter(str.strip, lines), tables.HEADER_WITHIN_LINES))


def _first_lines(lines: Sequence[str]) -> list[str]:
    filled = _filled(lines)
    if not filled:
        raise Empty("the file is empty")
    return filled


def _source_in_given_format(lines: Sequence[str], dialect: Dialect) -> Source:
    variants = [name for name, switch in dialect.known_formats.items() if switch.like == dialect.format]
    for name in *variants, dialect.format:
        if source := _switch_source(lines, replace(dialect, format=name)):
            _check_columns(source, lines)
            return source
    _refuse_sql(lines)
    if is_json(lines) and not objects_in(_filled(lines), dialect):
        try:
            read_object(_filled(lines)[0], dialect)
        except Fault as fault:
            raise UserError(f"the JSON is damaged or cut short: {fault}") from None
    fitting = fitting_format(lines, dialect)
    advice = f"try --format {fitting}" if fitting else f"{_lacks(lines, dialect)}check --format, or leave it out"
    raise Unfit(f"this is not what {dialect.format} writes: {advice}")


def _lacks(lines: Sequence[str], dialect: Dialect) -> str:
    """Names the one column that keeps a table from fitting its format."""
    switch = dialect.switch
    assert switch
    header = tables.find_header(lines, switch.columns)
    present = [name for name in switch.columns if header.places_of(name)]
    needed = dict.fromkeys([*switch.shape, switch.dial_time, switch.dialled])
    lacking = [choice for choice in needed if not _has_all([choice], present)]
    return f"it has no column {lacking[0].replace('|', ' or ')}; " if len(lacking) == 1 else ""


def _refuse_a_switchs_file(lines: Sequence[str], dialect: Dialect) -> None:
    if fitting := fitting_format(lines, dialect):
        raise Unfit(f"this looks like what {fitting} writes: try --format {fitting}") from None


def _switch_source(lines: Sequence[str], dialect: Dialect) -> Source | None:
    """A reader in the dialect's format, if some of the first records fit that."""
    switch = dialect.switch
    assert switch
    filled = _filled(lines)
    own = dialect.known_formats[str(dialect.format)]
    if is_json(lines):
        columns = (objects := call_objects(dialect)).cut(filled).columns
        needed = [*switch.shape] if own.shape else [switch.dial_time, switch.dialled]
        fits = _has_all(needed, columns) and passing(switch.shape, columns, len(filled)).any()
        return Source(objects, dialect) if fits else None
    header = tables.find_header(lines, switch.columns)
    present = {name for name in (*switch.columns, *own.columns) if header.places_of(name)}
    if _has_all([*switch.shape, own.dialled, *[switch.dial_time] * (not own.shape)], present):
        return Source(HeadedRows(header, header.places(switch.columns), dialect), dialect, header.row + 1)
    for separator in tables.SEPARATORS if switch.layouts else "":
        rows = Headerless(separator, switch, dialect)
        if any(rows.layout_of(tables.cells_if_any(line, separator)) for line in filled):
            return Source(rows, dialect, next((i for i, line in enumerate(lines) if _TIME_IN_ROW.search(line)), 0))
    return None


def _has_all(choices: Iterable[str], present: Iterable[str]) -> bool:
    names = set(present)
    return all(
        choice in names or any(one in names or names.issuperset(one.split("+")) for one in choice.split("|"))
        for choice in choices
    )


def _check_columns(source: Source, lines: Sequence[str]) -> None:
    """Refuse a switch's file that lacks a mapped column, or one that no call can do without."""
    dialect = source.dialect
    cutter = source.cutter
    if isinstance(cutter, Objects):
        return _check_json_map(cutter, lines, dialect.fields, dialect)
    if isinstance(cutter, HeadedRows):
        present, shown = list(cutter.places), cutter.header.names
    else:
        layouts = (cutter.layout_of(tables.cells_if_any(line, cutter.separator)) for line in _filled(lines))
        present = shown = next(filter(None, layouts)).names
    switch = dialect.switch
    assert switch
    needed = [*dialect.fields.values(), *[switch.caller] * (not dialect.trunks and not switch.line)]
    if switch.talk_seconds and not (switch.closes_if or _has_all([switch.end_time], present)):
        needed.append(switch.talk_seconds)
    for choice in needed:
        if not _has_all([choice], present):
            raise UserError(f"this {dialect.format} file has no column {choice!r}: it has {_listed(shown, 30)}")
    for end in (switch.origin, switch.target) if dialect.trunks and not switch.inbound else ():
        if end and not set(names_in(*end)) & set(present):
            raise UserError(f"trunks need the column {end[0]!r}, which this file lacks: export it too")


def _under_its_format(plain: Source, lines: Sequence[str]) -> Source | None:
    """A switch's table that the user mapped by hand, where that alone would leave its legs apart."""
    dialect = plain.dialect
    present = plain.cutter.places if isinstance(plain.cutter, HeadedRows) else plain.batch(_filled(lines)).cut.columns
    fields = {
        ours: _ENVELOPE.sub("", theirs)
        for ours, theirs in dialect.call_paths.items()
        if theirs in present and ours not in ("event", "status", "end")
    }
    for name, switch in dialect.known_formats.items():
        if switch.applies_to_maps and fields.keys() >= {"subscriber", "start", "duration"}:
            source = _switch_source(lines, replace(dialect, format=name, fields=fields))
            if source and not isinstance(source.cutter, Headerless):
                return source
    return None


def _plain_source(lines: Sequence[str], kind: Kind, dialect: Dialect) -> Source:
    mapped = dialect.fields if kind == "calls" else dialect.label_fields
    paths = dialect.call_paths if kind == "calls" else dialect.label_paths
    if is_json(lines):
        objects = call_objects(dialect) if kind == "calls" else Objects(list(paths.values()), paths.values(), dialect)
        _check_json_map(objects, lines, mapped, dialect)
        return Source(objects, dialect)
    header = tables.find_header(lines, names_in(*paths.values()))
    if mapped and all(map(_POSITIONS.fullmatch, mapped.values())) and not _is_numbered(header, mapped.values()):
        return _table_by_position(lines, kind, dialect)

    for field in ("start", "duration", "end") if kind == "calls" else ():
        titles = [name for name in header.names[:1000] if bare_name(name[:100]) == field]
        if field not in mapped and not header.places_of(field) and len(titles) == 1:
            dialect = replace(dialect, fields={**dialect.fields, field: titles[0]})
            paths = dialect.call_paths

    # Two columns of one of these names are no reason to refuse a file: neither is read.
    dispensable = names_in(*(paths.get(name, "") for name in {*DISPENSABLE_FIELDS, "end", "kind"} - mapped.keys()))
    places = header.places(names_in(*paths.values()), dispensable)
    found = [ours for ours, theirs in paths.items() if _has_all([theirs], places)]
    if missing := [*_lacking(found, kind), *(ours for ours in mapped if ours not in found)]:
        _refuse_sql(lines)
        if _lacks_header(lines):
            example = ",".join(f"{ours}={i}" for i, ours in enumerate(_lacking([], kind), 1))
            raise Unfit(f"this has no header: give each field's column by position, as in --map {example}")
        raise Unfit(
            f"no column {' or '.join(repr(paths.get(ours, ours)) for ours in dict.fromkeys(missing))}: "
            f"line {header.row + 1} has {_listed(header.names)}; name yours with --map {missing[0]}=COLUMN"
        )
    return Source(HeadedRows(header, places, dialect, may_stop_early=kind == "labels"), dialect, header.row + 1)


def _lacking(fields: Iterable[str], kind: Kind) -> list[str]:
    """The required fields that are not among these, nor follow from them."""
    given = set(fields)
    if "from" in given:
        given.add("subscriber")
    if "end" in given and given & {"start", "duration"}:
        given |= {"start", "duration"}
    required = ("subscriber", "start", "duration") if kind == "calls" else ("subscriber", "label")
    return [field for field in required if field not in given]


def _is_numbered(header: Header, names: Iterable[str]) -> bool:
    """Whether a header really has these numbers as names, as when a data frame numbered its columns."""
    cells = list(filter(None, header.names))
    if not all(name in cells for name in names):
        return False
    return cells in ([str(i) for i in range(first, first + len(cells))] for first in (0, 1))


def _table_by_position(lines: Sequence[str], kind: Kind, dialect: Dialect) -> Source:
    mapped = dialect.fields if kind == "calls" else dialect.label_fields
    if missing := _lacking(mapped, kind):
        raise Unfit(f"a map by position must also give the column of {' and '.join(missing)}")
    separator = tables.likeliest_separator(lines)
    rows = [tables.cells_if_any(line, separator) for line in lines[: tables.HEADER_WITHIN_LINES]]
    places = {name: int(name) - 1 for name in names_in(*mapped.values()) if name.isdigit()}
    widths = [len(row) for row in reversed(rows) if row]
    if (last := max(places.values())) >= max(widths, default=0):
        raise Unfit(f"there is no column {last + 1}: the rows have {mode(widths or [0])} cells")
    width = mode(width for width in widths if width > last)
    place = {ours: int(re.split("[+|]", theirs)[0]) - 1 for ours, theirs in mapped.items()}
    # Titles and a header may stand above the calls. Unlike a call, they have no time in the column of the start.
    titles = 0
    if kind == "calls":
        times = [places[name] for name in re.split("[+|]", mapped.get("start") or mapped["end"])]
        starts = ("".join(row[time] for time in times) if len(row) == width else "" for row in rows)
        titles = next((i for i, start in enumerate(starts) if re.search(r"^\W*\d|\d{4}", start)), 0)
    names = [f"column {i + 1}" for i in range(width)]
    if titles and len(rows[titles - 1]) == width:
        names = [title or name for title, name in zip(rows[titles - 1], names, strict=True)]
        title = {ours: names[place[ours]] if ours in place else "" for ours in ("start", "duration", "cost")}
        _, unit = split_unit(title["duration"])
        dialect = replace(
            dialect,
            duration_unit=dialect.duration_unit or (unit if unit != "s" else None),
            cost_unit=dialect.cost_unit or ("cents" if names_cents(title["cost"]) else None),
            log_timezone=dialect.log_timezone or zone_in_title(title["start"]),
        )
    return Source(HeadedRows(Header(titles - 1, separator, names), places, dialect, kind == "labels"), dialect, titles)


def _check_json_map(objects: Objects, lines: Sequence[str], mapped: Mapping[str, str], dialect: Dialect) -> None:
    if mapped and (first := objects_in(_filled(lines), dialect)):
        present = objects.cut(lines).columns
        for ours, theirs in mapped.items():
            if not _has_all([theirs], present):
                raise Unfit(f"no field {theirs!r} to read {ours} from: the first record has {_listed(list(first[0]))}")


def _lacks_header(lines: Sequence[str]) -> bool:
    """Whether the first row of full width has a time in it."""
    return not is_json(lines) and any(map(_TIME_IN_CELL.search, tables.find_header(lines, []).names))


def _refuse_sql(lines: Sequence[str]) -> None:
    if any(map(_SQL.match, lines[: tables.HEADER_WITHIN_LINES])):
        raise UserError("this is an SQL dump: export the table as CSV, with a header")


def _listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(quoted, names[:most])) + (", ..." if len(names) > most else "")
