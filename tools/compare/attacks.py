"""Whether each attack of the hard traffic is alerted early, makes one case, and is told in true figures.

An attack's cases are those with an alert that covers it. So an attack that is split has several, and two attacks that
share a case both have wrong totals. A hijacked forward's incoming legs are not among its calls; a wangiri's rings are.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dialwatch.offline.backtest.money import Frauds, for_rate_lines
from dialwatch.offline.cases import ReplayedCases
from dialwatch.offline.replay import Replay
from dialwatch_core.calls import DAY, NEVER_MS
from dialwatch_core.learning.labels import Label
from tools.broker.java import BUILD
from tools.compare.money import FALSE_RATE, Alerts, Figures, false_alert_counts, false_alert_rates, listen, new_replay
from tools.compare.months import Month, month

LINES = 3000
DAYS = 28
TOLERANCE = 0.03
DETAILS = BUILD / "attacks"
ATTACK = np.dtype(
    [
        ("kind", "O"),
        ("line", "O"),  # of its first call
        ("first_ms", "i8"),
        ("calls", "i8"),
        ("cost", "f8"),
        ("alerted", "?"),
        ("calls_before_alert", "i8"),  # that had ended by then
        ("lost", "f8"),
        ("cases", "i8"),
        ("told_calls", "i8"),  # by its cases together
        ("told_cost", "f8"),
    ]
)


class Told(NamedTuple):
    """What one case says."""

    alerts: frozenset[str]
    calls: int
    cost: float


@dataclass(frozen=True)
class Run:
    attacks: np.ndarray  # ATTACK
    false_alerts: Alerts
    counts: Counter[str]  # of the false alerts, by cause, look-alike and time
    false_cases: int
    line_days: float


def detect_with(traffic: Month, replay: Replay, labels: Iterable[Label] = ()) -> tuple[Alerts, list[Told]]:
    """The operator allows the habits of the lines that the traffic lists."""
    alerts: Alerts = []
    until_ms = traffic.frauds.ledger.until_ms
    cases = ReplayedCases(listen(replay, alerts.append))
    entries = [(at, partial(replay.engine.allow, line, until_ms + DAY, True)) for line, at in traffic.allowed.items()]
    replay.run([traffic.calls], until_ms, [*entries, *replay.verdicts(labels, until_ms)])
    opened = [case for case in cases.table().all() if case.waits_as == "open"]
    return alerts, [Told(frozenset(one.id for one in c.incidents), c.total.calls, c.total.cost) for c in opened]


def attacks_of(frauds: Frauds, alerts: Alerts, cases: Iterable[Told]) -> np.ndarray:
    outcome = frauds.judge(alerts).frauds
    attacks = np.zeros(len(outcome), ATTACK)
    for column in ("kind", "cost", "lost"):
        attacks[column] = outcome[column]
    _, first, attacks["calls"] = np.unique(frauds.fraud_of_call, return_index=True, return_counts=True)
    attacks["line"] = [frauds.ledger.lines[line] for line in frauds.calls["line"][first]]
    attacks["first_ms"] = frauds.calls["start_ms"][first]
    attacks["alerted"] = outcome["alerted_ms"] != NEVER_MS
    before = frauds.calls["end_ms"] <= outcome["alerted_ms"][frauds.fraud_of_call]
    attacks["calls_before_alert"] = np.bincount(frauds.fraud_of_call[before], minlength=len(attacks))
    covered = {alert["id"]: frauds.covered_by(alert) for alert in alerts}
    for case in cases:
        rows = sorted({row for alert in case.alerts for row in covered.get(alert, [])})
        attacks["cases"][rows] += 1
        attacks["told_calls"][rows] += case.calls
        attacks["told_cost"][rows] += case.cost
    return attacks


def judge(traffic: Month, alerts: Alerts, cases: Sequence[Told]) -> Run:
    frauds = traffic.frauds
    attacks = attacks_of(frauds, alerts, cases)
    false_alerts = [alert for alert in alerts if not frauds.covered_by(alert)]
    true_ids = {alert["id"] for alert in alerts} - {alert["id"] for alert in false_alerts}
    false_cases = sum(not case.alerts & true_ids for case in cases)
    line_days = len(frauds.ledger.lines) * frauds.ledger.days
    return Run(attacks, false_alerts, false_alert_counts(traffic, false_alerts), false_cases, line_days)


def write_details(path: Path, attacks: np.ndarray, false_alerts: Iterable[Mapping[str, Any]]) -> None:
    """A row for each attack and each false alert, to look into."""
    rows = [dict(zip(ATTACK.names or (), attack, strict=True)) for attack in attacks.tolist()]
    shown = ("subscriber", "account", "range", "at", "cause", "summary", "day", "on", "lookalike")
    rows += [{"false": alert["id"]} | {k: v for k, v in alert.items() if k in shown} for alert in false_alerts]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _run(variant: str, with_deck: bool, lines: int, days: int, seed: int) -> Run:
    traffic = month(variant, seed, lines, days, True)
    run = judge(traffic, *detect_with(traffic, new_replay(traffic, with_deck)))
    write_details(DETAILS / f"{variant}-{seed}{'' if with_deck else '-no-deck'}.jsonl", run.attacks, run.false_alerts)
    return run


def measures_of(attacks: np.ndarray, with_deck: bool) -> dict[str, float]:
    """Those of cases are over the attacks that were alerted. With no deck, a case's cost is not in money."""
    measures = {
        "attacks": len(attacks),
        "alerted": attacks["alerted"].mean(),
        "lost": attacks["lost"].sum() / max(attacks["cost"].sum(), 1e-9),
        "median calls before the alert": np.median(attacks["calls_before_alert"]),
    }
    alerted = attacks[attacks["alerted"]]
    if alerted["cases"].any():
        measures["cases an attack"] = alerted["cases"].mean()
        for column in ("calls", "cost") if with_deck else ("calls",):
            errors = np.abs(alerted[f"told_{column}"] - alerted[column])
            measures[f"{column} within {TOLERANCE:.0%}"] = np.mean(errors <= TOLERANCE * alerted[column])
            measures[f"{column}, pooled error"] = errors.sum() / max(alerted[column].sum(), 1e-9)
    return measures


