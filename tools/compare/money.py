"""Money lost before the alert against false alerts a day: with no labels, and while learning from verdicts."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean

import numpy as np

from dialwatch.offline.backtest.money import RATE_LINES, Outcome, for_rate_lines
from dialwatch.offline.backtest.tuning import Curve
from dialwatch.offline.live import with_answers
from dialwatch.offline.replay import Replay
from dialwatch.records.decks import read_deck
from dialwatch_core.calls import DAY, HOUR, NEVER_MS
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.windows.shape import Shape
from tools.compare.months import DAYS, LINES, Month, month, rule_outcomes, seen_live, tuned_rules

Figures = dict[str, dict[str, list[float]]]  # setting -> measure -> values
Alerts = list[Alert]

FALSE_RATE = f"false alerts a day for each {RATE_LINES:,} lines"
CURVE_FALSE_A_DAY = (0.1, 0.25, 0.5, 1, 2, 4)
ONLINE_LINES = 2000
ONLINE_DAYS = 56
VERDICTS = 100
LAST_VERDICT_DAY = 38  # so that some weeks are left to measure in
MEDIAN_VERDICT_HOURS = 6


def blank_model(traffic: Month) -> Model:
    return Model.blank(Shape(timezone=traffic.timezone, region=traffic.region))


def new_replay(traffic: Month, with_deck: bool, model: Model | None = None) -> Replay:
    """Default settings, but for the operator's region, time zone and deck."""
    tariff = read_deck(traffic.deck, traffic.region) if with_deck else Tariff.built_in(traffic.region)
    return Replay(model or blank_model(traffic), Criteria(), Training(), tariff=tariff)


def listen(replay: Replay, on_open: Callable[[Alert], object]) -> Replay:
    """For the alerts that open incidents, without audits."""

    def on_alert(alert: Alert) -> None:
        if alert["state"] == "open" and not alert.get("audit"):
            on_open(alert)

    replay.on_alert = on_alert
    replay.on_range_alert = on_alert
    return replay


def alerts_with_no_labels(traffic: Month, with_deck: bool, live: bool = False) -> Alerts:
    alerts: Alerts = []
    batches = with_answers([traffic.calls], DAY) if live else [traffic.calls]
    listen(new_replay(traffic, with_deck), alerts.append).run(batches, traffic.frauds.ledger.until_ms)
    return alerts


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    false_alerts: Counter[str]  # by what raised them, by the look-alike behind them, and by when they came


def false_alert_counts(traffic: Month, alerts: Alerts) -> Counter[str]:
    counts: Counter[str] = Counter()
    for alert in alerts:
        if not traffic.frauds.covered_by(alert):
            stories = traffic.lookalikes.covered_by(alert)
            counts["on " + (traffic.lookalikes.kinds[stories[-1]] if stories else "other lines")] += 1
            counts["by " + ("range" if "range" in alert else alert["cause"])] += 1
            counts["in the first week"] += alert["at"] < traffic.frauds.ledger.began_ms + 7 * DAY
    return counts


def false_alert_rates(setting: str, counts: Counter[str], days: float, lines: float) -> Figures:
    a_day = {key: counts[key] / days for key in sorted(counts)}
    return {
        f"{setting}, false alerts a day": {key: [rate] for key, rate in a_day.items()},
        f"{setting}, {FALSE_RATE}": {key: [for_rate_lines(rate, lines)] for key, rate in a_day.items()},
    }


def _run_with_no_labels(variant: str, with_deck: bool, live: bool, seed: int) -> Run:
    traffic = month(variant, seed, LINES, DAYS)
    alerts = alerts_with_no_labels(traffic, with_deck, live)
    counts = false_alert_counts(traffic, alerts)
    return Run((seen_live(traffic.frauds) if live else traffic.frauds).judge(alerts), counts)


def _beside_the_rule(ours: Outcome, curve: Curve) -> dict[str, float]:
    """The rule is read at our number of false alerts."""
    rule = partial(curve.share_lost, ours.false_a_day)
    in_progress = "lost_with_calls_in_progress"
    return {
        "false alerts a day": ours.false_a_day,
        FALSE_RATE: ours.false_rate,
        "true alerts a fraud": ours.true_alerts / len(ours.frauds),
        "frauds alerted": float(np.mean(ours.frauds["alerted_ms"] != NEVER_MS)),
        "lost": ours.share_lost(),
        "lost by the rule": rule(),
        "ratio to the rule": ours.share_lost() / rule(),
        "ratio, kinds weighed alike": mean(map(ours.share_lost, ours.kinds)) / mean(map(rule, ours.kinds)),
        "ratio, with calls in progress": ours.share_lost(None, in_progress) / rule(None, in_progress),
    }


def _least_possible_loss(variant: str, seeds: Iterable[int]) -> float:
    """With an alert at the end of each fraud's first call. No detector of finished calls can knowingly do better."""
    lost = 0.0
    cost = 0.0
    for seed in seeds:
        frauds = month(variant, seed, LINES, DAYS).frauds
        first_ends_ms = np.full(len(frauds.kinds), NEVER_MS)
        np.minimum.at(first_ends_ms, frauds.fraud_of_call, frauds.calls["end_ms"])
        lost += frauds.lost(first_ends_ms).sum()
        cost += frauds.costs.sum()
    return lost / cost


