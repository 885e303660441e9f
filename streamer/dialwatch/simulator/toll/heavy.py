"""Lines that honestly spend much abroad, and raids that hide on them. Times are seconds on the local clock."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dialwatch.simulator.habits import AFTER_HOURS, ALL_HOURS, DAY_S, HOUR_S, WAKING
from dialwatch.simulator.toll.destinations import BY_NAME, PricedDestination
from dialwatch.simulator.toll.frauds import Fraudster
from dialwatch.simulator.toll.honest import BOOTHS, EXPORTS, follow
from dialwatch.simulator.toll.network import Operator
from dialwatch_core.calls import OUT

ALLOWED_AFTER = 0.1  # of the traffic's length: the operator has by then seen the line alert, and looked into it
ALLOWED_HABITS = (replace(BOOTHS, calls_a_day=(30, 120)), replace(EXPORTS, calls_a_day=(40, 150), outgoing=(0.8, 0.95)))
SURGE = 10  # times a usual day's minutes


def _convert(network: Operator, role: str, share: float) -> np.ndarray:
    """Give some households another role, each with an account of its own."""
    households = [line for line in network.lines("household").tolist() if line not in network.countries]
    lines = network.some(network.least_attacked(np.array(households)), share * len(network.roles))
    network.roles[lines] = role
    network.account[lines] = network.account.max() + 1 + np.arange(len(lines))
    return lines


def _countries(network: Operator, count: int, mix: tuple[float, float, float]) -> list[PricedDestination]:
    """Different ones, of which one at least is high-cost."""
    return list(dict.fromkeys([*(network.country(*mix) for _ in range(count)), network.country(0, 0, 1)]))


def _carry(network: Operator, story: int, line: int, country: PricedDestination, starts: np.ndarray) -> None:
    """Calls of the many people behind a trunk. A few numbers are called daily, and most only once."""
    ranks = (50_000 ** np.sqrt(network.rng.random(len(starts)))).astype(np.int64)
    talks = network.talks(160, 1.1, len(starts), unanswered=0.4)
    network.add(story, line, starts, talks, country.numbers((ranks + line * 50_000) * 387_420_489))


def add_trunks(network: Operator) -> None:
    """A reseller or a calling-card firm sends all its foreign calls down one line."""
    variant = network.variant
    for line in _convert(network, "trunk", variant.trunks).tolist():
        story = network.begin_story("trunk", fraud=False)
        countries = network.countries[line] = _countries(network, network.count((15, 40)), variant.trunk_mix)
        shares = 1 / np.arange(2, len(countries) + 2)
        a_day = network.amount(variant.trunk_calls_a_day) * shares / shares.sum()
        for day_s in range(network.begin_s, network.end_s, DAY_S):
            busy = network.rng.lognormal(0, 0.15) * network.rng.lognormal(0, 0.2, len(countries))
            for country, count in zip(countries, network.rng.poisson(a_day * busy), strict=True):
                _carry(network, story, line, country, network.times(WAKING, day_s, day_s + DAY_S, count))


def add_allowed_lines(network: Operator) -> None:
    """Call shops and traders, whose habits the operator puts on the allow-list."""
    for line in _convert(network, "allowed", network.variant.allowed).tolist():
        countries = network.countries[line] = _countries(network, network.count((3, 12)), (1, 4, 5))
        follow(network, "allowed", ALLOWED_HABITS[network.chance(0.5)], line, countries)
        network.allowed_s[line] = network.begin_s + int(ALLOWED_AFTER * (network.end_s - network.begin_s))


def _usual_day(network: Operator, line: int, country: PricedDestination) -> tuple[float, float]:
    """The line's honest calls to a country in an average day, and their seconds."""
    calls = np.concatenate([part for part in network.calls if len(part) and part["line"][0] == line])
    honest = [index for index, story in enumerate(network.stories) if story.kind in ("trunk", "allowed")]
    calls = calls[np.isin(calls["story"], honest) & (calls["direction"] == OUT)]
    talks = calls["talk"][calls["peer"] // 10**country.digits == int(country.prefix)]
    days = (network.end_s - network.begin_s) / DAY_S
    return len(talks) / days, float(talks.sum()) / days


def feast_day(network: Operator) -> None:
    """On a country's holiday, a trunk carries two to four times its usual calls there."""
    line = int(network.rng.choice(network.lines("trunk")))
    countries = network.countries[line]
    country = countries[network.rng.integers(len(countries))]
    count = round(network.amount((1, 3)) * _usual_day(network, line, country)[0])
    day_s = network.onset(WAKING) // DAY_S * DAY_S
    starts = network.times(WAKING, day_s, day_s + DAY_S, count)
    _carry(network, network.begin_story("feast_day", fraud=False), line, country, starts)


def _victim(attack: Fraudster, role: str) -> int:
    return int(attack.rng.choice(attack.network.least_attacked(attack.network.lines(role))))


def _rent_new(attack: Fraudster, line: int) -> None:
    """Numbers in a destination that the line does not call, if one pays."""
    known = {country.code for country in attack.network.countries[line]}
    targets = [BY_NAME[name] for name in attack.style.targets]
    targets = [target for target in targets if target.code not in known] or targets
    attack.numbers = attack.rent([targets[attack.rng.integers(len(targets))]])


def _rent_familiar(attack: Fraudster, line: int) -> PricedDestination:
    """Numbers in the one of the line's countries on which it spends most, of those that pay well."""
    countries = attack.network.countries[line]
    paying = [country for country in countries if country.name in attack.style.targets or country.rate >= 0.6]
    country = max(paying, key=lambda country: country.rate * _usual_day(attack.network, line, country)[1])
    attack.numbers = attack.rent([country])
    return country


def _raid_trunk(attack: Fraudster, line: int) -> None:
    """A trunk has more channels to fill than a switchboard."""
    network = attack.network
    channels = round(network.amount((1.5, 4)) * network.amount(attack.style.trunks))
    attack.redial(line, network.onset(ALL_HOURS, 0.12, 0.8), network.amount(attack.style.raid_hours), channels)


def trunk_new(attack: Fraudster) -> None:
    """A switchboard behind a trunk is raided, to a destination that the trunk does not carry."""
    line = _victim(attack, "trunk")
    _rent_new(attack, line)
    _raid_trunk(attack, line)


def trunk_familiar(attack: Fraudster) -> None:
    """The same, to a country that the trunk carries every day."""
    line = _victim(attack, "trunk")
    _rent_familiar(attack, line)
    _raid_trunk(attack, line)


def allowed_tested(attack: Fraudster) -> None:
    """One short call shows that an allowed line reaches a new destination. The raid comes some days later."""
    network = attack.network
    line = _victim(attack, "allowed")
    _rent_new(attack, line)
    first_s = network.onset(AFTER_HOURS, 0.27, 0.65)
    test_s = first_s - network.amount((1.2, 4)) * DAY_S
    attack.call(line, np.array([test_s]), network.talks(6, 0.4, 1))
    attack.redial(line, first_s, network.amount(attack.style.raid_hours), network.count(attack.style.trunks))


def allowed_surge(attack: Fraudster) -> None:
    """An allowed line is raided for about ten times its usual day's minutes to a country that it calls anyway."""
    network = attack.network
    line = _victim(attack, "allowed")
    _, usual_s = _usual_day(network, line, _rent_familiar(attack, line))
    hours = max(SURGE * usual_s / HOUR_S, 1)
    channels = int(np.ceil(hours / min(network.amount(attack.style.raid_hours), 24)))
    attack.redial(line, network.onset(AFTER_HOURS, 0.27, 0.65), hours / channels, channels)


# How often each happens in four weeks among 1,500 lines.
EVENTS: dict[Callable[[Operator], None], float] = {feast_day: 2}
FRAUDS: dict[Callable[[Fraudster], None], float] = {
    trunk_new: 1,
    trunk_familiar: 1,
    allowed_tested: 2,
    allowed_surge: 2,
}
