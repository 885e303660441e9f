"""The number inside a SIP or tel address. A kernel does the commonest form, and a regular expression the rest."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import phonenumbers

from dialwatch_core.calls import Texts
from dialwatch_core.jit import no_alloc, wide
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION

_PLUS, _ZERO, _NINE, _COLON, _AT, _ANGLE = b"+09:@<"
_SIP = int.from_bytes(b"sip:")
_TEL = int.from_bytes(b"tel:")
_LONGEST_ADDRESS = 1000

_ADDRESS = re.compile(
    r"""(?:(?:"[^"]*")?[^<]*<)?          # a display name
        (?P<scheme>(?:sips?|tel):)?
        (?P<user>[^@;>?:]+)
        (?::[^@;>]*(?=@))?               # a password
        (?P<parameters>;[^@>]*+)?
        (?P<host>@[^;>?]+)?
        (?:[;>?].*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(r"\+?[-.()*# ]*[0-9][-.()*# 0-9]*")
_DIAL_STRING = re.compile(r"[-+.()*# ]*[0-9][-+.()*#,~!^pwx 0-9]*|.*[0-9]{7}.*", re.IGNORECASE)
_CONTEXT = re.compile(r";phone-context=(?:\+|00|011)?([1-9][-.()0-9]*)(?:[;@>]|$)", re.IGNORECASE)
_HAS_CONTEXT = re.compile(rb";phone-context=", re.IGNORECASE)


class Address(NamedTuple):
    number: str
    without_parameters: str


def unwrap_plain_addresses(texts: Texts, dialled: bool) -> tuple[Texts, dict[int, Address]]:
    """The texts, with each like sip:+44...@host cut to its number; and, by row, the other addresses that hold one."""
    raw = texts.data.tobytes()
    contexts = [found.start() for found in _HAS_CONTEXT.finditer(raw)] if dialled and b";" in raw else []
    if b":" not in raw and b"@" not in raw and not contexts:
        return texts, {}
    data = np.empty_like(texts.data)
    offsets = np.zeros_like(texts.offsets)
    may_be_address = np.zeros(len(offsets) - 1, np.bool_)
    _cut_plain(texts.data, texts.offsets, dialled, data, offsets, may_be_address)
    may_be_address[np.searchsorted(texts.offsets[1:], contexts, side="right")] = True
    rows = np.flatnonzero(may_be_address)
    extents = zip(rows.tolist(), texts.offsets[rows].tolist(), texts.offsets[rows + 1].tolist(), strict=True)
    others = {row: address for row, first, stop in extents if (address := _split(raw[first:stop], dialled))}
    return Texts(data[: offsets[-1]], offsets), others


@no_alloc
def _cut_plain(
    data: np.ndarray,
    offsets: np.ndarray,
    dialled: bool,
    out: np.ndarray,
    out_offsets: np.ndarray,
    may_be_address: np.ndarray,
) -> None:
    for i in range(len(offsets) - 1):
        first = offsets[i]
        stop = offsets[i + 1]
        scheme = 0
        for at in range(first, min(first + 4, stop)):
            scheme = scheme << 8 | wide(data[at])
        if scheme in (_SIP, _TEL) and first + 4 < stop:
            has_plus = data[first + 4] == _PLUS
            digits = first + 4 + has_plus
            end = digits
            while end < stop and _ZERO <= data[end] <= _NINE:
                end += 1
            if (dialled or has_plus) and end > digits and (end == stop or data[end] == _AT):
                first += 4
                stop = end
        to = out_offsets[i]
        for at in range(first, stop):
            c = data[at]
            out[to] = c
            to += 1
            follows_a_number = c == _AT and (data[first] == _PLUS or _ZERO <= data[first] <= _NINE)
            if (c in (_COLON, _ANGLE) or follows_a_number) and stop - first <= _LONGEST_ADDRESS:
                may_be_address[i] = True
        out_offsets[i + 1] = to


@lru_cache(maxsize=1 << 16)
def _split(raw: bytes, dialled: bool) -> Address | None:
    text = raw.decode(errors="replace")
    address = _ADDRESS.fullmatch(text) if len(raw) <= _LONGEST_ADDRESS else None
    if not address or not (address["scheme"] or address["host"] or (dialled and address["parameters"])):
        return None
    number = unquote(address["user"])
    if not (_DIAL_STRING if dialled else _NUMBER).fullmatch(number):
        return None
    if not number.startswith("+") and (context := _CONTEXT.search(unquote(text[address.end("user") :]))):
        number = _in_context(number, f"+{context[1]}", dialled)
    if number.startswith("+"):
        number = re.sub(r"[-.() ]", "", number.replace("(0)", ""))
    if not address["host"]:
        return Address(number, text)
    return Address(number, f"{address['scheme'] or ''}{address['user']}{address['host']}")


def _in_context(number: str, context: str, dialled: bool) -> str:
    """One switch puts a number behind its context, and another does not. So a dial string gets a part for each."""
    is_long = len(number) > LONGEST_EXTENSION
    if not dialled:
        return context + number if is_long and not number.startswith("0") else number
    if is_long:
        return f"{number}#{context}{number}"
    try:
        return context + number if phonenumbers.is_valid_number(phonenumbers.parse(context + number)) else number
    except phonenumbers.NumberParseException:
        return number
