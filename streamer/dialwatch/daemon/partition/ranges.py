"""One partition's watch over ranges, destinations and accounts, in the daemon.

It lives with the call partition of the same number, and so shares its outbox, its transactions and its fence. It sends
messages to every partition of the sightings topic, and takes those of its own partition.

The watch is saved with the offset of the next message: every few seconds, and in each transaction that holds any of
its output. So the messages after a save have had no visible effect, and the next worker simply takes them again.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from confluent_kafka import Message as KafkaMessage

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.restore import Restore
from dialwatch.daemon.transaction.outbox import Outbox, alert_record, are_full
from dialwatch.kafka.cluster import PartitionId, offset_of, partition_of
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import Batch
from dialwatch.kafka.writer import Record
from dialwatch.records import outputs
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.ranges import Suspect, WatchCheckpoint, pack_without_arrays
from dialwatch_core.engine import Engine
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.network import Link
from dialwatch_core.ranges.messages import Message

SAVE_SECONDS = 10.0
MOST_UNSAVED = 500  # records, most of them pages of 18 KB, which bounds a transaction
IDLE_SECONDS = 10.0  # with no calls for this long, a partition no longer holds the watches' clocks back

AT_ONCE = 50
SLICE_SECONDS = 0.1  # of watching, before calls get their turn again. It is long, so that they cannot run away.


class RangeWatcher:
    def __init__(self, context: WorkerContext, outbox: Outbox, engine: Engine, restored: Restore) -> None:
        self.cluster = context.cluster
        self.metrics = context.metrics
        self.outbox = outbox
        self.link = Link(engine)
        self.watch = self.link.watch
        self.watch.restore(restored.watch.clock, restored.watched)
        self.source = (self.cluster.sightings, outbox.partition)
        self.offset = restored.watch.offset  # of the next message
        self.served_at = 0.0  # on the monotonic clock
        self._topic_id = restored.watch.topic_id
        is_saved = restored.watch_is_stored and not self.watch.unsaved
        self._save_at = None if is_saved else 0.0  # on the monotonic clock; None while all is saved

    def take_batch(self, batch: Batch, deadline: float) -> None:
        """What is left at the deadline, on the monotonic clock, the tail gives again."""
        for record in batch.messages:
            if (now := time.monotonic()) >= deadline:
                return
            self.served_at = now
            self.take(record)
        self.offset = batch.stop

    def take(self, record: KafkaMessage) -> None:
        self.offset = offset_of(record) + 1
        if self._save_at is None:
            self._save_at = time.monotonic() + SAVE_SECONDS
        try:
            message = unpack("sightings", record.value(), Message)
        except Damaged as error:
            source = partition_of(record)
            self.outbox.dead_letter("sighting", "malformed", str(error), source, offset_of(record), record.value())
            self._save_at = 0.0
            return
        has_effect = self.link.receive(message)
        self.metrics.sightings.inc(message.count)
        if has_effect or message.notice:
            self._save_at = 0.0

    def prepare(self, seconds_since_a_call: float) -> None:
        """Put in the outbox all that the coming transaction must hold."""
        watch = self.watch
        records = self.outbox.records
        self.link.send_watermark(idle=seconds_since_a_call > IDLE_SECONDS)
        for target, message in self.link.outgoing.take():
            records.append(Record(self.cluster.sightings, None, pack_without_arrays("sightings", message), target))

        is_due = self._save_at is not None and time.monotonic() >= self._save_at
        alerts, suspects = self.link.drain()
        if is_due or alerts or suspects or watch.unsaved > MOST_UNSAVED:
            self._save()
        for alert in alerts:
            records.append(alert_record(self.cluster, self.cluster.range_alerts, alert["range"], outputs.encode(alert)))
            self.metrics.range_alerts.labels(alert["cause"], alert["state"]).inc()
        for prefix, until_ms in suspects.items():
            value = pack("suspect", Suspect(until_ms)) if until_ms else None
            records.append(Record(self.cluster.suspects, prefix, value, 0))

    def _save(self) -> None:
        outbox = self.outbox
        for kind, name, record in self.watch.changes():
            value = None if record is None else pack_without_arrays(kind, record)
            outbox.records.append(Record(self.cluster.state, f"{kind}/{name}", value, outbox.partition))
        for totals in self.link.drain_totals():
            outbox.records.append(Record(self.cluster.totals, totals.id, pack_without_arrays("totals", totals), 0))
        for counters in (self.watch.retail, self.watch.wholesale):
            for kind, cells in counters.evicted.items():
                self.metrics.evicted.labels(kind).inc(cells)
            counters.evicted.clear()
        outbox.keep("watch", WatchCheckpoint(self.offset, self.watch.clock, self._topic_id))
        self._save_at = None


class SightingReader:
    """A worker's one reader of the sightings, for its partitions' watches, and of the suspect ranges."""

    def __init__(self, context: WorkerContext) -> None:
        """The suspects are in place before the first call is scored."""
        cluster = context.cluster
        self.table = Table(cluster, cluster.suspects, decode=_until_ms).follow()  # by prefix
        self.table.catch_up()
        self._suspects = Suspects.of(self.table.rows)
        self._served: dict[PartitionId, RangeWatcher] = {}
        self._tail = context.tail(AT_ONCE)

    def close(self) -> None:
        self._tail.close()
        self.table.close()

    @property
    def suspects(self) -> Suspects:
        return self._suspects

    def deliver(self, watchers: Iterable[RangeWatcher]) -> None:
        if self.table.poll():
            self._suspects = Suspects.of(self.table.rows)
        self._served = {watcher.source: watcher for watcher in watchers}
        deadline = math.inf
        while time.monotonic() < deadline and (batches := self._poll()):
            deadline = min(deadline, time.monotonic() + SLICE_SECONDS)
            for batch in sorted(batches, key=lambda batch: self._served[batch.source].served_at):
                self._served[batch.source].take_batch(batch, deadline)
            if are_full(watcher.outbox for watcher in self._served.values()):
                break

    def _poll(self) -> list[Batch]:
        self._tail.seek({source: watcher.offset for source, watcher in self._served.items()})
        return self._tail.poll()

    def lags(self) -> dict[int, int]:
        """By partition, the messages that are not yet taken."""
        served = self._served.items()
        return {source[1]: max(self._tail.end_of(source) - watcher.offset, 0) for source, watcher in served}


def _until_ms(prefix: str, message: KafkaMessage) -> int:
    return unpack("suspect", message.value(), Suspect).until_ms
