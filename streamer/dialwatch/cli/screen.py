"""The terminal. Users' text is shown as text: never as markup, and never as a control character."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from dialwatch.records.outputs import plain

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str, console: Console = out, style: str | None = None) -> None:
    console.print(plain(text), soft_wrap=True, style=style)


def progress() -> Progress:
    return Progress(console=err, transient=True, disable=not err.is_terminal)


def show_compiling() -> None:
    from rich.logging import RichHandler

    log = logging.getLogger("dialwatch.compiling")
    log.handlers = [RichHandler(console=err, show_time=False, show_level=False, show_path=False)]
    log.setLevel(logging.INFO)
    log.propagate = False


def table(
    title: str,
    heads: Sequence[str],
    rows: Iterable[Sequence[object]],
    console: Console = out,
    numbers: Sequence[str] = (),
) -> None:
    """A list in a cell becomes several lines. `numbers` are the heads of the columns that line up on the right."""
    drawn = Table(title=plain(title), title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    drawn.collapse_padding = len(heads) > 5  # or a line's calls would not fit 80 columns
    for head in heads:
        no_wrap = head in ("alert", "subscriber", "start", "peer")  # these get copied
        drawn.add_column(head, overflow="fold", no_wrap=no_wrap, justify="right" if head in numbers else "left")
    for row in rows:
        drawn.add_row(*("\n".join(map(plain, cell)) if isinstance(cell, list) else plain(cell) for cell in row))
    console.print(drawn)


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n) or "none"


def alert_line(alert: Mapping[str, Any]) -> str:
    if "subscriber" not in alert:
        return f"{alert['at']}  {alert['state']:<6}  {alert['id']}  {alert['range']}  {alert['summary']}"
    why = "; ".join(reason["text"] for reason in alert["reasons"][:2])
    return f"{alert['at']}  {alert['state']:<6}  {alert['id']}  {alert['subscriber']}  {alert['score']:.2f}  {why}"


def role_table(roles: Iterable[Mapping[str, Any]], title: str = "Roles") -> None:
    from dialwatch_core.model.roles import spelled_share

    rows = [(r["role"], r.get("name", ""), spelled_share(r["share"]), r["behaviour"] or "like everyone") for r in roles]
    table(title, ("role", "name", "of sampled lines", "behaviour"), rows)


def say_lines(lines: list[str], count: int) -> None:
    """`count` is how many there are, of which these may be only the first."""
    say(f"    {f'{len(lines):,} of its {count:,} ' * (count > len(lines))}lines: {', '.join(lines)}")
