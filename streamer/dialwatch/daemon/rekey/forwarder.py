"""A partition of calls that are not ready to be scored. They are passed on, keyed by subscriber.

On the way it turns Avro and Protobuf into JSON, and has a switch's legs merged into calls. So the workers that score,
and their restores, need neither the registry nor the legs. In a backlog it keeps step with the others: see
`watermark`.
"""

from __future__ import annotations

import math
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import structlog
from confluent_kafka import Message

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.rekey.legs import LegMerger
from dialwatch.daemon.state.restore import continued_counts
from dialwatch.daemon.state.store import State, last_commit
from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.daemon.watermark import GroupProgress, is_behind
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import Commit, PartitionId, offset_of
from dialwatch.kafka.registry import SchemaPending
from dialwatch.kafka.tail import Batch
from dialwatch.kafka.writer import Record
from dialwatch.records.faults import Fault
from dialwatch.records.messages import Reject
from dialwatch.storage.schema import ForwarderCheckpoint
from dialwatch_core.calls import MINUTE

RESUME_SECONDS = 5  # if no record comes this soon after a pause, there was none to read
STUCK_SECONDS = 300.0  # after which a partition that does not move holds no other back
AHEAD_SECONDS = 2.0  # after which a partition that is ahead of the others looks again at what it holds

log = structlog.get_logger()


class _Unwrapped(NamedTuple):
    messages: list[Message]
    values: list[bytes | None]  # their JSON
    rejected: list[tuple[Message, Reject]]
    awaited: Message | None = None  # the first whose schema is not here. It and the later ones are left out.


