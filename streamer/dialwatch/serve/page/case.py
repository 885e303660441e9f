"""One case: its attack, and the calls of its lines.

Every link within a case carries `saw`: its step, and the time of its newest block or allowance, when the analyst opened
it. So to page or to add a note hides no colleague's action. Only to open it anew, or be refused, is to have seen it.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from dialwatch.cases import export
from dialwatch.cases.case import Case
from dialwatch.cases.copies import Details, details_of
from dialwatch.cases.decisions import VERDICTS, LinePart
from dialwatch.cases.effects import block_of
from dialwatch.cases.links import case_id
from dialwatch.cases.scope import to_be_seen
from dialwatch.cases.wording import SET_ASIDE, deed, named
from dialwatch.errors import UserError
from dialwatch.records.times import LATEST, now_ms, parse_time
from dialwatch.serve.page import charts
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.profile import LABELS, MOST_OFFERED, Profiled
from dialwatch.serve.page.questions import NeedsConfirming
from dialwatch.serve.page.site import Site, TheSite, Viewer, download_csv, number_in, page_in
from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import Sum
from dialwatch_core.breakdown import Route
from dialwatch_core.dossier import Dossier, Query

PAGE_CALLS = 25
PAGE_LINES = 500
MOST_NAMED = 2000  # ranges, and accounts
MOST_LINKED = 25
CATCHING_UP_SECONDS = 3.0
RUN = ("view", "skip", "at", "show", "lines", "to", "measure", "only", "first", "last")  # what its links carry besides

router = APIRouter(prefix="/cases/{name}")


class Row(NamedTuple):
    """One line of a case."""

    line: str
    key: str  # which stands for it in addresses and forms, since its name may be any text
    account: str
    total: Sum
    decision: Action | None  # unless it waits


@router.get("")
def case_page(request: Request, site: TheSite, user: Viewer, name: str, line: str = "", after: str = "") -> Response:
    """`after` is the key of the visitor's own action, which another server may have taken."""
    site.table.wait_for(after, CATCHING_UP_SECONDS)
    return show_case(request, site, user, site.case(name, line))


@router.get("/calls.csv")
def calls_csv(request: Request, site: TheSite, user: Viewer, name: str, line: str = "", show: str = "") -> Response:
    """What the page lists, on all its pages."""
    case = site.case(name, line)
    if not (subscriber := line_shown(case, show)):
        raise Refused(404, "This case has no line of its own. Its lines' cases have their calls.")
    query = _query(site, case, subscriber, {"only": "all", **request.query_params})
    calls = export.all_calls(partial(site.detector.dossier, subscriber), query)
    records = (export.call_record(subscriber, call) for call in calls)
    return download_csv(export.as_csv(export.LINE_COLUMNS, records), f"calls-{case.id}.csv")


@router.get("/attack.csv")
def attack_csv(site: TheSite, user: Viewer, name: str) -> Response:
    case = site.case(name)
    calls = export.attack_calls(case, site.detector.dossier)
    return download_csv(export.as_csv(export.ATTACK_COLUMNS, calls), f"attack-{case.id}.csv")


@router.get("/attack")
def attack_page(request: Request, site: TheSite, user: Viewer, name: str, page: str = "", saw: str = "") -> Response:
    case = site.case(name)
    attacks = export.attacks_by_line(case)
    number, pages = page_in(page, len(attacks), export.LINES_AT_ONCE)
    rows = _rows(case, list(attacks)[(number - 1) * export.LINES_AT_ONCE :][: export.LINES_AT_ONCE])

    def dossier_for(row: Row) -> Dossier | None:
        return site.detector.dossier(row.line, Query(attacks=attacks[row.line], most=PAGE_CALLS, intruder_only=True))

    with ThreadPoolExecutor(export.LINES_AT_ONCE, "calls-of-a-case") as threads:
        shown = list(zip(rows, threads.map(dossier_for, rows), strict=True))
    return site.render(request, "attack.html", user, case=case, shown=shown, page=number, pages=pages, saw=saw)


def lines_among(case: Case, keys: Collection[str]) -> list[str]:
    return [line for line in case.lines if case_id("line", line) in keys] if any(keys) else []


