"""The commit sequence: how output, state and offsets reach Kafka together, exactly once.

1. Wait for the last transaction to end. Only one is under way at a time, so a slow broker holds the calls back.
2. Have the learner, the snapshots and each partition put what they have in the outboxes.
3. Begin a transaction, in a thread: every outbox's records, then every task's offset, then the commit.
4. When it has ended, take its records out of the outboxes. After an abort they stay, and are sent again.

Where the outcome cannot be found out, `Transactions` raises, and the service starts over from what Kafka has.
"""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.daemon.transaction.producer import Transactions
from dialwatch.kafka.cluster import Commit, PartitionId
from dialwatch.kafka.tail import Batch
from dialwatch.storage.schema import RecordCounts

ABORTS_TO_START_OVER = 300


class Task(Protocol):
    """Whatever deals with the records of one partition that the group has given this worker."""

    outbox: Outbox
    counts: RecordCounts

    @property
    def position(self) -> int:
        """The offset of the next record to take."""

    def is_waiting(self) -> bool:
        """Whether it wants no records for now."""

    def take(self, batch: Batch) -> None:
        """Deal with a batch of records, in order. It may stop early, and `position` shows how far it came."""

    def reach(self, offset: int, at_end: bool) -> None:
        """Move on to an offset, past markers and aborted records."""

    def prepare(self) -> None:
        """Put in the outbox all that the coming transaction must hold."""

    def to_commit(self) -> Commit:
        """How far the outbox reaches."""


class Committer:
    def __init__(self, context: WorkerContext, name: str, stop: threading.Event) -> None:
        self.aborts = 0  # in a row
        self.marks: dict[PartitionId, str] = {}  # on each partition's last commit, as far as this worker knows
        self._metrics = context.metrics
        timer = context.metrics.commit_seconds
        self._transactions = Transactions(context.cluster, name, stop, timer, context.topic_watch.check)
        self._commits: dict[PartitionId, Commit] = {}  # as last sent
        self._mark = ""
        self._sending: list[tuple[Outbox, int]] = []  # how many of each outbox's records the open transaction has

    @property
    def is_busy(self) -> bool:
        """Whether a commit would have to wait for the last."""
        return not self._transactions.has_ended

    def commit(self, tasks: Mapping[PartitionId, Task], member: Consumer, fill: Callable[[bool], None]) -> None:
        """`fill` adds what is not a task's own, and is told whether any offset has moved."""
        # Step 1.
        self.finish()

        # Step 2.
        commits = {source: task.to_commit() for source, task in tasks.items()}
        moved = not commits.items() <= self._commits.items()
        fill(moved)
        for task in tasks.values():
            task.prepare()
        outboxes = [task.outbox for task in tasks.values()]
        records = [record for outbox in outboxes for record in outbox.records]
        if not moved and not records:
            self.aborts = 0
            return

        # Step 3.
        self._sending = [(outbox, len(outbox.records)) for outbox in outboxes]
        self._commits = commits
        self._mark = secrets.token_hex(8)
        marked = {source: commit._replace(mark=self._mark) for source, commit in commits.items()}
        self._transactions.begin(records, marked, member.consumer_group_metadata())

    def finish(self) -> None:
        """Step 4, for the open transaction if there is one. It must come before any partition is given up."""
        sending = self._sending
        self._sending = []
        if not sending:
            return
        if self._transactions.end():
            self._metrics.transactions.labels("committed").inc()
            self.aborts = 0
            self.marks |= dict.fromkeys(self._commits, self._mark)
            for outbox, sent in sending:
                outbox.remove(sent)
        else:
            self._metrics.transactions.labels("aborted").inc()
            self.aborts += 1
            self._commits = {}
            if self.aborts > ABORTS_TO_START_OVER:
                raise KafkaException(KafkaError(KafkaError._FAIL, "every transaction is aborted"))
