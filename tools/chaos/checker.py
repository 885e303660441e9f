"""What the topics say happened. Of dialwatch it borrows only the decoding of stored records."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from dialwatch.storage.envelope import unpack, unpack_model
from dialwatch.storage.schema import PartitionCheckpoint
from dialwatch_core.learning.examples import Example
from dialwatch_core.windows.windows import subscriber_key


@dataclass
class Findings:
    checked: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)
    duplicated: Counter[str] = field(default_factory=Counter)
    windows_wrong: int = 0
    instances: list[str] = field(default_factory=list)  # a few of the records that were lost or doubled

    def compare(self, what: str, expected: Iterable[object], found: Iterable[object]) -> None:
        """What is expected and not found is lost. What is found and not expected counts as a duplicate."""
        owed = Counter(expected)
        seen = Counter(found)
        self.checked[what] += owed.total()
        self.lost[what] += (owed - seen).total()
        self.duplicated[what] += (seen - owed).total()
        for fault, records in (("lost", owed - seen), ("doubled", seen - owed)):
            self.instances += [f"{what} {fault}: {record!r:.300}" for record in list(records)[:3]]

    def add(self, other: "Findings") -> None:
        self.checked.update(other.checked)
        self.lost.update(other.lost)
        self.duplicated.update(other.duplicated)
        self.windows_wrong += other.windows_wrong
        self.instances += other.instances

    @property
    def clean(self) -> bool:
        return not (self.lost.total() or self.duplicated.total() or self.windows_wrong)


def ends_of(bootstrap: str, topic: str) -> dict[int, int]:
    """Each partition's end offset. This retries, since a broker that has just come back may lead no partition yet."""
    for _ in range(60):
        with suppress(KafkaException):
            return _ends_of(bootstrap, topic)
        time.sleep(0.5)
    return _ends_of(bootstrap, topic)


def _ends_of(bootstrap: str, topic: str) -> dict[int, int]:
    admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})
    partitions = admin.list_topics(topic, timeout=60).topics[topic].partitions
    asked = {TopicPartition(topic, p): OffsetSpec.latest() for p in partitions}
    answers = admin.list_offsets(asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=60)
    ends = {at.partition: answer.result().offset for at, answer in answers.items()}
    if min(ends.values(), default=0) < 0:  # librdkafka's way to say that a leader did not answer
        raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
    return ends


