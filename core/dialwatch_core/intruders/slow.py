"""Slow fraud: a little each day, for weeks, so that no 24 hours look wrong.

Its sign is a leaky sum of the line's spend on numbers that are new to it, at modest prices too. Each call's part is
capped, so that one long talk is no sign. The line's earliest retained days say which numbers it knew, and how much it
spends on new ones anyway. So a line, or a whole network, has no sum in its first two days.

A call counts by how much its number looks rented. Those come in blocks, and a machine calls them. A new friend has one
number, and no two talks with them are as long.
Nothing is stored: the sum follows from the retained calls.
"""

from __future__ import annotations

import math

import numpy as np

from dialwatch_core.calls import DAY, HOUR, mix
from dialwatch_core.intruders.describing import LIKE_LENGTH, NEIGHBOURS, likeness
from dialwatch_core.intruders.habits import TALK_MS
from dialwatch_core.intruders.pricing import CHEAP, HIGH_RATE, Pricing, is_the_owners, list_calls, oldest_kept
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.destinations import DESTINATIONS
from dialwatch_core.numbers.plan import PREMIUM
from dialwatch_core.windows.channels import end_of
from dialwatch_core.windows.store import NONE, Store

TIMES_THE_THRESHOLD = 4.5  # the sum that raises an alert, against `risk_threshold`
LEAKS_MS = 10 * DAY  # in which a call's part falls to 1/e
MOST_PART = 2.0  # in relative units, as is the next
MOST_HIGH_PART = 4.0
HIGH_WEIGHT = 1.5
IN_A_BLOCK = 1.5  # the weight of a call to one of several neighbouring new numbers
ALONE = 0.75  # of the first call to any other, and of a further one that is about as long as the last
AGAIN = 0.2  # of another further one
TALKS_BACK = 0.1  # and of a call to a destination from which somebody has rung the line, and talked
LEAST_PAST_MS = 4 * DAY
MOST_RECENT_MS = 14 * DAY
# A fraud that begins within those first days would be taken for the past. So a young line is also held against less.
YOUNG_MS = 12 * DAY
YOUNG_PAST_MS = 30 * HOUR
YOUNG_WEIGHT = 2 / 3
LEAST_SPAN_MS = 20 * HOUR  # of a destination's calls, since one evening's burst is not slow
TIMES_USUAL = 3.0  # that a line may spend on new numbers in a destination, before any of it counts
MOST_COSTLY = 2000  # that a line retains. A busier one always has new numbers.

# A row is a number's, with its last talk, or a block's, with how many new `numbers` were called in it.
NUMBER = np.dtype(
    [("peer", "u8"), ("end_ms", "i8"), ("talk_ms", "i4"), ("numbers", "i2"), ("is_known", "?")], align=True
)
NUMBER_ROOM = 3 * MOST_COSTLY + 1
SPEND = np.dtype([("usual", "f8"), ("recent", "f8"), ("weight", "f8"), ("first_ms", "i8"), ("last_ms", "i8")])
HOME_BANDS = 8  # of price, which stand in for destinations at home
SPEND_ROOM = len(DESTINATIONS) + HOME_BANDS


@inline
def _place(call: np.void, scale: float) -> int:
    """Its row of SPEND."""
    if call["abroad"]:
        return wide(call["destination"])
    return SPEND_ROOM - HOME_BANDS + min(int(1.5 * math.log2(max(call["rate"] / (CHEAP * scale), 1.0))), HOME_BANDS - 1)


@inline
def _entry(numbers: np.ndarray, size: int, peer: np.uint64) -> np.void:
    place = wide(mix(peer) % np.uint64(size))
    while numbers[place]["peer"] != 0 and numbers[place]["peer"] != peer:
        place = (place + 1) % size
    numbers[place]["peer"] = peer
    return numbers[place]


@inline
def _weight(call: np.void, number: np.void, block: np.void) -> float:
    block["numbers"] += number["talk_ms"] == 0 and call["cost"] > 0
    if block["numbers"] > 1:
        return IN_A_BLOCK
    is_alike = likeness(call["end_ms"] - call["start_ms"], wide(number["talk_ms"])) <= LIKE_LENGTH
    is_alike &= call["start_ms"] >= number["end_ms"]  # or else colleagues have left one meeting together
    return ALONE if number["talk_ms"] == 0 or is_alike else AGAIN


