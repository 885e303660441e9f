"""What a sign of money on a line means: whose calls they are, and whether that is news."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dialwatch_core.attacks.attack import LIKELY, Attack, busiest_day, day_cost
from dialwatch_core.attacks.attribution import Attribution
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.incidents.incident import SLOW_FRAUD, Incident, Reason
from dialwatch_core.incidents.lifecycle import TIMES_ITS_PACE, is_much_worse
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.incidents.story import TELLING_NATS
from dialwatch_core.intruders.assessment import BLAMED_SHARE, Assessment
from dialwatch_core.intruders.pricing import PRICED
from dialwatch_core.intruders.risk import RiskLimits, shows_an_intruder
from dialwatch_core.intruders.screening import is_stray
from dialwatch_core.jit import no_alloc
from dialwatch_core.model.explanation import MOST_REASONS
from dialwatch_core.model.model import Model
from dialwatch_core.patterns.prototypes import Run, match
from dialwatch_core.patterns.traits import MISSING, TRAITS
from dialwatch_core.windows.store import NONE

FLARE = 3  # times serious money, at which an attack that had gone quiet is news again
EXCUSED_MS = 30 * DAY  # for which a `normal` verdict covers like days at a ceiling
TIMES_THE_EXCUSED_DAY = 2


class Sign(NamedTuple):
    cause: str  # of the alert that it would raise
    blamed: np.ndarray  # rows of PRICED; none if a ceiling is reached with no intruder in sight
    chance: float  # that they are a fraud
    at_risk: float
    is_serious: bool  # an alert is due however the day's budget stands
    is_at_a_ceiling: bool = False
    pattern: str = ""  # see Incident
    reasons: tuple[Reason, ...] = ()  # for a costless one


@no_alloc
def mark_blamed(calls: np.ndarray, risk: np.void, limits: RiskLimits) -> float:
    """Of an assessment that has reached a limit. Returns the chance that the calls which are blamed are a fraud."""
    is_intruder = shows_an_intruder(risk, limits) or risk["probability"] >= LIKELY
    is_intruder &= not risk["is_wholesale"]  # there, it is for the watch to say whose calls are whose
    likeliest = 0.0
    for call in calls:
        likeliest = max(likeliest, call["posterior"])
    cost = at_risk = 0.0
    for call in calls:
        call["is_blamed"] = call["listed"] or (is_intruder and call["posterior"] > BLAMED_SHARE * likeliest)
        cost += call["is_blamed"] * call["cost"]
        at_risk += call["is_blamed"] * call["cost"] * call["posterior"]
    return at_risk / cost if at_risk else risk["probability"] * (not risk["is_wholesale"])


def sign_of(meter: RiskMeter, assessment: Assessment) -> Sign | None:
    """If the line's last 24 hours reach a limit."""
    if not (cause := meter.cause_of(assessment)):
        return None
    calls = assessment.calls
    chance = float(mark_blamed(calls, assessment.risk, meter.limits_of(assessment.slot)))
    blamed = calls.compress(calls["is_blamed"])
    return Sign(
        cause, blamed, chance, assessment.at_risk, meter.is_serious(assessment), meter.is_at_a_ceiling(assessment)
    )


def slow_sign(meter: RiskMeter, blamed: np.ndarray) -> Sign:
    blamed["posterior"] = LIKELY
    at_risk = LIKELY * float(blamed["cost"].sum())
    return Sign("intruder", blamed, LIKELY, at_risk, at_risk >= meter.serious, pattern=SLOW_FRAUD)


