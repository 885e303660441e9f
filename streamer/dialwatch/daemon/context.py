"""What all of a worker's partitions share."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import structlog
from confluent_kafka import Message

from dialwatch.daemon.metrics import Metrics
from dialwatch.daemon.topic_watch import TopicWatch
from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster, PartitionId
from dialwatch.kafka.reader import Reader, read_span
from dialwatch.records.messages import CallDecoder
from dialwatch.settings.shared import fingerprint
from dialwatch_core.windows.shape import Shape

if TYPE_CHECKING:
    from dialwatch.kafka.registry.schemas import Schemas

READ_AT_ONCE = 5000

log = structlog.get_logger()


@dataclass(frozen=True)
class Context:
    cluster: Cluster
    metrics: Metrics
    topic_watch: TopicWatch
    decoder: CallDecoder
    shape: Shape
    partitions: int  # of the call topic
    rebuild: bool = False  # whether the operator has accepted that state may be lost
    watches_ranges: bool = False  # whether the topics for ranges and accounts can be used
    schemas: Schemas | None = None
    writes_totals: bool = True  # whether the topic for them can be used

    @property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.cluster.settings, self.shape, self.cluster.keyed_calls, self.partitions)

    def reader(self, most: int, tuning: Mapping[str, Any] | None = None) -> Reader:
        return Reader(self.cluster, most, lambda fault: self.metrics.client_faults.labels(fault).inc(), tuning)

    def read(self, source: PartitionId, offsets: range, cancel: threading.Event) -> Iterator[list[Message]]:
        """The committed records at those offsets, with none skipped."""
        if offsets:
            yield from read_span(self.reader(READ_AT_ONCE), source, offsets, cancel)

    def lose(self, partition: int, what: str) -> None:
        """Report that some state is lost. This stops the worker, unless it was started with --rebuild."""
        if not self.rebuild:
            raise UserError(
                f"partition {partition}: {what}. To rebuild from the calls that {self.cluster.keyed_calls} "
                "still holds, stop every worker and start them with --rebuild"
            )
        log.warning("rebuilding", partition=partition, because=what)
