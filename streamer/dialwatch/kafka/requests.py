"""Asking the running workers for something, and hearing from them.

It goes through Kafka, so Kafka's permissions decide who may. Commands and labels go out on their own topics. The
replies topic brings back the answers to commands, the receipts for labels, and every partition's heartbeat.
"""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import msgspec
from confluent_kafka import Message

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster, offset_of, partition_of
from dialwatch.kafka.sender import label_for_the_topic
from dialwatch.kafka.tail import TopicTail
from dialwatch.kafka.writer import Origin, Record, Writer
from dialwatch.records.times import now_ms
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.schema import LEARNER, Command, Heartbeat, Receipt, Reply
from dialwatch_core.calls import SECOND
from dialwatch_core.learning.labels import Label

ANSWER_SECONDS = 45  # enough for a dead worker's partitions to find another
SILENT_MS = 15 * SECOND  # a partition with no heartbeat for so long has no worker
RECORDS_BACK = 100  # for each partition, which as a rule reaches back to a heartbeat with all of its incidents
MOST_RECEIPTS = 10_000

_QUERIES = ("explain", "dossier", "lines", "allowed", "allowed_habits", "held")  # which change nothing
_OF_PARTITIONS = (*_QUERIES, "allow", "judge", "range_fraud", "range_normal", "range_withdrawn")


def topic_for(cluster: Cluster, action: str) -> str:
    """Leave to ask, to change and to erase are each leave to write a topic. Workers obey a command only on its own."""
    return cluster.queries if action in _QUERIES else cluster.erasures if action == "forget" else cluster.control


class NoAnswer(UserError):
    """Kafka or the workers have not answered in time. What was sent may still take effect, and may be sent again."""


class Heartbeats:
    """The latest of each partition. One thread adds to it, and others may ask meanwhile."""

    def __init__(self) -> None:
        self.latest: dict[int, Heartbeat] = {}
        self._at_ms: dict[int, int] = {}

    def add(self, heartbeat: Heartbeat, at_ms: int) -> None:
        self._at_ms[heartbeat.partition] = at_ms
        self.latest = self.latest | {heartbeat.partition: heartbeat}

    @property
    def last_ms(self) -> int:
        return max((self._at_ms[partition] for partition in self.latest), default=0)

    def fresh(self, now_ms: int) -> list[Heartbeat]:
        return [
            heartbeat for partition, heartbeat in self.latest.items() if now_ms - self._at_ms[partition] < SILENT_MS
        ]

    def silent(self, now_ms: int) -> set[int]:
        partitions = max((heartbeat.partitions for heartbeat in self.latest.values()), default=0)
        return set(range(partitions)) - {heartbeat.partition for heartbeat in self.fresh(now_ms)}


