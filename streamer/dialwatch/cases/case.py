"""What follows from a case's records. It is the same whatever the order in which they were read.

    an alert ──► open ──(fraud, normal, allow or close)──► closed ──(a new alert, or twice the harm)──► open
                  └────(snooze)──► snoozed ──(the time is up, a new alert, or twice the harm)──► open

Nothing but a person closes a case, and it is open while any of its alerts or lines is undecided. Only an audit expires.
An action that closes or snoozes a case names the incidents that its author saw, so it never hides one that came a
moment later.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dialwatch.cases.decisions import (
    UNDOABLE_VERBS,
    VERDICTS,
    Decisions,
    LinePart,
    closes,
    has_grown,
    in_force,
    last_word,
    outgrown,
    settle_conflicts,
)
from dialwatch.cases.incident import CaseIncident, Round, in_time_order
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action, Kind, Subject, Told
from dialwatch_core.attacks.totals import Sum, Totals, by_destination
from dialwatch_core.calls import NEVER_MS

State = Literal["open", "audit", "snoozed", "held", "closed"]


class Case(Struct, frozen=True, gc=False):
    id: str
    kind: Kind
    name: str
    incidents: tuple[CaseIncident, ...] = ()  # oldest first
    parts: tuple[LinePart, ...] = ()  # the worst first; none is empty
    has_totals: bool = False  # or else it has no exact figures
    lines: tuple[str, ...] = ()  # the costliest first
    accounts: tuple[str, ...] = ()
    ranges: tuple[str, ...] = ()  # those with an alert, and then the most called
    actions: tuple[Action, ...] = ()  # oldest first, with the undone ones
    lost: tuple[Action, ...] = ()  # those that another's action got ahead of
    told: tuple[Told, ...] = ()
    rounds: tuple[Round, ...] = ()  # each incident is in one
    current: Round | None = None  # its attack; or what waits for a decision; or else what was decided last
    waiting: tuple[CaseIncident, ...] = ()  # undecided
    decision: Action | None = None  # the latest. An attack is a fraud for as long as any of its lines is
    waits_as: State = "closed"  # its state, but for a snooze
    snoozed_until_ms: int = 0
    came_back: bool = False
    expired: bool = False  # it is only audits, and their days ended with no decision
    owner: str = ""
    causes: tuple[str, ...] = ()  # of its current incidents
    text: str = ""  # what a search looks through, in lower case
    rank: tuple[float, bool, float, int] = (0.0, False, 0.0, 0)  # harm, whether it is an attack, score, time
    at_risk: float = 0.0  # an estimate of the money

    def state(self, now_ms: int) -> State:
        return "snoozed" if self.snoozed_until_ms > now_ms else self.waits_as

    @property
    def harm(self) -> float:
        """An estimate for ranking, and never money lost. For toll fraud it is `at_risk`."""
        return self.rank[0]

    @property
    def pattern(self) -> str:
        """Such as "robocalling", if its worst part is a fraud that costs next to nothing."""
        return self.parts[0].totals.pattern if self.parts else ""

    @property
    def is_a_flood(self) -> bool:
        """Its lines are the victims, and made none of its calls."""
        return bool(self.parts) and all(part.totals.pattern and part.totals.incoming for part in self.parts)

    @property
    def worst(self) -> CaseIncident | None:
        """The incident that speaks for it: the worst of its own subject's, if that has any."""
        shown = self.current.incidents if self.current else ()
        own = tuple(one for one in shown if (one.opening.kind, one.opening.name) == (self.kind, self.name))
        return Round(own or shown, None).worst if shown else None

    @property
    def on_trunks(self) -> list[Target]:
        """What its alerts about trunks name. Those that wait come first, then parts before wholes, then the worst."""
        waiting = {one.id for one in self.waiting}
        named = {
            (one.id not in waiting, not trunk.is_narrow, -one.at_risk, -one.opening.at_ms, one.id): trunk
            for one in self.incidents
            if (trunk := one.opening.trunk)
        }
        return list(dict.fromkeys(named[rank] for rank in sorted(named)))

    @property
    def total(self) -> Sum:
        """Of its finished calls."""
        return Sum.of(part.ended for part in self.parts)

    @property
    def in_progress(self) -> Sum:
        return Sum.of(part.up for part in self.parts)

    @property
    def so_far(self) -> Sum:
        return Sum.of((self.total, self.in_progress))

    @property
    def destinations_so_far(self) -> dict[str, Sum]:
        return by_destination(sums for part in self.parts for sums in (part.totals.destinations, part.totals.up))

    @property
    def destinations(self) -> dict[str, Sum]:
        return by_destination(part.totals.destinations for part in self.parts)

    @property
    def is_money(self) -> bool:
        return any(part.totals.is_money for part in self.parts)

    @property
    def line_count(self) -> int:
        """With no totals, `lines` has only those that an alert had room for."""
        told = () if self.has_totals else (incident.opening.line_count for incident in self.incidents)
        return max((len(self.lines), *told))

    @property
    def waiting_lines(self) -> set[str]:
        return {one.line for one in self.waiting if one.line} | {part.line for part in self.parts if part.waits}

    @property
    def anchor(self) -> str:
        """What a new action hangs on: if possible an incident of the case's own subject, which outlasts the others."""
        incidents = self.current.incidents if self.current else ()
        first = min(incidents, key=lambda one: (one.opening.name != self.name, one.seniority), default=None)
        return first.id if first else next((action.anchor for action in self.actions if action.anchor), "")

    @property
    def steps(self) -> list[Action]:
        """The actions that another analyst should see before acting."""
        return [action for action in self.actions if action.verb != "note" and not action.automatic]

    @property
    def step(self) -> int:
        """It rises with each of those."""
        steps = [action.step for action in self.steps]
        return max((len(steps), *(step + 1 for step in steps if step is not None)))

    @property
    def in_force(self) -> list[Action]:
        return in_force(self.actions)

    @property
    def undoable(self) -> Action | None:
        peoples = (one for one in reversed(self.in_force) if not one.automatic)
        return next((one for one in peoples if one.verb in UNDOABLE_VERBS or one.lifts), None)

    @property
    def notes(self) -> list[Action]:
        return [action for action in self.actions if action.verb == "note"]


