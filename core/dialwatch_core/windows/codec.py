"""A line's counts and calls as few bytes. They are never stored, so the layout may change freely.

A number takes one byte for every seven bits. The counts come first: a byte for each cell, with four bits for each span,
and then as numbers the counts that are too large for that. The calls follow, newest first. Each call has:

- a byte of flags, with its destination class;
- a byte with its hour, its direction and whether it is new;
- how long before the next call it ended, and its duration;
- its peer: how many calls later it comes again, or else the bits in which it differs from the next call's;
- its cover, its id and its cost, if it has them.

Last comes the signalling: caller id, source and SIP code. These seldom change from one call to the next, so only the
changes are written, oldest first. A line that has none of them spends one byte.
"""

from typing import Any

import numpy as np

from dialwatch_core.calls import MINUTE, SECOND, UNRATED
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.channels import ENDS_A_RUN, LAST_DAY, NOWHERE, SPAN_CELLS, WINDOW, end_of
from dialwatch_core.windows.peers import next_with
from dialwatch_core.windows.store import NONE

_DESTINATION = 7  # the bits of the class. All are set for NOWHERE.
_IN_SECONDS = 8  # both times are whole seconds
_COMES_AGAIN = 16
_HAS_COVER = 32
_HAS_IDENT = 64
_HAS_COST = 128

# What a change of signalling holds. These bits stand below the count of calls since the last change.
_NEW_CALLER = 1
_NEW_SOURCE = 2
_NEW_SIP_CODE = 4
_CHANGE_BITS = 3

_LARGE = 15  # in the four bits of a count that is written as a number

_MORE = np.uint64(128)  # in each byte of a number but its last
_SEVEN = np.uint64(7)


def most_bytes(calls: int) -> int:
    return 11 * SPAN_CELLS + 52 * calls + 1


@inline
def _put(out: np.ndarray, at: int, number: np.uint64) -> int:
    while number >= _MORE:
        out[np.uint64(at)] = number % _MORE + _MORE
        number = number >> _SEVEN
        at += 1
    out[np.uint64(at)] = number
    return at + 1


@inline
def _get(data: np.ndarray, at: int) -> tuple[np.uint64, int]:
    number = np.uint64(0)
    shift = np.uint64(0)
    while data[np.uint64(at)] >= _MORE:
        number |= (np.uint64(data[np.uint64(at)]) - _MORE) << shift
        shift += _SEVEN
        at += 1
    return number | np.uint64(data[np.uint64(at)]) << shift, at + 1


@inline
def _put_four(out: np.ndarray, at: int, bits: np.uint32) -> int:
    for i in range(4):
        out[np.uint64(at + i)] = wide(bits) >> 8 * i & 255
    return at + 4


@inline
def _get_four(data: np.ndarray, at: int) -> Any:
    bits = 0
    for i in range(4):
        bits |= wide(data[np.uint64(at + i)]) << 8 * i
    return np.uint32(bits)


@inline
def write_counts(counts: np.ndarray, out: np.ndarray) -> int:
    """Returns where in `out` they end."""
    for cell in range(SPAN_CELLS):
        out[cell] = min(counts[WINDOW, cell], _LARGE) + 16 * min(counts[LAST_DAY, cell], _LARGE)
    at = SPAN_CELLS
    for span in range(2):
        for cell in range(SPAN_CELLS):
            if counts[span, cell] >= _LARGE:
                at = _put(out, at, np.uint64(counts[span, cell]))
    return at


@inline
def read_counts(data: np.ndarray, at: int, counts: np.ndarray) -> int:
    for cell in range(SPAN_CELLS):
        both = data[np.uint64(at + cell)]
        counts[WINDOW, cell] = both % 16
        counts[LAST_DAY, cell] = both // 16
    at += SPAN_CELLS
    for span in range(2):
        for cell in range(SPAN_CELLS):
            if counts[span, cell] == _LARGE:
                counts[span, cell], at = _get(data, at)
    return at


@inline
def _write_signalling(calls: np.ndarray, first: int, stop: int, out: np.ndarray, at: int) -> int:
    caller = source = sip_code = 0
    changed_at = first
    for i in range(first, stop):
        call = calls[np.uint64(i)]
        change = _NEW_CALLER * (call["caller"] != caller) + _NEW_SOURCE * (call["source"] != source)
        change += _NEW_SIP_CODE * (call["sip_code"] != sip_code)
        if change:
            caller, source, sip_code = wide(call["caller"]), wide(call["source"]), wide(call["sip_code"])
            at = _put(out, at, np.uint64((i - changed_at) << _CHANGE_BITS | change))
            changed_at = i
            if change & _NEW_CALLER:
                at = _put_four(out, at, call["caller"])
            if change & _NEW_SOURCE:
                at = _put(out, at, np.uint64(source))
            if change & _NEW_SIP_CODE:
                at = _put(out, at, np.uint64(sip_code))
    return _put(out, at, np.uint64(0))


