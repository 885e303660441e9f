"""Reading the gauges from a worker's state. Its own thread does this, so that a scrape never touches that state."""

from __future__ import annotations

from collections import Counter

from dialwatch.daemon.learner_thread import LearnerThread
from dialwatch.daemon.metrics import Gauges
from dialwatch.daemon.partition import Partition
from dialwatch.daemon.sightings import SightingReader
from dialwatch_core.model.model import Model


def read_gauges(
    partitions: list[Partition],
    lags: dict[int, int],
    model: Model,
    learning: LearnerThread | None,
    sightings: SightingReader | None,
) -> Gauges:
    incidents = {"open": 0, "held": 0}
    money = {"open": 0.0, "held": 0.0}
    for partition in partitions:
        for incident in partition.engine.incidents.live.values():
            incidents[incident.state] += 1
            money[incident.state] += incident.at_risk
    intruders = [prototype.fraud for prototype in model.intruders]
    frauds = model.codebook.fraud.tolist() if model.codebook else []
    gauges: Gauges = {
        "lag_calls": lags,
        "calls_in_progress": {p.number: len(p.engine.in_progress.table) for p in partitions},
        "subscribers": {p.number: len(p.engine.windows) for p in partitions},
        "watermark_timestamp_seconds": {p.number: p.engine.windows.watermark_ms / 1000 for p in partitions},
        "last_call_timestamp_seconds": {p.number: p.last_call for p in partitions},
        "labels_waiting": {p.number: p.labels.waiting for p in partitions},
        "alert_threshold": {p.number: p.engine.incidents.threshold for p in partitions},
        "incidents": incidents,
        "money_at_risk": money,
        "model_intruders": {"fraud": intruders.count(True), "normal": intruders.count(False)},
        "model_prototypes": {"fraud": frauds.count(True), "normal": frauds.count(False)},
    }
    single: dict[str, float] = {
        "model_version": model.version,
        "model_labels": model.labels,
        "model_roles": len(model.roles.used) if model.roles else 0,
    }
    if sightings:
        watches = [partition.watching.watch for partition in partitions if partition.watching]
        held: Counter[str] = Counter()
        for watch in watches:
            held.update({kind: len(memory) for kind, memory in watch.memories.items()})
        gauges |= {"lag_sightings": sightings.lags(), "watched": held}
        single["suspect_ranges"] = len(sightings.until_ms_by_prefix)
    if learning:
        single |= learning.gauges
    return gauges | {name: {None: value} for name, value in single.items()}
