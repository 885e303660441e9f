"""The queue of cases."""

from typing import Any

from fastapi import APIRouter, Request, Response

from dialwatch.cases import export
from dialwatch.cases.links import case_id
from dialwatch.cases.queue import VIEWS, Filter, queue_of, searched_for
from dialwatch.records.times import now_ms
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.site import Site, TheSite, Viewer, download_csv, number_in, redirect, url
from dialwatch_core.numbers.spelling import normalise_subscriber

PAGE_CASES = 50
MOST_PAGES = 200
MOST_SKIPPED = 40  # cases that "next" remembers having passed over
MOST_SEARCH_CHARS = 200

_FILTERS = ("view", "q", "kind", "cause", "decision", "who", "least")

router = APIRouter()


@router.get("/")
def queue_page(request: Request, site: TheSite, user: Viewer, page: str = "1") -> Response:
    asked = _asked(request)
    chosen = _filter(site, user, asked)
    queue = queue_of(site.table.all(), chosen, now_ms())
    number = int(number_in(page, "The page", 1, MOST_PAGES))
    return site.render(
        request,
        "queue.html",
        user,
        asked=asked,
        view=chosen.view,
        counts=queue.counts,
        cases=queue.first(number * PAGE_CASES)[(number - 1) * PAGE_CASES :],
        page=number,
        pages=min(-(-len(queue.cases) // PAGE_CASES), MOST_PAGES),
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
    return asked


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
