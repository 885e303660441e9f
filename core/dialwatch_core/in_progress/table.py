"""The high-cost calls that are up, by line, as the kernels keep them.

Each line has its own time, so that no other line's records can lengthen its calls. That time is the line's latest
event, plus what has passed on the driver's clock since the event was heard.

`lines` is a hash table, and a line's calls are a chain in order of start. Nothing is ever freed: when the table is
full, what is still up moves to a new one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import NEVER_MS, copy_names
from dialwatch_core.jit import by_reference, inline, no_alloc, wide
from dialwatch_core.windows.store import NONE

MOST_LINES = 20_000
LEAST_ROOM = 256  # calls
SPARE_BYTES = 1 << 17  # enough for the longest subscriber and account

BUSY_LINE = np.dtype(
    [
        ("key", "u8"),
        ("now_ms", "i8"),  # the event time up to which its calls are taken to have lasted
        ("lead_ms", "i8"),  # its event time, less the driver's clock
        ("due_ms", "i8"),  # of its next check, on the driver's clock
        ("first", "i4"),
        ("size", "i4"),
        ("is_taken", "?"),  # the row has a key, though the line may have no call up any longer
        ("is_changed", "?"),  # since the last drain
        ("is_stored", "?"),
    ],
    align=True,
)

CALL_UP = np.dtype(
    [
        ("ident", "u4"),  # this and the next three are as in CALL
        ("caller", "u4"),
        ("caller_id", "u8"),
        ("peer", "u8"),
        ("dialled_ms", "i8"),
        ("answered_ms", "i8"),  # 0 while it rings; later than the answer, if that came out of order
        ("hour", "u1"),  # local
        ("new_number", "?"),
        ("name_at", "i8"),  # of its line, which its account follows
        ("name_size", "u2"),
        ("account_size", "u2"),
        ("next", "i4"),
        # What the ranges were last told of it.
        ("told_ms", "i8"),  # 0 if nothing
        ("duration_ms", "i8"),
        ("cost", "f8"),
        ("rate", "f8"),
        ("abroad", "?"),
        ("new_destination", "?"),
        ("sort", "u1"),
    ],
    align=True,
)

# Indexes into CallsUp.totals. The first three count what became of calls.
FATES = ("ended", "dropped", "over_limit")
ENDED, DROPPED, OVER_LIMIT, LINES_UP, CALLS_UP, LINES_USED, CALLS_USED, BYTES_USED = range(8)


@by_reference
class CallsUp(NamedTuple):
    lines: np.ndarray  # a power of two of them, and then one that stays empty
    soonest: np.ndarray  # a tournament: node i has the line that is due first, of those at 2i and 2i + 1
    calls: np.ndarray
    names: np.ndarray
    totals: np.ndarray

    @classmethod
    def around(cls, lines: np.ndarray, calls: np.ndarray, names: np.ndarray) -> CallsUp:
        """A table with those lines and their calls, and room for as many again."""
        room = max(LEAST_ROOM, 1 << (2 * (len(lines) + int(lines["size"].sum()))).bit_length())
        size = 2 * room
        table = cls(
            lines=np.zeros(size + 1, BUSY_LINE),
            soonest=np.full(2 * size, size, np.int32),
            calls=np.zeros(room, CALL_UP),
            names=np.empty(2 * _bytes_named(lines, calls) + SPARE_BYTES, np.uint8),
            totals=np.zeros(BYTES_USED + 1, np.int64),
        )
        table.lines["due_ms"] = NEVER_MS
        table.lines["first"] = NONE
        _move_in(table, lines, calls, names)
        return table


@inline
def start_of(call: np.void) -> int:
    return call["answered_ms"] or call["dialled_ms"]


@inline
def place_of(table: CallsUp, key: np.uint64) -> int:
    """The line's row, or the empty one that it would take."""
    mask = len(table.lines) - 2
    place = wide(key & np.uint64(mask))
    while table.lines[place]["is_taken"] and table.lines[place]["key"] != key:
        place = (place + 1) & mask
    return place


@inline
def has_room(table: CallsUp, name_bytes: int) -> bool:
    """For one more call."""
    totals = table.totals
    has_rows = max(totals[LINES_USED], totals[CALLS_USED]) < len(table.calls)
    return has_rows and totals[BYTES_USED] + name_bytes <= len(table.names)


@inline
def take_place(table: CallsUp, line: np.void, key: np.uint64) -> None:
    table.totals[LINES_USED] += not line["is_taken"]
    line["is_taken"] = True
    line["key"] = key


