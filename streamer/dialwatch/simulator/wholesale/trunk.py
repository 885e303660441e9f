"""The calls on a trunk, honest and not. Times are seconds on the operator's local clock.

A caller id is its E.164 digits as an integer, 0 if it is withheld, and negative if it is no telephone number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dialwatch.simulator.habits import AFTER_HOURS, ALL_HOURS, DAY_S, HOUR_S, SHIFT, Rhythm
from dialwatch.simulator.toll.destinations import CHEAP, MIDDLING, PRICED, Deck, PricedDestination, make_deck
from dialwatch.simulator.toll.network import EVERYDAY, PLACED, Storyline
from dialwatch.simulator.toll.variants import Between
from dialwatch.simulator.wholesale.variants import TrunkVariant

SHORT_ROUTE_SHARE = 350 / 20_000  # of a day's calls
RISE = 20
RAID_CALLS = 150
RAID_TALK_S = 1200
MOST_TALK_S = 4 * HOUR_S

Share = Callable[[np.ndarray], np.ndarray]  # of a route's calls that the trunk carries, by time


class Trunk:
    def __init__(
        self, rng: np.random.Generator, variant: TrunkVariant, calls_a_day: int, begin_s: int, days: float
    ) -> None:
        self.rng = rng
        self.variant = variant
        self.calls_a_day = calls_a_day
        self.honest_a_day = calls_a_day * (1 - variant.flood)
        self.begin_s = begin_s
        self.end_s = begin_s + int(days * DAY_S)
        self.deck: Deck = make_deck(rng, variant.home, variant.markup, ())
        self.by_the_minute: set[str] = set()  # the country codes that are billed so, whatever the variant's increments
        self.stories: list[Storyline] = []
        self.targets: dict[int, PricedDestination] = {}  # of the stories that have one
        self.calls = [np.empty(0, PLACED)]
        self._unused = [
            [group[i] for i in rng.permutation(len(group)) if not self._is_near_home(group[i])]
            for group in (CHEAP, MIDDLING, PRICED)
        ]
        self.routes = [self._unused[price].pop() for price, count in enumerate(variant.countries) for _ in range(count)]
        self._day_levels = rng.lognormal(0, variant.daily_sigma / 2, int(days) + 2)
        self._first_caller = int(rng.integers(10**8))

    def _is_near_home(self, country: PricedDestination) -> bool:
        return country.code.startswith(self.variant.home.fixed.code)

    def add_honest_calls(self) -> None:
        """Countries are called by Zipf's law, the cheap ones most, and some are moved between suppliers."""
        variant = self.variant
        weights = 1 / np.arange(2, len(self.routes) + 2)
        a_day = dict(zip(self.routes, weights / weights.sum() * self.honest_a_day * 0.9, strict=True))
        for leaving in self.rng.permutation(min(6, len(self.routes)))[: variant.moves]:
            self._move_routes(self.routes[leaving], a_day.pop(self.routes[leaving]))
        for country, calls in a_day.items():
            self._add_route(EVERYDAY, country, calls)
        for _ in range(variant.heavy_callers):
            self._add_heavy_caller(self.honest_a_day * 0.05 / variant.heavy_callers * self._amount((0.4, 2)))
        for _ in range(variant.hot_numbers):
            self._add_hot_number(self.honest_a_day * 0.03 / variant.hot_numbers * self._amount((0.4, 2)))

    def _add_route(self, story: int, country: PricedDestination, a_day: float, share: Share | None = None) -> None:
        start_s = self._daily(self.variant.rhythm, a_day)
        if share is not None:
            start_s = start_s[self.rng.random(len(start_s)) < share(start_s)]
        callers = self._callers(len(start_s))
        # A caller has a few contacts in each country. A number that stands for many callers has many.
        contacts = callers % 10**7 * 7919 + self.rng.geometric(0.5, len(start_s)) * 104_729
        stands_for_many = np.isin(callers, [0, *self._gateways()])
        keys = np.where(stands_for_many, self.rng.integers(10**9, size=len(start_s)), contacts)
        talk_s = self._talks(
            self._amount(self.variant.talk_s), 1.1, len(start_s), self._amount(self.variant.unanswered)
        )
        self._add(story, start_s, talk_s, country.numbers(keys), callers)

    def _move_routes(self, leaving: PricedDestination, a_day: float) -> None:
        """The customer takes one country to another supplier, and brings as many calls to a second."""
        moved_s = self._onset(SHIFT)
        length_s = self._amount(self.variant.move_hours) * HOUR_S

        def moved(time_s: np.ndarray) -> np.ndarray:
            return np.clip((time_s - moved_s) / length_s, 0, 1)

        self._add_route(self._story("route_out", leaving), leaving, a_day, lambda time_s: 1 - 0.97 * moved(time_s))
        is_new = self.rng.random() < self.variant.new_routes
        coming = self._unused[1].pop() if is_new else self.routes[-1 - self.variant.countries[2]]
        self._add_route(self._story("route_in", coming), coming, a_day, moved)

    def _add_heavy_caller(self, a_day: float) -> None:
        """An office or a call shop, which calls one of the main countries all day."""
        country = self.routes[self.rng.integers(len(self.routes) - self.variant.countries[2])]
        start_s = self._daily(SHIFT, a_day)
        talk_s = self._talks(self._amount((60, 240)), 1.0, len(start_s), 0.35)
        peers = country.random_numbers(self.rng, len(start_s))
        self._add(self._story("heavy_caller", country), start_s, talk_s, peers, self._strangers(1)[0])

    def _add_hot_number(self, a_day: float) -> None:
        """An airline, an embassy or a conference bridge, which many call."""
        country = self.routes[self.rng.integers(len(self.routes) - self.variant.countries[2])]
        start_s = self._daily(self.variant.rhythm, a_day)
        talk_s = self._talks(self._amount((40, 600)), 0.8, len(start_s), 0.1)
        peer = country.random_numbers(self.rng, 1)[0]
        self._add(self._story("hot_number", country), start_s, talk_s, peer, self._callers(len(start_s)))

    def add_flood(self) -> None:
        """One-second calls to one country from the first moment, each from another caller id, most of them invalid."""
        country = self.routes[0]
        start_s = self._daily(self.variant.flood_rhythm, self.calls_a_day * self.variant.flood)
        count = len(start_s)
        invalid = -(10**6 + self.rng.choice(10**8, count, replace=False))
        callers = np.where(self.rng.random(count) < 0.85, invalid, self._strangers(count))
        talk_s = self.rng.choice([0, 1, 2], count, p=[0.03, 0.94, 0.03])
        self._add(
            self._story("flood", country, True), start_s, talk_s, country.random_numbers(self.rng, count), callers
        )

    def add_spender(self) -> None:
        """One caller id spends hundreds in a day on a few dozen numbers."""
        country = self._target()
        talk_s = self._talks(self._amount((300, 900)), 0.6, 10_000, 0.15)
        spent = np.cumsum(talk_s) / 60 * self.deck[country.prefix][0]
        talk_s = talk_s[: np.searchsorted(spent, self._amount(self.variant.spent)) + 1]
        numbers = country.random_numbers(self.rng, round(self._amount((24, 48))))
        caller = self._known(np.array([40]))[0] if self.variant.spender_is_known else self._strangers(1)[0]
        start_s = self._spell(ALL_HOURS, self._amount((10, 20)), len(talk_s))
        self._add(self._story("spender", country, True), start_s, talk_s, self.rng.choice(numbers, len(talk_s)), caller)

    def add_pumping(self) -> None:
        """Hundreds of two-second calls to one number, each billed as a minute."""
        country = self._unused[2].pop()
        self.by_the_minute.add(country.code)
        count = round(self._amount(self.variant.pumped_calls))
        start_s = self._spell(ALL_HOURS, self._amount(self.variant.pumping_hours), count)
        callers = self.rng.choice(self._strangers(self.variant.pumping_ids), count)
        self._add(self._story("pumping", country, True), start_s, 2, country.random_numbers(self.rng, 1)[0], callers)

    def add_rise(self) -> None:
        """A country's short calls, which were there all along, rise twentyfold over days and stay there."""
        country = self._unused[1].pop()
        usual = self.calls_a_day * SHORT_ROUTE_SHARE
        first_s = self._onset(ALL_HOURS, latest=0.7)
        length_s = self._amount(self.variant.rise_days) * DAY_S
        more_s = self._daily(ALL_HOURS, usual * (RISE - 1))
        risen = np.clip((more_s - first_s) / length_s, 0, 1) ** self.variant.rise_power
        more_s = more_s[self.rng.random(len(more_s)) < risen]
        usual_s = self._daily(self.variant.rhythm, usual)
        for story, start_s, callers in (
            (self._story("short_route", country), usual_s, self._callers(len(usual_s))),
            (self._story("rise", country, True), more_s, self._strangers(len(more_s))),
        ):
            talk_s = self._talks(20, 0.6, len(start_s), 0.2)
            self._add(story, start_s, talk_s, country.random_numbers(self.rng, len(start_s)), callers)

    def add_raid(self) -> None:
        """Long calls to one block of numbers, many at once."""
        country = self._target()
        start_s = self._spell(AFTER_HOURS, self._amount(self.variant.raid_hours), RAID_CALLS)
        peers = country.random_numbers(self.rng, 1)[0] // 100 * 100 + self.rng.integers(100, size=RAID_CALLS)
        callers = self.rng.choice(self._strangers(self.variant.raid_ids), RAID_CALLS)
        talk_s = self._talks(RAID_TALK_S, 0.05, RAID_CALLS, 0)
        self._add(self._story("raid", country, True), start_s, talk_s, peers, callers)

    def _target(self) -> PricedDestination:
        if not self.variant.familiar_targets:
            return self._unused[2].pop()
        carried = self.routes[-self.variant.countries[2] :]
        return next(country for country in carried if country not in self.targets.values())

    def _daily(self, rhythm: Rhythm, a_day: float) -> np.ndarray:
        """Starts throughout the traffic. Each day has a level that all routes share, and one that is this one's own."""
        edges = np.minimum(self.begin_s + np.arange(len(self._day_levels) + 1) * DAY_S, self.end_s)
        levels = self._day_levels * self.rng.lognormal(0, self.variant.daily_sigma, len(self._day_levels))
        day = np.repeat(np.arange(len(levels)), self.rng.poisson(a_day * levels * np.diff(rhythm.clock(edges))))
        return rhythm.between(self.rng, edges[day], edges[day + 1])

    def _onset(self, rhythm: Rhythm, latest: float = 0.85) -> float:
        """After three tenths of the traffic, so that there is a past to compare with."""
        first_s, last_s = self.begin_s + np.array([[0.3], [latest]]) * (self.end_s - self.begin_s)
        return float(rhythm.between(self.rng, first_s, last_s)[0])

    def _spell(self, rhythm: Rhythm, hours: float, count: int) -> np.ndarray:
        return self._onset(rhythm) + self.rng.random(count) * hours * HOUR_S

    def _callers(self, count: int) -> np.ndarray:
        """Everyday caller ids, of which some call far oftener than others."""
        ranks = (self.variant.callers * self.honest_a_day * self.rng.random(count) ** 1.5).astype(np.int64)
        chance = self.rng.random(count)
        callers = np.where(chance < self.variant.gateways, self.rng.choice(self._gateways(), count), self._known(ranks))
        return np.where(chance > 1 - self.variant.withheld, 0, callers)

    def _known(self, ranks: np.ndarray) -> np.ndarray:
        return self.variant.home.ordinary(self._first_caller + ranks * 7919)

    def _gateways(self) -> np.ndarray:
        return self.variant.home.fixed.numbers(self._first_caller - np.arange(1, 4))

    def _strangers(self, count: int) -> np.ndarray:
        return self.variant.home.ordinary(self.rng.integers(10**9, size=count))

    def _talks(self, median_s: float, sigma: float, count: int, unanswered: float) -> np.ndarray:
        lengths = np.minimum(np.ceil(self.rng.lognormal(np.log(median_s), sigma, count)), MOST_TALK_S)
        return lengths * (self.rng.random(count) >= unanswered)

    def _amount(self, between: Between) -> float:
        return float(np.exp(self.rng.uniform(*np.log(between))))

    def _story(self, kind: str, target: PricedDestination, fraud: bool = False) -> int:
        number = 1 + sum(story.kind == kind for story in self.stories)
        self.targets[len(self.stories)] = target
        self.stories.append(Storyline(f"{kind}-{number}", kind, fraud))
        return len(self.stories) - 1

    def _add(self, story: int, start_s: np.ndarray, talk_s: Any, peer: Any, caller_id: Any) -> None:
        calls = np.zeros(len(start_s), PLACED)
        calls["story"] = story
        calls["start"] = start_s
        calls["talk"] = talk_s
        calls["peer"] = peer
        calls["caller_id"] = caller_id
        self.calls.append(calls)
