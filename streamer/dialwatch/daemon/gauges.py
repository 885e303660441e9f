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
    sightings: SightingReader,
) -> Gauges:
    figures = {partition.number: partition.engine.figures() for partition in partitions}
    at_risk = {state: [each for one in figures.values() for each in one.at_risk[state]] for state in ("open", "held")}
    intruders = [prototype.fraud for prototype in model.intruders]
    frauds = model.codebook.fraud.tolist() if model.codebook else []
    gauges: Gauges = {
        "lag_calls": lags,
        "calls_in_progress": {number: one.calls_in_progress for number, one in figures.items()},
        "subscribers": {p.number: len(p.engine.windows) for p in partitions},
        "watermark_timestamp_seconds": {p.number: p.engine.windows.watermark_ms / 1000 for p in partitions},
        "last_call_timestamp_seconds": {p.number: p.last_call for p in partitions},
        "labels_waiting": {p.number: p.labels.waiting for p in partitions},
        "alert_threshold": {number: one.threshold for number, one in figures.items()},
        "incidents": {state: len(amounts) for state, amounts in at_risk.items()},
        "money_at_risk": {state: sum(amounts) for state, amounts in at_risk.items()},
        "model_intruders": {"fraud": intruders.count(True), "normal": intruders.count(False)},
        "model_prototypes": {"fraud": frauds.count(True), "normal": frauds.count(False)},
    }
    single: dict[str, float] = {
        "model_version": model.version,
        "model_labels": model.labels,
        "model_roles": len(model.roles.used) if model.roles else 0,
    }
    held: Counter[str] = Counter()
    for partition in partitions:
        held.update({kind: len(memory) for kind, memory in partition.watching.watch.memories.items()})
    gauges |= {"lag_sightings": sightings.lags(), "watched": held}
    single["suspect_ranges"] = len(sightings.table.rows)
    if learning:
        single |= learning.gauges
    return gauges | {name: {None: value} for name, value in single.items()}
