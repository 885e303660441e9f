"""What Prometheus sees of `serve`. No label holds a number or a token."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from dialwatch.blocks.gate import OUTCOMES
from dialwatch.serve.questions import GateReport, Timing

_GATE_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25)
_POST_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.has_heard = threading.Event()  # from the front, which then listens
        self.has_blocks = False  # the gate there
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.gate_answers = self._counter("gate_answers", "Calls that the gate was asked about.", "outcome", OUTCOMES)
        self.gate_seconds = Histogram(
            "dialwatch_gate_seconds", "Time to decide a call.", buckets=_GATE_SECONDS, registry=self.registry
        )
        self.gate_ready = Gauge(
            "dialwatch_gate_ready", "1 while the blocks are up to date. At 0, all calls pass.", registry=self.registry
        )
        self.gate_ready.set_function(lambda: self.has_blocks)
        self.blocks = Gauge("dialwatch_blocks", "Blocks in force.", ["kind", "origin"], registry=self.registry)
        self.posted_calls = Counter("dialwatch_posted_calls", "Posted records that Kafka has.", registry=self.registry)
        self.post_seconds = Histogram(
            "dialwatch_post_seconds", "From a post to Kafka having it.", buckets=_POST_SECONDS, registry=self.registry
        )
        reasons = ("token", "invalid", "too_large", "timeout", "busy", "kafka")
        self.failed = self._counter("failed_requests", "A switch's requests that got an error.", "reason", reasons)
        self.job_failures = self._counter("job_failures", "Background jobs of serve that had to restart.", "name", ())
        self.notifications = Counter(
            "dialwatch_notifications", "Attempts to send a notice.", ["receiver", "outcome"], registry=self.registry
        )

    def hear(self, message: bytes) -> None:
        report = msgspec.msgpack.decode(message, type=GateReport)
        for timing in report.timings:
            self.count_answer(timing)
        self.has_blocks = report.has_blocks
        self.has_heard.set()

    def count_answer(self, timing: Timing) -> None:
        self.gate_answers.labels(timing.outcome).inc()
        self.gate_seconds.observe(timing.seconds)

    def counting_notifications(self, receiver: str) -> Callable[[str], None]:
        counters = {outcome: self.notifications.labels(receiver, outcome) for outcome in ("sent", "failed", "dropped")}
        return lambda outcome: counters[outcome].inc()

    def _counter(self, name: str, help: str, label: str, values: Sequence[str]) -> Counter:
        counter = Counter(f"dialwatch_{name}", help, [label], registry=self.registry)
        for value in values:
            counter.labels(value)
        return counter
