"""What a customer is told: its own lines' share of a case, and nothing else.

A case may join the lines of several customers. Its id, its name, its alerts' words, its probabilities and whatever
analysts wrote can each tell of the others. So a share is built from nothing, of only the fields that are named here.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import LinePart
from dialwatch.cases.export import case_record, targets_record
from dialwatch.cases.incident import CaseIncident, Round
from dialwatch.cases.policies import Policies
from dialwatch.cases.wording import deed, named
from dialwatch.notify.news import News, holding_blocks
from dialwatch.notify.notices import MOST_NAMED, Notification
from dialwatch.records.times import format_time, now_ms
from dialwatch.storage.cases import Action, Opening, Subject
from dialwatch_core.policy.policy import Policy

# Of a line, its account, and when its attack came to be known. With no line, it is about the whole account.
IsOwn = Callable[[str, str, int], bool]

_FIELDS = ("lines", "accounts", "calls", "seconds", "cost", "in_progress", "is_money", "destinations", "pattern")
_TYPES = {"opened": "lines.alerted", "worsened": "lines.worsened", "blocked": "lines.blocked"}
_HEADLINES = {"opened": "Suspected fraud on", "worsened": "Much more suspected fraud on", "blocked": "A block on"}


class Customer:
    """A line is its own if its profile names the receiver now, and did when the attack came to be known.

    So a number that passes to another customer does not take its cases along.
    """

    def __init__(self, receiver: str, policies: Policies) -> None:
        self._receiver = receiver
        self._policies = policies

    def catch_up(self) -> None:
        self._policies.fresh()

    def news_of(self, case: Case, of_a_share: Callable[[Case], News | None]) -> News | None:
        """Earlier versions take long to load, so they are asked only where there would be news."""
        for is_own in (self._is_own_now, self._was_own_too):
            if not (share := share_of(case, is_own)) or not (news := of_a_share(share)):
                return None
        return news

    def _is_own_now(self, line: str, account: str, known_ms: int) -> bool:
        live = self._policies.live
        return self._has(live.policy if live else None, line, account)

    def _was_own_too(self, line: str, account: str, known_ms: int) -> bool:
        return self._is_own_now(line, account, known_ms) and self._has(self._policies.at(known_ms), line, account)

    def _has(self, policy: Policy | None, line: str, account: str) -> bool:
        profile = policy.profile_for(line, account) if policy else None
        return profile is not None and profile.receiver == self._receiver


def share_of(case: Case, is_own: IsOwn) -> Case | None:
    """It has the case's id and what has been told, for the notifier alone. Lines that were found honest have none."""
    alerts = {one.id: one for one in case.incidents if not one.held_by and not one.is_audit}
    parts = []
    incidents = []
    names = []  # of each line and its account

    def add(id: str, line: str, account: str, alert: CaseIncident, known_ms: int) -> bool:
        """A line may be the customer's, and yet be in an account that is not."""
        if not is_own(line, account, known_ms):
            return False
        names.append((line, account if is_own("", account, known_ms) else ""))
        incidents.append(_bare(id, _whose(line, account), alert))
        return True

    for part in case.parts:  # a line of a ring may have no alert of its own
        totals = part.totals
        its = [alerts[name] for name in totals.incidents if name in alerts]
        if its and (part.waits or part.is_fraud or not part.verdict):
            first = min(its, key=lambda one: one.seniority)
            if add(totals.id, part.line, totals.account, first, max(first.opening.written_ms, totals.first_ms)):
                parts.append(LinePart(totals, part.ended, part.up, waits=part.waits or part.is_fraud))
    if case.has_totals and not parts:
        return None
    own = [one for one in (case.current.incidents if case.current else ()) if one.id in alerts]
    own = [one for one in own if one.opening.kind != "range"]
    own = [one for one in own if add(one.id, one.line, one.opening.account, one, one.opening.written_ms)]
    if parts:
        del names[len(parts) :]
        is_open = any(part.waits for part in parts)
    elif own:
        is_open = any(one in case.waiting for one in own) or bool(case.decision and case.decision.verb == "fraud")
    else:
        return None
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
        actions=tuple(_blocks_on(subjects, case)),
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


def _blocks_on(subjects: set[tuple[str, str]], case: Case) -> Iterator[Action]:
    """One that no longer holds for any of these is given as undone."""
    holding = {one.id: one.blocked for one in holding_blocks(case)}
    for block in case.actions:
        own = tuple(one for one in block.blocked if one.subject in subjects) if block.verb == "block" else ()
        if own and block.status == "done":
            left = tuple(one for one in holding.get(block.id, ()) if one.subject in subjects)
            bare = Action(block.id, *own[0].subject, "block", "", block.at_ms, until_ms=block.until_ms)
            yield replace(bare, everything=block.everything).only_on(left or own)
            if not left:
                yield replace(bare, id=f"{block.id}-undo", verb="undo", undoes=block.id)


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
    whose: Sequence[Subject] = news.block.subjects if news.block else [("line", one) for one in share.lines]
    return f"{_HEADLINES[news.kind]} {named(whose or [(share.kind, share.name)])}"


def _record(news: News, zone: ZoneInfo) -> dict[str, Any]:
    whole = case_record(news.case, now_ms(), zone)
    record = {field: whole[field] for field in _FIELDS} | {"summary": whole["summary"] or "Unusual calling"}
    if block := news.block:
        until = format_time(block.until_ms // 1000 * 1000)
        nameless = replace(news.case, name="")  # so that the words name the lines
        record["summary"] += f". Your operator has {deed(block, nameless)}, until {until}"
        record["block"] = {"on": targets_record(block), "all_calls": block.everything, "until": until}
    return record
