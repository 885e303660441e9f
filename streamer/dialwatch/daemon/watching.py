"""One partition's watch over ranges, destinations and accounts, in the daemon.

It lives with the call partition of the same number, and so shares its outbox, its transactions and its fence. It sends
messages to every partition of the sightings topic, and takes those of its own partition.

The watch is saved with the offset of the next message: every few seconds, and in each transaction that holds any of
its output. So the messages after a save have had no visible effect, and the next owner simply takes them again.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from confluent_kafka import Message as KafkaMessage

from dialwatch.daemon.context import Context
from dialwatch.daemon.outbox import Outbox, alert_record
from dialwatch.daemon.state import State
from dialwatch.kafka.cluster import offset_of, partition_of
from dialwatch.kafka.writer import Record
from dialwatch.records import outputs
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.ranges import Suspect, WatchLedger, pack_without_arrays
from dialwatch_core.engine import Engine
from dialwatch_core.network import Link
from dialwatch_core.ranges.accounts import Account
from dialwatch_core.ranges.destinations import Destination
from dialwatch_core.ranges.messages import Message
from dialwatch_core.ranges.ranges import Range
from dialwatch_core.ranges.subjects import Subject

SAVE_SECONDS = 10.0
MOST_UNSAVED = 5000  # subjects, which bounds a transaction
IDLE_SECONDS = 10.0  # with no calls for this long, a partition no longer holds the watches' clocks back

SUBJECT_KINDS: dict[str, type[Subject]] = {"range": Range, "destination": Destination, "account": Account}


@dataclass
class SavedWatch:
    ledger: WatchLedger
    subjects: dict[str, list[Subject]]  # by kind
    is_stored: bool  # whether Kafka has the ledger as it is here


def restore_watch(context: Context, state: State, is_lost: bool) -> SavedWatch:
    """Messages that are gone cost only some evidence, so that is no reason to stop.

    If the partition's state `is_lost`, the watch starts at the topic's end, or it would raise its old alerts again.
    """
    topic = context.cluster.sightings
    source = (topic, state.partition)
    stored = state.one("watch", WatchLedger)
    ledger = replace(stored) if stored else WatchLedger(context.cluster.ends([source])[source] if is_lost else 0)
    ledger.offset = context.resume_at(source, ledger.offset, ledger.topic_id)
    ledger.topic_id = context.topic_watch.id_of(topic, ledger.topic_id)
    return SavedWatch(ledger, {kind: state.all(kind, into) for kind, into in SUBJECT_KINDS.items()}, ledger == stored)


class Watching:
    def __init__(self, context: Context, outbox: Outbox, engine: Engine, saved: SavedWatch) -> None:
        self.cluster = context.cluster
        self.metrics = context.metrics
        self.outbox = outbox
        self.link = Link(engine)
        self.watch = self.link.watch
        self.watch.clock = saved.ledger.clock
        for kind, memory in self.watch.memories.items():
            memory.restore(saved.subjects[kind])
        self.source = (self.cluster.sightings, outbox.partition)
        self.offset = saved.ledger.offset  # of the next message
        self._topic_id = saved.ledger.topic_id
        self._save_at = None if saved.is_stored else 0.0  # on the monotonic clock; None while all is saved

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
        self.metrics.sightings.inc(len(message.of_ranges) + len(message.of_accounts))
        if has_effect or message.notice:
            self._save_at = 0.0

    def prepare(self, seconds_since_a_call: float) -> None:
        """Put in the outbox all that the coming transaction must hold."""
        watch = self.watch
        records = self.outbox.records
        self.link.send_watermark(idle=seconds_since_a_call > IDLE_SECONDS)
        for target, message in self.link.outgoing.take():
            records.append(Record(self.cluster.sightings, None, pack_without_arrays("sightings", message), target))

        unsaved = sum(len(memory.changed) for memory in watch.memories.values())
        is_due = self._save_at is not None and time.monotonic() >= self._save_at
        alerts, suspects = self.link.drain()
        if is_due or alerts or suspects or unsaved > MOST_UNSAVED:
            self._save()
        for alert in alerts:
            records.append(alert_record(self.cluster, self.cluster.range_alerts, alert["range"], outputs.encode(alert)))
            self.metrics.range_alerts.labels(alert["cause"], alert["state"]).inc()
        for prefix, until_ms in suspects.items():
            value = pack("suspect", Suspect(until_ms)) if until_ms else None
            records.append(Record(self.cluster.suspects, prefix, value, 0))

    def _save(self) -> None:
        outbox = self.outbox
        for kind, memory in self.watch.memories.items():
            for name, subject in memory.changed.items():
                value = None if subject is None else pack_without_arrays(kind, subject)
                outbox.records.append(Record(self.cluster.state, f"{kind}/{name}", value, outbox.partition))
            memory.changed.clear()
            self.metrics.evicted.labels(kind).inc(memory.evicted)
            memory.evicted = 0
        outbox.keep("watch", WatchLedger(self.offset, self.watch.clock, self._topic_id))
        self._save_at = None
