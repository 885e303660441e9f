"""What the routes and the background jobs share."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

from dialwatch.blocks.gate import Gate
from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.serve.metrics import Metrics
from dialwatch.settings import Settings


@dataclass
class Context:
    settings: Settings
    cluster: Cluster
    metrics: Metrics
    gate: Gate
    has_prices: threading.Event = field(default_factory=threading.Event)
    has_policy: threading.Event = field(default_factory=threading.Event)
    stop: threading.Event = field(default_factory=threading.Event)  # ends `serve`
    faults: list[UserError] = field(default_factory=list)  # that have ended it

    @classmethod
    def of(cls, settings: Settings) -> Context:
        return cls(settings, Cluster(settings), Metrics(), Gate(settings))

    def fail(self, fault: UserError) -> None:
        self.faults.append(fault)
        self.stop.set()

    def wait_until_loaded(self, seconds: float, also: threading.Event | None = None) -> None:
        deadline = time.monotonic() + seconds
        awaited = (self.has_prices, self.has_policy, *filter(None, [also]))
        while not (self.gate.table and all(one.is_set() for one in awaited)):
            if self.stop.wait(0.02) or time.monotonic() > deadline:
                return
