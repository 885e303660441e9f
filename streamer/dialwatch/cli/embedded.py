"""The real daemon on librdkafka's embedded cluster, for the demos.

That cluster enforces no transactions, so a demo shows the product and proves nothing about its safety.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Producer

from dialwatch.cli import screen
from dialwatch.daemon.metrics import Metrics
from dialwatch.daemon.service import log_as_json, serve
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.settings import settings_from
from dialwatch_core.windows.shape import Shape


@dataclass
class Daemon:
    cluster: Cluster
    metrics: Metrics
    ended: Future[None]
    pool: ThreadPoolExecutor  # with a thread to spare

    def wait_until_ready(self) -> None:
        while not self.metrics.registry.get_sample_value("dialwatch_ready") and not self.ended.done():
            time.sleep(0.1)

    @property
    def calls_taken(self) -> float:
        samples = (sample for family in self.metrics.registry.collect() for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == "dialwatch_calls_total")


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
    for topic in topics.needs(cluster, Shape(), {}) | topics.optional_needs(cluster, {}):
        host.list_topics(topic, timeout=10)  # which is how that cluster makes a topic
    metrics = Metrics()
    with ThreadPoolExecutor(2) as pool:
        try:
            ended = pool.submit(serve, cluster.settings, stop, metrics=metrics)
            yield Daemon(cluster, metrics, ended, pool)
        finally:
            stop.set()
    ended.result()
