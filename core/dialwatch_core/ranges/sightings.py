"""A sighting: the little that is needed of one call to compare it with other calls. They travel as arrays."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import IN, NEVER_MS, Texts, copy_names, hash_bytes, pack_peers
from dialwatch_core.intruders.pricing import CHEAP
from dialwatch_core.intruders.wholesale import PASSER_BY, RETAIL, TRUNK
from dialwatch_core.jit import by_reference, inline, kernel, no_alloc, wide
from dialwatch_core.numbers.prefixes import all_destinations, e164_number
from dialwatch_core.windows.store import NONE, row_with_key
from dialwatch_core.windows.windows import subscriber_key

# What a sighting is counted for, as flags. The first three each have a chain in the retail log.
RANGE = 1
DESTINATION = 2
ACCOUNT = 4
ROUTE = 8  # a wholesale customer's calls to a destination, with its callers and its ranges
CHAINS = 3

# Why it is sent.
NEW = 0
PAST = 1  # it was made before its line was known to be a trunk, and raises no alert by itself
TAKEN = 2  # it was sent before, and an attack on its line has taken it since

A_LINES = -1  # as an `owner`
MOST_SIGHTED = 2048  # that wait for Python to send them
MOST_RETAIL = 250  # in one message, which a watch takes whole. At worst, Python looks at each.

# Messages and stored pages hold these bytes as they are.
SIGHTING = np.dtype(
    [
        ("start_ms", "<i8"),
        ("end_ms", "<i8"),
        ("known_ms", "<i8"),  # the event time of its partition when the call was counted
        ("key", "<u8"),  # the line's, by which it is erased
        ("peer", "<u8"),  # the number as the line's window has it
        ("caller_id", "<u8"),  # packed like a peer, or 0 where only its hash is known
        ("cost", "<f8"),  # in money
        ("cost_before", "<f8"),  # in the sighting that it replaces
        ("name_at", "<i8"),  # of its line, which its account follows
        ("number", "<i8"),  # the peer in E.164, packed, or 0. The watch fills this and the next two
        ("customer", "<u8"),  # the key of its trunk, or else of its account, or 0
        ("back", "<i4", CHAINS),  # how far back in the log each chain goes on, or 0
        ("rate", "<f4"),  # of a minute to the number, in relative units
        ("ident", "<u4"),  # of a call that was sighted in progress. Each sighting replaces the last
        ("caller", "<u4"),
        ("owner", "<i4"),  # of a passer-by's call: A_LINES, the serial of the spell that sums it, or 0
        ("partition", "<i4"),  # the line's
        ("name_size", "<u2"),
        ("account_size", "<u2"),
        ("to", "u1"),  # flags. In the log, those that keep it as evidence; none once it is replaced or erased
        ("marked", "u1"),  # flags: which of its subjects Python follows it for
        ("sort", "u1"),
        ("told_as", "u1"),
        ("incoming", "?"),
        ("abroad", "?"),
        ("new_number", "?"),  # to this line
        ("new_destination", "?"),
        ("rated", "?"),  # by the switch
        ("is_up", "?"),
        ("is_arrival", "?"),  # its line's first in the range for two days
    ],
    align=True,
)

# By a packed number's first four digits: its destination, packed likewise, and the hash that places that.
_STARTS = all_destinations()
_LEADS = [10 ** (len("+0000") - len(start)) for start in _STARTS]
_DESTINATIONS = np.repeat([int(f"2{start[1:]}") for start in _STARTS], _LEADS)
_DESTINATION_CRCS = np.repeat([zlib.crc32(start.encode()) for start in _STARTS], _LEADS)
_CRC_STEPS = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])


class Sighting(NamedTuple):
    """One by itself, as it is stored with a call in progress. It is stored by position, so a new field goes last."""

    end_ms: int
    known_ms: int
    duration_ms: int
    line: str
    key: int
    partition: int
    account: str  # or empty
    number: str  # in E.164; empty if it has no such form
    incoming: bool
    abroad: bool
    rate: float
    cost: float
    new_number: bool
    new_destination: bool
    ident: int = 0
    cost_before: float = 0.0
    peer: int = 0
    rated: bool = False
    sort: int = RETAIL
    caller_id: int = 0
    caller: int = 0
    is_up: bool = False


class Sightings(NamedTuple):
    rows: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, calls: Sequence[Sighting]) -> Sightings:
        rows = np.zeros(len(calls), SIGHTING)
        columns = dict(zip(Sighting._fields, zip(*calls, strict=True), strict=True))
        for name in columns.keys() & set(SIGHTING.names or ()) - {"number"}:
            rows[name] = columns[name]
        rows["start_ms"] = rows["end_ms"] - columns["duration_ms"]
        if not rows["peer"].all():
            rows["peer"] = np.where(rows["peer"], rows["peer"], pack_peers(*Texts.of(columns["number"])))
        names = Texts.of([name for call in calls for name in (call.line, call.account)])
        rows["name_at"] = names.offsets[:-1:2]
        rows["name_size"], rows["account_size"] = np.diff(names.offsets).reshape(-1, 2).T
        return cls(rows, names.data)

    @classmethod
    def retained(
        cls, calls: np.ndarray, line: str, account: str, partition: int, scale: float, sort: int, told_as: int
    ) -> Sightings:
        """From one line's rows of PRICED."""
        rows = np.zeros(len(calls), SIGHTING)
        for name in ("start_ms", "end_ms", "peer", "cost", "caller", "abroad", "rated"):
            rows[name] = calls[name]
        rows["known_ms"] = calls["end_ms"]
        rows["rate"] = calls["rate"] / scale
        rows["key"] = subscriber_key(line)
        names = Texts.of([line, account])
        rows["name_size"], rows["account_size"] = np.diff(names.offsets)
        rows["partition"], rows["sort"], rows["told_as"] = partition, sort, told_as
        return cls(rows, names.data)

    @classmethod
    def joined(cls, parts: Sequence[Sightings]) -> Sightings:
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([part.rows.view(np.uint8) for part in parts]).view(SIGHTING)
        offsets = np.cumsum([0, *(len(part.names) for part in parts[:-1])])
        rows["name_at"] += np.repeat(offsets, [len(part.rows) for part in parts])
        return cls(rows, np.concatenate([part.names for part in parts]))

    @classmethod
    def read(cls, rows: bytes, names: bytes) -> Sightings:
        return cls(np.frombuffer(bytearray(rows), SIGHTING), np.frombuffer(bytearray(names), np.uint8))


