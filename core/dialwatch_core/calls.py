"""A batch of calls as columns: the only form in which calls reach the engine. Times are epoch milliseconds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dialwatch_core.jit import inline, kernel, wide

# Lengths of time, in milliseconds.
SECOND = 1000
MINUTE = 60_000
HOUR = 3_600_000
DAY = 86_400_000

NEVER_MS = 2**62  # a time after every other

# A call's direction.
UNKNOWN = 0
OUT = 1
IN = 2
DIRECTIONS = (None, "out", "in")

# What a row tells of its call. Only an END is a whole call. The others have no duration, and start when they happen.
END = 0
START = 1
ANSWER = 2
EVENTS = ("end", "start", "answer")

CALL = np.dtype(
    [
        ("start_ms", "<i8"),
        ("peer", "<u8"),  # the other number, as pack_peers writes it
        ("caller_id", "<u8"),  # packed likewise; 0 without one. Windows keep only `caller`, its hash
        ("name_at", "<i8"),  # the subscriber is names[name_at : name_at + name_size]
        ("account_at", "<i8"),  # the account is in `names` too, and has size 0 if the call names none
        ("name_size", "<i4"),
        ("account_size", "<i4"),
        ("duration_ms", "<i4"),
        ("ident", "<u4"),  # a hash of the record id; 0 without one
        ("cost", "<f4"),  # what the switch says that the call cost, or UNRATED
        ("caller", "<u4"),  # a hash of the caller id; 0 without one
        ("source", "<u2"),  # a hash of the address from which the call was placed; 0 without one. See ODD_PREFIXES
        ("sip_code", "<u2"),  # the final response; 0 without one
        ("direction", "u1"),
        ("event", "u1"),
    ],
    align=True,
)
UNRATED = -1.0
ODD_PREFIXES = 62  # in an attempt, a source below this may be a hash of an odd prefix that it was dialled behind
MADE_UP_IDENTS = 1 << 24  # an ident below this may be of a call that has no id, and only tell it from its like
LONGEST_CALL_MS = 20 * DAY  # durations are 32-bit
MAX_DIGITS = 17
LEAST_SIP_CODE = 100
GREATEST_SIP_CODE = 699

# The columns of a call that are stored, with the least and the greatest value of each.
_STORED_RANGES = {
    "start_ms": (0, 10_413_792_000_000),  # up to the year 2300
    "duration_ms": (0, LONGEST_CALL_MS),
    "peer": (0, 2**64 - 1),
    "ident": (0, 2**32 - 1),
    "direction": (UNKNOWN, IN),
    "cost": (UNRATED, 1e30),
    "caller": (0, 2**32 - 1),
    "source": (0, 2**16 - 1),
    "sip_code": (0, GREATEST_SIP_CODE),
}
_OPTIONAL_COLUMNS = {"caller", "source", "sip_code"}  # left out where no call has a value
OPAQUE = np.uint64(1 << 63)


class Texts(NamedTuple):
    """Strings laid end to end in UTF-8: string i is data[offsets[i] : offsets[i + 1]]."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, strings: Sequence[str]) -> Texts:
        joined = "".join(strings)
        sizes = map(len, strings if joined.isascii() else map(str.encode, strings))
        offsets = np.zeros(len(strings) + 1, np.int64)
        np.cumsum(np.fromiter(sizes, np.int64, len(strings)), out=offsets[1:])
        return cls(np.frombuffer(bytearray(joined, "utf-8"), np.uint8), offsets)


