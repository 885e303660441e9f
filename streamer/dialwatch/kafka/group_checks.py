"""The part of `dialwatch check` that reads what the group has stored and written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import KafkaException, Message

from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.alerts import alerts_among
from dialwatch.kafka.authorship import group_of
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster, PartitionId, is_refusal
from dialwatch.kafka.commits import read_commits
from dialwatch.kafka.identity import UNKNOWN, differ, has_ids, topic_ids
from dialwatch.records.times import now_ms
from dialwatch.settings.shared import changes_since, fingerprint
from dialwatch.storage.envelope import unpack
from dialwatch.storage.ranges import WatchLedger
from dialwatch.storage.schema import ForwarderLedger, LearnerLedger, Ledger
from dialwatch_core.calls import DAY
from dialwatch_core.windows.shape import Shape

Finding = tuple[str, str]  # ok, note or change; and what
Ledgers = dict[str, dict[int, Any]]  # by kind, and then by partition

_KINDS = {"ledger": Ledger, "forwarder": ForwarderLedger, "learner": LearnerLedger, "watch": WatchLedger}


def state_findings(cluster: Cluster, shape: Shape, existing: dict[str, int]) -> Iterator[Finding]:
    try:
        topics.check_partitions(cluster, existing)
        ledgers = _read_ledgers(cluster, existing.get(cluster.state, 0))
    except UserError as error:
        yield "change", str(error)
        return
    yield from _lost_state(cluster, existing, ledgers)
    if ledgers["ledger"]:
        yield _settings(cluster, shape, existing, ledgers)
        yield from _new_topics(cluster, ledgers)
        yield from _removed_records(cluster, existing, ledgers)
        yield from _counts(cluster.keyed_calls, ledgers["ledger"])
        yield from _counts(cluster.topics.calls, ledgers["forwarder"])


def alert_findings(cluster: Cluster, latest: list[Message]) -> Iterator[Finding]:
    """Whether another group writes to the alert topic too, judged by the last day's records among `latest`."""
    recent = [message for message in latest if message.timestamp()[1] > now_ms() - DAY]
    advice = "give each group a topics.alerts of its own"
    if others := sorted({group_of(message) or cluster.settings.group for message in recent} - {cluster.settings.group}):
        yield "change", f"group {others[0]} has written to {cluster.topics.alerts} within the last day: {advice}"
        return
    # The first release named no group, so its alerts show only by being doubled.
    unnamed = alerts_among(cluster, (message for message in recent if group_of(message) is None))
    written = Counter((alert["id"], alert["state"]) for alert in alerts_among(cluster, recent))
    if doubled := {alert["id"] for alert in unnamed if written[alert["id"], alert["state"]] > 1}:
        yield "change", f"{len(doubled)} alerts of the last day are in {cluster.topics.alerts} twice: {advice}"


def _read_ledgers(cluster: Cluster, partitions: int) -> Ledgers:
    latest: dict[tuple[str, int], bytes | None] = {}
    for partition in range(partitions):
        for messages in cluster.read((cluster.state, partition)):
            for message in messages:
                kind, _, name = (message.key() or b"").decode(errors="replace").partition("/")
                if kind in _KINDS:
                    latest[kind, int(name) if name.isdecimal() else partition] = message.value()
    ledgers: Ledgers = {kind: {} for kind in _KINDS}
    for (kind, partition), value in sorted(latest.items()):
        if value is not None:
            ledgers[kind][partition] = unpack(kind, value, _KINDS[kind])
    return ledgers


def _lost_state(cluster: Cluster, existing: dict[str, int], ledgers: Ledgers) -> Iterator[Finding]:
    """A partition's first commit has its ledger. So that is looked for again, in case a worker has only just begun."""
    numbers = [number for number in range(existing.get(cluster.keyed_calls, 0)) if number not in ledgers["ledger"]]
    if not numbers:
        return
    try:
        with closing(cluster.consumer()) as consumer:
            commits = read_commits(consumer, [(cluster.keyed_calls, number) for number in numbers], PATIENCE_SECONDS)
    except KafkaException as error:
        if not is_refusal(error.args[0]):
            yield "note", f"cannot see the group's offsets: {error.args[0].str()}"
        return
    stored = _read_ledgers(cluster, existing.get(cluster.state, 0))["ledger"] if commits else {}
    if lost := [number for _, number in commits if number not in stored]:
        yield (
            "change",
            f"{cluster.state} has lost the state of {len(lost)} partitions: start the workers with --rebuild",
        )


