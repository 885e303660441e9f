"""Records that wait for the next transaction."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from operator import attrgetter

import msgspec
from confluent_kafka import Message

from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.kafka.alerts import GROUP_HEADER
from dialwatch.kafka.cluster import Cluster, PartitionId, offset_of, partition_of
from dialwatch.kafka.writer import Record
from dialwatch.records.messages import Reject
from dialwatch.storage.envelope import pack
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch.storage.schema import Heartbeat, LearnerReport, Receipt, Reply

QUOTED_BYTES = 65_536
MOST_BYTES = 16 << 20  # in all of a worker's outboxes; past it, the worker takes no input until it has committed
RECORD_BYTES = 200  # of memory, beside the value


def alert_record(cluster: Cluster, topic: str, key: str, value: bytes) -> Record:
    return Record(topic, key, value, headers={GROUP_HEADER: cluster.settings.group})


def are_full(outboxes: Iterable[Outbox]) -> bool:
    return sum(outbox.size for outbox in outboxes) >= MOST_BYTES


class Outbox:
    """One partition's output. If the partition is lost, so is this, and the next worker to have it makes it again."""

    def __init__(self, cluster: Cluster, metrics: WorkerMetrics, partition: int) -> None:
        self.cluster = cluster
        self.metrics = metrics
        self.partition = partition
        self.records: list[Record] = []  # anyone may append, but only `remove` takes out
        self._measured = 0  # records
        self._measured_bytes = 0

    @property
    def size(self) -> int:
        """In bytes."""
        if self._measured < len(self.records):
            new = self.records[self._measured :]
            self._measured += len(new)
            values = filter(None, map(attrgetter("value"), new))
            self._measured_bytes += RECORD_BYTES * len(new) + sum(map(len, values))
        return self._measured_bytes

    def remove(self, count: int) -> list[Record]:
        """Take out that many of the oldest records."""
        removed = self.records[:count]
        del self.records[:count]
        self._measured = 0
        self._measured_bytes = 0
        return removed

    def keep(self, kind: str, value: object, name: object = "", has_arrays: bool = True) -> None:
        """Write to this partition of the state topic. None deletes."""
        packed = None if value is None else (pack if has_arrays else pack_without_arrays)(kind, value)
        self.records.append(Record(self.cluster.state, f"{kind}/{name}", packed, self.partition))

    def report(self, report: LearnerReport) -> None:
        self.records.append(Record(self.cluster.learner, None, pack("report", report), 0))

    def reply(self, reply: Reply) -> None:
        self.records.append(Record(self.cluster.replies, None, pack("reply", reply), 0))

    def announce(self, kind: str, value: Heartbeat | Receipt) -> None:
        """Write to the replies topic, for whoever listens. The kind is the key."""
        self.records.append(Record(self.cluster.replies, kind, pack(kind, value), 0))

    def reject(self, kind: str, reject: Reject, message: Message) -> None:
        self.dead_letter(kind, reject.reason, reject.detail, partition_of(message), offset_of(message), message.value())

    def dead_letter(
        self, kind: str, reason: str, detail: str, source: PartitionId, offset: int, value: bytes | None
    ) -> None:
        quoted = (value or b"")[:QUOTED_BYTES]
        letter = {
            "record": kind,
            "reason": reason,
            "detail": detail.encode(errors="replace").decode(),
            "topic": source[0],
            "partition": source[1],
            "offset": offset,
            "value": quoted.decode(errors="replace"),
            "truncated": len(value or b"") > QUOTED_BYTES,
        }
        if "\ufffd" in str(letter["value"]):
            letter["value_base64"] = base64.b64encode(quoted).decode()
        origin = f"{source[0]}/{source[1]}/{offset}"
        self.records.append(Record(self.cluster.topics.dead_letters, origin, msgspec.json.encode(letter)))
        self.metrics.rejects.labels(kind, reason).inc()
