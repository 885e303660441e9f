"""Labels and commands. They are few and keyed by others, so every partition's owner reads them all.

Each is stamped with the end of the call partition as it was when the notice was read. Until the partition has
come that far, the notice may concern calls that it has not seen yet.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Message, TopicPartition

from dialwatch.cluster import PATIENCE_SECONDS, Asked, Cluster, Place, offset_of, place_of, sift
from dialwatch.protocol import Command
from dialwatch.records.messages import Reject, decode_label
from dialwatch.stored import Damaged, unpack
from dialwatch_core.labels import Label

AT_ONCE, MOST_WAITING = 1000, 10_000


class Notice(NamedTuple):
    message: Message
    content: Label | Command | Reject
    after: int


class Tray:
    """One partition's unanswered notices from one topic. `done` is part of its ledger."""

    def __init__(self, partition: int, done: dict[int, int]) -> None:
        self.partition, self.done, self.read = partition, done, dict(done)
        self.waiting: deque[Notice] = deque()

    def pop(self) -> Notice:
        notice = self.waiting.popleft()
        self.done[place_of(notice.message)[1]] = offset_of(notice.message) + 1
        return notice


class Notices:
    """One topic's reader, for all of a worker's partitions."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.cluster, self.topic = cluster, topic
        self._consumer = cluster.consumer(**{"queued.min.messages": MOST_WAITING})
        self._serving: tuple[set[Tray], int] = (set(), 0)
        self._unstamped: list[Message] = []
        self._unforwarded: dict[Place, int] = {}
        self._ends: Asked | None = None

    def close(self) -> None:
        self._consumer.close()

    def deliver(self, trays: Collection[Tray], partition_counts: dict[str, int]) -> None:
        cluster, count = self.cluster, partition_counts[self.topic]
        if not trays or max(len(tray.waiting) for tray in trays) >= MOST_WAITING:
            return
        starting = not self._serving[0].issuperset(trays) or self._serving[1] != count
        if starting:
            starts = [min(tray.read.get(p, OFFSET_BEGINNING) for tray in trays) for p in range(count)]
            self._consumer.assign([TopicPartition(self.topic, p, start) for p, start in enumerate(starts)])
            self._serving, self._unstamped, self._ends = (set(trays), count), self._first_unread(starts), None
        self._unstamped = self._unstamped or sift(self._consumer.consume(AT_ONCE, 0))[0]
        if not self._unstamped or (cluster.settings.rekey and not self._forwarded(partition_counts)):
            return
        self._ends = self._ends or cluster.ask_ends((cluster.keyed_calls, tray.partition) for tray in trays)
        if not (starting or self._ends.done()):  # calls are scored meanwhile
            return
        ends = self._ends.result()
        for message in self._unstamped:
            source, offset, content = place_of(message)[1], offset_of(message), self._decode(message)
            for tray in trays:
                if offset >= tray.read.get(source, 0):
                    tray.read[source] = offset + 1
                    tray.waiting.append(Notice(message, content, ends[cluster.keyed_calls, tray.partition]))
        self._unstamped, self._unforwarded, self._ends = [], {}, None

    def _first_unread(self, starts: list[int]) -> list[Message]:
        """Waiting for these keeps a backlog of calls from running past the moments that they describe."""
        self._unforwarded = {}
        ends = self.cluster.ends((self.topic, p) for p in range(len(starts)))
        unread = sum(end - max(starts[p], 0) for (_, p), end in ends.items())
        return sift(self._consumer.consume(min(unread, AT_ONCE), 1))[0] if unread > 0 else []

    def _forwarded(self, partition_counts: dict[str, int]) -> bool:
        """With re-keying, calls sent before the notice must first have reached the internal topic."""
        calls = self.cluster.topics.calls
        self._unforwarded = self._unforwarded or self.cluster.ends((calls, p) for p in range(partition_counts[calls]))
        if asked := [TopicPartition(*place) for place, end in self._unforwarded.items() if end]:
            for at in self._consumer.committed(asked, PATIENCE_SECONDS):
                if at.offset < self._unforwarded[at.topic, at.partition]:
                    return False
        return True

    def _decode(self, message: Message) -> Label | Command | Reject:
        if self.topic != self.cluster.control:
            return decode_label(message.value(), self.cluster.settings.dialect)
        try:
            return unpack("command", message.value(), Command)
        except Damaged as error:
            return Reject(0, "malformed", str(error))
