"""The records of range alerts and account alerts, in words that an analyst could read out. See docs/alerts.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dialwatch_core.attacks.totals import amount, counted, listed
from dialwatch_core.calls import HOUR, MINUTE, SECOND
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges.accounts import Account
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.ranges.subjects import Finding, Spell, Subject, cost_of, spend_by_line

CAUSES = ("ring", "wangiri", "destination", "verdict")
MOST_LINES = 100  # that a record names
MOST_NUMBERS = 20
MOST_SHOWN_CALLS = 8


def range_opened(subject: Subject, finding: Finding, tariff: Tariff) -> Alert:
    calls = finding.calls
    words = _Words(tariff, subject, finding)
    outgoing = [call for call in calls if not call.incoming]
    rings = [call for call in calls if call.incoming]
    where = f"{subject.name} ({words.destinations(calls[-1:])})"
    spent = words.amount(outgoing)
    to_numbers = f"{words.count(len(calls), 'call')} to {words.count(len(_numbers(calls)), 'number')}"
    if finding.cause == "ring":
        summary = f"{words.lines(calls)} began to call {where} within {_span(calls)}, {spent} so far"
        new = [call for call in calls if call.new_destination]
        detail = to_numbers + (f"; {words.lines(new)} had not called that destination before" if new else "")
    elif finding.cause == "wangiri":
        summary = f"{where} rang {words.lines(rings)} within {_span(rings)} and hung up; "
        summary += f"{words.lines(outgoing)} called back, {spent} so far" if outgoing else "none has called back yet"
        numbers = words.count(len(_numbers(rings)), "number")
        detail = f"{words.count(len(rings), 'short call')} from {numbers} new to those lines"
    elif finding.cause == "destination":
        summary = f"Calls to {where} have jumped: "
        summary += f"{words.lines(calls)} called new numbers there within {_span(calls)}, {spent} so far"
        detail = f"{words.money(finding.observed)} in 24 hours, against {finding.usual:,.2f} on a busy day"
    else:
        summary = f"{where} was used in a confirmed fraud; "
        summary += f"{words.lines(calls, 'other line')} called it too, {spent} so far"
        detail = to_numbers
    return {
        "summary": summary,
        "at_risk": round(finding.at_risk, 4),
        "reasons": [{"channel": finding.cause, "text": text} for text in (summary, detail)],
        **_lines_of(calls),
        "numbers": _numbers(calls)[:MOST_NUMBERS],
    }


def account_opened(account: Account, worst: str, finding: Finding, tariff: Tariff) -> Alert:
    """The partition of the worst line adds the fields that every alert has."""
    calls = finding.calls
    words = _Words(tariff, account, finding)
    story = (
        f"{words.lines(calls)} of account {account.name} made {words.count(len(calls), 'call')} to "
        f"{words.destinations(calls)} within {_span(calls)}, {words.amount(calls)} so far"
    )
    if finding.cause == "parallel":
        against = (
            f"{words.count(int(finding.observed), 'dear call')} were up at once, and its ceiling is {finding.usual:.0f}"
        )
    elif finding.cause != "attack":
        span = "an hour" if finding.cause == "hour" else "24 hours"
        against = f"it spent {words.money(finding.observed)} in {span}, and its ceiling is {finding.usual:,.2f}"
    elif all(account.is_untried(call.number, finding.at_ms) for call in calls):
        against = "this account has no earlier call there on record"
    else:
        against = f"new destinations cost this account {words.money(finding.usual)} on a busy day"
    channel = "account" if finding.cause == "attack" else "ceiling"
    return {
        "summary": f"{story}; {against}",
        "at_risk": round(finding.at_risk, 4),
        "reasons": [{"channel": "money", "text": story}, {"channel": channel, "text": against}],
        **_lines_of(calls),
        "calls": [
            {"start": call.start_ms, "duration": call.duration_ms / SECOND, "direction": "out", "peer": call.number}
            for call in reversed(calls)
            if call.line == worst
        ][:MOST_SHOWN_CALLS],
    }


def closed(subject: Subject, spell: Spell) -> Alert:
    calls = [
        call
        for call in subject.calls_between(spell.since_ms - 1, spell.incident.closes_ms)
        if call.key in spell.lines or not spell.lines
    ]
    fields: Alert = {"at_risk": round(spell.spent, 4), **_lines_of(calls)}
    fields["line_count"] = max(fields["line_count"], len(spell.lines))
    if not isinstance(subject, Account):
        fields["numbers"] = _numbers(calls)[:MOST_NUMBERS]
    return fields


class _Words:
    """A busy subject does not keep every call. What is counted from those that it has kept is then only a floor."""

    def __init__(self, tariff: Tariff, subject: Subject, finding: Finding) -> None:
        self._tariff = tariff
        self._is_money = tariff.is_money or any(call.rated for call in finding.calls)
        self._at_least = "at least " * subject.may_lack_calls(finding)

    def count(self, number: int, thing: str) -> str:
        return self._at_least + counted(number, thing)

    def lines(self, calls: Sequence[Sighting], thing: str = "line") -> str:
        return self.count(len({call.line for call in calls}), thing)

    def amount(self, calls: Sequence[Sighting]) -> str:
        return self._at_least + amount(cost_of(calls), sum(call.duration_ms for call in calls), self._is_money)

    def money(self, cost: float) -> str:
        return f"{cost:,.2f}" + ("" if self._is_money else " relative units")

    def destinations(self, calls: Sequence[Sighting]) -> str:
        """The dearest first."""
        costs: Counter[str] = Counter()
        for call in calls:
            costs[self._tariff.name_of(call.peer or int("2" + call.number[1:]))] += call.cost  # type: ignore[assignment]
        return listed([name for name, _ in costs.most_common()])


def _lines_of(calls: Sequence[Sighting]) -> Alert:
    lines = list(spend_by_line(calls))
    return {"lines": lines[:MOST_LINES], "line_count": len(lines)}


def _numbers(calls: Sequence[Sighting]) -> list[str]:
    counts = Counter(call.number for call in calls)
    return sorted(counts, key=lambda number: (-counts[number], number))


def _span(calls: Sequence[Sighting]) -> str:
    span_ms = max(call.end_ms for call in calls) - min(call.start_ms for call in calls)
    if span_ms < 2 * HOUR:
        return counted(span_ms // MINUTE + 1, "minute")
    return counted(span_ms // HOUR + 1, "hour")