def case_of(
    name: str, incidents: list[CaseIncident], attack: list[Totals], written: list[Action], told: list[Told]
) -> Case:
    """It has an incident or an action. Actions on one anchor are in the order in which they were first read."""
    incidents.sort(key=in_time_order)
    actions, lost = settle_conflicts(written)
    standing = in_force(actions)
    closings = [action for action in standing if closes(action) or action.verb == "withdraw"]
    decisions = Decisions(closings)
    verdicts = Decisions(action for action in closings if action.verb in (*VERDICTS, "withdraw"))
    parts = _parts(attack, incidents, decisions, verdicts)
    decided = _decided(incidents, parts, decisions)
    waiting = [one for one in incidents if one.id not in decided and not one.has_lapsed]
    alerted = [one for one in waiting if not one.held_by]

    waits_as: State = "held" if waiting else "closed"
    if any(part.waits for part in parts) or not all(one.is_audit for one in alerted):
        waits_as = "open"
    elif alerted:
        waits_as = "audit"

    decision = last_word(standing)
    if any(one.has_totals for one in incidents):
        given = [one for one in (*(p.verdict for p in parts), *(verdicts.on(i.id) for i in incidents)) if one]
        given = given or [*decided.values(), *(part.decision for part in parts if part.decision)]
        decision = max(given, key=lambda one: (one.verb == "fraud", one.at_ms, one.id), default=None)
        rounds = _rounds_of_an_attack(incidents, decided, decision)
        current: Round | None = rounds[-1]
        decided_ms = {part.line: part.decision.at_ms for part in parts if part.decision}
        is_new = any(one.opening.written_ms > decided_ms.get(one.line, NEVER_MS) for one in alerted)
        came_back = is_new or any(part.waits and part.decision for part in parts)
    else:
        rounds = _rounds(incidents, decided)
        last = max(rounds, key=lambda one: one.decision.at_ms if one.decision else 0, default=None)
        current = Round(tuple(alerted or waiting), None) if waiting else last
        came_back = bool(decided)

    shown = current.incidents if current else ()
    lines, accounts, ranges = _names(shown, parts, bool(attack))
    kind, subject = _subject(incidents, parts, lines, actions)
    at_risk, harm = _stakes(current, parts if attack else None)
    return Case(
        id=name,
        kind=kind,
        name=subject,
        incidents=tuple(incidents),
        parts=parts,
        has_totals=bool(attack),
        lines=lines or (subject,) * (kind == "line"),
        accounts=accounts,
        ranges=ranges,
        actions=actions,
        lost=lost,
        told=tuple(sorted(told, key=lambda one: (one.receiver, one.anchor))),
        rounds=rounds,
        current=current,
        waiting=tuple(waiting),
        decision=decision,
        waits_as=waits_as,
        snoozed_until_ms=_snoozed_until_ms(standing, incidents, alerted or waiting, parts) * (waits_as != "closed"),
        came_back=waits_as == "open" and came_back,
        expired=waits_as == "closed" and not decision and bool(incidents) and all(one.has_lapsed for one in incidents),
        owner=_owner(standing),
        causes=tuple(sorted({incident.opening.cause for incident in shown})),
        text=_searched_text((name, subject, *lines, *accounts, *ranges), incidents, parts, actions),
        rank=_rank(current, parts, harm),
        at_risk=at_risk,
    )


