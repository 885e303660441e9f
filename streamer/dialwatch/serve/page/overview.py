"""The overview of a period, and the lists of what is blocked and allowed."""

import heapq
from datetime import date, datetime, timedelta

from fastapi import APIRouter, Request, Response

from dialwatch.cases.queue import searched_for
from dialwatch.cases.report import UNNOTICED_HOURS, report_of
from dialwatch.errors import UserError
from dialwatch.records.times import LATEST, now_ms
from dialwatch.serve.page import charts
from dialwatch.serve.page.access import Refused
from dialwatch.serve.page.site import Site, TheSite, Viewer, number_in
from dialwatch_core.calls import DAY, MINUTE, SECOND

PERIODS = {"1": "24 hours", "7": "7 days", "30": "30 days", "all": "All time"}
LATEST_ACTIONS = 15
MOST_LISTED = 200

router = APIRouter()


@router.get("/overview")
def overview(
    request: Request, site: TheSite, user: Viewer, days: str = "", first: str = "", last: str = "", hours: str = ""
) -> Response:
    """`first` and `last` are dates, and both are included. Without them it is so many `days`, from a full hour."""
    if first or last:
        days = ""
        since_ms = _midnight_ms(site, first, 0) if first else 0
        until_ms = _midnight_ms(site, last, 1) if last else LATEST
        if since_ms >= until_ms:
            raise Refused(400, "The period ends before it begins.")
    else:
        days = days if days in PERIODS else "7" if site.detector.is_live else "all"
        since_ms = 0 if days == "all" else site.detector.health().now_ms - int(days) * DAY
        since_ms -= _into_the_hour_ms(site, since_ms) if since_ms else 0
        until_ms = LATEST
    cases = site.table.all()
    unnoticed_hours = number_in(hours or str(UNNOTICED_HOURS), "The hours", 0, 10_000)
    report = report_of(cases, since_ms, until_ms, now_ms(), unnoticed_hours)
    busiest = heapq.nlargest(LATEST_ACTIONS, (case for case in cases if case.actions), lambda c: c.actions[-1].at_ms)
    actions = {action.id: (case, action) for case in busiest for action in case.actions}.values()
    blocks = site.detector.blocks()
    return site.render(
        request,
        "overview.html",
        user,
        report=report,
        chart=charts.cases_over_time(report, site.clock),
        periods=PERIODS,
        asked={"days": days, "first": first, "last": last, "hours": hours},
        actions=heapq.nlargest(LATEST_ACTIONS, actions, lambda pair: pair[1].at_ms),
        blocks=blocks and len(blocks.live(now_ms())),
    )


def _into_the_hour_ms(site: Site, at_ms: int) -> int:
    return site.clock.local(at_ms).minute * MINUTE + at_ms % MINUTE


def _midnight_ms(site: Site, text: str, days_later: int) -> int:
    try:
        day = date.fromisoformat(text) + timedelta(days_later)
        return round(datetime(day.year, day.month, day.day, tzinfo=site.clock.zone).timestamp() * SECOND)
    except (ValueError, OverflowError):
        raise Refused(400, "Give a date as year, month and day, such as 2026-01-31.") from None


@router.get("/lists")
def lists(request: Request, site: TheSite, user: Viewer, find: str = "") -> Response:
    words = searched_for(find, site.settings.region) or ("",)
    table = site.detector.blocks()
    live = table.live(now_ms()) if table else []
    blocks = (
        [block for block in live if any(word in " ".join(block.scope[1:]).lower() for word in words)] if find else live
    )
    try:
        allowed = [entry for entry in site.detector.allowed() if any(word in entry.name.lower() for word in words)]
        no_allowed = ""
    except UserError as error:
        allowed = []
        no_allowed = f"The allow-list cannot be shown, since {error}."
    return site.render(
        request,
        "lists.html",
        user,
        find=find,
        table=site.table,
        knows_blocks=table is not None,
        blocks=heapq.nlargest(MOST_LISTED, blocks, lambda block: block.made_ms),
        block_count=len(blocks),
        allowed=allowed[:MOST_LISTED],
        allowed_count=len(allowed),
        no_allowed=no_allowed,
    )
