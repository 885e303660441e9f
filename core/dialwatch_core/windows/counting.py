"""Keeping one subscriber's counts exact as calls arrive, in any order, and as time passes.

The calls stand in one total order (end, then the other fields), so the counts depend only on the set of
calls and on the minute at which they are read. An insertion takes out the cells of the few calls that it
affects, and puts them back. A call in order costs O(1); a late one also moves the calls that ended after it,
or on a large line those up to a gap.
"""

import numpy as np

from dialwatch_core.calls import MINUTE
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.channels import (
    BUSY,
    DIRECTION,
    DURATION,
    ENDS_A_RUN,
    LAST_DAY,
    LOOKAHEAD,
    MINUTES,
    RUNS,
    SPAN_CELLS,
    WINDOW,
    count_call,
    count_follower,
    count_latest,
    count_length,
    count_minutes,
    count_peer,
    count_sequence,
    derive_amounts,
    derive_change,
    end_of,
    start_of,
)
from dialwatch_core.windows.gaps import FAR_BACK, gap_that_may_stay, make_room, shift_on
from dialwatch_core.windows.locality import Locality, destination, local_hour
from dialwatch_core.windows.peers import (
    MANY_LATER,
    NEARBY,
    first_from,
    neighbours,
    next_with,
    note_peer,
    previous_with,
    reindex,
)
from dialwatch_core.windows.store import (
    CALLS,
    EVERY_CHANNEL,
    GAPS,
    INDEXED_ABOVE,
    JUST_COUNTED,
    KEEP_MINUTES,
    NONE,
    Store,
    refit,
    span_minutes,
)

# What can become of a call.
COUNTED, REPEATED, TOO_OLD, NO_ROOM = range(4)
OUTCOMES = ("counted", "repeated", "too_old")


@inline
def _mark_new(store: Store, slot: int, i: int, new: int) -> None:
    """Set whether call i is the first with its peer, and move it to the matching cell."""
    line = store.lines[slot]
    spans = 2 if store.totals[EVERY_CHANNEL] else 0
    for span in range(spans):
        if i >= line["base"] + line["first"][span]:
            count_peer(store.counts[line["row"], span], store.calls[i], -1)
    store.calls[i]["new"] = new
    for span in range(spans):
        if i >= line["base"] + line["first"][span]:
            count_peer(store.counts[line["row"], span], store.calls[i], 1)


@inline
def _count(store: Store, counts: np.ndarray, i: int, stop: int, sign: int) -> None:
    call = store.calls[i]
    count_minutes(counts, call, sign)
    if store.totals[EVERY_CHANNEL]:
        count_call(counts, call, sign)
        count_peer(counts, call, sign)
        count_sequence(counts, store.calls, i, stop, sign)
    else:
        count_length(counts, call, sign)


@no_alloc
def recount(store: Store, slot: int) -> None:
    """Count an open line afresh, from its calls."""
    line = store.lines[slot]
    stop = line["base"] + line["size"]
    for span in range(2):
        counts = store.counts[line["row"], span]
        for cell in range(SPAN_CELLS):
            counts[cell] = 0
        for i in range(line["base"] + line["first"][span], stop):
            _count(store, counts, i, stop, 1)


@inline
def advance(store: Store, slot: int, at_ms: int) -> None:
    """Expire calls until the counts stand at `at_ms`. They never go back."""
    line = store.lines[slot]
    calls = store.calls
    if at_ms // MINUTE <= line["minute"]:
        return
    line["minute"] = at_ms // MINUTE
    stop = line["base"] + line["size"]
    for span in range(LAST_DAY, WINDOW - 1, -1):
        i = line["base"] + line["first"][span]
        while i < stop and calls[i]["minute"] <= line["minute"] - span_minutes(store, span):
            call = calls[i]
            _count(store, store.counts[line["row"], span], i, stop, -1)
            if call["duration_ms"] > 0:
                line["edge"][span] = call["minute"]
            i += 1
            line["first"][span] += 1
            if span == WINDOW and call["again"] != NONE:
                # The next call with this peer is now the first in the window.
                near = first_from(calls, i, stop, call["again"])
                _mark_new(store, slot, next_with(calls, near, stop, call["peer"]), 1)


@inline
def _compare(kept: np.void, row: np.void) -> int:
    """Negative if the kept call comes before the row's, and 0 if they are the same call."""
    order = end_of(kept) - row["start_ms"] - row["duration_ms"]
    if order == 0:
        order = wide(row["duration_ms"]) - kept["duration_ms"]
    if order == 0 and kept["peer"] != row["peer"]:
        order = -1 if kept["peer"] < row["peer"] else 1
    if order == 0:
        order = wide(kept["ident"]) - wide(row["ident"])
    if order == 0:
        order = wide(kept["direction"]) - wide(row["direction"])
    return order


