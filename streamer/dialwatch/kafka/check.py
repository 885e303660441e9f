"""`dialwatch check`: what would go wrong if the daemon started now, and what to change. It writes nothing."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
from confluent_kafka import KafkaException, Message
from confluent_kafka.admin import ConfigResource, ResourceType

from dialwatch.errors import UserError
from dialwatch.kafka import intake, permissions, topics
from dialwatch.kafka.agreement import TO_CHANGE, settings_of_group
from dialwatch.kafka.alerts import group_of
from dialwatch.kafka.cluster import (
    LARGEST_RECORD_BYTES,
    NO_ID,
    PATIENCE_SECONDS,
    Cluster,
    PartitionId,
    is_refusal,
    partition_of,
    read_commits,
)
from dialwatch.kafka.intake import decoder_for
from dialwatch.kafka.policies import PolicyTopic
from dialwatch.kafka.rates import live_tariff
from dialwatch.kafka.registry import SchemaPending, schemas_for
from dialwatch.kafka.requests import RequestClient
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import newest
from dialwatch.kafka.topics import TopicWatch
from dialwatch.records.faults import Fault
from dialwatch.records.messages import CallDecoder, Reject, decode_label
from dialwatch.records.times import now_ms
from dialwatch.settings import spans
from dialwatch.settings.costs import CostCheck
from dialwatch.settings.shared import Shared, changes_since, differences, fingerprint
from dialwatch.storage.envelope import unpack
from dialwatch.storage.ranges import WatchCheckpoint
from dialwatch.storage.schema import HEARTBEAT_SECONDS, ForwarderCheckpoint, LearnerCheckpoint, PartitionCheckpoint
from dialwatch_core.calls import DAY
from dialwatch_core.windows.shape import Shape

SAMPLE = 1000  # records from the end of each partition
MOST_PARTITIONS = 32
_MENDED_BY_SETTINGS = ("wrong_format", "missing_field", "unreadable_field", "ambiguous_time", "in_the_future")

Finding = tuple[str, str]  # ok, note or change; and what
Checkpoints = dict[str, dict[int, Any]]  # by kind, and then by partition

_KINDS = {
    "ledger": PartitionCheckpoint,
    "forwarder": ForwarderCheckpoint,
    "learner": LearnerCheckpoint,
    "watch": WatchCheckpoint,
}


def findings(cluster: Cluster) -> Iterator[Finding]:
    shape = cluster.settings.shape_with(cluster.settings.first_model())
    decoder = decoder_for(cluster.settings)
    yield "ok", f"settings: window {spans.spell(shape.window_minutes)}, channels {', '.join(shape.channels)}"
    existing = cluster.partition_counts()
    yield "ok", f"connected to {cluster.brokers}"
    yield from _topics(cluster, shape, existing)
    yield from _shared_settings(cluster)
    yield from _policy(cluster)
    if not cluster.hidden([cluster.state]):
        yield from state_findings(cluster, shape, existing)
    if cluster.topics.calls in existing:
        yield from _calls(cluster, decoder, existing[cluster.topics.calls])
    if labels := _latest(cluster, cluster.topics.labels, existing.get(cluster.topics.labels, 0)):
        decoded = [decode_label(message.value(), cluster.settings.dialect) for message in labels]
        yield from _rejects("labels", len(labels), [d for d in decoded if isinstance(d, Reject)], "label_map")
    try:
        cluster.require(read=[cluster.topics.alerts])
    except permissions.Forbidden as error:
        yield "note", f"cannot tell whether another group writes the same alerts, for lack of {error.missing[0]}"
    else:
        alerts = _latest(cluster, cluster.topics.alerts, existing.get(cluster.topics.alerts, 0))
        yield from alert_findings(cluster, alerts)


def _topics(cluster: Cluster, shape: Shape, existing: dict[str, int]) -> Iterator[Finding]:
    needs = topics.needs(cluster, shape, existing)
    required = topics.used_by_workers(cluster)
    if hidden := cluster.hidden(name for name in needs if name not in existing):
        yield "note", f"these topics are not tested, for lack of permission to describe them: {', '.join(hidden)}"
    missing = [name for name in needs if name not in existing and name not in hidden]
    if not cluster.settings.create_topics:
        for name in missing:
            if name in required:
                yield "change", f"create topic {name} with {needs[name]}"
            else:
                yield "note", f"the optional topic {name} is missing: it takes {needs[name]}"
    elif created := [name for name in missing if name in required]:
        yield "note", f"the daemon will create these topics: {', '.join(created)}"
    asked = [ConfigResource(ResourceType.TOPIC, name) for name in needs if name in existing]
    answers = cluster.admin.describe_configs(asked, request_timeout=PATIENCE_SECONDS) if asked else {}
    least_in_sync = {}
    for resource, answer in answers.items():
        name = resource.name
        try:
            config = {key: entry.value for key, entry in answer.result().items()}
        except KafkaException as error:
            cause = permissions.named(error.args[0], "describe configs", name).str()
            yield "note", f"cannot see the settings of {name}: {cause}"
            continue
        least_in_sync[name] = int(config.get("min.insync.replicas") or 2)  # a service may keep it to itself
        policy = config["cleanup.policy"]
        wanted = needs[name].config.get("cleanup.policy", "delete")
        if policy != wanted and name != cluster.topics.scores:
            yield ("change", f"set cleanup.policy={wanted} on {name}: with {policy} it loses records that are needed")
        largest = int(config.get("max.message.bytes") or LARGEST_RECORD_BYTES)
        if largest < LARGEST_RECORD_BYTES and name not in (
            cluster.topics.calls,
            cluster.topics.labels,
            cluster.erasures,
        ):
            risk = f"{name} takes records of only {largest:,} bytes, and one that it refuses stops the workers"
            yield "change", f"{risk}: set max.message.bytes={LARGEST_RECORD_BYTES} or more"
        if name == cluster.keyed_calls:
            kept = int(config["retention.ms"])
            enough = topics.call_retention_ms(cluster, shape)
            if 0 <= kept < enough:
                tight = kept < 4000 * spans.seconds(cluster.settings.snapshot_interval)
                loss = "a restore may lack calls" if tight else "a rebuild would lack calls"
                yield (
                    "change" if tight else "note",
                    f"{name} keeps {kept / 86_400_000:.3g} days, so {loss}: set retention.ms={enough}",
                )
            if int(config["retention.bytes"]) >= 0:
                yield "note", f"{name} has retention.bytes set, which can remove calls before their time"
    known = cluster.admin.list_topics(timeout=PATIENCE_SECONDS).topics
    replicas = {name: len(known[name].partitions[0].replicas) for name in needs if name in existing}
    if lone := [name for name, count in replicas.items() if count < 2]:
        yield (
            "note",
            f"{len(lone)} topics have one replica, so a lost disk loses them: use 3, with min.insync.replicas=2",
        )
    if lax := [name for name, least in least_in_sync.items() if least < 2 and replicas[name] > 2]:
        yield "note", f"set min.insync.replicas=2, or a commit may be on one broker only: {', '.join(lax)}"


def _policy(cluster: Cluster) -> Iterator[Finding]:
    settings = cluster.settings
    try:
        own = settings.own_policy()
        cluster.require(read=[cluster.policy])
        topic = PolicyTopic(cluster)
        policy = topic.policy(topic.live) if topic.live else own
    except permissions.Forbidden as error:
        yield "note", f"cannot test the live policy, for lack of {error.missing[0]}"
        return
    except UserError as error:
        yield "change", str(error)
        return
    if live := topic.live:
        yield "ok", f"the policy is at version {live.number}, by {live.author}"
        if settings.policy and own.checksum != live.checksum:
            kept = topic.was_configured(own.checksum)
            yield (
                "note",
                f"{settings.policy} " + ("has been replaced by" if kept else "is yet to replace") + " that version",
            )
    if not settings.region and any(profile.restricts_calls for profile in policy.profiles.values()):
        yield "note", "the policy limits calls abroad, and without `region` a call at home with a + may count as one"
    if unknown := sorted(policy.receivers - settings.notify.keys()):
        yield "note", f"the policy names receivers that these settings lack: {', '.join(unknown[:10])}"


def _calls(cluster: Cluster, decoder: CallDecoder, partitions: int) -> Iterator[Finding]:
    messages = _latest(cluster, cluster.topics.calls, partitions)
    if not messages:
        yield "note", f"{cluster.topics.calls} is empty, so no record could be tried"
        return
    from dialwatch.records.survey import misreading_of  # which needs Arrow

    if cause := misreading_of(list(map(Message.value, messages)), cluster.settings.dialect):
        yield "change", cause
    if cluster.settings.converts:
        yield from _converted_calls(cluster, decoder, messages, partitions)
        return
    keyed = partitions > 1 and not cluster.settings.rekey
    decoded = intake.decode(decoder, messages, keyed)
    yield from _rejects("calls", len(messages), decoded.rejects, "map, timezone or format")
    homes = defaultdict(set)
    for subscriber, i in zip(decoded.calls.subscribers(), decoded.index.tolist(), strict=True):
        homes[subscriber].add((messages[i].key(), partition_of(messages[i])))
    split = [places for places in homes.values() if keyed and len({source for _, source in places}) > 1]
    if respelled := sum(len(dict(places)) == len(places) for places in split):  # each key is in one partition
        advice = "give `serve` and every producer the workers' region, or set rekey = true"
        yield (
            "change",
            f"{respelled} subscribers are in several partitions, under keys of different spellings: {advice}",
        )
    if scattered := len(split) - respelled:
        yield "change", f"{scattered} subscribers are in several partitions: use one partitioner, or set rekey = true"
    try:
        CostCheck(cluster.settings).see(decoded.calls, live_tariff(cluster))
    except UserError as error:
        yield "change", str(error)
    for field in ("peer", "direction"):
        if len(decoded.calls) and not decoded.calls.rows[field].any():
            yield "note", f"no call has a {field}, which hides much fraud: name the field in map"


def _converted_calls(
    cluster: Cluster, decoder: CallDecoder, messages: list[Message], partitions: int
) -> Iterator[Finding]:
    """Try the records as the forwarding stage would."""
    from dialwatch.records.stream import CallStream

    settings = cluster.settings
    schemas = schemas_for(settings)
    deadline = time.monotonic() + PATIENCE_SECONDS
    waiting = deque(map(Message.value, messages))
    values = []
    rejects = []
    while waiting:
        try:
            values.append(schemas.as_json(waiting[0]) if schemas else waiting[0])
        except Fault as fault:
            rejects.append(Reject(0, fault.reason, fault.detail))
        except SchemaPending:
            if schemas and (schemas.trouble or time.monotonic() > deadline):
                yield "change", f"the schema registry cannot be used ({schemas.trouble or 'slow'}): see schema_registry"
                return
            time.sleep(0.02)
            continue
        waiting.popleft()
    if settings.format:
        rejects += CallStream(settings.dialect).add(values, now_ms())
    elif values:
        rejects += decoder.decode(values, np.zeros(len(values), np.int64)).rejects
    yield from _rejects("calls", len(messages), rejects, "map, timezone or format")
    if settings.merges_legs and partitions > 1:
        yield ("note", f"legs merge only within a partition: key {cluster.topics.calls} by call or by switch")


def _rejects(kind: str, total: int, rejects: list[Reject], settings: str) -> Iterator[Finding]:
    for reason, count in Counter(reject.reason for reject in rejects).most_common():
        detail = next(reject.detail for reject in rejects if reject.reason == reason)
        serious = reason == intake.MISKEYED or count > total / 100
        advice = f"; see the setting {settings}" if serious and reason in _MENDED_BY_SETTINGS else ""
        example = detail if count == 1 else f"for example, {detail}"
        yield (
            "change" if serious else "note",
            f"{count:,} of {total:,} {kind} are rejected as {reason}: {example}{advice}",
        )
    if len(rejects) < total:
        yield "ok", f"{total - len(rejects):,} of the latest {total:,} {kind} are usable"


def _latest(cluster: Cluster, topic: str, partitions: int) -> list[Message]:
    return list(chain.from_iterable(newest(cluster, topic, min(partitions, MOST_PARTITIONS), SAMPLE)))


def state_findings(cluster: Cluster, shape: Shape, existing: dict[str, int]) -> Iterator[Finding]:
    try:
        topics.check_partitions(cluster, existing)
        checkpoints = _read_checkpoints(cluster, existing.get(cluster.state, 0))
    except UserError as error:
        yield "change", str(error)
        return
    yield from _lost_state(cluster, existing, checkpoints)
    if checkpoints["ledger"]:
        yield _settings(cluster, shape, existing, checkpoints)
        yield from _new_topics(cluster, checkpoints)
        yield from _removed_records(cluster, existing, checkpoints)
        yield from _counts(cluster.keyed_calls, checkpoints["ledger"])
        yield from _counts(cluster.topics.calls, checkpoints["forwarder"])


def alert_findings(cluster: Cluster, latest: list[Message]) -> Iterator[Finding]:
    """Whether another group writes to the alert topic too, judged by the last day's records among `latest`."""
    recent = {group_of(message) for message in latest if message.timestamp()[1] > now_ms() - DAY}
    if others := sorted(group for group in recent if group and group != cluster.settings.group):
        advice = "give each group a topics.alerts of its own"
        yield "change", f"group {others[0]} has written to {cluster.topics.alerts} within the last day: {advice}"


