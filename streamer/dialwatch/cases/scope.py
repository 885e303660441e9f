"""What an action on a case is on: which incidents and lines it decides, what it teaches, blocks or allows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import CLOSING_VERBS, VERDICTS, LinePart
from dialwatch.cases.incident import CaseIncident
from dialwatch.errors import UserError
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action, Judged, Subject
from dialwatch_core.calls import DAY

MOST_LABELS_A_LINE = 5
MOST_LABELLED = 25  # lines of one verdict, the costliest first. Each label is a step of the model
MOST_ALLOWED = 100  # lines of one action, likewise
MOST_TARGETS = 1000  # this and the next two, so that an action fits one message
MOST_COVERED = 10_000  # incidents
MOST_PARTS = 15_000  # any others share the decision on their range


@dataclass(frozen=True)
class Choice:
    """What an analyst was shown, and which lines they chose."""

    seen: Collection[str] = ()  # ids of incidents
    left_out: Collection[str] = ()  # lines
    only: str = ""  # a line
    moment_ms: int | None = None  # that a verdict is on, if no incident was shown
    narrow: Target | None = None  # the one offer to block, if not the usual
    whole: bool = False  # to block a whole trunk
    listed_ms: int | None = None  # when the newest block or allowance that they saw was made


def to_be_seen(case: Case) -> list[str]:
    """The incidents that a decision on it is on. Of too many, those that wait come first, and a next has the rest."""
    waiting = {one.id for one in case.waiting}
    shown = sorted(
        case.current.incidents if case.current else (), key=lambda one: (bool(one.line), one.id not in waiting)
    )
    return [one.id for one in shown[:MOST_COVERED]]


def scoped(action: Action, case: Case, choice: Choice) -> Action:
    action = replace(action, anchor=case.anchor)
    verb = action.verb
    if verb == "undo" and (undone := case.undoable):
        return replace(action, undoes=undone.id, anchor=undone.anchor or action.anchor)
    if verb == "block" and action.targets is None and (scopes := _with_incoming(case, choice)):
        return _with_scopes(action, scopes)
    if verb == "block" and not choice.whole and (named := _on_trunks(case, choice)):
        if not (target := choice.narrow or next((one for one in named if one.is_narrow), None)):
            raise UserError("Nothing was blocked. No alert names a part of this trunk, so choose what to block.")
        return _with_scopes(replace(action, everything=True), [target])
    if verb == "unblock" and action.targets is None and (narrow := narrow_targets_of(case, choice)):
        return _with_scopes(action, [*narrow, *as_targets(targets_of(case, verb, choice))])
    if verb in ("block", "unblock", "allow", "disallow") and action.targets is None and _is_on_many(case):
        action = replace(action, targets=targets_of(case, verb, choice))
    incidents = [one for one in case.incidents if one.id in choice.seen]
    seen = {one.id for one in incidents}
    parts = [part for part in case.parts if not seen.isdisjoint(part.totals.incidents)]
    if verb == "snooze":
        return covering(action, incidents, parts)
    if verb not in CLOSING_VERBS or (verb == "allow" and case.waits_as == "closed"):  # then the verdict stands
        return action
    if verb in VERDICTS and not incidents:
        line = choice.only or (case.name if case.kind == "line" else "")
        at_the_moment = (Judged(line, "", choice.moment_ms),) if line and choice.moment_ms else ()
        earlier = case.decision.judged if case.decision and not case.decision.covers else ()
        return replace(action, judged=at_the_moment or earlier or (Judged(),) * (case.kind == "range"))
    return _deciding(action, case, choice, incidents, parts)


def _with_incoming(case: Case, choice: Choice) -> list[Target]:
    """What to block, if any of that is incoming calls."""
    if choice.narrow:
        return [choice.narrow] if choice.narrow.callers else []
    targets = to_block(case, choice)
    if case.is_a_flood and not targets:
        raise UserError("Nothing was blocked. The flood's callers share no number or range that could be refused.")
    is_on_a_trunk = _on_trunks(case, choice) and not choice.whole and not case.is_a_flood
    return targets if any(one.callers for one in targets) and not is_on_a_trunk else []


def _on_trunks(case: Case, choice: Choice) -> list[Target]:
    return [one for one in case.on_trunks if not choice.only or one.subject == ("line", choice.only)]


def incoming_offers(case: Case) -> list[Target]:
    """A flood's busiest callers, for its line alone; or a wangiri's range, for every line."""
    if case.is_a_flood:
        return [Target("line", part.line, callers=prefix) for part in case.parts for prefix in part.totals.callers]
    ringing = dict.fromkeys(one.opening.name for one in case.incidents if one.opening.cause == "wangiri")
    return [Target("range", prefix, callers=prefix) for prefix in ringing]


def to_block(case: Case, choice: Choice | None = None) -> list[Target]:
    """The whole of it. A flood's victim keeps its outgoing calls."""
    if case.is_a_flood:
        return incoming_offers(case)
    rings = [] if choice and choice.only else incoming_offers(case)
    return [*as_targets(targets_of(case, "block", choice)), *rings][:MOST_TARGETS]


