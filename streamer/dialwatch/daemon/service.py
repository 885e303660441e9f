"""The daemon's life: set up, serve the port, and run a worker, starting it over when Kafka leaves it in doubt."""

from __future__ import annotations

import gc
import sys
import threading
import time
import uuid
from functools import partial

import structlog
from confluent_kafka import KafkaException

from dialwatch.blocks.topic import ensure_topic as ensure_blocks_topic
from dialwatch.daemon import background
from dialwatch.daemon.context import Context
from dialwatch.daemon.metrics import Metrics
from dialwatch.daemon.probes import Health, serving
from dialwatch.daemon.rates import RateFollower
from dialwatch.daemon.topic_watch import TopicReplaced, TopicWatch
from dialwatch.daemon.worker import Worker
from dialwatch.errors import UserError
from dialwatch.kafka import grants, members, topics
from dialwatch.kafka.agreement import Agreement
from dialwatch.kafka.cluster import Cluster, OffsetGone, Unreachable, is_refusal
from dialwatch.kafka.converted import decoder_for
from dialwatch.kafka.ranges import ensure_range_topics
from dialwatch.kafka.registry import schemas_for
from dialwatch.settings import Settings
from dialwatch.warmup import warm_worker
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape

WATCH_SECONDS = 2
STAND_BY_SECONDS = 0.5

log = structlog.get_logger()


def serve(settings: Settings, stop: threading.Event, rebuild: bool = False, metrics: Metrics | None = None) -> None:
    """Run until `stop` is set."""
    first = settings.first_model()
    shape = settings.shape_with(first)
    decoder = decoder_for(settings)
    schemas = schemas_for(settings)
    cluster = Cluster(settings)
    metrics = metrics or Metrics()
    health = Health()
    grants.require_for_worker(cluster)
    counts = topics.ensure(cluster, shape)
    if settings.actions.block_over is not None:
        ensure_blocks_topic(cluster)
    grants.require_for_worker(cluster)  # again, since Kafka can tell only of topics that exist
    agreement = Agreement(cluster, stop)
    counts.update(cluster.partition_counts())
    watches_ranges = _can_watch_ranges(cluster, shape, counts)
    metrics.ranges_watched.set(watches_ranges)
    writes_totals = _can_write_totals(cluster, shape, counts)
    topic_watch = TopicWatch(cluster, topics_in_use(cluster, shape, watches_ranges, writes_totals))
    partitions = counts[cluster.keyed_calls]
    context = Context(
        cluster, metrics, topic_watch, decoder, shape, partitions, rebuild, watches_ranges, schemas, writes_totals
    )
    name = f"{settings.group}-{uuid.uuid4()}"
    with serving(settings.http, metrics, health) as port:
        log.info("starting", group=settings.group, port=port, partitions=context.partitions)
        rates = RateFollower(cluster, metrics, counts)
        threading.Thread(target=watch_kafka, args=(context, counts, health, stop), daemon=True).start()
        agreeing = background.start("settings", partial(agreement.watch, lambda: health.waiting_for is None, stop))
        threading.Thread(target=rates.watch, args=(stop,), daemon=True).start()
        warm_worker(settings.rule, stop)  # before joining the group, or compiling would hold up its partitions
        gc.collect()
        gc.freeze()  # or each full collection would walk numba's many objects
        gc.set_threshold(50_000)  # above a batch of messages, which are freed without the collector
        sys.setswitchinterval(0.0005)  # while the learner or a commit works, each step may wait this long for its turn
        try:
            keep_working(context, name, first, rates, health, counts, stop)
        finally:
            stop.set()
    if background.wait(agreeing, 0.2):
        agreeing.result()
    log.info("stopped")


def topics_in_use(cluster: Cluster, shape: Shape, watches_ranges: bool, writes_totals: bool = True) -> list[str]:
    """Those that a running worker cannot do without."""
    names = list(topics.needs(cluster, shape, {}))
    if watches_ranges:
        names += [cluster.sightings, cluster.suspects, cluster.range_alerts]
    if writes_totals:
        names.append(cluster.totals)
    if cluster.settings.actions.block_over is not None:
        names.append(cluster.blocks)
    return names


def keep_working(
    context: Context,
    name: str,
    first: Model,
    rates: RateFollower,
    health: Health,
    counts: dict[str, int],
    stop: threading.Event,
) -> None:
    """Run one worker after another, each from what Kafka has, until `stop` is set."""
    while not stop.is_set():
        try:
            context.topic_watch.look()
            context.topic_watch.check()
            _stand_by(context.cluster, health, stop)
            Worker(context, name, first, rates, health, counts, stop).run()
        except TopicReplaced as error:
            log.warning("starting over from the last commit", cause=str(error))
            context.topic_watch.accept_changes()
            health.waiting_for = "the consumer group"
        except (KafkaException, OffsetGone, Unreachable) as error:
            _start_over(error, context, health)
            stop.wait(1)


def _can_watch_ranges(cluster: Cluster, shape: Shape, counts: dict[str, int]) -> bool:
    try:
        ensure_range_topics(cluster, shape, counts)
    except Unreachable:
        raise
    except UserError as error:
        log.warning("ranges and accounts are not watched: mend the cause, and restart", cause=str(error))
        return False
    return True


def _can_write_totals(cluster: Cluster, shape: Shape, counts: dict[str, int]) -> bool:
    try:
        cluster.require(write=[cluster.totals])  # first, or a hidden topic would seem to lack only `describe`
        counts.update(topics.ensure(cluster, shape, only=cluster.totals))
        cluster.require(write=[cluster.totals])
    except Unreachable:
        raise
    except UserError as error:
        log.warning("cases get no totals: mend the cause, and restart", cause=str(error))
        return False
    return True


def _stand_by(cluster: Cluster, health: Health, stop: threading.Event) -> None:
    """Stay out of the group while it has workers that would skip what this one writes.

    This worker counts as ready meanwhile, so that a rolling upgrade goes on to stop them.
    """
    if not members.format_1_workers(cluster):
        return
    log.warning("standing by until the workers of the earlier release have stopped")
    health.waiting_for = None
    while members.format_1_workers(cluster) and not stop.wait(STAND_BY_SECONDS):
        health.beat = time.monotonic()
    health.waiting_for = "the consumer group"


def _start_over(error: KafkaException | OffsetGone | Unreachable, context: Context, health: Health) -> None:
    """What was committed is in Kafka, and a restore will find out what that is, or what is lost."""
    cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
    if isinstance(error, KafkaException) and is_refusal(error.args[0]):
        raise grants.refusal_of_worker(context.cluster, error.args[0]) from None
    log.warning("starting over from the last commit", cause=cause)
    context.metrics.transactions.labels("unknown").inc()
    health.waiting_for = "Kafka"


def watch_kafka(context: Context, counts: dict[str, int], health: Health, stop: threading.Event) -> None:
    while not stop.wait(WATCH_SECONDS):
        try:
            counts.update(context.cluster.partition_counts())
            health.unreachable = None
            context.topic_watch.look()
        except KafkaException as error:
            log.info("the topics' ids could not be read", cause=error.args[0].str())
        except UserError as error:
            log.warning("Kafka does not answer", cause=str(error))
            health.unreachable = str(error)
