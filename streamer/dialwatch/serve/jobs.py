"""Background jobs, each in a thread of its own."""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
from confluent_kafka import KafkaException
from prometheus_client import Counter

from dialwatch.errors import UserError

RETRY_SECONDS = 1.0
STOPPING_SECONDS = 5.0

# A job runs until the event is set. If it raises, it is logged and started again.
Job = Callable[[threading.Event], None]

log = structlog.get_logger()


@contextmanager
def started(jobs: dict[str, Job], failures: Counter | None = None) -> Iterator[None]:
    stop = threading.Event()
    threads = [
        threading.Thread(target=_keep_running, args=(name, job, failures, stop), name=name, daemon=True)
        for name, job in jobs.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + STOPPING_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _keep_running(name: str, job: Job, failures: Counter | None, stop: threading.Event) -> None:
    """One job's trouble must not stop the others. The same cause is logged once a minute."""
    own_failures = failures.labels(name) if failures else None
    logged = ("", 0)
    while not stop.is_set():
        try:
            return job(stop)
        except KafkaException as error:
            cause = f"Kafka: {error.args[0].str()}"
        except UserError as error:
            cause = str(error)
        except Exception as error:  # its text may hold a number or a secret, so only its kind and place are told
            cause = _place_of(error)
        if own_failures:
            own_failures.inc()
        if (news := (cause, int(time.monotonic() // 60))) != logged:
            logged = news
            log.warning("a background job starts again", job=name, cause=cause)
        stop.wait(RETRY_SECONDS)


def _place_of(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
