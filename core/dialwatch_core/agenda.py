"""The parts of the kernel in `hot_path` that spare it a return to Python.

They follow calls in progress, and write down what Python must know but need not decide: sightings, and notes on
attacks. The engine takes that up whenever the kernel hands back.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import IN
from dialwatch_core.in_progress.checks import Schedule, assess_with_calls_up, check, let_time_pass
from dialwatch_core.in_progress.events import end
from dialwatch_core.in_progress.table import CallsUp, next_due_ms, place_of, start_of
from dialwatch_core.incidents.leeway import Notes, is_within_leeway, note_calls_up
from dialwatch_core.incidents.limits import (
    Profiles,
    limits_under,
    note_profile,
)
from dialwatch_core.intruders.pricing import MOST_UP
from dialwatch_core.intruders.risk import Assessor, RiskLimits
from dialwatch_core.intruders.screening import MONEY
from dialwatch_core.jit import by_reference, inline, no_alloc, wide
from dialwatch_core.ranges.sightings import Sighted, sight
from dialwatch_core.windows.gaps import close_gap
from dialwatch_core.windows.store import (
    FAR_MS,
    NONE,
    Store,
)
from dialwatch_core.windows.watermark import WATERMARK
from dialwatch_core.windows.windows import open_line, read_now

# Why the kernel hands back to Python. All from HIGH_SCORE on can come together, and with MONEY, SLOW and BUSY.
PAUSED = 0  # the batch is finished, a sweep is due, the watermark has gone back, or it has written down much
STORE_FULL = -1
TABLE_FULL = -2  # of calls in progress
CHECKED = 1  # a check of a line's calls in progress found its money at a limit
HIGH_SCORE = 2  # the last call's subscriber may look wrong
PATTERN = 16  # its run is like a costless fraud
BREACHED = 1 << 16  # its call is outside its profile. This is the first of a flag for each of `limits.KINDS`


@by_reference
class Agenda(NamedTuple):
    """What the kernel writes down for Python as it goes. The calls that attacks own are in the assessor's workspace."""

    sighted: Sighted
    notes: Notes
    has_own_costs: np.ndarray  # one flag: see TrackerState


@inline
def is_full(agenda: Agenda, assessor: Assessor) -> bool:
    """Whether one more row or check might write more than there is room for."""
    lacks_room = agenda.sighted.size[0] + MOST_UP > len(agenda.sighted.rows)
    lacks_room |= agenda.notes.size[0] == len(agenda.notes.rows)
    return lacks_room or assessor.work.owned_count[0] == len(assessor.work.owned)


@no_alloc
def check_line(
    store: Store,
    slot: int,
    clock: np.ndarray,
    assessor: Assessor,
    usual: RiskLimits,
    profiles: Profiles,
    schedule: Schedule,
    agenda: Agenda,
    table: CallsUp,
    cells: np.ndarray,
) -> int:
    """Of a line that has calls up. Its account is its youngest call's. Returns CHECKED or PAUSED."""
    key = store.lines[slot]["key"]
    place = place_of(table, key)
    line = table.lines[place]
    note_calls_up(agenda.notes, assessor.pricing.claims, key, slot, start_of(table.calls[line["first"]]))
    call = table.calls[line["first"]]
    while call["next"] != NONE and len(profiles.known):
        call = table.calls[call["next"]]
    account_at = call["name_at"] + wide(call["name_size"])
    account = table.names[account_at : account_at + wide(call["account_size"])]
    profile = note_profile(profiles, slot, key, table.names[call["name_at"] : account_at], account)
    limits = limits_under(profiles, profile, usual)
    if not check(table, place, store, slot, assessor, limits, schedule, clock[WATERMARK], agenda.sighted):
        return PAUSED
    read_now(store, slot, clock[WATERMARK], cells)
    is_within = is_within_leeway(agenda.notes, assessor, limits, schedule.block_over, key, slot, line["now_ms"])
    return PAUSED if is_within else CHECKED


@no_alloc
def check_due_lines(
    store: Store,
    clock: np.ndarray,
    assessor: Assessor,
    usual: RiskLimits,
    profiles: Profiles,
    schedule: Schedule,
    agenda: Agenda,
    table: CallsUp,
    until_ms: int,
    cells: np.ndarray,
) -> tuple[int, int]:
    """Those that are due by then: as of a tick, or else each at its own time. Returns a stop and a slot."""
    while next_due_ms(table) <= until_ms and not is_full(agenda, assessor):
        line = table.lines[table.soonest[1]]
        call = table.calls[line["first"]]
        slot = open_line(store, line["key"], table.names, call["name_at"], wide(call["name_size"]))
        if slot == NONE:
            return STORE_FULL, NONE
        close_gap(store, slot)
        let_time_pass(line, schedule.tick_ms or line["due_ms"], schedule)
        if check_line(store, slot, clock, assessor, usual, profiles, schedule, agenda, table, cells):
            return CHECKED, slot
    return PAUSED, NONE


@no_alloc
def end_call_up(agenda: Agenda, table: CallsUp, assessor: Assessor, key: np.uint64, slot: int, row: np.void) -> int:
    """Returns the row of the call in progress that a finished one is, or NONE."""
    ended = end(table, place_of(table, key), row)
    if ended != NONE:
        note_calls_up(agenda.notes, assessor.pricing.claims, key, slot, start_of(table.calls[ended]))
    return ended


@no_alloc
def write_down(
    agenda: Agenda, table: CallsUp, store: Store, key: np.uint64, row: np.void, out: np.void, ended: int, scale: float
) -> None:
    """A high-cost call. One that is dated far ahead would keep incidents open, and the past from expiring."""
    agenda.has_own_costs[0] |= row["cost"] > 0
    if out["ahead_ms"] <= store.totals[FAR_MS] and (row["direction"] != IN or out["new_number"]):
        sighting = sight(agenda.sighted, key, row, out, scale)
        if ended != NONE and table.calls[ended]["told_ms"]:
            sighting["ident"] = table.calls[ended]["ident"]
            sighting["cost_before"] = table.calls[ended]["cost"]


@no_alloc
def follow_money(
    store: Store,
    slot: int,
    assessor: Assessor,
    limits: RiskLimits,
    schedule: Schedule,
    agenda: Agenda,
    table: CallsUp,
    stop: int,
    at_ms: int,
) -> int:
    """After a call that has given a sign of money. Returns the signs that are left for Python."""
    key = store.lines[slot]["key"]
    busy = table.lines[place_of(table, key)]
    as_of_ms = assessor.work.risk[0]["as_of_ms"]
    if busy["size"]:  # the screening has seen only finished calls
        assess_with_calls_up(table, store, slot, assessor, as_of_ms)
    if stop != MONEY or as_of_ms < max(store.lines[slot]["latest_ms"], busy["now_ms"] * (busy["size"] > 0)):
        return stop
    return PAUSED if is_within_leeway(agenda.notes, assessor, limits, schedule.block_over, key, slot, at_ms) else stop
