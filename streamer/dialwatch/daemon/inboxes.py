"""Labels and commands. They are few and are not partitioned like the calls, so every partition gets them all.

A label or an erasure may concern calls that its partition has not read yet. So each is stamped with the end offset of
the call partition as it was when the item was read, and waits in the partition's inbox until it has come that far.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from confluent_kafka import Message

from dialwatch.daemon.context import Context
from dialwatch.daemon.forwarding import Forwarding
from dialwatch.kafka.background import Question
from dialwatch.kafka.cluster import PATIENCE_SECONDS, PartitionId, offset_of
from dialwatch.kafka.tail import Batch
from dialwatch.records.messages import Reject, decode_label
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.schema import Command
from dialwatch_core.learning.labels import Label

AT_ONCE = 1000
MOST_WAITING = 10_000
MOST_WAITING_BYTES = 4 << 20
RETRY_SECONDS = 0.5


@dataclass
class Stamp:
    """Shared by the items that were read at about the same time."""

    partitions: set[int] = field(default_factory=set)  # of the call topic, whose inboxes have those items
    ends: dict[int, int] = field(default_factory=dict)  # empty until Kafka has told them


@dataclass
class Item:
    message: Message
    content: Label | Command | Reject
    stamp: Stamp

    def after(self, partition: int) -> float:
        """The call offset that it waits for. That is infinite until it is stamped."""
        return self.stamp.ends.get(partition, math.inf)


class Inbox:
    """One partition's unanswered items from one topic. `done` is part of its ledger.

    Each of that topic's partitions has its own queue, or one's old items could wait behind another's new ones.
    """

    def __init__(self, partition: int, done: dict[int, int], ends: dict[int, int]) -> None:
        """`ends` are the topic's, as they were at the restore."""
        self.partition = partition
        self.done = done
        self.read = dict(done)
        self.waiting = 0
        self._queues: defaultdict[int, deque[Item]] = defaultdict(deque)
        self._bytes = 0
        self._ends = ends
        self._read_ahead_until = time.monotonic() + PATIENCE_SECONDS

    @property
    def is_full(self) -> bool:
        return self.waiting >= MOST_WAITING or self._bytes >= MOST_WAITING_BYTES

    @property
    def is_reading_ahead(self) -> bool:
        """Calls wait meanwhile, or a backlog of them could run past the moments that the items describe."""
        is_behind = any(self.read.get(source, 0) < end for source, end in self._ends.items())
        if not is_behind or time.monotonic() > self._read_ahead_until:
            self.stop_reading_ahead()
        return bool(self._ends)

    def stop_reading_ahead(self) -> None:
        self._ends = {}

    def add(self, batch: Batch, items: list[Item]) -> None:
        """Take those of a batch's items that it has not had."""
        source = batch.source[1]
        new = items[batch.offsets.searchsorted(self.read.get(source, 0)) :]
        self._queues[source] += new
        self.waiting += len(new)
        self._bytes += sum(len(item.message) for item in new)
        self.read[source] = max(self.read.get(source, 0), batch.stop)
        self._note_done(source)

    def take(self, is_due: Callable[[Item], bool]) -> Iterator[Item]:
        for source, queue in self._queues.items():
            while queue and is_due(queue[0]):
                item = queue.popleft()
                self.waiting -= 1
                self._bytes -= len(item.message)
                self._note_done(source)
                yield item

    def _note_done(self, source: int) -> None:
        queue = self._queues[source]
        self.done[source] = offset_of(queue[0].message) if queue else self.read[source]


class InboxReader:
    """One topic's reader, for all of a worker's partitions."""

    def __init__(self, context: Context, topic: str, forwarding: Forwarding) -> None:
        self._cluster = context.cluster
        self._topic = topic
        self._counts = context.partition_counts
        self._reader = context.tail(AT_ONCE, {"queued.min.messages": MOST_WAITING})
        self._stamper = _Stamper(context, forwarding)

    def close(self) -> None:
        self._reader.close()

    def deliver(self, inboxes: Collection[Inbox]) -> None:
        """Put what has come in each inbox. A new inbox may be behind the others, so reading then starts again."""
        sources = range(self._counts[self._topic] if inboxes else 0)
        places = {(self._topic, source): min(inbox.read.get(source, 0) for inbox in inboxes) for source in sources}
        if not any(inbox.is_full for inbox in inboxes):
            self._reader.seek(places)
            for batch in self._reader.poll():
                self._hand_out(batch, inboxes)
        else:
            for inbox in inboxes:
                inbox.stop_reading_ahead()
        self._stamper.step()

    def _hand_out(self, batch: Batch, inboxes: Collection[Inbox]) -> None:
        stamp = self._stamper.next
        items = [Item(message, self._decode(message), stamp) for message in batch.messages]
        if any(waits_for_calls(item.content) for item in items):
            stamp.partitions.update(inbox.partition for inbox in inboxes)
        for inbox in inboxes:
            inbox.add(batch, items)

    def _decode(self, message: Message) -> Label | Command | Reject:
        if self._topic != self._cluster.control:
            return decode_label(message.value(), self._cluster.settings.dialect)
        try:
            return unpack("command", message.value(), Command)
        except Damaged as error:
            return Reject(0, "malformed", str(error))


def waits_for_calls(content: Label | Command | Reject) -> bool:
    return isinstance(content, Label) or (isinstance(content, Command) and content.action == "forget")


class _Stamper:
    """Fills in one stamp at a time, and never waits for Kafka. Items that are read meanwhile get the next."""

    def __init__(self, context: Context, forwarding: Forwarding) -> None:
        self.next = Stamp()
        self._cluster = context.cluster
        self._forwarding = forwarding
        self._current: Stamp | None = None
        self._began = 0.0  # of the current one, on the monotonic clock
        self._unforwarded: dict[PartitionId, int] = {}  # the ends of the call topic since then
        self._ends = Question(
            lambda: context.cluster.ends(context.cluster.partitions_of(context.cluster.keyed_calls)), 0
        )

    def step(self) -> None:
        if self._current is None and self.next.partitions:
            self._current = self.next
            self._began = time.monotonic()
            self._unforwarded = {}
            self.next = Stamp()
        stamp = self._current
        if stamp and (not self._cluster.settings.rekey or self._is_forwarded()) and (ends := self._ends.poll()):
            stamp.ends = {number: end for (_, number), end in ends.items()}
            self._current = None

    def _is_forwarded(self) -> bool:
        """With re-keying, calls sent before the items must first have reached the internal topic."""
        self._forwarding.refresh()
        look = self._forwarding.latest
        if look is None or look.began <= self._began:
            return False
        self._unforwarded = self._unforwarded or look.ends
        return look.is_past(self._unforwarded)