class Forwarder:
    """Its checkpoint's offset trails `position` while the merger has work that is not yet saved."""

    def __init__(self, context: WorkerContext, number: int, progress: GroupProgress, cancel: threading.Event) -> None:
        cluster = context.cluster
        self.context = context
        self._source = (cluster.topics.calls, number)
        self._progress = progress
        horizon_minutes = cluster.settings.criteria.horizon(context.shape)
        self._lead_ms = max(horizon_minutes, context.shape.window_minutes // 4) * MINUTE // 8
        # The call topic may have more partitions than the state topic.
        self.outbox = Outbox(cluster, context.metrics, number % context.partitions)
        committed = last_commit(cluster, self._source, cancel)
        state = State(context, self.outbox.partition, cancel)
        self._checkpoint = _restore_checkpoint(context, state, self._source, committed)
        self._written: ForwarderCheckpoint | None = None
        self.mark = committed.mark if committed else ""  # on the commit that it was read at
        self.counts = self._checkpoint.records
        self.position = self._checkpoint.offset
        self.awaited: Message | None = None  # the record at `position`, if it waits for its schema
        self._merger = LegMerger(context, number, state, self._checkpoint) if cluster.settings.format else None
        if self._merger and committed:
            self._merger.settled_offset = min(committed.offset, self.position)
        self._frontier_ms = committed.frontier_ms if committed else 0
        self._ahead_until = 0.0  # on the monotonic clock
        self._is_reading_at = 0.0
        self._trouble: str | None = None

    def expect_records(self) -> None:
        """Legs may have waited long only because nobody was reading, so none is released until reading has resumed."""
        self._is_reading_at = time.monotonic() + RESUME_SECONDS

    def is_waiting(self) -> bool:
        return self.awaited is not None or (self._merger.is_ahead if self._merger else self._is_ahead())

    def take(self, batch: Batch) -> None:
        messages = batch.messages
        self._is_reading_at = 0.0
        unwrapped = self._unwrap(messages)
        rejected = unwrapped.rejected
        stop = offset_of(messages[-1]) + 1 if unwrapped.awaited is None else offset_of(unwrapped.awaited)
        if self._merger:
            rejected += [(unwrapped.messages[reject.index], reject) for reject in self._merger.add(unwrapped.values)]
        elif unwrapped.messages:
            stop = self._pass_on(unwrapped, stop)
        self._dead_letter([(message, reject) for message, reject in rejected if offset_of(message) < stop])
        if unwrapped.awaited is not None and offset_of(unwrapped.awaited) == stop:
            self.awaited = unwrapped.awaited
        self.position = stop

    def reach(self, offset: int, at_end: bool) -> None:
        self.position = offset

    def step(self) -> None:
        """Called at each turn: see whether what it waits for has come, and release merged calls."""
        schemas = self.context.schemas
        if schemas and self.awaited is not None:
            with suppress(SchemaPending):
                with suppress(Fault):
                    schemas.as_json(self.awaited.value())
                self.awaited = None
            if schemas.trouble and schemas.trouble != self._trouble:
                log.warning("waiting for the schema registry", partition=self._source[1], cause=schemas.trouble)
            self._trouble = schemas.trouble
            self.expect_records()
        if not (merger := self._merger):
            return
        if merger.is_ahead:
            self.expect_records()
        if (not self._is_ahead()) if merger.is_ahead else (time.monotonic() >= self._is_reading_at and merger.is_due()):
            self.outbox.records += merger.checkpoint(self.position, self._pace)
            self._save()

    def prepare(self) -> None:
        if not self._merger:
            self._save()

    def to_commit(self) -> Commit:
        return Commit(self._merger.settled_offset if self._merger else self.position, self._frontier_ms)

    def _save(self) -> None:
        self._checkpoint.offset = self.position
        if self._checkpoint != self._written:
            self.outbox.keep("forwarder", self._checkpoint, self._source[1])
            self._written = replace(self._checkpoint, records=replace(self.counts, fates=dict(self.counts.fates)))

    def _is_ahead(self) -> bool:
        return time.monotonic() < self._ahead_until and self._frontier_ms > self._limit_ms()

    def _limit_ms(self) -> float:
        """The event time up to which a backlog may be forwarded."""
        topic = self._source[0]
        if self.context.partition_counts[topic] == 1:
            return math.inf
        look = self._progress.look()
        return look.watermark_ms(topic, STUCK_SECONDS) + self._lead_ms if look else 0

    def _unwrap(self, messages: list[Message]) -> _Unwrapped:
        schemas = self.context.schemas
        if not schemas:
            return _Unwrapped(messages, list(map(Message.value, messages)), [])
        unwrapped = _Unwrapped([], [], [])
        for message in messages:
            try:
                unwrapped.values.append(schemas.as_json(message.value()))
                unwrapped.messages.append(message)
            except Fault as fault:
                unwrapped.rejected.append((message, Reject(0, fault.reason, fault.detail)))
            except SchemaPending:
                return unwrapped._replace(awaited=message)
        return unwrapped

    def _pass_on(self, unwrapped: _Unwrapped, stop: int) -> int:
        """Returns `stop`, or the offset of the first call that must wait for the other partitions."""
        messages = unwrapped.messages
        timestamps = intake.timestamps_of(messages)
        decoded = self.context.decoder.decode(unwrapped.values, intake.received_ms(timestamps))
        unwrapped.rejected.extend((messages[reject.index], reject) for reject in decoded.rejects)
        count = self._pace(decoded.calls.ends)
        records = self.outbox.records
        before = len(records)
        topic = self.context.cluster.keyed_calls
        kept_timestamps = np.maximum(timestamps, 0).tolist()
        for subscriber, i in zip(decoded.calls[:count].subscribers(), decoded.index[:count].tolist(), strict=True):
            records.append(Record(topic, subscriber, unwrapped.values[i], timestamp=kept_timestamps[i]))
        self.counts.add("forwarded", len(records) - before)
        taken = len(messages) if count == len(decoded.calls) else int(decoded.index[count])
        self.counts.add("skipped", decoded.skipped(taken))
        return stop if count == len(decoded.calls) else offset_of(messages[decoded.index[count]])

    def _pace(self, ends_ms: np.ndarray) -> int:
        """How many of these calls may go on now. Those wait that are all past the limit, unless any is live."""
        if not len(ends_ms):
            return 0
        earliest_left_ms = np.minimum.accumulate(ends_ms[::-1])[::-1]
        limit_ms = self._limit_ms() if is_behind(int(ends_ms.max())) else math.inf
        if (count := int(earliest_left_ms.searchsorted(limit_ms, "right"))) < len(ends_ms):
            self._frontier_ms = int(earliest_left_ms[count])
            self._ahead_until = time.monotonic() + AHEAD_SECONDS
            return count
        self._frontier_ms = max(int(np.median(ends_ms[-9:])), 0)  # so that no stray time sets it
        self._ahead_until = 0.0
        return len(ends_ms)

    def _dead_letter(self, rejected: list[tuple[Message, Reject]]) -> None:
        outbox = self._merger.unsaved if self._merger else self.outbox
        for message, reject in sorted(rejected, key=lambda pair: offset_of(pair[0])):
            outbox.reject("call", reject, message)
            self.counts.add("rejected", 1)


def _restore_checkpoint(
    context: WorkerContext, state: State, source: PartitionId, committed: Commit | None
) -> ForwarderCheckpoint:
    """The first release kept none, and went by the committed offset. No state rests on this topic's offsets."""
    topic, number = source
    watch = context.topic_watch
    checkpoint = state.named("forwarder", number, ForwarderCheckpoint)
    first = context.cluster.beginnings([source])[source]
    if checkpoint is None:
        checkpoint = ForwarderCheckpoint(committed.offset if committed else first)
    if checkpoint.offset < first and not watch.was_replaced(topic, checkpoint.topic_id):
        context.lose(
            number, f"retention has removed unread calls at offsets {checkpoint.offset} to {first - 1} of {topic}"
        )
    offset = context.resume_at(source, checkpoint.offset, checkpoint.topic_id)
    is_same_place = offset == checkpoint.offset and not watch.was_replaced(topic, checkpoint.topic_id)
    records = continued_counts(context, checkpoint.records if is_same_place else None, offset)
    return ForwarderCheckpoint(offset, watch.id_of(topic, checkpoint.topic_id), records, checkpoint.passed_on)