@inline
def add_call(table: CallsUp, line: np.void) -> int:
    """A blank row. The caller fills it, and links it in."""
    table.totals[LINES_UP] += line["size"] == 0
    table.totals[CALLS_UP] += 1
    table.totals[CALLS_USED] += 1
    line["size"] += 1
    return table.totals[CALLS_USED] - 1


@no_alloc
def link(table: CallsUp, line: np.void, call: int, after_ms: int) -> None:
    """Put a call in the line's chain, after those that began by then."""
    before = NONE
    following = wide(line["first"])
    while following != NONE and start_of(table.calls[following]) <= after_ms:
        before = following
        following = wide(table.calls[following]["next"])
    table.calls[call]["next"] = following
    if before == NONE:
        line["first"] = call
    else:
        table.calls[before]["next"] = call


@no_alloc
def unlink(table: CallsUp, line: np.void, call: int) -> None:
    before = wide(line["first"])
    if before == call:
        line["first"] = table.calls[call]["next"]
        return
    while table.calls[before]["next"] != call:
        before = wide(table.calls[before]["next"])
    table.calls[before]["next"] = table.calls[call]["next"]


@no_alloc
def remove(table: CallsUp, place: int, call: int, fate: int) -> None:
    """Its row can still be read."""
    line = table.lines[place]
    unlink(table, line, call)
    line["size"] -= 1
    line["is_changed"] = True
    table.totals[fate] += 1
    table.totals[CALLS_UP] -= 1
    if not line["size"]:
        table.totals[LINES_UP] -= 1
        check_at(table, place, NEVER_MS)


@no_alloc
def check_at(table: CallsUp, place: int, clock_ms: int) -> None:
    """Lines that are due together go by their keys, so that their order outlasts a restore."""
    table.lines[place]["due_ms"] = clock_ms
    node = len(table.soonest) // 2 + place
    table.soonest[node] = place
    while node > 1:
        one, other = table.lines[table.soonest[node]], table.lines[table.soonest[node ^ 1]]
        is_first = one["due_ms"] < other["due_ms"] or (one["due_ms"] == other["due_ms"] and one["key"] < other["key"])
        table.soonest[node >> 1] = table.soonest[node if is_first else node ^ 1]
        node >>= 1


@inline
def next_due_ms(table: CallsUp) -> int:
    """When the first line is due for a check, on the driver's clock."""
    return table.lines[table.soonest[1]]["due_ms"]


@no_alloc
def calls_so_far(table: CallsUp, key: np.uint64, as_of_ms: int, out: np.ndarray) -> int:
    """Fill rows of UP, and say how many. Each lasts a millisecond at least, so calls that begin together overlap."""
    line = table.lines[place_of(table, key)]
    end_ms = min(as_of_ms, line["now_ms"])
    count = 0
    at = wide(line["first"])
    while at != NONE and start_of(table.calls[at]) <= end_ms:
        call, up = table.calls[at], out[count]
        up["peer"] = call["peer"]
        up["start_ms"] = start_of(call)
        up["end_ms"] = end_ms + 1
        up["hour"] = call["hour"]
        up["answered"] = call["answered_ms"] > 0
        up["new_number"] = call["new_number"]
        up["caller"] = call["caller"]
        count += 1
        at = wide(call["next"])
    return count


@no_alloc
def _bytes_named(lines: np.ndarray, calls: np.ndarray) -> int:
    size = 0
    for line in lines:
        at = wide(line["first"])
        while at != NONE:
            size += wide(calls[at]["name_size"]) + wide(calls[at]["account_size"])
            at = wide(calls[at]["next"])
    return size


@no_alloc
def _move_in(table: CallsUp, lines: np.ndarray, calls: np.ndarray, names: np.ndarray) -> None:
    totals = table.totals
    for i in range(len(lines)):
        place = place_of(table, lines[i]["key"])
        table.lines[place] = lines[i]
        line = table.lines[place]
        totals[LINES_USED] += 1
        line["size"] = 0
        line["first"] = totals[CALLS_USED] if lines[i]["size"] else NONE
        at = wide(lines[i]["first"])
        while at != NONE:
            moved = add_call(table, line)
            table.calls[moved] = calls[at]
            call = table.calls[moved]
            at = wide(call["next"])
            call["next"] = NONE if at == NONE else moved + 1
            name_at, size = call["name_at"], wide(call["name_size"]) + wide(call["account_size"])
            call["name_at"] = totals[BYTES_USED]
            totals[BYTES_USED] = copy_names(names, name_at, size, table.names, totals[BYTES_USED])
        check_at(table, place, line["due_ms"])
