"""Reading and writing the cases topic, and copying other topics to it. `storage.cases` describes its records.

Every `serve` copies. A copy has the same key whoever makes it, so nothing is doubled. A command that only reads the
cases makes in memory the copies that are still missing, so it is right whether or not a `serve` runs.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import structlog
from confluent_kafka import Message, TopicPartition

from dialwatch.cases.copies import copy_alert, copy_block, copy_label, copy_totals
from dialwatch.cases.table import POSITION, CaseTable, Change
from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.alerts import alerts_among
from dialwatch.kafka.cluster import READ_PATIENCE_SECONDS, Cluster, PartitionId, offset_of, partition_of, sift
from dialwatch.kafka.identity import has_ids, topic_ids
from dialwatch.kafka.writing import Outgoing, Writer
from dialwatch.records.messages import decode_label
from dialwatch.storage.blocks import Block
from dialwatch.storage.cases import RECORD_TYPES, Position
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.learning.labels import Label

RECORDS_AT_ONCE = 500
MOST_AUTHOR_CHARS = 100

# Headers of a label. One that the page sent is in its case already.
AUTHOR = "author"
FROM_THE_PAGE = "from-page"

log = structlog.get_logger()


def ensure_topic(cluster: Cluster) -> None:
    """Only its partition 0 is used."""
    topics.ensure(cluster, cluster.settings.shape, only=cluster.cases)


def sources(cluster: Cluster) -> list[str]:
    """The topics that cases are read from."""
    return [cluster.cases, *_from_the_workers(cluster), cluster.topics.labels]


def _from_the_workers(cluster: Cluster) -> list[str]:
    """Only the first is sure to exist."""
    return [cluster.topics.alerts, cluster.range_alerts, cluster.totals, cluster.blocks]


def outgoing(cluster: Cluster, changes: Iterable[Change]) -> Iterator[Outgoing]:
    for key, record in changes:
        value = None if record is None else pack_without_arrays(key.partition("/")[0], record)
        yield Outgoing(cluster.cases, key, value)


def changes_among(messages: Iterable[Message]) -> Iterator[Change]:
    """A damaged record is passed over. One from a newer release raises."""
    for message in messages:
        key = (message.key() or b"").decode(errors="replace")
        kind = key.partition("/")[0]
        try:
            if kind not in RECORD_TYPES or key.count("/") < 2:
                raise Damaged("its key is not one of this topic's")
            yield key, None if message.value() is None else unpack(kind, message.value(), RECORD_TYPES[kind])
        except Damaged:
            log.warning("a damaged record is passed over", topic=message.topic(), offset=message.offset())


class Tail:
    """Follows some topics from given offsets, or from their beginnings. Use it in a `closing` block."""

    def __init__(self, cluster: Cluster, names: list[str], position: Position) -> None:
        self._cluster = cluster
        self._names = names
        self._keys = self._present_keys()
        sources = list(self._keys)
        self._ends = cluster.ends(sources)
        self.offsets: dict[PartitionId, int] = cluster.beginnings(sources)
        for source, end in self._ends.items():
            if (stored := position.offsets.get(self._keys[source], 0)) <= end:  # or Kafka has lost the topic's end
                self.offsets[source] = max(self.offsets[source], stored)
        self._consumer = cluster.consumer()
        self._consumer.assign([TopicPartition(*source, offset) for source, offset in self.offsets.items()])

    @property
    def is_caught_up(self) -> bool:
        """Whether it has read all that the topics held when it began."""
        return all(self.offsets[source] >= end for source, end in self._ends.items())

    @property
    def position(self) -> Position:
        return Position({self._keys[source]: offset for source, offset in self.offsets.items()})

    @property
    def lacks_a_topic(self) -> bool:
        return len({name for name, _ in self._keys}) < len(self._names)

    def check_topics(self) -> None:
        """Take up new topics and partitions. Raises if one that it follows has been deleted."""
        keys = self._present_keys()
        if gone := self._keys.items() - keys.items():
            (topic, _), _ = min(gone)
            raise UserError(f"topic {topic} has been made anew or changed, so it is read again")
        if new := keys.keys() - self._keys.keys():
            self.offsets |= self._cluster.beginnings(new)
            self._keys = keys
            self._consumer.assign([TopicPartition(*source, offset) for source, offset in self.offsets.items()])

    def _present_keys(self) -> dict[PartitionId, str]:
        counts = self._cluster.partition_counts()
        ids = topic_ids(self._cluster, self._names) if has_ids(self._cluster) else {}
        sources = [(name, partition) for name in self._names for partition in range(counts.get(name, 0))]
        return {(name, partition): f"{name}/{ids.get(name) or ''}/{partition}" for name, partition in sources}

    def poll(self, wait_seconds: float) -> list[Message]:
        """The wait ends with the first record."""
        consumed = self._consumer.consume(1, wait_seconds)
        messages, reached = sift(consumed + self._consumer.consume(RECORDS_AT_ONCE, 0))
        for message in messages:
            self.offsets[partition_of(message)] = offset_of(message) + 1
        for source, offset in reached.items():
            self.offsets[source] = max(self.offsets[source], offset)
        return messages

    def close(self) -> None:
        self._consumer.close()


class Copier:
    """Puts new alerts, totals, automatic blocks and verdicts in a table, which must have all of the cases topic.

    Use it in a `closing` block.
    """

    def __init__(self, cluster: Cluster, table: CaseTable) -> None:
        self._cluster = cluster
        self._table = table
        self._alerts = Tail(cluster, _from_the_workers(cluster), table.position)
        self._labels = Tail(cluster, [cluster.topics.labels], table.position)
        self._unread_labels: list[Message] = []  # they wait a turn, for the alerts that they may name
        self._labels_copied = self._labels.position

    @property
    def is_caught_up(self) -> bool:
        return self._alerts.is_caught_up and self._labels.is_caught_up and not self._unread_labels

    @property
    def lacks_a_topic(self) -> bool:
        return self._alerts.lacks_a_topic or self._labels.lacks_a_topic

    def poll(self, wait_seconds: float) -> list[Change]:
        """Returns the records that it has added to the table, the last of each key."""
        alerts = self._alerts.poll(0.01 if self._unread_labels else wait_seconds)
        changes = [change for message in alerts for change in self._copy(message)]
        if self._alerts.is_caught_up and len(alerts) < RECORDS_AT_ONCE:
            changes += [change for message in self._unread_labels for change in self._copy_label(message)]
            self._labels_copied = self._labels.position
            self._unread_labels = self._labels.poll(0)
        return list(dict(changes).items())

    def position(self) -> Change:
        return POSITION, Position(self._alerts.position.offsets | self._labels_copied.offsets)

    def check_topics(self) -> None:
        self._alerts.check_topics()
        self._labels.check_topics()

    def close(self) -> None:
        self._alerts.close()
        self._labels.close()

    def _copy(self, message: Message) -> Iterable[Change]:
        if message.topic() == self._cluster.totals:
            return self._copy_totals(message)
        return self._copy_block(message) if message.topic() == self._cluster.blocks else self._copy_alert(message)

    def _copy_totals(self, message: Message) -> list[Change]:
        if message.value() is None:
            key = self._table.key_of_part((message.key() or b"").decode(errors="replace"))
            return self._applied((key, None) if key else None)
        try:
            totals = unpack("totals", message.value(), Totals)
        except Damaged:
            log.warning("a damaged record is passed over", topic=message.topic(), offset=message.offset())
            return []
        return self._applied(copy_totals(self._table, totals, message.timestamp()[1]))

    def _copy_block(self, message: Message) -> list[Change]:
        with suppress(Damaged):  # a lift, a deletion, or what the gate warns of
            return self._applied(copy_block(self._table, unpack("block", message.value(), Block)))
        return []

    def _copy_alert(self, message: Message) -> Iterator[Change]:
        for alert in alerts_among(self._cluster, [message]):
            try:
                origin = (partition_of(message)[1], offset_of(message))
                yield from self._applied(copy_alert(self._table, alert, message.timestamp()[1], origin))
            except (ValueError, UserError):
                log.warning("a record that is no alert is passed over", topic=message.topic(), offset=message.offset())

    def _copy_label(self, message: Message) -> Iterator[Change]:
        headers = dict(message.headers() or [])
        label = decode_label(message.value(), self._cluster.settings.dialect)
        if isinstance(label, Label) and FROM_THE_PAGE not in headers:
            at_ms = message.timestamp()[1]
            name = f"{message.partition()}-{message.offset()}-{at_ms}"
            author = str(headers.get(AUTHOR) or b"another system", "utf-8", "replace")  # type: ignore[arg-type]
            yield from self._applied(copy_label(self._table, label, name, author[:MOST_AUTHOR_CHARS], at_ms))

    def _applied(self, change: Change | None) -> list[Change]:
        """As the table has taken it, which is without any erased subscriber."""
        if change is None:
            return []
        self._table.apply([change])
        return [(change[0], self._table.record(change[0]))]


def read_stored(cluster: Cluster) -> CaseTable:
    table = CaseTable()
    if cluster.cases in cluster.partition_counts():
        for messages in cluster.read((cluster.cases, 0)):
            table.apply(changes_among(messages))
    return table


def read_cases(cluster: Cluster) -> CaseTable:
    """Every case as it is now, but for the incidents that are held. Nothing is written."""
    cluster.require(read=sources(cluster))
    cluster.partitions_of(cluster.topics.alerts)
    table = read_stored(cluster)
    moved = time.monotonic()
    with closing(Copier(cluster, table)) as copier:
        while not copier.is_caught_up:
            before = copier.position()
            copier.poll(0.02)
            if copier.position() != before:
                moved = time.monotonic()
            elif time.monotonic() - moved > READ_PATIENCE_SECONDS:
                raise UserError(f"reading {cluster.topics.alerts} stalled")
    return table


def write(cluster: Cluster, changes: Iterable[Change]) -> None:
    Writer(cluster).write(outgoing(cluster, changes))
