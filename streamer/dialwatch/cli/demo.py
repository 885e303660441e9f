"""The demo that ends by itself: simulated calls and late verdicts, and then a raid."""

from __future__ import annotations

import threading
import time
from collections import Counter
from concurrent.futures import Future
from typing import Any

from dialwatch.cli import demo_raid, screen
from dialwatch.cli.embedded import Daemon, embedded_daemon
from dialwatch.kafka import alerts, models
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.sender import Sender
from dialwatch.kafka.tail import read
from dialwatch.simulator import Traffic, simulate
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.explanation import describe_codebook

SUBSCRIBERS = 700
DAYS = 14
PLAY_SECONDS = 15
LAST_SECOND = 48
SHOWN = 12


def run_demo(seed: int) -> None:
    began = time.monotonic()
    stop = threading.Event()
    actions = {"block_over": demo_raid.BLOCK_OVER, "blocks_an_hour": SUBSCRIBERS}
    with embedded_daemon({"actions": actions}, stop) as daemon:
        cluster = daemon.cluster
        start = int(time.time() - DAYS * 86400 - 3600) * 1000  # the last hour is left to the raid
        traffic = simulate(
            SUBSCRIBERS, DAYS, seed=seed, start=start, fraud_share=0.1, intensity=1.5, label_delay_days=0.3
        )
        daemon.wait_until_ready()
        seconds = min(PLAY_SECONDS, max(5, began + LAST_SECOND - time.monotonic()))
        screen.say(f"Playing {DAYS} days of simulated traffic in {seconds:.0f} s: {len(traffic):,} calls.")
        feeder = daemon.pool.submit(_play, cluster, traffic, DAYS * 86400 / seconds, stop)
        opened = _watch(daemon, traffic, feeder)
        if not daemon.ended.done():
            feeder.result()
            _conclude(cluster, traffic, opened)
            demo_raid.stop_a_raid(daemon, _a_quiet_line(traffic, opened))


def _a_quiet_line(traffic: Traffic, opened: list[dict[str, Any]]) -> str:
    alerted = {alert["subscriber"] for alert in opened}
    return next(line for line, kind in traffic.kinds.items() if kind == "personal" and line not in alerted)


def _play(cluster: Cluster, traffic: Traffic, speed: float, stop: threading.Event) -> None:
    for _ in Sender(cluster).play(traffic, speed):
        if stop.is_set():
            return


def _show(alert: dict[str, Any], traffic: Traffic) -> None:
    line = alert["subscriber"]
    truth = traffic.kinds[line].replace("_", " ")
    style = "bold red" if line in traffic.episodes else "bold yellow"
    screen.say(f"alert  {line}  by {alert['cause']}  (really: {truth})", style=style)
    screen.say(f"       {alert['summary']}")


def _watch(daemon: Daemon, traffic: Traffic, feeder: Future) -> list[dict[str, Any]]:
    """Print an alert now and then, until the daemon has taken the last call. Returns all that it has opened."""
    cluster = daemon.cluster
    sources = cluster.partitions_of(cluster.topics.alerts)
    printed = 0.0
    for batch in alerts.follow(cluster, dict.fromkeys(sources, 0)):
        for alert in filter(_is_news, batch):
            if time.monotonic() - printed > PLAY_SECONDS / SHOWN:
                printed = time.monotonic()
                _show(alert, traffic)
        if daemon.ended.done() or (feeder.done() and feeder.exception()):
            return []
        if feeder.done() and daemon.calls_taken >= len(traffic):
            break
    daemon.ask("held")
    batches = (batch for source in sources for batch in read(cluster, source))
    return [alert for batch in batches for alert in alerts.alerts_among(cluster, batch) if _is_news(alert)]


def _is_news(alert: dict[str, Any]) -> bool:
    return alert["state"] == "open" and not alert["audit"]


def _conclude(cluster: Cluster, traffic: Traffic, opened: list[dict[str, Any]]) -> None:
    model = models.find(cluster).model
    flagged = {alert["subscriber"] for alert in opened}
    kinds = Counter(traffic.kinds.values())
    caught = Counter(traffic.kinds[name] for name in flagged)
    frauds = {traffic.kinds[name] for name in traffic.episodes}
    rows = [
        (kind.replace("_", " "), "fraud" if kind in frauds else "honest", kinds[kind], caught[kind])
        for kind in sorted(kinds, key=lambda kind: (kind not in frauds, kind))
    ]
    screen.say("")
    screen.table(
        f"{len(opened)} alerts, starting from no labels", ("simulated kind", "truth", "lines", "alerted"), rows
    )
    learned = [(p["number"], p["traits"]) for p in describe_codebook(model) if p["label"] == "fraud"][:3]
    title = f"Model {model.version} learned {model.labels} labels. Its busiest fraud prototypes"
    screen.table(title, ("prototype", "looks for"), learned)
    if model.roles:
        described = model.roles.describe(Attributes.of(model.shape))
        screen.role_table(described[:3], "Its commonest roles, learned without labels")
