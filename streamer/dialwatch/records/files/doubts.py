"""Signs, in a file's first rows, that what is read may not be what was meant. Each is one of `notes`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import Any

from dialwatch.records import notes
from dialwatch.records.dialect import CALL_FIELDS, Dialect
from dialwatch.records.faults import Fault
from dialwatch.records.files.sources import Source, Table
from dialwatch.records.rules import ROUNDED_NUMBER, check_duration, cost_of, optional_text
from dialwatch.records.tables import cells_if_any
from dialwatch.records.times import parse_time
from dialwatch_core.calls import HOUR, SECOND

_FEWEST_DURATIONS = 3  # to judge their unit by
_LONGEST_USUAL_MS = 2 * HOUR
_LONGEST_USUAL_WHOLE_MINUTES_MS = HOUR // 4
_SHORTEST_USUAL_MS = SECOND // 10
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00")
_UTC_IN_TITLE = re.compile(r"(?<![a-z])(utc|gmt)(?![a-z])(?! ?[+-])", re.I)
_STATUS_COLUMN = re.compile("disposition|status|result|outcome", re.I)
_UNANSWERED = re.compile("no[ _-]?answer|unanswered|not answered|busy|failed|missed|cancell?ed|congestion", re.I)


def doubts_about(records: Sequence[str], source: Source) -> list[str]:
    dialect = source.dialect
    rows: dict[str, Sequence[Any]] = {}
    for record in records:
        with suppress(Fault):
            if values := source.values(record):
                rows[record] = values

    def texts(field: str) -> list[str]:
        place = CALL_FIELDS.index(field)
        found = (str(values[place]).strip() for values in rows.values() if values[place] is not None)
        return list(filter(None, found))

    signs = {
        notes.UNANSWERED_TALK: _has_unanswered_talk(rows, source),
        notes.ROUNDED_PEERS: any(map(ROUNDED_NUMBER.fullmatch, texts("peer"))),
        notes.ODD_ACCOUNTS: not all(optional_text(text, dialect) for text in texts("account")),
        notes.ODD_CALLER_IDS: not all(optional_text(text, dialect) for text in texts("caller_id")),
        notes.ODD_COSTS: any(_is_odd_cost(text, dialect) for text in texts("cost")),
        notes.UTC_TITLE: bool(_UTC_IN_TITLE.search(_title("start", source))) and _are_shifted(texts("start"), dialect),
    }
    return [note for note, is_seen in signs.items() if is_seen] + _doubts_of_unit(texts("duration"), dialect)


def _title(field: str, source: Source) -> str:
    return source.title(field) if isinstance(source, Table) else source.dialect.fields.get(field, "")


def _is_odd_cost(text: str, dialect: Dialect) -> bool:
    is_written_negative = dialect.switch and dialect.switch.negative_cost
    return cost_of(text.lstrip("-") if is_written_negative else text) < 0


def _are_shifted(times: Sequence[str], dialect: Dialect) -> bool:
    """Whether `timezone` moves times away from UTC, where the user has not said that the log is in another zone."""
    for text in () if dialect.log_timezone else times:
        with suppress(Fault):
            if parse_time(text, dialect.timezone, True) != parse_time(text, "UTC", True):
                return True
    return False


def _doubts_of_unit(durations: Sequence[str], dialect: Dialect) -> list[str]:
    """Most answered calls last neither hours nor an instant."""
    if dialect.format:
        return []
    is_undeclared = not dialect.duration_unit and dialect.unit == "s"
    numbers = (text.replace(",", ".") for text in durations if re.fullmatch(r"\d+([.,]\d+)?", text))
    numbers_ms = [float(number) * SECOND for number in numbers if float(number)]
    if is_undeclared and len(numbers_ms) >= _FEWEST_DURATIONS:
        if median(numbers_ms) > _LONGEST_USUAL_MS:
            return [notes.MILLISECONDS]
        if median(numbers_ms) < _SHORTEST_USUAL_MS:
            return [notes.DAYS]

    # A spreadsheet takes 1:03 for an hour and three minutes, and saves it as 01:03:00.
    clocks = [text for text in durations if ":" in text and text.strip("0:")]
    if len(clocks) >= _FEWEST_DURATIONS and all(map(_WHOLE_MINUTES.fullmatch, clocks)):
        minutes = [int(text.split(":")[0]) * 60 + int(text.split(":")[1]) for text in clocks]
        if dialect.unit == "mm:ss" or median(minutes) * 60 * SECOND > _LONGEST_USUAL_WHOLE_MINUTES_MS:
            return [notes.MINUTES_AS_HOURS]
    return []


def _has_unanswered_talk(rows: dict[str, Sequence[Any]], source: Source) -> bool:
    """Whether a plain table has a status column, by which some of its durations are time spent ringing."""
    if not isinstance(source, Table):
        return False
    statuses = [place for place, name in enumerate(source.header.names) if _STATUS_COLUMN.search(name)]
    for record, values in rows.items() if statuses else ():
        with suppress(Fault):
            cells = cells_if_any(record, source.separator)
            is_unanswered = any(_UNANSWERED.fullmatch(cells[place].strip()) for place in statuses)
            if is_unanswered and check_duration(values[CALL_FIELDS.index("duration")], source.dialect):
                return True
    return False
