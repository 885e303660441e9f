"""Cases and calls as records for programs, and as CSV for spreadsheets."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Meta

from dialwatch.cases.case import Case
from dialwatch.cases.wording import DECISIONS, deed, summary_of
from dialwatch.errors import UserError
from dialwatch.records.outputs import as_cell
from dialwatch.records.times import LATEST, format_time
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import Sum
from dialwatch_core.calls import NEVER_MS, SECOND
from dialwatch_core.dossier import MOST_CALLS, Call, Dossier, Query

CALL_COLUMNS = ("start", "duration", "direction", "peer", "destination", "cost", "caller", "intruder_probability")
LINE_COLUMNS = (*CALL_COLUMNS, "line")
ATTACK_COLUMNS = ("line", *CALL_COLUMNS)
CASE_COLUMNS = (
    *("kind", "name", "state", "at_risk", "at", "cause", "summary", "owner", "decision", "by", "decided"),
    *("id", "calls", "seconds", "cost", "lines", "accounts", "ranges", "destinations", "pattern", "harm"),
)
LINES_AT_ONCE = 16  # whose calls are asked for


class NotHeld(UserError):
    def __init__(self) -> None:
        super().__init__("no calls of this line are held: check the spelling, leading zeros and + included")


def query_for(case: Case, line: str) -> Query:
    """About one of its lines, around that line's worst alert."""
    attack = [part.totals for part in case.parts if part.line == line]
    shown = case.current.incidents if case.current else ()
    if own := [one for one in shown if one.opening.line == line]:
        around_ms: int | None = max(own, key=lambda one: (not one.is_audit, one.at_risk)).happened_ms
    elif attack:
        around_ms = attack[0].first_ms
    else:
        around_ms = case.current.worst.happened_ms if case.current else None
    return Query(around_ms, attacks=[totals.id for totals in attack])


def attacks_by_line(case: Case) -> dict[str, list[str]]:
    """The ids of its totals."""
    attacks: dict[str, list[str]] = {}
    for part in case.parts:
        attacks.setdefault(part.line, []).append(part.totals.id)
    return attacks


def attack_calls(case: Case, dossier_for: Callable[[str, Query], Dossier | None]) -> Iterator[dict[str, Any]]:
    """The records of the attack's finished calls over all its lines, as far as they are still held."""
    attacks = attacks_by_line(case)

    def of_line(line: str) -> list[dict[str, Any]]:
        calls = all_calls(partial(dossier_for, line), Query(attacks=attacks[line], intruder_only=True))
        try:
            return [call_record(line, call) for call in calls]
        except NotHeld:
            return []

    with ThreadPoolExecutor(LINES_AT_ONCE, "calls-of-a-case") as threads:
        lines = list(attacks)
        for first in range(0, len(lines), LINES_AT_ONCE):  # so that no more is asked for than is read
            for records in threads.map(of_line, lines[first : first + LINES_AT_ONCE]):
                yield from records


class CallPlace(NamedTuple):
    """A call's place in an order that later calls do not shift."""

    line: str
    before_ms: Annotated[int, Meta(ge=0, le=LATEST)]  # how long before LATEST it began, so that the newest is first
    seconds: float
    peer: str
    twin: int  # among those that are alike in all that


def page_of_calls(
    queries: Mapping[str, Query],
    dossier_for: Callable[[str, Query], Dossier | None],
    after: CallPlace | None,
    most: int,
) -> tuple[list[dict[str, Any]], CallPlace | None]:
    """The records of some lines' finished calls, and the last one's place if there are more."""

    def placed(line: str) -> Iterator[tuple[CallPlace, Call]]:
        until_ms = LATEST - after.before_ms if after and after.line == line else None
        calls = all_calls(partial(dossier_for, line), replace(queries[line], until_ms=until_ms))
        with suppress(NotHeld):
            for start_ms, together in groupby((call for call in calls if call.caller != "up"), lambda c: c.start_ms):
                for alike, twins in groupby(sorted(together, key=_likeness), _likeness):
                    yield from ((CallPlace(line, LATEST - start_ms, *alike, n), call) for n, call in enumerate(twins))

    def of_line(line: str) -> list[tuple[CallPlace, Call]]:
        return list(islice((one for one in placed(line) if after is None or one[0] > after), most + 1))

    lines = sorted(line for line in queries if after is None or line >= after.line)
    found: list[tuple[CallPlace, Call]] = []
    with ThreadPoolExecutor(LINES_AT_ONCE, "calls-of-a-case") as threads:
        while lines and len(found) <= most:
            found += [one for its in threads.map(of_line, lines[:LINES_AT_ONCE]) for one in its]
            del lines[:LINES_AT_ONCE]
    records = [call_record(place.line, call) for place, call in found[:most]]
    return records, found[most - 1][0] if len(found) > most else None


