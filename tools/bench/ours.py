"""dialwatch as a contender: default settings, a region and a rate deck, a trained model, and verdicts flowing."""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from dialwatch.kafka import requests
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.tail import read
from dialwatch.offline import training
from dialwatch.records.messages import CallDecoder, Dialect
from dialwatch.settings import settings_from
from dialwatch.storage import envelope
from dialwatch.storage.schema import PartitionCheckpoint, Receipt
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.windows.channels import CHANNEL_NAMES
from dialwatch_core.windows.shape import Shape
from tools.bench import check, latency, load, throughput, topics
from tools.bench.worker import Run
from tools.broker.java import BUILD
from tools.chaos.processes import write_config

PROCESSES = 2  # as many as Kafka Streams has threads at most
LABELS_PER_SECOND = 10
CALLS_A_VERDICT = 5000  # in a backlog, so that they come at least as often
LINES_ASKED_ABOUT = 12


@cache
def priced() -> dict[str, Any]:
    """The settings that switch on numbers and prices."""
    return {"region": load.REGION, "rates": str(load.write_deck(BUILD / "bench" / "rates.csv"))}


def _same_job() -> dict[str, Any]:
    """The settings that leave only what the rivals do: the minute channel, and no money, audits or learning."""
    ceilings = {f"{who}_{what}": 0 for who in ("line", "account") for what in ("hour", "day", "parallel")}
    off = {"frozen": True, "audits": 0, "risk_threshold": 0, "ceilings": ceilings}
    return {"channels": ["minute"], "model": str(model_file("minute"))} | off


def _settings(run: Run, scores: bool = False, same_job: bool = False) -> dict[str, Any]:
    names = {"calls": run.calls, "alerts": run.alerts} | ({"scores": run.samples} if scores else {})
    return (_same_job() if same_job else priced() | {"model": str(model_file())}) | {
        "brokers": run.bootstrap,
        "group": run.group,
        "topics": names | {name: f"{run.group}.{name}" for name in ("labels", "dead_letters", "range_alerts")},
        "http": "127.0.0.1:0",
        "processes": PROCESSES,
        "limits": {"max_ahead_seconds": 365 * load.DAY_SECONDS},  # for the latency runs
        "commit_interval": f"{run.commit_ms}ms",
        "snapshot_interval": "15s",  # by default, a run would end before the first
    }


def command(run: Run, scores: bool = False, same_job: bool = False, **others: Any) -> list[object]:
    config = write_config(run.folder, _settings(run, scores, same_job) | others)
    return [sys.executable, "-m", "dialwatch", "run", "--config", config]


@cache
def model_file(*channels: str) -> Path:
    """Trained on a smaller load of the same kind. Its frauds are what the rivals alert on: long talk, or much of it."""
    small = load.Load(250_000, 10_000, seed=1)
    columns = small.columns
    last = int((columns.start + columns.duration).max())
    busiest = np.argsort(-np.bincount(columns.line))
    talks = np.linspace(0.5, 1.2, 30) * latency.PROBE_CALL_SECONDS
    long_calls = {small.subscribers + i: int(talk) for i, talk in enumerate(talks)}
    messages = [*islice(small.messages(), small.calls)]
    messages += [latency.probe(line, last, 1, talk) for line, talk in long_calls.items()]
    calls = CallDecoder(Dialect()).decode([value for _, value in messages], np.zeros(len(messages), np.int64)).calls
    labels = [Label(load.number(line), True) for line in (*long_calls, *busiest[:10])]
    labels += [Label(load.number(line), False) for line in (*busiest[20:60], *busiest[60::10])]
    path = BUILD / "bench" / ".".join(["model", *channels])
    shape = Shape(channels=channels or CHANNEL_NAMES)
    envelope.save_model(training.fit(training.gather(shape, [calls], labels, 1000 * last), Training())[0], path)
    return path


