"""Toll frauds. Each calls numbers whose holder shares the revenue. Times are seconds on the local clock."""

from collections.abc import Callable

import numpy as np

from dialwatch.simulator.habits import AFTER_HOURS, ALL_HOURS, DAY_S, EVENING, HOUR_S, OFFICE, WAKING
from dialwatch.simulator.toll.destinations import BY_NAME, PricedDestination
from dialwatch.simulator.toll.network import Operator, in_turn
from dialwatch_core.calls import IN

PBX_ROLES = ("switchboard", "exporter", "call_centre")


class Fraudster:
    """One fraud: the numbers that it rents, the length of its calls, and the steps that the kinds share."""

    def __init__(self, network: Operator, kind: str) -> None:
        self.network = network
        self.rng = network.rng
        self.style = network.variant.style
        self.story = network.begin_story(kind, fraud=True)
        self.median_talk_s = network.amount(self.style.talk_s)
        self.talk_sigma = network.amount(self.style.talk_sigma)
        self.unanswered = network.amount((0.03, 0.35))
        self.numbers = self.rent([self.target() for _ in range(network.count((1, 2.4)))])

    def target(self) -> PricedDestination:
        return BY_NAME[self.rng.choice(self.style.targets)]

    def rent(self, destinations: list[PricedDestination], ranges: int | None = None) -> np.ndarray:
        """Numbers in a few blocks, which are shared out among the destinations."""
        self.destinations = destinations
        blocks = []
        for index in range(ranges or self.network.count(self.style.ranges)):
            destination = destinations[index % len(destinations)]
            number = int(destination.random_numbers(self.rng, 1)[0])
            is_foreign = destination.code != self.network.home.fixed.code
            if is_foreign and self.network.chance(self.style.unallocated):
                unit = 10 ** (len(destination.lead) + destination.digits)
                number = int(destination.code) * unit + int(self.rng.integers(unit // 5, unit))
            size = 10 ** int(self.rng.choice(self.style.range_digits))
            blocks.append(number // size * size + self.rng.integers(size, size=self.network.count(self.style.numbers)))
        return np.concatenate(blocks)

    def victim(self, *roles: str, untouched: bool = False) -> int:
        """A line in use from the start. On a line that calls abroad, the fraud uses its countries if they pay."""
        network = self.network
        lines = [line for line in network.lines(*roles).tolist() if network.joined_s[line] == network.begin_s]
        if untouched:
            lines = network.least_attacked(np.array(lines)).tolist()
        with_habits = [line for line in lines if line in network.countries]
        if not (with_habits and network.chance(self.style.camouflaged)):
            return int(self.rng.choice(lines))
        line = int(self.rng.choice(with_habits))
        if paying := [country for country in network.countries[line] if country.name in self.style.targets]:
            self.numbers = self.rent(paying)
        return line

    def talks(self, count: int) -> np.ndarray:
        return self.network.talks(self.median_talk_s, self.talk_sigma, count, self.unanswered)

    def call(self, line: int | np.ndarray, starts: np.ndarray, talks: np.ndarray) -> None:
        self.network.add(self.story, line, starts, talks, self.rng.choice(self.numbers, len(starts)))

    def maybe_test(self, line: int, raid_s: float) -> None:
        """Short calls some hours or days before a raid, to learn which destinations the line can reach."""
        if not self.network.chance(self.style.tested):
            return
        count = self.network.count((2, 8))
        tried = [self.target().random_numbers(self.rng, 1)[0] for _ in range(count - 1)]
        talks = self.network.talks(8, 0.7, count, unanswered=0.5)
        first_s = raid_s - self.network.amount((0.5, 72)) * HOUR_S
        self.network.add(self.story, line, in_turn(np.full(count, first_s), talks), talks, [*tried, self.numbers[0]])

    def redial(self, line: int, first_s: float, hours: float, trunks: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Keep that many calls up for that long. Returns their starts and lengths."""
        starts = []
        talks = []
        pause_s = self.network.amount((3, 90))
        ramp_s = self.network.amount((3, 300))
        for trunk in range(trunks):
            lengths = self.talks(int(2 * hours * HOUR_S / self.median_talk_s) + 3)
            busy = lengths + pause_s * self.rng.uniform(0.7, 1.5, len(lengths))
            offsets = trunk * ramp_s + np.cumsum(busy) - busy
            in_time = offsets < hours * HOUR_S
            starts.append(first_s + offsets[in_time])
            talks.append(lengths[in_time])
        self.call(line, np.concatenate(starts), np.concatenate(talks))
        return np.concatenate(starts), np.concatenate(talks)


def pbx_raid(attack: Fraudster) -> None:
    """A hacked switchboard keeps many calls up at once while the office is shut."""
    network = attack.network
    line = attack.victim(*PBX_ROLES)
    first_s = network.onset(AFTER_HOURS)
    attack.maybe_test(line, first_s)
    attack.redial(line, first_s, network.amount(attack.style.raid_hours), network.count(attack.style.trunks))


def serial_raid(attack: Fraudster) -> None:
    """Stolen credentials allow one call at a time, so a machine dials again as soon as each call ends."""
    network = attack.network
    line = attack.victim("household", "extension")
    first_s = network.onset(ALL_HOURS)
    attack.maybe_test(line, first_s)
    attack.redial(line, first_s, 1.5 * network.amount(attack.style.raid_hours))


def hijacked_forward(attack: Fraudster) -> None:
    """The line is forwarded to one rented number, and the attacker rings the line from cheap home numbers."""
    network = attack.network
    line = attack.victim("household", "extension", "switchboard")
    attack.numbers = attack.numbers[:1]
    trunks = min(network.count(attack.style.trunks), network.count((1, 5)))
    starts, talks = attack.redial(line, network.onset(AFTER_HOURS), network.amount(attack.style.raid_hours), trunks)
    callers = network.home.mobile.random_numbers(attack.rng, network.count((1, 6)))
    network.add(attack.story, line, starts - 1, talks, attack.rng.choice(callers, len(starts)), IN)


def account_attack(attack: Fraudster) -> None:
    """Many extensions of one firm make a few calls each."""
    network = attack.network
    first_s = network.onset(AFTER_HOURS)
    spread_s = network.amount((0.3, 5)) * HOUR_S
    for line in network.some(network.firm(), network.count((6, 20))):
        talks = attack.talks(network.count((2, 7)))
        attack.call(line, in_turn(np.full(len(talks), first_s + attack.rng.uniform(0, spread_s)), talks), talks)


def ring(attack: Fraudster) -> None:
    """Unrelated lines, infected or bought for the purpose, make two to four calls each to the same blocks."""
    network = attack.network
    lines = network.some(network.lines("household", "extension"), network.count((8, 40)))
    first_s = network.onset(ALL_HOURS)
    onsets = network.times(ALL_HOURS, first_s, first_s + network.amount((0.3, 4)) * DAY_S, len(lines))
    attack.median_talk_s = min(attack.median_talk_s, network.amount((200, 900)))
    for line, onset_s in zip(lines, onsets, strict=True):
        talks = attack.talks(network.count((2, 4)))
        attack.call(line, in_turn(onset_s + np.cumsum(attack.rng.exponential(HOUR_S, len(talks))), talks), talks)


def wangiri(attack: Fraudster) -> None:
    """Rented numbers ring many lines once. Those who ring back are kept listening to a recording."""
    network = attack.network
    everyone = network.lines("household", "extension")
    lines = network.some(everyone, network.amount((0.08, 0.5)) * len(everyone))
    first_s = network.onset(ALL_HOURS)
    rings = network.times(ALL_HOURS, first_s, first_s + network.amount((1, 30)) * HOUR_S, len(lines))
    peers = attack.rng.choice(attack.rent([attack.target()], network.count((1, 3))), len(lines))
    picked_up = attack.rng.random(len(lines)) < 0.04
    network.add(attack.story, lines, rings, picked_up * 2, peers, IN)
    back = attack.rng.random(len(lines)) < network.amount((0.05, 0.2))
    count = int(back.sum())
    noticed = WAKING.between(attack.rng, rings[back] + 20, rings[back] + 30 + attack.rng.lognormal(8, 1.5, count))
    network.add(attack.story, lines[back], noticed, network.talks(80, 0.9, count, 0.1), peers[back])


def trickle(attack: Fraudster) -> None:
    """A few calls a day for a week or more, in the hope that nobody reads the bill."""
    network = attack.network
    line = attack.victim("household", "extension", *PBX_ROLES)
    rhythm = EVENING if network.chance(0.5) else ALL_HOURS
    first_s = network.onset(rhythm)
    days = network.amount((6, 20))
    attack.median_talk_s = min(attack.median_talk_s, network.amount((200, 900)))
    talks = attack.talks(round(days * network.amount((1.5, 6))))
    attack.call(line, in_turn(network.times(rhythm, first_s, first_s + days * DAY_S, len(talks)), talks), talks)


def home_premium(attack: Fraudster) -> None:
    """A raid on premium-rate numbers in the home country, which a bar on foreign calls does not stop."""
    network = attack.network
    line = attack.victim("household", "extension", "switchboard")
    attack.numbers = attack.rent([network.home.premium], 1)
    attack.median_talk_s = min(attack.median_talk_s, 1200)
    trunks = network.count((1, 4)) if network.roles[line] == "switchboard" else 1
    attack.redial(line, network.onset(EVENING), network.amount(attack.style.raid_hours), trunks)


def office_hours(attack: Fraudster) -> None:
    """Calls of ordinary lengths, hidden in a busy switchboard's working day."""
    network = attack.network
    line = attack.victim(*PBX_ROLES)
    first_s = network.onset(OFFICE)
    days = network.amount((1.5, 7))
    count = round(days * network.amount((10, 50)))
    talks = network.talks(network.amount((150, 600)), 0.7, count, attack.unanswered)
    attack.call(line, network.times(OFFICE, first_s, first_s + days * DAY_S, count), talks)


def first_raid(attack: Fraudster) -> None:
    """The hole is never closed, so the raider comes back 3 to 10 days after leaving. That is a story of its own."""
    network = attack.network
    is_pbx = network.chance(0.5)
    line = attack.victim(*(PBX_ROLES if is_pbx else ("household", "extension")), untouched=True)
    rhythm = AFTER_HOURS if is_pbx else ALL_HOURS

    def raid(by: Fraudster, first_s: float) -> float:
        trunks = network.count(by.style.trunks) if is_pbx else 1
        starts, talks = by.redial(line, first_s, network.amount(by.style.raid_hours), trunks)
        return float((starts + talks).max())

    first_s = network.onset(rhythm, within=0.55)
    attack.maybe_test(line, first_s)
    ended_s = raid(attack, first_s)
    again = Fraudster(network, "repeat_raid")
    if network.chance(attack.style.same_numbers):
        again.numbers = attack.numbers
    elif network.chance(0.5):
        again.numbers = again.rent(attack.destinations)
    raid(again, network.times(rhythm, ended_s + 3 * DAY_S, ended_s + 10 * DAY_S, 1)[0])


FRAUDS: tuple[Callable[[Fraudster], None], ...] = (
    pbx_raid,
    serial_raid,
    hijacked_forward,
    account_attack,
    ring,
    wangiri,
    trickle,
    home_premium,
    office_hours,
)
