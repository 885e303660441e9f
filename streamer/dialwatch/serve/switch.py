"""The routes that a switch calls. Its token opens these two, and nothing else."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from dialwatch.blocks.gate import Question
from dialwatch.kafka.writer import Record
from dialwatch.records.faults import Fault, Reject
from dialwatch.serve import questions
from dialwatch.serve.bodies import read_body
from dialwatch.serve.calls import MOST_BODY_BYTES, MOST_CALLS, Checker, Courier, Undelivered, split
from dialwatch.serve.context import Context

BODY_SECONDS = 10
MOST_REJECTS_SHOWN = 20
MOST_POSTS = 500  # at once, which leaves room for the page and the probes
MOST_POSTED_BYTES = 64 << 20

_STATUS = {"invalid": 400, "token": 401, "timeout": 408, "too_large": 413, "busy": 503, "kafka": 503}
_HEADERS = {"token": {"WWW-Authenticate": "Bearer"}, "busy": {"Retry-After": "1"}}


class Failure(Exception):
    """A request that gets an error. `reason` is a key of _STATUS."""

    def __init__(self, reason: str, sentence: str, rejects: Sequence[Reject] = ()) -> None:
        self.reason = reason
        self.sentence = sentence
        self.rejects = rejects

    def response(self) -> JSONResponse:
        body: dict[str, Any] = {"error": self.sentence}
        if self.rejects:
            body["rejects"] = [reject._asdict() for reject in self.rejects[:MOST_REJECTS_SHOWN]]
        return JSONResponse(body, _STATUS[self.reason], _HEADERS.get(self.reason))


class GateAnswer(BaseModel):
    allow: bool
    reason: str | None = Field(None, description="Why the call is refused. It holds no number and nobody's words.")


class Accepted(BaseModel):
    accepted: int


class BadCall(BaseModel):
    index: int = Field(description="The call's place in the post, from 0.")
    reason: str
    detail: str


class Error(BaseModel):
    error: str
    rejects: list[BadCall] | None = Field(None, description=f"The first {MOST_REJECTS_SHOWN} calls that are not valid.")


_CALL = {
    "type": "object",
    "required": ["subscriber", "start"],
    "properties": {
        "subscriber": {"type": "string"},
        "start": {"type": ["string", "number"], "description": "ISO 8601, or a time since the epoch."},
        "duration": {"type": ["number", "string"], "description": "Seconds. Required unless the call is in progress."},
        "peer": {"type": "string"},
        "direction": {"enum": ["out", "in"]},
        "id": {"type": "string", "description": "Needed by `start` and `answer`, and to tell a repeat."},
        "account": {"type": "string"},
        "cost": {"type": "number"},
        "event": {"enum": ["start", "answer", "end"], "default": "end"},
    },
}
_BODY = {"oneOf": [_CALL, {"type": "array", "items": _CALL, "maxItems": MOST_CALLS}]}


def switch_routes(context: Context, courier: Courier) -> APIRouter:
    metrics = context.metrics
    checker = Checker(context.cluster)
    checking = ThreadPoolExecutor(1, "checking")
    posts = _Posts()

    async def require_token(request: Request) -> None:
        if context.settings.serve.switch_token is None:
            raise Failure("token", "no switch may call, since serve.switch_token is not set")
        if not questions.has_token(context.settings, request.headers.get("authorization", "")):
            raise Failure("token", "send the switch's token, in the header Authorization: Bearer TOKEN")

    guards = [Depends(HTTPBearer(scheme_name="switch_token", auto_error=False)), Depends(require_token)]
    router = APIRouter(prefix="/v1", dependencies=guards, responses={"4XX": {"model": Error}})

    @router.get("/gate", response_model=GateAnswer)
    async def gate(
        subscriber: Annotated[list[str], Query(description="Your own line. Repeat it for each of its names.")],
        peer: Annotated[str, Query(description="The number that it dials, or the caller of an incoming call.")],
        account: Annotated[str, Query(description="The line's account.")] = "",
        caller_id: Annotated[str, Query(description="The number that the call shows.")] = "",
        direction: Literal["out", "in"] = "out",
        id: Annotated[str, Query(description="The call's, so that it counts once towards calls a minute.")] = "",
        in_progress: Annotated[bool, Query(description="It was let through before, and may now be cut.")] = False,
    ) -> JSONResponse:
        """Whether a call may be put through. Refuse it only on a 200 with `"allow": false`."""
        call = Question(subscriber[0], peer, account, subscriber[1:], caller_id, direction == "in", id, in_progress)
        body, timing = questions.ask(context.gate, call)
        metrics.count_answer(timing)
        return JSONResponse(body, headers={"Cache-Control": "no-store"})

    @router.post(
        "/calls",
        status_code=202,
        responses={503: {"model": Error}},
        openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}}},
    )
    async def calls(request: Request) -> Accepted:
        """One call, or an array of them. The answer is 202 once Kafka has them all. If any is bad, none is sent."""
        with posts.admitting(int(request.headers.get("content-length", MOST_BODY_BYTES))):
            loop = asyncio.get_running_loop()
            outgoing = await loop.run_in_executor(checking, _checked, checker, await _body(request))
            try:
                with metrics.post_seconds.time():
                    await courier.deliver(outgoing)
            except Undelivered as error:
                raise Failure("kafka", f"{error}. Post the calls again") from None
        metrics.posted_calls.inc(len(outgoing))
        return Accepted(accepted=len(outgoing))

    return router


class _Posts:
    """Those that are being read, checked or delivered."""

    def __init__(self) -> None:
        self._count = 0
        self._bytes = 0

    @contextmanager
    def admitting(self, size: int) -> Iterator[None]:
        if size <= MOST_BODY_BYTES and (self._count >= MOST_POSTS or self._bytes + size > MOST_POSTED_BYTES):
            raise Failure("busy", "too many posts are waiting, so nothing was sent. Post the calls again")
        self._count += 1
        self._bytes += size
        try:
            yield
        finally:
            self._count -= 1
            self._bytes -= size


def _checked(checker: Checker, body: bytes) -> list[Record]:
    try:
        records = split(body)
    except Fault as fault:
        raise Failure("too_large" if fault.reason == "too_large" else "invalid", fault.detail) from None
    outgoing, rejects = checker.check(records)
    if rejects:
        which = "the call" if len(records) == 1 else f"call {rejects[0].index}"
        raise Failure("invalid", f"nothing was sent, since {which} is not valid: {rejects[0].detail}", rejects)
    return outgoing


async def _body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Failure("invalid", "the body must not be compressed")
    reasons = {413: "too_large", 408: "timeout"}
    return await read_body(request, MOST_BODY_BYTES, BODY_SECONDS, lambda status, why: Failure(reasons[status], why))
