"""What the codebook, the roles and verdicts add, on hard traffic with frauds that cost nothing.

Each seed is replayed with no labels, and then once for each of the parts asked for: without the caller id, source
address and SIP code; without the codebook's starting prototypes; without roles; with a true verdict on every alert of
the first run; and on a fresh month, from the models that the runs with and without verdicts ended with.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dialwatch.offline.backtest.money import RATE_LINES
from dialwatch.offline.replay import Replay
from dialwatch_core.calls import DAY, HOUR, Calls
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Refresh
from tools.broker.java import BUILD
from tools.compare.attacks import DAYS, LINES, attacks_of, detect_with, measures_of, write_details
from tools.compare.money import MEDIAN_VERDICT_HOURS, Alerts, Figures, blank_model, new_replay
from tools.compare.months import Month, month

PARTS = ("fields", "codebook", "roles", "verdicts", "fresh")
DETAILS = BUILD / "learning"
FRESH_SEEDS = 500  # a fresh month's seed is that much higher
PERIODS = {"first week": (0, 7), "from the third week": (14, np.inf), "all": (0, np.inf)}  # in days
RATE = f"false alerts a day for each {RATE_LINES:,} honest lines"

# The runs.
NO_LABELS = "no labels"
NO_FIELDS = "without the three fields"
NO_CODEBOOK = "without the codebook"
NO_ROLES = "without roles"
VERDICTS = "with verdicts"
FRESH_UNTAUGHT = "fresh month, no labels"
FRESH_TAUGHT = "fresh month, after verdicts"


@dataclass(frozen=True)
class Run:
    toll: np.ndarray  # ATTACK
    costless: np.ndarray  # ATTACK
    false_alerts: list[dict[str, Any]]  # each with its `day`, its `cause` and what it was `on`
    honest_lines: np.ndarray  # on each day, the lines that made or took no call of a fraud

    @property
    def lost(self) -> float:
        return float(self.toll["lost"].sum())


class _LearnerOfNoRoles(Learner):
    def plan_refresh(self) -> Refresh | None:
        job = super().plan_refresh()
        return job and replace(job, sample=job.sample[:0])


def _without_fields(calls: Calls) -> Calls:
    rows = calls.rows.copy()
    for column in ("caller", "source", "sip_code"):
        rows[column] = 0
    return replace(calls, rows=rows)


def _is_true(traffic: Month, alert: Alert) -> bool:
    return bool(traffic.frauds.covered_by(alert) or traffic.costless.covered_by(alert))


def true_verdicts(traffic: Month, alerts: Alerts, seed: int) -> list[Label]:
    """On each alert on a line or an account. It names the moment too, since a later run may not raise that alert."""
    delays = np.random.default_rng(seed).lognormal(0, 0.6, len(alerts)) * MEDIAN_VERDICT_HOURS * HOUR
    return [
        Label(alert["subscriber"], _is_true(traffic, alert), alert["id"], alert["at"], alert["at"] + int(delay))
        for alert, delay in zip(alerts, delays, strict=True)
        if "range" not in alert
    ]


def _honest_lines(traffic: Month) -> np.ndarray:
    ledger = traffic.frauds.ledger
    calls = np.concatenate([traffic.frauds.calls, traffic.costless.calls])
    calls = calls[calls["outgoing"]]
    honest = np.ones((round(ledger.days), len(ledger.lines)), bool)
    honest[np.minimum((calls["start_ms"] - ledger.began_ms) // DAY, len(honest) - 1), calls["line"]] = False
    return honest.sum(1)


def _described(traffic: Month, alert: Alert) -> dict[str, Any]:
    stories = traffic.lookalikes.covered_by(alert)
    return {
        **alert,
        "day": (alert["at"] - traffic.frauds.ledger.began_ms) // DAY,
        "cause": "range" if "range" in alert else alert["cause"],
        "on": "a range" if "range" in alert else traffic.kinds[alert["subscriber"]],
        "lookalike": traffic.lookalikes.kinds[stories[-1]] if stories else None,
    }


def _replay(traffic: Month, replay: Replay, labels: Iterable[Label] = ()) -> tuple[Run, Alerts]:
    alerts, cases = detect_with(traffic, replay, labels)
    false_alerts = [_described(traffic, alert) for alert in alerts if not _is_true(traffic, alert)]
    toll, costless = (attacks_of(frauds, alerts, cases) for frauds in (traffic.frauds, traffic.costless))
    return Run(toll, costless, false_alerts, _honest_lines(traffic)), alerts


def runs_of(variant: str, with_deck: bool, lines: int, days: int, parts: Collection[str], seed: int) -> dict[str, Run]:
    """Also lists each attack and each false alert of each run in a file, to look into."""
    traffic = month(variant, seed, lines, days, True, True)
    runs = {}
    untaught = new_replay(traffic, with_deck)
    runs[NO_LABELS], alerts = _replay(traffic, untaught)
    if "fields" in parts:
        bare = replace(traffic, calls=_without_fields(traffic.calls))
        runs[NO_FIELDS], _ = _replay(bare, new_replay(bare, with_deck))
    if "codebook" in parts:
        off = replace(blank_model(traffic), patterns=())
        runs[NO_CODEBOOK], _ = _replay(traffic, new_replay(traffic, with_deck, off))
    if "roles" in parts:
        replay = new_replay(traffic, with_deck)
        replay.learner = _LearnerOfNoRoles(replay.model, replay.learner.training)
        runs[NO_ROLES], _ = _replay(traffic, replay)
        assert replay.model.roles is None
    if "verdicts" in parts or "fresh" in parts:
        taught = new_replay(traffic, with_deck)
        runs[VERDICTS], _ = _replay(traffic, taught, true_verdicts(traffic, alerts, seed))
    if "fresh" in parts:
        fresh = month(variant, seed + FRESH_SEEDS, lines, days, True, True)
        for name, earlier in ((FRESH_UNTAUGHT, untaught), (FRESH_TAUGHT, taught)):
            runs[name], _ = _replay(fresh, new_replay(fresh, with_deck, earlier.model))
    for name, run in runs.items():
        stem = f"{variant}-{seed}-{name.replace(',', '').replace(' ', '-')}{'' if with_deck else '-no-deck'}"
        write_details(DETAILS / f"{stem}.jsonl", np.concatenate([run.costless, run.toll]), run.false_alerts)
    return runs


def _false_rates(runs: Sequence[Run]) -> dict[str, float]:
    """In each period that the traffic reaches: in all and by cause. Over all the days, also by the kind of line."""
    rates: dict[str, float] = {}
    for period, (first, stop) in PERIODS.items():
        if line_days := sum(lines for run in runs for day, lines in enumerate(run.honest_lines) if first <= day < stop):
            alerts = [alert for run in runs for alert in run.false_alerts if first <= alert["day"] < stop]
            counts = Counter({period: len(alerts)})
            counts.update(f"{period}, by {alert['cause']}" for alert in alerts)
            counts.update(f"{period}, on {alert['on']}" for alert in alerts if period == "all")
            rates |= {key: counts[key] * RATE_LINES / line_days for key in sorted(counts)}
    return rates


def _costless_measures(attacks: np.ndarray) -> dict[str, float]:
    """A fraud with no alert has made all its calls before it."""
    measures = measures_of(attacks, with_deck=False)
    return {
        "calls before the alert, pooled": attacks["calls_before_alert"].sum() / attacks["calls"].sum(),
        "calls before the alert, mean": np.mean(attacks["calls_before_alert"] / attacks["calls"]),
        **{name: value for name, value in measures.items() if name != "lost"},
    }


def _figures_of(setting: str, runs: Sequence[Run], by_kind: bool) -> dict[str, dict[str, float]]:
    toll = np.concatenate([run.toll for run in runs])
    costless = np.concatenate([run.costless for run in runs])
    figures = {
        f"{setting}: {RATE}": _false_rates(runs),
        f"{setting}: toll fraud": measures_of(toll, False),
        f"{setting}: costless fraud": _costless_measures(costless),
    }
    for kind in sorted(set(toll["kind"])) if by_kind else ():
        of_kind = measures_of(toll[toll["kind"] == kind], False)
        for name in ("lost", "median calls before the alert"):
            figures.setdefault(f"{setting}: toll fraud by kind, {name}", {})[kind] = of_kind[name]
    for kind in sorted(set(costless["kind"])) if by_kind else ():
        for name, value in _costless_measures(costless[costless["kind"] == kind]).items():
            figures.setdefault(f"{setting}: by kind, {name}", {})[kind] = value
    return figures


def _against(taught: Sequence[Run], untaught: Sequence[Run]) -> dict[str, list[float]]:
    """The ratios are pooled, and the rest are by seed."""
    false, before = ([len(run.false_alerts) for run in runs] for runs in (taught, untaught))
    lost, lost_before = ([run.lost for run in runs] for runs in (taught, untaught))
    return {
        "ratio of false alerts": [sum(false) / max(sum(before), 1)],
        "ratio of losses": [sum(lost) / max(sum(lost_before), 1e-9)],
        "false alerts, with verdicts": [*false],
        "false alerts, with none": [*before],
        "more false alerts, by seed": [now - then for now, then in zip(false, before, strict=True)],
        "money lost, with verdicts": lost,
        "money lost, with none": lost_before,
    }


def learning(
    pool: Executor,
    variant: str,
    seeds: Iterable[int],
    decks: Iterable[bool],
    lines: int = LINES,
    days: int = DAYS,
    parts: Collection[str] = PARTS,
) -> Figures:
    figures: Figures = {}
    for with_deck in decks:
        by_seed = list(pool.map(partial(runs_of, variant, with_deck, lines, days, parts), seeds))
        runs = {name: [of_seed[name] for of_seed in by_seed] for name in by_seed[0]}
        title = f"learning, {variant}, {'with the deck' if with_deck else 'with no deck'}"
        for name, pooled in runs.items():
            by_kind = name in (NO_LABELS, NO_FIELDS, NO_CODEBOOK)
            for setting, measures in _figures_of(f"{title}, {name}", pooled, by_kind).items():
                figures[setting] = {measure: [value] for measure, value in measures.items()}
        for taught, untaught in ((VERDICTS, NO_LABELS), (FRESH_TAUGHT, FRESH_UNTAUGHT)):
            if taught in runs:
                figures[f"{title}, {taught}: against none"] = _against(runs[taught], runs[untaught])
    return figures
