"""What POWER sees of a subscriber: binned summaries of its channels, and their meaning in words.

Each attribute is a ratio of two sums of cells. Raw counts would make the likelihood far too sharp.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import by_reference, kernel, no_alloc
from dialwatch_core.model.profiles import Layout
from dialwatch_core.windows.channels import ALL_CELLS, Histogram
from dialwatch_core.windows.shape import DAY_MINUTES, Shape

LEVELS = 6
MISSING = -1
_SHARES = (0.02, 0.15, 0.4, 0.7, 0.9)
_RATES = (2, 6, 15, 40, 120)


class _Summary(NamedTuple):
    histogram: str
    part: tuple[int, ...]  # cells of the histogram, to be divided by
    whole: tuple[int, ...] | None  # these cells; by all of them if empty; by the span's days if None
    words: str
    topic: str  # two summaries on one topic can contradict each other
    plain: tuple[str, ...]  # for each level, as part of a role's name
    edges: tuple[float, ...] = _SHARES


def _so_many(calls: str) -> tuple[str, ...]:
    return tuple(f"{amount} {calls}" for amount in ("hardly any", "few", "some", "many", "mostly", "nearly all"))


_BUSY = ("hardly used", "quiet", "moderate use", "busy", "very busy", "extremely busy")
_TALKS = ("very short talks", "short talks", "middling talks", "longer talks", "long talks", "very long talks")
_WAYS = ("outgoing only", "nearly all outgoing", "mostly outgoing", "two-way", "mostly incoming", "nearly all incoming")
_HOURS = ("by day", "mainly by day", "partly at night", "often at night", "mostly at night", "nearly always at night")
_ABROAD = ("domestic", *_so_many("foreign calls")[1:])
_TODAY = ("idle today", "a light day", "a full day", "a heavy day", "mostly used today", "newly active")

_PER_SPAN = (
    _Summary("minute", (1,), None, "spells of talk a day", "volume", _BUSY, _RATES),
    _Summary("minute", (1, 3), (1,), "minutes in a spell of talk", "length", _TALKS, (1.7, 2.5, 4, 8, 20)),
    _Summary(
        "gaps", tuple(range(10)), (), "of calls within a minute of the last", "pace", _so_many("back-to-back calls")
    ),
    _Summary("duration", tuple(range(7)), None, "calls a day", "volume", _BUSY, _RATES),
    _Summary("duration", (0,), (), "of calls unanswered", "answers", _so_many("unanswered calls")),
    _Summary("duration", (1, 2), (1, 2, 3, 4, 5, 6), "of answered calls under 30 s", "length", _so_many("short calls")),
    _Summary("duration", (5, 6), (1, 2, 3, 4, 5, 6), "of answered calls over 5 min", "length", _so_many("long calls")),
    _Summary("direction", (2, 3), (), "of calls incoming", "direction", _WAYS),
    _Summary("peers", (1, 3), (), "of calls with new numbers", "party", _so_many("new numbers")),
    _Summary("hours", (0, 1), (), "of calls before 08:00", "hour", _HOURS),
    _Summary("destination", (1,), (), "of calls foreign", "destination", _ABROAD),
    _Summary("destination", (2, 3, 4), (), "of calls with listed prefixes", "destination", _so_many("listed prefixes")),
    _Summary("concurrency", (1, 2, 3), (), "of calls concurrent", "pace", _so_many("parallel calls")),
)
_OF_CHANGE = (
    _Summary("pace", (1,), (), "of the window's calls in the last 24 h", "volume", _TODAY),
    _Summary(
        "peers", (1,), (), "of the day's calls with an unusual kind of party", "party", _so_many("unusual parties")
    ),
    _Summary(
        "destination",
        (1,),
        (),
        "of the day's calls with an unusual destination",
        "destination",
        _so_many("unusual places"),
    ),
)


@by_reference
class Binning(NamedTuple):
    parts: np.ndarray  # (attribute, cell)
    wholes: np.ndarray
    days: np.ndarray  # the divisor of a rate; 0 for a share
    edges: np.ndarray


@dataclass(frozen=True, eq=False)
class Attributes:
    names: tuple[str, ...]
    phrases: tuple[tuple[str, ...], ...]  # by attribute and level
    plain: tuple[tuple[str, ...], ...]  # the same with no numbers
    topics: tuple[str, ...]
    binning: Binning

    @staticmethod
    def of(shape: Shape) -> Attributes:
        return _attributes(Layout.of(shape), shape.window_minutes, bool(shape.prefix_lists))

    def levels(self, cells: np.ndarray) -> np.ndarray:
        return _levels(self.binning, cells)

    def one_a_topic(self, attributes: Iterable[int]) -> list[int]:
        """The first of the attributes on each topic. A role models each apart, so two may contradict each other."""
        first: dict[str, int] = {}
        for attribute in attributes:
            first.setdefault(self.topics[attribute], attribute)
        return list(first.values())


@cache
def _attributes(layout: Layout, window_minutes: int, has_lists: bool) -> Attributes:
    chosen = [
        (histogram, summary)
        for histogram in layout.histograms
        for summary in (_OF_CHANGE if histogram.span == "change" else _PER_SPAN)
        if summary.histogram == histogram.kind.name and (has_lists or "listed" not in summary.words)
    ]
    parts, wholes = np.zeros((2, len(chosen), ALL_CELLS), np.int32)
    days = np.zeros(len(chosen))
    for j, (histogram, summary) in enumerate(chosen):
        parts[j, histogram.cells][list(summary.part)] = 1
        if summary.whole is None:
            days[j] = window_minutes / DAY_MINUTES if histogram.span == "window" else 1
        else:
            wholes[j, histogram.cells][list(summary.whole) or slice(None)] = 1
    return Attributes(
        tuple(summary.words.removeprefix("of ") + _when(histogram) for histogram, summary in chosen),
        tuple(tuple(f"{r} {s.words}{_when(histogram)}" for r in _ranges(s.edges)) for histogram, s in chosen),
        tuple(tuple(words + _today(histogram, s) for words in s.plain) for histogram, s in chosen),
        tuple(summary.topic for _, summary in chosen),
        Binning(parts, wholes, days, np.array([summary.edges for _, summary in chosen], float)),
    )


def _when(histogram: Histogram) -> str:
    return " (last 24 h)" if histogram.span == "day" else ""


def _today(histogram: Histogram, summary: _Summary) -> str:
    """A line's volume changes from day to day far more than its shares do."""
    return " today" if histogram.span == "day" and summary.topic == "volume" else ""


def _ranges(edges: tuple[float, ...]) -> list[str]:
    text = [f"{edge:.0%}" if edges is _SHARES else f"{edge:g}" for edge in edges]
    return [f"under {text[0]}", *(f"{a} to {b}" for a, b in itertools.pairwise(text)), f"over {text[-1]}"]


@no_alloc
def level_of(binning: Binning, j: int, cells: np.ndarray) -> int:
    """MISSING for a share of fewer than three."""
    part = 0
    whole = 0
    for c in range(ALL_CELLS):
        part += binning.parts[j, c] * cells[c]
        whole += binning.wholes[j, c] * cells[c]
    if binning.days[j] == 0 and whole < 3:
        return MISSING
    level = 0
    for edge in binning.edges[j]:
        level += part >= edge * (binning.days[j] + whole)
    return level


@kernel
def _levels(binning: Binning, cells: np.ndarray) -> np.ndarray:
    levels = np.empty((len(cells), len(binning.days)), np.int64)
    for i in range(len(cells)):
        for j in range(levels.shape[1]):
            levels[i, j] = level_of(binning, j, cells[i])
    return levels
