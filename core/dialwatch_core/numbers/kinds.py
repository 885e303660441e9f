"""The kind and the destination of a packed peer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import OPAQUE, Calls
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.automaton import DEAD
from dialwatch_core.numbers.destinations import NOWHERE, OWN_COUNTRY, UNKNOWN_COUNTRY
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION
from dialwatch_core.numbers.plan import (
    EMERGENCY,
    FOREIGN,
    HOME,
    INTERNAL,
    INVALID,
    KIND_NAMES,
    MOBILE,
    PREMIUM,
    SATELLITE,
    TOLL_FREE,
    NumberPlan,
)
from dialwatch_core.numbers.world import DESTINATION_PREFIXES, VALID_NUMBERS

__all__ = [
    "EMERGENCY",
    "FOREIGN",
    "HOME",
    "INTERNAL",
    "INVALID",
    "KIND_NAMES",
    "MOBILE",
    "PREMIUM",
    "SATELLITE",
    "TOLL_FREE",
]

POWERS = 10 ** np.arange(19, dtype=np.int64)
_TEN = np.uint64(10)

# E.164: codes that begin with 1 or 7 have one digit, these have two, and the rest have three.
_TWO_DIGIT_CODES = np.zeros(100, np.bool_)
for _first, _last in (
    *((20, 20), (27, 27), (30, 34), (36, 36), (39, 41), (43, 49), (51, 58)),
    *((60, 66), (81, 82), (84, 84), (86, 86), (90, 95), (98, 98)),
):
    _TWO_DIGIT_CODES[_first : _last + 1] = True


class Number(NamedTuple):
    peer: np.uint64
    kind: int
    destination: int
    abroad: bool


@inline
def own_country(names: np.ndarray, at: int, size: int) -> int:
    """The subscriber's country code, packed like a peer; 0 unless the name is an international number."""
    if size > 6 and names[at] == 43:
        at += 1
    elif size > 6 and names[at] == 48 and names[at + 1] == 48:
        at += 2
    else:
        return 0
    code = 0
    for i in range(3):
        digit = wide(names[at + i]) - 48
        if not 0 <= digit <= 9:
            return 0
        code = code * 10 + digit
        if (i == 0 and (code == 1 or code == 7)) or (i == 1 and _TWO_DIGIT_CODES[code]):
            return 2 * POWERS[i + 1] + code
    return 2000 + code


@inline
def classify(plan: NumberPlan, peer: np.uint64, country: int) -> Number:
    """`country` is what own_country gives for the subscriber. It matters only to a plan with no region."""
    if peer == 0 or peer >= OPAQUE:
        return Number(peer, wide(INTERNAL), wide(NOWHERE), False)
    if wide(peer) <= plan.emergency[-1]:
        for i in range(len(plan.emergency)):
            if plan.emergency[i] == wide(peer):
                return Number(peer, wide(EMERGENCY), wide(NOWHERE), False)

    # The automaton reads from the left, and division gives digits from the right.
    backwards = np.uint64(0)
    digits = 0
    rest = peer
    while rest >= _TEN:
        backwards = backwards * _TEN + rest % _TEN
        rest //= _TEN
        digits += 1

    if rest == 1:  # no `+`: a national spelling, or one that no reading explained
        if digits <= LONGEST_EXTENSION:
            return Number(peer, wide(INTERNAL), wide(NOWHERE), False)
        if digits > plan.longest_national:
            return Number(peer, wide(INVALID), wide(UNKNOWN_COUNTRY), True)
        return Number(peer, wide(HOME), plan.home, False)

    meaning = plan.meanings[_label(plan, backwards, digits)]
    destination = wide(meaning["destination"])
    has_no_country = plan.home == OWN_COUNTRY and destination == UNKNOWN_COUNTRY and digits > 3
    if has_no_country and wide(peer) // POWERS[digits - 3] == country:  # but its code is the line's own
        return Number(peer, wide(HOME), plan.home, False)
    abroad = meaning["home_code"] != country if plan.home == OWN_COUNTRY else destination != plan.home
    kind = wide(meaning["kind"])
    if abroad and kind in (HOME, MOBILE, TOLL_FREE):
        kind = FOREIGN
    return Number(peer, kind, destination, abroad)


@inline
def _label(plan: NumberPlan, backwards: np.uint64, digits: int) -> int:
    """The label of a valid number; else that of the longest prefix that tells a destination; else 0."""
    state = np.uint32(VALID_NUMBERS)
    rest = backwards
    for _ in range(digits):
        state = plan.moves[state, rest % _TEN]
        rest //= _TEN
    label = wide(plan.labels[state])
    if label:
        return label
    state = np.uint32(DESTINATION_PREFIXES)
    for _ in range(digits):
        state = plan.moves[state, backwards % _TEN]
        backwards //= _TEN
        if state == DEAD:
            break
        if plan.labels[state]:
            label = wide(plan.labels[state])
    return label


def classify_peer(plan: NumberPlan, peer: int, country: int = 0) -> Number:
    return classify(plan, np.uint64(peer), country)


def classify_calls(plan: NumberPlan, calls: Calls) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each call, the peer's kind, its destination, and whether it is abroad."""
    kinds = np.empty(len(calls), np.uint8)
    destinations = np.empty(len(calls), np.int16)
    abroad = np.empty(len(calls), np.bool_)
    _classify_rows(plan, calls.rows, calls.names, kinds, destinations, abroad)
    return kinds, destinations, abroad


@no_alloc
def _classify_rows(
    plan: NumberPlan,
    rows: np.ndarray,
    names: np.ndarray,
    kinds: np.ndarray,
    destinations: np.ndarray,
    abroad: np.ndarray,
) -> None:
    for i in range(len(rows)):
        call = rows[i]
        number = classify(plan, call["peer"], own_country(names, call["name_at"], call["name_size"]))
        kinds[i] = number.kind
        destinations[i] = number.destination
        abroad[i] = number.abroad
