"""The daemon's life: set up, serve the port, and run a worker, starting it over when Kafka leaves it in doubt."""

from __future__ import annotations

import gc
import sys
import threading
import uuid
from collections.abc import Callable
from functools import partial

import structlog
from confluent_kafka import KafkaError, KafkaException

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.probes import WorkerHealth, serving
from dialwatch.daemon.rates import RateFollower
from dialwatch.daemon.worker import Worker
from dialwatch.errors import UserError
from dialwatch.kafka import background, topics
from dialwatch.kafka.agreement import Agreement
from dialwatch.kafka.cluster import LARGEST_RECORD_BYTES, Cluster, Unreachable, cause_of, is_refusal
from dialwatch.kafka.intake import decoder_for
from dialwatch.kafka.permissions import Forbidden
from dialwatch.kafka.registry import schemas_for
from dialwatch.kafka.tail import OffsetGone
from dialwatch.kafka.topics import TopicReplaced
from dialwatch.settings import Settings
from dialwatch.warmup import warm_worker
from dialwatch_core.model.model import Model

WATCH_SECONDS = 2

log = structlog.get_logger()


def serve(
    settings: Settings, stop: threading.Event, rebuild: bool = False, metrics: WorkerMetrics | None = None
) -> None:
    """Run until `stop` is set."""
    context, first = prepare(settings, rebuild, metrics or WorkerMetrics())
    agreement = Agreement(context.cluster, stop)
    health = WorkerHealth()
    with serving(settings.http, context.metrics.registry, health) as port:
        log.info("starting", group=settings.group, port=port, partitions=context.partitions)
        work(context, first, agreement, health, stop)
    log.info("stopped")


def prepare(settings: Settings, rebuild: bool, metrics: WorkerMetrics) -> tuple[WorkerContext, Model]:
    """Check the settings and permissions, and make the topics. The model is the one that a new group starts from."""
    first = settings.first_model()
    shape = settings.shape_with(first)
    decoder = decoder_for(settings)
    schemas = schemas_for(settings)
    cluster = Cluster(settings)
    cluster.require(*topics.of_workers(cluster))
    counts = topics.ensure(cluster, shape)
    cluster.require(*topics.of_workers(cluster))  # again, since Kafka can tell only of topics that exist
    return WorkerContext(cluster, metrics, decoder, shape, counts, rebuild, schemas), first


def work(
    context: WorkerContext,
    first: Model,
    agreement: Agreement,
    health: WorkerHealth,
    stop: threading.Event,
    before_joining: Callable[[], None] = lambda: None,
) -> None:
    """Be a member of the group until `stop` is set."""
    settings = context.cluster.settings
    name = f"{settings.group}-{uuid.uuid4()}"
    context.metrics.ready.set_function(lambda: health.obstacle is None)
    rates = RateFollower(context.cluster, context.metrics)
    threading.Thread(target=watch_kafka, args=(context, health, stop), daemon=True).start()
    agreeing = background.start("settings", partial(agreement.watch, lambda: health.waiting_for is None, stop))
    threading.Thread(target=rates.watch, args=(stop,), daemon=True).start()
    threading.Thread(target=context.policies.watch, args=(stop,), daemon=True).start()
    warm_worker(settings.rule, stop)  # before joining the group, or compiling would hold up its partitions
    gc.collect()
    gc.freeze()  # or each full collection would walk numba's many objects
    gc.set_threshold(50_000)  # above a batch of messages, which are freed without the collector
    sys.setswitchinterval(0.0005)  # while the learner or a commit works, each step may wait this long for its turn
    before_joining()
    try:
        keep_working(context, name, first, rates, health, stop)
    finally:
        stop.set()
    if background.wait(agreeing, 0.2):
        agreeing.result()


def keep_working(
    context: WorkerContext, name: str, first: Model, rates: RateFollower, health: WorkerHealth, stop: threading.Event
) -> None:
    """Run one worker after another, each from what Kafka has, until `stop` is set."""
    while not stop.is_set():
        try:
            context.topic_watch.look()
            context.topic_watch.check()
            Worker(context, name, first, rates, health, stop).run()
        except TopicReplaced as error:
            log.warning("starting over from the last commit", cause=str(error))
            context.topic_watch.accept_changes()
            health.waiting_for = "the consumer group"
        except (KafkaException, OffsetGone, Unreachable) as error:
            if isinstance(error, KafkaException) and is_refusal(error.args[0]):
                raise _refusal(context.cluster, error.args[0]) from None
            # What was committed is in Kafka, and a restore will find out what that is, or what is lost.
            log.warning("starting over from the last commit", cause=cause_of(error))
            context.metrics.transactions.labels("unknown").inc()
            health.waiting_for = "Kafka"
            stop.wait(1)


def _refusal(cluster: Cluster, error: KafkaError) -> UserError:
    """In words that name the permission or the setting."""
    group = cluster.settings.group
    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
        return Forbidden([f"read on group {group}"])
    if error.code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return Forbidden([f"write on transactional id {group}-*"])
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        try:
            cluster.require(*topics.of_workers(cluster))
        except UserError as named:
            return named
    if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
        advice = f"set max.message.bytes={LARGEST_RECORD_BYTES} or more on that topic, and start again"
        return UserError(f"Kafka refuses: {error.str()}. Nothing is lost: {advice}")
    return UserError(f"Kafka refuses: {error.str()}")


def watch_kafka(context: WorkerContext, health: WorkerHealth, stop: threading.Event) -> None:
    while not stop.wait(WATCH_SECONDS):
        try:
            context.partition_counts.update(context.cluster.partition_counts())
            health.unreachable = None
            context.topic_watch.look()
        except KafkaException as error:
            log.info("the topics' ids could not be read", cause=error.args[0].str())
        except UserError as error:
            log.warning("Kafka does not answer", cause=str(error))
            health.unreachable = str(error)
