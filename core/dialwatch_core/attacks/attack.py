"""What is stored of one line's part in an attack."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dialwatch_core.attacks.totals import Kind, Totals
from dialwatch_core.calls import DAY, HOUR, NEVER_MS
from dialwatch_core.intruders.claims import BOTH_WAYS, HIGH_COST_ONLY, LINGERS_MS
from dialwatch_core.numbers.prefixes import packed_destination

LIKELY = 0.5  # from this chance of fraud on, an attack's calls are no habit
LONG_WEEKEND_MS = 68 * HOUR
MORE_THAN_TESTS = 5.0  # in relative units

Hours = dict[int, float]  # cost, by the start of the hour


class Claim(NamedTuple):
    """See `intruders.claims`. Only a claim on numbers that the owner calls too has a last moment of its own."""

    prefix: int
    scope: int
    first_ms: int
    last_ms: int = NEVER_MS
    longest_ms: int = NEVER_MS
    caller: int = 0
    shortest_ms: int = 0


@dataclass(slots=True)
class Attack:
    totals: Totals
    rank: int  # among its line's attacks. A later one's claims come first.
    found_ms: int  # its calls may reach back further
    claims: list[Claim] = field(default_factory=list)
    until_ms: int = 0  # no call that ends later is its
    lingers: bool = True  # each further call moves that on
    verdict: Literal["", "fraud", "normal"] = ""
    is_habit: bool = False  # its calls count as the owner's past
    had_no_past: bool = False  # its line had none when it began
    alerted_ms: int = 0  # of the first alert that took in its line
    alerted_cost: float | None = None  # of its last 24 hours, at its line's own latest alert
    was_at_a_ceiling: bool = False  # while an incident of its line was open
    examine_ms: int = 0  # on a busy line, no further claims are looked for until then
    pace: float = 0.0  # in calls a millisecond, of a costless attack that has not stopped
    owners_pace: float = 0.0  # likewise, of its line at its busiest before the attack
    is_on_a_trunk: bool = False  # a watch gives it its claims

    @property
    def id(self) -> str:
        return self.totals.id

    def hours(self, now_ms: int) -> Hours:
        """Its harm. What its calls in progress have cost counts as of now."""
        totals = self.totals
        hours = {start_ms: totals.harm_of(amount) for start_ms, amount in totals.hours.items()}
        if totals.up:
            hours[now_ms] = hours.get(now_ms, 0.0) + totals.in_progress.cost
        return hours

    @property
    def is_a_catch_all(self) -> bool:
        """Whether it has all the line's high-cost calls, because a ceiling was reached and no intruder is in sight."""
        return any(claim[:2] == (0, HIGH_COST_ONLY) for claim in self.claims)

    @property
    def is_its_lines(self) -> bool:
        """Whether it has an incident on its own line, or a verdict."""
        return bool(self.verdict) or any(kind == "line" for kind, _ in self.totals.incidents.values())

    @property
    def is_a_state(self) -> bool:
        """Whether it is how its line always is: over a ceiling, or like an intruder from its very first day."""
        return self.is_habit and (self.had_no_past or self.is_a_catch_all)

    def destinations(self, before_ms: int = NEVER_MS) -> set[int]:
        """Where it has claims that begin before then, as packed prefixes."""
        return {packed_destination(claim.prefix) for claim in self.claims if 0 < claim.first_ms < before_ms}

    @property
    def is_costless(self) -> bool:
        return bool(self.totals.pattern)

    @property
    def is_wangiri(self) -> bool:
        return any(claim.scope == BOTH_WAYS for claim in self.claims)

    def lingers_at(self, at_ms: int) -> bool:
        return self.lingers and self.totals.first_ms - LINGERS_MS <= at_ms <= self.until_ms

    def pause_before(self, at_ms: int) -> int:
        """How long it had had no call by then, in whole hours. It is 0 if it had not begun."""
        ends_ms = [start_ms + HOUR for start_ms in self.totals.hours if start_ms + HOUR <= at_ms]
        return at_ms - max(ends_ms, default=at_ms)

    def has_stopped(self, now_ms: int) -> bool:
        """Of a costless attack. One that has gone on for days may keep office hours."""
        return now_ms - self.totals.last_ms >= (LONG_WEEKEND_MS if self.is_chronic(now_ms) else DAY)

    def is_lasting(self, now_ms: int, scale: float) -> bool:
        """Whether it was known a day ago already, and was more than test calls then."""
        if self.found_ms > now_ms - DAY:
            return False
        earlier = [amount.cost for start_ms, amount in self.totals.hours.items() if start_ms + HOUR <= now_ms - DAY]
        return bool(earlier) and (self.is_a_catch_all or sum(earlier) >= MORE_THAN_TESTS * scale)

    def is_chronic(self, now_ms: int) -> bool:
        """Whether its calls before the last 24 hours spread over more than a day. More of them are then no news."""
        earlier = [start_ms for start_ms, amount in self.totals.hours.items() if start_ms <= now_ms - DAY and amount.ms]
        return bool(earlier) and max(earlier) - min(earlier) > DAY

    def should_be_a_habit(self, now_ms: int, scale: float) -> bool:
        """What a line has done from its very first day, and goes on doing, is its habit until somebody says no."""
        if self.verdict:
            return self.verdict == "normal"
        if self.is_costless:
            return False
        if (self.had_no_past or self.is_a_catch_all) and self.is_lasting(now_ms, scale):
            return True
        return self.totals.probability <= LIKELY if self.is_a_catch_all else self.totals.probability < LIKELY


class Involvement(NamedTuple):
    """A watch's word to a line's partition, that an incident takes in some of its calls."""

    incident: str
    kind: Kind
    name: str
    alerted_ms: int
    line: str
    account: str
    scope: int  # HIGH_COST_ONLY for an account's ceiling, which takes in all high-cost calls
    peer: int  # otherwise, the calls are those with this number's range
    since_ms: int
    at_ms: int  # the end of the call that was sighted
    claims: tuple[Claim, ...] = ()  # on a trunk, these say which calls, in place of `scope`, `peer` and `since_ms`
    follows: str = ""  # the incident that had them before


def day_cost(hours: Hours, until_ms: int) -> float:
    """Of the hours that began in the 24 up to then."""
    return sum(cost for start_ms, cost in hours.items() if until_ms - DAY < start_ms <= until_ms)


def busiest_day(hours: Hours, until_ms: int) -> float:
    """The most in any 24 hours of the week up to then."""
    recent = sorted((start_ms, cost) for start_ms, cost in hours.items() if until_ms - 7 * DAY < start_ms <= until_ms)
    most = 0.0
    total = 0.0
    first = 0
    for start_ms, cost in recent:
        total += cost
        while recent[first][0] <= start_ms - DAY:
            total -= recent[first][1]
            first += 1
        most = max(most, total)
    return most