def _read_checkpoints(cluster: Cluster, partitions: int) -> Checkpoints:
    checkpoints: Checkpoints = {kind: {} for kind in _KINDS}

    def decode(key: str, message: Message) -> bytes | None:
        return message.value() if key.partition("/")[0] in _KINDS else None

    for partition in range(partitions):
        for key, value in Table(cluster, cluster.state, partition, decode).load().rows.items():
            kind, _, name = key.partition("/")
            checkpoints[kind][int(name) if name.isdecimal() else partition] = unpack(kind, value, _KINDS[kind])
    return checkpoints


def _lost_state(cluster: Cluster, existing: dict[str, int], checkpoints: Checkpoints) -> Iterator[Finding]:
    """A partition's first commit has its checkpoint. So it is looked for again, as a worker may have just begun."""
    numbers = [number for number in range(existing.get(cluster.keyed_calls, 0)) if number not in checkpoints["ledger"]]
    if not numbers:
        return
    try:
        with closing(cluster.consumer()) as consumer:
            commits = read_commits(consumer, [(cluster.keyed_calls, number) for number in numbers], PATIENCE_SECONDS)
    except KafkaException as error:
        if not is_refusal(error.args[0]):
            yield "note", f"cannot see the group's offsets: {error.args[0].str()}"
        return
    stored = _read_checkpoints(cluster, existing.get(cluster.state, 0))["ledger"] if commits else {}
    if lost := [number for _, number in commits if number not in stored]:
        yield (
            "change",
            f"{cluster.state} has lost the state of {len(lost)} partitions: start the workers with --rebuild",
        )


