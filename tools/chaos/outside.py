"""The world around `serve`, all on loopback: a switch, an analyst and a webhook receiver."""

import base64
import hmac
import json
import random
import re
import secrets
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from dialwatch.cases.links import case_id
from tools.chaos.fleet import Fleet, port_of

ANALYST = "analyst"
POSTED_AT_ONCE = 200
REFUSED_SHARE = 0.05  # of the webhooks, which must then be sent again


def session_with(header: str, value: str) -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    session.headers[header] = value
    return session


def addresses(servers: Fleet) -> list[str]:
    return [f"http://127.0.0.1:{port}" for process in servers.processes if (port := port_of(process))]


class Switch:
    """It posts its calls in order to any `serve`, again and again until one answers 202."""

    def __init__(self, servers: Fleet, token: str, seed: int) -> None:
        self.waiting: deque[bytes] = deque()
        self.acknowledged: list[bytes] = []
        self._servers = servers
        self._header = ("Authorization", f"Bearer {token}")
        self._rng = random.Random(seed)
        self._stop = threading.Event()
        threading.Thread(target=self._post_all, daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def refused(self, address: str, lines: Iterable[str]) -> list[str]:
        with session_with(*self._header) as session:

            def is_allowed(line: str) -> bool:
                query = {"subscriber": line, "peer": "+252612345678"}
                return session.get(f"{address}/v1/gate", params=query, timeout=30).json()["allow"]

            return [line for line in lines if not is_allowed(line)]

    def _post_all(self) -> None:
        with session_with(*self._header) as session:
            while not self._stop.wait(0.25):
                calls = [self.waiting[i] for i in range(min(len(self.waiting), POSTED_AT_ONCE))]
                if calls and (listening := addresses(self._servers)):
                    with suppress(requests.RequestException):
                        url = f"{self._rng.choice(listening)}/v1/calls"
                        if session.post(url, b"[%s]" % b",".join(calls), timeout=3).status_code == 202:
                            self.acknowledged += calls
                            for _ in calls:
                                self.waiting.popleft()


class Analyst:
    """Works on the page of any `serve`: first a verdict on each line that gets a case, and then notes.

    `judged` and `notes` hold what the page has acknowledged.
    """

    def __init__(self, servers: Fleet, lines: list[str], seed: int) -> None:
        """The lines are in the order in which they will be raided."""
        self.judged: list[str] = []
        self.notes: list[str] = []
        self._unjudged = deque(lines)
        self._servers = servers
        self._rng = random.Random(seed)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _work(self) -> None:
        with session_with("X-Forwarded-User", ANALYST) as session:
            while not self._stop.wait(0.5):
                if listening := addresses(self._servers):
                    with suppress(requests.RequestException):
                        self._take_a_turn(session, self._rng.choice(listening))

    def _take_a_turn(self, session: requests.Session, address: str) -> None:
        if self._unjudged and self._decide(session, address, self._unjudged[0], verb="fraud"):
            self.judged.append(self._unjudged.popleft())
        elif self.judged:
            text = uuid.uuid4().hex
            if self._decide(session, address, self._rng.choice(self.judged), verb="note", text=text):
                self.notes.append(text)

    def _decide(self, session: requests.Session, address: str, line: str, **decision: str) -> bool:
        url = f"{address}/cases/{case_id('line', line)}"
        form = session.get(url, timeout=6).text.partition('<form id="decide"')[2].partition("</form>")[0]
        fields = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', form))
        if not fields.get("seen"):
            return False
        return session.post(url, fields | decision, timeout=6, allow_redirects=False).status_code == 303


class Receiver:
    """`told` counts how often it has accepted each alert's id, in webhooks that were rightly signed."""

    def __init__(self, seed: int) -> None:
        self.told: Counter[str] = Counter()
        self._key = secrets.token_bytes(32)
        self._rng = random.Random(seed)
        self._lock = threading.Lock()
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with suppress(OSError):  # the sender may have been killed
                    self.send_response(take(self, self.rfile.read(int(self.headers["content-length"]))))
                    self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    @property
    def settings(self) -> dict[str, str]:
        secret = f"whsec_{base64.b64encode(self._key).decode()}"
        return {"url": f"http://127.0.0.1:{self._server.server_port}", "secret": secret}

    def alerts_told(self) -> Counter[str]:
        with self._lock:
            return self.told.copy()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _take(self, request: BaseHTTPRequestHandler, body: bytes) -> int:
        headers = request.headers
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        if headers["webhook-signature"] != f"v1,{base64.b64encode(hmac.digest(self._key, signed, 'sha256')).decode()}":
            return 401
        if self._rng.random() < REFUSED_SHARE:
            return 503
        notice = json.loads(body)
        if not notice["type"].startswith("case."):  # which is later news of a case, and names no alert
            with self._lock:
                self.told.update(notice["data"].get("ids") or [notice["data"]["id"]])
        time.sleep(self._rng.random() / 10)  # so that a kill can fall between delivery and its commit
        return 204
