"""A switch's question to the gate, from the bytes of its request to those of the answer, with no framework between."""

from __future__ import annotations

import base64
import re
import secrets
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qs

import msgspec

from dialwatch.blocks.gate import BREACHES, Gate, Question
from dialwatch.records.times import format_time, now_ms
from dialwatch.settings import Settings
from dialwatch.storage.blocks import Block

MOST_NAMES = 8  # of the line that calls
MOST_UNREPORTED = 100_000
REPORTED_AT_ONCE = 1000

_QUESTION = re.compile(rb"GET /v1/gate\?([!-~]*) HTTP/1\.([01])")
# A `+` that was not escaped in a query arrives as a space.
_LOST_PLUS = re.compile(r"(?:^|(?<=[:,#])|(?<=context=)) (?=[1-9])")
_DIRECTIONS = {"out": False, "in": True}
_TRUTHS = {"false": False, "0": False, "true": True, "1": True}
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncache-control: no-store\r\ncontent-length: %d\r\n%s\r\n"


class Timing(NamedTuple):
    outcome: str
    seconds: float


class GateReport(msgspec.Struct, array_like=True):
    has_blocks: bool
    timings: list[Timing]


class GateResponse(NamedTuple):
    response: bytes
    closes: bool


def has_token(settings: Settings, authorization: str) -> bool:
    """As a bearer's, or as the password of any user, for a switch that can put credentials only in a URL."""
    scheme, _, given = authorization.encode(errors="replace").strip().partition(b" ")
    if scheme.lower() == b"basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != b"bearer":
        return False
    token = settings.serve.switch_token
    return token is not None and secrets.compare_digest(given.strip(), token.get_secret_value().encode())


def ask(gate: Gate, call: Question) -> tuple[dict[str, Any], Timing]:
    """The body of the answer."""
    began = time.perf_counter()
    texts = (call.peer, call.account, call.caller_id, call.subscriber, *call.aliases[: MOST_NAMES - 1])
    peer, account, caller_id, subscriber, *aliases = (_LOST_PLUS.sub("+", text) for text in texts)
    decision = gate.decide(Question(subscriber, peer, account, aliases, caller_id, *call[5:]), now_ms())
    body: dict[str, Any] = {"allow": True}
    if decision.outcome == "refused":
        reason = _reason(decision.block) if decision.block else f"the line's profile {BREACHES[decision.breach]}"
        body = {"allow": False, "reason": reason}
    return body, Timing(decision.outcome, time.perf_counter() - began)


def _reason(block: Block) -> str:
    """A switch may put this in a SIP header for the caller to read, so it leaves out the block's own reason."""
    calls = "calls" if block.all_calls else "high-cost calls"
    whose = "to this range" if block.kind == "range" else f"from this {block.kind}"
    whose += " with this caller id" * bool(block.caller_id) + " to this destination" * bool(block.destination)
    if block.callers:
        whose = "from this caller"
    return f"{calls} {whose} are blocked until {format_time(block.until_ms // 1000 * 1000)}"


class Answerer:
    def __init__(self, settings: Settings, gate: Gate) -> None:
        self._settings = settings
        self._gate = gate
        self._timings: deque[Timing] = deque(maxlen=MOST_UNREPORTED)
        self._had_blocks: bool | None = None  # at the last report

    def respond(self, head: bytes) -> GateResponse | None:
        """To a valid question. Any other request is the application's, whose own route gives all the errors."""
        first, _, rest = head.partition(b"\r\n")
        if not (question := _QUESTION.fullmatch(first)):
            return None
        fields = (line.partition(":") for line in rest.decode("latin-1").split("\r\n"))
        headers = {name.lower(): value.strip() for name, _, value in fields}
        has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        if has_body or not has_token(self._settings, headers.get("authorization", "")):
            return None
        query = parse_qs(question[1].decode(), keep_blank_values=True)
        incoming = _DIRECTIONS.get(query.get("direction", ["out"])[-1])
        in_progress = _TRUTHS.get(query.get("in_progress", ["false"])[-1])
        if "subscriber" not in query or "peer" not in query or incoming is None or in_progress is None:
            return None
        subscriber, *aliases = query["subscriber"]
        peer, account, shown, name = (query.get(field, [""])[-1] for field in ("peer", "account", "caller_id", "id"))
        call = Question(subscriber, peer, account, aliases, shown, incoming, name, in_progress)
        answer, timing = ask(self._gate, call)
        self._timings.append(timing)
        body = msgspec.json.encode(answer)
        closes = question[2] == b"0" or "close" in headers.get("connection", "").lower()
        return GateResponse(_HEAD % (len(body), b"connection: close\r\n" * closes) + body, closes)

    def report(self, send: Callable[[bytes], object]) -> None:
        """Send what is new, if anything is. If `send` raises, it is kept."""
        has_blocks = self._gate.table is not None
        while self._timings or has_blocks != self._had_blocks:
            timings = list(islice(self._timings, REPORTED_AT_ONCE))
            send(msgspec.msgpack.encode(GateReport(has_blocks, timings)))
            self._had_blocks = has_blocks
            for _ in timings:
                self._timings.popleft()
