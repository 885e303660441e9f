"""The way to Kafka: its clients, the group's topic names, and the questions that change nothing."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from dialwatch.errors import UserError
from dialwatch.kafka import permissions
from dialwatch.kafka.permissions import Forbidden
from dialwatch.settings import Settings

PATIENCE_SECONDS = 10
LARGEST_RECORD_BYTES = 1_000_000  # that dialwatch may write, which is librdkafka's limit
READ_PATIENCE_SECONDS = 120  # a dead writer's open transaction blocks readers until the broker aborts it

# Correctness rests on these, so [kafka] may not set them.
_RESERVED = (
    *("group.id", "transactional.id", "enable.idempotence", "acks", "isolation.level", "enable.auto.commit"),
    *("auto.offset.reset", "enable.partition.eof", "partition.assignment.strategy"),
)
_READER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 50,
    "queued.max.messages.kbytes": 16 << 10,
}
_WRITER = {"partitioner": "murmur2_random", "enable.idempotence": True, "compression.type": "lz4"}

# A broker that hangs keeps its connections open. Left to itself, a client would wait a minute for its answer, and
# might not learn of the new leaders for five.
_FAILOVER = {"socket.timeout.ms": 8000, "topic.metadata.refresh.interval.ms": 10_000}

_LEADER_CHANGES = (
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.FENCED_LEADER_EPOCH,
)

NO_ID = ""  # where Kafka gives a topic none, or a record is from a release that kept none
_ID_BEFORE_KAFKA_2_8 = "A" * 22

Client = TypeVar("Client", Consumer, Producer, AdminClient)
PartitionId = tuple[str, int]  # a topic and a partition


class Unreachable(UserError):
    """Kafka does not answer. That ends a command or a start, but a running worker waits."""


class Commit(NamedTuple):
    """A committed offset of the group, with the note that its transaction left."""

    offset: int
    frontier_ms: int = 0  # of a partition that is forwarded: the event time of its next calls
    mark: str = ""  # random, and the same for all of one transaction's offsets

    def at(self, source: PartitionId) -> TopicPartition:
        return TopicPartition(*source, self.offset, f"{self.mark} {self.frontier_ms}")


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = settings.topics
        if reserved := [name for name in _RESERVED if name in settings.kafka]:
            raise UserError(f"kafka.{reserved[0]} cannot be set: dialwatch's guarantees rest on its own value")
        own = (f"{settings.group}.{name}" for name in ("state", "snapshots", "models", "learner", "control", "replies"))
        self.state, self.snapshots, self.models, self.learner, self.control, self.replies = own
        self.queries = f"{settings.group}.queries"
        self.erasures = self.topics.erasures or f"{self.topics.calls}.erasures"  # which outlive any group
        self.rates = f"{settings.group}.rates"
        self.policy = f"{settings.group}.policy"
        self.sightings = f"{settings.group}.sightings"
        self.suspects = f"{settings.group}.suspects"
        self.totals = f"{settings.group}.totals"
        self.blocks = f"{settings.group}.blocks"
        self.cases = f"{settings.group}.cases"
        self.range_alerts = self.topics.range_alerts or f"{self.topics.alerts}.ranges"
        self.keyed_calls = f"{settings.group}.rekeyed" if settings.rekey else self.topics.calls
        self._trouble: KafkaError | None = None
        self._describes_topics = False
        self._tokens = permissions.Tokens(settings.oauth_callback) if settings.oauth_callback else None
        self.admin = self._client(AdminClient, {})

    def consumer(self, **overrides: Any) -> Consumer:
        return self._client(Consumer, {**_READER, "group.id": self.settings.group}, overrides)

    def producer(self, **overrides: Any) -> Producer:
        return self._client(Producer, _WRITER, overrides)

    def partition_counts(self) -> dict[str, int]:
        """Of every topic that we may see. Where Kafka does not answer, the error says why."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        self._trouble = None
        while True:
            try:
                found = self.admin.list_topics(timeout=2).topics
                return {name: len(topic.partitions) for name, topic in found.items() if not topic.error}
            except KafkaException as error:
                self.admin.poll(0)
                trouble = self._trouble or error.args[0]
                refused = trouble.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)
                if refused or time.monotonic() > deadline:
                    kind = UserError if refused else Unreachable
                    raise kind(f"cannot reach Kafka at {self.brokers}: {trouble.str()}") from None

    @property
    def brokers(self) -> str:
        return self.settings.kafka.get("bootstrap.servers", self.settings.brokers)

    def partitions_of(self, topic: str) -> list[PartitionId]:
        count = self.partition_counts().get(topic)
        if not count:
            self.require(describe=[topic])
            raise UserError(f"topic {topic} does not exist: has `dialwatch run` started here?")
        return [(topic, partition) for partition in range(count)]

    def require(self, read: Iterable[str] = (), write: Iterable[str] = (), describe: Iterable[str] = ()) -> None:
        """Raise Forbidden, which names all that is missing, unless this client may do these things to these topics.

        Ask before the first change, so that a job is not refused half way.
        """
        wanted = defaultdict(set)
        for operation, topics in (("read", read), ("write", write), ("describe", describe)):
            for topic in topics:
                wanted[topic].add(operation)
        self.partition_counts()  # which says why, if Kafka does not answer
        if missing := permissions.lacking(self.admin, wanted, PATIENCE_SECONDS):
            raise Forbidden(missing)

    def hidden(self, topics: Iterable[str]) -> list[str]:
        """Those that this client may not even see, so that it cannot tell whether they exist."""
        lacking = permissions.lacking(self.admin, {topic: {"describe"} for topic in topics}, PATIENCE_SECONDS)
        return [permission.rpartition(" ")[2] for permission in lacking]

    def ends(self, sources: Iterable[PartitionId]) -> dict[PartitionId, int]:
        """Past every record written, committed or not."""
        return self._offsets(sources, OffsetSpec.latest())

    def beginnings(self, sources: Iterable[PartitionId]) -> dict[PartitionId, int]:
        return self._offsets(sources, OffsetSpec.earliest())

    def topic_ids(self, names: Iterable[str]) -> dict[str, str | None]:
        """A topic that is deleted and made anew keeps its name, but not its id. None is for one that does not exist."""
        ids: dict[str, str | None] = dict.fromkeys(names, NO_ID)
        self._describes_topics = self._describes_topics or permissions.describes_topics(self.admin, PATIENCE_SECONDS)
        if not (ids and self._describes_topics):
            return ids
        answers = self.admin.describe_topics(TopicCollection(sorted(ids)), request_timeout=PATIENCE_SECONDS / 2)
        for name, answer in answers.items():
            try:
                found = str(answer.result().topic_id)
                ids[name] = NO_ID if found == _ID_BEFORE_KAFKA_2_8 else found
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    ids[name] = None
                elif error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise
        return ids

    def has_workers(self) -> bool:
        """Ask seldom: librdkafka can abort the process if a broker dies during the request."""
        group = self.settings.group
        answer = self.admin.describe_consumer_groups([group], request_timeout=PATIENCE_SECONDS)[group]
        try:
            return bool(answer.result().members)
        except KafkaException:
            return False

    def _offsets(self, sources: Iterable[PartitionId], spec: OffsetSpec) -> dict[PartitionId, int]:
        """A change of leaders is waited out."""
        asked = {TopicPartition(*source): spec for source in sources}
        level = IsolationLevel.READ_UNCOMMITTED
        deadline = time.monotonic() + PATIENCE_SECONDS
        while asked:
            answers = self.admin.list_offsets(asked, isolation_level=level, request_timeout=PATIENCE_SECONDS)
            try:
                return {(at.topic, at.partition): _offset_in(at, answer) for at, answer in answers.items()}
            except KafkaException as error:
                if error.args[0].code() not in _LEADER_CHANGES or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)
        return {}

    def _client(self, kind: type[Client], defaults: dict[str, Any], forced: dict[str, Any] | None = None) -> Client:
        common: dict[str, Any] = {
            "bootstrap.servers": self.settings.brokers,
            "client.id": "dialwatch",
            "reconnect.backoff.max.ms": 2000,
            **_FAILOVER,
        }
        if "transactional.id" in (forced or {}):
            del common["socket.timeout.ms"]  # librdkafka sets it just under the transaction's timeout
        hooks: dict[str, Any] = {"error_cb": self._note, "logger": _LIBRDKAFKA}
        if self._tokens:
            try:
                self._tokens()  # here, since librdkafka would hide why there is no token
            except permissions.NoToken as error:
                raise Unreachable(str(error)) from None
            common["sasl.mechanism"] = "OAUTHBEARER"
            hooks["oauth_cb"] = self._tokens
        try:
            return kind({**common, **defaults, **self.settings.kafka, **(forced or {}), **hooks})
        except KafkaException as error:
            raise UserError(f"in [kafka]: {error.args[0].str()}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error


def _offset_in(at: TopicPartition, answer: Future[Any]) -> int:
    """If a leader dies or is slow, librdkafka gives a negative offset and no error.

    A reader would take the partition for empty, and a restore would begin again from nothing.
    """
    if (offset := answer.result().offset) < 0:
        cause = f"the leader of partition {at.partition} of {at.topic} gave no offset"
        raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, cause))
    return offset


