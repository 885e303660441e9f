"""What one record cannot show, but a file's first block can.

A file whose usual way of writing a field would be misread is refused. Where that is only likely, it gets a note.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np
from phonenumbers import PhoneMetadata

from dialwatch.errors import UserError
from dialwatch.records import columns as col
from dialwatch.records import notes, rules
from dialwatch.records.containers import LineBatch
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Fault, quoted
from dialwatch.records.messages import call_objects
from dialwatch.records.rules import Message
from dialwatch.records.sources import USUAL_NAMES, Kind, Source, bare_name
from dialwatch.records.times import day_and_month, is_date_alone, is_placeholder, parse_time
from dialwatch_core.calls import HOUR, IN, OUT, SECOND, Calls
from dialwatch_core.numbers.kinds import INVALID, classify_calls
from dialwatch_core.numbers.spelling import normalise_peers

_SAMPLE_ROWS = 200
_SAMPLE_NUMBERS = 5000
_FEWEST_NUMBERS = 20  # different ones, to suspect a prefix by
_DAY_NUMBER = re.compile(r"4\d{4}([.,]\d+)?")  # 2009 to 2036, as spreadsheets count days
_DATE_AS_NUMBER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4})?")
_THOUSANDS = re.compile(r"[1-9]\d?\.\d{3}")
_THOUSANDS_OF_MS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_FEWEST_DURATIONS = 3  # to doubt their unit by
_PLENTY_OF_DURATIONS = 20  # different ones, to be sure by
_LONGEST_USUAL_MS = 2 * HOUR
_LONGEST_USUAL_WHOLE_MINUTES_MS = HOUR // 4
_SHORTEST_USUAL_MS = SECOND // 10

Cells = Sequence[tuple[int, str]]  # lines, and the text of one field on each


class Misread(UserError):
    """The file's usual way of writing a field would pass for something else."""

    def __init__(self, line: int, cause: str, note: str = "") -> None:
        super().__init__(f"line {line}: {cause}")
        self.note = note  # if the sign is one that a few rows may show by chance
        self.cause = cause


class UnclearDates(UserError):
    """The day or the month may be first."""


class Findings(NamedTuple):
    source: Source
    day_first: bool | None
    has_local_times: bool
    doubts: list[str]  # notes


