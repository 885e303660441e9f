"""The back of the server: the application, in a thread, on the connections that the `front` hands over."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from dialwatch.errors import UserError
from dialwatch.serve import front
from dialwatch.serve.calls import DELIVERY_SECONDS

MOST_REQUESTS = 1000  # at once
LINGER_SECONDS = 2  # for the rest of a body that was not wanted
SENDING_SECONDS = 60  # for a visitor to take its answer


@contextmanager
def bound(address: str) -> Iterator[socket.socket]:
    """It does not listen yet, so a connection is refused at once."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host.strip("[]"), int(port)))
        except OSError as error:
            raise UserError(f"cannot listen on {address}: {error.strerror}; change serve.address") from None
        yield listener


class _Visit(HttpToolsProtocol):
    """A connection, from the head of a request until the answer has gone."""

    def __init__(self, channel: socket.socket, unread: bytes, **others: Any) -> None:
        super().__init__(**others)
        self._channel = channel
        self._unread = unread
        self._is_in_a_request = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.data_received(self._unread)

    def on_message_begin(self) -> None:
        self._is_in_a_request = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_in_a_request = False
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:
            self.loop.call_soon(self._leave, self.cycle, self.loop.time())

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._leave(self.cycle, self.loop.time())

    def _leave(self, cycle: object, answered_at: float) -> None:
        """Give the connection back to the front, once nothing of the request or the answer is left."""
        if cycle is not self.cycle or not self.cycle.response_complete or self not in self.connections:
            return  # another request has begun, or the connection has gone
        is_sending = self.transport.get_write_buffer_size() > 0
        if not (is_sending or self._is_in_a_request):
            if not self.transport.is_closing():
                with suppress(OSError):
                    socket.send_fds(self._channel, [b"."], [self.transport.get_extra_info("socket").fileno()])
                self.transport.close()
        elif self.loop.time() < answered_at + (SENDING_SECONDS if is_sending else LINGER_SECONDS):
            self.loop.call_later(0.05, self._leave, cycle, answered_at)
        else:
            self.transport.abort()


class _Back(uvicorn.Server):
    def __init__(self, app: ASGIApp, channel: socket.socket, on_report: Callable[[bytes], None]) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="warning",
            access_log=False,  # a query holds numbers
            server_header=False,
            proxy_headers=False,
            ws="none",
            limit_concurrency=MOST_REQUESTS,
            timeout_keep_alive=SENDING_SECONDS,
            timeout_graceful_shutdown=DELIVERY_SECONDS + 2,
        )
        super().__init__(config)
        self._channel = channel
        self._on_report = on_report
        self._arrivals: set[asyncio.Task[Any]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self._channel.fileno(), self._receive)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self._channel.fileno())
        await super().shutdown(sockets)

    def _receive(self) -> None:
        loop = asyncio.get_running_loop()
        message, descriptors, flags, _ = socket.recv_fds(self._channel, front.MOST_MESSAGE_BYTES, 1)
        if not descriptors:
            return None if flags & socket.MSG_CTRUNC else self._on_report(message)
        shared = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        visit = partial(_Visit, self._channel, message, **shared)
        arrival = loop.create_task(loop.connect_accepted_socket(visit, socket.socket(fileno=descriptors[0])))
        self._arrivals.add(arrival)
        arrival.add_done_callback(self._arrivals.discard)


@contextmanager
def answering(
    app: ASGIApp, channel: socket.socket, stop: threading.Event, on_report: Callable[[bytes], None] = lambda _: None
) -> Iterator[None]:
    """For as long as the block lasts. It sets `stop` when it ends."""
    front.allow_many_files()
    server = _Back(app, channel, on_report)

    def answer() -> None:
        try:
            server.run([])
        finally:
            stop.set()

    thread = threading.Thread(target=answer, name="http")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        server.should_exit = True
        thread.join()


def link_to(address: str, port: int, token: str | None) -> str:
    """The link that signs its holder in."""
    host = address.rpartition(":")[0]
    return f"http://{'127.0.0.1' if host in ('0.0.0.0', '[::]') else host}:{port}/sign-in?link={token}"
