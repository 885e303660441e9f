"""The HTTP port. It is read-only, and gives out no subscriber data."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, disable_created_metrics, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from dialwatch.errors import UserError

STUCK_SECONDS = 300


class Health(Protocol):
    """Of a worker, or of all those under a supervisor."""

    @property
    def alive(self) -> bool: ...

    @property
    def obstacle(self) -> str | None: ...


@dataclass
class WorkerHealth:
    beat: float = field(default_factory=time.monotonic)
    waiting_for: str | None = "start-up"
    unreachable: str | None = None

    @property
    def alive(self) -> bool:
        """A restart would not bring Kafka back, so waiting for it counts as alive."""
        return self.unreachable is not None or time.monotonic() - self.beat < STUCK_SECONDS

    @property
    def obstacle(self) -> str | None:
        return "Kafka" if self.unreachable else self.waiting_for


class _Server(ThreadingWSGIServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up or falls silent is not news, and a traceback would break the JSON log."""


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Nor is a scrape."""


def _probe(route: str, health: Health) -> tuple[HTTPStatus, str]:
    if route == "/healthz":
        return (HTTPStatus.OK, "alive") if health.alive else (HTTPStatus.SERVICE_UNAVAILABLE, "stuck")
    if route != "/readyz":
        return HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz"
    if obstacle := health.obstacle:
        return HTTPStatus.SERVICE_UNAVAILABLE, f"waiting for {obstacle}"
    return HTTPStatus.OK, "ready"


@contextmanager
def serving(address: str, registry: CollectorRegistry, health: Health) -> Iterator[int]:
    """Serve prometheus-client's own application at /metrics, and the two probes beside it. Yields the port."""
    disable_created_metrics()
    metrics_app = make_wsgi_app(registry)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return metrics_app(environ, start_response)
        status, text = _probe(environ["PATH_INFO"], health)
        start_response(f"{status.value} {status.phrase}", [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    host, _, port = address.rpartition(":")
    try:
        server = make_server(host, int(port), app, _Server, _Handler)
    except OSError as error:
        raise UserError(f"cannot listen on {address}: {error.strerror}; set http to another address") from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
