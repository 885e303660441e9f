"""A line's counts as they would have stood after a late call, had that call come on time.

A late call is counted in the line's present window, where it may be days old and show little. To judge it, the calls
of the window that ended with it are copied to a scratch store, and counted afresh. That takes time in proportion to
their number, so on a busy line only some late calls get their turn.
"""

import numpy as np

from dialwatch_core.calls import MINUTE, mix
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.channels import ENDS_A_RUN, end_of
from dialwatch_core.windows.counting import first_minute_covered, read_cells, recount
from dialwatch_core.windows.gaps import BLANK, calls_between
from dialwatch_core.windows.peers import first_from, note_peer
from dialwatch_core.windows.store import (
    EVERY_CHANNEL,
    INDEXED_ABOVE,
    KEEP_MINUTES,
    NEVER,
    NONE,
    WINDOW_MINUTES,
    WORDS,
    Store,
    index_room,
    span_minutes,
)

MOST_CALLS = 8192  # in a window that is counted afresh
CALLS_UNTHINNED = 256  # in a window of which every late call has its turn


def scratch_store(window_minutes: int) -> Store:
    return Store.empty(window_minutes, 0, 2 * MOST_CALLS)  # with room for an index


@inline
def window_up_to(store: Store, slot: int, last: int) -> tuple[int, int]:
    """Of the window that ends with the arena's call `last`: its first call, and how many it has."""
    line = store.lines[slot]
    oldest = end_of(store.calls[last]) // MINUTE - store.totals[WINDOW_MINUTES]
    oldest = max(oldest, line["minute"] - store.totals[KEEP_MINUTES])
    first = first_from(store.calls, line["base"], last, oldest)
    return first, calls_between(store, slot, first, last + 1)


@inline
def has_its_turn(call: np.void, calls: int) -> bool:
    return mix(call["peer"] ^ np.uint64(end_of(call))) % np.uint64(1 + calls // CALLS_UNTHINNED) == 0


@no_alloc
def read_with_hindsight(store: Store, first: int, last: int, scratch: Store, cells: np.ndarray) -> None:
    """Fill `cells` from the arena's calls `first` to `last`, which are MOST_CALLS at most."""
    line = scratch.lines[0]
    calls = scratch.calls
    size = 0
    for i in range(first, last + 1):
        if store.calls[i]["duration_ms"] != BLANK:
            calls[size] = store.calls[i]
            size += 1
    line["size"] = size
    line["minute"] = end_of(calls[size - 1]) // MINUTE

    line["busy"] = NEVER
    calls[size - 1]["cover"] = ENDS_A_RUN
    for i in range(size - 1, -1, -1):
        if i + 1 < size:
            calls[i]["cover"] = max(ENDS_A_RUN, calls[i]["minute"] - first_minute_covered(calls[i + 1]))
        if calls[i]["duration_ms"] > 0:
            line["busy"] = max(line["busy"], calls[i]["minute"])

    for span in range(2):
        line["first"][span] = first_from(calls, 0, size, line["minute"] - span_minutes(scratch, span) + 1)
        line["edge"][span] = NEVER
        for i in range(line["first"][span]):
            if calls[i]["duration_ms"] > 0:
                line["edge"][span] = calls[i]["minute"]
    _mark_new_peers(scratch, line)

    scratch.totals[EVERY_CHANNEL] = store.totals[EVERY_CHANNEL]
    recount(scratch, wide(0))
    read_cells(scratch, 0, cells)


@inline
def _mark_new_peers(scratch: Store, line: np.void) -> None:
    """Peers are told apart by the index's hash alone. The rare collision costs a score one new peer."""
    line["capacity"] = max(line["size"], INDEXED_ABOVE + 1)
    for word in range(line["capacity"] * WORDS, (line["capacity"] + index_room(line["capacity"])) * WORDS):
        scratch.words[word] = 0
    for i in range(line["first"][0], line["size"]):
        call = scratch.calls[i]
        call["new"] = note_peer(scratch, line, call["peer"], call["minute"]) == NONE
