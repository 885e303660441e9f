"""A line's attack, or else its high-cost calls of the last 24 hours, in words to read to its customer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.attacks import counting
from dialwatch_core.attacks.attack import Attack
from dialwatch_core.attacks.blame import among
from dialwatch_core.attacks.register import Register
from dialwatch_core.attacks.totals import Totals, counted, sentence
from dialwatch_core.calls import DAY, SECOND, peer_text
from dialwatch_core.incidents.incident import SLOW_FRAUD, Reason
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.intruders.assessment import Assessment
from dialwatch_core.intruders.risk import ceilings_of
from dialwatch_core.intruders.traits import CELL_WORDS, N_CELLS, TRAIT_NAMES, TRAIT_OF_CELL
from dialwatch_core.model.model import Model

MOST_TRAITS = 3
MOST_SHOWN_CALLS = 12
TELLING_NATS = 0.7  # a trait that makes an intruder less than twice as likely is not worth a reason
WORTH_TELLING = 0.02  # the chance of an intruder, under which no trait is


class Story:
    def __init__(
        self,
        meter: RiskMeter,
        register: Register,
        model: Model,
        slot: int,
        assessment: Assessment,
        attack: Attack | None,
    ) -> None:
        self._meter = meter
        self._model = model
        self._slot = slot
        self.assessment = assessment
        pricer = meter.pricer
        calls = register.calls_of(slot)
        if attack:
            register.settle(attack)
            register.recount(attack)
            own = register.ranks_of(calls) == attack.rank
            self.totals = replace(attack.totals)
        else:
            in_the_day = (calls["end_ms"] > assessment.as_of_ms - DAY) & (calls["end_ms"] <= assessment.as_of_ms)
            own = calls["high_cost"] & ~calls["incoming"] & (in_the_day | (calls["up"] > 0))
            self.totals = Totals("", "")
            counting.add_calls(self.totals, pricer, slot, calls[own & (calls["up"] == 0)], 0)
            counting.note_calls_up(self.totals, pricer, slot, calls[own])
        self.totals.remark = counting.remark_on(self.totals, pricer, slot, calls, own)
        self._calls = calls[own & calls["costly"] & ~calls["incoming"]]
        self._told = among(assessment.calls, self._calls)

    def __bool__(self) -> bool:
        """Whether it has a costly call to tell of."""
        return len(self._calls) > 0

    def summary(self) -> str:
        windows = self._meter.windows
        now_ms = max(windows.now_ms(self._slot), self.assessment.as_of_ms)
        return sentence([self.totals], now_ms, ZoneInfo(windows.shape.timezone))

    def ceiling_reasons(self) -> list[Reason]:
        assessment = self.assessment
        risk = assessment.risk
        hour_cost, day_cost, at_once = ceilings_of(self._meter.limits_of(self._slot), bool(risk["is_wholesale"]))
        name, profile = self._meter.profiles.named(self._slot)

        def ceiling(own: float | None) -> str:
            return f"the ceiling of profile {name}" if own else "the ceiling"

        at_least = "at least " * assessment.is_cut
        texts = []
        for field, span, limit, whose in (
            ("hour_cost", "an hour", hour_cost, ceiling(profile.line_hour)),
            ("day_cost", "24 hours", day_cost, ceiling(profile.line_day)),
        ):
            if risk[field] >= limit:
                unit = "" if self.totals.is_money or assessment.calls["rated"].any() else " relative units"
                texts.append(f"{risk[field]:,.2f}{unit} on high-cost calls in {span}; {whose} is {limit:,.2f}")
        if risk["at_once"] >= at_once:
            whose = ceiling(profile.line_parallel)
            texts.append(f"{at_least}{risk['at_once']} high-cost calls at once; {whose} is {at_once:g}")
        listed = assessment.calls[assessment.calls["listed"]]
        if len(listed):
            latest = peer_text(int(listed["peer"][-1]))
            texts.append(f"{at_least}{counted(len(listed), 'call')} to a listed prefix, the latest to {latest}")
        return [{"channel": "ceiling", "text": text} for text in texts]

    def slow_reasons(self) -> list[Reason]:
        calls = self._calls
        numbers = counted(len(np.unique(calls["peer"])), "number")
        days = counted(int(calls["end_ms"].max() - calls["start_ms"].min()) // DAY + 1, "day")
        return [{"channel": "slow", "text": f"a little each day: {numbers} new to the line, within {days}"}]

    def intruder_reasons(self) -> list[Reason]:
        """A surge, and the values that make the likeliest intruder most likely against the owner."""
        assessment = self.assessment
        reasons: list[Reason] = []
        if assessment.calls["in_surge"][self._told].any():
            reasons.append({"channel": "surge", "text": "several times what this line spends there on a usual day"})
        if probes := int(assessment.calls["is_probe"][self._told].sum()):
            text = f"{counted(probes, 'attempt')} at the same number, behind one prefix after another"
            return [*reasons, {"channel": "probe", "text": text}]
        if assessment.risk["probability"] < WORTH_TELLING:
            return reasons
        chains = self._model.chains
        k = assessment.risk["prototype"]
        cells, weights, owner, _ = (array[self._told] for array in assessment.described)
        ratios = chains.describes[k] * weights * (chains.log_theta[k][cells] - owner)
        nats = np.bincount(cells.ravel(), ratios.ravel(), N_CELLS)
        total = nats[nats > 0].sum()
        for cell in np.argsort(-nats)[:MOST_TRAITS].tolist():
            if nats[cell] < TELLING_NATS:
                break
            with_value = (cells == cell) & (weights > 0)
            expected = float(np.exp(owner[with_value][0]))
            usual = "under 1%" if expected < 0.01 else f"{expected:.0%}"
            calls = counted(int(with_value.sum()), "call")
            if len(cells) < self.totals.total.calls + self.totals.in_progress.calls:
                calls = f"{with_value.sum():,} of the latest {counted(len(cells), 'call')}"
            reasons.append(
                {
                    "channel": TRAIT_NAMES[TRAIT_OF_CELL[cell]],
                    "span": "intruder",
                    "observed": round(float(with_value.sum() / len(cells)), 4),
                    "normal": round(expected, 4),
                    "text": f"{calls} {CELL_WORDS[cell]} (expected of its owner: {usual})",
                    "weight": round(float(nats[cell] / total), 3),
                }
            )
        return reasons

    def intruder(self, is_slow: bool = False) -> dict[str, Any]:
        """The likeliest kind of intruder, and the latest calls with the chance that each is theirs."""
        assessment = self.assessment
        totals = self.totals
        shown = self._calls[::-1][:MOST_SHOWN_CALLS]
        assessed = assessment.calls[self._told & (not is_slow)]
        chances = {(call["peer"], call["start_ms"]): call["posterior"] for call in assessed[-2 * MOST_SHOWN_CALLS :]}
        return {
            "probability": round(totals.probability if is_slow else float(assessment.risk["probability"]), 4),
            "prototype": SLOW_FRAUD if is_slow else self._model.intruders[assessment.risk["prototype"]].name,
            "since": totals.first_ms,
            "cost": round(totals.total.cost + totals.in_progress.cost, 4),
            "calls": [
                {
                    "start": int(call["start_ms"]),
                    "duration": int(call["end_ms"] - call["start_ms"])
                    * bool(call["answered"] or not call["up"])
                    / SECOND,
                    "peer": peer_text(int(call["peer"])),
                    "destination": name,
                    "cost": round(float(call["cost"]), 4),
                    "probability": round(float(chances.get((call["peer"], call["start_ms"]), totals.probability)), 4),
                }
                for call, name in zip(shown, self._meter.pricer.names_of(self._slot, shown["peer"]), strict=True)
            ],
        }
