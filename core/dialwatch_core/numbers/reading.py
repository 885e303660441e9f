"""The kernels that read one stretch of digits by a region's ways of dialling, and write its E.164 number.

Each writes at out[at:], and gives where the number ends, which is `at` if there is none.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.automaton import DEAD
from dialwatch_core.numbers.dialling import ANY, LONGEST_NATIONAL, LONGEST_NUMBER, OVERDIALLED, POSSIBLE, VALID
from dialwatch_core.numbers.kinds import PREMIUM, Number, classify
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.world import VALID_NUMBERS

_PLUS, _ZERO = b"+0"
_NO_HEAD = 1
_MEXICO = 52

# How a number was found.
GUESSED = 0
NATIONAL = 1
INTERNATIONAL = 2  # behind a + or an exit code


@no_alloc
def read(
    plan: NumberPlan, digits: np.ndarray, has_plus: bool, dialled: bool, out: np.ndarray, at: int
) -> tuple[int, int]:
    """Also gives how the number was found."""
    count = len(digits)
    if not (has_plus and digits[0] != _ZERO and (dialled or count <= LONGEST_NUMBER)):
        return _by_readings(plan, digits, dialled, out, at)
    stop = _judge(plan, out, at, _write(digits, 0, _NO_HEAD, 0, out, at), ANY)[1]
    if not dialled:
        return stop, INTERNATIONAL
    valid_stop = _valid_until(plan, out, at, stop)
    if valid_stop == stop:
        return stop, INTERNATIONAL
    if valid_stop > at:
        number = _number(plan, out, at, valid_stop)
        if number.kind == PREMIUM or number.abroad:
            return valid_stop if count > LONGEST_NUMBER or not number.abroad else stop, INTERNATIONAL
    if count > LONGEST_NATIONAL and not _number(plan, out, at, stop).abroad:
        return _by_readings(plan, digits, dialled, out, at)  # a switch may take +44 off +4400252..., and dial the rest
    return stop, INTERNATIONAL


@no_alloc
def _by_readings(plan: NumberPlan, digits: np.ndarray, dialled: bool, out: np.ndarray, at: int) -> tuple[int, int]:
    """The first that fits."""
    count = len(digits)
    for row in range(len(plan.readings)):
        reading = plan.readings[row]
        if reading["dialled_only"] and not dialled:
            continue
        state = row + 1
        for skipped in range(count - reading["fewest_digits"] + 1):
            if plan.prefix_ends[state] and count - skipped <= reading["most_digits"]:
                stop = _write(digits, skipped, reading["head"], reading["marker_at"], out, at)
                if stop > at and out[at + 1] != _ZERO:
                    stop = _accepted(plan, out, at, stop, reading["needs"], count, dialled)
                    if stop > at:
                        way = INTERNATIONAL if reading["head"] == _NO_HEAD else NATIONAL
                        return stop, GUESSED if reading["is_guess"] else way
            state = wide(plan.prefix_moves[state, digits[skipped] - _ZERO])
            if state == DEAD:
                break
    return at, GUESSED


@inline
def _accepted(plan: NumberPlan, out: np.ndarray, at: int, stop: int, needs: int, count: int, dialled: bool) -> int:
    """Surplus digits must not hide a premium-rate number. Nor may a long number pass for the cheap one it begins as."""
    if needs == OVERDIALLED:
        stop = _valid_until(plan, out, at, stop)
        return stop if stop > at and (count <= plan.longest_national or is_high_cost(plan, out, at, stop)) else at
    is_good, stop = _judge(plan, out, at, stop, needs)
    if not is_good:
        return at
    if dialled and needs != VALID:
        valid_stop = _valid_until(plan, out, at, stop)
        if valid_stop > at and _number(plan, out, at, valid_stop).kind == PREMIUM:
            return valid_stop
        if needs == ANY and count > LONGEST_NATIONAL and not is_high_cost(plan, out, at, stop):
            return at
    return stop


@no_alloc
def is_high_cost(plan: NumberPlan, out: np.ndarray, at: int, stop: int) -> bool:
    number = _number(plan, out, at, stop)
    return number.abroad or number.kind == PREMIUM


@no_alloc
def quality_of(plan: NumberPlan, out: np.ndarray, at: int, stop: int) -> int:
    if _valid_until(plan, out, at, stop) == stop:
        return VALID
    return POSSIBLE if _judge(plan, out, at, stop, POSSIBLE)[0] else ANY


@no_alloc
def _number(plan: NumberPlan, out: np.ndarray, at: int, stop: int) -> Number:
    packed = 2
    for i in range(at + 1, stop):
        packed = packed * 10 + wide(out[i]) - _ZERO
    return classify(plan, np.uint64(packed), 0)


@inline
def _valid_until(plan: NumberPlan, out: np.ndarray, at: int, stop: int) -> int:
    """Where the longest valid number ends that this one begins with."""
    valid_stop = at
    state = np.uint32(VALID_NUMBERS)
    for i in range(at + 1, stop):
        state = plan.moves[state, np.uint64(out[i] - _ZERO)]
        if plan.labels[state]:
            valid_stop = i + 1
    return valid_stop


@inline
def _write(digits: np.ndarray, first: int, head: int, marker_at: int, out: np.ndarray, at: int) -> int:
    """`+`, the head, and as many digits as a number can have. There is none if the marker 15 is missing."""
    marker = first + marker_at if marker_at else len(digits)
    if marker_at and (digits[marker] != _ZERO + 1 or digits[marker + 1] != _ZERO + 5):
        return at
    last = at + LONGEST_NUMBER
    out[at] = _PLUS
    while head > _NO_HEAD:
        at += 1
        out[at] = _ZERO + head % 10
        head //= 10
    for i in range(first, len(digits)):
        if at < last and not marker <= i < marker + 2:
            at += 1
            out[at] = digits[i]
    return at + 1


@no_alloc
def _judge(plan: NumberPlan, out: np.ndarray, at: int, stop: int, needs: int) -> tuple[bool, int]:
    """Whether the number at out[at:stop] is good enough, and where it ends once a stray national 0 is taken out.

    In Mexico that is the 1 which mobile numbers used to have.
    """
    code = 0
    national = at + 1
    while national < min(at + 4, stop) and not plan.lengths[code]:
        code = code * 10 + wide(out[national]) - _ZERO
        national += 1
    has_zero = national < stop and out[national] == _ZERO + (code == _MEXICO)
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
