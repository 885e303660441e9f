"""One case: its attack, and the calls of its lines."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from dialwatch.cases import export
from dialwatch.cases.case import Case
from dialwatch.cases.copies import Details, details_of
from dialwatch.cases.decisions import LinePart
from dialwatch.cases.links import case_id
from dialwatch.cases.scope import to_be_seen
from dialwatch.errors import UserError
from dialwatch.records.times import LATEST, parse_time
from dialwatch.serve.page import charts
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.site import Site, TheSite, Viewer, download_csv, number_in
from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import Sum
from dialwatch_core.breakdown import Route
from dialwatch_core.dossier import Dossier, Query

PAGE_CALLS = 25
PAGE_LINES = 500
MOST_NAMED = 2000  # ranges, and accounts
MOST_LINKED = 25

router = APIRouter(prefix="/cases/{name}")


class Row(NamedTuple):
    """One line of a case."""

    line: str
    key: str  # which stands for it in addresses and forms, since its name may be any text
    account: str
    total: Sum
    decision: Action | None  # unless it waits


@router.get("")
def case_page(request: Request, site: TheSite, user: Viewer, name: str, line: str = "") -> Response:
    return show_case(request, site, user, site.case(name, line))


@router.get("/calls.csv")
def calls_csv(site: TheSite, user: Viewer, name: str, line: str = "", show: str = "") -> Response:
    case = site.case(name, line)
    if not (subscriber := _line_shown(case, show)):
        raise Refused(404, "This case has no line of its own. Its lines' cases have their calls.")
    calls = export.all_calls(partial(site.detector.dossier, subscriber), export.query_for(case, subscriber))
    return download_csv(export.as_csv(export.CALL_COLUMNS, map(export.call_record, calls)), f"calls-{case.id}.csv")


@router.get("/attack.csv")
def attack_csv(site: TheSite, user: Viewer, name: str) -> Response:
    case = site.case(name)
    calls = export.attack_calls(case, site.detector.dossier)
    return download_csv(export.as_csv(export.ATTACK_COLUMNS, calls), f"attack-{case.id}.csv")


@router.get("/attack")
def attack_page(request: Request, site: TheSite, user: Viewer, name: str, page: str = "1") -> Response:
    case = site.case(name)
    number = int(number_in(page, "The page", 1, 1e6))
    attacks = export.attacks_by_line(case)
    rows = _rows(case, list(attacks)[(number - 1) * export.LINES_AT_ONCE :][: export.LINES_AT_ONCE])

    def dossier_for(row: Row) -> Dossier | None:
        return site.detector.dossier(row.line, Query(attacks=attacks[row.line], most=PAGE_CALLS, intruder_only=True))

    with ThreadPoolExecutor(export.LINES_AT_ONCE, "calls-of-a-case") as threads:
        shown = list(zip(rows, threads.map(dossier_for, rows), strict=True))
    pages = -(-len(attacks) // export.LINES_AT_ONCE)
    return site.render(request, "attack.html", user, case=case, shown=shown, page=number, pages=pages)


def lines_among(case: Case, keys: Collection[str]) -> list[str]:
    return [line for line in case.lines if case_id("line", line) in keys] if any(keys) else []


def _line_shown(case: Case, key: str) -> str:
    """Whose calls the case shows: the chosen line's, or else its worst line's. A range with no totals has none."""
    if chosen := lines_among(case, [key]):
        return chosen[0]
    if case.kind == "line" or case.parts:
        return case.lines[0]
    return case.current.worst.opening.line if case.current else ""


def _rows(case: Case, lines: Sequence[str]) -> list[Row]:
    by_line: dict[str, list[LinePart]] = {line: [] for line in lines}
    for part in case.parts:
        by_line.get(part.line, []).append(part)
    waiting = case.waiting_lines
    return [
        Row(
            line=line,
            key=case_id("line", line),
            account=parts[0].totals.account if parts else "",
            total=Sum.of(total for part in parts for total in (part.ended, part.up)),
            decision=None if line in waiting else parts[0].decision if parts else case.decision,
        )
        for line, parts in by_line.items()
    ]


def show_case(
    request: Request,
    site: Site,
    user: User,
    case: Case,
    refusal: Refused | None = None,
    draft: str = "",
    ticked: Collection[str] = (),
) -> Response:
    """`draft` is a note that was refused, and `ticked` the lines that were to be left out. They must not be lost."""
    asked = request.query_params
    page = int(number_in(asked.get("page", "1"), "The page", 1, 1e6))
    lines_page = int(number_in(asked.get("lines", "1"), "The page of lines", 1, 1e6))
    until_ms = int(number_in(asked.get("until", "0"), "The time", 0, LATEST))
    show = asked.get("show", "") if lines_among(case, [asked.get("show", "")]) else ""
    line = _line_shown(case, show)
    query = export.query_for(case, line)
    if at := asked.get("at", "") if case.waits_as == "closed" else "":
        query = Query(_moment_ms(site, at))
    only = asked.get("only") or ("intruder" if query.attacks else "all")
    skip = (page - 1) * PAGE_CALLS
    query = replace(query, until_ms=until_ms or None, skip=skip, most=PAGE_CALLS, intruder_only=only == "intruder")
    trunk = next((one for one in case.on_trunks if one.subject == ("line", line)), None)
    query = replace(
        query, breakdown="always" if trunk else "of_a_trunk", destination=trunk.destination if trunk else ""
    )
    dossier, no_calls = _dossier(site, case, line, query)
    worst = case.worst
    measure = asked.get("measure", "")
    if measure not in charts.MEASURES:
        measure = "minutes" if worst and worst.is_about_money else "calls"
    incidents = case.current.incidents if case.current else ()
    alerts_ms = [one.opening.at_ms for one in incidents if one.line in ("", line)]
    linked = site.table.linked(case)
    return site.render(
        request,
        "case.html",
        user,
        refusal.status if refusal else 200,
        refusal=refusal,
        draft=draft,
        ticked=ticked,
        case=case,
        seen=to_be_seen(case),
        worst=worst,
        details=details_of(worst.opening) if worst else Details(),
        line=line,
        line_total=sum(part.ended.calls for part in case.parts if part.line == line),
        dossier=dossier,
        no_calls=no_calls,
        route=_route_shown(dossier, asked.get("to", "")),
        has_ids=bool(dossier and dossier.trunk and dossier.trunk.routes[0].total.with_id),
        hours=dossier and charts.by_hour(dossier, measure, alerts_ms, site.clock),
        days=dossier and charts.by_day(dossier, measure, site.clock),
        measure=measure,
        rows=_rows(case, case.lines[(lines_page - 1) * PAGE_LINES :][:PAGE_LINES]),
        lines_page=lines_page,
        lines_pages=-(-len(case.lines) // PAGE_LINES),
        most_named=MOST_NAMED,
        linked=linked[:MOST_LINKED],
        linked_count=len(linked),
        page=page,
        pages=-(-dossier.total // PAGE_CALLS) if dossier else 0,
        until=until_ms or (dossier and dossier.now_ms),
        only=only,
        run={name: asked.get(name, "") for name in ("view", "skip", "lines", "to")} | {"at": at, "show": show},
        at=at,
    )


def _route_shown(dossier: Dossier | None, chosen: str) -> Route | None:
    """The one that was chosen, or else the alert's, or else all together."""
    if dossier is None or dossier.trunk is None:
        return None
    by_name = {route.name: route for route in dossier.trunk.routes}
    return by_name.get(chosen) or by_name.get(dossier.destination) or dossier.trunk.routes[0]


def _moment_ms(site: Site, text: str) -> int:
    try:
        return parse_time(text, site.clock.zone.key)
    except UserError as error:
        raise Refused(400, f"{error}.") from None


def _dossier(site: Site, case: Case, line: str, query: Query) -> tuple[Dossier | None, str]:
    """Or else why there is none."""
    if not line:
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
