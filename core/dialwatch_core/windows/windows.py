"""The windows of one partition's subscribers: a pure function of its records, whatever the batch sizes."""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import CALL, DAY, MINUTE, Calls, hash_bytes, mix
from dialwatch_core.jit import inline, kernel, no_alloc, wide
from dialwatch_core.windows import packing
from dialwatch_core.windows.channels import (
    ALL_CELLS,
    CHANNEL_NAMES,
    KEPT,
    LEAST_CHANNELS,
    MINUTES,
    SPAN_CELLS,
    ends_of,
    start_of,
)
from dialwatch_core.windows.counting import NO_ROOM, advance, insert, read_cells, recount
from dialwatch_core.windows.gaps import close_gaps
from dialwatch_core.windows.locality import Locality
from dialwatch_core.windows.peers import first_from
from dialwatch_core.windows.prefetching import prefetch_calls, prefetch_counts
from dialwatch_core.windows.shape import DAY_MINUTES, Shape
from dialwatch_core.windows.store import (
    ASIDE,
    ASIDES,
    CALLS,
    CALM,
    EVERY_CHANNEL,
    FAR_MS,
    KEEP_MINUTES,
    LATE_MS,
    LIVE,
    NONE,
    OPEN,
    PLACE_BYTES,
    SLOTS_USED,
    STEP_MS,
    Store,
    admit,
    find,
    find_name,
    release,
)
from dialwatch_core.windows.timelines import OTHER_KEY, choose_timeline, is_far_from, other_timeline, overtaken
from dialwatch_core.windows.watermark import WATERMARK, days_on_trial, doubts_a_leap, new_clock, observe

# The arena's first size, in places. A line moves as it grows, so it passes through several places for each call.
FIRST_ROOM = 64
ROOM_A_CALL = 12
MOST_FIRST_ROOM = 16_384


@inline
def open_line(store: Store, key: np.uint64, names: np.ndarray, at: int, size: int) -> int:
    """The subscriber's slot, made or unpacked if need be; or NONE for lack of room."""
    slot = find(store, key, names, at, size)
    if slot == NONE:
        return admit(store, key, names, at, size)
    if store.lines[slot]["row"] != NONE:
        store.lines[slot]["was_used"] = True
    elif not packing.unpack(store, slot):
        return NONE
    return slot


@inline
def record(
    store: Store, locality: Locality, clock: np.ndarray, row: np.void, key: np.uint64, names: np.ndarray, ticking: bool
) -> tuple[int, int]:
    """Take one call. Returns its subscriber's slot, and what became of it."""
    slot = open_line(store, key, names, row["name_at"], wide(row["name_size"]))
    if slot == NONE:
        return slot, NO_ROOM
    end_ms = row["start_ms"] + row["duration_ms"]
    if is_far_from(store, slot, end_ms) and not choose_timeline(store, slot, row, names, clock):
        return slot, NO_ROOM
    outcome = insert(store, locality, slot, row, clock[WATERMARK])
    if ticking and outcome != NO_ROOM:
        observe(clock, key, end_ms, store.totals[STEP_MS], store.totals[FAR_MS])
    return slot, outcome


@inline
def read_now(store: Store, slot: int, watermark_ms: int, cells: np.ndarray) -> int:
    """Read a line at the later of the watermark and its latest call end, and return that time."""
    at = max(store.lines[slot]["latest_ms"], watermark_ms)
    advance(store, slot, at)
    read_cells(store, slot, cells)
    return at


@no_alloc
def _record_all(
    store: Store,
    locality: Locality,
    clock: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
    names: np.ndarray,
    ticking: bool,
) -> int:
    for i in range(len(rows)):
        prefetch_counts(store, keys, i)
        if record(store, locality, clock, rows[i], keys[i], names, ticking)[1] == NO_ROOM:
            return i
        prefetch_calls(store, rows, keys, i)
    return len(rows)


@no_alloc
def _read_all(store: Store, slots: np.ndarray, watermark_ms: int, cells: np.ndarray) -> None:
    for i in range(len(slots)):
        read_now(store, slots[i], watermark_ms, cells[i])


