"""The kernels that find the number in what a caller dialled.

Marks cut a dial string into parts, as in 101#00252..., 9,00252... and 00252...*1. Nobody knows which of them the switch
will send on, or whether it joins them. So every run of parts is read, and a number that is plainly high-cost wins.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.dialling import (
    LONGEST_EXTENSION,
    LONGEST_NATIONAL,
    LONGEST_NUMBER,
    MOST_DIALLED,
    POSSIBLE,
    VALID,
)
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.reading import GUESSED, INTERNATIONAL, is_high_cost, quality_of, read

_PLUS, _ZERO, _NINE, _STAR, _OPEN, _CLOSE = b"+09*()"
_SHORTEST_READ = 4  # digits
_TOO_MANY_FOR_CODES = 16  # digits, in parts that are all short

# What a byte is, if it is no digit.
_LETTER = 0
_SEPARATOR = 1  # that `pack_peers` knows
_ODD_SEPARATOR = 2
_MARK = 3
_PAUSE = 4  # a mark after a digit, and a letter before any
_PARAMETERS = 5  # and all that follows
_BYTES = np.zeros(256, np.uint8)
_BYTES[list(b" -.()")] = _SEPARATOR
_BYTES[list(b"\t\r\n/")] = _ODD_SEPARATOR
# The bytes of the no-break spaces, dashes and direction marks that come with a number copied from a page.
_BYTES[list("\u00a0\u202f\u2010\u2011\u2012\u2013\u202a\u202c\u202d\u200e".encode())] = _ODD_SEPARATOR
_BYTES[list(b"*#+,~!^")] = _MARK
_BYTES[list(b"pPwWxX")] = _PAUSE
_BYTES[list(b";?")] = _PARAMETERS

# How well a run of parts reads.
_READ = 1
_ONE_PART_OR_VALID = 2
_ONE_VALID_PART = 3
_POSSIBLE_ABROAD = 4
_VALID_AND_HIGH_COST = 5


class _Scanned(NamedTuple):
    size: int  # of its digits, which is 0 if the text is no number
    cuts: int  # bit i is set if a part begins at digit i, the first part aside
    pluses: int  # likewise, if a + stands before it
    is_name: bool  # letters stand before or among its digits, as in a user's name or a hash
    stop: int  # where the text ends, without last marks and parameters


@no_alloc
def respell_all(
    plan: NumberPlan,
    data: np.ndarray,
    offsets: np.ndarray,
    dialled: bool,
    digits: np.ndarray,
    out: np.ndarray,
    out_offsets: np.ndarray,
) -> None:
    for i in range(len(offsets) - 1):
        at = out_offsets[i]
        text = _scan(data, offsets[i], offsets[i + 1], dialled, digits)
        stop = at
        if text.cuts or text.is_name:
            stop = _read_parts(plan, digits, text, out, at)
        elif text.size >= _SHORTEST_READ or (text.size and text.pluses):
            stop = read(plan, digits[: text.size], text.pluses != 0, dialled, out, at)[0]
        if stop == at and dialled and not text.is_name and not _is_plain(data[offsets[i] : text.stop], text):
            stop = _write_unplaced(digits, text, out, at)
        if stop == at:
            for source in range(offsets[i], text.stop):
                out[stop] = data[source]
                stop += 1
        out_offsets[i + 1] = stop


@inline
def _scan(data: np.ndarray, first: int, stop: int, dialled: bool, digits: np.ndarray) -> _Scanned:
    """Copy the digits. A subscriber has no marks."""
    count = 0
    cuts = 0
    pluses = 0
    is_name = False
    end = stop
    for at in range(first, stop):
        c = data[at]
        if _ZERO <= c <= _NINE:
            end = at + 1
            # The zero of +44 (0)20 is not dialled from abroad.
            is_aside = c == _ZERO and count > 0 and at + 1 < stop and data[at - 1] == _OPEN and data[at + 1] == _CLOSE
            if count < MOST_DIALLED and not is_aside:
                digits[count] = c
                count += 1
            if at == first + 2 and data[first] == _STAR:  # a feature code, such as *67
                cuts |= 1 << count
        elif _BYTES[c] in (_SEPARATOR, _ODD_SEPARATOR):
            end += end == at
        elif not dialled and (c != _PLUS or count > 0):
            return _Scanned(0, 0, 0, False, stop)
        elif _BYTES[c] == _MARK or (_BYTES[c] == _PAUSE and count > 0):
            cuts |= 1 << count
            pluses |= wide(c == _PLUS) << count
        elif count == 0:
            is_name = True
        elif _BYTES[c] == _PARAMETERS:
            break
        else:
            for later in range(at, stop):
                is_name |= _ZERO <= data[later] <= _NINE
            end = stop
            break
    within = (1 << count) - 1
    return _Scanned(count, cuts & within & ~1, pluses & within, is_name, stop if is_name or not dialled else end)


@no_alloc
def _read_parts(plan: NumberPlan, digits: np.ndarray, text: _Scanned, out: np.ndarray, at: int) -> int:
    """Write the number of the first run of parts that reads best."""
    bounds = text.cuts | 1 | 1 << text.size
    best = 0
    best_first = 0
    best_stop = 0
    for first in range(text.size):
        parts = 0
        for stop in range(first + 1, text.size + 1 if bounds >> first & 1 else 0):
            parts += bounds >> stop & 1
            if not bounds >> stop & 1 or stop - first < _SHORTEST_READ:
                continue
            end, way = read(plan, digits[first:stop], text.pluses >> first & 1 != 0, True, out, at)
            if end == at:
                continue
            score = _score(plan, text, stop - first, parts, way, out, at, end)
            if score > best:
                best = score
                best_first = first
                best_stop = stop
    if not best:
        return at
    return read(plan, digits[best_first:best_stop], text.pluses >> best_first & 1 != 0, True, out, at)[0]


@inline
def _score(
    plan: NumberPlan, text: _Scanned, size: int, parts: int, way: int, out: np.ndarray, at: int, end: int
) -> int:
    """Of a run of parts with `size` digits, whose number is out[at:end]. At 0 it is not believed."""
    quality = quality_of(plan, out, at, end)
    if quality == VALID and way != GUESSED and is_high_cost(plan, out, at, end):
        return _VALID_AND_HIGH_COST
    if text.is_name and (quality != VALID or (way != INTERNATIONAL and size < _TOO_MANY_FOR_CODES)):
        return 0
    if quality == POSSIBLE and way == INTERNATIONAL:
        return _POSSIBLE_ABROAD
    if parts == 1:
        return _ONE_VALID_PART if quality == VALID else _ONE_PART_OR_VALID if quality == POSSIBLE else _READ
    if way == GUESSED and (quality != VALID or _longest_part(text)[1] > LONGEST_EXTENSION):
        return 0  # such as a local number and a conference's code
    return _ONE_PART_OR_VALID if quality == VALID else _READ


@inline
def _is_plain(data: np.ndarray, text: _Scanned) -> bool:
    """Whether it can stay as it was written."""
    is_plain = not text.cuts and text.size <= LONGEST_NATIONAL
    for c in data:
        is_plain &= _ZERO <= c <= _NINE or c == _PLUS or _BYTES[c] == _SEPARATOR
    return is_plain


@inline
def _write_unplaced(digits: np.ndarray, text: _Scanned, out: np.ndarray, at: int) -> int:
    """Digits that no reading fits, so that their length tells their kind. As a name, they would cost nothing."""
    first, size = _longest_part(text)
    if size <= LONGEST_EXTENSION:
        first = 0
        size = text.size if text.size >= _TOO_MANY_FOR_CODES else 0
    size = min(size, LONGEST_NUMBER)
    for i in range(size):
        out[at + i] = digits[first + i]
    return at + size


@no_alloc
def _longest_part(text: _Scanned) -> tuple[int, int]:
    """Its first digit, and its size."""
    if not text.cuts:
        return 0, text.size
    longest_first = 0
    longest = 0
    first = 0
    for stop in range(1, text.size + 1):
        if stop == text.size or text.cuts >> stop & 1:
            if stop - first > longest:
                longest_first = first
                longest = stop - first
            first = stop
    return longest_first, longest
