"""What all of a worker's partitions share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import structlog

from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.policies import PolicyFollower
from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster, PartitionId
from dialwatch.kafka.tail import Tail
from dialwatch.kafka.topics import TopicWatch
from dialwatch.records.messages import CallDecoder
from dialwatch.settings.shared import fingerprint
from dialwatch_core.windows.shape import Shape

if TYPE_CHECKING:
    from dialwatch.kafka.registry.schemas import Schemas


log = structlog.get_logger()


@dataclass
class WorkerContext:
    cluster: Cluster
    metrics: WorkerMetrics
    decoder: CallDecoder
    shape: Shape
    partition_counts: dict[str, int]  # of each topic; the service keeps them up to date
    rebuild: bool = False  # whether the operator has accepted that state may be lost
    schemas: Schemas | None = None

    def __post_init__(self) -> None:
        cluster = self.cluster
        self.partitions = self.partition_counts[cluster.keyed_calls]  # that the group's state has
        self.policies = PolicyFollower(cluster, self.metrics)
        vital = (cluster.state, cluster.snapshots, cluster.models)
        self.topic_watch = TopicWatch(cluster, topics.used_by_workers(cluster), vital)

    @property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.cluster.settings, self.shape, self.cluster.keyed_calls, self.partitions)

    def tail(self, most: int, tuning: Mapping[str, Any] | None = None) -> Tail:
        """For records that must each be taken once. Tell it with `seek` where to read."""
        tuned = {"max.partition.fetch.bytes": 256 << 10, **(tuning or {})}
        return Tail(self.cluster, {}, most, tuned, True, self.metrics.client_faults.labels("repeated").inc)

    def resume_at(self, source: PartitionId, offset: int, stored_id: str) -> int:
        """Where to go on in a topic whose loss need not stop the worker."""
        first = self.cluster.beginnings([source])[source]
        if self.topic_watch.was_replaced(source[0], stored_id) or offset > self.cluster.ends([source])[source]:
            log.warning("reading a new topic from its start", topic=source[0], partition=source[1])
            return first
        if 0 < offset < first:
            log.warning("retention has removed unread offsets", topic=source[0], partition=source[1], offset=offset)
        return max(offset, first)

    def lose(self, partition: int, what: str) -> None:
        """Report that some state is lost. This stops the worker, unless it was started with --rebuild."""
        if not self.rebuild:
            raise UserError(
                f"partition {partition}: {what}. To rebuild from the calls that {self.cluster.keyed_calls} "
                "still holds, stop every worker and start them with --rebuild"
            )
        log.warning("rebuilding", partition=partition, because=what)
