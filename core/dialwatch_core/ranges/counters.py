"""A watch's memory: a log of sightings, their names, and counters, each in a ring of bounded size.

A row is known by its *serial*, which only rises, and lies at that serial modulo the ring's size. A *cell* counts one
subject in one period, is found through a hash of the two, and holds the head of a chain through that period's
sightings in the log. Chains lead only to lower serials, so to drop the oldest rows nothing is unlinked: a chain ends
where it leaves the ring. A cell that is used while it is among the oldest is moved to the front.

What is in use lies near the front, so a checkpoint writes only the few pages that have changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, mix
from dialwatch_core.jit import by_reference, inline, kernel, no_alloc, wide
from dialwatch_core.ranges.sightings import CHAINS, SIGHTING, account_key
from dialwatch_core.windows.store import NONE

PAST_DAYS = 28
MOST_ROWS = {"log": 1 << 18, "names": 1 << 23, "days": 1 << 17, "hours": 1 << 16, "narrow": 1 << 18}
ALWAYS_LOOKED_AT = 16  # times in an hour that a subject passes a bound. After that, at each eighth more.

# The kinds of subject. The first four are as the metrics name them.
KINDS = ("range", "destination", "account", "route")
OF_RANGE, OF_DESTINATION, OF_ACCOUNT, OF_ROUTE, OF_CUSTOMER, OF_CALLER, OF_NUMBERS = range(7)
OF_LINE_IN_RANGE, OF_ACCOUNT_THERE, OF_CALL_UP, _BLANK = range(7, 11)

# The places in a cell's sums. Each kind of subject names the others.
COST, CALLS = range(2)
SUMS = 8

CELL = np.dtype(
    [
        ("id", "<i8"),
        ("earlier", "<i8"),  # the serial of the next in its bucket
        ("last", "<i8"),  # the serial of its latest sighting
        ("whose", "<u8"),  # the key of the line or the customer with which it is erased, or 0
        ("first_ms", "<i8"),
        ("due", "<f8"),  # it rests from looks until its cost has come to this, or the hour after `rests_until`
        ("sums", "<f8", SUMS),
        ("day", "<i4"),  # by which it expires
        ("rests_until", "<i4"),
        ("hour", "<i4"),  # in which its bounds have been passed so many times
        ("passes", "<i4", 2),
        ("kind", "u1"),
        ("is_attacked", "?"),  # its day is no part of what is usual
    ],
    align=True,
)
_DTYPES = {"log": SIGHTING, "names": np.dtype(np.uint8), "days": CELL, "hours": CELL, "narrow": CELL}
_PAGE_BITS = {"log": 7, "names": 13, "days": 7, "hours": 7, "narrow": 7}
_CELLS_A_SIGHTING = {"days": 4, "hours": 2, "narrow": 3}  # at most
_FIRST, _NEXT, _BITS = range(3)


@by_reference
class Ring(NamedTuple):
    rows: np.ndarray  # a power of two of them
    span: np.ndarray  # the first serial, which begins a page; the next; and the bits of a serial within its page
    dirty: np.ndarray  # by page
    buckets: np.ndarray
    held: np.ndarray  # cells, by kind


@by_reference
class Book(NamedTuple):
    log: Ring
    names: Ring
    days: Ring
    hours: Ring
    narrow: Ring  # for subjects that come in floods, so that those push out no other's past
    past: np.ndarray  # work space: see `fill_past`


@dataclass
class Page:
    book: str
    ring: str
    number: int
    rows: bytes

    def __post_init__(self) -> None:
        rows, rest = divmod(len(self.rows), _DTYPES[self.ring].itemsize)
        if rest or not 0 < rows <= 1 << _PAGE_BITS[self.ring] or not 0 < self.number < 1 << 48:
            raise ValueError("the page has another size or number")


@inline
def subject_of(kind: int, whose: np.uint64, what: int) -> int:
    return wide(mix(mix(np.uint64(whose) + np.uint64(kind)) ^ np.uint64(what)))


@inline
def _id_of(subject: int, period: int) -> int:
    return wide(mix(np.uint64(subject) + np.uint64(period)) | np.uint64(1 << 62))


@inline
def at(ring: Ring, serial: int) -> np.void:
    return ring.rows[serial & (len(ring.rows) - 1)]


@inline
def has(ring: Ring, serial: int) -> bool:
    return ring.span[_FIRST] <= serial < ring.span[_NEXT]


@inline
def touch(ring: Ring, serial: int) -> np.void:
    """A row that is about to change."""
    ring.dirty[(serial >> ring.span[_BITS]) & (len(ring.dirty) - 1)] = True
    return at(ring, serial)


@no_alloc
def find(ring: Ring, subject: int, period: int) -> int:
    """The serial of a cell, or NONE."""
    wanted = _id_of(subject, period)
    serial = ring.buckets[wanted & (len(ring.buckets) - 1)]
    while serial >= ring.span[_FIRST]:
        if at(ring, serial)["id"] == wanted:
            return serial
        serial = at(ring, serial)["earlier"]
    return NONE


@no_alloc
def _place(ring: Ring, kind: int, subject: int, period: int, day: int, whose: np.uint64) -> int:
    found = find(ring, subject, period)
    serial = ring.span[_NEXT]
    if found != NONE and day <= at(ring, found)["day"] and serial - found < len(ring.rows) * 3 // 4:
        return found
    ring.span[_NEXT] += 1
    new = at(ring, serial)
    if found == NONE:
        _clear(new)
        new["id"] = _id_of(subject, period)
        new["kind"] = kind
        new["whose"] = whose
        ring.held[kind] += 1
    else:
        ring.rows[serial & (len(ring.rows) - 1)] = at(ring, found)
        _clear(touch(ring, found))
    new["day"] = max(new["day"], day)
    bucket = new["id"] & (len(ring.buckets) - 1)
    new["earlier"] = ring.buckets[bucket]
    ring.buckets[bucket] = serial
    return serial


@inline
def _clear(blank: np.void) -> None:
    """It stays in its bucket's chain."""
    blank["id"] = blank["last"] = blank["first_ms"] = 0
    blank["whose"] = 0
    blank["day"] = blank["rests_until"] = blank["hour"] = 0
    blank["due"] = 0.0
    blank["passes"][0] = blank["passes"][1] = 0
    blank["kind"] = _BLANK
    blank["is_attacked"] = False
    for k in range(SUMS):
        blank["sums"][k] = 0.0


