"""Plain JSON calls into columns of text, with no Python object for a record or a value.

A kernel finds each message's values with `json_syntax`, and copies them to their columns. That is much
faster than having msgspec make the objects. A message that the kernel cannot read gets empty cells, which sends it
to `rules`, where msgspec decodes it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dialwatch.records.bulk.digits import UNREAD, whole_number
from dialwatch.records.bulk.json_syntax import (
    BACKSLASH,
    MOST_DEPTH,
    OPEN_OBJECT,
    QUOTE,
    UNESCAPED,
    UNWANTED,
    Keys,
    begins_an_exponent,
    byte_at,
    code_point,
    find_values,
    past_digits,
)
from dialwatch.records.dialect import CALL_FIELDS, SIGNALLING_FIELDS, Dialect
from dialwatch.records.rules import Message
from dialwatch.records.structs import path_tree
from dialwatch_core.calls import Texts
from dialwatch_core.jit import inline, no_alloc, wide

_DECIMALS = {"start": 3, "duration": 3, "cost": 6}  # the fields that may be floats, and the decimals that they keep
_DECIMALS_BY_COLUMN = np.array([_DECIMALS.get(name, 0) for name in CALL_FIELDS])
_IS_SIGNALLING = np.isin(CALL_FIELDS, SIGNALLING_FIELDS)  # other records may well have an object under such a name
_NUMBER_BYTES = 24  # the most that a number takes as text
_MOST_DIGITS = 18  # of a float that are read
_LARGEST_FLOAT = 9e12
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # each is exact
_NO_COLUMN = -1  # of a key that holds an object


class JsonColumns:
    def __init__(self, dialect: Dialect) -> None:
        keys: list[tuple[str, int, Any]] = [("", UNWANTED, path_tree(dialect.call_paths))]  # name, parent and content
        for key, (_, _, content) in enumerate(keys):  # the list grows while it is read
            if isinstance(content, dict):
                keys += [(name, key, inner) for name, inner in content.items()]
        names, parents, contents = zip(*keys, strict=True)
        self._keys = Keys(Texts.of(names), np.array(parents))
        self._columns = np.array([_NO_COLUMN if isinstance(one, dict) else CALL_FIELDS.index(one) for one in contents])
        self._longest = int(dialect.max_message_bytes)

    def __call__(self, messages: Sequence[Message]) -> list[Texts]:
        """One column for each of CALL_FIELDS."""
        raw: Sequence[Any] = messages
        try:
            joined = b"\0".join([*raw, b""])
        except TypeError:
            return self([one.encode(errors="surrogatepass") if isinstance(one, str) else one or b"" for one in raw])
        sizes = np.fromiter(map(len, raw), np.int64, len(raw))
        cells = np.empty((len(CALL_FIELDS), len(joined) + _NUMBER_BYTES * len(raw)), np.uint8)
        offsets = np.zeros((len(CALL_FIELDS), len(raw) + 1), np.int64)
        found = np.empty(len(self._columns), np.int64)
        nest = np.empty((MOST_DEPTH, 2), np.int64)
        data = np.frombuffer(joined, np.uint8)
        _read_messages(data, sizes, self._longest, self._keys, self._columns, found, nest, cells, offsets)
        columns = [Texts(column[: ends[-1]], ends) for column, ends in zip(cells, offsets, strict=True)]
        if not joined.isascii() and (unsound := {row for column in columns for row in _not_utf_8(column)}):
            return self([b"" if row in unsound else one for row, one in enumerate(raw)])
        return columns


def _not_utf_8(column: Texts) -> list[int]:
    """The rows of a column whose bytes are not valid UTF-8."""
    beyond_ascii = np.flatnonzero(column.data >= 128)
    rows = []
    for row in np.unique(column.offsets.searchsorted(beyond_ascii, "right") - 1).tolist():
        try:
            column.data[column.offsets[row] : column.offsets[row + 1]].tobytes().decode()
        except UnicodeError:
            rows.append(row)
    return rows


@no_alloc
def _read_messages(
    data: np.ndarray,
    sizes: np.ndarray,
    longest: int,
    keys: Keys,
    columns: np.ndarray,
    found: np.ndarray,
    nest: np.ndarray,
    cells: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """`data` has a zero byte after each message, and `columns` has each key's column."""
    first = 0
    for row, size in enumerate(sizes):
        _leave_empty(offsets, row)
        is_sound = size <= longest and find_values(data, first, keys, found, nest) == first + size
        if is_sound and not _copy_values(data, found, columns, cells, offsets, row):
            _leave_empty(offsets, row)
        first += size + 1


@inline
def _leave_empty(offsets: np.ndarray, row: int) -> None:
    for column in range(len(offsets)):
        offsets[column, row + 1] = offsets[column, row]


