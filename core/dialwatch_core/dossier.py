"""All that an analyst is shown of one line: its calls, who made them, where they led, and how its past looks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.calls import DAY, DIRECTIONS, HOUR, IN, MINUTE, OUT, SECOND, peer_text
from dialwatch_core.engine import Engine

MOST_CALLS = 2000  # on one page, so that a dossier fits one message
MOST_DESTINATIONS = 30
DRAWN_MS = 30 * DAY  # before and after the moment in question

Names = Callable[[np.ndarray], list[str]]  # of some peers' destinations
Caller = Literal["owner", "intruder", "up"]  # `up` is a call in progress, whoever made it
CALLERS: tuple[Caller, ...] = ("owner", "intruder", "up")
OWNER, INTRUDER, UP = range(3)

_ROW = np.dtype(
    [
        ("start_ms", "i8"),
        ("duration_ms", "i8"),
        ("peer", "u8"),
        ("cost", "f8"),
        ("chance", "f8"),  # that an intruder made it
        ("direction", "u1"),
        ("caller", "u1"),
    ]
)


@dataclass
class Query:
    """Times are event times."""

    around_ms: int | None = None  # the alert in question; otherwise the line's present
    attacks: list[str] = field(default_factory=list)  # whose calls are the intruder's; if none, any but a normal one
    until_ms: int | None = None  # list only the calls that had started by then, so that pages do not shift
    skip: int = 0  # of the newest calls
    most: int = 50
    intruder_only: bool = False


@dataclass
class Call:
    start_ms: int
    seconds: float
    direction: str | None
    peer: str | None
    destination: str
    cost: float
    chance: float  # that an intruder made it
    caller: Caller


@dataclass
class Hour:
    """One caller's calls that started in one hour."""

    start_ms: int
    caller: Caller
    calls: int
    minutes: float
    cost: float


@dataclass
class Destination:
    """The outgoing calls to one destination from a day before the alert on, and how many there were before."""

    name: str
    calls: int = 0
    minutes: float = 0.0
    cost: float = 0.0
    intruder_calls: int = 0
    earlier_calls: int = 0


@dataclass
class Dossier:
    now_ms: int
    around_ms: int
    first_ms: int  # the start of the oldest call that is held
    is_money: bool  # or else costs are in relative units
    explanation: dict[str, Any]  # as `Engine.explain` gives it
    hours: list[Hour]
    destinations: list[Destination]
    in_progress: list[Call]
    calls: list[Call]  # the page that was asked for, newest first
    total: int  # calls on all such pages


def dossier_of(engine: Engine, subscriber: str, query: Query) -> Dossier | None:
    """None unless this engine holds the line."""
    slot = engine.windows.slot(subscriber)
    explanation = engine.explain(subscriber)
    if slot is None or explanation is None:
        return None
    now_ms = explanation["at"]
    around_ms = min(query.around_ms or now_ms, now_ms)
    finished = _finished_calls(engine, slot)
    costly, attacks = engine.costly_calls(slot, now_ms)
    is_marked = [
        bool(one and (one.id in query.attacks if query.attacks else one.verdict != "normal")) for one in attacks
    ]
    ended = int(np.count_nonzero(costly["up"] == 0))
    _mark_attacks(finished, costly[:ended], is_marked[:ended])
    up = _calls_up(costly[ended:])
    every = np.concatenate([finished, up])
    names = partial(engine.tariff.names_of, country=int(engine.windows.store.lines[slot]["country"]))

    listed = finished[finished["start_ms"] <= (query.until_ms or now_ms)][::-1]
    if query.intruder_only:
        listed = listed[listed["caller"] == INTRUDER]
    return Dossier(
        now_ms=now_ms,
        around_ms=around_ms,
        first_ms=int(every["start_ms"].min(initial=now_ms)),
        is_money=engine.is_money or bool((engine.windows.latest_calls(slot, 1000)["cost"] > 0).any()),
        explanation=explanation,
        hours=_hours(every, around_ms, engine.model.shape.timezone),
        destinations=_destinations(every[every["direction"] != IN], around_ms - DAY, names),
        in_progress=_listed(up, names),
        calls=_listed(listed[query.skip :][: min(query.most, MOST_CALLS)], names),
        total=len(listed),
    )


