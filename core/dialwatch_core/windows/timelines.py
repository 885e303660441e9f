"""A second timeline for a line whose clock may be wrong.

A call that is dated far ahead would expire all of its line's calls. Once the clock was mended, the line's calls would
be too old. So unless the watermark vouches for such a call, the line's calls are put aside, and it starts afresh. Each
later call goes to the timeline that it fits, which becomes the line's present one. Readers see only that one.

The timeline that is aside has a slot of its own, under the line's name and another key. When the watermark has come to
both, they are made one again. So no call is lost, whichever date was right.
"""

import numpy as np

from dialwatch_core.calls import DAY, MINUTE
from dialwatch_core.jit import inline, kernel, no_alloc, wide
from dialwatch_core.windows.gaps import close_gap
from dialwatch_core.windows.store import (
    ASIDE,
    ASIDES,
    FAR_MS,
    NONE,
    PLACE_BYTES,
    SLOTS_USED,
    Store,
    admit,
    find,
    release,
)
from dialwatch_core.windows.watermark import WATERMARK, doubts_a_leap, may_go_back

OTHER_KEY = np.uint64(0x9E3779B97F4A7C15)  # flips between the keys of a line's two timelines


@inline
def other_timeline(store: Store, slot: int) -> int:
    """Its slot, or NONE."""
    if not store.totals[ASIDES]:
        return NONE
    line = store.lines[slot]
    size = wide(line["name_size"])
    return find(store, line["key"] ^ OTHER_KEY, store.text, line["base"] * PLACE_BYTES - size, size)


@inline
def is_far_from(store: Store, slot: int, end_ms: int) -> bool:
    line = store.lines[slot]
    far_ms = store.totals[FAR_MS]
    return line["latest_ms"] > 0 and not wide(line["minute"]) * MINUTE - far_ms <= end_ms <= line["latest_ms"] + far_ms


@no_alloc
def choose_timeline(store: Store, slot: int, row: np.void, names: np.ndarray, clock: np.ndarray) -> bool:
    """For a call that is far from its line's present timeline. False for lack of room."""
    end_ms = row["start_ms"] + row["duration_ms"]
    watermark_ms = clock[WATERMARK]
    far_ms = store.totals[FAR_MS]
    if end_ms < watermark_ms - far_ms:  # it is simply too old
        return True
    present_ms = _time_of(store.lines[slot])
    call_is_ahead = end_ms > watermark_ms + far_ms
    present_is_ahead = present_ms > watermark_ms + far_ms

    other = other_timeline(store, slot)
    if other != NONE:
        other_ms = _time_of(store.lines[other])
        if present_is_ahead != (other_ms > watermark_ms + far_ms):
            other_fits = call_is_ahead != present_is_ahead
        else:
            other_fits = abs(end_ms - other_ms) < abs(end_ms - present_ms)
    else:
        other_fits = call_is_ahead or present_is_ahead or _is_across_a_leap(clock, present_ms, far_ms)
        if other_fits:
            other = admit(store, store.lines[slot]["key"] ^ OTHER_KEY, names, row["name_at"], row["name_size"])
            if other == NONE:
                return False
            store.watch[other] = ASIDE
            store.totals[ASIDES] += 1
    if other_fits:
        close_gap(store, slot)
        _swap(store, slot, other)
    return True


@inline
def _is_across_a_leap(clock: np.ndarray, present_ms: int, far_ms: int) -> bool:
    """Most lines may have had a wrong date. Should the watermark go back, this line needs its calls too."""
    return doubts_a_leap(clock) and present_ms < clock[WATERMARK] - far_ms


@inline
def _time_of(line: np.void) -> int:
    return max(line["latest_ms"], wide(line["minute"]) * MINUTE)


@inline
def _swap(store: Store, slot: int, other: int) -> None:
    """Exchange the calls and the counts. The line keeps its slot, and so its incident."""
    a = store.lines[slot]
    b = store.lines[other]
    a["latest_ms"], b["latest_ms"] = b["latest_ms"], a["latest_ms"]
    a["base"], b["base"] = b["base"], a["base"]
    a["size"], b["size"] = b["size"], a["size"]
    a["capacity"], b["capacity"] = b["capacity"], a["capacity"]
    a["busy"], b["busy"] = b["busy"], a["busy"]
    a["minute"], b["minute"] = b["minute"], a["minute"]
    a["row"], b["row"] = b["row"], a["row"]
    store.owners[a["row"]] = slot
    store.owners[b["row"]] = other
    for span in range(2):
        a["first"][span], b["first"][span] = b["first"][span], a["first"][span]
        a["edge"][span], b["edge"][span] = b["edge"][span], a["edge"][span]


@kernel
def overtaken(store: Store, clock: np.ndarray) -> np.ndarray:
    """The timelines aside that can join their lines now. Those that are too old to join are freed."""
    watermark_ms = clock[WATERMARK]
    slots = np.empty(store.totals[ASIDES], np.int64)
    found = 0
    for slot in range(store.totals[SLOTS_USED]):
        if store.watch[slot] != ASIDE or store.lines[slot]["latest_ms"] > watermark_ms:
            continue
        if store.lines[other_timeline(store, slot)]["latest_ms"] > watermark_ms + DAY:
            continue
        if store.lines[slot]["latest_ms"] >= watermark_ms - store.totals[FAR_MS]:
            slots[found] = slot
            found += 1
        elif not may_go_back(clock):
            release(store, slot)
    return slots[:found]
