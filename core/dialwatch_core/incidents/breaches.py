"""Incidents on calls that are outside their line's profile: by where they go, by when, or by their pace.

They stand beside the line's other incident, so that neither hides the other. A line has one for each kind of breach,
which closes after a day with none. The callers who pass through a wholesale account share their account's.

Only the pace can lead to a block. The gate itself refuses a call for its destination or its hour.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from dialwatch_core.attacks.totals import amount, clock, counted, listed
from dialwatch_core.calls import CALL, DAY, HOUR, MINUTE, SECOND, Calls, Texts, peer_text
from dialwatch_core.incidents.alerts import Moment
from dialwatch_core.incidents.incident import BREACH, Incident, incident_id
from dialwatch_core.incidents.limits import KINDS, SHORTEST_OUTSIDE_NUMBER, TOO_FAST, TURN_MS
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.intruders.wholesale import PASSER_BY
from dialwatch_core.policy.profile import Profile
from dialwatch_core.policy.rules import BREACHES

MOST_NAMED = 6  # of a profile's destinations or hours


class Breach(NamedTuple):
    """What an alert is to say."""

    text: str
    cost: float


class Breaches:
    def __init__(
        self,
        meter: RiskMeter,
        on_open: Callable[[Incident, Moment, str, Incident | None], None],
        on_close: Callable[[Incident, str], None],
    ) -> None:
        """`on_open` gets the words for the alert, and the incident that it follows."""
        self._meter = meter
        self._profiles = meter.profiles
        self._windows = meter.windows
        self._on_open = on_open
        self._on_close = on_close
        self._open: dict[tuple[str, str], Incident] = {}  # by whose it is, and its kind

    def restore(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            if incident.cause == BREACH and incident.is_open:
                self._open[incident.name or incident.subscriber, incident.breach] = incident

    def follow(self, moment: Moment, call: np.void, kind: int) -> tuple[Incident, str] | None:
        """After a call that the kernel has found outside its profile.

        Returns its incident if that has changed, with the reason to block the line, if there is one.
        """
        slot = moment.slot
        line = self._windows.store.name(slot)
        end_ms = int(call["start_ms"] + call["duration_ms"])
        if kind != TOO_FAST and self._profiles.policy.may_be_for_help(int(call["peer"])):
            return None
        self._profiles.rest(slot, kind, end_ms // TURN_MS)
        shared = (moment.account or "") if kind != TOO_FAST and self._meter.pricer.sort_of(slot) == PASSER_BY else ""
        key = (shared or line, KINDS[kind])
        self._close_if_quiet(key, moment.at_ms)
        incident = self._open.get(key)
        if incident and incident.assessed_ms // TURN_MS == end_ms // TURN_MS:  # which the kernel forgets in a restart
            return None

        breach = None
        if kind == TOO_FAST:
            breach = self._too_fast(slot, int(call["start_ms"]))
        elif incident is None:
            calls = self._outside(slot, kind, end_ms)
            is_it = (calls["peer"] == call["peer"]) & (calls["start_ms"] == call["start_ms"])
            breach = self._words(slot, kind, calls[is_it][:1], moment.at_ms)
        elif KINDS[kind] != "hours" and not shared and end_ms // HOUR > incident.assessed_ms // HOUR:
            breach = self._words(slot, kind, self._to_other_places(slot, kind, incident, end_ms), moment.at_ms)
        if breach and (incident is None or kind != TOO_FAST):
            name = incident_id(line, moment.at_ms, KINDS[kind])
            earlier, incident = incident, Incident(name, line, "open", moment.at_ms, cause=BREACH, name=shared)
            incident.breach, incident.account, incident.at_risk = KINDS[kind], moment.account, breach.cost
            self._open[key] = incident
            self._on_open(incident, moment, breach.text, earlier)
        if incident is None:
            return None
        incident.alarmed_ms, incident.assessed_ms = moment.at_ms, end_ms
        return incident, breach.text if breach and kind == TOO_FAST and self._profiles.named(slot)[1].blocks else ""

    def sweep(self) -> None:
        for key, incident in sorted(self._open.items()):
            slot = self._windows.slot(incident.subscriber)
            self._close_if_quiet(key, self._windows.watermark_ms if slot is None else self._windows.now_ms(slot))

    def close(self, name: str, why: str) -> None:
        """Those of a line, or of an account's lines."""
        for _, incident in sorted(self._open.items()):
            if name in (incident.subscriber, incident.account):
                self._on_close(incident, why)

    def _close_if_quiet(self, key: tuple[str, str], now_ms: int) -> None:
        """One that is far ahead is from a wrong clock. An erasure or the allow-list may have closed it already."""
        if incident := self._open.get(key):
            if not incident.at_ms - self._windows.far_ms < now_ms < incident.closes_ms:
                self._on_close(incident, "it has kept to its profile for 24 hours")
            if not incident.is_open:
                del self._open[key]

    # Which calls, and in what words

    def _outside(self, slot: int, kind: int, since_ms: int) -> np.ndarray:
        """Rows of PRICED: the line's finished calls from about then on, that may breach its profile in that way."""
        calls = self._meter.pricer.costly_calls(slot, since_ms)
        calls = calls[~calls["incoming"] & (calls["up"] == 0)]
        rows = np.zeros(len(calls), CALL)
        name = Texts.of([self._windows.store.name(slot)]).data
        rows["peer"], rows["start_ms"], rows["name_size"] = calls["peer"], calls["start_ms"], len(name)
        places = np.full(len(rows), self._profiles.place(slot), np.int32)
        return calls[self._profiles.policy.possible_breaches(Calls(rows, name), places) == BREACHES.index(KINDS[kind])]

    def _to_other_places(self, slot: int, kind: int, incident: Incident, now_ms: int) -> np.ndarray:
        """Those since the alert, to destinations that it has not told of. One wrong number must hide no other."""
        told_ms = max(incident.late_end_ms or incident.at_ms, now_ms - DAY)
        calls = self._outside(slot, kind, told_ms - DAY)
        calls = calls[~np.isin(calls["destination"], calls["destination"][calls["end_ms"] <= told_ms])]
        return calls[~np.fromiter(map(self._profiles.policy.may_be_for_help, calls["peer"].tolist()), bool)]

    def _words(self, slot: int, kind: int, calls: np.ndarray, now_ms: int) -> Breach | None:
        if not len(calls):
            return None
        name, profile = self._profiles.named(slot)
        pricer = self._meter.pricer
        where = listed(list(dict.fromkeys(pricer.names_of(slot, calls["peer"]))))
        zone = ZoneInfo(self._windows.shape.timezone)
        first_ms = int(calls["start_ms"].min())
        when = f"{'at' if len(calls) == 1 else 'since'} {clock(first_ms, now_ms, zone)}"
        if KINDS[kind] == "hours":
            zone = ZoneInfo(profile.timezone or self._profiles.policy.timezone)
            when = f"at {datetime.fromtimestamp(first_ms / SECOND, zone):%H:%M on %A} ({zone.key})"
        talk_ms = int((calls["end_ms"] - calls["start_ms"]).sum())
        cost = float(calls["cost"].sum())
        what = counted(len(calls), "call" if talk_ms else "unanswered call")
        number = f" ({peer_text(int(calls['peer'][0]))})" * (len(calls) == 1)
        spent = f", {amount(cost, talk_ms, pricer.tariff.is_money or bool(calls['rated'].any()))}" * bool(talk_ms)
        return Breach(f"{what} to {where}{number} {when}{spent}; profile {name} {_rule(profile, KINDS[kind])}", cost)

    def _too_fast(self, slot: int, at_ms: int) -> Breach | None:
        """The busiest minute that has the call which began then."""
        name, profile = self._profiles.named(slot)
        calls = self._meter.pricer.costly_calls(slot, at_ms - MINUTE, every=True)
        is_near = (abs(calls["start_ms"] - at_ms) < MINUTE) & ~calls["incoming"] & (calls["up"] == 0)
        is_counted = (calls["peer"] == 0) | (calls["peer"] >= SHORTEST_OUTSIDE_NUMBER)
        calls = np.sort(calls[is_near & is_counted], order="start_ms")
        starts_ms = calls["start_ms"]
        counts = starts_ms.searchsorted(starts_ms + MINUTE) - np.arange(len(calls))
        if not (most := profile.calls_a_minute) or counts.max(initial=0) <= most:
            return None
        busiest = calls[counts.argmax() :][: counts.max()]
        since = clock(int(busiest["start_ms"][0]), self._windows.now_ms(slot), ZoneInfo(self._windows.shape.timezone))
        text = f"{len(busiest):,} calls began within a minute at {since}; profile {name} allows {most:,}"
        return Breach(text, float(busiest["cost"][busiest["high_cost"]].sum()))


def _rule(profile: Profile, kind: str) -> str:
    if kind == "barred":
        return f"bars {_some(profile.barred)}"
    if kind == "hours":
        return f"allows calls abroad only in {_some(profile.hours or ())}"
    if profile.destinations:
        return f"allows calls abroad only to {_some(profile.destinations)}"
    return "allows no call abroad"


def _some(names: tuple[str, ...]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more:,} more" * (more > 0)