@inline
def cell(ring: Ring, kind: int, subject: int, period: int, day: int, whose: np.uint64) -> np.void:
    """To be changed. It is made if there is none."""
    return touch(ring, _place(ring, kind, subject, period, day, whose))


@no_alloc
def total(ring: Ring, subject: int, first: int, last: int, which: int) -> float:
    """Of one sum, over the periods from the first to the last."""
    amount = 0.0
    for period in range(first, last + 1):
        serial = find(ring, subject, period)
        if serial != NONE:
            amount += at(ring, serial)["sums"][which]
    return amount


@no_alloc
def fill_past(ring: Ring, subject: int, first_day: int, today: int, stop_day: int, past: np.ndarray) -> int:
    """Put the sums of the days before `stop_day` in `past`, without the attacked ones unless all are. Says how many."""
    count = 0
    for takes_all in range(2):
        for day in range(max(first_day, today - PAST_DAYS), min(stop_day, today)):
            serial = find(ring, subject, day)
            if serial == NONE or takes_all or not at(ring, serial)["is_attacked"]:
                for k in range(SUMS):
                    past[count, k] = 0.0 if serial == NONE else at(ring, serial)["sums"][k]
                count += 1
        if count:
            break
    return count


@no_alloc
def busy_day(past: np.ndarray, days: int, which: int, one_in: int) -> float:
    """What all but one in so many of the days stayed within, so that an earlier attack does not raise it."""
    level = np.inf
    above = 0
    while above <= days // one_in and level > 0:
        lower = 0.0
        equal = 0
        for day in range(days):
            if lower < past[day, which] < level:
                lower = past[day, which]
                equal = 0
            equal += past[day, which] == lower
        above += equal
        level = lower
    return level


