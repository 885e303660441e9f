"""Signing in and out."""

import re

from fastapi import APIRouter, Request, Response

from dialwatch.serve.page.access import Refused
from dialwatch.serve.page.site import Form, Site, TheSite, redirect

_ON_THIS_SITE = re.compile(r"/(?![/\\])[!-~]*")

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, site: TheSite, to: str = "", link: str = "") -> Response:
    if link:
        site.access.sign_in_by_link(request, link)
        return redirect("/")
    return _page(request, site, to)


@router.post("/sign-in")
def sign_in(request: Request, site: TheSite, form: Form) -> Response:
    to = form.get("to", "")
    response = redirect(to if _ON_THIS_SITE.fullmatch(to) else "/")
    try:
        site.access.sign_in(request, response, form.get("name", ""), form.get("password", ""))
    except Refused as refusal:
        return _page(request, site, to, refusal)
    return response


@router.post("/sign-out")
def sign_out(request: Request, site: TheSite, form: Form) -> Response:
    site.access.sign_out(request, site.table)
    return redirect("/sign-in")


def _page(request: Request, site: Site, to: str, refusal: Refused | None = None) -> Response:
    status = refusal.status if refusal else 200
    return site.render(request, "sign_in.html", None, status, to=to, refusal=refusal, access=site.access)
