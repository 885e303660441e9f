"""What the topics say happened, against what was sent. Of dialwatch it borrows only the decoding of stored records."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from confluent_kafka import Message

from dialwatch.storage.envelope import unpack, unpack_model
from dialwatch.storage.schema import Command, ForwarderCheckpoint, PartitionCheckpoint, Reply
from dialwatch_core.incidents.incident import Incident
from dialwatch_core.learning.examples import Example
from tools.chaos import sums
from tools.schedules.broker import Broker

RAID_COST = 1000  # a line with a call as costly as this is owed an alert


def problems(broker: Broker, window_minutes: int) -> Iterator[str]:
    """Nothing, if every record has been dealt with exactly once. The cheapest tests come first."""
    keyed = "g.rekeyed" if "g.rekeyed" in broker.topics else "calls"
    calls = [message for message in broker.read("calls") if _parsed(message)]
    if keyed != "calls":
        yield from _compare("forwarded calls", _values(calls), _values(broker.read(keyed)))
    yield from _scores(broker, keyed, window_minutes)
    lines = {_parsed(message)["subscriber"] for message in calls}
    labels = [label for label in broker.read("labels") if _parsed(label).get("subscriber") in lines]
    yield from _dead_letters(broker, [*calls, *labels])
    state = {(message.partition(), message.key()): message.value() for message in broker.read("g.state")}
    yield from _verdicts(broker, state, labels)
    yield from _alerts(broker, state, calls)
    yield from _totals(broker, calls)
    yield from _replies(broker)
    yield from _counts(broker, state, keyed)


def stored(state: dict[Any, bytes | None], kind: str, into: type) -> list[Any]:
    prefix = f"{kind}/".encode()
    return [unpack(kind, value, into) for (_, key), value in state.items() if key.startswith(prefix) and value]


def _parsed(message: Message) -> dict[str, Any]:
    """Empty for a bad record, which here is never an object."""
    return _from_json(message.value() or b"")


@lru_cache(1000)
def _from_json(value: bytes) -> dict[str, Any]:
    return json.loads(value) if value.startswith(b'{"') else {}


def _values(messages: Iterable[Message]) -> list[object]:
    return [message.value() for message in messages]


def _origin(message: Message) -> tuple[object, ...]:
    return message.topic(), message.partition(), message.offset()


def _compare(what: str, owed: Iterable[object], found: Iterable[object]) -> Iterator[str]:
    owed = Counter(owed)
    found = Counter(found)
    if lost := list(owed - found):
        yield f"{what} lost: {lost[:5]}"
    if doubled := list(found - owed):
        yield f"{what} doubled or unasked: {doubled[:5]}"


def _scores(broker: Broker, keyed: str, window_minutes: int) -> Iterator[str]:
    """Each distinct call is owed one score record, whose counts are those of its line's calls up to it."""
    firsts: dict[object, Message] = {}
    for message in broker.read(keyed):
        if _parsed(message):
            firsts.setdefault(message.value(), message)
    scores = [_parsed(message) for message in broker.read("scores")]
    origins = [(keyed, score["partition"], score["offset"]) for score in scores]
    yield from _compare("scores", map(_origin, firsts.values()), origins)
    by_origin: dict[object, dict[str, Any]] = dict(zip(origins, scores, strict=True))
    busy_by_line: defaultdict[str, set[int]] = defaultdict(set)
    for message in firsts.values():
        call = _parsed(message)
        busy = busy_by_line[call["subscriber"]]
        busy.update(range(call["start"] // 60, (call["start"] + call["duration"] - 1) // 60 + 1))
        if score := by_origin.get(_origin(message)):
            last = int(datetime.fromisoformat(score["at"]).timestamp()) // 60
            if score["counts"] != _transitions(busy, range(last - window_minutes + 1, last + 1)):
                yield f"the window is wrong at {_origin(message)}"


def _transitions(busy: set[int], minutes: range) -> list[list[int]]:
    counts = [[len(minutes), 0], [0, 0]]
    for minute in busy | {minute + 1 for minute in busy}:
        if minute in minutes:
            counts[0][0] -= 1
            counts[minute - 1 in busy][minute in busy] += 1
    return counts


def _dead_letters(broker: Broker, good: list[Message]) -> Iterator[str]:
    bad = {*map(_origin, broker.read("calls") + broker.read("labels"))} - {*map(_origin, good)}
    letters = [_parsed(message) for message in broker.read("dead-letters")]
    origins = [(letter["topic"], letter["partition"], letter["offset"]) for letter in letters]
    yield from _compare("dead letters", sorted(bad), origins)


def _verdicts(broker: Broker, state: dict[Any, bytes | None], labels: list[Message]) -> Iterator[str]:
    """Each verdict is owed one example, one step and one receipt. Here no two are on the same moment."""
    verdicts = [(1000 * label["at"], label["label"] == "fraud") for label in map(_parsed, labels)]
    examples = stored(state, "example", Example)
    yield from _compare("examples", verdicts, [(example.moment_ms, example.fraud) for example in examples])
    receipts = [message for message in broker.read("g.replies") if message.key() == b"receipt"]
    judged = [message for message in broker.read("labels") if _parsed(message)]
    yield from _compare("receipts", range(len(judged)), range(len(receipts)))
    steps = [_steps_in(message.value()) for message in broker.read("g.models")[-1:]]
    yield from _compare("learning steps", range(len(verdicts)), range(sum(steps)))


@lru_cache(10)
def _steps_in(model: bytes) -> int:
    return unpack_model(model).labels


def _alerts(broker: Broker, state: dict[Any, bytes | None], calls: list[Message]) -> Iterator[str]:
    alerts = [_parsed(message) for message in broker.read("alerts")]
    written = [(alert["id"], alert["state"]) for alert in alerts + list(map(_parsed, broker.read("alerts.ranges")))]
    yield from _compare("alerts", sorted({*written, *((name, "open") for name, _ in written)}), written)
    raided = {call["subscriber"] for call in map(_parsed, calls) if _is_a_raid(call)}
    yield from _compare("alerts on raids", raided, raided & {alert["subscriber"] for alert in alerts})
    held = [incident.id for incident in stored(state, "incident", Incident) if incident.state == "open"]
    listed = {alert["id"] for alert in alerts} - {alert["id"] for alert in alerts if alert["state"] == "closed"}
    yield from _compare("open incidents", held, sorted(listed))


def _totals(broker: Broker, calls: list[Message]) -> Iterator[str]:
    distinct = list({message.value(): _parsed(message) for message in calls}.values())
    for comparison in sums.comparisons(distinct, _is_a_raid, broker.read("g.totals")):
        yield from _compare(*comparison)


def _is_a_raid(call: dict[str, Any]) -> bool:
    return call.get("cost", 0) >= RAID_COST


def _replies(broker: Broker) -> Iterator[str]:
    commands = [unpack("command", message.value(), Command) for message in broker.read("g.queries")]
    owed = [(command.id, number) for command in commands for number in range(len(broker.topics["g.state"].logs))]
    replies = [unpack("reply", message.value(), Reply) for message in broker.read("g.replies") if not message.key()]
    yield from _compare("replies", owed, [(reply.command, reply.partition) for reply in replies])


def _counts(broker: Broker, state: dict[Any, bytes | None], keyed: str) -> Iterator[str]:
    """The workers' own accounts must be what the topics hold."""
    stages: list[tuple[str, list[Any]]] = [(keyed, stored(state, "ledger", PartitionCheckpoint))]
    if keyed != "calls":
        stages.append(("calls", stored(state, "forwarder", ForwarderCheckpoint)))
    for topic, checkpoints in stages:
        messages = broker.read(topic)
        good = [message.value() for message in messages if _parsed(message)]
        owed = Counter(read=len(messages), rejected=len(messages) - len(good))
        if topic == keyed:
            owed.update(counted=len(set(good)), repeated=len(good) - len(set(good)))
        else:
            owed.update(forwarded=len(good))
        found: Counter[str] = Counter()
        for checkpoint in checkpoints:
            found.update(checkpoint.records.fates, read=checkpoint.records.read)
            found.update(unaccounted=checkpoint.records.unaccounted(checkpoint.offset))
        if +found != +owed:
            yield f"the counts of {topic} are {dict(+found)}, not {dict(+owed)}"
