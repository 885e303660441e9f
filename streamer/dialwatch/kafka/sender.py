"""Sending calls and labels to their topics, under the field names that the daemon expects there."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.intake import marked
from dialwatch.kafka.writer import Record, Writer
from dialwatch.records.messages import encode_label
from dialwatch.settings import Settings
from dialwatch_core.learning.labels import Label

if TYPE_CHECKING:
    from dialwatch.simulator import Traffic

DELIVERY_MS = 60_000


def calls_topic(cluster: Cluster) -> str:
    """Where the call topic holds a switch's own records, plain calls join them after their conversion."""
    return cluster.keyed_calls if cluster.settings.converts else cluster.topics.calls


def for_the_topic(settings: Settings, value: bytes) -> bytes:
    """A plain call, as the daemon expects to find it there."""
    if settings.converts:
        value = marked(value)
    elif settings.format:
        raise UserError(f"the daemon expects {settings.format} records on its topic, which dialwatch cannot write")
    elif settings.map or settings.dialect.unit != "s" or settings.dialect.costs_are_cents:
        call = msgspec.json.decode(value)
        if settings.dialect.costs_are_cents and isinstance(call.get("cost"), int | float):
            call["cost"] *= 100
        if settings.dialect.unit != "s" and "duration" in call:
            call["duration"] = f"{call['duration']} s"  # or the daemon would take it for its own unit
        value = _renamed(call, settings.map)
    return value


def label_for_the_topic(settings: Settings, label: Label) -> bytes:
    return _renamed(msgspec.json.decode(encode_label(label)), settings.label_map)


class Sender:
    def __init__(self, cluster: Cluster, delivery_ms: int = DELIVERY_MS) -> None:
        """With `delivery_ms` 0 it waits out any outage."""
        self.cluster = cluster
        self.calls_topic = calls_topic(cluster)
        self.sent = 0  # records, of which Kafka has all only after a `flush`
        self._ensured: set[str] = set()
        cluster.partition_counts()
        self._writer = Writer(cluster, delivery_ms / 1000, {"linger.ms": 5, "delivery.report.only.error": True})

    def call(self, key: bytes | str, value: bytes) -> None:
        self._send(self.calls_topic, key, for_the_topic(self.cluster.settings, value))

    def label(self, label: Label) -> None:
        self._send(self.cluster.topics.labels, label.subscriber, label_for_the_topic(self.cluster.settings, label))

    def flush(self) -> None:
        self._writer.flush()

    def play(self, traffic: Traffic, speed: float) -> Iterator[int]:
        """Send calls as they end and labels as they become known. Yields the calls sent, now and then."""
        self.cluster.require(write=[self.calls_topic, *[self.cluster.topics.labels] * bool(traffic.labels)])
        labels = deque(traffic.labels)
        began = time.monotonic()
        ends = (traffic.start + traffic.duration).tolist()
        for sent, (end, call) in enumerate(zip(ends, traffic.records(), strict=True)):
            while labels and (labels[0].known or 0) < end:
                self.flush()
                self.label(labels.popleft())
            if speed and (early := began + (end - ends[0]) / 1000 / speed - time.monotonic()) > 0.01:
                time.sleep(early)
            self.call(call["subscriber"], msgspec.json.encode(call))
            if sent % 1000 == 0:
                yield sent
        self.flush()
        for label in labels:
            self.label(label)
        self.flush()
        yield len(ends)

    def _send(self, topic: str, key: bytes | str, value: bytes) -> None:
        if topic not in self._ensured:
            self.cluster.require(write=[topic])
            topics.ensure(self.cluster, only=topic)
            self._ensured.add(topic)
        self._writer.put(Record(topic, key, value))
        self.sent += 1


def _renamed(fields: dict[str, Any], mapping: Mapping[str, str]) -> bytes:
    """A field is left out if the mapping has given its name another meaning."""
    taken = {theirs.split(".")[0] for theirs in mapping.values()}
    record: dict[str, Any] = {}
    for ours, field in fields.items():
        if ours in taken and ours not in mapping:
            continue
        *parents, leaf = mapping.get(ours, ours).split(".")
        branch = record
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = field
    return msgspec.json.encode(record)