def _parts(
    attack: list[Totals], incidents: list[CaseIncident], decisions: Decisions, verdicts: Decisions
) -> tuple[LinePart, ...]:
    """A part waits only if it has an alert, be that its range's."""
    if not attack:
        return ()
    alerts = {one.id for one in incidents if not one.held_by}
    parts = [
        LinePart(totals, totals.total, totals.in_progress, decisions.on_part(totals), verdicts.on_part(totals))
        for totals in attack
    ]
    parts.sort(key=lambda part: (-part.weight, part.totals.line, part.totals.id))
    worse = outgrown(parts)
    return tuple(
        replace(part, waits=True)
        if (not part.decision or part.decision.id in worse) and not alerts.isdisjoint(part.totals.incidents)
        else part
        for part in parts
    )


def _decided(incidents: list[CaseIncident], parts: Sequence[LinePart], decisions: Decisions) -> dict[str, Action]:
    """By incident. An account's or a range's is also decided once each of its lines is.

    So is one that is raised on a line after the decision on it, unless there has been a further call.
    """
    decided = {one.id: action for one in incidents if (action := decisions.on(one.id))}
    if not any(part.decision for part in parts):
        return decided
    grown = _have_grown(parts)
    by_line: dict[str, list[LinePart]] = {}
    by_incident: dict[str, list[LinePart]] = {}
    for part in parts:
        by_line.setdefault(part.line, []).append(part)
        for name in part.totals.incidents:
            by_incident.setdefault(name, []).append(part)
    for one in [one for one in incidents if one.id not in decided]:
        its = by_line.get(one.line, []) if one.line else by_incident.get(one.id, [])
        if its and all(part.decision for part in its):
            action = max((part.decision for part in its if part.decision), key=lambda word: (word.at_ms, word.id))
            is_later = bool(one.held_by) or one.opening.written_ms > action.at_ms
            if not one.line or (is_later and action.id not in grown):
                decided[one.id] = action
    return decided


def _have_grown(parts: Sequence[LinePart]) -> set[str]:
    """The ids of the decisions whose lines have made a call that their authors did not see."""
    calls: Counter[str] = Counter()
    for part in parts:
        calls[part.decision.id if part.decision else ""] += part.calls
    return {part.decision.id for part in parts if part.decision and calls[part.decision.id] > part.decision.calls}


def _rounds_of_an_attack(
    incidents: list[CaseIncident], decided: Mapping[str, Action], decision: Action | None
) -> tuple[Round, ...]:
    """The attack is the last. What was decided about money before there were totals keeps its own round."""
    counted = {decided[one.id].id for one in incidents if one.has_totals and one.id in decided}
    earlier = {
        one.id: one
        for one in incidents
        if one.is_about_money and not one.has_totals and one.id in decided and decided[one.id].id not in counted
    }
    attack = tuple(one for one in incidents if one.id not in earlier)
    is_about_it = decision is not None and not (earlier and decision.covers.keys() & earlier.keys())
    return (*_rounds(earlier.values(), decided), Round(attack, decision if is_about_it else None))


def _rounds(incidents: Iterable[CaseIncident], decided: Mapping[str, Action]) -> tuple[Round, ...]:
    """An incident that was decided like the one that it continues belongs to that one's round."""
    groups: dict[str, list[CaseIncident]] = {}
    group_of: dict[str, str] = {}
    for incident in incidents:
        decision = decided.get(incident.id)
        earlier = decided.get(incident.continues)
        group = decision.id if decision else ""
        if decision and earlier and earlier.verb == decision.verb:
            group = group_of.get(incident.continues, group)
        group_of[incident.id] = group
        groups.setdefault(group, []).append(incident)
    return tuple(Round(tuple(group), decided.get(group[0].id)) for group in groups.values())


