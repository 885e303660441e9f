"""Putting calls in the table at their starts and answers, and taking them out at their ends.

Any of the three may be lost, repeated or out of order, and an end may lack the id that its events had.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import ANSWER, IN, MADE_UP_IDENTS, MINUTE, NEVER_MS, SECOND, copy_names
from dialwatch_core.in_progress.table import (
    BYTES_USED,
    ENDED,
    LINES_UP,
    MOST_LINES,
    OVER_LIMIT,
    CallsUp,
    add_call,
    link,
    place_of,
    remove,
    start_of,
    take_place,
    unlink,
)
from dialwatch_core.intruders.pricing import MOST_UP, Pricing, oldest_kept, price
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.numbers.kinds import own_country
from dialwatch_core.windows.channels import end_of
from dialwatch_core.windows.locality import Locality, local_hour
from dialwatch_core.windows.peers import latest_minute_with
from dialwatch_core.windows.store import NONE, WINDOW_MINUTES, Store

LOOK_BACK_CALLS = 5000  # of a line's finished calls, for one that an event belongs to
LONGEST_RINGING_MS = 5 * MINUTE
SAME_MOMENT_MS = 2 * SECOND
OUT_OF_ORDER_MS = MINUTE  # by which an answer may be older than its line's time


@inline
def is_followed(
    table: CallsUp, pricing: Pricing, event: np.void, key: np.uint64, names: np.ndarray, work: np.void
) -> bool:
    """Whether an event is of a high-cost call. An answer need not repeat the number. `work` is a row of PRICED."""
    if event["peer"] == 0:
        return _with_ident(table, table.lines[place_of(table, key)], event["ident"]) != NONE
    if event["direction"] == IN:
        return False
    country = wide(own_country(names, event["name_at"], event["name_size"]))
    return price(pricing, event["peer"], country, event["start_ms"], 0, -1.0, False, work)


@no_alloc
def begin(
    table: CallsUp, store: Store, slot: int, locality: Locality, event: np.void, names: np.ndarray, heard_ms: int
) -> bool:
    """Take a START or an ANSWER that is followed, and say whether it changed anything. The table must have room."""
    at_ms = event["start_ms"]
    key = store.lines[slot]["key"]
    line = table.lines[place_of(table, key)]
    at = _with_ident(table, line, event["ident"])
    is_new = at == NONE
    if is_new:
        if _has_ended(store, slot, event):
            return False
        if line["size"] >= MOST_UP or (not line["size"] and table.totals[LINES_UP] >= MOST_LINES):
            table.totals[OVER_LIMIT] += 1
            return False
        if not line["size"]:
            take_place(table, line, key)
            line["now_ms"] = at_ms
            line["lead_ms"] = at_ms - heard_ms
        at = _new_call(table, line, event, names, _is_in_the_window(store, slot, event))
        table.calls[at]["hour"] = local_hour(locality, at_ms)
    elif event["event"] != ANSWER or table.calls[at]["answered_ms"]:
        return False
    else:
        unlink(table, line, at)
    if event["event"] == ANSWER:
        # Records that overtook an answer may have overtaken its end too, so they show nothing of its length.
        now_ms = max(line["now_ms"], store.lines[slot]["latest_ms"])
        at_ms = now_ms if now_ms - at_ms > OUT_OF_ORDER_MS else at_ms
        table.calls[at]["answered_ms"] = at_ms
    link(table, line, at, at_ms if is_new else at_ms - 1)
    line["now_ms"] = max(line["now_ms"], at_ms)
    line["lead_ms"] = max(line["lead_ms"], at_ms - heard_ms)
    line["is_changed"] = True
    return True


@no_alloc
def end(table: CallsUp, place: int, finished: np.void) -> int:
    """Take out the call that a finished one is, and return its row, or NONE. With no id, its number and start tell."""
    line = table.lines[place]
    found = _with_ident(table, line, finished["ident"]) if finished["ident"] else NONE
    if found == NONE and finished["ident"] < MADE_UP_IDENTS:
        nearest_ms = NEVER_MS
        at = wide(line["first"])
        while at != NONE:
            call = table.calls[at]
            if _may_be(call, finished) and _distance_ms(call, finished["start_ms"]) < nearest_ms:
                found = at
                nearest_ms = _distance_ms(call, finished["start_ms"])
            at = wide(call["next"])
    if found != NONE:
        remove(table, place, found, ENDED)
    return found


@no_alloc
def _with_ident(table: CallsUp, line: np.void, ident: int) -> int:
    at = wide(line["first"])
    while at != NONE and table.calls[at]["ident"] != ident:
        at = wide(table.calls[at]["next"])
    return at


@inline
def _new_call(table: CallsUp, line: np.void, event: np.void, names: np.ndarray, is_known: bool) -> int:
    at = wide(line["first"])
    while at != NONE:
        is_known |= table.calls[at]["peer"] == event["peer"]
        at = wide(table.calls[at]["next"])
    at = add_call(table, line)
    call = table.calls[at]
    call["ident"] = event["ident"]
    call["caller"] = event["caller"]
    call["caller_id"] = event["caller_id"]
    call["peer"] = event["peer"]
    call["dialled_ms"] = event["start_ms"]
    call["new_number"] = not is_known
    call["name_at"] = table.totals[BYTES_USED]
    call["name_size"] = event["name_size"]
    call["account_size"] = event["account_size"]
    used = copy_names(names, event["name_at"], wide(call["name_size"]), table.names, call["name_at"])
    table.totals[BYTES_USED] = copy_names(names, event["account_at"], wide(call["account_size"]), table.names, used)
    return at


@inline
def _may_be(call: np.void, finished: np.void) -> bool:
    """A finished call's start may be when it was dialled, or when it was answered. That answer may have been lost."""
    if call["peer"] != finished["peer"] or (call["answered_ms"] and not finished["duration_ms"]):
        return False
    start_ms = finished["start_ms"]
    latest_ms = min(call["answered_ms"] or NEVER_MS, call["dialled_ms"] + LONGEST_RINGING_MS)
    return call["dialled_ms"] <= start_ms <= latest_ms or _distance_ms(call, start_ms) <= SAME_MOMENT_MS


