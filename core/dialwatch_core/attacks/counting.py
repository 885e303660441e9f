"""Adding calls to totals, and saying how they compare with their line's past. Arrays of calls are rows of PRICED."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from os.path import commonprefix
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.attacks.blame import owners
from dialwatch_core.attacks.totals import MOST_RANGES, Sum, Totals, amount, by_destination, counted, listed
from dialwatch_core.calls import DAY, MINUTE, NEVER_MS, SECOND
from dialwatch_core.intruders.pricer import Pricer
from dialwatch_core.numbers.plan import MOBILE
from dialwatch_core.numbers.prefixes import are_within, e164_numbers, is_destination_or_within, packed_ranges

MOST_HOURS = 1000  # past that, the oldest are summed by the day
MOST_CALLERS = 100  # prefixes that a flood is told by
FEWEST_FROM_CALLERS = 10
_QUARTER_MS = 15 * MINUTE  # every zone's offset is a multiple of it

_NOTHING = Sum()
_RESIDUE = 1e-7  # of money, that rounding may leave when calls are taken out again

K = TypeVar("K")


@lru_cache(4096)
def _local_starts_ms(quarter: int, timezone: str) -> tuple[int, int]:
    """Of the hour and of the day that a quarter of an hour is in."""
    local = datetime.fromtimestamp(quarter * _QUARTER_MS / SECOND, ZoneInfo(timezone))
    midnight = local - timedelta(hours=local.hour, minutes=local.minute)
    return quarter * _QUARTER_MS - local.minute * MINUTE, round(midnight.timestamp() * SECOND)


def _add(sums: dict[K, Sum], key: K, part: Sum) -> None:
    held = sums.get(key, _NOTHING)
    cost, before = (round(one, 9) if abs(one) > _RESIDUE else 0.0 for one in (held[2] + part[2], held[3] + part[3]))
    sums[key] = Sum(held[0] + part[0], held[1] + part[1], cost, before)
    if sums[key].calls <= 0:
        del sums[key]


def _summed(keys: np.ndarray, parts: np.ndarray) -> Iterator[tuple[Any, Sum]]:
    distinct, sums = keys[:1], parts.sum(0, keepdims=True)
    if len(keys) > 1 and (keys != keys[0]).any():
        distinct, places = np.unique(keys, return_inverse=True)
        sums = np.column_stack([np.bincount(places, column) for column in parts.T])
    for key, (calls, ms, *costs) in zip(distinct.tolist(), sums.tolist(), strict=True):
        yield key, Sum(round(calls), round(ms), *costs)


def _add_ranges(ranges: dict[str, int], peers: np.ndarray, sign: int) -> None:
    prefixes, counts = np.unique(packed_ranges(e164_numbers(np.array(peers)).astype(np.uint64)), return_counts=True)
    for packed, count in zip(map(str, prefixes.tolist()), counts.tolist(), strict=True):
        prefix = f"+{packed[1:]}"
        if packed != "0" and (prefix in ranges or len(ranges) < MOST_RANGES):
            ranges[prefix] = ranges.get(prefix, 0) + sign * count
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
    totals.is_money |= bool(calls["rated"].any())
    lengths_ms = calls["end_ms"] - calls["start_ms"]
    is_early = calls["end_ms"] <= (alerted_ms or NEVER_MS)
    parts = sign * np.column_stack([np.ones(len(calls)), lengths_ms, calls["cost"], calls["cost"] * is_early])
    for quarter, part in _summed(calls["start_ms"] // _QUARTER_MS, parts):
        _add(totals.hours, _local_starts_ms(quarter, timezone)[0], part)
    places = {name: place for place, name in enumerate(sorted(set(names)))}
    for name, (_, part) in zip(places, _summed(np.array(list(map(places.get, names))), parts), strict=True):
        _add(totals.destinations, name, part)
    if totals.pattern:
        totals.answered += sign * int(np.count_nonzero(lengths_ms))
        totals.mobiles += sign * int((calls["kind"] == MOBILE).sum())
    else:
        _add_ranges(totals.ranges, calls["peer"], sign)
    totals.incoming += sign * int(calls["incoming"].sum())
    if sign > 0:
        totals.first_ms = min(totals.first_ms or NEVER_MS, int(calls["start_ms"].min()))
        totals.last_ms = max(totals.last_ms, int(calls["end_ms"].max()))
    if len(totals.hours) > MOST_HOURS and sign > 0:
        for start_ms in sorted(totals.hours)[: -MOST_HOURS * 3 // 4]:
            _add(totals.hours, _local_starts_ms(start_ms // _QUARTER_MS, timezone)[1], totals.hours.pop(start_ms))


def note_calls_up(totals: Totals, pricer: Pricer, slot: int, calls: np.ndarray) -> None:
    """Set what is in progress, from the attack's recent calls. A call that still rings has no talk."""
    up = calls[calls["up"] > 0]
    totals.up = {}
    if len(up):
        totals.is_money |= pricer.tariff.is_money
        totals.first_ms = min(totals.first_ms or int(up["start_ms"].min()), int(up["start_ms"].min()))
        for name, call in zip(pricer.names_of(slot, up["peer"]), up, strict=True):
            talk_ms = int(call["end_ms"] - call["start_ms"]) * bool(call["answered"])
            _add(totals.up, name, Sum(1, talk_ms, float(call["cost"])))
    totals.at_once = max(
        totals.at_once, most_at_once(calls[~calls["incoming"] & (calls["answered"] | (calls["up"] == 0))])
    )


def most_at_once(calls: np.ndarray) -> int:
    """Where times are only to the minute, calls that are shorter than that may not have met."""
    is_coarse = not (calls["start_ms"] % MINUTE).any()
    talks = calls[calls["end_ms"] - calls["start_ms"] >= (MINUTE if is_coarse else 1)]
    starts_ms = np.sort(talks["start_ms"])
    ended = np.sort(talks["end_ms"]).searchsorted(starts_ms, "right")
    return int((np.arange(1, len(talks) + 1) - ended).max(initial=0))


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
    earlier &= np.isin(calls["destination"], calls["destination"][made])
    days = (first_ms - began_ms) / DAY
    span = f"in about {counted(round(days), 'day')} of records"
    new = calls[made & ~np.isin(calls["destination"], calls["destination"][earlier])]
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
