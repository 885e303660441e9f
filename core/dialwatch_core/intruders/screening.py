"""Deciding, call by call, whether a line must be assessed.

Most calls are not high-cost, and go no further than a look at their price. Most high-cost ones are routine: cheap, or
to a number that the line has long called. Those bring on an assessment only now and then, or if a ceiling may have been
reached. Nothing is lost by that, since each assessment takes in all of the day's high-cost calls.

Wholesale calls are judged by the watch's counters. They bring on an assessment only where a ceiling that the operator
set may have been reached, or a passer-by may have spent real money.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import DAY, HOUR, IN, MINUTE, mix
from dialwatch_core.intruders.claims import LINGERS_MS, first_claim, has_lingering_attack
from dialwatch_core.intruders.describing import RECENT_MS
from dialwatch_core.intruders.habits import TRUNK_CALLS
from dialwatch_core.intruders.pricing import (
    CHEAP,
    HIGH_RATE,
    MOST_PAST,
    MOST_PRICED,
    note_claim,
    price,
    price_kept,
)
from dialwatch_core.intruders.probes import odd_prefix
from dialwatch_core.intruders.risk import Assessor, RiskLimits, assess, ceilings_of, is_alarming
from dialwatch_core.intruders.slow import TIMES_THE_THRESHOLD, slow_sum
from dialwatch_core.intruders.suspects import is_among
from dialwatch_core.intruders.wholesale import PASSER_BY, PASSING_SPEND, TRUNK, note_transit, sort_of, trunk_of
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.channels import DESTINATION, FOREIGN, LAST_DAY, SPAN_CELLS, WINDOW, calls_in, end_of
from dialwatch_core.windows.gaps import calls_between, close_gap
from dialwatch_core.windows.peers import first_from
from dialwatch_core.windows.store import JUST_COUNTED, KEEP_MINUTES, LATE_MS, NONE, Store

# The signs that a call can give, as flags.
MONEY = 4  # the line's money has reached a limit, or the call may belong to an attack that is going on
SLOW = 8  # its slow sum has
BUSY = 32  # it may be a trunk

UNITS_A_TURN = 1.5  # in relative units
GOES_ON = 0.25  # of the slow sum that raises an alert, at which calls join an attack that is going on
ROUTINE_ONE_IN = np.uint64(16)
LOOK_BACK_CALLS = 3000  # for a sign that a number has long been called

FIRST_LOOK_CALLS = 16  # at which a new line may be seen to be a trunk

# An assessment reads the line's whole day. So of the calls that an attack owns, about this many a day bring one on.
FOREIGN_CALLS_UNTHINNED = 200
CALLS_UNTHINNED = 4000


@inline
def note_call(
    store: Store, slot: int, assessor: Assessor, limits: RiskLimits, row: np.void, cells: np.ndarray, out: np.void
) -> int:
    """Fill the call's row of SCORED if it is foreign or high-cost. Returns any signs that Python must follow."""
    priced = assessor.work.high_cost[MOST_PRICED]
    country = wide(store.lines[slot]["country"])
    own_cost = -1.0 if row["direction"] == IN else np.float64(row["cost"])
    has_claims = first_claim(assessor.pricing.claims, store.lines[slot]["key"]) != NONE
    price(
        assessor.pricing, row["peer"], country, row["start_ms"], wide(row["duration_ms"]), own_cost, has_claims, priced
    )
    out["kind"] = priced["kind"]
    is_first = store.lines[slot]["size"] == 1
    is_high_cost = priced["costly"] and priced["high_cost"] and row["direction"] != IN
    wholesale = assessor.pricing.wholesale
    if is_first or (is_high_cost and trunk_of(wholesale, store.lines[slot]["key"]) == NONE):
        is_passing = sort_of(store, slot, wholesale) == PASSER_BY
        note_transit(wholesale.transit, is_first, is_high_cost, is_passing, row["start_ms"] + row["duration_ms"])
    if has_claims or priced["costly"]:
        priced["caller"] = row["caller"]
        note_claim(assessor.pricing.claims, store.lines[slot]["key"], row["direction"] == IN, priced)
        if priced["claim"] != NONE:
            _add_to_attack(assessor, store.lines[slot], priced)
    return _note_costly_call(store, slot, assessor, limits, row, cells, out) if priced["costly"] else 0


