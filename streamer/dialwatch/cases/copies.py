"""Making a case's records from what happens outside the page: alerts, totals, automatic blocks, their lifts, labels."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec.structs import replace

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import LinePart, in_force
from dialwatch.cases.incident import CaseIncident
from dialwatch.cases.links import case_id
from dialwatch.cases.scope import covering
from dialwatch.cases.table import CaseTable, Change, key_of
from dialwatch.records.times import parse_time
from dialwatch.storage.blocks import KEPT_AFTER_END_MS, Block, Lift, Target
from dialwatch.storage.cases import Action, Copy, Judged, Kind, Opening, Sequel
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import DAY, SECOND
from dialwatch_core.learning.labels import Label
from dialwatch_core.numbers.prefixes import range_of

_DETAILS = ("reasons", "roles", "intruder", "calls", "numbers")
_LIFTED_FOR = {"verdict": "It was judged normal.", "allowed": "It was put on the allow-list."}


class _Reason(msgspec.Struct):
    text: str


class _Role(msgspec.Struct):
    share: float
    behaviour: list[str]
    name: str = ""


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


class _Trunk(msgspec.Struct):
    caller_id: str | None = None
    destination: str | None = None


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
    line_count: int = 0
    trunk: _Trunk | None = None


def details_of(opening: Opening) -> Details:
    return msgspec.json.decode(opening.details, type=Details)


def copy_alert(
    table: CaseTable, record: dict[str, Any], written_ms: int, origin: tuple[int, int] | None = None
) -> Change | None:
    """None if the table has it already. A record that is no alert raises ValueError or UserError."""
    alert = msgspec.convert(record, _Alert)
    is_on_an_account = alert.account and (alert.cause == "account" or not alert.subscriber)
    kind: Kind = "range" if alert.range else "account" if is_on_an_account else "line"
    name = {"range": alert.range, "account": alert.account or "", "line": alert.subscriber}[kind]
    subject = case_id(kind, name)
    if alert.state == "open":
        key = f"opening/{subject}/{alert.id}"
        return None if table.has(key) else (key, replace(_opening(alert, kind, name, written_ms), origin=origin))
    key = f"closing/{subject}/{alert.id}"
    if table.has(key) or not table.has(f"opening/{subject}/{alert.id}"):
        return None
    return key, Sequel(alert.at_risk, _summary(alert), parse_time(alert.at, "UTC"))


def _summary(alert: _Alert) -> str:
    return alert.summary or "; ".join(reason.text for reason in alert.reasons[:2])


def _opening(alert: _Alert, kind: Kind, name: str, written_ms: int) -> Opening:
    intruder = alert.intruder if alert.cause in ("intruder", "ceiling") else None
    numbers = [call.peer for call in intruder.calls if call.peer and call.peer.startswith("+")] if intruder else []
    pricing = alert.intruder.calls if alert.intruder else []
    details = Details(**{field: getattr(alert, field) for field in _DETAILS})
    if intruder:
        details.calls = []  # the high-cost ones tell more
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
        called=" ".join(dict.fromkeys([*alert.numbers, *(f"{c.peer or ''} {c.destination}" for c in pricing)])),
        since_ms=parse_time(intruder.since, "UTC") if intruder and intruder.since else None,
        cost=intruder.cost if intruder else None if kind == "line" else alert.at_risk,
        late_ms=round(alert.late * SECOND),
        details=msgspec.json.encode(details),
        line_count=alert.line_count,
        trunk=_trunk(alert, kind),
    )


def _trunk(alert: _Alert, kind: Kind) -> Target | None:
    """It is the line that the alert is on, and for any other alert the account, if there is one."""
    whole = Target("account", alert.account) if alert.account and kind != "line" else Target("line", alert.subscriber)
    if alert.trunk is None:
        return None
    if not whole.name:  # each caller is a line, and no account names their trunk
        return Target("range", alert.range, alert.trunk.caller_id) if alert.trunk.caller_id else None
    return whole._replace(caller_id=alert.trunk.caller_id or "", destination=alert.trunk.destination or "")


def copy_totals(table: CaseTable, totals: Totals, written_ms: int) -> Change | None:
    """None if the table has this revision, or a later one."""
    copy = Copy(totals, written_ms)
    held = table.record(key_of(copy))
    return None if held and held.totals.revision >= totals.revision else (key_of(copy), copy)


def copy_block(table: CaseTable, block: Block) -> Change | None:
    """Of an automatic block. People's blocks are actions already."""
    action = Action(block.id, block.kind, block.target, "block", block.author, block.made_ms, result=f"{block.reason}.")
    action = replace(action, until_ms=block.until_ms, anchor=block.alert, automatic=True)
    action = replace(action, scopes=(block.scope,) * block.scope.is_narrow, everything=block.all_calls)
    is_new = block.automatic and not block.report_only and not table.has(key_of(action))
    return (key_of(action), action) if is_new else None


