"""Laying out stacked bar charts. Positions are percentages, so a chart fits any width and its text keeps its size."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from statistics import median
from typing import NamedTuple

from dialwatch.cases.report import PeriodReport
from dialwatch.serve.page.site import LocalTime
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.dossier import CALLERS, DRAWN_MS, Dossier

MEASURES = ("minutes", "calls", "cost")
HOURS_DRAWN = 48
MOST_BARS = 60
MOST_LABELS = 5
THINNEST = 1.5  # so that a little is told from none

_SERIES_WORDS = {"owner": "the owner's", "intruder": "the intruder's", "up": "in progress", "no_verdict": "no verdict"}


class Segment(NamedTuple):
    series: str
    top: float
    height: float


class Bar(NamedTuple):
    left: float
    pieces: list[Segment]
    usual: float | None  # the height of what is usual there, from the top
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    width: float  # of one bar's place
    most: float  # the value at the top
    labels: list[tuple[float, str]]
    marks: list[float]  # where alerts were raised
    series: set[str]  # those that it has


class Column(NamedTuple):
    name: str
    values: Mapping[str, float]  # by series, from the bottom up
    usual: float | None = None
    label: str = ""


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10 ** math.floor(math.log10(value)) if value > 0 else 1
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)


def _chart(columns: Sequence[Column], unit: str, marks: Sequence[float] = ()) -> Chart:
    most = _round_up(max(max(sum(column.values.values()), column.usual or 0) for column in columns))
    most = max(most, 2) if unit in ("calls", "cases") else most
    width = 100 / len(columns)
    bars = []
    for place, column in enumerate(columns):
        pieces = []
        top = 100.0
        told = []
        for series, value in column.values.items():
            if value:
                height = max(100 * value / most, THINNEST)
                top -= height
                pieces.append(Segment(series, round(top, 2), round(height, 2)))
                told.append(f"{_SERIES_WORDS.get(series, series)} {value:,.{2 if unit == 'cost' else 0}f}")
        usual = None if column.usual is None else round(100 - 100 * column.usual / most, 2)
        bars.append(Bar(round(place * width, 3), pieces, usual, f"{column.name}, {unit}: {', '.join(told) or 'none'}"))
    labels = [(round((place + 0.5) * width, 2), column.label) for place, column in enumerate(columns) if column.label]
    series_shown = {piece.series for bar in bars for piece in bar.pieces}
    return Chart(bars, round(width, 3), most, labels, [round(mark * width, 2) for mark in marks], series_shown)


def by_hour(dossier: Dossier, measure: str, alerts_ms: list[int], clock: LocalTime) -> Chart:
    """The two days around the alert, each hour against the line's mean for that hour of the day before then."""
    last_ms = min(dossier.now_ms, dossier.around_ms + DAY)
    local = clock.local(last_ms)
    last_ms -= (local.minute * 60 + local.second) * 1000 + last_ms % 1000
    first_ms = last_ms - (HOURS_DRAWN - 1) * HOUR
    past_until_ms = dossier.around_ms - DAY
    past_days = (past_until_ms - max(dossier.first_ms, dossier.around_ms - DRAWN_MS)) / DAY
    values: defaultdict[int, dict[str, float]] = defaultdict(lambda: dict.fromkeys(CALLERS, 0.0))
    past: defaultdict[int, float] = defaultdict(float)
    for hour in dossier.hours:
        values[(hour.start_ms - first_ms) // HOUR][hour.caller] += getattr(hour, measure)
        if hour.caller == "owner" and hour.start_ms < past_until_ms:
            past[clock.local(hour.start_ms).hour] += getattr(hour, measure)
    columns = []
    for place in range(HOURS_DRAWN):
        start_ms = first_ms + place * HOUR
        local = clock.local(start_ms)
        label = {0: f"{local.day} {local:%b}", 12: "12:00"}.get(local.hour, "")
        usual = past[local.hour] / past_days if past_days >= 1 else None
        columns.append(Column(clock.minute(start_ms), values[place], usual, label))
    marks = [(at_ms - first_ms) / HOUR for at_ms in alerts_ms]
    return _chart(columns, measure, [mark for mark in marks if 0 <= mark <= HOURS_DRAWN])


def by_day(dossier: Dossier, measure: str, clock: LocalTime) -> Chart:
    """Every day that is held near the alert, against the median of those before it."""
    values: defaultdict[date, dict[str, float]] = defaultdict(lambda: dict.fromkeys(CALLERS, 0.0))
    for hour in dossier.hours:
        values[clock.local(hour.start_ms).date()][hour.caller] += getattr(hour, measure)
    last = clock.local(min(dossier.now_ms, dossier.around_ms + DRAWN_MS)).date()
    first = min(clock.local(max(dossier.first_ms, dossier.around_ms - DRAWN_MS)).date(), last)
    days = [first + timedelta(n) for n in range((last - first).days + 1)]
    before = [values[day]["owner"] for day in days if day < clock.local(dossier.around_ms - DAY).date()]
    usual = median(before) if before else None
    days = [first - timedelta(n) for n in range(7 - len(days), 0, -1)] + days  # or a few bars would be very wide
    return _chart([_day_column(days, day, values[day], usual) for day in days], measure)


def _day_column(days: list[date], day: date, values: Mapping[str, float], usual: float | None = None) -> Column:
    every = -(-len(days) // MOST_LABELS)
    name = f"{day.day} {day:%b}"
    return Column(name, values, usual, name if days.index(day) % every == every // 2 else "")


def cases_over_time(report: PeriodReport, clock: LocalTime) -> Chart | None:
    """A bar for each day, or for each several days in a long period."""
    if not report.by_hour:
        return None
    last = clock.local(max(report.by_hour)).date()
    first = min(clock.local(min(report.by_hour)).date(), last - timedelta(6))
    each = -(-((last - first).days + 1) // MOST_BARS)
    days = [first + timedelta(n) for n in range(0, (last - first).days + 1, each)]
    values: list[Counter[str]] = [Counter() for _ in days]
    for start_ms, tally in report.by_hour.items():
        values[(clock.local(start_ms).date() - first).days // each].update(vars(tally))
    return _chart([_day_column(days, day, tally) for day, tally in zip(days, values, strict=True)], "cases")
