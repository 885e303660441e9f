"""What follows from a case's records. It is the same whatever the order in which they were read.

    an alert ──► open ──(fraud, normal, allow or close)──► closed ──(a new alert, or twice the money)──► open
                  └────(snooze)──► snoozed ──(the time is up, a new alert, or twice the money)──► open

Nothing but a person closes a case. An action that closes or snoozes one names the incidents that its author saw, so
it never hides one that came a moment later.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from dialwatch.storage.cases import Action, Judged, Kind, Opening, Sequel
from dialwatch_core.calls import DAY
from dialwatch_core.incidents.incident import Standing

WORSE = 2.0  # times the money that was at risk when somebody decided
VERDICTS = ("fraud", "normal")
CLOSING_VERBS = (*VERDICTS, "close", "allow")
UNDOABLE_VERBS = (*CLOSING_VERBS, "block", "take", "snooze")
_CAUSES_BY_SCORE = ("codebook", "novelty", "audit")

State = Literal["open", "audit", "snoozed", "held", "closed"]


def case_id(kind: str, name: str) -> str:
    return hashlib.blake2b(f"{kind}:{name}".encode(errors="replace"), digest_size=8).hexdigest()


class Incident(Struct, frozen=True, gc=False):
    opening: Opening  # a held incident has no alert, so one is made up for it, with the cause `held`
    at_risk: float  # the most that it has come to
    summary: str  # the latest sentence that is about so much
    closing: Sequel | None = None
    in_progress: int = 0
    held_by: str | None = None
    continues: str = ""  # the earlier incident whose calls it counts again

    @property
    def id(self) -> str:
        return self.opening.id

    @property
    def happened_ms(self) -> int:
        """When the calls behind its alert ended."""
        return self.opening.at_ms - self.opening.late_ms

    @property
    def is_about_money(self) -> bool:
        return self.at_risk > 0 if self.held_by else self.opening.cause not in _CAUSES_BY_SCORE

    @property
    def is_audit(self) -> bool:
        return self.opening.cause == "audit"

    def is_worse_than_at(self, action: Action) -> bool:
        """Of an incident that the action covers. A line that alerted on its score escalates to a new incident."""
        return self.is_about_money and self.at_risk > WORSE * action.covers[self.id] > 0


class Round(Struct, frozen=True, gc=False):
    """The incidents that were decided together, or those that still wait. Reports count each round as one case."""

    incidents: tuple[Incident, ...]  # oldest first
    decision: Action | None

    @property
    def at_risk(self) -> float:
        """Of an incident and the one that it continues, only the larger is added."""
        most: dict[str, float] = {}
        for incident in self.incidents:
            most[incident.id] = max(incident.at_risk, most.pop(incident.continues, 0))
        return sum(most.values())

    @property
    def worst(self) -> Incident:
        return max(self.incidents, key=lambda one: (not one.is_audit, one.at_risk, one.opening.at_ms))

    @property
    def first(self) -> Incident:
        """What it is dated by. An older alert on the line's score, or an audit, does not date a raid."""
        return min(self.incidents, key=lambda one: (bool(one.held_by), not one.is_about_money, one.is_audit))

    @property
    def is_audit(self) -> bool:
        return all(incident.is_audit for incident in self.incidents)


