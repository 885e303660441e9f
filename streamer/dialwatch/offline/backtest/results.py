"""A trial's figures, as plain data."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from dialwatch.offline.backtest.losses import money_figures
from dialwatch.offline.backtest.money import for_rate_lines
from dialwatch.offline.backtest.trial import LabelledMoment, Trial
from dialwatch.records.outputs import with_times
from dialwatch.records.times import format_time
from dialwatch.settings import spans
from dialwatch_core.calls import MINUTE
from dialwatch_core.learning.examples import auc
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.explanation import describe_codebook

CURVE_POINTS = 300
STRETCHES = 6
FEWEST_FRAUDS_IN_STRETCH = 5
EXAMPLES = 6


def ranking(scores: np.ndarray, fraud: np.ndarray) -> dict[str, Any] | None:
    """Precision-recall and ROC, with a point at each distinct score. None without both classes."""
    if fraud.all() or not fraud.any():
        return None
    order = np.argsort(-scores, kind="stable")
    last = np.flatnonzero(np.diff(scores[order], append=-1))
    caught = np.cumsum(fraud[order])[last]
    precision = caught / (last + 1)
    recall = caught / fraud.sum()
    alarms = (last + 1 - caught) / (~fraud).sum()
    shown = np.unique(np.linspace(0, len(last) - 1, CURVE_POINTS).astype(int))
    curve = {"threshold": scores[order][last], "precision": precision, "recall": recall, "false_alarm_rate": alarms}
    return {
        "average_precision": float(np.diff(recall, prepend=0) @ precision),
        "auc": auc(scores, fraud),
        "curve": {name: values[shown].tolist() for name, values in curve.items()},
    }


def _rank(moments: list[LabelledMoment]) -> dict[str, Any] | None:
    return ranking(np.array([m.score for m in moments]), np.array([m.fraud for m in moments], bool))


def _learning_curve(moments: list[LabelledMoment]) -> list[dict[str, float]]:
    """Consecutive stretches of moments, each with a like number of frauds."""
    frauds_so_far = np.cumsum([moment.fraud for moment in moments])
    frauds = sum(moment.fraud for moment in moments)
    stretches = min(STRETCHES, frauds // FEWEST_FRAUDS_IN_STRETCH)
    if not stretches:
        return []
    stretch_of_moment = np.maximum(frauds_so_far - 1, 0) * stretches // frauds
    points = []
    for number in range(stretches):
        stretch = [moments[index] for index in np.flatnonzero(stretch_of_moment == number)]
        if ranked := _rank(stretch):
            learned = float(np.mean([moment.labels for moment in stretch]))
            points.append({"labels": learned, "auc": ranked["auc"], "average_precision": ranked["average_precision"]})
    return points


def _with_verdicts(trial: Trial, moments: list[LabelledMoment]) -> list[dict[str, Any]]:
    """A label judges its line's nearest alert within a window, with those that it follows or that follow it.

    So a second raid has no verdict from the first one's label. Unlabelled does not mean normal.
    """
    reach_ms = trial.replay.model.shape.window_minutes * MINUTE
    alerts = [alert for alert in trial.alerts.values() if not alert["audit"]]
    first_of: dict[str | None, str] = {}
    alerts_of = defaultdict(list)
    for alert in alerts:
        first_of[alert["id"]] = first_of.get(alert.get("follows"), alert["id"])
        alerts_of[alert["subscriber"]].append(alert)
    moments_of = defaultdict(list)  # by the first of some alerts that follow each other
    for moment in moments:
        nearest = min(alerts_of[moment.subscriber], key=lambda alert: abs(moment.at - alert["at"]), default=None)
        if nearest and abs(moment.at - nearest["at"]) <= reach_ms:
            moments_of[first_of[nearest["id"]]].append(moment)
    judged = []
    for alert in alerts:
        own = min(moments_of[first_of[alert["id"]]], key=lambda moment: abs(moment.at - alert["at"]), default=None)
        judged.append({**alert, "verdict": own and ("fraud" if own.fraud else "normal")})
    return judged


def _detection(judged: list[dict[str, Any]], moments: list[LabelledMoment]) -> dict[str, Any]:
    """From each subscriber's first moment labelled fraud to its first true alert. Both lists are in order of time."""
    onsets: dict[str, int] = {}
    for moment in moments:
        if moment.fraud:
            onsets.setdefault(moment.subscriber, moment.at)
    delays: dict[str, float] = {}
    for alert in judged:
        if alert["verdict"] == "fraud":
            delays.setdefault(alert["subscriber"], (alert["at"] - onsets[alert["subscriber"]]) / MINUTE)
    quantiles = None
    if delays:
        p10, median, p90 = np.quantile(list(delays.values()), [0.1, 0.5, 0.9]).tolist()
        quantiles = {"p10": p10, "median": median, "p90": p90}
    return {"fraud_subscribers": len(onsets), "detected": len(delays), "minutes_to_detection": quantiles}


