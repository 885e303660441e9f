"""One member of the group. Each turn of its loop:

1. hears from the group, takes a batch of calls and gives it to each partition's task, which scores or forwards it;
2. starts on partitions whose restore has ended;
3. follows the models and the suspect ranges, hands out sightings, labels and commands, and gives the learner work;
4. when the interval is up or an alert waits, commits every task's outbox and offset at once: see `transaction`.

While the outboxes are full, or hold an aborted transaction, it takes nothing more.

The consumer that is in the group fetches nothing. Calls come through a tail of their own, which no rebalance pauses
or moves. A revoked partition is dropped once the open transaction has ended, with whatever it had not committed.
The next worker starts from the last commit and makes that output again.
"""

from __future__ import annotations

import ctypes
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from typing import Any

import structlog
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.learner.learner import LearnerThread
from dialwatch.daemon.metrics import Gauges
from dialwatch.daemon.partition.inbox import InboxReader
from dialwatch.daemon.partition.partition import SLICE_SECONDS, Partition
from dialwatch.daemon.partition.ranges import SightingReader
from dialwatch.daemon.probes import WorkerHealth
from dialwatch.daemon.rates import RateFollower
from dialwatch.daemon.rekey.forwarder import Forwarder
from dialwatch.daemon.takeover import Fresh, Kept, Takeovers
from dialwatch.daemon.transaction.commit import Committer, Task
from dialwatch.daemon.transaction.outbox import are_full
from dialwatch.daemon.watermark import GroupProgress
from dialwatch.kafka import models, topics
from dialwatch.kafka.cluster import PartitionId
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import Batch, sift
from dialwatch.settings import spans
from dialwatch_core.model.model import Model

BATCH = 8000  # at most: reached only in a backlog
BACKLOG = 100_000
TURN_SECONDS = 0.02
OVERDUE_SECONDS = 0.5  # for which calls go on being scored while the last transaction has not ended
MEASURE_SECONDS = 0.5
TRIM_SECONDS = 10

_FETCHING = {
    "queued.min.messages": 4 * BATCH,
    "fetch.min.bytes": 64 << 10,  # or each produced batch would cost a fetch
    "fetch.wait.max.ms": 15,
}

_LIBC = ctypes.CDLL(None)  # only glibc has the calls that keep freed memory from piling up, and only glibc needs them
_M_ARENA_MAX = -8
_HEAPS = 2

log = structlog.get_logger()