def send_dated_verdicts(run: Run, traffic: load.Load) -> None:
    """On calls all through the timed stretch. A worker in a backlog learns each a few days of calls after its time.

    One raid in five gets a verdict of fraud, at its last call. The others are verdicts of normal.
    """
    topic = f"{run.group}.labels"
    topics.create(run.bootstrap, topic)
    producer = load.producer(run.bootstrap, linger_ms=20)
    calls = traffic.columns
    ends = calls.start + calls.duration
    costliest = np.flatnonzero(calls.peer // 10 ** load.ABROAD[-1].digits == load.ABROAD[-1].prefix)
    line_days = calls.line[costliest] * 10**6 + ends[costliest] // load.DAY_SECONDS
    _, from_last, counts = np.unique(line_days[::-1], return_index=True, return_counts=True)
    raids = costliest[::-1][from_last[counts >= load.RAID_CALLS]]
    raided = set(calls.line[raids].tolist())
    verdicts = {i: "normal" for i in range(0, traffic.calls, CALLS_A_VERDICT) if calls.line[i] not in raided}
    verdicts |= dict.fromkeys(raids[::5].tolist(), "fraud")
    for i in sorted(i for i in verdicts if i >= throughput.WARM_SHARE * traffic.calls):
        verdict = {"subscriber": load.number(calls.line[i]), "label": verdicts[i], "at": int(ends[i])}
        producer.produce(topic, json.dumps(verdict))
    producer.flush(topics.TIMEOUT_SECONDS)


def examine(
    run: Run, traffic: load.Load, result: dict[str, float], counts_too: bool, same_job: bool
) -> dict[str, float]:
    """Check the worker that was timed, while it still runs, and count the verdicts that it learned meanwhile."""
    cluster = Cluster(settings_from(_settings(run, same_job=same_job)))
    counted = sum(_checkpoint(cluster, partition).records.fates["counted"] for partition in range(topics.PARTITIONS))
    if counted != traffic.calls:
        raise RuntimeError(f"the worker counted {counted} of {traffic.calls} calls")
    figures: dict[str, float] = {"verdicts_learned": _learned(cluster, result)}
    figures["range_alert_records"] = sum(map(len, read(cluster, (cluster.range_alerts, 0))))
    if counts_too:
        alerts = topics.read(run.bootstrap, run.alerts)
        records = [alert for alert in alerts if alert["state"] == "open" and not alert["audit"]]
        records += _explanations(cluster, traffic)
        calls = check.calls_of(traffic, (record["subscriber"] for record in records))
        figures["counts_checked"] = check.verify_counts(records, calls)
    return figures


def _checkpoint(cluster: Cluster, partition: int) -> PartitionCheckpoint:
    records = (message for messages in read(cluster, (cluster.state, partition)) for message in messages)
    *_, last = (message for message in records if message.key() == b"ledger/")
    return envelope.unpack("ledger", last.value(), PartitionCheckpoint)


def _learned(cluster: Cluster, result: dict[str, float]) -> int:
    """In the timed stretch."""
    learned = 0
    for messages in read(cluster, (cluster.replies, 0)):
        for message in messages:
            seconds = message.timestamp()[1] / 1000 - result["timed_from_seconds"]
            if message.key() == b"receipt" and 0 <= seconds <= result["timed_seconds"]:
                learned += envelope.unpack("receipt", message.value(), Receipt).outcome == "learned"
    return learned


def _explanations(cluster: Cluster, traffic: load.Load) -> list[dict[str, Any]]:
    def explain(line: int) -> dict[str, Any]:
        return next(filter(None, requests.ask(cluster, "explain", subscriber=load.number(line)).values()))

    lately_active = traffic.columns.line[traffic.calls // 2 :]
    with ThreadPoolExecutor(LINES_ASKED_ABOUT) as pool:
        return list(pool.map(explain, np.random.default_rng(0).choice(lately_active, LINES_ASKED_ABOUT).tolist()))


@contextmanager
def live_verdicts(run: Run) -> Iterator[None]:
    """Verdicts of normal on one line after another, until the run ends."""
    topic = f"{run.group}.labels"
    topics.create(run.bootstrap, topic)
    verdicts = ((None, json.dumps({"subscriber": load.number(line), "label": "normal"})) for line in count(1))
    with load.trickle(run.bootstrap, topic, verdicts, 1 / LABELS_PER_SECOND):
        yield