def read_commits(consumer: Consumer, sources: Iterable[PartitionId], seconds: float) -> dict[PartitionId, Commit]:
    """Of the partitions that have one. This waits until any open transaction that holds their offsets has ended."""
    commits = {}
    for at in consumer.committed([TopicPartition(*source) for source in sources], seconds):
        if at.error:
            raise KafkaException(at.error)
        mark, _, frontier = (at.metadata or "").partition(" ")
        if at.offset >= 0:
            commits[at.topic, at.partition] = Commit(at.offset, int(frontier) if frontier.isdecimal() else 0, mark)
    return commits


def text_key(message: Message) -> str:
    return (message.key() or b"").decode(errors="replace")


def offset_of(message: Message) -> int:
    return message.offset() or 0


def partition_of(message: Message) -> PartitionId:
    return message.topic() or "", message.partition() or 0


def is_refusal(error: KafkaError) -> bool:
    """Whether only a person can mend it, so that trying again is useless."""
    return "AUTHORIZATION" in error.name() or error.code() in (
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.INVALID_SESSION_TIMEOUT,
        KafkaError.INVALID_TRANSACTION_TIMEOUT,
        KafkaError.INCONSISTENT_GROUP_PROTOCOL,
        KafkaError.UNSUPPORTED_VERSION,
        KafkaError._UNSUPPORTED_FEATURE,
    )


def is_outage(error: Exception) -> bool:
    """Whether trying again later may help."""
    return not is_refusal(error.args[0]) if isinstance(error, KafkaException) else isinstance(error, Unreachable)


def cause_of(error: Exception) -> str:
    return error.args[0].str() if isinstance(error, KafkaException) else str(error)


def _is_news(record: logging.LogRecord) -> bool:
    """Every client gets all of [kafka], so notes that a setting is the other kind's are noise. So are repeats."""
    kind = record.getMessage().partition(" ")[0]
    now = time.monotonic()
    if kind == "CONFWARN" or (record.levelno > logging.DEBUG and now < _quiet_until.get(kind, 0)):
        return False
    _quiet_until[kind] = now + PATIENCE_SECONDS
    return True


_quiet_until: dict[str, float] = {}
_LIBRDKAFKA = logging.getLogger("dialwatch.kafka")
_LIBRDKAFKA.addFilter(_is_news)
_LIBRDKAFKA.addHandler(logging.NullHandler())
