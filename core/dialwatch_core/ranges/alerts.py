"""The records of range alerts and account alerts, in words that an analyst could read out. See docs/alerts.md."""

from __future__ import annotations

import numpy as np

from dialwatch_core.attacks.totals import amount, counted, listed
from dialwatch_core.calls import HOUR, MINUTE, SECOND
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.numbers.destinations import destination_name
from dialwatch_core.numbers.kinds import classify_peer
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges.accounts import Account, is_untried
from dialwatch_core.ranges.counters import Counters
from dialwatch_core.ranges.sightings import destinations_of, lengths_of, spelled
from dialwatch_core.ranges.subjects import KEPT_MS, Counted, Finding, Spell, Subject, cost_of, different, spend_by_line

CAUSES = ("ring", "wangiri", "destination", "verdict", "trunk")
MOST_LINES = 100  # that a record names
MOST_NUMBERS = 20
MOST_SHOWN_CALLS = 8


def range_opened(subject: Subject, finding: Finding, tariff: Tariff, counters: Counters) -> Alert:
    calls = finding.calls
    words = Words(tariff, calls)
    outgoing = calls.compress(~calls["incoming"])
    rings = calls.compress(calls["incoming"])
    where = f"{subject.name} ({words.destinations(calls[-1:])})"
    spent = words.amount(outgoing)
    to_numbers = f"{counted(len(calls), 'call')} to {counted(different(calls['number']), 'number')}"
    if finding.cause == "ring":
        summary = f"{_lines(calls)} began to call {where} within {span_of(calls)}, {spent} so far"
        new = calls.compress(calls["new_destination"])
        detail = to_numbers + (f"; {_lines(new)} had not called that destination before" if len(new) else "")
    elif finding.cause == "wangiri":
        summary = f"{where} rang {_lines(rings)} within {span_of(rings)} and hung up; "
        summary += f"{_lines(outgoing)} called back, {spent} so far" if len(outgoing) else "none has called back yet"
        numbers = counted(different(rings["number"]), "number")
        detail = f"{counted(len(rings), 'short call')} from {numbers} new to those lines"
    elif finding.cause == "destination":
        summary = f"Calls to {where} have jumped: "
        summary += f"{_lines(calls)} called new numbers there within {span_of(calls)}, {spent} so far"
        detail = f"{words.money(finding.observed)} in 24 hours, against {finding.usual:,.2f} on a busy day"
    else:
        summary = f"{where} was used in a confirmed fraud; "
        summary += f"{_lines(calls, 'other line')} called it too, {spent} so far"
        detail = to_numbers
    return {
        "summary": summary,
        "at_risk": round(finding.at_risk, 4),
        "reasons": [{"channel": finding.cause, "text": text} for text in (summary, detail)],
        **lines_of(calls, counters),
        "numbers": numbers_of(calls),
    }


def account_opened(account: Account, worst: int, finding: Finding, tariff: Tariff, evidence: Counted) -> Alert:
    """The partition of the worst line adds the fields that every alert has."""
    calls = finding.calls
    words = Words(tariff, calls)
    story = (
        f"{_lines(calls)} of account {account.name} made {counted(len(calls), 'call')} to "
        f"{words.destinations(calls)} within {span_of(calls)}, {words.amount(calls)} so far"
    )
    if finding.cause == "parallel":
        calls_up = counted(int(finding.observed), "high-cost call")
        against = f"{calls_up} were up at once, and its ceiling is {finding.usual:.0f}"
    elif finding.cause != "attack":
        span = "an hour" if finding.cause == "hour" else "24 hours"
        against = f"it spent {words.money(finding.observed)} in {span}, and its ceiling is {finding.usual:,.2f}"
    elif all(is_untried(evidence, calls[0], one, finding.at_ms) for one in set(destinations_of(calls).tolist())):
        against = "this account has no earlier call there on record"
    else:
        against = f"new destinations cost this account {words.money(finding.usual)} on a busy day"
    channel = "account" if finding.cause == "attack" else "ceiling"
    return {
        "summary": f"{story}; {against}",
        "at_risk": round(finding.at_risk, 4),
        "reasons": [{"channel": "money", "text": story}, {"channel": channel, "text": against}],
        **lines_of(calls, evidence.counters),
        "calls": latest_calls(calls, worst),
    }


def closed(subject: Subject, spell: Spell, evidence: Counted) -> Alert:
    until_ms = spell.incident.closes_ms
    calls = evidence.calls(max(spell.since_ms - 1, until_ms - KEPT_MS), until_ms)
    if spell.lines:
        calls = calls.compress(np.isin(calls["key"], np.array(list(spell.lines), np.uint64)))
    fields: Alert = {"at_risk": round(spell.spent, 4), **lines_of(calls, evidence.counters)}
    fields["line_count"] = max(fields["line_count"], len(spell.lines))
    if not isinstance(subject, Account):
        fields["numbers"] = numbers_of(calls)
    return fields


class Words:
    def __init__(self, tariff: Tariff, calls: np.ndarray) -> None:
        self._tariff = tariff
        self._is_money = tariff.is_money or bool(calls["rated"].any())

    def amount(self, calls: np.ndarray) -> str:
        return amount(cost_of(calls), int(lengths_of(calls).sum()), self._is_money)

    def money(self, cost: float) -> str:
        return f"{cost:,.2f}" + ("" if self._is_money else " relative units")

    def destinations(self, calls: np.ndarray) -> str:
        """The costliest first."""
        names, firsts, places = np.unique(self._tariff.names_of(calls["peer"]), return_index=True, return_inverse=True)
        return listed(names[np.lexsort((firsts, -np.bincount(places, calls["cost"])))].tolist())

    def country(self, call: np.void) -> str:
        return destination_name(classify_peer(self._tariff.plan, int(call["number"])).destination)


def _lines(calls: np.ndarray, thing: str = "line") -> str:
    return counted(different(calls["key"]), thing)


def lines_of(calls: np.ndarray, counters: Counters) -> Alert:
    firsts = spend_by_line(calls)[0]
    return {"lines": list(map(counters.line_of, firsts[:MOST_LINES])), "line_count": len(firsts)}


def latest_calls(calls: np.ndarray, key: int) -> list[dict[str, object]]:
    """Of one line."""
    shown = calls.compress(calls["key"] == np.uint64(key))[::-1][:MOST_SHOWN_CALLS]
    return [
        {"start": start_ms, "duration": (end_ms - start_ms) / SECOND, "direction": "out", "peer": spelled(number)}
        for start_ms, end_ms, number in shown[["start_ms", "end_ms", "number"]].tolist()
    ]


def numbers_of(calls: np.ndarray) -> list[str]:
    """The most called first, and no more than are named."""
    numbers, counts = np.unique(calls["number"], return_counts=True)
    return list(map(spelled, numbers[np.argsort(-counts, kind="stable")[:MOST_NUMBERS]].tolist()))


def span_of(calls: np.ndarray) -> str:
    span_ms = int(calls["end_ms"].max() - calls["start_ms"].min())
    if span_ms < 2 * HOUR:
        return counted(span_ms // MINUTE + 1, "minute")
    return counted(span_ms // HOUR + 1, "hour")