@no_alloc
def _note_costly_call(
    store: Store, slot: int, assessor: Assessor, limits: RiskLimits, row: np.void, cells: np.ndarray, out: np.void
) -> int:
    work = assessor.work
    pricing = assessor.pricing
    priced = work.high_cost[MOST_PRICED]
    line = store.lines[slot]
    is_owned = priced["claim"] != NONE
    if priced["high_cost"]:
        out["high_cost"] = True
        out["abroad"] = priced["abroad"]
        out["rate"] = priced["rate"]
        out["cost"] = priced["cost"]
        out["new_number"] = _is_new_number(store, slot) or (priced["was_abused"] and not is_owned)
        out["is_owned"] = is_owned
    if row["direction"] == IN:
        return 0
    sort = sort_of(store, slot, pricing.wholesale)
    out["sort"] = sort
    latest_ms = line["latest_ms"]
    as_of_ms = priced["end_ms"] if latest_ms - priced["end_ms"] > store.totals[LATE_MS] else latest_ms
    if sort == TRUNK:
        return MONEY * (priced["high_cost"] and _is_at_a_set_ceiling(store, slot, assessor, limits, as_of_ms))

    # A call's chance of a closer look is its cost, so that one comes for about every unit that the line spends.
    lot = mix(row["peer"] ^ np.uint64(row["start_ms"]))
    has_paid_its_turn = wide(lot >> np.uint64(48)) < 65536 * priced["cost"] / (UNITS_A_TURN * pricing.prices.scale)
    is_attacked = has_lingering_attack(pricing.claims, line["key"], priced["end_ms"])
    calls, foreign_calls = _size_of_the_day(store, slot, cells, priced["end_ms"])
    signs = BUSY * (priced["high_cost"] and _may_be_a_trunk(calls, foreign_calls, cells, lot))
    if sort == PASSER_BY and not (priced["listed"] or is_attacked or as_of_ms < latest_ms):
        hour_cost, day_cost, at_once = ceilings_of(limits, True)
        day_cost = min(day_cost, PASSING_SPEND * pricing.prices.scale)
        if not _may_reach(store, slot, assessor, hour_cost, day_cost, at_once, True):
            return signs
    one_in = 1 + foreign_calls // FOREIGN_CALLS_UNTHINNED + calls // CALLS_UNTHINNED if is_owned else 1
    is_due = priced["high_cost"] and (priced["listed"] or lot % np.uint64(one_in) == 0)
    if is_due and _is_assessed(store, slot, assessor, limits, as_of_ms, lot, has_paid_its_turn):
        signs |= MONEY * is_alarming(work.risk[0], limits)
        for i in range(MOST_PAST, work.found[0]["stop"]):
            if work.high_cost[i]["peer"] == row["peer"]:
                out["new_destination"] = work.high_cost[i]["new_destination"]
                signs |= MONEY * (is_attacked and is_stray(work.high_cost[i], pricing.prices.scale))
    if has_paid_its_turn and not is_owned and sort != PASSER_BY and limits.at_stake < np.inf:
        close_gap(store, slot)
        total = slow_sum(store, slot, pricing, work.costly, work.numbers, work.spend)[0]
        signs |= SLOW * (total >= TIMES_THE_THRESHOLD * limits.at_stake * (GOES_ON if is_attacked else 1.0))
    return signs


@inline
def _add_to_attack(assessor: Assessor, line: np.void, call: np.void) -> None:
    """Only the line's latest call prolongs the attack. Another could bring calls into it that were never added."""
    work = assessor.work
    work.owned[work.owned_count[0]] = call
    work.owned_count[0] += 1
    head = assessor.pricing.claims.rows[call["claim"]]
    head["leeway_cost"] -= call["cost"]
    if call["start_ms"] < head["leeway_ms"] - DAY + HOUR:  # it would count as an earlier day's
        head["leeway_ms"] = 0
    if head["lingers"] and call["end_ms"] >= line["latest_ms"]:
        head["until_ms"] = max(head["until_ms"], call["end_ms"] + LINGERS_MS)


@no_alloc
def is_stray(call: np.void, scale: float) -> bool:
    """Whether an assessed call that no attack owns would fit one that is going on."""
    is_odd = call["new_destination"] and call["rate"] >= HIGH_RATE * scale
    return call["claim"] == NONE and (is_odd or call["posterior"] >= 0.5)


@inline
def _is_assessed(
    store: Store, slot: int, assessor: Assessor, limits: RiskLimits, as_of_ms: int, lot: np.uint64, has_paid: bool
) -> bool:
    """Assess the line if the high-cost call that has just been priced calls for it."""
    priced = assessor.work.high_cost[MOST_PRICED]
    close_gap(store, slot)
    if not priced["listed"]:
        its_turn = has_paid or (lot >> np.uint64(32)) % ROUTINE_ONE_IN == 0 or as_of_ms < store.lines[slot]["latest_ms"]
        its_turn |= odd_prefix(store, store.totals[JUST_COUNTED]) != 0
        may_wait = not its_turn and _is_routine(store, slot, assessor, limits, priced)
        hour_cost, day_cost, at_once = ceilings_of(limits, False)
        if may_wait and not _may_reach(store, slot, assessor, hour_cost, day_cost, at_once, not priced["abroad"]):
            return False
    assess(store, slot, assessor, as_of_ms, False)
    return True


