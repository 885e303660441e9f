"""Merging the legs of one partition of the call topic, exactly once.

Legs that wait for the rest of their call are state, and so are merged calls that wait for the other partitions. A
checkpoint gives the calls that go on, the dead letters and that state together, and the forwarder moves its offset with
them, so that all four are in one transaction. Between checkpoints nothing leaves, and the next worker reads those
records again.
"""

from __future__ import annotations

import time
import zlib
from collections import deque
from collections.abc import Callable

import msgspec
import numpy as np

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.store import State
from dialwatch.daemon.transaction.outbox import Outbox, are_full
from dialwatch.kafka.intake import marked
from dialwatch.kafka.writer import Record
from dialwatch.records import notes
from dialwatch.records.messages import Reject
from dialwatch.records.times import now_ms
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.schema import ForwarderCheckpoint
from dialwatch_core.calls import SECOND

CHECKPOINT_SECONDS = 0.5
CHECKPOINT_RECORDS = 20_000  # sooner, in a backlog
CHECKPOINT_BYTES = 16 << 20  # likewise
CHUNK_BYTES = 500_000
NO_OFFSET = -1


class LegMerger:
    def __init__(self, context: WorkerContext, number: int, state: State, checkpoint: ForwarderCheckpoint) -> None:
        """It adds to the checkpoint's counts the outcome of every record that `add` does not reject."""
        from dialwatch.records import stream  # a worker on plain records needs no Arrow

        self.unsaved = Outbox(context.cluster, context.metrics, state.partition)
        self.settled_offset = checkpoint.offset  # the calls that were complete before it have all gone on
        self._context = context
        self._number = number
        self._checkpoint = checkpoint
        self._counts = counts = checkpoint.records
        self._chunks: dict[str, int] = {}  # by kind
        self._stream = stream.CallStream(context.cluster.settings.dialect, saved=self._load(state, "legs"))
        self._quiet_seconds = stream.QUIET_MS / SECOND
        self._read: deque[tuple[float, int]] = deque()  # offsets that are not yet settled, and when each was reached
        self._released_at = 0.0  # on the monotonic clock, like those
        merged = self._load(state, "merged")
        self._set_merged(msgspec.msgpack.decode(merged, type=list[tuple[bytes, bytes]]) if merged else [])
        self._added = 0  # records since the last checkpoint
        self._added_bytes = 0
        self._checkpoint_at = 0.0
        if "waiting" not in counts.fates:  # the counts begin here, and these legs were read before
            counts.extra += self._waiting
        counts.fates["waiting"] = self._waiting

    @property
    def is_ahead(self) -> bool:
        """Whether merged calls wait for other partitions. It must be given no records meanwhile."""
        return self._checkpoint.passed_on < len(self._merged)

    @property
    def _waiting(self) -> int:
        return len(self._stream) + max(len(self._merged) - self._checkpoint.passed_on, 0)

    def add(self, values: list[bytes | None]) -> list[Reject]:
        self._added += len(values)
        self._added_bytes += sum(map(len, filter(None, values)))
        rejects = self._stream.add(values, now_ms())
        legs = self._waiting - self._counts.fates["waiting"]
        self._counts.add("waiting", legs)
        self._counts.add("skipped", len(values) - len(rejects) - legs)  # headers, and rows that are no calls
        return rejects

    def is_due(self) -> bool:
        is_large = self._added >= CHECKPOINT_RECORDS or self._added_bytes >= CHECKPOINT_BYTES
        return is_large or are_full([self.unsaved]) or time.monotonic() >= self._checkpoint_at

    def checkpoint(self, offset: int, pace: Callable[[np.ndarray], int]) -> list[Record]:
        """All that the records before that offset have led to. `pace` says how many calls with those ends may go on."""
        now = time.monotonic()
        self._checkpoint_at = now + CHECKPOINT_SECONDS
        is_new = not self.is_ahead
        if is_new:
            held = len(self._stream)
            self._released_at = now
            self._release()
            if self._added or len(self._stream) != held:
                self._save("legs", self._stream.save())
            self._added = 0
            self._added_bytes = 0
        self._pass_on(pace(self._ends_ms[self._checkpoint.passed_on :]))
        if is_new and self.is_ahead:
            self._save("merged", msgspec.msgpack.encode(self._merged))
        elif not self.is_ahead:
            self._save("merged", None)
            self._set_merged([])
            self._checkpoint.passed_on = 0
        self._settle(now, offset)
        return self.unsaved.remove(len(self.unsaved.records))

    def _settle(self, now: float, offset: int) -> None:
        """Legs wait a few seconds for others. Until then, the group must take their records for unread."""
        if offset > (self._read[-1][1] if self._read else self.settled_offset):
            self._read.append((now, offset))
        quiet_since = self._released_at - self._quiet_seconds if len(self._stream) else now
        while self._read and self._read[0][0] <= quiet_since and not self.is_ahead:
            self.settled_offset = self._read.popleft()[1]

    def _set_merged(self, calls: list[tuple[bytes, bytes]]) -> None:
        """Only where there are other partitions to keep step with do their times matter."""
        context = self._context
        ends_ms = np.zeros(len(calls), np.int64)
        if calls and context.partition_counts[context.cluster.topics.calls] > 1:
            decoded = context.decoder.decode([call for _, call in calls], np.zeros(len(calls), np.int64))
            ends_ms[decoded.index] = decoded.calls.ends
        order = np.argsort(ends_ms, kind="stable")
        self._merged = [calls[i] for i in order.tolist()]
        self._ends_ms = ends_ms[order]

    def _pass_on(self, count: int) -> None:
        first = self._checkpoint.passed_on
        topic = self._context.cluster.keyed_calls
        self.unsaved.records += [Record(topic, key, call) for key, call in self._merged[first : first + count]]
        self._checkpoint.passed_on += count
        self._counts.add("forwarded", count)
        self._counts.fates["waiting"] = self._waiting

    def _release(self) -> None:
        cluster = self._context.cluster
        stream = self._stream
        counts = self._counts
        self._checkpoint.passed_on = 0
        self._set_merged([(key, marked(call)) for key, call in stream.release(now_ms())])
        for record, (_, reason, detail) in stream.unplaced:
            source = (cluster.topics.calls, self._number)
            self.unsaved.dead_letter("call", reason, detail, source, NO_OFFSET, record.encode())
        counts.add("rejected", len(stream.unplaced))
        counts.add("merged", stream.counts[notes.MERGED])
        counts.add("skipped", stream.counts[notes.NO_LINE])
        counts.extra += stream.second_calls
        stream.second_calls = 0
        stream.unplaced.clear()
        for note, count in stream.counts.items():
            self._context.metrics.rows.labels(note).inc(count)
        stream.counts.clear()

    def _load(self, state: State, kind: str) -> bytes | None:
        stored = state.values[kind]
        count = self._chunks[kind] = sum(name.startswith(f"{self._number}/") for name in stored)
        try:
            chunks = [unpack(kind, stored.get(f"{self._number}/{n}"), bytes) for n in range(count)]
            return zlib.decompress(b"".join(chunks)) if chunks else None
        except (Damaged, zlib.error) as error:
            self._context.lose(self._number, f"the legs that waited for their calls are lost: {error}")
            return None

    def _save(self, kind: str, content: bytes | None) -> None:
        data = zlib.compress(content, 1) if content else b""
        chunks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
        for n in range(max(len(chunks), self._chunks[kind])):
            self.unsaved.keep(kind, chunks[n] if n < len(chunks) else None, f"{self._number}/{n}")
        self._chunks[kind] = len(chunks)
