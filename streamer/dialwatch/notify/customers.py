"""What a customer is told: its own lines' share of a case, and nothing else.

A case may join the lines of several customers. Its id, its name, its alerts' words, its probabilities and whatever
analysts wrote can each tell of the others. So a share is built from nothing, of only the fields that are named here.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import LinePart
from dialwatch.cases.export import case_record, targets_record
from dialwatch.cases.incident import CaseIncident, Round
from dialwatch.cases.wording import named, which_calls
from dialwatch.notify.news import News
from dialwatch.notify.notices import MOST_NAMED, Notification
from dialwatch.records.times import format_time, now_ms
from dialwatch.storage.cases import Action, Opening, Subject

IsOwn = Callable[[str, str], bool]  # of a line and its account. With no line, it is about the whole account

_FIELDS = ("lines", "accounts", "calls", "seconds", "cost", "in_progress", "is_money", "destinations", "pattern")
_TYPES = {"opened": "lines.alerted", "worsened": "lines.worsened", "blocked": "lines.blocked"}
_HEADLINES = {"opened": "Suspected fraud on", "worsened": "Much more suspected fraud on", "blocked": "A block on"}


def share_of(case: Case, is_own: IsOwn) -> Case | None:
    """It has the case's id and what has been told, for the notifier alone. Lines that were found honest have none."""
    alerts = {one.id: one for one in case.incidents if not one.held_by and not one.is_audit}
    parts = [
        LinePart(part.totals, part.ended, part.up, waits=part.waits or part.is_fraud)
        for part in case.parts
        if (part.waits or part.is_fraud or not part.verdict)
        and not alerts.keys().isdisjoint(part.totals.incidents)
        and is_own(part.line, part.totals.account)
    ]
    shown = case.current.incidents if case.current else ()
    own = [one for one in shown if one.id in alerts and one.opening.kind != "range"]
    own = [one for one in own if is_own(one.line, one.opening.account)]
    if not (parts if case.has_totals else own):
        return None

    incidents = [_bare(one.id, _whose(one.line, one.opening.account), one) for one in own]
    for part in parts:  # a line of a ring may have no alert of its own
        first = min((alerts[name] for name in part.totals.incidents if name in alerts), key=lambda one: one.seniority)
        incidents.append(_bare(part.totals.id, _whose(part.line, part.totals.account), first))
    if parts:
        names = [(part.line, part.totals.account) for part in parts]
        is_open = any(part.waits for part in parts)
    else:
        names = [(one.line, one.opening.account) for one in own]
        is_open = any(one in case.waiting for one in own) or bool(case.decision and case.decision.verb == "fraud")
    lines, accounts = (tuple(filter(None, dict.fromkeys(column))) for column in zip(*names, strict=True))
    subjects = {*(("line", line) for line in lines), *(("account", account) for account in accounts)}
    harm = sum(part.weight for part in parts) if parts else max(one.at_risk for one in own)
    return Case(
        case.id,
        *_whose(*names[0]),
        incidents=tuple(incidents),
        parts=tuple(parts),
        has_totals=case.has_totals,
        lines=lines,
        accounts=accounts,
        actions=tuple(filter(None, (_block_on(subjects, one) for one in case.in_force if one.verb == "block"))),
        told=case.told,
        current=Round(tuple(incidents), None),
        waits_as="open" if is_open else "closed",
        rank=(harm, False, 0.0, 0),
    )


def _whose(line: str, account: str) -> Subject:
    return ("line", line) if line else ("account", account)


def _bare(id: str, whose: Subject, alert: CaseIncident) -> CaseIncident:
    opening = Opening(id, *whose, alert.opening.at_ms, alert.opening.written_ms, "", "", 0.0)
    return CaseIncident(opening, 0.0, "", alert.has_totals, continues=alert.continues)


def _block_on(subjects: set[tuple[str, str]], block: Action) -> Action | None:
    if not (scopes := tuple(one for one in block.blocked if one.subject in subjects)):
        return None
    terms: dict[str, Any] = {"until_ms": block.until_ms, "everything": block.everything, "scopes": scopes}
    return Action(block.id, *scopes[0].subject, "block", "", block.at_ms, block.status, **terms)


def notice_of(storm: Sequence[News], zone: ZoneInfo) -> Notification:
    """Of news of shares. An alert's id may be derived from another line's number, so the notice's is a hash."""
    told = sorted((news.told.receiver, news.told.anchor, news.told.notices) for news in storm)
    id = f"lines_{hashlib.blake2b(repr(told).encode(), digest_size=10).hexdigest()}"
    at = format_time(now_ms())
    storm = sorted(storm, key=lambda news: -news.case.harm)
    records = [_record(news, zone) for news in storm]
    if len(storm) == 1:
        return Notification(id, _TYPES[storm[0].kind], at, _headline(storm[0]), records[0]["summary"], records[0])
    text = "\n".join(f"{_headline(n)}: {one['summary']}" for n, one in zip(storm[:MOST_NAMED], records, strict=False))
    notices = [{"type": _TYPES[news.kind], "data": one} for news, one in zip(storm, records, strict=True)]
    title = f"{len(storm):,} notices about your lines"
    return Notification(id, "lines.summary", at, title, text, {"count": len(storm), "notices": notices})


def _headline(news: News) -> str:
    share = news.case
    whose: Sequence[Subject] = _subjects(news.block) if news.block else [("line", one) for one in share.lines]
    return f"{_HEADLINES[news.kind]} {named(whose or [(share.kind, share.name)])}"


def _record(news: News, zone: ZoneInfo) -> dict[str, Any]:
    whole = case_record(news.case, now_ms(), zone)
    record = {field: whole[field] for field in _FIELDS} | {"summary": whole["summary"] or "Unusual calling"}
    if block := news.block:
        calls = "all" if block.everything else "high-cost"
        until = format_time(block.until_ms // 1000 * 1000)
        which = which_calls(block.scopes[0]) if len(block.scopes) == 1 else f"from {named(_subjects(block))}"
        record["summary"] += f". {calls.capitalize()} calls {which} are blocked until {until}"
        record["block"] = {"on": targets_record(block), "all_calls": block.everything, "until": until}
    return record


def _subjects(block: Action) -> list[Subject]:
    return [one.subject for one in block.scopes]
