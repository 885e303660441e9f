"""Merging the legs of one partition of the call topic, exactly once.

Legs that wait for the rest of their call are state. A checkpoint gives the released calls, the dead letters and that
state together, and the forwarder moves its offset with them, so that all four are in one transaction. Between
checkpoints nothing leaves, and the next worker reads those records again.
"""

from __future__ import annotations

import time
import zlib

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.store import State
from dialwatch.daemon.transaction.outbox import Outbox, are_full
from dialwatch.kafka.intake import marked
from dialwatch.kafka.writer import Record
from dialwatch.records import notes
from dialwatch.records.messages import Reject
from dialwatch.records.times import now_ms
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.schema import RecordCounts

CHECKPOINT_SECONDS = 0.5
CHECKPOINT_RECORDS = 20_000  # sooner, in a backlog
CHECKPOINT_BYTES = 16 << 20  # likewise
CHUNK_BYTES = 500_000
NO_OFFSET = -1


class LegMerger:
    def __init__(self, context: WorkerContext, number: int, state: State, counts: RecordCounts) -> None:
        """It adds to `counts` the outcome of every record that `add` does not reject."""
        from dialwatch.records.stream import CallStream  # a worker on plain records needs no Arrow

        self._context = context
        self._number = number
        self._counts = counts
        self.unsaved = Outbox(context.cluster, context.metrics, state.partition)
        stored = state.values["legs"]
        self._chunks = sum(name.startswith(f"{number}/") for name in stored)
        saved = None
        try:
            if self._chunks:
                chunks = (unpack("legs", stored.get(f"{number}/{n}"), bytes) for n in range(self._chunks))
                saved = zlib.decompress(b"".join(chunks))
        except (Damaged, zlib.error) as error:
            context.lose(number, f"the legs that waited for their calls are lost: {error}")
        self._stream = CallStream(context.cluster.settings.dialect, saved=saved)
        self._added = 0  # records since the last checkpoint
        self._added_bytes = 0
        self._checkpoint_at = 0.0
        if "waiting" not in counts.fates:  # the counts begin here, and these legs were read before
            counts.extra += len(self._stream)
        counts.fates["waiting"] = len(self._stream)

    def add(self, values: list[bytes | None]) -> list[Reject]:
        self._added += len(values)
        self._added_bytes += sum(map(len, filter(None, values)))
        rejects = self._stream.add(values, now_ms())
        legs = len(self._stream) - self._counts.fates["waiting"]
        self._counts.add("waiting", legs)
        self._counts.add("skipped", len(values) - len(rejects) - legs)  # headers, and rows that are no calls
        return rejects

    def is_due(self) -> bool:
        is_large = self._added >= CHECKPOINT_RECORDS or self._added_bytes >= CHECKPOINT_BYTES
        return is_large or are_full([self.unsaved]) or time.monotonic() >= self._checkpoint_at

    def checkpoint(self) -> list[Record]:
        """All that the records so far have led to."""
        self._checkpoint_at = time.monotonic() + CHECKPOINT_SECONDS
        held = len(self._stream)
        self._release()
        if self._added or len(self._stream) != held:
            self._save()
        self._added = 0
        self._added_bytes = 0
        return self.unsaved.remove(len(self.unsaved.records))

    def _release(self) -> None:
        cluster = self._context.cluster
        stream = self._stream
        counts = self._counts
        for key, call in (calls := stream.release(now_ms())):
            self.unsaved.records.append(Record(cluster.keyed_calls, key, marked(call)))
        for record, (_, reason, detail) in stream.unplaced:
            source = (cluster.topics.calls, self._number)
            self.unsaved.dead_letter("call", reason, detail, source, NO_OFFSET, record.encode())
        counts.add("forwarded", len(calls))
        counts.add("rejected", len(stream.unplaced))
        counts.add("merged", stream.counts[notes.MERGED])
        counts.add("skipped", stream.counts[notes.NO_LINE])
        counts.fates["waiting"] = len(stream)
        counts.extra += stream.second_calls
        stream.second_calls = 0
        stream.unplaced.clear()
        for note, count in stream.counts.items():
            self._context.metrics.rows.labels(note).inc(count)
        stream.counts.clear()

    def _save(self) -> None:
        data = zlib.compress(self._stream.save(), 1)
        chunks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
        for n in range(max(len(chunks), self._chunks)):
            self.unsaved.keep("legs", chunks[n] if n < len(chunks) else None, f"{self._number}/{n}")
        self._chunks = len(chunks)
