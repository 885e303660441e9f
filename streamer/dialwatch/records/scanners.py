"""Kernels that read the commonest spellings in a column.

Nothing here rejects a value. A kernel marks any other spelling as UNREAD, and that text then goes alone to its parser.
So a few odd records do not slow their batch, and the result is the same either way.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dialwatch.records.columns import Column, count
from dialwatch.records.times import FIRST_IN_MILLISECONDS, LATEST, hour_offset, repeats_after
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND, Texts, hash_bytes
from dialwatch_core.jit import inline, no_alloc, wide

UNREAD = -1

_DAYS_BEFORE_MONTH = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_MONTHS = np.frombuffer(b"JanFebMarAprMayJunJulAugSepOctNovDec", np.uint8)
_WEEKDAYS = np.frombuffer(b"MonTueWedThuFriSatSun", np.uint8)
_RFC_2822_BYTES = len("Wed, 31 Jan 2024 12:00:00 +0000")
_QUARTER_HOUR = 15 * MINUTE  # clocks change on a quarter of an hour
_as_texts = lru_cache(maxsize=64)(Texts.of)


def scanner(dtype: type) -> Callable[[Callable[..., None]], Callable[..., np.ndarray]]:
    """Makes a function of a column from a kernel that takes its data and offsets, and fills its last argument."""

    def wrap(function: Callable[..., None]) -> Callable[..., np.ndarray]:
        compiled = no_alloc(function)

        def scan(column: Column, *arguments: Any) -> np.ndarray:
            found: np.ndarray = np.empty(len(column.offsets) - 1, dtype)
            compiled(*column, *arguments, found)
            return found

        return scan

    return wrap


def read_times(column: Column, timezone: str | None) -> np.ndarray:
    """Epoch milliseconds of epoch numbers, ISO 8601 and RFC 2822. The first day of 1970 may be a placeholder."""
    times = np.empty(count(column), np.int64)
    is_local = np.empty(len(times), np.bool_)
    _read_times(*column, times, is_local)
    if np.count_nonzero(is_local):
        times[is_local] = in_utc(times[is_local], timezone) if timezone else UNREAD
    return times


def in_utc(local: np.ndarray, timezone: str) -> np.ndarray:
    """Of a wall clock's milliseconds. They are left unread where the offset changes within the hour."""
    hours, which = np.unique(local // HOUR, return_inverse=True)
    utc = local - np.array([hour_offset(timezone, hour) for hour in hours.tolist()], np.float64)[which]
    return np.where((utc >= 0) & (utc < LATEST), utc, UNREAD)


def repeats(times: np.ndarray, timezone: str) -> np.ndarray:
    """times.repeats_after, for each of these."""
    quarters, which = np.unique(times // _QUARTER_HOUR, return_inverse=True)
    delays = [repeats_after(timezone, quarter * _QUARTER_HOUR) for quarter in quarters.tolist()]
    return np.array(delays, np.int64)[which]


def find_words(column: Column, words: Sequence[str]) -> np.ndarray:
    """Which of the lower-case words each text is, in any case of ASCII."""
    return _find_words(column, *_as_texts(tuple(words)))


@scanner(np.int64)
def read_decimals(data: np.ndarray, offsets: np.ndarray, places: int, numbers: np.ndarray) -> None:
    """Numbers such as 12.5, times ten to the power of `places`, rounded half up."""
    scale = 10**places
    for i in range(len(numbers)):
        numbers[i] = _decimal(data, offsets[i], offsets[i + 1], places, scale)


@scanner(np.int64)
def read_clocks(data: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> None:
    """The milliseconds of hh:mm:ss."""
    for i in range(len(lengths)):
        lengths[i] = _clock(data, offsets[i]) if offsets[i + 1] - offsets[i] == len("hh:mm:ss") else UNREAD


@scanner(np.uint16)
def read_sip_codes(data: np.ndarray, offsets: np.ndarray, codes: np.ndarray) -> None:
    """The first word of three digits, as in `486`, `486.0`, `sip:486` and `SIP/2.0 486 Busy Here`; or 0."""
    for i in range(len(codes)):
        codes[i] = 0
        for at in range(offsets[i], offsets[i + 1] - 2):
            begins_a_word = at == offsets[i] or data[at - 1] == ord(" ") or data[at - 1] == ord(":")
            if begins_a_word and _end_of_digits(data, at, offsets[i + 1]) == at + 3:
                codes[i] = _whole_number(data, at, at + 3)
                break


@scanner(np.bool_)
def are_names(data: np.ndarray, offsets: np.ndarray, longest: int, fit: np.ndarray) -> None:
    """Whether each text is empty, or plainly fit to be a subscriber or an account."""
    for i in range(len(fit)):
        plain = offsets[i + 1] - offsets[i] <= longest
        before = 0
        for at in range(offsets[i], offsets[i + 1]):
            byte = wide(data[np.uint64(at)])
            is_exponent = byte == ord("+") and (before | 32) == ord("e")  # 4.4E+11 is a spreadsheet's rounding
            if byte < 32 or byte == 127 or byte == 0xEF or is_exponent:  # U+FFFD begins with 0xEF
                plain = False
            before = byte
        fit[i] = plain


@scanner(np.int64)
def digit_counts(data: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> None:
    """The digits in each number. Text that is not digits after an optional `+` has 0."""
    for i in range(len(counts)):
        stop = offsets[i + 1]
        first = offsets[i] + (offsets[i] < stop and data[offsets[i]] == ord("+"))
        counts[i] = stop - first if _end_of_digits(data, first, stop) == stop else 0


@scanner(np.uint64)
def hashes(data: np.ndarray, offsets: np.ndarray, hashed: np.ndarray) -> None:
    """A hash of each text up to any semicolon, after which Asterisk numbers the two halves of a Local channel."""
    for i in range(len(hashed)):
        stop = offsets[i + 1]
        if stop - offsets[i] > 2 and data[stop - 2] == ord(";"):
            stop -= 2
        hashed[i] = hash_bytes(data, offsets[i], stop)


@scanner(np.bool_)
def untrimmed(data: np.ndarray, offsets: np.ndarray, flags: np.ndarray) -> None:
    """Whether each text may have a space at an end."""
    for i in range(len(flags)):
        last = offsets[i + 1] - 1
        while last > offsets[i] and data[last] >> 6 == 2:  # back to the character's first byte
            last -= 1
        flags[i] = last >= offsets[i] and (_may_be_space(data, offsets[i]) or _may_be_space(data, last))


@scanner(np.int64)
def _find_words(data: np.ndarray, offsets: np.ndarray, words: np.ndarray, ends: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(found)):
        size = offsets[i + 1] - offsets[i]
        found[i] = UNREAD
        for word in range(len(ends) - 1):
            if ends[word + 1] - ends[word] == size and _spells(data, offsets[i], words, ends[word], size):
                found[i] = word
                break


@no_alloc
def _read_times(data: np.ndarray, offsets: np.ndarray, times: np.ndarray, is_local: np.ndarray) -> None:
    for i in range(len(times)):
        first = offsets[i]
        stop = offsets[i + 1]
        local = False
        if stop - first == _RFC_2822_BYTES and data[first + 3] == ord(","):
            ms = _rfc_2822(data, first)
        elif 16 <= stop - first <= 40 and (data[first + 4] == ord("-") or data[first + 4] == ord("/")):
            ms, local = _iso_8601(data, first, stop)
        elif stop - first == 16 and data[first] != ord("0") and _end_of_digits(data, first, stop) == stop:
            ms = _whole_number(data, first, stop - 3)  # microseconds
        else:
            ms = _decimal(data, first, stop, 3, 1000)
            if ms >= FIRST_IN_MILLISECONDS * 1000:
                ms //= 1000
        is_read = DAY <= ms < LATEST
        times[i] = ms if is_read else UNREAD
        is_local[i] = is_read and local


@inline
def _whole_number(data: np.ndarray, first: int, stop: int) -> int:
    value = 0
    for at in range(first, stop):
        digit = wide(data[np.uint64(at)]) - ord("0")
        if not 0 <= digit <= 9:
            return UNREAD
        value = value * 10 + digit
    return value


@inline
def _end_of_digits(data: np.ndarray, first: int, stop: int) -> int:
    at = first
    while at < stop and ord("0") <= data[np.uint64(at)] <= ord("9"):
        at += 1
    return at


@inline
def _fraction(data: np.ndarray, first: int, stop: int, places: int) -> int:
    """The digits after a point as a whole number, cut or filled with zeros to that many places."""
    value = 0
    for at in range(first, first + places):
        value = value * 10 + (wide(data[at]) - ord("0") if at < stop else 0)
    return value


@inline
def _decimal(data: np.ndarray, first: int, stop: int, places: int, scale: int) -> int:
    point = _end_of_digits(data, first, stop)
    if not 0 < point - first <= 16 - places or stop - point > 22:
        return UNREAD
    whole = _whole_number(data, first, point) * scale
    if point == stop:
        return whole
    if data[point] != ord(".") or _end_of_digits(data, point + 1, stop) != stop:
        return UNREAD
    return whole + (_fraction(data, point + 1, stop, places + 1) + 5) // 10


@inline
def _iso_8601(data: np.ndarray, at: int, stop: int) -> tuple[int, bool]:
    """YYYY-MM-DD[T ]hh:mm[:ss[.fff]][zone], also with slashes in the date; and whether it lacks the zone."""
    if data[at + 7] != data[at + 4] or (data[at + 10] != ord("T") and data[at + 10] != ord(" ")):
        return UNREAD, False
    year = _whole_number(data, at, at + 4)
    days = _days(year, _whole_number(data, at + 5, at + 7), _whole_number(data, at + 8, at + 10))
    has_seconds = at + 19 <= stop and data[at + 16] == ord(":")
    clock = _clock(data, at + 11) if has_seconds else _hours_and_minutes(data, at + 11, at + 14)
    if days == UNREAD or clock == UNREAD or data[at + 13] != ord(":"):
        return UNREAD, False
    ms = days * DAY + clock
    zone_at = at + 19 if has_seconds else at + 16
    if has_seconds and zone_at + 1 < stop and data[zone_at] == ord(".") and ord("0") <= data[zone_at + 1] <= ord("9"):
        zone_at = _end_of_digits(data, at + 20, stop)
        ms += _fraction(data, at + 20, zone_at, 3)
    if zone_at == stop:
        return ms, True
    return _less_zone(ms, data, zone_at, stop), False


@inline
def _rfc_2822(data: np.ndarray, at: int) -> int:
    """Wed, 31 Jan 2024 12:00:00 +0000."""
    spaced = data[at + 4] == data[at + 7] == data[at + 11] == data[at + 16] == data[at + 25] == ord(" ")
    month = _place_among(_MONTHS, data, at + 8)
    days = _days(_whole_number(data, at + 12, at + 16), month, _whole_number(data, at + 5, at + 7))
    clock = _clock(data, at + 17)
    if not spaced or _place_among(_WEEKDAYS, data, at) == UNREAD or days == UNREAD or clock == UNREAD:
        return UNREAD
    return _less_zone(days * DAY + clock, data, at + 26, at + _RFC_2822_BYTES)


@inline
def _place_among(names: np.ndarray, data: np.ndarray, at: int) -> int:
    """Which of the three-letter names stands here, counted from 1."""
    for i in range(0, len(names), 3):
        if names[i] == data[at] and names[i + 1] == data[at + 1] and names[i + 2] == data[at + 2]:
            return i // 3 + 1
    return UNREAD


@inline
def _days(year: int, month: int, day: int) -> int:
    """Days since 1970 of a date before 2100, until when every fourth year is a leap year."""
    if not (1970 <= year < 2100 and 1 <= month <= 12):
        return UNREAD
    leap = year % 4 == 0
    if not 1 <= day <= _DAYS_BEFORE_MONTH[month] - _DAYS_BEFORE_MONTH[month - 1] + wide(leap and month == 2):
        return UNREAD
    before_year = (year - 1970) * 365 + (year - 1969) // 4
    return before_year + _DAYS_BEFORE_MONTH[month - 1] + wide(leap and month > 2) + day - 1


@inline
def _clock(data: np.ndarray, at: int) -> int:
    """The milliseconds of hh:mm:ss, under 24 hours."""
    hours_and_minutes = _hours_and_minutes(data, at, at + 3)
    second = _whole_number(data, at + 6, at + 8)
    if hours_and_minutes == UNREAD or not 0 <= second < 60 or not data[at + 2] == data[at + 5] == ord(":"):
        return UNREAD
    return hours_and_minutes + second * SECOND


@inline
def _hours_and_minutes(data: np.ndarray, hour_at: int, minute_at: int) -> int:
    hour = _whole_number(data, hour_at, hour_at + 2)
    minute = _whole_number(data, minute_at, minute_at + 2)
    return hour * HOUR + minute * MINUTE if 0 <= hour < 24 and 0 <= minute < 60 else UNREAD


@inline
def _less_zone(ms: int, data: np.ndarray, at: int, stop: int) -> int:
    """A wall clock's time in UTC, given its zone as Z, +hh:mm, +hhmm or +hh."""
    if stop - at == 1 and data[at] == ord("Z"):
        return ms
    offset = UNREAD
    if stop - at == 5 or (stop - at == 6 and data[at + 3] == ord(":")):
        offset = _hours_and_minutes(data, at + 1, stop - 2)
    elif stop - at == 3 and 0 <= _whole_number(data, at + 1, stop) < 24:
        offset = _whole_number(data, at + 1, stop) * HOUR
    if offset == UNREAD or (data[at] != ord("+") and data[at] != ord("-")):
        return UNREAD
    return ms - offset if data[at] == ord("+") else ms + offset


@inline
def _spells(data: np.ndarray, at: int, words: np.ndarray, word_at: int, size: int) -> bool:
    for i in range(size):
        byte = wide(data[np.uint64(at + i)])
        if byte + 32 * (ord("A") <= byte <= ord("Z")) != words[np.uint64(word_at + i)]:
            return False
    return True


@inline
def _may_be_space(data: np.ndarray, at: int) -> bool:
    """Unicode's other spaces begin with one of these bytes in UTF-8."""
    return data[at] <= ord(" ") or data[at] == 0xC2 or 0xE1 <= data[at] <= 0xE3
