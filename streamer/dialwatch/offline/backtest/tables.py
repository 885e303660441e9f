"""A backtest's figures as rows of text, for both the terminal and the page."""

from __future__ import annotations

from collections import Counter
from typing import Any

from dialwatch.offline.backtest.money import RATE_LINES, for_rate_lines

Headline = tuple[str, str, str]  # a measure, its value, and what it means

FOR_EACH = f"for each {RATE_LINES:,} lines"
KIND_HEADS = ("kind of fraud", "alerted", "cost", "lost", "lost by the rule")
RAISED_HEADS = ("time in UTC", "on", "at risk", "summary")


def _or_dash(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def headlines(figures: dict[str, Any]) -> list[Headline]:
    if not figures["labels"]["given"]:
        raised = len(figures["raised"])
        a_day = raised / figures["days"]
        meaning = f"{a_day:.2f} a day, without audits, or {for_rate_lines(a_day, figures['lines']):.1f} {FOR_EACH}"
        if causes := Counter(alert["cause"] for alert in figures["raised"]).most_common():
            meaning += "; by cause: " + ", ".join(f"{count:,} {cause}" for cause, count in causes)
        return [("Alerts", f"{raised:,}", meaning)]
    return [*_money_headlines(figures["money"]), *_ranking_headlines(figures), *_alert_headlines(figures["alerts"])]


def _money_headlines(money: dict[str, Any] | None) -> list[Headline]:
    if money is None:
        return []
    amount = f"{money['lost']:,.0f} of {money['cost']:,.0f}" if money["prices"] == "money" else "by relative prices"
    return [
        (
            "Money lost before the alert",
            f"{money['share_lost']:.1%}",
            f"{amount}; {money['false_a_day']:.2f} alerts a day were on no labelled fraud, "
            f"or {money['false_rate']:.1f} {FOR_EACH}",
        ),
        (
            "Lost by a spend rule",
            f"{money['share_lost_by_rule']:.1%}",
            "at as many false alerts, with its limits tuned in hindsight on these very frauds",
        ),
    ]


def _ranking_headlines(figures: dict[str, Any]) -> list[Headline]:
    overall = figures["ranking"] or {}
    taught = figures["ranking_by_codebook"] or {}
    moments = figures["moments"]
    chance = sum(moment["fraud"] for moment in moments) / max(len(moments), 1)
    once = "over those that came after both a fraud and a normal verdict"
    return [
        (
            "Average precision",
            _or_dash(overall.get("average_precision"), ".3f"),
            f"over {len(moments):,} labelled moments; chance is {chance:.3f}; "
            f"{_or_dash(taught.get('average_precision'), '.3f')} {once}",
        ),
        ("AUC", _or_dash(overall.get("auc"), ".3f"), f"{_or_dash(taught.get('auc'), '.3f')} {once}"),
    ]


def _alert_headlines(alerts: dict[str, Any]) -> list[Headline]:
    budget = "with no budget"
    if alerts["budget"] is not None:
        budget = f"at {alerts['budget']} a day ({alerts['held_back']} were held back)"
    verdicts = f"{alerts['fraud']} fraud, {alerts['normal']} normal, {alerts['unlabelled']} unlabelled"
    delays = alerts["minutes_to_detection"]
    return [
        (
            "Precision of alerts",
            _or_dash(alerts["precision"], ".0%"),
            f"of {alerts['raised']:,} on lines and accounts {budget}: {verdicts}",
        ),
        (
            "Fraud lines alerted",
            f"{alerts['detected']} of {alerts['fraud_subscribers']}",
            "lines labelled fraud that had an alert of their own; range alerts do not count",
        ),
        (
            "Time to detection",
            f"{delays['median']:,.0f} min" if delays else "n/a",
            "median, from the first labelled moment; negative if the alert came first",
        ),
        (
            "Judged normal, a day",
            f"{alerts['false_a_day']:.2f}",
            f"alerts on lines labelled normal; {alerts['false_a_day_at_most']:.2f} with those on unlabelled lines; "
            f"{alerts['false_rate']:.1f} and {alerts['false_rate_at_most']:.1f} {FOR_EACH}",
        ),
    ]


def kind_rows(money: dict[str, Any]) -> list[tuple[str, ...]]:
    """The costliest kind comes first. Relative prices are not money, so they are shown as shares of the whole."""
    rows: list[tuple[str, ...]] = []
    for kind, losses in sorted(money["kinds"].items(), key=lambda item: -item[1]["cost"]):
        cost = (
            f"{losses['cost']:,.0f}" if money["prices"] == "money" else f"{losses['cost'] / money['cost']:.0%} of all"
        )
        alerted = f"{losses['alerted']} of {losses['frauds']}"
        rows.append((kind, alerted, cost, f"{losses['share_lost']:.1%}", f"{losses['share_lost_by_rule']:.1%}"))
    return rows


def raised_rows(figures: dict[str, Any], most: int) -> list[tuple[str, ...]]:
    """The alerts with most at risk, and the earliest of those that tie."""
    ranked = sorted(figures["raised"], key=lambda alert: -(alert["at_risk"] or 0))
    return [
        (alert["at"], f"{alert['about']} {alert['subject']}", _or_dash(alert["at_risk"], ",.2f"), alert["summary"])
        for alert in ranked[:most]
    ]
