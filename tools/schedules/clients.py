"""Stand-ins for confluent-kafka's three clients, with the faults that the real ones have shown."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_INVALID, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AclOperation, OffsetSpec

from tools.schedules.broker import MOST_MESSAGE_BYTES, Broker, Log, PartitionId, Transaction
from tools.schedules.group import Group, Member
from tools.schedules.scheduler import Killed, Scheduler

# What may go wrong in one call of a client.
FAULTS = ("fall_back", "no_leader", "abort", "hang", "time_out", "fatal")


class Blocked(AssertionError):
    """A worker waited for Kafka on the thread that scores."""


@dataclass
class Kafka:
    """What all the clients of one schedule share."""

    scheduler: Scheduler
    rng: random.Random
    broker: Broker
    group: Group
    note: Callable[[str], None]
    chances: dict[str, float] = field(default_factory=dict)  # of each of FAULTS
    dealt: Counter[str] = field(default_factory=Counter)
    unreadable: set[str] = field(default_factory=set)  # topics, for lack of permission

    def strikes(self, fault: str) -> bool:
        if fault not in self.chances or self.rng.random() >= self.chances[fault]:
            return False
        self.dealt[fault] += 1
        self.note(f"fault: {fault}")
        return True

    def round_trip(self) -> None:
        thread = self.scheduler.thread
        if thread and thread.must_not_block:
            raise Blocked
        if thread:
            self.scheduler.sleep(self.rng.random() * (0.5 if self.rng.random() < 0.03 else 0.01))


def _error(code: int, **flags: bool) -> KafkaException:
    return KafkaException(KafkaError(code, None, **flags))


def _event(source: PartitionId, offset: int, code: int) -> Message:
    return Message(*source, offset, None, None, None, KafkaError(code))


class Consumer:
    def __init__(self, kafka: Kafka, config: dict[str, Any]) -> None:
        self._kafka = kafka
        self._resets = config["auto.offset.reset"] != "error"
        self._reads_committed = config["isolation.level"] == "read_committed"
        self._positions: dict[PartitionId, int] = {}
        self._told_ends: dict[PartitionId, int] = {}
        self._member: Member | None = None
        self._callbacks: dict[str, Callable[[Consumer, list[TopicPartition]], None]] = {}
        self._held: list[PartitionId] = []  # of the group's partitions, as the application knows them

    def subscribe(self, topics: list[str], on_assign: Any, on_revoke: Any, on_lost: Any) -> None:
        thread = self._kafka.scheduler.thread
        assert thread
        thread.must_not_block = True
        self._callbacks = {"assign": on_assign, "revoke": on_revoke, "lost": on_lost}
        self._member = Member(thread.process, topics)
        self._kafka.group.join(self._member)

    def memberid(self) -> str:
        return "member"

    def consumer_group_metadata(self) -> tuple[Member, int]:
        assert self._member
        return self._member, self._member.generation

    def incremental_assign(self, assigned: list[TopicPartition]) -> None:
        for at in assigned if self._member is None else ():
            assert at.offset != OFFSET_BEGINNING, "librdkafka may go back to the beginning later"
            self._positions[at.topic, at.partition] = at.offset
            self._told_ends.pop((at.topic, at.partition), None)

    def incremental_unassign(self, partitions: list[TopicPartition]) -> None:
        for at in partitions:
            del self._positions[at.topic, at.partition]

    def pause(self, partitions: list[TopicPartition]) -> None:
        assert self._member, "only the group's consumer is paused, and it fetches nothing here"

    def get_watermark_offsets(self, at: TopicPartition, cached: bool) -> tuple[int, int]:
        log = self._kafka.broker.log((at.topic, at.partition))
        return (log.start, log.end) if log else (OFFSET_INVALID, OFFSET_INVALID)

    def committed(self, partitions: list[TopicPartition], seconds: float) -> list[TopicPartition]:
        kafka = self._kafka
        sources = [(at.topic, at.partition) for at in partitions]
        deadline = kafka.scheduler.now + seconds
        kafka.round_trip()
        unstable = kafka.broker.unstable if self._reads_committed else []
        while any(source in transaction.offsets for transaction in unstable for source in sources):
            if kafka.scheduler.now > deadline:
                raise _error(KafkaError._TIMED_OUT)
            kafka.scheduler.sleep(0.1)
        return [TopicPartition(*source, *kafka.broker.offsets.get(source, [OFFSET_INVALID])) for source in sources]

    def consume(self, most: int, wait_seconds: float) -> list[Message]:
        """An idle wait is long, so that a schedule has few turns."""
        kafka = self._kafka
        if self._member:
            kafka.scheduler.sleep(0.001)
            self._hear_from_the_group(self._member)
            return []
        consumed: list[Message] = []
        for source in self._positions:
            consumed += self._fetch(source, most - len(consumed))
        if wait_seconds:
            kafka.scheduler.sleep(kafka.rng.random() * 0.05 if consumed else 0.1 + kafka.rng.random() * 0.5)
        return consumed

    def close(self) -> None:
        thread = self._kafka.scheduler.thread
        if self._member and thread and not thread.process.is_dead:
            thread.must_not_block = False
            try:
                self._call_back("revoke" if self._member in self._kafka.group.members else "lost", self._held)
            finally:
                if not thread.process.is_dead:
                    self._kafka.group.remove(self._member)

    def _hear_from_the_group(self, member: Member) -> None:
        group = self._kafka.group
        if member not in group.members:
            self._call_back("lost", self._held)
            self._member = Member(member.process, member.topics)
            group.join(self._member)
            return
        member.generation = group.generation
        while member.events:
            kind, sources = member.events.popleft()
            self._call_back(kind, sources)
            if kind == "revoke":
                group.release(member, sources)

    def _call_back(self, kind: str, sources: list[PartitionId]) -> None:
        if sources:
            self._kafka.note(f"{kind} {sources}")
        self._held = [*self._held, *sources] if kind == "assign" else [s for s in self._held if s not in sources]
        self._callbacks[kind](self, [TopicPartition(*source) for source in sources])

    def _fetch(self, source: PartitionId, most: int) -> list[Message]:
        kafka = self._kafka
        log = kafka.broker.log(source)
        position = self._positions[source]
        if log is None or not most or position == log.end == self._told_ends.get(source):
            return []
        if source[0] in kafka.unreadable:
            return [_event(source, position, KafkaError.TOPIC_AUTHORIZATION_FAILED)]
        if not log.start <= position <= log.end:
            if not self._resets:
                return [_event(source, position, KafkaError._AUTO_OFFSET_RESET)]
            position = log.start
        most = kafka.rng.randint(1, min(most, 5)) if kafka.rng.random() < 0.2 else most
        messages = log.read(position, most)
        position = (messages[-1].offset() or 0) + 1 if len(messages) == most else max(log.stable_end, position)
        self._positions[source] = position
        if messages:
            messages = self._stray(source, log, messages)
        if self._positions[source] == log.stable_end != self._told_ends.get(source):
            self._told_ends[source] = position
            messages.append(_event(source, position, KafkaError._PARTITION_EOF))
        return messages

    def _stray(self, source: PartitionId, log: Log, messages: list[Message]) -> list[Message]:
        kafka = self._kafka
        if kafka.strikes("fall_back") and (again := log.read(kafka.rng.randint(0, messages[-1].offset() or 0), 3)):
            self._positions[source] = (again[-1].offset() or 0) + 1
            return messages + again
        return messages


class Producer:
    def __init__(self, kafka: Kafka, config: dict[str, Any]) -> None:
        self._kafka = kafka
        self._name = config["transactional.id"]
        self._timeout_seconds = int(config["transaction.timeout.ms"]) / 1000
        self._epoch = 0
        self._queued: list[tuple[Any, ...]] = []
        self._transaction = Transaction()

    def init_transactions(self, seconds: float) -> None:
        self._kafka.round_trip()
        self._epoch = self._kafka.broker.fence(self._name)
        self._await_markers()

    def begin_transaction(self) -> None:
        self._await_markers()
        self._check_epoch()
        self._transaction = self._kafka.broker.begin(self._name, self._timeout_seconds)

    def produce(
        self,
        topic: str,
        value: Any,
        key: Any,
        partition: int,
        on_delivery: None,
        timestamp: int = 0,
        headers: Any = None,
    ) -> None:
        thread = self._kafka.scheduler.thread
        if thread and thread.process.is_dead:
            raise Killed
        if len(value or b"") > MOST_MESSAGE_BYTES:
            raise _error(KafkaError.MSG_SIZE_TOO_LARGE)
        self._queued.append((topic, key, value, partition, timestamp, headers))

    def send_offsets_to_transaction(self, offsets: list[TopicPartition], membership: Any, seconds: float) -> None:
        kafka = self._kafka
        self._deliver(kafka.rng.randint(0, len(self._queued)))
        self._request()
        if not kafka.group.accepts(*membership):
            raise _error(KafkaError.ILLEGAL_GENERATION, txn_requires_abort=True)
        self._transaction.offsets = {(at.topic, at.partition): (at.offset, at.metadata or "") for at in offsets}
        if self._transaction not in kafka.broker.unstable:
            kafka.broker.unstable.append(self._transaction)
        self._answer()

    def commit_transaction(self, seconds: float) -> None:
        if self._transaction.committed is not True:
            self._deliver(len(self._queued))
            self._request()
            self._kafka.broker.decide(self._transaction, True)
            self._kafka.note(f"committed {[offset for offset, _ in self._transaction.offsets.values()]}")
        self._answer()

    def abort_transaction(self, seconds: float) -> None:
        self._queued.clear()
        self._kafka.round_trip()
        self._check_epoch()
        if self._transaction.committed is None:
            self._kafka.broker.decide(self._transaction, False)
        self._answer()

    def _deliver(self, count: int) -> None:
        self._kafka.round_trip()
        self._check_epoch()
        records = self._queued[:count]
        del self._queued[:count]
        for record in records:
            if record[0] not in self._kafka.broker.topics:
                raise _error(KafkaError.UNKNOWN_TOPIC_OR_PART, txn_requires_abort=True)
            self._kafka.broker.append(*record, transaction=self._transaction)  # type: ignore[misc]

    def _request(self) -> None:
        """What may befall a request before the broker acts on it."""
        self._answer()
        self._check_epoch()
        if self._kafka.strikes("abort"):
            raise _error(KafkaError._TIMED_OUT, txn_requires_abort=True)

    def _answer(self) -> None:
        """What may befall a request on its way, in either direction."""
        kafka = self._kafka
        kafka.round_trip()
        if kafka.strikes("hang"):
            kafka.scheduler.sleep(kafka.rng.uniform(4, 12))
        if kafka.strikes("time_out"):
            raise _error(KafkaError._TIMED_OUT, retriable=True)
        if kafka.strikes("fatal"):
            raise _error(KafkaError._FATAL, fatal=True)

    def _check_epoch(self) -> None:
        if self._epoch != self._kafka.broker.epochs[self._name]:
            raise _error(KafkaError._FENCED, fatal=True)

    def _await_markers(self) -> None:
        last = self._kafka.broker.latest.get(self._name)
        while last and last.unmarked:
            self._kafka.scheduler.sleep(0.05)


class Answer:
    """In place of an admin client's Future."""

    def __init__(self, kafka: Kafka, value: object) -> None:
        self._kafka = kafka
        self._value = value
        self._due = kafka.scheduler.now + 0.001

    def done(self) -> bool:
        return self._kafka.scheduler.now >= self._due

    def result(self) -> object:
        if not self.done():
            self._kafka.round_trip()
        if isinstance(self._value, KafkaException):
            raise self._value
        return self._value