def _names(
    incidents: Sequence[CaseIncident], parts: Sequence[LinePart], has_totals: bool
) -> tuple[tuple[str, ...], ...]:
    """Its lines, accounts and ranges. Only for want of totals does it go by the few that the alerts name."""
    openings = [incident.opening for incident in incidents]
    lines = [part.line for part in parts] + [one.name for one in openings if one.kind == "line"]
    accounts = [part.totals.account for part in parts] + [one.account for one in openings]
    ranges = [one.name for one in openings if one.kind == "range"]
    if has_totals:
        called: dict[str, int] = {}
        for part in parts:
            for prefix, calls in part.totals.ranges.items():
                called[prefix] = called.get(prefix, 0) + calls
        ranges += sorted(called, key=lambda prefix: (-called[prefix], prefix))
    else:
        lines += [line for one in openings for line in one.lines]
        ranges += [prefix for one in openings for prefix in one.ranges]
    return tuple(tuple(filter(None, dict.fromkeys(names))) for names in (lines, accounts, ranges))


def _subject(
    incidents: list[CaseIncident], parts: Sequence[LinePart], lines: Sequence[str], actions: Sequence[Action]
) -> Subject:
    """An attack on many lines is named by the account or range that has most of them. An account wins a tie.

    A country names it only for want of those.
    """
    if parts and len(lines) == 1 and all(part.line for part in parts):
        return "line", lines[0]
    sizes = Counter(one for part in parts for one in set(part.totals.incidents.values()) if one[0] != "line")
    if sizes:
        countries = {("range", one.opening.name) for one in incidents if one.is_on_a_country}
        return min(sizes, key=lambda subject: (subject in countries, -sizes[subject], subject))
    first = min(incidents, key=lambda one: bool(one.line)).opening if incidents else actions[0]
    return first.kind, first.name


def _snoozed_until_ms(
    standing: list[Action], incidents: list[CaseIncident], waiting: list[CaseIncident], parts: Sequence[LinePart]
) -> int:
    """A new alert on what was snoozed ends it. A merge ends it only by making the case much worse."""
    for action in reversed(standing):
        if action.verb == "snooze":
            snoozed = {one.opening.name for one in incidents if one.id in action.covers}
            is_new = any(one.id not in action.covers and one.opening.name in snoozed for one in waiting)
            return 0 if is_new or not snoozed or has_grown(parts, action) else action.until_ms
    return 0


def _owner(standing: list[Action]) -> str:
    """A case that comes back is nobody's. The closing of another case, which has since joined it, does not count."""
    for place, take in reversed(list(enumerate(standing))):
        if take.verb == "release":
            break
        if take.verb == "take":
            later = [action for action in standing[place:] if closes(action)]
            if not any(not take.anchor or take.anchor in (one.anchor, *one.covers) for one in later):
                return take.author
            break
    return ""


def _searched_text(
    names: Iterable[str], incidents: Iterable[CaseIncident], parts: Iterable[LinePart], actions: Iterable[Action]
) -> str:
    texts = [*names, *(action.text for action in actions)]
    texts += [name for part in parts for sums in (part.totals.destinations, part.totals.up) for name in sums]
    texts += [part.totals.pattern for part in parts]
    for incident in incidents:
        opening = incident.opening
        texts += [opening.id, opening.account, incident.summary, opening.called, *opening.ranges, *opening.lines]
        texts += [opening.trunk.caller_id, opening.trunk.destination] if opening.trunk else []
    return "\n".join(dict.fromkeys(texts)).lower()


def _stakes(current: Round | None, parts: Sequence[LinePart] | None) -> tuple[float, float]:
    """The money at risk, and the harm. What has been found honest has neither."""
    if parts is None:
        at_risk = current.at_risk if current else 0.0
        return at_risk, at_risk
    suspect = [part for part in parts if part.waits or not part.verdict or part.is_fraud] or parts
    return (
        sum(part.totals.probability * part.cost for part in suspect),
        sum(part.totals.probability * part.weight for part in suspect),
    )


def _rank(current: Round | None, parts: Sequence[LinePart], harm: float) -> tuple[float, bool, float, int]:
    if current is None:
        return harm, False, 0.0, 0
    worst = current.worst
    if current.is_audit and not parts:
        return 0.0, False, -1.0, worst.opening.at_ms  # after every other case
    return harm, worst.is_about_money or bool(parts), worst.opening.score, current.incidents[-1].opening.at_ms
