"""What the page's routes share: the cases, the guards on each request, and rendering. The API uses it too."""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Awaitable, Callable
from datetime import date, datetime
from typing import Annotated, Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import jinja2
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from markupsafe import Markup
from starlette.datastructures import QueryParams

from dialwatch.cases import wording
from dialwatch.cases.case import Case
from dialwatch.cases.casework import Casework
from dialwatch.cases.health import lasting
from dialwatch.cases.links import case_id
from dialwatch.cases.periods import period_of
from dialwatch.cases.policies import Policies
from dialwatch.cases.scope import incoming_offers, narrow_offers, narrow_targets_of, targets_of, to_block
from dialwatch.errors import UserError
from dialwatch.records.outputs import plain
from dialwatch.records.times import now_ms, parse_time, zone
from dialwatch.serve.bodies import read_body
from dialwatch.serve.page.access import Access, Refused, User, check_form_token, form_token
from dialwatch.settings import Settings
from dialwatch.settings.page import Role
from dialwatch.storage.blocks import Block, Target
from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import counted
from dialwatch_core.breakdown import SHORT_MS, share
from dialwatch_core.calls import DAY, SECOND
from dialwatch_core.model.roles import spelled_share

MOST_FORM_BYTES = 256 << 10
FORM_SECONDS = 10
ONCE_CHARS = 16

# Nothing is loaded from elsewhere, no inline script or style runs, and no other site may frame a page.
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class LocalTime:
    """In the operator's zone."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone

    def local(self, at_ms: int) -> datetime:
        return datetime.fromtimestamp(at_ms / SECOND, self.zone)

    def day(self, at_ms: int) -> str:
        """With the year, unless it is within half of one from now."""
        local = self.local(at_ms)
        return f"{local.day} {local:%b}" + (f" {local.year}" if abs(at_ms - now_ms()) > 180 * DAY else "")

    def minute(self, at_ms: int) -> str:
        return f"{self.day(at_ms)} {self.local(at_ms):%H:%M}"

    def second(self, at_ms: int) -> str:
        return f"{self.day(at_ms)} {self.local(at_ms):%H:%M:%S}"


def money(amount: float) -> str:
    return f"{amount:,.2f}"


def whole(number: float) -> str:
    return f"{number:,.0f}"


def talk(seconds: float) -> str:
    """Such as 4:07 or 1:02:30."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def weekday(iso: str) -> str:
    day = date.fromisoformat(iso)
    return f"{day:%a} {day.day} {day:%b}"


