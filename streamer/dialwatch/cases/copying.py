"""Making a case's records from what happens outside the page: alerts, and verdicts on the label topic."""

from __future__ import annotations

from typing import Any

import msgspec

from dialwatch.cases.case import Case, Incident, case_id
from dialwatch.cases.table import CaseTable, Change, key_of
from dialwatch.records.times import parse_time
from dialwatch.storage.cases import Action, Judged, Kind, Opening, Sequel
from dialwatch_core.calls import DAY, SECOND
from dialwatch_core.learning.labels import Label
from dialwatch_core.numbers.prefixes import range_of

_DETAILS = ("reasons", "roles", "intruder", "calls", "numbers")


class _Reason(msgspec.Struct):
    text: str


class _Role(msgspec.Struct):
    share: float
    behaviour: list[str]


class _Call(msgspec.Struct, omit_defaults=True):
    start: str
    duration: float
    peer: str | None = None
    destination: str = ""
    cost: float | None = None
    probability: float | None = None


class _Intruder(msgspec.Struct):
    probability: float
    prototype: str
    calls: list[_Call]
    since: str | None = None
    cost: float | None = None


class Details(msgspec.Struct, omit_defaults=True):
    """The parts of an alert that only a case's own page shows."""

    reasons: list[_Reason] = []
    roles: list[_Role] = []
    intruder: _Intruder | None = None
    calls: list[_Call] = []
    numbers: list[str] = []


class _Alert(Details, kw_only=True):
    """Of a line, an account or a range. The first release's alerts lack most of these fields."""

    id: str
    state: str
    at: str
    subscriber: str = ""
    range: str = ""
    audit: bool = False
    cause: str = ""
    basis: str = "codebook"
    summary: str = ""
    at_risk: float = 0.0
    score: float = 0.0
    account: str | None = None
    follows: str | None = None
    late: float = 0.0
    lines: tuple[str, ...] = ()


def details_of(opening: Opening) -> Details:
    return msgspec.json.decode(opening.details, type=Details)


def copy_alert(table: CaseTable, record: dict[str, Any], written_ms: int) -> Change | None:
    """None if the table has it already. A record that is no alert raises ValueError or UserError."""
    alert = msgspec.convert(record, _Alert)
    kind: Kind = "range" if alert.range else "account" if alert.cause == "account" and alert.account else "line"
    name = {"range": alert.range, "account": alert.account or "", "line": alert.subscriber}[kind]
    case = case_id(kind, name)
    if alert.state == "open":
        key = f"opening/{case}/{alert.id}"
        return None if table.has(key) else (key, _opening(alert, kind, name, written_ms))
    key = f"closing/{case}/{alert.id}"
    if table.has(key) or not table.has(f"opening/{case}/{alert.id}"):
        return None
    return key, Sequel(alert.at_risk, _summary(alert), parse_time(alert.at, "UTC"))


def _summary(alert: _Alert) -> str:
    return alert.summary or "; ".join(reason.text for reason in alert.reasons[:2])


def _opening(alert: _Alert, kind: Kind, name: str, written_ms: int) -> Opening:
    intruder = alert.intruder if alert.cause in ("intruder", "ceiling") else None
    numbers = [call.peer for call in intruder.calls if call.peer and call.peer.startswith("+")] if intruder else []
    dear_calls = alert.intruder.calls if alert.intruder else []
    details = Details(**{field: getattr(alert, field) for field in _DETAILS})
    if intruder:
        details.calls = []  # the dear ones tell more
    return Opening(
        id=alert.id,
        kind=kind,
        name=name,
        at_ms=parse_time(alert.at, "UTC"),
        written_ms=written_ms,
        cause="audit" if alert.audit else alert.cause or alert.basis,
        summary=_summary(alert),
        at_risk=alert.at_risk,
        score=alert.score,
        line=alert.subscriber,
        account=alert.account or "",
        follows=alert.follows or "",
        lines=alert.lines,
        ranges=tuple(sorted({range_of(number) for number in numbers})),
        called=" ".join(dict.fromkeys([*alert.numbers, *(f"{c.peer or ''} {c.destination}" for c in dear_calls)])),
        since_ms=parse_time(intruder.since, "UTC") if intruder and intruder.since else None,
        cost=intruder.cost if intruder else None if kind == "line" else alert.at_risk,
        late_ms=round(alert.late * SECOND),
        details=msgspec.json.encode(details),
    )


def copy_label(table: CaseTable, label: Label, name: str, author: str, at_ms: int) -> Change | None:
    """A verdict from elsewhere decides the incidents that it is clearly on. With none, it concerns no case."""
    line = table.find("line", label.subscriber)
    accounts = [other for other in table.naming(line.id) if other.kind == "account" and _named(other, label)]
    case = accounts[0] if accounts else line  # an account's alert is judged under the name of its worst line
    if label.withdrawn:
        verdict = case.verdict_on(_as_judged(case, label, at_ms))
        action = Action(name, case.kind, case.name, "undo", author, at_ms, undoes=verdict.id) if verdict else None
    else:
        action = _verdict(case, label, name, author, at_ms)
    return (key_of(action), action) if action and not table.has(key_of(action)) else None


def _verdict(case: Case, label: Label, name: str, author: str, at_ms: int) -> Action | None:
    covered = _covered(case, label, at_ms)
    if not covered:
        return None
    return Action(
        id=name,
        kind=case.kind,
        name=case.name,
        verb="fraud" if label.fraud else "normal",
        author=author,
        at_ms=at_ms,
        covers={incident.id: incident.at_risk for incident in covered},
        judged=(_as_judged(case, label, at_ms),),
    )


def _named(case: Case, label: Label) -> Incident | None:
    """The incident that a label names, by its id or by its exact time, as the engine finds it."""
    own = [incident for incident in case.incidents if incident.opening.line == label.subscriber]
    by_id = [incident for incident in own if incident.id == label.alert]
    by_time = [incident for incident in own if incident.opening.at_ms == label.at and case.kind == "line"]
    return next(iter(by_id or by_time), None)


def _as_judged(case: Case, label: Label, at_ms: int) -> Judged:
    incident = _named(case, label)
    return judged_by(incident) if incident else Judged(label.subscriber, "", label.at or at_ms)


def judged_by(incident: Incident) -> Judged:
    """A held incident has no alert, so only its time is named."""
    opening = incident.opening
    return Judged(opening.line, "" if incident.held_by else opening.id, opening.at_ms)


def _covered(case: Case, label: Label, at_ms: int) -> list[Incident]:
    """To call one alert normal says nothing of a later one. To call it fraud covers what it grew into."""
    if named := _named(case, label):
        chain = {named.id}
        for incident in reversed(case.incidents):
            if incident.id in chain:
                chain.add(incident.opening.follows)
        for incident in case.incidents if label.fraud else ():
            if incident.opening.follows and incident.opening.follows in chain and incident.opening.written_ms <= at_ms:
                chain.add(incident.id)
        return [incident for incident in case.incidents if incident.id in chain]
    if label.alert and label.at is None:
        return []
    if label.at is None:
        current = case.current.incidents if case.current else ()
        return [incident for incident in current if incident.opening.written_ms <= at_ms]
    latest_ms = label.at + DAY * label.fraud  # its `at` may be when the fraud began
    return [incident for incident in case.incidents if label.at - DAY <= incident.opening.at_ms <= latest_ms]
