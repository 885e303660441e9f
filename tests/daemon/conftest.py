import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from dialwatch.daemon.learner import refresh
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.service import serve
from dialwatch.kafka import models, topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.records.messages import encode_label
from dialwatch.settings import settings_from
from dialwatch.simulator import simulate
from dialwatch.storage.envelope import unpack
from dialwatch.storage.schema import PartitionCheckpoint
from tools.chaos import checker
from tools.chaos.processes import QUICK_FAILOVER, Process, until, write_config
from tools.schedules.world import simulated

# A worker in a thread is never killed, so it needs no quick failover. On a busy machine, that would evict it.
# It also fetches less often, since answering empty fetches would be much of the broker's work.
PATIENT = QUICK_FAILOVER | {"session.timeout.ms": 20_000, "transaction.timeout.ms": 20_000, "fetch.wait.max.ms": 100}


class Worker:
    """The daemon in a thread, which starts sooner than a process but cannot be killed."""

    def __init__(self, settings, rebuild):
        self.stopping = threading.Event()
        self.metrics = WorkerMetrics()
        self.ended = ThreadPoolExecutor(1).submit(serve, settings_from(settings), self.stopping, rebuild, self.metrics)

    def metric(self, name, **labels):
        if self.ended.done():
            self.ended.result()
        samples = (sample for family in self.metrics.registry.collect() for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"dialwatch_{name}" and labels.items() <= s.labels.items())

    def reach(self, name, value, **labels):
        until(lambda: self.metric(name, **labels) >= value, f"{name} {labels} to reach {value}", 60)

    def stop(self):
        self.stopping.set()
        self.ended.result(60)

    def complaint(self):
        return str(self.ended.exception(60))


class Site:
    """A group with topics of its own. Settings given to `start` and `spawn` are for that worker alone."""

    def __init__(self, broker, folder):
        self.broker = broker
        self.folder = folder
        self.name = uuid.uuid4().hex[:8]
        self.settings = {
            "brokers": broker.bootstrap,
            "group": self.name,
            "topics": {name: f"{self.name}.{name}" for name in ("calls", "labels", "alerts", "dead_letters", "scores")},
            "kafka": QUICK_FAILOVER,
            "http": "127.0.0.1:0",
            "partitions": 2,
            "window": "1d",
            "label_horizon": "5d",
            "refresh_every": "0m",
        }
        self.workers = []
        self.processes = []

    def topic(self, name):
        return self.settings["topics"].get(name, f"{self.name}.{name}")

    @property
    def cluster(self):
        return Cluster(settings_from(self.settings))

    @property
    def config(self):
        return "--config", write_config(self.folder, self.settings)

    def create(self):
        topics.ensure(cluster := self.cluster, cluster.settings.shape)

    def start(self, rebuild=False, **settings):
        patient = {"kafka": PATIENT} if self.settings.get("kafka") == QUICK_FAILOVER else {}
        self.workers.append(Worker(self.settings | patient | settings, rebuild))
        return self.workers[-1]

    def spawn(self, *flags, **settings):
        self.processes.append(Process(self.folder, self.settings | settings, *flags))
        return self.processes[-1]

    def close(self):
        for process in self.processes:
            process.kill()
        for worker in self.workers:
            worker.stopping.set()
        for worker in self.workers:
            worker.ended.exception(60)
        cluster = self.cluster
        own = [topic for topic in cluster.partition_counts() if topic.startswith(self.name[:8])]
        for deleted in cluster.admin.delete_topics(own).values() if own else ():
            deleted.result()

    def send(self, topic, records, partitioner="murmur2_random", **where):
        """Records are (key, value). A new partition may refuse a first batch, which a second would then overtake."""
        self.create()
        checker.ends_of(self.broker.bootstrap, self.topic(topic))  # which waits until every partition has its leader
        producer = Producer(
            {"bootstrap.servers": self.broker.bootstrap, "partitioner": partitioner, "max.in.flight": 1}
        )
        for key, value in records:
            producer.produce(self.topic(topic), value, key, **where)
        assert producer.flush(30) == 0

    def send_calls(self, calls, key="subscriber"):
        self.send("calls", [(call.get(key), json.dumps(call)) for call in calls])

    def send_labels(self, labels, keyed=False):
        self.send("labels", [(v.subscriber if keyed else None, encode_label(v)) for v in labels], "consistent_random")

    def messages(self, topic):
        return checker.read(self.broker.bootstrap, self.topic(topic))

    def values(self, topic):
        return checker.values(self.broker.bootstrap, self.topic(topic))

    def checkpoints(self):
        latest = {m.partition(): m.value() for m in self.messages("state") if m.key() == b"ledger/"}
        return {partition: unpack("ledger", value, PartitionCheckpoint) for partition, value in latest.items()}

    def drain(self, topic="calls"):
        """Wait until every call is committed."""

        def drained():
            for worker in self.workers[-1:]:
                worker.metric("ready")
            ends = checker.ends_of(self.broker.bootstrap, self.topic(topic))
            checkpoints = self.checkpoints()
            return all(p in checkpoints and checkpoints[p].offset >= end for p, end in ends.items())

        until(drained, "the calls to be committed", pause=0.2)

    def model(self, labels=0):
        """The live model, once it has learned that many labels."""
        cluster = self.cluster
        return until(lambda: [p for p in models.history(cluster)[-1:] if p.model.labels >= labels], "a model")[0].model

    def new_group(self, **settings):
        """With the same calls and labels."""
        self.name += ".new"
        outputs = {name: f"{self.name}.{name}" for name in ("alerts", "dead_letters", "scores")}
        self.settings |= {"group": self.name, "topics": self.settings["topics"] | outputs, **settings}

    def findings(self, topic="calls", window_minutes=1440):
        self.drain(topic)
        found = checker.Findings()
        checker.check_calls(found, self.messages(topic), self.values("scores"), window_minutes)
        return found

    def assert_exact(self, topic="calls", window_minutes=1440):
        found = self.findings(topic, window_minutes)
        assert found.clean
        assert found.checked["scores"] > 0

    def assert_learned_once(self, count):
        self.model(count)
        found = checker.Findings()
        known = {message.key() for message in self.messages("scores")}
        checker.check_labels(found, self.broker.bootstrap, self.name, self.messages("labels"), known)
        assert found.clean
        assert found.checked["steps"] == count


@pytest.fixture
def site(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(refresh, "NICER_BY", 0)  # or the other tests would leave a refresh no processor time
    site = Site(broker, tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="session")
def small():
    return simulate(100, 3, seed=2, fraud_share=0.1, intensity=1.5, label_delay_days=0.1, normal_labels=20)


@pytest.fixture(scope="session")
def calls(small):
    return list(small.records())


@pytest.fixture
def make_world():
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(simulated(1, WorkerMetrics(), **settings))


@pytest.fixture
def world(make_world):
    return make_world()
