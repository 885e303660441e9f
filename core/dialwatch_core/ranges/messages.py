"""What one partition sends to another's watch. A watch has no other input, so it can be rebuilt from these."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from dialwatch_core.attacks.attack import Involvement
from dialwatch_core.ranges.sightings import Sighting

MOST_SIGHTINGS = 500  # in one message, so that it fits Kafka's limit whatever the names' lengths
IDLE = -1


@dataclass
class Notice:
    """Something that a person has said.

    | kind             | meaning                                                             |
    |------------------|---------------------------------------------------------------------|
    | `fraud`          | the line `key` had an intruder at `at_ms`, who called `numbers`     |
    | `normal`         | the line `key` had none at `at_ms`                                  |
    | `range_fraud`    | the prefix `name` is used for fraud                                 |
    | `range_normal`   | it is not                                                           |
    | `range_withdrawn`| neither of those two holds any longer                               |
    | `allow`          | the line or account `name` was put on the allow-list                |
    | `forget`         | the line `key` is to be erased                                      |
    """

    kind: Literal["fraud", "normal", "range_fraud", "range_normal", "range_withdrawn", "allow", "forget"]
    known_ms: int
    name: str = ""
    key: int = 0
    at_ms: int = 0
    numbers: list[str] = field(default_factory=list)


@dataclass
class Message:
    """Its parts take effect in the order of the fields."""

    source: int  # the partition that sent it
    of_ranges: list[Sighting] = field(default_factory=list)
    of_accounts: list[Sighting] = field(default_factory=list)
    involvements: list[Involvement] = field(default_factory=list)  # for the partition of their lines
    notice: Notice | None = None
    account_alert: dict[str, Any] | None = None  # for the partition of its worst line, to complete and raise
    watermark_ms: int | None = None  # how far the source has come, or IDLE if it waits for calls


def partition_of(name: str, partitions: int) -> int:
    """Which watch holds a destination with its ranges, or an account. Stored state depends on it."""
    return zlib.crc32(name.encode()) % partitions


class Outgoing:
    """One partition's unsent messages, by the partition that they are for."""

    def __init__(self, source: int) -> None:
        self.source = source
        self._queues: defaultdict[int, list[Message]] = defaultdict(list)

    def to(self, target: int) -> Message:
        """The message to add to, such that what is added takes effect after all that was added before."""
        queue = self._queues[target]
        if not queue or _is_full(queue[-1]):
            queue.append(Message(self.source))
        return queue[-1]

    def take(self) -> list[tuple[int, Message]]:
        taken = [(target, message) for target, queue in self._queues.items() for message in queue]
        self._queues.clear()
        return taken


def _is_full(message: Message) -> bool:
    if message.notice or message.account_alert or message.watermark_ms is not None:
        return True
    return len(message.of_ranges) + len(message.of_accounts) + len(message.involvements) >= MOST_SIGHTINGS
