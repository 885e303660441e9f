"""Reading topics. Every record that dialwatch reads comes through a `Tail`.

`read` runs one up to a fixed end. A `TopicTail` keeps one on whole topics for as long as a service runs.

A tail's client is only ever assigned a numbered offset. If librdkafka is given OFFSET_BEGINNING and is then moved, it
repeats its question half a second later, and goes back to the beginning. Should a client go back all the same, the tail
drops the repeats and sends it to its place. Gaps in the offsets are passed: transaction markers, aborted records and
compaction leave those.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from dialwatch.errors import UserError
from dialwatch.kafka import permissions
from dialwatch.kafka.background import Question
from dialwatch.kafka.cluster import READ_PATIENCE_SECONDS, Cluster, PartitionId, is_refusal, offset_of, partition_of
from dialwatch.kafka.topics import TopicReplaced, TopicWatch

AT_ONCE = 1000
MOST_BYTES = 2 << 20  # of one batch, unless its one record is larger
CHECK_SECONDS = 3.0  # between two looks at a TopicTail's topics

_NO_NUMBERS = np.zeros(0, np.int64)

log = logging.getLogger(__name__)  # shown by the services, and silent in commands


class Cancelled(Exception):
    """The reader was told to stop."""


class OffsetGone(UserError):
    """Retention has removed the records asked for."""


class Batch(NamedTuple):
    """All the records of one partition from offset `first` up to `stop`. There may be none."""

    source: PartitionId
    messages: list[Message]
    offsets: np.ndarray
    first: int
    stop: int
    at_end: bool  # whether the partition had no more to give


class Tail:
    """Follows some partitions, in bounded memory. Use it in a `closing` block.

    A caller that takes only a part of a batch says so with `seek`, and gets the rest again with no new fetch.
    """

    def __init__(
        self,
        cluster: Cluster,
        starts: Mapping[PartitionId, int],
        most: int = AT_ONCE,
        tuning: Mapping[str, Any] | None = None,
        strict: bool = False,
        on_repeat: Callable[[], object] = lambda: None,
    ) -> None:
        """A batch has at most `most` records, and [kafka] overrides `tuning`.

        Where retention has removed the next record, a `strict` tail raises OffsetGone. Another goes on with what is
        left.
        """
        config = {name: cluster.settings.kafka.get(name, value) for name, value in (tuning or {}).items()}
        self._consumer = cluster.consumer(**config, **{"auto.offset.reset": "error" if strict else "earliest"})
        self._most = most
        self._on_repeat = on_repeat
        self._at_once = most  # fewer, while records are large
        self._was_filled = False  # the last fetch
        self._buffers: dict[PartitionId, _Buffer] = {}
        self._assigned: set[PartitionId] = set()
        self.seek(starts)

    def close(self) -> None:
        self._consumer.close()

    @property
    def positions(self) -> dict[PartitionId, int]:
        """Where the next batch of each partition begins."""
        return {source: buffer.position for source, buffer in self._buffers.items()}

    @property
    def has_more(self) -> bool:
        """Whether the last poll may have left records that had already come."""
        return self._was_filled or any(buffer.has_news for buffer in self._buffers.values())

    def has_reached(self, ends: Mapping[PartitionId, int]) -> bool:
        return all(self._buffers[source].position >= end for source, end in ends.items())

    def end_of(self, source: PartitionId) -> int:
        """As of the last fetch, or negative before the first."""
        return self._consumer.get_watermark_offsets(TopicPartition(*source), cached=True)[1]

    def holds_more(self, source: PartitionId, offset: int) -> bool:
        """Whether records from that offset on have already been fetched."""
        buffer = self._buffers.get(source)
        return buffer is not None and len(buffer.offsets) > 0 and bool(buffer.offsets[-1] >= offset)

    def seek(self, positions: Mapping[PartitionId, int]) -> None:
        """Follow these partitions and no others, from these offsets on."""
        for source, buffer in list(self._buffers.items()):
            if buffer.first <= positions.get(source, -1) <= buffer.fetched:
                buffer.position = positions[source]
            else:
                del self._buffers[source]
                self._unassign(source)
        for source, offset in positions.items():
            if source not in self._buffers:
                self._buffers[source] = _Buffer(offset, self._most)

    def poll(self, wait_seconds: float = 0, paused: Container[PartitionId] = (), gather: bool = False) -> list[Batch]:
        """What has come. The wait ends with the first record, or if it is to `gather`, with a full batch.

        A paused partition gives nothing, and is fetched only until it has a batch in hand.
        """
        for source, buffer in self._buffers.items():
            buffer.drop_taken()
            if not buffer.is_full and source not in self._assigned:
                self._assigned.add(source)
                self._consumer.incremental_assign([TopicPartition(*source, buffer.fetched)])
            elif buffer.is_full and source in paused:
                self._unassign(source)
        active = {source: buffer for source, buffer in self._buffers.items() if source not in paused}
        if not any(buffer.is_full for buffer in active.values()):
            self._fetch(0 if any(buffer.has_news for buffer in active.values()) else wait_seconds, gather)
        return [buffer.take(source) for source, buffer in active.items() if buffer.has_news]

    def _unassign(self, source: PartitionId) -> None:
        if source in self._assigned:
            self._assigned.remove(source)
            self._consumer.incremental_unassign([TopicPartition(*source)])

    def _fetch(self, wait_seconds: float, gather: bool) -> None:
        if gather or not wait_seconds:
            consumed = self._consumer.consume(self._at_once, wait_seconds)
        elif consumed := self._consumer.consume(1, wait_seconds):
            consumed += self._consumer.consume(self._at_once, 0)
        self._was_filled = len(consumed) >= self._at_once
        messages, ends = sift(consumed)
        runs: defaultdict[PartitionId, list[Message]] = defaultdict(list, {source: [] for source in ends})
        has_one_topic = len({topic for topic, _ in self._assigned}) == 1
        for _, group in groupby(messages, Message.partition if has_one_topic else partition_of):
            run = list(group)
            runs[partition_of(run[0])] += run
        total_bytes = 0
        for source, run in runs.items():
            if source in self._assigned:
                sizes = np.fromiter(map(len, run), np.int64, len(run))
                total_bytes += int(sizes.sum())
                if not self._buffers[source].add(run, sizes, ends.get(source, -1)):
                    log.warning("the Kafka client repeated records of %s, so it is sent back to its place", source)
                    self._on_repeat()
                    self._unassign(source)
        if total_bytes:
            self._at_once = min(max(MOST_BYTES * len(messages) // total_bytes, 1), self._most)


class _Buffer:
    """The records that are held of one partition. Always, first <= position <= fetched."""

    def __init__(self, offset: int, most: int) -> None:
        self.first = offset  # where the last batch began
        self.position = offset  # where the next will
        self.fetched = offset  # how far the client has come
        self.offsets = _NO_NUMBERS
        self._messages: list[Message] = []
        self._sizes = _NO_NUMBERS
        self._bytes = 0
        self._most = most
        self._end = -1  # of the partition, when the client last came to it
        self._told_end = -1

    @property
    def is_full(self) -> bool:
        return len(self._messages) >= self._most or self._bytes >= MOST_BYTES

    @property
    def has_news(self) -> bool:
        return self.fetched > self.position or self.fetched == self._end != self._told_end

    def add(self, messages: list[Message], sizes: np.ndarray, end: int) -> bool:
        """Returns whether they are in order. Otherwise it takes only those before the first that goes back."""
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        (fallen,) = (np.diff(offsets, prepend=self.fetched - 1) <= 0).nonzero()
        if count := int(fallen[0]) if len(fallen) else len(messages):
            del messages[count:]
            self._messages = self._messages + messages if self._messages else messages
            self._sizes = np.concatenate([self._sizes, sizes[:count]])
            self._bytes = int(self._sizes.sum())
            self.offsets = np.concatenate([self.offsets, offsets[:count]])
            self.fetched = int(self.offsets[-1]) + 1
        if end >= self.fetched and not len(fallen):
            self.fetched = self._end = end
        return not len(fallen)

    def drop_taken(self) -> None:
        if self.position > self.first:
            self.first = self.position
            count = self.offsets.searchsorted(self.position)
            self._messages = self._messages[count:]
            self._sizes = self._sizes[count:]
            self._bytes = int(self._sizes.sum())
            self.offsets = self.offsets[count:]

    def take(self, source: PartitionId) -> Batch:
        count = min(len(self._messages), self._most)
        if self._bytes > MOST_BYTES:
            count = min(count, max(int(self._sizes.cumsum().searchsorted(MOST_BYTES, "right")), 1))
        stop = self.position = self.fetched if count == len(self._messages) else int(self.offsets[count])
        if stop == self._end:
            self._told_end = stop
        messages = self._messages[:count] if count < len(self._messages) else self._messages
        return Batch(source, messages, self.offsets[:count], self.first, stop, stop == self._end)


def read(
    cluster: Cluster,
    source: PartitionId,
    first: int | None = None,
    stop: int | None = None,
    cancel: threading.Event | None = None,
) -> Iterator[list[Message]]:
    """The committed records from `first` (or the beginning) up to `stop` (or the present end).

    Markers and aborted records take up offsets, so only a position tells when the end is reached.
    """
    stop = cluster.ends([source])[source] if stop is None else stop
    start = cluster.beginnings([source])[source] if first is None else first
    if start >= stop:
        return
    with closing(Tail(cluster, {source: start}, 5 * AT_ONCE, strict=first is not None)) as tail:
        for _ in while_moving(source[0], lambda: tail.positions, lambda: tail.has_reached({source: stop}), cancel):
            for batch in tail.poll(0.02, gather=True):
                if messages := batch.messages[: batch.offsets.searchsorted(stop)]:
                    yield messages


def newest(
    cluster: Cluster, topic: str, partitions: int, count: int, read_to: dict[PartitionId, int] | None = None
) -> Iterator[list[Message]]:
    """The records at the last `count` offsets of each of its first `partitions`. It goes on from `read_to`."""
    read_to = {} if read_to is None else read_to
    sources = [(topic, partition) for partition in range(partitions)]
    firsts = cluster.beginnings(sources)
    for source, end in cluster.ends(sources).items():
        done = read_to.get(source, 0)  # which is past the end of a topic that has been made anew
        yield from read(cluster, source, max(firsts[source], end - count, done if done <= end else 0), end)
        read_to[source] = end


def while_moving(
    topic: str, place: Callable[[], object], is_done: Callable[[], bool], cancel: threading.Event | None = None
) -> Iterator[None]:
    """The turns of a loop that reads up to some end. It raises if the reader's `place` stands still for long."""
    deadline = time.monotonic() + READ_PATIENCE_SECONDS
    while not is_done():
        if cancel and cancel.is_set():
            raise Cancelled
        before = place()
        yield
        if place() != before:
            deadline = time.monotonic() + READ_PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"reading {topic} stalled"))