def copy_lift(table: CaseTable, block_id: str, lift: Lift) -> Change | None:
    """Of an automatic block, by a normal verdict or an allowance. People's lifts are actions already."""
    block = table.automatic_block(block_id)
    if block is None or lift.cause == "removed" or lift.at_ms >= block.until_ms or _lifts_of(table, block, lift.at_ms):
        return None
    action = replace(block, id=f"{block_id}-{lift.at_ms}", verb="unblock", until_ms=0, lifts=(block_id,))
    action = replace(action, at_ms=max(lift.at_ms, block.at_ms + 1), result=_LIFTED_FOR[lift.cause])
    return None if table.has(key_of(action)) else (key_of(action), action)


def copy_restoring(table: CaseTable, block_id: str, at_ms: int) -> Change | None:
    """Such a lift is deleted when its cause is taken back. A week after it, that is only tidying."""
    block = table.automatic_block(block_id)
    lift = next((one for one in _lifts_of(table, block, at_ms) if one.automatic), None) if block else None
    if lift is None or at_ms >= lift.at_ms + KEPT_AFTER_END_MS:
        return None
    undo = replace(lift, id=f"{lift.id}-undo", verb="undo", at_ms=at_ms, undoes=lift.id, lifts=())
    return None if table.has(key_of(undo)) else (key_of(undo), replace(undo, result="The block holds again."))


def _lifts_of(table: CaseTable, block: Action, at_ms: int) -> list[Action]:
    """Those that stood at that time, so that a record which is read again changes nothing."""
    actions = [one for one in table.holding(block).actions if one.at_ms <= at_ms]
    return [one for one in in_force(actions) if block.id in one.lifts]


def copy_label(table: CaseTable, label: Label, name: str, author: str, at_ms: int) -> Change | None:
    """A verdict from elsewhere decides what it is clearly on. With nothing, it may be a fraud that no alert found."""
    line = label.subscriber
    action = Action(name, "line", line, "fraud" if label.fraud else "normal", author, at_ms)
    if table.has(key_of(action)):
        return None
    cases = table.around("line", line)
    found = _named(cases, label)
    action = replace(action, judged=(found[1].judged if found else Judged(line, "", label.at or at_ms),))
    if label.withdrawn:
        made = _withdrawal(table, action)
    elif not found:
        made = _verdict_at(table.of("line", line), label, action)
        if made is None and label.fraud and not label.alert:
            made = replace(action, needs_totals=True)
    elif found[1].line:
        made = _verdict_on_an_alert(*found, action)
    else:  # an account's alert is judged under the name of its worst line
        made = verdict_on_shared(found[0], [found[1]], replace(action, kind="account", name=found[1].opening.name))
    return (key_of(made), made) if made and not table.has(key_of(made)) else None


def verdict_on_shared(case: Case, shared: list[CaseIncident], action: Action) -> Action:
    """A verdict on an account's or a range's alerts is one on their lines, unless those were judged by themselves.

    To call it normal says nothing of a line that has an undecided alert of its own.
    """
    ids = {one.id for one in shared}
    alerted = {one.line for one in case.waiting}

    def follows(part: LinePart) -> bool:
        if part.verdict:
            return not ids.isdisjoint(part.verdict.covers)
        return action.verb == "fraud" or part.line not in alerted

    theirs = [part for part in case.parts if not ids.isdisjoint(part.totals.incidents)]
    parts = list(filter(follows, theirs))
    lines = {part.line for part in parts}
    own = [one for one in case.incidents if one.line in lines and one.opening.written_ms <= action.at_ms]
    left_out = tuple(part.totals.id for part in theirs if part.line not in lines and not part.decision)
    return replace(covering(action, [*shared, *own], parts), anchor=shared[0].id if shared else "", left_out=left_out)