def read(bootstrap: str, topic: str) -> list[Message]:
    """Every committed record, once the transactions that are open now have ended."""
    unread = {partition: end for partition, end in ends_of(bootstrap, topic).items() if end}
    config = {"bootstrap.servers": bootstrap, "group.id": "checker", "enable.auto.commit": False}
    config |= {"auto.offset.reset": "earliest", "log_level": 0}
    quick = {"enable.partition.eof": True, "fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 5}
    records = []
    deadline = time.monotonic() + 120
    with closing(Consumer({**config, **quick, "isolation.level": "read_committed"})) as consumer:
        consumer.assign([TopicPartition(topic, partition, 0) for partition in unread])
        while unread:
            if time.monotonic() > deadline:
                raise TimeoutError(f"could not read {topic} to its end")
            for message in consumer.consume(10_000, 0.02):
                partition = message.partition() or 0
                error = message.error()
                if error is None:
                    records.append(message)
                if (message.offset() or 0) + (error is None) >= unread.get(partition, 0):
                    unread.pop(partition, None)
    return records


def values(bootstrap: str, topic: str) -> list[Any]:
    return [json.loads(message.value() or b"") for message in read(bootstrap, topic)]


def _seconds(time: str | int) -> int:
    return int(datetime.fromisoformat(time).timestamp()) if isinstance(time, str) else time


def _milliseconds(time: str | int) -> int:
    return round(1000 * (datetime.fromisoformat(time).timestamp() if isinstance(time, str) else time))


def _parsed(message: Message, *needed: str) -> dict[str, Any] | None:
    try:
        record = json.loads(message.value() or b"")
        return record if all(name in record for name in needed) and record.get("duration", 0) >= 0 else None
    except ValueError:
        return None


def _origin(message: Message) -> tuple[object, ...]:
    return message.topic(), message.partition(), message.offset()


def finished(calls: list[Message]) -> list[dict[str, Any]]:
    """The distinct calls that can be read, and have ended."""
    distinct = {message.value(): _parsed(message, "subscriber", "start", "duration") for message in calls}
    return [call for call in distinct.values() if call]


def check_calls(found: Findings, calls: list[Message], scores: list[Any], window_minutes: int) -> list[Message]:
    """Each distinct call is owed one score record, whose counts are those of the calls up to it. Returns bad ones."""
    by_subscriber = defaultdict(list)
    seen = set()
    bad = []
    for message in calls:
        if _parsed(message, "event"):  # a call in progress is owed nothing until it ends
            continue
        if (call := _parsed(message, "subscriber", "start", "duration")) is None:
            bad.append(message)
        elif message.value() not in seen:
            seen.add(message.value())
            by_subscriber[call["subscriber"]].append((_origin(message)[1:], _seconds(call["start"]), call["duration"]))
    scored: defaultdict[object, list[Any]] = defaultdict(list)
    for score in scores:
        scored[score["partition"], score["offset"]].append(score)
    owed = (origin for own in by_subscriber.values() for origin, _, _ in own)
    found.compare("scores", owed, ((score["partition"], score["offset"]) for score in scores))
    latest = max((_seconds(score["at"]) for score in scores), default=0)
    for own in by_subscriber.values():
        first = min(start for _, start, _ in own) // 60 - window_minutes
        busy = np.zeros(max(latest, *(start + talk for _, start, talk in own)) // 60 + 1 - first, np.int8)
        for origin, start, duration in own:
            if duration:
                busy[start // 60 - first : (start + duration - 1) // 60 + 1 - first] = 1
            for score in scored[origin]:
                now = _seconds(score["at"]) // 60 - first
                series = busy[now - window_minutes : now + 1]
                counts = np.bincount(2 * series[:-1] + series[1:], minlength=4).reshape(2, 2).tolist()
                found.windows_wrong += counts != score["counts"] or _seconds(score["at"]) < start + duration
    return bad


def check_labels(
    found: Findings, bootstrap: str, group: str, labels: list[Message], known: set[bytes], learned: bool = True
) -> list[Message]:
    """Each distinct verdict is owed one example and one step. Returns the bad ones, and those about strangers."""
    verdicts = set()
    bad = []
    for message in labels:
        label = _parsed(message, "subscriber", "label", "at")
        if label is None or label["subscriber"].encode() not in known:
            bad.append(message)
        else:
            verdicts.add((subscriber_key(label["subscriber"]), _milliseconds(label["at"]), label["label"] == "fraud"))
    examples = [unpack("example", value, Example) for value in latest(bootstrap, f"{group}.state", b"example/")]
    found.compare("examples", verdicts, [(example.key, example.moment_ms, example.fraud) for example in examples])
    models = read(bootstrap, f"{group}.models")
    steps = unpack_model(models[-1].value()).labels - (0 if learned else unpack_model(models[0].value()).labels)
    found.compare("steps", range(len(verdicts) if learned else 0), range(steps))
    return bad


def check_dead_letters(found: Findings, bad: list[Message], letters: list[Any]) -> None:
    found.compare("dead_letters", map(_origin, bad), [(d["topic"], d["partition"], d["offset"]) for d in letters])


def check_alerts(found: Findings, bootstrap: str, topic: str, undisturbed: str) -> None:
    """The alerts must be those of an undisturbed run, byte for byte."""
    expected = [message.value() for message in read(bootstrap, undisturbed)]
    written = [message.value() for message in read(bootstrap, topic)]
    found.compare("alerts", expected, written)


def check_incidents(found: Findings, alerts: list[Any]) -> None:
    """Every incident is owed one record that opens it, and at most one that closes it."""
    written = [(alert["id"], alert["state"]) for alert in alerts]
    found.compare("incidents", {*written, *((incident, "open") for incident, _ in written)}, written)


def check_rekeyed(found: Findings, calls: list[Message], rekeyed: list[Message]) -> list[Message]:
    """Each call and event is passed on once, under its subscriber. Returns the bad records, which are not."""
    bad = []
    owed = []
    for message in calls:
        if record := _parsed(message, "subscriber", "event") or _parsed(message, "subscriber", "start", "duration"):
            owed.append((record["subscriber"].encode(), message.value()))
        else:
            bad.append(message)
    found.compare("rekeyed", owed, [(message.key(), message.value()) for message in rekeyed])
    return bad


def check_counts(found: Findings, bootstrap: str, group: str, calls: list[Message]) -> None:
    """The workers' own count of the records that they have read is the topic's, and each of those has one outcome."""
    checkpoints = [
        unpack("ledger", value, PartitionCheckpoint) for value in latest(bootstrap, f"{group}.state", b"ledger/")
    ]
    for what, count in (
        ("records_read", sum(checkpoint.records.read for checkpoint in checkpoints)),
        ("records_accounted_for", sum(sum(checkpoint.records.fates.values()) for checkpoint in checkpoints)),
    ):
        found.compare(what, range(len(calls)), range(count))


def latest(bootstrap: str, topic: str, prefix: bytes) -> list[bytes]:
    """What a compacted topic holds under the keys that begin so."""
    held = {(message.partition(), message.key() or b""): message.value() for message in read(bootstrap, topic)}
    return [value for (_, key), value in held.items() if key.startswith(prefix) and value]