class Case(Struct, frozen=True, gc=False):
    id: str
    kind: Kind
    name: str
    incidents: tuple[Incident, ...] = ()  # oldest first
    actions: tuple[Action, ...] = ()  # oldest first, with the undone ones
    lost: tuple[Action, ...] = ()  # those that another's action got ahead of
    rounds: tuple[Round, ...] = ()  # each incident is in one
    current: Round | None = None  # what waits for a decision; otherwise what was decided last
    waits_as: State = "closed"  # its state, but for a snooze
    snoozed_until_ms: int = 0
    came_back: bool = False
    owner: str = ""
    causes: tuple[str, ...] = ()  # of its current incidents
    text: str = ""  # what a search looks through, in lower case
    rank: tuple[float, bool, float, int] = (0.0, False, 0.0, 0)  # money, whether it is about money, score, time

    def state(self, now_ms: int) -> State:
        return "snoozed" if self.snoozed_until_ms > now_ms else self.waits_as

    @property
    def at_risk(self) -> float:
        return self.rank[0]

    @property
    def step(self) -> int:
        """It rises with every action that another analyst should see before acting."""
        return sum(action.verb != "note" for action in self.actions)

    @property
    def in_force(self) -> list[Action]:
        return _in_force(self.actions)

    @property
    def decision(self) -> Action | None:
        return next((action for action in reversed(self.in_force) if _closes(action)), None)

    @property
    def undoable(self) -> Action | None:
        return next((action for action in reversed(self.in_force) if action.verb in UNDOABLE_VERBS), None)

    @property
    def notes(self) -> list[Action]:
        return [action for action in self.actions if action.verb == "note"]

    @property
    def allowance(self) -> Action | None:
        """What put it on the allow-list, though that may have run out. A fraud verdict on the page takes it off."""
        for action in reversed(self.in_force):
            if action.verb == "allow":
                return action
            if action.verb == "disallow" or (action.verb == "fraud" and action.step is not None):
                break
        return None

    def verdict_on(self, judged: Judged) -> Action | None:
        """The one that stands."""
        return next((action for action in reversed(self.in_force) if judged in action.judged), None)


def case_of(case: str, records: Mapping[str, Any]) -> Case | None:
    """`records` are by key, in the order in which they were first read. A standing is among them, as `standing`."""
    incidents = _incidents(case, records)
    written = [record for record in records.values() if isinstance(record, Action)]
    if not incidents and not written:
        return None
    subject = incidents[0].opening if incidents else written[0]
    actions, lost = _settle_conflicts(written)
    in_force = _in_force(actions)
    decisions = {name: action for action in in_force if _closes(action) for name in action.covers}
    waiting = [one for one in incidents if one.id not in decisions or one.is_worse_than_at(decisions[one.id])]
    alerted = [incident for incident in waiting if not incident.held_by]
    rounds = _rounds(incidents, decisions)

    current = Round(tuple(alerted or waiting), None) if waiting else None
    waits_as: State = "closed"
    if current:
        waits_as = "held" if not alerted else "audit" if current.is_audit else "open"
    elif rounds:
        current = max(rounds, key=lambda decided: decided.decision.at_ms if decided.decision else 0)
    return Case(
        id=case,
        kind=subject.kind,
        name=subject.name,
        incidents=incidents,
        actions=actions,
        lost=lost,
        rounds=rounds,
        current=current,
        waits_as=waits_as,
        snoozed_until_ms=_snoozed_until_ms(in_force, alerted or waiting),
        came_back=waits_as == "open" and bool(decisions),
        owner=_owner(in_force),
        causes=tuple({incident.opening.cause for incident in current.incidents}) if current else (),
        text=_searched_text(subject.name, incidents, actions),
        rank=_rank(current) if current else (0.0, False, 0.0, 0),
    )


def _incidents(case: str, records: Mapping[str, Any]) -> tuple[Incident, ...]:
    incidents = []
    for record in records.values():
        if isinstance(record, Opening):
            closing = records.get(f"closing/{case}/{record.id}")
            told = [news for news in (records.get(f"worst/{case}/{record.id}"), record) if news]
            worst = max(told, key=lambda news: news.at_risk)
            summary = record.summary if record.cause in _CAUSES_BY_SCORE else worst.summary or record.summary
            at_risk = max(worst.at_risk, closing.at_risk if closing else 0)
            if at_risk > 1.2 * (worst if summary == worst.summary else record).at_risk + 1:
                summary += f"; since then it has come to {at_risk:,.2f}"
            incidents.append(Incident(record, at_risk, summary, closing, 0))
        elif isinstance(record, Standing) and record.held_by:
            summary = record.summary or "Unusual calling"
            opening = Opening(record.id, "line", record.name, record.at_ms, 0, "held", summary, 0, line=record.name)
            incidents.append(Incident(opening, record.at_risk, summary, None, record.in_progress, record.held_by))
    incidents.sort(key=lambda one: (one.opening.at_ms, bool(one.opening.follows)))
    earlier = None
    for place, incident in enumerate(incidents):
        if earlier and _counts_again(incident, earlier):
            incidents[place] = replace(incident, continues=earlier.id)
        earlier = earlier if incident.is_audit else incident
    return tuple(incidents)


