"""The topics of a group: what each must be like, making those that are missing, and noticing one that is made anew.

A managed service may refuse a setting, and a small cluster the replicas. A refused topic is asked for again with less.
What decides which records a topic keeps is never given up.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.cimpl import NewTopic

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import NO_ID, PATIENCE_SECONDS, Cluster
from dialwatch.kafka.permissions import Forbidden
from dialwatch_core.windows.shape import Shape

_DAY_MS = 86_400_000

# Short segments let the cleaner keep up, which bounds both the topics and the time to read them.
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "600000",
    "segment.bytes": str(50 << 20),  # the least that Confluent Cloud takes
    "min.cleanable.dirty.ratio": "0.2",
    "max.compaction.lag.ms": str(_DAY_MS),
    "delete.retention.ms": "3600000",
}

GONE_SECONDS = 3.0  # a broker that is behind the others may not know a new topic yet
USUAL_REPLICAS = 3
BROKERS_CHOICE = -1
IN_SYNC = "min.insync.replicas"
_ESSENTIAL = ("cleanup.policy", "retention.ms")
_REFUSALS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)

log = logging.getLogger(__name__)  # shown by the services, and silent in commands


class Need(NamedTuple):
    partitions: int
    config: dict[str, str]

    def __str__(self) -> str:
        return f"{self.partitions} partitions" + "".join(f", {name}={value}" for name, value in self.config.items())


def call_retention_ms(cluster: Cluster, shape: Shape) -> int:
    """Enough to rebuild the windows from the calls alone."""
    return (shape.window_minutes + cluster.settings.criteria.horizon(shape)) * 60_000 + _DAY_MS


def needs(cluster: Cluster, shape: Shape, existing: dict[str, int]) -> dict[str, Need]:
    """Of every topic."""
    topics = cluster.topics
    default = cluster.settings.partitions
    n = existing.get(cluster.keyed_calls, default)
    calls = Need(default, {"retention.ms": str(max(call_retention_ms(cluster, shape), 7 * _DAY_MS))})
    hour = {"retention.ms": "3600000", "segment.ms": "600000"}
    week = {"retention.ms": str(7 * _DAY_MS), "segment.ms": str(_DAY_MS)}
    return {
        topics.calls: calls._replace(partitions=1) if cluster.settings.merges_legs else calls,  # legs must meet
        cluster.keyed_calls: calls,
        topics.labels: Need(1, {"retention.ms": str(90 * _DAY_MS)}),
        topics.alerts: Need(default, {"retention.ms": str(90 * _DAY_MS)}),
        topics.dead_letters: Need(1, {"retention.ms": str(30 * _DAY_MS)}),
        **({topics.scores: Need(default, {})} if topics.scores else {}),
        cluster.state: Need(n, _COMPACTED),
        cluster.snapshots: Need(n, _COMPACTED),
        cluster.models: Need(1, _COMPACTED),
        cluster.learner: Need(1, week),
        cluster.control: Need(1, week | calls.config),  # a rebuild repeats the commands whose effect must last
        cluster.queries: Need(1, hour),
        cluster.replies: Need(1, hour),
        cluster.erasures: Need(1, _COMPACTED | {"message.timestamp.type": "LogAppendTime"}),  # by the broker's clock
        cluster.rates: Need(1, _COMPACTED),
        cluster.policy: Need(1, _COMPACTED),
        cluster.sightings: Need(n, week),
        cluster.suspects: Need(1, _COMPACTED),
        cluster.range_alerts: Need(1, {"retention.ms": str(90 * _DAY_MS)}),
        cluster.totals: Need(1, _COMPACTED | {"cleanup.policy": "compact,delete", "retention.ms": str(90 * _DAY_MS)}),
        cluster.blocks: Need(1, _COMPACTED),
        cluster.cases: Need(1, _COMPACTED),
    }


def of_workers(cluster: Cluster) -> tuple[list[str], list[str]]:
    """The topics that a worker reads, and those that it writes."""
    topics = cluster.topics
    both = [cluster.state, cluster.snapshots, cluster.models, cluster.learner]
    both += [cluster.rates, cluster.sightings, cluster.suspects]
    if cluster.settings.rekey:
        both.append(cluster.keyed_calls)
    written = [topics.alerts, cluster.range_alerts, topics.dead_letters, *both, cluster.replies, cluster.totals]
    if topics.scores:
        written.append(topics.scores)
    written.append(cluster.blocks)  # since a policy that blocks may go live at any time
    if cluster.settings.policy:
        written.append(cluster.policy)
    commands = [cluster.control, cluster.queries, cluster.erasures]
    return [topics.calls, topics.labels, *both, *commands, cluster.policy], written


def used_by_workers(cluster: Cluster) -> list[str]:
    read, written = of_workers(cluster)
    return list(dict.fromkeys(read + written))


def ensure(cluster: Cluster, shape: Shape | None = None, only: str | None = None) -> dict[str, int]:
    """Make the workers' topics, or `only` one topic, unless they exist. Returns every topic's partitions."""
    existing = cluster.partition_counts()
    wanted = needs(cluster, shape or cluster.settings.shape, existing)
    if missing := [name for name in ([only] if only else used_by_workers(cluster)) if name not in existing]:
        cluster.require(describe=missing)  # or they may only be hidden
        if not cluster.settings.create_topics:
            raise UserError(f"create_topics is off, and these topics are missing: {', '.join(missing)}")
        create(cluster, {name: wanted[name] for name in missing})
        made = missing
        deadline = time.monotonic() + 6 * PATIENCE_SECONDS  # a busy broker is slow to hear of new topics
        while missing := [name for name in missing if name not in existing]:
            if time.monotonic() > deadline:
                raise UserError(f"topic {missing[0]} was created but cannot be seen")
            time.sleep(0.1)
            existing = cluster.partition_counts()
        _await_leaders(cluster, [(name, number) for name in made for number in range(existing[name])], deadline)
    if only is None:
        check_partitions(cluster, existing)
    return existing


def _await_leaders(cluster: Cluster, sources: list[tuple[str, int]], deadline: float) -> None:
    """A leader that is not ready refuses a first batch, which a second then overtakes."""
    while True:
        try:
            cluster.ends(sources)
            return
        except KafkaException:  # such as from a broker that has yet to hear of the topic
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def check_partitions(cluster: Cluster, existing: dict[str, int]) -> None:
    calls = existing.get(cluster.keyed_calls)
    for topic in (cluster.state, cluster.snapshots):
        if calls and existing.get(topic, calls) != calls:
            raise UserError(partitions_changed(cluster, existing[topic], calls))
    if calls and existing.get(cluster.sightings, calls) != calls:
        raise UserError(f"{cluster.sightings} must have as many partitions as {cluster.keyed_calls}")


def partitions_changed(cluster: Cluster, was: int, now: int) -> str:
    return (
        f"{cluster.keyed_calls} has {now} partitions and this group's state has {was}, so subscribers have moved: "
        "export the model, then start a new `group` from it with rekey = true"
    )


class _Request(NamedTuple):
    need: Need
    replicas: int
    refused: frozenset[str] = frozenset()  # the settings that are left out

    @property
    def config(self) -> dict[str, str]:
        """From three replicas on, a write must reach half of them. With two, that would let one broker stop all."""
        wanted = dict(self.need.config)
        if self.replicas >= USUAL_REPLICAS:
            wanted[IN_SYNC] = str((self.replicas + 1) // 2)
        return {name: value for name, value in wanted.items() if name not in self.refused}


def create(cluster: Cluster, needs: Mapping[str, Need]) -> None:
    """A topic that somebody else has made meanwhile is left as it is.

    The replicas are asked for, and not counted among the brokers that are up: one that is down can still hold them.
    """
    chosen = cluster.settings.replicas
    requests = {name: _Request(need, chosen or USUAL_REPLICAS) for name, need in needs.items()}
    made = {}
    while requests:
        errors = _ask(cluster, requests)
        if forbidden := [name for name, e in errors.items() if e.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED]:
            raise Forbidden(f"create on topic {name}" for name in forbidden)
        made.update({name: request for name, request in requests.items() if name not in errors})
        requests = {
            name: _with_less(name, requests[name], error, may_choose_replicas=chosen is None)
            for name, error in errors.items()
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS
        }
    if refused := sorted({name for request in made.values() for name in request.refused}):
        log.warning("new topics lack settings that Kafka refused: %s", ", ".join(refused))
    if lone := [name for name, request in made.items() if request.replicas == 1]:
        log.warning("new topics have one replica, so a lost disk loses them: %s", ", ".join(lone))


def _ask(cluster: Cluster, requests: Mapping[str, _Request]) -> dict[str, KafkaError]:
    new = [NewTopic(name, r.need.partitions, r.replicas, config=r.config) for name, r in requests.items()]
    errors = {}
    for name, answer in cluster.admin.create_topics(new, request_timeout=3 * PATIENCE_SECONDS).items():
        try:
            answer.result()
        except KafkaException as error:
            errors[name] = error.args[0]
    return errors


def _with_less(name: str, request: _Request, error: KafkaError, may_choose_replicas: bool) -> _Request:
    """What to ask for after a refusal. Each service words its own, so the words are only a hint."""
    text = error.str()
    if error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
        if may_choose_replicas and request.replicas > 1:
            return request._replace(replicas=request.replicas - 1)
        raise UserError(f"cannot create topic {name} with {request.replicas} replicas: {text}; see `replicas`")
    if error.code() not in _REFUSALS:
        raise UserError(f"cannot create topic {name}: {text}")

    optional = [setting for setting in request.config if setting not in _ESSENTIAL]
    mentioned = sorted((setting for setting in optional if setting in text), key=text.index)
    can_leave_replicas = may_choose_replicas and request.replicas != BROKERS_CHOICE
    if mentioned:  # the first, since a refusal may go on to list what is allowed
        return request._replace(refused=request.refused | {mentioned[0]})
    if can_leave_replicas and ("replication" in text.lower() or not optional):
        return request._replace(replicas=BROKERS_CHOICE)
    if optional:  # tuning goes before safety
        tuning = [setting for setting in optional if setting != IN_SYNC]
        return request._replace(refused=request.refused | set(tuning or optional))
    need = request.need._replace(config=request.config)
    raise UserError(
        f"cannot create topic {name}: {text}; create it yourself with {need}, or as near as your service allows"
    )


class TopicReplaced(UserError):
    """A topic was made anew under its reader, which must start over."""


class TopicWatch:
    """Notices that a topic has been deleted, or deleted and made anew, by its id.

    Every stored offset has its topic's id beside it. A reader that sees a topic change starts over, and then meets the
    same case as when the topic changed while nobody read it. `look` asks Kafka, and any thread may call it.
    """

    def __init__(self, cluster: Cluster, names: Iterable[str], vital: Collection[str] = ()) -> None:
        """The `vital` topics hold state, so that starting over cannot make up for them."""
        self._cluster = cluster
        self._vital = vital
        self._ids = dict.fromkeys(names, NO_ID)  # as the reader knows them
        self._new_ids: dict[str, str] = {}
        self._old_ids: set[str] = set()
        self._missing_since: dict[str, float] = {}
        self._deleted: str | None = None

    def look(self, also: Iterable[str] = ()) -> None:
        """`also` are topics to watch from now on."""
        self._ids |= {name: NO_ID for name in also if name not in self._ids}
        for name, found in self._cluster.topic_ids(self._ids).items():
            if found is None:
                if time.monotonic() - self._missing_since.setdefault(name, time.monotonic()) > GONE_SECONDS:
                    self._deleted = name
                continue
            self._missing_since.pop(name, None)
            if self._ids[name] == NO_ID:
                self._ids[name] = found
            elif self.was_replaced(name, found) and found not in self._old_ids:
                self._new_ids[name] = found

    def check(self) -> None:
        """Raises TopicReplaced if the reader must start over, and another UserError if it must stop."""
        if self._deleted:
            raise UserError(f"topic {self._deleted} was deleted while it was in use: see docs/operations.md")
        for name in self._vital:
            if name in self._new_ids:
                raise UserError(f"topic {name} was deleted and made anew while it was in use: see docs/operations.md")
        if self._new_ids:
            raise TopicReplaced(f"topic {min(self._new_ids.copy())} was deleted and made anew")

    def accept_changes(self) -> None:
        """Before the reader starts over."""
        for name in self._new_ids.copy().keys() - self._vital:
            self._old_ids.add(self._ids[name])
            self._ids[name] = self._new_ids.pop(name)

    def is_missing(self, topic: str) -> bool:
        return topic in self._missing_since

    def id_of(self, topic: str, stored_id: str = NO_ID) -> str:
        """The id to store from now on."""
        return self._ids.get(topic) or stored_id

    def was_replaced(self, topic: str, stored_id: str) -> bool:
        return stored_id not in (NO_ID, self.id_of(topic, stored_id))