def _finished_calls(engine: Engine, slot: int) -> np.ndarray:
    """In order of start. An incoming call costs nothing."""
    calls = engine.windows.calls_of(slot)
    rows = np.zeros(len(calls), _ROW)
    for name in ("start_ms", "duration_ms", "peer", "direction"):
        rows[name] = calls.rows[name]
    rows["cost"] = engine.tariff.costs(calls) * (rows["direction"] != IN)
    return rows[np.argsort(rows["start_ms"], kind="stable")]


def _mark_attacks(rows: np.ndarray, costly: np.ndarray, is_marked: list[bool]) -> None:
    """`costly` has the line's finished costly calls, as rows of DEAR."""
    marks = zip(costly["posterior"].tolist(), np.where(is_marked, INTRUDER, OWNER).tolist(), strict=True)
    by_call = dict(zip(costly[["peer", "start_ms", "end_ms", "incoming"]].tolist(), marks, strict=True))
    for i in np.flatnonzero(np.isin(rows["start_ms"], costly["start_ms"])).tolist():
        start_ms, duration_ms, peer, _, _, direction, _ = rows[i].tolist()
        rows["chance"][i], rows["caller"][i] = by_call.get(
            (peer, start_ms, start_ms + duration_ms, direction == IN), (0, OWNER)
        )


def _calls_up(calls: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(calls), _ROW)
    rows["start_ms"] = calls["start_ms"]
    rows["duration_ms"] = (calls["end_ms"] - calls["start_ms"]) * calls["answered"]
    rows["peer"] = calls["peer"]
    rows["cost"] = calls["cost"]
    rows["chance"] = calls["posterior"]
    rows["direction"] = OUT
    rows["caller"] = UP
    return rows


def _listed(rows: np.ndarray, names: Names) -> list[Call]:
    return [
        Call(
            start_ms=start_ms,
            seconds=duration_ms / SECOND,
            direction=DIRECTIONS[direction],
            peer=peer_text(peer),
            destination=name if peer else "",
            cost=round(cost, 4),
            chance=round(chance, 4),
            caller=CALLERS[caller],
        )
        for (start_ms, duration_ms, peer, cost, chance, direction, caller), name in zip(
            rows.tolist(), names(rows["peer"]), strict=True
        )
    ]


def _hours(rows: np.ndarray, around_ms: int, timezone: str) -> list[Hour]:
    """They are those of the local clock, which in some zones begin at half past in UTC."""
    offset = datetime.fromtimestamp(around_ms / SECOND, ZoneInfo(timezone)).utcoffset() or timedelta()
    offset_ms = round(offset.total_seconds()) * SECOND
    rows = rows[np.abs(rows["start_ms"] - around_ms) <= DRAWN_MS]
    starts = rows["start_ms"] - (rows["start_ms"] + offset_ms) % HOUR
    groups, places = np.unique(starts + rows["caller"], return_inverse=True)  # a start is a whole second
    sums = (np.bincount(places, weights).tolist() for weights in (None, rows["duration_ms"] / MINUTE, rows["cost"]))
    return [
        Hour(group - group % SECOND, CALLERS[group % SECOND], calls, round(minutes, 2), round(cost, 4))
        for group, calls, minutes, cost in zip(groups.tolist(), *sums, strict=True)
    ]


def _destinations(outgoing: np.ndarray, since_ms: int, names: Names) -> list[Destination]:
    """The dearest first. Those beyond the most that are shown are summed as one."""
    is_recent = outgoing["start_ms"] >= since_ms
    columns = {
        "calls": is_recent,
        "minutes": is_recent * outgoing["duration_ms"] / MINUTE,
        "cost": is_recent * outgoing["cost"],
        "intruder_calls": is_recent & (outgoing["caller"] == INTRUDER),
        "earlier_calls": ~is_recent,
    }
    distinct, merged = np.unique(np.array(names(outgoing["peer"]), str), return_inverse=True)
    sums = np.column_stack([np.bincount(merged, column, len(distinct)) for column in columns.values()])
    ranked = [i for i in np.lexsort((-sums[:, 0], -sums[:, 2])).tolist() if sums[i, 0]]
    named = [(str(distinct[i]), sums[i]) for i in ranked[:MOST_DESTINATIONS]]
    if others := ranked[MOST_DESTINATIONS:]:
        named.append((f"{len(others):,} others", sums[others].sum(axis=0)))
    return [
        Destination(name, int(calls), round(float(minutes), 2), round(float(cost), 4), int(marked), int(earlier))
        for name, (calls, minutes, cost, marked, earlier) in named
    ]