@inline
def is_due(counts: np.void, sign: int, hour: int) -> bool:
    """For a cell that has passed a bound: whether Python is to look."""
    if hour > counts["hour"]:
        counts["hour"] = hour
        counts["passes"][0] = counts["passes"][1] = 0
    counts["passes"][sign] += 1
    passes = wide(counts["passes"][sign])
    while passes > ALWAYS_LOOKED_AT and passes % 2 == 0:
        passes //= 2
    return passes <= ALWAYS_LOOKED_AT


@inline
def rests(counts: np.void, hour: int) -> bool:
    return hour <= counts["rests_until"] and counts["sums"][COST] < counts["due"]


@no_alloc
def append(book: Book, row: np.void, names: np.ndarray) -> tuple[int, int]:
    """Log a sighting, in no chain yet. Returns its serial, and the length in the one that it replaces, or NONE."""
    serial = book.log.span[_NEXT]
    book.log.span[_NEXT] += 1
    book.log.rows[serial & (len(book.log.rows) - 1)] = row
    logged = touch(book.log, serial)
    logged["to"] = logged["marked"] = 0
    logged["is_arrival"] = False
    for chain in range(CHAINS):
        logged["back"][chain] = 0
    first = book.names.span[_NEXT]
    size = wide(row["name_size"]) + wide(row["account_size"])
    for k in range(size):
        book.names.rows[(first + k) & (len(book.names.rows) - 1)] = names[row["name_at"] + k]
        book.names.dirty[((first + k) >> book.names.span[_BITS]) & (len(book.names.dirty) - 1)] = True
    book.names.span[_NEXT] += size
    logged["name_at"] = first
    logged["customer"] = account_key(row, names)

    length_ms = NONE
    if row["ident"]:
        subject = subject_of(OF_CALL_UP, row["key"], wide(row["ident"]))
        call = cell(book.narrow, OF_CALL_UP, subject, 0, row["end_ms"] // DAY, row["key"])
        if has(book.log, call["last"]):
            replaced = touch(book.log, call["last"])
            replaced["to"] = 0
            length_ms = replaced["end_ms"] - replaced["start_ms"]
        call["last"] = serial
    return serial, length_ms


@inline
def link(book: Book, counts: np.void, serial: int, chain: int, flag: int) -> None:
    """Keep the sighting that has just been logged as evidence of a cell's subject."""
    row = at(book.log, serial)
    row["to"] |= flag
    row["back"][chain] = serial - counts["last"] if has(book.log, counts["last"]) else 0
    counts["last"] = serial


@inline
def before(book: Book, serial: int, chain: int) -> int:
    back = wide(at(book.log, serial)["back"][chain])
    return serial - back if back > 0 else NONE


@kernel
def _gather(book: Book, ring: Ring, subject: int, periods: tuple[int, int], chain: int, flag: int) -> np.ndarray:
    """The serials of a subject's sightings, about in the order in which they came."""
    serials = np.empty(64, np.int64)
    count = 0
    for period in range(periods[1], periods[0] - 1, -1):
        found = find(ring, subject, period)
        serial = NONE if found == NONE else at(ring, found)["last"]
        while has(book.log, serial):
            if count == len(serials):
                more = np.empty(4 * count, np.int64)
                for i in range(count):
                    more[i] = serials[i]
                serials = more
            serials[count] = serial
            count += at(book.log, serial)["to"] & flag != 0
            serial = before(book, serial, chain)
    return serials[:count]


@no_alloc
def _blank_sightings(book: Book, serials: np.ndarray) -> None:
    """They stay in their chains."""
    for serial in serials:
        row = touch(book.log, serial)
        for k in range(row["name_at"], row["name_at"] + wide(row["name_size"]) + wide(row["account_size"])):
            if has(book.names, k):
                book.names.rows[k & (len(book.names.rows) - 1)] = 0
                book.names.dirty[(k >> book.names.span[_BITS]) & (len(book.names.dirty) - 1)] = True
        row["key"] = row["peer"] = row["caller_id"] = row["customer"] = 0
        row["start_ms"] = row["end_ms"] = row["known_ms"] = row["number"] = 0
        row["to"] = row["caller"] = row["ident"] = row["name_size"] = row["account_size"] = 0


@no_alloc
def _blank_cells(ring: Ring, serials: np.ndarray) -> None:
    for serial in serials:
        _clear(touch(ring, serial))


@no_alloc
def _index(ring: Ring) -> None:
    for serial in range(ring.span[_FIRST], ring.span[_NEXT]):
        row = at(ring, serial)
        row["kind"] = min(row["kind"], _BLANK)
        ring.held[row["kind"]] += 1
        if row["id"]:
            row["earlier"] = ring.buckets[row["id"] & (len(ring.buckets) - 1)]
            ring.buckets[row["id"] & (len(ring.buckets) - 1)] = serial


def _ring(name: str, size: int, first: int, stop: int) -> Ring:
    bits = _PAGE_BITS[name]
    return Ring(
        np.zeros(size, _DTYPES[name]),
        np.array([first, stop, bits]),
        np.zeros(size >> bits, bool),
        np.zeros(size if _DTYPES[name] == CELL else 0, np.int64),
        np.zeros(_BLANK + 1, np.int64),
    )


def _column(ring: Ring, field: str, first: int = 0, stop: int | None = None) -> np.ndarray:
    """One field of its rows, in order of serial."""
    first = max(first, int(ring.span[_FIRST]))
    stop = int(ring.span[_NEXT]) if stop is None else stop
    start = first % len(ring.rows)
    column = ring.rows[field]
    return np.concatenate([column[start : start + stop - first], column[: max(start + stop - first - len(column), 0)]])


class Counters:
    """A book, as Python keeps it. Its rings grow as they fill, up to MOST_ROWS."""

    def __init__(self, name: str, **kept_days: int) -> None:
        self.name = name
        self.kept_days = kept_days  # by ring
        self.evicted: Counter[str] = Counter()  # cells, by KINDS. The driver clears it.
        rings = (_ring(ring, 2 << bits, 1 << bits, 1 << bits) for ring, bits in _PAGE_BITS.items())
        self.book = Book(*rings, past=np.zeros((PAST_DAYS, SUMS)))  # type: ignore[misc, arg-type]
        self._stored = {ring: range(1, 1) for ring in _PAGE_BITS}  # the pages that the driver has

    @property
    def next_serial(self) -> int:
        return int(self.book.log.span[_NEXT])

    @property
    def held(self) -> Counter[str]:
        """Cells, by KINDS."""
        cells = self.book.days.held + self.book.hours.held + self.book.narrow.held
        return Counter(dict(zip(KINDS, cells.tolist(), strict=False)))

    def _rings(self) -> list[tuple[str, Ring]]:
        return [(name, getattr(self.book, name)) for name in _PAGE_BITS]

    def make_room(self, sightings: int, name_bytes: int) -> None:
        for name, ring in self._rings():
            first, stop, bits = ring.span.tolist()
            wanted = stop + (name_bytes if name == "names" else sightings * _CELLS_A_SIGHTING.get(name, 1))
            if wanted - first > len(ring.rows):
                self._grow(name, min(wanted - first, max(MOST_ROWS[name], wanted - stop + (2 << bits))))
                if (excess := wanted - first - len(getattr(self.book, name).rows)) > 0:
                    self.evicted.update(self._drop_before(name, first - (-excess >> bits << bits)))

    def _grow(self, name: str, least: int) -> None:
        old: Ring = getattr(self.book, name)
        if least <= len(old.rows):
            return
        first, stop, bits = old.span.tolist()
        new = _ring(name, 1 << (least - 1).bit_length(), first, stop)
        pages = np.arange(first >> bits, -(-stop >> bits))
        new.dirty[pages % len(new.dirty)] = old.dirty[pages % len(old.dirty)]
        new_pages, old_pages = (ring.rows.view(np.uint8).reshape(len(ring.dirty), -1) for ring in (new, old))
        new_pages[pages % len(new.dirty)] = old_pages[pages % len(old.dirty)]
        self._install(name, new)

    def _install(self, name: str, ring: Ring) -> None:
        if len(ring.buckets):
            _index(ring)
        self.book = self.book._replace(**{name: ring})  # type: ignore[arg-type]

    def _drop_before(self, name: str, serial: int) -> dict[str, int]:
        """Whole pages go, but never the last, which says where the serials have come to. Returns the cells, by kind."""
        ring: Ring = getattr(self.book, name)
        first, stop, bits = ring.span.tolist()
        serial = max(min(serial, stop - 1) >> bits << bits, first)
        dropped = np.zeros_like(ring.held)
        if len(ring.buckets):
            dropped = np.bincount(_column(ring, "kind", first, serial), minlength=len(ring.held))
            ring.held[:] -= dropped
        ring.span[_FIRST] = serial
        if name == "names":
            self._blank((_column(self.book.log, "name_at") < serial) & (_column(self.book.log, "end_ms") > 0))
        return dict(zip(KINDS, dropped.tolist(), strict=False))

    def _blank(self, which: np.ndarray) -> None:
        _blank_sightings(self.book, self.book.log.span[_FIRST] + np.flatnonzero(which))

    def expire(self, now_ms: int) -> None:
        log = self.book.log
        ends_ms = _column(log, "end_ms")
        is_old = ends_ms <= now_ms - self.kept_days["log"] * DAY
        self._blank(is_old & (ends_ms > 0))
        kept = int(log.span[_FIRST] + np.append(is_old, False).argmin())
        self._drop_before("names", int(np.append(_column(log, "name_at", kept), self.book.names.span[_NEXT])[0]))
        self._drop_before("log", kept)
        for name in _CELLS_A_SIGHTING:
            ring: Ring = getattr(self.book, name)
            first_day = now_ms // DAY - self.kept_days[name] + 1
            self._drop_before(
                name, int(ring.span[_FIRST] + np.append(_column(ring, "day") < first_day, False).argmin())
            )
            self._clear(ring, _column(ring, "day") < first_day)

    def erase(self, key: int) -> None:
        """All that a line has left, and the counts of a trunk or an account of its name."""
        self._blank(_column(self.book.log, "key") == np.uint64(key))
        for ring in (self.book.days, self.book.hours, self.book.narrow):
            self._clear(ring, _column(ring, "whose") == np.uint64(key))

    @staticmethod
    def _clear(ring: Ring, which: np.ndarray) -> None:
        which = which & (_column(ring, "id") != 0)
        ring.held[:] -= np.bincount(_column(ring, "kind")[which], minlength=len(ring.held))
        _blank_cells(ring, ring.span[_FIRST] + np.flatnonzero(which))

    # Reading and changing

    def serials(self, ring: Ring, subject: int, first: int, last: int, chain: int, flag: int) -> np.ndarray:
        """Of a subject's sightings in the periods from the first to the last, in order of end."""
        serials = _gather(self.book, ring, subject, (first, last), chain, flag)[::-1]
        log = self.book.log.rows
        return serials[np.argsort(log["end_ms"][serials % len(log)], kind="stable")]

    def sightings(self, serials: np.ndarray) -> np.ndarray:
        return self.book.log.rows.take(serials % len(self.book.log.rows))

    def has_cells_of(self, key: int) -> bool:
        return bool((_column(self.book.days, "whose") == np.uint64(key)).any())

    def has_dropped(self, since_ms: int) -> bool:
        """Whether the log may have had no room for sightings that ended since then."""
        log = self.book.log
        return (
            len(log.rows) >= MOST_ROWS["log"] // 2
            and not 0 < log.rows["end_ms"][log.span[_FIRST] % len(log.rows)] <= since_ms
        )

    def logged(self, field: str) -> np.ndarray:
        return _column(self.book.log, field)

    def change(self, serials: np.ndarray, field: str, values: object) -> None:
        log = self.book.log
        log.rows[field][serials % len(log.rows)] = values
        log.dirty[(serials >> log.span[_BITS]) % len(log.dirty)] = True

    def cell(self, ring: Ring, subject: int, period: int) -> np.void | None:
        """If there is one. It may be changed."""
        serial = find(ring, subject, period)
        if serial == NONE:
            return None
        ring.dirty[(serial >> int(ring.span[_BITS])) % len(ring.dirty)] = True
        return ring.rows[serial % len(ring.rows)]

    def new_cell(self, ring: str, kind: int, subject: int, period: int, day: int, whose: int = 0) -> np.void:
        """Or the one that there is."""
        self.make_room(1, 0)
        _place(getattr(self.book, ring), kind, subject, period, day, np.uint64(whose))
        made = self.cell(getattr(self.book, ring), subject, period)
        assert made is not None
        return made

    def mark_attacked(self, ring: Ring, subject: int, days: Iterable[int], is_attacked: bool = True) -> None:
        for day in days:
            if (daily := self.cell(ring, subject, day)) is not None:
                daily["is_attacked"] = is_attacked

    def rest(self, ring: Ring, subject: int, period: int, more_cost: float, until_hour: int) -> None:
        if (counts := self.cell(ring, subject, period)) is not None:
            counts["due"] = counts["sums"][COST] + more_cost
            counts["rests_until"] = until_hour

    def wake(self, ring: Ring, kind: int) -> None:
        """End every `rest` of subjects of that kind."""
        places = np.flatnonzero((ring.rows["due"] > 0) & (ring.rows["kind"] == kind))
        ring.rows["due"][places] = 0.0
        ring.dirty[places >> int(ring.span[_BITS])] = True

    def line_of(self, call: np.void) -> str:
        return self._text(int(call["name_at"]), int(call["name_size"]))

    def account_of(self, call: np.void) -> str:
        return self._text(int(call["name_at"]) + int(call["name_size"]), int(call["account_size"]))

    def _text(self, first: int, size: int) -> str:
        names = self.book.names.rows
        first %= len(names)
        text = names[first : first + size].tobytes()
        return (text + names[: size - len(text)].tobytes()).decode(errors="replace")

    # Storing

    @property
    def unsaved(self) -> int:
        """Pages."""
        return sum(int(np.count_nonzero(ring.dirty)) for _, ring in self._rings())

    def changed_pages(self) -> Iterator[tuple[str, Page | None]]:
        """Since the last time, each with its name. None is for one that is gone."""
        for name, ring in self._rings():
            first, stop, bits = ring.span.tolist()
            stored, held = self._stored[name], range(first >> bits, -(-stop >> bits))
            for number in range(stored.start, min(stored.stop, held.start)):
                yield f"{self.name}.{name}.{number}", None
            for place in np.flatnonzero(ring.dirty).tolist():
                number = held.start + (place - held.start) % len(ring.dirty)
                if number in held:
                    rows = ring.rows[place << bits :][: min(1 << bits, stop - (number << bits))]
                    yield f"{self.name}.{name}.{number}", Page(self.name, name, number, rows.view(np.uint8).tobytes())
            ring.dirty[:] = False
            self._stored[name] = held

    def restore(self, pages: Iterable[Page]) -> None:
        own = sorted((page for page in pages if page.book == self.name), key=lambda page: page.number)
        for name, bits in _PAGE_BITS.items():
            its = [page for page in own if page.ring == name]
            its = [page for page in its if (its[-1].number - page.number) << bits < 2 * MOST_ROWS[name]]
            if not its:
                continue
            first = its[0].number << bits
            stop = (its[-1].number << bits) + len(its[-1].rows) // _DTYPES[name].itemsize
            ring = _ring(name, max(1 << (stop - first - 1).bit_length(), 2 << bits), first, stop)
            by_page = ring.rows.view(np.uint8).reshape(len(ring.dirty), -1)
            for page in its:
                by_page[page.number % len(by_page), : len(page.rows)] = np.frombuffer(page.rows, np.uint8)
            self._install(name, ring)
            self._stored[name] = range(its[0].number, its[-1].number + 1)
