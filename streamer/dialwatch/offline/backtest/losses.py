"""A trial's figures about money, beside the spend rule's, as plain data."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from dialwatch.offline.backtest.attribution import attribute
from dialwatch.offline.backtest.money import Frauds, Outcome
from dialwatch.offline.backtest.spend_rule import looks_at
from dialwatch.offline.backtest.trial import Trial
from dialwatch.offline.backtest.tuning import Curve, outcomes_of, tune
from dialwatch.records.times import format_time
from dialwatch_core.calls import DAY, MINUTE, NEVER_MS
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.learning.labels import Label

# The rule gets fewer trials on a large file, where each takes longer.
MOST_TRIALS = 1500
FEWEST_TRIALS = 150
TRIALS_TIMES_CALLS = 10**8


def labelled_frauds(trial: Trial) -> tuple[Frauds | None, list[Label]]:
    """The toll frauds, if there are any, and the labels of fraud that lead to no paid toll call."""
    labels = [one for one in trial.standing_verdicts() if one.fraud and not _is_on_a_costless_fraud(trial, one)]
    if not labels:
        return None, []
    frauds, unmatched = attribute(trial.books.ledger(), labels, trial.replay.model.shape.window_minutes * MINUTE)
    return frauds if frauds.kinds else None, unmatched


def _is_costless(alert: Alert) -> bool:
    return any(reason["channel"] == "pattern" for reason in alert["reasons"])


def _is_on_a_costless_fraud(trial: Trial, label: Label) -> bool:
    """By the alerts near it. A robocaller's stray calls abroad are no toll fraud."""
    if named := trial.alerts.get(label.alert or ""):
        return _is_costless(named)
    own = (alert for alert in trial.alerts.values() if alert["subscriber"] == label.subscriber and not alert["audit"])
    near = [alert for alert in own if abs(alert["at"] - (label.at or alert["at"])) <= DAY]
    return bool(near) and all(map(_is_costless, near))


def _losses(ours: Outcome, curve: Curve, kind: str | None) -> dict[str, Any]:
    frauds = ours.of_kind(kind)
    return {
        "frauds": len(frauds),
        "alerted": int((frauds["alerted_ms"] != NEVER_MS).sum()),
        "cost": float(frauds["cost"].sum()),
        "lost": float(frauds["lost"].sum()),
        "share_lost": ours.share_lost(kind),
        "share_lost_with_calls_in_progress": ours.share_lost(kind, "lost_with_calls_in_progress"),
        "share_lost_by_rule": curve.share_lost(ours.false_a_day, kind),
    }


def _each_fraud(frauds: Frauds, ours: Outcome) -> list[dict[str, Any]]:
    """Which calls were taken for each fraud's, so that the user can check. The largest loss comes first."""
    described = []
    for index, result in enumerate(ours.frauds):
        calls = frauds.calls[(frauds.fraud_of_call == index) & frauds.calls["outgoing"]]
        alerted_ms = int(result["alerted_ms"])
        described.append(
            {
                "kind": result["kind"],
                "lines": [frauds.ledger.lines[line] for line in np.unique(calls["line"]).tolist()],
                "calls": len(calls),
                "from": format_time(int(calls["start_ms"].min())),
                "until": format_time(int(calls["end_ms"].max())),
                "alerted": None if alerted_ms == NEVER_MS else format_time(alerted_ms),
                "cost": float(result["cost"]),
                "lost": float(result["lost"]),
            }
        )
    return sorted(described, key=lambda fraud: -fraud["lost"])


def money_figures(trial: Trial, with_the_rule: bool = True) -> dict[str, Any] | None:
    """None unless some label of fraud leads to a paid toll call. To tune the rule takes long."""
    frauds, unmatched = labelled_frauds(trial)
    if frauds is None:
        return None
    ledger = frauds.ledger

    # An alert on a fraud that made no toll calls, such as a SIM box, saves no money here but is not false.
    other_frauds = {label.subscriber for label in unmatched}
    alerts = [
        alert for alert in trial.raised if alert.get("subscriber") not in other_frauds or frauds.covered_by(alert)
    ]
    ours = frauds.judge(alert for alert in alerts if not _is_costless(alert))
    if not with_the_rule:
        return {"false_a_day": ours.false_a_day, "lost": float(ours.frauds["lost"].sum())}

    trials = int(np.clip(TRIALS_TIMES_CALLS // looks_at(ledger), FEWEST_TRIALS, MOST_TRIALS))
    rules = tune([frauds], trials)
    silence, *outcomes = outcomes_of(rules, frauds)
    curve = Curve([silence, *outcomes])
    return {
        "prices": "money" if trial.books.is_money else "relative",
        "live": ledger.live,
        "false_a_day": ours.false_a_day,
        "false_rate": ours.false_rate,
        **_losses(ours, curve, None),
        "labels_without_toll_calls": len(unmatched),
        "kinds": {kind: _losses(ours, curve, kind) for kind in ours.kinds},
        "rules": [
            {
                "false_a_day": outcome.false_a_day,
                "false_rate": outcome.false_rate,
                "share_lost": outcome.share_lost(),
                "settings": asdict(rule),
            }
            for rule, outcome in zip(rules, outcomes, strict=True)
        ],
        "each_fraud": _each_fraud(frauds, ours),
    }
