"""Noting the traits of a line's high-cost calls. Each is described by what came before it, the past's calls too."""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, SECOND
from dialwatch_core.intruders.habits import TALK_MS, acquaints
from dialwatch_core.intruders.pricing import MOST_PAST, Pricing
from dialwatch_core.intruders.suspects import is_among
from dialwatch_core.intruders.traits import (
    ACQUAINTANCE,
    CONTACT,
    DAY_OF_WEEK,
    FIRST_CELL,
    HOUR_OF_DAY,
    KIND,
    LENGTH,
    LIKENESS,
    N_TRAITS,
    PAUSE,
    PRICE,
    REPEAT_WEIGHTS,
    SEQUEL,
    SPEND,
    SUSPECT,
    Described,
)
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.plan import INVALID, PREMIUM, SATELLITE
from dialwatch_core.windows.channels import end_of
from dialwatch_core.windows.store import Store

RECENT_MS = 4 * DAY
NEIGHBOURS = np.uint64(1000)  # numbers that differ only in their last three digits
DESCRIBED_PAST = 80  # the past's earlier high-cost calls only tell which numbers the line knew, and how much it spent
CONTACT_CALLS = 200  # how far back an incoming call from the same number is looked for
_PRICE_EDGES = np.array([0.06, 0.2, 0.45, 0.8, 1.6])  # in relative units
_SPEND_EDGES = np.array([4.0, 12.0, 35.0])  # in relative units, beyond USUAL_DAYS of the line's mean spend
USUAL_DAYS = 3.0
LENGTH_EDGES_MS = np.array([1, 15 * SECOND, MINUTE, 5 * MINUTE, 20 * MINUTE, 50 * MINUTE])
TELLING_LENGTH_MS = 5 * MINUTE  # a call that has been up for less may yet have almost any length
_LIKENESS_EDGES = np.array([1.1, 1.35, 2.2])  # the longer of two talks, over the shorter
LEAST_COMPARED_MS = MINUTE  # greetings and announcements are shorter, and alike whoever calls
_PAUSE_EDGES_MS = np.array([30 * SECOND, 5 * MINUTE, HOUR])

# The values of the acquaintance trait, and of the sequel trait.
KNOWN_NUMBER, RECENT_NUMBER, KNOWN_DESTINATION, NEW_DESTINATION = range(4)
SAME_NUMBER, NEIGHBOUR, SAME_DESTINATION, OTHER_DESTINATION = range(4)
LIKE_LENGTH = 1  # of the likeness trait


@inline
def _place_among(edges: np.ndarray, value: float) -> int:
    place = 0
    for edge in edges:
        place += value >= edge
    return place


@inline
def hour_cell(local_hour: int) -> int:
    return FIRST_CELL[HOUR_OF_DAY] + wide(local_hour) // 4


@inline
def day_cell(start_ms: int, local_hour: int) -> int:
    """The local date follows from the local hour, in zones from 11 hours behind UTC to 13 ahead."""
    local_midnight_ms = start_ms - wide(local_hour) * HOUR
    day = (local_midnight_ms + 13 * HOUR) // DAY
    return FIRST_CELL[DAY_OF_WEEK] + ((day + 3) % 7 >= 5)  # day 0 was a Thursday


@inline
def likeness(length_ms: int, other_ms: int) -> int:
    """People's talks vary severalfold in length. A machine holds each call for about as long as the last."""
    return _place_among(_LIKENESS_EDGES, max(length_ms, other_ms) / max(min(length_ms, other_ms), 1))


@inline
def _talk_before(high_cost: np.ndarray, first_that_day: int, i: int) -> int:
    """The length with which call i's can be compared, or 0."""
    if high_cost[i]["up"] or high_cost[i]["end_ms"] - high_cost[i]["start_ms"] < LEAST_COMPARED_MS:
        return 0
    for j in range(i - 1, first_that_day - 1, -1):
        if high_cost[j]["end_ms"] - high_cost[j]["start_ms"] >= LEAST_COMPARED_MS:
            return high_cost[j]["end_ms"] - high_cost[j]["start_ms"]
    return 0


