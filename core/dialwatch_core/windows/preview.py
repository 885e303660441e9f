"""A line as it would stand at the end of a call, with that call counted. The windows themselves do not change."""

import threading

import numpy as np

from dialwatch_core.calls import MINUTE, Calls, hash_bytes
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.channels import ALL_CELLS, SPAN_CELLS
from dialwatch_core.windows.counting import NO_ROOM, insert, read_cells
from dialwatch_core.windows.gaps import close_gap
from dialwatch_core.windows.locality import Locality
from dialwatch_core.windows.store import (
    CALLS,
    LIVE,
    NONE,
    WANTED,
    Store,
    admit,
    clear_arena,
    copy_words,
    find,
    index_room,
    move_to,
    release,
    take_extent,
)
from dialwatch_core.windows.windows import Windows, first_room

SLOT = 0  # of the line in the copy
_COUNTED, _LACKS_ROOM, _CANNOT_COPY = range(3)


class Preview(threading.local):
    """Each thread has a copy of its own, which holds one line until it is next asked."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self.copy = Windows(windows.shape, windows.horizon_minutes, windows.locality)

    def count(self, call: Calls) -> np.ndarray:
        """Leave the line in `copy`, and return its counts. Calls that ended later are not among them."""
        cells = np.zeros(ALL_CELLS, np.int32)
        if not self._count_in(self._windows, call, cells):
            self._count_in(self._earlier_calls(call), call, cells)
        return cells

    def _count_in(self, windows: Windows, call: Calls, cells: np.ndarray) -> bool:
        """Each try begins again, so it needs room for all its steps. `Store.grown` makes room only for the last."""
        copy = self.copy
        while (done := _count(windows.store, copy.store, copy.locality, call.rows, call.names, cells)) == _LACKS_ROOM:
            room = 2 * int(len(copy.store.calls) + copy.store.totals[WANTED])
            copy = self.copy = Windows(copy.shape, copy.horizon_minutes, copy.locality, room)
        return done == _COUNTED

    def _earlier_calls(self, call: Calls) -> Windows:
        """The line counted afresh, since its counts are packed or have gone past the call's end."""
        windows = self._windows
        slot = windows.slot(call.subscribers()[0])
        assert slot is not None
        calls = windows.calls_of(slot)
        earlier = Windows(windows.shape, windows.horizon_minutes, windows.locality, first_room(len(calls)))
        earlier.add(calls[calls.ends <= call.ends[0]], ticking=False)
        return earlier


@no_alloc
def _count(
    store: Store, copy: Store, locality: Locality, rows: np.ndarray, names: np.ndarray, cells: np.ndarray
) -> int:
    row = rows[0]
    end_ms = row["start_ms"] + row["duration_ms"]
    key = hash_bytes(names, row["name_at"], row["name_at"] + row["name_size"])
    slot = find(store, key, names, row["name_at"], row["name_size"])
    if slot != NONE:
        line = store.lines[slot]
        if line["row"] == NONE or line["latest_ms"] > end_ms or line["minute"] > end_ms // MINUTE:
            return _CANNOT_COPY
    if copy.totals[LIVE]:
        release(copy, SLOT)
        clear_arena(copy)
    if admit(copy, key, names, row["name_at"], row["name_size"]) == NONE:
        return _LACKS_ROOM
    if (slot != NONE and not _copy_line(store, slot, copy)) or insert(copy, locality, SLOT, row, 0) == NO_ROOM:
        return _LACKS_ROOM
    close_gap(copy, SLOT)
    read_cells(copy, SLOT, cells)
    return _COUNTED


@inline
def _copy_line(store: Store, slot: int, copy: Store) -> bool:
    """Over the one that has just been admitted under its name. False for lack of room."""
    line = store.lines[slot]
    own = copy.lines[SLOT]
    capacity = wide(line["capacity"])
    base = take_extent(copy, wide(line["name_size"]), capacity + index_room(capacity))
    if base == NONE:
        return False
    copy_words(store.words, line["base"], copy.words, base, capacity + index_room(capacity))
    move_to(copy, own, base, capacity, 0)
    row = own["row"]
    copy.lines[SLOT] = line
    own["base"] = base
    own["row"] = row
    own["chain"] = NONE
    copy.totals[CALLS] = line["size"]
    for span in range(2):
        for cell in range(SPAN_CELLS):
            copy.counts[row, span, cell] = store.counts[line["row"], span, cell]
    return True