def _settings(cluster: Cluster, shape: Shape, existing: dict[str, int], ledgers: Ledgers) -> Finding:
    wanted = fingerprint(cluster.settings, shape, cluster.keyed_calls, existing[cluster.state])
    for ledger in ledgers["ledger"].values():
        if changes := changes_since(ledger.fingerprint, wanted):
            way = "a new `group`" if any(change.startswith("source") for change in changes) else "with --rebuild"
            return "change", f"{'; '.join(changes)}: set that back, or start {way}"
    return "ok", "the stored state fits the settings"


def _new_topics(cluster: Cluster, ledgers: Ledgers) -> Iterator[Finding]:
    stored = {pair for ledger in ledgers["ledger"].values() for pair in ledger.topic_ids.items()}
    for kind, topic in ("forwarder", cluster.topics.calls), ("learner", cluster.learner), ("watch", cluster.sightings):
        stored |= {(topic, ledger.topic_id) for ledger in ledgers[kind].values()}
    stored = {(topic, was) for topic, was in stored if was != UNKNOWN}
    if not stored or not has_ids(cluster):
        return
    ids = topic_ids(cluster, (topic for topic, _ in stored))
    for topic in sorted({topic for topic, was in stored if ids[topic] is None or differ(ids[topic] or UNKNOWN, was)}):
        what = f"topic {topic} was deleted{'' if ids[topic] is None else ' and made anew'}"
        if topic in (cluster.keyed_calls, cluster.state):
            yield "change", f"{what}, so the stored state no longer fits it: start the workers with --rebuild"
        else:
            yield "note", f"{what}: workers will read the new one from its start, and what they had not read is lost"


def _removed_records(cluster: Cluster, existing: dict[str, int], ledgers: Ledgers) -> Iterator[Finding]:
    """Those that retention has taken, though the workers have not read them or would replay them at a start."""
    calls = {}
    labels: dict[PartitionId, int] = {}
    for number, ledger in ledgers["ledger"].items():
        calls[cluster.keyed_calls, number] = ledger.snapshots[0].offset if ledger.snapshots else ledger.origin
        for label_partition, offset in ledger.labels.items():
            source = (ledger.label_topic, label_partition)
            labels[source] = min(offset, labels.get(source, offset))
    calls |= {(cluster.topics.calls, number): ledger.offset for number, ledger in ledgers["forwarder"].items()}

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


def _counts(topic: str, ledgers: dict[int, Ledger | ForwarderLedger]) -> Iterator[Finding]:
    read = 0
    fates: Counter[str] = Counter()
    is_sound = True
    for partition, ledger in ledgers.items():
        counts = ledger.records
        read += counts.read
        fates.update(counts.fates)
        if gap := counts.unaccounted(ledger.offset):
            is_sound = False
            span = f"offsets {counts.since} to {ledger.offset} had {counts.read:,} records and {counts.empty:,} gaps"
            what = f"{gap:,} records of partition {partition} of {topic} are not accounted for"
            yield "change", f"{what}: {span}; {_spelled(counts.fates)}. See the runbook"
    if read and is_sound:
        yield "ok", f"all {read:,} records read from {topic} are accounted for: {_spelled(fates)}"
    if uncounted := sum(ledger.records.since or 0 for ledger in ledgers.values()):
        what = f"the counts of {topic} leave out its first {uncounted:,} offsets"
        yield "note", f"{what}: those were read before the counts began, or were gone before a worker could read them"
    if fates["too_old"] > read / 100:
        advice = "see the dead letters, and DialwatchCallsTooOld in the runbook"
        yield "note", f"{fates['too_old']:,} calls were too old to count, and changed no window: {advice}"


def _spelled(fates: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {fate.replace('_', ' ')}" for fate, count in Counter(fates).most_common() if count)