def _alert_counts(trial: Trial, judged: list[dict[str, Any]]) -> dict[str, Any]:
    counts = Counter(alert["verdict"] for alert in judged)
    true = counts["fraud"]
    false = counts["normal"]
    return {
        "budget": trial.replay.engine.criteria.budget,
        "raised": len(judged),
        "held_back": trial.replay.alerts["held"],
        "fraud": true,
        "normal": false,
        "unlabelled": counts[None],
        "precision": true / (true + false) if true + false else None,
        "precision_at_least": true / len(judged) if judged else None,
        "false_a_day": false / trial.days,
        "false_a_day_at_most": (false + counts[None]) / trial.days,
        "false_rate": for_rate_lines(false / trial.days, trial.books.line_count),
        "false_rate_at_most": for_rate_lines((false + counts[None]) / trial.days, trial.books.line_count),
    }


def _examples(judged: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The latest few alerts with each verdict."""

    def latest(verdict: str | None, count: int) -> list[dict[str, Any]]:
        return [alert for alert in reversed(judged) if alert["verdict"] == verdict][:count]

    chosen = latest("fraud", 3) + latest("normal", 2) + latest(None, EXAMPLES)
    return [with_times(alert) for alert in chosen[:EXAMPLES]]


def _in_brief(alert: Mapping[str, Any]) -> dict[str, Any]:
    if "range" in alert:
        about, subject = "range", alert["range"]
    elif alert["cause"] == "account":
        about, subject = "account", alert["account"]
    else:
        about, subject = "line", alert["subscriber"]
    return {
        "id": alert["id"],
        "at": format_time(alert["at"]),
        "about": about,
        "subject": subject,
        "cause": alert["cause"],
        "at_risk": alert.get("at_risk"),
        "summary": alert.get("summary") or "; ".join(reason["text"] for reason in alert["reasons"][:2]),
    }


def summarise(trial: Trial, with_the_rule: bool = True) -> dict[str, Any]:
    model = trial.replay.model
    moments = sorted(trial.moments.values(), key=lambda moment: moment.at)
    judged = _with_verdicts(trial, moments)
    return {
        "version": 1,
        "from": format_time(trial.books.began_ms),
        "until": format_time(trial.until),
        "days": trial.days,
        "lines": trial.books.line_count,
        "window": spans.spell(model.shape.window_minutes),
        "channels": model.shape.channels,
        "calls": dict(trial.replay.calls),
        "labels": {"given": len(trial.verdicts), "tested": len(moments), **trial.replay.learner.progress.outcomes},
        "money": money_figures(trial, with_the_rule),
        "ranking": _rank(moments),
        "ranking_by_codebook": _rank([moment for moment in moments if moment.basis == "codebook"]),
        "alerts": _alert_counts(trial, judged) | _detection(judged, moments),
        "learning_curve": _learning_curve(moments),
        "codebook": describe_codebook(model),
        "roles": model.roles.describe(Attributes.of(model.shape)) if model.roles else [],
        "example_alerts": _examples(judged),
        "raised": [_in_brief(alert) for alert in sorted(trial.raised, key=lambda alert: alert["at"])],
        "moments": [with_times(vars(moment)) for moment in moments],
    }
