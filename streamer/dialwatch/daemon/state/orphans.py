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
from dialwatch.daemon.state.store import State
from dialwatch.daemon.transaction.outbox import alert_record
from dialwatch.kafka.alerts import open_incidents
from dialwatch.kafka.cluster import is_refusal
from dialwatch.kafka.writer import Record
from dialwatch.records.times import format_time
from dialwatch_core.incidents.incident import Incident
from dialwatch_core.ranges.watch import RECORDS, incidents_in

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
            orphans = [one for one in open_incidents(cluster, ends[topic], True, cancel) if one["id"] not in held]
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
        records: dict[str, list[Any]] = {
            kind: state.all(kind, into) for kind, into in RECORDS.items() if kind != "page"
        }
        held.update(incident.id for incident in incidents_in(records))
    return held


def _closing(alert: dict[str, Any], watermark_ms: int) -> dict[str, Any]:
    return {name: alert[name] for name in _KEPT if name in alert} | {
        "state": "closed",
        "at": max(alert["at"], format_time(max(watermark_ms, 0))),
        "summary": f"Closed, because {WHY}",
        "reasons": [{"channel": "incident", "text": WHY}],
    }