@no_alloc
def _recount_all(store: Store, slots: np.ndarray) -> None:
    for slot in slots:
        recount(store, slot)


@no_alloc
def _free_silent(store: Store, watermark_ms: int) -> None:
    for slot in range(store.totals[SLOTS_USED]):
        line = store.lines[slot]
        silent = line["latest_ms"] // MINUTE < watermark_ms // MINUTE - store.totals[KEEP_MINUTES]
        if silent and line["capacity"] and store.watch[slot] == CALM and other_timeline(store, slot) == NONE:
            release(store, slot)


@kernel
def _next_part(store: Store, slot: int, most: int) -> tuple[np.ndarray, int]:
    """The slots of whole lines from `slot` on, until they hold `most` calls; and the slot to go on from.

    A timeline that is aside comes just before its line. So the two cannot change places between parts, and the line's
    present one is the last to be restored.
    """
    slots = np.empty(2 * min(most, store.totals[SLOTS_USED]), np.int64)
    found = 0
    total = 0
    while slot < store.totals[SLOTS_USED] and total < most:
        if store.lines[slot]["capacity"] and store.watch[slot] != ASIDE:
            for timeline in (other_timeline(store, slot), slot):
                if timeline != NONE and store.lines[timeline]["size"]:
                    slots[found] = timeline
                    found += 1
                    total += store.lines[timeline]["size"]
        slot += 1
    return slots[:found], slot


