"""Writing records. All but the workers' transactions go through a `Writer`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from dialwatch.kafka import permissions
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster, offset_of, partition_of

ANY_PARTITION = -1  # which leaves it to the key

Origin = tuple[int, int]  # a record's partition and offset


class Record(msgspec.Struct, gc=False):
    """A struct, since the scores topic makes one for every call."""

    topic: str
    key: bytes | str | None
    value: bytes | None
    partition: int = ANY_PARTITION
    timestamp: int = 0
    headers: dict[str, str | bytes | None] | None = None


class Writer:
    """One producer, which threads may share. It is replaced after an error that it may not outlive."""

    def __init__(
        self, cluster: Cluster, patience_seconds: float = PATIENCE_SECONDS, tuning: Mapping[str, Any] | None = None
    ) -> None:
        """With no patience at all, it waits out any outage."""
        config = {"delivery.timeout.ms": round(patience_seconds * 1000), "linger.ms": 1, **(tuning or {})}
        self._connect = partial(cluster.producer, **config)
        self._producer = self._connect()
        self._failure: KafkaException | None = None  # the first, of the records that were `put`

    def write(self, records: Iterable[Record]) -> Origin:
        """Returns once Kafka has them all, with the origin of the last."""
        with self._renewing() as producer:
            delivery = self._send(producer, list(records), waits_for_room=True)
            while not delivery.done():
                producer.poll(0.005)
        return delivery.result()

    def send(self, records: Sequence[Record]) -> Future[Origin]:
        """The same without waiting, while another thread runs `poll`. A full queue raises BufferError."""
        return self._send(self._producer, records, waits_for_room=False)

    def poll(self, wait_seconds: float) -> None:
        with self._renewing() as producer:
            producer.poll(wait_seconds)

    def put(self, record: Record) -> None:
        """One of a stream of records. Kafka has them only after a `flush`."""
        while not produce(self._producer, record, self._note_failure):
            self._producer.poll(0.02)
            if self._failure:
                raise self._failure

    def flush(self) -> None:
        self._producer.flush()
        if self._failure:
            raise self._failure

    def _send(self, producer: Producer, records: Sequence[Record], waits_for_room: bool) -> Future[Origin]:
        delivery: Future[Origin] = Future()
        delivery.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it
        heard: list[tuple[KafkaError | None, Message]] = []
        count = itertools.count(1)

        def hear(error: KafkaError | None, message: Message) -> None:
            heard.append((error, message))
            if next(count) < len(records):
                return
            if failures := [_failure(error, message) for error, message in heard if error]:
                delivery.set_exception(failures[0])
            else:
                delivery.set_result(max((partition_of(message)[1], offset_of(message)) for _, message in heard))

        for record in records:
            while not produce(producer, record, hear):
                if not waits_for_room:
                    raise BufferError
                producer.poll(0.005)
        if not records:
            delivery.set_result((0, -1))
        return delivery

    def _note_failure(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._failure:
            self._failure = _failure(error, message)

    @contextmanager
    def _renewing(self) -> Iterator[Producer]:
        try:
            yield self._producer
        except KafkaException:
            self._producer = self._connect()
            raise


def produce(
    producer: Producer, record: Record, on_delivery: Callable[[KafkaError | None, Message], None] | None = None
) -> bool:
    """Returns whether the producer's queue had room."""
    topic, key, value, partition = record.topic, record.key, record.value, record.partition
    try:
        if record.timestamp or record.headers:
            producer.produce(
                topic, value, key, partition, on_delivery, timestamp=record.timestamp, headers=record.headers
            )
        else:  # arguments by name take the client much longer
            producer.produce(topic, value, key, partition, on_delivery)
    except BufferError:
        return False
    return True


def _failure(error: KafkaError, message: Message) -> KafkaException:
    return KafkaException(permissions.named(error, "write", message.topic()))
