"""Adding calls to totals, and saying how they compare with their line's past. Arrays of calls are rows of PRICED."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import lru_cache
from os.path import commonprefix
from typing import TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.attacks.blame import owners
from dialwatch_core.attacks.totals import MOST_RANGES, Sum, Totals, amount, by_destination, counted, listed
from dialwatch_core.calls import DAY, MINUTE, NEVER_MS, SECOND, mix
from dialwatch_core.intruders.pricer import Pricer
from dialwatch_core.jit import kernel, wide
from dialwatch_core.joins import is_in
from dialwatch_core.numbers.plan import MOBILE
from dialwatch_core.numbers.prefixes import (
    are_within,
    e164_number,
    e164_numbers,
    is_destination_or_within,
    packed_ranges,
    range_in,
)

MOST_HOURS = 1000  # past that, the oldest are summed by the day
MOST_CALLERS = 100  # prefixes that a flood is told by
FEWEST_FROM_CALLERS = 10
_QUARTER_MS = 15 * MINUTE  # every zone's offset is a multiple of it

_NOTHING = Sum()
_RESIDUE = 1e-7  # of money, that rounding may leave when calls are taken out again

# The sum of some calls that have a quarter of an hour, a destination or a range in common.
_GROUP = np.dtype([("by", "i8"), ("key", "i8"), ("calls", "i8"), ("ms", "i8"), ("cost", "f8"), ("before", "f8")])
_BY_QUARTER, _BY_DESTINATION, _BY_RANGE = range(3)

K = TypeVar("K")


@lru_cache(4096)
def _local_starts_ms(quarter: int, timezone: str) -> tuple[int, int]:
    """Of the hour and of the day that a quarter of an hour is in."""
    local = datetime.fromtimestamp(quarter * _QUARTER_MS / SECOND, ZoneInfo(timezone))
    midnight = local - timedelta(hours=local.hour, minutes=local.minute)
    return quarter * _QUARTER_MS - local.minute * MINUTE, round(midnight.timestamp() * SECOND)


def _add(sums: dict[K, Sum], key: K, part: tuple[int, int, float, float]) -> None:
    held = sums.get(key, _NOTHING)
    cost, before = (round(one, 9) if abs(one) > _RESIDUE else 0.0 for one in (held[2] + part[2], held[3] + part[3]))
    sums[key] = Sum(held[0] + part[0], held[1] + part[1], cost, before)
    if sums[key].calls <= 0:
        del sums[key]


@kernel
def _summed(calls: np.ndarray, places: np.ndarray, alerted_ms: int) -> tuple[np.ndarray, int, int, int, bool]:
    """Rows of _GROUP; the first start and the last end; how many are incoming; and whether the switch rated any."""
    groups = np.zeros(3 * len(calls), _GROUP)
    table = np.zeros(2 * len(groups), np.int64)  # by hash, 1 more than a group's row
    size = incoming = last_ms = 0
    first_ms = NEVER_MS
    is_rated = False
    for i, call in enumerate(calls):
        first_ms = min(first_ms, call["start_ms"])
        last_ms = max(last_ms, call["end_ms"])
        incoming += call["incoming"]
        is_rated |= call["rated"]
        for by, key in enumerate((call["start_ms"] // _QUARTER_MS, places[i], range_in(e164_number(call["peer"])))):
            at = wide(mix(np.uint64(key)) % np.uint64(len(table)))
            while table[at] and (groups[table[at] - 1]["by"] != by or groups[table[at] - 1]["key"] != key):
                at = (at + 1) % len(table)
            if not table[at]:
                size += 1
                table[at] = size
            group = groups[table[at] - 1]
            group["by"] = by
            group["key"] = key
            group["calls"] += 1
            group["ms"] += call["end_ms"] - call["start_ms"]
            group["cost"] += call["cost"]
            group["before"] += call["cost"] * (call["end_ms"] <= alerted_ms)
    return groups[:size], first_ms, last_ms, incoming, is_rated


def _add_range(ranges: dict[str, int], prefix: str, calls: int) -> None:
    if prefix in ranges or len(ranges) < MOST_RANGES:
        ranges[prefix] = ranges.get(prefix, 0) + calls
        if ranges[prefix] <= 0:
            del ranges[prefix]


def count_different(totals: Totals, calls: np.ndarray) -> None:
    """From all that is retained of a costless attack."""
    finished = calls[calls["up"] == 0]
    totals.counted_calls = len(finished)
    totals.numbers = int(np.count_nonzero(np.unique(finished["peer"])))
    totals.caller_ids = int(np.count_nonzero(np.unique(finished["caller"][~finished["incoming"]])))
    totals.callers = _busy_callers(finished[finished["incoming"]])


def _busy_callers(calls: np.ndarray) -> dict[str, int]:
    """The narrowest prefixes that each make many of the calls. At home, none is wider than a range."""
    numbers = e164_numbers(np.array(calls["peer"])).astype(np.uint64)
    least = max(FEWEST_FROM_CALLERS, len(calls) // MOST_CALLERS // 2)

    def busy(groups: np.ndarray, among: np.ndarray) -> list[np.ndarray]:
        keys, counts = np.unique(groups[among], return_counts=True)
        return [among & (groups == key) for key in keys[counts >= least]]

    def prefix_of(group: np.ndarray, outliers: float = 0.0) -> str:
        ordered = np.sort(numbers[group])
        skipped = int(outliers * len(ordered))
        return "+" + commonprefix([str(ordered[skipped]), str(ordered[-1 - skipped])])[1:]  # noqa: RUF071

    ranges = busy(packed_ranges(numbers), numbers > 0)
    is_left = (numbers > 0) & calls["abroad"] & ~np.any(ranges, axis=0)
    countries = [prefix_of(group, 0.05) for group in busy(calls["destination"], is_left)]
    wide = tuple(filter(is_destination_or_within, countries))
    prefixes = [*wide, *(prefix for prefix in map(prefix_of, ranges) if not prefix.startswith(wide))]
    counts = {prefix: int(are_within(numbers, prefix).sum()) for prefix in prefixes}
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MOST_CALLERS])


def add_calls(totals: Totals, pricer: Pricer, slot: int, calls: np.ndarray, alerted_ms: int, sign: int = 1) -> None:
    """Of finished calls. A sign of -1 takes them out again. `alerted_ms` is 0 until there is an alert."""
    if len(calls):
        totals.is_money |= pricer.tariff.is_money
        names = pricer.names_of(slot, calls["peer"])
        add_named_calls(totals, calls, names, pricer.windows.shape.timezone, alerted_ms, sign)


def add_named_calls(
    totals: Totals, calls: np.ndarray, names: list[str], timezone: str, alerted_ms: int, sign: int
) -> None:
    """With the name of each call's destination. The calls may be sightings too."""
    distinct = sorted(set(names))
    places = np.fromiter(map({name: place for place, name in enumerate(distinct)}.__getitem__, names), np.int64)
    groups, first_ms, last_ms, incoming, is_rated = _summed(calls, places, alerted_ms or NEVER_MS)
    for by, key, count, ms, cost, before in sorted(groups.tolist()):
        part = (sign * count, sign * ms, sign * cost, sign * before)
        if by == _BY_QUARTER:
            _add(totals.hours, _local_starts_ms(key, timezone)[0], part)
        elif by == _BY_DESTINATION:
            _add(totals.destinations, distinct[key], part)
        elif key and not totals.pattern:
            _add_range(totals.ranges, f"+{str(key)[1:]}", sign * count)
    if totals.pattern:
        totals.answered += sign * int(np.count_nonzero(calls["end_ms"] - calls["start_ms"]))
        totals.mobiles += sign * int((calls["kind"] == MOBILE).sum())
    totals.is_money |= bool(is_rated)
    totals.incoming += sign * int(incoming)
    if sign > 0:
        totals.first_ms = min(totals.first_ms or NEVER_MS, int(first_ms))
        totals.last_ms = max(totals.last_ms, int(last_ms))
    if len(totals.hours) > MOST_HOURS and sign > 0:
        for start_ms in sorted(totals.hours)[: -MOST_HOURS * 3 // 4]:
            _add(totals.hours, _local_starts_ms(start_ms // _QUARTER_MS, timezone)[1], totals.hours.pop(start_ms))


def note_calls_up(totals: Totals, pricer: Pricer, slot: int, calls: np.ndarray) -> None:
    """Set what is in progress, from the attack's recent calls. A call that still rings has no talk."""
    if not totals.up:
        totals.ended_at_once = totals.at_once
    totals.up = {}
    is_up = calls["up"] > 0
    is_made = ~calls["incoming"]
    totals.at_once = totals.ended_at_once = max(totals.ended_at_once, _most_at_once(calls, is_made & ~is_up))
    if len(up := calls.compress(is_up)):
        totals.is_money |= pricer.tariff.is_money
        totals.first_ms = min(totals.first_ms or NEVER_MS, int(up["start_ms"].min()))
        talks_ms = ((up["end_ms"] - up["start_ms"]) * up["answered"]).tolist()
        for name, talk_ms, cost in zip(pricer.names_of(slot, up["peer"]), talks_ms, up["cost"].tolist(), strict=True):
            _add(totals.up, name, (1, talk_ms, cost, 0.0))
        totals.at_once = max(totals.at_once, _most_at_once(calls, is_made & (calls["answered"] | ~is_up)))


def _most_at_once(calls: np.ndarray, which: np.ndarray) -> int:
    starts_ms, ends_ms = calls["start_ms"][which], calls["end_ms"][which]
    # Where times are only to the minute, calls that are shorter than that may not have met.
    is_talk = ends_ms - starts_ms >= (1 if np.count_nonzero(starts_ms % MINUTE) else MINUTE)
    starts_ms, ends_ms = starts_ms[is_talk], ends_ms[is_talk]
    if len(starts_ms) < 2:
        return len(starts_ms)
    starts_ms.sort()
    ends_ms.sort()
    return int((np.arange(1, len(starts_ms) + 1) - ends_ms.searchsorted(starts_ms, "right")).max())


def remark_on(totals: Totals, pricer: Pricer, slot: int, calls: np.ndarray, own: np.ndarray) -> str:
    """`calls` are all that the line retains, and `own` marks those in the totals."""
    made = own & ~calls["incoming"]
    if not made.any():
        return ""
    began_ms = pricer.began_ms(slot)
    first_ms = int(calls["end_ms"][made].min())
    if began_ms > first_ms - DAY:
        return "this line has no calls on record from over a day before"

    earlier = ~own & ~calls["incoming"] & (calls["end_ms"] < first_ms)
    earlier &= is_in(calls["destination"], calls["destination"][made])
    days = (first_ms - began_ms) / DAY
    span = f"in about {counted(round(days), 'day')} of records"
    new = calls[made & ~is_in(calls["destination"], calls["destination"][earlier])]
    if len(new) == made.sum():
        return f"this line has never called there {span}"
    if len(new):
        is_named = set(pricer.names_of(slot, new["peer"]))
        names = [name for name in by_destination([totals.destinations, totals.up]) if name in is_named]
        return f"this line has never called {listed(names or sorted(is_named))} {span}"
    usual = calls[earlier & owners(calls)]
    talk_ms = int((usual["end_ms"] - usual["start_ms"]).sum())
    if not talk_ms:
        return f"this line's earlier calls there {'had no answer' if len(usual) else 'were an attack too'}"
    a_day = amount(usual["cost"].sum() / days, talk_ms / days, totals.is_money)
    return f"this line's calls there usually come to {a_day} a day"
