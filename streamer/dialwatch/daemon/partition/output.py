"""Turning what a partition's engine gives into records: alerts, totals, state, scores and word for the learner."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Literal

import msgspec
import numpy as np

from dialwatch.daemon.transaction.outbox import Outbox, alert_record
from dialwatch.daemon.watermark import Pacer
from dialwatch.kafka.writer import Record
from dialwatch.records import outputs
from dialwatch.storage.blocks import Release
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch.storage.schema import Command, LearnerReport
from dialwatch_core.calls import Calls
from dialwatch_core.engine import Engine
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.counting import COUNTED
from dialwatch_core.windows.windows import subscriber_key

MOST_SAMPLE_ROWS = 860_000 // (4 * ALL_CELLS + 8)  # a sample must fit one message
CROSSINGS_AT_ONCE = 100
_BASES = np.array(["novelty", "codebook"], object)  # by whether the model has a codebook


class PartitionOutput:
    def __init__(self, engine: Engine, outbox: Outbox, pacer: Pacer) -> None:
        self.engine = engine
        self.outbox = outbox
        self.is_urgent = False  # the outbox has an alert that no transaction has taken
        self._pacer = pacer

    def drain(self) -> None:
        """Put the engine's output in the outbox."""
        cluster = self.outbox.cluster
        outbox = self.outbox
        output = self.engine.drain()
        for alert in output.alerts:
            outbox.records.append(
                alert_record(cluster, cluster.topics.alerts, alert["subscriber"], outputs.encode(alert))
            )
        for first in range(0, len(output.crossings), CROSSINGS_AT_ONCE):
            outbox.report(LearnerReport(crossings=output.crossings[first : first + CROSSINGS_AT_ONCE]))
        for kind, value, name in output.changes():
            outbox.keep(kind, value, name, has_arrays=kind == "incident")
        outbox.records += [
            Record(cluster.totals, one.id, pack_without_arrays("totals", one), 0) for one in output.totals
        ]
        outbox.records += [Record(cluster.totals, name, None, 0) for name in output.erased]
        outbox.metrics.count_output(output)
        self.is_urgent |= bool(output.alerts or output.crossings)

    def release(self, subscriber: str, cause: Literal["verdict", "allowed"], at_ms: int | None = None) -> None:
        """Have the automatic block of a line or an account lifted."""
        self.drain()  # the crossings go first
        self.outbox.report(LearnerReport(releases=[Release(subscriber_key(subscriber), cause, at_ms)]))

    def report_sample(self, sample: Sample, command: Command | None = None) -> None:
        fitting = replace(sample, keys=sample.keys[:MOST_SAMPLE_ROWS], cells=sample.cells[:MOST_SAMPLE_ROWS])
        self.outbox.report(LearnerReport(sample=fitting, command=command))
        self._pacer.sent(sample)


class _Score(msgspec.Struct, gc=False):
    subscriber: str
    at: str
    counts: tuple[tuple[int, int], tuple[int, int]]
    score: float
    basis: str
    model: int
    partition: int
    offset: int


def score_records(
    topic: str, partition: int, calls: Calls, scored: np.ndarray, offsets: np.ndarray
) -> Iterator[Record]:
    """One for every counted call, so they are made a column at a time. `scored` and `offsets` have a row for each."""
    counted = np.flatnonzero(scored["outcome"] == COUNTED)
    subscribers = calls[counted].subscribers()
    idle_idle, idle_busy, busy_idle, busy_busy = scored["counts"][counted].T.tolist()
    from_idle = zip(idle_idle, idle_busy, strict=True)
    from_busy = zip(busy_idle, busy_busy, strict=True)
    scores = map(
        _Score,
        subscribers,
        format_times(scored["at_ms"][counted]),
        zip(from_idle, from_busy, strict=True),
        scored["score"][counted].tolist(),
        _BASES[scored["codebook"][counted].astype(int)].tolist(),
        scored["model"][counted].tolist(),
        repeat(partition),
        offsets[counted].tolist(),
    )
    return map(Record, repeat(topic), subscribers, map(msgspec.json.Encoder().encode, scores))


def format_times(times_ms: np.ndarray) -> list[str]:
    """Each time as `records.times.format_time` writes it."""
    distinct, places = np.unique(times_ms, return_inverse=True)
    texts = np.datetime_as_string(distinct.astype("datetime64[ms]")).tolist()
    in_utc = np.array([text.removesuffix(".000") + "Z" for text in texts], object)
    return in_utc[places].tolist()
