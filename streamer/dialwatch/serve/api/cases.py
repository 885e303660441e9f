"""Reading cases and their calls.

A case's version is what the page keeps in its form: the step, the time of the newest block or allowance, and which
alerts there were. A later alert is junior to those, so their number and a digest are enough to name them.
"""

import hashlib
import re
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from fastapi import Query, Response

from dialwatch.blocks.terms import target_of
from dialwatch.cases import export
from dialwatch.cases.case import Case
from dialwatch.cases.casework import Conflict
from dialwatch.cases.queue import Filter, in_order, queue_of, searched_for
from dialwatch.cases.scope import to_be_seen
from dialwatch.cases.wording import CAUSES, DECISIONS
from dialwatch.records.times import format_time, now_ms, parse_time
from dialwatch.serve.api.guard import Viewer, answer, api_router
from dialwatch.serve.api.paging import cursor_of, page_by_id, resumed
from dialwatch.serve.api.schemas import CallPage, CallQuestion, CasePage, CaseQuestion, CaseRecord
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.site import Site, TheSite
from dialwatch_core import dossier
from dialwatch_core.numbers.spelling import normalise_subscriber

router = api_router("cases")


@router.get("/cases", response_model=CasePage)
def list_cases(site: TheSite, user: Viewer, asked: Annotated[CaseQuestion, Query()]) -> Response:
    """In order of id, so that no case is skipped or repeated while they change."""
    asked, place = resumed(asked, tuple[str, str])
    at_ms = now_ms()
    after, as_of = place or ("", format_time(at_ms))
    site.detector.catch_up()
    chosen = _filter(site, user, asked)
    if asked.changed_since is None:
        cases = site.table.all()
    else:
        cases = site.table.changed_between(parse_time(asked.changed_since, site.clock.zone.key), at_ms)
    cases = queue_of(cases, chosen, at_ms).cases
    if asked.decision:
        cases = [case for case in cases if case.decision and DECISIONS[case.decision.verb] == asked.decision]
    if asked.top:
        page, has_more = in_order(cases, chosen, at_ms, asked.top), False
    else:
        page, has_more = page_by_id(cases, after, asked.limit)
    cursor = cursor_of(asked, (page[-1].id, as_of)) if has_more else None
    records = [record_of(site, case) for case in page]
    return answer({"cases": records, "next": cursor, "total": len(cases), "as_of": as_of})


@router.get("/cases/{id}", response_model=CaseRecord)
def get_case(site: TheSite, user: Viewer, id: str) -> Response:
    """By any id that it has had, or that of any of its alerts. `line:2001` is a line's, even with no alert."""
    return answer(record_of(site, case_with(site, id)))


@router.get("/cases/{id}/calls", response_model=CallPage)
def list_calls(site: TheSite, user: Viewer, id: str, asked: Annotated[CallQuestion, Query()]) -> Response:
    """Its finished calls, line by line, and each line's newest first."""
    asked, place = resumed(asked, export.CallPlace)
    case = case_with(site, id)
    lines = [line_of(site, case, asked.line)] if asked.line else case.lines
    if asked.whose == "attack" or (case.has_totals and not asked.whose):
        attacks = export.attacks_by_line(case)
        queries = {line: dossier.Query(attacks=attacks[line], intruder_only=True) for line in lines if line in attacks}
        total = sum(part.ended.calls for part in case.parts if not asked.line or part.line in queries)
    elif len(lines) == 1:
        queries = {lines[0]: export.query_for(case, lines[0])}
        held = site.detector.dossier(lines[0], queries[lines[0]])
        total = held.total if held else 0
    else:
        raise Refused(400, f"This case has {len(lines):,} lines, so name a `line` whose calls to list.")
    records, place = export.page_of_calls(queries, site.detector.dossier, place, asked.limit)
    return answer({"calls": records, "next": place and cursor_of(asked, place), "total": total})


def _filter(site: Site, user: User, asked: CaseQuestion) -> Filter:
    if asked.cause and asked.cause not in CAUSES:
        raise Refused(400, f"There is no such cause: choose from {', '.join(CAUSES)}.")
    owner = asked.owner.lower() if asked.owner else None
    return Filter(
        view=asked.state,
        kind=asked.kind or "",
        cause=asked.cause or "",
        owner=owner and {"me": user.name, "nobody": ""}.get(owner, owner),
        least=asked.least,
        words=searched_for(asked.search or "", site.settings.region),
        has_expired=asked.changed_since is not None,
    )


def case_with(site: Site, id: str) -> Case:
    site.detector.catch_up()
    if id.startswith("line:"):
        return site.table.find(*target_of(site.settings, "line", id.removeprefix("line:")).subject)
    if (case := site.table.get(id)) is None or case.kind == "model":
        raise Refused(404, "There is no such case. It may have been erased.")
    return case


def line_of(site: Site, case: Case, typed: str) -> str:
    line = typed if typed in case.lines else normalise_subscriber(site.settings.dialect.plan, typed.strip())
    if line not in case.lines:
        raise Refused(400, f"The case has no line {typed}.")
    return line


def record_of(site: Site, case: Case) -> dict[str, Any]:
    version = f"{case.step}-{site.listed_ms(case)}-{len(case.incidents)}-{_digest(_alerts_of(case))}"
    record = export.case_record(case, now_ms(), site.clock.zone)
    return record | {"version": version, "aliases": site.table.aliases_of(case)}


class Seen(NamedTuple):
    step: int
    listed_ms: int | None
    incidents: set[str]


def seen_at(case: Case, version: str | None) -> Seen:
    """With no version, it is the case as it stands."""
    if version is None:
        return Seen(case.step, None, set(to_be_seen(case)))
    if not (given := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,13})-([0-9]{1,9})-([0-9a-f]{8})", version)):
        raise Refused(400, "That is not the `version` of a case.")
    step, listed_ms, count = map(int, given.groups()[:3])
    alerts = _alerts_of(case)[:count]
    if step == case.step and _digest(alerts) != given[4]:
        raise Conflict("its alerts changed")
    return Seen(step, listed_ms, set(to_be_seen(case)).intersection(alerts))


def _alerts_of(case: Case) -> list[str]:
    return [one.id for one in sorted(case.incidents, key=attrgetter("seniority"))]


def _digest(ids: list[str]) -> str:
    return hashlib.blake2b(" ".join(ids).encode(), digest_size=4).hexdigest()
