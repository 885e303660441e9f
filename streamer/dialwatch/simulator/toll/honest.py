"""Honest calls: everyday habits, and events that look like fraud. Times are seconds on the local clock."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dialwatch.simulator.habits import DAY_S, EVENING, HOUR_S, NUMBERS, OFFICE, SHIFT, WAKING, Habit, Rhythm, dial
from dialwatch.simulator.toll.destinations import BY_NAME, PricedDestination
from dialwatch.simulator.toll.network import EVERYDAY, Operator, in_turn
from dialwatch_core.calls import IN

HOUSEHOLD = Habit(calls_a_day=(1.5, 14), talk_s=(35, 130))
EXTENSION = Habit(calls_a_day=(2, 16), talk_s=(50, 150), strangers=(0.1, 0.4), rhythm=OFFICE)
SWITCHBOARD = replace(EXTENSION, calls_a_day=(15, 90), trunks=(3, 10), circle=(80, 400))
CALL_CENTRE = replace(
    SWITCHBOARD,
    calls_a_day=(120, 400),
    burst=(8, 30),
    pause_s=(8, 30),
    trunks=(6, 20),
    outgoing=(0.8, 0.97),
    strangers=(0.7, 0.95),
    redials=(0.01, 0.05),
    rhythm=SHIFT,
)
AT_HOME = {
    "household": HOUSEHOLD,
    "extension": EXTENSION,
    "switchboard": SWITCHBOARD,
    "exporter": SWITCHBOARD,
    "call_centre": CALL_CENTRE,
    "call_shop": HOUSEHOLD,
}

FAMILY = Habit(
    calls_a_day=(0.25, 2.5),
    talk_s=(200, 900),
    talk_sigma=(0.7, 1.1),
    unanswered=(0.2, 0.5),
    outgoing=(0.65, 0.92),
    circle=(1.5, 7),
    strangers=(0.01, 0.08),
    redials=(0.5, 0.8),
    rhythm=EVENING,
)
# Relatives who live many time zones away are called late at night or early in the morning.
FAR_FAMILY = replace(FAMILY, rhythm=Rhythm({1: 0.8, 4: 0.4, 6: 1, 9: 0.2, 18: 0.1, 23: 1}, weekend=1.4))
FOREIGN_DESK = replace(EXTENSION, calls_a_day=(0.3, 3), talk_s=(100, 400), circle=(3, 20))
EXPORTS = replace(SWITCHBOARD, calls_a_day=(6, 40), talk_s=(100, 300), outgoing=(0.55, 0.85), circle=(15, 90))
CALLS_ABROAD = replace(CALL_CENTRE, calls_a_day=(40, 200))
BOOTHS = replace(
    FAMILY, calls_a_day=(15, 60), trunks=(3, 8), outgoing=(0.98, 0.99), circle=(60, 300), strangers=(0.2, 0.5)
)
PREMIUM_REGULAR = replace(FAMILY, calls_a_day=(0.1, 0.8), talk_s=(120, 500), outgoing=(0.998, 0.999))


def add_everyday_calls(network: Operator) -> None:
    """Calls at home for every line, and the standing foreign and premium-rate habits of some."""
    rng = network.rng
    households = network.lines("household")
    newcomers = network.some(households, 0.03 * len(households))
    network.joined_s[newcomers] = rng.uniform(network.begin_s, network.end_s, len(newcomers))
    for role, habit in AT_HOME.items():
        lines = network.lines(role)
        calls = dial(rng, habit, lines, network.joined_s[lines], np.full(len(lines), network.end_s))
        peers = network.home.ordinary(calls["peer"] % NUMBERS)
        network.add(EVERYDAY, calls["line"], calls["start"], calls["talk"], peers, calls["direction"])
    _add_foreign_habits(network)
    for line in network.some(households, 0.01 * len(households)):
        follow(network, "premium_regular", PREMIUM_REGULAR, line, [network.home.premium])
    _add_stray_calls(network)


def _add_foreign_habits(network: Operator) -> None:
    def settle(kind: str, habit: Habit, line: int, countries: list[PricedDestination]) -> None:
        network.countries[int(line)] = countries
        follow(network, kind, habit, line, countries)

    households = network.lines("household")
    for line in network.some(households, network.variant.families * len(households)):
        settle("family", _family_habit(network), line, [_family_country(network)])
    desks = network.lines("extension", "switchboard")
    for line in network.some(desks, 0.12 * len(desks)):
        settle("foreign_desk", FOREIGN_DESK, line, [network.country(8, 2, 0.5) for _ in range(network.count((1, 4)))])
    for line in network.lines("exporter"):
        markets = [network.country(5, 3, 2) for _ in range(network.count((3, 14)))]
        has_ships = network.chance(0.15)
        settle("exporter", EXPORTS, line, markets + [BY_NAME["Inmarsat"]] * has_ships)
    for line in network.lines("call_centre")[::2]:
        settle("call_centre", CALLS_ABROAD, line, [network.country(6, 4, 1) for _ in range(network.count((1, 3)))])
    for line in network.lines("call_shop"):
        settle("call_shop", BOOTHS, line, [network.country(1, 4, 5) for _ in range(20)])


def _family_habit(network: Operator) -> Habit:
    return FAR_FAMILY if network.chance(0.2) else FAMILY


def _family_country(network: Operator) -> PricedDestination:
    high_cost = network.variant.high_cost_families
    return network.country(0.4 * (1 - high_cost), 0.6 * (1 - high_cost), high_cost)


def follow(
    network: Operator,
    kind: str,
    habit: Habit,
    line: int,
    countries: list[PricedDestination],
    begin_s: float | None = None,
    days: float = np.inf,
) -> None:
    """One line follows a habit towards these countries, of which the first are called most."""
    begin_s = network.joined_s[line] if begin_s is None else begin_s
    end_s = min(begin_s + days * DAY_S, network.end_s)
    calls = dial(network.rng, habit, np.array([line]), np.array([begin_s]), np.array([end_s]))
    keys = calls["peer"] % NUMBERS
    which = ((keys % 997 / 997) ** 2 * len(countries)).astype(int)
    peers = np.array([country.numbers(keys) for country in countries])[which, np.arange(len(keys))]
    story = network.begin_story(kind, fraud=False)
    network.add(story, line, calls["start"], calls["talk"], peers, calls["direction"])


def _add_stray_calls(network: Operator) -> None:
    """Anybody may ring a hotel abroad, or a premium-rate help line, once in a while."""
    span_days = (network.end_s - network.begin_s) / DAY_S
    for line in network.rng.integers(len(network.roles), size=round(len(network.roles) * span_days / 80)):
        destination = network.home.premium if network.chance(0.2) else network.country(7, 2, 1)
        count = network.count((1, 3))
        rhythm = WAKING if network.roles[line] == "household" else OFFICE
        talks = network.talks(150, 1.1, count, unanswered=0.25)
        starts = in_turn(np.repeat(network.times(rhythm, network.begin_s, network.end_s, 1), count), talks)
        network.add(EVERYDAY, line, starts, talks, destination.random_numbers(network.rng, 1))


def household(network: Operator) -> int:
    return int(network.rng.choice(network.lines("household")))


def new_family(network: Operator) -> None:
    """A household begins to call a country that it never called before."""
    habit = _family_habit(network)
    follow(network, "new_family", habit, household(network), [_family_country(network)], network.onset(EVENING))


def new_line(network: Operator) -> None:
    """A new customer calls relatives in a high-cost country from the first day."""
    line = household(network)
    network.joined_s[line] = network.onset(WAKING)
    follow(network, "new_line", replace(FAMILY, calls_a_day=(1, 4)), line, [network.country(0, 1, 2)])


def holiday(network: Operator) -> None:
    """Somebody at home rings a traveller for a week or two."""
    habit = replace(FAMILY, calls_a_day=(0.7, 3), talk_s=(120, 500), circle=(1, 2))
    country = network.country(5, 3, 2)
    follow(network, "holiday", habit, household(network), [country], network.onset(WAKING), network.amount((4, 14)))


def family_crisis(network: Operator) -> None:
    """An illness or a death abroad brings a day or two of long calls at any hour."""
    line = household(network)
    countries = network.countries.get(line) or [_family_country(network)]
    habit = replace(FAR_FAMILY, calls_a_day=(6, 18), circle=(3, 10))
    follow(network, "family_crisis", habit, line, countries, network.onset(WAKING), network.amount((1, 3)))


def campaign_abroad(network: Operator) -> None:
    """An office works through a list of prospects in a new market."""
    line = network.rng.choice(network.lines("switchboard", "exporter", "call_centre"))
    habit = replace(CALL_CENTRE, calls_a_day=(15, 80), trunks=(1, 5), rhythm=OFFICE)
    country = network.country(5, 4, 1)
    follow(network, "campaign_abroad", habit, line, [country], network.onset(OFFICE), network.amount((1, 6)))


def meeting_abroad(network: Operator) -> None:
    """Several people in a firm dial one foreign conference bridge at once. Some meetings recur weekly."""
    story = network.begin_story("meeting_abroad", fraud=False)
    count = network.count((2, 8))
    if network.chance(0.6):
        lines = network.some(network.firm(), count)
    else:
        lines = np.repeat(network.rng.choice(network.lines("switchboard", "exporter")), count)
    bridge = network.country(6, 3, 1).random_numbers(network.rng, 1)
    first_s = network.onset(OFFICE if network.chance(0.85) else EVENING) // 1800 * 1800
    length_s = network.amount((1500, 6000))
    for week in range(4 if network.chance(0.4) else 1):
        starts = first_s + week * 7 * DAY_S + network.rng.normal(30, 90, len(lines))
        network.add(story, lines, starts, network.talks(length_s, 0.08, len(lines)), bridge)


def holiday_forward(network: Operator) -> None:
    """A customer forwards the line to a telephone abroad while away."""
    story = network.begin_story("holiday_forward", fraud=False)
    line = network.rng.choice(network.lines("household", "extension"))
    first_s = network.onset(WAKING)
    days = network.amount((3, 12))
    count = round(days * network.amount((1, 5)))
    starts = network.times(WAKING, first_s, first_s + days * DAY_S, count)
    talks = network.talks(90, 1.1, count, unanswered=0.3)
    network.add(story, line, starts, talks, network.home.mobile.random_numbers(network.rng, count), IN)
    network.add(story, line, starts + 1, talks, network.country(6, 3, 1).random_numbers(network.rng, 1))


def television_vote(network: Operator) -> None:
    """Many households ring a few neighbouring premium-rate numbers within an hour, some of them again and again."""
    story = network.begin_story("television_vote", fraud=False)
    households = network.lines("household")
    show_s = network.onset(EVENING) // DAY_S * DAY_S + 20 * HOUR_S
    block = network.home.voting.random_numbers(network.rng, 1) // 100 * 100
    for line in network.some(households, network.amount((0.04, 0.15)) * len(households)):
        votes = network.rng.geometric(0.4)
        talks = network.talks(25, 0.3, votes, unanswered=0.15)
        starts = in_turn(np.full(votes, show_s + network.rng.uniform(0, HOUR_S)), talks, 8)
        network.add(story, line, starts, talks, block + network.rng.integers(1, 9))


def disaster(network: Operator) -> None:
    """After an earthquake, those with people in the country ring them until they get through."""
    story = network.begin_story("disaster", fraud=False)
    country = network.country(0, 1, 1)
    households = network.lines("household")
    regulars = [line for line, countries in network.countries.items() if country in countries]
    others = network.some(households, network.amount((0.01, 0.04)) * len(households))
    news_s = network.onset(WAKING)
    for line in [*regulars, *others]:
        count = network.count((2, 14))
        talks = network.talks(240, 1.0, count, unanswered=0.6)
        first_s = network.times(WAKING, news_s, news_s + 10 * HOUR_S, 1)
        starts = in_turn(first_s + np.cumsum(network.rng.lognormal(5.5, 1.8, count)), talks)
        relatives = country.random_numbers(network.rng, network.count((1, 4)))
        network.add(story, line, starts, talks, network.rng.choice(relatives, count))


def foreign_survey(network: Operator) -> None:
    """A call centre abroad rings many customers from one block of numbers, and a few ring back."""
    story = network.begin_story("foreign_survey", fraud=False)
    households = network.lines("household")
    lines = network.some(households, network.amount((0.02, 0.1)) * len(households))
    first_s = network.onset(OFFICE)
    starts = network.times(SHIFT, first_s, first_s + 2 * DAY_S, len(lines))
    block = network.country(7, 3, 0).random_numbers(network.rng, 1) // 100 * 100
    peers = block + network.rng.integers(20, size=len(lines))
    talks = network.talks(40, 1.2, len(lines), unanswered=0.55)
    network.add(story, lines, starts, talks, peers, IN)
    back = (talks == 0) & (network.rng.random(len(lines)) < 0.1)
    count = int(back.sum())
    delays = network.rng.lognormal(7, 1.2, count)
    network.add(story, lines[back], starts[back] + delays, network.talks(25, 0.6, count), peers[back])


# Each event, and how often it happens in four weeks among 1,500 lines.
EVENTS: dict[Callable[[Operator], None], float] = {
    new_family: 8,
    new_line: 4,
    holiday: 14,
    family_crisis: 4,
    campaign_abroad: 3,
    meeting_abroad: 8,
    holiday_forward: 4,
    television_vote: 2,
    disaster: 1,
    foreign_survey: 2,
}
