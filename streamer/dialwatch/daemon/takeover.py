"""Getting ready the partitions that the group has given this worker, in the background and a few at a time.

Most need a restore. But when the group's coordinator is away for long, a worker is told that it has lost its
partitions, and soon gets the same ones back. So it keeps a lost partition for a while. If the last commit on it is
still the one that this worker knows, nobody else has touched it, and it goes on from memory.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaException

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.learner.learner import LearnerThread
from dialwatch.daemon.learner.state import RestoredLearner, restore_learner
from dialwatch.daemon.rekey.forwarder import Forwarder
from dialwatch.daemon.state.restore import Restore
from dialwatch.daemon.state.store import last_commit
from dialwatch.daemon.transaction.commit import Task
from dialwatch.daemon.watermark import GroupProgress
from dialwatch.errors import UserError
from dialwatch.kafka import background, topics
from dialwatch.kafka.cluster import READ_PATIENCE_SECONDS, PartitionId, Unreachable, is_refusal
from dialwatch.kafka.tail import Cancelled, OffsetGone
from dialwatch_core.model.model import Model

AT_ONCE = 2
RETRY_SECONDS = 1.0
KEEP_SECONDS = 120.0

log = structlog.get_logger()


class Kept(NamedTuple):
    """A partition that was lost, with all that it had not committed."""

    task: Task
    learner_thread: LearnerThread | None
    mark: str  # of its last commit
    since: float  # on the monotonic clock


class Fresh(NamedTuple):
    """A call partition that has been read from Kafka."""

    restored: Restore
    learner: RestoredLearner | None

    @property
    def mark(self) -> str:
        return self.restored.mark


Ready = Kept | Fresh | Forwarder


@dataclass
class _Takeover:
    cancel: threading.Event = field(default_factory=threading.Event)
    outcome: Future[Ready | None] | None = None  # None until it has its turn


class Takeovers:
    def __init__(self, context: WorkerContext, first: Model, progress: GroupProgress) -> None:
        self._context = context
        self._first = first
        self._progress = progress
        self._pending: dict[PartitionId, _Takeover] = {}
        self._running: list[Future[Ready | None]] = []  # those that were cancelled too
        self._kept: dict[PartitionId, Kept] = {}

    def __bool__(self) -> bool:
        return bool(self._pending)

    def close(self) -> None:
        for source in [*self._pending, *self._kept]:
            self.cancel(source)
            self._discard(source)
        for outcome in self._running:
            background.wait(outcome, READ_PATIENCE_SECONDS)

    def begin(self, sources: Collection[PartitionId]) -> None:
        """What was kept and is not among them has gone to another worker."""
        self._pending |= {source: _Takeover() for source in sources}
        for source in [source for source in self._kept if sources and source not in self._pending]:
            self._discard(source)

    def cancel(self, source: PartitionId) -> None:
        if takeover := self._pending.pop(source, None):
            takeover.cancel.set()

    def keep(self, source: PartitionId, task: Task, learner_thread: LearnerThread | None, mark: str) -> None:
        self._kept[source] = Kept(task, learner_thread, mark, time.monotonic())

    def take_ready(self) -> Iterator[tuple[PartitionId, Ready]]:
        """Also starts those whose turn has come. It raises what has stopped a restore."""
        for source, kept in list(self._kept.items()):
            if source not in self._pending and time.monotonic() - kept.since > KEEP_SECONDS:
                self._discard(source)
        self._running = [outcome for outcome in self._running if not outcome.done()]
        for source, takeover in list(self._pending.items()):
            if takeover.outcome is None and len(self._running) < AT_ONCE:
                job = partial(self._persist, source, self._kept.get(source), takeover.cancel)
                takeover.outcome = background.start("restore", job)
                self._running.append(takeover.outcome)
            elif takeover.outcome and takeover.outcome.done():
                if ready := takeover.outcome.result():
                    del self._pending[source]
                    self._kept.pop(source, None)
                    yield source, ready
                else:  # what was kept is out of date, and is let go before the restore takes its room
                    self._discard(source)
                    takeover.outcome = None

    def _discard(self, source: PartitionId) -> None:
        if (kept := self._kept.pop(source, None)) and kept.learner_thread:
            kept.learner_thread.close()

    def _persist(self, source: PartitionId, kept: Kept | None, cancel: threading.Event) -> Ready | None:
        """A broker's trouble costs only the restore that met it, and the other partitions go on."""
        while not cancel.is_set():
            try:
                return self._resume(source, kept, cancel) if kept else self._restore(source, cancel)
            except (KafkaException, OffsetGone, Unreachable) as error:
                if isinstance(error, KafkaException) and is_refusal(error.args[0]):
                    raise
                log.warning("a restore will be tried again", topic=source[0], partition=source[1], cause=str(error))
                time.sleep(RETRY_SECONDS)
        raise Cancelled

    def _resume(self, source: PartitionId, kept: Kept, cancel: threading.Event) -> Kept | None:
        commit = last_commit(self._context.cluster, source, cancel)
        if (commit.mark if commit else "") != kept.mark:
            return None
        log.info("partition resumed from memory", topic=source[0], partition=source[1])
        return kept

    def _restore(self, source: PartitionId, cancel: threading.Event) -> Fresh | Forwarder:
        context = self._context
        number = source[1]
        if source[0] != context.cluster.keyed_calls:
            return Forwarder(context, number, self._progress, cancel)
        if number >= context.partitions:
            raise UserError(topics.partitions_changed(context.cluster, context.partitions, number + 1))
        context.metrics.restore_progress[number] = 0.0
        log.info("restore begun", partition=number)
        began = time.monotonic()
        restored = Restore(context, number, cancel)
        learner = restore_learner(context, restored.state, self._first) if number == 0 else None
        seconds = round(time.monotonic() - began, 3)
        log.info("partition restored", partition=number, offset=restored.checkpoint.offset, seconds=seconds)
        return Fresh(restored, learner)
