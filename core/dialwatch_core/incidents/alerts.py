"""The fields of an alert, and of an explanation. docs/alerts.md describes each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from dialwatch_core.incidents.incident import BREACH, MONEY_CAUSES, SLOW_FRAUD, Alert, Incident, Reason
from dialwatch_core.incidents.story import Story
from dialwatch_core.model.explanation import SHOWN_CALLS, explain, summarise
from dialwatch_core.model.model import Model
from dialwatch_core.windows.channels import MINUTES
from dialwatch_core.windows.windows import Windows

CAUSES = (*MONEY_CAUSES, "account", "trunk", BREACH, "codebook", "novelty")  # of an incident that is not an audit

_FIRST_REASONS = {"audit": "picked at random for audit", "novelty": "unusual, and unlike anything labelled"}
_SUMMARIES = {
    "audit": "Picked at random for audit",
    "novelty": "Unusual calling",
    "codebook": "Calling like earlier fraud",
}
_NO_HIGH_COST_CALLS = "No high-cost calls in the last 24 hours"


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


def opening_fields(
    story: Story, model: Model, windows: Windows, moment: Moment, incident: Incident, reasons: Sequence[Reason]
) -> Alert:
    """`reasons` are those that a pattern or a departure from the line's past has given."""
    cause = incident.cause
    is_slow = incident.pattern == SLOW_FRAUD
    calls = windows.latest_calls(moment.slot, SHOWN_CALLS, moment.late_end_ms or None)
    fields = cast(Alert, explain(model, moment.cells, calls, cause == "novelty"))
    if story.totals.pattern:
        summary = story.summary()
        fields["reasons"] = [{"channel": "pattern", "text": summary}, *reasons]
    elif story and cause in MONEY_CAUSES:
        summary = story.summary()
        others = story.slow_reasons() if is_slow else story.ceiling_reasons() + story.intruder_reasons()
        fields["reasons"] = [{"channel": "money", "text": summary}, *others]
    else:
        fields["reasons"][:0] = reasons
        summary = _SUMMARIES.get(cause, _NO_HIGH_COST_CALLS)
        if fields["reasons"] and cause != "audit":
            summary += f": {fields['reasons'][0]['text']}"
        if cause in _FIRST_REASONS:
            fields["reasons"].insert(0, {"channel": cause, "text": _FIRST_REASONS[cause]})
    if moment.late_end_ms:  # an alert's counts are always those at its own time
        fields["counts"] = windows.cells([moment.slot])[0, MINUTES : MINUTES + 4].reshape(2, 2).tolist()
    return {"cause": cause, "summary": summary, **_money_fields(story, incident.at_risk, is_slow), **fields}


def breach_fields(model: Model, windows: Windows, moment: Moment, incident: Incident, text: str) -> Alert:
    calls = windows.latest_calls(moment.slot, SHOWN_CALLS, moment.late_end_ms or None)
    fields = cast(Alert, explain(model, windows.cells([moment.slot])[0], calls))
    fields["reasons"] = [{"channel": incident.breach, "text": text}]
    return {"cause": BREACH, "summary": text, "at_risk": round(incident.at_risk, 4), "intruder": None, **fields}


def closing_fields(model: Model, cells: np.ndarray, at_risk: float) -> Alert:
    return {"at_risk": round(at_risk, 4), **cast(Alert, summarise(model, cells, model.judge(cells[None])[0]))}


def explanation_fields(story: Story, model: Model, windows: Windows, moment: Moment) -> Alert:
    """Of any line, with or without an incident. The reasons from counts and those from high-cost calls stand apart."""
    fields = _money_fields(story, story.assessment.at_risk)
    if intruder := fields["intruder"]:
        intruder["reasons"] = story.ceiling_reasons() + story.intruder_reasons()
    of_counts = explain(model, moment.cells, windows.latest_calls(moment.slot, SHOWN_CALLS), model.basis == "novelty")
    return {
        "summary": story.summary() if story or story.totals.pattern else _NO_HIGH_COST_CALLS,
        **fields,
        **cast(Alert, of_counts),
    }


def _money_fields(story: Story, at_risk: float, is_slow: bool = False) -> Alert:
    return {
        "at_risk": round(at_risk, 4),
        "intruder": story.intruder(is_slow) if story else None,
        "in_progress": len(story.assessment.up),
    }
