"""The overview of a period."""

import heapq

from fastapi import APIRouter, Request, Response

from dialwatch.cases.report import UNNOTICED_HOURS, report_of
from dialwatch.records.times import LATEST, now_ms
from dialwatch.serve.page import charts
from dialwatch.serve.page.site import Site, TheSite, Viewer, number_in
from dialwatch_core.calls import DAY, MINUTE

PERIODS = {"1": "24 hours", "7": "7 days", "30": "30 days", "all": "All time"}
LATEST_ACTIONS = 15

router = APIRouter()


@router.get("/overview")
def overview(
    request: Request, site: TheSite, user: Viewer, days: str = "", first: str = "", last: str = "", hours: str = ""
) -> Response:
    """`first` and `last` are dates, and both are included. Without them it is so many `days`, from a full hour."""
    if first or last:
        days = ""
        period = site.period(first, last, by_the_hour=True)
        since_ms, until_ms = period.start, period.stop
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
