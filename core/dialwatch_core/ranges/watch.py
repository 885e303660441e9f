"""One partition's share of the ranges, destinations and accounts, and their incidents, which a `Lifecycle` runs.

A sign within a day of an incident's others belongs to that incident, whichever came first. The watch owns no call. It
tells each line's partition that the line is involved, and there the calls are claimed and summed.
"""

from __future__ import annotations

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dialwatch_core.attacks.attack import Involvement
from dialwatch_core.calls import DAY, HOUR, NEVER_MS
from dialwatch_core.incidents.incident import Alert, Incident
from dialwatch_core.incidents.lifecycle import ALLOWED, ERASED, Lifecycle, is_much_worse
from dialwatch_core.incidents.meter import SERIOUS
from dialwatch_core.intruders.claims import BOTH_WAYS, DEAR_ONLY, OUTGOING
from dialwatch_core.intruders.dear_calls import CHEAP
from dialwatch_core.numbers.prefixes import destination_of, range_of
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.ranges import alerts
from dialwatch_core.ranges.accounts import Account, AccountCeilings
from dialwatch_core.ranges.destinations import Destination
from dialwatch_core.ranges.memory import Memory
from dialwatch_core.ranges.messages import IDLE, Message, Notice, partition_of
from dialwatch_core.ranges.ranges import SHORT_CALL_MS, Range
from dialwatch_core.ranges.sightings import Sighting
from dialwatch_core.ranges.subjects import Finding, Spell, Subject, add_to, cost_of, spend_by_line
from dialwatch_core.windows.store import LATE_BEYOND_MS

SUSPECT_DAYS_AFTER_A_SIGN = 7
VERDICT_MS = 30 * DAY  # how long a verdict on a range holds, either way
MOST_VERDICTS = 50  # on one range
MOST_BEHIND_MS = 30 * DAY  # a partition that is further behind the foremost is not waited for
LEAP_IS_DOUBTED_MS = 7 * DAY  # for which a partition that has leapt that far ahead of the others must go on there
MOST_LINES_TOLD = 20_000  # of one incident, so that its subject fits one message
MOST_RANGES_TOLD = 4
SLIGHT = 0.1  # of the money behind a sign on an account. A destination with less is no part of the attack.
CEILINGS = ("hour", "day", "parallel")  # the signs on an account that say nothing of who called

_ON_A_RANGE = "range"  # the name of a verdict that is on the range itself


@dataclass
class Clock:
    """How far in event time the call partitions have come."""

    began_ms: int = NEVER_MS  # the earliest that is known of
    watermarks: dict[int, int] = field(default_factory=dict)  # by partition
    idle: list[int] = field(default_factory=list)  # partitions that wait for calls, and so hold nobody back
    swept_ms: int = 0
    leaps: dict[int, int] = field(default_factory=dict)  # where each partition landed, whose leap is in doubt

    def doubts(self, source: int, watermark_ms: int) -> bool:
        """A partition with few lines may follow their wrong clock. So a far leap needs most partitions, or time."""
        if watermark_ms > max(self.watermarks.values(), default=watermark_ms) + MOST_BEHIND_MS:
            landed_ms = self.leaps.setdefault(source, watermark_ms)
            most_have_leapt = 2 * len(self.leaps) > len(self.watermarks | self.leaps)
            if not most_have_leapt and watermark_ms < landed_ms + LEAP_IS_DOUBTED_MS:
                return True
        self.leaps.pop(source, None)
        return False


def _fits(subject: Subject, spell: Spell, call: Sighting) -> bool:
    """Whether a call that is no part of a sign belongs to the incident all the same."""
    cause = spell.incident.cause
    if isinstance(subject, Account):
        is_like = call.new_destination or call.key in spell.lines
        return cause in CEILINGS or (is_like and destination_of(call.number) in spell.destinations)
    if call.incoming:
        return cause == "wangiri" and (isinstance(subject, Range) or call.duration_ms <= SHORT_CALL_MS)
    if isinstance(subject, Range):
        return call.new_number or call.key in spell.lines
    return cause == "destination" and call.new_number and call.new_destination


def _is_to_be_named(numbers: Range, call: Sighting, verdict: str) -> bool:
    """A line that calls a country anyway may come upon any range there, and one in an earlier ring has been named."""
    is_news = call.new_destination and call.end_ms // DAY not in numbers.attacked_days
    return not call.incoming and (is_news or verdict == _ON_A_RANGE)


