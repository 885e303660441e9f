"""Tune the spend rule, and read its loss at any number of false alerts.

The search keeps every rule that no other beats on both money lost and false alerts. It begins with random rules, and
then changes a few settings of a kept rule at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from dialwatch.offline.backtest.money import Frauds, Outcome
from dialwatch.offline.backtest.spend_rule import SpendLimits, SpendRule, SpendWatch
from dialwatch_core.calls import MINUTE, NEVER_MS

RANDOM_SHARE = 0.15  # of the trials
SETTINGS = 2 * len(fields(SpendLimits)) + 4


class _Candidate(NamedTuple):
    false_alerts: int
    lost: float
    position: np.ndarray  # each setting, from 0 to 1


class _Bench:
    """Scores rules on one ledger. Which frauds an alert at each call would cover is worked out once."""

    def __init__(self, frauds: Frauds) -> None:
        self.frauds = frauds
        self.watch = SpendWatch(frauds.ledger)
        suspect_rows = np.flatnonzero(np.isin(self.watch.calls["account"], frauds.calls["account"]))
        self.covered = {row: frauds.covered_by(self.watch.alert_at(row)) for row in suspect_rows.tolist()}
        self.is_true = np.zeros(len(self.watch.calls), bool)
        self.is_true[[row for row, covered in self.covered.items() if covered]] = True

    def score(self, rule: SpendRule) -> tuple[int, float]:
        """False alerts and money lost."""
        rows = self.watch.alerting_rows(rule)
        true_rows = rows[self.is_true[rows]]
        alerted_ms = [NEVER_MS] * len(self.frauds.kinds)
        for row, at in zip(true_rows.tolist(), self.watch.calls["end_ms"][true_rows].tolist(), strict=True):
            for fraud in self.covered[row]:
                alerted_ms[fraud] = min(alerted_ms[fraud], at)
        return len(rows) - len(true_rows), float(self.frauds.lost(np.array(alerted_ms)).sum())


def _rule_at(position: np.ndarray, fraud_rate: float) -> SpendRule:
    """Money is scaled by what a minute of fraud costs, so that the search suits any currency."""
    settings = iter(position.tolist())

    def between(low: float, high: float) -> float:
        return float(low * (high / low) ** next(settings))

    def limits() -> SpendLimits:
        return SpendLimits(
            ceiling=between(10, 10_000) * fraud_rate,
            day_floor=between(1, 3000) * fraud_rate,
            day_multiple=between(1, 100),
            hour_floor=between(1, 3000) * fraud_rate,
            hour_multiple=between(0.3, 100),
            new_floor=between(0.3, 3000) * fraud_rate,
            parallel=round(between(2, 24)),
            parallel_multiple=between(0.1, 50),
        )

    return SpendRule(
        line=limits(),
        account=limits(),
        high_cost_rate=2.0 ** round(np.log2(between(1 / 8, 2))) * fraud_rate,
        new_days=round(between(1, 5)),
        settling_days=between(1, 8) - 1,
        quiet_days=between(0.5, 14),
    )


def _fraud_rate(truths: Sequence[Frauds]) -> float:
    calls = np.concatenate([frauds.calls for frauds in truths])
    paid = calls[calls["cost"] > 0]
    return float(np.median(paid["cost"] * MINUTE / np.maximum(paid["end_ms"] - paid["start_ms"], 1)))


def tune(truths: Sequence[Frauds], trials: int, seed: int = 0) -> list[SpendRule]:
    """The best rules found, from the fewest false alerts to the most. Some fraud must have cost money."""
    rng = np.random.default_rng(seed)
    benches = [_Bench(frauds) for frauds in truths]
    fraud_rate = _fraud_rate(truths)
    best: list[_Candidate] = []
    for number in range(trials):
        if number <= RANDOM_SHARE * trials:
            position = rng.uniform(rng.uniform(0, 0.7), 1, SETTINGS)
        else:
            position = _changed(rng, best)
        rule = _rule_at(position, fraud_rate)
        false_alerts, lost = np.sum([bench.score(rule) for bench in benches], axis=0)
        best = _unbeaten([_Candidate(int(false_alerts), lost, position), *best])
    return [_rule_at(trial.position, fraud_rate) for trial in best]


def _changed(rng: np.random.Generator, best: list[_Candidate]) -> np.ndarray:
    """A kept rule, with a few settings moved and a few taken from another. Quiet rules get most of the effort."""
    parent = best[int(len(best) * rng.random() ** 1.5)].position
    other = best[rng.integers(len(best))].position
    mixed = np.where(rng.random(SETTINGS) < 0.1, other, parent)
    steps = rng.normal(0, rng.choice([0.04, 0.15, 0.4]), SETTINGS)
    return np.clip(mixed + steps * (rng.random(SETTINGS) < 0.15), 0, 1)


def _unbeaten(trials: list[_Candidate]) -> list[_Candidate]:
    kept: list[_Candidate] = []
    for trial in sorted(trials, key=lambda trial: (trial.false_alerts, trial.lost)):
        if not kept or trial.lost < kept[-1].lost:
            kept.append(trial)
    return kept


class Curve:
    """The outcomes of several rules on the same traffic, less those that another beats on both counts."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        """One of the outcomes must have no false alert. That of raising no alerts at all will do."""
        self.points: list[Outcome] = []
        for outcome in sorted(outcomes, key=lambda outcome: (outcome.false_alerts, outcome.share_lost())):
            if not self.points or outcome.share_lost() < self.points[-1].share_lost():
                self.points.append(outcome)

    def share_lost(self, false_a_day: float, kind: str | None = None, column: str = "lost") -> float:
        """On the straight line between the two nearest rules. Beyond the noisiest rule, that rule's loss."""
        rates = [point.false_a_day for point in self.points]
        return float(np.interp(false_a_day, rates, [point.share_lost(kind, column) for point in self.points]))


def outcomes_of(rules: Sequence[SpendRule], frauds: Frauds) -> list[Outcome]:
    """The outcome of no alerts at all, and then that of each rule."""
    watch = SpendWatch(frauds.ledger)
    return [frauds.judge([]), *(frauds.judge(watch.alerts(rule)) for rule in rules)]