def are_sound(rows: np.ndarray, names_size: int) -> bool:
    """Of a message's rows, since kernels trust their input."""
    stops = rows["name_at"] + rows["name_size"] + rows["account_size"]
    is_sound = (rows["name_at"] >= 0) & (stops >= 0) & (stops <= names_size) & np.isfinite(rows["cost"])
    return bool(np.all(is_sound & (rows["end_ms"] >= 0) & (rows["end_ms"] < NEVER_MS >> 14)))


@by_reference
class Sighted(NamedTuple):
    """The sightings that the scoring kernel has made, in order. Their names are still where it found them."""

    rows: np.ndarray
    accounts_at: np.ndarray
    size: np.ndarray

    @classmethod
    def empty(cls) -> Sighted:
        return cls(np.zeros(MOST_SIGHTED, SIGHTING), np.zeros(MOST_SIGHTED, np.int64), np.zeros(1, np.int64))

    def take(self, names: np.ndarray, names_of_calls_up: np.ndarray, partition: int) -> Sightings:
        """`names` are those of the batch."""
        made = self.rows[: self.size[0]].view(np.uint8)
        rows = made.copy().view(SIGHTING)
        made[:] = self.size[0] = 0
        rows["partition"] = partition
        return Sightings(rows, _gather_names(rows, self.accounts_at, names, names_of_calls_up))


@inline
def add_sighting(sighted: Sighted, key: np.uint64, call: np.void) -> np.void:
    """Its row, with what a finished call and one in progress have alike."""
    row = sighted.rows[sighted.size[0]]
    sighted.size[0] += 1
    row["key"] = key
    row["peer"] = call["peer"]
    row["caller_id"] = call["caller_id"]
    row["caller"] = call["caller"]
    row["name_at"] = call["name_at"]
    row["name_size"] = call["name_size"]
    row["account_size"] = call["account_size"]
    return row


@no_alloc
def sight(sighted: Sighted, key: np.uint64, call: np.void, score: np.void, scale: float) -> np.void:
    """A foreign or high-cost call that has just been counted, with its row of SCORED."""
    sighted.accounts_at[sighted.size[0]] = call["account_at"]
    row = add_sighting(sighted, key, call)
    row["start_ms"] = call["start_ms"]
    row["end_ms"] = call["start_ms"] + call["duration_ms"]
    row["known_ms"] = score["at_ms"]
    row["cost"] = score["cost"]
    row["rate"] = score["rate"] / scale
    row["owner"] = A_LINES * (score["is_owned"] and score["sort"] == PASSER_BY)
    row["sort"] = score["sort"]
    row["incoming"] = call["direction"] == IN
    row["abroad"] = score["abroad"]
    row["new_number"] = score["new_number"]
    row["new_destination"] = score["new_destination"]
    row["rated"] = call["cost"] > 0
    return row


@kernel
def _gather_names(rows: np.ndarray, accounts_at: np.ndarray, names: np.ndarray, of_calls_up: np.ndarray) -> np.ndarray:
    size = 0
    for row in rows:
        size += wide(row["name_size"]) + wide(row["account_size"])
    kept = np.empty(size, np.uint8)
    at = 0
    for i, row in enumerate(rows):
        source = of_calls_up if row["is_up"] else names
        name_at, row["name_at"] = row["name_at"], at
        account_at = name_at + wide(row["name_size"]) if row["is_up"] else accounts_at[i]
        at = copy_names(source, name_at, wide(row["name_size"]), kept, at)
        at = copy_names(source, account_at, wide(row["account_size"]), kept, at)
    return kept


