"""What stands before every route of the API: the token, its role, a bounded body, and errors as JSON."""

import hashlib
import hmac
import json
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from dialwatch.errors import UserError
from dialwatch.kafka.policies import PolicyConflict
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.outputs import plain
from dialwatch.records.policies import tables_of
from dialwatch.serve.api.schemas import Refusal
from dialwatch.serve.bodies import read_body
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.questions import NeedsConfirming
from dialwatch.settings.page import PageSettings, Role

MOST_BODY_BYTES = 1 << 20
MOST_POLICY_BYTES = 32 << 20
BODY_SECONDS = 30
MOST_COMPLAINTS = 5

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


class NeedsVersion(Refused):
    def __init__(self, sentence: str) -> None:
        super().__init__(409, sentence)


def answer(body: object, status: int = 200) -> Response:
    """Routes declare their schemas for the description alone, since checking a thousand records would take longer."""
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **_HEADERS.get(status, {})}
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def holder_of(settings: PageSettings, authorization: str) -> User:
    """Digests of every token are compared, so the time tells neither a token's length nor whose came close."""
    if not settings.tokens:
        raise Refused(401, "The API is closed, since the settings have no table such as [serve.tokens.NAME].")
    scheme, _, given = authorization.strip().partition(" ")
    digest = _digest(given.strip())
    holders = [
        User(name, one.role)
        for name, one in settings.tokens.items()
        if hmac.compare_digest(digest, _digest(one.token.get_secret_value()))
    ]
    if scheme.lower() != "bearer" or not holders:
        raise Refused(401, "Send a token from [serve.tokens], in the header Authorization: Bearer TOKEN.")
    return holders[0]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class _Guarded(APIRoute):
    """FastAPI reads a body before it runs any dependency, so the token is checked out here."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                user = holder_of(request.app.state.site.settings.serve, request.headers.get("authorization", ""))
                request.state.user = user
                is_a_policy = request.method in ("PUT", "PATCH")
                if is_a_policy:
                    user.having("admin")
                _check_query(request, self.path_format)
                most_bytes = MOST_POLICY_BYTES if is_a_policy else MOST_BODY_BYTES
                return await handle(await _with_its_body(request, most_bytes))
            except RequestValidationError as error:
                return _refusal(400, "; ".join(map(_complaint, error.errors()[:MOST_COMPLAINTS])))
            except HTTPException:  # FastAPI's own, for bytes that are no text
                return _refusal(400, "The body is not JSON in UTF-8")
            except UnicodeEncodeError:
                return _refusal(400, "Some text in the body has half of a surrogate pair")
            except NeedsConfirming as question:
                return _refusal(409, f'{question.sentence} To go ahead, add "confirm": true.', "confirm")
            except Refused as refusal:
                return _refusal(refusal.status, refusal.sentence, "version" * isinstance(refusal, NeedsVersion))
            except PolicyConflict as conflict:
                return _refusal(409, f"Nothing was changed, because {conflict}.")
            except NoAnswer as silence:
                return _refusal(503, f"That cannot be answered now, since {silence}.")
            except UserError as error:
                return _refusal(400, str(error))

        return guarded


def _check_query(request: Request, path: str) -> None:
    """FastAPI would pass over an unknown one, though it may be meant as a guard, and all but the last of a name."""
    if not request.query_params:
        return
    operation = request.app.openapi()["paths"][path][request.method.lower()]
    parameters = {one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"}
    given = set()
    for name, _ in request.query_params.multi_items():
        if name not in parameters:
            raise Refused(400, f"There is no parameter {name[:100]}")
        if name in given:
            raise Refused(400, f"The parameter {name} may be given only once")
        given.add(name)


async def _with_its_body(request: Request, most_bytes: int) -> Request:
    """It is JSON whatever its type says, since `curl -d` calls it a form. Only a whole policy may be TOML instead."""
    body = await read_body(request, most_bytes, BODY_SECONDS, Refused)
    if request.method == "PUT" and not body.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
        body = await run_in_threadpool(_toml_as_json, body)

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
    return Request({**request.scope, "headers": [*headers, (b"content-type", b"application/json")]}, receive)


def _toml_as_json(body: bytes) -> bytes:
    """msgspec would make null of inf, and so no limit of a faulty one."""
    try:
        return json.dumps(tables_of(body.decode("utf-8-sig")), default=str).encode()
    except UnicodeError:
        raise Refused(400, "The body is not text in UTF-8.") from None


def _complaint(problem: dict[str, Any]) -> str:
    _, *path = problem["loc"]
    if problem["type"] == "json_invalid":
        return f"The body is not JSON: {problem['ctx']['error']}"
    name = ".".join(map(str, path))[:100]
    if problem["type"] == "extra_forbidden":
        return f"There is no field {name}"
    return f"{name}: {problem['msg'].removeprefix('Value error, ')}" if name else "The body must be a JSON object"


def _refusal(status: int, sentence: str, needs: str = "") -> Response:
    return answer({"error": plain(sentence.encode(errors="replace").decode()), "needs": needs or None}, status)


def api_router(tag: str) -> APIRouter:
    """A route's function gives it its operation id."""
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=_Guarded,
        dependencies=[Depends(HTTPBearer(scheme_name="api_token", auto_error=False))],
        responses={
            "4XX": {"model": Refusal, "description": "Nothing was changed."},
            "5XX": {"model": Refusal, "description": "After a 503, send it again."},
        },
    )


def _needing(role: Role) -> Callable[[Request], Awaitable[User]]:
    async def holder_with_the_role(request: Request) -> User:
        return request.state.user.having(role)

    return holder_with_the_role


Viewer = Annotated[User, Depends(_needing("viewer"))]
Analyst = Annotated[User, Depends(_needing("analyst"))]
Admin = Annotated[User, Depends(_needing("admin"))]