def line_shown(case: Case, key: str) -> str:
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
    form: QueryParams | None = None,
    draft: str = "",
    profile_form: Mapping[str, str] | None = None,
) -> Response:
    """The choices in a form that was refused are not lost, and nor is a note that was not kept, the `draft`."""
    asked = request.query_params
    typed = form or QueryParams()
    status = refusal.status if refusal else 200
    step, listed_ms = _seen(site, case, asked.get("saw", "") if not form else "" if status == 409 else saw_in(typed))
    lines_page, lines_pages = page_in(asked.get("lines", ""), len(case.lines), PAGE_LINES)
    until_ms = int(number_in(asked.get("until", "0"), "The time", 0, LATEST))
    show = asked.get("show", "") if lines_among(case, [asked.get("show", "")]) else ""
    line = line_shown(case, show)
    at = asked.get("at", "") if case.waits_as == "closed" else ""
    query = _query(site, case, line, asked)
    page = int(number_in(asked.get("page", "1"), "The page", 1, 1e6))
    query = replace(query, until_ms=query.until_ms or until_ms or None, skip=(page - 1) * PAGE_CALLS, most=PAGE_CALLS)
    trunk = next((one for one in case.on_trunks if one.subject == ("line", line)), None)
    query = replace(
        query, breakdown="always" if trunk else "of_a_trunk", destination=trunk.destination if trunk else ""
    )
    dossier, no_calls = _dossier(site, case, line, query)
    page, pages = page_in(str(page), dossier.total if dossier else 0, PAGE_CALLS)
    if dossier and query.skip > (skip := (page - 1) * PAGE_CALLS):
        dossier, no_calls = _dossier(site, case, line, replace(query, skip=skip))
    worst = case.worst
    measure = asked.get("measure", "")
    if measure not in charts.MEASURES:
        measure = "minutes" if worst and worst.is_about_money else "calls"
    incidents = case.current.incidents if case.current else ()
    alerts_ms = [one.opening.at_ms for one in incidents if one.line in ("", line)]
    linked = site.table.linked(case)
    profiled = Profiled.of(case, line, live) if (live := site.policies.live) else None
    return site.render(
        request,
        "case.html",
        user,
        status,
        refusal=refusal,
        is_asking=isinstance(refusal, NeedsConfirming),
        draft=draft,
        typed=typed,
        ticked=typed.getlist("left-out"),
        resent=typed.get("once") if status == 503 else "",
        since=since(site, case),
        step=step,
        listed_ms=listed_ms,
        case=case,
        seen=to_be_seen(case),
        worst=worst,
        details=details_of(worst.opening) if worst else Details(),
        line=line,
        profiled=profiled if profiled and (profiled.line or profiled.account) else None,
        profile_form=profile_form or {},
        limit_labels=LABELS,
        most_profiles=MOST_OFFERED,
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
        lines_pages=lines_pages,
        most_named=MOST_NAMED,
        linked=linked[:MOST_LINKED],
        linked_count=len(linked),
        page=page,
        pages=pages,
        until=until_ms or (dossier and dossier.now_ms),
        only="intruder" if query.intruder_only else "all",
        run={name: asked.get(name, "") for name in RUN} | {"at": at, "show": show, "saw": f"{step}-{listed_ms}"},
        at=at,
    )


def since(site: Site, case: Case) -> str:
    """What has overtaken its latest action, on another case or by the clock. That one's result is then out of date."""
    action = case.steps[-1] if case.steps else None
    if action is None or action.status != "done":
        return ""
    if action.verb == "block" and (table := site.detector.blocks()):
        if action.until_ms <= now_ms():
            return "The block has run out."
        lifts = [lift for one in action.blocked if (lift := table.lifts.get(block_of(action, one).id))]
        if lifts:
            last = max(lifts, key=lambda lift: lift.at_ms)
            if len(action.blocked) == 1:
                return f"Since then, {last.author} has lifted it."
            return f"Lifted since then: {len(lifts):,} of its {len(action.blocked):,} blocks, last by {last.author}."
    if action.verb == "allow":
        if action.until_ms <= now_ms():
            return "The allowance has run out."
        if changed := [one for one in action.subjects if site.table.allowance(*one) != action]:
            return f"Since then, the allow-list has been changed for {named(changed)}."
    if action.verb in VERDICTS:
        rollbacks = [one for one in site.table.find("model", "").actions if one.status == "done"]
        if rollbacks and (rollback := rollbacks[-1]).at_ms > action.at_ms:
            return f"Since then, {rollback.author} {deed(rollback, case)}. {SET_ASIDE}"
    return ""


def saw_in(form: QueryParams) -> str:
    return f"{form.get('step')}-{form.get('listed')}"


def _seen(site: Site, case: Case, saw: str) -> tuple[int, int]:
    """What `saw` says. Without that, the case is being opened."""
    if given := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,13})", saw):
        return int(given[1]), int(given[2])
    return case.step, site.listed_ms(case)


def _query(site: Site, case: Case, line: str, asked: Mapping[str, str]) -> Query:
    """For the calls that the address asks for."""
    at = asked.get("at") if case.waits_as == "closed" else None
    query = Query(_moment_ms(site, at)) if at else export.query_for(case, line)
    period = site.period(asked.get("first", ""), asked.get("last", ""))
    only = asked.get("only") or ("intruder" if query.attacks else "all")
    until_ms = period.stop - 1 if asked.get("last") else None
    return replace(query, since_ms=period.start, until_ms=until_ms, intruder_only=only == "intruder")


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
    if dossier and (dossier.total or dossier.in_progress or query.intruder_only or query.since_ms or query.until_ms):
        return dossier, ""
    if case.incidents:
        return None, "Its calls are no longer held, since they are older than the window and the label horizon."
    return None, "No calls of this line are held. Check the spelling, leading zeros and + included."
