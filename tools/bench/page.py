"""How fast the review page loads with 100,000 cases, and what it costs the gate."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import requests

from dialwatch.cases import topic
from dialwatch.cases.links import case_id
from dialwatch.cases.table import Change, key_of
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.sender import Sender
from dialwatch.kafka.writer import Record, Writer
from dialwatch.records.times import format_time, now_ms
from dialwatch.settings import settings_from
from dialwatch.storage.cases import Action, Opening
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.attacks.totals import Sum, Totals
from dialwatch_core.calls import DAY, HOUR, MINUTE
from tools.bench.gate import TOKEN, Switch
from tools.broker import Broker
from tools.chaos.processes import Process, until

CASES = 100_000
DECIDED_ONE_IN = 10  # the rest are open, which is the slowest for the queue
RING = "+22462123"
RING_LINES = 5000
LINES_WITH_CALLS = 100
CALLS_OF_EACH = 500
LOADS = 60  # of each page
PROXY = {"addresses": ["127.0.0.1"], "role": "analyst"}


def _line(number: int) -> str:
    return f"+4420{number:08}"


def _alerts(cluster: Cluster, at_ms: int) -> Iterator[Record]:
    """Each is of the size of a real one, with twelve high-cost calls."""
    for number, at_risk in enumerate(np.random.default_rng(0).lognormal(3, 1.5, CASES).tolist()):
        at = format_time(at_ms - number * MINUTE)
        call = {"start": at, "duration": 600, "destination": "Somalia", "cost": 6.0, "probability": 0.99}
        calls = [call | {"peer": f"+2526{number % 5000:04}{i:04}"} for i in range(12)]
        summary = f"12 calls to Somalia since 02:10, {at_risk:,.2f} so far; this line has never called there in 14 days"
        alert = {"id": f"{number:020x}", "subscriber": _line(number), "state": "open", "at": at, "cause": "intruder"}
        intruder = {"probability": 0.99, "prototype": "redialling raid", "since": at, "cost": at_risk, "calls": calls}
        details = {"summary": summary, "at_risk": at_risk, "score": 0.7, "reasons": [{"text": summary}] * 4}
        yield Record(
            cluster.topics.alerts, _line(number), json.dumps(alert | details | {"intruder": intruder}).encode()
        )


def _totals(cluster: Cluster, at_ms: int) -> Iterator[Record]:
    """Those of each alert's line, and then those of one ring's many lines."""
    costs = np.random.default_rng(0).lognormal(3, 1.5, CASES + RING_LINES).tolist()
    for number, cost in enumerate(costs):
        first_ms = (at_ms - number * MINUTE) // HOUR * HOUR
        whole = Sum(12, 12 * 10 * MINUTE, cost, cost / 4)
        totals = Totals(f"t{number:019x}", _line(number), "", 1, first_ms=first_ms, last_ms=first_ms + HOUR)
        totals.incidents = {f"{number:020x}": ("line", _line(number))} if number < CASES else {"ring": ("range", RING)}
        totals.hours, totals.destinations = {first_ms: whole}, {"Somalia": whole}
        totals.ranges = {f"+2526{number % 5000:04}" if number < CASES else RING: whole.calls}
        totals.probability, totals.is_money = 0.99, True
        yield Record(cluster.totals, totals.id, pack_without_arrays("totals", totals), 0)


def _ring(at_ms: int) -> Change:
    ring = Opening("ring", "range", RING, at_ms, at_ms, "ring", "A ring", 1.0)
    return key_of(ring), ring


def _verdicts(at_ms: int) -> Iterator[Change]:
    for number in range(LINES_WITH_CALLS, CASES, DECIDED_ONE_IN):
        action = Action(str(number), "line", _line(number), "fraud", "benchmark", at_ms, covers={f"{number:020x}": 1e9})
        yield key_of(action), action


def _send_calls(cluster: Cluster, at_ms: int) -> None:
    sender = Sender(cluster)
    for place in range(CALLS_OF_EACH):
        start_ms = at_ms - HOUR - (CALLS_OF_EACH - place) * 14 * DAY // CALLS_OF_EACH
        peer = "+252612345678" if place >= CALLS_OF_EACH - 12 else "+442079460000"
        for number in range(LINES_WITH_CALLS):
            call = {"subscriber": _line(number), "start": start_ms + number, "duration": 90, "peer": peer}
            sender.call(_line(number), json.dumps(call).encode())
    sender.flush()


def _in_milliseconds(waits_seconds: list[float]) -> dict[str, float]:
    p50, p95, p99, most = (1000 * np.percentile(waits_seconds, [50, 95, 99, 100])).tolist()
    return {"count": len(waits_seconds), "p50_ms": p50, "p95_ms": p95, "p99_ms": p99, "most_ms": most}


class Analyst:
    def __init__(self, port: int) -> None:
        self._url = f"http://127.0.0.1:{port}"
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers["X-Forwarded-User"] = "benchmark"

    def close(self) -> None:
        self._session.close()

    def read(self, path: str) -> str:
        return self._session.get(self._url + path, timeout=60).text

    def time(self, paths: list[str], expected: str) -> dict[str, float]:
        """From the request to the whole page. Random pauses keep the loads out of step with the workers' commits."""
        waits = []
        for path, pause in zip(paths, np.random.default_rng(0).uniform(0, 0.1, len(paths)), strict=True):
            time.sleep(pause)
            began = time.monotonic()
            if expected not in self.read(path):
                raise RuntimeError(f"{path} lacks {expected!r}")
            waits.append(time.monotonic() - began)
        return _in_milliseconds(waits)