def with_no_labels(
    pool: Executor, variant: str, seeds: Iterable[int], decks: Iterable[bool], live: bool = False
) -> Figures:
    """Every figure is pooled over the seeds, except under "by seed"."""
    name = "live" if live else "money"
    tuned_rules(variant, live)  # once, before the workers all want them
    rules_by_seed = list(pool.map(partial(rule_outcomes, variant, live), seeds))
    curve = Curve([Outcome.pooled(of_one_rule) for of_one_rule in zip(*rules_by_seed, strict=True)])
    figures: Figures = {
        f"{name}, {variant}, spend rule": {
            f"lost at {rate:g} false alerts a day": [curve.share_lost(rate)] for rate in CURVE_FALSE_A_DAY
        },
        f"{name}, {variant}, spend rule, by {FALSE_RATE}": {
            f"lost at {for_rate_lines(rate, LINES):.1f}": [curve.share_lost(rate)] for rate in CURVE_FALSE_A_DAY
        },
    }
    if not live:
        figures[f"{name}, {variant}, any detector"] = {"least possible loss": [_least_possible_loss(variant, seeds)]}
    for with_deck in decks:
        runs = list(pool.map(partial(_run_with_no_labels, variant, with_deck, live), seeds))
        ours = Outcome.pooled([run.outcome for run in runs])
        setting = f"{name}, {variant}, {'with the deck' if with_deck else 'with no deck'}"
        figures[setting] = {measure: [value] for measure, value in _beside_the_rule(ours, curve).items()}
        figures[f"{setting}, by seed"] = {
            "false alerts a day": [run.outcome.false_a_day for run in runs],
            FALSE_RATE: [run.outcome.false_rate for run in runs],
            "lost": [run.outcome.share_lost() for run in runs],
        }
        by_kind = figures[f"{setting}, lost by kind"] = {}
        for kind in ours.kinds:
            by_kind[kind] = [ours.share_lost(kind)]
            by_kind[f"{kind}, by the rule"] = [curve.share_lost(ours.false_a_day, kind)]
            by_kind[f"{kind}, part of our loss"] = [ours.of_kind(kind)["lost"].sum() / ours.frauds["lost"].sum()]
        counts = sum((run.false_alerts for run in runs), Counter[str]())
        figures |= false_alert_rates(setting, counts, ours.days, ours.lines)
    return figures


def alerts_with_verdicts(traffic: Month, with_deck: bool, seed: int) -> tuple[Alerts, list[int]]:
    """An analyst who is never wrong judges the first alerts on lines and accounts. Also returns when."""
    rng = np.random.default_rng(seed)
    ledger = traffic.frauds.ledger
    alerts: Alerts = []
    waiting: list[tuple[float, int]] = []  # a heap of when a verdict is due, and the index of its alert
    verdicts_ms: list[int] = []

    def on_open(alert: Alert) -> None:
        if "range" not in alert:
            heapq.heappush(waiting, (alert["at"] + rng.lognormal(0, 1) * MEDIAN_VERDICT_HOURS * HOUR, len(alerts)))
        alerts.append(alert)

    replay = listen(new_replay(traffic, with_deck), on_open)
    ends = traffic.calls.ends
    done = 0
    for now_ms in range(ledger.began_ms, ledger.began_ms + LAST_VERDICT_DAY * DAY, HOUR):
        stop = int(np.searchsorted(ends, now_ms, "right"))
        replay.feed(traffic.calls[done:stop])
        done = stop
        while waiting and waiting[0][0] <= now_ms and len(verdicts_ms) < VERDICTS:
            alert = alerts[heapq.heappop(waiting)[1]]
            replay.learn(Label(alert["subscriber"], bool(traffic.frauds.covered_by(alert)), alert["id"]), now_ms)
            verdicts_ms.append(now_ms)
    replay.run([traffic.calls[done:]], ledger.until_ms)
    return alerts, verdicts_ms


def _outcome_after(traffic: Month, alerts: Alerts, since_ms: int) -> Outcome:
    """Of the alerts raised, and the frauds begun, after a time."""
    frauds = traffic.frauds
    outcome = frauds.judge(alert for alert in alerts if alert["at"] > since_ms)
    begun_before = frauds.fraud_of_call[frauds.calls["start_ms"] <= since_ms]
    return replace(
        outcome, frauds=np.delete(outcome.frauds, begun_before), days=(frauds.ledger.until_ms - since_ms) / DAY
    )


def _run_online(variant: str, with_deck: bool, seed: int) -> tuple[Outcome, Outcome, int]:
    """The outcomes after the last verdict, with verdicts and with none, and the number of verdicts."""
    traffic = month(variant, seed, ONLINE_LINES, ONLINE_DAYS)
    taught, verdicts_ms = alerts_with_verdicts(traffic, with_deck, seed)
    untaught = alerts_with_no_labels(traffic, with_deck)
    since_ms = max(verdicts_ms, default=traffic.frauds.ledger.began_ms)
    return _outcome_after(traffic, taught, since_ms), _outcome_after(traffic, untaught, since_ms), len(verdicts_ms)


def online(pool: Executor, variant: str, seeds: Iterable[int], decks: Iterable[bool]) -> Figures:
    figures: Figures = {}
    for with_deck in decks:
        runs = list(pool.map(partial(_run_online, variant, with_deck), seeds))
        taught = Outcome.pooled([run[0] for run in runs])
        untaught = Outcome.pooled([run[1] for run in runs])
        figures[f"online, {variant}, {'with the deck' if with_deck else 'with no deck'}"] = {
            "verdicts": [run[2] for run in runs],
            "days measured": [run[0].days for run in runs],
            "false alerts a day, with verdicts": [taught.false_a_day],
            "false alerts a day, with none": [untaught.false_a_day],
            f"{FALSE_RATE}, with verdicts": [taught.false_rate],
            f"{FALSE_RATE}, with none": [untaught.false_rate],
            "ratio of false alerts": [taught.false_alerts / max(untaught.false_alerts, 1)],
            "lost, with verdicts": [taught.share_lost()],
            "lost, with none": [untaught.share_lost()],
            "ratio of losses": [taught.share_lost() / untaught.share_lost()],
        }
    return figures
