"""Waiting for Kafka in another thread, so that calls are scored, or blocks followed, meanwhile.

The thread is a daemon, so a client that hangs cannot keep the process from ending.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, Generic, TypeVar

from dialwatch.kafka.cluster import is_outage

T = TypeVar("T")


def start(name: str, job: Callable[[], T]) -> futures.Future[T]:
    outcome: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return outcome


def wait(outcome: futures.Future[Any], seconds: float) -> bool:
    """Returns whether the job has ended."""
    return bool(futures.wait([outcome], seconds).done)


class Question(Generic[T]):
    """Something to ask Kafka again and again, one request at a time, with a pause after each."""

    def __init__(self, ask: Callable[[], T], pause_seconds: float) -> None:
        self.pause_seconds = pause_seconds
        self._ask = ask
        self._answer: futures.Future[T] | None = None
        self._answered_at = -math.inf  # on the monotonic clock

    def poll(self) -> T | None:
        """The answer if it has just come, or else it asks. An outage gives no answer, and a refusal raises."""
        answer = self._answer
        if answer is None and time.monotonic() >= self._answered_at + self.pause_seconds:
            self._answer = start("question", self._ask)
        if answer is None or not answer.done():
            return None
        self._answer = None
        self._answered_at = time.monotonic()
        error = answer.exception()
        return None if isinstance(error, Exception) and is_outage(error) else answer.result()

    def afterwards(self, action: Callable[[], object]) -> None:
        """Do that once no request is under way, without waiting."""
        if self._answer:
            self._answer.add_done_callback(lambda _: action())
        else:
            action()
