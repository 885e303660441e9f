"""Snapshots of a partition's windows: its retained calls, written a part at a time while calls keep coming.

The parts are taken at different moments, so together they hold every call before the manifest's offset and
some after it. That is enough. A call counts once however often it is added, so replaying the topic from that
offset gives exact windows, with no pause and no copy. Three sets of keys take turns, so that two complete
snapshots stand while a third is written.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator

import structlog

from dialwatch.daemon.transaction.outbox import Outbox, are_full
from dialwatch.kafka.background import Question
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.tail import OffsetGone, read
from dialwatch.kafka.writer import Record
from dialwatch.settings import spans
from dialwatch.storage.calls import pack_calls, unpack_calls
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.schema import Manifest, PartitionCheckpoint, SnapshotPiece
from dialwatch_core.calls import Calls
from dialwatch_core.windows.windows import Windows

GENERATIONS = 3
PART_CALLS = 20_000
PIECE_BYTES = 800_000
LEAST_CALLS_BETWEEN = 500_000  # a backlog brings on a snapshot before its interval is up

log = structlog.get_logger()


def read_snapshot(cluster: Cluster, partition: int, manifest: Manifest, cancel: threading.Event) -> Iterator[Calls]:
    """Raises Damaged, possibly after some calls, unless every piece is there and sound."""
    expected = 0
    part = []
    prefix = f"{manifest.generation}/".encode()
    try:
        for messages in read(cluster, (cluster.snapshots, partition), manifest.begins, cancel=cancel):
            for message in messages:
                if message.value() and (message.key() or b"").startswith(prefix):
                    piece = unpack("snapshot", message.value(), SnapshotPiece)
                    if (piece.snapshot, piece.index) == (manifest.id, expected):
                        part.append(piece.data)
                        expected += 1
                        if piece.ends_part:
                            yield unpack_calls(b"".join(part))
                            part.clear()
                        if expected == manifest.pieces:
                            return
    except OffsetGone:
        pass
    raise Damaged(f"the snapshot lacks piece {expected + 1} of {manifest.pieces}")


class Snapshotter:
    def __init__(self, windows: Windows, checkpoint: PartitionCheckpoint, outbox: Outbox) -> None:
        self.windows = windows
        self.checkpoint = checkpoint
        self.outbox = outbox
        settings = outbox.cluster.settings
        self._interval = spans.seconds(settings.snapshot_interval)
        self._pieces_at_once = max(1, round(10 * spans.seconds(settings.commit_interval)))
        self._finished = time.monotonic()
        target = (outbox.cluster.snapshots, outbox.partition)
        self._topic_end = Question(lambda: outbox.cluster.ends([target])[target], 0)  # where the next snapshot begins
        self._writing: Manifest | None = None
        self._slot: int | None = 0
        self._pieces: deque[tuple[bytes, bool]] = deque()

    def renew(self) -> None:
        """Overwrite every generation, since each may hold an erased subscriber."""
        self._writing = None
        self.checkpoint.snapshots_owed = GENERATIONS

    @property
    def turn(self) -> tuple[bool, float]:
        """A sort key for taking turns: first the snapshot under way, then the one that has waited longest."""
        return self._writing is None, self._finished

    def step(self) -> bool:
        """Add a little to the coming transaction, if a snapshot is due: one huge one would stall the alerts."""
        if self._writing is None and self._due():
            self._begin()
        busy = self._writing is not None
        for _ in range(self._pieces_at_once):
            if self._writing is not None and not are_full([self.outbox]):
                self._write(self._writing)
        return busy

    def _due(self) -> bool:
        checkpoint = self.checkpoint
        behind = checkpoint.offset - (checkpoint.snapshots[0].offset if checkpoint.snapshots else checkpoint.origin)
        late = behind > 0 and time.monotonic() - self._finished >= self._interval
        backlog = behind >= max(LEAST_CALLS_BETWEEN, self.windows.calls_held)
        return bool(checkpoint.snapshots_owed or (self._interval and (late or backlog)))

    def _begin(self) -> None:
        """Unless Kafka has yet to answer. Then it is tried again at the next step."""
        checkpoint = self.checkpoint
        if (begins := self._topic_end.poll()) is None:
            return
        generation = (checkpoint.snapshots[0].generation + 1) % GENERATIONS if checkpoint.snapshots else 0
        self._writing = Manifest(secrets.randbits(63), generation, checkpoint.offset, self.windows.clock.copy(), begins)
        self._slot = 0
        self._pieces = deque()
        log.info("snapshot begun", partition=self.outbox.partition, offset=checkpoint.offset)

    def _write(self, manifest: Manifest) -> None:
        """Write one piece, taking the next part from the windows if the last is used up."""
        checkpoint = self.checkpoint
        if not self._pieces and self._slot is not None:
            calls, self._slot = self.windows.export(self._slot, PART_CALLS)
            data = pack_calls(calls)
            cuts = range(0, len(data), PIECE_BYTES)
            self._pieces.extend((data[at : at + PIECE_BYTES], at == cuts[-1]) for at in cuts)
        data, ends_part = self._pieces.popleft()
        self._put(
            manifest, manifest.pieces, pack("snapshot", SnapshotPiece(manifest.id, manifest.pieces, ends_part, data))
        )
        manifest.pieces += 1
        checkpoint.extents[manifest.generation] = max(checkpoint.extents.get(manifest.generation, 0), manifest.pieces)
        if not self._pieces and self._slot is None:
            self._finish(manifest)

    def _finish(self, manifest: Manifest) -> None:
        """Delete what is left of a larger snapshot under the same keys, and enter this one in the checkpoint."""
        checkpoint = self.checkpoint
        for index in range(manifest.pieces, checkpoint.extents[manifest.generation]):
            self._put(manifest, index, None)
        checkpoint.extents[manifest.generation] = manifest.pieces
        checkpoint.snapshots = [manifest, *checkpoint.snapshots[:1]]
        checkpoint.snapshots_owed = max(0, checkpoint.snapshots_owed - 1)
        self._writing = None
        self._finished = time.monotonic()
        self.outbox.metrics.snapshots.labels("written").inc()

    def _put(self, manifest: Manifest, index: int, value: bytes | None) -> None:
        outbox = self.outbox
        outbox.records.append(
            Record(outbox.cluster.snapshots, f"{manifest.generation}/{index}", value, outbox.partition)
        )