def _named(cases: list[Case], label: Label) -> tuple[Case, CaseIncident] | None:
    """The incident that a label names, by its id or by its exact time, as the engine finds it."""
    own = [(case, one) for case in cases for one in case.incidents if one.opening.line == label.subscriber]
    by_id = [pair for pair in own if pair[1].id == label.alert]
    by_time = [pair for pair in own if pair[1].opening.at_ms == label.at and pair[1].line]
    return min(by_id or by_time, key=lambda pair: pair[1].id, default=None)


def _withdrawal(table: CaseTable, action: Action) -> Action | None:
    """Of a verdict on many lines, only this line's is taken back."""
    stands = table.verdict_on(action.judged[0])
    if stands is None or stands[1].alert != action.judged[0].alert:
        return None
    verdict = stands[0]
    if not verdict.targets:
        undo = replace(action, verb="undo", judged=(), undoes=verdict.id, anchor=verdict.anchor)
        return replace(undo, kind=verdict.kind, name=verdict.name)
    case = table.holding(verdict)
    own = [one.id for one in case.incidents if one.line == action.name]
    parts = [part.totals.id for part in case.parts if part.line == action.name]
    return replace(action, verb="withdraw", judged=(), anchor=verdict.anchor, left_out=(*own, *parts))


def _verdict_on_an_alert(case: Case, named: CaseIncident, action: Action) -> Action:
    """To call one alert normal says nothing of a later one. To call it fraud covers what it grew into."""
    own = [one for one in case.incidents if one.line == named.line]
    grew = [one for one in own if action.verb == "fraud" and one.opening.written_ms <= action.at_ms]
    if case.has_totals:
        chain = {one.id for one in grew} | {one.id for one in own if one.opening.at_ms <= named.opening.at_ms}
    else:
        chain = {named.id}
        for one in reversed(own):
            if one.id in chain and one.opening.follows:
                chain.add(one.opening.follows)
        for one in grew:
            if one.opening.follows in chain:
                chain.add(one.id)
    parts = [part for part in case.parts if part.line == named.line]
    return replace(covering(action, [one for one in own if one.id in chain], parts), anchor=named.id)


def _verdict_at(cases: list[Case], label: Label, action: Action) -> Action | None:
    """On the line's case at that time, be it only one of a range's lines. With no time, on its latest case."""
    if label.alert and label.at is None:
        return None
    found = []
    for case in cases:
        own = [one for one in case.incidents if one.line == label.subscriber]
        parts = [part for part in case.parts if part.line == label.subscriber]
        if label.at is None:
            shown = case.current.incidents if case.current else ()
            if not any(one.opening.written_ms <= action.at_ms for one in shown):
                continue
            own = [one for one in shown if one in own and one.opening.written_ms <= action.at_ms]
            distance = (case.waits_as != "open", -case.rank[3])
        else:
            latest_ms = label.at + DAY * label.fraud  # its `at` may be when the fraud began
            spans = [(part.totals.first_ms, part.totals.last_ms) for part in parts]
            if any(first_ms <= latest_ms and label.at - DAY <= last_ms for first_ms, last_ms in spans):
                is_known = label.fraud and all(one.opening.written_ms <= action.at_ms for one in own)
                own = [one for one in own if is_known or one.opening.at_ms <= latest_ms]
            else:
                own = [one for one in own if label.at - DAY <= one.opening.at_ms <= latest_ms]
                parts = parts if any(one.has_totals for one in own) else []
            spans += [(one.opening.at_ms, one.opening.at_ms) for one in own]
            away_ms = min((max(first - label.at, label.at - last, 0) for first, last in spans), default=0)
            distance = (not case.has_totals, away_ms)
        if own or parts:
            anchor = own[0].id if own else case.anchor
            found.append((distance, replace(covering(action, own, parts), anchor=anchor)))
    return min(found, key=lambda one: one[0])[1] if found else None
