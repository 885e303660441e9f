"""What Prometheus sees. No label holds a subscriber."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric

from dialwatch.records.faults import REASONS
from dialwatch.records.notes import SENTENCES
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND
from dialwatch_core.hot_path import EVENT
from dialwatch_core.in_progress.table import FATES
from dialwatch_core.incidents.alerts import CAUSES
from dialwatch_core.output import Output
from dialwatch_core.ranges.alerts import CAUSES as RANGE_CAUSES
from dialwatch_core.windows.counting import COUNTED, OUTCOMES

SCORE_BUCKETS = 20
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

# Gauges that come and go with what a worker owns: name -> help, label. `processes.reports` says how they merge.
_GAUGES = {
    "lag_calls": ("Calls in the topic that are not yet processed.", "partition"),
    "unaccounted_records": ("Records that were read but met no outcome, or the reverse. It should be 0.", "partition"),
    "calls_in_progress": ("High-cost calls that are up.", "partition"),
    "subscribers": ("Subscribers in memory.", "partition"),
    "watermark_timestamp_seconds": ("The partition's event time. It stands still on a dead feed.", "partition"),
    "last_call_timestamp_seconds": ("When a call last came, or else when the partition was taken.", "partition"),
    "labels_waiting": ("Labels that wait for the calls before them.", "partition"),
    "alert_threshold": ("The score that an incident needs now, which the budget may raise.", "partition"),
    "restore_progress_ratio": ("From 0 to 1 while a partition is restored, and 1 after.", "partition"),
    "incidents": ("Incidents that are open, or held by the budget or the allow-list.", "state"),
    "money_at_risk": ("In lines' incidents: at the alert for open ones, and the latest for held ones.", "state"),
    "lag_sightings": ("Messages in the sightings topic that are not yet processed.", "partition"),
    "watched": ("Ranges, destinations and accounts in memory.", "kind"),
    "suspect_ranges": ("Ranges that this worker holds suspect.", None),
    "model_version": ("The version that this worker scores with.", None),
    "model_labels": ("Verdicts that this worker's model has learned.", None),
    "model_roles": ("Roles in use in this worker's model.", None),
    "model_prototypes": ("Prototypes in this worker's model.", "label"),
    "model_intruders": ("Prototypes with hidden variables in this worker's model.", "label"),
    "learner_model_version": ("The learner's version. Only the learner has it; a worker below it lags.", None),
    "learner_frozen": ("1 while learning is frozen.", None),
    "learner_examples": ("Labelled examples stored.", None),
    "tested_labels": ("Recent verdicts that were scored before they were learned.", None),
    "precision_ratio": ("Test-then-train precision at the opening threshold, over recent verdicts.", None),
    "recall_ratio": ("Test-then-train recall at the opening threshold, over recent verdicts.", None),
}
Gauges = dict[str, Mapping[Any, float]]  # by name, then by the label's value, or None

# A supervisor has these too.
READY = ("dialwatch_ready", "1 when Kafka answers and every owned partition is restored.")
RESTARTS = ("dialwatch_process_restarts", "Worker processes that ended and were replaced.")

TOO_OLD_REASON = "too_old"
_BOUNDS_MS = (MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY)


class WorkerMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.calls = self._counter("calls", "Valid calls.", outcome=(*OUTCOMES, "erased"))
        self._ahead = self._counter(
            "calls_ahead", "Counted calls that ended over a day after their partition's event time."
        )
        self.events = self._counter("call_events", "Starts and answers of calls in progress.")
        self.followed = self._counter(
            "followed_calls", "High-cost calls in progress, by what became of them.", fate=FATES
        )
        self.automatic_blocks = self._counter(
            "automatic_blocks", "Crossings of a limit that blocks.", outcome=("made", "reported", "capped", "too_old")
        )
        self.rejects = Counter("dialwatch_rejects", "Dead letters.", ["record", "reason"], registry=self.registry)
        for reason in (*REASONS, "miskeyed", TOO_OLD_REASON):
            self.rejects.labels("call", reason)
        self.alerts = self._counter("alerts", "Alert records.", state=("open", "closed", "audit_open", "audit_closed"))
        self.opened = self._counter("opened", "Incidents that opened, apart from audits.", cause=CAUSES)
        self.alerted_money = self._counter("alerted_money", "Money at risk when incidents opened.", cause=CAUSES)
        self.escalations = self._counter("escalations", "Incidents that opened in place of one that got much worse.")
        self.held = self._counter(
            "alerts_held", "Incidents that raised no alert at first.", by=("budget", "allow_list")
        )
        outcomes = ("learned", "corrected", "withdrawn", "repeated", "unmatched")
        self.labels = self._counter("labels", "Verdicts.", outcome=outcomes)
        self.refreshes = self._counter("refreshes", "Refreshes.", outcome=("done", "crashed", "timed_out", "invalid"))
        gates = ("untried", "accepted", "rejected", "rebuilt")
        self.candidates = self._counter("candidates", "What became of a refresh's codebook.", gate=gates)
        self.refused_codebooks = self._counter("refused_codebooks", "Codebooks that would have flagged too many lines.")
        self.snapshots = self._counter("snapshots", "Snapshots.", outcome=("written", "damaged"))
        self.transactions = self._counter("transactions", "Transactions.", outcome=("committed", "aborted", "unknown"))
        self.client_faults = self._counter(
            "client_faults", "Records that had to be fetched again.", fault=("repeated",)
        )
        self.replayed = self._counter("replayed_calls", "Offsets replayed silently in restores.")
        self.rows = self._counter("switch_rows", "A switch's rows that were merged or skipped.", note=tuple(SENTENCES))
        self.decks = self._counter("rate_decks", "Rate decks.", outcome=("used", "refused"))
        self.deck_rows = self._gauge("rate_deck_rows", "Prices in this worker's rate deck; 0 with relative prices.")
        self.policy_version = self._gauge("policy_version", "Of the policy that this worker uses; 0 with none.")
        self.policies_refused = self._counter("policies_refused", "Policy files and versions that were not used.")
        self.sightings = self._counter("sightings", "Calls held against a range or an account.")
        self.range_alerts = Counter(
            "dialwatch_range_alerts", "Range alert records.", ["cause", "state"], registry=self.registry
        )
        for cause, state in product(RANGE_CAUSES, ("open", "closed")):
            self.range_alerts.labels(cause, state)
        self.evicted = self._counter(
            "watched_evicted", "Dropped early, at a limit on memory.", kind=("range", "destination", "account")
        )
        self._gauge("ranges_watched", "Always 1: a worker that cannot watch ranges does not start.").set(1)
        self.batch_seconds = self._timer("batch_seconds", "Time to process a batch of calls.")
        self.commit_seconds = self._timer("commit_seconds", "Time to commit.")
        self.ready = Gauge(*READY, registry=self.registry)
        Counter(*RESTARTS, registry=self.registry)
        self.refresh_seconds = self._gauge("refresh_duration_seconds", "How long the last refresh took.")
        self.model_time = self._gauge("model_timestamp_seconds", "When this worker's model was published.")
        self.model_time.set(time.time())
        self.restore_progress: dict[int, float] = {}
        self.gauges: Gauges = {}  # the worker replaces it whole
        self._scores = np.zeros(SCORE_BUCKETS, np.int64)
        self._score_sum = 0.0
        self._lateness = np.zeros(len(_BOUNDS_MS) + 1, np.int64)
        self._late_seconds = 0.0
        self.registry.register(self)

    def count_scored(self, scored: np.ndarray) -> None:
        for outcome, count in zip(OUTCOMES, np.bincount(scored["outcome"]).tolist(), strict=False):
            self.calls.labels(outcome).inc(count)
        self.events.inc(int(np.count_nonzero(scored["outcome"] == EVENT)))
        self._ahead.inc(int(np.count_nonzero(scored["ahead_ms"] > DAY)))
        late_ms = scored["late_ms"][scored["outcome"] == COUNTED]
        self._lateness += np.bincount(np.searchsorted(_BOUNDS_MS, late_ms), minlength=len(self._lateness))
        self._late_seconds += float(late_ms.sum()) / SECOND
        scores = scored["score"][scored["outcome"] == COUNTED]
        buckets = np.maximum(np.ceil(scores * SCORE_BUCKETS).astype(int) - 1, 0)
        self._scores += np.bincount(buckets, minlength=SCORE_BUCKETS)
        self._score_sum += float(scores.sum())

    def count_output(self, output: Output) -> None:
        for outcome, count in output.followed.items():
            self.followed.labels(outcome).inc(count)
        for name, count in output.transitions.items():
            by = {"held": "budget", "allowed": "allow_list"}.get(name)
            (self.held.labels(by) if by else self.alerts.labels(name)).inc(count)
        for alert in output.alerts:
            if alert["state"] == "open" and not alert["audit"]:
                self.opened.labels(alert["cause"]).inc()
                self.alerted_money.labels(alert["cause"]).inc(alert["at_risk"])
                if alert.get("follows"):
                    self.escalations.inc()

    def collect(self) -> Iterator[Metric]:
        gauges = self.gauges | {"restore_progress_ratio": self.restore_progress}
        for name, (text, label) in _GAUGES.items():
            family = GaugeMetricFamily(f"dialwatch_{name}", text, labels=[label] if label else [])
            for key, value in dict(gauges.get(name, {})).items():
                family.add_metric([str(key)] if label else [], value)
            yield family
        bounds = [(i + 1) / SCORE_BUCKETS for i in range(SCORE_BUCKETS)]
        yield _histogram("score", "Scores after each call.", bounds, np.append(self._scores, 0), self._score_sum)
        text = "How far behind its line's event time each counted call ended."
        bounds = [bound_ms / SECOND for bound_ms in _BOUNDS_MS]
        yield _histogram("call_lateness_seconds", text, bounds, self._lateness, self._late_seconds)

    def _timer(self, name: str, text: str) -> Histogram:
        return Histogram(f"dialwatch_{name}", text, buckets=_SECONDS, registry=self.registry)

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"dialwatch_{name}", text, registry=self.registry)

    def _counter(self, name: str, text: str, **label: tuple[str, ...]) -> Counter:
        """Every series starts at 0, so that a rate sees its first event."""
        counter = Counter(f"dialwatch_{name}", text, list(label), registry=self.registry)
        for value in next(iter(label.values()), ()):
            counter.labels(value)
        return counter


def _histogram(name: str, text: str, bounds: list[float], counts: np.ndarray, total: float) -> Metric:
    """Of counts that were taken a batch at a time. The last is of those beyond every bound."""
    buckets = list(zip([*map(str, bounds), "+Inf"], np.cumsum(counts).tolist(), strict=True))
    return HistogramMetricFamily(f"dialwatch_{name}", text, buckets, total)
