"""The real daemon on librdkafka's embedded cluster, for the demos.

That cluster enforces no transactions, so a demo shows the product and proves nothing about its safety.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Producer

from dialwatch.cli import screen
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.service import serve
from dialwatch.errors import UserError
from dialwatch.kafka import requests, topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.logs import log_as_json
from dialwatch.settings import settings_from
from dialwatch_core.windows.shape import Shape


@dataclass
class Daemon:
    cluster: Cluster
    metrics: WorkerMetrics
    ended: Future[None]
    pool: ThreadPoolExecutor  # with a thread to spare

    def wait_for(self, has_happened: Callable[[], object]) -> None:
        """However long the machine takes. If the daemon fails first, this raises why."""
        while not has_happened():
            if self.ended.done():
                return self.ended.result()
            time.sleep(0.02)

    def wait_until_ready(self) -> None:
        self.wait_for(lambda: self.count("ready"))

    def ask(self, action: str, **details: Any) -> dict[int, Any]:
        """The answers come after all that the daemon has made of the calls that it has taken."""
        while not self.ended.done():
            with suppress(UserError):  # a busy machine has outlasted a command's patience
                return requests.ask(self.cluster, action, **details)
        self.ended.result()
        raise UserError("the daemon has stopped")

    def count(self, name: str) -> float:
        samples = (sample for family in self.metrics.registry.collect() for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == f"dialwatch_{name}")

    @property
    def calls_taken(self) -> float:
        return self.count("calls_total")


@contextmanager
def embedded_daemon(settings: dict[str, Any], stop: threading.Event) -> Iterator[Daemon]:
    """It runs until `stop` is set, which the end of the block does."""
    log_as_json(logging.ERROR)
    screen.show_compiling()
    screen.say("Starting the daemon on an embedded cluster. A first run also compiles its kernels.")
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    broker = next(iter(host.list_topics(timeout=10).brokers.values()))
    values = {"brokers": f"{broker.host}:{broker.port}", "http": "127.0.0.1:0", "refresh_pause": "2s"}
    cluster = Cluster(settings_from(values | settings))
    for topic in topics.needs(cluster, Shape(), {}):
        host.list_topics(topic, timeout=10)  # which is how that cluster makes a topic
    metrics = WorkerMetrics()
    with ThreadPoolExecutor(2) as pool:
        try:
            ended = pool.submit(serve, cluster.settings, stop, metrics=metrics)
            yield Daemon(cluster, metrics, ended, pool)
        finally:
            stop.set()
    ended.result()