class Survey:
    def __init__(self, head: LineBatch, source: Source, kind: Kind = "calls") -> None:
        dialect = source.dialect
        self._source = source
        self._kind = kind
        self._lines = head.numbers
        self._batch = batch = source.batch(head.records)
        self._paths = dialect.call_paths if kind == "calls" else dialect.label_paths
        self._switch = dialect.switch if kind == "calls" else None
        if self._switch and self._switch.shape:
            batch.usable &= batch.passing(self._switch.shape)
        self._time_fields = ["at", "known"]
        if kind == "calls":
            self._time_fields = ["start"] if self._cells("start") and self._cells("duration") else ["start", "end"]

    def findings(self, day_first: bool | None = None) -> Findings:
        """`day_first` is what other files have shown. It holds unless this one's own dates show their order."""
        source = self._source
        doubts = self.doubts()
        if notes.LINE_BY_DIRECTION in doubts:
            sides = {"subscriber": "from", "peer": "to"}
            fields = {sides.get(ours, ours): theirs for ours, theirs in source.dialect.fields.items()}
            source = replace(source, dialect=replace(source.dialect, fields=fields))
            doubts[doubts.index(notes.LINE_BY_DIRECTION)] = notes.READ_BY_DIRECTION
        timezone = source.dialect.call_timezone if self._kind == "calls" else source.dialect.timezone
        found_day_first = self._switch.day_first if self._switch else None
        has_local_times = False
        for field in self._time_fields:
            sample = self._times(field)
            if found_day_first is None and 2 * sum(bool(day_and_month(text)) for _, text in sample) > len(sample):
                times = [cell for name in self._time_fields for cell in self._times(name, None)]
                found_day_first = _day_first(times, day_first)
            without_zone = _without_zone(sample, found_day_first)
            if 2 * len(without_zone) > len(sample):
                has_local_times = True
                if timezone is None:
                    raise UserError(without_zone[0])
        return Findings(source, found_day_first, has_local_times, doubts)

    def doubts(self) -> list[str]:
        """All that a followed file gets, since there each time must settle its own zone and order."""
        dialect = self._source.dialect
        if self._kind == "calls" and self._source.cutter.separator == ";":
            _refuse_thousands(self._cells("duration", None), dialect.unit)
        for field in self._time_fields:
            _refuse_odd_times(self._times(field), may_be_dates=self._kind == "labels")
        if self._kind == "labels":
            return []
        sign = "-" if self._switch and self._switch.negative_cost else ""
        peers = self._cells("to" if "to" in self._paths else "peer", _SAMPLE_NUMBERS)
        signs = {
            notes.ROUNDED_PEERS: any(map(rules.ROUNDED_NUMBER.fullmatch, self._texts("peer"))),
            notes.ODD_ACCOUNTS: not all(rules.optional_text(text, dialect) for text in self._texts("account")),
            notes.ODD_CALLER_IDS: not all(rules.optional_text(text, dialect) for text in self._texts("caller_id")),
            notes.ODD_COSTS: any(rules.cost_of(text.lstrip(sign), dialect) < 0 for text in self._texts("cost")),
            notes.LINE_BY_DIRECTION: self._names_the_caller_as_the_line(),
            notes.BARE_NUMBERS: _check_bare_numbers(peers, dialect),
            notes.DIAL_PREFIX: _have_an_unknown_prefix(peers, dialect),
        }
        return [note for note, is_seen in signs.items() if is_seen] + _doubts_of_unit(self._cells("duration"), dialect)

    def _cells(self, field: str, most: int | None = _SAMPLE_ROWS) -> Cells:
        column = self._batch[self._paths.get(field, "")]
        rows = np.flatnonzero(self._batch.usable & col.is_set(column))[:most]
        return list(zip(map(self._lines.__getitem__, rows.tolist()), col.strings(col.take(column, rows)), strict=True))

    def _texts(self, field: str) -> list[str]:
        return [text for _, text in self._cells(field)]

    def _times(self, field: str, most: int | None = _SAMPLE_ROWS) -> Cells:
        return [(line, text) for line, text in self._cells(field, most) if not is_placeholder(text)]

    def _names_the_caller_as_the_line(self) -> bool:
        """Whether the subscriber's column has whoever called, so that outside callers would become lines."""
        fields = self._source.dialect.fields
        if self._switch or not {"subscriber", "peer"} <= fields.keys() or "direction" not in self._paths:
            return False
        batch = self._batch
        directions = batch.directions(self._paths["direction"])
        subscribers, peers = (np.array(col.strings(batch[fields[name]]), object) for name in ("subscriber", "peer"))
        lines = set(subscribers[directions == OUT])
        if not len(incoming := np.flatnonzero(directions == IN)):
            return False
        if np.mean(subscribers[incoming] == peers[incoming]) > 0.5:
            advice = "name the two ends instead of the peer, as in --map from=Caller,to=Called"
            cause = f"in incoming calls the line is its own peer: {advice}"
            raise Misread(self._lines[incoming[0]], cause, notes.LINE_BY_DIRECTION)
        subscriber_is_line, peer_is_line = (
            np.mean([name in lines for name in names[incoming]]) > 0.5 for names in (subscribers, peers)
        )
        is_caller, is_called = (
            not {bare_name(fields[ours]), bare_name(fields[ours].split(".")[0])}.isdisjoint(USUAL_NAMES[side].split())
            for ours, side in (("subscriber", "from"), ("peer", "to"))
        )
        is_on_the_wrong_side = is_called and len(set(subscribers[incoming])) > len(set(peers[incoming]))
        return is_caller and not subscriber_is_line and bool(peer_is_line or is_on_the_wrong_side)