class Site:
    def __init__(self, settings: Settings, casework: Casework, access: Access, policies: Policies) -> None:
        self.settings = settings
        self.casework = casework
        self.table = casework.table
        self.detector = casework.detector
        self.access = access
        self.policies = policies
        self.clock = LocalTime(zone(settings.timezone or "UTC"))
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            finalize=_as_text,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters |= {
            "money": money,
            "whole": whole,
            "talk": talk,
            "weekday": weekday,
            "counted": counted,
            "percent": wording.percent,
            "share": spelled_share,
            "lasting": lasting,
            "minute": self.clock.minute,
            "second": self.clock.second,
            "parsed": lambda text: parse_time(text, "UTC"),
        }
        self._templates.globals |= {
            "causes": wording.CAUSES,
            "decisions": wording.DECISIONS,
            "deed": wording.deed,
            "news": wording.news,
            "cause_of": wording.cause_of,
            "url": url,
            "url_of": self.url_of,
            "summary_of": self.summary_of,
            "blocks_on": self.blocks_on,
            "is_all_blocked": self.is_all_blocked,
            "to_block": lambda case: targets_of(case, "block"),
            "incoming_offers": incoming_offers,
            "incoming": wording.incoming,
            "narrow_choices": self.narrow_choices,
            "named": wording.named,
            "narrowing": wording.narrowing,
            "which_calls": wording.which_calls,
            "allowance_of": self.allowance_of,
            "share_of": share,
            "short_seconds": SHORT_MS // SECOND,
            "zone": self.clock.zone.key,
            "is_live": self.detector.is_live,
        }

    def render(self, request: Request, template: str, user: User | None, status: int = 200, **values: Any) -> Response:
        """With no user, the page must show nothing of any subscriber."""
        shared = {"user": user, "health": self.detector.health(), "token": form_token(request), "now": now_ms()}
        shared |= {"once": secrets.token_hex(ONCE_CHARS // 2), "path": request.url.path}
        page = self._templates.get_template(template).render(shared | values)
        return HTMLResponse(page, status, HEADERS)

    def case(self, name: str, line: str = "") -> Case:
        """A line that has had no incident is not in the table, so its address carries its number."""
        if found := self.table.get(name):
            return found
        if line and case_id("line", line) == name:
            return self.table.find("line", line)
        raise Refused(404, "There is no such case. It may have been erased.")

    def url_of(self, case: Case, part: str = "", **query: Any) -> str:
        return url(f"/cases/{case.id}{part}", line=None if self.table.get(case.id) else case.name, **query)

    def summary_of(self, case: Case) -> str:
        return wording.summary_of(case, self.detector.health().now_ms, self.clock.zone)

    def period(self, first: str, last: str, by_the_hour: bool = False) -> range:
        try:
            return period_of(first, last, self.clock.zone, by_the_hour)
        except UserError as error:
            raise Refused(400, f"That is no period: {error}.") from None

    def blocks_on(self, case: Case) -> list[Block]:
        """Those in force on any of it, with those of its lines' accounts, but for other cases' narrow ones."""
        table = self.detector.blocks()
        if table is None or case.kind == "model":
            return []
        subjects = targets_of(case, "unblock")
        blocks = [block for subject in subjects for block in table.of(*subject)]
        blocks += [block for kind, line in subjects if kind == "line" for block in table.of("member", line)]
        blocks += [block for name in case.accounts if case.kind == "line" for block in table.of("account", name)]
        blocks = [block for block in blocks if not block.scope.is_narrow]
        blocks += [block for target in narrow_targets_of(case) for block in table.on(target, now_ms())]
        return list({block.id: block for block in blocks if table.is_live(block, now_ms())}.values())

    def listed_ms(self, case: Case) -> int:
        """When its newest block or allowance was made."""
        allowed = (entry.at_ms for entry in self.casework.allowances(case).values())
        return max([0, *allowed, *(block.made_ms for block in self.blocks_on(case))])

    def is_all_blocked(self, case: Case) -> bool:
        """Whether to block it would add nothing."""
        blocked = {block.scope for block in self.blocks_on(case) if not block.report_only}
        return bool(blocked) and blocked.issuperset(to_block(case))

    def narrow_choices(self, case: Case) -> dict[str, Target]:
        """Its narrow offers that are not yet blocked, by the keys that stand for them in forms."""
        blocked = {block.scope for block in self.blocks_on(case) if not block.report_only}
        return {key_of_target(one): one for one in narrow_offers(case) if one not in blocked}

    def allowance_of(self, case: Case) -> Action | None:
        """What has it on the allow-list now."""
        entry = self.table.allowance(case.kind, case.name) if case.kind != "range" else None
        return entry if entry and entry.until_ms > now_ms() else None


def action_id(user: User, form: QueryParams, *content: object) -> str:
    """The same whenever that form is sent again. It begins with the form's `once`, by which the script knows it."""
    once = form.get("once", "")
    if not (len(once) == ONCE_CHARS and once.isascii() and once.isalnum()):
        return ""
    return once + hashlib.blake2b(repr((user.name, content)).encode(), digest_size=8).hexdigest()


def key_of_target(target: Target) -> str:
    return case_id("target", "\n".join(target))


def _as_text(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def url(path: str, **query: Any) -> str:
    """Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{path}?{given}" if given else path


def redirect(to: str) -> Response:
    return RedirectResponse(to, 303, HEADERS)


def download(content: bytes, name: str, media_type: str) -> Response:
    return Response(content, 200, HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}, media_type)


def download_csv(text: str, name: str) -> Response:
    """The mark at the start tells a spreadsheet that it is UTF-8."""
    return download(text.encode("utf-8-sig"), name, "text/csv; charset=utf-8")


def number_in(text: str, what: str, least: float = 0, most: float = 1e15) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise Refused(400, f"{what} must be a number from {least:,g} to {most:,.0f}.")
    return number


def page_in(text: str, count: int, size: int) -> tuple[int, int]:
    """Which page to show, and how many there are. One past the end is the last, since a list may have shrunk."""
    pages = -(-count // size)
    return min(int(number_in(text or "1", "The page", 1, 1e9)), max(pages, 1)), pages


# What a route may ask for, by annotating a parameter.


async def _site(request: Request) -> Site:
    return request.app.state.site


def _needing(role: Role) -> Callable[[Request], Awaitable[User]]:
    async def user_with_the_role(request: Request) -> User:
        site = request.app.state.site
        return site.access.user_of(request, site.table).having(role)

    return user_with_the_role


async def _posted(request: Request) -> QueryParams:
    return QueryParams(await read_body(request, MOST_FORM_BYTES, FORM_SECONDS, Refused))


async def _form(request: Request) -> QueryParams:
    form = await _posted(request)
    check_form_token(request, form.get("token", ""))
    return form


TheSite = Annotated[Site, Depends(_site)]
Viewer = Annotated[User, Depends(_needing("viewer"))]
Analyst = Annotated[User, Depends(_needing("analyst"))]
Admin = Annotated[User, Depends(_needing("admin"))]
Posted = Annotated[QueryParams, Depends(_posted)]
Form = Annotated[QueryParams, Depends(_form)]  # a posted form, whose token has been checked
