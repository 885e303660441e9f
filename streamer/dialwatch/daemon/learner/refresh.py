"""A refresh in a child process, so that scoring never waits, and a crash or hang costs only that refresh.

A child takes several times as long to start as to do a refresh. In a backlog one refresh soon follows another, so a
child that has done well is kept for a little while.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe

import structlog

from dialwatch.storage.envelope import pack, unpack
from dialwatch_core.learning.refresh import Refresh, Refreshed, refresh

NICER_BY = 10
KEPT_SECONDS = 15.0

log = structlog.get_logger()


class _Child:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        command = [sys.executable, "-P", "-m", __spec__.name]
        with theirs:
            self.process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | threads,
            )
        self._last_errors: deque[bytes] = deque(maxlen=10)  # read as they come, or a full pipe would stop the child
        self._listener = threading.Thread(target=self._last_errors.extend, args=(self.process.stderr,), daemon=True)
        self._listener.start()
        # Set from here, so that the child's imports also yield to scoring.
        os.setpriority(os.PRIO_PROCESS, self.process.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICER_BY)

    def last_words(self) -> str:
        """Its status and the end of its standard error, once it has crashed."""
        self._listener.join()
        errors = b"".join(self._last_errors).decode(errors="replace")
        return f"status {self.process.wait()} {errors[-300:]}"

    def end(self) -> None:
        with self.connection, self.process:
            self.process.kill()
            self._listener.join()


_idle: dict[_Child, threading.Timer] = {}  # each with its timer. Whoever takes a child out has it to itself.


def _keep_for_a_while(child: _Child) -> None:
    def end_if_idle() -> None:
        if _idle.pop(child, None):
            child.end()

    timer = threading.Timer(KEPT_SECONDS, end_if_idle)
    timer.daemon = True
    _idle[child] = timer
    timer.start()


def _idle_or_new_child() -> _Child:
    with suppress(KeyError):
        child, timer = _idle.popitem()
        timer.cancel()
        if child.process.poll() is None:
            return child
        child.end()
    return _Child()


class Refresher:
    def __init__(self, job: Refresh, timeout_seconds: float) -> None:
        self.began = time.monotonic()
        self.outcome: str | None = None  # then done, crashed, timed_out, invalid or cancelled
        self.result: Refreshed | None = None
        self._stopped_as: str | None = None
        self._lock = threading.Lock()  # so that a child is not killed once it has gone idle
        self._child = _idle_or_new_child()
        log.info("refresh begun", pid=self._child.process.pid, rows=len(job.sample), examples=len(job.examples))
        threading.Thread(target=self._run, args=(job, timeout_seconds), daemon=True).start()

    def cancel(self) -> None:
        self._stop("cancelled")

    def _stop(self, outcome: str) -> None:
        with self._lock:
            if self.outcome is None:
                self._stopped_as = outcome
                self._child.process.kill()

    def _run(self, job: Refresh, timeout_seconds: float) -> None:
        child = self._child
        alarm = threading.Timer(timeout_seconds, self._stop, ["timed_out"])
        alarm.daemon = True
        alarm.start()
        outcome, cause = self._ask(job)
        alarm.cancel()
        with self._lock:
            outcome = self._stopped_as or outcome
            if outcome == "done":
                _keep_for_a_while(child)
            else:
                child.end()
            if outcome == "cancelled":
                log.info("refresh cancelled", pid=child.process.pid)
            elif outcome != "done":
                cause = f"it took over {timeout_seconds:g} s" if outcome == "timed_out" else cause
                log.warning("refresh failed", outcome=outcome, cause=cause)
            self.outcome = outcome

    def _ask(self, job: Refresh) -> tuple[str, str]:
        """The outcome, and the cause of a failure."""
        child = self._child
        try:
            child.connection.send_bytes(pack("refresh", job))
            self.result = unpack("refreshed", child.connection.recv_bytes(), Refreshed)
            replace(self.result.widened or job.model, roles=self.result.roles, codebook=self.result.candidate).check()
        except (EOFError, OSError):
            return "crashed", child.last_words()
        except ValueError as error:
            return "invalid", str(error)
        return "done", ""


if __name__ == "__main__":
    parent = Connection(sys.stdin.fileno())
    with suppress(EOFError):
        while True:
            parent.send_bytes(pack("refreshed", refresh(unpack("refresh", parent.recv_bytes(), Refresh))))
