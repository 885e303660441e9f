"""Several workers under one `dialwatch run`."""

import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.processes import supervisor
from dialwatch.daemon.processes.reports import Fault, Report, merged
from dialwatch.errors import UserError
from dialwatch.settings import settings_from
from tools.chaos.processes import QUICK_FAILOVER, until


def pids(run):
    return [event["pid"] for event in run.events("process started")]


def test_two_processes_count_each_call_once_through_a_kill_and_stop_together(site, calls):
    half = len(calls) // 2
    run = site.spawn("--processes", "2", kafka=QUICK_FAILOVER | {"group.instance.id": "host"})

    def counted():
        return run.metric("dialwatch_calls_total", outcome="counted")

    def members():
        group = cluster.admin.describe_consumer_groups([site.name])[site.name].result()
        return {member.group_instance_id: len(member.assignment.topic_partitions) for member in group.members}

    cluster = site.cluster
    until(lambda: run.running and run.ready and members() == {"host": 1, "host.1": 1}, "a partition each", pause=0.3)
    site.send_calls(calls[:half])
    site.drain()
    until(lambda: counted() == half, "the calls of both processes on one port")
    family = [psutil.Process(pid) for pid in (run.popen.pid, *pids(run))]
    ports = [c.laddr.port for process in family for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert ports == [run.port]

    family[2].kill()
    until(lambda: not run.ready, "the death to show")
    assert (run.get("/healthz")[0], run.metric("dialwatch_ready"), counted()) == (200, 0, half)
    site.send_calls(calls[half:])
    until(lambda: run.running and run.ready, "a replacement")
    site.assert_exact()
    until(lambda: counted() >= len(calls), "the rest of the calls")
    assert sum(checkpoint.records.fates["counted"] for checkpoint in site.checkpoints().values()) == len(calls)
    assert run.metric("dialwatch_process_restarts_total") == 1
    until(lambda: run.metric("dialwatch_ready") == 1, "both processes to report that they are ready")

    assert run.stop() == 0
    assert [event["status"] for event in run.events("process ended")] == [-9]
    assert not any(map(psutil.pid_exists, pids(run)))
    assert "Traceback" not in run.log.read_text()


def test_merged_metrics_are_those_of_one_worker():
    workers = WorkerMetrics(), WorkerMetrics()
    for number, worker in enumerate(workers):
        worker.calls.labels("counted").inc(10 + number)
        worker.commit_seconds.observe(0.2 + number)
        worker.ready.set(number)
        worker.gauges = {
            "subscribers": {number: 5 + number},
            "incidents": {"open": 2 + number},
            "model_version": {None: 7 + number},
            "suspect_ranges": {None: 4},
            "last_call_timestamp_seconds": {0: 100 + number},  # as while a partition changes hands
        }
    metrics = merged(metric for worker in workers for metric in worker.registry.collect())
    found = {(s.name.removeprefix("dialwatch_"), *s.labels.values()): s.value for m in metrics for s in m.samples}
    expected = {
        ("calls_total", "counted"): 21,
        ("commit_seconds_bucket", "0.25"): 1,
        ("commit_seconds_bucket", "+Inf"): 2,
        ("ready",): 0,
        ("subscribers", "0"): 5,
        ("subscribers", "1"): 6,
        ("incidents", "open"): 5,
        ("model_version",): 7,
        ("suspect_ranges",): 4,
        ("last_call_timestamp_seconds", "0"): 101,
        ("ranges_watched",): 1,
    }
    assert {key: found[key] for key in expected} == expected


def test_the_default_is_a_process_for_each_core_up_to_the_partitions():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert settings_from({}).processes_for(4) == 1
        assert settings_from({"processes": 3}).processes_for(4) == 3
    finally:
        os.sched_setaffinity(0, cores)
    assert settings_from({}).processes_for(1) == 1


# Stands in for a child, and starts far sooner. Each notes its orders, and process 1 then ends as its script says.
STAND_IN = """
import pickle, sys
from multiprocessing.connection import Connection
from pathlib import Path

folder, channel = Path(sys.argv[1]), Connection(0)
number, _, rebuild = channel.recv()
with (folder / f"orders-{number}").open("a") as orders:
    print(rebuild, file=orders)
channel.send_bytes((folder / "prepared").read_bytes())
channel.recv()
if number == 1:
    script = pickle.loads((folder / "script").read_bytes())
    fault = script[len((folder / "orders-1").read_text().split()) - 1]
    if fault:
        channel.send_bytes(fault)
    sys.exit(1)
channel.recv()
"""


@pytest.fixture
def ending(tmp_path, monkeypatch):
    """Runs a supervisor with --rebuild whose second child ends with each of these faults, or crashes at a None."""
    monkeypatch.setattr(supervisor, "COMMAND", [sys.executable, "-c", STAND_IN, tmp_path])
    monkeypatch.setattr(supervisor, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(supervisor, "settings_of_child", lambda *_: None)
    (tmp_path / "prepared").write_bytes(pickle.dumps(Report([], is_prepared=True)))

    def run(*faults):
        (tmp_path / "script").write_bytes(pickle.dumps([fault and pickle.dumps(fault) for fault in faults]))
        parent, stop = supervisor.Supervisor(settings_from({})), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            try:
                error = pool.submit(parent.run, 2, stop, True).exception(60)
            finally:
                stop.set()
        assert all(child.process.returncode is not None for child in parent.children)
        return error, (tmp_path / "orders-1").read_text().split()

    return run


def test_a_replacement_does_not_rebuild_and_waits_for_kafka_but_a_fault_stops_all(ending):
    error, rebuilds = ending(None, Fault(UserError("no Kafka"), True), Fault(UserError("state is lost"), False))
    assert (type(error), str(error), rebuilds) == (UserError, "state is lost", ["True", "False", "False"])


def test_a_process_that_keeps_crashing_stops_all(ending):
    error, starts = ending(*[None] * 5)
    assert (type(error), error.code, len(starts)) == (SystemExit, 1, 5)