def narrow_offers(case: Case) -> list[Target]:
    """Exactly what its alerts name. After those come their caller ids, wherever they may call next."""
    named = [one for one in case.on_trunks if one.is_narrow]
    anywhere = [one._replace(destination="") for one in named if one.caller_id]
    return list(dict.fromkeys([*named, *anywhere, *incoming_offers(case)]))


def narrow_targets_of(case: Case, choice: Choice | None = None) -> list[Target]:
    """Those that it offers, and any others that have been blocked on it."""
    only = choice.only if choice else ""
    known = dict.fromkeys([*narrow_offers(case), *(scope for action in case.actions for scope in action.scopes)])
    return [one for one in known if one.is_narrow and (not only or one.subject == ("line", only))][:MOST_TARGETS]


def as_targets(subjects: Iterable[Subject]) -> list[Target]:
    return [Target(kind, name) for kind, name in subjects if kind != "model"]


def _with_scopes(action: Action, scopes: Sequence[Target]) -> Action:
    return replace(action, scopes=tuple(scopes), targets=tuple(dict.fromkeys(one.subject for one in scopes)))


def covering(action: Action, incidents: Sequence[CaseIncident], parts: Sequence[LinePart]) -> Action:
    shared_first = sorted(incidents, key=lambda one: bool(one.line))
    return replace(
        action,
        covers={one.id: one.at_risk for one in shared_first[:MOST_COVERED]},
        attacks=tuple(part.totals.id for part in parts[:MOST_PARTS]),
        calls=sum(part.calls for part in parts),
        cost=sum((part.weight for part in parts), 0.0),
    )


def _deciding(
    action: Action, case: Case, choice: Choice, incidents: list[CaseIncident], parts: list[LinePart]
) -> Action:
    """It is on the lines that wait. If none does, it is a correction, and is on them all."""
    every = {part.line for part in parts} | {one.line for one in incidents if one.line}
    waiting = case.waiting_lines & every
    lines = {choice.only} & every if choice.only else every if case.waits_as == "closed" else waiting
    left_out = lines.intersection(choice.left_out)
    lines = lines - left_out
    if (choice.only or left_out) and not lines:
        return action

    # To clear a range, or to close an account's alert with no verdict, speaks for all its lines.
    is_fraud = action.verb == "fraud"
    is_last_word = not left_out and waiting <= lines
    has_other_fraud = any(part.is_fraud and part.line not in lines for part in case.parts)
    undecided = {one.id for one in case.waiting}
    chosen = [part for part in parts if part.line in lines]
    theirs = {name for part in chosen for name in part.totals.incidents}

    def is_covered(one: CaseIncident) -> bool:
        if one.line:
            return one.line in lines
        if is_last_word:
            return one.id in undecided or lines == every or (is_fraud and one.id in theirs)
        return is_fraud and not choice.only and one.id in theirs

    covered = list(filter(is_covered, incidents))
    out = [part.totals.id for part in parts if part.line in left_out]
    action = replace(
        covering(action, covered, chosen), left_out=(*out, *(one.id for one in incidents if one.line in left_out))
    )
    if action.verb not in VERDICTS:
        return action
    taught = [
        one
        for one in covered
        if one.line
        or (
            not (has_other_fraud and not is_fraud)
            and (one.opening.kind == "range" or one.opening.line in lines or not one.has_totals)
        )
    ]
    judged = _to_judge(case, taught, is_fraud)
    if not _is_on_many(case):
        return replace(action, judged=judged)
    named: list[Subject] = [(one.opening.kind, one.opening.name) for one in covered if not one.line]
    named += [("line", line) for line in case.lines if line in lines]
    return replace(action, judged=judged, targets=tuple(dict.fromkeys(named))[:MOST_TARGETS])