def _settings(cluster: Cluster, shape: Shape, existing: dict[str, int], checkpoints: Checkpoints) -> Finding:
    wanted = fingerprint(cluster.settings, shape, cluster.keyed_calls, existing[cluster.state])
    for checkpoint in checkpoints["ledger"].values():
        if changes := changes_since(checkpoint.fingerprint, wanted):
            way = "a new `group`" if any(change.startswith("source") for change in changes) else "with --rebuild"
            return "change", f"{'; '.join(changes)}: set that back, or start {way}"
    return "ok", "the stored state fits the settings"


def _new_topics(cluster: Cluster, checkpoints: Checkpoints) -> Iterator[Finding]:
    stored = {pair for checkpoint in checkpoints["ledger"].values() for pair in checkpoint.topic_ids.items()}
    for kind, topic in ("forwarder", cluster.topics.calls), ("learner", cluster.learner), ("watch", cluster.sightings):
        stored |= {(topic, checkpoint.topic_id) for checkpoint in checkpoints[kind].values()}
    stored = {(topic, was) for topic, was in stored if was != NO_ID}
    watch = TopicWatch(cluster, (topic for topic, _ in stored))
    watch.look()
    for topic in sorted({topic for topic, was in stored if watch.is_missing(topic) or watch.was_replaced(topic, was)}):
        what = f"topic {topic} was deleted{'' if watch.is_missing(topic) else ' and made anew'}"
        if topic in (cluster.keyed_calls, cluster.state):
            yield "change", f"{what}, so the stored state no longer fits it: start the workers with --rebuild"
        else:
            yield "note", f"{what}: workers will read the new one from its start, and what they had not read is lost"


