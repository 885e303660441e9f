"""What ranges, destinations and accounts have in common: evidence in the retail log, and incidents."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from dialwatch_core.attacks.attack import Hours
from dialwatch_core.calls import DAY, MINUTE
from dialwatch_core.incidents.incident import QUIET_MS, Incident
from dialwatch_core.jit import by_reference, inline, no_alloc
from dialwatch_core.ranges.counters import OF_ACCOUNT, OF_RANGE, PAST_DAYS, Counters, fill_past, subject_of
from dialwatch_core.ranges.sightings import packed
from dialwatch_core.windows.windows import subscriber_key

KEPT_MS = 14 * DAY  # for which sightings are, so that a verdict can name the lines that called a range
MOST_INCIDENTS = 20  # that one subject keeps
MOST_SPANS = 6  # that are tested for a sighting that comes late
MANY_CALLS = 1000  # a sign costs time for each of its calls, so one that has this many is seldom renewed
RENEWED_AFTER_MS = 5 * MINUTE
NOBODY = np.uint64(0)

# How a subject stands at some moment.
UNMARKED = 0
MARKED = 1
COVERED = 2  # by an incident or a `normal` verdict


@by_reference
class Rules(NamedTuple):
    """What the watch's kernel works under."""

    scale: float
    began_ms: int
    transit_ms: int
    least_at_stake: float
    ceilings: np.ndarray  # of each sighting's account: see `ceilings`
    marks: np.ndarray  # rows of a subject, and from when until when it is COVERED, in order
    look: np.ndarray  # for `routes` to say what it has seen


@no_alloc
def standing(marks: np.ndarray, subject: int, at_ms: int) -> int:
    low = 0
    high = len(marks)
    while low < high:
        middle = (low + high) >> 1
        if marks[middle, 0] < subject:
            low = middle + 1
        else:
            high = middle
    found = UNMARKED
    while low < len(marks) and marks[low, 0] == subject:
        found = max(found, COVERED if marks[low, 1] <= at_ms <= marks[low, 2] else MARKED)
        low += 1
    return found


@inline
def added_cost(call: np.void) -> float:
    return call["cost"] - call["cost_before"]


class Finding(NamedTuple):
    """A sign of fraud, and the sightings that show it."""

    cause: str
    at_ms: int  # the end of the last of them
    calls: np.ndarray
    usual: float = 0.0  # what the sign was measured against: the subject's past, or a ceiling
    observed: float = 0.0

    @property
    def at_risk(self) -> float:
        """The log may have dropped some of the calls, but the counters have their total."""
        return cost_of(self.calls) if self.cause == "parallel" else max(cost_of(self.calls), self.observed)


@dataclass(slots=True)
class Spell:
    """An incident, with what the watch notes of it. It is kept once closed, or a late sighting would open it again."""

    incident: Incident
    since_ms: int  # the end of the first call behind it
    first_ms: int  # its first sign
    hours: Hours = field(default_factory=dict)  # what it has cost
    key: int = 0  # of an account's worst line, as is the partition
    partition: int = 0
    # These are dropped when it closes.
    destinations: list[int] = field(default_factory=list)  # of an attack on an account, packed
    lines: dict[int, list[int]] = field(default_factory=dict)  # by key: the ranges that each has been told of

    @property
    def spent(self) -> float:
        return sum(self.hours.values())

    @property
    def span_ms(self) -> tuple[int, int]:
        """In which a sign belongs to it."""
        return self.first_ms - QUIET_MS, self.incident.alarmed_ms + QUIET_MS


@dataclass(slots=True)
class Uncounted:
    """What a subject brings along that is not in the counters yet."""

    sightings: bytes
    names: bytes
    days: dict[int, dict[int, float]]  # by the place in a cell's sums, and then by day
    attacked_days: list[int]
    first_calls: dict[str, int]  # of an account, by destination


