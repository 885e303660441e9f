"""Finding the wanted values of one JSON message, in a kernel.

The message must be followed by a zero byte. JSON has none, so every loop here stops there. Like the other bulk
readers, this one reads a part of what `rules` accepts. It gives up on a surrogate escape, an escape in a key, a
wanted key that is given twice, and very deep nesting.
"""

from typing import NamedTuple

import numpy as np

from dialwatch.records.bulk.digits import UNREAD
from dialwatch_core.calls import Texts
from dialwatch_core.jit import inline, wide

ROOT = 0  # the key whose value is the message itself
UNWANTED = -1  # in place of a key
MOST_DEPTH = 32

QUOTE, BACKSLASH, OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b'"\\{}[]'
_WORDS = Texts.of(["true", "false", "null"])

# By the byte after a backslash, the one that the two stand for; 0 if none.
UNESCAPED = np.zeros(256, np.uint8)
UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')

_IS_PLAIN = np.arange(256) >= ord(" ")  # whether a byte of a string stands for itself
_IS_PLAIN[[QUOTE, BACKSLASH]] = False
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\r"))
_HEX_DIGITS = np.full(256, UNREAD)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Keys(NamedTuple):
    """The wanted keys, numbered from ROOT."""

    names: Texts
    parents: np.ndarray  # the key of the object that holds each


@inline
def byte_at(data: np.ndarray, at: int) -> int:
    return wide(data[np.uint64(at)])  # unsigned, so numba tests for no negative index


@inline
def find_values(data: np.ndarray, at: int, keys: Keys, found: np.ndarray, nest: np.ndarray) -> int:
    """Returns where the message ends, or UNREAD. `found` gets where each key's value begins, or UNREAD.

    `nest` is work space. It has the key and the closing bracket of each object or list that is open.
    """
    for key in range(len(found)):
        found[key] = UNREAD
    key = ROOT
    depth = 0
    while True:
        # 1. Pass a value, or the bracket that opens one.
        at = _past_space(data, at)
        if key != UNWANTED:
            if found[key] != UNREAD:
                return UNREAD
            found[key] = at
        byte = byte_at(data, at)
        needs_comma = byte != OPEN_OBJECT and byte != _OPEN_LIST
        if needs_comma:
            at = _past_scalar(data, at)
            if at == UNREAD:
                return UNREAD
        elif depth == MOST_DEPTH:
            return UNREAD
        else:
            nest[depth, 0] = key if byte == OPEN_OBJECT else UNWANTED
            nest[depth, 1] = _CLOSE_OBJECT if byte == OPEN_OBJECT else _CLOSE_LIST
            depth += 1
            at += 1

        # 2. Close whatever ends here.
        at = _past_space(data, at)
        while depth and byte_at(data, at) == nest[depth - 1, 1]:
            depth -= 1
            needs_comma = True
            at = _past_space(data, at + 1)
        if depth == 0:
            return at

        # 3. Pass the comma and, in an object, the next key.
        if needs_comma and byte_at(data, at) != ord(","):
            return UNREAD
        at += needs_comma
        key = UNWANTED
        if nest[depth - 1, 1] == _CLOSE_OBJECT:
            key, at = _read_key(data, _past_space(data, at), keys, nest[depth - 1, 0])
            if at == UNREAD:
                return UNREAD


@inline
def _read_key(data: np.ndarray, at: int, keys: Keys, parent: int) -> tuple[int, int]:
    """Which key stands here, and where its colon ends; or else UNREAD."""
    if byte_at(data, at) != QUOTE:
        return UNWANTED, UNREAD
    first = at + 1
    stop = _past_plain(data, first)
    if byte_at(data, stop) != QUOTE:
        return UNWANTED, UNREAD
    colon = _past_space(data, stop + 1)
    if byte_at(data, colon) != ord(":"):
        return UNWANTED, UNREAD
    ends = keys.names.offsets
    for key in range(ROOT + 1, len(keys.parents)):
        is_likely = ends[key + 1] - ends[key] == stop - first and keys.parents[key] == parent
        if is_likely and _begins_with(data, first, keys.names, key):
            return key, colon + 1
    return UNWANTED, colon + 1


@inline
def _begins_with(data: np.ndarray, at: int, words: Texts, word: int) -> bool:
    first = words.offsets[word]
    size = words.offsets[word + 1] - first
    same = 0
    while same < size and byte_at(data, at + same) == byte_at(words.data, first + same):
        same += 1
    return same == size


@inline
def _past_scalar(data: np.ndarray, at: int) -> int:
    byte = byte_at(data, at)
    if byte == QUOTE:
        return _past_string(data, at)
    if byte <= ord("9"):
        return _past_number(data, at)
    for word in range(3):
        if _begins_with(data, at, _WORDS, word):
            return at + _WORDS.offsets[word + 1] - _WORDS.offsets[word]
    return UNREAD


@inline
def _past_string(data: np.ndarray, at: int) -> int:
    at = _past_plain(data, at + 1)
    while byte_at(data, at) == BACKSLASH:
        if UNESCAPED[byte_at(data, at + 1)]:
            at += 2
        elif byte_at(data, at + 1) == ord("u") and code_point(data, at + 2) != UNREAD:
            at += 6
        else:
            return UNREAD
        at = _past_plain(data, at)
    return at + 1 if byte_at(data, at) == QUOTE else UNREAD


@inline
def code_point(data: np.ndarray, at: int) -> int:
    """Of four hexadecimal digits. UNREAD for half of a surrogate pair."""
    code = 0
    for i in range(4):
        digit = _HEX_DIGITS[byte_at(data, at + i)]
        if digit == UNREAD:
            return UNREAD
        code = 16 * code + digit
    return UNREAD if 0xD800 <= code < 0xE000 else code


@inline
def _past_number(data: np.ndarray, at: int) -> int:
    at += byte_at(data, at) == ord("-")
    at = at + 1 if byte_at(data, at) == ord("0") else past_digits(data, at)
    if at != UNREAD and byte_at(data, at) == ord("."):
        at = past_digits(data, at + 1)
    if at != UNREAD and begins_an_exponent(data, at):
        has_sign = byte_at(data, at + 1) == ord("+") or byte_at(data, at + 1) == ord("-")
        at = past_digits(data, at + 1 + has_sign)
    return at


@inline
def begins_an_exponent(data: np.ndarray, at: int) -> bool:
    return byte_at(data, at) == ord("e") or byte_at(data, at) == ord("E")


@inline
def past_digits(data: np.ndarray, first: int) -> int:
    """UNREAD if there is none."""
    at = first
    while ord("0") <= byte_at(data, at) <= ord("9"):
        at += 1
    return at if at > first else UNREAD


@inline
def _past_plain(data: np.ndarray, at: int) -> int:
    while _IS_PLAIN[data[np.uint64(at)]]:
        at += 1
    return at


@inline
def _past_space(data: np.ndarray, at: int) -> int:
    while _IS_SPACE[data[np.uint64(at)]]:
        at += 1
    return at
