"""What came of a period. Money counts by the hour in which its calls began, and a case by its first alert.

So the figures of two periods add up to those of both, but for the medians.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import LinePart
from dialwatch.cases.incident import CaseIncident, Round
from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import Sum
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND

UNNOTICED_HOURS = 8.0


@dataclass
class DecisionCounts:
    fraud: int = 0
    normal: int = 0
    no_verdict: int = 0  # closed or allowed without one, or expired
    undecided: int = 0

    @property
    def cases(self) -> int:
        return self.fraud + self.normal + self.no_verdict + self.undecided

    @property
    def precision(self) -> float | None:
        return self.fraud / (self.fraud + self.normal) if self.fraud + self.normal else None

    def add(self, verb: str | None) -> None:
        name = "undecided" if verb is None else verb if verb in ("fraud", "normal") else "no_verdict"
        setattr(self, name, getattr(self, name) + 1)


@dataclass
class PeriodReport:
    unnoticed_hours: float  # for which a fraud is taken to go on, had it not been blocked
    lost: float = 0.0  # the cost of the calls of confirmed frauds
    alerts: DecisionCounts = field(default_factory=DecisionCounts)
    audits: DecisionCounts = field(default_factory=DecisionCounts)
    unalerted: DecisionCounts = field(
        default_factory=DecisionCounts
    )  # verdicts on held lines, and on lines that somebody looked up
    came_back: int = 0  # decided cases that are open again, for a new alert or for twice the harm
    by_cause: dict[str, DecisionCounts] = field(default_factory=dict)
    by_hour: dict[int, DecisionCounts] = field(default_factory=dict)  # by its start, in event time; without the audits
    by_analyst: Counter[str] = field(default_factory=Counter)  # decisions
    minutes_to_alert: float | None = None  # the median, from a confirmed fraud's first call
    minutes_to_verdict: float | None = None  # the median, from the alert
    priced_frauds: int = 0  # the confirmed frauds with calls in the period. One may have calls in two
    lost_calls: int = 0
    lost_seconds: float = 0.0
    lost_before_alerts: float = 0.0
    lost_after_alerts: float = 0.0
    undecided_cost: float = 0.0  # of the calls of lines that wait for their first decision
    undecided_at_risk: float = 0.0  # an estimate, as are all that follow
    saved: float = 0.0
    blocked_frauds: int = 0
    estimated_loss: float = 0.0  # in confirmed frauds with no totals. It is not in `lost`
    estimated_frauds: int = 0

    @property
    def assumption(self) -> str:
        return (
            f"Only a confirmed fraud that a block stopped counts. It is taken to have gone on for up to "
            f"{self.unnoticed_hours:g} more hours while the block held, at the pace that it had kept until then "
            "(taken over an hour at least)."
        )


def report_of(
    cases: list[Case], since_ms: int, until_ms: int, now_ms: int, unnoticed_hours: float = UNNOTICED_HOURS
) -> PeriodReport:
    """From `since_ms` and before `until_ms`, in event time."""
    report = PeriodReport(unnoticed_hours)
    period = range(since_ms, until_ms)
    to_alert_ms = []
    to_verdict_ms = []
    for case in cases:
        _add_unalerted(report, case, period)
        _add_calls(report, case, period)
        _add_saved(report, case, period, now_ms)
        for spell in case.rounds:
            first = spell.first.opening
            if first.cause == "held" or first.at_ms not in period:
                continue
            _add_round(report, case, spell)
            decision = spell.decision
            if spell.is_audit or decision is None:
                continue
            if decision.verb in ("fraud", "normal") and decision.at_ms >= first.written_ms:
                to_verdict_ms.append(decision.at_ms - first.written_ms)
            began = [part.totals.first_ms for part in case.parts if part.is_fraud and spell.has_totals]
            if decision.verb == "fraud" and (began_ms := min(began, default=first.since_ms)) is not None:
                to_alert_ms.append(max(first.at_ms - began_ms, 0))
    _add_estimates(report, cases, period)
    report.lost_after_alerts = max(report.lost - report.lost_before_alerts, 0.0)
    report.minutes_to_alert = median(to_alert_ms) / MINUTE if to_alert_ms else None
    report.minutes_to_verdict = median(to_verdict_ms) / MINUTE if to_verdict_ms else None
    return report


def _add_round(report: PeriodReport, case: Case, spell: Round) -> None:
    """An attack with one line that is cleared, and others that wait, is undecided."""
    first = spell.first.opening
    decision = spell.decision
    if decision and decision.verb != "fraud" and spell.has_totals and case.waits_as == "open" and not case.came_back:
        decision = None
    verb = decision.verb if decision else None
    if decision:
        report.by_analyst[decision.author] += 1
    if spell.is_audit:
        return report.audits.add(verb or ("close" if all(one.has_lapsed for one in spell.incidents) else None))
    report.alerts.add(verb)
    report.by_cause.setdefault(first.cause, DecisionCounts()).add(verb)
    report.by_hour.setdefault(first.at_ms - first.at_ms % HOUR, DecisionCounts()).add(verb)
    if decision is None:
        report.undecided_at_risk += case.at_risk if spell.has_totals else spell.at_risk
    elif case.came_back and spell.has_totals:
        report.came_back += 1


def _add_unalerted(report: PeriodReport, case: Case, period: range) -> None:
    if not case.actions:
        return
    alerts = {incident.id for incident in case.incidents if not incident.held_by}
    verdicts = {
        one.judged[0]: one
        for one in case.in_force
        if one.judged and alerts.isdisjoint(one.covers) and not (alerts and one.attacks)
    }
    for judged, verdict in verdicts.items():
        if judged.at_ms is not None and judged.at_ms in period:
            report.unalerted.add(verdict.verb)
            report.by_analyst[verdict.author] += 1


def _add_calls(report: PeriodReport, case: Case, period: range) -> None:
    lost = []
    for part in case.parts:
        hours = [hour for start_ms, hour in part.totals.hours.items() if start_ms in period]
        if part.is_fraud:
            lost += hours
        elif part.waits and not part.decision:
            report.undecided_cost += sum(hour.cost for hour in hours)
    if lost:
        total = Sum.of(lost)
        report.priced_frauds += 1
        report.lost += total.cost
        report.lost_calls += total.calls
        report.lost_seconds += total.ms / SECOND
        report.lost_before_alerts += total.cost_before_alert


def _add_saved(report: PeriodReport, case: Case, period: range, now_ms: int) -> None:
    """A line counts once, for the first block that stopped it, in the period in which that was made."""
    blocks = [action for action in case.in_force if action.verb == "block"] if case.actions else []
    spans = [(block, _barred(block), min(_end_ms(case, block), now_ms)) for block in blocks]
    saved = 0.0
    for part in case.parts if spans else ():
        totals = part.totals
        subjects = {("line", part.line), ("account", totals.account), *totals.incidents.values()}
        for block, blocked, end_ms in spans if part.is_fraud else ():
            if not blocked.isdisjoint(subjects) and (pace := _pace_stopped(part, block.at_ms, end_ms)):
                hours = min(max(end_ms - block.at_ms, 0) / HOUR, report.unnoticed_hours)
                saved += pace * hours * (block.at_ms in period)
                break
    report.saved += saved
    report.blocked_frauds += saved > 0


def _barred(block: Action) -> set[tuple[str, str]]:
    """To refuse incoming calls saves no money."""
    return {target.subject for target in block.blocked if not target.callers}


def _end_ms(case: Case, block: Action) -> int:
    """The allow-list lifts an automatic block too."""
    verbs = ("unblock", "allow") if block.automatic else ("unblock",)
    later = [one for one in case.in_force if one.verb in verbs and one.at_ms > block.at_ms]
    return min([block.until_ms, *(one.at_ms for one in later if _ends(one, block))])


def _ends(later: Action, block: Action) -> bool:
    if later.verb == "allow":
        return not set(later.subjects).isdisjoint(block.subjects)
    if later.lifts:
        return any(name.startswith(block.id) for name in later.lifts)
    return not set(later.blocked).isdisjoint(block.blocked)


def _pace_stopped(part: LinePart, made_ms: int, end_ms: int) -> float:
    """Its cost an hour. It is 0 if the calls had ceased an hour before the block, or if they went on in spite of it."""
    totals = part.totals
    was_going = totals.first_ms <= made_ms and (totals.last_ms >= made_ms - HOUR or part.up.calls)
    if not was_going or any(hour.cost for start_ms, hour in totals.hours.items() if made_ms < start_ms < end_ms - HOUR):
        return 0.0
    cost = sum(hour.cost for start_ms, hour in totals.hours.items() if start_ms <= made_ms) + part.up.cost
    return cost / max((made_ms - totals.first_ms) / HOUR, 1)


def _add_estimates(report: PeriodReport, cases: list[Case], period: range) -> None:
    """An account or a range adds only what its lines' own alerts lack, whether or not those are confirmed yet."""
    frauds = [one for case in cases for one in case.rounds if one.decision and one.decision.verb == "fraud"]
    frauds = [one for one in frauds if not one.has_totals and one.first.opening.at_ms in period]
    named = {line for spell in frauds for one in spell.incidents for line in one.opening.lines}
    of_lines: dict[str, tuple[CaseIncident, ...]] = {}
    for case in cases if named else ():
        if case.kind == "line" and case.name in named:
            of_lines[case.name] = of_lines.get(case.name, ()) + case.incidents
    for spell in frauds:
        at_ms = spell.first.opening.at_ms
        lines = {line for one in spell.incidents for line in one.opening.lines}
        near = [
            [one.at_risk for one in of_lines.get(line, ()) if abs(one.opening.at_ms - at_ms) <= DAY] for line in lines
        ]
        if any(one.is_about_money for one in spell.incidents):
            report.estimated_frauds += 1
            report.estimated_loss += max(spell.at_risk - sum(max(its, default=0) for its in near), 0.0)
