"""A batch of records as fields. The first fault that is found in a record rejects it, and no other.

A batch may be of one call, so what each costs matters: `np.count_nonzero` takes a quarter of the time of `any`.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records import rules, scanners
from dialwatch.records.columns import Column
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Fault, Reject
from dialwatch.records.formats import Test
from dialwatch.records.objects import Cut
from dialwatch.records.scanners import UNREAD
from dialwatch.records.times import format_time
from dialwatch_core.calls import SECOND, UNRATED
from dialwatch_core.numbers.spelling import without_point_zero

ABSENT = -2  # in place of a time or a duration


def column_of(choice: str, columns: Mapping[str, Column], blank: Column) -> Column:
    """`a|b` is the first of the two that has a value. `a+b` joins a date and a time, if both are there."""
    if "|" not in choice and "+" not in choice:
        return columns.get(choice, blank)
    found = [columns[choice]] if choice in columns else []
    if "|" in choice:
        found += [column_of(one, columns, blank) for one in choice.split("|")]
    elif all(name in columns for name in choice.split("+")):
        parts = [columns[name] for name in choice.split("+")]
        found.append(col.where(np.logical_and.reduce(list(map(col.is_set, parts))), col.joined(parts, " ")))
    return col.first_set(*found) if found else blank


def passing(test: Test, columns: Mapping[str, Column], rows: int) -> np.ndarray:
    flags = np.ones(rows, bool)
    for choice, pattern in test.items():
        if flags.any():
            flags &= col.fits(col.where(flags, column_of(choice, columns, col.blank(rows))), pattern)
    return flags


class RecordBatch:
    """Methods take a choice of columns, as a map or a format writes it. `needed` are the rows that a fault rejects."""

    def __init__(self, cut: Cut, dialect: Dialect, day_first: bool | None = None) -> None:
        self.cut = cut
        self.dialect = dialect
        self.rows = len(cut.records)
        self.usable = np.ones(self.rows, bool)
        self.rejects = [Reject(i, fault.reason, fault.detail) for i, fault in cut.left_out.items() if fault]
        if cut.left_out:
            self.usable[list(cut.left_out)] = False
        self._day_first = day_first
        self._blank = col.blank(self.rows)

    def __getitem__(self, choice: str) -> Column:
        return column_of(choice, self.cut.columns, self._blank)

    def field(self, name: str) -> Column:
        """One of a plain call's, wherever the map puts it."""
        return column_of(self.dialect.call_paths.get(name, ""), self.cut.columns, self._blank)

    def passing(self, test: Test) -> np.ndarray:
        """No row passes an empty test."""
        return passing(test, self.cut.columns, self.rows) if test else np.zeros(self.rows, bool)

    def passing_any(self, tests: list[Test]) -> np.ndarray:
        return np.logical_or.reduce(list(map(self.passing, tests)), dtype=bool) | np.zeros(self.rows, bool)

    def reject(self, flags: np.ndarray, fault: Fault | Callable[[int], Fault]) -> None:
        if np.count_nonzero(flags):
            for i in np.flatnonzero(flags & self.usable).tolist():
                self._reject(i, fault(i) if callable(fault) else fault)

    def require(self, field: str, lacking: np.ndarray) -> None:
        if np.count_nonzero(lacking):
            self.reject(lacking, rules.missing(field, self.dialect.call_paths.get(field, field)))

    def refuse_the_future(self, ends_ms: np.ndarray, received_ms: np.ndarray) -> None:
        """`received_ms` is when each record was written, or 0 or less if that is unknown."""

        def fault(i: int) -> Fault:
            ending = f"the call ends at {format_time(ends_ms[i])}"
            return Fault("in_the_future", f"{ending}, after its record of {format_time(received_ms[i])}")

        self.reject((received_ms > 0) & (ends_ms - self.dialect.max_ahead_seconds * SECOND > received_ms), fault)

    def times(self, field: str, choice: str, needed: np.ndarray) -> np.ndarray:
        """Epoch milliseconds, or ABSENT. A placeholder gives way to the next of the choices."""
        first, _, others = choice.partition("|")
        column = col.first_set(self.cut.columns[choice], self[first]) if choice in self.cut.columns else self[first]
        if col.is_blank(column):
            times = np.full(self.rows, ABSENT)
        else:
            zone = self.dialect.call_timezone
            rule = partial(rules.check_time, field, timezone=zone, day_first=self._day_first)
            times = self._parsed(scanners.read_times(column, zone), column, needed, rule)
            is_datetime = first.endswith("calldate") or first.startswith(("after.", "payload.after."))
            is_datetime |= bool(self.dialect.switch and self.dialect.switch.in_database)
            if zone and (is_datetime or self.cut.from_debezium):
                self._move_wall_clocks(times, column, is_datetime, zone)
        if others and (lacking := times == ABSENT).any():
            return np.where(lacking, self.times(field, others, needed & lacking), times)
        return times

    def durations(self, choice: str, needed: np.ndarray) -> np.ndarray:
        """Milliseconds, or ABSENT."""
        column = self[choice]
        dialect = self.dialect
        lengths = np.full(self.rows, UNREAD) if dialect.unit == "h" else scanners.read_decimals(column, 3)
        if dialect.unit != "s":
            lengths = np.where(lengths == UNREAD, UNREAD, rules.in_milliseconds(lengths, dialect.unit))
        if np.count_nonzero(lengths == UNREAD):
            lengths = np.maximum(lengths, scanners.read_clocks(column))
        lengths[lengths > dialect.max_duration_seconds * SECOND] = UNREAD
        if codes := dialect.unanswered_codes:
            lengths[scanners.find_words(column, [*codes, *(f"{code}.0" for code in codes)]) != UNREAD] = 0
        return self._parsed(lengths, column, needed, partial(rules.check_duration, dialect=dialect))

    def talk_until(self, starts_ms: np.ndarray, ends_ms: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """The durations between two times, or ABSENT."""
        is_known = (starts_ms != ABSENT) & (ends_ms != ABSENT)
        lengths = ends_ms - starts_ms
        if (zone := self.dialect.call_timezone) and (is_before := is_known & needed & (lengths < 0)).any():
            lengths[is_before] += scanners.repeats(ends_ms[is_before], zone)  # the clocks went back meanwhile
        most = self.dialect.max_duration_seconds
        self.reject(needed & is_known & (lengths < 0), Fault("negative_duration", "the end is before the start"))
        too_long = Fault("duration_too_long", f"the end is over {most} s after the start")
        self.reject(needed & is_known & (lengths > most * SECOND), too_long)
        return np.where(is_known, lengths, ABSENT)

    def only_rang(self, status: str, lengths_ms: np.ndarray) -> np.ndarray:
        """Whether a status such as `missed` shows a duration to be time spent ringing."""
        if col.is_blank(column := self[status]):
            return np.zeros(self.rows, bool)
        is_unanswered = scanners.find_words(column, rules.UNANSWERED) != UNREAD
        return is_unanswered & (lengths_ms <= rules.LONGEST_RINGING_MS)

    def directions(self, choice: str) -> np.ndarray:
        column = self[choice]
        words = rules.direction_words(self.dialect)
        read = np.array([*words.values(), UNREAD])[scanners.find_words(column, list(words))]  # -1 takes the last
        return self._parsed(read, column, self.usable, partial(rules.check_direction, dialect=self.dialect))

    def costs(self, column: Column) -> np.ndarray:
        millionths = scanners.read_decimals(column, 6)
        is_read = (millionths != UNREAD) & (millionths < rules.MOST_MONEY * rules.MILLIONTHS)
        costs = np.where(is_read, millionths / rules.MILLIONTHS, UNRATED)
        if len(odd := np.flatnonzero(~is_read & col.is_set(column))):
            rule = cache(partial(rules.cost_of, dialect=self.dialect))
            costs[odd] = list(map(rule, col.strings(col.take(column, odd))))
        return costs

    def check_subscribers(self, column: Column) -> None:
        for i, fault in unfit_subscribers(column, self.dialect).items():
            if self.usable[i]:
                self._reject(i, fault)

    def check_text(self, field: str, column: Column) -> None:
        if ord(rules.NOT_TEXT) in column.data.tobytes():
            marks = np.flatnonzero(column.data == ord(rules.NOT_TEXT))
            is_marked = col.is_set(column) & np.isin(column.offsets[:-1], marks)
            self.reject(is_marked, Fault("unreadable_field", f"{field} is neither text nor a number"))

    def optional(self, column: Column) -> Column:
        """With the texts left out that no subscriber could be."""
        if col.is_blank(column):
            return column
        odd = list(unfit_subscribers(column, self.dialect))
        return without_point_zero(col.put(column, odd, col.blank(len(odd))))

    def _parsed(
        self, read: np.ndarray, column: Column, needed: np.ndarray, rule: Callable[[str], int | None]
    ) -> np.ndarray:
        """What a scanner read, with the parser's reading of each other value."""
        is_unread = read == UNREAD
        if np.count_nonzero(is_unread):
            read[is_unread] = ABSENT
            odd = np.flatnonzero(is_unread & col.is_set(column) & self.usable)
            cached = cache(rule)
            for i, text in zip(odd.tolist(), col.strings(col.take(column, odd)), strict=True):
                try:
                    read[i] = ABSENT if (value := cached(text)) is None else value
                except Fault as fault:
                    if needed[i]:
                        self._reject(i, fault)
        return read

    def _move_wall_clocks(self, times: np.ndarray, column: Column, in_every_row: bool, zone: str) -> None:
        """Debezium sends a DATETIME as the milliseconds or microseconds that its local time would be in UTC."""
        is_local = np.full(self.rows, in_every_row)
        is_local[list(self.cut.from_debezium)] = True
        is_local &= np.isin(scanners.digit_counts(column), (13, 16, 19)) & (times != ABSENT)
        moved = scanners.in_utc(times[is_local], zone)
        times[is_local] = np.where(moved == UNREAD, times[is_local], moved)

    def _reject(self, i: int, fault: Fault) -> None:
        self.rejects.append(Reject(i, fault.reason, fault.detail))
        self.usable[i] = False


def unfit_subscribers(column: Column, dialect: Dialect) -> dict[int, Fault]:
    faults = {}
    for i in (~scanners.are_names(column, int(dialect.max_subscriber_chars))).nonzero()[0].tolist():
        try:
            rules.check_subscriber(col.text_at(column, i), dialect)
        except Fault as fault:
            faults[i] = fault
    return faults