@inline
def _acquaintance(high_cost: np.ndarray, first: int, i: int, habits: np.ndarray, before_ms: int) -> int:
    """How well the line knew call i's number, from its calls up to `before_ms`."""
    call = high_cost[i]
    knows_destination = habits[call["destination"]]["first_ms"] <= before_ms
    is_first = True
    for j in range(first, i + 1):
        if high_cost[j]["peer"] == call["peer"]:
            # Where the sample is full, the number may be older than it.
            if is_first and first == 0 and knows_destination and not (high_cost[j]["new_number"] or call["was_abused"]):
                return KNOWN_NUMBER
            is_first = False
            if high_cost[j]["end_ms"] > before_ms:
                break
            if knows_destination or acquaints(high_cost[j]):
                return KNOWN_NUMBER if high_cost[j]["end_ms"] <= call["end_ms"] - RECENT_MS else RECENT_NUMBER
    return KNOWN_DESTINATION if knows_destination else NEW_DESTINATION


@inline
def _sequel(high_cost: np.ndarray, first_that_day: int, i: int) -> int:
    call = high_cost[i]
    closest = OTHER_DESTINATION
    for j in range(i - 1, first_that_day - 1, -1):
        if high_cost[j]["peer"] == call["peer"]:
            return SAME_NUMBER
        if high_cost[j]["peer"] // NEIGHBOURS == call["peer"] // NEIGHBOURS:
            closest = NEIGHBOUR
        elif high_cost[j]["destination"] == call["destination"]:
            closest = min(closest, SAME_DESTINATION)
    return closest


@inline
def _at_once(high_cost: np.ndarray, first: int, i: int) -> int:
    """How many high-cost calls were up when the later of call i and the one before it began."""
    if i == first or high_cost[i - 1]["end_ms"] <= high_cost[i]["start_ms"]:
        return 1
    moment_ms = max(high_cost[i]["start_ms"], high_cost[i - 1]["start_ms"])
    up = 0
    for j in range(i, first - 1, -1):
        if high_cost[j]["end_ms"] <= moment_ms and j < i - 1:
            break
        up += high_cost[j]["start_ms"] <= moment_ms and high_cost[j]["end_ms"] > moment_ms
    return max(up, 1)


@inline
def _pause(high_cost: np.ndarray, i: int) -> int:
    if high_cost[i]["at_once"] > 1:
        return 0 if high_cost[i]["at_once"] > 2 else 1
    return 2 + _place_among(_PAUSE_EDGES_MS, high_cost[i]["start_ms"] - high_cost[i - 1]["end_ms"])


@inline
def _contact(store: Store, oldest: int, call: np.void) -> int:
    """0 for none, 1 if the number rang and was missed in the day before, and 2 if it has called and talked."""
    contact = 0
    for j in range(call["position"] - 1, max(oldest, call["position"] - CONTACT_CALLS) - 1, -1):
        other = store.calls[j]
        if other["peer"] == call["peer"] and other["direction"] == IN:
            if other["duration_ms"] >= TALK_MS:
                return 2
            if end_of(other) > call["start_ms"] - DAY:
                contact = 1
    return contact


@inline
def _kind(call: np.void) -> int:
    if call["kind"] == INVALID:
        return 1
    if not call["abroad"]:
        return 2
    return 3 if call["kind"] in (PREMIUM, SATELLITE) else 0


