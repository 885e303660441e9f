"""A profile for each account, from its own past: the countries that it calls, and ceilings well above what it spends.

Fraud in that past must not become an allowance. So a call is *suspect* if a label or an alert takes it in. Neither
it nor the account's other calls within a day of it, or to its range, show a habit. Against a fraud that
nothing found, a high-priced country must have been called on several days, and the busiest day does not count.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dialwatch.offline.backtest.bookkeeping import account_keys
from dialwatch.offline.backtest.ledger import Ledger
from dialwatch.offline.backtest.losses import labelled_frauds
from dialwatch.offline.backtest.trial import Trial
from dialwatch.records.policies import policy_text
from dialwatch_core.attacks.totals import Totals, counted
from dialwatch_core.calls import DAY, MINUTE, NEVER_MS, Calls
from dialwatch_core.numbers.destinations import DESTINATIONS, FIRST_REAL
from dialwatch_core.numbers.prefixes import packed_ranges
from dialwatch_core.numbers.relative import USUAL_RATE
from dialwatch_core.policy.names import is_pattern
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import Profile

LOW_PRICE_DAYS = 1  # on which a country must have answered, if it costs no more than a usual foreign call
HIGH_PRICE_DAYS = 3
FURTHER_DAYS = 3  # that it needs, if the habit was not there before a fraud to it
HEADROOM = 4  # times the second busiest day
LEAST_CEILING = 30.0  # in relative units
HELD_OUT = 0.25  # of the days, for the check
HOME_ONLY = "home only"


class Customer(NamedTuple):
    """An account, or a line that has none."""

    table: Literal["accounts", "lines"]
    name: str


class Habits(NamedTuple):
    days: dict[str, int]  # by each place that it is to be allowed: on how many it called there
    rare: list[str]  # the places that are left out, for too few days
    suspect: list[str]  # or for fraud
    line_day: float  # what it spent on its second busiest day, on one line and on all
    account_day: float


@dataclass
class Check:
    """How a proposal from the earlier days would have done on the last ones."""

    days: float
    calls: int = 0  # abroad, of customers that it has, and not suspect
    refused: int = 0
    customers_refused: int = 0


class Past:
    def __init__(self, trial: Trial, batches: Iterable[Calls]) -> None:
        self.ledger = trial.books.ledger()
        self.first_ms, self._days_with_calls = _customers_and_days(batches, trial.until)
        self._scale = trial.replay.engine.tariff.prices.scale
        self._home = trial.replay.model.shape.region
        self._is_suspect = _suspects(trial, self.ledger)

    def habits(self, until_ms: int = NEVER_MS) -> dict[Customer, Habits]:
        """Of each customer that had called by then."""
        found = {one: Habits({}, [], [], 0, 0) for one, first_ms in self.first_ms.items() if first_ms <= until_ms}
        for customer, rows in self._by_customer(self.ledger.entries["end_ms"] <= until_ms):
            if customer in found:
                found[customer] = self._habits_of(self.ledger.entries[rows], self._is_suspect[rows])
        return dict(sorted(found.items()))

    def check(self) -> Check:
        ledger = self.ledger
        span_ms = min(ledger.until_ms - ledger.began_ms, self._days_with_calls * DAY)  # a clock may be years wrong
        cut_ms = round(ledger.until_ms - HELD_OUT * span_ms)
        habits = self.habits(cut_ms)
        check = Check((ledger.until_ms - cut_ms) / DAY)
        for customer, rows in self._by_customer((ledger.entries["end_ms"] > cut_ms) & ~self._is_suspect):
            if customer in habits:
                places = list(filter(None, map(self._place_of, ledger.entries["destination"][rows].tolist())))
                refused = sum(place not in habits[customer].days for place in places)
                check.calls += len(places)
                check.refused += refused
                check.customers_refused += refused > 0
        return check

    def profile_of(self, customer: Customer, habits: Habits, action: Literal["alert", "block"]) -> Profile:
        line_day, account_day = (
            _rounded_up(max(HEADROOM * spent, LEAST_CEILING * self._scale))
            for spent in (habits.line_day, habits.account_day)
        )
        shared = account_day if customer.table == "accounts" else None
        return Profile(tuple(habits.days), line_day=line_day, account_day=shared, action=action)

    def _by_customer(self, among: np.ndarray) -> Iterator[tuple[Customer, np.ndarray]]:
        """The rows of each one's outgoing calls."""
        ledger = self.ledger
        rows = np.flatnonzero(among & ledger.entries["outgoing"])
        rows = rows[np.argsort(ledger.entries["account"][rows], kind="stable")]
        accounts, firsts = np.unique(ledger.entries["account"][rows], return_index=True)
        for account, its in zip(accounts.tolist(), np.split(rows, firsts[1:]), strict=False):
            customer = Customer("accounts", ledger.accounts[account])
            yield customer if customer in self.first_ms else Customer("lines", customer.name), its

    def _place_of(self, destination: int) -> str | None:
        """As a profile names it. It is None at home, and for a number that cannot be placed."""
        code, region = DESTINATIONS[destination // 2]
        if destination // 2 < FIRST_REAL or (region and region == self._home):
            return None
        return region or f"+{code}"

    def _habits_of(self, calls: np.ndarray, is_suspect: np.ndarray) -> Habits:
        days: dict[str, int] = {}
        rare: list[str] = []
        suspect: list[str] = []
        counts = np.zeros(len(calls), bool)  # towards the ceilings
        ends_ms = np.r_[-NEVER_MS, calls["end_ms"][is_suspect], NEVER_MS]
        after = ends_ms.searchsorted(calls["end_ms"])
        is_apart = np.minimum(calls["end_ms"] - ends_ms[after - 1], ends_ms[after] - calls["end_ms"]) > DAY
        for country in np.unique(calls["destination"] // 2).tolist():
            rows = np.flatnonzero(calls["destination"] // 2 == country)
            place = self._place_of(2 * country)
            trusted, called = self._trusted(calls[rows], is_suspect[rows], is_apart[rows])
            if place is None or called:
                counts[rows[trusted]] = True
                days |= {place: called} if place else {}
            else:
                (suspect if is_suspect[rows].any() else rare).append(place)
        own = calls[counts]
        line_day = max((_second_busiest(own[own["line"] == line]) for line in np.unique(own["line"])), default=0.0)
        return Habits(dict(sorted(days.items())), sorted(rare), sorted(suspect), line_day, _second_busiest(own))

    def _trusted(self, calls: np.ndarray, is_suspect: np.ndarray, is_apart: np.ndarray) -> tuple[np.ndarray, int]:
        """Which calls to one country are the owner's, and on how many days they came, or 0 if that is no habit."""
        suspects = calls[is_suspect]
        trusted = is_apart & ~np.isin(packed_ranges(calls["peer"]), packed_ranges(suspects["peer"]))
        talks = calls[trusted & (calls["end_ms"] > calls["start_ms"]) & (calls["destination"] % 2 == 0)]  # not premium
        minutes = np.ceil((talks["end_ms"] - talks["start_ms"]) / MINUTE).sum()
        needed = LOW_PRICE_DAYS if talks["cost"].sum() <= USUAL_RATE * self._scale * minutes else HIGH_PRICE_DAYS
        before = talks[talks["end_ms"] < suspects["end_ms"].min(initial=NEVER_MS)]
        days, days_before = _days_apart(talks["start_ms"]), _days_apart(before["start_ms"])
        return trusted, days if days_before >= needed or days >= needed + FURTHER_DAYS else 0


def _customers_and_days(batches: Iterable[Calls], until_ms: int) -> tuple[dict[Customer, int], int]:
    """When each first called, and how many days have calls. A policy cannot name one whose name is like a pattern."""
    first_ms: dict[Customer, int] = {}
    days: set[int] = set()
    for batch in batches:
        calls = batch[batch.ends <= until_ms]
        days.update(np.unique(calls.ends // DAY).tolist())
        calls = calls[np.sort(np.unique(calls.keys() ^ (account_keys(calls) >> np.uint64(1)), return_index=True)[1])]
        for line, account, end_ms in zip(calls.subscribers(), calls.accounts(), calls.ends.tolist(), strict=True):
            first_ms.setdefault(Customer("accounts", account) if account else Customer("lines", line), end_ms)
    named = {one: at_ms for one, at_ms in first_ms.items() if not is_pattern(one.name) and one.name.isprintable()}
    return named, len(days)


def _suspects(trial: Trial, ledger: Ledger) -> np.ndarray:
    """Which entries a labelled fraud has, or an attack with an alert that no verdict has cleared."""
    entries = ledger.entries
    found = np.zeros(len(entries), bool)
    frauds, _ = labelled_frauds(trial)
    if frauds:
        found |= frauds.is_fraud
    cleared: dict[str, list[int | None]] = defaultdict(list)
    for label in trial.standing_verdicts():
        cleared[label.subscriber] += [label.at] * (not label.fraud)

    def is_cleared(attack: Totals) -> bool:
        return any(not at or attack.first_ms - DAY <= at <= attack.last_ms + DAY for at in cleared[attack.line])

    place_of = {line: place for place, line in enumerate(ledger.lines)}
    for attack in trial.attacks.values():
        if attack.incidents and attack.line in place_of and not is_cleared(attack):
            first, stop = entries["end_ms"].searchsorted([attack.first_ms, attack.last_ms + 1])
            rows = first + np.flatnonzero(entries["line"][first:stop] == place_of[attack.line])
            ranges = np.array([int(f"2{prefix[1:]}") for prefix in attack.ranges], np.uint64)
            found[rows[np.isin(packed_ranges(entries["peer"][rows]), ranges) | (not attack.ranges)]] = True
    return found


def _days_apart(starts_ms: np.ndarray) -> int:
    """On how many days, where one night across midnight is one."""
    count, next_ms = 0, 0
    starts_ms = np.sort(starts_ms)
    while (first := starts_ms.searchsorted(next_ms)) < len(starts_ms):
        count, next_ms = count + 1, starts_ms[first] + DAY * 3 // 4
    return count


def _second_busiest(calls: np.ndarray) -> float:
    """The most spent in 24 hours, away from the busiest such."""
    if not len(calls):
        return 0.0
    ends_ms, spent = calls["end_ms"], np.r_[0, calls["cost"].cumsum()]
    a_day = spent[1:] - spent[ends_ms.searchsorted(ends_ms - DAY, "right")]
    return float(a_day[np.abs(ends_ms - ends_ms[a_day.argmax()]) >= DAY].max(initial=0))


def _rounded_up(amount: float) -> float:
    """To two digits."""
    step = 10.0 ** (math.floor(math.log10(amount)) - 1)
    return float(f"{math.ceil(round(amount / step, 6)) * step:.2g}")


def proposal_text(past: Past, habits: dict[Customer, Habits], action: Literal["alert", "block"]) -> str:
    """A policy file, with the reasons in comments. Customers with nothing to tell share one profile."""
    nothing = Habits({}, [], [], 0, 0)
    parts = [_profile_text(HOME_ONLY, past.profile_of(Customer("accounts", ""), nothing, action), [])]
    entries: dict[str, dict[str, str]] = {"accounts": {}, "lines": {}}
    for customer, its in habits.items():
        name = HOME_ONLY if its == nothing else f"{customer.table.removesuffix('s')} {customer.name}"
        name = name if len(name) <= 200 else f"profile {len(parts)}"
        entries[customer.table][customer.name] = name
        if its != nothing:
            parts.append(_profile_text(name, past.profile_of(customer, its, action), list(_reasons(its))))
    return "\n".join([*parts, policy_text(Policy({}, entries["accounts"], entries["lines"]))])


def _profile_text(name: str, profile: Profile, comments: Sequence[str]) -> str:
    return policy_text(Policy({name: profile})) + "".join(f"# {comment}\n" for comment in comments)


def _reasons(habits: Habits) -> Iterator[str]:
    if habits.days:
        yield "It called " + ", ".join(f"{place} on {counted(days, 'day')}" for place, days in habits.days.items())
    if habits.account_day:
        yield f"Its second busiest day cost {habits.account_day:,.2f}"
    if habits.rare:
        yield f"Left out, for too few days with an answered call away from any alert: {', '.join(habits.rare)}"
    if habits.suspect:
        yield f"Left out, for an alert or a label of fraud: {', '.join(habits.suspect)}"
