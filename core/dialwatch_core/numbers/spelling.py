"""Brings every spelling of a number to E.164. What is no whole number, such as an extension, stays as it is.

A SIP or tel address is first reduced to the number in it. With no region, that is all that happens. With one, any
clutter is taken off, and the region's readings are tried in turn.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from dialwatch_core.calls import Texts
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.addresses import unwrap_plain_addresses
from dialwatch_core.numbers.automaton import DEAD
from dialwatch_core.numbers.clutter import uncluttered
from dialwatch_core.numbers.dialling import ANY, LONGEST_NUMBER, POSSIBLE, VALID
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.world import VALID_NUMBERS

_PLUS, _ZERO, _NINE, _STAR, _HASH, _OPEN, _CLOSE = b"+09*#()"
_MOST_DIALLED = 32  # digits, with every prefix
_GROWTH = 8  # the most that a text can gain: a `+`, a country code and an area code

_SEPARATORS = np.zeros(256, np.bool_)
_SEPARATORS[list(b" \t-./()")] = True
# The bytes of the no-break spaces, dashes and direction marks that come with a number copied from a page.
_SEPARATORS[list("\u00a0\u202f\u2010\u2011\u2012\u2013\u202a\u202c\u202d\u200e".encode())] = True


def normalise_peers(plan: NumberPlan, peers: Texts) -> Texts:
    """The numbers that were dialled, or that called."""
    return _normalise(plan, peers, dialled=True)


def normalise_subscribers(plan: NumberPlan, subscribers: Texts) -> Texts:
    """A subscriber may be any name, so fewer guesses are made than for a peer."""
    return _normalise(plan, subscribers, dialled=False)


def normalise_peer(plan: NumberPlan, peer: str) -> str:
    return normalise_peers(plan, Texts.of([peer])).data.tobytes().decode()


def normalise_subscriber(plan: NumberPlan, subscriber: str) -> str:
    return normalise_subscribers(plan, Texts.of([subscriber])).data.tobytes().decode()


def _normalise(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    texts = _unwrap_addresses(plan, texts, dialled)
    if not len(plan.readings):
        return texts
    return _respelled(plan, _without_clutter(plan, texts, dialled), dialled)


def _without_clutter(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    numbers = uncluttered(texts, dialled)
    if numbers and not dialled:  # a subscriber may be any name, and changes only if it is a whole number
        is_whole = _are_whole_numbers(plan, list(numbers.values()))
        numbers = {row: number for (row, number), whole in zip(numbers.items(), is_whole, strict=True) if whole}
    return _replaced(texts, numbers)


def _are_whole_numbers(plan: NumberPlan, subscribers: list[str]) -> list[bool]:
    numbers = Texts.of(subscribers)
    if len(plan.readings):
        numbers = _respelled(plan, numbers, dialled=False)
    return (numbers.data[numbers.offsets[:-1]] == _PLUS).tolist()


def _respelled(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    data = np.empty(len(texts.data) + _GROWTH * len(texts.offsets) + _MOST_DIALLED, np.uint8)
    offsets = np.zeros(len(texts.offsets), np.int64)
    _respell_all(plan, texts.data, texts.offsets, dialled, np.empty(_MOST_DIALLED, np.uint8), data, offsets)
    return Texts(data[: offsets[-1]], offsets)


def _unwrap_addresses(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    texts, addresses = unwrap_plain_addresses(texts, dialled)
    if not addresses:
        return texts
    numbers = {row: address.number for row, address in addresses.items()}
    if not dialled:
        # 201 at one host and 201 at another are two lines, so a subscriber loses its host only if it is a whole number.
        for row, is_whole in zip(addresses, _are_whole_numbers(plan, list(numbers.values())), strict=True):
            if not is_whole:
                numbers[row] = addresses[row].without_parameters
    return _replaced(texts, numbers)


def _replaced(texts: Texts, by_row: Mapping[int, str]) -> Texts:
    if not by_row:
        return texts
    raw = texts.data.tobytes()
    pieces = [raw[first:stop] for first, stop in pairwise(texts.offsets.tolist())]
    for row, text in by_row.items():
        pieces[row] = text.encode()
    return Texts(np.frombuffer(bytearray().join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)]))


@no_alloc
def _respell_all(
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
        count, has_plus = _gather_digits(data, offsets[i], offsets[i + 1], dialled, digits)
        stop = at
        if has_plus and 0 < count <= LONGEST_NUMBER and digits[0] != _ZERO:
            stop = _write(digits, 0, count, 1, 0, out, at)
            stop = _judge(plan, out, at, stop, ANY)[1]
        elif count > 3:
            stop = _read(plan, digits, count, dialled, out, at)
        if stop == at:
            ends_with_hash = count > 0 and data[offsets[i + 1] - 1] == _HASH
            for source in range(offsets[i], offsets[i + 1] - ends_with_hash):
                out[stop] = data[source]
                stop += 1
        out_offsets[i + 1] = stop


@inline
def _gather_digits(data: np.ndarray, first: int, stop: int, dialled: bool, digits: np.ndarray) -> tuple[int, bool]:
    """Copy a number's digits. Gives their count, which is 0 if the text is no number, and whether a `+` led them."""
    count = 0
    has_plus = False
    for at in range(first, stop):
        c = data[at]
        if _ZERO <= c <= _NINE and count < _MOST_DIALLED:
            # The zero of +44 (0)20 is not dialled from abroad.
            is_aside = c == _ZERO and count > 0 and at + 1 < stop and data[at - 1] == _OPEN and data[at + 1] == _CLOSE
            if not is_aside:
                digits[count] = c
                count += 1
        elif c == _PLUS and count == 0:
            has_plus = True
        elif dialled and c in (_HASH, _STAR):
            # A last # ends the dialling. Any other mark ends a feature's or a trunk's code, which is left out.
            if at + 1 < stop or c == _STAR:
                count = 0
        elif not _SEPARATORS[c]:
            return 0, False
    return count, has_plus


