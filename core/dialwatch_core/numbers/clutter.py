"""A number without what spreadsheets, address books and carriers write around it or make of it.

Such texts are rare, so they are found in bulk and then cleaned one at a time.
"""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from urllib.parse import unquote

import numpy as np

from dialwatch_core.calls import Texts

_SHORTEST = 8  # bytes, of a whole number and its clutter
_LONGEST = 1000

# A text is looked at if it has one of these bytes.
_SIGNS = np.zeros(256, np.bool_)
_SIGNS[list(b"'=\\%:<*xXE_&$|")] = True
_SIGNS[[0xD9, 0xDB, 0xE0, 0xEF]] = True  # in UTF-8, these begin the digits of other scripts

_NUMBER = r"(?P<number>\+?[-.() 0-9]{7,}?)"
_WRAPPED = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        rf"['\\]{_NUMBER}",  # '+44... in a spreadsheet, and \+44... in CUCM
        rf'="{_NUMBER}"',  # a formula that keeps a leading zero
    )
]
_WRAPPED_PEER = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        rf"{_NUMBER}ext\.?[ ,#*0-9]+",  # an extension
        rf"[^<]*<{_NUMBER}>",  # a caller's name
        r"[a-z]+:(?P<number>\+\d{7,})",  # a channel, as in whatsapp:+44...
    )
]
_ABROAD = r"(?:\+|9?00|9?011)[0-9]{7}"
# A channel's dial string, as SIP/trunk1/00252..., and a dial string with a mark that only some switches know.
_IN_A_CHANNEL = re.compile(rf"[a-z][-\w.]*/(?:[-\w.]+/)*({_ABROAD}[0-9]*)(?:[@/#,].*)?", re.ASCII | re.IGNORECASE)
_ODDLY_MARKED = re.compile(r"([+*#0-9]{1,8})[a-d_=&$|:'\\]{1,2}(\+?[0-9]{7,}[#*]*)", re.ASCII | re.IGNORECASE)
_BEHIND_A_NAME = re.compile(rf"[A-Da-d/]{_ABROAD}".encode())  # these bytes are too common to be signs
_ROUNDED = re.compile(r"([1-9])[.,](\d+)E\+(09|1[0-6])", re.ASCII)
_MASKED = re.compile(r"(\+?\d{5,})([*xX]{2,})", re.ASCII)


def uncluttered(texts: Texts, dialled: bool) -> dict[int, str]:
    """By row, the number in each text that has clutter."""
    if not texts.data.tobytes().translate(None, b"+0123456789"):
        return {}
    firsts = texts.offsets[:-1]
    stops = texts.offsets[1:]
    has_sign = np.zeros(len(firsts), np.bool_)
    signs = np.flatnonzero(_SIGNS.take(texts.data[: texts.offsets[-1]]))
    has_sign[np.searchsorted(stops, signs, side="right")] = True
    if dialled and texts.data[: texts.offsets[-1]].max(initial=0) > ord("9"):
        found = [match.start() for match in _BEHIND_A_NAME.finditer(texts.data[: texts.offsets[-1]].tobytes())]
        has_sign[np.searchsorted(stops, found, side="right")] = True

    sizes = stops - firsts
    rows = np.flatnonzero((sizes >= _SHORTEST) & (sizes <= _LONGEST))
    numbers = {}
    for row in rows[has_sign[rows]].tolist():
        if number := _number_in(texts.data[firsts[row] : stops[row]].tobytes(), dialled):
            numbers[row] = number
    return numbers


@lru_cache(maxsize=1 << 16)
def _number_in(raw: bytes, dialled: bool) -> str | None:
    text = raw.decode(errors="replace")
    for pattern in _WRAPPED + _WRAPPED_PEER if dialled else _WRAPPED:
        if match := pattern.fullmatch(text):
            return match["number"]
    if not dialled:
        return None
    if channel := _IN_A_CHANNEL.fullmatch(text):
        return channel[1]
    if marked := _ODDLY_MARKED.fullmatch(text):
        lead, rest = marked.groups()
        if re.match(_ABROAD, rest) or re.fullmatch(_ABROAD, lead + rest[:7]):
            return f"{lead}#{rest}"
    # Zeros stand in for lost digits, which keeps the country and the range.
    if rounded := _ROUNDED.fullmatch(text):
        return (rounded[1] + rounded[2]).ljust(int(rounded[3]) + 1, "0")
    if masked := _MASKED.fullmatch(text):
        return masked[1] + "0" * len(masked[2])
    plain = plainly(text)
    return plain if plain != text else None


def plainly(text: str) -> str:
    """With what was escaped for a URL restored, and with ASCII digits."""
    text = unquote(text)
    if text.isascii():
        return text
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), unicodedata.normalize("NFKC", text))
