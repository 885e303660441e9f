"""Driving and reading a group on the simulated Kafka."""

import json

from dialwatch.errors import UserError
from dialwatch.kafka import check
from dialwatch.kafka.cluster import Cluster
from tools.schedules import checker
from tools.schedules.schedule import FIRST_CALL_SECONDS, LINES, call, label, settle


def start_of(number):
    return FIRST_CALL_SECONDS + 300 * number


def send_calls(world, numbers):
    for number in numbers:
        line = LINES[number % len(LINES)]
        world.broker.append("calls", line, call(line, start_of(number)))


def send_labels(world, numbers):
    for number in numbers:
        world.broker.append("labels", None, label(LINES[number % len(LINES)], start_of(number) + 100))


def run_through(world, calls=(), labels=(), **how):
    send_calls(world, calls)
    send_labels(world, labels)
    worker = world.start(**how)
    assert settle(world) == []
    return worker


def stop(world, worker):
    worker.stop.set()
    assert world.until(worker.ended.done)
    worker.ended.result()


def complaint(world, worker):
    assert world.until(worker.ended.done, 30)
    assert isinstance(worker.ended.exception(), UserError)  # which is exit status 2
    return str(worker.ended.exception())


def make_anew(world, topic):
    world.broker.delete(topic)
    world.create_topics()


def values(world, topic):
    return [json.loads(message.value()) for message in world.broker.read(topic)]


def stored(world, kind, into):
    return checker.stored({(m.partition(), m.key()): m.value() for m in world.broker.read("g.state")}, kind, into)


def examples(world):
    return len(stored(world, "example", checker.Example))


def findings(world):
    cluster = Cluster(world.settings)
    found = check.state_findings(cluster, world.settings.shape, cluster.partition_counts())
    return [f"{level} {text}" for level, text in found]


def metric(world, name, **labels):
    return world.metrics.registry.get_sample_value(f"dialwatch_{name}", labels)