class TopicTail:
    """Follows whole topics, of which some may not exist yet. Use it in a `closing` block.

    It starts at their beginnings, or where a `stored` bookmark says, or `back` records before their ends.
    """

    def __init__(
        self, cluster: Cluster, names: list[str], stored: Mapping[str, int] | None = None, back: int | None = None
    ) -> None:
        self._cluster = cluster
        self._names = names
        self._watch = TopicWatch(cluster, [])
        self._question = Question(self._look, CHECK_SECONDS)
        starts, self.ends = self._look()  # which stay as they were at the start
        for source, end in self.ends.items():
            offset = (stored or {}).get(self._name_of(source), 0) if back is None else end - back
            if offset <= end:  # or Kafka has lost the topic's end
                starts[source] = max(starts[source], offset)
        self._tail = Tail(cluster, starts)
        self._touched = time.monotonic()
        self._asked_at = starts  # the positions before the latest look

    def close(self) -> None:
        self._tail.close()

    @property
    def positions(self) -> dict[PartitionId, int]:
        return self._tail.positions

    @property
    def bookmark(self) -> dict[str, int]:
        """The positions, under names that a topic which is made anew does not share."""
        return {self._name_of(source): offset for source, offset in self.positions.items()}

    @property
    def is_caught_up(self) -> bool:
        """Whether it has read all that the topics held when it began."""
        return self._tail.has_reached(self.ends)

    @property
    def has_more(self) -> bool:
        return self._tail.has_more

    @property
    def silent_seconds(self) -> float:
        """Since it last moved, or `check` found it at the end. So a quiet topic is told from one out of reach."""
        return time.monotonic() - self._touched

    def poll(self, wait_seconds: float = 0) -> list[Message]:
        if batches := self._tail.poll(wait_seconds):
            self._touched = time.monotonic()
        return [message for batch in batches for message in batch.messages]

    def check(self) -> None:
        """Take up new topics and partitions, and raise if one was deleted or made anew. It never waits for Kafka."""
        if found := self._question.poll():
            beginnings, ends = found
            if shrunk := [source for source, end in ends.items() if end < self._asked_at.get(source, 0)]:
                raise TopicReplaced(f"topic {shrunk[0][0]} was made anew, or has lost its last records")
            self._asked_at = beginnings | self.positions
            self._tail.seek(self._asked_at)
            if self._tail.has_reached(ends):
                self._touched = time.monotonic()
            lacks_a_topic = len({topic for topic, _ in ends}) < len(self._names)  # which may be about to be made
            self._question.pause_seconds = CHECK_SECONDS / 3 if lacks_a_topic else CHECK_SECONDS
        self._watch.check()

    def _look(self) -> tuple[dict[PartitionId, int], dict[PartitionId, int]]:
        """The beginnings and the ends of the partitions that exist."""
        counts = self._cluster.partition_counts()
        self._watch.look(also=counts.keys() & self._names)
        sources = [(name, partition) for name in self._names for partition in range(counts.get(name, 0))]
        return self._cluster.beginnings(sources), self._cluster.ends(sources)

    def _name_of(self, source: PartitionId) -> str:
        return f"{source[0]}/{self._watch.id_of(source[0])}/{source[1]}"


def sift(messages: list[Message], is_member: bool = False) -> tuple[list[Message], dict[PartitionId, int]]:
    """The records among what a consumer gave, and the ends that it reached. It mends other errors itself.

    librdkafka looks for the coordinator of every consumer's group. Only a member of the group needs leave to find it.
    """
    if not any(map(Message.error, messages)):
        return messages, {}
    reached = {}
    for message in filter(Message.error, messages):
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            reached[partition_of(message)] = offset_of(message)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise OffsetGone(f"topic {message.topic()} no longer holds the records to be read: {error.str()}")
        elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED and not is_member:
            continue
        elif error.fatal() or is_refusal(error):
            raise KafkaException(permissions.named(error, "read", message.topic()))
    return [message for message in messages if not message.error()], reached
