"""The prototypes with hidden variables, as a River classifier of calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from river import base

from dialwatch.river.calls import CallKeeper
from dialwatch.river.checks import CHECKS_ON_OTHER_DATA, check_label
from dialwatch.river.reasons import listed
from dialwatch.settings import settings_from, spans
from dialwatch.storage import envelope
from dialwatch_core.attacks.attribution import Attribution
from dialwatch_core.attacks.register import Register
from dialwatch_core.calls import DAY, IN, MINUTE, Calls
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.incidents.signs import Signs, sign_of
from dialwatch_core.incidents.story import Story
from dialwatch_core.intruders.assessment import Assessment
from dialwatch_core.learning.intruders import MOST_EXAMPLES, JudgedCalls, teach_intruders
from dialwatch_core.model.model import Model
from dialwatch_core.numbers.prefixes import packed_destination
from dialwatch_core.windows.preview import SLOT


class IntruderLVQ(CallKeeper, base.Classifier):
    """The chance that an intruder is making a line's high-cost calls, as of a call's end. It needs no labels.

    It takes calls, not the counts of `CallWindows`. `learn_one(call, None)` only records the call, as the line's past.
    With True or False it also learns. The parameters are the daemon's settings of the same names.
    """

    _expired_ms = 0  # when old attacks were last dropped

    def __init__(
        self,
        region: str | None = None,
        rates: str | None = None,
        window: str = "14d",
        timezone: str | None = None,
        map: dict[str, str] | None = None,
        bare_numbers: str | None = None,
        dial_prefixes: list[str] | None = None,
    ) -> None:
        self.region = region
        self.rates = rates
        self.window = window
        self.timezone = timezone
        self.map = map
        self.bare_numbers = bare_numbers
        self.dial_prefixes = dial_prefixes
        settings = settings_from({name: value for name, value in vars(self).items() if value is not None})
        self._keep_calls(settings)
        self._tariff = settings.tariff()
        self._meter = RiskMeter(self._windows, settings.criteria, self._tariff)
        self._model = Model.blank(settings.shape)
        self._origin = self._model.intruders
        self._judged: deque[JudgedCalls] = deque(maxlen=MOST_EXAMPLES)

    @classmethod
    def load(cls, path: Path | str, **params: Any) -> IntruderLVQ:
        """With the intruders, window, zone and region of a model file."""
        model = envelope.load_model(path)
        shape = model.shape
        own: dict[str, Any] = {
            "region": shape.region,
            "window": spans.spell(shape.window_minutes),
            "timezone": None if shape.timezone == "UTC" else shape.timezone,
        }
        loaded = cls(**own | params)
        loaded._model = model
        loaded._origin = model.intruders
        return loaded

    def save(self, path: Path | str) -> None:
        """For `--model` or `dialwatch model import`. The rest of a loaded model is kept."""
        envelope.save_model(self._model, path)

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        check_label(y)
        call = self._decoder.one(x)
        self._windows.add(call)
        if call.rows["direction"][0] == IN:
            return
        evidence = None
        if y is not None and call.ends[0] in (assessment := self._assess(call)).calls["end_ms"]:  # so it is high-cost
            evidence = self._meter.evidence(assessment)
        self._follow_attack(call, y)
        if evidence:
            self._judged.append(JudgedCalls(evidence, bool(y), was_missed=bool(y)))
            model = self._model
            intruders = teach_intruders(model.intruders, self._origin, list(self._judged), model.usual.shares)
            self._model = model.changed(intruders=intruders)

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(Register(self._meter.pricer))

    def _follow_attack(self, call: Calls, y: Any) -> None:
        """What would raise an alert never becomes the line's habit, unless it is called normal."""
        if (slot := self._windows.slot(call.subscribers()[0])) is None:
            return
        attribution = self._attribution
        now_ms = int(self._windows.store.lines["latest_ms"][slot])
        signs = Signs(self._meter, attribution)
        assessment = self._meter.assess(self._model, slot, now_ms)
        if call.ends[0] not in assessment.calls["end_ms"]:
            return
        if y is not None and not y:
            where = packed_destination(int(call.rows["peer"][0]))
            attribution.judge(
                [one for one in attribution.lingering(slot, now_ms) if where in one.destinations()], False
            )
        elif (sign := sign_of(self._meter, assessment)) and len(sign.blamed):
            signs.attack_behind("", sign, assessment, None)
        else:
            signs.gather_strays(slot, assessment)
        if attribution.register.drain()[0] and abs(now_ms - self._expired_ms) >= DAY:
            self._expired_ms = now_ms
            kept_ms = (self._windows.shape.window_minutes + self._windows.horizon_minutes) * MINUTE
            attribution.register.expire(self._windows.watermark_ms - kept_ms)

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        chance = float(self._assess(self._decoder.one(x)).risk["probability"])
        return {False: 1 - chance, True: chance}

    def at_risk_one(self, x: Mapping[Any, Any]) -> float:
        """The money at risk on the call's line. Like a prediction, it changes nothing."""
        return self._assess(self._decoder.one(x)).at_risk

    def debug_one(self, x: Mapping[Any, Any]) -> str:
        """The line's high-cost calls of the last 24 hours, and what in them speaks for an intruder."""
        assessment = self._assess(self._decoder.one(x))
        meter = RiskMeter(self._preview.copy, self._meter.criteria, self._tariff)
        meter.pricer.claims = self._meter.pricer.claims
        story = Story(meter, Register(meter.pricer), self._model, SLOT, assessment, None)
        if not story:
            return "No high-cost calls in the last 24 hours"
        intruder = story.intruder()
        heading = f"{story.summary()}\nChance of an intruder {intruder['probability']:.3f}"
        reasons = story.intruder_reasons()
        return listed(heading + f", most like this kind: {intruder['prototype']}" * bool(reasons), reasons)

    def _assess(self, call: Calls) -> Assessment:
        self._preview.count(call)
        return Assessment.of(self._preview.copy.store, SLOT, self._meter.assessor(self._model), int(call.ends[0]))

    def _unit_test_skips(self) -> set[str]:
        of_classifiers = {"check_predict_proba_one", "check_predict_proba_one_binary"}
        return {*CHECKS_ON_OTHER_DATA, *of_classifiers, "check_classifier_tracks_seen_labels", "check_debug_one"}
