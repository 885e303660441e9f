"""Where subscribers and their calls live: a hash table over one arena, with no Python object for either.

Each subscriber owns one extent of the arena: its name, then its calls in order of end, then (if it is large)
an index of its peers. It also has a row of counts. An idle one has a smaller extent and no row: see `packing`.

An extent that outgrows its place moves to a larger one. Kernels never allocate: when one lacks room it says so,
`grown` closes the gaps and makes more, and the kernel is called again. The arena is reserved larger than it is used,
which costs no memory until it is touched.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, HOUR, MINUTE, hash_bytes
from dialwatch_core.jit import by_reference, inline, no_alloc, prefetch, wide
from dialwatch_core.numbers.kinds import own_country
from dialwatch_core.windows.channels import KEPT, SPAN_CELLS, WINDOW
from dialwatch_core.windows.shape import DAY_MINUTES

NONE = -1
LATE_BEYOND_MS = 6 * HOUR  # or a quarter of a window that is shorter than a day

# What the scoring kernel watches a line for.
CALM = 0  # it has no incident, so a high score starts one
HELD = 1  # its incident waits on the budget, so a score over the budget's threshold may open it
SILENCED = 2  # its incident is open or allow-listed, so no score is news
ASIDE = 3  # it is no line, but another timeline of one: see `timelines`

NEVER = -(2**31)
INDEXED_ABOVE = 96  # calls; below that a scan for a peer is quicker than an index
PLACE_BYTES = KEPT.itemsize  # the arena is measured in places, each the size of a call
WORDS = PLACE_BYTES // 8

LINE = np.dtype(
    [
        ("key", "u8"),  # the hash of the name
        ("latest_ms", "i8"),  # the latest call end
        ("base", "i8"),  # where its calls begin in the arena
        ("size", "i4"),
        ("capacity", "i4"),  # in places; 0 in a free slot
        ("first", "i4", 2),  # each span's first call
        ("edge", "i4", 2),  # the last busy minute of the calls before each span
        ("busy", "i4"),  # the last busy minute
        ("minute", "i4"),  # the minute at which the counts stand
        ("chain", "i4"),  # the next slot in this bucket, or the next free one
        ("name_size", "u2"),
        ("country", "i2"),
        ("row", "i4"),  # of its counts, or NONE while it is packed
        ("was_used", "?"),  # it has had another call while open
    ],
    align=True,
)

LINE_BYTES = LINE.itemsize

GAP = np.dtype([("slot", "i8"), ("at", "i8"), ("size", "i8")])  # see `gaps`
MOST_GAPS = 64

# Indexes into Store.totals.
SLOTS_USED, FREE_SLOT, LIVE, ARENA_USED, ARENA_LIVE, WANTED, WINDOW_MINUTES, KEEP_MINUTES = range(8)
STEP_MS = 8  # how far the watermark moves on the word of one round of records
LATE_MS = 9  # a call that is further behind its line's time is late
FAR_MS = 10  # a call that is further from its line's time belongs to another timeline
ASIDES = 11  # slots that are ASIDE
GAPS = 12  # that are open
JUST_COUNTED = 13  # where in the arena the last call went
WORK = 14  # calls that were moved or searched, to put late calls in their places
OPEN = 15  # lines that have a row
ROWS_USED = 16
FREE_ROW = 17  # a free row's first cell holds the next
HAND = 18  # the next row whose line may be packed
CALLS = 19  # that all lines hold
EVERY_CHANNEL = 20  # is counted, and not just the few of `channels.LEAST_CHANNELS`
_HOLES = 21
_HOLE_SIZES = 4096  # a smaller extent that is given up joins the list at totals[_HOLES + its size], for reuse


@by_reference
class Store(NamedTuple):
    buckets: np.ndarray
    lines: np.ndarray
    counts: np.ndarray  # (row, span, cell)
    owners: np.ndarray  # by row: its line's slot, or NONE
    watch: np.ndarray  # by slot: CALM, HELD, SILENCED or ASIDE
    calls: np.ndarray  # the part of the arena that may be used
    words: np.ndarray  # all of it, as 64-bit words
    text: np.ndarray  # and as bytes
    totals: np.ndarray
    gaps: np.ndarray

    @classmethod
    def empty(cls, window_minutes: int, horizon_minutes: int, room: int) -> Store:
        totals = np.zeros(_HOLES + _HOLE_SIZES, np.int64)
        totals[_HOLES:] = NONE
        totals[FREE_SLOT] = NONE
        totals[FREE_ROW] = NONE
        totals[EVERY_CHANNEL] = True
        totals[WINDOW_MINUTES] = window_minutes
        totals[KEEP_MINUTES] = window_minutes + horizon_minutes
        totals[STEP_MS] = min(HOUR, window_minutes * MINUTE // 4)
        totals[LATE_MS] = min(LATE_BEYOND_MS, window_minutes * MINUTE // 4)
        totals[FAR_MS] = max(7 * DAY, totals[KEEP_MINUTES] * MINUTE)
        arena = _views(np.zeros(room * WORDS, np.uint64), room)
        return cls(**_table(4), **_rows(4), **arena, totals=totals, gaps=np.zeros(MOST_GAPS, GAP))

    def grown(self) -> Store:
        """A store with the room that a kernel has just asked for. This one must not be used again."""
        store = self
        if self.totals[LIVE] == len(self.lines):
            store = store._with_more_slots()
        if self.totals[OPEN] == len(self.counts):
            store = store._with_more_rows()
        if self.totals[ARENA_USED] + self.totals[WANTED] > len(self.calls):
            store = store._with_more_arena()
        return store

    def _with_more_slots(self) -> Store:
        slots = len(self.lines)
        store = self._replace(**_table(2 * slots))
        store.lines[:slots] = self.lines
        store.watch[:slots] = self.watch
        _rehash(store)
        return store

    def _with_more_rows(self) -> Store:
        rows = len(self.counts)
        store = self._replace(**_rows(2 * rows))
        store.counts[:rows] = self.counts
        store.owners[:rows] = self.owners
        return store

    def _with_more_arena(self) -> Store:
        """Close the gaps between extents, and leave some spare room after them."""
        live = int(self.totals[ARENA_LIVE])
        spare = max(live // 16, min(live, 1 << 18), 64)  # a small arena doubles, and a large one grows by 6%
        size = live + int(self.totals[WANTED]) + spare
        if size < len(self.calls) < 1.25 * size:  # the next batch will unpack lines into that room
            size = len(self.calls)
        words = self.words
        if not size * WORDS <= len(words) <= 4 * size * WORDS:
            words = _zeros(2 * size * WORDS, np.dtype(np.uint64))
        store = self._replace(**_views(words, size))
        _compact(self.words, store, np.argsort(store.lines["base"][: self.totals[SLOTS_USED]]))
        self.totals[_HOLES:] = NONE
        return store

    def name(self, slot: int) -> str:
        line = self.lines[slot]
        end = int(line["base"]) * PLACE_BYTES
        return self.text[end - int(line["name_size"]) : end].tobytes().decode()

    def __reduce__(self) -> tuple[object, ...]:
        """A copy must keep the three views of one arena."""
        table = {name: getattr(self, name) for name in ("buckets", "lines", "counts", "owners", "watch")}
        return _reunite, (table, self.words[: self.totals[ARENA_USED] * WORDS], self.totals)


def _reunite(table: dict[str, np.ndarray], words: np.ndarray, totals: np.ndarray) -> Store:
    return Store(**table, **_views(words, len(words) // WORDS), totals=totals, gaps=np.zeros(MOST_GAPS, GAP))


def _table(slots: int) -> dict[str, np.ndarray]:
    return {
        "buckets": np.full(2 * slots, NONE, np.int32),
        "lines": _zeros(slots, LINE),
        "watch": np.zeros(slots, np.uint8),
    }


def _rows(rows: int) -> dict[str, np.ndarray]:
    return {
        "counts": _zeros(rows * 2 * SPAN_CELLS, np.dtype(np.int32)).reshape(rows, 2, SPAN_CELLS),
        "owners": np.full(rows, NONE, np.int32),
    }


def _zeros(size: int, dtype: np.dtype) -> np.ndarray:
    """glibc gives only blocks over 32 MiB back to the system for certain, so a large one is reserved at least that."""
    large = size * dtype.itemsize > 2 << 20
    return np.zeros(max(size, large * (33 << 20) // dtype.itemsize), dtype)[:size]


def _views(words: np.ndarray, size: int) -> dict[str, np.ndarray]:
    return {"calls": words.view(KEPT)[:size], "words": words, "text": words.view(np.uint8)}


@inline
def span_minutes(store: Store, span: int) -> int:
    window = store.totals[WINDOW_MINUTES]
    return window if span == WINDOW else min(window, DAY_MINUTES)


@inline
def name_room(name_size: int) -> int:
    return (name_size + PLACE_BYTES - 1) // PLACE_BYTES


@inline
def index_room(capacity: int) -> int:
    return capacity // 2 if capacity > INDEXED_ABOVE else 0


@inline
def capacity_for(size: int) -> int:
    """With room for more calls."""
    spare = 4 if size < 32 else 3 + size // 4
    return (size + spare) // 4 * 4


@inline
def _rounded(room: int) -> int:
    """Extents come in 16 sizes to each doubling, so that one that is given up soon fits another line.

    They are of even sizes, so that a packed line needs a larger one only every five calls or so.
    """
    step = 2
    while 32 * step < room < _HOLE_SIZES:
        step *= 2
    return (room + step - 1) & -step


@inline
def _room(line: np.void) -> int:
    index = 0 if line["row"] == NONE else index_room(line["capacity"])
    return _rounded(name_room(line["name_size"]) + line["capacity"] + index)


@inline
def bucket_of(store: Store, key: np.uint64) -> int:
    return wide(key & np.uint64(len(store.buckets) - 1))


@inline
def copy_words(source: np.ndarray, at: int, target: np.ndarray, to: int, size: int) -> None:
    """Copy `size` arena places forwards. Unsigned indexes let the loop be vectorised."""
    a = np.uint64(at * WORDS)
    b = np.uint64(to * WORDS)
    for i in range(np.uint64(size * WORDS)):
        target[b + i] = source[a + i]


@no_alloc
def _rehash(store: Store) -> None:
    for slot in range(store.totals[SLOTS_USED]):
        line = store.lines[slot]
        bucket = bucket_of(store, line["key"])
        line["chain"] = store.buckets[bucket]
        store.buckets[bucket] = slot


@no_alloc
def _compact(old: np.ndarray, store: Store, by_place: np.ndarray) -> None:
    """Extents only move down, so `old` may be the store's own arena."""
    used = 0
    for i, slot in enumerate(by_place):
        prefetch(store.lines, by_place[min(i + 8, len(by_place) - 1)] * LINE_BYTES)
        line = store.lines[slot]
        if line["capacity"]:
            before = name_room(line["name_size"])
            copy_words(old, line["base"] - before, store.words, used, _room(line))
            line["base"] = used + before
            used += _room(line)
    store.totals[ARENA_USED] = used