@dataclass(frozen=True)
class Calls:
    """Rows of CALL, and the bytes that their subscribers and accounts point into. Both are writable arrays."""

    rows: np.ndarray
    names: np.ndarray

    @classmethod
    def of(
        cls,
        subscriber: Texts,
        start_ms: Any,
        duration_ms: Any,
        peer: Texts | None = None,
        direction: Any = UNKNOWN,
        ident: Texts | None = None,
        account: Texts | None = None,
        cost: Any = UNRATED,
        event: Any = END,
        caller_id: Texts | None = None,
        source_ip: Texts | None = None,
        sip_code: Any = 0,
    ) -> Calls:
        """Pack valid columns. An empty text is an absent one, and so is a number that is no SIP code."""
        names = subscriber.data
        rows = np.zeros(len(subscriber.offsets) - 1, CALL)
        rows["name_at"] = subscriber.offsets[:-1]
        rows["name_size"] = subscriber.offsets[1:] - subscriber.offsets[:-1]
        rows["start_ms"] = start_ms
        rows["duration_ms"] = duration_ms
        rows["direction"] = direction
        rows["cost"] = cost
        rows["event"] = event
        if peer is not None:
            rows["peer"] = pack_peers(*peer)
        if ident is not None:
            rows["ident"] = _hash_ids(*ident)
        if caller_id is not None and len(caller_id.data):
            packed = pack_peers(*caller_id)
            rows["caller_id"] = packed
            rows["caller"] = hash_callers(packed)
        if source_ip is not None and len(source_ip.data):
            rows["source"] = _hash_hosts(*source_ip)
        if np.count_nonzero(sip_code):
            codes = np.asarray(sip_code)
            rows["sip_code"] = np.where((codes >= LEAST_SIP_CODE) & (codes <= GREATEST_SIP_CODE), codes, 0)
        if account is not None and len(account.data):
            rows["account_at"] = len(names) + account.offsets[:-1]
            rows["account_size"] = np.diff(account.offsets)
            names = np.concatenate([names, account.data])
        return cls(rows, names)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> Calls:
        """By a slice, by indexes or by a mask. For records, `take` and `compress` are far faster than indexing."""
        if isinstance(which, slice):
            return Calls(np.ascontiguousarray(self.rows[which]), self.names)
        is_mask = np.asarray(which).dtype == bool
        return Calls(self.rows.compress(which) if is_mask else self.rows.take(which), self.names)

    @property
    def ends(self) -> np.ndarray:
        return self.rows["start_ms"] + self.rows["duration_ms"]

    def keys(self) -> np.ndarray:
        """The hash of each call's subscriber."""
        return _hash_names(self.rows, self.names)

    def subscribers(self) -> list[str]:
        return self._texts(self.rows["name_at"], self.rows["name_size"])

    def accounts(self) -> list[str]:
        """Each call's account, or empty text where it names none."""
        return self._texts(self.rows["account_at"], self.rows["account_size"])

    def finished(self) -> Calls:
        """Without the events of calls in progress."""
        events = self.rows["event"]
        return self[events == END] if np.count_nonzero(events) else self

    def _texts(self, starts: np.ndarray, sizes: np.ndarray) -> list[str]:
        names = self.names.data
        extents = zip(starts.tolist(), sizes.tolist(), strict=True)
        return [str(names[at : at + size], "utf-8") for at, size in extents]