def figures_of(setting: str, runs: Sequence[Run], with_deck: bool) -> Figures:
    """Pooled over the runs. Rates of false alerts are for LINES lines, unless they say otherwise."""
    attacks = np.concatenate([run.attacks for run in runs])
    days = sum(run.line_days for run in runs) / LINES
    figures: Figures = {setting: {name: [value] for name, value in measures_of(attacks, with_deck).items()}}
    alerts_a_day = sum(len(run.false_alerts) for run in runs) / days
    cases_a_day = sum(run.false_cases for run in runs) / days
    figures[setting] |= {
        "false alerts a day": [alerts_a_day],
        FALSE_RATE: [for_rate_lines(alerts_a_day, LINES)],
        "false cases a day": [cases_a_day],
        FALSE_RATE.replace("alerts", "cases"): [for_rate_lines(cases_a_day, LINES)],
    }
    for kind in sorted(set(attacks["kind"])):
        for name, value in measures_of(attacks[attacks["kind"] == kind], with_deck).items():
            figures.setdefault(f"{setting}, by kind: {name}", {})[kind] = [value]
    counts = sum((run.counts for run in runs), Counter[str]())
    return figures | false_alert_rates(setting, counts, days, LINES)


def attacks(
    pool: Executor, variant: str, seeds: Iterable[int], decks: Iterable[bool], lines: int = LINES, days: int = DAYS
) -> Figures:
    figures: Figures = {}
    for with_deck in decks:
        runs = list(pool.map(partial(_run, variant, with_deck, lines, days), seeds))
        setting = f"attacks, {variant}, {'with the deck' if with_deck else 'with no deck'}"
        figures |= figures_of(setting, runs, with_deck)
    return figures
