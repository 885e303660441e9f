"""A *run* is a line's latest calls of one side within 24 hours. Each of its traits has one of a few values, or none."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, SECOND
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.kinds import classify
from dialwatch_core.numbers.plan import EMERGENCY, INTERNAL, MOBILE, TOLL_FREE, NumberPlan
from dialwatch_core.windows.channels import DIRECTION, HOURS, SPAN_CELLS, WINDOW, end_of
from dialwatch_core.windows.store import Store

SIDES = ("outgoing", "incoming", "toll-free")
OUTGOING, INCOMING, TO_TOLL_FREE = range(3)
LEAST_CALLS = np.array([24, 20, 8])  # by side
MOST_CALLS = 60
MOST_SCANNED = 400  # calls of any side
ID_ROOM = 1024
MISSING = -1


class RunTrait(NamedTuple):
    name: str
    edges: tuple[float, ...]  # between its values
    words: tuple[str, ...]  # of each value, as a reason


def _banded(name: str, edges: tuple[float, ...], shown: tuple[str, ...], words: str) -> RunTrait:
    between = (f"{low} to {high}" for low, high in zip(shown, shown[1:], strict=False))  # noqa: RUF007
    return RunTrait(name, edges, tuple(map(words.format, (f"under {shown[0]}", *between, f"over {shown[-1]}"))))


def _share(name: str, edges: tuple[float, ...], words: str) -> RunTrait:
    return _banded(name, edges, tuple(f"{100 * edge:g}%" for edge in edges), words)


def _named(name: str, *words: str) -> RunTrait:
    return RunTrait(name, tuple(range(1, len(words))), words)


TRAITS = (
    _share("answers", (0.1, 0.35, 0.6, 0.85), "{} of its latest calls were answered"),
    _banded("length", (12, 22, 45, 100, 360), ("12 s", "22 s", "45 s", "100 s", "6 min"), "a typical talk lasts {}"),
    _share("strangers", (0.3, 0.6, 0.8, 0.92), "{} of its latest calls are with numbers that are new to it"),
    _named(
        "numbers", "it calls all kinds of number", "it calls only mobiles", "it calls abroad", "it calls extensions"
    ),
    _banded("pace", (6, 20, 60, 200, 1000), ("6", "20", "60", "200", "1,000"), "{} calls an hour"),
    _banded("volume", (40, 120, 400), ("40", "120", "400"), "{} such calls in 24 hours"),
    _named("hour", "it calls at night", "it calls by day", "it calls late in the evening"),
    _banded("spread", (3, 4, 5), ("12", "16", "20"), "it is active in {} hours of the day"),
    _share("return", (0.005, 0.04, 0.2), "{} of the day's calls are talks in the other direction"),
    _named(
        "past",
        "this is its usual pace",
        "10 to 50 times its usual pace",
        "far above its owner's usual pace",
        "the line is new",
    ),
    _named("caller_id", "it shows one caller id", "it shows a pool of caller ids", "nearly every caller id is new"),
    _share("failures", (0.04, 0.12), "{} of its latest calls were refused, or went to numbers that do not exist"),
    _named("source", "it calls from a known address", "it calls from a new address"),
)
ANSWERS, LENGTH, STRANGERS, NUMBERS, PACE, VOLUME, HOUR_OF_DAY, SPREAD, RETURN, PAST, CALLER_ID, FAILURES, SOURCE = (
    range(13)
)
FAR_ABOVE_USUAL, IS_NEW = 2, 3  # values of `past`
N_TRAITS = len(TRAITS)
MOST_VALUES = max(len(trait.words) for trait in TRAITS)
_EDGES = np.array([[*trait.edges, *[np.inf] * (MOST_VALUES - len(trait.edges))] for trait in TRAITS], float)
_FAILED = np.array([403, 404, 410, 484, 603, 604, 607, 608])  # SIP responses


@inline
def _value(trait: int, amount: float) -> int:
    value = 0
    while amount >= _EDGES[trait, value]:
        value += 1
    return value


@inline
def side_of(direction: int, kind: int) -> int:
    return INCOMING if direction == IN else TO_TOLL_FREE if kind == TOLL_FREE else OUTGOING


@no_alloc
def describe_run(
    store: Store,
    slot: int,
    plan: NumberPlan,
    side: int,
    cells: np.ndarray,
    as_of_ms: int,
    began_ms: int,
    places: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill `values` by trait, and return how many calls the run has, or 0 if it has too few.

    `cells` are the line's counts at that moment, and `began_ms` is when the network's records begin. `places` is left
    with the run's calls in the arena, the latest first. `ids` is work space.
    """
    line = store.lines[slot]
    calls = store.calls
    stop = line["base"] + line["size"]
    while stop > line["base"] and end_of(calls[stop - 1]) > as_of_ms:
        stop -= 1
    count = mobiles = abroad = internal = 0
    for i in range(stop - 1, max(line["base"], stop - MOST_SCANNED) - 1, -1):
        if count == MOST_CALLS or end_of(calls[i]) <= as_of_ms - DAY:
            break
        if (calls[i]["direction"] == IN) != (side == INCOMING):
            continue
        number = classify(plan, calls[i]["peer"], wide(line["country"]))
        if side_of(calls[i]["direction"], number.kind) == side and number.kind != EMERGENCY:
            places[count] = i
            count += 1
            mobiles += number.kind == MOBILE
            abroad += number.abroad
            internal += number.kind == INTERNAL and calls[i]["peer"] != 0
    if count < LEAST_CALLS[side]:
        return 0
    run = places[:count]
    values[:] = MISSING
    values[NUMBERS] = 3 if 2 * internal > count else 2 if 2 * abroad > count else mobiles >= 0.9 * count
    _describe_calls(calls, run, values)
    half = count // 2  # the rest may be the owner's, from hours before
    pace = half * HOUR / max(end_of(calls[run[0]]) - end_of(calls[run[half]]), MINUTE)
    values[PACE] = _value(PACE, pace)
    first = line["base"] + line["first"][WINDOW]
    _describe_day(cells, side, count, values)
    _describe_past(cells, side, pace, as_of_ms - end_of(calls[min(first, run[-1])]), as_of_ms - began_ms, values)
    if side != INCOMING:
        _describe_identity(calls, min(first, run[-1]), run, as_of_ms, ids, values)
    return count


