"""Committing output, state and offsets together, or not at all.

A transaction opens and ends within one call to `commit`, so none is ever open during a rebalance. Each one
carries offsets, even if they have not moved: that is where the group fences a worker that it has given up on.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

import structlog
from confluent_kafka import KafkaException, TopicPartition

from dialwatch.cluster import Cluster, is_refusal
from dialwatch.daemon.outbox import Record

TIMEOUT_MS = 10_000  # a dead worker's open transaction blocks readers this long
CALL_SECONDS = 5
STOP_PATIENCE_SECONDS = 10

log = structlog.get_logger()


class Transactions:
    """Raises KafkaException where the outcome is unknown. Then only Kafka knows the state: start over."""

    def __init__(self, cluster: Cluster, name: str, stopping: threading.Event) -> None:
        self._stopping = stopping
        timeout = cluster.settings.kafka.get("transaction.timeout.ms", TIMEOUT_MS)
        self._producer = cluster.producer(**{"transactional.id": name, "transaction.timeout.ms": timeout})
        self._insist(self._producer.init_transactions)

    def commit(self, records: Iterable[Record], offsets: list[TopicPartition], membership: object) -> bool:
        """False if it was aborted, as an ordinary rebalance may cause. The same records can then be sent again."""
        producer = self._producer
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
            log.info("transaction aborted", cause=cause.str())
        self._insist(producer.abort_transaction)
        return False

    def _send(self, records: Iterable[Record]) -> None:
        produce = self._producer.produce
        for topic, key, value, partition, timestamp, headers in records:
            while True:
                try:
                    produce(topic, value, key, partition, timestamp=timestamp, headers=headers)
                    break
                except BufferError:  # back-pressure; the transaction's timeout bounds the wait
                    self._producer.poll(0.02)

    def _insist(self, call: Callable[[float], object]) -> None:
        began = time.monotonic()
        while True:
            try:
                call(CALL_SECONDS)
                return
            except KafkaException as error:
                given_up = self._stopping.is_set() and time.monotonic() - began > STOP_PATIENCE_SECONDS
                if given_up or not error.args[0].retriable():
                    raise
                log.warning("waiting for Kafka", cause=error.args[0].str())
                time.sleep(0.1)
