"""What one partition sends to another's watch. A watch has no other input, so it can be rebuilt from these."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dialwatch_core.attacks.attack import Involvement
from dialwatch_core.incidents.incident import Crossing
from dialwatch_core.ranges.sightings import SIGHTING, Sightings, are_sound, select, targets_of

# In one message, so that it fits Kafka's limit.
MOST_SIGHTINGS = 2000
MOST_NAME_BYTES = 1 << 17
MOST_INVOLVEMENTS = 50  # and so that it does not hold a worker up
IDLE = -1


@dataclass
class Notice:
    """Something that a person has said, or an engine has found.

    | kind             | meaning                                                             |
    |------------------|---------------------------------------------------------------------|
    | `fraud`          | the line `key` had an intruder at `at_ms`, who called `numbers`     |
    | `normal`         | the line `key` had none at `at_ms`                                  |
    | `range_fraud`    | the prefix `name` is used for fraud                                 |
    | `range_normal`   | it is not                                                           |
    | `range_withdrawn`| neither of those two holds any longer                               |
    | `allow`          | the line or account `name` was put on the allow-list                |
    | `forget`         | the line `key` is to be erased                                      |
    | `trunk`          | the line `key` has been found to be a trunk, and its past follows   |
    """

    kind: Literal["fraud", "normal", "range_fraud", "range_normal", "range_withdrawn", "allow", "forget", "trunk"]
    known_ms: int
    name: str = ""
    key: int = 0
    at_ms: int = 0
    numbers: list[str] = field(default_factory=list)


@dataclass
class Message:
    """Its parts take effect in the order of the fields."""

    source: int  # the partition that sent it
    sightings: bytes = b""  # rows of SIGHTING
    names: bytes = b""
    involvements: list[Involvement] = field(default_factory=list)  # for the partition of their lines
    notice: Notice | None = None
    account_alert: dict[str, Any] | None = None  # for the partition of its trunk or worst line, to complete and raise
    crossing: Crossing | None = None  # of an account, which follows its alert there
    watermark_ms: int | None = None  # how far the source has come, or IDLE if it waits for calls
    transit_ms: int = 0  # with a watermark: since when the source has been in transit, or 0

    def __post_init__(self) -> None:
        if self.sightings and not are_sound(np.frombuffer(self.sightings, SIGHTING), len(self.names)):
            raise ValueError("a sighting is out of range")

    @property
    def count(self) -> int:
        return len(self.sightings) // SIGHTING.itemsize


def partition_of(name: str, partitions: int) -> int:
    """Which watch holds a destination with its ranges, or an account. Stored state depends on it."""
    return zlib.crc32(name.encode()) % partitions


class Outgoing:
    """One partition's unsent messages, by the partition that they are for."""

    def __init__(self, source: int, partitions: int) -> None:
        self.source = source
        self.partitions = partitions
        self._queues: defaultdict[int, list[Message]] = defaultdict(list)
        self._sightings: list[Sightings] = []
        self._corrections: list[Sightings] = []

    def add(self, sightings: Sightings) -> None:
        """They have been addressed."""
        self._sightings.append(sightings)

    def correct(self, sightings: Sightings) -> None:
        """They go last, since what they correct may be yet to be added."""
        self._corrections.append(sightings)

    def to(self, target: int) -> Message:
        """The message to add to, such that what is added takes effect after all that was added before."""
        self._share_out(self._sightings)
        queue = self._queues[target]
        if not queue or _is_full(queue[-1]):
            queue.append(Message(self.source))
        return queue[-1]

    def take(self) -> list[tuple[int, Message]]:
        self._share_out(self._sightings)
        self._share_out(self._corrections)
        taken = [(target, message) for target, queue in self._queues.items() for message in queue]
        self._queues.clear()
        return taken

    def _share_out(self, parts: list[Sightings]) -> None:
        if not parts:
            return
        rows, names = Sightings.joined(parts)
        parts.clear()
        targets = targets_of(rows, names, self.partitions)
        into, kept = np.empty(min(len(rows), MOST_SIGHTINGS), SIGHTING), np.empty(MOST_NAME_BYTES, np.uint8)
        for target in np.flatnonzero(np.bincount(targets.ravel() + 1, minlength=1)[1:]).tolist():
            done = 0
            while done < len(rows):
                done, count, size = select(rows, names, targets, target, done, into, kept)
                message = Message(self.source)
                message.sightings, message.names = into[:count].view(np.uint8).tobytes(), kept[:size].tobytes()
                self._queues[target].append(message)


def _is_full(message: Message) -> bool:
    if message.notice or message.account_alert or message.crossing or message.watermark_ms is not None:
        return True
    return len(message.involvements) >= MOST_INVOLVEMENTS
