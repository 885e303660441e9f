"""Taking over a partition: its state, then one snapshot, then a silent replay of the calls since.

This runs in a thread of its own, so the worker keeps polling however long it takes.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.orphans import close_orphans
from dialwatch.daemon.state.snapshots import read_snapshot
from dialwatch.daemon.state.store import SUBJECT_KINDS, State, last_commit
from dialwatch.errors import UserError
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import NO_ID, Cluster, Commit, PartitionId, offset_of
from dialwatch.kafka.intake import ErasedLines
from dialwatch.kafka.requests import ANSWER_SECONDS
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import read
from dialwatch.kafka.writer import Record
from dialwatch.records.times import now_ms
from dialwatch.settings.shared import changes_since
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.ranges import WatchCheckpoint
from dialwatch.storage.schema import Command, ErasureMark, PartitionCheckpoint, RecordCounts
from dialwatch_core.attacks.attack import Attack
from dialwatch_core.calls import SECOND
from dialwatch_core.in_progress.table import BusyLine
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.incident import Incident
from dialwatch_core.output import Snapshot
from dialwatch_core.ranges.subjects import Subject
from dialwatch_core.windows.watermark import is_clock
from dialwatch_core.windows.windows import Windows

log = structlog.get_logger()


@dataclass
class SavedWatch:
    checkpoint: WatchCheckpoint
    subjects: dict[str, list[Subject]]  # by kind
    is_stored: bool  # whether Kafka has the checkpoint as it is here


@dataclass
class Restored:
    mark: str  # on the commit that it was read at, if any
    state: State
    checkpoint: PartitionCheckpoint
    windows: Windows
    engine: Snapshot
    watch: SavedWatch
    erased: ErasedLines
    inbox_ends: dict[str, dict[int, int]]  # by topic, and then by its partition
    closing_alerts: list[Record]  # on incidents whose state was lost


def restore(context: WorkerContext, partition: int, cancel: threading.Event) -> Restored:
    cluster = context.cluster
    source = (cluster.keyed_calls, partition)

    # 1. Read the state, once the last worker's transaction has ended.
    committed = last_commit(cluster, source, cancel)
    state = State(context, partition, cancel)
    held = range(cluster.beginnings([source])[source], cluster.ends([source])[source])  # the offsets that Kafka has
    stored = state.one("ledger", PartitionCheckpoint)
    checkpoint = stored or _new_checkpoint(context, partition, held, committed)
    incidents = state.all("incident", Incident)
    is_lost = _was_made_anew(context, checkpoint, cluster.state) if stored else committed is not None
    watch = _restore_watch(context, state, is_lost)

    # 2. Make sure that it still fits the settings and the topics.
    _check_settings(context, partition, checkpoint, incidents, held)
    if stored and is_lost:
        context.lose(partition, f"topic {cluster.state} was deleted and made anew, so it has only a part of the state")
    _check_offset(context, state, checkpoint, held)
    _check_label_topic(context, checkpoint)
    inbox_ends = _check_inboxes(context, checkpoint, is_lost)
    erased = _read_erasures(cluster, checkpoint, inbox_ends[cluster.erasures][0], not stored or is_lost, cancel)
    checkpoint.topic_ids = {
        topic: context.topic_watch.id_of(topic, checkpoint.topic_ids.get(topic, NO_ID))
        for topic in (cluster.keyed_calls, cluster.state, *inbox_ends)
    }
    checkpoint.records = continued_counts(context, checkpoint.records, checkpoint.offset)

    # 3. Load the newest sound snapshot.
    windows, snapshot_offset = _load_snapshot(context, partition, checkpoint, cancel)
    if snapshot_offset < held.start:
        context.lose(partition, f"retention has removed the calls at offsets {snapshot_offset} to {held.start - 1}")
        checkpoint.snapshots_owed = max(checkpoint.snapshots_owed, 1)

    # 4. Replay the calls since the snapshot, and the erasures among them.
    erasures = sorted(state.all("erasure", ErasureMark), key=lambda erasure: erasure.offset)
    later_erasures = [erasure for erasure in erasures if erasure.offset >= snapshot_offset]
    _replay(
        context,
        source,
        windows,
        erased,
        later_erasures,
        range(max(snapshot_offset, held.start), checkpoint.offset),
        cancel,
    )

    # 5. Drop the erasures that no later restore could need.
    oldest_needed = min([held.start, snapshot_offset, *(manifest.offset for manifest in checkpoint.snapshots)])
    for erasure in erasures:
        if erasure.offset < oldest_needed:
            state.stale.append(("erasure", f"{erasure.key}/{erasure.offset}"))

    # 6. In a rebuild, close the incidents that nobody holds any more.
    closing_alerts = close_orphans(context, windows.watermark_ms, cancel) if context.rebuild and partition == 0 else []
    allowed = AllowList(*(state.one(kind, dict[str, int]) or {} for kind in ("allowed", "allowed_habits")))
    return Restored(
        mark=committed.mark if committed else "",
        state=state,
        checkpoint=checkpoint,
        windows=windows,
        engine=Snapshot(
            checkpoint.alerting, incidents, state.all("attack", Attack), allowed, state.all("busy", BusyLine)
        ),
        watch=watch,
        erased=erased,
        inbox_ends=inbox_ends,
        closing_alerts=closing_alerts,
    )


def _restore_watch(context: WorkerContext, state: State, is_lost: bool) -> SavedWatch:
    """Messages that are gone cost only some evidence, so that is no reason to stop.

    If the partition's state `is_lost`, the watch starts at the topic's end, or it would raise its old alerts again.
    """
    topic = context.cluster.sightings
    source = (topic, state.partition)
    stored = state.one("watch", WatchCheckpoint)
    checkpoint = (
        replace(stored) if stored else WatchCheckpoint(context.cluster.ends([source])[source] if is_lost else 0)
    )
    checkpoint.offset = context.resume_at(source, checkpoint.offset, checkpoint.topic_id)
    checkpoint.topic_id = context.topic_watch.id_of(topic, checkpoint.topic_id)
    return SavedWatch(
        checkpoint, {kind: state.all(kind, into) for kind, into in SUBJECT_KINDS.items()}, checkpoint == stored
    )


def continued_counts(context: WorkerContext, stored: RecordCounts | None, offset: int) -> RecordCounts:
    """The stored counts, or new ones from that offset. Counts that do not add up stay so until a rebuild."""
    if stored is None or stored.since is None or (context.rebuild and stored.unaccounted(offset)):
        return RecordCounts(since=offset)
    return stored


def _new_checkpoint(
    context: WorkerContext, partition: int, held: range, committed: Commit | None
) -> PartitionCheckpoint:
    offset = committed.offset if committed else 0
    if committed:
        context.lose(partition, f"the group has read to offset {offset}, but {context.cluster.state} has no state")
    return PartitionCheckpoint(context.fingerprint, origin=held.start, offset=max(held.start, offset))


def _was_made_anew(context: WorkerContext, checkpoint: PartitionCheckpoint, topic: str) -> bool:
    return context.topic_watch.was_replaced(topic, checkpoint.topic_ids.get(topic, NO_ID))


def _check_settings(
    context: WorkerContext, partition: int, checkpoint: PartitionCheckpoint, incidents: list[Incident], held: range
) -> None:
    """Counts that were made under other settings mean something else, so a rebuild gives them up."""
    source = checkpoint.fingerprint.get("source")
    if source != context.fingerprint["source"]:
        raise UserError(f"this group read {source}, not {context.fingerprint['source']}: start a new `group`")
    if changes := changes_since(checkpoint.fingerprint, context.fingerprint):
        context.lose(partition, f"its state was written under other settings: {'; '.join(changes)}")
        _give_up_snapshots(checkpoint, held)
        for incident in incidents:
            incident.cells = None
    checkpoint.fingerprint = context.fingerprint


def _check_offset(context: WorkerContext, state: State, checkpoint: PartitionCheckpoint, held: range) -> None:
    """The next call to read may be gone, to retention or because the topic was made anew."""
    topic = context.cluster.keyed_calls
    is_new = _was_made_anew(context, checkpoint, topic)
    if is_new:
        context.lose(state.partition, f"topic {topic} was deleted and made anew, so the stored offsets mean nothing")
    elif held.start <= checkpoint.offset <= held.stop:
        return
    else:
        holds = f"{topic} holds offsets {held.start} to {held.stop}"
        context.lose(state.partition, f"the next call to read is at offset {checkpoint.offset}, but {holds}")
    if is_new or checkpoint.offset > held.stop:
        _give_up_snapshots(checkpoint, held)
        state.discard("erasure")
    checkpoint.offset = held.start
    checkpoint.records = RecordCounts()


def _give_up_snapshots(checkpoint: PartitionCheckpoint, held: range) -> None:
    """The windows will be counted again, from the first call that Kafka has."""
    checkpoint.origin = held.start
    checkpoint.snapshots = []
    checkpoint.snapshots_owed = 1


def _check_label_topic(context: WorkerContext, checkpoint: PartitionCheckpoint) -> None:
    """Offsets that were reached in another topic would skip this one's first records."""
    topic = context.cluster.topics.labels
    if checkpoint.labels and checkpoint.label_topic != topic:
        log.warning("reading a new topic from its start", topic=topic)
        checkpoint.labels.clear()
    checkpoint.label_topic = topic


