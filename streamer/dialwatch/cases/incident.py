"""An incident as its records tell it, and a round of incidents that are decided together."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dialwatch.storage.cases import Action, Judged, Opening, Sequel
from dialwatch_core.calls import DAY
from dialwatch_core.incidents.incident import Standing

_CAUSES_BY_SCORE = ("codebook", "novelty", "audit")


class CaseIncident(Struct, frozen=True, gc=False):
    opening: Opening  # a held incident has no alert, so one is made up for it, with the cause `held`
    at_risk: float  # the most that its own records say: an estimate
    summary: str
    has_totals: bool
    closing: Sequel | None = None
    held_by: str | None = None
    continues: str = ""  # with no totals: the earlier incident whose calls it counts again

    @property
    def id(self) -> str:
        return self.opening.id

    @property
    def line(self) -> str:
        """Empty for an account's or a range's, which several lines share."""
        return self.opening.name if self.opening.kind == "line" else ""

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

    @property
    def has_lapsed(self) -> bool:
        """An audit waits for a verdict only until its day is over."""
        return self.is_audit and self.closing is not None

    @property
    def is_on_a_country(self) -> bool:
        """Or on a whole area. Most who call there have nothing to do with the attack."""
        return self.opening.cause == "destination"

    @property
    def seniority(self) -> tuple[bool, int, int, str]:
        """The first to be raised has the least. No later one can take its place, however late its calls came."""
        return bool(self.held_by), self.opening.written_ms, self.opening.at_ms, self.id

    @property
    def judged(self) -> Judged:
        """What a verdict on it names. A held incident has no alert, so only its time is named."""
        opening = self.opening
        if opening.kind == "range":
            return Judged(alert=self.id, range=opening.name)
        return Judged(opening.line, "" if self.held_by else self.id, opening.at_ms)


class Round(Struct, frozen=True, gc=False):
    """An attack's incidents. Of those with no totals: the ones that were decided together, or that still wait."""

    incidents: tuple[CaseIncident, ...]  # oldest first
    decision: Action | None

    @property
    def at_risk(self) -> float:
        """For want of totals. Of an incident and the one that it continues, only the larger is added."""
        most: dict[str, float] = {}
        for incident in self.incidents:
            most[incident.id] = max(incident.at_risk, most.pop(incident.continues, 0))
        return sum(most.values())

    @property
    def worst(self) -> CaseIncident:
        return max(self.incidents, key=lambda one: (not one.is_audit, not one.held_by, one.at_risk, one.opening.at_ms))

    @property
    def first(self) -> CaseIncident:
        """What it is dated by. An older alert on the line's score, or an audit, does not date a raid."""
        return min(self.incidents, key=lambda one: (bool(one.held_by), not one.is_about_money, one.is_audit))

    @property
    def is_audit(self) -> bool:
        return all(incident.is_audit for incident in self.incidents)

    @property
    def has_totals(self) -> bool:
        return any(incident.has_totals for incident in self.incidents)


def in_time_order(incident: CaseIncident) -> tuple[int, bool, str]:
    return incident.opening.at_ms, bool(incident.opening.follows), incident.id


def incidents_of(subject: str, records: Mapping[str, Any], with_totals: Container[str]) -> dict[str, CaseIncident]:
    """By key, oldest first. `records` are one subject's, with the standings of its held incidents among them."""
    found = {}
    for key, record in records.items():
        if isinstance(record, Opening):
            closing, worst = (records.get(f"{kind}/{subject}/{record.id}") for kind in ("closing", "worst"))
            found[key] = _alerted(record, closing, worst, record.id in with_totals)
        elif isinstance(record, Standing) and f"opening/{subject}/{record.id}" not in records:
            summary = "Unusual calling"
            opening = Opening(record.id, "line", record.name, record.at_ms, 0, "held", summary, 0, line=record.name)
            found[key] = CaseIncident(opening, record.at_risk, summary, record.id in with_totals, None, record.held_by)
    if len(found) < 2:
        return found
    found = dict(sorted(found.items(), key=lambda item: in_time_order(item[1])))
    earlier = None
    for key, incident in found.items():
        if not incident.has_totals:
            if earlier and _counts_again(incident, earlier):
                found[key] = replace(incident, continues=earlier.id)
            earlier = earlier if incident.is_audit else incident
    return found


def _alerted(opening: Opening, closing: Sequel | None, worst: Sequel | None, has_totals: bool) -> CaseIncident:
    worded: Opening | Sequel = opening
    if worst and worst.summary and worst.at_risk >= opening.at_risk and opening.cause not in _CAUSES_BY_SCORE:
        worded = worst
    at_risk = max(news.at_risk for news in (opening, closing, worst) if news)
    grown = f"; since then an estimated {at_risk:,.2f} has been at risk" * (at_risk > 1.2 * worded.at_risk + 1)
    return CaseIncident(opening, at_risk, worded.summary + grown, has_totals, closing)


def _counts_again(later: CaseIncident, earlier: CaseIncident) -> bool:
    """An alert's money covers 24 hours. That of the alert that a verdict raises on a range covers two weeks."""
    reach_ms = 14 * DAY if later.opening.cause == "verdict" else DAY
    began_by_then = later.opening.since_ms is not None and later.opening.since_ms <= earlier.opening.at_ms
    return bool(later.opening.follows) or began_by_then or later.opening.at_ms - earlier.opening.at_ms < reach_ms
