"""How much of each fraud's money had gone by its first alert, and how many alerts were false.

An alert covers a fraud if it names one of the fraud's calls that had begun by the alert's time and had not been over
for more than a day. A line's alert names the line's outgoing calls, and an account's alert those of all its lines.
A range alert names the calls to and from its prefix. An alert that covers no fraud is false.

A fraud's loss is the cost of its calls that had ended by the first alert that covers it, or all its cost if none does.
Where detectors see calls in progress, it includes what those had cost by then.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dialwatch.offline.backtest.ledger import Ledger
from dialwatch_core.calls import DAY, NEVER_MS, peer_text

GRACE_MS = DAY
RATE_LINES = 10_000  # rates of false alerts are given for so many lines
NO_FRAUD = -1
RESULT = np.dtype(
    [
        ("kind", "O"),
        ("cost", "f8"),
        ("lost", "f8"),
        ("lost_with_calls_in_progress", "f8"),  # also counts what calls still up at the alert had cost so far
        ("alerted_ms", "i8"),  # or NEVER_MS
    ]
)


def for_rate_lines(a_day: float, lines: float) -> float:
    """A network's rate, as that of RATE_LINES lines."""
    return a_day * RATE_LINES / max(lines, 1)


@dataclass(frozen=True)
class Outcome:
    """What a detector achieved on some traffic."""

    frauds: np.ndarray  # RESULT
    false_alerts: int
    true_alerts: int
    days: float
    lines: float

    @classmethod
    def pooled(cls, outcomes: Sequence[Outcome]) -> Outcome:
        days = sum(outcome.days for outcome in outcomes)
        return cls(
            np.concatenate([outcome.frauds for outcome in outcomes]),
            sum(outcome.false_alerts for outcome in outcomes),
            sum(outcome.true_alerts for outcome in outcomes),
            days,
            sum(outcome.lines * outcome.days for outcome in outcomes) / days,
        )

    @property
    def false_a_day(self) -> float:
        return self.false_alerts / self.days

    @property
    def false_rate(self) -> float:
        """A day, for each RATE_LINES lines."""
        return for_rate_lines(self.false_a_day, self.lines)

    @property
    def kinds(self) -> list[str]:
        return sorted(set(self.frauds["kind"]))

    def of_kind(self, kind: str | None) -> np.ndarray:
        return self.frauds if kind is None else self.frauds[self.frauds["kind"] == kind]

    def share_lost(self, kind: str | None = None, column: str = "lost") -> float:
        frauds = self.of_kind(kind)
        cost = frauds["cost"].sum()
        return float(frauds[column].sum() / cost) if cost else 0.0


class Frauds:
    """Which calls of a ledger belong to which fraud."""

    def __init__(self, ledger: Ledger, fraud_of_entry: np.ndarray, kinds: Sequence[str]) -> None:
        """`fraud_of_entry` holds an index into `kinds`, or NO_FRAUD."""
        self.ledger = ledger
        self.kinds = kinds
        self.is_fraud = fraud_of_entry != NO_FRAUD
        self.calls = ledger.entries[self.is_fraud]
        self.fraud_of_call = fraud_of_entry[self.is_fraud]
        self.costs = self._sum_by_fraud(self.calls["cost"])
        self._peers = np.array([peer_text(peer) or "" for peer in self.calls["peer"].tolist()], str)
        self._outgoing_by_line = self._outgoing_by("line", ledger.lines)
        self._outgoing_by_account = self._outgoing_by("account", ledger.accounts)

    def _outgoing_by(self, column: str, names: list[str]) -> dict[str, np.ndarray]:
        groups: dict[str, list[int]] = {}
        for row in np.flatnonzero(self.calls["outgoing"]).tolist():
            groups.setdefault(names[self.calls[column][row]], []).append(row)
        return {name: np.array(rows) for name, rows in groups.items()}

    def _sum_by_fraud(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.fraud_of_call, values, len(self.kinds))

    def covered_by(self, alert: Mapping[str, Any]) -> list[int]:
        if "range" in alert:
            rows = np.flatnonzero(np.char.startswith(self._peers, alert["range"]))
        elif alert.get("cause") == "account":
            rows = self._outgoing_by_account.get(alert["account"], np.empty(0, int))
        else:
            rows = self._outgoing_by_line.get(alert["subscriber"], np.empty(0, int))
        begun = self.calls["start_ms"][rows] <= alert["at"]
        recent = alert["at"] <= self.calls["end_ms"][rows] + GRACE_MS
        return sorted(set(self.fraud_of_call[rows[begun & recent]].tolist()))

    def lost(self, alerted_ms: np.ndarray) -> np.ndarray:
        """For each fraud, the money that had gone by its time in `alerted_ms`."""
        if self.ledger.live:
            return self._lost_with_calls_in_progress(alerted_ms)
        return self._sum_by_fraud(self.calls["cost"] * (self.calls["end_ms"] <= alerted_ms[self.fraud_of_call]))

    def _lost_with_calls_in_progress(self, alerted_ms: np.ndarray) -> np.ndarray:
        elapsed_ms = alerted_ms[self.fraud_of_call] - self.calls["start_ms"]
        share_done = np.clip(elapsed_ms / np.maximum(self.calls["end_ms"] - self.calls["start_ms"], 1), 0, 1)
        return self._sum_by_fraud(self.calls["cost"] * share_done)

    def judge(self, alerts: Iterable[Mapping[str, Any]]) -> Outcome:
        """`alerts` are the records that opened incidents, without audits."""
        alerted_ms = np.full(len(self.kinds), NEVER_MS)
        false_alerts = 0
        true_alerts = 0
        for alert in alerts:
            if covered := self.covered_by(alert):
                alerted_ms[covered] = np.minimum(alerted_ms[covered], alert["at"])
                true_alerts += 1
            else:
                false_alerts += 1

        results = np.empty(len(self.kinds), RESULT)
        results["kind"] = self.kinds
        results["cost"] = self.costs
        results["lost"] = self.lost(alerted_ms)
        results["lost_with_calls_in_progress"] = self._lost_with_calls_in_progress(alerted_ms)
        results["alerted_ms"] = alerted_ms
        return Outcome(
            results, false_alerts, true_alerts, self.ledger.days, len(self.ledger.lines) + self.ledger.other_lines
        )
