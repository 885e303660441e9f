"""Starts the children, replaces one that dies, serves the port for all, and stops them together."""

from __future__ import annotations

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Pipe

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import Metric

from dialwatch.daemon import service
from dialwatch.daemon.metrics import READY, RESTARTS, WorkerMetrics
from dialwatch.daemon.probes import STUCK_SECONDS, serving
from dialwatch.daemon.processes.reports import Fault, Report, merged, totals
from dialwatch.settings import Settings
from dialwatch.warmup import compile_in_children

COMMAND = [sys.executable, "-P", "-m", "dialwatch.daemon.processes.child"]
TURN_SECONDS = 0.05
PAUSE_SECONDS = 1.0  # before a replacement
SILENT_SECONDS = 10.0  # after which a child is not ready, and the group may have given its partitions to others
STOP_SECONDS = 90.0  # more than a worker waits for Kafka at its last commit
SETTLED_SECONDS = 60.0  # a child that has lived this long ends a run of crashes
MOST_CRASHES = 5

log = structlog.get_logger()


def supervise(settings: Settings, processes: int, stop: threading.Event, rebuild: bool = False) -> None:
    """Run until `stop` is set. It raises the fault that has stopped any child."""
    partitions = service.prepare(settings, rebuild, WorkerMetrics())[0].partitions  # so that topics are made once
    supervisor = Supervisor(settings)
    with serving(settings.http, supervisor.registry, supervisor) as port:
        log.info("starting", group=settings.group, port=port, partitions=partitions, processes=processes)
        compile_in_children(stop)  # or each worker would compile every kernel
        if not stop.is_set():
            supervisor.run(processes, stop, rebuild)
    log.info("stopped")


def settings_of_child(settings: Settings, number: int) -> Settings:
    """Static members with one id would fence each other. A replacement has its predecessor's, and so its partitions."""
    if number and (name := settings.kafka.get("group.instance.id")):
        return settings.model_copy(update={"kafka": settings.kafka | {"group.instance.id": f"{name}.{number}"}})
    return settings


class Child:
    """One process, and what it has last said."""

    def __init__(self, settings: Settings, number: int, rebuild: bool, crashes: int = 0) -> None:
        self.number = number
        self.crashes = crashes  # of its predecessors, in a row
        self.report = Report([])
        self.fault: Fault | None = None
        self.began = self._heard = time.monotonic()
        self.ended: float | None = None
        self.may_join = False
        self._connection, theirs = Pipe()
        # Ctrl-C reaches the whole process group, but is the supervisor's to act on. A child inherits this mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with theirs:
                self.process = subprocess.Popen(COMMAND, stdin=theirs.fileno())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        log.info("process started", process=number, pid=self.process.pid)
        orders = number, settings_of_child(settings, number), rebuild
        self._listener = threading.Thread(target=self._listen, args=(orders,), daemon=True)
        self._listener.start()

    @property
    def is_heard(self) -> bool:
        return self.ended is None and time.monotonic() - self._heard < SILENT_SECONDS

    @property
    def is_stuck(self) -> bool:
        return not self.report.alive or time.monotonic() - self._heard > STUCK_SECONDS

    def let_join(self) -> None:
        if not self.may_join:
            self.may_join = True
            with suppress(OSError):
                self._connection.send(True)

    def reap(self, patience_seconds: float = 0) -> None:
        """Kill it if it has not ended in that time, and hear its last words."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_seconds)
        self.process.kill()
        self.process.wait()
        self._listener.join(SILENT_SECONDS)
        self._connection.close()
        self.ended = time.monotonic()

    def _listen(self, orders: object) -> None:
        with suppress(EOFError, OSError):
            self._connection.send(orders)
            while True:
                message = self._connection.recv()
                self._heard = time.monotonic()
                if isinstance(message, Fault):
                    self.fault = message
                else:
                    self.report = message


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.children: list[Child] = []
        self._settings = settings
        self._has_joined = False
        self._past_totals: list[Metric] = []  # of children that have been replaced
        self._replacing = threading.Lock()  # so that a scrape counts each child once
        self._own = CollectorRegistry()
        ProcessCollector(registry=self._own)
        Gauge(*READY, registry=self._own).set_function(lambda: self.obstacle is None)
        self._restarts = Counter(*RESTARTS, registry=self._own)
        self.registry = CollectorRegistry()
        self.registry.register(self)

    @property
    def alive(self) -> bool:
        return not any(child.is_stuck for child in self.children)

    @property
    def obstacle(self) -> str | None:
        obstacles = [child.report.obstacle if child.is_heard else f"process {child.number}" for child in self.children]
        return next(filter(None, obstacles), None) if obstacles else "start-up"

    def collect(self) -> Iterator[Metric]:
        with self._replacing:
            metrics = [*self._own.collect(), *self._past_totals]
            for child in self.children:
                metrics += child.report.metrics if child.is_heard else totals(child.report.metrics)
        yield from merged(metrics)

    def run(self, processes: int, stop: threading.Event, rebuild: bool) -> None:
        try:
            for number in range(processes):
                self.children.append(Child(self._settings, number, rebuild))
            while not stop.is_set():
                self._turn()
                time.sleep(TURN_SECONDS)
        finally:
            last = self._stop_all()
        for child in last:
            if child.fault and not child.fault.is_outage:
                raise child.fault.error

    def _turn(self) -> None:
        for child in self.children:
            if child.ended is None and child.process.poll() is not None:
                self._judge_end(child)
            elif child.ended is not None and time.monotonic() - child.ended > PAUSE_SECONDS:
                self._replace(child)
        # The first children join together. One that went ahead would restore every partition, only to give most away,
        # and the others would take it for a running worker, whose settings and deck they may not change.
        running = [child for child in self.children if child.ended is None]
        prepared = [child for child in running if child.report.is_prepared]
        if prepared and (self._has_joined or prepared == running):
            self._has_joined = True
            for child in prepared:
                child.let_join()

    def _judge_end(self, child: Child) -> None:
        """Raises if no replacement would do better. Like a running worker, a replacement waits for Kafka."""
        child.reap()
        status = child.process.returncode
        if child.fault and not (child.fault.is_outage and self._has_joined):
            raise child.fault.error
        cause = {"cause": str(child.fault.error)} if child.fault else {}
        log.warning("process ended", process=child.number, pid=child.process.pid, status=status, **cause)
        if time.monotonic() - child.began > SETTLED_SECONDS:
            child.crashes = 0
        if not child.fault and status not in (0, -signal.SIGTERM, -signal.SIGKILL):
            child.crashes += 1
        if child.crashes >= MOST_CRASHES:
            log.error("a process keeps crashing, so all are stopped", process=child.number, crashes=child.crashes)
            raise SystemExit(1)

    def _replace(self, child: Child) -> None:
        """Never with `rebuild`, which would hide a loss of state that nobody has accepted."""
        replacement = Child(self._settings, child.number, rebuild=False, crashes=child.crashes)
        with self._replacing:
            self._past_totals = merged([*self._past_totals, *totals(child.report.metrics)])
            self.children[child.number] = replacement
        self._restarts.inc()

    def _stop_all(self) -> list[Child]:
        """Returns those that were still running."""
        running = [child for child in self.children if child.ended is None]
        for child in running:
            child.process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for child in running:
            child.reap(max(deadline - time.monotonic(), 0))
            if (status := child.process.returncode) not in (0, -signal.SIGTERM) and not child.fault:
                log.warning("process ended", process=child.number, pid=child.process.pid, status=status)
        return running
