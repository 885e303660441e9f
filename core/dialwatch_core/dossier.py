"""All that an analyst is shown of one line: its calls, who made them, where they led, and how its past looks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.breakdown import ATTEMPT, TRUNK_ATTEMPTS, Breakdown, breakdown_of
from dialwatch_core.calls import DAY, DIRECTIONS, HOUR, IN, MINUTE, OUT, SECOND, peer_text
from dialwatch_core.engine import Engine
from dialwatch_core.joins import same_rows
from dialwatch_core.numbers.prefixes import are_within

MOST_CALLS = 2000  # on one page, so that a dossier fits one message
MOST_DESTINATIONS = 30
TRUNK_DAYS = 14  # of which up to half follow the moment in question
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
        ("caller_id", "u4"),  # a hash
        ("destination", "i4"),  # an index into the names of the line's destinations
        ("direction", "u1"),
        ("caller", "u1"),
    ]
)


@dataclass
class Query:
    """Times are event times."""

    around_ms: int | None = None  # the alert in question; otherwise the line's present
    attacks: list[str] = field(default_factory=list)  # whose calls are the intruder's; if none, any but a normal one
    since_ms: int = 0  # list only the calls that started from then on
    until_ms: int | None = None  # list only the calls that had started by then, so that pages do not shift
    skip: int = 0  # of the newest calls
    most: int = 50
    intruder_only: bool = False
    breakdown: Literal["never", "of_a_trunk", "always"] = "never"
    destination: str = ""  # an E.164 prefix, whose destination is to lead the breakdown

    def next_page(self, now_ms: int) -> Query:
        """`now_ms` is that of the answer to this one."""
        return replace(self, until_ms=self.until_ms or now_ms, skip=self.skip + min(self.most, MOST_CALLS))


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
class DestinationCalls:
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
    destinations: list[DestinationCalls]
    in_progress: list[Call]
    calls: list[Call]  # the page that was asked for, newest first
    total: int  # calls on all such pages
    total_seconds: float  # and their sums
    total_cost: float
    trunk: Breakdown | None = None  # no caller id in it is known to be invalid, since only their hashes are held
    destination: str = ""  # the name of the one that was asked for, if it was called


class Dossiers:
    """An engine's. An export reads its line once, and not for each of its pages: a trunk may have hundreds."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._export: tuple[str, Query, Iterator[Dossier]] | None = None  # with the page that it will ask for next

    def of(self, subscriber: str, query: Query) -> Dossier | None:
        """None unless this engine holds the line."""
        if self._export and self._export[:2] == (subscriber, query):
            pages = self._export[2]
            self._export = None
        else:
            pages = _pages(self._engine, subscriber, query)
        dossier = next(pages, None)
        if dossier and query.most >= MOST_CALLS and query.skip + MOST_CALLS < dossier.total:
            self._export = subscriber, query.next_page(dossier.now_ms), pages
        return dossier

    def forget(self) -> None:
        """After an erasure, drop the calls that an export has yet to ask for."""
        self._export = None


def _pages(engine: Engine, subscriber: str, query: Query) -> Iterator[Dossier]:
    """The page that is asked for, and those after it, as the line stands now."""
    slot = engine.windows.slot(subscriber)
    explanation = engine.explain(subscriber)
    if slot is None or explanation is None:
        return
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
    every = np.concatenate([finished.view(np.uint8), up.view(np.uint8)]).view(_ROW)  # as bytes: far faster
    country = int(engine.windows.store.lines[slot]["country"])
    names = partial(engine.tariff.names_of, country=country)
    outgoing = every.compress(every["direction"] != IN)
    destinations, outgoing["destination"] = engine.tariff.destinations_of(outgoing["peer"], country)
    trunk, destination = _trunk(outgoing, destinations, query, around_ms, ZoneInfo(engine.model.shape.timezone))

    is_listed = (query.since_ms <= finished["start_ms"]) & (finished["start_ms"] <= (query.until_ms or now_ms))
    if query.intruder_only:
        is_listed &= finished["caller"] == INTRUDER
    listed = np.flatnonzero(is_listed)[::-1]
    dossier = Dossier(
        now_ms=now_ms,
        around_ms=around_ms,
        first_ms=int(every["start_ms"].min(initial=now_ms)),
        is_money=engine.is_money or bool((engine.windows.latest_calls(slot, 1000)["cost"] > 0).any()),
        explanation=explanation,
        hours=_hours(every, around_ms, engine.model.shape.timezone),
        destinations=_destinations(outgoing, around_ms - DAY, destinations),
        in_progress=_listed(up, names),
        calls=[],
        total=len(listed),
        total_seconds=int(finished["duration_ms"][listed].sum()) / SECOND,
        total_cost=round(float(finished["cost"][listed].sum()), 4),
        trunk=trunk,
        destination=destination,
    )
    while True:
        yield replace(dossier, calls=_listed(finished[listed[query.skip :][: min(query.most, MOST_CALLS)]], names))
        query = query.next_page(now_ms)


