"""One call partition: it drives the engine through its calls, and checkpoints how far it has come."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable

import numpy as np

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.keys import KeyCheck
from dialwatch.daemon.metrics import TOO_OLD_REASON
from dialwatch.daemon.partition.commands import Commands
from dialwatch.daemon.partition.feed import HeartbeatSender, Ticker
from dialwatch.daemon.partition.inbox import Inbox
from dialwatch.daemon.partition.labels import Labels
from dialwatch.daemon.partition.output import PartitionOutput, score_records
from dialwatch.daemon.partition.ranges import RangeWatcher
from dialwatch.daemon.state.restore import Restore
from dialwatch.daemon.state.snapshots import Snapshotter
from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.daemon.watermark import Pacer
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import Commit, offset_of
from dialwatch.kafka.tail import Batch
from dialwatch.records.messages import Decoded, Reject
from dialwatch.records.times import format_time
from dialwatch.settings.costs import CostCheck
from dialwatch.storage.envelope import pack
from dialwatch.storage.schema import LearnerReport
from dialwatch_core.calls import SECOND
from dialwatch_core.engine import Engine
from dialwatch_core.model.model import Model
from dialwatch_core.windows.counting import OUTCOMES, TOO_OLD

RECORD_OUTCOMES = (*OUTCOMES, "event")  # by the engine's number for the outcome
SLICE_SECONDS = 0.15  # of a batch full of raids, before its alerts are committed and other work has a turn
FEWEST_LOOKS = 30  # in a slice
MOST_CLOCKS = 120  # one a minute at most, which is far more than the usual time between snapshots


class Partition:
    def __init__(self, context: WorkerContext, number: int, restored: Restore, model: Model) -> None:
        self.context = context
        self.number = number
        self.checkpoint = restored.checkpoint
        self.counts = restored.checkpoint.records
        self.outbox = Outbox(context.cluster, context.metrics, number)
        self.outbox.records += restored.closing_alerts
        self.engine = Engine(
            model,
            context.cluster.settings.criteria,
            lambda sample: self.output.report_sample(sample),
            restored.windows,
            number,
            context.partitions,
        )
        self.engine.restore(restored.engine)
        for incident in restored.engine.incidents if context.rebuild else ():
            self.outbox.keep("incident", incident, incident.id)
        for kind, name in restored.state.stale:
            self.outbox.keep(kind, None, name)
        self.snapshotter = Snapshotter(restored.windows, self.checkpoint, self.outbox)
        self.ranges = RangeWatcher(context, self.outbox, self.engine, restored)
        self.pacer = Pacer(context.shape, number)
        self.output: PartitionOutput = PartitionOutput(self.engine, self.outbox, self.pacer)
        self.inboxes = [Inbox(topic, restored) for topic in restored.inbox_offsets]
        self.labels = Labels(self.inboxes[0], restored, self.output, self.ranges.link)
        self._commands = Commands(restored, self.output, self.ranges.link, self.snapshotter)
        self._erased = restored.erased
        self.ticker = Ticker(self.checkpoint.feed)
        self.heartbeat_sender = HeartbeatSender(self.engine, self.outbox, self.checkpoint)
        self._costs = CostCheck(context.cluster.settings)
        self._keys = KeyCheck(context, self.checkpoint)
        self.last_call = time.time()
        self._is_at_end = False
        self._written = b""

    @property
    def position(self) -> int:
        return self.checkpoint.offset

    def to_commit(self) -> Commit:
        return Commit(self.checkpoint.offset, max(self.engine.windows.watermark_ms, 0))

    @property
    def has_urgent_output(self) -> bool:
        """Whether an alert, or a crossing that may block a line, waits for the next commit."""
        return self.output.is_urgent or self.engine.has_urgent_output or bool(self.ranges.watch.range_alerts)

    def is_waiting(self) -> bool:
        """For a model, or for the labels and commands that were there when it was restored."""
        return self.pacer.is_waiting() or any(inbox.is_reading_ahead for inbox in self.inboxes)

    def reach(self, offset: int, at_end: bool) -> None:
        self.checkpoint.offset = offset
        self._is_at_end = at_end
        if at_end:
            self.ticker.reached_the_end()

    def tick(self, deadline: float) -> None:
        """Let the calls in progress go on. Those that are left at the deadline, on the monotonic clock, stay due."""
        if clock_ms := self.ticker.trusted_ms(int(time.time() * SECOND)):
            self.engine.tick(clock_ms, _pause_at(deadline))

    def take(self, batch: Batch) -> None:
        """Decode a batch of calls and feed the engine. Its alerts are collected by `prepare`.

        If it stops early, for a model, at a gap in time or when its slice is used up, `position` shows how far it came.
        """
        context = self.context
        messages = batch.messages
        clock_ms = intake.clock_ms()
        decoded = intake.decode(context.decoder, messages, context.partitions > 1, clock_ms)
        self._keys.see(decoded)
        decoded, erased = self._erased.remove_from(decoded, messages)
        self._costs.see(decoded.calls, self.engine.tariff)
        now_ms = int(time.time() * SECOND)
        count = self.labels.calls_before_a_gap(decoded.calls.ends) if self.labels.inbox.waiting else len(decoded.calls)
        deadline = time.monotonic() + SLICE_SECONDS
        scored = self.engine.feed(decoded.calls[:count], self._after_sweep, now_ms, _pause_at(deadline))
        if len(scored) < len(decoded.calls):
            messages = messages[: decoded.index[len(scored)]]
            decoded = intake.decode(context.decoder, messages, context.partitions > 1, clock_ms)
            decoded, erased = self._erased.remove_from(decoded, messages)
        for reject in (*decoded.rejects, *_too_old_among(decoded, scored)):
            self.outbox.reject("call", reject, messages[reject.index])
        self.counts.add("rejected", len(decoded.rejects))
        self.counts.add("erased", erased)
        self.counts.add("skipped", decoded.skipped(len(messages)) - erased)
        context.metrics.calls.labels("erased").inc(erased)
        for outcome, count in zip(RECORD_OUTCOMES, np.bincount(scored["outcome"]).tolist(), strict=False):
            self.counts.add(outcome, count)
        context.metrics.count_scored(scored)
        if topic := context.cluster.topics.scores:
            offsets = batch.offsets[decoded.index]
            self.outbox.records += score_records(topic, self.number, decoded.calls, scored, offsets)
        self.checkpoint.offset = offset_of(messages[-1]) + 1
        self._keep_clock(clock_ms, decoded.rejects)
        self.ticker.heard(now_ms, messages[-1].timestamp()[1])
        self.heartbeat_sender.heard(decoded.calls.ends)
        self.last_call = time.time()
        self._is_at_end = False

    def answer(self) -> None:
        """Deal with the labels and commands whose time has come."""
        self.labels.answer()
        for inbox in self.inboxes[1:]:
            self._commands.obey(inbox)

    def prepare(self) -> None:
        """Put in the outbox all that the coming transaction must hold."""
        outbox = self.outbox
        self.ranges.prepare(time.time() - self.last_call if self._is_at_end else 0)
        self.output.drain()
        if lines := self._keys.take_news():
            outbox.report(LearnerReport(lines=(self.number, lines)))
        self.output.is_urgent = False
        self.heartbeat_sender.beat(sum(inbox.waiting for inbox in self.inboxes))
        self.checkpoint.early_labels = self.labels.inbox.early_bits()
        if (checkpoint := pack("ledger", self.checkpoint)) != self._written:
            outbox.keep("ledger", self.checkpoint)
            self._written = checkpoint

    def _keep_clock(self, clock_ms: int, rejects: list[Reject]) -> None:
        """By the time of a restore, a call that was in the future may be so no longer."""
        checkpoint = self.checkpoint
        replayed_from = min((manifest.offset for manifest in checkpoint.snapshots), default=0)
        clocks = [reading for reading in checkpoint.clocks if reading[0] > replayed_from]
        if any(reject.reason == "in_the_future" for reject in rejects):
            clocks = [*(reading for reading in clocks if reading[1] < clock_ms), (checkpoint.offset, clock_ms)]
        checkpoint.clocks = clocks[-MOST_CLOCKS:]

    def _after_sweep(self) -> bool:
        """Returns whether the engine must stop and wait for a model."""
        self.labels.after_sweep()
        return self.pacer.must_stop(self.engine.windows.watermark_ms)


def _pause_at(deadline: float) -> Callable[[], bool]:
    """For the engine to ask after each look at a line. An ordinary batch is taken whole, however slow the machine."""
    looks = itertools.count(1)
    return lambda: next(looks) >= FEWEST_LOOKS and time.monotonic() >= deadline


def _too_old_among(decoded: Decoded, scored: np.ndarray) -> list[Reject]:
    """For the dead-letter topic, from where they can be sent again."""
    rows = np.flatnonzero(scored["outcome"] == TOO_OLD)
    why = "which is further back than the window and label_horizon reach"
    return [
        Reject(index, TOO_OLD_REASON, f"the call ends at {format_time(end_ms)}, {why}")
        for index, end_ms in zip(decoded.index[rows].tolist(), decoded.calls[rows].ends.tolist(), strict=True)
    ]