@dataclass(slots=True)
class Subject:
    """It is held only while it is marked. Otherwise it is made for a look, and dropped."""

    KIND: ClassVar[int]

    name: str
    spells: list[Spell] = field(default_factory=list)
    normal_until_ms: int = 0  # an analyst has called it honest
    opened: int = 0  # incidents so far
    uncounted: Uncounted | None = None

    @property
    def id(self) -> int:
        if self.KIND == OF_ACCOUNT:
            return subject_of(self.KIND, np.uint64(subscriber_key(self.name)), 0)
        return subject_of(self.KIND, NOBODY, packed(self.name))

    @property
    def is_marked(self) -> bool:
        return bool(self.spells or self.normal_until_ms)

    def spell_at(self, at_ms: int) -> Spell | None:
        return next((spell for spell in reversed(self.spells) if spell.span_ms[0] <= at_ms <= spell.span_ms[1]), None)

    def remember(self, spell: Spell) -> None:
        self.opened += 1
        self.spells.append(spell)
        if len(self.spells) > MOST_INCIDENTS and (closed := [one for one in self.spells if not one.incident.is_open]):
            self.spells.remove(closed[0])

    def trim(self, now_ms: int) -> None:
        """Drop what no sign can need, once every partition has come to `now_ms`."""
        self.spells = [one for one in self.spells if one.incident.is_open or one.incident.alarmed_ms > now_ms - 7 * DAY]
        if self.normal_until_ms <= now_ms:
            self.normal_until_ms = 0


class Counted:
    """What the counters have of one subject."""

    def __init__(self, counters: Counters, subject: Subject, began_ms: int) -> None:
        self.counters = counters
        self.id = subject.id
        self.days = counters.book.narrow if subject.KIND == OF_RANGE else counters.book.days
        self.began_ms = began_ms
        self._chain = subject.KIND
        self._spells = subject.spells

    def serials(self, after_ms: int, until_ms: int) -> np.ndarray:
        """Of the whole days that hold that span, in order of end."""
        last_day = min(until_ms // DAY, after_ms // DAY + 4 * PAST_DAYS)
        return self.counters.serials(self.days, self.id, after_ms // DAY, last_day, self._chain, 1 << self._chain)

    def calls(self, after_ms: int, until_ms: int) -> np.ndarray:
        return between(self.counters.sightings(self.serials(after_ms, until_ms)), after_ms, until_ms)

    def calls_for_a_sign(self, at_ms: int, span_ms: int) -> np.ndarray:
        """Those within a span either way. There are none if they are many, and have just shown one."""
        calls = self.calls(at_ms - span_ms, at_ms + span_ms)
        incidents = (spell.incident for spell in self._spells)
        has_just_shown = any(one.is_open and abs(at_ms - one.alarmed_ms) < RENEWED_AFTER_MS for one in incidents)
        return calls[:0] if has_just_shown and len(calls) >= MANY_CALLS else calls

    def past(self, at_ms: int) -> np.ndarray:
        """The sums of the days that were watched, up to the day before yesterday: an attack may have begun since."""
        past, today = self.counters.book.past, at_ms // DAY
        return past[: fill_past(self.days, self.id, self.began_ms // DAY, today, today - 1, past)]


def between(calls: np.ndarray, after_ms: int, until_ms: int) -> np.ndarray:
    first, stop = calls["end_ms"].searchsorted([after_ms, until_ms], "right")
    return calls[first:stop]


def span_ends(calls: np.ndarray, end_ms: int, span_ms: int) -> list[int]:
    """The ends of the spans to test for a new call: its own, and those of later calls that came before it."""
    later = between(calls, end_ms, end_ms + span_ms - 1)["end_ms"].tolist()
    return [end_ms, *([*later[: MOST_SPANS - 2], later[-1]] if len(later) >= MOST_SPANS else later)]


def different(values: np.ndarray) -> int:
    return len(set(values.tolist()))


def cost_of(calls: np.ndarray) -> float:
    return float(calls["cost"].sum())


def spend_by_line(calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each line's first call and what it has spent: the highest first, and then the earliest."""
    _, firsts, places = np.unique(calls["key"], return_index=True, return_inverse=True)
    spend = np.bincount(places, calls["cost"], len(firsts))
    order = np.lexsort((firsts, -spend.round(6)))
    return calls.take(firsts[order]), spend[order]
