"""The report as one page that needs nothing else."""

from __future__ import annotations

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from dialwatch.offline import pictures
from dialwatch.offline.backtest import tables
from dialwatch.records.outputs import plain
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import spelled_share

MOST_ROWS = 500


def _ranking_charts(figures: dict[str, Any]) -> dict[str, Figure]:
    charts = {}
    if figures["ranking"]:
        curve = figures["ranking"]["curve"]
        charts["Precision and recall"] = pictures.line(curve["recall"], curve["precision"], "recall", "precision")
        charts["ROC"] = pictures.line(
            [0, *curve["false_alarm_rate"]], [0, *curve["recall"]], "false alarm rate", "recall"
        )
    if points := figures["learning_curve"]:
        labels = [point["labels"] for point in points]
        aucs = [point["auc"] for point in points]
        charts["Learning curve"] = pictures.line(
            labels, aucs, "labels learned", "AUC on the next moments", unit_square=False
        )
    return charts


def _money_chart(money: dict[str, Any]) -> Figure:
    """The spend rule's curve, and dialwatch as one point."""
    rates = [rule["false_rate"] for rule in money["rules"]]
    losses = [100 * rule["share_lost"] for rule in money["rules"]]
    figure = Figure((4.6, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(rates, losses, color=pictures.BLUE, marker=".", label="spend rule, tuned in hindsight")
    axes.plot(money["false_rate"], 100 * money["share_lost"], "o", color=pictures.RED, label="dialwatch")
    axes.set(xlabel=f"false alerts a day {tables.FOR_EACH}", ylabel="% of the money lost", ylim=(0, None))
    widest = max(3 * money["false_rate"], 10)
    axes.set_xlim(-0.02 * widest, widest)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def _image(chart: Figure) -> str:
    return base64.b64encode(pictures.svg(chart)).decode()


def _visible(value: object) -> object:
    """Every value on the page passes through here. A macro's markup holds only values that already have."""
    return value if hasattr(value, "__html__") else plain(value)


def render(figures: dict[str, Any], model: Model, source: str) -> str:
    loader = PackageLoader("dialwatch.offline.backtest", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_visible)
    return templates.get_template("page.html").render(
        f=figures,
        source=source,
        tables=tables,
        most_rows=MOST_ROWS,
        ranking_images={title: _image(chart) for title, chart in _ranking_charts(figures).items()},
        money_image=_image(_money_chart(figures["money"])) if figures["money"] else None,
        spelled_share=spelled_share,
        roles_image=_image(pictures.roles(model)) if model.roles else None,
    )
