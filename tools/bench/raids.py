"""Thousands of raids at once, on one worker: how long it is ever held up, and how long it takes to tell of them all.

Ordinary calls keep coming meanwhile. A *stall* is a time in which the worker commits none of the waiting calls.
It is watched from the first raid until a day later in event time, when every incident has closed. Refreshes are
off, since a worker that gets days of calls in seconds would wait for them.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import psutil
from confluent_kafka import Consumer

from tools.bench import limits, load, ours, topics
from tools.broker import Broker
from tools.chaos.processes import Process, until

RAIDS = 5000
CALLS_EACH = 6
LINES_A_RANGE = 5  # so each range is a ring too
PAST = load.Load(100_000, 10_000, days=4)
NIGHT = PAST.first_second + (PAST.days + 1) * load.DAY_SECONDS  # the past may run a little into its next day
TRICKLE_SECONDS = 0.02
QUIET_SECONDS = 2.0  # with nothing left to do, after which a stage is over


def _raids(count: int, with_events: bool) -> Iterator[load.Message]:
    """Lines 0 to `count` each make long calls to the costliest country, all within one hour."""
    rng = np.random.default_rng(0)
    line = np.arange(count).repeat(CALLS_EACH)
    country = load.ABROAD[-1]
    peer = country.prefix * 10**country.digits + 10_000 * (line // LINES_A_RANGE) + rng.integers(0, 50, len(line))
    start, talk = NIGHT + rng.integers(0, 3600, len(line)), rng.integers(300, 1500, len(line))
    order = np.argsort(start + talk)
    calls = load.Day(*(column[order] for column in (line, start, talk, peer, np.ones(len(line), bool))))
    idents = list(range(PAST.calls, PAST.calls + len(line)))
    return load.with_events(calls, idents) if with_events else map(load.message, *(c.tolist() for c in calls), idents)


def _ordinary(ident: int, second: int) -> load.Message:
    """Of a line that is not raided."""
    line = PAST.subscribers - 1 - ident % 2000
    return load.message(line, second - 30, 30, line + 1, True, 10**9 + ident)


def _cpu_seconds(worker: Process) -> float:
    return sum(psutil.Process(worker.popen.pid).cpu_times()[:2])


def _stage(site: limits.Group, worker: Process, messages: Iterator[load.Message], last_second: int) -> dict[str, float]:
    """The worker finds all the messages waiting at once."""
    bootstrap, topic = site.settings["brokers"], site.settings["topics"]["calls"]
    ordinary = (_ordinary(ident, last_second) for ident in itertools.count(last_second))
    config = {"bootstrap.servers": bootstrap, "group.id": site.settings["group"]}
    partitions = topics.partitions(topic)
    ready = list(messages)
    with closing(Consumer(config | {"isolation.level": "read_uncommitted"})) as offsets:

        def committed() -> int:
            return sum(max(one.offset, 0) for one in offsets.committed(partitions, topics.TIMEOUT_SECONDS))

        until(lambda: committed() >= site.calls, "the calls so far", limits.PATIENCE_SECONDS)
        cpu_before = cpu_moved = _cpu_seconds(worker)
        worker.freeze()
        site.send(iter(ready))
        worker.thaw()
        began = moved = busy = asked = time.monotonic()
        calls, taken = committed(), began
        stalls = []  # in seconds, and in seconds of CPU
        with load.trickle(bootstrap, topic, ordinary, TRICKLE_SECONDS):
            while (now := time.monotonic()) < busy + QUIET_SECONDS:
                if now > began + limits.PATIENCE_SECONDS:
                    raise TimeoutError(f"the worker is still busy, with {calls} of {site.calls} calls committed")
                time.sleep(TRICKLE_SECONDS)
                before, calls = calls, committed()
                if calls > before:
                    stalls.append((time.monotonic() - moved, _cpu_seconds(worker) - cpu_moved))
                    moved, cpu_moved = time.monotonic(), _cpu_seconds(worker)
                if calls < site.calls:
                    busy = taken = now
                elif now > asked + QUIET_SECONDS / 4:
                    asked = now
                    busy = now if worker.metric("dialwatch_lag_sightings") or now > moved + 0.5 else busy
    site.calls = topics.size(bootstrap, topic)
    longest = dict(zip(("stall_seconds", "stall_cpu_seconds"), np.max(stalls, axis=0).tolist(), strict=True))
    return longest | {"seconds_to_take": taken - began, "cpu_seconds": _cpu_seconds(worker) - cpu_before}


def storm(broker: Broker, count: int, with_events: bool) -> dict[str, float]:
    """`seconds_to_take` is until the last raid has its alert. The CPU time has that of the rings too."""
    settings = ours.priced() | {"model": str(ours.model_file()), "refresh_every": "0m"}
    with limits.group(broker, itertools.islice(PAST.messages(), PAST.calls), **settings) as site:
        worker, _ = site.start()
        figures = _stage(site, worker, _raids(count, with_events), NIGHT + 2 * 3600)
        seconds = range(NIGHT + 2 * 3600, NIGHT + 30 * 3600, 5)
        closing_stage = _stage(site, worker, itertools.starmap(_ordinary, enumerate(seconds)), seconds[-1])
        alerts = topics.read(broker.bootstrap, site.settings["topics"]["alerts"])
    raided = {load.number(line) for line in range(count)}
    for state in ("open", "closed"):
        told = {alert["subscriber"] for alert in alerts if alert["state"] == state and not alert["audit"]}
        if missed := raided - told:
            raise RuntimeError(f"{len(missed)} of {count} raids have no alert that is {state}")
    return figures | {name: max(figures[name], closing_stage[name]) for name in ("stall_seconds", "stall_cpu_seconds")}


def measure(broker: Broker, count: int = RAIDS) -> dict[str, dict[str, float]]:
    return {"ends": storm(broker, count, False), "with_events": storm(broker, count, True)}
