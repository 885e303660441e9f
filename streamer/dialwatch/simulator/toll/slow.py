"""Frauds that last for weeks, and honest spells of spending on new numbers. Times are seconds on the local clock."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dialwatch.simulator.habits import ALL_HOURS, DAY_S, EVENING, OFFICE, WAKING, Rhythm
from dialwatch.simulator.toll.destinations import PricedDestination
from dialwatch.simulator.toll.frauds import PBX_ROLES, Fraudster
from dialwatch.simulator.toll.honest import FAMILY, FOREIGN_DESK, follow, household
from dialwatch.simulator.toll.network import Operator, in_turn

ANY_ROLE = ("household", "extension", *PBX_ROLES)
SERVICES = 150  # firms that answer on a costly home number
SERVICE_CALL_EVERY_DAYS = 25  # on an average line


def _spell(attack: Fraudster, rhythm: Rhythm, a_day: float) -> np.ndarray:
    """The starts of a slow fraud's calls. It begins early enough to run for a week of the four."""
    network = attack.network
    first_s = network.onset(rhythm, within=0.66)
    days = network.amount(attack.style.slow_days)
    return network.times(rhythm, first_s, first_s + days * DAY_S, round(days * a_day))


def low_and_slow(attack: Fraudster) -> None:
    """A call or two a day to rented numbers, at hours when the owner might call."""
    network = attack.network
    line = attack.victim(*ANY_ROLE, untouched=True)
    starts = _spell(attack, WAKING if network.roles[line] == "household" else OFFICE, network.amount((1, 2.2)))
    attack.median_talk_s = network.amount(attack.style.slow_talk_s)
    talks = attack.talks(len(starts))
    attack.call(line, in_turn(starts, talks), talks)


def call_resale(attack: Fraudster) -> None:
    """A stolen line carries the calls of a cheap calling card's customers, who ring their own families."""
    network = attack.network
    line = attack.victim(*ANY_ROLE, untouched=True)
    countries = [network.country(0, 1, 0) for _ in range(network.count(attack.style.resold_countries))]
    starts = _spell(attack, EVENING if network.chance(0.5) else WAKING, network.amount(attack.style.resold_a_day))
    relatives = np.concatenate([country.random_numbers(attack.rng, len(starts)) for country in countries])
    relatives = network.some(relatives, network.amount((0.5, 2)) * len(starts))
    talks = network.talks(network.amount((200, 600)), 1.0, len(starts), network.amount((0.2, 0.45)))
    network.add(attack.story, line, starts, talks, attack.rng.choice(relatives, len(starts)))


def home_pumping(attack: Fraudster) -> None:
    """Long calls every day to home numbers that pay their holder a little, and that no bar on premium rate stops."""
    network = attack.network
    line = attack.victim(*ANY_ROLE, untouched=True)
    attack.numbers = attack.rent([_costly(network)])
    starts = _spell(attack, ALL_HOURS if network.chance(0.6) else WAKING, network.amount(attack.style.pumped_a_day))
    attack.median_talk_s = network.amount(attack.style.pumped_talk_s)
    talks = attack.talks(len(starts))
    attack.call(line, in_turn(starts, talks), talks)


def _costly(network: Operator) -> PricedDestination:
    return network.home.costly[network.rng.integers(len(network.home.costly))]


def add_service_calls(network: Operator) -> None:
    """Anybody may ring an airline or a help desk on a costly home number, wait in its queue, and have to ring again."""
    story = network.begin_story("service_call", fraud=False)
    services = np.concatenate([_costly(network).random_numbers(network.rng, 1) for _ in range(SERVICES)])
    line_days = len(network.roles) * (network.end_s - network.begin_s) / DAY_S
    for line in network.rng.integers(len(network.roles), size=round(line_days / SERVICE_CALL_EVERY_DAYS)):
        count = network.count((1, 3))
        first_s = network.times(OFFICE, network.begin_s, network.end_s, 1)
        talks = network.talks(300, 1.0, count, unanswered=0.1)
        starts = in_turn(first_s + np.cumsum(network.rng.lognormal(6, 2, count)), talks)
        network.add(story, line, starts, talks, services[int(SERVICES ** network.rng.random()) - 1])


def bedside_phone(network: Operator) -> None:
    """A household rings a relative in hospital every day, on a costly home number."""
    habit = replace(FAMILY, calls_a_day=(0.8, 3), talk_s=(300, 1000), circle=(1, 1.5), rhythm=WAKING)
    country = [_costly(network)]
    follow(network, "bedside_phone", habit, household(network), country, network.onset(WAKING), network.amount((4, 20)))


def conference_line(network: Operator) -> None:
    """Somebody at work takes to joining long meetings on the costly home numbers of free conference services."""
    habit = replace(
        FOREIGN_DESK, calls_a_day=(0.3, 1.5), talk_s=(1200, 3000), talk_sigma=(0.3, 0.6), outgoing=(0.998, 0.999)
    )
    line = network.rng.choice(network.lines("extension", "switchboard"))
    follow(network, "conference_line", habit, line, [_costly(network)], network.onset(OFFICE))


def friend_abroad(network: Operator) -> None:
    """Somebody has met someone, and rings the one number on most evenings."""
    habit = replace(FAMILY, calls_a_day=(0.5, 2), talk_s=(500, 1800), circle=(1, 1.2))
    follow(network, "friend_abroad", habit, household(network), [network.country(5, 4, 1)], network.onset(EVENING))


def guest(network: Operator) -> None:
    """A visitor stays for some weeks, and rings friends and family at home."""
    habit = replace(FAMILY, calls_a_day=(1, 4), circle=(5, 20), strangers=(0.05, 0.2))
    country = [network.country(4, 5, 1)]
    follow(network, "guest", habit, household(network), country, network.onset(EVENING), network.amount((7, 25)))


def new_supplier(network: Operator) -> None:
    """A firm looks for a supplier in a new country, and goes on ringing many people there."""
    habit = replace(FOREIGN_DESK, calls_a_day=(1, 6), strangers=(0.3, 0.6))
    line = network.rng.choice(network.lines("extension", "switchboard"))
    follow(network, "new_supplier", habit, line, [network.country(5, 4, 1)], network.onset(OFFICE))


# How often each happens in four weeks among 1,500 lines.
EVENTS: dict[Callable[[Operator], None], float] = {
    bedside_phone: 2,
    conference_line: 3,
    friend_abroad: 3,
    guest: 2,
    new_supplier: 3,
}
FRAUDS: dict[Callable[[Fraudster], None], float] = {low_and_slow: 4, call_resale: 4, home_pumping: 4}
