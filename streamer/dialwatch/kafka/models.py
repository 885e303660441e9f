"""The models topic: the learner's latest versions, and a longer trail of those that a refresh or import replaced."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import Message

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.table import Table
from dialwatch.records.times import now_ms
from dialwatch.storage.envelope import Damaged, unpack_model
from dialwatch_core.learning.learner import Learner, Lesson
from dialwatch_core.model.model import Model

RECENT = 20
KEPT = 30


class Published(NamedTuple):
    """A version may be written again, as when it is frozen or replaced. How and when it was made then stay the same."""

    model: Model
    cause: str
    frozen: bool
    at_ms: int
    answered_ms: int = 0  # the event time of the latest sample that the learner had dealt with
    lessons: tuple[Lesson, ...] = ()  # the latest verdicts that the version before had not
    source: int | None = None  # the version that a rollback brought back

    @classmethod
    def of(cls, message: Message) -> Published:
        headers = dict(message.headers() or [])
        cause = str(headers.get("cause") or b"", "ascii", "replace")  # type: ignore[arg-type]
        frozen = headers.get("frozen") == b"1"

        def header(name: str, kind: Any, otherwise: Any) -> Any:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(headers.get(name) or b"", type=kind)
            return otherwise

        times = header("made", int, message.timestamp()[1]), header("answered", int, 0)
        origin = header("lessons", tuple[Lesson, ...], ()), header("source", int, None)
        return cls(unpack_model(message.value()), cause, frozen, *times, *origin)

    @classmethod
    def following(cls, last: Published | None, learner: Learner, cause: str, answered_ms: int = 0) -> Published:
        """The learner's model as it is now. Only a new version gets the cause, and takes the learner's lessons."""
        model, progress = learner.model, learner.progress
        if last and last.model.version == model.version:
            return last._replace(model=model, frozen=progress.frozen, answered_ms=answered_ms)
        lessons = tuple(learner.lessons)
        learner.lessons.clear()
        source = next((one.source for one in progress.rollbacks[-1:] if one.version == model.version), None)
        return cls(model, cause, progress.frozen, now_ms(), answered_ms, lessons, source)

    @property
    def headers(self) -> dict[str, str | bytes | None]:
        values = {"frozen": int(self.frozen), "made": self.at_ms, "answered": self.answered_ms}
        origin = {"lessons": self.lessons, "source": self.source}
        return {"cause": self.cause, **{name: json.dumps(value) for name, value in (values | origin).items()}}


def history(cluster: Cluster) -> list[Published]:
    """Every sound model that compaction must keep, oldest first. The last is live."""
    versions = {one.model.version: one for one in sound(Table(cluster, cluster.models).load().rows.values())}
    return [versions[version] for version in sorted(versions)]


def sound(messages: Iterable[Message]) -> Iterator[Published]:
    for message in messages:
        with suppress(Damaged):
            yield Published.of(message)


def find(cluster: Cluster, version: int | None = None, earlier: bool = False) -> Published:
    """A stored version, or else the live one. With `earlier` it is the one before, but never what was rolled back."""
    cluster.require(read=[cluster.models])
    cluster.partitions_of(cluster.models)
    stored = history(cluster)
    chosen = stored if version is None else [one for one in stored if one.model.version == version]
    if version is None and earlier:
        chosen = _before_the_live_one(stored)
    if not chosen:
        raise UserError("no such model is stored: `dialwatch model list` shows those that are")
    return chosen[-1]


def _before_the_live_one(stored: list[Published]) -> list[Published]:
    """A version that a rollback made stands in the place of its source."""
    sources = {one.model.version: one.source for one in stored}
    version = max(sources, default=0)
    while (source := sources.get(version)) is not None and source < version:
        version = source
    return [one for one in stored if one.model.version < version]
