"""Columns of durations, costs, SIP codes, directions and names. Each function reads a part of what `rules` accepts."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dialwatch.records.bulk.digits import UNREAD, decimals, end_of_digits, thousandths, whole_number
from dialwatch.records.bulk.times import read_clock
from dialwatch.records.dialect import Dialect
from dialwatch.records.rules import MILLIONTHS, direction_words, in_milliseconds
from dialwatch_core.calls import SECOND, UNRATED, Texts
from dialwatch_core.jit import inline, no_alloc, wide


def read_durations(column: Texts, dialect: Dialect) -> np.ndarray:
    """Milliseconds, or UNREAD."""
    durations = _per_row(column, np.int64)
    is_clock = _per_row(column, np.bool_)
    _read_durations(column.data, column.offsets, durations, is_clock)
    if dialect.unit != "s":
        in_unit = (durations != UNREAD) & ~is_clock
        durations[in_unit] = in_milliseconds(durations[in_unit], dialect.unit)
    durations[durations > dialect.max_duration_seconds * SECOND] = UNREAD
    if dialect.unanswered_codes:
        durations[find_words(column, dialect.unanswered_codes) != UNREAD] = 0
    return durations


def read_costs(column: Texts) -> np.ndarray:
    """Each cost, UNRATED where there is none, or NaN where it is unread."""
    costs = _per_row(column, np.float64)
    _read_costs(column.data, column.offsets, costs)
    return costs


def read_sip_codes(column: Texts) -> np.ndarray:
    """The first word of three digits, as in `486`, `486.0`, `sip:486` and `SIP/2.0 486 Busy Here`; or 0."""
    codes = _per_row(column, np.uint16)
    _read_sip_codes(column.data, column.offsets, codes)
    return codes


def read_directions(column: Texts, dialect: Dialect) -> np.ndarray:
    """Each direction, or UNREAD."""
    words = direction_words(dialect)
    return np.array([*words.values(), UNREAD])[find_words(column, list(words))]  # index -1 takes the last


def find_words(column: Texts, words: Sequence[str]) -> np.ndarray:
    """Which of the lower-case words each text is, in any case of ASCII; or UNREAD."""
    found = _per_row(column, np.int64)
    _find_words(column.data, column.offsets, *_as_texts(tuple(words)), found)
    return found


def are_names(column: Texts, dialect: Dialect, optional: bool = False) -> np.ndarray:
    """Whether each text is plainly fit to be a subscriber or an account, as it stands."""
    fit = _per_row(column, np.bool_)
    _are_names(column.data, column.offsets, 0 if optional else 1, int(dialect.max_subscriber_chars), fit)
    return fit


def are_trimmed(column: Texts) -> np.ndarray:
    """Whether each text plainly has no space around it."""
    trimmed = _per_row(column, np.bool_)
    _are_trimmed(column.data, column.offsets, trimmed)
    return trimmed


def _per_row(column: Texts, dtype: type) -> np.ndarray:
    return np.empty(len(column.offsets) - 1, dtype)


_as_texts = lru_cache(maxsize=64)(Texts.of)


@no_alloc
def _read_durations(data: np.ndarray, offsets: np.ndarray, durations: np.ndarray, is_clock: np.ndarray) -> None:
    for i in range(len(durations)):
        first = offsets[i]
        stop = offsets[i + 1]
        is_clock[i] = stop - first == len("hh:mm:ss") and data[first + 2] == ord(":")
        durations[i] = read_clock(data, first) if is_clock[i] else thousandths(data, first, stop)


@no_alloc
def _read_costs(data: np.ndarray, offsets: np.ndarray, costs: np.ndarray) -> None:
    for i in range(len(costs)):
        first = offsets[i]
        stop = offsets[i + 1]
        point = end_of_digits(data, first, stop)
        costs[i] = np.nan
        if first == stop or data[first] == ord("-"):
            costs[i] = UNRATED
        elif 0 < point - first <= 9 and (point == stop or _is_fraction(data, first, point, stop)):
            millionths = whole_number(data, first, point) * MILLIONTHS + decimals(data, point + 1, stop, 6)
            costs[i] = millionths / MILLIONTHS


@no_alloc
def _read_sip_codes(data: np.ndarray, offsets: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = 0
        for at in range(offsets[i], offsets[i + 1] - 2):
            begins_a_word = at == offsets[i] or data[at - 1] == ord(" ") or data[at - 1] == ord(":")
            if begins_a_word and end_of_digits(data, at, offsets[i + 1]) == at + 3:
                codes[i] = whole_number(data, at, at + 3)
                break


@inline
def _is_fraction(data: np.ndarray, first: int, point: int, stop: int) -> bool:
    """Whether up to six decimals follow. A comma before three digits may mark thousands, unless it follows a 0."""
    places = stop - point - 1
    if not 0 < places <= 6 or end_of_digits(data, point + 1, stop) != stop:
        return False
    if data[point] == ord(","):
        return places != 3 or (point == first + 1 and data[first] == ord("0"))
    return data[point] == ord(".")


@no_alloc
def _find_words(data: np.ndarray, offsets: np.ndarray, words: np.ndarray, ends: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(found)):
        size = offsets[i + 1] - offsets[i]
        found[i] = UNREAD
        for word in range(len(ends) - 1):
            if ends[word + 1] - ends[word] == size and _spells(data, offsets[i], words, ends[word], size):
                found[i] = word
                break


@inline
def _spells(data: np.ndarray, at: int, words: np.ndarray, word_at: int, size: int) -> bool:
    for i in range(size):
        byte = wide(data[np.uint64(at + i)])
        lower = byte + 32 if ord("A") <= byte <= ord("Z") else byte
        if lower != words[np.uint64(word_at + i)]:
            return False
    return True


@no_alloc
def _are_names(data: np.ndarray, offsets: np.ndarray, shortest: int, longest: int, fit: np.ndarray) -> None:
    for i in range(len(fit)):
        first = offsets[i]
        stop = offsets[i + 1]
        plain = shortest <= stop - first <= longest
        if plain and first < stop:
            plain = data[first] != ord(" ") and data[stop - 1] != ord(" ")
        before = 0
        for at in range(first, stop):
            byte = wide(data[np.uint64(at)])
            is_control = byte < 32 or byte == 127
            # Unicode's other spaces, and U+FFFD, begin with one of these bytes in UTF-8.
            may_be_space = byte == 0xC2 or 0xE1 <= byte <= 0xE3 or byte == 0xEF
            is_exponent = byte == ord("+") and (before | 32) == ord("e")  # 4.4E+11 is a spreadsheet's rounding
            if is_control or may_be_space or is_exponent:
                plain = False
            before = byte
        fit[i] = plain


@no_alloc
def _are_trimmed(data: np.ndarray, offsets: np.ndarray, trimmed: np.ndarray) -> None:
    for i in range(len(trimmed)):
        first = offsets[i]
        stop = offsets[i + 1]
        trimmed[i] = first == stop or (32 < data[first] < 127 and 32 < data[stop - 1] < 127)