@inline
def _read_signalling(data: np.ndarray, at: int, calls: np.ndarray, first: int, stop: int) -> None:
    caller = np.uint32(0)
    source = sip_code = np.uint64(0)
    changed_at = first
    change, at = _get(data, at)
    for i in range(first, stop):
        if change and i == changed_at + (wide(change) >> _CHANGE_BITS):
            changed_at = i
            if wide(change) & _NEW_CALLER:
                caller = _get_four(data, at)
                at += 4
            if wide(change) & _NEW_SOURCE:
                source, at = _get(data, at)
            if wide(change) & _NEW_SIP_CODE:
                sip_code, at = _get(data, at)
            change, at = _get(data, at)
        call = calls[np.uint64(i)]
        call["caller"] = caller
        call["source"] = source
        call["sip_code"] = sip_code


@inline
def write_calls(calls: np.ndarray, first: int, stop: int, latest_ms: int, out: np.ndarray, at: int) -> int:
    """None of calls[first:stop] may end after `latest_ms`. Returns where in `out` they end."""
    next_end_ms = latest_ms
    next_peer = np.uint64(0)
    for i in range(stop - 1, first - 1, -1):
        call = calls[i]
        before_ms = next_end_ms - end_of(call)
        duration_ms = wide(call["duration_ms"])
        again = NONE if call["again"] == NONE else next_with(calls, i + 1, stop, call["peer"])

        flags = call["destination"] & _DESTINATION
        flags += _IN_SECONDS * ((before_ms % SECOND == 0) & (duration_ms % SECOND == 0))
        flags += _COMES_AGAIN * (again != NONE)
        flags += _HAS_COVER * (call["cover"] != ENDS_A_RUN)
        flags += _HAS_IDENT * (call["ident"] != 0)
        flags += _HAS_COST * (call["cost"] != UNRATED)
        out[np.uint64(at)] = flags
        out[np.uint64(at + 1)] = 8 * call["hour"] + 2 * call["direction"] + call["new"]

        at = _put(out, at + 2, np.uint64(before_ms // SECOND if flags & _IN_SECONDS else before_ms))
        at = _put(out, at, np.uint64(duration_ms // SECOND if flags & _IN_SECONDS else duration_ms))
        at = _put(out, at, np.uint64(again - i) if flags & _COMES_AGAIN else call["peer"] ^ next_peer)
        if flags & _HAS_COVER:
            at = _put(out, at, np.uint64(call["cover"] - ENDS_A_RUN))
        if flags & _HAS_IDENT:
            at = _put_four(out, at, call["ident"])
        if flags & _HAS_COST:
            at = _put_four(out, at, np.float32(call["cost"]).view(np.uint32))
        next_end_ms -= before_ms
        next_peer = call["peer"]
    return _write_signalling(calls, first, stop, out, at)


@no_alloc
def read_calls(data: np.ndarray, at: int, latest_ms: int, calls: np.ndarray, first: int, stop: int) -> None:
    """Fill calls[first:stop], and link those with the same peer again."""
    end_ms = latest_ms
    peer = np.uint64(0)
    for i in range(stop - 1, first - 1, -1):
        call = calls[np.uint64(i)]
        flags = wide(data[np.uint64(at)])
        details = wide(data[np.uint64(at + 1)])
        call["destination"] = NOWHERE if flags & _DESTINATION == _DESTINATION else flags & _DESTINATION
        call["hour"] = details >> 3
        call["direction"] = details >> 1 & 3
        call["new"] = details & 1

        unit_ms = SECOND if flags & _IN_SECONDS else 1
        before, at = _get(data, at + 2)
        duration, at = _get(data, at)
        end_ms -= wide(before) * unit_ms
        call["duration_ms"] = wide(duration) * unit_ms
        call["minute"] = (end_ms - (duration > 0)) // MINUTE
        call["tick_ms"] = end_ms - wide(call["minute"]) * MINUTE

        number, at = _get(data, at)
        if flags & _COMES_AGAIN:
            later = calls[np.uint64(i) + number]
            later["before"] = call["minute"]
            call["again"] = later["minute"]
            peer = later["peer"]
        else:
            call["again"] = NONE
            peer ^= number
        call["peer"] = peer

        call["cover"] = ENDS_A_RUN
        call["ident"] = 0
        call["cost"] = UNRATED
        if flags & _HAS_COVER:
            cover, at = _get(data, at)
            call["cover"] = wide(cover) + ENDS_A_RUN
        if flags & _HAS_IDENT:
            call["ident"] = _get_four(data, at)
            at += 4
        if flags & _HAS_COST:
            call["cost"] = np.uint32(_get_four(data, at)).view(np.float32)
            at += 4
    _read_signalling(data, at, calls, first, stop)