@inline
def _lead(number: int) -> int:
    while number >= 100_000:
        number //= 10
    return number % 10_000


@inline
def destination_in(number: int) -> int:
    """`packed_destination`, for a `number` that is not 0."""
    return _DESTINATIONS[_lead(number)]


@kernel
def destinations_in(numbers: np.ndarray) -> np.ndarray:
    destinations = np.zeros(len(numbers), np.int64)
    for i in range(len(numbers)):
        if numbers[i] > 0:
            destinations[i] = destination_in(numbers[i])
    return destinations


def destinations_of(calls: np.ndarray) -> np.ndarray:
    return destinations_in(np.array(calls["number"]))


def ranges_of(calls: np.ndarray) -> np.ndarray:
    return calls["number"] // np.where(calls["number"] >= 10**11, 10_000, 1000)


def lengths_of(calls: np.ndarray) -> np.ndarray:
    return calls["end_ms"] - calls["start_ms"]


def packed(prefix: str) -> int:
    """0 for text that is no prefix."""
    digits = prefix[1:]
    return int(f"2{digits}") if digits.isascii() and digits.isdigit() and len(digits) < 18 else 0


def spelled(prefix: int) -> str:
    return f"+{str(prefix)[1:]}" if prefix else ""


@inline
def account_key(row: np.void, names: np.ndarray) -> np.uint64:
    at = row["name_at"] + wide(row["name_size"])
    return hash_bytes(names, at, at + wide(row["account_size"])) if row["account_size"] else np.uint64(0)


@inline
def _is_allowed(allowed: np.ndarray, key: np.uint64, row: np.void) -> bool:
    """An entry for habits lets calls to new destinations by. Wholesale calls are judged by their habits anyway."""
    entry = row_with_key(allowed, key)
    if entry == NONE:
        return False
    is_habit = row["sort"] == RETAIL and not row["new_destination"] and not row["incoming"]
    return max(allowed[entry]["everything_ms"], allowed[entry]["habits_ms"] * is_habit) > row["known_ms"]


@no_alloc
def address(rows: np.ndarray, names: np.ndarray, allowed: np.ndarray, has_account_ceilings: bool) -> None:
    """Say what each is to be counted for. `allowed` are the allow-list's entries."""
    for row in rows:
        row["to"] = 0
        if len(allowed) and (
            _is_allowed(allowed, row["key"], row) or _is_allowed(allowed, account_key(row, names), row)
        ):
            continue
        is_retail = row["sort"] == RETAIL
        if e164_number(row["peer"]):
            row["to"] = (RANGE | DESTINATION) * (row["incoming"] or row["rate"] >= CHEAP) if is_retail else ROUTE
        if row["account_size"] and not row["incoming"] and row["told_as"] == NEW:
            row["to"] |= ACCOUNT * (is_retail or has_account_ceilings)


@kernel
def targets_of(rows: np.ndarray, names: np.ndarray, partitions: int) -> np.ndarray:
    """For each, the partition of its range or its route and that of its account, as `partition_of` has them, or -1.

    A trunk's routes are in its own partition.
    """
    targets = np.full((len(rows), 2), -1)
    for i in range(len(rows)):
        row = rows[i]
        crc = 0xFFFFFFFF
        at = row["name_at"] + wide(row["name_size"])
        for k in range(at, at + wide(row["account_size"]) * (partitions > 1)):
            crc = _CRC_STEPS[(crc ^ wide(names[k])) & 255] ^ (crc >> 8)
        of_the_account = (crc ^ 0xFFFFFFFF) % partitions
        if row["to"] & ACCOUNT:
            targets[i, 1] = of_the_account
        if row["to"] & ROUTE and (row["sort"] == TRUNK or row["account_size"]):
            targets[i, 0] = row["partition"] if row["sort"] == TRUNK else of_the_account
        elif row["to"] & (RANGE | ROUTE):
            targets[i, 0] = _DESTINATION_CRCS[_lead(e164_number(row["peer"]))] % partitions
    return targets


@no_alloc
def select(
    rows: np.ndarray,
    names: np.ndarray,
    targets: np.ndarray,
    target: int,
    first: int,
    into: np.ndarray,
    kept: np.ndarray,
) -> tuple[int, int, int]:
    """Copy one partition's sightings while there is room. Returns where to go on, and the rows and bytes filled."""
    count = at = retail = 0
    for i in range(first, len(rows)):
        to = (RANGE | DESTINATION | ROUTE) * (targets[i, 0] == target) | ACCOUNT * (targets[i, 1] == target)
        if not to:
            continue
        size = wide(rows[i]["name_size"]) + wide(rows[i]["account_size"])
        retail += rows[i]["sort"] == RETAIL
        if count == len(into) or at + size > len(kept) or retail > MOST_RETAIL:
            return i, count, at
        into[count] = rows[i]
        into[count]["to"] &= to
        into[count]["name_at"] = at
        at = copy_names(names, rows[i]["name_at"], size, kept, at)
        count += 1
    return len(rows), count, at
