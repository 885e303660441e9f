"""One case, and its line's calls."""

from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response

from dialwatch.cases import export
from dialwatch.cases.case import Case
from dialwatch.cases.copying import Details, details_of
from dialwatch.errors import UserError
from dialwatch.records.times import LATEST, parse_time
from dialwatch.serve.page import charts
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.site import Site, TheSite, Viewer, download_csv, number_in
from dialwatch_core.dossier import Dossier, Query

PAGE_CALLS = 25
MOST_LINKED = 25

router = APIRouter(prefix="/cases/{name}")


@router.get("")
def case_page(request: Request, site: TheSite, user: Viewer, name: str, line: str = "") -> Response:
    return show_case(request, site, user, site.case(name, line))


@router.get("/calls.csv")
def calls_csv(site: TheSite, user: Viewer, name: str, line: str = "") -> Response:
    case = site.case(name, line)
    if not (subscriber := line_of(case)):
        raise Refused(404, "This case has no line of its own. Its lines' cases have their calls.")
    calls = export.all_calls(partial(site.detector.dossier, subscriber), export.query_for(case))
    return download_csv(export.as_csv(export.CALL_COLUMNS, map(export.call_record, calls)), f"calls-{case.id}.csv")


def line_of(case: Case) -> str:
    """Whose calls the case shows: an account's are those of its worst line, and a range has none."""
    if case.kind == "line":
        return case.name
    return case.current.worst.opening.line if case.current else ""


def show_case(
    request: Request, site: Site, user: User, case: Case, refusal: Refused | None = None, draft: str = ""
) -> Response:
    """`draft` is a note that was refused, and must not be lost."""
    asked = request.query_params
    page = int(number_in(asked.get("page", "1"), "The page", 1, 1e6))
    until_ms = int(number_in(asked.get("until", "0"), "The time", 0, LATEST))
    intruder_only = asked.get("only") == "intruder"
    query = replace(
        export.query_for(case),
        until_ms=until_ms or None,
        skip=(page - 1) * PAGE_CALLS,
        most=PAGE_CALLS,
        intruder_only=intruder_only,
    )
    if at := asked.get("at", "") if case.waits_as == "closed" else "":
        query = replace(query, around_ms=_moment_ms(site, at))
    dossier, no_calls = _dossier(site, case, query)
    worst = case.current.worst if case.current else None
    measure = asked.get("measure", "")
    if measure not in charts.MEASURES:
        measure = "minutes" if worst and worst.is_about_money else "calls"
    incidents = case.current.incidents if case.current else ()
    named = dict.fromkeys(line for incident in incidents for line in incident.opening.lines)
    linked = site.table.linked(case)
    return site.render(
        request,
        "case.html",
        user,
        refusal.status if refusal else 200,
        refusal=refusal,
        draft=draft,
        case=case,
        worst=worst,
        details=details_of(worst.opening) if worst else Details(),
        line=line_of(case),
        dossier=dossier,
        no_calls=no_calls,
        hours=dossier and charts.by_hour(dossier, measure, [one.opening.at_ms for one in incidents], site.clock),
        days=dossier and charts.by_day(dossier, measure, site.clock),
        measure=measure,
        lines=[site.table.find("line", line) for line in named],
        linked=[other for other in linked if other.kind != "line" or other.name not in named][:MOST_LINKED],
        can_be_judged_together=any(other.waits_as != "closed" for other in linked),
        page=page,
        pages=-(-dossier.total // PAGE_CALLS) if dossier else 0,
        until=until_ms or (dossier and dossier.now_ms),
        only="intruder" if intruder_only else "",
        run={"view": asked.get("view", ""), "skip": asked.get("skip", ""), "at": at},
        at=at,
    )


def _moment_ms(site: Site, text: str) -> int:
    try:
        return parse_time(text, site.clock.zone.key)
    except UserError as error:
        raise Refused(400, f"{error}.") from None


def _dossier(site: Site, case: Case, query: Query) -> tuple[Dossier | None, str]:
    """Or else why there is none."""
    if not (line := line_of(case)):
        return None, ""
    try:
        dossier = site.detector.dossier(line, query)
    except UserError as error:
        return None, f"Its calls cannot be shown, since {error}."
    if dossier and (dossier.total or dossier.in_progress or query.intruder_only):
        return dossier, ""
    if case.incidents:
        return None, "Its calls are no longer held, since they are older than the window and the label horizon."
    return None, "No calls of this line are held. Check the spelling, leading zeros and + included."