@inline
def find(store: Store, key: np.uint64, names: np.ndarray, at: int, size: int) -> int:
    """The subscriber's slot, or NONE."""
    slot = wide(store.buckets[bucket_of(store, key)])
    while slot != NONE:
        line = store.lines[slot]
        if line["key"] == key and line["name_size"] == size:
            kept = line["base"] * PLACE_BYTES - size
            same = True
            for i in range(size):
                same &= store.text[kept + i] == names[at + i]
            if same:
                break
        slot = wide(line["chain"])
    return slot


@no_alloc
def find_name(store: Store, name: np.ndarray) -> int:
    return find(store, hash_bytes(name, 0, len(name)), name, 0, len(name))


@inline
def take_extent(store: Store, name_size: int, places: int) -> int:
    """A new extent with that many places after the name. Returns where they begin, or NONE."""
    totals = store.totals
    room = totals[WANTED] = _rounded(name_room(name_size) + places)
    if room < _HOLE_SIZES and totals[_HOLES + room] != NONE:
        at = totals[_HOLES + room]
        totals[_HOLES + room] = wide(store.words[at * WORDS])
    elif totals[ARENA_USED] + room <= len(store.calls):
        at = totals[ARENA_USED]
        totals[ARENA_USED] += room
    else:
        return NONE
    totals[ARENA_LIVE] += room
    return at + name_room(name_size)


