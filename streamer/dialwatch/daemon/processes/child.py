"""A worker under a supervisor. Its standard input is the channel between them.

Orders come first, and later leave to join the group. The child ends at once when the channel closes, which it does even
if the supervisor is killed. That loses nothing, as no kill does.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from confluent_kafka import KafkaException
from prometheus_client import disable_created_metrics

from dialwatch.daemon import service
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.probes import WorkerHealth
from dialwatch.daemon.processes.reports import Fault, Report
from dialwatch.daemon.worker import share_heaps
from dialwatch.errors import UserError
from dialwatch.kafka.agreement import Agreement
from dialwatch.kafka.cluster import cause_of, is_outage
from dialwatch.logs import log_as_json

REPORT_SECONDS = 0.5


class _Channel:
    def __init__(self, connection: Connection, stop: threading.Event) -> None:
        self.metrics = WorkerMetrics()
        self.health = WorkerHealth()
        self._connection = connection
        self._stop = stop
        self._sending = threading.Lock()
        self._is_prepared = False
        self._may_join = False
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def wait_for_the_others(self) -> None:
        self._is_prepared = True
        while not (self._may_join or self._stop.is_set()):
            time.sleep(0.02)

    def send(self, message: Report | Fault) -> None:
        with self._sending, suppress(OSError):
            self._connection.send(message)

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(REPORT_SECONDS)
            metrics = list(self.metrics.registry.collect())
            self.send(Report(metrics, self.health.alive, self.health.obstacle, self._is_prepared))

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._may_join = self._connection.recv()
        os._exit(1)


def main() -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    connection = Connection(os.dup(sys.stdin.fileno()))
    try:
        number, settings, rebuild = connection.recv()
    except (EOFError, OSError):
        sys.exit(1)
    share_heaps()
    log_as_json(process=number)
    disable_created_metrics()
    channel = _Channel(connection, stop)
    try:
        context, first = service.prepare(settings, rebuild, channel.metrics)
        agreement = Agreement(context.cluster, stop)
        service.work(context, first, agreement, channel.health, stop, channel.wait_for_the_others)
    except (UserError, KafkaException) as error:  # as text, since not all of their kinds can be pickled
        cause = f"Kafka: {cause_of(error)}" if isinstance(error, KafkaException) else str(error)
        channel.send(Fault(UserError(cause), is_outage(error)))
        sys.exit(2)
    except OSError as error:
        channel.send(Fault(error, is_outage=False))
        sys.exit(2)


if __name__ == "__main__":
    main()
