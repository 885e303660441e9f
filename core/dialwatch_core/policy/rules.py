"""Whether a profile permits one call, by where it goes and when. This needs no state.

A call at home always passes, unless it is to a premium-rate number that the profile bars.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, IN, MINUTE
from dialwatch_core.jit import by_reference, inline, no_alloc, wide
from dialwatch_core.numbers.destinations import DESTINATIONS, UNKNOWN_COUNTRY
from dialwatch_core.numbers.kinds import classify, own_country
from dialwatch_core.numbers.plan import PREMIUM, NumberPlan
from dialwatch_core.numbers.prefixes import e164_number
from dialwatch_core.policy.profile import ANY_PREMIUM, WEEK_MINUTES, Profile, week_edges
from dialwatch_core.windows.locality import zone_table
from dialwatch_core.windows.store import NONE

# Why a call is outside its profile. The first that applies is given.
PERMITTED = 0
BARRED = 1
NOT_LISTED = 2
OUT_OF_HOURS = 3
BREACHES = (None, "barred", "destination", "hours")

# Each field is where an ascending list begins and ends in `Rules.lists`, or NONE twice.
TERMS = np.dtype([(name, "i4", 2) for name in ("destinations", "barred", "hours", "zone")])

_ANY_PREMIUM = -(10**6)
_FIRST_MONDAY_MS = 4 * DAY


@by_reference
class Rules(NamedTuple):
    """In a list of places, a prefix is packed like a peer, and a country is its destination, negated.

    A zone is the times from which its offsets hold, and then as many offsets.
    """

    terms: np.ndarray  # TERMS, by profile
    lists: np.ndarray

    @classmethod
    def of(cls, profiles: Sequence[Profile], timezone: str) -> Rules:
        lists: list[int] = []

        @cache
        def place(make: Callable[[Any], Iterable[int]], given: Hashable) -> tuple[int, int]:
            if given is None:
                return NONE, NONE
            first = len(lists)
            lists.extend(make(given))
            return first, len(lists)

        terms = [
            (
                place(_places, one.destinations),
                place(_places, one.barred or None),
                place(week_edges, one.hours),
                place(_zone, None if one.hours is None else one.timezone or timezone),
            )
            for one in profiles
        ]
        return cls(np.array(terms, np.int32).reshape(-1).view(TERMS), np.array(lists, np.int64))


def _places(names: tuple[str, ...]) -> list[int]:
    """A country that this release of `phonenumbers` lacks has no numbers."""
    codes = _codes()
    return sorted(int("2" + name[1:]) if name.startswith("+") else codes.get(name, 0) for name in names)


@cache
def _codes() -> dict[str | None, int]:
    return {one.region: -place for place, one in enumerate(DESTINATIONS)} | {ANY_PREMIUM: _ANY_PREMIUM}


def _zone(name: str) -> list[int]:
    return np.concatenate(zone_table(name)).tolist()


@inline
def _count_up_to(lists: np.ndarray, first: int, stop: int, value: int) -> int:
    return np.searchsorted(lists[first:stop], value, side="right")  # type: ignore[return-value]


@inline
def _has(lists: np.ndarray, extent: np.ndarray, value: int) -> bool:
    count = _count_up_to(lists, extent[0], extent[1], value)
    return count > 0 and lists[extent[0] + count - 1] == value


@no_alloc
def _covers(lists: np.ndarray, extent: np.ndarray, number: int, destination: int) -> bool:
    while number > 9:
        if _has(lists, extent, number):
            return True
        number //= 10
    return _has(lists, extent, -destination)


@no_alloc
def breach_of(rules: Rules, profile: int, plan: NumberPlan, peer: np.uint64, country: int, start_ms: int) -> int:
    """Of an outgoing call. `country` is the line's own, as for `classify`."""
    terms = rules.terms[profile]
    lists = rules.lists
    if terms["destinations"][0] == NONE and terms["barred"][0] == NONE and terms["hours"][0] == NONE:
        return PERMITTED
    number = classify(plan, peer, country)
    if number.destination == UNKNOWN_COUNTRY and e164_number(peer):  # as a wholesale switch writes it, with no +
        number = classify(plan, np.uint64(e164_number(peer)), country)
    if not number.abroad and number.kind != PREMIUM:
        return PERMITTED
    if terms["barred"][0] != NONE:
        if number.kind == PREMIUM and _has(lists, terms["barred"], _ANY_PREMIUM):
            return BARRED
        if _covers(lists, terms["barred"], wide(number.peer), number.destination):
            return BARRED
    if not number.abroad:
        return PERMITTED
    listed = terms["destinations"]
    if listed[0] != NONE and not _covers(lists, listed, wide(number.peer), number.destination):
        return NOT_LISTED
    if terms["hours"][0] != NONE:
        first, offsets = terms["zone"][0], (terms["zone"][0] + terms["zone"][1]) // 2
        local_ms = start_ms + lists[offsets + _count_up_to(lists, first, offsets, start_ms) - 1]
        minute = (local_ms - _FIRST_MONDAY_MS) // MINUTE % WEEK_MINUTES
        if _count_up_to(lists, terms["hours"][0], terms["hours"][1], minute) % 2 == 0:
            return OUT_OF_HOURS
    return PERMITTED


@no_alloc
def find_breaches(
    rules: Rules, plan: NumberPlan, rows: np.ndarray, names: np.ndarray, profiles: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(rows)):
        call = rows[i]
        if profiles[i] != NONE and call["direction"] != IN:
            country = own_country(names, call["name_at"], call["name_size"])
            out[i] = breach_of(rules, wide(profiles[i]), plan, call["peer"], country, call["start_ms"])
