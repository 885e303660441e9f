"""Labels and commands. They are few and are not partitioned like the calls, so every partition gets them all.

A label or an erasure may concern calls that its partition has not read yet. So each is stamped with the end offset of
the call partition as it was when the item was read, and waits in the partition's inbox until it has come that far.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from confluent_kafka import Message

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.restore import Restore
from dialwatch.daemon.watermark import GroupProgress, Look
from dialwatch.kafka.cluster import PATIENCE_SECONDS, PartitionId, offset_of, partition_of
from dialwatch.kafka.requests import topic_for
from dialwatch.kafka.tail import Batch
from dialwatch.records.messages import Reject, decode_label
from dialwatch.storage.envelope import Damaged, unpack, version_of
from dialwatch.storage.schema import Command
from dialwatch_core.learning.labels import Label

AT_ONCE = 1000
MOST_WAITING = 100_000
MOST_WAITING_BYTES = 16 << 20
MOST_EARLY_BITS = 2 << 20  # in a checkpoint, for the items that were taken out of turn


@dataclass
class Stamp:
    """Shared by the items that were read together."""

    read_at: float  # on the monotonic clock
    sent: dict[PartitionId, int] = field(default_factory=dict)  # the ends of the call topics, just after
    ends: dict[int, int] = field(default_factory=dict)  # by call partition; empty until they are known


@dataclass
class Item:
    message: Message
    content: Label | Command | Reject
    stamp: Stamp

    @property
    def waits_for_calls(self) -> bool:
        content = self.content
        return isinstance(content, Label) or (isinstance(content, Command) and content.action == "forget")

    def is_before(self, topic: str, offsets: Mapping[int, int]) -> bool:
        its_topic, number = partition_of(self.message)
        return its_topic == topic and offset_of(self.message) < offsets.get(number, 0)

    def is_due(self, partition: int, position: int) -> bool:
        """For a call partition that has come to that offset."""
        return not self.waits_for_calls or position >= self.stamp.ends.get(partition, math.inf)


class Inbox:
    """One partition's unanswered items from one topic. `done` is part of its checkpoint.

    Each of that topic's partitions has its own queue, or one's old items could wait behind another's new ones.
    """

    def __init__(self, topic: str, restored: Restore) -> None:
        self.topic = topic
        self.done = restored.inbox_offsets[topic]
        self.read = dict(self.done)
        self.waiting = 0
        self._queues: defaultdict[int, deque[Item]] = defaultdict(deque)
        self._early: defaultdict[int, int] = defaultdict(int)  # from `done` on, a bit for each taken out of turn
        stored = restored.checkpoint.early_labels if topic == restored.checkpoint.label_topic else {}
        for source, (first, bits) in stored.items():
            self._early[source] = int.from_bytes(bits, "little") >> (self.done[source] - first)
        self._bytes = 0
        self._ends = restored.inbox_ends[topic]  # as they were at the restore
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
        if early := self._early[source]:
            new = [item for item in new if not early >> (offset_of(item.message) - self.done[source]) & 1]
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

    def take_early(self, take: Callable[[Item], bool]) -> None:
        """Offer each item, in the order in which they were sent. Those that `take` has dealt with leave."""
        for source, queue in self._queues.items():
            left: deque[Item] = deque()
            for item in queue:
                place = offset_of(item.message) - self.done[source]
                if place < MOST_EARLY_BITS // len(self._queues) and take(item):
                    self._early[source] |= 1 << place
                    self.waiting -= 1
                    self._bytes -= len(item.message)
                else:
                    left.append(item)
            self._queues[source] = left
            self._note_done(source)

    def early_bits(self) -> dict[int, tuple[int, bytes]]:
        """For the checkpoint."""
        early = {
            source: bits.to_bytes(bits.bit_length() // 8 + 1, "little") for source, bits in self._early.items() if bits
        }
        return {source: (self.done[source], bits) for source, bits in early.items()}

    def _note_done(self, source: int) -> None:
        queue = self._queues[source]
        done = offset_of(queue[0].message) if queue else self.read[source]
        self._early[source] >>= done - self.done.get(source, 0)
        self.done[source] = done


class InboxReader:
    """Fills the inboxes of all of a worker's partitions. Use it in a `closing` block."""

    def __init__(self, context: WorkerContext, progress: GroupProgress) -> None:
        self._cluster = context.cluster
        self._counts = context.partition_counts
        self._progress = progress
        self._tail = context.tail(AT_ONCE, {"queued.min.messages": 10 * AT_ONCE})
        self._blank: deque[Stamp] = deque()

    def close(self) -> None:
        self._tail.close()

    def deliver(self, inboxes: Iterable[Inbox]) -> None:
        """Put what has come in each inbox. A new inbox may be behind the others, so reading then starts again."""
        by_topic = defaultdict(list)
        for inbox in inboxes:
            by_topic[inbox.topic].append(inbox)
        positions = {
            (topic, number): min(inbox.read.get(number, 0) for inbox in alike)
            for topic, alike in by_topic.items()
            for number in range(self._counts[topic])
        }
        full = {topic for topic, alike in by_topic.items() if any(inbox.is_full for inbox in alike)}
        for inbox in (inbox for topic in full for inbox in by_topic[topic]):
            inbox.stop_reading_ahead()
        self._tail.seek(positions)
        for batch in self._tail.poll(paused=[source for source in positions if source[0] in full]):
            stamp = Stamp(time.monotonic())
            items = [Item(message, self._decode(message), stamp) for message in batch.messages]
            if any(item.waits_for_calls for item in items):
                self._blank.append(stamp)
            for inbox in by_topic[batch.source[0]]:
                inbox.add(batch, items)
        if self._blank and (look := self._progress.look()):
            self._fill_stamps(look)

    def _fill_stamps(self, look: Look) -> None:
        """With `rekey`, the calls that were sent before the items must first have reached the internal topic."""
        cluster = self._cluster
        for stamp in self._blank:
            if not stamp.sent and stamp.read_at < look.began:
                stamp.sent = look.ends
        ends = {number: end for (topic, number), end in look.ends.items() if topic == cluster.keyed_calls}
        while self._blank and (sent := self._blank[0].sent):
            if cluster.settings.rekey and not look.has_committed(cluster.topics.calls, sent):
                break
            self._blank.popleft().ends = ends

    def _decode(self, message: Message) -> Label | Command | Reject:
        if message.topic() == self._cluster.topics.labels:
            return decode_label(message.value(), self._cluster.settings.dialect)
        try:
            command = unpack("command", message.value(), Command)
        except Damaged as error:
            return Reject(0, "malformed", str(error))
        own_topic = topic_for(self._cluster, command.action)
        if message.topic() == own_topic or (message.topic() == self._cluster.control and _is_inherited(message)):
            return command
        return Reject(0, "malformed", f"{command.action} is obeyed only on topic {own_topic}")


def _is_inherited(message: Message) -> bool:
    """Before format 3, every command went through the control topic."""
    return (version_of(message.value()) or 0) < 3
