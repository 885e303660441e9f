"""`dialwatch check`: what would go wrong if the daemon started now, and what to change. It writes nothing."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

import numpy as np
from confluent_kafka import KafkaException, Message
from confluent_kafka.admin import ConfigResource, ResourceType

from dialwatch.errors import UserError
from dialwatch.kafka import intake, permissions, topics
from dialwatch.kafka.agreement import finding_on_settings
from dialwatch.kafka.cluster import LARGEST_RECORD_BYTES, PATIENCE_SECONDS, Cluster, partition_of
from dialwatch.kafka.converted import decoder_for
from dialwatch.kafka.group_checks import Finding, alert_findings, state_findings
from dialwatch.kafka.rates import live_tariff
from dialwatch.kafka.registry import SchemaPending, schemas_for
from dialwatch.records.faults import Fault
from dialwatch.records.messages import CallDecoder, Reject, decode_label
from dialwatch.records.times import now_ms
from dialwatch.settings import spans
from dialwatch.settings.costs import CostCheck
from dialwatch_core.windows.shape import Shape

SAMPLE = 1000  # records from the end of each partition
MOST_PARTITIONS = 32
_MENDED_BY_SETTINGS = ("wrong_format", "missing_field", "unreadable_field", "ambiguous_time", "in_the_future")


def findings(cluster: Cluster) -> Iterator[Finding]:
    shape = cluster.settings.shape_with(cluster.settings.first_model())
    decoder = decoder_for(cluster.settings)
    yield "ok", f"settings: window {spans.spell(shape.window_minutes)}, channels {', '.join(shape.channels)}"
    existing = cluster.partition_counts()
    yield "ok", f"connected to {cluster.brokers}"
    yield from _topics(cluster, shape, existing)
    yield from finding_on_settings(cluster)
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
    optional = topics.optional_needs(cluster, existing)
    if hidden := cluster.hidden(name for name in needs | optional if name not in existing):
        yield "note", f"these topics are not tested, for lack of permission to describe them: {', '.join(hidden)}"
    for name, need in optional.items():
        if name in existing:
            needs[name] = need
        elif not cluster.settings.create_topics and name not in hidden:
            settings = "".join(f", {key}={value}" for key, value in need.config.items())
            yield "note", f"the optional topic {name} is missing: it takes {need.partitions} partitions{settings}"
    if missing := [name for name in needs if name not in existing and name not in hidden]:
        if cluster.settings.create_topics:
            yield "note", f"the daemon will create these topics: {', '.join(missing)}"
        else:
            for name in missing:
                settings = "".join(f", {key}={value}" for key, value in needs[name].config.items())
                yield "change", f"create topic {name} with {needs[name].partitions} partitions{settings}"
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
        if largest < LARGEST_RECORD_BYTES and name not in (cluster.topics.calls, cluster.topics.labels):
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
        if name == cluster.control and 0 <= int(config["retention.ms"]) < topics.call_retention_ms(cluster, shape):
            risk = f"{name} keeps erasures for less long than calls are kept, so a loss of state could undo them"
            yield "note", f"{risk}: set retention.ms={topics.call_retention_ms(cluster, shape)}"
    known = cluster.admin.list_topics(timeout=PATIENCE_SECONDS).topics
    replicas = {name: len(known[name].partitions[0].replicas) for name in needs if name in existing}
    if lone := [name for name, count in replicas.items() if count < 2]:
        yield (
            "note",
            f"{len(lone)} topics have one replica, so a lost disk loses them: use 3, with min.insync.replicas=2",
        )
    if lax := [name for name, least in least_in_sync.items() if least < 2 and replicas[name] > 2]:
        yield "note", f"set min.insync.replicas=2, or a commit may be on one broker only: {', '.join(lax)}"


def _calls(cluster: Cluster, decoder: CallDecoder, partitions: int) -> Iterator[Finding]:
    messages = _latest(cluster, cluster.topics.calls, partitions)
    if not messages:
        yield "note", f"{cluster.topics.calls} is empty, so no record could be tried"
        return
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
        yield (
            "note",
            f"legs merge only within a partition: key {cluster.topics.calls} by call or by switch",
        )


def _rejects(kind: str, total: int, rejects: list[Reject], settings: str) -> Iterator[Finding]:
    for reason, count in Counter(reject.reason for reject in rejects).most_common():
        detail = next(reject.detail for reject in rejects if reject.reason == reason)
        serious = reason == intake.MISKEYED or count > total / 100
        advice = f"; see the setting {settings}" if serious and reason in _MENDED_BY_SETTINGS else ""
        example = detail if count == 1 else f"for example, {detail}"
        yield (
            "change" if serious else "note",
            f"{count} of {total} {kind} are rejected as {reason}: {example}{advice}",
        )
    if len(rejects) < total:
        yield "ok", f"{total - len(rejects)} of the latest {total} {kind} are usable"


def _latest(cluster: Cluster, topic: str, partitions: int) -> list[Message]:
    sources = [(topic, partition) for partition in range(min(partitions, MOST_PARTITIONS))]
    firsts = cluster.beginnings(sources)
    ends = cluster.ends(sources)
    reads = (cluster.read(source, max(firsts[source], ends[source] - SAMPLE), ends[source]) for source in sources)
    return [message for read in reads for messages in read for message in messages]