def inbox_offsets(cluster: Cluster, checkpoint: PartitionCheckpoint) -> dict[str, dict[int, int]]:
    """By each topic that every partition reads, the checkpoint's own map of how far it has come there."""
    return {
        cluster.topics.labels: checkpoint.labels,
        cluster.control: checkpoint.commands,
        cluster.queries: checkpoint.queries,
        cluster.erasures: checkpoint.erasures,
    }


def _check_inboxes(context: WorkerContext, checkpoint: PartitionCheckpoint, is_lost: bool) -> dict[str, dict[int, int]]:
    """Returns their ends. After a loss of state, the commands are read again for those whose effect must last."""
    cluster = context.cluster
    if is_lost:
        checkpoint.commands.clear()
    offsets = inbox_offsets(cluster, checkpoint)
    labels_done = dict(checkpoint.labels)
    ends = {topic: _check_inbox(context, checkpoint, topic, done) for topic, done in offsets.items()}
    is_new = _was_made_anew(context, checkpoint, cluster.topics.labels)
    for number, bits in list(checkpoint.early_labels.items()):
        moved = checkpoint.labels.get(number, -1) - labels_done.get(number, 0)  # past what retention has removed
        is_void = is_new or number not in labels_done or moved < 0
        checkpoint.early_labels[number] = b"" if is_void else bits_as_bytes(int.from_bytes(bits, "little") >> moved)
    if is_lost:
        checkpoint.old_commands = dict(ends[cluster.control])
    elif _was_made_anew(context, checkpoint, cluster.control):
        checkpoint.old_commands = {}
        checkpoint.inherited_commands = {}
    if checkpoint.inherited_commands is None or is_lost:
        checkpoint.inherited_commands = dict(ends[cluster.control])
    return ends


