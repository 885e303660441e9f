"""The whole engine on simulated streams."""

from collections import deque
from dataclasses import replace

import numpy as np
from sklearn.metrics import average_precision_score

from dialwatch.offline import training
from dialwatch.offline.backtest.money import for_rate_lines
from dialwatch.offline.backtest.trial import Trial
from dialwatch.offline.replay import Replay
from dialwatch.simulator import Traffic, simulate
from dialwatch.simulator.kinds import FRAUDS
from dialwatch.simulator.simulation import MONDAY
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.incidents.alerts import Alert
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from tools.compare.money import FALSE_RATE
from tools.compare.ranking import gather


def _is_fraud(traffic: Traffic, alert: Alert) -> bool:
    return alert["subscriber"] in traffic.episodes and alert["at"] >= traffic.episodes[alert["subscriber"]][0]


def work_alerts(
    traffic: Traffic, criteria: Criteria, seed: int, delay_days: float, wrong: float = 0, model: Model | None = None
) -> list[Alert]:
    """The only labels are a simulated analyst's verdicts on alerts and audits. Returns the alerts."""
    replay = Replay(model or Model.blank(Shape()), criteria, Training(seed=seed))
    rng = np.random.default_rng(seed)
    alerts: list[Alert] = []
    waiting: deque[Alert] = deque()

    def on_alert(alert: Alert) -> None:
        if alert["state"] == "open":
            waiting.append(alert)
            if not alert["audit"]:
                alerts.append(alert)

    replay.on_alert = on_alert
    calls = traffic.calls()
    ends = calls.ends
    for hour in range(MONDAY, int(ends[-1]) + 1, HOUR):
        while waiting and waiting[0]["at"] + delay_days * DAY <= hour:
            alert = waiting.popleft()
            is_mistaken = rng.random() < wrong
            replay.learn(Label(alert["subscriber"], _is_fraud(traffic, alert) != is_mistaken, alert["id"]), hour)
        first, stop = np.searchsorted(ends, [hour, hour + HOUR])
        replay.feed(calls[first:stop])
    return alerts


def _detection(traffic: Traffic, alerts: list[Alert], lines: list[str], first_day: int, days: int) -> dict[str, float]:
    first: dict[str, int] = {}
    for alert in alerts:
        if _is_fraud(traffic, alert):
            first.setdefault(alert["subscriber"], alert["at"])
    hours = np.array([(first.get(name, np.inf) - traffic.episodes[name][0]) / HOUR for name in lines])
    false = sum(not _is_fraud(traffic, alert) and alert["at"] >= MONDAY + first_day * DAY for alert in alerts)
    return {
        "alerted": np.isfinite(hours).mean(),
        "alerted within 24 h": (hours <= 24).mean(),
        "false alerts a day": false / (days - first_day),
        FALSE_RATE: for_rate_lines(false / (days - first_day), len(traffic.names)),
    }


def new_fraud(seed: int, kind: str) -> dict[str, dict[str, float]]:
    """Four kinds of fraud run throughout. The fifth appears on day 14 of 24. The figures are about the fifth."""
    traffic = simulate(1500, 24, seed=seed, fraud_share=0.05, onsets={kind: (14, 21)})
    lines = [name for name in traffic.episodes if traffic.kinds[name] == kind]
    policies = {"with refreshes": Criteria.of(budget=12), "without": Criteria.of(budget=12, refresh_minutes=0)}
    return {
        f"new fraud, {name}": _detection(traffic, work_alerts(traffic, criteria, seed, 2), lines, 14, 24)
        for name, criteria in policies.items()
    }


def rare_fraud(seed: int) -> dict[str, dict[str, float]]:
    """1 fraud in 1,000 subscribers, verdicts a week late, and one in ten of them wrong."""
    traffic = simulate(10_000, 28, seed=seed, fraud_share=0.001)
    past = simulate(3000, 28, seed=seed + 1000, fraud_share=0.04, wrong_labels=0.1)
    trained = training.fit(gather(past, Shape(), seed)[0], Training(seed=seed))[0]
    return {
        f"rare fraud, {name}": _detection(
            traffic, work_alerts(traffic, Criteria.of(budget=10), seed, 7, 0.1, model), list(traffic.episodes), 0, 28
        )
        for name, model in {"from no labels": None, "from 600 past labels": trained}.items()
    }


def drift(seed: int) -> dict[str, dict[str, float]]:
    """On day 12 of 30, frauds that call abroad give way to the three other kinds."""
    onsets = {kind: (1.0, 10.0) if kind in ("revenue_share", "hacked_pbx") else (12.0, 28.0) for kind in FRAUDS}
    traffic = simulate(2000, 30, seed=seed, fraud_share=0.12, onsets=onsets, episode_days=2, label_delay_days=0.5)
    calls = traffic.calls()
    change = MONDAY + 12 * DAY
    found: dict[str, dict[str, float]] = {}
    withheld = [replace(label, known=2**62) if (label.known or 0) > change else label for label in traffic.labels]
    for name, labels in {"drift, learning": traffic.labels, "drift, no labels after day 12": withheld}.items():
        trial = Trial(
            Replay(Model.blank(Shape()), Criteria(), Training(seed=seed)), [calls], labels, int(calls.ends[-1])
        )
        found[name] = {}
        for first, stop in ((6, 12), (12, 15), (15, 20), (20, 30)):
            moments = [m for m in trial.moments.values() if first <= (m.at - MONDAY) / DAY < stop]
            fraud = np.array([m.fraud for m in moments])
            scores = [m.score for m in moments]
            weights = np.where(fraud, 0.2 / fraud.mean(), 0.8 / (1 - fraud.mean()))  # a fifth fraud in every stretch
            found[name][f"days {first} to {stop}"] = average_precision_score(fraud, scores, sample_weight=weights)
    return found
