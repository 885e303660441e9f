"""An incident's whole life: one spell in which a subscriber looks wrong, and the alerts that open and close it.

    a call lifts the score, ──► held ──(within budget, or serious; not allow-listed)──► open ──(a sweep)──► closed
    or the money at risk         └──(a sweep finds it calm)──► dropped unseen            └──(much worse)──► closed,
                                                                                            and a new one opens

The engine calls `follow_money` and `follow_score` after a call that may have made its subscriber look wrong, and
`sweep` at regular intervals of event time. Most incidents open at once, and are never held. A closed incident is
remembered for its counts, which a late verdict will need. An audit is an incident that is opened at random, and closed
a day later.

A late call is judged as of its own end. Its line may look calm by now, so for a day its incident is judged by the
counts of that moment.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, Literal, NamedTuple

import numpy as np

from dialwatch_core import lateness
from dialwatch_core.calls import DAY, MINUTE
from dialwatch_core.incidents.alerts import Alert, closing_fields, opening_fields
from dialwatch_core.incidents.budget import share_of
from dialwatch_core.incidents.incident import Crossing, Incident, TrackerState, incident_id
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.incidents.policy import Policy
from dialwatch_core.intruders.assessment import Assessment
from dialwatch_core.model.model import Model
from dialwatch_core.model.scoring import JUDGEMENT, levels_of
from dialwatch_core.windows.store import CALM, HELD, SILENCED
from dialwatch_core.windows.windows import Windows, subscriber_key

REMEMBER_DAYS = 90
MOST_REMEMBERED = 50_000
AUDIT_AT_MOST_ONE_IN = 200
MOST_HELD = 1000  # each sweep scores every held incident, so their number is bounded
FLOOR_SINKS = 0.005  # at each sweep
CROSSING_AGAIN_MS = 5 * MINUTE  # a block may have been refused by its cap, or have run out
MUCH_WORSE = 10  # times the money at the alert


class Moment(NamedTuple):
    """A line just after a call, or at a sweep."""

    slot: int
    cells: np.ndarray
    at_ms: int
    account: str | None = None
    late_end_ms: int = 0  # if the call came late, its end: `cells` are as of then

    @property
    def as_of_ms(self) -> int:
        return self.late_end_ms or self.at_ms


def _note_lateness(held: Incident, moment: Moment) -> None:
    held.late_end_ms = moment.late_end_ms
    held.cells = moment.cells.copy() if moment.late_end_ms else None


class IncidentTracker:
    """A level is what the thresholds apply to: the score, or the novelty of behaviour that no verdict covers."""

    def __init__(self, meter: RiskMeter, policy: Policy, partition: int, partitions: int) -> None:
        self.meter = meter
        self.windows: Windows = meter.windows
        self.policy = policy
        self.partition = partition
        self.partitions = partitions
        self.state = TrackerState()
        self.live: dict[int, Incident] = {}  # held or open, by the subscriber's slot
        self.alerted: dict[str, Incident] = {}  # open or closed, by id
        self._calmed: defaultdict[str, list[Incident]] = defaultdict(list)  # closed by a sweep, by subscriber
        self._resting: dict[str, Incident] = {}  # those that rest their lines, by subscriber

        # The allow-list: subscriber -> until when, in milliseconds. An entry allows everything, or only habits.
        self.allowed: dict[str, int] = {}
        self.allowed_habits: dict[str, int] = {}

        # The driver takes these four, and clears them.
        self.crossings: list[Crossing] = []
        self.alerts: list[Alert] = []
        self.changed: dict[str, Incident | None] = {}  # by id; None for one that is gone
        self.tally: Counter[str] = Counter()

    def restore(self, incidents: list[Incident]) -> None:
        for incident in incidents:
            if incident.state != "held":
                self.alerted[incident.id] = incident
            if incident.state != "closed" and not incident.audit and incident.cause != "account":
                self._attach(self.windows.admit(incident.subscriber), incident)
            if incident.calmed_ms:
                self._calmed[incident.subscriber].append(incident)
            if incident.rests_its_line:
                self._rest(self.windows.admit(incident.subscriber), incident)

    # Thresholds

    @property
    def threshold(self) -> float:
        """The level at which an incident opens."""
        if self.policy.budget is None:
            return self.policy.open_threshold
        return max(self.state.budget.threshold, self.policy.open_threshold)

    @property
    def entry_threshold(self) -> float:
        """The level at which an incident begins, held or open."""
        return max(self.state.floor, self.policy.open_threshold)

    def release_threshold(self, next_sweep_ms: int) -> float:
        """The level at which a held incident is worth another look before then. It must not vary with batching."""
        return self.threshold if self._budget_left(next_sweep_ms - 1) > 0 else np.inf

    # What moves an incident on

    def follow_money(self, model: Model, moment: Moment, assessment: Assessment) -> None:
        """After a dear call that took its line to a limit: open an incident, hold one, or escalate the open one."""
        subscriber = self.windows.store.name(moment.slot)
        if subscriber in self.allowed_habits:
            assessment = self._assess(model, moment.slot, int(assessment.risk["as_of_ms"]))
        cause = self.meter.cause_of(assessment)
        if cause is None:  # the allow-list covers it
            return
        incident = self.live.get(moment.slot)
        serious = self.meter.is_serious(assessment)
        may_open = not self._allows_all(subscriber, moment.at_ms) and (serious or self._budget_left(moment.at_ms) > 0)
        if incident and incident.state == "open":
            if may_open and self._is_much_worse(incident, assessment):
                self._end(model, moment.slot, "it got much worse, and a new incident follows it")
                self._open(model, moment, cause, assessment, follows=incident)
        elif may_open:
            self._open(model, moment, cause, assessment)
        elif incident is None:
            self._hold(moment)

        incident = self.live[moment.slot]
        incident.alarmed_ms = moment.at_ms
        incident.assessed_ms = int(assessment.risk["as_of_ms"])
        if incident.state == "held":
            incident.at_risk = assessment.at_risk
            _note_lateness(incident, moment)
        elif may_open and assessment.at_risk >= (self.policy.block_over or np.inf):
            self._note_crossing(incident, moment.as_of_ms, assessment.at_risk)
        self.changed[incident.id] = incident

    def follow_score(self, model: Model, moment: Moment) -> None:
        """After a call that may have lifted its line's level: hold an incident, open one, or do nothing."""
        held = self.live.get(moment.slot)
        if held and held.state == "open":  # the same call has just opened it, for its money
            return
        needed = self.policy.open_threshold if held else self.entry_threshold
        level = self._levels(model, moment.cells[None], [np.inf])[0]
        if level < needed:
            return
        subscriber = self.windows.store.name(moment.slot)
        if held is None and (
            self._is_a_known_oddity(model, subscriber, moment) or self._is_old_news(model, subscriber, moment, needed)
        ):
            latest = max(self._calmed[subscriber], key=lambda incident: incident.calmed_ms)
            self._rest(moment.slot, latest)
            self.changed[latest.id] = latest
        elif self._may_open(subscriber, moment.at_ms, level):
            self._open_for_score(model, moment)
        elif held is None:
            self._hold(moment)

    def sweep(self, model: Model) -> None:
        """Close what has calmed down, and open the best of what is held."""
        for subscriber in list(self._resting):
            self._wake(subscriber)
        slots = sorted(self.live, key=lambda slot: self.live[slot].id)
        rows = self.windows.cells(slots)
        for row, slot in zip(rows, slots, strict=True):
            if self._is_judged_as_of_then(slot):
                row[:] = self.live[slot].cells
        enough = [self.policy.close_threshold if self.live[slot].state == "open" else np.inf for slot in slots]
        levels = dict(zip(slots, self._levels(model, rows, enough).tolist(), strict=True))
        for slot in slots:
            self._end_if_calm(model, slot, levels[slot])
        self.state.budget.sink(self.windows.watermark_ms, self._alerts_a_day)
        self._release_held(model, levels)
        if self.windows.watermark_ms // DAY > self.state.day:
            self._begin_day(model)

    def allow(self, model: Model, subscriber: str, until_ms: int, habits_only: bool = False) -> None:
        """Put a subscriber on the allow-list until then, and close its incident. 0 takes it off."""
        self.allowed.pop(subscriber, None)
        self.allowed_habits.pop(subscriber, None)
        if until_ms:
            (self.allowed_habits if habits_only else self.allowed)[subscriber] = until_ms
        slot = self.windows.slot(subscriber)
        if slot in self.live and (self.live[slot].state == "held" or until_ms > self.windows.now_ms(slot)):
            self._end(model, slot, "the subscriber was put on the allow-list")

    def forget(self, model: Model, key: int) -> None:
        why = "the subscriber was erased"
        for slot, incident in list(self.live.items()):
            if subscriber_key(incident.subscriber) == key:
                self._end(model, slot, why)
        for incident in list(self.alerted.values()):
            if subscriber_key(incident.subscriber) == key:
                if incident.state == "open":
                    self._close(model, incident, why)
                self._discard(incident)
        for entries in (self.allowed, self.allowed_habits):
            for name in [name for name in entries if subscriber_key(name) == key]:
                del entries[name]

    def held(self) -> list[dict[str, Any]]:
        """The incidents that have raised no alert, and what holds each back."""
        return [
            {
                "subscriber": incident.subscriber,
                "at": incident.at_ms,
                "at_risk": round(incident.at_risk, 4),
                "held_by": self.held_by(slot),
            }
            for slot, incident in self.live.items()
            if incident.state == "held"
        ]

    def held_by(self, slot: int) -> Literal["budget", "allow_list"]:
        return "allow_list" if self._is_allowed(self.live[slot].subscriber, self.windows.now_ms(slot)) else "budget"

    # The steps of its life

    def _hold(self, moment: Moment) -> None:
        subscriber = self.windows.store.name(moment.slot)
        name = incident_id(subscriber, moment.at_ms, "held")
        incident = Incident(name, subscriber, "held", moment.at_ms, account=moment.account)
        _note_lateness(incident, moment)
        self.changed[incident.id] = incident
        self.tally["allowed" if self._is_allowed(subscriber, moment.at_ms) else "held"] += 1
        self._attach(moment.slot, incident)

    def _rest(self, slot: int, earlier: Incident) -> None:
        """Ignore the line's score for now. The earlier incident carries the mark, so that it outlives a restart."""
        earlier.rests_its_line = True
        self._resting[earlier.subscriber] = earlier
        self.windows.store.watch[slot] = SILENCED

    def _wake(self, subscriber: str) -> None:
        if earlier := self._resting.pop(subscriber, None):
            earlier.rests_its_line = False
            self.changed[earlier.id] = earlier
            self.windows.store.watch[self.windows.admit(subscriber)] = CALM

    def _note_crossing(self, incident: Incident, at_ms: int, at_risk: float) -> None:
        if at_ms >= incident.crossed_ms + CROSSING_AGAIN_MS:
            incident.crossed_ms = at_ms
            self.crossings.append(Crossing(incident.subscriber, at_ms, incident.id, at_risk))

    def _release_held(self, model: Model, levels: dict[int, float]) -> None:
        """Open held incidents, by money and then by level, and drop those beyond the most that can be held."""
        held = [slot for slot, incident in self.live.items() if incident.state == "held"]
        held.sort(
            key=lambda slot: (not self._is_alarmed(slot), -self.live[slot].at_risk, -levels[slot], self.live[slot].id)
        )
        for slot in held[:MOST_HELD]:
            subscriber = self.live[slot].subscriber
            now_ms = self.windows.now_ms(slot)
            if self._is_alarmed(slot) and self._budget_left(now_ms) > 0 and not self._allows_all(subscriber, now_ms):
                assessment = self._assess_last_alarm(model, slot, self.live[slot])
                if cause := self.meter.cause_of(assessment):
                    self._open(model, self._now(slot), cause, assessment)
                    continue
            if self._may_open(subscriber, now_ms, levels[slot]):
                self._open_for_score(model, self._now(slot))
        for slot in held[MOST_HELD:]:
            self._end(model, slot, "too many are held")
        if len(held) > MOST_HELD:
            self.state.floor = levels[held[MOST_HELD]]
        else:
            self.state.floor = max(self.state.floor - FLOOR_SINKS, 0.0)

    def _open_for_score(self, model: Model, moment: Moment) -> None:
        cause = "codebook" if model.looks_like_fraud(moment.cells, self.policy.open_threshold) else "novelty"
        self._open(model, moment, cause, self._assess(model, moment.slot, moment.as_of_ms))

    def _open(
        self, model: Model, moment: Moment, cause: str, assessment: Assessment, follows: Incident | None = None
    ) -> None:
        """Make an open incident, in place of a held one if there is one, and write the alert that explains it."""
        subscriber = self.windows.store.name(moment.slot)
        audit = cause == "audit"
        kind = "audit" if audit else ""
        while incident_id(subscriber, moment.at_ms, kind) in self.alerted:  # it closed and reopened at one instant
            kind += "+"
        incident = Incident(
            id=incident_id(subscriber, moment.at_ms, kind),
            subscriber=subscriber,
            state="open",
            at_ms=moment.at_ms,
            cells=moment.cells.copy(),
            audit=audit,
            evidence=self.meter.evidence(assessment),
            cause=cause,
            account=moment.account,
            at_risk=assessment.at_risk,
            day_cost=float(assessment.risk["day_cost"]),
            late_end_ms=moment.late_end_ms,
        )
        if held := self.live.get(moment.slot):
            incident.alarmed_ms = held.alarmed_ms
            incident.assessed_ms = held.assessed_ms
            self.changed[held.id] = None
        if not audit:
            self.state.budget.spend(moment.at_ms)
            self._attach(moment.slot, incident)
        self.alerted[incident.id] = incident
        self.changed[incident.id] = incident
        fields = opening_fields(self.meter, model, moment.slot, moment.cells, assessment, cause, moment.late_end_ms)
        fields = lateness.marked(fields, moment.at_ms - moment.as_of_ms)
        self._emit(incident, moment.at_ms, {**fields, "follows": follows.id if follows else None})

    def _end_if_calm(self, model: Model, slot: int, level: float) -> None:
        """An incident that money opened ends with the money. The counts may remember its calls for a whole window."""
        incident = self.live[slot]
        if not (incident.is_about_money or level < self.policy.close_threshold) or self._is_alarmed(slot):
            return
        if incident.state == "open":
            incident.calmed_ms = self.windows.now_ms(slot)
            self._calmed[incident.subscriber].append(incident)
        quiet = "its dear calls have reached no limit for 24 hours"
        self._end(model, slot, quiet if incident.is_about_money else "the score fell below the closing threshold")

    def _end(self, model: Model, slot: int, why: str) -> None:
        """Drop the line's incident if it is held, or close it if it is open."""
        incident = self.live.pop(slot)
        self.windows.store.watch[slot] = CALM
        if incident.state == "held":
            self.changed[incident.id] = None
        else:
            self._close(model, incident, why)

    def _close(self, model: Model, incident: Incident, why: str) -> None:
        """Its `at_risk` is that of the last day on which its money was alarming, if that is more than at the alert."""
        incident.state = "closed"
        self.changed[incident.id] = incident
        cells, at_ms = self.windows.current(incident.subscriber)
        at_risk = incident.at_risk
        if incident.alarmed_ms and (slot := self.windows.slot(incident.subscriber)) is not None:
            at_risk = max(at_risk, self._assess_last_alarm(model, slot, incident).at_risk)
        self._emit(incident, max(at_ms, incident.at_ms), closing_fields(model, cells, at_risk, why))

    def _discard(self, incident: Incident) -> None:
        self._wake(incident.subscriber)
        del self.alerted[incident.id]
        self.changed[incident.id] = None
        if others := [other for other in self._calmed.pop(incident.subscriber, []) if other is not incident]:
            self._calmed[incident.subscriber] = others

    def _begin_day(self, model: Model) -> None:
        """Once a day: expire the allow-list, close yesterday's audits, forget old incidents, and pick new audits."""
        now_ms = self.windows.watermark_ms
        self.state.day = now_ms // DAY
        for entries in (self.allowed, self.allowed_habits):
            for name in [name for name, until_ms in entries.items() if until_ms <= now_ms]:
                del entries[name]
        for incident in sorted(self.alerted.values(), key=lambda incident: (incident.at_ms, incident.id)):
            too_old = incident.at_ms < now_ms - REMEMBER_DAYS * DAY
            if incident.audit and incident.state == "open":
                self._close(model, incident, "the day of the audit is over")
            elif incident.state == "closed" and (too_old or len(self.alerted) > MOST_REMEMBERED):
                self._discard(incident)
        self._pick_audits(model)

    def _pick_audits(self, model: Model) -> None:
        share = share_of(self.policy.audits, self.partition, self.partitions, self.state.day)
        if not share:
            return
        # Under a short window, lines that were active earlier in the day may have been freed.
        since_ms = self.windows.watermark_ms - min(DAY, self.windows.shape.window_minutes * MINUTE)
        slots, active = self.windows.active(since_ms, self.state.day, share)
        # The fraction of an audit that a small partition is due comes round on some days and not on others.
        remainder = (77 * self.state.day + 123 * self.partition) % AUDIT_AT_MOST_ONE_IN
        for slot in slots[: (active + remainder) // AUDIT_AT_MOST_ONE_IN].tolist():
            moment = self._now(slot)
            if slot not in self.live and not self._is_allowed(self.windows.store.name(slot), moment.at_ms):
                self._open(model, moment, "audit", self._assess(model, slot, moment.at_ms))

    # Questions about a line

    def _is_much_worse(self, incident: Incident, assessment: Assessment) -> bool:
        """A first sign of money on an incident that the counts opened, or serious money of a new order."""
        if not incident.is_about_money:
            return True
        if not self.meter.is_serious(assessment):
            return False
        return assessment.risk["day_cost"] >= MUCH_WORSE * incident.day_cost

    def _is_a_known_oddity(self, model: Model, subscriber: str, moment: Moment) -> bool:
        """Whether the line is only unusual, and in the way that it was at an earlier alert.

        A codebook closes such incidents as it learns. Had that alert been a fraud, the codebook would know it again.
        """
        earlier = [one.cells for one in self._calmed.get(subscriber, ()) if one.cause == "novelty"]
        if not earlier or model.basis != "codebook" or model.looks_like_fraud(moment.cells, self.policy.open_threshold):
            return False
        return any(cells is not None and model.is_nearer_to(cells, moment.cells) for cells in earlier)

    def _is_old_news(self, model: Model, subscriber: str, moment: Moment, needed: float) -> bool:
        """Whether the line's level rests on calls in its window that an earlier incident has dealt with."""
        oldest_ms = moment.as_of_ms - self.windows.shape.window_minutes * MINUTE
        earlier = [incident for incident in self._calmed.get(subscriber, ()) if incident.calmed_ms > oldest_ms]
        if not earlier:
            return False
        calls = self.windows.calls_of(moment.slot)
        news = np.ones(len(calls), bool)
        for incident in earlier:
            news &= (calls.ends < (incident.late_end_ms or incident.at_ms) - DAY) | (calls.ends > incident.calmed_ms)
        cells = self.windows.cells_from(subscriber, moment.as_of_ms, [calls[news]])
        return self._levels(model, cells[None], [np.inf])[0] < needed

    def _is_alarmed(self, slot: int) -> bool:
        """Whether the line's money has reached a limit in the last 24 hours."""
        return self._is_within_a_day(slot, self.live[slot].alarmed_ms)

    def _is_judged_as_of_then(self, slot: int) -> bool:
        """Whether a late call began the line's incident in the last 24 hours."""
        incident = self.live.get(slot)
        if incident is None or not incident.late_end_ms or incident.cells is None:
            return False
        return self._is_within_a_day(slot, max(incident.at_ms, incident.alarmed_ms))

    def _is_within_a_day(self, slot: int, at_ms: int) -> bool:
        """A time far ahead of the line's is from a wrong clock that has been mended since."""
        return -self.windows.far_ms < self.windows.now_ms(slot) - at_ms < DAY

    def _assess_last_alarm(self, model: Model, slot: int, incident: Incident) -> Assessment:
        return self._assess(model, slot, incident.assessed_ms or incident.alarmed_ms)

    def _assess(self, model: Model, slot: int, as_of_ms: int) -> Assessment:
        """Of a line whose habits are allowed, only the calls to new destinations count."""
        until_ms = self.allowed_habits.get(self.windows.store.name(slot), -1)
        return self.meter.assess(model, slot, as_of_ms, new_destinations_only=until_ms > as_of_ms)

    def _now(self, slot: int) -> Moment:
        incident = self.live.get(slot)
        now_ms = self.windows.now_ms(slot)
        if incident and incident.cells is not None and self._is_judged_as_of_then(slot):
            return Moment(slot, incident.cells, now_ms, incident.account, incident.late_end_ms)
        return Moment(slot, self.windows.cells([slot])[0], now_ms, incident.account if incident else None)

    def _levels(self, model: Model, cells: np.ndarray, enough: list[float]) -> np.ndarray:
        beyond = model.novel_beyond(self.state.filled_minutes)
        work = np.zeros(1, JUDGEMENT)
        return levels_of(model.scorer, model.role_scorer, cells, beyond, np.array(enough, float), work)

    def _allows_all(self, subscriber: str, at_ms: int) -> bool:
        return self.allowed.get(subscriber, -1) > at_ms

    def _is_allowed(self, subscriber: str, at_ms: int) -> bool:
        """Whether either kind of entry holds. Both silence the line's score."""
        return self._allows_all(subscriber, at_ms) or self.allowed_habits.get(subscriber, -1) > at_ms

    # The budget, and the output

    @property
    def _alerts_a_day(self) -> float:
        return (self.policy.budget or 0) / self.partitions

    def _budget_left(self, at_ms: int) -> float:
        if self.policy.budget is None:
            return np.inf
        share = share_of(self.policy.budget, self.partition, self.partitions, at_ms // DAY)
        return self.state.budget.left(share, at_ms)

    def _may_open(self, subscriber: str, at_ms: int, level: float) -> bool:
        """An incident that clears the threshold raises it, even if the day's share is spent."""
        if level < self.threshold or self._is_allowed(subscriber, at_ms):
            return False
        if self.policy.budget is not None:
            self.state.budget.rise(self.policy.open_threshold, self._alerts_a_day)
        return self._budget_left(at_ms) > 0

    def _attach(self, slot: int, incident: Incident) -> None:
        """Make it the line's live incident, and tell the kernel what to watch the line for."""
        self._wake(incident.subscriber)
        self.live[slot] = incident
        waits = incident.state == "held" and not self._is_allowed(incident.subscriber, incident.at_ms)
        self.windows.store.watch[slot] = HELD if waits else SILENCED

    def _emit(self, incident: Incident, at_ms: int, details: dict[str, Any]) -> None:
        head = {"id": incident.id, "subscriber": incident.subscriber, "state": incident.state, "at": at_ms}
        self.alerts.append({**head, "audit": incident.audit, "account": incident.account, **details})
        self.tally[f"audit_{incident.state}" if incident.audit else incident.state] += 1