def bits_as_bytes(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


def _read_erasures(
    cluster: Cluster, checkpoint: PartitionCheckpoint, end: int, starts_afresh: bool, cancel: threading.Event
) -> ErasedLines:
    """A partition that starts afresh never counts the erased calls, so it has nothing to erase.

    It skips those commands, which would take later calls too, but for any that somebody may still be waiting on.
    """
    erased = ErasedLines()
    awaited = [end]
    for message in Table(cluster, cluster.erasures).load(cancel).rows.values():
        with suppress(Damaged):
            if (command := unpack("command", message.value(), Command)).action == "forget":
                erased.add(command.key, message.timestamp()[1])
            if message.timestamp()[1] > now_ms() - ANSWER_SECONDS * SECOND:
                awaited.append(offset_of(message))
    if starts_afresh:
        checkpoint.erasures[0] = min(awaited)
    return erased


def _check_inbox(
    context: WorkerContext, checkpoint: PartitionCheckpoint, topic: str, done: dict[int, int]
) -> dict[int, int]:
    """Set `done` to where reading goes on in each of the topic's partitions. Returns their ends."""
    cluster = context.cluster
    ends = {number: end for (_, number), end in cluster.ends(cluster.partitions_of(topic)).items()}
    # A checkpoint of the first release has no ids, so there only an offset past the end shows a new topic.
    if _was_made_anew(context, checkpoint, topic) or any(
        offset > ends.get(number, 0) for number, offset in done.items()
    ):
        log.warning("reading a new topic from its start", topic=topic)
        done.clear()
    for (_, number), first in cluster.beginnings((topic, number) for number in ends).items():
        if done.get(number, first) < first:
            log.warning("retention has removed unread offsets", topic=topic, partition=number, offset=done[number])
        done[number] = max(done.get(number, first), first)
    return ends


def _load_snapshot(
    context: WorkerContext, partition: int, checkpoint: PartitionCheckpoint, cancel: threading.Event
) -> tuple[Windows, int]:
    """The newest sound snapshot, or empty windows; and the call offset from which to replay."""
    horizon = context.cluster.settings.policy.horizon(context.shape)
    progress = context.metrics.restore_progress
    while checkpoint.snapshots:
        manifest = checkpoint.snapshots[0]
        windows = Windows(context.shape, horizon)
        try:
            if not is_clock(manifest.clock):
                raise Damaged("the snapshot's clock is not valid")
            windows.clock = manifest.clock.copy()
            for part, calls in enumerate(read_snapshot(context.cluster, partition, manifest, cancel), 1):
                windows.add(calls, ticking=False)
                progress[partition] = 0.1 + 0.6 * part / manifest.pieces
            return windows, manifest.offset
        except Damaged as error:
            log.warning("falling back from a snapshot", partition=partition, because=str(error))
            context.metrics.snapshots.labels("damaged").inc()
            checkpoint.snapshots = checkpoint.snapshots[1:]
            checkpoint.snapshots_owed = max(checkpoint.snapshots_owed, 1)
    return Windows(context.shape, horizon), checkpoint.origin


def _replay(
    context: WorkerContext,
    source: PartitionId,
    windows: Windows,
    erased: ErasedLines,
    erasures: list[ErasureMark],
    offsets: range,
    cancel: threading.Event,
) -> None:
    """Count calls without scoring them. Each erasure is applied again at its offset, or the replay would undo it."""

    def count(first: int, stop: int) -> None:
        for messages in read(context.cluster, source, first, stop, cancel):
            decoded = intake.decode(context.decoder, messages, context.partitions > 1)
            windows.add(erased.remove_from(decoded, messages)[0].calls)
            done = (offset_of(messages[-1]) - offsets.start) / len(offsets)
            context.metrics.restore_progress[source[1]] = 0.7 + 0.3 * done

    position = offsets.start
    for erasure in erasures:
        erased_at = min(erasure.offset, offsets.stop)
        count(position, erased_at)
        windows.forget(erasure.key)
        position = max(position, erased_at)
    count(position, offsets.stop)
    context.metrics.replayed.inc(len(offsets))
