"""A destination, as the whole network calls it. Its signs are for fraud that changes numbers too fast for a range.

A jump: many lines spend far more on numbers that are new to them than the network does on a busy day. That is how
fraud looks on a wholesale trunk with random callers. After a disaster the calls are short or do not get through,
whereas a fraud keeps them up, so short calls need a much larger jump.

Wangiri: far more lines than usual get a short call from there.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.intruders.pricing import CHEAP
from dialwatch_core.jit import no_alloc
from dialwatch_core.ranges.counters import (
    COST,
    OF_DESTINATION,
    Book,
    at,
    busy_day,
    cell,
    fill_past,
    is_due,
    link,
    subject_of,
    total,
)
from dialwatch_core.ranges.ranges import RINGS_FOR_EACH_TALK, RUNG, SHORT_CALL_MS
from dialwatch_core.ranges.sightings import DESTINATION, destination_in, lengths_of
from dialwatch_core.ranges.subjects import (
    NOBODY,
    Counted,
    Finding,
    Rules,
    Subject,
    added_cost,
    between,
    cost_of,
    different,
    span_ends,
    spend_by_line,
)

TIMES_USUAL = 4
JUMP_SPEND = 60.0  # in relative units
JUMP_SPEND_ON_SHORT_CALLS = 600.0
LONG_CALL_MS = 7 * MINUTE  # on average, over attempts
JUMP_LINES = 6
WANGIRI_LINES = 30
BUSY_ONE_IN = 10

# Further places in the sums of a day. The first two have even the calls whose ranges have been dealt with.
ALL_COST = 2
ALL_RUNG = 6
TALKS = 7


@dataclass(slots=True)
class Destination(Subject):
    KIND: ClassVar[int] = OF_DESTINATION


@no_alloc
def count_for_destination(book: Book, rules: Rules, serial: int, is_dealt_with: bool) -> bool:
    """Returns whether Python is to look. Only calls with a number or a destination that is new to their line count."""
    call = at(book.log, serial)
    if call["rate"] < CHEAP or not (call["new_number"] or call["new_destination"]):
        return False
    day = call["end_ms"] // DAY
    hour = call["end_ms"] // HOUR
    subject = subject_of(OF_DESTINATION, NOBODY, destination_in(call["number"]))
    daily = cell(book.days, OF_DESTINATION, subject, day, day, NOBODY)
    is_ring = call["incoming"] and call["end_ms"] - call["start_ms"] <= SHORT_CALL_MS
    daily["sums"][ALL_RUNG] += is_ring
    daily["sums"][ALL_COST] += added_cost(call)
    if is_dealt_with:
        return False
    if call["incoming"] and not is_ring:
        daily["sums"][TALKS] += 1
        return False
    link(book, daily, serial, OF_DESTINATION, DESTINATION)
    if is_ring:
        daily["sums"][RUNG] += 1
        seen = total(book.days, subject, day - 1, day, RUNG)
        if seen < max(WANGIRI_LINES, RINGS_FOR_EACH_TALK * total(book.days, subject, day - 1, day, TALKS)):
            return False
    else:
        daily["sums"][COST] += added_cost(call)
        cell(book.hours, OF_DESTINATION, subject, hour, day, NOBODY)["sums"][COST] += added_cost(call)
        seen = total(book.days, subject, day - 1, day + 1, COST)
        if not added_cost(call) or seen < JUMP_SPEND * rules.scale:
            return False
    days = fill_past(book.days, subject, rules.began_ms // DAY, day, day - 1, book.past)
    usual = busy_day(book.past, days, ALL_RUNG if is_ring else ALL_COST, BUSY_ONE_IN) * (2 if is_ring else 1)
    return days > 0 and seen >= TIMES_USUAL * usual and is_due(daily, 0 if is_ring else 1, hour)


def sign_on_destination(evidence: Counted, call: np.void, scale: float) -> Finding | None:
    end_ms = int(call["end_ms"])
    past = evidence.past(end_ms)
    usual = busy_day(past, len(past), ALL_COST, BUSY_ONE_IN)
    nearby = evidence.calls_for_a_sign(end_ms, DAY)
    for until_ms in span_ends(nearby, end_ms, DAY):
        calls = between(nearby, until_ms - DAY, until_ms)
        calls = calls.compress(calls["incoming"] == call["incoming"])
        if call["incoming"]:
            if different(calls["key"]) >= WANGIRI_LINES:
                return Finding("wangiri", until_ms, calls)
            continue
        spent = total(evidence.counters.book.hours, evidence.id, until_ms // HOUR - 23, until_ms // HOUR, COST)
        if not len(calls) or spent < max(JUMP_SPEND * scale, TIMES_USUAL * usual):
            continue
        are_long = lengths_of(calls).mean() >= LONG_CALL_MS
        if (are_long or spent >= JUMP_SPEND_ON_SHORT_CALLS * scale) and _is_spread(calls):
            return Finding("destination", until_ms, calls, usual, spent)
    return None


def _is_spread(calls: np.ndarray) -> bool:
    """What two lines do by themselves is left to their own alerts, and a meeting to its account's."""
    spend = spend_by_line(calls)[1]
    talks = np.where(calls["customer"], calls["customer"], calls["key"]) ^ calls["number"].astype(np.uint64)
    is_meeting = different(talks[calls["cost"] > 0]) < JUMP_LINES
    return len(spend) >= JUMP_LINES and not is_meeting and spend[:2].sum() <= cost_of(calls) / 2
