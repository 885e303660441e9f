"""Measuring a line's money at risk, under the present prices, suspects and limits."""

from __future__ import annotations

import numpy as np

from dialwatch_core.calls import MINUTE, NEVER_MS
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.limits import LineProfiles
from dialwatch_core.intruders.assessment import Assessment, Evidence
from dialwatch_core.intruders.pricer import Pricer
from dialwatch_core.intruders.risk import Assessor, RiskLimits, Workspace, breaks_a_ceiling, shows_an_intruder
from dialwatch_core.intruders.slow import TIMES_THE_THRESHOLD, slow_sum
from dialwatch_core.model.model import Model
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.windows.windows import Windows

# In relative units: see Prices.scale.
RISK_THRESHOLD = 2.0
SERIOUS = 20.0  # this much at risk passes the budget

# So many calls in progress, answered so close together, are a raid and not a few lost ends.
BURST_CALLS = 4
BURST_MS = 15 * MINUTE
BELIEVED_MS = 15 * MINUTE  # of each such call's length, doubled for each call more


class RiskMeter:
    def __init__(self, windows: Windows, criteria: Criteria, tariff: Tariff) -> None:
        self.windows = windows
        self.criteria = criteria
        self.pricer = Pricer(windows, tariff, criteria.ceilings.prefixes)
        self.work = Workspace.empty()
        self.profiles = LineProfiles(windows, criteria.block_over or np.inf)
        self.use(tariff)

    def use(self, tariff: Tariff) -> None:
        """Take up other prices. Limits that the operator has not set follow their scale."""
        self.pricer.tariff = tariff.scaled(self.criteria.price_scale)
        self.pricer.claims.rows["leeway_ms"] = 0
        scale = self.pricer.scale
        ceilings = self.criteria.ceilings.in_money(scale)
        threshold = RISK_THRESHOLD * scale if self.criteria.risk_threshold is None else self.criteria.risk_threshold
        block_over = self.criteria.block_over or np.inf  # a line is never blocked without an alert
        self.serious = min(SERIOUS * scale, block_over)
        self.limits = RiskLimits(
            at_stake=float(min(threshold or np.inf, block_over)),
            serious=float(self.serious),
            hour_cost=float(ceilings.line_hour or np.inf),
            day_cost=float(ceilings.line_day or np.inf),
            at_once=float(ceilings.line_parallel or np.inf),
            set_hour_cost=float(self.criteria.ceilings.line_hour or np.inf),
            set_day_cost=float(self.criteria.ceilings.line_day or np.inf),
            set_at_once=float(self.criteria.ceilings.line_parallel or np.inf),
        )

    def limits_of(self, slot: int) -> RiskLimits:
        """A line's own. `limits` are those of a line with no profile."""
        return self.profiles.limits(slot, self.limits)

    def assessor(self, model: Model) -> Assessor:
        return Assessor(self.pricer.pricing, model.usual, model.chains, self.work)

    def assess(self, model: Model, slot: int, as_of_ms: int, allows_habits: bool = False) -> Assessment:
        up = self.pricer.calls_so_far(slot, as_of_ms)
        store = self.windows.opened([slot])
        return Assessment.of(store, slot, self.assessor(model), as_of_ms, allows_habits, up)

    def left_on(self, slot: int) -> Assessment:
        """The assessment that the scoring kernel has just made of a line."""
        return Assessment.left_in(self.work, self.pricer.calls_so_far(slot, int(self.work.risk["as_of_ms"][0])))

    def known_risk(self, model: Model, slot: int, assessment: Assessment, allows_habits: bool) -> Assessment:
        """The part that a block may rest on. A call in progress counts only in a burst: it may have ended."""
        starts_ms = assessment.up["start_ms"]
        answers = starts_ms[assessment.up["answered"]].tolist()
        is_in_a_burst = np.zeros(len(starts_ms), bool)
        for first, last in zip(answers, answers[BURST_CALLS - 1 :], strict=False):
            if last - first <= BURST_MS:
                is_in_a_burst |= (first <= starts_ms) & (starts_ms <= last)
        up = assessment.up.compress(is_in_a_burst)
        believed_ms = min(BELIEVED_MS << max(len(up) - BURST_CALLS, 0), NEVER_MS)
        up["end_ms"] = np.minimum(up["end_ms"], up["start_ms"] + believed_ms)
        if np.array_equal(up["end_ms"], assessment.up["end_ms"]):
            return assessment
        store = self.windows.opened([slot])
        return Assessment.of(store, slot, self.assessor(model), assessment.as_of_ms, allows_habits, up)

    def slow_calls(self, slot: int) -> tuple[bool, np.ndarray]:
        """Whether the line's slow sum raises an alert, and the calls behind it."""
        work = self.work
        total, count = slow_sum(
            self.windows.opened([slot]), slot, self.pricer.pricing, work.costly, work.numbers, work.spend
        )
        calls = work.costly[:count]
        return total >= TIMES_THE_THRESHOLD * self.limits_of(slot).at_stake, calls[calls["posterior"] > 0]

    def evidence(self, assessment: Assessment) -> Evidence | None:
        return assessment.evidence(self.limits_of(assessment.slot).at_stake, self.serious)

    def cause_of(self, assessment: Assessment) -> str | None:
        """Why the line's money raises an alert, if it does."""
        if shows_an_intruder(assessment.risk, self.limits_of(assessment.slot)):
            return "intruder"
        return "ceiling" if self.is_at_a_ceiling(assessment) else None

    def is_serious(self, assessment: Assessment) -> bool:
        """Whether an alert is due however the day's budget stands."""
        return assessment.at_risk >= self.serious or self.is_at_a_ceiling(assessment)

    def is_at_a_ceiling(self, assessment: Assessment) -> bool:
        return bool(breaks_a_ceiling(assessment.risk, self.limits_of(assessment.slot)))

    def reason_to_block(self, assessment: Assessment) -> str:
        """If the line's profile blocks: a limit of the profile's own that it has reached. The settings' only alert."""
        name, profile = self.profiles.named(assessment.slot)
        if not profile.blocks:
            return ""
        risk = assessment.risk
        for amount, limit, span in (
            (risk["hour_cost"], profile.line_hour, "an hour"),
            (risk["day_cost"], profile.line_day, "24 hours"),
        ):
            if limit and amount >= limit:
                return f"{amount:,.2f} on high-cost calls in {span}; the ceiling of profile {name} is {limit:,.2f}"
        if (most := profile.line_parallel) and risk["at_once"] >= most:
            return f"{risk['at_once']} high-cost calls at once; the ceiling of profile {name} is {most:,}"
        if (limit := profile.risk_threshold) and risk["at_stake"] >= limit and self.cause_of(assessment) == "intruder":
            return f"an estimated {risk['at_stake']:,.2f} at stake; the threshold of profile {name} is {limit:,.2f}"
        return ""
