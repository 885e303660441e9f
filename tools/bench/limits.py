"""The daemon at its limits: a million subscribers, their restore, a soak, and the way from a label to the model."""

import json
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from confluent_kafka import TopicPartition

from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.tail import sift
from dialwatch.settings import settings_from
from dialwatch.storage import envelope
from tools.bench import load, ours, topics
from tools.broker import Broker
from tools.chaos.processes import Process, until

CALLS_EACH = 30
DAYS = 20  # so every call is retained, and the oldest have left the window
PATIENCE_SECONDS = 900
SOAK_WINDOWS = 100
SOAK_CALLS_A_WINDOW = 50_000
LABELS = 100


class Group:
    """A preloaded topic, and workers on it one after another."""

    def __init__(self, broker: Broker, messages: Iterator[load.Message], stack: ExitStack, **settings: Any) -> None:
        name = uuid.uuid4().hex[:8]
        self._stack = stack
        names = {topic: f"{name}.{topic}" for topic in ("calls", "labels", "alerts", "dead_letters")}
        self.settings = {"brokers": broker.bootstrap, "group": name, "topics": names, **settings}
        self.calls = load.preload(broker.bootstrap, names["calls"], messages)
        stack.callback(topics.delete, broker.bootstrap, name)
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def send(self, messages: Iterator[load.Message]) -> None:
        self.calls = load.append(self.settings["brokers"], self.settings["topics"]["calls"], messages, self.calls)

    def start(self, **settings: Any) -> tuple[Process, float]:
        """A worker, and the seconds until it was ready."""
        began = time.monotonic()
        worker = Process(self._folder, self.settings | settings)
        self._stack.callback(worker.kill)
        until(lambda: worker.ready and worker.events("partition restored"), "readiness", PATIENCE_SECONDS)
        return worker, time.monotonic() - began

    def reach(self, worker: Process, share: float) -> float:
        """Wait until it has taken that share of the calls, and return how many it has."""

        def taken() -> float:
            calls = worker.metric("dialwatch_calls_total")
            return calls if calls >= share * self.calls else 0

        return until(taken, "the calls", PATIENCE_SECONDS, pause=0.2)


@contextmanager
def group(broker: Broker, messages: Iterator[load.Message], **settings: Any) -> Iterator[Group]:
    with ExitStack() as stack:
        yield Group(broker, messages, stack, **settings)


def resident(worker: Process) -> int:
    return psutil.Process(worker.popen.pid).memory_info().rss


def _even_calls(subscribers: int) -> Iterator[load.Message]:
    """Every subscriber makes one call in each round, in a new order. Each has a caller id, a source and a SIP code."""
    rng = np.random.default_rng(0)
    idents = count()
    round_seconds = DAYS * load.DAY_SECONDS // CALLS_EACH
    for turn in range(CALLS_EACH):
        lines = rng.permutation(subscribers)
        talk = rng.geometric(1 / 90, subscribers) - 1
        ends = load.FIRST_SECOND + round_seconds * turn + np.arange(subscribers) * round_seconds // subscribers
        peers = lines + rng.geometric(0.2, subscribers)
        outgoing = rng.random(subscribers) < 0.55
        columns = (lines, ends - talk, talk, peers, outgoing)
        for key, value in map(load.message, *(column.tolist() for column in columns), idents):
            code = 486 if '"duration":0,' in value else 200
            yield (
                key,
                f'{value[:-1]},"caller_id":"{key}","source_ip":"10.0.{key[-4:-2]}.{key[-2:]}","sip_code":{code}}}',
            )


def crowd(broker: Broker, subscribers: int) -> dict[str, float]:
    """Memory is the whole worker's. The restore is of a fresh snapshot, into one worker."""
    settings = ours.priced() | {"model": str(ours.model_file()), "budget": subscribers // 1000}
    calls = _even_calls(subscribers)
    with group(broker, islice(calls, CALLS_EACH * subscribers // 3), **settings) as site:
        worker, start_seconds = site.start()
        site.send(calls)  # while the worker takes the first calls, which are not timed
        first = site.reach(worker, 0.4)
        cpu_before = worker.metric("process_cpu_seconds_total")
        resident_before = resident(worker)
        last = site.reach(worker, 1)
        cpu_after = worker.metric("process_cpu_seconds_total")
        until(lambda: worker.metric("dialwatch_subscribers") == subscribers, "every subscriber to be held")
        figures = {"resident_bytes": resident(worker), "start_seconds": start_seconds}
        figures["cpu_seconds_per_million"] = (cpu_after - cpu_before) / (last - first) * 1e6
        figures["bytes_a_further_call"] = (figures["resident_bytes"] - resident_before) / (last - first)
        worker.stop()

        worker, _ = site.start(snapshot_interval="1s")

        def snapshots_written() -> bool:
            return worker.metric("dialwatch_snapshots_total", outcome="written") >= topics.PARTITIONS

        until(snapshots_written, "a snapshot of each partition", PATIENCE_SECONDS, pause=0.5)
        worker.stop()
        worker, figures["restart_seconds"] = site.start()
        until(lambda: worker.metric("dialwatch_subscribers") == subscribers, "every subscriber to be restored")
        return figures | {"resident_bytes_after_restart": resident(worker)}


def soak(broker: Broker) -> dict[str, list[float]]:
    """Resident bytes after each tenth. Half the calls come from regulars, and half from numbers seen once."""

    def calls() -> Iterator[load.Message]:
        for i in range(SOAK_WINDOWS * SOAK_CALLS_A_WINDOW):
            end = load.FIRST_SECOND + i * load.DAY_SECONDS // SOAK_CALLS_A_WINDOW
            talk = i * 7919 % 200
            line = 10**6 + i if i % 2 else i % 9973
            yield load.message(line, end - talk, talk, peer=i % 101, outgoing=i % 3 > 0, ident=i)

    with group(broker, calls(), window="1d", snapshot_interval="5s") as site:
        worker, _ = site.start()
        sizes: list[float] = []
        for tenth in range(1, 11):
            site.reach(worker, tenth / 10)
            sizes.append(resident(worker))
        return {"resident_bytes": sizes}


def label_latency(broker: Broker) -> dict[str, float]:
    """From sending a verdict until the model that has learned it can be read from the models topic."""
    model = ours.model_file()
    waits_ms = []
    rng = np.random.default_rng(0)
    with group(broker, islice(_even_calls(10_000), 100_000), model=str(model)) as site:
        site.reach(site.start()[0], 1)
        cluster = Cluster(settings_from(site.settings))
        learned = envelope.load_model(model).labels
        producer = load.producer(broker.bootstrap, linger_ms=0)
        with closing(cluster.consumer()) as reader:
            reader.assign([TopicPartition(cluster.models, 0, 0)])

            def published() -> bool:
                return any(envelope.unpack_model(m.value()).labels > learned for m in sift(reader.consume(9, 0.002))[0])

            for line in range(1 + LABELS):
                time.sleep(rng.uniform(0, 0.1))
                began = time.monotonic()
                producer.produce(
                    cluster.topics.labels, json.dumps({"subscriber": load.number(line), "label": "normal"})
                )
                until(published, "a model", pause=0)
                waits_ms.append(1000 * (time.monotonic() - began))
                learned += 1
    p50, p99 = np.percentile(waits_ms[1:], [50, 99]).tolist()  # the first waits for its producer to connect
    return {"p50_ms": p50, "p99_ms": p99}
