"""A compacted topic as a table: the latest record of each key, where a record with no value deletes its key."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import structlog
from confluent_kafka import Message

from dialwatch.kafka.cluster import Cluster, partition_of, text_key
from dialwatch.kafka.tail import TopicTail, read, while_moving
from dialwatch.kafka.writer import Record
from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.ranges import pack_without_arrays

Change = tuple[str, Any]  # a key, and its record or None

log = structlog.get_logger()


class Table:
    """One partition. `load` reads it as it is now. Or `follow` it in a `closing` block, and `poll` for what changes.

    `decode` makes a record of a key and its message. One that raises Damaged is passed over, and one that gives None is
    not kept. The records are in `rows`, in the order of their last change, unless `apply` takes the changes instead.
    """

    tail: TopicTail  # once it is followed

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        partition: int = 0,
        decode: Callable[[str, Message], Any] = lambda key, message: message,
        apply: Callable[[list[Change]], object] | None = None,
    ) -> None:
        self.rows: dict[str, Any] = {}
        self._cluster = cluster
        self._source = (topic, partition)
        self._decode = decode
        self._apply = apply or self._keep
        self._loaded_end = 0

    def load(self, cancel: threading.Event | None = None) -> Self:
        self.reload(cancel)
        return self

    def reload(self, cancel: threading.Event | None = None) -> bool:
        """Read it all again if its end has moved, and return whether it had. No client is held in between."""
        end = self._cluster.ends([self._source])[self._source]
        if end == self._loaded_end:
            return False
        self.rows = {}
        for messages in read(self._cluster, self._source, stop=end, cancel=cancel):
            self._take(messages)
        self._loaded_end = end
        return True

    def follow(self, stored: Mapping[str, int] | None = None) -> Self:
        """From the beginning, or from a bookmark of an earlier tail."""
        self._cluster.ends([self._source])  # which raises if the topic is missing
        self.tail = TopicTail(self._cluster, [self._source[0]], stored)
        return self

    def poll(self, wait_seconds: float = 0) -> bool:
        """Returns whether any record came."""
        messages = [message for message in self.tail.poll(wait_seconds) if partition_of(message) == self._source]
        if messages:
            self._take(messages)
        return bool(messages)

    def catch_up(self) -> None:
        for _ in while_moving(self._source[0], lambda: self.tail.positions, lambda: self.tail.is_caught_up):
            self.poll(0.02)

    def close(self) -> None:
        self.tail.close()

    def _take(self, messages: list[Message]) -> None:
        changes = []
        for message in messages:
            key = text_key(message)
            try:
                changes.append((key, None if message.value() is None else self._decode(key, message)))
            except Damaged:
                log.warning("a damaged record is passed over", topic=message.topic(), offset=message.offset())
        self._apply(changes)

    def _keep(self, changes: list[Change]) -> None:
        for key, record in changes:
            self.rows.pop(key, None)
            if record is not None:
                self.rows[key] = record


def by_kind(types: Mapping[str, Any]) -> Callable[[str, Message], Any]:
    """A `decode` for keys of the form `kind/name`. A record from a newer release raises."""

    def decode(key: str, message: Message) -> Any:
        kind = key.partition("/")[0]
        record: Any = unpack(kind, message.value(), types.get(kind, object))
        if kind not in types:
            raise Damaged("its key is not one of this topic's")
        return record

    return decode


def records_of(topic: str, changes: Iterable[Change]) -> Iterator[Record]:
    """What `by_kind` reads."""
    for key, record in changes:
        yield Record(topic, key, None if record is None else pack_without_arrays(key.partition("/")[0], record), 0)