@inline
def _position_of(store: Store, line: np.void, row: np.void, gap_at: int, gap_stop: int) -> int:
    """How many of the line's calls come before the row's, or NONE if it is there already."""
    low = gap_stop
    high = wide(line["size"])
    if gap_at and _compare(store.calls[line["base"] + gap_at - 1], row) >= 0:
        low = 0
        high = gap_at
    probe = high - 1  # calls mostly arrive in order
    while low < high:
        order = _compare(store.calls[line["base"] + probe], row)
        if order == 0:
            return NONE
        if order < 0:
            low = probe + 1
        else:
            high = probe
        probe = (low + high) >> 1
    return low


@inline
def _recount_before(store: Store, slot: int, i: int, sign: int) -> None:
    """Take out, or put back, the cells of the few calls before i that depend on what follows them."""
    line = store.lines[slot]
    for span in range(2 if store.totals[EVERY_CHANNEL] else 0):
        for j in range(max(i - LOOKAHEAD, line["base"] + line["first"][span]), i):
            count_sequence(store.counts[line["row"], span], store.calls, j, line["base"] + line["size"], sign)


@inline
def first_minute_covered(call: np.void) -> int:
    """The first minute that this call or a later one occupies; past minute + 1 if none adjoins it."""
    covered = wide(call["minute"]) - call["cover"]
    return min(covered, start_of(call) // MINUTE) if call["duration_ms"] > 0 else covered


@inline
def _cover_earlier(store: Store, slot: int, i: int) -> None:
    """Hand to call i the minutes that it shares with calls that ended before it."""
    line = store.lines[slot]
    calls = store.calls
    begins = start_of(calls[i]) // MINUTE
    for j in range(i - 1, line["base"] + line["first"][WINDOW] - 1, -1):
        if calls[j]["minute"] - calls[j]["cover"] <= begins:
            break
        spans = 2 if j >= line["base"] + line["first"][LAST_DAY] else 1
        for span in range(spans):
            count_minutes(store.counts[line["row"], span], calls[j], -1)
        calls[j]["cover"] = calls[j]["minute"] - begins
        for span in range(spans):
            count_minutes(store.counts[line["row"], span], calls[j], 1)


@inline
def _link_peer(store: Store, slot: int, i: int) -> None:
    """Thread call i among the window's calls with its peer, of which the first alone is new."""
    line = store.lines[slot]
    calls = store.calls
    call = calls[i]
    low = line["base"] + line["first"][WINDOW]
    stop = line["base"] + line["size"]
    high = i
    latest = NONE
    if line["capacity"] > INDEXED_ABOVE:
        latest = note_peer(store, line, call["peer"], call["minute"])
        if i - NEARBY > low and calls[i - NEARBY]["minute"] > latest:
            high = first_from(calls, low, i, latest + 1)
    if stop - i > MANY_LATER:
        earlier, later = neighbours(store, slot, i, latest)
    else:
        later = next_with(calls, i + 1, stop, call["peer"])
        earlier = NONE if later != NONE and calls[later]["new"] else previous_with(calls, low, high, call["peer"])
    if later != NONE:
        call["again"] = calls[later]["minute"]
        calls[later]["before"] = call["minute"]
        if calls[later]["new"]:
            _mark_new(store, slot, later, 0)
    if earlier != NONE:
        call["new"] = 0
        call["before"] = calls[earlier]["minute"]
        calls[earlier]["again"] = call["minute"]


@inline
def _keep(call: np.void, row: np.void, minute: int, locality: Locality, country: int) -> None:
    """Write a batch's row as a kept call that has no links to others yet."""
    call["minute"] = minute
    call["tick_ms"] = row["start_ms"] + row["duration_ms"] - minute * MINUTE
    call["duration_ms"] = row["duration_ms"]
    call["peer"] = row["peer"]
    call["ident"] = row["ident"]
    call["direction"] = row["direction"]
    call["cost"] = row["cost"]
    call["caller"] = row["caller"]
    call["source"] = row["source"]
    call["sip_code"] = row["sip_code"]
    call["hour"] = local_hour(locality, row["start_ms"])
    call["destination"] = destination(locality, row["peer"], country)
    call["new"] = 1
    call["again"] = NONE
    call["cover"] = ENDS_A_RUN


@no_alloc
def insert(store: Store, locality: Locality, slot: int, row: np.void, watermark_ms: int) -> int:
    """Add a call, and bring the counts to the later of the watermark and the line's latest call end."""
    line = store.lines[slot]
    calls = store.calls
    answered = row["duration_ms"] > 0
    end_ms = row["start_ms"] + row["duration_ms"]
    minute = (end_ms - answered) // MINUTE  # talk that ends on the stroke of a minute does not touch that minute
    if minute < watermark_ms // MINUTE - store.totals[KEEP_MINUTES]:
        return TOO_OLD  # before anything expires, since it may be the watermark that is wrong
    line["latest_ms"] = max(line["latest_ms"], end_ms)
    now_ms = max(line["latest_ms"], watermark_ms)
    gap_at, gap_stop = gap_that_may_stay(store, slot, now_ms) if store.totals[GAPS] else (0, 0)
    advance(store, slot, now_ms)

    # 1. Find its position, and make sure that there is room.
    oldest = line["minute"] - store.totals[KEEP_MINUTES]
    if minute < oldest:
        return TOO_OLD
    position = _position_of(store, line, row, gap_at, gap_stop)
    if position == NONE:
        return REPEATED
    if line["size"] == line["capacity"]:
        expired = first_from(calls, line["base"], line["base"] + line["size"], oldest) - line["base"]
        if not refit(store, line, expired):
            return NO_ROOM
        reindex(store, line)
        position -= expired
    free = wide(line["size"])
    if gap_at or free - position > FAR_BACK:
        position, free = make_room(store, slot, position, row["start_ms"])

    # 2. Store it. Most calls begin after all others have ended, and disturb none of them.
    i = line["base"] + position
    stop = line["base"] + line["size"] + 1
    follows = position == line["size"] and (position == 0 or row["start_ms"] >= end_of(calls[i - 1]))
    if not follows:
        _recount_before(store, slot, i, -1)
        shift_on(store, i, line["base"] + free, 1)
    line["size"] += 1
    store.totals[CALLS] += 1
    store.totals[JUST_COUNTED] = i
    _keep(calls[i], row, minute, locality, line["country"])
    if i + 1 < stop:
        calls[i]["cover"] = max(ENDS_A_RUN, minute - first_minute_covered(calls[i + 1]))

    # 3. Find the spans that hold it: both, the window alone, or neither.
    spans = 0
    for span in range(2):
        if minute > line["minute"] - span_minutes(store, span):
            spans += 1
        else:
            line["first"][span] += 1
            if answered:
                line["edge"][span] = max(line["edge"][span], minute)

    # 4. Link it to the other calls, and count it.
    if answered:
        line["busy"] = max(line["busy"], minute)
        _cover_earlier(store, slot, i)
    if spans and row["peer"] != 0:
        _link_peer(store, slot, i)
    for span in range(spans):
        _count(store, store.counts[line["row"], span], i, stop, 1)
        if follows and store.totals[EVERY_CHANNEL]:
            count_follower(store.counts[line["row"], span], calls, line["base"] + line["first"][span], i)
    if not follows:
        _recount_before(store, slot, i, 1)
    return COUNTED


@no_alloc
def read_cells(store: Store, slot: int, cells: np.ndarray) -> None:
    """Fill a row of ALL_CELLS. The minute chain follows from its runs, its busy minutes and its two ends.

    The cells of channels that are not counted are left as they are.
    """
    line = store.lines[slot]
    for span in range(2):
        base = span * SPAN_CELLS
        counts = store.counts[line["row"], span]
        if store.totals[EVERY_CHANNEL]:
            for cell in range(SPAN_CELLS):
                cells[np.uint64(base + cell)] = counts[cell]
        else:
            for cell in range(DURATION, DIRECTION):
                cells[np.uint64(base + cell)] = counts[cell]
        before = line["minute"] - span_minutes(store, span)  # the minute before the span
        reach = before + 2
        if line["first"][span] < line["size"]:
            reach = first_minute_covered(store.calls[line["base"] + line["first"][span]])
        # Each run of busy minutes has one idle-to-busy step and one back, unless an end of the span cuts it.
        was_busy = reach <= before or line["edge"][span] == before
        begun = counts[RUNS] - (was_busy and reach <= before + 1)
        ended = begun + was_busy - (line["busy"] == line["minute"])
        busy = counts[BUSY] - max(0, before + 1 - reach)
        cells[base + MINUTES] = span_minutes(store, span) - busy - ended
        cells[base + MINUTES + 1] = begun
        cells[base + MINUTES + 2] = ended
        cells[base + MINUTES + 3] = busy - begun
    if store.totals[EVERY_CHANNEL]:
        derive_change(cells)
        derive_amounts(cells)
        count_latest(cells, store.calls, line["base"] + line["first"][LAST_DAY], line["base"] + line["size"])