@no_alloc
def _read(plan: NumberPlan, digits: np.ndarray, count: int, dialled: bool, out: np.ndarray, at: int) -> int:
    """Write the number that the first fitting reading gives. Gives where it ends, which is `at` if none fits."""
    for row in range(len(plan.readings)):
        reading = plan.readings[row]
        if reading["dialled_only"] and not dialled:
            continue
        state = row + 1
        for skipped in range(count - reading["fewest_digits"] + 1):
            if plan.prefix_ends[state] and count - skipped <= reading["most_digits"]:
                stop = _write(digits, skipped, count, reading["head"], reading["marker_at"], out, at)
                if at < stop <= at + 1 + LONGEST_NUMBER and out[at + 1] != _ZERO:
                    is_good, stop = _judge(plan, out, at, stop, reading["needs"])
                    if is_good:
                        return stop
            state = wide(plan.prefix_moves[state, digits[skipped] - _ZERO])
            if state == DEAD:
                break
    return at


@inline
def _write(digits: np.ndarray, first: int, stop: int, head: int, marker_at: int, out: np.ndarray, at: int) -> int:
    """Write `+`, the head and the digits. Gives where they end, which is `at` if the marker 15 is missing."""
    marker = first + marker_at if marker_at else stop
    if marker_at and (digits[marker] != _ZERO + 1 or digits[marker + 1] != _ZERO + 5):
        return at
    out[at] = _PLUS
    while head > 1:
        at += 1
        out[at] = _ZERO + head % 10
        head //= 10
    for i in range(first, stop):
        if not marker <= i < marker + 2:
            at += 1
            out[at] = digits[i]
    return at + 1


@inline
def _judge(plan: NumberPlan, out: np.ndarray, at: int, stop: int, needs: int) -> tuple[bool, int]:
    """Whether the number at out[at:stop] is good enough, and where it ends once a stray national 0 is taken out."""
    code = 0
    national = at + 1
    while national < min(at + 4, stop) and not plan.lengths[code]:
        code = code * 10 + wide(out[national]) - _ZERO
        national += 1
    has_zero = national < stop and out[national] == _ZERO
    if needs == ANY and not has_zero:
        return True, stop
    quality = _quality(plan, out, at, code, national, national, stop)
    if has_zero and quality != VALID:
        without_zero = _quality(plan, out, at, code, national, national + 1, stop)
        if without_zero > quality:
            for i in range(national, stop - 1):
                out[i] = out[i + 1]
            return without_zero >= needs, stop - 1
    return quality >= needs, stop


@inline
def _quality(plan: NumberPlan, out: np.ndarray, at: int, code: int, code_stop: int, national: int, stop: int) -> int:
    """Of the country code at out[at + 1 : code_stop] and the national number at out[national:stop]."""
    if not plan.lengths[code] >> (stop - national) & 1:
        return ANY
    state = np.uint32(VALID_NUMBERS)
    for i in range(at + 1, stop):
        if not code_stop <= i < national:
            state = plan.moves[state, np.uint64(out[i] - _ZERO)]
    return VALID if plan.labels[state] else POSSIBLE