def _gate_beside_the_queue(server: Process, analyst: Analyst) -> dict[str, float]:
    """At 100 questions a second, while one analyst loads the queue again and again."""
    loading = threading.Thread(target=analyst.time, args=(["/"] * LOADS, "data-row"))
    waits = []
    with closing(Switch(server.port)) as switch:
        loading.start()
        while loading.is_alive():
            time.sleep(0.01)
            began = time.monotonic()
            switch.allows(_line(0))
            waits.append(time.monotonic() - began)
    return _in_milliseconds(waits)


def measure(broker: Broker, folder: Path) -> dict[str, Any]:
    settings = {
        "brokers": broker.bootstrap,
        "group": "page",
        "topics": {name: f"page.{name}" for name in ("calls", "labels", "alerts", "dead_letters")},
        "region": "GB",
        "refresh_every": "0m",
        "serve": {"address": "127.0.0.1:0", "switch_token": TOKEN},
    }
    cluster = Cluster(settings_from(settings))
    at_ms = now_ms()
    with ExitStack() as stack:
        worker = Process(folder, settings)
        stack.callback(worker.stop)
        until(lambda: worker.ready, "the worker", 300)
        _send_calls(cluster, at_ms)
        Writer(cluster, 60).write(_alerts(cluster, at_ms))
        topics.ensure(cluster, only=cluster.cases)
        Writer(cluster, 60).write(_totals(cluster, at_ms))
        topic.write(cluster, [_ring(at_ms), *_verdicts(at_ms)])
        until(lambda: worker.metric("dialwatch_calls_total") == LINES_WITH_CALLS * CALLS_OF_EACH, "the calls", 300)

        began = time.monotonic()
        env = os.environ | {"DIALWATCH_SERVE__PROXY": json.dumps(PROXY)}
        server = Process(folder, settings, env=env, subcommand="serve")
        stack.callback(server.stop)
        analyst = stack.enter_context(closing(Analyst(server.port)))
        until(lambda: "status good" in analyst.read("/health"), "the cases to be loaded", 900, pause=0.5)
        seconds_to_load = time.monotonic() - began
        cases = [f"/cases/{case_id('line', _line(number % LINES_WITH_CALLS))}?only=all" for number in range(LOADS)]
        return {
            "cases": CASES,
            "queue": analyst.time(["/"] * LOADS, "data-row"),
            "search": analyst.time([f"/?q=0200000{number:04}" for number in range(LOADS)], "data-row"),
            "case": analyst.time(cases, f"{CALLS_OF_EACH} calls"),
            "ring": analyst.time(["/cases/ring"] * LOADS, f"{RING_LINES:,} lines"),
            "overview": analyst.time(["/overview?days=all"] * (LOADS // 10), "Precision"),
            "gate_beside_the_queue": _gate_beside_the_queue(server, analyst),
            "seconds_to_load": seconds_to_load,
            "resident_bytes": psutil.Process(server.popen.pid).memory_info().rss,
        }
