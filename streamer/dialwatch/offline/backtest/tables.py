"""A backtest's figures as rows of text, for both the terminal and the page."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from dialwatch.offline.backtest.money import RATE_LINES, for_rate_lines
from dialwatch_core.attacks.totals import counted

Headline = tuple[str, str, str]  # a measure, its value, and what it means

FOR_EACH = f"for each {RATE_LINES:,} lines"
KIND_HEADS = ("kind of fraud", "alerted", "cost", "lost", "lost by the rule")
RAISED_HEADS = ("time in UTC", "on", "at risk", "summary")


WHY = {
    "block": "a block",
    "barred": "a barred destination",
    "destination": "a destination outside the profile",
    "hours": "the profile's hours",
    "pace": "calls a minute",
}
MEASURES = {  # of two runs, each with the form of its value
    "alerts": ("Alerts", ",.0f"),
    "blocks": ("Blocks", ",.0f"),
    "hours_blocked": ("Hours of blocks", ",.1f"),
    "calls_refused": ("Calls refused", ",.0f"),
    "cost_refused": ("Their cost", ",.2f"),
    "fraud_saved": ("Saved on labelled fraud", ",.2f"),
    "normal_calls_refused": ("Refused on lines judged normal", ",.0f"),
    "lost_before_the_alert": ("Money lost before the alert", ",.2f"),
    "false_a_day": ("False alerts a day", ".2f"),
}


class Listing(NamedTuple):
    title: str
    heads: tuple[str, ...]
    rows: list[tuple[str, ...]]


def _or_dash(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def headlines(figures: dict[str, Any]) -> list[Headline]:
    return [*_detection_headlines(figures), *_block_headlines(figures)]


def _detection_headlines(figures: dict[str, Any]) -> list[Headline]:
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


# Blocks


def _block_headlines(figures: dict[str, Any]) -> list[Headline]:
    blocks = figures["blocks"]
    if not blocks["is_on"]:
        return [("Blocks", "none", "set actions.block_over, or give a --policy that blocks, to see what that would do")]

    def cost(amount: float) -> str:
        return f"{amount:,.2f}" + " relative units" * (blocks["prices"] != "money")

    subjects = Counter(about for about, _ in {(block["about"], block["subject"]) for block in blocks["made"]})
    hours = sum(block["hours"] for block in blocks["made"])
    made = [f"of {counted(subjects['line'], 'line')} and {counted(subjects['account'], 'account')}, {hours:,.1f} hours"]
    if held := blocks["held_back_by_the_cap"]:
        made.append(f"blocks_an_hour delayed or spared {len(held):,}")
    if blocks["report_only"]:
        made.append("report_only is set, so live these and the refusals would only be reported")
    refused, up = blocks["refused"], blocks["in_progress"]
    why = [f"on {counted(refused['lines'], 'line')}, and they cost {cost(refused['cost'])}"]
    why += [f"{sums['calls']:,} for {WHY[cause]}" for cause, sums in blocks["by_cause"].items()]
    rows = [
        ("Blocks", f"{len(blocks['made']):,}", "; ".join(made)),
        ("Calls refused", f"{refused['calls']:,}", "; ".join(why)),
    ]
    rest = cost(up["estimated_rest"])
    cut = f"; to cut {counted(up['calls'], 'call')} in progress would save an estimated {rest} more"
    if not figures["labels"]["given"]:
        meaning = "if every refused call was fraud: with no labels, some may be honest"
        return [*rows, ("Saved", cost(refused["cost"]), meaning + cut * bool(up["calls"]))]
    fraud, normal, unlabelled = blocks["by_verdict"].values()
    meaning = f"on {counted(fraud['calls'], 'refused call')} of labelled frauds"
    others = f"{counted(unlabelled['calls'], 'refused call')} with no verdict cost {cost(unlabelled['cost'])}"
    on_normal = f"calls on {counted(normal['lines'], 'line')}, which cost {cost(normal['cost'])}; {others}"
    return [
        *rows,
        ("Saved", cost(fraud["cost"]), meaning + cut * bool(up["calls"])),
        ("Refused, though judged normal", f"{normal['calls']:,}", on_normal),
    ]


def _listing(title: str, heads: tuple[str, ...], rows: list[tuple[str, ...]], most: int) -> list[Listing]:
    cut = f": {most:,} of {len(rows):,}, and the JSON has them all" * (len(rows) > most)
    return [Listing(title + cut, heads, rows[:most])] if rows else []


def _blocks(title: str, blocks: list[dict[str, Any]], most: int) -> list[Listing]:
    rows: list[tuple[str, ...]] = [
        (
            f"{block['about']} {block['subject']}",
            block["at"],
            f"{block['hours']:,.1f}" + ", then lifted" * block["lifted"],
            f"{block['refused']['calls']:,}",
            f"{block['refused']['cost']:,.2f}",
            block["reason"],
        )
        for block in sorted(blocks, key=lambda block: -block["refused"]["cost"])
    ]
    return _listing(title, ("on", "from, in UTC", "hours", "refused", "cost", "why"), rows, most)


def _calls(title: str, calls: list[dict[str, Any]], most: int) -> list[Listing]:
    rows: list[tuple[str, ...]] = [
        (one["start"], one["line"], one["peer"], f"{one['duration']:,g}", f"{one['cost']:,.2f}", WHY[one["why"]])
        for one in calls
    ]
    return _listing(title, ("time in UTC", "line", "to", "seconds", "cost", "refused for"), rows, most)


def block_listings(figures: dict[str, Any], most: int) -> list[Listing]:
    blocks = figures["blocks"]
    by_line: dict[str, list[dict[str, Any]]] = {}
    for call in blocks["calls"]:
        if not call["block"]:
            by_line.setdefault(call["line"], []).append(call)
    costs = {line: sum(call["cost"] for call in calls) for line, calls in by_line.items()}
    lines: list[tuple[str, ...]] = [
        (line, f"{len(calls):,}", f"{costs[line]:,.2f}", ", ".join(dict.fromkeys(WHY[call["why"]] for call in calls)))
        for line, calls in sorted(by_line.items(), key=lambda item: -costs[item[0]])
    ]
    normal = [call for call in blocks["calls"] if call["verdict"] == "normal"]
    return [
        *_blocks("Blocks", blocks["made"], most),
        *_listing("Lines whose profiles refuse calls", ("line", "refused", "cost", "for"), lines, most),
        *_calls("Refused calls of lines judged normal", normal, most),
    ]


def difference_listings(against: dict[str, Any], most: int) -> list[Listing]:
    other = against["other"]
    measures: list[tuple[str, ...]] = []
    for name, values in against["measures"].items():
        title, form = MEASURES[name]
        change = None if None in values.values() else values["this"] - values["other"]
        measures.append((title, *(_or_dash(one, form) for one in values.values()), _or_dash(change, f"+{form}")))
    found = []
    for side, where in (("only_this", "only in this run"), ("only_other", f"only with {other}")):
        alerts = against["alerts"][side]
        found += _listing(f"Alerts {where}", RAISED_HEADS, raised_rows({"raised": alerts}, len(alerts)), most)
        found += _blocks(f"Blocks {where}", against["blocks"][side], most)
        found += _calls(f"Calls refused {where}", against["refused"][side]["calls"], most)
    for kind, field in (("alerts", "cause"), ("blocks", "until")):
        rows: list[tuple[str, ...]] = [
            (
                f"{pair['this']['about']} {pair['this']['subject']}",
                *(f"{one['at']}, {field} {one[field]}" for one in pair.values()),
            )
            for pair in against[kind]["changed"]
        ]
        found += _listing(f"{kind.capitalize()} that differ", ("on", "this run", other), rows, most)
    title = f"Against {other}" + ": the same alerts, blocks and refused calls" * (not found)
    return [Listing(title, ("measure", "this run", other, "difference"), measures), *found]
