"""Calls a second while a backlog clears, from the group's committed offsets.

The timed stretch runs between two commits and covers the last 60% of what the worker read. That leaves
out start-up and compilation. With 35 days of calls and a 14-day window, it is also the part in which
windows are full. A worker that is cut off is timed on emptier windows, which favours it.
"""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from tools.bench.worker import Worker

WARM_SHARE = 0.4
POLL_SECONDS = 0.025
STALL_SECONDS = 180


class Commit(NamedTuple):
    seconds: float
    records: int
    cpu_seconds: float
    broker_cpu_seconds: float


def watch(worker: Worker, broker_pid: int, total: int, cutoff_seconds: float = float("inf")) -> list[Commit]:
    """Each commit seen, until all `total` calls are in or `cutoff_seconds` after the first."""
    process = psutil.Process(worker.process.pid)
    broker = psutil.Process(broker_pid)
    family = [process]
    family_seen = 0.0
    commits: list[Commit] = []
    calls = 0
    moved = time.monotonic()
    while calls < total and not (commits and moved - commits[0].seconds >= cutoff_seconds):
        time.sleep(POLL_SECONDS)
        committed = worker.committed()
        now = time.monotonic()
        if committed > calls:
            if now - family_seen > 1:  # a scan of every process is too slow for each commit
                family = [process, *process.children(recursive=True)]
                family_seen = now
            calls = committed
            moved = now
            commits.append(Commit(now, calls, _cpu_seconds(family), _cpu_seconds([broker])))
        elif now - moved > STALL_SECONDS:
            raise RuntimeError(f"no commit for {STALL_SECONDS} s; see {worker.run.folder}")
    return commits


def rates(commits: list[Commit], total: int, records_a_call: float = 1) -> dict[str, float]:
    # The commit that ends the topic may have sat idle until its interval was up.
    busy = [commit for commit in commits if commit.records < total]
    if len(busy) < 2:
        raise RuntimeError("the backlog cleared in too few commits to time; use more calls")
    warm_records = WARM_SHARE * commits[-1].records
    first = min(busy[:-1], key=lambda commit: abs(commit.records - warm_records))
    last = busy[-1]
    calls = (last.records - first.records) / records_a_call
    seconds = last.seconds - first.seconds
    return {
        "calls_per_second": calls / seconds,
        "cpu_seconds_per_million": (last.cpu_seconds - first.cpu_seconds) / calls * 1e6,
        "broker_cpu_seconds_per_million": (last.broker_cpu_seconds - first.broker_cpu_seconds) / calls * 1e6,
        "timed_from_seconds": first.seconds - time.monotonic() + time.time(),
        "timed_seconds": seconds,
        "timed_from_share": first.records / total,
        "timed_to_share": last.records / total,
    }


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    """User and system time, with that of children that have ended."""
    seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
