"""Packing idle lines, which then take about a third of the memory.

An *open* line has a row of counts, and its calls as KEPT. A *packed* line has neither, and its extent holds the bytes
of `codec`. Counting and scoring know only open lines, so a line is unpacked before anything reads its calls or counts.
Lines are packed only between batches, and that changes no result.
"""

import numpy as np

from dialwatch_core.jit import no_alloc, wide
from dialwatch_core.windows import codec
from dialwatch_core.windows.peers import first_from, reindex
from dialwatch_core.windows.prefetching import prefetch_rows
from dialwatch_core.windows.store import (
    CALM,
    HAND,
    KEEP_MINUTES,
    NONE,
    OPEN,
    PLACE_BYTES,
    ROWS_USED,
    Store,
    capacity_for,
    give_up_row,
    index_room,
    move_to,
    take_extent,
    take_row,
)
from dialwatch_core.windows.timelines import other_timeline

MOST_OPEN = 16_384  # lines of one partition
MOST_PACKED_CALLS = 2000  # a line with more is seldom idle


def packing_space() -> np.ndarray:
    return np.empty(codec.most_bytes(MOST_PACKED_CALLS), np.uint8)


@no_alloc
def pack_idle(store: Store, most_open: int, space: np.ndarray) -> bool:
    """Pack lines until no more than that many are open. False for lack of room.

    A hand goes round the rows. It spares a line that has had another call since the hand last came by.
    """
    totals = store.totals
    for _ in range(2 * totals[ROWS_USED]):
        if totals[OPEN] <= most_open:
            break
        prefetch_rows(store, totals[HAND])
        slot = wide(store.owners[totals[HAND]])
        if slot != NONE and store.watch[slot] == CALM and other_timeline(store, slot) == NONE:
            line = store.lines[slot]
            if line["was_used"]:
                line["was_used"] = False
            elif line["size"] <= MOST_PACKED_CALLS and not _pack(store, line, space):
                return False
        totals[HAND] = (totals[HAND] + 1) % totals[ROWS_USED]
    return True


@no_alloc
def _pack(store: Store, line: np.void, space: np.ndarray) -> bool:
    """Calls that are too old to keep are left out."""
    stop = line["base"] + line["size"]
    first = first_from(store.calls, line["base"], stop, line["minute"] - store.totals[KEEP_MINUTES])
    size = codec.write_counts(store.counts[line["row"]], space)
    size = codec.write_calls(store.calls, first, stop, line["latest_ms"], space, size)
    places = (size + PLACE_BYTES - 1) // PLACE_BYTES
    base = take_extent(store, wide(line["name_size"]), places)
    if base == NONE:
        return False
    for i in range(size):
        store.text[np.uint64(base * PLACE_BYTES + i)] = space[np.uint64(i)]
    move_to(store, line, base, places, first - line["base"])
    give_up_row(store, line)
    return True


@no_alloc
def unpack(store: Store, slot: int) -> bool:
    """Open a packed line. False for lack of room."""
    if store.totals[OPEN] == len(store.counts):
        return False
    line = store.lines[slot]
    capacity = capacity_for(wide(line["size"]))
    base = take_extent(store, wide(line["name_size"]), capacity + index_room(capacity))
    if base == NONE:
        return False
    row = take_row(store, slot)
    at = codec.read_counts(store.text, line["base"] * PLACE_BYTES, store.counts[row])
    codec.read_calls(store.text, at, line["latest_ms"], store.calls, base, base + line["size"])
    move_to(store, line, base, capacity, 0)
    line["row"] = row
    reindex(store, line)
    return True


@no_alloc
def unpack_all(store: Store, slots: np.ndarray) -> bool:
    """False for lack of room."""
    for slot in slots:  # noqa: SIM110, since a kernel has no generators
        if store.lines[slot]["row"] == NONE and not unpack(store, slot):
            return False
    return True


@no_alloc
def copy_packed_calls(store: Store, line: np.void, counts: np.ndarray, calls: np.ndarray) -> None:
    """Read a packed line into other arrays, and leave it packed."""
    at = codec.read_counts(store.text, line["base"] * PLACE_BYTES, counts)
    codec.read_calls(store.text, at, line["latest_ms"], calls, 0, wide(line["size"]))
