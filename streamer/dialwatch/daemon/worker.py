"""One member of the group. Each turn of its loop:

1. hears from the group, takes a batch of calls and gives it to the partitions' owners;
2. starts on partitions whose restore has ended;
3. follows the models and the suspect ranges, hands out sightings, labels and commands, and gives the learner work;
4. when the interval is up or an alert waits, commits every owner's outbox and offset in one transaction: see `commit`.

While the outboxes are full, or hold an aborted transaction, it takes nothing more.

The consumer that is in the group fetches nothing. Calls come through a reader of their own, which no rebalance pauses
or moves. A revoked partition is dropped once the open transaction has ended, with whatever it had not committed.
Its next owner starts from the last commit and makes that output again.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Any

import structlog
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from dialwatch.daemon.commit import Committer, Owner
from dialwatch.daemon.context import Context
from dialwatch.daemon.forwarding import Forwarding
from dialwatch.daemon.gauges import read_gauges
from dialwatch.daemon.heap import give_back_memory
from dialwatch.daemon.inboxes import InboxReader
from dialwatch.daemon.learner_thread import LearnerThread
from dialwatch.daemon.outbox import are_full
from dialwatch.daemon.partition import Partition
from dialwatch.daemon.probes import Health
from dialwatch.daemon.rates import RateFollower
from dialwatch.daemon.rekey import Forwarder
from dialwatch.daemon.sightings import SightingReader
from dialwatch.daemon.takeovers import Fresh, Kept, Takeovers
from dialwatch.kafka import models, topics
from dialwatch.kafka.cluster import PartitionId
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import Batch, sift
from dialwatch.settings import spans
from dialwatch_core.model.model import Model

BATCH = 8000  # at most: reached only in a backlog
BACKLOG = 100_000
TURN_SECONDS = 0.02
MEASURE_SECONDS = 0.5
TRIM_SECONDS = 10

_FETCHING = {
    "queued.min.messages": 4 * BATCH,
    "fetch.min.bytes": 64 << 10,  # or each produced batch would cost a fetch
    "fetch.wait.max.ms": 15,
}

log = structlog.get_logger()


class Worker:
    def __init__(
        self,
        context: Context,
        name: str,
        first: Model,
        rates: RateFollower,
        health: Health,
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
        self.owners: dict[PartitionId, Owner] = {}
        self.forwarding = Forwarding(context)
        self.takeovers = Takeovers(context, first, self.forwarding)
        self.learning: LearnerThread | None = None
        self._published: models.Published | None = None
        self._unaccounted: dict[PartitionId, int] = {}
        self._joined = False
        self._behind = False
        self._trim_at = 0.0  # when freed memory is next given back, on the monotonic clock

    @property
    def partitions(self) -> list[Partition]:
        return [owner for owner in self.owners.values() if isinstance(owner, Partition)]

    @property
    def forwarders(self) -> list[Forwarder]:
        return [owner for owner in self.owners.values() if isinstance(owner, Forwarder)]

    def run(self) -> None:
        context = self.context
        cluster = self.cluster
        with ExitStack() as stack:
            stack.enter_context(closing(self.forwarding))
            self.committer = Committer(context, self.name, self.stop)
            self.models = stack.enter_context(closing(Table(cluster, cluster.models).follow()))
            self.models.catch_up()  # so that the live model is in place before the first call is scored
            self._use_live_model()
            self.calls = stack.enter_context(closing(context.tail(BATCH, _FETCHING)))
            self.labels = stack.enter_context(closing(InboxReader(context, cluster.topics.labels, self.forwarding)))
            self.commands = stack.enter_context(closing(InboxReader(context, cluster.control, self.forwarding)))
            self.sightings = stack.enter_context(closing(SightingReader(context)))
            stack.enter_context(closing(self.takeovers))
            stack.callback(lambda: self._drop(list(self.owners)))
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
            self.health.beat = self.learning.beat if self.learning else now
            if now >= chores_at:
                chores_at = now + TURN_SECONDS / 2
                self._start_restored()
                if not self.committer.aborts and not self._is_full():
                    self._chores()
            if now >= commit_at or (self._is_full() and not self.committer.aborts):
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
        return is_urgent and not self._behind and self.committer.is_idle

    def _is_full(self) -> bool:
        return are_full(owner.outbox for owner in self.owners.values())

    def _read(self, wait_seconds: float) -> list[Batch]:
        self.calls.seek({source: owner.position for source, owner in self.owners.items()})
        waiting = [source for source, owner in self.owners.items() if owner.is_waiting()]
        return self.calls.poll(wait_seconds, waiting, gather=True)

    def _take(self, batches: list[Batch]) -> None:
        """What an owner does not take now, the reader gives again. Records are counted here, apart from their fates."""
        for batch in batches:
            owner = self.owners[batch.source]
            if batch.messages and not self._is_full():
                with self.metrics.batch_seconds.time():
                    owner.take(batch)
            taken = int(batch.offsets.searchsorted(owner.position))
            if taken == len(batch.messages):
                owner.reach(batch.stop, batch.at_end)
            owner.counts.read += taken
            owner.counts.empty += min(owner.position, batch.stop) - batch.first - taken

    def _chores(self) -> None:
        """Take up the newest model and rate deck, deal with labels and commands, and give the learner work."""
        for forwarder in self.forwarders:
            forwarder.step()
        if self.models.poll():
            self._use_live_model()
        partitions = self.partitions
        if (tariff := self.rates.tariff()) is not self.tariff:
            self.tariff = tariff
            for partition in partitions:
                partition.engine.tariff = tariff
        self.sightings.deliver(partition.watching for partition in partitions)
        for partition in partitions:
            partition.engine.suspects = self.sightings.suspects
        self.labels.deliver([partition.labels for partition in partitions])
        self.commands.deliver([partition.commands for partition in partitions])
        for partition in partitions:
            partition.answer()
            has_unread = self.calls.holds_more((self.cluster.keyed_calls, partition.number), partition.position)
            if not (self.health.unreachable or has_unread or partition.is_waiting()):
                partition.tick()
        if self.learning:
            self.learning.step()

    def _commit(self, with_snapshots: bool = True) -> None:
        self.committer.commit(self.owners, self.learning, self.member, with_snapshots)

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
        """The group has given this worker up, or is out of reach. The partitions may come back: see `takeovers`."""
        self.committer.finish()
        sources = [(at.topic, at.partition) for at in lost]
        for source in sources:
            if source in self.owners:
                mark = self.committer.marks[source]
                is_learner = source == (self.cluster.keyed_calls, 0)
                self.takeovers.keep(source, self.owners[source], self.learning if is_learner else None, mark)
                if is_learner:
                    self.learning = None
        self._drop(sources)

    def _drop(self, sources: list[PartitionId]) -> None:
        for source in sources:
            self.takeovers.cancel(source)
            self.committer.marks.pop(source, None)
            if self.owners.pop(source, None):
                log.info("partition given up", topic=source[0], partition=source[1])
            if source[0] == self.cluster.keyed_calls:
                self.metrics.restore_progress.pop(source[1], None)
                if source[1] == 0 and self.learning:
                    self.learning.close()
                    self.learning = None

    def _start_restored(self) -> None:
        for source, ready in self.takeovers.take_ready():
            if isinstance(ready, Fresh):
                owner: Owner = self._new_partition(source[1], ready)
            elif isinstance(ready, Kept):
                owner = ready.owner
                self.learning = ready.learning or self.learning
            else:
                owner = ready
            self.owners[source] = owner
            self.committer.marks[source] = ready.mark
            if isinstance(owner, Partition):
                self._bring_up_to_date(owner)
            elif isinstance(owner, Forwarder):
                owner.expect_records()

    def _new_partition(self, number: int, fresh: Fresh) -> Partition:
        partition = Partition(self.context, number, fresh.restored, self.model)
        if fresh.learner:
            self.learning = LearnerThread(self.context, partition.outbox, fresh.learner, fresh.restored.blocks)
        return partition

    def _bring_up_to_date(self, partition: Partition) -> None:
        partition.engine.model = self.model
        partition.engine.tariff = self.tariff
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
            self.model = published.model
            self._published = published
            self.metrics.model_time.set(published.at_ms / 1000)
            for partition in self.partitions:
                partition.engine.model = self.model
                partition.pacer.saw(published)

    def _measure(self) -> None:
        self.context.topic_watch.check()
        topics.check_partitions(self.cluster, self.context.partition_counts)
        lags: defaultdict[int, int] = defaultdict(int)
        for source, owner in self.owners.items():
            lags[source[1]] += max(self.calls.end_of(source) - owner.position, 0)
        for partition in self.partitions:
            partition.pulser.behind = lags[partition.number]
        was_behind = self._behind
        self._behind = bool(self.takeovers) or sum(lags.values()) > BACKLOG or self._is_full()
        if (was_behind and not self._behind) or time.monotonic() >= self._trim_at:
            self._trim_at = time.monotonic() + TRIM_SECONDS
            give_back_memory()
        gauges = read_gauges(self.partitions, lags, self.model, self.learning, self.sightings)
        self.metrics.gauges = gauges | {"unaccounted_records": self._check_counts()}
        self.health.waiting_for = self._waiting_for()

    def _check_counts(self) -> dict[int, int]:
        """By partition, the records that were read and the fates that they met differ by this many."""
        unaccounted = {source: owner.counts.unaccounted(owner.position) for source, owner in self.owners.items()}
        by_number: defaultdict[int, int] = defaultdict(int)
        for source, gap in unaccounted.items():
            by_number[source[1]] += gap
            if gap and not self._unaccounted.get(source):
                log.error("records are not accounted for", source=source, **vars(self.owners[source].counts))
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