class Watch:
    def __init__(self, tariff: Tariff, ceilings: AccountCeilings, partition: int = 0, partitions: int = 1) -> None:
        self.tariff = tariff
        self.ceilings = ceilings
        self.partition = partition
        self.partitions = partitions
        self.clock = Clock()
        self.ranges = Memory(Range, self._give_up)
        self.destinations = Memory(Destination, self._give_up)
        self.accounts = Memory(Account, self._give_up)

        # Its link drains these four.
        self.involvements: list[tuple[int, Involvement]] = []  # each with the partition of its line
        self.range_alerts: list[Alert] = []
        self.account_alerts: list[tuple[int, Alert]] = []  # each with the partition of its worst line
        self.suspects: dict[str, int] = {}  # the ranges whose suspicion has changed: until when, or 0

    @property
    def memories(self) -> dict[str, Memory[Any]]:
        return {"range": self.ranges, "destination": self.destinations, "account": self.accounts}

    def take(self, message: Message) -> None:
        for call in message.of_ranges:
            self._see_range(call)
        for call in message.of_accounts:
            self._see_account(call)
        if message.notice:
            self._obey(message.notice)
        if message.watermark_ms is not None:
            self._move_clock(message.source, message.watermark_ms)

    # Sightings

    def _see_range(self, call: Sighting) -> None:
        """Calls to a range that has been dealt with are not held against its destination as well."""
        began_ms = self.clock.began_ms = min(self.clock.began_ms, call.end_ms)
        scale = self.tariff.prices.scale
        numbers = self.ranges.get_or_new(range_of(call.number))
        destination = self.destinations.get_or_new(destination_of(call.number))
        if call.incoming:
            finding = numbers.add_incoming(call, began_ms)
        else:
            finding = numbers.add_call(call, destination.crowding, began_ms, scale)
        dealt_with = self._follow(numbers, call, finding)
        if finding and numbers.normal_until_ms <= call.end_ms:
            before_ms = numbers.suspect_until_ms
            until_ms = (finding.at_ms // DAY + 1 + SUSPECT_DAYS_AFTER_A_SIGN) * DAY
            numbers.signs_until_ms = max(numbers.signs_until_ms, until_ms)
            self._note_suspicion(numbers, before_ms)
        if numbers.calls:
            self.ranges.put(numbers)

        finding = None
        if call.rate >= CHEAP and (call.new_number or call.new_destination):
            destination.add_to_past(call)
            if call.incoming and not dealt_with:
                finding = destination.add_incoming(call, began_ms)
            elif not dealt_with:
                finding = destination.add_call(call, began_ms, scale)
        if finding or not dealt_with:
            self._follow(destination, call, finding)
        self.destinations.put(destination)

    def _see_account(self, call: Sighting) -> None:
        began_ms = self.clock.began_ms = min(self.clock.began_ms, call.end_ms)
        account = self.accounts.get_or_new(call.account)
        self._follow(account, call, account.add_call(call, self.ceilings, began_ms, self.tariff.prices.scale))
        self.accounts.put(account)

    def _follow(self, subject: Subject, call: Sighting, finding: Finding | None) -> bool:
        """Open or prolong an incident. Returns whether the call falls under an incident or a `normal` verdict."""
        if call.end_ms > subject.last_ms:
            if subject.last_ms and call.end_ms // DAY > subject.last_ms // DAY and not subject.is_marked:
                subject.trim(self.clock.swept_ms)  # sweeps see to the marked ones
            subject.last_ms = call.end_ms
        if subject.normal_until_ms > call.end_ms:
            return True
        spell = subject.spell_at(finding.at_ms if finding else call.end_ms) if subject.spells else None
        if spell and ((fits := _fits(subject, spell, call)) or (finding and call in finding.calls)):
            add_to(spell.hours, call.end_ms // HOUR * HOUR, call.added_cost)
            self._involve(subject, spell, [call] * fits)
        if finding is None:
            return spell is not None
        if spell is None or self._is_much_worse(spell, finding):
            self._open(subject, finding, max(finding.at_ms, call.known_ms), spell)
        else:
            spell.first_ms = min(spell.first_ms, finding.at_ms)
            spell.incident.alarmed_ms = max(spell.incident.alarmed_ms, finding.at_ms)
            self._note_sign(subject, spell, finding)
        return True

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
        spell = Spell(incident, min(call.end_ms for call in finding.calls), finding.at_ms)
        for call in finding.calls:
            add_to(spell.hours, call.end_ms // HOUR * HOUR, call.cost)
        add_to(spell.hours, spell.since_ms // HOUR * HOUR, finding.at_risk - spell.spent)  # calls that were not kept
        subject.remember(spell)
        if isinstance(subject, Account):
            incident.kind = "account"
            incident.account = subject.name
            incident.subscriber = next(iter(spend_by_line(finding.calls)))
            spell.key, spell.partition = next(
                (c.key, c.partition) for c in finding.calls if c.line == incident.subscriber
            )
            fields = alerts.account_opened(subject, incident.subscriber, finding, self.tariff)
        else:
            fields = alerts.range_opened(subject, finding, self.tariff)
        self._note_sign(subject, spell, finding)
        self._involve(
            subject,
            spell,
            [call for call in subject.calls_between(spell.since_ms - DAY, NEVER_MS) if _fits(subject, spell, call)],
        )
        late_ms = at_ms - finding.at_ms if at_ms - finding.at_ms > LATE_BEYOND_MS else 0
        self._lifecycle_of(subject).open(incident, fields, late_ms, follows.incident if follows else None)

    def _note_sign(self, subject: Subject, spell: Spell, finding: Finding) -> None:
        """What an account does under a ceiling is no attack on it, and nor is what goes on for days."""
        if finding.cause in CEILINGS and spell.incident.cause not in CEILINGS:
            return
        calls = finding.calls
        if finding.cause == "attack":
            spend: defaultdict[str, float] = defaultdict(float)
            for call in calls:
                spend[destination_of(call.number)] += call.cost
            costly = [name for name, cost in spend.items() if cost >= SLIGHT * cost_of(calls)]
            spell.destinations = sorted({*spell.destinations, *costly})
            calls = [call for call in calls if destination_of(call.number) in spell.destinations]
        if finding.cause not in CEILINGS and finding.at_ms < spell.first_ms + 2 * DAY:
            subject.attacked_days = sorted({*subject.attacked_days, *(call.end_ms // DAY for call in finding.calls)})
        self._involve(subject, spell, calls, is_attack=finding.cause == "attack")

    def _involve(self, subject: Subject, spell: Spell, calls: list[Sighting], is_attack: bool = False) -> None:
        """Each line is told once of each range. Past the most that are remembered, lines are told at every call."""
        incident = spell.incident
        scope = BOTH_WAYS if incident.cause == "wangiri" else OUTGOING
        if incident.cause in CEILINGS and not is_attack:
            scope = DEAR_ONLY
        for call in calls:
            peer = call.peer or int("2" + call.number[1:])
            told = 0 if scope == DEAR_ONLY else zlib.crc32(range_of(call.number).encode())
            if told in spell.lines.get(call.key, ()) or not incident.is_open:
                continue
            if (
                len(spell.lines) < MOST_LINES_TOLD
                and len(ranges := spell.lines.setdefault(call.key, [])) < MOST_RANGES_TOLD
            ):
                ranges.append(told)
            since_ms = min(call.end_ms, spell.since_ms) if scope == DEAR_ONLY else call.end_ms - DAY
            word = Involvement(
                incident.id,
                incident.kind,
                incident.name,
                incident.at_ms,
                call.line,
                call.account,
                scope,
                peer,
                since_ms,
                call.end_ms,
            )
            self.involvements.append((call.partition, word))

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

        return Lifecycle(emit, lambda incident: alerts.closed(subject, spell_of(incident)))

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
                self._condemn(self.ranges.get_or_new(name), f"{notice.key}/{notice.at_ms}", notice)
        elif notice.kind == "normal":
            self._withdraw(f"{notice.key}/{notice.at_ms}/", notice, "the verdict behind it was corrected")
        elif notice.kind == "range_fraud" and self._holds(notice.name):
            numbers = self.ranges.get_or_new(notice.name)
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
        calls = [
            call
            for other in related
            for call in other.calls_between(now_ms - Range.KEPT_MS, NEVER_MS)
            if _is_to_be_named(other, call, verdict) and call.key != notice.key and call.number.startswith(numbers.name)
        ]
        already_named = any(
            spell.incident.is_open or (verdict != _ON_A_RANGE and spell.incident.cause != "verdict")
            for spell in numbers.spells
        )
        if calls and not already_named:
            calls.sort()
            at_ms = max(now_ms, calls[-1].end_ms)
            self._open(numbers, Finding("verdict", at_ms, calls), at_ms)
        numbers.last_ms = max(numbers.last_ms, now_ms)
        self.ranges.put(numbers)

    def _withdraw(self, start: str, notice: Notice, why: str) -> None:
        """Take back the verdicts whose names, with a slash added, begin so: on the notice's range, or else on any."""
        for numbers in [other for other in self.ranges.marked.values() if notice.name in ("", other.name)]:
            kept = {name: until_ms for name, until_ms in numbers.verdicts.items() if not f"{name}/".startswith(start)}
            if len(kept) == len(numbers.verdicts):
                continue
            before_ms = numbers.suspect_until_ms
            numbers.verdicts = kept
            self._note_suspicion(numbers, before_ms)
            for spell in [one for one in numbers.spells if one.incident.cause == "verdict" and not kept]:
                self._close(numbers, spell, notice.known_ms, why)
                numbers.spells.remove(spell)  # so that it does not hide a later sign
            self.ranges.put(numbers)

    def _clear(self, notice: Notice) -> None:
        """To call a whole destination honest says nothing of the ranges in it, where a fraud may hide in a crowd."""
        if not self._holds(notice.name):
            return
        for subject in self._cleared_by(notice.name):
            subject.normal_until_ms = max(notice.known_ms, subject.last_ms) + VERDICT_MS
            subject.last_ms = max(subject.last_ms, notice.known_ms)
            subject.attacked_days = []
            for spell in subject.spells:
                self._close(subject, spell, notice.known_ms, "it was judged normal")
            if isinstance(subject, Range):
                before_ms = subject.suspect_until_ms
                subject.verdicts = {}
                subject.signs_until_ms = 0
                self._note_suspicion(subject, before_ms)
                self.ranges.put(subject)
            else:
                self.destinations.put(subject)

    def _take_back(self, notice: Notice) -> None:
        """Undo a verdict on a range. What a `normal` one closed stays closed, until the next sign."""
        self._withdraw(f"{_ON_A_RANGE}/", notice, "the verdict behind it was withdrawn")
        for subject in self._cleared_by(notice.name):
            if subject.normal_until_ms:
                subject.normal_until_ms = 0
                self.memories["range" if isinstance(subject, Range) else "destination"].put(subject)

    def _cleared_by(self, prefix: str) -> list[Range | Destination]:
        if prefix == destination_of(prefix):
            return [self.destinations.get_or_new(prefix), *filter(None, [self.ranges.get(prefix)])]
        return [*self._ranges_meeting(prefix)] or [Range(prefix)]

    def _ranges_meeting(self, prefix: str) -> list[Range]:
        found = [other for other in self.ranges if other.name.startswith(prefix) or prefix.startswith(other.name)]
        return sorted(found, key=lambda other: other.name)

    def _allow(self, notice: Notice) -> None:
        for account in list(self.accounts.marked.values()):
            named = [one for one in account.spells if notice.name in (account.name, one.incident.subscriber)]
            for spell in [one for one in named if one.incident.is_open]:
                self._close(account, spell, notice.known_ms, ALLOWED)
                account.spells.remove(spell)  # the account's other lines are still watched
                account.discount(notice.name)
                self.accounts.put(account)

    def _forget(self, notice: Notice) -> None:
        for memory, subject in self._all_subjects():
            calls = [call for call in subject.calls if call.key != notice.key]
            own = [spell for spell in subject.spells if spell.key == notice.key]
            told = [spell.lines.pop(notice.key) for spell in subject.spells if notice.key in spell.lines]
            if len(calls) < len(subject.calls) or own or told:
                subject.calls = calls
                for spell in own:
                    self._close(subject, spell, notice.known_ms, ERASED)
                    subject.spells.remove(spell)
                if isinstance(subject, Account) and not calls and not subject.spells:
                    memory.drop(subject)  # it may be the subscriber's alone, and even bear its name
                else:
                    memory.put(subject)
        self._withdraw(f"{notice.key}/", notice, "the subscriber whose verdict opened it was erased")

    def _all_subjects(self) -> Iterator[tuple[Memory[Any], Subject]]:
        return ((memory, subject) for memory in self.memories.values() for subject in memory)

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
        for memory in self.memories.values():
            for name in sorted(memory.marked):
                subject = memory.marked[name]
                quiet = [one for one in subject.spells if one.incident.is_open and one.incident.closes_ms <= now_ms]
                for spell in quiet:
                    self._close(subject, spell, spell.incident.closes_ms, "there has been no sign of it for 24 hours")
                if new_day and isinstance(subject, Range):
                    before_ms = subject.suspect_until_ms
                    subject.trim(now_ms)
                    self._note_suspicion(subject, before_ms)
                elif new_day:
                    subject.trim(now_ms)
                if quiet or new_day:
                    memory.update(subject)
            if new_day:
                memory.expire(now_ms)