def misreading_of(messages: Sequence[Message], dialect: Dialect) -> str | None:
    """What a topic's latest JSON messages show, for which a file would be refused."""
    records = [text.decode(errors="replace") if isinstance(text, bytes) else text or "" for text in messages]
    try:
        found = Survey(LineBatch(range(len(records)), records), Source(call_objects(dialect), dialect)).doubts()
    except Misread as error:
        return error.cause
    return notes.SENTENCES[notes.LINE_BY_DIRECTION] if notes.LINE_BY_DIRECTION in found else None


def _day_first(times: Cells, otherwise: bool | None) -> bool:
    """One date such as 31/01/2024 settles the order for the file."""
    dates = [(line, text, pair) for line, text in times if (pair := day_and_month(text))]
    orders = {first > 12 for _, _, (first, second) in dates if (first > 12) != (second > 12)}
    if len(orders) == 1:
        return orders.pop()
    line, text, _ = dates[0]
    example = f"line {line}: in dates such as {quoted(text)}"
    if orders:
        raise UserError(f"{example}, some have the day first, some the month: write them as YYYY-MM-DD")
    if otherwise is None:
        raise UnclearDates(f"{example}, the day or the month may be first: write them as YYYY-MM-DD")
    return otherwise


def _without_zone(times: Cells, day_first: bool | None) -> list[str]:
    """A complaint about each time that needs a zone."""
    complaints = []
    for line, text in times:
        try:
            parse_time(text, None, bool(day_first))
        except Fault as fault:
            if fault.reason == "ambiguous_time":
                complaints.append(f"line {line}: {fault}")
    return complaints


def _refuse_odd_times(times: Cells, may_be_dates: bool) -> None:
    """Dates as numbers would pass for epoch times in the 1970s, and calls with a date alone would fall at midnight."""
    for line, first in times[:1]:
        if any(all(pattern.fullmatch(text) for _, text in times) for pattern in (_DAY_NUMBER, _DATE_AS_NUMBER)):
            raise Misread(line, f"times such as {quoted(first)} are dates as numbers: write YYYY-MM-DD hh:mm:ss")
        if not may_be_dates and all(is_date_alone(text) for _, text in times):
            advice = "if the time of day has a column of its own, join the two, as in --map start=Date+Time"
            raise Misread(line, f"starts such as {quoted(first)} are dates alone: {advice}")


def _refuse_thousands(durations: Cells, unit: str) -> None:
    """A point that is always before three digits is suspect in milliseconds, and among whole numbers or commas."""
    pointed = [(line, text) for line, text in durations if "." in text and "," not in text]
    is_fine = unit in ("ms", "cs")
    suspect = is_fine or 2 * len(pointed) <= len(durations) or any("," in text for _, text in durations)
    grouped = _THOUSANDS_OF_MS if is_fine else _THOUSANDS
    if pointed and suspect and all(grouped.fullmatch(text) for _, text in pointed):
        line, text = pointed[0]
        raise Misread(line, f"the point in duration {text} may mark thousands: save it ungrouped")


def _doubts_of_unit(durations: Cells, dialect: Dialect) -> list[str]:
    """Most answered calls last neither hours nor an instant. A few may, as in the extract of a raid."""
    if dialect.format:
        return []
    numbers = (text.replace(",", ".") for _, text in durations if re.fullmatch(r"\d+([.,]\d+)?", text))
    numbers_ms = [float(number) * SECOND for number in numbers if float(number)]
    # A spreadsheet takes 1:03 for an hour and three minutes, and saves it as 01:03:00.
    clocks = [text for _, text in durations if ":" in text and text.strip("0:")]
    doubt = None
    if not dialect.duration_unit and dialect.unit == "s" and len(numbers_ms) >= _FEWEST_DURATIONS:
        usual_ms = median(numbers_ms)
        doubt = notes.MILLISECONDS if usual_ms > _LONGEST_USUAL_MS else notes.DAYS * (usual_ms < _SHORTEST_USUAL_MS)
    elif len(clocks) >= _FEWEST_DURATIONS and all(re.fullmatch(r"\d{1,4}:[0-5]\d:00", text) for text in clocks):
        usual_ms = median(rules.milliseconds(text, "s") or 0 for text in clocks)
        is_long = usual_ms > _LONGEST_USUAL_WHOLE_MINUTES_MS and dialect.duration_unit != "s"
        doubt = notes.MINUTES_AS_HOURS * (dialect.unit == "mm:ss" or is_long)
    if doubt and len({*numbers_ms, *clocks}) >= _PLENTY_OF_DURATIONS:
        raise Misread(durations[0][0], f"{notes.SENTENCES[doubt]}; if they are right, give --duration-unit s")
    return [doubt] if doubt else []


