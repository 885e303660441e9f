"""Reading and writing the cases topic, and copying other topics to it. `storage.cases` describes its records.

Every `serve` copies. A copy has the same key whoever makes it, so nothing is doubled. A command that only reads the
cases makes in memory the copies that are still missing, so it is right whether or not a `serve` runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import structlog
from confluent_kafka import Message

from dialwatch.cases.copies import copy_alert, copy_block, copy_label, copy_lift, copy_restoring, copy_totals
from dialwatch.cases.table import POSITION, CaseTable, Change
from dialwatch.errors import UserError
from dialwatch.kafka.alerts import alerts_among
from dialwatch.kafka.cluster import Cluster, offset_of, partition_of, text_key
from dialwatch.kafka.table import Table, by_kind, records_of
from dialwatch.kafka.tail import TopicTail, while_moving
from dialwatch.kafka.writer import Writer
from dialwatch.records.messages import decode_label
from dialwatch.storage.blocks import Block, Lift
from dialwatch.storage.cases import RECORD_TYPES, Position
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.learning.labels import Label

MOST_AUTHOR_CHARS = 100

# Headers of a label. One that the page sent is in its case already.
AUTHOR = "author"
FROM_THE_PAGE = "from-page"

log = structlog.get_logger()


def sources(cluster: Cluster) -> list[str]:
    """The topics that cases are read from."""
    return [cluster.cases, *_from_the_workers(cluster), cluster.topics.labels]


def _from_the_workers(cluster: Cluster) -> list[str]:
    """Only the first is sure to exist."""
    return [cluster.topics.alerts, cluster.range_alerts, cluster.totals, cluster.blocks]


def topic_of(cluster: Cluster, table: CaseTable) -> Table:
    """To load or follow, which fills that table."""

    def apply(changes: list[Change]) -> None:
        table.apply(
            change for change in changes if change[0].count("/") >= 2 and change[0].split("/")[0] in RECORD_TYPES
        )

    return Table(cluster, cluster.cases, decode=by_kind(RECORD_TYPES), apply=apply)


class Copier:
    """Puts new alerts, totals, automatic blocks and verdicts in a table, which must have all of the cases topic.

    Use it in a `closing` block.
    """

    def __init__(self, cluster: Cluster, table: CaseTable) -> None:
        self._cluster = cluster
        self._table = table
        self._alerts = TopicTail(cluster, _from_the_workers(cluster), table.position.offsets)
        self._labels = TopicTail(cluster, [cluster.topics.labels], table.position.offsets)
        self._unread_labels: list[Message] = []  # they wait a turn, for the alerts that they may name
        self._labels_copied = self._labels.bookmark

    @property
    def is_caught_up(self) -> bool:
        return self._alerts.is_caught_up and self._labels.is_caught_up and not self._unread_labels

    def poll(self, wait_seconds: float) -> list[Change]:
        """Returns the records that it has added to the table, the last of each key."""
        alerts = self._alerts.poll(0.01 if self._unread_labels else wait_seconds)
        changes = [change for message in alerts for change in self._copy(message)]
        if self._alerts.is_caught_up and not self._alerts.has_more:
            changes += [change for message in self._unread_labels for change in self._copy_label(message)]
            self._labels_copied = self._labels.bookmark
            self._unread_labels = self._labels.poll(0)
        return list(dict(changes).items())

    def position(self) -> Change:
        return POSITION, Position(self._alerts.bookmark | self._labels_copied)

    def check_topics(self) -> None:
        self._alerts.check()
        self._labels.check()

    def close(self) -> None:
        self._alerts.close()
        self._labels.close()

    def _copy(self, message: Message) -> Iterable[Change]:
        if message.topic() == self._cluster.totals:
            return self._copy_totals(message)
        return self._copy_block(message) if message.topic() == self._cluster.blocks else self._copy_alert(message)

    def _copy_totals(self, message: Message) -> list[Change]:
        if message.value() is None:
            key = self._table.key_of_part(text_key(message))
            return self._applied((key, None) if key else None)
        try:
            totals = unpack("totals", message.value(), Totals)
        except Damaged:
            log.warning("a damaged record is passed over", topic=message.topic(), offset=message.offset())
            return []
        return self._applied(copy_totals(self._table, totals, message.timestamp()[1]))

    def _copy_block(self, message: Message) -> list[Change]:
        kind, _, name = text_key(message).partition("/")
        value = message.value()
        with suppress(Damaged):  # the gate warns of it
            if kind == "block" and value:
                return self._applied(copy_block(self._table, unpack("block", value, Block)))
            if kind == "lift" and value:
                return self._applied(copy_lift(self._table, name, unpack("lift", value, Lift)))
            if kind == "lift":
                return self._applied(copy_restoring(self._table, name, message.timestamp()[1]))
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
        topic_of(cluster, table).load()
    return table


def read_cases(cluster: Cluster) -> CaseTable:
    """Every case as it is now, but for the incidents that are held. Nothing is written."""
    cluster.require(read=sources(cluster))
    cluster.partitions_of(cluster.topics.alerts)
    table = read_stored(cluster)
    with closing(Copier(cluster, table)) as copier:
        for _ in while_moving(cluster.topics.alerts, copier.position, lambda: copier.is_caught_up):
            copier.poll(0.02)
    return table


def write(cluster: Cluster, changes: Iterable[Change]) -> None:
    Writer(cluster).write(records_of(cluster.cases, changes))
