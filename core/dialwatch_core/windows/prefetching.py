"""Asking the processor for the memory that the next calls will need, while this one is counted.

Much of a call's cost is waiting for memory. Nothing here changes a result, so a reader can skip this file.
"""

import numpy as np

from dialwatch_core.jit import inline, prefetch, wide
from dialwatch_core.windows.channels import SPAN_CELLS
from dialwatch_core.windows.peers import NEARBY, index_place
from dialwatch_core.windows.store import LINE_BYTES, NONE, PLACE_BYTES, ROWS_USED, Store, bucket_of

_COUNTS_BYTES = 8 * SPAN_CELLS
_MOST_FETCHED_CALLS = 32


@inline
def _likely_slot(store: Store, key: np.uint64, chained: bool) -> int:
    slot = max(wide(store.buckets[bucket_of(store, key)]), 0)
    if chained and store.lines[slot]["key"] != key and store.lines[slot]["chain"] != NONE:
        return wide(store.lines[slot]["chain"])
    return slot


@inline
def _fetch_line(store: Store, slot: int) -> None:
    prefetch(store.lines, slot * LINE_BYTES)
    prefetch(store.lines, (slot + 1) * LINE_BYTES - 1)


@inline
def prefetch_counts(store: Store, keys: np.ndarray, i: int) -> None:
    """Each stage reads what the one before has fetched, for a call farther ahead of the i-th."""
    last = len(keys) - 1
    prefetch(store.buckets, 4 * bucket_of(store, keys[min(i + 8, last)]))
    _fetch_line(store, _likely_slot(store, keys[min(i + 6, last)], False))
    slot = _likely_slot(store, keys[min(i + 4, last)], True)
    _fetch_line(store, slot)
    prefetch(store.watch, slot)
    line = store.lines[slot]
    for byte in range(0, _COUNTS_BYTES + 63, 64):
        if line["row"] == NONE:  # a packed line is about as large
            prefetch(store.text, (line["base"] - 1) * PLACE_BYTES + byte)
        else:
            prefetch(store.counts, wide(line["row"]) * _COUNTS_BYTES + byte)


@inline
def prefetch_calls(store: Store, rows: np.ndarray, keys: np.ndarray, i: int) -> None:
    """Apart from prefetch_counts, since the processor stalls when too many fetches are under way."""
    ahead = min(i + 2, len(keys) - 1)
    line = store.lines[_likely_slot(store, keys[ahead], True)]
    if line["row"] == NONE:
        return
    first = line["base"] + line["first"][0]
    stop = line["base"] + line["size"] + 1
    base, _, place = index_place(line, rows[ahead]["peer"])
    prefetch(store.text, (base + place) * 8)
    prefetch(store.text, (line["base"] - 1) * PLACE_BYTES)
    for call in range(0, 6, 2):
        prefetch(store.text, (first + call) * PLACE_BYTES)
        prefetch(store.text, (line["base"] + line["first"][1] + call) * PLACE_BYTES)
    for call in range(stop, max(first + 6, stop - NEARBY) - 2, -2):
        prefetch(store.text, call * PLACE_BYTES)


@inline
def prefetch_rows(store: Store, row: int) -> None:
    """For the lines that will be packed after the one with this row of counts."""
    last = store.totals[ROWS_USED] - 1
    _fetch_line(store, max(store.owners[min(row + 8, last)], 0))
    row = min(row + 3, last)
    line = store.lines[max(store.owners[row], 0)]
    if not line["was_used"]:
        for byte in range(0, _COUNTS_BYTES + 63, 64):
            prefetch(store.counts, row * _COUNTS_BYTES + byte)
        for byte in range(-PLACE_BYTES, min(line["size"], _MOST_FETCHED_CALLS) * PLACE_BYTES + 63, 64):
            prefetch(store.text, line["base"] * PLACE_BYTES + byte)