@no_alloc
def _is_at_a_set_ceiling(store: Store, slot: int, assessor: Assessor, limits: RiskLimits, as_of_ms: int) -> bool:
    """A trunk is assessed once it has used up the headroom that it last had. Over a ceiling, that is hourly."""
    priced = assessor.work.high_cost[MOST_PRICED]
    hour_cost, day_cost, at_once = ceilings_of(limits, True)
    if min(hour_cost, day_cost, at_once) == np.inf and not priced["listed"]:
        return False
    wholesale = assessor.pricing.wholesale
    room = wholesale.trunks[trunk_of(wholesale, store.lines[slot]["key"])]
    late = wide(as_of_ms < store.lines[slot]["latest_ms"])
    room["cost"][late] -= priced["cost"]
    room["at_once"][late] -= priced["rate"] >= CHEAP * assessor.pricing.prices.scale
    has_room = room["cost"][late] > 1e-6 and room["at_once"][late] > 0
    if has_room and as_of_ms < room["until_ms"][late] <= as_of_ms + DAY and not priced["listed"]:
        return False
    close_gap(store, slot)
    assess(store, slot, assessor, as_of_ms, False)
    risk = assessor.work.risk[0]
    cost = min(hour_cost - risk["hour_cost"], day_cost - risk["day_cost"])
    is_over = cost <= 0 or risk["at_once"] >= at_once
    room["cost"][late] = max(risk["day_cost"] / 4, assessor.pricing.prices.scale) if cost <= 0 else cost
    room["at_once"][late] = np.inf if risk["at_once"] >= at_once else at_once - risk["at_once"]
    room["until_ms"][late] = (as_of_ms // HOUR + (1 if is_over else 12)) * HOUR
    return is_alarming(risk, limits)


@inline
def _may_be_a_trunk(calls: int, foreign_calls: int, cells: np.ndarray, lot: np.uint64) -> bool:
    """Python decides that. It is asked as a new line's calls double, and now and then of a busy line."""
    if calls >= TRUNK_CALLS:
        return (lot >> np.uint64(16)) % np.uint64(16 + foreign_calls // 16) == 0
    return foreign_calls >= FIRST_LOOK_CALLS and calls & (calls - 1) == 0 and calls == calls_in(cells, WINDOW)


@inline
def _is_new_number(store: Store, slot: int) -> bool:
    """Of the call just counted. One that is too late for the window is not new."""
    line = store.lines[slot]
    i = store.totals[JUST_COUNTED]
    return i >= line["base"] + line["first"][WINDOW] and store.calls[i]["new"] != 0


@inline
def _size_of_the_day(store: Store, slot: int, cells: np.ndarray, end_ms: int) -> tuple[int, int]:
    """The calls of the day that an assessment would read, and about how many of them are foreign."""
    line = store.lines[slot]
    calls = calls_in(cells, LAST_DAY)
    foreign_calls = wide(cells[SPAN_CELLS + DESTINATION + FOREIGN])
    if wide(line["minute"]) * MINUTE - end_ms > store.totals[LATE_MS]:  # the counts are of another day
        last = store.totals[JUST_COUNTED]
        oldest = max((end_ms - DAY) // MINUTE, line["minute"] - store.totals[KEEP_MINUTES])
        calls = calls_between(store, slot, first_from(store.calls, line["base"], last, oldest), last)
        foreign_calls = calls * cells[DESTINATION + FOREIGN] // max(calls_in(cells, WINDOW), 1)
    return calls, foreign_calls


@inline
def _is_routine(store: Store, slot: int, assessor: Assessor, limits: RiskLimits, call: np.void) -> bool:
    if call["was_abused"] or is_among(assessor.pricing.suspects, call["peer"], call["end_ms"]):
        return False
    if call["rate"] < CHEAP * assessor.pricing.prices.scale and call["cost"] < limits.at_stake / 2:
        return True
    line = store.lines[slot]
    stop = line["base"] + line["size"]
    for i in range(max(line["base"] + line["first"][0], stop - LOOK_BACK_CALLS), stop):
        if store.calls[i]["minute"] > (call["end_ms"] - RECENT_MS) // MINUTE:
            break
        if store.calls[i]["peer"] == call["peer"] and store.calls[i]["direction"] != IN:
            return True
    return False


@no_alloc
def _may_reach(
    store: Store, slot: int, assessor: Assessor, in_an_hour: float, in_a_day: float, at_once: float, at_home_too: bool
) -> bool:
    """A quick upper bound on the day's spend and the hour's, and on the calls that were up with the line's last."""
    line = store.lines[slot]
    call = assessor.work.high_cost[0]
    last = line["base"] + line["size"] - 1
    last_start_ms = end_of(store.calls[last]) - store.calls[last]["duration_ms"]
    day_cost = 0.0
    hour_cost = 0.0
    overlapping = 0
    for i in range(last, line["base"] - 1, -1):
        if end_of(store.calls[i]) < line["latest_ms"] - DAY:
            break
        if price_kept(assessor.pricing, store, slot, i, at_home_too, call):
            day_cost += call["cost"]
            hour_cost += call["cost"] * (call["end_ms"] > line["latest_ms"] - HOUR)
            overlapping += call["end_ms"] > last_start_ms
    return day_cost >= in_a_day or hour_cost >= in_an_hour or overlapping >= at_once