@no_alloc
def describe(
    store: Store, pricing: Pricing, high_cost: np.ndarray, found: np.void, habits: np.ndarray, out: Described
) -> None:
    """Fill the cells and the weights of each collected call, and each habit's `known_cost`."""
    first = found["first_past"]
    first_that_day = first  # of the high-cost calls in the 24 hours before call i
    spent_that_day = 0.0  # on those calls
    usual_spend = 0.0
    for i in range(first, MOST_PAST):
        usual_spend += high_cost[i]["cost"] / max(found["past_days"], 1.0)

    for i in range(first, found["stop"]):
        call = high_cost[i]
        while first_that_day < i and (i == MOST_PAST or high_cost[first_that_day]["end_ms"] <= call["end_ms"] - DAY):
            spent_that_day -= high_cost[first_that_day]["cost"]
            first_that_day += 1
        if i < MOST_PAST - DESCRIBED_PAST:
            spent_that_day += call["cost"]
            for trait in range(N_TRAITS):
                out.weights[i, trait] = 0
            continue
        before_ms = call["end_ms"] - DAY if i < MOST_PAST else high_cost[MOST_PAST]["end_ms"] - 1
        acquaintance = _acquaintance(high_cost, first, i, habits, before_ms)
        call["new_destination"] = acquaintance == NEW_DESTINATION
        call["at_once"] = _at_once(high_cost, first_that_day, i)

        cells = out.cells[i]
        cells[PRICE] = FIRST_CELL[PRICE] + _place_among(_PRICE_EDGES, call["rate"] / pricing.prices.scale)
        cells[KIND] = FIRST_CELL[KIND] + _kind(call)
        cells[ACQUAINTANCE] = FIRST_CELL[ACQUAINTANCE] + acquaintance
        cells[SEQUEL] = FIRST_CELL[SEQUEL] + _sequel(high_cost, first_that_day, i)
        cells[HOUR_OF_DAY] = hour_cell(call["hour"])
        cells[DAY_OF_WEEK] = day_cell(call["start_ms"], call["hour"])
        cells[LENGTH] = FIRST_CELL[LENGTH] + _place_among(LENGTH_EDGES_MS, call["end_ms"] - call["start_ms"])
        cells[PAUSE] = FIRST_CELL[PAUSE] + (_pause(high_cost, i) if i > first_that_day else 0)
        cells[CONTACT] = FIRST_CELL[CONTACT] + _contact(store, found["oldest"], call)
        cells[SUSPECT] = FIRST_CELL[SUSPECT] + (
            i >= MOST_PAST and is_among(pricing.suspects, call["peer"], call["end_ms"])
        )
        excess = (spent_that_day - USUAL_DAYS * usual_spend) / pricing.prices.scale
        cells[SPEND] = FIRST_CELL[SPEND] + _place_among(_SPEND_EDGES, excess)
        spent_that_day += call["cost"]
        talk_before_ms = _talk_before(high_cost, first_that_day, i)
        cells[LIKENESS] = FIRST_CELL[LIKENESS] + likeness(call["end_ms"] - call["start_ms"], talk_before_ms)
        _weigh(out, i, i == first_that_day, first_that_day == first, acquaintance)
        out.weights[i, LIKENESS] *= talk_before_ms > 0
        if i >= MOST_PAST and acquaintance == KNOWN_NUMBER and not call["was_abused"]:
            habits[call["destination"]]["known_cost"] += call["cost"]
        if found["known_days"] < 1:
            out.weights[i, SPEND] = 0  # nothing is usual yet
        if call["up"] and call["end_ms"] - call["start_ms"] < TELLING_LENGTH_MS:
            out.weights[i, LENGTH] = 0


@inline
def _weigh(out: Described, i: int, opens_the_day: bool, no_earlier_days: bool, acquaintance: int) -> None:
    weights = out.weights[i]
    for trait in range(N_TRAITS):
        repeated = (
            not opens_the_day and out.weights[i - 1, trait] > 0 and out.cells[i - 1, trait] == out.cells[i, trait]
        )
        weights[trait] = REPEAT_WEIGHTS[trait] if repeated else 1.0
    if opens_the_day:
        weights[SEQUEL] = 0
        weights[PAUSE] = 0
        weights[SPEND] = 0
    if acquaintance != NEW_DESTINATION and out.cells[i, SUSPECT] != FIRST_CELL[SUSPECT]:
        weights[SUSPECT] *= 0.5  # a line that calls a country anyway may come upon any range there
    if acquaintance <= RECENT_NUMBER:
        weights[ACQUAINTANCE] = 1.0  # each call to a familiar number speaks for the owner
    elif no_earlier_days:
        weights[ACQUAINTANCE] = 0  # it could be nothing but new
