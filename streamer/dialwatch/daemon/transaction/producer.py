"""One Kafka transaction at a time, as `commit` needs them.

Each transaction carries offsets, even if they have not moved: that is where the group fences a worker that it
has given up on. It runs in a thread, so that calls are scored meanwhile, and so that the worker can abandon it:
librdkafka's send_offsets_to_transaction may ignore its timeout for ever when the coordinator goes away
(its issues 5456 and 5511).

A producer that hangs or fails is replaced. The new one has the same id, so Kafka fences the old one and ends its
transaction, one way or the other. The mark on the committed offsets then tells which. If another worker has since
committed over that mark, the transaction passes for aborted. That is safe, because the group has then given this
worker up, and will refuse its next one.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException
from prometheus_client import Histogram

from dialwatch.kafka import background
from dialwatch.kafka.cluster import Cluster, Commit, PartitionId, is_refusal, read_commits
from dialwatch.kafka.writer import Record, produce

TIMEOUT_MS = 10_000  # a dead worker's open transaction blocks readers this long
QUEUE_KBYTES = 16 << 10
CALL_SECONDS = 4
HUNG_SECONDS = 6
STOP_PATIENCE_SECONDS = 10
MOST_PRODUCERS = 10  # in a row, for one transaction

Commits = Mapping[PartitionId, Commit]
T = TypeVar("T")

log = structlog.get_logger()


class Transactions:
    """Raises KafkaException where the outcome cannot be found out. Then only Kafka knows the state: start over."""

    def __init__(
        self, cluster: Cluster, name: str, stopping: threading.Event, timer: Histogram, check: Callable[[], None]
    ) -> None:
        """`check` is called during a long wait, and may raise."""
        self._new_producer = partial(_Producer, cluster, name, stopping)
        self._stopping = stopping
        self._timer = timer
        self._check = check
        self._commits: Commits = {}
        self._producer = self._new_producer()
        self._outcome: Future[bool] = background.start("commit", partial(self._producer.take_over, {}))
        self._wait()

    @property
    def has_ended(self) -> bool:
        """Whether the last one has an outcome."""
        return self._outcome.done()

    def begin(self, records: list[Record], commits: Commits, membership: object) -> None:
        producer = self._producer

        def commit() -> bool:
            with self._timer.time():
                return producer.commit(records, commits, membership)

        self._commits = commits
        self._outcome = background.start("commit", commit)

    def end(self) -> bool:
        """Wait for it. False if it was aborted, as a rebalance may cause; the same records can then be sent again."""
        for _ in range(MOST_PRODUCERS):
            try:
                return self._wait()
            except KafkaException as error:
                if is_refusal(error.args[0]) or self._stopping.is_set():
                    raise
                log.warning("replacing the producer", cause=error.args[0].str())
            self._producer = self._new_producer()
            self._outcome = background.start("commit", partial(self._producer.take_over, self._commits))
        return self._wait()

    def _wait(self) -> bool:
        producer = self._producer
        waited = 0.0
        calls = producer.calls
        try:
            while not background.wait(self._outcome, 0.5):
                self._check()
                waited = waited + 0.5 if calls == producer.calls else 0.0
                calls = producer.calls
                if waited >= HUNG_SECONDS:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the client hangs in a transaction"))
        except BaseException:
            producer.is_abandoned = True
            raise
        return self._outcome.result()


class _Producer:
    """One producer. Its methods wait for Kafka."""

    def __init__(self, cluster: Cluster, name: str, stopping: threading.Event) -> None:
        self.calls = 0  # made so far, by which a hang is told from a slow broker
        self.is_abandoned = False
        self._cluster = cluster
        self._stopping = stopping
        tuned = {
            "transaction.timeout.ms": TIMEOUT_MS,
            "queue.buffering.max.kbytes": QUEUE_KBYTES,
            "retry.backoff.ms": 10,  # Kafka refuses a transaction until it has closed the last one
        }
        config = {key: cluster.settings.kafka.get(key, value) for key, value in tuned.items()}
        self._client = cluster.producer(**config, **{"transactional.id": name})
        self._timeout_seconds = int(config["transaction.timeout.ms"]) / 1000

    def take_over(self, commits: Commits) -> bool:
        """Fence the producer before this one. Returns whether its transaction, which had these offsets, committed."""
        self._insist(self._client.init_transactions)
        if not commits:
            return False
        with closing(self._cluster.consumer()) as consumer:
            found = self._insist(partial(read_commits, consumer, commits), is_a_question=True)
        return any(found.get(source) == commit for source, commit in commits.items())

    def commit(self, records: list[Record], commits: Commits, membership: object) -> bool:
        producer = self._client
        offsets = [commit.at(source) for source, commit in commits.items()]
        try:
            producer.begin_transaction()
            self._send(records)
            self._insist(lambda seconds: producer.send_offsets_to_transaction(offsets, membership, seconds))
            self._insist(producer.commit_transaction)
            return True
        except KafkaException as error:
            cause = error.args[0]
            if is_refusal(cause) or not (cause.txn_requires_abort() or cause.code() == cause._STATE):
                raise
            log.info("transaction aborted", cause=cause.str()[:200])
        self._insist(producer.abort_transaction)
        return False

    def _send(self, records: list[Record]) -> None:
        """A producer that knows no leader for a partition makes room only as its records expire, and reports nothing.

        So it is given up once Kafka would have aborted the transaction.
        """
        deadline = time.monotonic() + self._timeout_seconds
        for record in records:
            self.calls += 1  # once for each record, so that a queue that stays full counts as a hang
            while not produce(self._client, record):
                if self.is_abandoned:
                    raise KafkaException(KafkaError(KafkaError._FAIL, "the producer was abandoned"))
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the send queue stays full"))
                self._client.poll(0.02)

    def _insist(self, call: Callable[[float], T], is_a_question: bool = False) -> T:
        """A question changes nothing, so it may be asked again after any error."""
        began = time.monotonic()
        while not self.is_abandoned:
            self.calls += 1
            try:
                return call(CALL_SECONDS)
            except KafkaException as error:
                cause = error.args[0]
                given_up = self._stopping.is_set() and time.monotonic() - began > STOP_PATIENCE_SECONDS
                if given_up or is_refusal(cause) or not (is_a_question or cause.retriable()):
                    raise
                log.warning("waiting for Kafka", cause=cause.str())
                time.sleep(0.1)
        raise KafkaException(KafkaError(KafkaError._FAIL, "the producer was abandoned"))