@no_alloc
def slow_sum(
    store: Store, slot: int, pricing: Pricing, calls: np.ndarray, numbers: np.ndarray, spend: np.ndarray
) -> tuple[float, int]:
    """The sum, in money, and how many `calls` it has filled. Those behind the sum have a `posterior` above 0."""
    line = store.lines[slot]
    now_ms = line["latest_ms"]
    oldest = oldest_kept(store, slot)
    retained = line["base"] + line["size"] - oldest
    if not retained or now_ms - end_of(store.calls[oldest]) < 2 * DAY:
        return 0.0, 0
    began_ms = end_of(store.calls[oldest])
    count = list_calls(store, slot, pricing, 0, False, calls)
    if count == len(calls):
        return 0.0, 0

    scale = pricing.prices.scale
    young_ms = began_ms + YOUNG_PAST_MS
    recent_ms = max(began_ms + max(LEAST_PAST_MS, (now_ms - began_ms) // 3), now_ms - MOST_RECENT_MS)
    if now_ms - began_ms < YOUNG_MS:
        total = _sum_since(calls[:count], began_ms, recent_ms, now_ms, scale, numbers, spend)
        young = YOUNG_WEIGHT * _sum_since(calls[:count], began_ms, young_ms, now_ms, scale, numbers, spend)
        if young >= total:
            return young, count
    return _sum_since(calls[:count], began_ms, recent_ms, now_ms, scale, numbers, spend), count


@no_alloc
def _sum_since(
    calls: np.ndarray, began_ms: int, recent_ms: int, now_ms: int, scale: float, numbers: np.ndarray, spend: np.ndarray
) -> float:
    """The calls up to `recent_ms` are the past. Hardly anybody calls costly home numbers daily, so a short past excuses
    only calls abroad.
    """
    is_short = recent_ms - began_ms < LEAST_PAST_MS
    if now_ms < recent_ms + DAY // 2:
        return 0.0
    count = len(calls)
    size = 3 * count + 1
    for place in range(size):
        numbers[place]["peer"] = 0
        numbers[place]["is_known"] = False
        numbers[place]["talk_ms"] = numbers[place]["numbers"] = 0
    for i in range(count):
        there = spend[_place(calls[i], scale)]
        there["usual"] = there["recent"] = 0.0
        there["first_ms"] = there["last_ms"] = 0
        there["weight"] = 1.0
    for i in range(count):
        has_talked = calls[i]["incoming"] and calls[i]["end_ms"] - calls[i]["start_ms"] >= TALK_MS
        if has_talked and calls[i]["abroad"]:
            spend[_place(calls[i], scale)]["weight"] = TALKS_BACK
        is_past = calls[i]["end_ms"] <= recent_ms and (calls[i]["abroad"] or not is_short)
        if has_talked or calls[i]["is_excused"] or (is_past and not calls[i]["incoming"] and is_the_owners(calls[i])):
            _entry(numbers, size, calls[i]["peer"])["is_known"] = True

    # What a steady habit of the past days would have left in the sum by now.
    leak = (1 - math.exp((recent_ms - now_ms) / LEAKS_MS)) * LEAKS_MS / (recent_ms - began_ms)
    usual_in_all = 0.0
    for i in range(count):
        call = calls[i]
        call["posterior"] = 0.0
        if call["incoming"] or call["rate"] < CHEAP * scale / 2:
            continue
        number = _entry(numbers, size, call["peer"])
        part = min(call["cost"], MOST_PART * scale)
        if call["rate"] >= HIGH_RATE * scale and (call["abroad"] or call["kind"] != PREMIUM):
            part = min(HIGH_WEIGHT * call["cost"], MOST_HIGH_PART * scale)
        there = spend[_place(call, scale)]
        part *= there["weight"]
        if call["end_ms"] <= recent_ms and (call["abroad"] or not is_short):
            if not number["talk_ms"] and is_the_owners(call):
                there["usual"] += leak * part
                usual_in_all += leak * part
        elif call["is_excused"]:  # an analyst has said that so much is the owner's
            there["usual"] += math.exp((call["end_ms"] - now_ms) / LEAKS_MS) * part
        elif not number["is_known"] and call["claim"] == NONE:
            block = _entry(numbers, size, ~(call["peer"] // NEIGHBOURS))
            weight = math.exp((call["end_ms"] - now_ms) / LEAKS_MS) * _weight(call, number, block)
            there["recent"] += weight * part
            there["first_ms"] = there["first_ms"] or call["end_ms"]
            there["last_ms"] = call["end_ms"]
            call["posterior"] = 1.0
        if call["cost"] > 0:
            number["talk_ms"] = max(call["end_ms"] - call["start_ms"], 1)
            number["end_ms"] = call["end_ms"]

    return max(_beyond_the_usual(calls, scale, spend) - usual_in_all, 0.0)


@inline
def _beyond_the_usual(calls: np.ndarray, scale: float, spend: np.ndarray) -> float:
    """Of the destinations abroad together, or of one band at home. It unmarks the calls that have no part in that."""
    abroad = 0.0
    at_home = 0.0
    band = NONE
    for call in calls:
        there = spend[_place(call, scale)]
        if there["weight"]:  # at its first call
            there["weight"] = 0.0
            is_slow = there["last_ms"] - there["first_ms"] >= LEAST_SPAN_MS
            there["recent"] = max(there["recent"] - TIMES_USUAL * there["usual"], 0.0) * is_slow
            abroad += there["recent"] * call["abroad"]
            if not call["abroad"] and there["recent"] > at_home:
                at_home = there["recent"]
                band = _place(call, scale)
    for call in calls:
        counts = call["abroad"] if abroad >= at_home else _place(call, scale) == band
        call["posterior"] *= counts and spend[_place(call, scale)]["recent"] > 0
    return max(abroad, at_home)