def _to_judge(case: Case, incidents: list[CaseIncident], fraud: bool) -> tuple[Judged, ...]:
    """A correction also replaces all that was taught of these incidents before."""
    by_line: dict[str, list[CaseIncident]] = {line: [] for line in case.lines}
    for one in incidents:
        if one.opening.line:
            by_line.setdefault(one.opening.line, []).append(one)
    alerted = [its for its in by_line.values() if its][:MOST_LABELLED]
    judged = [one.judged for one in incidents if one.opening.kind == "range" and _speaks_for(case, one)]
    judged += [one.judged for its in alerted for one in _telling(its, fraud)[-MOST_LABELS_A_LINE:]]
    before = {one for action in case.in_force for one in action.judged}
    judged += [one.judged for one in incidents if one.judged in before]
    return tuple({(one.line, one.at_ms, one.range): one for one in judged}.values())


def _telling(incidents: list[CaseIncident], fraud: bool) -> list[CaseIncident]:
    """A fraud is taught by a line's worst alert and those within a day of it. It may also have had an honest audit."""
    if not fraud:
        return incidents
    worst = max(incidents, key=lambda one: (not one.is_audit, one.at_risk))
    near = [one for one in incidents if abs(one.opening.at_ms - worst.opening.at_ms) <= DAY]
    return [one for one in near if not one.is_audit] or near


def _speaks_for(case: Case, incident: CaseIncident) -> bool:
    """A verdict on a narrower attack neither makes a whole country suspect nor clears it, and a block spares it."""
    return not incident.is_on_a_country or incident.opening.name == case.name


def _is_on_many(case: Case) -> bool:
    return case.has_totals and case.kind != "line"


def targets_of(case: Case, verb: str, choice: Choice | None = None) -> tuple[Subject, ...]:
    """What a block or an entry on the allow-list is for, or what to lift one is for."""
    choice = choice or Choice()
    if not _is_on_many(case):
        return ((case.kind, case.name),)
    if choice.only in case.lines:
        return (("line", choice.only),)
    alerted: dict[Subject, None] = {(one.opening.kind, one.opening.name): None for one in case.incidents}
    shared: list[Subject] = list(dict.fromkeys([(case.kind, case.name), *(s for s in alerted if s[0] != "line")]))
    accounts = [subject for subject in shared if subject[0] == "account"]
    if verb == "unblock":
        return (*shared, *_as_subjects(sorted(case.lines, key=lambda line: ("line", line) not in alerted)))[
            :MOST_TARGETS
        ]
    if verb != "block" and case.kind == "range":
        return ((case.kind, case.name),)
    if verb != "block":
        lines = [line for line in case.lines if line not in choice.left_out]
        return (*accounts, *_as_subjects(lines[:MOST_ALLOWED]))

    # A line that only rang a range back is its victim. An account with an honest line is blocked line by line.
    spared = {*choice.left_out, *(p.line for p in case.parts if p.verdict and not p.is_fraud and not p.waits)}
    if spared >= set(case.lines):
        spared = set(choice.left_out)
    account_of = {part.line: ("account", part.totals.account) for part in case.parts}
    whole = [account for account in accounts if account not in {account_of.get(line) for line in spared}]
    hacked = [line for line in case.lines if ("line", line) in alerted or account_of.get(line) in accounts]
    lines = [line for line in hacked if line not in spared and account_of.get(line) not in whole]
    wider = {one.opening.name for one in case.incidents if not _speaks_for(case, one)}
    ranges = [one for one in shared if one[0] == case.kind == "range" and one[1] not in wider]
    return (*ranges, *whole, *_as_subjects(lines))[:MOST_TARGETS]


def _as_subjects(lines: Iterable[str]) -> list[Subject]:
    return [("line", line) for line in lines]
