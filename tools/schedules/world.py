"""A group of real workers on the simulated Kafka."""

from __future__ import annotations

import json
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from dialwatch.daemon import service, worker
from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.learner import schedule
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.probes import WorkerHealth
from dialwatch.daemon.rates import RateFollower
from dialwatch.kafka import background, models, topics
from dialwatch.kafka import cluster as kafka_cluster
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.intake import decoder_for
from dialwatch.records.messages import CallDecoder
from dialwatch.settings import Settings, settings_from
from dialwatch.storage.envelope import unpack_model
from dialwatch_core.learning.refresh import Refresh, refresh
from dialwatch_core.model.model import Model
from tools.schedules import clients
from tools.schedules.broker import Broker
from tools.schedules.group import Group
from tools.schedules.scheduler import Flag, Process, Scheduler

SETTINGS = {
    "group": "g",
    "topics": {"scores": "scores"},
    "kafka": {"transaction.timeout.ms": 2000},
    "partitions": 2,
    "window": "6h",
    "label_horizon": "1d",
    "refresh_every": "0m",
    "commit_interval": "700ms",
    "snapshot_interval": "2s",
}


class Event(NamedTuple):
    """A line of a worker's log, or something that the simulation did."""

    seconds: float
    process: str
    text: str
    details: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.seconds:8.3f}  {self.process:<4}{self.text}  {self.details or ''}".rstrip()


class Worker(NamedTuple):
    process: Process
    stop: Flag
    ended: Future[None]
    health: WorkerHealth


class World:
    """Make it with `simulated`."""

    def __init__(self, seed: int, settings: dict[str, Any], metrics: WorkerMetrics) -> None:
        self.rng = random.Random(seed)
        self.scheduler = Scheduler()
        self.broker = Broker(self.scheduler, self.rng)
        self.group = Group(self.scheduler, self.rng, self.broker)
        self.kafka = clients.Kafka(self.scheduler, self.rng, self.broker, self.group, self.note)
        self.settings, self._first, self._decoder = _parsed(json.dumps(SETTINGS | settings))
        self.metrics = metrics
        self.refresh_seconds: Callable[[Refresh], float] = lambda job: math.inf
        self.workers: list[Worker] = []
        self.events: list[Event] = []

    @property
    def running(self) -> list[Worker]:
        return [one for one in self.workers if not (one.ended.done() or one.stop.is_set())]

    def note(self, text: str, *values: object, **details: Any) -> None:
        text = text % values if values else text
        thread = self.scheduler.thread
        self.events.append(Event(self.scheduler.now, thread.process.name if thread else "", text, details))

    info = warning = error = note  # so that it can stand in for a logger

    def logged(self, text: str) -> list[Event]:
        return [event for event in self.events if event.text == text]

    def create_topics(self) -> None:
        """Those that are missing, as a worker does when it starts."""
        cluster = Cluster(self.settings)
        existing = {name: len(topic.logs) for name, topic in self.broker.topics.items()}
        needs = topics.needs(cluster, self._first.shape, existing)
        for name in topics.used_by_workers(cluster):
            if name not in existing:
                self.broker.create(name, needs[name].partitions)

    def start(self, rebuild: bool = False) -> Worker:
        self.create_topics()
        process = Process(f"w{len(self.workers)}")
        stop = Flag(self.scheduler)
        health = WorkerHealth(self.scheduler.monotonic())
        ended = self.scheduler.start("main", partial(self._serve, process, stop, health, rebuild), process)
        self.workers.append(Worker(process, stop, ended, health))
        self.note(f"start {process.name}")
        return self.workers[-1]

    def kill(self, victim: Worker) -> None:
        self.note(f"kill {victim.process.name}")
        self.scheduler.kill(victim.process)
        self.group.miss(victim.process)

    def freeze(self, victim: Worker, seconds: float) -> None:
        self.note(f"freeze {victim.process.name} for {seconds:.2f} s")
        victim.process.frozen_until = max(victim.process.frozen_until, self.scheduler.now + seconds)
        self.group.miss(victim.process)

    def until(self, condition: Callable[[], object], seconds: float = 120) -> bool:
        """Let that much simulated time pass at most. Returns whether the condition came to hold."""
        deadline = self.scheduler.now + seconds
        while not condition():
            if self.scheduler.now > deadline:
                return False
            self.scheduler.sleep(0.5)
        return True

    def _serve(self, process: Process, stop: Any, health: WorkerHealth, rebuild: bool) -> None:
        """What `service.serve` does, less the port, the warming up and the creation of topics."""
        cluster = Cluster(self.settings)
        context = WorkerContext(
            cluster, self.metrics, self._decoder, self._first.shape, cluster.partition_counts(), rebuild
        )
        rates = RateFollower(cluster, self.metrics)
        self.scheduler.start("watch", partial(service.watch_kafka, context, health, stop))
        try:
            service.keep_working(context, f"g-{process.name}", self._first, rates, health, stop)
        finally:
            stop.set()


class _Refresh:
    """In place of a child process. It takes the world's `refresh_seconds`."""

    def __init__(self, world: World, job: Refresh, timeout_seconds: float) -> None:
        self.began = world.scheduler.monotonic()
        self.outcome: str | None = None
        world.scheduler.later(world.refresh_seconds(job), partial(self._end, job))

    def cancel(self) -> None:
        self.outcome = "cancelled"

    def _end(self, job: Refresh) -> None:
        if self.outcome is None:
            self.result = refresh(job)
            self.outcome = "done"


@contextmanager
def simulated(seed: int, metrics: WorkerMetrics | None = None, **settings: Any) -> Iterator[World]:
    """Within it, dialwatch's clock, threads, log and Kafka clients are the world's."""
    world = World(seed, settings, metrics or _shared_metrics())
    with ExitStack() as stack:

        def swap(module: object, name: str, value: object) -> None:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)

        for module in _modules(len(sys.modules)):
            if getattr(module, "time", None) is time:
                swap(module, "time", world.scheduler)
            if hasattr(module, "log"):
                swap(module, "log", world)
        for name in ("Consumer", "Producer", "AdminClient"):
            swap(kafka_cluster, name, partial(getattr(clients, name), world.kafka))
        swap(background, "start", world.scheduler.start)
        swap(background, "wait", world.scheduler.wait)
        swap(schedule, "Refresher", partial(_Refresh, world))
        swap(models, "unpack_model", _unpack_model_once)
        swap(worker, "give_back_memory", lambda: None)
        world.create_topics()
        try:
            yield world
        finally:
            for one in world.workers:
                world.scheduler.kill(one.process)


@cache
def _modules(imported: int) -> list[Any]:
    """They are looked for again when the number of imported modules has changed."""
    inside = ("dialwatch.daemon.", "dialwatch.kafka.", "dialwatch.records.times")
    return [module for name, module in sys.modules.items() if name.startswith(inside)]


@cache
def _parsed(settings_json: str) -> tuple[Settings, Model, CallDecoder]:
    settings = settings_from(json.loads(settings_json))
    return settings, settings.first_model(), decoder_for(settings)


# These are slow to make, and no schedule's course depends on them.
_shared_metrics = cache(WorkerMetrics)
_unpack_model_once = lru_cache(10)(unpack_model)
