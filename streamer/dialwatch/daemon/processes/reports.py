"""What a child tells its supervisor, and how the metrics of several become those of one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

from prometheus_client.core import Metric
from prometheus_client.samples import Sample

# Gauges of which each process holds a share, and those for which the one that is furthest behind speaks. Of any other,
# the greatest is shown: either every process has the same, or only one has it.
_SHARES = (
    *("lag_calls", "lag_sightings", "unaccounted_records", "incidents", "money_at_risk", "watched"),
    *("process_resident_memory_bytes", "process_virtual_memory_bytes"),
)
_LEAST = ("ready", "model_version", "policy_version", "restore_progress_ratio", "process_start_time_seconds")


class Report(NamedTuple):
    metrics: list[Metric]
    alive: bool = True
    obstacle: str | None = "start-up"
    is_prepared: bool = False  # it has done all that comes before joining the group


class Fault(NamedTuple):
    """What has stopped a child, where that needs a person or Kafka's return."""

    error: Exception
    is_outage: bool


def merged(metrics: Iterable[Metric]) -> list[Metric]:
    """With the same names and labels. Counters and histograms are summed."""
    families: dict[str, tuple[Metric, dict[object, Sample]]] = {}
    for metric in metrics:
        if metric.name not in families:
            families[metric.name] = Metric(metric.name, metric.documentation, metric.type), {}
        samples = families[metric.name][1]
        combine = _combiner(metric)
        for sample in metric.samples:
            key = sample.name, frozenset(sample.labels.items())
            other = samples.get(key)
            samples[key] = sample._replace(value=combine(other.value, sample.value)) if other else sample
    for family, samples in families.values():
        family.samples = list(samples.values())
    return [family for family, _ in families.values()]


def totals(metrics: Iterable[Metric]) -> list[Metric]:
    """Those that still hold when their process has gone. Without them, a sum would fall, and look like a restart."""
    return [metric for metric in metrics if metric.type != "gauge"]


def _combiner(metric: Metric) -> Callable[[float, float], float]:
    name = metric.name.removeprefix("dialwatch_")
    if metric.type != "gauge" or name in _SHARES:
        return operator.add
    return min if name in _LEAST else max