@inline
def _copy_values(
    data: np.ndarray, found: np.ndarray, columns: np.ndarray, cells: np.ndarray, offsets: np.ndarray, row: int
) -> bool:
    """False if one is not null, text or a number that its column can hold."""
    for key in range(len(found)):
        at = found[key]
        column = columns[key]
        if at == UNREAD or byte_at(data, at) == ord("n"):  # absent, or null
            continue
        if column == _NO_COLUMN:
            if byte_at(data, at) != OPEN_OBJECT:
                return False
            continue
        if byte_at(data, at) == OPEN_OBJECT and _IS_SIGNALLING[column]:
            continue
        if byte_at(data, at) == QUOTE:
            to = _copy_text(data, at + 1, cells[column], offsets[column, row])
        else:
            to = _copy_number(data, at, _DECIMALS_BY_COLUMN[column], cells[column], offsets[column, row])
        if to == UNREAD:
            return False
        offsets[column, row + 1] = to
    return True


@inline
def _copy_text(data: np.ndarray, at: int, out: np.ndarray, to: int) -> int:
    """Up to the closing quote, without its escapes. Like the functions below, it returns where in `out` it ends."""
    while byte_at(data, at) != QUOTE:
        if byte_at(data, at) != BACKSLASH:
            out[np.uint64(to)] = byte_at(data, at)
            at += 1
            to += 1
        elif byte_at(data, at + 1) == ord("u"):
            to = _write_utf_8(out, to, code_point(data, at + 2))
            at += 6
        else:
            out[to] = UNESCAPED[byte_at(data, at + 1)]
            at += 2
            to += 1
    return to


@inline
def _write_utf_8(out: np.ndarray, to: int, code: int) -> int:
    if code < 0x80:
        out[to] = code
        return to + 1
    later_bytes = 1 if code < 0x800 else 2
    out[to] = (0xC0 if later_bytes == 1 else 0xE0) | code >> 6 * later_bytes
    for i in range(1, later_bytes + 1):
        out[to + i] = 0x80 | code >> 6 * (later_bytes - i) & 0x3F
    return to + 1 + later_bytes


@inline
def _copy_number(data: np.ndarray, first: int, decimals: int, out: np.ndarray, to: int) -> int:
    """A whole number as it stands, and a float with that many decimals. UNREAD for anything else."""
    stop = past_digits(data, first)
    if stop == UNREAD or stop - first > _NUMBER_BYTES:
        return UNREAD
    if byte_at(data, stop) != ord(".") and not begins_an_exponent(data, stop):
        for at in range(first, stop):
            out[np.uint64(to + at - first)] = byte_at(data, at)
        return to + stop - first

    value, error = _read_float(data, first, stop)
    scale = 10**decimals
    if not (decimals and 0 <= value <= _LARGEST_FLOAT):
        return UNREAD
    scaled = wide((value - error) * scale + 0.5)
    if scaled != wide((value + error) * scale + 0.5):
        return UNREAD
    to = _write_digits(out, to, scaled // scale, 1)
    out[to] = ord(".")
    return _write_digits(out, to + 1, scaled % scale, decimals)


@inline
def _read_float(data: np.ndarray, first: int, point: int) -> tuple[float, float]:
    """Its value, or UNREAD; and how far from that the nearest float may be. Its whole part ends at `point`."""
    if point - first > _MOST_DIGITS:
        return UNREAD, 0.0
    digits = whole_number(data, first, point)
    exponent = 0
    at = point
    if byte_at(data, at) == ord("."):
        at = past_digits(data, point + 1)
        for place in range(point + 1, at):
            if digits < 10 ** (_MOST_DIGITS - 1):
                digits = 10 * digits + byte_at(data, place) - ord("0")
                exponent -= 1
    if begins_an_exponent(data, at):
        sign = -1 if byte_at(data, at + 1) == ord("-") else 1
        at += 1 + (byte_at(data, at + 1) < ord("0"))
        stop = past_digits(data, at)
        if stop - at > 2:
            return UNREAD, 0.0
        exponent += sign * whole_number(data, at, stop)
    if abs(exponent) >= len(_POWERS_OF_TEN):
        return UNREAD, 0.0

    # Of two exact floats, the product and the quotient are the nearest floats to the true ones.
    value = digits * _POWERS_OF_TEN[exponent] if exponent >= 0 else digits / _POWERS_OF_TEN[-exponent]
    return value, 0.0 if digits < 2**53 else value * 2.0**-51


@inline
def _write_digits(out: np.ndarray, to: int, value: int, least_digits: int) -> int:
    digits = 1
    bound = 10
    while digits < 19 and (digits < least_digits or value >= bound):
        digits += 1
        bound *= 10
    rest = np.uint64(value)
    for at in range(to + digits - 1, to - 1, -1):
        out[at] = np.uint64(ord("0")) + rest % np.uint64(10)
        rest //= np.uint64(10)
    return to + digits
