"""Threads as greenlets, on a clock that moves only when all of them wait."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from greenlet import getcurrent, greenlet

EPOCH_SECONDS = 1_780_000_000  # the clock on the wall, at the start


class Killed(BaseException):
    """Ends the threads of a process that has been killed. They can no longer wait, or reach Kafka."""


@dataclass(eq=False)
class Process:
    name: str
    is_dead: bool = False
    frozen_until: float = 0.0
    threads: list[Thread] = field(default_factory=list)


class Thread(greenlet):
    process: Process
    alarm = 0  # the number of the only wake-up call that counts
    must_not_block = False  # while it scores calls


class Scheduler:
    """It also stands in for the modules `time` and `dialwatch.kafka.background`."""

    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Thread | Callable[[], object]]] = []
        self._numbers = count(1)
        self._main = getcurrent()

    @property
    def thread(self) -> Thread | None:
        current = getcurrent()
        return current if isinstance(current, Thread) else None

    def monotonic(self) -> float:
        return 1000 + self.now

    def time(self) -> float:
        return EPOCH_SECONDS + self.now

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._due, (self.now + seconds, next(self._numbers), action))

    def sleep(self, seconds: float) -> None:
        """Outside a simulated thread, this is what makes the others run."""
        if (thread := self.thread) is None:
            self._run_until(self.now + seconds)
            return
        if not thread.process.is_dead:
            self._wake(thread, self.now + seconds)
            self._main.switch()
        if thread.process.is_dead:
            raise Killed

    def start(self, name: str, job: Callable[[], Any], process: Process | None = None) -> Future[Any]:
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                self.sleep(0)
                outcome.set_result(job())
            except BaseException as error:
                outcome.set_exception(error)
            thread.process.threads.remove(thread)

        thread = Thread(run, self._main)
        thread.process = process or getcurrent().process
        thread.process.threads.append(thread)
        self._wake(thread, self.now)
        return outcome

    def wait(self, outcome: Future[Any], seconds: float) -> bool:
        thread = self.thread
        assert thread is not None
        if not outcome.done():
            is_waiting = True

            def wake(_: object) -> None:
                if is_waiting:
                    self._wake(thread, self.now)

            outcome.add_done_callback(wake)
            try:
                self.sleep(seconds)
            finally:
                is_waiting = False
        return outcome.done()

    def kill(self, process: Process) -> None:
        process.is_dead = True
        for thread in list(process.threads):
            thread.switch()

    def _wake(self, thread: Thread, at: float) -> None:
        thread.alarm = next(self._numbers)
        heapq.heappush(self._due, (at, thread.alarm, thread))

    def _run_until(self, end: float) -> None:
        while self._due and self._due[0][0] <= end:
            self.now, number, due = heapq.heappop(self._due)
            if not isinstance(due, Thread):
                due()
            elif due.dead or number != due.alarm:
                continue
            elif due.process.frozen_until > self.now:
                self._wake(due, due.process.frozen_until)
            else:
                due.switch()
        self.now = end


class Flag:
    """In place of threading.Event."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._set: Future[None] = Future()

    def is_set(self) -> bool:
        return self._set.done()

    def set(self) -> None:
        if not self._set.done():
            self._set.set_result(None)

    def wait(self, seconds: float) -> bool:
        return self._scheduler.wait(self._set, seconds)
