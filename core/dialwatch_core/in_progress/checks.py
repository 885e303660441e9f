"""Assessing a line while its high-cost calls are up: at each event, and again as the calls go on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import MINUTE, SECOND
from dialwatch_core.in_progress.events import LONGEST_RINGING_MS
from dialwatch_core.in_progress.table import DROPPED, CallsUp, calls_so_far, check_at, remove, start_of
from dialwatch_core.intruders.pricing import CHEAP, MOST_PAST, price_up
from dialwatch_core.intruders.risk import Assessor, RiskLimits, assess, ceilings_of, reaches_a_limit
from dialwatch_core.intruders.suspects import Suspects, is_among
from dialwatch_core.intruders.wholesale import RETAIL, TRUNK, sort_of
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.ranges.sightings import Sighted, add_sighting
from dialwatch_core.windows.store import FAR_MS, NONE, Store

SHORTEST_PAUSE_MS = 30 * SECOND
LONGEST_PAUSE_MS = 5 * MINUTE
CLOSE_WATCH_MS = SECOND  # between checks of a line that is about to be blocked


class Schedule(NamedTuple):
    """When lines are checked."""

    heard_ms: int  # when the rows were heard, on the driver's clock. With 0, their own times are that clock.
    tick_ms: int  # if not 0, there are no rows, and that clock has come to this
    longest_ms: int  # after which a call with no end is dropped
    block_over: float


@inline
def pause_ms(age_ms: int) -> int:
    """Until the next check, by the age of the line's youngest call. So its cost grows by a quarter in between."""
    return min(max(age_ms // 4, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS)


@inline
def let_time_pass(line: np.void, clock_ms: int, schedule: Schedule) -> None:
    """The driver vouches that it has handed over every record up to then."""
    is_history = -line["lead_ms"] > schedule.longest_ms  # its calls ended long before they were heard of
    line["now_ms"] = max(line["now_ms"], clock_ms + line["lead_ms"] + is_history * schedule.longest_ms)


@no_alloc
def assess_with_calls_up(table: CallsUp, store: Store, slot: int, assessor: Assessor, as_of_ms: int) -> None:
    found = assessor.work.found[0]
    found["up"] = calls_so_far(table, store.lines[slot]["key"], as_of_ms, assessor.work.up)
    assess(store, slot, assessor, as_of_ms, False)
    found["up"] = 0


@no_alloc
def check(
    table: CallsUp,
    place: int,
    store: Store,
    slot: int,
    assessor: Assessor,
    limits: RiskLimits,
    schedule: Schedule,
    watermark_ms: int,
    sighted: Sighted,
) -> bool:
    """Whether the line's money has reached a limit. If so, its assessment is left in the workspace."""
    line = table.lines[place]
    work = assessor.work
    line["now_ms"] = now_ms = max(line["now_ms"], store.lines[slot]["latest_ms"])
    # As with a finished call, the ranges hear of none that is dated far ahead.
    until_ms = watermark_ms + store.totals[FAR_MS] if watermark_ms else now_ms
    youngest_ms = _drop_overdue(table, place, schedule.longest_ms, until_ms, sighted)
    if not line["size"]:
        return False

    pause = pause_ms(now_ms - youngest_ms)
    sort = sort_of(store, slot, assessor.pricing.wholesale)
    is_assessed = sort != TRUNK or min(ceilings_of(limits, True)) < np.inf
    is_assessed = is_assessed or _has_a_listed_call(table, line, assessor.pricing.listed)
    if is_assessed:
        assess_with_calls_up(table, store, slot, assessor, now_ms)
        calls = work.high_cost[MOST_PAST : work.found[0]["stop"]]
        pause = _hastened_ms(pause, calls, schedule.block_over - work.risk[0]["at_risk"])
    else:
        calls = work.high_cost[: _price_those_due(table, line, store.lines[slot], assessor)]
    _report(table, line, calls, sort, assessor.pricing.prices.scale, until_ms, sighted)
    check_at(table, place, now_ms - line["lead_ms"] + pause)
    return is_assessed and reaches_a_limit(work.risk[0], limits)


@inline
def _has_a_listed_call(table: CallsUp, line: np.void, listed: Suspects) -> bool:
    at = wide(line["first"]) if len(listed.prefixes) else NONE
    while at != NONE and not is_among(listed, table.calls[at]["peer"], start_of(table.calls[at])):
        at = wide(table.calls[at]["next"])
    return at != NONE


@inline
def _price_those_due(table: CallsUp, line: np.void, in_store: np.void, assessor: Assessor) -> int:
    """Of a trunk's many calls, those that the watch is to hear of, into the workspace. Returns how many."""
    work = assessor.work
    count = 0
    at = wide(line["first"])
    for k in range(calls_so_far(table, line["key"], line["now_ms"], work.up)):
        priced = work.high_cost[count]
        if _is_due(table.calls[at], line["now_ms"], TRUNK) and price_up(assessor.pricing, in_store, work.up[k], priced):
            priced["up"] = k + 1
            priced["new_destination"] = False
            count += 1
        at = wide(table.calls[at]["next"])
    return count


@inline
def _is_due(call: np.void, now_ms: int, sort: int) -> bool:
    """The watch hears of a call when it is answered, after a minute, and whenever its length has doubled.

    Only the watch judges a wholesale call, so it hears of one whenever it has grown by a quarter.
    """
    pause = max(call["duration_ms"] if sort == RETAIL else call["duration_ms"] // 4, MINUTE)
    return call["answered_ms"] > 0 and now_ms - call["told_ms"] >= pause


@inline
def _hastened_ms(pause: int, calls: np.ndarray, until_a_block: float) -> int:
    """The pause, unless the calls that are up will have put that much more at risk sooner."""
    a_minute = 0.0
    for call in calls:
        a_minute += call["posterior"] * call["rate"] * (call["up"] > 0)
    if until_a_block <= 0 or not a_minute:
        return pause
    minutes_left = until_a_block / a_minute - 1  # a deck may bill the whole minute at its start
    return int(min(max(minutes_left * MINUTE, CLOSE_WATCH_MS), pause))


@inline
def _drop_overdue(table: CallsUp, place: int, longest_ms: int, until_ms: int, sighted: Sighted) -> int:
    """The end of such a call was lost, so nobody knows what it cost. The ranges take back what they were told.

    Returns the start of the youngest call that is left.
    """
    line = table.lines[place]
    youngest_ms = 0
    at = wide(line["first"])
    while at != NONE:
        call = table.calls[at]
        if line["now_ms"] - start_of(call) < (longest_ms if call["answered_ms"] else LONGEST_RINGING_MS):
            youngest_ms = start_of(call)
        else:
            remove(table, place, at, DROPPED)
            call["duration_ms"] = 0
            if 0 < call["told_ms"] <= until_ms:
                _sight(line, call, 0.0, sighted)
        at = wide(call["next"])
    return youngest_ms


@inline
def _report(
    table: CallsUp, line: np.void, calls: np.ndarray, sort: int, scale: float, until_ms: int, sighted: Sighted
) -> None:
    """Tell the watch of those among some rows of PRICED that are up, and due."""
    now_ms = line["now_ms"]
    at = wide(line["first"])
    number = 1  # of that call, as PRICED has it in `up`
    for priced in calls:
        if not priced["up"]:
            continue
        while number < priced["up"]:
            at = wide(table.calls[at]["next"])
            number += 1
        call = table.calls[at]
        is_of_note = sort != RETAIL or priced["rate"] / scale >= CHEAP or call["account_size"] > 0
        if is_of_note and _is_due(call, now_ms, sort):
            call["told_ms"] = now_ms
            call["duration_ms"] = now_ms - start_of(call)
            call["rate"] = priced["rate"] / scale
            call["abroad"] = priced["abroad"]
            call["new_destination"] = priced["new_destination"]
            call["sort"] = sort
            if now_ms <= until_ms:
                _sight(line, call, priced["cost"], sighted)
            call["cost"] = priced["cost"]
            line["is_changed"] = True


@no_alloc
def _sight(line: np.void, call: np.void, cost: float, sighted: Sighted) -> None:
    """It replaces the call's last sighting, whose cost is still in its row."""
    row = add_sighting(sighted, line["key"], call)
    row["start_ms"] = call["told_ms"] - call["duration_ms"]
    row["end_ms"] = call["told_ms"]
    row["known_ms"] = line["now_ms"]
    row["cost"] = cost
    row["cost_before"] = call["cost"]
    row["rate"] = call["rate"]
    row["ident"] = call["ident"]
    row["sort"] = call["sort"]
    row["abroad"] = call["abroad"]
    row["new_number"] = call["new_number"]
    row["new_destination"] = call["new_destination"]
    row["is_up"] = True