@inline
def _describe_calls(calls: np.ndarray, run: np.ndarray, values: np.ndarray) -> None:
    answered = new = with_number = with_code = failed = 0
    for i in run:
        answered += calls[i]["duration_ms"] > 0
        with_number += calls[i]["peer"] != 0
        new += calls[i]["peer"] != 0 and calls[i]["new"] != 0
        with_code += calls[i]["sip_code"] != 0
        for code in _FAILED:
            failed += calls[i]["sip_code"] == code
    values[ANSWERS] = _value(ANSWERS, answered / len(run))
    if 2 * with_number > len(run):
        values[STRANGERS] = _value(STRANGERS, new / with_number)
    if 2 * with_code > len(run):
        values[FAILURES] = _value(FAILURES, failed / len(run))
    if answered >= 5:  # the median's band
        values[LENGTH] = 0
        for edge in _EDGES[LENGTH]:
            longer = 0
            for i in run:
                longer += calls[i]["duration_ms"] >= edge * SECOND
            values[LENGTH] += 2 * longer > answered
    hour = calls[run[0]]["hour"]
    values[HOUR_OF_DAY] = 0 if hour < 7 else 1 if hour < 21 else 2


@inline
def _calls_of_side(cells: np.ndarray, first: int, side: int) -> int:
    """Calls with no direction count as outgoing."""
    every = 0
    for band in range(6):
        every += cells[first + HOURS + band]
    incoming = cells[first + DIRECTION + 2] + cells[first + DIRECTION + 3]
    return incoming if side == INCOMING else every - incoming


@inline
def _describe_day(cells: np.ndarray, side: int, count: int, values: np.ndarray) -> None:
    every = _calls_of_side(cells, SPAN_CELLS, OUTGOING) + _calls_of_side(cells, SPAN_CELLS, INCOMING)
    values[VOLUME] = _value(VOLUME, count if side == TO_TOLL_FREE else _calls_of_side(cells, SPAN_CELLS, side))
    values[RETURN] = _value(RETURN, cells[SPAN_CELLS + DIRECTION + 2 * (side != INCOMING)] / max(every, 1))
    bands = 0
    for band in range(6):
        bands += cells[SPAN_CELLS + HOURS + band] > 0.04 * every
    values[SPREAD] = _value(SPREAD, bands)


@inline
def _describe_past(cells: np.ndarray, side: int, pace: float, age_ms: int, known_ms: int, values: np.ndarray) -> None:
    """A line can be told to be new only once the network is not. A caller's daily burst is its usual pace."""
    if age_ms >= 2 * DAY:
        earlier = _calls_of_side(cells, 0, side) - _calls_of_side(cells, SPAN_CELLS, side)
        usual = (earlier + 1) * HOUR / (age_ms - DAY)
        is_a_usual_day = side == OUTGOING and _calls_of_side(cells, SPAN_CELLS, side) < 2 * 24 * usual
        values[PAST] = 0 if is_a_usual_day else (pace >= 10 * usual) + (pace >= 50 * usual)
    elif known_ms >= age_ms + 3 * DAY:
        values[PAST] = IS_NEW


@inline
def _describe_identity(
    calls: np.ndarray, first: int, run: np.ndarray, as_of_ms: int, ids: np.ndarray, values: np.ndarray
) -> None:
    """A pool of caller ids seems ever new at first, so it takes a full run to say that they rotate."""
    ids[:] = 0
    shown = fresh = changes = 0
    for i in range(max(first, run[0] - MOST_SCANNED), run[0] + 1):
        caller = calls[i]["caller"]
        if caller and calls[i]["direction"] != IN:
            place = wide(caller) % ID_ROOM
            while ids[place] and ids[place] != caller:
                place = (place + 1) % ID_ROOM
            shown += i >= run[-1]
            fresh += i >= run[-1] and ids[place] == 0
            changes += i >= run[-1] and caller != calls[run[0]]["caller"]
            ids[place] = caller
    if 2 * shown > len(run) and (fresh < 0.8 * shown or len(run) == MOST_CALLS):
        values[CALLER_ID] = 2 if fresh >= 0.8 * shown else 4 * changes > shown

    source = calls[run[0]]["source"]
    for i in range(first, run[-1], 1 + (run[-1] - first) // MOST_SCANNED):
        if source and calls[i]["source"] and calls[i]["direction"] != IN and end_of(calls[i]) < as_of_ms - DAY:
            values[SOURCE] = values[SOURCE] != 0 and calls[i]["source"] != source
