"""Incidents inside wholesale traffic. Each is an *episode*: one thing that goes on, and the claims on its calls.

One raid shows as a caller id, a range or two and a surge on its route. So a sign is news only if no episode of its
customer has it, or most of its calls. Otherwise it adds its claims there. A condition that lasts, such as a flood,
takes in no sign of money, and so hides none.

A trunk's partition gets the claims, and sums the calls as it does any attack's. Passers-by are too many for an attack
each. Their calls are summed here, in one Totals, but for those that an attack on their own line has.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from dialwatch_core.attacks.attack import Claim, Involvement
from dialwatch_core.attacks.attribution import chance_of
from dialwatch_core.attacks.counting import add_named_calls
from dialwatch_core.attacks.totals import Kind, Totals
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.incidents.incident import QUIET_MS, Alert, Incident
from dialwatch_core.incidents.lifecycle import TIMES_ITS_PACE, Lifecycle
from dialwatch_core.intruders.claims import OUTGOING
from dialwatch_core.intruders.wholesale import TRUNK
from dialwatch_core.numbers.prefixes import packed_destination
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges import alerts, trunk_alerts
from dialwatch_core.ranges.counters import COST, Counters, total
from dialwatch_core.ranges.route_signs import RouteSign, RouteSigns, claimed, is_narrow, serials_of_route
from dialwatch_core.ranges.routes import CALLER, FIRST_FLAG, FLOOD, NUMBERS, SURGE_OF
from dialwatch_core.ranges.sightings import A_LINES, lengths_of
from dialwatch_core.windows.store import LATE_BEYOND_MS
from dialwatch_core.windows.windows import subscriber_key

MOST_EPISODES = 2000
MOST_CLAIMS = 200  # of one, as are the next two
MOST_CALLERS = 20
MOST_LINES_TOLD = 1000
ALIKE = 3  # times the mean length of a surge's calls, within which a range's are part of it


@dataclass(slots=True)
class Episode:
    """It is kept once closed, so that what goes on after a verdict is not news again."""

    incident: Incident
    customer: int
    key: int  # of the line that its alerts go with, as is the partition
    partition: int
    mean_ms: float  # the length of its first calls
    claims: list[Claim] = field(default_factory=list)
    callers: list[int] = field(default_factory=list)  # the hashes of its narrow signs' main caller ids
    has_bare_numbers: bool = False  # its trunk's records have no `+`
    totals: Totals | None = None  # for passers-by
    lines: list[int] = field(default_factory=list)  # the keys of those with attacks of their own, that have been told

    @property
    def serial(self) -> int:
        return 1 + int((self.totals.id if self.totals else self.incident.id)[:7], 16)

    def claims_at(self, at_ms: int) -> list[Claim]:
        return [claim for claim in self.claims if claim.first_ms - QUIET_MS <= at_ms <= claim.last_ms + QUIET_MS]


def _kind_of(claim: Claim) -> Claim:
    return claim._replace(first_ms=0, last_ms=0)


class Episodes:
    def __init__(self, tariff: Tariff, timezone: str, counters: Counters) -> None:
        self.tariff = tariff
        self.timezone = timezone
        self.counters = counters
        self.held: dict[str, Episode] = {}  # by the id of the incident, the oldest first
        self._lifecycle = Lifecycle(self._emit, self._closing_fields)

        # The watch drains these four.
        self.changed: dict[str, Episode | None] = {}
        self.alerts: list[tuple[int, Alert]] = []  # each with the partition of its line
        self.involvements: list[tuple[int, Involvement]] = []
        self.totals: dict[str, Totals] = {}

    def restore(self, episodes: Iterable[Episode]) -> None:
        self.held = {one.incident.id: one for one in sorted(episodes, key=lambda one: (one.incident.at_ms, one.serial))}

    def look(self, call: np.void, bounds: int, looks: np.ndarray) -> None:
        """At the call just logged, which has passed those bounds. The narrowest signs come first."""
        signs = RouteSigns(self.counters, call, looks)
        for which in (CALLER, NUMBERS, SURGE_OF, FLOOD):
            if bounds & FIRST_FLAG << which:
                own = [one for one in reversed(self.held.values()) if one.customer == signs.customer]
                if which in (SURGE_OF, FLOOD) and self._prolongs(own, signs, which):
                    continue
                if sign := signs.find(which, self._explaining(own, signs.at_ms)):
                    self._follow(own, signs, sign)

    def _prolongs(self, own: list[Episode], signs: RouteSigns, which: int) -> bool:
        """A flood or a surge that has its episode needs no look at its calls."""
        claim = signs.wide_claim(which, signs.at_ms)
        for episode in own:
            kinds = set(map(_kind_of, episode.claims_at(signs.at_ms)))
            is_its_surge = _kind_of(signs.wide_claim(SURGE_OF, 0)) in kinds
            if which == SURGE_OF and is_its_surge and self._is_much_worse(episode, signs):
                return False
            if is_its_surge or _kind_of(claim) in kinds:
                if which == FLOOD or signs.goes_on:
                    self._add_claims(episode, [claim], signs)
                return True
        return False

    def _is_much_worse(self, episode: Episode, signs: RouteSigns) -> bool:
        """Whether a surge that has lasted now costs real money, and several times what it did the day before."""
        if not episode.incident.is_open or signs.at_ms <= episode.incident.at_ms + 2 * DAY or not signs.is_of_money:
            return False
        hours, hour = self.counters.book.hours, signs.at_ms // HOUR
        cost, before = (total(hours, signs.route, last - 23, last, COST) for last in (hour, hour - 24))
        return cost >= TIMES_ITS_PACE * before

    @staticmethod
    def _explaining(own: list[Episode], at_ms: int) -> list[Claim]:
        """The claims whose calls are no surge: the narrow ones, and those of a flood that has only just begun."""
        return [claim for one in own for claim in one.claims if is_narrow(claim) or one.incident.at_ms > at_ms - DAY]

    def _follow(self, own: list[Episode], signs: RouteSigns, sign: RouteSign) -> None:
        episode = self._episode_of(own, sign)
        is_its_lines = sign.weights[sign.calls["owner"] == A_LINES].sum() >= sign.weights.sum() / 2
        if episode is None and (sign.is_weak or is_its_lines):
            return
        is_worse = episode is not None and sign.which == SURGE_OF and self._is_much_worse(episode, signs)
        if episode is None or is_worse:
            episode = self._open(signs, sign, episode)
        if all(map(is_narrow, sign.claims)):
            episode.callers = sorted({*episode.callers, *sign.main_callers()})[:MOST_CALLERS]
        episode.has_bare_numbers |= bool((sign.calls["peer"] != sign.calls["number"].astype(np.uint64)).any())
        self._add_claims(episode, sign.claims, signs)
        signs.settle(sign, is_young=signs.at_ms < episode.incident.at_ms + DAY)

    def _episode_of(self, own: list[Episode], sign: RouteSign) -> Episode | None:
        at_ms = sign.at_ms
        kinds = set(map(_kind_of, sign.claims))
        going_on = [one for one in own if one.claims_at(at_ms)]
        for episode in going_on:
            if not kinds.isdisjoint(map(_kind_of, episode.claims_at(at_ms))):
                return episode
        if sign.which == FLOOD:
            return None
        where = {packed_destination(claim.prefix) for claim in sign.claims} - {0}
        for episode in going_on:
            is_young = at_ms < episode.incident.at_ms + DAY
            is_alike = is_young and lengths_of(sign.calls).mean() <= ALIKE * episode.mean_ms
            claims = [
                claim
                for claim in episode.claims_at(at_ms)
                if is_narrow(claim) or not sign.is_of_money or (is_alike and not claim.shortest_ms)
            ]
            theirs = claimed(sign.calls, [claim._replace(first_ms=0, last_ms=at_ms) for claim in claims])
            theirs |= np.isin(sign.calls["caller"], episode.callers)
            is_beside = any(is_narrow(one) and packed_destination(one.prefix) in where for one in claims)
            if sign.weights[theirs].sum() >= sign.weights.sum() / 2 or (is_young and is_beside):
                return episode
        return None

    def _open(self, signs: RouteSigns, sign: RouteSign, follows: Episode | None) -> Episode:
        call = signs.call
        line, account = self.counters.line_of(call), self.counters.account_of(call)
        fields = trunk_alerts.opened(sign, self.tariff, self.counters)
        kind: Kind = "line" if call["sort"] == TRUNK else "account" if account else "range"
        name = {"line": line, "account": account, "range": fields["trunk"]["destination"] or ""}[kind]
        at_ms = max(sign.at_ms, int(call["known_ms"]))
        text = f"episode:{at_ms}:{kind}:{name}:{sign.claims[0]}"
        incident = Incident(hashlib.blake2b(text.encode(), digest_size=10).hexdigest(), "", "open", at_ms, channels=())
        incident.cause, incident.kind, incident.name, incident.at_risk = "trunk", kind, name, fields["at_risk"]
        incident.subscriber, incident.account = line * (kind != "range"), account or None
        key, partition = int(call["key"]) * (kind != "range"), int(call["partition"])
        episode = Episode(incident, signs.customer, key, partition, float(lengths_of(sign.calls).mean()))
        if follows:
            episode.claims, episode.callers, episode.totals = follows.claims, follows.callers, follows.totals
        elif kind != "line":
            episode.totals = Totals(hashlib.blake2b(incident.id.encode(), digest_size=10).hexdigest(), "", account)
        if episode.totals:
            episode.totals.incidents[incident.id] = (kind, name)
        if kind != "line":
            fields |= alerts.lines_of(sign.calls, self.counters)
        fields |= {"calls": alerts.latest_calls(sign.calls, key)} if key else {}
        fields |= {"cause": "trunk"} if kind == "line" else {}
        self.held[incident.id] = episode
        late_ms = at_ms - sign.at_ms if at_ms - sign.at_ms > LATE_BEYOND_MS else 0
        self._lifecycle.open(incident, fields, late_ms, follows.incident if follows else None)
        if follows:
            self._tell_trunk(episode, sign.at_ms, follows.incident.id)
            self._drop(follows)
        if len(self.held) > MOST_EPISODES:
            oldest = min(self.held.values(), key=lambda one: (one.incident.is_open, one.incident.closes_ms))
            self._lifecycle.close(oldest.incident, at_ms, "there are too many newer incidents to follow")
            self._drop(oldest)
        return episode

    def _add_claims(self, episode: Episode, claims: list[Claim], signs: RouteSigns) -> None:
        episode.incident.alarmed_ms = max(episode.incident.alarmed_ms, signs.at_ms)
        self.changed[episode.incident.id] = episode
        held = {_kind_of(claim): claim for claim in episode.claims}
        gained = []
        for claim in claims:
            old = held.get(_kind_of(claim))
            if old and claim.last_ms > old.last_ms:
                held[_kind_of(claim)] = old._replace(last_ms=claim.last_ms)
                gained.append(claim._replace(first_ms=old.last_ms))
            elif not old and len(held) < MOST_CLAIMS:
                held[_kind_of(claim)] = claim
                gained.append(claim)
        if not gained:
            return
        episode.claims = list(held.values())
        if episode.totals is None:
            self._tell_trunk(episode, signs.at_ms)
            return
        episode.totals.probability = chance_of(episode.claims)
        for claim in gained:
            if episode.incident.is_open:
                self._take(
                    episode,
                    serials_of_route(self.counters, episode.customer, signs.number, claim.first_ms, claim.last_ms),
                    [claim],
                )

    def _tell_trunk(self, episode: Episode, at_ms: int, follows: str = "") -> None:
        incident = episode.incident
        if not incident.is_open or episode.totals:
            return
        bare = [one._replace(prefix=int(f"1{str(one.prefix)[1:]}")) for one in episode.claims if one.prefix]
        claims = (*episode.claims, *(bare * episode.has_bare_numbers))
        about = (incident.id, incident.kind, incident.name, incident.at_ms, incident.subscriber, incident.account or "")
        self.involvements.append((episode.partition, Involvement(*about, OUTGOING, 0, 0, at_ms, claims, follows)))

    # The totals of passers-by

    def take_new(self, first: int) -> None:
        """Sum the calls from that serial on, each in the newest episode that claims it."""
        summing = [one for one in reversed(self.held.values()) if one.totals and one.incident.is_open]
        if summing and first < self.counters.next_serial:
            serials = np.arange(first, self.counters.next_serial)
            calls = self.counters.sightings(serials)
            earliest_ms = int(calls["end_ms"].min())
            for episode in summing:
                if claims := [claim for claim in episode.claims if claim.last_ms >= earliest_ms]:
                    self._take(episode, serials[(calls["customer"] == episode.customer) & claimed(calls, claims)])

    def _take(self, episode: Episode, serials: np.ndarray, claims: list[Claim] | None = None) -> None:
        """With `claims`, those of the calls that they fit, from any older episode too."""
        if not len(serials):
            return
        calls = self.counters.sightings(serials)
        fits = (calls["to"] != 0) & ~calls["is_up"] & (claimed(calls, claims) if claims else True)
        for call in calls.compress(fits & (calls["owner"] == A_LINES)):
            self._involve(episode, call)
        is_taken = fits & (calls["owner"] == 0)
        for older in self.held.values() if claims else ():
            if older is episode:
                break
            if older.totals and older.customer == episode.customer:
                was_its = fits & (calls["owner"] == older.serial)
                self._sum(older, calls.compress(was_its), -1)
                is_taken |= was_its
        self._sum(episode, calls.compress(is_taken), 1)
        self.counters.change(serials[is_taken], "owner", episode.serial)

    def give_up(self, taken: np.ndarray, accounts: list[int]) -> None:
        """Attacks on their own lines have taken these calls, which were sighted before."""
        for call, account in zip(taken, accounts, strict=True):
            serials = serials_of_route(
                self.counters, account, int(call["number"]), int(call["end_ms"]), int(call["end_ms"])
            )
            calls = self.counters.sightings(serials)
            is_it = (
                (calls["key"] == call["key"]) & (calls["peer"] == call["peer"]) & (calls["end_ms"] == call["end_ms"])
            )
            is_it &= (calls["owner"] != A_LINES) & ~calls["is_up"]
            for episode in self.held.values():
                if episode.totals and len(its := calls.compress(is_it & (calls["owner"] == episode.serial))):
                    self._sum(episode, its, -1)
                    self._involve(episode, its[0])
            self.counters.change(serials[is_it], "owner", A_LINES)

    def _sum(self, episode: Episode, calls: np.ndarray, sign: int) -> None:
        if len(calls) and (totals := episode.totals):
            totals.is_money |= self.tariff.is_money
            names = self.tariff.names_of(calls["peer"])
            add_named_calls(totals, calls, names, self.timezone, episode.incident.at_ms, sign)
            totals.revision += 1
            self.totals[totals.id] = totals
            self.changed[episode.incident.id] = episode

    def _involve(self, episode: Episode, call: np.void) -> None:
        """So that the line's attack is in the same case. What is wide and lasts takes in anybody's calls by chance."""
        incident = episode.incident
        is_young = call["end_ms"] < incident.at_ms + DAY
        is_its = any(is_narrow(claim) or (is_young and not claim.shortest_ms) for claim in episode.claims)
        if (
            is_its
            and incident.is_open
            and len(episode.lines) < MOST_LINES_TOLD
            and int(call["key"]) not in episode.lines
        ):
            episode.lines.append(int(call["key"]))
            self.changed[incident.id] = episode
            line, account, end_ms = self.counters.line_of(call), self.counters.account_of(call), int(call["end_ms"])
            about = (incident.id, incident.kind, incident.name, incident.at_ms, line, account)
            word = Involvement(*about, OUTGOING, int(call["peer"]), end_ms - DAY, end_ms)
            self.involvements.append((int(call["partition"]), word))

    # Ends

    def sweep(self, now_ms: int) -> None:
        for episode in [one for one in self.held.values() if one.incident.closes_ms <= now_ms]:
            incident = episode.incident
            self._lifecycle.close(incident, incident.closes_ms, "there has been no sign of it for 24 hours")
            if incident.closes_ms <= now_ms - 3 * DAY:
                self._drop(episode)

    def close(self, kinds: tuple[Kind, ...], name: str, at_ms: int, why: str) -> None:
        for episode in self.held.values():
            if episode.incident.kind in kinds and episode.incident.name == name:
                self._lifecycle.close(episode.incident, at_ms, why)

    def forget(self, key: int, at_ms: int, why: str) -> None:
        """An episode that is named after the line goes with it."""
        for episode in list(self.held.values()):
            incident = episode.incident
            if key in (episode.key, subscriber_key(incident.name)):
                self._lifecycle.close(incident, at_ms, why)
                self._drop(episode)
            elif key in episode.lines:
                episode.lines.remove(key)
                self.changed[incident.id] = episode

    def _drop(self, episode: Episode) -> None:
        del self.held[episode.incident.id]
        self.changed[episode.incident.id] = None

    def _emit(self, incident: Incident, alert: Alert) -> None:
        episode = self.changed[incident.id] = self.held[incident.id]
        self.alerts.append((episode.partition, alert))

    def _closing_fields(self, incident: Incident) -> Alert:
        totals = self.held[incident.id].totals
        fields: Alert = {"at_risk": round(max(incident.at_risk, totals.total.cost if totals else 0.0), 4)}
        fields |= {"cause": "trunk"} if incident.kind == "line" else {"lines": [], "line_count": 0}
        return fields | ({"numbers": []} if incident.kind == "range" else {})