@kernel
def _export(store: Store, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The calls in those slots, and their names."""
    total = 0
    size = 0
    for slot in slots:
        total += store.lines[slot]["size"]
        size += store.lines[slot]["name_size"]
    rows = np.zeros(total, CALL)
    names = np.empty(size, np.uint8)
    unpacked = np.empty(packing.MOST_PACKED_CALLS, KEPT)
    counts = np.empty((2, SPAN_CELLS), np.int32)
    n = 0
    at = 0
    for slot in slots:
        line = store.lines[slot]
        calls = store.calls
        base = line["base"]
        size = wide(line["name_size"])
        for i in range(size):
            names[at + i] = store.text[base * PLACE_BYTES - size + i]
        if line["row"] == NONE:
            packing.copy_packed_calls(store, line, counts, unpacked)
            calls = unpacked
            base = 0
        oldest = line["minute"] - store.totals[KEEP_MINUTES]
        for i in range(first_from(calls, base, base + line["size"], oldest), base + line["size"]):
            call = calls[i]
            row = rows[n]
            row["start_ms"] = start_of(call)
            row["duration_ms"] = call["duration_ms"]
            row["peer"] = call["peer"]
            row["ident"] = call["ident"]
            row["direction"] = call["direction"]
            row["cost"] = call["cost"]
            row["caller"] = call["caller"]
            row["source"] = call["source"]
            row["sip_code"] = call["sip_code"]
            row["name_at"] = at
            row["name_size"] = size
            n += 1
        at += size
    return rows[:n], names


@kernel
def _draw_lots(store: Store, since_ms: int, salt: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots of the lines active since then, each with a number that looks random but follows from its name."""
    slots = np.empty(store.totals[LIVE], np.int64)
    lots = np.empty(store.totals[LIVE], np.uint64)
    n = 0
    for slot in range(store.totals[SLOTS_USED]):
        line = store.lines[slot]
        if line["capacity"] and line["size"] and line["latest_ms"] > since_ms and store.watch[slot] != ASIDE:
            slots[n] = slot
            lots[n] = mix(line["key"] ^ mix(np.uint64(salt)))
            n += 1
    return slots[:n], lots[:n]


def first_room(calls: int) -> int:
    return min(ROOM_A_CALL * calls + FIRST_ROOM, MOST_FIRST_ROOM)


def _name_of(subscriber: str) -> np.ndarray:
    return np.frombuffer(bytearray(subscriber, "utf-8"), np.uint8)


def subscriber_key(subscriber: str) -> int:
    """The hash by which a subscriber is known where its number is not kept."""
    name = _name_of(subscriber)
    return int(hash_bytes(name, 0, len(name)))


class Windows:
    """Calls stay for the window plus a horizon, so that counts can be rebuilt as of a past moment."""

    def __init__(
        self, shape: Shape, horizon_minutes: int, locality: Locality | None = None, room: int = FIRST_ROOM
    ) -> None:
        self.shape = shape
        self.horizon_minutes = horizon_minutes
        self.locality = locality or Locality.of(shape)
        self.store = Store.empty(shape.window_minutes, horizon_minutes, room)
        self.clock = new_clock()
        self._freed_ms = 0

    def __len__(self) -> int:
        return int(self.store.totals[LIVE] - self.store.totals[ASIDES])

    @property
    def watermark_ms(self) -> int:
        return int(self.clock[WATERMARK])

    @property
    def days_on_trial(self) -> int:
        """That have passed since the watermark, while it waits to see whether a gap in the feed is a true one."""
        return max(int(days_on_trial(self.clock)), 0)

    @property
    def late_ms(self) -> int:
        """A call that is further behind its line's time is judged as of its own end."""
        return int(self.store.totals[LATE_MS])

    @property
    def far_ms(self) -> int:
        """A call that is further ahead of the watermark is taken for one with a wrong date, until others agree."""
        return int(self.store.totals[FAR_MS])

    @property
    def calls_held(self) -> int:
        """Some may be too old to count, and about to be dropped."""
        return int(self.store.totals[CALLS])

    @property
    def channels(self) -> tuple[str, ...]:
        """Those that are counted. The others' cells read 0."""
        return CHANNEL_NAMES if self.store.totals[EVERY_CHANNEL] else LEAST_CHANNELS

    def count_every_channel(self, every: bool) -> None:
        """Or only LEAST_CHANNELS, which is quicker. Channels that come back are counted from the retained calls."""
        come_back = every and not self.store.totals[EVERY_CHANNEL]
        self.store.totals[EVERY_CHANNEL] = every
        if come_back:
            slots = np.flatnonzero(self.store.lines["capacity"][: self.store.totals[SLOTS_USED]])
            for first in range(0, len(slots), packing.MOST_OPEN):
                some = slots[first : first + packing.MOST_OPEN]
                _recount_all(self.opened(some), some)
                self.pack_idle()

    def add(self, calls: Calls, ticking: bool = True) -> None:
        """Count finished calls without scoring them. Those from a snapshot are not `ticking`: the clock stands."""
        self._count(calls.finished(), ticking)
        self.free_silent()
        self.pack_idle()

    def _count(self, calls: Calls, ticking: bool) -> None:
        rows = calls.rows
        keys = calls.keys()
        while True:
            done = _record_all(self.store, self.locality, self.clock, rows, keys, calls.names, ticking)
            close_gaps(self.store)
            if done == len(rows):
                break
            self.store = self.store.grown()
            rows = rows[done:]
            keys = keys[done:]

    def free_silent(self) -> None:
        """Free the lines with nothing left to remember, and the timelines that can join their lines."""
        if self.store.totals[ASIDES]:
            for slot in overtaken(self.store, self.clock).tolist():
                calls = self.calls_of(slot)
                release(self.store, slot)
                self._count(calls, ticking=False)
        if doubts_a_leap(self.clock):  # should it go back, the silent lines need their windows
            return
        if abs(self.watermark_ms - self._freed_ms) >= min(DAY, self.shape.window_minutes * MINUTE // 4):
            self._freed_ms = self.watermark_ms
            _free_silent(self.store, self.watermark_ms)

    def pack_idle(self) -> None:
        """Call it between batches, when nobody is reading a line."""
        if self.store.totals[OPEN] > packing.MOST_OPEN:
            while not packing.pack_idle(self.store, packing.MOST_OPEN, packing.packing_space()):
                self.store = self.store.grown()

    def opened(self, slots: np.ndarray | list[int]) -> Store:
        """The store, with these lines unpacked, for a kernel that reads their calls or counts."""
        if self.store.totals[OPEN] < self.store.totals[LIVE]:
            while not packing.unpack_all(self.store, np.asarray(slots, np.int64)):
                self.store = self.store.grown()
        return self.store

    def move_clock(self, at_ms: int) -> None:
        self.clock[WATERMARK] = max(self.watermark_ms, at_ms)

    def slot(self, subscriber: str) -> int | None:
        slot = find_name(self.store, _name_of(subscriber))
        return None if slot == NONE else int(slot)

    def admit(self, subscriber: str) -> int:
        """The subscriber's slot, made if need be. A flagged line keeps its slot."""
        while (slot := self.slot(subscriber)) is None:
            name = _name_of(subscriber)
            if admit(self.store, np.uint64(subscriber_key(subscriber)), name, 0, len(name)) == NONE:
                self.store = self.store.grown()
        return slot

    def current(self, subscriber: str) -> tuple[np.ndarray, int]:
        """Anyone's counts, and the time at which they stand."""
        slot = self.slot(subscriber)
        if slot is None:
            return self._idle_cells(), self.watermark_ms
        return self.cells([slot])[0], self.now_ms(slot)

    def forget(self, key: int) -> None:
        lines = self.store.lines[: self.store.totals[SLOTS_USED]]
        is_its = (lines["key"] == np.uint64(key)) | (lines["key"] == np.uint64(key) ^ OTHER_KEY)
        for slot in np.flatnonzero(is_its & (lines["capacity"] > 0)):
            release(self.store, int(slot))

    def now_ms(self, slot: int) -> int:
        return max(int(self.store.lines[slot]["latest_ms"]), self.watermark_ms)

    def cells(self, slots: np.ndarray | list[int]) -> np.ndarray:
        """Each line's counts at its `now`."""
        cells = np.zeros((len(slots), ALL_CELLS), np.int32)
        _read_all(self.opened(slots), np.asarray(slots, np.int64), self.watermark_ms, cells)
        return cells

    def active(self, since_ms: int, salt: int = 0, most: int | None = None) -> tuple[np.ndarray, int]:
        """Up to `most` of the lines with a call that ended since then, picked by hash; and how many have one."""
        slots, lots = _draw_lots(self.store, since_ms, salt)
        active = len(slots)
        if most is not None and most < active:
            picked = np.argpartition(lots, most)[:most]
            slots = slots[picked]
            lots = lots[picked]
        return slots[np.argsort(lots)], active

    def calls_of(self, slot: int) -> Calls:
        return Calls(*_export(self.store, np.array([slot], np.int64)))

    def latest_calls(self, slot: int, most: int, until_ms: int | None = None) -> np.ndarray:
        """The newest first, of those that had ended by then."""
        store = self.opened([slot])
        line = store.lines[slot]
        calls = store.calls[line["base"] : line["base"] + line["size"]]
        stop = len(calls) if until_ms is None else int(ends_of(calls).searchsorted(until_ms, "right"))
        latest = calls[max(stop - most, 0) : stop][::-1]
        return latest[latest["minute"] >= line["minute"] - store.totals[KEEP_MINUTES]]

    def export(self, slot: int, most: int) -> tuple[Calls, int | None]:
        """The calls of the lines from `slot` on, about `most` at a time, and where to go on from."""
        slots, slot = _next_part(self.store, slot, most)
        return Calls(*_export(self.store, slots)), slot if slot < self.store.totals[SLOTS_USED] else None

    def cells_at(self, subscriber: str, at_ms: int, also: Calls | None = None) -> np.ndarray:
        """Counts as of any moment, from the retained calls and `also`. Changes nothing."""
        slot = self.slot(subscriber)
        parts = [] if slot is None else [self.calls_of(slot)]
        return self.cells_from(subscriber, at_ms, parts if also is None else [*parts, also])

    def cells_from(self, subscriber: str, at_ms: int, parts: list[Calls]) -> np.ndarray:
        """Counts as of any moment, from these calls alone."""
        alone = Windows(self.shape, 0, self.locality, first_room(sum(map(len, parts))))
        alone.move_clock(at_ms)
        for calls in parts:
            alone.add(calls[calls.ends <= at_ms], ticking=False)
        return alone.current(subscriber)[0]

    def _idle_cells(self) -> np.ndarray:
        cells = np.zeros(ALL_CELLS, np.int32)
        cells[MINUTES] = self.shape.window_minutes
        cells[SPAN_CELLS + MINUTES] = min(self.shape.window_minutes, DAY_MINUTES)
        return cells
