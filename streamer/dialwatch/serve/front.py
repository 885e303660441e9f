"""The front of the server: it holds every connection that is between requests, and answers the gate's questions.

Any other request goes to the back, with its connection, which comes back once it has been answered. So posts and pages
cost the front one message each, and a silent connection costs the back nothing.

The two ends of the `channel` send datagrams. One with a descriptor is a connection and the bytes that have been read
from it. One without is the front's report, for the metrics.
"""

from __future__ import annotations

import resource
import selectors
import socket
import threading
import time
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass

from dialwatch.serve.questions import Answerer

MOST_CONNECTIONS = 4000
MOST_HEAD_BYTES = 16 << 10
MOST_MESSAGE_BYTES = 2 * MOST_HEAD_BYTES
IDLE_SECONDS = 75
REPORT_SECONDS = 0.1
AT_ONCE = 16  # connections that are taken in one turn, so that a flood of them delays no question

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


def channel() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(type=socket.SOCK_DGRAM)
    for end in ends:
        end.setblocking(False)
        for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            end.setsockopt(socket.SOL_SOCKET, buffer, 1 << 20)
    return ends


def allow_many_files() -> int:
    """Raise this process's limit as far as the connections need, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MOST_CONNECTIONS if hard == resource.RLIM_INFINITY else min(2 * MOST_CONNECTIONS, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted


@dataclass(slots=True)
class _Held:
    since: float  # its last answer, on the monotonic clock
    unread: bytes = b""


class Front:
    def __init__(self, listener: socket.socket, back: socket.socket, answerer: Answerer | None = None) -> None:
        self._listener = listener
        self._back = back
        self._answerer = answerer
        self._room = min(MOST_CONNECTIONS, allow_many_files() // 2)
        self._selector = selectors.DefaultSelector()
        # Each in order of `since`. When there is no room, strangers go first.
        self._switches: OrderedDict[socket.socket, _Held] = OrderedDict()  # those that have asked the gate
        self._strangers: OrderedDict[socket.socket, _Held] = OrderedDict()
        self._for_the_back: deque[tuple[socket.socket, bytes]] = deque()

    def run(self, stop: threading.Event) -> None:
        for source in (self._listener, self._back):
            source.setblocking(False)
            self._selector.register(source, selectors.EVENT_READ)
        self._listener.listen(MOST_CONNECTIONS)
        report_at = 0.0
        try:
            while not stop.is_set():
                now = time.monotonic()
                if now >= report_at or self._for_the_back:  # first, so that /metrics has every answer before it
                    report_at = now + REPORT_SECONDS
                    self._report()
                    self._close_idle(now)
                self._hand_over()
                for key, _ in self._selector.select(0.005 if self._for_the_back else REPORT_SECONDS):
                    self._attend(key.fileobj)  # type: ignore[arg-type]
        finally:
            self._selector.close()
            for connection in (*self._switches, *self._strangers, *dict(self._for_the_back)):
                connection.close()

    def _attend(self, source: socket.socket) -> None:
        if source is not self._listener and source is not self._back:
            return self._read(source)
        with suppress(OSError):  # there are no more, or one was reset while it waited
            for _ in range(AT_ONCE):
                if source is self._listener:
                    self._hold(source.accept()[0])
                else:
                    for descriptor in socket.recv_fds(source, 1, 1)[1]:
                        self._hold(socket.socket(fileno=descriptor))

    def _hold(self, connection: socket.socket) -> None:
        if len(self._switches) + len(self._strangers) + len(self._for_the_back) >= self._room:
            if len(self._for_the_back) > self._room // 2:
                self._for_the_back.popleft()[0].close()
            else:
                self._release(next(iter(self._strangers or self._switches))).close()
        connection.setblocking(False)
        self._selector.register(connection, selectors.EVENT_READ)
        self._strangers[connection] = _Held(time.monotonic())
        self._read(connection)

    def _read(self, connection: socket.socket) -> None:
        if (held := self._switches.get(connection) or self._strangers.get(connection)) is None:
            return  # it was closed earlier in this turn
        try:
            received = connection.recv(MOST_HEAD_BYTES - len(held.unread))
            held.unread += received
            is_over = not received or self._answer(connection, held)
        except BlockingIOError:
            return
        except OSError:
            is_over = True
        if is_over:
            self._release(connection).close()

    def _answer(self, connection: socket.socket, held: _Held) -> bool:
        """Deal with each request whose head has come. Returns whether to close the connection."""
        while b"\r\n\r\n" in held.unread:
            head, _, rest = held.unread.partition(b"\r\n\r\n")
            answer = None
            with suppress(Exception):  # the back then meets the same fault, and logs it. No other connection suffers
                answer = self._answerer.respond(head) if self._answerer else None
            if answer is None:
                self._for_the_back.append((self._release(connection), held.unread))
                return False
            held.unread = rest
            held.since = time.monotonic()
            self._strangers.pop(connection, None)
            self._switches[connection] = held
            self._switches.move_to_end(connection)
            try:
                connection.sendall(answer.response)
            except BlockingIOError:  # it asks, and reads no answers
                return True
            if answer.closes:
                return True
        if len(held.unread) < MOST_HEAD_BYTES:
            return False
        connection.send(_TOO_LARGE)
        return True

    def _release(self, connection: socket.socket) -> socket.socket:
        self._selector.unregister(connection)
        self._switches.pop(connection, None)
        self._strangers.pop(connection, None)
        return connection

    def _hand_over(self) -> None:
        with suppress(OSError):  # the back has yet to take those before
            for _ in range(min(len(self._for_the_back), AT_ONCE)):
                connection, unread = self._for_the_back[0]
                socket.send_fds(self._back, [unread], [connection.fileno()])
                self._for_the_back.popleft()[0].close()

    def _report(self) -> None:
        if self._answerer:
            with suppress(OSError):
                self._answerer.report(self._back.send)

    def _close_idle(self, now: float) -> None:
        for held in (self._switches, self._strangers):
            while held and next(iter(held.values())).since < now - IDLE_SECONDS:
                self._release(next(iter(held))).close()
