"""One partition's share of the ranges, destinations and accounts, and their incidents, which a `Lifecycle` runs.

A sign within a day of an incident's others belongs to that incident, whichever came first. The watch owns no retail
call. It tells each line's partition that the line is involved, and there the calls are claimed and summed.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from dialwatch_core.attacks.attack import Involvement
from dialwatch_core.calls import DAY, HOUR, NEVER_MS
from dialwatch_core.incidents.incident import CROSSING_AGAIN_MS, Alert, Crossing, Incident
from dialwatch_core.incidents.lifecycle import ALLOWED, ERASED, Lifecycle, is_much_worse
from dialwatch_core.incidents.meter import SERIOUS
from dialwatch_core.intruders.claims import BOTH_WAYS, HIGH_COST_ONLY, OUTGOING
from dialwatch_core.intruders.wholesale import PASSER_BY
from dialwatch_core.numbers.kinds import POWERS
from dialwatch_core.numbers.prefixes import destination_of, range_of
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges import alerts
from dialwatch_core.ranges.accounts import (
    ATTACKED,
    OVERSPENT,
    PARALLEL,
    Account,
    discount,
    has_wholesale,
    sign_on_account,
)
from dialwatch_core.ranges.ceilings import ProfiledCeilings
from dialwatch_core.ranges.counters import KINDS, OF_ACCOUNT, OF_ACCOUNT_THERE, PAST_DAYS, Counters, Page, subject_of
from dialwatch_core.ranges.counting import count_sightings
from dialwatch_core.ranges.destinations import Destination, sign_on_destination
from dialwatch_core.ranges.episodes import Episode, Episodes
from dialwatch_core.ranges.messages import IDLE, Message, Notice, partition_of
from dialwatch_core.ranges.ranges import SHORT_CALL_MS, Range, sign_on_range
from dialwatch_core.ranges.routes import FIRST_FLAG, LOOK, PACE_DAYS
from dialwatch_core.ranges.sightings import (
    ACCOUNT,
    DESTINATION,
    NEW,
    RANGE,
    ROUTE,
    TAKEN,
    Sightings,
    account_key,
    destinations_of,
    lengths_of,
    packed,
    ranges_of,
    spelled,
)
from dialwatch_core.ranges.subjects import KEPT_MS, Counted, Finding, Rules, Spell, Subject, cost_of, spend_by_line
from dialwatch_core.windows.store import LATE_BEYOND_MS
from dialwatch_core.windows.windows import subscriber_key

SUSPECT_DAYS_AFTER_A_SIGN = 7
VERDICT_MS = 30 * DAY  # how long a verdict on a range holds, either way
MOST_VERDICTS = 50  # on one range
MOST_BEHIND_MS = 30 * DAY  # a partition that is further behind the foremost is not waited for
LEAP_IS_DOUBTED_MS = 7 * DAY  # for which a partition that has leapt that far ahead of the others must go on there
MOST_LINES_TOLD = 20_000  # of one incident, so that its subject fits one message
MOST_RANGES_TOLD = 4
MOST_MARKED = 2000  # subjects of each kind
MOST_HOURS = 10_000  # of what an incident has cost, even if no clock moves to close it
SLIGHT = 0.1  # of the money behind a sign on an account. A destination with less is no part of the attack.
CEILINGS = ("hour", "day", "parallel")  # the signs on an account that say nothing of who called

_ON_A_RANGE = "range"  # the name of a verdict that is on the range itself

# What is stored of a watch, by kind of record.
RECORDS: dict[str, type] = {
    "range": Range,
    "destination": Destination,
    "account": Account,
    "episode": Episode,
    "page": Page,
}

S = TypeVar("S", bound=Subject)


@dataclass
class Clock:
    """How far in event time the call partitions have come."""

    began_ms: int = NEVER_MS  # the earliest that is known of
    watermarks: dict[int, int] = field(default_factory=dict)  # by partition
    idle: list[int] = field(default_factory=list)  # partitions that wait for calls, and so hold nobody back
    swept_ms: int = 0
    leaps: dict[int, int] = field(default_factory=dict)  # where each partition landed, whose leap is in doubt
    transits: dict[int, int] = field(default_factory=dict)  # since when each partition has been in transit, if it is
    policy: str = ""  # the checksum of the one under which accounts were last given a rest

    def doubts(self, source: int, watermark_ms: int) -> bool:
        """A partition with few lines may follow their wrong clock. So a far leap needs most partitions, or time."""
        if watermark_ms > max(self.watermarks.values(), default=watermark_ms) + MOST_BEHIND_MS:
            landed_ms = self.leaps.setdefault(source, watermark_ms)
            most_have_leapt = 2 * len(self.leaps) > len(self.watermarks | self.leaps)
            if not most_have_leapt and watermark_ms < landed_ms + LEAP_IS_DOUBTED_MS:
                return True
        self.leaps.pop(source, None)
        return False


def incidents_in(records: Mapping[str, Iterable[Any]]) -> list[Incident]:
    """Of a stored watch, by kind of record."""
    spells = [spell for kind in KINDS[:3] for subject in records[kind] for spell in subject.spells]
    return [one.incident for one in (*spells, *records["episode"])]


def _fit(subject: Subject, spell: Spell, calls: np.ndarray) -> np.ndarray:
    """Whether each call belongs to the incident, though it is no part of a sign."""
    cause = spell.incident.cause
    incoming = calls["incoming"]
    if isinstance(subject, Destination):
        is_ring = incoming & (lengths_of(calls) <= SHORT_CALL_MS)
        return (
            is_ring
            if cause == "wangiri"
            else ~incoming & calls["new_number"] & calls["new_destination"] & (cause == "destination")
        )
    if cause in CEILINGS:
        return np.ones(len(calls), bool)
    is_known = np.fromiter(map(spell.lines.__contains__, calls["key"].tolist()), bool, len(calls))
    if isinstance(subject, Range):
        fits = np.where(incoming, cause == "wangiri", calls["new_number"] | is_known)
        return fits | (~incoming & np.isin(calls["key"], calls["key"][fits]))
    is_there = np.isin(destinations_of(calls), spell.destinations)
    fits = is_there & (calls["new_destination"] | is_known)
    return fits | (is_there & np.isin(calls["key"], calls["key"][fits]))


def _begin_with(numbers: np.ndarray, prefix: str) -> np.ndarray:
    return numbers // POWERS[(POWERS.searchsorted(numbers, "right") - len(prefix)).clip(0)] == packed(prefix)


def _add_cost(spell: Spell, ends_ms: np.ndarray, costs: np.ndarray) -> None:
    hours, places = np.unique(ends_ms // HOUR * HOUR, return_inverse=True)
    for start_ms, cost in zip(hours.tolist(), np.bincount(places, costs).tolist(), strict=True):
        spell.hours[start_ms] = spell.hours.get(start_ms, 0.0) + cost
    while len(spell.hours) > MOST_HOURS:
        cost = spell.hours.pop(min(spell.hours))
        spell.hours[min(spell.hours)] += cost


class Watch:
    def __init__(self, tariff: Tariff, partition: int = 0, partitions: int = 1, timezone: str = "UTC") -> None:
        self.partition = partition
        self.partitions = partitions
        self.clock = Clock()
        self.retail = Counters("retail", log=KEPT_MS // DAY, days=PAST_DAYS, hours=4, narrow=PAST_DAYS)
        self.wholesale = Counters("wholesale", log=3, days=PAST_DAYS, hours=PACE_DAYS + 2, narrow=4)
        self.episodes = Episodes(tariff, timezone, self.wholesale)
        self.marked: dict[type, dict[str, Any]] = {Range: {}, Destination: {}, Account: {}}  # the last used last
        self._changed: dict[tuple[type, str], Subject | None] = {}
        self._marks = np.zeros((0, 3), np.int64)
        self._looks = np.zeros(4, LOOK)
        self.use(tariff, ProfiledCeilings())
        self.block_over = np.inf  # what an attack on an account may cost in a day

        # Its link drains these five.
        self.involvements: list[tuple[int, Involvement]] = []  # each with the partition of its line
        self.range_alerts: list[Alert] = []
        self.account_alerts: list[tuple[int, Alert]] = []  # each with the partition of its trunk or its worst line
        self.crossings: list[tuple[int, Crossing]] = []  # likewise
        self.suspects: dict[str, int] = {}  # the ranges whose suspicion has changed: until when, or 0

    def use(self, tariff: Tariff, ceilings: ProfiledCeilings, least_at_stake: float = 0.0) -> None:
        self.tariff = self.episodes.tariff = tariff
        self.ceilings = ceilings
        self._least_at_stake = float(least_at_stake)

    def take(self, message: Message) -> None:
        if message.sightings:
            self._count(Sightings.read(message.sightings, message.names))
        if message.notice:
            self._obey(message.notice)
        if message.watermark_ms is not None:
            self.clock.transits[message.source] = message.transit_ms
            self._move_clock(message.source, message.watermark_ms)
        for partition, alert in self.episodes.alerts:
            if "range" in alert:
                self.range_alerts.append(alert)
            else:
                self.account_alerts.append((partition, alert))
        self.involvements += self.episodes.involvements
        self.episodes.alerts.clear()
        self.episodes.involvements.clear()

    def knows(self, account: str) -> bool:
        """Whether it has counted a call of that account."""
        return any(counters.has_cells_of(subscriber_key(account)) for counters in (self.retail, self.wholesale))

    # What is stored

    @property
    def unsaved(self) -> int:
        return len(self._changed) + len(self.episodes.changed) + self.retail.unsaved + self.wholesale.unsaved

    @property
    def held(self) -> Counter[str]:
        """Counters, by the kind of their subject."""
        return Counter({kind: cells + self.wholesale.held[kind] for kind, cells in self.retail.held.items()})

    def changes(self) -> Iterator[tuple[str, str, object]]:
        """Since the last time: the kind of each record, its name, and its value or None."""
        yield from ((KINDS[kind.KIND], name, subject) for (kind, name), subject in self._changed.items())  # type: ignore[attr-defined]
        yield from (("episode", name, episode) for name, episode in self.episodes.changed.items())
        self.forget_changes()
        for counters in (self.retail, self.wholesale):
            yield from (("page", name, page) for name, page in counters.changed_pages())

    def forget_changes(self) -> None:
        self._changed.clear()
        self.episodes.changed.clear()

    def restore(self, clock: Clock, records: Mapping[str, Iterable[Any]]) -> None:
        """From the latest record of each name, by kind."""
        self.clock = clock
        pages = list(records["page"])
        self.retail.restore(pages)
        self.wholesale.restore(pages)
        self.episodes.restore(records["episode"])
        subjects = [subject for kind in KINDS[:3] for subject in records[kind]]
        uncounted = [subject for subject in subjects if subject.uncounted]
        for subject in uncounted:
            self._count_what_it_brings(subject)
        for subject in sorted(subjects, key=lambda one: max((s.incident.alarmed_ms for s in one.spells), default=0)):
            if subject.is_marked:
                self._put(subject)
        self._changed = {(type(one), one.name): one if one.is_marked else None for one in uncounted} | {
            name: None for name, subject in self._changed.items() if subject is None
        }

    def _count_what_it_brings(self, subject: Subject) -> None:
        """Its calls go into the log. Its counts then replace what those have added up to."""
        brought, subject.uncounted = subject.uncounted, None
        assert brought
        if brought.sightings:
            self._count(Sightings.read(brought.sightings, brought.names))
        ring = "narrow" if isinstance(subject, Range) else "days"
        whose = subscriber_key(subject.name) * isinstance(subject, Account)
        for place, counts in brought.days.items():
            for day, amount in counts.items():
                self.retail.new_cell(ring, subject.KIND, subject.id, day, day, whose)["sums"][place] = amount
        self.retail.mark_attacked(getattr(self.retail.book, ring), subject.id, brought.attacked_days)
        for destination, first_ms in brought.first_calls.items():
            there = subject_of(OF_ACCOUNT_THERE, np.uint64(whose), packed(destination))
            day = max(self.clock.swept_ms, first_ms) // DAY
            self.retail.new_cell("days", OF_ACCOUNT_THERE, there, 0, day, whose)["first_ms"] = first_ms

    # Subjects

    def _get(self, kind: type[S], name: str) -> S:
        """A new one is held only once it is `_put`."""
        return self.marked[kind].get(name) or kind(name)

    def _put(self, subject: Subject) -> None:
        """After any change to a subject. Past the most that are held, the one that was used longest ago goes."""
        held = self.marked[type(subject)]
        held.pop(subject.name, None)
        held[subject.name] = self._changed[type(subject), subject.name] = subject
        self._mark(
            subject,
            [spell.span_ms for spell in subject.spells]
            + [(0, subject.normal_until_ms - 1)] * bool(subject.normal_until_ms),
        )
        if len(held) > MOST_MARKED:
            oldest = next(iter(held.values()))
            self._give_up(oldest)
            self._drop(oldest)
            self.retail.evicted[KINDS[subject.KIND]] += 1

    def _drop(self, subject: Subject) -> None:
        del self.marked[type(subject)][subject.name]
        self._changed[type(subject), subject.name] = None
        self._mark(subject, [])

    def _mark(self, subject: Subject, spans_ms: list[tuple[int, int]]) -> None:
        """Tell the kernel when the subject's calls are to be followed."""
        marks, own = self._marks, subject.id
        first, stop = marks[:, 0].searchsorted(own), marks[:, 0].searchsorted(own, "right")
        rows = np.array([(own, *span) for span in spans_ms], np.int64).reshape(-1, 3)
        self._marks = np.concatenate([marks[:first], rows, marks[stop:]])

    def _evidence(self, subject: Subject) -> Counted:
        return Counted(self.retail, subject, self.clock.began_ms)

    # Sightings

    def _count(self, sightings: Sightings) -> None:
        rows, names = sightings
        clock = self.clock
        clock.began_ms = int(rows["end_ms"].min(initial=clock.began_ms, where=rows["told_as"] == NEW))
        transit_ms = min(filter(None, clock.transits.values()), default=0)
        transit_ms = transit_ms and max(transit_ms, clock.began_ms)
        is_retail = (rows["to"] & (RANGE | DESTINATION | ACCOUNT)) != 0
        for counters, count in ((self.retail, is_retail.sum()), (self.wholesale, (rows["to"] & ROUTE != 0).sum())):
            if count:
                counters.make_room(int(count), int(rows["name_size"].sum() + rows["account_size"].sum()))
        policy = self.ceilings.policy
        if clock.policy != (checksum := policy.checksum if policy else ""):
            clock.policy = checksum
            self.retail.wake(self.retail.book.days, OF_ACCOUNT)
        limits = self.ceilings.of_sightings(rows, names)
        first_wholesale = self.wholesale.next_serial
        done = 0
        while done < len(rows):
            first = self.retail.next_serial
            scale = float(self.tariff.prices.scale)
            rules = Rules(scale, clock.began_ms, transit_ms, self._least_at_stake, limits, self._marks, self._looks)
            done, bounds, marked = count_sightings(self.retail.book, self.wholesale.book, rules, rows, names, done)
            if marked or bounds % FIRST_FLAG:
                calls = self.retail.sightings(np.arange(first, self.retail.next_serial))
                is_looked_at = bounds % FIRST_FLAG > 0
                if marked:
                    self._follow_marked(calls[: len(calls) - is_looked_at])
                if is_looked_at:
                    self._look(calls[-1:], bounds)
            if bounds >= FIRST_FLAG:
                call = self.wholesale.sightings(np.array([self.wholesale.next_serial - 1]))[0]
                self.episodes.look(call, bounds, self._looks)
        self.episodes.take_new(first_wholesale)
        if len(taken := rows.compress((rows["told_as"] == TAKEN) & (rows["number"] > 0))):
            self.episodes.give_up(taken, [int(account_key(call, names)) for call in taken])

    def _subjects_of(self, flag: int, calls: np.ndarray) -> Iterator[tuple[Subject, np.ndarray]]:
        """Each with its calls, in the order of their first."""
        ids = {RANGE: ranges_of, DESTINATION: destinations_of, ACCOUNT: lambda calls: calls["customer"]}[flag](calls)
        for one in dict.fromkeys(ids.tolist()):
            its = calls.compress(ids == one)
            if flag == ACCOUNT:
                yield self._get(Account, self.retail.account_of(its[0])), its
            else:
                yield self._get(Range if flag == RANGE else Destination, spelled(one)), its

    def _follow_marked(self, calls: np.ndarray) -> None:
        for flag in (RANGE, DESTINATION, ACCOUNT):
            if len(some := calls.compress(calls["marked"] & flag != 0)):
                for subject, its in self._subjects_of(flag, some):
                    self._follow(subject, its)

    def _look(self, one: np.ndarray, bounds: int) -> None:
        """At one call that has passed bounds. If its range is dealt with, it is not held against its destination."""
        call = one[0]
        scale = self.tariff.prices.scale
        is_dealt_with = False
        for flag, its_bounds in (
            (RANGE, RANGE),
            (DESTINATION, DESTINATION),
            (ACCOUNT, ATTACKED | OVERSPENT | PARALLEL),
        ):
            if not (bounds & its_bounds or call["marked"] & flag) or (flag == DESTINATION and is_dealt_with):
                continue
            ((subject, _),) = self._subjects_of(flag, one)
            finding = None
            if bounds & its_bounds and subject.normal_until_ms <= call["end_ms"]:
                evidence = self._evidence(subject)
                if flag == ACCOUNT:
                    is_wholesale = has_wholesale(self.retail.book, evidence.id, int(call["end_ms"]) // DAY)
                    ceilings = self.ceilings.of(subject.name, is_wholesale)
                    finding = sign_on_account(evidence, call, bounds, ceilings, scale)
                else:
                    finding = (sign_on_range if flag == RANGE else sign_on_destination)(evidence, call, scale)
            self._follow(subject, one, finding)
            if finding and isinstance(subject, Range):
                is_dealt_with = True
                before_ms = subject.suspect_until_ms
                until_ms = (finding.at_ms // DAY + 1 + SUSPECT_DAYS_AFTER_A_SIGN) * DAY
                subject.signs_until_ms = max(subject.signs_until_ms, until_ms)
                self._note_suspicion(subject, before_ms)

    def _follow(self, subject: Subject, calls: np.ndarray, finding: Finding | None = None) -> None:
        """Add calls to the incidents that they fall under. A single call may come with a sign."""
        if not (subject.spells or finding):
            return
        calls = calls.compress(calls["end_ms"] >= subject.normal_until_ms)
        moments_ms = np.full(len(calls), finding.at_ms) if finding else calls["end_ms"]
        is_left = np.ones(len(calls), bool)
        for its in reversed(subject.spells):
            is_under = is_left & (moments_ms >= its.span_ms[0]) & (moments_ms <= its.span_ms[1])
            is_left &= ~is_under
            if len(some := calls.compress(is_under)):
                fits = _fit(subject, its, some)
                is_shown = finding is not None and some["name_at"][0] in finding.calls["name_at"]
                _add_cost(its, some["end_ms"], (some["cost"] - some["cost_before"]) * (fits | is_shown))
                self._involve(its, some.compress(fits))
        if finding:
            spell = subject.spell_at(finding.at_ms)
            if spell is None or self._is_much_worse(spell, finding):
                self._open(subject, finding, max(finding.at_ms, int(calls["known_ms"][0])), spell)
            else:
                spell.first_ms = min(spell.first_ms, finding.at_ms)
                spell.incident.alarmed_ms = max(spell.incident.alarmed_ms, finding.at_ms)
                self._note_sign(subject, spell, finding)
        if finding or not is_left.all():
            self._put(subject)
            if isinstance(subject, Account) and (self.block_over < np.inf or self.ceilings.policy):
                self._weigh_attack(subject, finding.at_ms if finding else int(moments_ms.max()), finding)

    def _weigh_attack(self, account: Account, at_ms: int, finding: Finding | None) -> None:
        """An incident that began at a ceiling has the account's own spend in it, so there only a sign tells."""
        spell = account.spell_at(at_ms)
        if spell is None or at_ms < spell.incident.crossed_ms + CROSSING_AGAIN_MS:
            return
        spent = finding.at_risk if finding and finding.cause == "attack" else 0.0
        if spell.incident.cause == "attack":
            spent = max(spent, sum(cost for hour_ms, cost in spell.hours.items() if hour_ms > at_ms - DAY))
        reason = self.ceilings.reason_to_block(account.name, self._evidence(account), at_ms, finding)
        if reason or spent >= self.block_over:
            self._note_crossing(account, spell, at_ms, spent or spell.incident.at_risk, reason)

    def _note_crossing(self, account: Account, spell: Spell, at_ms: int, spent: float, reason: str = "") -> None:
        """Only its own profile blocks an account with a trunk, since a block would take all who are behind that."""
        incident = spell.incident
        if not incident.is_open:
            return
        calls = self._evidence(account).calls(at_ms - DAY, at_ms + DAY)
        if len(calls) and (reason or not self.wholesale.has_cells_of(subscriber_key(account.name))):
            incident.crossed_ms = at_ms
            lines = alerts.lines_of(calls, self.retail)["lines"]
            crossing = Crossing(incident.subscriber, at_ms, incident.id, spent, account.name, lines, reason)
            self.crossings.append((spell.partition, crossing))

    def _is_much_worse(self, spell: Spell, finding: Finding) -> bool:
        """A young incident's growth shows in its case. One that has lasted must hide no attack, and no surge."""
        incident = spell.incident
        if not incident.is_open or finding.at_ms <= incident.at_ms + DAY:
            return False
        if finding.cause == "attack" and incident.cause != "attack":
            return True
        return is_much_worse(spell.hours, incident.at_risk, finding.at_ms, SERIOUS * self.tariff.prices.scale)

    # Incidents

    def _open(self, subject: Subject, finding: Finding, at_ms: int, follows: Spell | None = None) -> None:
        text = f"{type(subject).__name__}:{at_ms}:{subject.opened}:{subject.name}"
        name = hashlib.blake2b(text.encode(), digest_size=10).hexdigest()
        incident = Incident(name, "", "open", at_ms, channels=(), cause=finding.cause, kind="range", name=subject.name)
        incident.at_risk = finding.at_risk
        incident.alarmed_ms = finding.at_ms
        calls = finding.calls
        evidence = self._evidence(subject)
        spell = Spell(incident, int(calls["end_ms"].min()), finding.at_ms)
        _add_cost(spell, calls["end_ms"], calls["cost"])
        spell.hours[spell.since_ms // HOUR * HOUR] += finding.at_risk - spell.spent  # calls that the log has dropped
        subject.remember(spell)
        if isinstance(subject, Account):
            worst = spend_by_line(calls)[0][0]
            incident.kind = "account"
            incident.account = subject.name
            incident.subscriber = self.retail.line_of(worst)
            spell.key, spell.partition = int(worst["key"]), int(worst["partition"])
            fields = alerts.account_opened(subject, spell.key, finding, self.tariff, evidence)
        else:
            fields = alerts.range_opened(subject, finding, self.tariff, self.retail)
        self._note_sign(subject, spell, finding)
        around = evidence.calls(spell.since_ms - DAY, finding.at_ms + 2 * DAY)
        self._involve(spell, around.compress(_fit(subject, spell, around)))
        late_ms = at_ms - finding.at_ms if at_ms - finding.at_ms > LATE_BEYOND_MS else 0
        self._lifecycle_of(subject).open(incident, fields, late_ms, follows.incident if follows else None)

    def _note_sign(self, subject: Subject, spell: Spell, finding: Finding) -> None:
        """What an account does under a ceiling is no attack on it, and nor is what goes on for days."""
        if finding.cause in CEILINGS and spell.incident.cause not in CEILINGS:
            return
        calls = finding.calls
        if finding.cause == "attack":
            where = destinations_of(calls)
            places, which = np.unique(where, return_inverse=True)
            costly = places[np.bincount(which, calls["cost"]) >= SLIGHT * cost_of(calls)]
            spell.destinations = sorted({*spell.destinations, *costly.tolist()})
            calls = calls.compress(np.isin(where, spell.destinations))
        if finding.cause not in CEILINGS and finding.at_ms < spell.first_ms + 2 * DAY:
            evidence = self._evidence(subject)
            self.retail.mark_attacked(evidence.days, evidence.id, set((finding.calls["end_ms"] // DAY).tolist()))
        self._involve(spell, calls, is_attack=finding.cause == "attack")

    def _involve(self, spell: Spell, calls: np.ndarray, is_attack: bool = False) -> None:
        """Each line is told once of each range. Past the most that are remembered, lines are told again.

        Passers-by are not told. Each would get an attack, and one case would take in all else on their trunk.
        """
        incident = spell.incident
        calls = calls.compress(calls["sort"] != PASSER_BY)
        if not incident.is_open or not len(calls):
            return
        scope = BOTH_WAYS if incident.cause == "wangiri" else OUTGOING
        if incident.cause in CEILINGS and not is_attack:
            scope = HIGH_COST_ONLY
        pairs = list(zip(calls["key"].tolist(), (ranges_of(calls) * (scope != HIGH_COST_ONLY)).tolist(), strict=True))
        firsts = dict(zip(reversed(pairs), range(len(pairs) - 1, -1, -1), strict=True))
        for place in sorted(firsts.values()):
            key, told = pairs[place]
            if told in spell.lines.get(key, ()):
                continue
            if len(spell.lines) < MOST_LINES_TOLD and len(ranges := spell.lines.setdefault(key, [])) < MOST_RANGES_TOLD:
                ranges.append(told)
            call = calls[place]
            end_ms = int(call["end_ms"])
            since_ms = min(end_ms, spell.since_ms) if scope == HIGH_COST_ONLY else end_ms - DAY
            line, account = self.retail.line_of(call), self.retail.account_of(call)
            about = (incident.id, incident.kind, incident.name, incident.at_ms, line, account)
            word = Involvement(*about, scope, int(call["peer"]), since_ms, end_ms)
            self.involvements.append((int(call["partition"]), word))

    def _close(self, subject: Subject, spell: Spell, at_ms: int, why: str) -> None:
        self._lifecycle_of(subject).close(spell.incident, at_ms, why)

    def _lifecycle_of(self, subject: Subject) -> Lifecycle:
        def spell_of(incident: Incident) -> Spell:
            return next(spell for spell in subject.spells if spell.incident is incident)

        def emit(incident: Incident, alert: Alert) -> None:
            spell = spell_of(incident)
            if incident.kind == "account":
                self.account_alerts.append((spell.partition, alert))
            else:
                self.range_alerts.append(alert)
            if not incident.is_open:
                spell.lines = {}

        return Lifecycle(emit, lambda incident: alerts.closed(subject, spell_of(incident), self._evidence(subject)))

    def _give_up(self, subject: Subject) -> None:
        for spell in subject.spells:
            self._close(subject, spell, self.clock.swept_ms, "there are too many newer incidents to follow")
        if isinstance(subject, Range) and subject.suspect_until_ms:
            self.suspects[subject.name] = 0

    def _note_suspicion(self, numbers: Range, before_ms: int) -> None:
        if numbers.suspect_until_ms != before_ms:
            self.suspects[numbers.name] = numbers.suspect_until_ms

    # What people say

    def _obey(self, notice: Notice) -> None:
        if notice.kind == "fraud":
            for name in sorted({range_of(number) for number in notice.numbers if self._holds(number)}):
                self._condemn(self._get(Range, name), f"{notice.key}/{notice.at_ms}", notice)
        elif notice.kind == "normal":
            self._withdraw(f"{notice.key}/{notice.at_ms}/", notice, "the verdict behind it was corrected")
        elif notice.kind == "range_fraud" and self._holds(notice.name):
            numbers = self._get(Range, notice.name)
            numbers.normal_until_ms = 0
            self._condemn(numbers, _ON_A_RANGE, notice)
        elif notice.kind == "range_normal":
            self._clear(notice)
        elif notice.kind == "range_withdrawn" and self._holds(notice.name):
            self._take_back(notice)
        elif notice.kind == "allow":
            self._allow(notice)
        elif notice.kind == "forget":
            self._forget(notice)
        elif notice.kind == "trunk":
            self.wholesale.erase(notice.key)

    def _holds(self, prefix: str) -> bool:
        return partition_of(destination_of(prefix), self.partitions) == self.partition

    def _condemn(self, numbers: Range, verdict: str, notice: Notice) -> None:
        """Make a range suspect, and name the other lines that called it, unless it was judged normal."""
        now_ms = notice.known_ms
        if numbers.normal_until_ms > now_ms or verdict in numbers.verdicts.keys() - {_ON_A_RANGE}:
            return
        before_ms = numbers.suspect_until_ms
        numbers.verdicts[verdict] = now_ms + VERDICT_MS
        if len(numbers.verdicts) > MOST_VERDICTS:
            del numbers.verdicts[next(iter(numbers.verdicts))]
        self._note_suspicion(numbers, before_ms)

        related = self._ranges_meeting(numbers.name) if verdict == _ON_A_RANGE else [numbers]
        calls = np.concatenate([self._to_be_named(other, verdict, now_ms) for other in related or [numbers]])
        calls = calls.compress((calls["key"] != np.uint64(notice.key)) & _begin_with(calls["number"], numbers.name))
        already_named = any(
            spell.incident.is_open or (verdict != _ON_A_RANGE and spell.incident.cause != "verdict")
            for spell in numbers.spells
        )
        is_a_stray = len(np.unique(calls["key"])) == 1 and calls["cost"].sum() < self._least_at_stake
        if len(calls) and not already_named and (verdict == _ON_A_RANGE or not is_a_stray):
            calls = calls.take(np.argsort(calls["end_ms"], kind="stable"))
            at_ms = max(now_ms, int(calls["end_ms"][-1]))
            self._open(numbers, Finding("verdict", at_ms, calls), at_ms)
        self._put(numbers)

    def _to_be_named(self, numbers: Range, verdict: str, now_ms: int) -> np.ndarray:
        """A line that calls a country anyway may come upon any range there, and one in an earlier ring is known."""
        evidence = self._evidence(numbers)
        calls = evidence.calls(now_ms - KEPT_MS, now_ms + MOST_BEHIND_MS)
        days = calls["end_ms"] // DAY
        cells = {day: self.retail.cell(evidence.days, evidence.id, day) for day in set(days.tolist())}
        attacked = [day for day, daily in cells.items() if daily is not None and daily["is_attacked"]]
        is_news = calls["new_destination"] & ~np.isin(days, attacked)
        return calls.compress(~calls["incoming"] & (is_news | (verdict == _ON_A_RANGE)))

    def _withdraw(self, start: str, notice: Notice, why: str) -> None:
        """Take back the verdicts whose names, with a slash added, begin so: on the notice's range, or else on any."""
        for numbers in [other for other in self.marked[Range].values() if notice.name in ("", other.name)]:
            kept = {name: until_ms for name, until_ms in numbers.verdicts.items() if not f"{name}/".startswith(start)}
            if len(kept) == len(numbers.verdicts):
                continue
            before_ms = numbers.suspect_until_ms
            numbers.verdicts = kept
            self._note_suspicion(numbers, before_ms)
            for spell in [one for one in numbers.spells if one.incident.cause == "verdict" and not kept]:
                self._close(numbers, spell, notice.known_ms, why)
                numbers.spells.remove(spell)  # so that it does not hide a later sign
            self._put(numbers)

    def _clear(self, notice: Notice) -> None:
        """To call a whole destination honest says nothing of the ranges in it, where a fraud may hide in a crowd."""
        if not self._holds(notice.name):
            return
        self.episodes.close(("range",), notice.name, notice.known_ms, "it was judged normal")
        for subject in self._cleared_by(notice.name):
            evidence = self._evidence(subject)
            calls = evidence.calls(notice.known_ms, notice.known_ms + MOST_BEHIND_MS)
            last_ms = int(calls["end_ms"].max(initial=notice.known_ms))
            subject.normal_until_ms = last_ms + VERDICT_MS
            days = range(notice.known_ms // DAY - PAST_DAYS, last_ms // DAY + 1)
            self.retail.mark_attacked(evidence.days, evidence.id, days, False)
            for spell in subject.spells:
                self._close(subject, spell, notice.known_ms, "it was judged normal")
            if isinstance(subject, Range):
                before_ms = subject.suspect_until_ms
                subject.verdicts = {}
                subject.signs_until_ms = 0
                self._note_suspicion(subject, before_ms)
            self._put(subject)

    def _take_back(self, notice: Notice) -> None:
        """Undo a verdict on a range. What a `normal` one closed stays closed, until the next sign."""
        self._withdraw(f"{_ON_A_RANGE}/", notice, "the verdict behind it was withdrawn")
        for subject in self._cleared_by(notice.name):
            if subject.normal_until_ms:
                subject.normal_until_ms = 0
                self._put(subject)

    def _cleared_by(self, prefix: str) -> list[Range | Destination]:
        if prefix == destination_of(prefix):
            return [self._get(Destination, prefix), *filter(None, [self.marked[Range].get(prefix)])]
        return [*self._ranges_meeting(prefix)] or [Range(prefix)]

    def _ranges_meeting(self, prefix: str) -> list[Range]:
        numbers = self.retail.logged("number")[self.retail.logged("to") & RANGE != 0]
        numbers = np.unique(numbers[_begin_with(numbers, prefix[:5])])
        names = {*map(range_of, map(spelled, numbers.tolist())), *self.marked[Range]}
        return [self._get(Range, name) for name in sorted(names) if name.startswith(prefix) or prefix.startswith(name)]

    def _allow(self, notice: Notice) -> None:
        self.episodes.close(("line", "account"), notice.name, notice.known_ms, ALLOWED)
        for account in list(self.marked[Account].values()):
            named = [one for one in account.spells if notice.name in (account.name, one.incident.subscriber)]
            for spell in [one for one in named if one.incident.is_open]:
                self._close(account, spell, notice.known_ms, ALLOWED)
                account.spells.remove(spell)  # the account's other lines are still watched
                discount(self._evidence(account), account.name, notice.name, spell.incident.alarmed_ms)
                self._put(account)

    def _forget(self, notice: Notice) -> None:
        self.retail.erase(notice.key)
        self.wholesale.erase(notice.key)
        self.episodes.forget(notice.key, notice.known_ms, ERASED)
        for subject in self._all_marked():
            own = [spell for spell in subject.spells if spell.key == notice.key]
            told = [spell.lines.pop(notice.key) for spell in subject.spells if notice.key in spell.lines]
            for spell in own:
                self._close(subject, spell, notice.known_ms, ERASED)
                subject.spells.remove(spell)
            if isinstance(subject, Account) and not subject.spells:
                self._drop(subject)  # it may be the subscriber's alone, and even bear its name
            elif own or told:
                self._put(subject)
        self._withdraw(f"{notice.key}/", notice, "the subscriber whose verdict opened it was erased")

    def _all_marked(self) -> list[Subject]:
        return [held[name] for held in self.marked.values() for name in sorted(held)]

    # Time

    def _move_clock(self, source: int, watermark_ms: int) -> None:
        clock = self.clock
        clock.idle = [partition for partition in clock.idle if partition != source]
        if watermark_ms == IDLE or clock.doubts(source, watermark_ms):
            clock.idle.append(source)
        else:
            clock.watermarks[source] = watermark_ms
            clock.began_ms = min(clock.began_ms, watermark_ms)
        foremost_ms = max(clock.watermarks.values(), default=0)
        busy = (clock.watermarks.get(p, 0) for p in range(self.partitions) if p not in clock.idle)
        now_ms = max(min(busy, default=foremost_ms), foremost_ms - MOST_BEHIND_MS)
        if foremost_ms < clock.swept_ms - DAY:  # the partition that led has gone back
            clock.swept_ms = now_ms
        if now_ms // HOUR > clock.swept_ms // HOUR:
            self._sweep(now_ms)

    def _sweep(self, now_ms: int) -> None:
        """Every partition has come to `now_ms`: close the quiet incidents and, once a day, drop what is too old."""
        new_day = now_ms // DAY > self.clock.swept_ms // DAY
        self.clock.swept_ms = now_ms
        self.episodes.sweep(now_ms)
        for subject in self._all_marked():
            quiet = [one for one in subject.spells if one.incident.is_open and one.incident.closes_ms <= now_ms]
            for spell in quiet:
                self._close(subject, spell, spell.incident.closes_ms, "there has been no sign of it for 24 hours")
            spells = len(subject.spells)
            before_ms = subject.suspect_until_ms if isinstance(subject, Range) else 0
            if new_day:
                subject.trim(now_ms)
            if isinstance(subject, Range):
                self._note_suspicion(subject, before_ms)
            if new_day and not subject.is_marked:
                self._drop(subject)
            elif len(subject.spells) < spells:
                self._put(subject)
            elif quiet or new_day:
                self._changed[type(subject), subject.name] = subject
        if new_day:
            self.retail.expire(now_ms)
            self.wholesale.expire(now_ms)