def _likeness(call: Call) -> tuple[float, str]:
    return call.seconds, f"{call.peer} {call.direction}"


def all_calls(dossier_for: Callable[[Query], Dossier | None], query: Query) -> Iterator[Call]:
    """Newest first, after those in progress, unless only the intruder's are wanted."""
    query = replace(query, most=MOST_CALLS)
    period = range(query.since_ms, (query.until_ms or NEVER_MS) + 1)
    while dossier := dossier_for(query):
        if not query.skip and not query.intruder_only:
            yield from (call for call in dossier.in_progress if call.start_ms in period)
        yield from dossier.calls
        query = query.next_page(dossier.now_ms)
        if query.skip >= dossier.total:
            return
    raise NotHeld


def call_record(line: str, call: Call) -> dict[str, Any]:
    caller = "in_progress" if call.caller == "up" else call.caller
    seconds = int(call.seconds) if call.seconds.is_integer() else call.seconds
    values = (seconds, call.direction, call.peer, call.destination, call.cost, caller, call.chance)
    return dict(zip(LINE_COLUMNS, (format_time(call.start_ms), *values, line), strict=True))


def case_record(case: Case, now_ms: int, zone: ZoneInfo) -> dict[str, Any]:
    """The decision is given even if the case has come back since. With no totals, the sums are null."""
    worst = case.worst
    decision = case.decision
    return {
        "id": case.id,
        "kind": case.kind,
        "name": case.name,
        "state": case.state(now_ms),
        "at_risk": round(case.at_risk, 4),
        "harm": round(case.harm, 4),
        "pattern": case.pattern or None,
        "at": case.current and format_time(case.current.first.opening.at_ms),
        "cause": worst and worst.opening.cause,
        "summary": summary_of(case, now_ms, zone) or None,
        **(_sums(case.total) if case.has_totals else dict.fromkeys(("calls", "seconds", "cost"))),
        "in_progress": case.in_progress.calls if case.has_totals else None,
        "is_money": case.is_money if case.has_totals else None,
        "lines": list(case.lines),
        "line_count": case.line_count,
        "undecided_lines": sorted(case.waiting_lines),
        "accounts": list(case.accounts),
        "ranges": list(case.ranges),
        "trunk": next(map(_trunk, case.on_trunks), None),
        "destinations": [{"name": name, **_sums(total)} for name, total in case.destinations.items()],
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


def action_record(action: Action, case: Case) -> dict[str, Any]:
    return {
        "id": action.id,
        "action": action.verb,
        "author": action.author,
        "at": format_time(action.at_ms),
        "status": action.status,
        "summary": f"{action.author} {deed(action, case)}",
        "result": action.result or None,
        "text": action.text or None,
        "on": targets_record(action),
        "until": format_time(action.until_ms) if action.until_ms else None,
        "automatic": action.automatic,
        "undoes": action.undoes or None,
        "undone": any(other.undoes == action.id and not other.is_void for other in case.actions),
    }


def targets_record(action: Action) -> list[dict[str, Any]]:
    return [{field: value or None for field, value in one._asdict().items()} for one in action.blocked]


def _trunk(target: Target) -> dict[str, str | None]:
    destination = target.name if target.kind == "range" else target.destination
    return {"caller_id": target.caller_id or None, "destination": destination or None}


def _sums(total: Sum) -> dict[str, Any]:
    seconds = total.ms / SECOND if total.ms % SECOND else total.ms // SECOND
    return {"calls": total.calls, "seconds": seconds, "cost": round(total.cost, 4)}


def _cell(value: Any) -> Any:
    """A list is one cell of names."""
    if isinstance(value, list):
        value = "; ".join(item["name"] if isinstance(item, dict) else item for item in value)
    return as_cell(value) if isinstance(value, str) else value


def as_csv(columns: tuple[str, ...], records: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    for record in records:
        writer.writerow([_cell(record.get(column)) for column in columns])
    return text.getvalue()
