"""A worker's one reader of the sightings topic, for its partitions' watches, and of the suspect ranges."""

from __future__ import annotations

import time
from collections.abc import Iterable

from confluent_kafka import Message

from dialwatch.daemon.context import Context
from dialwatch.daemon.outbox import are_full
from dialwatch.daemon.watching import Watching
from dialwatch.kafka.cluster import PartitionId
from dialwatch.kafka.table import Table
from dialwatch.storage.envelope import unpack
from dialwatch.storage.ranges import Suspect
from dialwatch_core.intruders.suspects import Suspects

AT_ONCE = 50
SLICE_SECONDS = 0.1  # of watching, before calls get their turn again. It is long, so that they cannot run away.


class SightingReader:
    def __init__(self, context: Context) -> None:
        """The suspects are in place before the first call is scored."""
        cluster = context.cluster
        self.table = Table(cluster, cluster.suspects, decode=_until_ms).follow()  # by prefix
        self.table.catch_up()
        self._suspects = Suspects.of(self.table.rows)
        self._served: dict[PartitionId, Watching] = {}
        self._tail = context.tail(AT_ONCE)

    def close(self) -> None:
        self._tail.close()
        self.table.close()

    @property
    def suspects(self) -> Suspects:
        return self._suspects

    def deliver(self, watchings: Iterable[Watching]) -> None:
        if self.table.poll():
            self._suspects = Suspects.of(self.table.rows)
        self._served = {watching.source: watching for watching in watchings}
        self._tail.seek({source: watching.offset for source, watching in self._served.items()})
        deadline = time.monotonic() + SLICE_SECONDS
        while time.monotonic() < deadline and (batches := self._tail.poll()):
            for batch in batches:
                watching = self._served[batch.source]
                for message in batch.messages:
                    watching.take(message)
                watching.offset = batch.stop
            if are_full(watching.outbox for watching in self._served.values()):
                break

    def lags(self) -> dict[int, int]:
        """By partition, the messages that are not yet taken."""
        served = self._served.items()
        return {source[1]: max(self._tail.end_of(source) - watching.offset, 0) for source, watching in served}


def _until_ms(prefix: str, message: Message) -> int:
    return unpack("suspect", message.value(), Suspect).until_ms
