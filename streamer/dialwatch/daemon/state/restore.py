"""Taking over a partition: its state, then one snapshot, then a silent replay of the calls since.

This runs in a thread of its own, so the worker keeps polling however long it takes.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial

import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.orphans import close_orphans
from dialwatch.daemon.state.snapshots import read_snapshot
from dialwatch.daemon.state.store import State, last_commit
from dialwatch.errors import UserError
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import NO_ID, offset_of
from dialwatch.kafka.intake import ErasedLines
from dialwatch.kafka.requests import ANSWER_SECONDS
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import read
from dialwatch.records.times import now_ms
from dialwatch.settings.shared import changes_since
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.ranges import WatchCheckpoint
from dialwatch.storage.schema import Command, ErasureMark, PartitionCheckpoint, RecordCounts
from dialwatch_core.attacks.attack import Attack
from dialwatch_core.calls import SECOND
from dialwatch_core.in_progress.follower import BusyLine
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.incident import Incident
from dialwatch_core.output import Snapshot
from dialwatch_core.ranges.watch import RECORDS
from dialwatch_core.windows.watermark import is_clock
from dialwatch_core.windows.windows import Windows

log = structlog.get_logger()


class Restore:
    """Making one reads the partition back. A `Partition` is then made of what it holds."""

    def __init__(self, context: WorkerContext, partition: int, cancel: threading.Event) -> None:
        self._context = context
        self._cluster = cluster = context.cluster
        self._source = source = (cluster.keyed_calls, partition)
        self._cancel = cancel
        self._lose = partial(context.lose, partition)

        # 1. Read the state, once the last worker's transaction has ended.
        committed = last_commit(cluster, source, cancel)
        self.mark = committed.mark if committed else ""  # on the commit that it was read at
        self.state = state = State(context, partition, cancel)
        self._held = held = range(cluster.beginnings([source])[source], cluster.ends([source])[source])  # by Kafka
        stored = state.one("ledger", PartitionCheckpoint)
        offset = max(held.start, committed.offset if committed else 0)
        self.checkpoint = checkpoint = stored or PartitionCheckpoint(context.fingerprint, held.start, offset)
        if committed and not stored:
            self._lose(f"the group has read to offset {committed.offset}, but {cluster.state} has no state")
        is_lost = self._was_made_anew(cluster.state) if stored else committed is not None
        incidents = state.all("incident", Incident)
        allowed = AllowList(*(state.one(kind, dict[str, int]) or {} for kind in ("allowed", "allowed_habits")))
        busy_lines = state.all("busy", BusyLine)
        self.engine = Snapshot(checkpoint.alerting, incidents, state.all("attack", Attack), allowed, busy_lines)
        self._read_watch(is_lost)

        # 2. Make sure that it still fits the settings and the topics.
        self._check_settings(incidents)
        if stored and is_lost:
            self._lose(f"topic {cluster.state} was deleted and made anew, so it has only a part of the state")
        self._check_offset()
        self._check_inboxes(is_lost)
        self._read_erasures(starts_afresh=not stored or is_lost)
        checkpoint.topic_ids = {
            topic: context.topic_watch.id_of(topic, checkpoint.topic_ids.get(topic, NO_ID))
            for topic in (cluster.keyed_calls, cluster.state, *self.inbox_ends)
        }
        checkpoint.records = continued_counts(context, checkpoint.records, checkpoint.offset)

        # 3. Load the newest sound snapshot, and replay the calls since.
        self.windows, snapshot_offset = self._load_snapshot()
        if snapshot_offset < held.start:
            self._lose(f"retention has removed the calls at offsets {snapshot_offset} to {held.start - 1}")
            checkpoint.snapshots_owed = max(checkpoint.snapshots_owed, 1)
        marks = sorted(state.all("erasure", ErasureMark), key=lambda mark: mark.offset)
        later_marks = [mark for mark in marks if mark.offset >= snapshot_offset]
        self._replay(range(max(snapshot_offset, held.start), checkpoint.offset), later_marks)

        # 4. Drop the marks that no later restore could need. In a rebuild, close the incidents that nobody holds.
        oldest_needed = min([held.start, snapshot_offset, *(manifest.offset for manifest in checkpoint.snapshots)])
        state.stale += [("erasure", f"{mark.key}/{mark.offset}") for mark in marks if mark.offset < oldest_needed]
        closes = context.rebuild and partition == 0
        self.closing_alerts = close_orphans(context, self.windows.watermark_ms, cancel) if closes else []

    def _was_made_anew(self, topic: str) -> bool:
        return self._context.topic_watch.was_replaced(topic, self.checkpoint.topic_ids.get(topic, NO_ID))

    def _read_watch(self, is_lost: bool) -> None:
        """Sightings that are gone cost only some evidence, so that is no reason to stop.

        If the partition's state `is_lost`, the watch starts at the topic's end, or it would raise its old alerts again.
        """
        source = (self._cluster.sightings, self._source[1])
        stored = self.state.one("watch", WatchCheckpoint)
        old = stored or WatchCheckpoint(self._cluster.ends([source])[source] if is_lost else 0)
        offset = self._context.resume_at(source, old.offset, old.topic_id)
        self.watch = WatchCheckpoint(offset, old.clock, self._context.topic_watch.id_of(source[0], old.topic_id))
        self.watch_is_stored = self.watch == stored
        self.watched: dict[str, list[object]] = {kind: self.state.all(kind, into) for kind, into in RECORDS.items()}

    def _check_settings(self, incidents: list[Incident]) -> None:
        """Counts that were made under other settings mean something else, so a rebuild gives them up."""
        was, now = self.checkpoint.fingerprint, self._context.fingerprint
        if was.get("source") != now["source"]:
            raise UserError(f"this group read {was.get('source')}, not {now['source']}: start a new `group`")
        if changes := changes_since(was, now):
            self._lose(f"its state was written under other settings: {'; '.join(changes)}")
            self._give_up_snapshots()
            for incident in incidents:
                incident.cells = None
        self.checkpoint.fingerprint = now

    def _check_offset(self) -> None:
        """The next call to read may be gone, to retention or because the topic was made anew."""
        topic, held, offset = self._cluster.keyed_calls, self._held, self.checkpoint.offset
        if is_new := self._was_made_anew(topic):
            self._lose(f"topic {topic} was deleted and made anew, so the stored offsets mean nothing")
        elif held.start <= offset <= held.stop:
            return
        else:
            holds = f"{topic} holds offsets {held.start} to {held.stop}"
            self._lose(f"the next call to read is at offset {offset}, but {holds}")
        if is_new or offset > held.stop:
            self._give_up_snapshots()
            self.state.discard("erasure")
            self.checkpoint.clocks = []
        self.checkpoint.offset = held.start
        self.checkpoint.records = RecordCounts()

    def _give_up_snapshots(self) -> None:
        """The windows will be counted again, from the first call that Kafka has."""
        self.checkpoint.origin = self._held.start
        self.checkpoint.snapshots = []
        self.checkpoint.snapshots_owed = 1

    def _check_inboxes(self, is_lost: bool) -> None:
        """After a loss of state, the commands are read again for those whose effect must last."""
        cluster, checkpoint = self._cluster, self.checkpoint
        if is_lost:
            checkpoint.commands.clear()
        self.inbox_offsets = {  # the checkpoint's own maps, by topic and then by its partition
            cluster.topics.labels: checkpoint.labels,
            cluster.control: checkpoint.commands,
            cluster.queries: checkpoint.queries,
            cluster.erasures: checkpoint.erasures,
        }
        self.inbox_ends = {topic: self._check_inbox(topic, done) for topic, done in self.inbox_offsets.items()}
        checkpoint.label_topic = cluster.topics.labels
        if is_lost:
            checkpoint.old_commands = dict(self.inbox_ends[cluster.control])
        elif self._was_made_anew(cluster.control):
            checkpoint.old_commands, checkpoint.inherited_commands = {}, {}
        if checkpoint.inherited_commands is None or is_lost:
            checkpoint.inherited_commands = dict(self.inbox_ends[cluster.control])

    def _check_inbox(self, topic: str, done: dict[int, int]) -> dict[int, int]:
        """Set `done` to where reading goes on in each of the topic's partitions. Returns their ends."""
        cluster = self._cluster
        ends = {number: end for (_, number), end in cluster.ends(cluster.partitions_of(topic)).items()}
        is_labels = topic == cluster.topics.labels
        is_another = is_labels and done and self.checkpoint.label_topic != topic
        # A checkpoint of the first release has no ids, so there only an offset past the end shows a new topic.
        if is_another or self._was_made_anew(topic) or any(at > ends.get(number, 0) for number, at in done.items()):
            log.warning("reading a new topic from its start", topic=topic)
            done.clear()
            if is_labels:
                self.checkpoint.early_labels = {}
        for (_, number), first in cluster.beginnings((topic, number) for number in ends).items():
            if done.get(number, first) < first and topic != cluster.queries:
                log.warning("retention has removed unread offsets", topic=topic, partition=number, offset=done[number])
            done[number] = max(done.get(number, first), first)
        return ends

    def _read_erasures(self, starts_afresh: bool) -> None:
        """A partition that starts afresh never counts the erased calls, so it has nothing to erase.

        It skips those commands, which would take later calls too, but for any that somebody may still be waiting on.
        """
        self.erased = ErasedLines()
        awaited = [self.inbox_ends[self._cluster.erasures][0]]
        for message in Table(self._cluster, self._cluster.erasures).load(self._cancel).rows.values():
            with suppress(Damaged):
                if (command := unpack("command", message.value(), Command)).action == "forget":
                    self.erased.add(command.key, message.timestamp()[1])
                if message.timestamp()[1] > now_ms() - ANSWER_SECONDS * SECOND:
                    awaited.append(offset_of(message))
        if starts_afresh:
            self.checkpoint.erasures[0] = min(awaited)

    def _load_snapshot(self) -> tuple[Windows, int]:
        """The newest sound snapshot, or empty windows; and the call offset from which to replay."""
        context, checkpoint, partition = self._context, self.checkpoint, self._source[1]
        horizon = context.cluster.settings.criteria.horizon(context.shape)
        while checkpoint.snapshots:
            manifest = checkpoint.snapshots[0]
            windows = Windows(context.shape, horizon)
            try:
                if not is_clock(manifest.clock):
                    raise Damaged("the snapshot's clock is not valid")
                windows.clock = manifest.clock.copy()
                for part, calls in enumerate(read_snapshot(context.cluster, partition, manifest, self._cancel), 1):
                    windows.add(calls, ticking=False)
                    context.metrics.restore_progress[partition] = 0.1 + 0.6 * part / manifest.pieces
                return windows, manifest.offset
            except Damaged as error:
                log.warning("falling back from a snapshot", partition=partition, because=str(error))
                context.metrics.snapshots.labels("damaged").inc()
                checkpoint.snapshots = checkpoint.snapshots[1:]
                checkpoint.snapshots_owed = max(checkpoint.snapshots_owed, 1)
        return Windows(context.shape, horizon), checkpoint.origin

    def _replay(self, offsets: range, marks: list[ErasureMark]) -> None:
        """Count calls without scoring them. Each erasure is applied again at its mark, or the replay would undo it."""
        context = self._context

        def count(first: int, stop: int) -> None:
            for messages in read(context.cluster, self._source, first, stop, self._cancel):
                clock = intake.clock_then(messages, self.checkpoint.clocks)
                decoded = intake.decode(context.decoder, messages, context.partitions > 1, clock)
                self.windows.add(self.erased.remove_from(decoded, messages)[0].calls)
                done = (offset_of(messages[-1]) - offsets.start) / len(offsets)
                context.metrics.restore_progress[self._source[1]] = 0.7 + 0.3 * done

        position = offsets.start
        for mark in marks:
            erased_at = min(mark.offset, offsets.stop)
            count(position, erased_at)
            self.windows.forget(mark.key)
            position = max(position, erased_at)
        count(position, offsets.stop)
        context.metrics.replayed.inc(len(offsets))


def continued_counts(context: WorkerContext, stored: RecordCounts | None, offset: int) -> RecordCounts:
    """The stored counts, or new ones from that offset. Counts that do not add up stay so until a rebuild."""
    if stored is None or stored.since is None or (context.rebuild and stored.unaccounted(offset)):
        return RecordCounts(since=offset)
    return stored