def stored_columns(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Rows of CALL as snapshots and examples store them, without their subscribers."""
    return {name: rows[name].copy() for name in _STORED_RANGES if name not in _OPTIONAL_COLUMNS or rows[name].any()}


def rows_from(columns: dict[str, np.ndarray]) -> np.ndarray:
    """The inverse of stored_columns. Kernels trust their input, so this raises ValueError for anything unsound."""
    if columns.keys() | _OPTIONAL_COLUMNS != _STORED_RANGES.keys():
        raise ValueError("the calls have other columns")
    rows = np.zeros(columns["start_ms"].size, CALL)
    for name, values in columns.items():
        least, greatest = _STORED_RANGES[name]
        if values.dtype != CALL[name] or values.shape != rows.shape:
            raise ValueError(f"the calls' {name} has another type or length")
        if not np.all((least <= values) & (values <= greatest)):
            raise ValueError(f"a call's {name} is out of range")
        rows[name] = values
    return rows


@inline
def mix(x: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser. Stored state depends on it, as on hash_bytes: neither may change."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def hash_bytes(data: np.ndarray, first: int, stop: int) -> np.uint64:
    """64-bit FNV-1a, mixed."""
    h = np.uint64(0xCBF29CE484222325)
    for i in range(first, stop):
        h = (h ^ np.uint64(data[np.uint64(i)])) * np.uint64(0x100000001B3)
    return mix(h)


@inline
def copy_names(names: np.ndarray, first: int, size: int, into: np.ndarray, at: int) -> int:
    """Returns where the copy ends."""
    for k in range(size):
        into[at + k] = names[first + k]
    return at + size


@kernel
def _hash_names(rows: np.ndarray, names: np.ndarray) -> np.ndarray:
    out = np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        out[i] = hash_bytes(names, rows[i]["name_at"], rows[i]["name_at"] + rows[i]["name_size"])
    return out


@kernel
def _hash_ids(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = np.zeros(len(offsets) - 1, np.uint32)
    for i in range(len(out)):
        if offsets[i + 1] > offsets[i]:
            out[i] = hash_bytes(data, offsets[i], offsets[i + 1]) >> np.uint64(32)
    return out


@kernel
def hash_callers(numbers: np.ndarray) -> np.ndarray:
    """Numbers that are packed like peers, as the `caller` of a call."""
    out = np.zeros(len(numbers), np.uint32)
    for i in range(len(out)):
        if numbers[i]:
            out[i] = max(1, wide(mix(numbers[i]) >> np.uint64(32)))
    return out


_COLON, _DOT, _AT, _OPEN, _CLOSE, _SEMICOLON, _SLASH, _LESS, _GREATER, _SPACE = b":.@[];/<> "


@inline
def _host_in(data: np.ndarray, first: int, stop: int) -> tuple[int, int]:
    """Where the host lies in such text as `udp:192.0.2.1:5060`, `<sip:a@[2001:db8::1]:5060;lr>` or `2001:db8::1`."""
    while first < stop and data[first] <= _SPACE:
        first += 1
    for at in range(first, stop):
        if data[at] == _AT or data[at] == _OPEN:
            first = at + 1
        elif data[at] == _CLOSE or data[at] == _SEMICOLON or data[at] == _GREATER:
            stop = at
            break
    while first < stop and data[stop - 1] <= _SPACE:
        stop -= 1
    part = first
    colons = 0
    has_dot = False
    for at in range(first, stop):
        if data[at] == _COLON or data[at] == _SLASH or data[at] == _LESS:
            if has_dot:
                return part, at
            colons += data[at] == _COLON
            part = at + 1
        has_dot |= data[at] == _DOT
    if has_dot:
        return part, stop
    return first, part - 1 if colons == 1 else stop


@kernel
def _hash_hosts(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = np.zeros(len(offsets) - 1, np.uint16)
    for i in range(len(out)):
        first, stop = _host_in(data, offsets[i], offsets[i + 1])
        if first < stop:
            h = np.uint64(0)
            for at in range(first, stop):
                h = (h ^ np.uint64(data[at] | 32)) * np.uint64(0x100000001B3)  # in lower case
            out[i] = max(1, wide(mix(h) >> np.uint64(48)))
    return out


@kernel
def pack_peers(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each number as a decimal integer: 1 then its digits, or 2 then the digits after `+` or `00`.

    Spaces, dots, dashes and brackets are dropped. Other text, such as a SIP address, keeps only its hash,
    marked OPAQUE. An empty peer is 0.
    """
    out = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(out)):
        value = 1
        digits = 0
        plain = True
        abroad = False
        for at in range(offsets[i], offsets[i + 1]):
            c = wide(data[at])
            if 48 <= c <= 57 and digits < MAX_DIGITS:
                value = value * 10 + c - 48
                digits = digits + 1
                if value == 100 and not abroad:
                    value = 2
                    digits = 0
                    abroad = True
            elif c == 43 and value == 1:
                value = 2
                abroad = True
            elif c != 32 and c != 45 and c != 46 and c != 40 and c != 41:
                plain = False
        if not plain:
            out[i] = hash_bytes(data, offsets[i], offsets[i + 1]) | OPAQUE
        elif value > 1:
            out[i] = value
    return out


def peer_text(peer: int) -> str | None:
    """The inverse of pack_peers, as far as there is one."""
    if peer >= int(OPAQUE):
        return f"#{peer:x}"
    digits = str(peer)
    if peer in (20, 200):  # Australia's 000, alone or behind an outside line, is packed as if 00 were an exit code
        return "00" + digits[1:]
    return {"0": None, "1": digits[1:], "2": "+" + digits[1:]}[digits[0]]