def _check_bare_numbers(peers: Cells, dialect: Dialect) -> bool:
    """Compare the two readings of the numbers that have no `+` and no 0 before them.

    With no region they are not placed in a wrong country, so this only says whether they seem to have a country code.
    """
    bare = {text: line for line, text in reversed(peers) if re.fullmatch(r"[1-9]\d{7,19}", text)}
    texts = list(reversed(bare))
    if not texts or dialect.bare_numbers == "national":
        return False
    national, is_national, is_abroad = _read(texts, replace(dialect, bare_numbers=None))
    international, is_international, _ = _read(texts, replace(dialect, bare_numbers="international"))
    differ = national != international
    is_national &= ~is_abroad & np.char.endswith(national, np.array([text[-7:] for text in texts]))
    if not differ.any():
        return False
    if dialect.bare_numbers:
        wrong = differ & is_national & ~is_international
        if is_national.mean() > 0.9 and wrong.mean() > 0.5:
            i = int(wrong.argmax())
            cause = f"numbers such as {texts[i]} seem to be national, as {national[i]} is"
            raise Misread(bare[texts[i]], f"{cause}: leave out --bare-numbers (bare_numbers)", notes.MISPLACED)
        return False
    # Digits behind an exit code, or with a stray 0 that a reading drops, do not show how numbers are written.
    leads = [text.removesuffix(number[1:]) for text, number in zip(texts, international.tolist(), strict=True)]
    is_international &= np.isin(leads, ["", *dialect.dial_prefixes])
    wrong = differ & is_international
    metadata = PhoneMetadata.metadata_for_region(dialect.region or "")
    # Where people write a 0 before a national number, its absence settles a tie.
    writes_a_prefix = bool(metadata and metadata.national_prefix and metadata.country_code != 1)
    if 2 * wrong.sum() <= differ.sum() or is_international.sum() + writes_a_prefix <= is_national.sum():
        return False
    if not dialect.region:
        return True
    i = int(wrong.argmax())
    cause = f"numbers such as {texts[i]} seem to begin with a country code, and would be read as {national[i]}"
    advice = "give --bare-numbers international (bare_numbers in the settings), or national if that is right"
    raise Misread(bare[texts[i]], f"{cause}: {advice}", notes.MISPLACED)


def _have_an_unknown_prefix(peers: Cells, dialect: Dialect) -> bool:
    """Whether numbers that are too long for their countries would be whole ones, but for digits that all share."""
    texts = list({text: None for _, text in peers if re.fullmatch(r"\d{11,25}", text)})[:_SAMPLE_ROWS]
    if len(texts) < _FEWEST_NUMBERS:
        return False
    sizes = [size for size in range(1, min(map(len, texts)) - 9) if min(texts)[:size] == max(texts)[:size]]
    dialect = replace(dialect, bare_numbers="international")
    if not sizes or _read(texts, dialect)[1].mean() > 0.5:
        return False
    return any(_read([f"+{text[size:]}" for text in texts], dialect)[1].mean() > 0.8 for size in sizes)


def _read(texts: Sequence[str], dialect: Dialect) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each number as it is read, whether that is a valid one, and whether it is abroad."""
    peers = normalise_peers(dialect.plan, col.of(texts))
    kinds, _, abroad = classify_calls(dialect.plan, Calls.of(col.blank(len(texts)), 0, 0, peers))
    spelled = col.strings(peers)
    return np.array(spelled), (kinds != INVALID) & np.char.startswith(spelled, "+"), abroad
