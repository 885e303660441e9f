"""Time from a call's being due at the producer to its alert's reaching a read_committed consumer.

The worker first clears a backlog, which warms it up and shows its capacity at this commit interval. Calls
then arrive at a steady rate. Among them, at random moments, are probes: new subscribers whose one long
call opens an alert. The rivals alert on its length, and dialwatch on its cost, with all the work of a new attack.

The calls are dated from tomorrow on. dialwatch would take older ones for a backlog, which waits for new models.
"""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from statistics import median
from typing import Any

import numpy as np

from tools.bench import load, throughput, topics
from tools.bench.worker import Contender, Run, new_run, working
from tools.broker import Broker

LIGHT_CALLS_PER_SECOND = 1000
PROBES_PER_SECOND = 100
PROBE_CALL_SECONDS = 12 * 3600
FIRST_PROBE_LINE = 90_000_000
SETTLE_SECONDS = 2.0  # calls flow this long before the first probe, and after the last
PATIENCE_SECONDS = 20.0  # for the last alerts


def measure(
    broker: Broker,
    name: str,
    contender: Contender,
    traffic: load.Load,
    backlog: int,
    commit_ms: int,
    seconds: float,
    rounds: int,
) -> dict[str, Any]:
    """At light load, and at half the contender's own capacity."""
    tomorrow = (int(time.time()) // load.DAY_SECONDS + 1) * load.DAY_SECONDS
    messages = replace(traffic, first_second=tomorrow).messages()
    lines = count(FIRST_PROBE_LINE)
    load.preload(broker.bootstrap, "live", islice(messages, backlog))
    with new_run(broker, name, "live", commit_ms) as run, contender.alongside(run), working(contender, run) as worker:
        capacity = throughput.rates(throughput.watch(worker, broker.pid, backlog), backlog)["calls_per_second"]
        loads = {"light": LIGHT_CALLS_PER_SECOND, "half": capacity / 2}
        results = {
            label: _medians([_probe(run, messages, lines, rate, seconds) for _ in range(rounds)])
            for label, rate in loads.items()
        }
    topics.delete(broker.bootstrap, "live")
    return {"commit_ms": commit_ms, "capacity_calls_per_second": capacity, **results}


def _medians(runs: list[dict[str, Any]]) -> dict[str, Any]:
    is_answered = not any(run["unanswered"] for run in runs)
    found = {name: median(run[name] for run in runs) if is_answered else None for name in ("p50_ms", "p99_ms")}
    return found | {"calls_per_second": runs[0]["calls_per_second"], "runs": runs}


def probe(line: int, end: int, peer: int, talk: int = PROBE_CALL_SECONDS) -> load.Message:
    start = end - talk
    start -= start % 60 == 0  # one that ends on the stroke of a minute has other counts, and may raise no alert
    return load.message(line, start, talk, peer, True, 0)


def _probe(
    run: Run, messages: Iterator[load.Message], lines: Iterator[int], rate: float, seconds: float
) -> dict[str, float | None]:
    calls = list(islice(messages, int(rate * (seconds + 2 * SETTLE_SECONDS))))
    moments = SETTLE_SECONDS + np.random.default_rng(0).uniform(0, seconds, int(PROBES_PER_SECOND * seconds))
    due = {}
    costly = load.ABROAD[-1]
    for place, line in zip(np.unique((moments * rate).astype(int)).tolist(), lines, strict=False):
        replaced = json.loads(calls[place][1])  # the probe ends when it did, so event time runs on evenly
        peer = costly.prefix * 10**costly.digits + line * 7919 % 10**costly.digits
        calls[place] = probe(line, replaced["start"] + replaced["duration"], peer)
        due[load.number(line)] = place / rate

    waits_ms = []
    sent = 1
    producer = load.producer(run.bootstrap, linger_ms=5)  # Java's default
    # A new producer can take a second to deliver, which would hand the worker a backlog.
    key, value = calls[0]
    producer.produce(run.calls, value, key)
    producer.flush(topics.TIMEOUT_SECONDS)
    with closing(topics.reader(run.bootstrap, run.alerts)) as alerts:
        while alerts.consume(10_000, 0.3):  # those of the backlog, and of earlier probes
            pass
        began = time.monotonic()
        while (now := time.monotonic() - began) < seconds + PATIENCE_SECONDS and (due or sent < len(calls)):
            for key, value in calls[sent : int(now * rate) + 1]:
                producer.produce(run.calls, value, key)
                sent += 1
            for message in alerts.consume(1000, 0.002):
                alert = json.loads(message.value() or b"")
                if alert["state"] == "open" and alert["subscriber"] in due:
                    waits_ms.append(1000 * (time.monotonic() - began - due.pop(alert["subscriber"])))
    producer.flush(topics.TIMEOUT_SECONDS)
    # Percentiles of the answered probes alone would flatter a worker that fell behind.
    p50, p99 = (None, None) if due else np.percentile(waits_ms, [50, 99]).tolist()
    return {
        "calls_per_second": rate,
        "probes": len(waits_ms) + len(due),
        "unanswered": len(due),
        "p50_ms": p50,
        "p99_ms": p99,
    }


def p99_ratio(ours: dict[str, Any], with_upkeep: dict[str, Any], theirs: dict[str, Any]) -> float | None:
    """The worst of light load, half load, and half load with upkeep. None if any probe went unanswered."""
    pairs = [(ours["light"], theirs["light"]), (ours["half"], theirs["half"]), (with_upkeep["half"], theirs["half"])]
    if any(side["p99_ms"] is None for pair in pairs for side in pair):
        return None
    return max(one["p99_ms"] / other["p99_ms"] for one, other in pairs)
