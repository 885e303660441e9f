"""Where and when a call was made, in the operator's terms: destination class and local hour."""

from __future__ import annotations

from datetime import datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.calls import HOUR, OPAQUE, SECOND, Texts, pack_peers
from dialwatch_core.jit import by_reference, inline, wide
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.prefixes import home_leads, spellings_of_prefix
from dialwatch_core.windows.channels import FIRST_LIST, FOREIGN, HOME, NOWHERE
from dialwatch_core.windows.shape import Shape

_FIRST_LEAD = 20_000  # +0000, packed like a peer
_ANY_LENGTH = 2**63 - 1


@by_reference
class Locality(NamedTuple):
    prefixes: np.ndarray  # packed like peers, ascending
    classes: np.ndarray
    home_is_set: bool  # by prefixes or a region, so that the subscriber's own country does not count
    home_leads: np.ndarray  # by an international number's first four digits, whether it is in the region
    too_long: int  # a national spelling, packed, is an odd international attempt from here on
    zone_from: np.ndarray  # the zone's offset is zone_offset[i] from zone_from[i] on
    zone_offset: np.ndarray

    @classmethod
    def of(cls, shape: Shape) -> Locality:
        groups = [(HOME, shape.home_prefixes), *enumerate(shape.prefix_lists.values(), FIRST_LIST)]
        leads = np.zeros(0, np.bool_)
        too_long = _ANY_LENGTH
        if region := shape.region:
            groups = [(kind, tuple(s for p in group for s in spellings_of_prefix(region, p))) for kind, group in groups]
            leads = home_leads(region)
            too_long = 10 ** (NumberPlan.of(region).longest_national + 1)
        classes = {int(p): kind for kind, group in groups for p in pack_peers(*Texts.of(group))}
        prefixes = sorted(classes)
        return cls(
            np.array(prefixes, np.int64),
            np.array([classes[p] for p in prefixes], np.int64),
            bool(shape.home_prefixes or shape.region),
            leads,
            too_long,
            *zone_table(shape.timezone),
        )


@cache
def zone_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Every change of offset from 1970 to 2100, by weekly steps and bisection."""
    zone = ZoneInfo(name)
    week = 7 * 86400

    def offset(at: int) -> int:
        return int(datetime.fromtimestamp(at, zone).utcoffset().total_seconds())  # type: ignore[union-attr]

    starts = [-(2**40)]
    offsets = [offset(0)]
    for high in range(week, 130 * 365 * 86400, week):
        if offset(high) != offsets[-1]:
            low = high - week
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == offsets[-1] else (low, middle)
            starts.append(high)
            offsets.append(offset(high))
    return np.array(starts, np.int64) * SECOND, np.array(offsets, np.int64) * SECOND


@inline
def _last_at_most(values: np.ndarray, x: int) -> int:
    low = 0
    high = len(values)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] <= x:
            low = middle + 1
        else:
            high = middle
    return low - 1


@inline
def local_hour(locality: Locality, at: int) -> int:
    return (at + locality.zone_offset[_last_at_most(locality.zone_from, at)]) // HOUR % 24


@inline
def destination(locality: Locality, peer: np.uint64, country: int) -> int:
    """The class of the longest listed prefix; else home for a national spelling, the region or the own country."""
    if peer == 0 or peer >= OPAQUE:
        return NOWHERE
    number = wide(peer)
    in_own_country = False
    in_region = len(locality.home_leads) > 0 and number < _FIRST_LEAD  # Australia's 000 is packed as +0
    while number > 9:
        if len(locality.prefixes):
            i = _last_at_most(locality.prefixes, number)
            if i >= 0 and locality.prefixes[i] == number:
                return locality.classes[i]
        in_own_country |= number == country
        if 0 <= number - _FIRST_LEAD < len(locality.home_leads):
            in_region = locality.home_leads[number - _FIRST_LEAD]
        number = wide(np.uint64(number) // np.uint64(10))
    if number == 1:
        return HOME if wide(peer) < locality.too_long else FOREIGN
    return HOME if in_region or (in_own_country and not locality.home_is_set) else FOREIGN