class Worker:
    def __init__(
        self,
        context: WorkerContext,
        name: str,
        first: Model,
        rates: RateFollower,
        health: WorkerHealth,
        stop: threading.Event,
    ) -> None:
        self.context = context
        self.cluster = context.cluster
        self.metrics = context.metrics
        self.name = name
        self.rates = rates
        self.health = health
        self.stop = stop
        self.model = first
        self.tariff = rates.tariff()
        self.policy = context.policies.policy()
        self.tasks: dict[PartitionId, Task] = {}
        self.progress = GroupProgress(context)
        self.takeovers = Takeovers(context, first, self.progress)
        self.learner_thread: LearnerThread | None = None
        self._published: models.Published | None = None
        self._unaccounted: dict[PartitionId, int] = {}
        self._served_at: dict[PartitionId, float] = {}  # on the monotonic clock
        self._joined = False
        self._behind = False
        self._trim_at = 0.0  # when freed memory is next given back, on the monotonic clock

    @property
    def partitions(self) -> list[Partition]:
        return [task for task in self.tasks.values() if isinstance(task, Partition)]

    @property
    def forwarders(self) -> list[Forwarder]:
        return [task for task in self.tasks.values() if isinstance(task, Forwarder)]

    def run(self) -> None:
        context = self.context
        cluster = self.cluster
        with ExitStack() as stack:
            stack.enter_context(closing(self.progress))
            self.committer = Committer(context, self.name, self.stop)
            self.models = stack.enter_context(closing(Table(cluster, cluster.models).follow()))
            self.models.catch_up()  # so that the live model is in place before the first call is scored
            self._use_live_model()
            self.calls = stack.enter_context(closing(context.tail(BATCH, _FETCHING)))
            self.inboxes = stack.enter_context(closing(InboxReader(context, self.progress)))
            self.sightings = stack.enter_context(closing(SightingReader(context)))
            stack.enter_context(closing(self.takeovers))
            stack.callback(lambda: self._drop(list(self.tasks)))
            self.member = stack.enter_context(closing(cluster.consumer(**self._membership())))
            self.member.subscribe(
                sorted({cluster.topics.calls, cluster.keyed_calls}),
                on_assign=self._on_assign,
                on_revoke=self._on_revoke,
                on_lost=self._on_lost,
            )
            self._loop()

    def _loop(self) -> None:
        interval = spans.seconds(self.cluster.settings.commit_interval)
        take_at = 0.0  # each of these is when that job is next due, on the monotonic clock
        commit_at = 0.0
        chores_at = 0.0
        measure_at = 0.0
        while not self.stop.is_set():
            sift(self.member.consume(100, 0), is_member=True)  # which is where a rebalance calls back
            if self.committer.aborts:
                time.sleep(max(commit_at - time.monotonic(), 0))
            elif not self._is_full():
                batches = self._read(max(min(take_at, commit_at) - time.monotonic(), 0))
                take_at = time.monotonic() + TURN_SECONDS  # the work counts towards it, so a busy worker never waits
                self._take(batches)
                del batches
            now = time.monotonic()
            self.health.beat = self.learner_thread.beat if self.learner_thread else now
            if now >= chores_at:
                chores_at = now + TURN_SECONDS / 2
                self._start_restored()
                if not self.committer.aborts and not self._is_full():
                    self._chores()
            is_due = now >= commit_at + (OVERDUE_SECONDS if self.committer.is_busy else 0)
            if is_due or (self._is_full() and not self.committer.aborts):
                commit_at = now + interval
                self._commit()
            elif self._should_commit_early():
                self._commit(with_snapshots=False)
            if now >= measure_at:
                measure_at = now + MEASURE_SECONDS
                self._measure()
        self._commit()
        self.committer.finish()

    def _should_commit_early(self) -> bool:
        """An alert need not wait for the interval. In a backlog it is late anyway, and more commits would slow it."""
        is_urgent = any(partition.has_urgent_output for partition in self.partitions)
        return is_urgent and not (self._behind or self.committer.aborts or self.committer.is_busy)

    def _is_full(self) -> bool:
        return are_full(task.outbox for task in self.tasks.values())

    def _read(self, wait_seconds: float) -> list[Batch]:
        self.calls.seek({source: task.position for source, task in self.tasks.items()})
        waiting = [source for source, task in self.tasks.items() if task.is_waiting()]
        return self.calls.poll(wait_seconds, waiting, gather=True)

    def _take(self, batches: list[Batch]) -> None:
        """What a task does not take now, the tail gives again. Records are counted here, apart from their outcomes."""
        deadline = time.monotonic() + SLICE_SECONDS
        for batch in sorted(batches, key=lambda batch: self._served_at.get(batch.source, 0.0)):
            task = self.tasks[batch.source]
            if batch.messages and not self._is_full() and (now := time.monotonic()) < deadline:
                self._served_at[batch.source] = now
                with self.metrics.batch_seconds.time():
                    task.take(batch)
            taken = int(batch.offsets.searchsorted(task.position))
            if taken == len(batch.messages):
                task.reach(batch.stop, batch.at_end)
            task.counts.read += taken
            task.counts.empty += min(task.position, batch.stop) - batch.first - taken

    def _chores(self) -> None:
        """Take up the newest model, deck and policy, deal with labels and commands, and give the learner work."""
        for forwarder in self.forwarders:
            forwarder.step()
        if self.models.poll():
            self._use_live_model()
        partitions = self.partitions
        if (tariff := self.rates.tariff()) is not self.tariff:
            self.tariff = tariff
            for partition in partitions:
                partition.engine.tariff = tariff
        self.policy = self.context.policies.policy()
        for partition in partitions:
            partition.engine.policy = self.policy
        self.sightings.deliver(partition.ranges for partition in partitions)
        for partition in partitions:
            partition.engine.suspects = self.sightings.suspects
        self.inboxes.deliver(inbox for partition in partitions for inbox in partition.inboxes)
        deadline = time.monotonic() + SLICE_SECONDS
        for partition in partitions:
            partition.answer()
            has_unread = self.calls.holds_more((self.cluster.keyed_calls, partition.number), partition.position)
            if not (self.health.unreachable or has_unread or partition.is_waiting()):
                partition.tick(deadline)
        if self.learner_thread:
            self.learner_thread.step()

    def _commit(self, with_snapshots: bool = True) -> None:
        def fill(offsets_have_moved: bool) -> None:
            if self.learner_thread:
                self.learner_thread.prepare()
            if with_snapshots and not self.committer.aborts:
                _advance_snapshots(self.partitions, offsets_have_moved)

        self.committer.commit(self.tasks, self.member, fill)

    def _on_assign(self, member: Consumer, assigned: list[TopicPartition]) -> None:
        for at in assigned:
            at.offset = OFFSET_END
        member.incremental_assign(assigned)
        member.pause(assigned)
        self._joined = True
        self.takeovers.begin([(at.topic, at.partition) for at in assigned])
        if assigned:
            self.health.waiting_for = "partitions to be restored"

    def _on_revoke(self, member: Consumer, revoked: list[TopicPartition]) -> None:
        self.committer.finish()
        self._drop([(at.topic, at.partition) for at in revoked])

    def _on_lost(self, member: Consumer, lost: list[TopicPartition]) -> None:
        """The group has given this worker up, or is out of reach. The partitions may come back: see `takeover`."""
        self.committer.finish()
        sources = [(at.topic, at.partition) for at in lost]
        for source in sources:
            if source in self.tasks:
                mark = self.committer.marks[source]
                is_learner = source == (self.cluster.keyed_calls, 0)
                self.takeovers.keep(source, self.tasks[source], self.learner_thread if is_learner else None, mark)
                if is_learner:
                    self.learner_thread = None
        self._drop(sources)

    def _drop(self, sources: list[PartitionId]) -> None:
        for source in sources:
            self.takeovers.cancel(source)
            self.committer.marks.pop(source, None)
            if self.tasks.pop(source, None):
                log.info("partition given up", topic=source[0], partition=source[1])
            if source[0] == self.cluster.keyed_calls:
                self.metrics.restore_progress.pop(source[1], None)
                if source[1] == 0 and self.learner_thread:
                    self.learner_thread.close()
                    self.learner_thread = None

    def _start_restored(self) -> None:
        for source, ready in self.takeovers.take_ready():
            if isinstance(ready, Fresh):
                task: Task = self._new_partition(source[1], ready)
            elif isinstance(ready, Kept):
                task = ready.task
                self.learner_thread = ready.learner_thread or self.learner_thread
            else:
                task = ready
            self.tasks[source] = task
            self.committer.marks[source] = ready.mark
            if isinstance(task, Partition):
                self._bring_up_to_date(task)
            elif isinstance(task, Forwarder):
                task.expect_records()

    def _new_partition(self, number: int, fresh: Fresh) -> Partition:
        partition = Partition(self.context, number, fresh.restored, self.model)
        if fresh.learner:
            self.learner_thread = LearnerThread(self.context, partition.outbox, fresh.learner, self.progress)
        return partition

    def _bring_up_to_date(self, partition: Partition) -> None:
        partition.engine.model = self.model
        partition.engine.tariff = self.tariff
        partition.engine.policy = self.policy
        partition.ticker.fell_behind()
        partition.engine.suspects = self.sightings.suspects
        if self._published:
            partition.pacer.saw(self._published)
        self.metrics.restore_progress[partition.number] = 1.0

    def _use_live_model(self) -> None:
        """The topic's order is the learner's, so the last model read is the live one."""
        published = next(models.sound(reversed(self.models.rows.values())), None)
        self.models.rows.clear()
        if published and published.model.shape.serves(self.context.shape):
            self.model = published.model.after(self.model)
            self._published = published
            self.metrics.model_time.set(published.at_ms / 1000)
            for partition in self.partitions:
                partition.engine.model = self.model
                partition.pacer.saw(published)

    def _measure(self) -> None:
        self.context.topic_watch.check()
        topics.check_partitions(self.cluster, self.context.partition_counts)
        lags: defaultdict[int, int] = defaultdict(int)
        for source, task in self.tasks.items():
            lags[source[1]] += max(self.calls.end_of(source) - task.position, 0)
        for partition in self.partitions:
            partition.heartbeat_sender.behind = lags[partition.number]
        was_behind = self._behind
        self._behind = bool(self.takeovers) or sum(lags.values()) > BACKLOG or self._is_full()
        if (was_behind and not self._behind) or time.monotonic() >= self._trim_at:
            self._trim_at = time.monotonic() + TRIM_SECONDS
            give_back_memory()
        self.metrics.gauges = self._gauges(lags) | {"unaccounted_records": self._check_counts()}
        self.health.waiting_for = self._waiting_for()

    def _gauges(self, lags: dict[int, int]) -> Gauges:
        """They are read in this thread, so that a scrape never touches the worker's state."""
        partitions = self.partitions
        model = self.model
        figures = {partition.number: partition.engine.figures() for partition in partitions}
        at_risk = {
            state: [each for one in figures.values() for each in one.at_risk[state]] for state in ("open", "held")
        }
        intruders = [prototype.fraud for prototype in model.intruders]
        frauds = model.codebook.fraud.tolist() if model.codebook else []
        gauges: Gauges = {
            "lag_calls": lags,
            "calls_in_progress": {number: one.calls_in_progress for number, one in figures.items()},
            "subscribers": {p.number: len(p.engine.windows) for p in partitions},
            "watermark_timestamp_seconds": {p.number: p.engine.windows.watermark_ms / 1000 for p in partitions},
            "last_call_timestamp_seconds": {p.number: p.last_call for p in partitions},
            "labels_waiting": {p.number: p.labels.inbox.waiting for p in partitions},
            "alert_threshold": {number: one.threshold for number, one in figures.items()},
            "incidents": {state: len(amounts) for state, amounts in at_risk.items()},
            "money_at_risk": {state: sum(amounts) for state, amounts in at_risk.items()},
            "model_intruders": {"fraud": intruders.count(True), "normal": intruders.count(False)},
            "model_prototypes": {"fraud": frauds.count(True), "normal": frauds.count(False)},
        }
        single: dict[str, float] = {
            "model_version": model.version,
            "model_labels": model.labels,
            "model_roles": len(model.roles.used) if model.roles else 0,
        }
        held: Counter[str] = Counter()
        for partition in partitions:
            held.update(partition.ranges.watch.held)
        gauges |= {"lag_sightings": self.sightings.lags(), "watched": held}
        single["suspect_ranges"] = len(self.sightings.table.rows)
        if self.learner_thread:
            single |= self.learner_thread.gauges
        else:
            self.metrics.refresh_seconds.set(0)  # or an old one could outweigh the present learner's
        return gauges | {name: {None: value} for name, value in single.items()}

    def _check_counts(self) -> dict[int, int]:
        """By partition, the records that were read and the outcomes that they met differ by this many."""
        unaccounted = {source: task.counts.unaccounted(task.position) for source, task in self.tasks.items()}
        by_number: defaultdict[int, int] = defaultdict(int)
        for source, gap in unaccounted.items():
            by_number[source[1]] += gap
            if gap and not self._unaccounted.get(source):
                log.error("records are not accounted for", source=source, **vars(self.tasks[source].counts))
        self._unaccounted = unaccounted
        return by_number

    def _waiting_for(self) -> str | None:
        schemas = self.context.schemas
        if not (self._joined or self.member.memberid()):
            return "the consumer group"
        if self.takeovers:
            return "partitions to be restored"
        if schemas and schemas.trouble and any(forwarder.awaited is not None for forwarder in self.forwarders):
            return "the schema registry"
        return "a commit" if self.committer.aborts > 3 else None

    def _membership(self) -> dict[str, Any]:
        given = self.cluster.settings.kafka
        tuned: dict[str, Any] = {}
        if given.get("group.protocol") != "consumer":  # under KIP-848 these are the broker's to choose
            tuned |= {
                "partition.assignment.strategy": "cooperative-sticky",
                "session.timeout.ms": 10_000,
                "heartbeat.interval.ms": 1000,
            }
        return {name: given.get(name, value) for name, value in tuned.items()} | {"auto.offset.reset": "latest"}


def share_heaps() -> None:
    """glibc gives threads up to eight heaps a core, and each grows to the most that it has ever held."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.mallopt(_M_ARENA_MAX, _HEAPS)


def give_back_memory() -> None:
    """glibc keeps the buffers of a restore, a backlog or a snapshot until it is asked."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def _advance_snapshots(partitions: list[Partition], calls_are_flowing: bool) -> None:
    """While calls flow, only one partition adds to its snapshot in each transaction, so that alerts do not wait."""
    for partition in sorted(partitions, key=lambda partition: partition.snapshotter.turn):
        is_busy = partition.snapshotter.step()
        if is_busy and (calls_are_flowing or are_full(partition.outbox for partition in partitions)):
            break
