"""The incidents on a partition's lines: spells in which a line looks wrong. `lifecycle` opens and closes them.

    a call lifts the score, ──► held ──(within budget, or serious; not allow-listed)──► open ──(a sweep)──► closed
    or the money at risk         └──(a sweep finds it calm)──► dropped unseen

The engine calls a `follow_` method after a call that may have made its line look wrong,
and `sweep` at regular intervals of event time. Most incidents open at once, and are never held. An incident about money
is about one attack's calls: `signs` says which, and whether they are news. A closed incident is remembered for its
counts, which a late verdict will need. An audit is an incident that is opened at random, and closed a day later.

A late call is judged as of its own end. Its line may look calm by now, so for a day its incident is judged by the
counts of that moment.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np

from dialwatch_core.attacks.attack import Attack, day_cost
from dialwatch_core.attacks.attribution import Attribution
from dialwatch_core.calls import DAY, NEVER_MS, SECOND
from dialwatch_core.incidents import scores
from dialwatch_core.incidents.alerts import Moment, breach_fields, closing_fields, opening_fields
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.breaches import Breaches
from dialwatch_core.incidents.budget import Quota, share_of
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.incident import (
    CROSSING_AGAIN_MS,
    QUIET_MS,
    Alert,
    Crossing,
    Incident,
    Reason,
    Standing,
    TrackerState,
    incident_id,
)
from dialwatch_core.incidents.leeway import Notes, leeway_of
from dialwatch_core.incidents.lifecycle import ALLOWED, ERASED, Lifecycle
from dialwatch_core.incidents.limits import TURN_MS
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.incidents.signs import Sign, Signs, is_active, pattern_sign, sign_of, slow_sign
from dialwatch_core.incidents.story import Story
from dialwatch_core.incidents.trunks import Trunks
from dialwatch_core.intruders.assessment import Assessment
from dialwatch_core.model.explanation import explain
from dialwatch_core.model.model import Model
from dialwatch_core.patterns.prototypes import Run
from dialwatch_core.windows.store import CALM, HELD, SILENCED
from dialwatch_core.windows.windows import Windows, subscriber_key

REMEMBER_DAYS = 90
MOST_REMEMBERED = 50_000
MOST_HELD = 1000  # each sweep scores every held incident, so their number is bounded
_CALM = {"novelty": "its calling is no longer unusual for it"}


def _why_calm(incident: Incident) -> str:
    if incident.is_about_money:
        return "its high-cost calls have reached no limit for 24 hours"
    return (
        "there has been no sign of it for 24 hours"
        if incident.pattern
        else _CALM.get(incident.cause, "the score fell below the closing threshold")
    )


def _note_lateness(held: Incident, moment: Moment) -> None:
    held.late_end_ms = moment.late_end_ms
    held.cells = moment.cells.copy() if moment.late_end_ms else None


class IncidentTracker:
    def __init__(
        self, meter: RiskMeter, attribution: Attribution, model: Model, partition: int, partitions: int
    ) -> None:
        self.meter = meter
        self.windows: Windows = meter.windows
        self.criteria: Criteria = meter.criteria
        self.model = model
        self.partition = partition
        self.partitions = partitions
        self.quota = Quota(self.criteria, partition, partitions)
        self.allowed = AllowList()
        self.live: dict[int, Incident] = {}  # held or open, by the subscriber's slot
        self.alerted: dict[str, Incident] = {}  # open or closed, by id
        self._calmed: defaultdict[str, list[Incident]] = defaultdict(list)  # closed by a sweep, by subscriber
        self._resting: dict[str, Incident] = {}  # those that rest their lines, by subscriber
        self._attribution = attribution
        self._attacks = attribution.register
        self._signs = Signs(meter, attribution)
        self.trunks = Trunks(attribution)
        self.trunks.restore(self.state.trunks)
        self._lifecycle = Lifecycle(self._emit, self._closing_fields)
        self._breaches = Breaches(meter, self._open_breach, self._close)
        meter.profiles.account_of = self._account_of

        # The engine drains these four.
        self.crossings: list[Crossing] = []
        self.alerts: list[Alert] = []
        self.changed: dict[str, Incident | None] = {}  # by id; None for one that is gone
        self.tally: Counter[str] = Counter()

    @property
    def state(self) -> TrackerState:
        return self.quota.state

    def restore(self, state: TrackerState, allowed: AllowList, incidents: list[Incident]) -> None:
        self.quota.state = state
        self.allowed = allowed
        self.trunks.restore(state.trunks)
        self.meter.pricer.wholesale.transit[:] = state.transit
        self._breaches.restore(incidents)
        for incident in incidents:
            if incident.state != "held":
                self.alerted[incident.id] = incident
            if incident.state != "closed" and not incident.stands_apart:
                self._attach(self.windows.admit(incident.subscriber), incident)
            if incident.calmed_ms:
                self._calmed[incident.subscriber].append(incident)
            if incident.rests_its_line:
                self._rest(self.windows.admit(incident.subscriber), incident)

    # What moves an incident on

    def follow_money(self, moment: Moment, assessment: Assessment) -> None:
        """After a high-cost call that took its line to a limit, or that may belong to an attack."""
        self._attacks.end_leeway(moment.slot)
        self._end_if_quiet(moment)
        if self.allowed.allows_habits(self.windows.store.name(moment.slot), assessment.as_of_ms):
            assessment = self._assess(moment.slot, assessment.as_of_ms)
        if not assessment.known_days and moment.slot not in self.live and not assessment.risk["is_wholesale"]:
            self.trunks.consider(moment.slot, moment.as_of_ms)
            if self.windows.store.name(moment.slot) in self.trunks:
                assessment = self._assess(moment.slot, assessment.as_of_ms)
        if sign := sign_of(self.meter, assessment):
            self._follow_sign(moment, sign, assessment)
            self._give_leeway(moment.slot, assessment.as_of_ms)
        elif not assessment.risk["is_wholesale"]:
            self._signs.gather_strays(moment.slot, assessment)

    def _give_leeway(self, slot: int, now_ms: int) -> None:
        incident = self._under(slot)
        attack = incident and self._attacks.get(incident.attack)
        if not incident or not attack or self.allowed.has(incident.subscriber, now_ms):
            return
        latest_ms = self.windows.store.lines["latest_ms"][slot]
        if not any(
            one.lingers and one.until_ms >= latest_ms for one in self._attacks.of_line(slot) if one is not attack
        ):
            until_ms, cost = leeway_of(attack, now_ms, self.meter.serious, self.meter.pricer.scale)
            if self.meter.profiles.named(slot)[1].blocks:  # the kernel knows only of `block_over`
                until_ms = min(until_ms, incident.crossed_ms + CROSSING_AGAIN_MS)
            leeway = (now_ms, min(until_ms, incident.closes_ms), cost, incident.crossed_ms + CROSSING_AGAIN_MS)
            self._attacks.give_leeway(slot, attack, leeway)

    def follow_notes(self, notes: Notes) -> None:
        """Take up what the kernel has noted of attacks, and gone on from."""
        for slot, up_since_ms, alarmed_ms, assessed_ms, chance, is_at_a_ceiling in notes.take():
            if alarmed_ms:
                incident = self.live[slot]
                incident.alarmed_ms = alarmed_ms
                incident.assessed_ms = assessed_ms
                self.changed[incident.id] = incident
                attack = self._attacks.under_leeway(slot)
                attack.totals.probability = max(attack.totals.probability, chance)
                attack.was_at_a_ceiling |= is_at_a_ceiling
                self._attacks.note_change(attack)
            if up_since_ms != NEVER_MS:
                self._attacks.note_calls_up(slot, up_since_ms)

    def follow_slow(self, moment: Moment) -> None:
        """After a call that has lifted its line's slow sum. That sum knows no habits, so any entry silences it."""
        self._end_if_quiet(moment)
        if self.allowed.has(self.windows.store.name(moment.slot), moment.at_ms):
            return
        is_alarming, calls = self.meter.slow_calls(moment.slot)
        for earlier in self._calmed.get(self.windows.store.name(moment.slot), ()):
            if earlier.is_about_money and not earlier.attack:  # it was stored with none, and has told of its calls
                calls = calls[(calls["end_ms"] < earlier.at_ms - DAY) | (calls["end_ms"] > earlier.calmed_ms)]
                is_alarming &= bool(calls["cost"].sum() >= self.meter.serious)
        moment = moment._replace(cells=self.windows.cells([moment.slot])[0], late_end_ms=0)
        if is_alarming:
            self._follow_sign(moment, slow_sign(self.meter, calls), self._assess(moment.slot, moment.at_ms))
        else:
            self._signs.gather_slow(moment.slot, calls, moment.at_ms)

    def follow_pattern(self, moment: Moment, run: Run) -> None:
        """After a call whose run is like a costless fraud, or fairly like one on a line that has an attack."""
        self._end_if_quiet(moment)
        sign = pattern_sign(self.model, run, self.criteria.least_pattern_odds)
        goes_on = any(attack.pace for attack in self._attacks.of_line(moment.slot))
        if (sign.cause or goes_on) and not self.allowed.has(self.windows.store.name(moment.slot), moment.at_ms):
            account = moment.account or ""
            attack = self._attribution.follow_pattern(
                moment.slot, account, sign.pattern, run.side, sign.chance, moment.as_of_ms
            )
            if attack:
                is_serious = attack.totals.harm >= self.meter.serious
                sign = sign._replace(cause="codebook", at_risk=attack.totals.at_risk, is_serious=is_serious)
                self._follow_attack(moment, sign, attack, moment.as_of_ms)

    def follow_breach(self, moment: Moment, call: np.void, kind: int) -> None:
        """After a call that is outside its line's profile, in one of `limits.KINDS`."""
        line = self.windows.store.name(moment.slot)
        if any(self.allowed.allows_everything(name, moment.at_ms) for name in (line, moment.account or "")):
            self.meter.profiles.rest(moment.slot, kind, int(call["start_ms"] + call["duration_ms"]) // TURN_MS)
        elif followed := self._breaches.follow(moment, call, kind):
            incident, reason = followed
            self.changed[incident.id] = incident
            if reason:
                self.crossings.append(Crossing(line, moment.as_of_ms, incident.id, incident.at_risk, reason=reason))

    def _under(self, slot: int) -> Incident | None:
        """The line's open incident, if it is about an attack."""
        incident = self.live.get(slot)
        return incident if incident and incident.is_open and incident.follows_an_attack else None

    def _follow_sign(self, moment: Moment, sign: Sign, assessment: Assessment) -> None:
        under = self._under(moment.slot)
        attack = self._signs.attack_behind(moment.account or "", sign, assessment, under)
        if attack or under:
            self._follow_attack(moment, sign, attack, assessment.as_of_ms, assessment)

    def _follow_attack(
        self, moment: Moment, sign: Sign, attack: Attack | None, now_ms: int, assessment: Assessment | None = None
    ) -> None:
        """If the attack behind a sign is news, open an incident, hold one, or escalate the open one."""
        slot = moment.slot
        incident = self.live.get(slot)
        under = self._under(slot)
        if attack and under and not under.attack:  # it was stored with none
            self._adopt(under, attack, now_ms)
        is_allowed = self.allowed.allows_everything(self.windows.store.name(slot), moment.at_ms)
        is_to_be_blocked = bool(assessment and not sign.pattern and self.meter.reason_to_block(assessment))
        may_open = not is_allowed and (sign.is_serious or is_to_be_blocked or self.quota.has_room(moment.at_ms))
        needs_an_alert = is_to_be_blocked and not under
        if attack and (self._signs.is_news(attack, sign, now_ms, under is not None) or needs_an_alert):
            if may_open:
                assessment = assessment or self._assess(slot, now_ms)
                self._open(moment, sign.cause, assessment, attack, sign.at_risk, sign.pattern, sign.reasons)
            elif incident is None or incident.state == "held":
                self._hold_attack(moment, sign, attack)
        elif incident is None:
            return

        incident = self.live[slot]
        if (
            attack and not incident.attack and incident.is_open
        ):  # the budget keeps an alert on its score from escalating
            self._attribution.link(attack, incident.id, "line", incident.subscriber, incident.at_ms)
        is_its_own = attack is None or (is_active(attack, now_ms) and incident.attack in ("", attack.id))
        if is_its_own or not incident.alarmed_ms:
            incident.alarmed_ms = moment.at_ms
            incident.assessed_ms = now_ms
        if attack and incident.is_open:
            attack.was_at_a_ceiling |= sign.is_at_a_ceiling
            self._attacks.note_change(attack)
        is_over_the_limit = sign.at_risk >= (self.criteria.block_over or np.inf) and not sign.pattern
        if incident.is_open and may_open and (is_over_the_limit or is_to_be_blocked) and assessment:
            self._note_crossing(incident, moment, assessment)
        self.changed[incident.id] = incident

    def follow_score(self, moment: Moment) -> None:
        """After a call that may have lifted its line's level: hold an incident, open one, or do nothing."""
        held = self.live.get(moment.slot)
        if held and held.state == "open":  # the same call has just opened it, for its money
            return
        needed = self.criteria.open_threshold if held else self.quota.entry_threshold
        level = scores.levels(self.model, self.state, moment.cells[None])[0]
        if level < needed:
            return
        subscriber = self.windows.store.name(moment.slot)
        if held is None and not self.model.looks_like_fraud(moment.cells, needed) and not self._departure(moment):
            return
        if held is None and self._is_old_news(subscriber, moment, needed):
            latest = max(self._calmed[subscriber], key=lambda incident: incident.calmed_ms)
            self._rest(moment.slot, latest)
            self.changed[latest.id] = latest
        elif self._may_open(subscriber, moment.at_ms, level):
            self._open_for_score(moment)
        elif held is None:
            self._hold(moment)

    def sweep(self) -> None:
        """Close what has calmed down, and open the best of what is held."""
        for subscriber in list(self._resting):
            self._wake(subscriber)
        self._attribution.sweep()
        self._breaches.sweep()
        if self.windows.days_on_trial:
            for slot in [slot for slot in self.live if self.windows.now_ms(slot) == self.windows.watermark_ms]:
                self._end_calmed(slot, "it has had no call for 24 hours")
        slots = sorted(self.live, key=lambda slot: self.live[slot].id)
        levels = self._levels([slot for slot in slots if not self._under(slot)])
        for slot in slots:
            self._end_if_calm(slot, levels.get(slot, 0.0))
        self.quota.sink(self.windows.watermark_ms)
        self._release_held(levels)
        if self.windows.watermark_ms // DAY > self.state.day:
            self._begin_day()

    def _levels(self, slots: list[int]) -> dict[int, float]:
        """Of lines with a live incident. One that is open for an attack needs none, since it ends with its signs."""
        if not slots:
            return {}
        rows = self.windows.cells(slots)
        for row, slot in zip(rows, slots, strict=True):
            if self._is_judged_as_of_then(slot):
                row[:] = self.live[slot].cells
        enough = [self.criteria.close_threshold if self.live[slot].state == "open" else np.inf for slot in slots]
        return dict(zip(slots, scores.levels(self.model, self.state, rows, enough), strict=True))

    def allow(self, subscriber: str, until_ms: int, habits_only: bool) -> None:
        """Put a subscriber on the allow-list until then, and close its incident. 0 takes it off.

        What the incident was about is the owner's from then on. One that the list held opens once the list lets it.
        """
        self.allowed.put(subscriber, until_ms, habits_only)
        if until_ms and not habits_only:
            self._breaches.close(subscriber, ALLOWED)
        slot = self.windows.slot(subscriber)
        if slot not in self.live:
            return
        self._attacks.end_leeway(slot)
        incident = self.live[slot]
        now_ms = self.windows.now_ms(slot)
        if until_ms <= now_ms:
            if incident.state == "held" and not self._release_money(slot, whatever_the_budget=True):
                self._end(slot, ALLOWED)
        elif habits_only or incident.is_open or not incident.attack:
            if (attack := self._attacks.get(incident.attack)) and not attack.verdict:
                self._attribution.judge([attack], fraud=False)
            self._end(slot, ALLOWED)

    def forget(self, key: int) -> None:
        for slot, incident in list(self.live.items()):
            if subscriber_key(incident.subscriber) == key:
                self._end(slot, ERASED)
        for incident in list(self.alerted.values()):
            if subscriber_key(incident.subscriber) == key:
                self._close(incident, ERASED)
                self._discard(incident)
        self.allowed.forget(key)
        self.trunks.forget(key)

    def held(self) -> list[Standing]:
        """The incidents that have raised no alert, and what holds each back."""
        return [
            Standing(
                incident.id,
                incident.subscriber,
                incident.at_ms,
                round(incident.at_risk, 4),
                "allow_list" if self.allowed.has(incident.subscriber, self.windows.now_ms(slot)) else "budget",
            )
            for slot, incident in self.live.items()
            if incident.state == "held"
        ]

    def story(self, slot: int, assessment: Assessment, attack: Attack | None) -> Story:
        return Story(self.meter, self._attacks, self.model, slot, assessment, attack)

    def pass_on(self, alert: Alert, in_progress: int) -> None:
        """Raise an alert that a watch has sent, with the fields of its trunk, or of its account's worst line.

        The incident is kept here too, as of the alert, so that a verdict can name it.
        """
        line = alert["subscriber"]
        incident = self.alerted.get(alert["id"])
        is_too_long = line in self.trunks  # to count again as of a moment ago
        cells = self.windows.current(line)[0] if is_too_long else self.windows.cells_at(line, alert["at"])
        if alert["state"] == "open" and incident is None:  # or else a watch that was rebuilt has found it again
            incident = Incident(
                alert["id"], line, "open", alert["at"], cells, cause=alert["cause"], account=alert["account"]
            )
            incident.at_risk = alert["at_risk"]
            incident.channels = self.windows.channels
            if (slot := self.windows.slot(line)) is not None and "trunk" not in alert:
                calls_ms = alert["at"] - alert.get("late", 0) * SECOND
                incident.evidence = self.meter.evidence(self.meter.assess(self.model, slot, calls_ms))
            self.alerted[incident.id] = incident
            of_the_line = cast(Alert, explain(self.model, cells, self.windows.store.calls[:0]))
            self._emit(incident, {**alert, **of_the_line, "intruder": None, "in_progress": in_progress, **alert})
        elif alert["state"] == "closed" and incident and incident.is_open:  # or else an erasure has closed it
            incident.state = "closed"
            if incident.cause == "trunk" and (slot := self.windows.slot(line)) is not None:
                told = [one.totals for one in self._attacks.of_line(slot) if incident.id in one.totals.incidents]
                alert["at_risk"] = round(max([alert["at_risk"], *(totals.total.cost for totals in told)]), 4)
            self._emit(incident, {**alert, **closing_fields(self.model, cells, 0.0), **alert})
            if alert["reasons"][0]["text"] == ERASED:  # the erasure overtook the alert that opened it
                self._discard(incident)

    # The steps of its life

    def _hold(self, moment: Moment) -> None:
        subscriber = self.windows.store.name(moment.slot)
        name = incident_id(subscriber, moment.at_ms, "held")
        incident = Incident(name, subscriber, "held", moment.at_ms, account=moment.account)
        _note_lateness(incident, moment)
        self.changed[incident.id] = incident
        self.tally["allowed" if self.allowed.has(subscriber, moment.at_ms) else "held"] += 1
        self._attach(moment.slot, incident)

    def _hold_attack(self, moment: Moment, sign: Sign, attack: Attack) -> None:
        if moment.slot not in self.live:
            self._hold(moment)
        held = self.live[moment.slot]
        held.cause = sign.cause
        held.pattern = sign.pattern
        held.attack = attack.id
        held.at_risk = sign.at_risk
        _note_lateness(held, moment)
        self._attribution.link(attack, held.id, "line", held.subscriber)

    def _adopt(self, incident: Incident, attack: Attack, now_ms: int) -> None:
        """Make an open incident the one that tells of an attack."""
        incident.attack = attack.id
        self._attacks.settle(attack)
        attack.alerted_cost = day_cost(attack.hours(now_ms), now_ms)
        self._attribution.link(attack, incident.id, "line", incident.subscriber, incident.at_ms)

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

    def _note_crossing(self, incident: Incident, moment: Moment, assessment: Assessment) -> None:
        if moment.as_of_ms < incident.crossed_ms + CROSSING_AGAIN_MS:
            return
        allows_habits = self.allowed.allows_habits(incident.subscriber, assessment.as_of_ms)
        is_spared = self.trunks.may_be_one(moment.slot, moment.as_of_ms)  # a block would take all who are behind it
        known = self.meter.known_risk(self.model, moment.slot, assessment, allows_habits)
        reason = self.meter.reason_to_block(known)
        if reason or (known.at_risk >= (self.criteria.block_over or np.inf) and not is_spared):
            incident.crossed_ms = moment.as_of_ms
            crossing = Crossing(incident.subscriber, moment.as_of_ms, incident.id, known.at_risk, reason=reason)
            self.crossings.append(crossing)

    def _release_held(self, levels: dict[int, float]) -> None:
        """Open held incidents, by money and then by level, and drop those beyond the most that can be held."""
        held = [slot for slot, incident in self.live.items() if incident.state == "held"]
        held.sort(
            key=lambda slot: (not self._is_alarmed(slot), -self.live[slot].at_risk, -levels[slot], self.live[slot].id)
        )
        for slot in held[:MOST_HELD]:
            if not self._release_money(slot) and self._may_open(
                self.live[slot].subscriber, self.windows.now_ms(slot), levels[slot]
            ):
                self._open_for_score(self._now(slot))
        for slot in held[MOST_HELD:]:
            self._end(slot, "too many are held")
        self.quota.set_floor(levels[held[MOST_HELD]] if len(held) > MOST_HELD else None)

    def _release_money(self, slot: int, whatever_the_budget: bool = False) -> bool:
        """Open a held incident if it is about money, and nothing holds it back any longer."""
        held = self.live[slot]
        now_ms = self.windows.now_ms(slot)
        if not self._is_alarmed(slot) or self.allowed.allows_everything(held.subscriber, now_ms):
            return False
        if not self.quota.has_room(now_ms) and not whatever_the_budget and held.at_risk < self.meter.serious:
            return False
        assessment = self._assess(slot, held.assessed_ms or held.alarmed_ms)
        cause = held.cause if held.pattern else self.meter.cause_of(assessment)
        if cause:
            at_risk = held.at_risk if held.pattern else assessment.at_risk
            self._open(self._now(slot), cause, assessment, self._attacks.get(held.attack), at_risk, held.pattern)
        return bool(cause)

    def _open_for_score(self, moment: Moment) -> None:
        is_known = self.model.looks_like_fraud(moment.cells, self.criteria.open_threshold)
        reasons = () if is_known else self._departure(moment)
        assessment = self._assess(moment.slot, moment.as_of_ms)
        self._open(moment, "codebook" if is_known else "novelty", assessment, reasons=reasons)

    def _open(
        self,
        moment: Moment,
        cause: str,
        assessment: Assessment,
        attack: Attack | None = None,
        at_risk: float | None = None,
        pattern: str = "",
        reasons: Sequence[Reason] = (),
    ) -> None:
        """Make an open incident, in place of any that the line has, and write the alert that explains it."""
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
            channels=self.windows.channels,
            audit=audit,
            evidence=self.meter.evidence(assessment),
            cause=cause,
            account=moment.account,
            at_risk=assessment.at_risk if at_risk is None else at_risk,
            late_end_ms=moment.late_end_ms,
            pattern=pattern,
        )
        earlier = self.live.get(moment.slot)
        if earlier and earlier.state == "held":
            incident.alarmed_ms = earlier.alarmed_ms
            incident.assessed_ms = earlier.assessed_ms
            self.changed[earlier.id] = None
            if held_attack := self._attacks.get(earlier.attack):
                self._attribution.link(held_attack, incident.id, "line", subscriber, incident.at_ms)
            earlier = None
        if attack:
            self._adopt(incident, attack, assessment.as_of_ms)
        if not audit:
            self.quota.spend(moment.at_ms)
            self._attach(moment.slot, incident)
        self.alerted[incident.id] = incident
        fields = opening_fields(
            self.story(moment.slot, assessment, attack), self.model, self.windows, moment, incident, reasons
        )
        if subscriber in self.trunks:
            fields["trunk"] = {"caller_id": None, "destination": None}
        self._lifecycle.open(incident, fields, moment.at_ms - moment.as_of_ms, earlier)

    def _open_breach(self, incident: Incident, moment: Moment, text: str, follows: Incident | None) -> None:
        """The operator has asked for it, so the budget neither holds it back nor pays for it."""
        incident.cells = moment.cells.copy()
        incident.channels = self.windows.channels
        incident.late_end_ms = moment.late_end_ms
        self.alerted[incident.id] = incident
        fields = breach_fields(self.model, self.windows, moment, incident, text)
        fields["profile"] = self.meter.profiles.named(moment.slot)[0]
        fields["in_progress"] = len(self.meter.pricer.calls_so_far(moment.slot, moment.at_ms))
        self._lifecycle.open(incident, fields, moment.at_ms - moment.as_of_ms, follows)

    def _end_if_quiet(self, moment: Moment) -> None:
        """By the line's own time, since a partition with one line has no sweeps."""
        incident = self.live.get(moment.slot)
        if incident and incident.follows_an_attack and moment.at_ms >= incident.closes_ms:
            self._end_if_calm(moment.slot, 0.0)

    def _end_if_calm(self, slot: int, level: float) -> None:
        """An incident that money opened ends with the money. The counts may remember its calls for a whole window."""
        incident = self.live[slot]
        is_usual = incident.cause == "novelty" and not self._is_within_a_day(slot, incident.at_ms)
        is_calm = level < self.criteria.close_threshold or (is_usual and not self._departure(self._now(slot)))
        if not (incident.follows_an_attack or is_calm) or self._is_alarmed(slot):
            return
        self._end_calmed(slot, _why_calm(incident))

    def _end_calmed(self, slot: int, why: str) -> None:
        incident = self.live[slot]
        if incident.is_open:
            incident.calmed_ms = self.windows.now_ms(slot)
            self._calmed[incident.subscriber].append(incident)
        self._end(slot, why)

    def _end(self, slot: int, why: str) -> None:
        """Drop the line's incident if it is held, or close it if it is open."""
        incident = self.live.pop(slot)
        self._attacks.end_leeway(slot)
        self.windows.store.watch[slot] = CALM
        if incident.state == "held":
            self.changed[incident.id] = None
        self._close(incident, why)

    def _close(self, incident: Incident, why: str) -> None:
        slot = self.windows.slot(incident.subscriber)
        self._lifecycle.close(incident, self.windows.watermark_ms if slot is None else self.windows.now_ms(slot), why)

    def _closing_fields(self, incident: Incident) -> Alert:
        """Its `at_risk` is that of all its attack's calls, if that is more than at the alert."""
        attack = self._attacks.get(incident.attack)
        if attack:
            self._attacks.settle(attack)
        at_risk = max(incident.at_risk, attack.totals.at_risk if attack else 0.0)
        return closing_fields(self.model, self.windows.current(incident.subscriber)[0], at_risk)

    def _discard(self, incident: Incident) -> None:
        self._wake(incident.subscriber)
        del self.alerted[incident.id]
        self.changed[incident.id] = None
        if others := [other for other in self._calmed.pop(incident.subscriber, []) if other is not incident]:
            self._calmed[incident.subscriber] = others

    def _begin_day(self) -> None:
        """Once a day: expire the allow-list, close yesterday's audits, forget old incidents, and pick new audits."""
        now_ms = self.windows.watermark_ms
        self.state.day = now_ms // DAY
        self.allowed.expire(now_ms)
        self.trunks.expire()
        self._attacks.expire(now_ms - REMEMBER_DAYS * DAY)
        for incident in sorted(self.alerted.values(), key=lambda incident: (incident.at_ms, incident.id)):
            too_old = incident.at_ms < now_ms - REMEMBER_DAYS * DAY
            if incident.audit and incident.state == "open":
                self._close(incident, "the day of the audit is over")
            elif incident.state == "closed" and (too_old or len(self.alerted) > MOST_REMEMBERED):
                self._discard(incident)
        self._pick_audits()

    def _pick_audits(self) -> None:
        share = share_of(self.criteria.audits, self.partition, self.partitions, self.state.day)
        for slot in scores.lines_to_audit(self.windows, share, self.partition):
            moment = self._now(slot)
            if slot not in self.live and not self.allowed.has(self.windows.store.name(slot), moment.at_ms):
                assessment = self._assess(slot, moment.at_ms)
                if not assessment.risk["is_wholesale"]:  # a caller who passes through is nobody's customer
                    self._open(moment, "audit", assessment)

    # Questions about a line

    def _account_of(self, slot: int) -> str:
        """As far as it is stored."""
        held = self.live.get(slot)
        attacks = self._attacks.of_line(slot)
        return (held and held.account) or next((one.totals.account for one in attacks[::-1] if one.totals.account), "")

    def _departure(self, moment: Moment) -> list[Reason]:
        return scores.departure(self.model, self.state, self.meter.pricer, moment)

    def _is_old_news(self, subscriber: str, moment: Moment, needed: float) -> bool:
        """Whether the line's level rests on calls in its window that an earlier incident has dealt with."""
        cells = scores.untold_counts(self.windows, moment, self._calmed.get(subscriber, ()))
        return cells is not None and scores.levels(self.model, self.state, cells[None])[0] < needed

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
        return -self.windows.far_ms < self.windows.now_ms(slot) - at_ms < QUIET_MS

    def _assess(self, slot: int, as_of_ms: int) -> Assessment:
        allows_habits = self.allowed.allows_habits(self.windows.store.name(slot), as_of_ms)
        return self.meter.assess(self.model, slot, as_of_ms, allows_habits)

    def _now(self, slot: int) -> Moment:
        incident = self.live.get(slot)
        now_ms = self.windows.now_ms(slot)
        if incident and incident.cells is not None and self._is_judged_as_of_then(slot):
            return Moment(slot, incident.cells, now_ms, incident.account, incident.late_end_ms)
        return Moment(slot, self.windows.cells([slot])[0], now_ms, incident.account if incident else None)

    def _may_open(self, subscriber: str, at_ms: int, level: float) -> bool:
        return not self.allowed.has(subscriber, at_ms) and self.quota.admits(level, at_ms)

    # The kernel, and the output

    def _attach(self, slot: int, incident: Incident) -> None:
        """Make it the line's live incident, and tell the kernel what to watch the line for."""
        self._wake(incident.subscriber)
        self._attacks.end_leeway(slot)
        self.live[slot] = incident
        waits = incident.state == "held" and not self.allowed.has(incident.subscriber, incident.at_ms)
        self.windows.store.watch[slot] = HELD if waits else SILENCED

    def _emit(self, incident: Incident, alert: Alert) -> None:
        self.alerts.append(alert)
        self.changed[incident.id] = incident
        self.tally[f"audit_{incident.state}" if incident.audit else incident.state] += 1