def _trunk(
    outgoing: np.ndarray, names: list[str], query: Query, around_ms: int, zone: ZoneInfo
) -> tuple[Breakdown | None, str]:
    """With the name that most calls to the query's destination have."""
    if query.breakdown == "never" or (query.breakdown == "of_a_trunk" and len(outgoing) < TRUNK_ATTEMPTS):
        return None, ""
    ended = outgoing[: np.count_nonzero(outgoing["caller"] != UP)]
    attempts = np.zeros(len(ended), ATTEMPT)
    for name in ("start_ms", "duration_ms", "cost", "destination"):
        attempts[name] = ended[name]
    attempts["caller"] = ended["caller_id"]
    asked = ended["destination"][are_within(ended["peer"], query.destination)] if query.destination else []
    leading = int(np.bincount(asked).argmax()) if len(asked) else None
    until_ms = around_ms + TRUNK_DAYS // 2 * DAY
    trunk = breakdown_of(attempts, names, zone, TRUNK_DAYS, MOST_DESTINATIONS, until_ms, leading)
    if trunk is None or not (trunk.is_of_a_trunk or query.breakdown == "always"):
        return None, ""
    return trunk, "" if leading is None else names[leading]


def _finished_calls(engine: Engine, slot: int) -> np.ndarray:
    """In order of start. An incoming call costs nothing."""
    calls = engine.windows.calls_of(slot)
    rows = np.zeros(len(calls), _ROW)
    for name in ("start_ms", "duration_ms", "peer", "direction"):
        rows[name] = calls.rows[name]
    rows["caller_id"] = calls.rows["caller"]
    rows["cost"] = engine.tariff.costs(calls) * (rows["direction"] != IN)
    return rows.take(np.argsort(rows["start_ms"], kind="stable"))


def _mark_attacks(rows: np.ndarray, costly: np.ndarray, is_marked: list[bool]) -> None:
    """`costly` has the line's finished costly calls, as rows of PRICED."""
    found, places = same_rows(
        (rows["peer"], rows["start_ms"], rows["start_ms"] + rows["duration_ms"], rows["direction"] == IN),
        (costly["peer"], costly["start_ms"], costly["end_ms"], costly["incoming"]),
    )
    rows["chance"][found] = costly["posterior"][places]
    rows["caller"][found] = np.where(is_marked, INTRUDER, OWNER)[places]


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
        for (start_ms, duration_ms, peer, cost, chance, _, _, direction, caller), name in zip(
            rows.tolist(), names(rows["peer"]), strict=True
        )
    ]


def _hours(rows: np.ndarray, around_ms: int, timezone: str) -> list[Hour]:
    """They are those of the local clock, which in some zones begin at half past in UTC."""
    offset = datetime.fromtimestamp(around_ms / SECOND, ZoneInfo(timezone)).utcoffset() or timedelta()
    offset_ms = round(offset.total_seconds()) * SECOND
    rows = rows.compress(np.abs(rows["start_ms"] - around_ms) <= DRAWN_MS)
    starts = rows["start_ms"] - (rows["start_ms"] + offset_ms) % HOUR
    groups, places = np.unique(starts + rows["caller"], return_inverse=True)  # a start is a whole second
    sums = (np.bincount(places, weights).tolist() for weights in (None, rows["duration_ms"] / MINUTE, rows["cost"]))
    return [
        Hour(group - group % SECOND, CALLERS[group % SECOND], calls, round(minutes, 2), round(cost, 4))
        for group, calls, minutes, cost in zip(groups.tolist(), *sums, strict=True)
    ]


def _destinations(outgoing: np.ndarray, since_ms: int, names: list[str]) -> list[DestinationCalls]:
    """The costliest first. Those beyond the most that are shown are summed as one."""
    is_recent = outgoing["start_ms"] >= since_ms
    columns = {
        "calls": is_recent,
        "minutes": is_recent * outgoing["duration_ms"] / MINUTE,
        "cost": is_recent * outgoing["cost"],
        "intruder_calls": is_recent & (outgoing["caller"] == INTRUDER),
        "earlier_calls": ~is_recent,
    }
    sums = np.column_stack([np.bincount(outgoing["destination"], column, len(names)) for column in columns.values()])
    ranked = [i for i in np.lexsort((-sums[:, 0], -sums[:, 2])).tolist() if sums[i, 0]]
    named = [(names[i], sums[i]) for i in ranked[:MOST_DESTINATIONS]]
    if others := ranked[MOST_DESTINATIONS:]:
        named.append((f"{len(others):,} others", sums[others].sum(axis=0)))
    return [
        DestinationCalls(name, int(calls), round(float(minutes), 2), round(float(cost), 4), int(marked), int(earlier))
        for name, (calls, minutes, cost, marked, earlier) in named
    ]