def _counts_again(later: Incident, earlier: Incident) -> bool:
    """Money covers 24 hours. So does a new incident's, when the allow-list or a correction has closed the last early.

    The alert that a verdict raises on a range covers two weeks.
    """
    reach_ms = 14 * DAY if later.opening.cause == "verdict" else DAY
    began_by_then = later.opening.since_ms is not None and later.opening.since_ms <= earlier.opening.at_ms
    return bool(later.opening.follows) or began_by_then or later.opening.at_ms - earlier.opening.at_ms < reach_ms


def _settle_conflicts(written: list[Action]) -> tuple[tuple[Action, ...], tuple[Action, ...]]:
    """The actions that count, and the others. One that has been carried out counts, wherever compaction has put it."""
    taken = {action.step for action in written if action.status != "pending"}
    counted = []
    lost = []
    for action in written:
        if action.status == "pending" and action.step is not None and action.step in taken:
            lost.append(action)
        else:
            taken.add(action.step)
            counted.append(action)
    return tuple(sorted(counted, key=lambda action: action.at_ms)), tuple(lost)


def _in_force(actions: tuple[Action, ...]) -> list[Action]:
    """A verdict holds for the case even if the model could not learn it."""
    undone = {action.undoes for action in actions}
    return [one for one in actions if one.id not in undone and (one.status != "failed" or one.verb in VERDICTS)]


def _closes(action: Action) -> bool:
    return action.verb in CLOSING_VERBS and bool(action.covers or action.judged)


def _rounds(incidents: Iterable[Incident], decisions: Mapping[str, Action]) -> tuple[Round, ...]:
    """An incident that was decided like the one that it continues belongs to that one's round."""
    groups: dict[str, list[Incident]] = {}
    group_of: dict[str, str] = {}
    for incident in incidents:
        decision = decisions.get(incident.id)
        earlier = decisions.get(incident.continues)
        group = decision.id if decision else ""
        if decision and earlier and earlier.verb == decision.verb:
            group = group_of[incident.continues]
        group_of[incident.id] = group
        groups.setdefault(group, []).append(incident)
    return tuple(Round(tuple(group), decisions.get(group[0].id)) for group in groups.values())


def _snoozed_until_ms(in_force: list[Action], waiting: list[Incident]) -> int:
    for action in reversed(in_force):
        if action.verb == "snooze" and waiting:
            is_as_it_was = all(one.id in action.covers and not one.is_worse_than_at(action) for one in waiting)
            return action.until_ms if is_as_it_was else 0
    return 0


def _owner(in_force: list[Action]) -> str:
    """A case that comes back is nobody's."""
    for action in reversed(in_force):
        if action.verb == "take":
            return action.author
        if action.verb == "release" or _closes(action):
            break
    return ""


def _searched_text(name: str, incidents: Iterable[Incident], actions: Iterable[Action]) -> str:
    texts = [name, *(action.text for action in actions)]
    for incident in incidents:
        opening = incident.opening
        texts += [opening.id, opening.account, incident.summary, opening.called, *opening.ranges, *opening.lines]
    return "\n".join(texts).lower()


def _rank(current: Round) -> tuple[float, bool, float, int]:
    worst = current.worst
    return current.at_risk, worst.is_about_money, worst.opening.score, current.incidents[-1].opening.at_ms
