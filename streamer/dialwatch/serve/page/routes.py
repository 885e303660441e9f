"""Adding the page to an application, and its routes for signing in and out."""

import re
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.middleware.sessions import SessionMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dialwatch.errors import UserError
from dialwatch.serve.page import actions, case, lists, model, overview, queue
from dialwatch.serve.page.access import SESSION_SECONDS, NotSignedIn, Refused, User, check_form_token
from dialwatch.serve.page.site import Posted, Site, TheSite, redirect, url


class _SecureCookies:
    """Where a proxy says that a request came through TLS, the answer's cookies are never to be sent without."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def secured(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [
                    (name, value + b"; secure" if name == b"set-cookie" else value)
                    for name, value in message["headers"]
                ]
            await send(message)

        scheme = dict(scope.get("headers", ())).get(b"x-forwarded-proto", b"")
        await self._app(scope, receive, secured if scheme.lower().startswith(b"https") else send)


def add_page(app: FastAPI, site: Site) -> None:
    """Its routes are for people and may change, so the OpenAPI description leaves them out."""
    app.state.site = site
    app.add_middleware(
        SessionMiddleware,
        secret_key=site.access.secret,
        session_cookie=site.access.cookie_name,
        max_age=SESSION_SECONDS,
        https_only=site.access.settings.https,
    )
    app.add_middleware(_SecureCookies)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.include_router(router, include_in_schema=False)
    for part in (queue, case, actions, overview, lists, model):
        app.include_router(part.router, include_in_schema=False)

    @app.exception_handler(NotSignedIn)
    async def not_signed_in(request: Request, error: NotSignedIn) -> Response:
        here = f"{request.url.path}?{request.url.query}".rstrip("?")
        return redirect(url("/sign-in", to=here if here != "/" else None))

    @app.exception_handler(Refused)
    async def refused(request: Request, refusal: Refused) -> Response:
        return site.render(
            request, "refused.html", _user_if_any(request, site), refusal.status, sentence=refusal.sentence
        )

    @app.exception_handler(UserError)
    async def failed(request: Request, error: UserError) -> Response:
        return await refused(request, Refused(503, f"That did not work: {error}."))


_ON_THIS_SITE = re.compile(r"/(?![/\\])[!-~]*")

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, site: TheSite, to: str = "", link: str = "") -> Response:
    if link:
        site.access.sign_in_by_link(request, link)
        return redirect("/")
    return _page(request, site, to)


@router.post("/sign-in")
def sign_in(request: Request, site: TheSite, form: Posted) -> Response:
    """A sign-in in another tab puts this one's form out of date, and so does a night."""
    to = form.get("to", "")
    response = redirect(to if _ON_THIS_SITE.fullmatch(to) else "/")
    try:
        check_form_token(request, form.get("token", ""))
    except Refused:
        user = _user_if_any(request, site)
        if user and user.name == form.get("name", "").strip().lower():
            return response
        return _page(request, site, to, Refused(409, "That form was out of date. Please sign in once more."))
    try:
        site.access.sign_in(request, response, form.get("name", ""), form.get("password", ""))
    except Refused as refusal:
        return _page(request, site, to, refusal)
    return response


@router.post("/sign-out")
def sign_out(request: Request, site: TheSite, form: Posted) -> Response:
    if _user_if_any(request, site):
        check_form_token(request, form.get("token", ""))
        site.access.sign_out(request, site.table)
    return redirect("/sign-in")


def _user_if_any(request: Request, site: Site) -> User | None:
    with suppress(NotSignedIn, Refused):
        return site.access.user_of(request, site.table)
    return None


def _page(request: Request, site: Site, to: str, refusal: Refused | None = None) -> Response:
    status = refusal.status if refusal else 200
    return site.render(request, "sign_in.html", None, status, to=to, refusal=refusal, access=site.access)