def pattern_sign(model: Model, run: Run, least_odds: float) -> Sign:
    """The reasons are the values that speak most for the likeliest fraud, against the likeliest honest caller."""
    matcher = model.matcher
    best = match(matcher, run)
    known = [(t, value) for t, value in enumerate(run.values) if value != MISSING]
    nats = {(t, v): matcher.log_theta[best.fraud, t, v] - matcher.log_theta[best.honest, t, v] for t, v in known}
    telling = [one for one in sorted(nats, key=lambda one: -nats[one]) if nats[one] >= TELLING_NATS][:MOST_REASONS]
    reasons = tuple(Reason(channel=TRAITS[t].name, text=TRAITS[t].words[v]) for t, v in telling)
    chance = 0.5 + 0.5 * math.tanh(best.log_odds / 2)
    cause = "codebook" * bool(best.log_odds >= least_odds)
    return Sign(
        cause, np.zeros(0, PRICED), chance, 0.0, False, pattern=model.patterns[best.fraud].name, reasons=reasons
    )


class Signs:
    def __init__(self, meter: RiskMeter, attribution: Attribution) -> None:
        self._meter = meter
        self._attribution = attribution

    def attack_behind(self, account: str, sign: Sign, assessment: Assessment, under: Incident | None) -> Attack | None:
        """Give the sign's calls to an attack. `under` is the line's open incident about money, if it has one.

        There is none if these calls are only more of what was judged normal.
        """
        slot, now_ms = assessment.slot, assessment.as_of_ms
        attribution = self._attribution
        blamed = sign.blamed
        attack = attribution.going_on(slot, blamed, now_ms) if len(blamed) else self._at_the_ceiling(slot, now_ms)
        if attack and attribution.is_over(attack, blamed):
            attribution.end(slot, attack, int(blamed["end_ms"].min()) - 1)
            attack = None
        elif attack and attack.is_costless:
            return attack
        elif attack and attack.is_lasting(now_ms, self._meter.pricer.scale):
            if attribution.keep_up(slot, attack, now_ms):
                return attack
            breakout = attribution.breakout(attack, blamed, now_ms, self._least_to_break_out(attack, blamed, under))
            if not len(breakout) and attack.is_a_state:
                return attack
            if len(breakout):
                attack = None
                blamed = breakout
        elif attack is None and self._is_excused(sign, assessment, under):
            return None

        attack = attack or attribution.begin(slot, account, now_ms)
        if len(blamed):
            attribution.blame(slot, attack, blamed, now_ms, sign.chance)
        if not attack.claims:
            attack.totals.probability = sign.chance
            attribution.catch_all(slot, attack, now_ms - DAY + 1, now_ms)
        return attack

    def gather_strays(self, slot: int, assessment: Assessment) -> None:
        """With no limit reached, give an attack that is going on the calls that fit it."""
        strays = assessment.calls[[is_stray(call, self._meter.pricer.scale) for call in assessment.calls]]
        if len(strays):
            now_ms = assessment.as_of_ms
            self._gather(slot, self._attribution.going_on(slot, strays, now_ms), strays, now_ms)

    def gather_slow(self, slot: int, calls: np.ndarray, now_ms: int) -> None:
        """Likewise with the calls behind a slow sum that is too low for an alert. They fit only a slow fraud."""
        attack = self._attribution.going_on(slot, calls, now_ms) if len(calls) else None
        if attack and attack.is_chronic(now_ms + DAY) and attack.totals.last_ms > now_ms - DAY:
            self._gather(slot, attack, calls, now_ms)

    def _gather(self, slot: int, attack: Attack | None, calls: np.ndarray, now_ms: int) -> None:
        if attack is None or attack.is_a_catch_all or self._attribution.is_over(attack, calls[-1:]):
            return
        if not (attack.is_a_state and attack.is_lasting(now_ms, self._meter.pricer.scale)):
            self._attribution.blame(slot, attack, calls, now_ms, 0.0)

    def is_news(self, attack: Attack, sign: Sign, now_ms: int, is_open: bool) -> bool:
        """Whether to raise an alert. `is_open` says that the line has an open incident about money."""
        meter = self._meter
        if attack.alerted_cost is None:
            return True
        self._attribution.register.settle(attack)
        hours = attack.hours(now_ms)
        if not is_active(attack, now_ms):
            return False
        if is_open:
            return is_much_worse(hours, attack.alerted_cost, now_ms, meter.serious)
        if sign.is_at_a_ceiling and not (attack.was_at_a_ceiling and attack.is_habit):
            return True
        is_due_a_block = sign.at_risk >= (meter.criteria.block_over or np.inf)
        is_back = not attack.is_habit and not attack.is_chronic(now_ms) and sign.pattern != SLOW_FRAUD
        has_flared = not attack.is_costless and day_cost(hours, now_ms) >= max(
            FLARE * meter.serious, TIMES_ITS_PACE * day_cost(hours, now_ms - DAY)
        )
        least = min(meter.limits.at_stake, meter.serious)
        return (
            (attack.verdict == "fraud" and day_cost(hours, now_ms) >= meter.serious)
            or (not attack.is_habit and (is_due_a_block or has_flared))
            or is_back
            or is_much_worse(hours, attack.alerted_cost, now_ms, least)
        )

    def _at_the_ceiling(self, slot: int, now_ms: int) -> Attack | None:
        """With nobody to blame, the attack that has most of the day's money."""
        lingering = self._attribution.lingering(slot, now_ms)
        spent = {one.rank: day_cost(one.hours(now_ms), now_ms) for one in lingering}
        attacks = [one for one in lingering if spent[one.rank] or one.totals.up or one.is_a_catch_all]
        return max(attacks, key=lambda one: (spent[one.rank], one.rank), default=None)

    def _least_to_break_out(self, attack: Attack, blamed: np.ndarray, under: Incident | None) -> float:
        """A line that has been left in peace alerts as early as any, unless the calls are its lasting attack's own."""
        is_apart = attack.alerted_cost is None or bool((blamed["claim"] == NONE).all())
        return 0.0 if attack.is_a_state and is_apart and under is None else self._meter.serious

    def _is_excused(self, sign: Sign, assessment: Assessment, under: Incident | None) -> bool:
        if under and self._was_judged_normal(under) and not self._is_real(sign, under):
            return True
        is_due_a_block = sign.at_risk >= (self._meter.criteria.block_over or np.inf)
        if len(sign.blamed) or is_due_a_block or self._meter.reason_to_block(assessment):
            return False
        return self._is_like_an_excused_day(assessment)

    def _is_like_an_excused_day(self, assessment: Assessment) -> bool:
        """Whether a line at a ceiling spends where it did, and about as much, on a day that was judged normal."""
        slot, now_ms, meter = assessment.slot, assessment.as_of_ms, self._meter
        calls = assessment.calls.compress(~assessment.calls["is_excused"])
        spent = assessment.risk["day_cost"] - assessment.calls["cost"].sum() + calls["cost"].sum()
        for attack in self._attribution.register.of_line(slot):
            last_ms = attack.totals.last_ms
            if attack.verdict != "normal" or attack.is_costless or last_ms < now_ms - EXCUSED_MS:
                continue
            elsewhere = [name not in attack.totals.destinations for name in meter.pricer.names_of(slot, calls["peer"])]
            most = TIMES_THE_EXCUSED_DAY * busiest_day(attack.hours(last_ms), last_ms)
            if spent < most and calls["cost"] @ np.array(elsewhere, bool) < meter.serious:
                return True
        return False

    def _was_judged_normal(self, incident: Incident) -> bool:
        attack = self._attribution.register.get(incident.attack)
        return attack is not None and attack.verdict == "normal"

    def _is_real(self, sign: Sign, under: Incident) -> bool:
        """Serious money on an intruder, or a ceiling that the incident had not reached."""
        attack = self._attribution.register.get(under.attack)
        is_a_new_ceiling = sign.is_at_a_ceiling and attack is not None and not attack.was_at_a_ceiling
        return sign.at_risk >= self._meter.serious or is_a_new_ceiling


def is_active(attack: Attack, now_ms: int) -> bool:
    return bool(attack.totals.up) or attack.totals.last_ms > now_ms - HOUR