def _removed_records(cluster: Cluster, existing: dict[str, int], checkpoints: Checkpoints) -> Iterator[Finding]:
    """Those that retention has taken, though the workers have not read them or would replay them at a start."""
    calls = {}
    labels: dict[PartitionId, int] = {}
    for number, checkpoint in checkpoints["ledger"].items():
        calls[cluster.keyed_calls, number] = (
            checkpoint.snapshots[0].offset if checkpoint.snapshots else checkpoint.origin
        )
        for label_partition, offset in checkpoint.labels.items():
            source = (checkpoint.label_topic, label_partition)
            labels[source] = min(offset, labels.get(source, offset))
    calls |= {
        (cluster.topics.calls, number): checkpoint.offset for number, checkpoint in checkpoints["forwarder"].items()
    }

    for topic, count in _gone(cluster, existing, calls).items():
        what = f"retention has removed up to {count:,} calls of {topic} that the workers need"
        yield "change", f"{what}: start them with --rebuild to go on without those"
    if count := _gone(cluster, existing, labels)[cluster.topics.labels]:
        yield (
            "note",
            f"retention has removed up to {count:,} unread verdicts of {cluster.topics.labels}: send them again",
        )


def _gone(cluster: Cluster, existing: dict[str, int], first_needed: dict[PartitionId, int]) -> Counter[str]:
    """By topic, how many of the needed offsets Kafka no longer has."""
    sources = [(topic, number) for topic, number in first_needed if number < existing.get(topic, 0)]
    gone: Counter[str] = Counter()
    for source, first_held in (cluster.beginnings(sources) if sources else {}).items():
        if first_held > first_needed[source]:
            gone[source[0]] += first_held - first_needed[source]
    return gone


