"""How far the whole group has come in forwarding the call topic, with `rekey`. Two things depend on it.

A label must wait until the calls that were sent before it have been forwarded.

And a backlog must be forwarded in about the order of its times. Were one partition to run weeks ahead, it would move
the clocks of the partitions that score. The others' calls would then be too old, and verdicts on them unmatched. So
each forwarder commits its frontier, the event time of its next calls, and none runs far past the earliest.
"""

from __future__ import annotations

import math
import time
from concurrent.futures import Future
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException

from dialwatch.daemon.context import Context
from dialwatch.kafka import background
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Commit, PartitionId, is_refusal, read_commits
from dialwatch_core.calls import MINUTE

LOOK_SECONDS = 0.05  # between two looks, while anything waits for them
STUCK_SECONDS = 30.0  # a partition that has not moved for this long holds nobody back


class Look(NamedTuple):
    began: float  # on the monotonic clock
    ends: dict[PartitionId, int]
    commits: dict[PartitionId, Commit]

    def is_past(self, offsets: dict[PartitionId, int]) -> bool:
        return all(self.commits.get(source, Commit(0)).offset >= offset for source, offset in offsets.items())


class Forwarding:
    def __init__(self, context: Context) -> None:
        self.latest: Look | None = None
        self._cluster = context.cluster
        self._counts = context.partition_counts
        horizon_minutes = context.cluster.settings.policy.horizon(context.shape)
        self._lead_ms = max(horizon_minutes, context.shape.window_minutes // 4) * MINUTE // 8
        self._limit_ms = 0.0
        self._consumer: Consumer | None = None
        self._looking: Future[Look] | None = None
        self._next_at = 0.0
        self._standing: dict[PartitionId, tuple[tuple[int, int], float]] = {}  # where each that lags is, and since when

    def close(self) -> None:
        """A look that is under way is not waited for."""
        if self._looking:
            self._looking.add_done_callback(lambda _: self._close_consumer())
        else:
            self._close_consumer()

    @property
    def limit_ms(self) -> float:
        """The event time up to which a backlog may be forwarded."""
        return self._limit_ms if self._counts[self._cluster.topics.calls] > 1 else math.inf

    def refresh(self) -> None:
        """Take Kafka's answer if it has come, or else ask. Whatever waits calls this at each turn."""
        if self._looking is None and time.monotonic() >= self._next_at:
            self._looking = background.start("forwarding", self._look)
        elif self._looking and self._looking.done():
            looked = self._looking
            self._looking = None
            self._next_at = time.monotonic() + LOOK_SECONDS
            try:
                self.latest = looked.result()
                self._move_limit(self.latest)
            except KafkaException as error:
                if is_refusal(error.args[0]):
                    raise

    def _close_consumer(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _look(self) -> Look:
        began = time.monotonic()
        topic = self._cluster.topics.calls
        sources = [(topic, number) for number in range(self._counts[topic])]
        self._consumer = self._consumer or self._cluster.consumer()
        ends = self._cluster.ends(sources)
        return Look(began, ends, read_commits(self._consumer, sources, PATIENCE_SECONDS))

    def _move_limit(self, look: Look) -> None:
        standing = {}
        for source, end in look.ends.items():
            commit = look.commits.get(source, Commit(0))
            if commit.offset < end:
                place = (commit.offset, commit.frontier_ms)
                was = self._standing.get(source)
                standing[source] = was if was and was[0] == place else (place, look.began)
        self._standing = standing
        frontiers_ms = [place[1] for place, since in standing.values() if look.began - since < STUCK_SECONDS]
        if standing:
            self._limit_ms = min(frontiers_ms, default=math.inf) + self._lead_ms
        else:
            self._limit_ms = max((commit.frontier_ms for commit in look.commits.values()), default=0) + self._lead_ms