class AdminClient:
    def __init__(self, kafka: Kafka, config: dict[str, Any]) -> None:
        self._kafka = kafka

    def list_topics(self, timeout: float) -> SimpleNamespace:
        self._kafka.round_trip()
        topics = self._kafka.broker.topics
        described = {name: SimpleNamespace(partitions=topic.logs, error=None) for name, topic in topics.items()}
        return SimpleNamespace(topics=described, controller_id=1, brokers=[1])

    def describe_topics(self, asked: Any, **_: object) -> dict[str, Answer]:
        answers = {}
        for name in asked.topic_names:
            topic = self._kafka.broker.topics.get(name)
            value = topic and SimpleNamespace(topic_id=topic.id, authorized_operations=[AclOperation.ALL])
            answers[name] = Answer(self._kafka, value or _error(KafkaError.UNKNOWN_TOPIC_OR_PART))
        return answers

    def list_offsets(self, asked: dict[TopicPartition, OffsetSpec], **_: object) -> dict[TopicPartition, Answer]:
        answers = {}
        for at, spec in asked.items():
            log = self._kafka.broker.log((at.topic, at.partition))
            if log is None:
                answers[at] = Answer(self._kafka, _error(KafkaError.UNKNOWN_TOPIC_OR_PART))
            elif self._kafka.strikes("no_leader"):
                failures = [_error(KafkaError._TIMED_OUT), SimpleNamespace(offset=OFFSET_INVALID)]
                answers[at] = Answer(self._kafka, self._kafka.rng.choice(failures))
            else:
                offset = log.start if isinstance(spec, type(OffsetSpec.earliest())) else log.end
                answers[at] = Answer(self._kafka, SimpleNamespace(offset=offset))
        return answers