def _counts(topic: str, checkpoints: dict[int, PartitionCheckpoint | ForwarderCheckpoint]) -> Iterator[Finding]:
    total = 0
    outcomes: Counter[str] = Counter()
    is_sound = True
    for partition, checkpoint in checkpoints.items():
        counts = checkpoint.records
        total += counts.read
        outcomes.update(counts.fates)
        if gap := counts.unaccounted(checkpoint.offset):
            is_sound = False
            span = (
                f"offsets {counts.since} to {checkpoint.offset} had {counts.read:,} records and {counts.empty:,} gaps"
            )
            what = f"{gap:,} records of partition {partition} of {topic} are not accounted for"
            yield "change", f"{what}: {span}; {_spelled(counts.fates)}. See the runbook"
    if total and is_sound:
        yield "ok", f"all {total:,} records read from {topic} are accounted for: {_spelled(outcomes)}"
    if uncounted := sum(checkpoint.records.since or 0 for checkpoint in checkpoints.values()):
        what = f"the counts of {topic} leave out its first {uncounted:,} offsets"
        yield "note", f"{what}: those were read before the counts began, or were gone before a worker could read them"
    if outcomes["too_old"] > total / 100:
        advice = "see the dead letters, and DialwatchCallsTooOld in the runbook"
        yield "note", f"{outcomes['too_old']:,} calls were too old to count, and changed no window: {advice}"


def _spelled(outcomes: dict[str, int]) -> str:
    return ", ".join(
        f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in Counter(outcomes).most_common() if count
    )


def _shared_settings(cluster: Cluster) -> Iterator[Finding]:
    if (group := settings_of_group(cluster)) is None:
        return
    if not (found := differences(Shared.of(cluster.settings).texts, group.texts)):
        yield "ok", "the settings are the group's"
    elif cluster.has_workers():
        yield "change", f"{found}. {TO_CHANGE}"
    else:
        yield "note", f"{found}: the first worker to start will make these the group's"


def worker_findings(cluster: Cluster) -> Iterator[Finding]:
    """Before a group's first start, that no worker runs is no fault."""
    existing = cluster.partition_counts()
    partitions = [(cluster.state, partition) for partition in range(existing.get(cluster.state, 0))]
    if not any(cluster.ends(partitions).values()):
        yield "note", "no worker has run yet: start one with `dialwatch run`, or wait for one that is starting"
    elif cluster.replies not in existing:
        yield "note", f"cannot tell whether workers run, since {cluster.replies} cannot be read"
    elif not (silent := _unscored(cluster, len(partitions))):
        yield "ok", f"workers are scoring all {len(partitions)} partitions"
    elif len(silent) == len(partitions):
        yield "change", "no worker is running, or none is ready: start one with `dialwatch run`, and read its log"
    else:
        yield "change", f"no worker is scoring partitions {', '.join(map(str, silent))}: read the workers' logs"


def _unscored(cluster: Cluster, partitions: int) -> list[int]:
    """Those that give no new heartbeat. An old one would not do: its worker may have stopped a moment ago."""
    silent = set(range(partitions))
    began = time.monotonic()
    with RequestClient(cluster).listening() as client:
        # If any worker is heard, the others get time to finish taking over a partition.
        while silent and time.monotonic() - began < (4 if len(silent) == partitions else 8) * HEARTBEAT_SECONDS:
            client.poll(0.1)
            silent -= client.heartbeats.latest.keys()
    return sorted(silent)