@inline
def _give_up(store: Store, line: np.void) -> None:
    room = _room(line)
    at = line["base"] - name_room(line["name_size"])
    store.totals[ARENA_LIVE] -= room
    if room < _HOLE_SIZES:
        store.words[at * WORDS] = store.totals[_HOLES + room]
        store.totals[_HOLES + room] = at


@inline
def clear_arena(store: Store) -> None:
    """Of a store that has no lines left. A large extent that is given up would not be used again otherwise."""
    store.totals[ARENA_USED] = 0
    for size in range(_HOLE_SIZES):
        store.totals[_HOLES + size] = NONE


@inline
def move_to(store: Store, line: np.void, base: int, capacity: int, dropped: int) -> None:
    """Give up the line's extent for a new one, which the caller has filled with all but its first `dropped` calls."""
    before = name_room(line["name_size"])
    copy_words(store.words, line["base"] - before, store.words, base - before, before)
    _give_up(store, line)
    line["base"] = base
    line["capacity"] = capacity
    _note_dropped(store, line, dropped)


@inline
def _note_dropped(store: Store, line: np.void, dropped: int) -> None:
    store.totals[CALLS] -= dropped
    line["size"] -= dropped
    line["first"][0] -= dropped
    line["first"][1] -= dropped


@inline
def take_row(store: Store, slot: int) -> int:
    """One must be free."""
    totals = store.totals
    row = totals[FREE_ROW]
    if row == NONE:
        row = totals[ROWS_USED]
        totals[ROWS_USED] += 1
    else:
        totals[FREE_ROW] = store.counts[row, 0, 0]
    totals[OPEN] += 1
    store.owners[row] = slot
    return row


