"""The queue of cases."""

from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from dialwatch.cases import export
from dialwatch.cases.accounts import Accounts
from dialwatch.cases.links import case_id
from dialwatch.cases.queue import DECIDED_VIEWS, VIEWS, Filter, queue_of, searched_for
from dialwatch.errors import UserError
from dialwatch.records.times import now_ms
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.site import Site, TheSite, Viewer, download_csv, number_in, page_in, redirect, url
from dialwatch_core.directory import Found, Search
from dialwatch_core.numbers.spelling import normalise_peer, normalise_subscriber

PAGE_CASES = 50
MOST_PAGES = 200
MOST_SKIPPED = 40  # cases that "next" remembers having passed over
MOST_SEARCH_CHARS = 200
LEAST_CALLER_ID_DIGITS = 6  # a search by caller id looks through every call

_FILTERS = ("view", "q", "kind", "cause", "decision", "who", "least")

router = APIRouter()


class Lines(NamedTuple):
    """Those that a search has found, with or without a case."""

    found: Found
    accounts: Accounts
    troubles: list[str]


@router.get("/")
def queue_page(request: Request, site: TheSite, user: Viewer, page: str = "", live: str = "") -> Response:
    """With `live`, the page is only bringing its cases up to date."""
    asked = _asked(request)
    chosen = _filter(site, user, asked)
    queue = queue_of(site.table.all(), chosen, now_ms())
    number, pages = page_in(page, min(len(queue.cases), MOST_PAGES * PAGE_CASES), PAGE_CASES)
    return site.render(
        request,
        "queue.html",
        user,
        asked=asked,
        view=chosen.view,
        counts=queue.counts,
        cases=queue.first(number * PAGE_CASES)[(number - 1) * PAGE_CASES :],
        page=number,
        pages=pages,
        lines=_lines_like(site, chosen.words) if chosen.words and not live else None,
    )


@router.get("/cases.csv")
def queue_csv(request: Request, site: TheSite, user: Viewer) -> Response:
    at_ms = now_ms()
    cases = queue_of(site.table.all(), _filter(site, user, _asked(request)), at_ms).first()
    records = (export.case_record(case, at_ms, site.clock.zone) for case in cases)
    return download_csv(export.as_csv(export.CASE_COLUMNS, records), "cases.csv")


@router.get("/next")
def next_case(site: TheSite, user: Viewer, view: str = "open", skip: str = "") -> Response:
    """The first in the queue that nobody else has taken, and that this run through it has not passed over."""
    view = view if view in ("held", "audit", "snoozed") else "open"
    skipped = skip.split(",")[-MOST_SKIPPED:]
    free = [case for case in site.table.all() if case.owner in ("", user.name)]
    queue = queue_of(free, Filter(view), now_ms())
    still_waiting = [case.id for case in queue.cases if case.id in skipped]
    for case in queue.first(MOST_SKIPPED + 1):
        if case.id not in skipped:
            return redirect(site.url_of(case, view=view, skip=",".join(still_waiting)))
    return redirect(url("/", view=view))


@router.get("/line")
def look_up(site: TheSite, user: Viewer, number: str = "") -> Response:
    """Any line, with or without a case."""
    if not 0 < len(number.strip()) <= site.settings.limits.max_subscriber_chars:
        raise Refused(400, "Give a line's number.")
    line = normalise_subscriber(site.settings.dialect.plan, number.strip())
    case = site.table.find("line", line)
    return redirect(site.url_of(case, show=case_id("line", line) if case.kind != "line" else None))


@router.get("/health")
def health(request: Request, site: TheSite, user: Viewer) -> Response:
    """A page with nothing but what every page has, for those that do not update themselves."""
    return site.render(request, "base.html", user)


def _asked(request: Request) -> dict[str, Any]:
    asked = {name: request.query_params.get(name, "").strip()[:MOST_SEARCH_CHARS] for name in _FILTERS}
    if asked["view"] not in VIEWS:
        asked["view"] = "all" if asked["q"] else "open"
    if asked["view"] not in DECIDED_VIEWS:
        asked["decision"] = ""
    return asked


def _lines_like(site: Site, words: tuple[str, ...]) -> Lines:
    found, accounts, troubles = Found(), Accounts(), []
    numbers = [word for word in words if word.removeprefix("+").isdigit() and len(word) >= LEAST_CALLER_ID_DIGITS]
    numbers += [normalise_peer(site.settings.dialect.plan_of_callers, number) for number in numbers]
    try:
        accounts = site.detector.accounts()
    except UserError as error:
        troubles.append(f"Accounts were not searched: {error}.")
    try:
        found = site.detector.lines(Search(list(words), accounts.lines_like(words), numbers))
    except UserError as error:
        troubles = [f"Lines cannot be searched, since {error}."]
    return Lines(found, accounts, troubles)


def _filter(site: Site, user: User, asked: dict[str, Any]) -> Filter:
    return Filter(
        view=asked["view"],
        kind=asked["kind"],
        cause=asked["cause"],
        decision=asked["decision"],
        owner={"me": user.name, "nobody": ""}.get(asked["who"]),
        least=number_in(asked["least"] or "0", "The least amount"),
        words=searched_for(asked["q"], site.settings.region),
    )