class RequestClient:
    """One thread is `listening`, and calls `poll`. That thread may make requests, and so may any other meanwhile."""

    def __init__(
        self,
        cluster: Cluster,
        writer: Writer | None = None,
        on_heartbeat: Callable[[Heartbeat, int], object] | None = None,
    ) -> None:
        """`on_heartbeat` also gets the time on the worker's clock."""
        self.heartbeats = Heartbeats()
        self._cluster = cluster
        self._on_heartbeat = on_heartbeat
        self._listener: threading.Thread | None = None
        self._news = threading.Condition()  # of a change to either of the next two
        self._replies: dict[str, dict[int, Reply]] = {}  # to the commands that somebody waits for, by partition
        self._receipts: dict[Origin, Receipt] = {}  # the latest
        if writer:
            self.writer = writer

    @cached_property
    def writer(self) -> Writer:
        return Writer(self._cluster)

    @contextmanager
    def listening(self, recent: bool = False) -> Iterator[RequestClient]:
        """From now on, or with `recent` from a little before."""
        cluster = self._cluster
        cluster.partitions_of(cluster.replies)
        back = RECORDS_BACK * len(cluster.partitions_of(cluster.state)) if recent else 0
        with closing(TopicTail(cluster, [cluster.replies], back=back)) as self.tail:
            self._listener = threading.current_thread()
            yield self

    def poll(self, wait_seconds: float) -> None:
        for message in self.tail.poll(wait_seconds):
            with suppress(Damaged):
                self._hear(message, is_new=offset_of(message) >= self.tail.ends.get(partition_of(message), 0))

    def catch_up(self) -> None:
        """Hear what was said lately, for as long as that is prompt."""
        self._wait(lambda: self.tail.is_caught_up, PATIENCE_SECONDS)

    def ask(
        self, action: Any, partitions: int, seconds: float, first: bool = False, id: str = "", **details: Any
    ) -> dict[int, Any]:
        """The answer of every call partition, and of the LEARNER where the action concerns it.

        With `first`, it is enough that one has something to say. A rollback is obeyed once for each `id`.
        """
        command = Command(id or uuid.uuid4().hex, action, **details)
        expected = {*range(partitions)} if action in _OF_PARTITIONS else {*range(partitions), LEARNER}
        key = str(command.key) if action == "forget" else None  # that topic is compacted
        replies: dict[int, Reply] = {}
        self._replies[command.id] = replies

        def are_enough() -> bool:
            return expected <= replies.keys() or (first and any(reply.json != b"null" for reply in replies.values()))

        try:
            self.writer.write([Record(topic_for(self._cluster, action), key, pack("command", command), 0)])
            self._wait(are_enough, seconds)
        finally:
            with self._news:
                del self._replies[command.id]
        if not are_enough():
            some = f" for {len(expected - replies.keys())} of the group's {len(expected)} parts" if replies else ""
            raise NoAnswer(f"the workers have not answered{some}")
        if errors := [reply.error for reply in replies.values() if reply.error]:
            raise UserError(errors[0])
        return {partition: msgspec.json.decode(reply.json) for partition, reply in replies.items()}

    def send_label(self, label: Label, headers: dict[str, str | bytes | None], at_ms: int = 0) -> Origin:
        value = label_for_the_topic(self._cluster.settings, label)
        record = Record(self._cluster.topics.labels, label.subscriber, value, timestamp=at_ms, headers=headers)
        return self.writer.write([record])

    def receipt(self, label: Origin, seconds: float, is_hopeless: Callable[[], bool] = lambda: False) -> Receipt | None:
        self._wait(lambda: label in self._receipts or is_hopeless(), seconds)
        return self._receipts.get(label)

    def _wait(self, has_come: Callable[[], bool], seconds: float) -> None:
        if threading.current_thread() is self._listener:
            deadline = time.monotonic() + seconds
            while not has_come() and time.monotonic() < deadline:
                self.poll(0.05)
        else:
            with self._news:
                self._news.wait_for(has_come, seconds)

    def _hear(self, message: Message, is_new: bool) -> None:
        if message.key() == b"pulse":
            heartbeat = unpack("pulse", message.value(), Heartbeat)
            written_ms = message.timestamp()[1]
            self.heartbeats.add(heartbeat, now_ms() if is_new else written_ms)
            if self._on_heartbeat:
                self._on_heartbeat(heartbeat, written_ms)
            return
        with self._news:
            if message.key() != b"receipt":
                reply = unpack("reply", message.value(), Reply)
                self._replies.get(reply.command, {})[reply.partition] = reply
            elif is_new:
                receipt = unpack("receipt", message.value(), Receipt)
                self._receipts.setdefault(receipt.label, receipt)
                if len(self._receipts) > MOST_RECEIPTS:
                    del self._receipts[next(iter(self._receipts))]
            self._news.notify_all()


def ask(cluster: Cluster, action: Any, **details: Any) -> dict[int, Any]:
    """One request of a command that then ends."""
    cluster.require(read=[cluster.replies], write=[topic_for(cluster, action)], describe=[cluster.state])
    cluster.partitions_of(topic_for(cluster, action))
    partitions = len(cluster.partitions_of(cluster.state))
    with RequestClient(cluster).listening() as client:
        try:
            return client.ask(action, partitions, ANSWER_SECONDS, **details)
        except NoAnswer as error:
            advice = f"is group {cluster.settings.group} running, ready and caught up? The command stays queued"
            raise NoAnswer(f"{error} in {ANSWER_SECONDS} s: {advice}") from None
