"""The jobs that keep the gate's blocks and prices up to date."""

from __future__ import annotations

import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import product

import structlog
from confluent_kafka import KafkaException

from dialwatch.blocks.table import BlockTable
from dialwatch.blocks.topic import BlockReader, ensure_topic, write
from dialwatch.errors import UserError
from dialwatch.kafka.agreement import Disagreement, require_same_reading
from dialwatch.kafka.cluster import Asked, Cluster, Unreachable
from dialwatch.kafka.rates import RatesTopic
from dialwatch.records.times import now_ms
from dialwatch.serve.context import Context
from dialwatch_core.numbers.tariff import Tariff

WATCH_SECONDS = 1.0
OUT_OF_TOUCH_SECONDS = 30.0  # longer than a leader's election, or a dead worker's open transaction
COUNT_SECONDS = 15.0
COUNTED_AT_ONCE = 200
TIDY_SECONDS = 3600.0

log = structlog.get_logger()


def follow_blocks(context: Context, stop: threading.Event) -> None:
    """The gate has the table only while that is up to date: a block that nobody can lift must not hold."""
    context.cluster.require(read=[context.cluster.blocks], write=[context.cluster.blocks])
    ensure_topic(context.cluster)
    with closing(BlockReader(context.cluster)) as reader:
        touch = _Touch(context.cluster, reader)
        try:
            while not stop.is_set():
                reader.poll(0.1)
                touch.check()
                if context.gate.table is None and reader.is_loaded:
                    context.gate.table = reader.table
                    log.info("the gate has the blocks", blocks=len(reader.table.blocks))
        finally:
            context.gate.table = None


class _Touch:
    """Asks for the topic's end now and then, to tell a quiet topic from one that can no longer be read."""

    def __init__(self, cluster: Cluster, reader: BlockReader) -> None:
        self._cluster = cluster
        self._reader = reader
        self._position = reader.position
        self._touched = time.monotonic()
        self._asked: Asked | None = None

    def check(self) -> None:
        source = (self._cluster.blocks, 0)
        now = time.monotonic()
        if self._reader.position > self._position:
            self._position = self._reader.position
            self._touched = now
            self._asked = None
        elif self._asked is None:
            if now > self._touched + WATCH_SECONDS:
                self._asked = self._cluster.ask_ends([source])
        elif self._asked.done():
            asked = self._asked
            self._asked = None
            with suppress(KafkaException):
                end = asked.result()[source]
                if end < self._position:
                    raise UserError(f"topic {source[0]} has been made anew")
                if end == self._position:
                    self._touched = now
        if now > self._touched + OUT_OF_TOUCH_SECONDS:
            raise Unreachable(f"topic {source[0]} cannot be read, so the gate lets every call through")


def look_after_blocks(context: Context, stop: threading.Event) -> None:
    """Count the blocks for Prometheus, and delete those that ended long ago."""
    tidy_at = 0.0
    while not stop.wait(COUNT_SECONDS if tidy_at else 0.1):
        table = context.gate.table
        counts = _count(table) if table else Counter()
        for labels in product(("line", "account", "range"), ("manual", "automatic", "report_only")):
            context.metrics.blocks.labels(*labels).set(counts[labels])
        if table and time.monotonic() >= tidy_at:
            tidy_at = time.monotonic() + TIDY_SECONDS
            if changes := list(table.tidy(now_ms())):
                write(context.cluster, changes)


def _count(table: BlockTable) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    at_ms = now_ms()
    for i, block in enumerate(list(table.blocks.values())):
        if table.is_live(block, at_ms):
            counts[
                block.kind, "report_only" if block.report_only else "automatic" if block.automatic else "manual"
            ] += 1
        if i % COUNTED_AT_ONCE == 0:
            time.sleep(0.002)  # so that the gate does not wait for the interpreter
    return counts


def follow_rates(context: Context, own: Tariff, stop: threading.Event) -> None:
    """Price as the workers do, or by the `own` deck while they publish none. End `serve` if they read differently."""
    cluster = context.cluster
    if not context.has_prices.is_set():
        context.gate.use(own)
    cluster.require(read=[cluster.rates])  # or a hidden deck would pass for none
    source = (cluster.rates, 0)
    read_to = 0
    live_id = None
    tariff = own
    while not stop.is_set():
        end = cluster.ends([source])[source] if cluster.rates in cluster.partition_counts() else 0
        if end != read_to:
            read_to = end
            topic = RatesTopic(cluster)
            group = topic.settings()
            try:
                require_same_reading(cluster, group)
            except Disagreement as error:
                return context.fail(error)
            live = topic.live()
            if live is None:
                tariff = own
            elif live.id != live_id:
                tariff = topic.tariff(live)
                log.info("rate deck in use", checksum=live.checksum)
            live_id = live.id if live else None
            context.gate.use(tariff, group)
        context.has_prices.set()
        stop.wait(WATCH_SECONDS)
