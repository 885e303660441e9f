"""Charts, drawn with no display and no global state."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dialwatch.errors import UserError
from dialwatch.records.outputs import replacing
from dialwatch_core.model.attributes import LEVELS, Attributes
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import spelled_share

BLUE = "#2563a8"
RED = "#c2402a"


def roles(model: Model) -> Figure:
    """Each role's typical level on each attribute. A dot's area is the role's KL divergence from everyone."""
    assert model.roles is not None
    found = model.roles
    names = Attributes.of(model.shape).names
    figure = Figure((4.6 + 0.5 * len(found.used), 1.4 + 0.25 * len(names)), layout="constrained")
    axes = figure.subplots()
    shift = (found.theta - found.usual)[found.used] @ np.arange(LEVELS)
    x, y = np.indices(shift.shape)
    size = 60 * np.minimum(found.divergence[found.used], 3)
    dots = axes.scatter(x, y, size, shift, cmap="coolwarm", vmin=-3, vmax=3, edgecolors="grey", linewidths=0.3)
    axes.set_xticks(
        range(len(found.used)),
        [f"{role}\n{spelled_share(found.shares[role]).replace('under ', '<')}" for role in found.used],
    )
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.set(xlabel="role, and its share of sampled lines", ylim=(len(names), -1), xlim=(-0.6, len(found.used) - 0.4))
    axes.set_title("Larger dots differ more from everyone", fontsize=10)
    figure.colorbar(dots, label="levels below or above the average", shrink=0.5)
    return figure


def line(x: list[float], y: list[float], x_name: str, y_name: str, unit_square: bool = True) -> Figure:
    figure = Figure((3.7, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, y, color=BLUE, marker=None if unit_square else "o")
    axes.set(xlabel=x_name, ylabel=y_name, ylim=(0, 1.02), xlim=(-0.01, 1.01) if unit_square else (0, None))
    axes.grid(alpha=0.3)
    return figure


def svg(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return drawn.getvalue()


def save(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path}: a picture's name must end in .png, .svg or .pdf")
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
