"""The models topic: the learner's latest versions, and a longer trail of those that a refresh or import replaced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import Message

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.table import Table
from dialwatch.storage.envelope import Damaged, unpack_model
from dialwatch_core.model.model import Model

RECENT = 20
KEPT = 30


class Published(NamedTuple):
    model: Model
    cause: str
    frozen: bool
    at_ms: int
    answered_ms: int = 0  # the event time of the latest sample that the learner had dealt with

    @classmethod
    def of(cls, message: Message) -> Published:
        headers = dict(message.headers() or [])
        cause = str(headers.get("cause") or b"", "ascii", "replace")  # type: ignore[arg-type]
        frozen = headers.get("frozen") == b"1"
        answered = headers.get("answered") or b""
        answered_ms = int(answered) if answered.isdigit() else 0
        return cls(unpack_model(message.value()), cause, frozen, message.timestamp()[1], answered_ms)


def history(cluster: Cluster) -> list[Published]:
    """Every sound model that compaction must keep, oldest first. The last is live."""
    versions = {one.model.version: one for one in sound(Table(cluster, cluster.models).load().rows.values())}
    return [versions[version] for version in sorted(versions)]


def sound(messages: Iterable[Message]) -> Iterator[Published]:
    for message in messages:
        with suppress(Damaged):
            yield Published.of(message)


def find(cluster: Cluster, version: int | None = None, back: int = 0) -> Published:
    """A stored version, or the one `back` from the live model."""
    cluster.require(read=[cluster.models])
    cluster.partitions_of(cluster.models)
    stored = history(cluster)
    chosen = [p for p in stored if p.model.version == version] if version is not None else stored[: len(stored) - back]
    if not chosen:
        raise UserError("no such model is stored: `dialwatch model list` shows those that are")
    return chosen[-1]
