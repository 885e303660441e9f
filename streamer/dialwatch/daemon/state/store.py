"""Reading what was last committed of a partition. `Outbox.keep` is what writes it."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from contextlib import closing
from typing import TypeVar

import numpy as np
from confluent_kafka import KafkaError, KafkaException

from dialwatch.daemon.context import WorkerContext
from dialwatch.kafka.cluster import READ_PATIENCE_SECONDS, Cluster, Commit, PartitionId, read_commits
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import Cancelled
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch_core.windows.channels import ALL_CELLS

ASK_SECONDS = 5

T = TypeVar("T")


def last_commit(cluster: Cluster, source: PartitionId, cancel: threading.Event) -> Commit | None:
    """Waits until the last worker's transaction has ended, one way or the other."""
    deadline = time.monotonic() + READ_PATIENCE_SECONDS
    with closing(cluster.consumer()) as consumer:
        while not cancel.is_set():
            try:
                return read_commits(consumer, [source], ASK_SECONDS).get(source)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._TIMED_OUT or time.monotonic() > deadline:
                    raise
    raise Cancelled


class State:
    """The latest value of each key in one partition of the state topic. A key is `kind/name`."""

    def __init__(self, context: WorkerContext, partition: int, cancel: threading.Event) -> None:
        self.context = context
        self.partition = partition
        self.values: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self.stale: list[tuple[str, str]] = []  # keys to delete
        table = Table(context.cluster, context.cluster.state, partition, lambda key, message: message.value())
        for key, value in table.load(cancel).rows.items():
            kind, _, name = key.partition("/")
            self.values[kind][name] = value
        # The ids that were just read may be newer than those that this worker knows.
        context.topic_watch.look()
        context.topic_watch.check()

    def named(self, kind: str, name: object, into: type[T]) -> T | None:
        if (value := self.values[kind].get(str(name))) is None:
            return None
        try:
            record = unpack(kind, value, into)
            cells = getattr(record, "cells", None)
            if cells is not None and (cells.dtype != np.int32 or cells.shape[-1:] != (ALL_CELLS,)):
                raise Damaged(f"the {kind} has counts of another layout")
        except Damaged as error:
            self.context.lose(self.partition, str(error))
            self.stale.append((kind, str(name)))
            return None
        return record

    def all(self, kind: str, into: type[T]) -> list[T]:
        records = (self.named(kind, name, into) for name in self.values[kind])
        return [record for record in records if record is not None]

    def one(self, kind: str, into: type[T]) -> T | None:
        return next(iter(self.all(kind, into)), None)

    def discard(self, kind: str) -> None:
        self.stale += [(kind, name) for name in self.values.pop(kind, {})]