@inline
def give_up_row(store: Store, line: np.void) -> None:
    store.counts[line["row"], 0, 0] = store.totals[FREE_ROW]
    store.totals[FREE_ROW] = line["row"]
    store.totals[OPEN] -= 1
    store.owners[line["row"]] = NONE
    line["row"] = NONE


@no_alloc
def admit(store: Store, key: np.uint64, names: np.ndarray, at: int, size: int) -> int:
    """A slot for a new subscriber, or NONE for lack of room."""
    totals = store.totals
    has_slot_and_row = totals[LIVE] < len(store.lines) and totals[OPEN] < len(store.counts)
    base = take_extent(store, wide(size), 4) if has_slot_and_row else NONE
    if base == NONE:
        return NONE
    slot = totals[FREE_SLOT]
    if slot == NONE:
        slot = totals[SLOTS_USED]
        totals[SLOTS_USED] += 1
    else:
        totals[FREE_SLOT] = store.lines[slot]["chain"]
    totals[LIVE] += 1
    line = store.lines[slot]
    bucket = bucket_of(store, key)
    line["chain"] = store.buckets[bucket]
    store.buckets[bucket] = slot
    line["key"] = key
    line["base"] = base
    line["size"] = 0
    line["capacity"] = 4
    line["latest_ms"] = 0
    line["minute"] = NEVER
    line["busy"] = NEVER
    line["name_size"] = size
    line["country"] = own_country(names, at, size)
    line["row"] = take_row(store, slot)
    line["was_used"] = False
    store.watch[slot] = CALM
    for span in range(2):
        line["first"][span] = 0
        line["edge"][span] = NEVER
        for cell in range(SPAN_CELLS):
            store.counts[line["row"], span, cell] = 0
    for i in range(size):
        store.text[base * PLACE_BYTES - size + i] = names[at + i]
    return slot


@inline
def refit(store: Store, line: np.void, drop: int) -> bool:
    """Drop the extent's first calls and leave room for more, moving it if need be. False for lack of room."""
    size = line["size"] - drop
    capacity = capacity_for(size)
    if capacity <= line["capacity"] <= 2 * capacity:
        copy_words(store.words, line["base"] + drop, store.words, line["base"], size)
        _note_dropped(store, line, drop)
        return True
    base = take_extent(store, wide(line["name_size"]), capacity + index_room(capacity))
    if base == NONE:
        return False
    copy_words(store.words, line["base"] + drop, store.words, base, size)
    move_to(store, line, base, capacity, drop)
    return True


@no_alloc
def release(store: Store, slot: int) -> None:
    line = store.lines[slot]
    bucket = bucket_of(store, line["key"])
    if store.buckets[bucket] == slot:
        store.buckets[bucket] = line["chain"]
    else:
        before = store.buckets[bucket]
        while store.lines[before]["chain"] != slot:
            before = store.lines[before]["chain"]
        store.lines[before]["chain"] = line["chain"]
    _give_up(store, line)
    if line["row"] != NONE:
        give_up_row(store, line)
    store.totals[CALLS] -= line["size"]
    store.totals[LIVE] -= 1
    store.totals[ASIDES] -= store.watch[slot] == ASIDE
    store.watch[slot] = CALM
    line["capacity"] = 0
    line["latest_ms"] = NONE
    line["chain"] = store.totals[FREE_SLOT]
    store.totals[FREE_SLOT] = slot


@inline
def row_with_key(rows: np.ndarray, key: np.uint64) -> int:
    """In a table of lines or accounts that is in order of key. It is NONE if there is none."""
    low = 0
    high = len(rows)
    while low < high:
        middle = (low + high) >> 1
        if rows[middle]["key"] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(rows) and rows[low]["key"] == key else NONE