@inline
def _distance_ms(call: np.void, start_ms: int) -> int:
    return min(abs(call["dialled_ms"] - start_ms), abs(start_of(call) - start_ms))


@inline
def _is_in_the_window(store: Store, slot: int, event: np.void) -> bool:
    """Whether the line has a finished call with the event's number there."""
    line = store.lines[slot]
    now = max(event["start_ms"] // MINUTE, wide(line["minute"]))
    return latest_minute_with(store, line, event["peer"]) > max(now - store.totals[WINDOW_MINUTES], NONE)


@inline
def _has_ended(store: Store, slot: int, event: np.void) -> bool:
    """Whether the end of an event's call came before the event. A failed attempt may be tried again under its id."""
    at_ms = event["start_ms"]
    stop = store.lines[slot]["base"] + store.lines[slot]["size"]
    for i in range(stop - 1, max(oldest_kept(store, slot), stop - LOOK_BACK_CALLS) - 1, -1):
        call = store.calls[i]
        if call["minute"] < (at_ms - LONGEST_RINGING_MS) // MINUTE - 1:
            break
        if call["ident"] == event["ident"]:
            was_talk = call["duration_ms"] > 0 or event["event"] != ANSWER
            if end_of(call) >= at_ms - (LONGEST_RINGING_MS if was_talk else SAME_MOMENT_MS):
                return True
        is_like_it = call["peer"] == event["peer"] and call["ident"] < MADE_UP_IDENTS and call["direction"] != IN
        if is_like_it and end_of(call) > at_ms:
            return True
    return False
