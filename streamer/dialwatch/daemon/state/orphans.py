"""Closing the incidents that are open on the alert topics, but that no partition holds, because state was lost.

The worker with partition 0 does this for the whole group, in a rebuild. If a line still looks wrong, its next call
opens a new incident.
"""

from __future__ import annotations

import threading
from typing import Any

import msgspec
import structlog
from confluent_kafka import KafkaException

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.store import SUBJECT_KINDS, State
from dialwatch.daemon.transaction.outbox import alert_record
from dialwatch.kafka.alerts import alerts_among, group_of
from dialwatch.kafka.cluster import Cluster, PartitionId, is_refusal, offset_of
from dialwatch.kafka.tail import read
from dialwatch.kafka.writer import Record
from dialwatch.records.times import format_time
from dialwatch_core.incidents.incident import Incident

WHY = "its state was lost, and the group was rebuilt"

# The fields of an opening record that a closing one has too.
_KEPT = (
    *("id", "subscriber", "range", "audit", "account", "cause", "at_risk"),
    *("counts", "score", "basis", "model", "lines", "line_count", "numbers"),
)

log = structlog.get_logger()


def close_orphans(context: WorkerContext, watermark_ms: int, cancel: threading.Event) -> list[Record]:
    """Other workers may be running. An alert that was written before the state is read has its incident there."""
    cluster = context.cluster
    topics = [cluster.topics.alerts, cluster.range_alerts]
    ends = {topic: cluster.ends(cluster.partitions_of(topic)) for topic in topics}
    held = _held_incidents(context, cancel)
    records = []
    for topic in topics:
        try:
            orphans = [alert for alert in _open_alerts(cluster, ends[topic], cancel) if alert["id"] not in held]
        except KafkaException as error:
            if not is_refusal(error.args[0]):
                raise
            log.warning("incidents whose state was lost stay open, since workers may not read the topic", topic=topic)
            continue
        if orphans:
            log.warning("closing incidents whose state was lost", topic=topic, incidents=len(orphans))
        for alert in orphans:
            key = alert["range"] if topic == cluster.range_alerts else alert["subscriber"]
            records.append(alert_record(cluster, topic, key, msgspec.json.encode(_closing(alert, watermark_ms))))
    return records


def _held_incidents(context: WorkerContext, cancel: threading.Event) -> set[str]:
    held: set[str] = set()
    for partition in range(context.partitions):
        state = State(context, partition, cancel)
        held.update(incident.id for incident in state.all("incident", Incident))
        for kind, into in SUBJECT_KINDS.items():
            held.update(spell.incident.id for subject in state.all(kind, into) for spell in subject.spells)
    return held


def _open_alerts(cluster: Cluster, ends: dict[PartitionId, int], cancel: threading.Event) -> list[dict[str, Any]]:
    """This group's alerts from before those offsets that have not been closed, then or since."""
    opened: dict[str, dict[str, Any]] = {}
    closed = set()
    for source, end in ends.items():
        for messages in read(cluster, source, cancel=cancel):
            for message in messages:
                is_ours = group_of(message) in (None, cluster.settings.group)
                for alert in alerts_among(cluster, [message] if is_ours else []):
                    if alert["state"] != "open":
                        closed.add(alert["id"])
                        opened.pop(alert["id"], None)
                    elif offset_of(message) < end:
                        opened[alert["id"]] = {name: alert[name] for name in (*_KEPT, "at") if name in alert}
    return [alert for alert in opened.values() if alert["id"] not in closed]


def _closing(alert: dict[str, Any], watermark_ms: int) -> dict[str, Any]:
    return alert | {
        "state": "closed",
        "at": max(alert["at"], format_time(max(watermark_ms, 0))),
        "summary": f"Closed, because {WHY}",
        "reasons": [{"channel": "incident", "text": WHY}],
    }
