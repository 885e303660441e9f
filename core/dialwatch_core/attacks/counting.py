"""Adding calls to totals, and saying how they compare with their line's past. Arrays of calls are rows of DEAR."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import lru_cache
from typing import TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.attacks.blame import owners
from dialwatch_core.attacks.totals import MOST_RANGES, Sum, Totals, amount, by_destination, counted, listed
from dialwatch_core.calls import DAY, MINUTE, SECOND
from dialwatch_core.intruders.pricer import Pricer
from dialwatch_core.numbers.prefixes import e164, range_of

MOST_HOURS = 1000  # past that, the oldest are summed by the day
_QUARTER_MS = 15 * MINUTE  # every zone's offset is a multiple of it

_NOTHING = Sum()

K = TypeVar("K")


@lru_cache(4096)
def _local_starts_ms(quarter: int, timezone: str) -> tuple[int, int]:
    """Of the hour and of the day that a quarter of an hour is in."""
    local = datetime.fromtimestamp(quarter * _QUARTER_MS / SECOND, ZoneInfo(timezone))
    midnight = local - timedelta(hours=local.hour, minutes=local.minute)
    return quarter * _QUARTER_MS - local.minute * MINUTE, round(midnight.timestamp() * SECOND)


def _add(sums: dict[K, Sum], key: K, part: Sum) -> None:
    held = sums.get(key, _NOTHING)
    sums[key] = Sum(held[0] + part[0], held[1] + part[1], round(held[2] + part[2], 9), round(held[3] + part[3], 9))
    if sums[key].calls <= 0:
        del sums[key]


def add_calls(totals: Totals, pricer: Pricer, slot: int, calls: np.ndarray, alerted_ms: int, sign: int = 1) -> None:
    """Of finished calls. A sign of -1 takes them out again. `alerted_ms` is 0 until there is an alert."""
    timezone = pricer.windows.shape.timezone
    columns = (calls[name].tolist() for name in ("peer", "start_ms", "end_ms", "cost", "incoming", "rated"))
    totals.is_money |= pricer.tariff.is_money
    for name, peer, start_ms, end_ms, cost, incoming, rated in zip(
        pricer.names_of(slot, calls["peer"]), *columns, strict=True
    ):
        is_early = not alerted_ms or end_ms <= alerted_ms
        part = Sum(sign, sign * (end_ms - start_ms), sign * cost, sign * cost * is_early)
        _add(totals.hours, _local_starts_ms(start_ms // _QUARTER_MS, timezone)[0], part)
        _add(totals.destinations, name, part)
        prefix = range_of(e164(peer))
        if prefix and (prefix in totals.ranges or len(totals.ranges) < MOST_RANGES):
            totals.ranges[prefix] = totals.ranges.get(prefix, 0) + sign
            if totals.ranges[prefix] <= 0:
                del totals.ranges[prefix]
        totals.incoming += sign * incoming
        totals.is_money |= rated
        if sign > 0:
            totals.first_ms = min(totals.first_ms or start_ms, start_ms)
            totals.last_ms = max(totals.last_ms, end_ms)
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
    talks = calls[calls["end_ms"] > calls["start_ms"]]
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
    span = f"in {counted(round(days), 'day')} of records"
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
