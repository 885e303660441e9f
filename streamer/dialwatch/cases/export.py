"""Cases and calls as records for programs, and as CSV for spreadsheets."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from dialwatch.cases.case import Case
from dialwatch.cases.wording import DECISIONS
from dialwatch.errors import UserError
from dialwatch.records.outputs import as_cell
from dialwatch.records.times import format_time
from dialwatch_core.dossier import MOST_CALLS, Call, Dossier, Query

CALL_COLUMNS = ("start", "duration", "direction", "peer", "destination", "cost", "caller", "intruder_probability")
CASE_COLUMNS = ("kind", "name", "state", "at_risk", "at", "cause", "summary", "owner", "decision", "by", "decided")


def query_for(case: Case) -> Query:
    """About the worst of its present incidents."""
    return Query(case.current.worst.happened_ms if case.current else None)


def all_calls(dossier_for: Callable[[Query], Dossier | None], query: Query) -> Iterator[Call]:
    """Newest first, after those in progress."""
    query = replace(query, most=MOST_CALLS)
    while dossier := dossier_for(query):
        if not query.skip:
            yield from dossier.in_progress
        yield from dossier.calls
        query = replace(query, until_ms=query.until_ms or dossier.now_ms, skip=query.skip + MOST_CALLS)
        if query.skip >= dossier.total:
            return
    raise UserError("no calls of this line are held: check the spelling, leading zeros and + included")


def call_record(call: Call) -> dict[str, Any]:
    caller = "in_progress" if call.caller == "up" else call.caller
    seconds = int(call.seconds) if call.seconds.is_integer() else call.seconds
    values = (seconds, call.direction, call.peer, call.destination, call.cost, caller, call.chance)
    return dict(zip(CALL_COLUMNS, (format_time(call.start_ms), *values), strict=True))


def case_record(case: Case, now_ms: int) -> dict[str, Any]:
    """The decision is the latest, even if the case has come back since."""
    worst = case.current.worst if case.current else None
    decision = case.decision
    return {
        "id": case.id,
        "kind": case.kind,
        "name": case.name,
        "state": case.state(now_ms),
        "at_risk": round(case.at_risk, 4),
        "at": case.current and format_time(case.current.first.opening.at_ms),
        "cause": worst and worst.opening.cause,
        "summary": worst and worst.summary,
        "alerts": [one.id for one in (case.current.incidents if case.current else ()) if not one.held_by],
        "owner": case.owner or None,
        "decision": decision and DECISIONS[decision.verb],
        "by": decision and decision.author,
        "decided": decision and format_time(decision.at_ms // 1000 * 1000),
        "notes": [
            {"author": note.author, "at": format_time(note.at_ms // 1000 * 1000), "text": note.text}
            for note in case.notes
        ],
    }


def as_csv(columns: tuple[str, ...], records: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    for record in records:
        writer.writerow([as_cell(cell) if isinstance(cell, str) else cell for cell in map(record.get, columns)])
    return text.getvalue()
