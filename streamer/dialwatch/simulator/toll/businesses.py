"""Honest businesses that look like the costless frauds. Each is a new line. Times are seconds on the local clock."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dialwatch.simulator.habits import DAY_S, HOUR_S, NUMBERS, OFFICE, SHIFT, WAKING, Habit, Rhythm, dial
from dialwatch.simulator.toll.honest import FOREIGN_DESK, SWITCHBOARD, follow
from dialwatch.simulator.toll.network import EVERYDAY, Operator
from dialwatch_core.calls import IN, OUT

SHARE_OF_LINES = 1 / 150
NEW_CUSTOMERS = 0.2  # the share of them that join while the traffic runs
OUTAGE_EVERY_DAYS = 56  # at an inbound call centre
HELP_LINES = 300
HELP_LINE_EVERY_DAYS = 12  # on an average line

COURIER = Habit(
    calls_a_day=(30, 120),
    talk_s=(15, 40),
    talk_sigma=(0.6, 0.9),
    unanswered=(0.2, 0.4),
    outgoing=(0.7, 0.9),
    strangers=(0.7, 0.92),
    redials=(0.2, 0.4),
    rhythm=SHIFT,
)
SALES_DESK = Habit(
    calls_a_day=(50, 180),
    burst=(5, 20),
    pause_s=(20, 70),
    talk_s=(30, 90),
    unanswered=(0.4, 0.7),
    outgoing=(0.85, 0.96),
    strangers=(0.6, 0.9),
    redials=(0.02, 0.1),
    rhythm=OFFICE,
)
HOTEL = replace(
    SWITCHBOARD,
    calls_a_day=(60, 300),
    outgoing=(0.3, 0.6),
    strangers=(0.6, 0.85),
    rhythm=Rhythm({3: 0.1, 8: 1, 14: 0.7, 19: 1, 23: 0.4}),
)
RUSH_AT_OPENING = Rhythm({7: 0.01, 8: 4, 9: 1.5, 12: 1, 17: 0.8, 20: 0.01}, weekend=0.2)
RUSH_IN_THE_EVENING = Rhythm({2: 0.1, 10: 0.3, 16: 0.6, 19: 3, 22: 0.6}, weekend=1.5)


class Business:
    """One such line, and the steps that the kinds share."""

    def __init__(self, network: Operator, kind: str, new: bool) -> None:
        self.network = network
        self.rng = network.rng
        self.style = network.variant.costless
        self.joined_s = network.onset(OFFICE) if new else network.begin_s
        self.line = network.new_line(kind, self.joined_s)
        self.story = network.begin_story(f"new_{kind}" if new else kind, fraud=False)

    @property
    def days(self) -> range:
        """The start of each day of its use."""
        return range(int(self.joined_s) // DAY_S * DAY_S, self.network.end_s, DAY_S)

    def daily(self, rhythm: Rhythm, a_day: float) -> np.ndarray:
        """Starts of calls, with busy and quiet days."""
        starts = []
        for day_s in self.days:
            share = np.diff(rhythm.clock(np.array([day_s, day_s + DAY_S])))[0]
            count = self.rng.poisson(a_day * share * self.rng.lognormal(0, 0.2))
            starts.append(self.network.times(rhythm, day_s, day_s + DAY_S, count))
        return np.concatenate(starts)

    def keep(self, habit: Habit) -> None:
        span = (np.array([self.joined_s]), np.array([self.network.end_s]))
        calls = dial(self.rng, habit, np.array([self.line]), *span)
        peers = self.network.home.ordinary(calls["peer"] % NUMBERS)
        self.network.add(self.story, self.line, calls["start"], calls["talk"], peers, calls["direction"])

    def rung_back(self, starts: np.ndarray, peers: np.ndarray, share: float) -> None:
        back = self.rng.random(len(starts)) < share
        count = int(back.sum())
        talks = self.network.talks(45, 1.0, count, unanswered=0.2)
        self.network.add(
            self.story, self.line, starts[back] + self.rng.lognormal(7, 1.3, count), talks, peers[back], IN
        )


def predictive_dialler(business: Business) -> None:
    """A machine dials ahead of a room of agents, tries a number again on later days, and drops answering machines."""
    network, rng = business.network, business.rng
    starts = business.daily(SHIFT if network.chance(0.5) else OFFICE, network.amount(business.style.dialled_a_day))
    count = len(starts)
    leads = network.strangers(count + 1)
    tried_before = rng.random(count) < network.amount((0.15, 0.6))
    peers = leads[np.maximum(np.arange(count) - tried_before * rng.integers(1, 3000, count), 0)]
    spoken = network.talks(network.amount((35, 130)), 1.1, count)
    talks = np.where(rng.random(count) < network.amount((0.25, 0.55)), network.talks(4, 0.4, count), spoken)
    talks *= rng.random(count) >= network.amount((0.45, 0.75))
    pool = network.count(business.style.honest_ids) if network.chance(0.5) else 1
    shown = rng.choice(network.home.fixed.random_numbers(rng, pool), count)
    invalid = network.amount((0.02, 0.1))
    network.add(business.story, business.line, starts, talks, peers, caller_id=shown, invalid=invalid)
    business.rung_back(starts, peers, network.amount((0.015, 0.06)))


def reminders(business: Business) -> None:
    """On weekdays, at a set hour, a machine reads the same message to everybody who has an appointment."""
    network, rng = business.network, business.rng
    a_day = network.amount(business.style.reminders_a_day)
    patients = network.strangers(round(a_day * network.amount((15, 60))))
    at_s = rng.integers(9, 19) * HOUR_S
    lasts_s = network.amount((0.4, 2.5)) * HOUR_S
    message_s = network.amount((18, 50))
    unanswered = network.amount((0.15, 0.4))
    for day_s in business.days:
        if (day_s // DAY_S + 3) % 7 < 5:
            count = rng.poisson(a_day * rng.lognormal(0, 0.15))
            starts = day_s + at_s + np.arange(count) * lasts_s / a_day
            peers = rng.choice(patients, count)
            network.add(business.story, business.line, starts, network.talks(message_s, 0.35, count, unanswered), peers)
            business.rung_back(starts, peers, 0.05)


def courier(business: Business) -> None:
    """A driver rings each door before arriving."""
    business.keep(COURIER)


def sales_desk(business: Business) -> None:
    """One person works down a list."""
    business.keep(SALES_DESK)


def inbound_centre(business: Business) -> None:
    """Strangers ring all day, and most of all in one hour, when many give up waiting."""
    network, rng = business.network, business.rng
    a_day = network.amount(business.style.received_a_day)
    starts = business.daily((RUSH_AT_OPENING, RUSH_IN_THE_EVENING, SHIFT)[rng.integers(3)], a_day)
    count = len(starts)
    customers = network.strangers(round(a_day * 60))
    served = network.talks(network.amount((50, 300)), 0.9, count, network.amount((0.03, 0.15)))
    talks = np.where(rng.random(count) < network.amount((0.05, 0.2)), network.talks(12, 0.8, count), served)
    directions = np.where(rng.random(count) < network.amount((0.02, 0.12)), OUT, IN)
    network.add(business.story, business.line, starts, talks, rng.choice(customers, count), directions)
    for _ in range(rng.poisson(len(business.days) / OUTAGE_EVERY_DAYS)):
        _outage_day(business, customers, a_day)


def _outage_day(business: Business, customers: np.ndarray, a_day: float) -> None:
    """The firm's service fails. Its customers ring, hear a recording or the busy tone, and try again."""
    network, rng = business.network, business.rng
    first_s = network.times(SHIFT, business.joined_s, network.end_s, 1)[0]
    callers = round(a_day * network.amount((0.7, 3)))
    tries = rng.geometric(0.55, callers)
    count = int(tries.sum())
    starts = first_s + np.repeat(rng.gamma(2, network.amount((0.4, 2)) * HOUR_S, callers), tries)
    talks = network.talks(network.amount((20, 70)), 1.1, count, network.amount((0.2, 0.55)))
    peers = np.repeat(rng.choice(customers, callers), tries)
    story = network.begin_story("outage_day", fraud=False)
    network.add(story, business.line, starts + rng.exponential(300, count), talks, peers, IN)


def hotel(business: Business) -> None:
    """Guests and staff call strangers at all hours, and toll-free numbers and other countries too."""
    network = business.network
    business.keep(HOTEL)
    starts = business.daily(HOTEL.rhythm, network.amount((3, 20)))
    talks = network.talks(240, 1.1, len(starts), unanswered=0.05)
    network.add(business.story, business.line, starts, talks, _help_lines(network, len(starts)))
    guests = replace(FOREIGN_DESK, strangers=(0.5, 0.8), outgoing=(0.6, 0.9), rhythm=HOTEL.rhythm)
    follow(network, "hotel", guests, business.line, [network.country(10, 2, 0.3) for _ in range(12)])


def bridge_office(business: Business) -> None:
    """An office whose meetings are on a few toll-free conference bridges, which several people dial at once."""
    network, rng = business.network, business.rng
    business.keep(SWITCHBOARD)
    meetings = business.daily(OFFICE, network.amount(business.style.meetings_a_day)) // 1800 * 1800
    people = rng.geometric(0.4, len(meetings))
    count = int(people.sum())
    bridges = rng.choice(network.home.toll_free.random_numbers(rng, network.count((1, 5))), len(meetings))
    lengths = np.repeat(network.talks(2400, 0.45, len(meetings)), people) * rng.uniform(0.85, 1, count)
    starts = np.repeat(meetings, people) + rng.normal(30, 90, count)
    network.add(business.story, business.line, starts, lengths, np.repeat(bridges, people))


def _help_lines(network: Operator, count: int) -> np.ndarray:
    """Toll-free numbers of banks and shops, a few of which get most calls."""
    return network.home.toll_free.numbers((HELP_LINES ** network.rng.random(count)).astype(np.int64) * 387_420_489)


def add_help_line_calls(network: Operator) -> None:
    """Anybody may ring a toll-free number, and wait in its queue."""
    count = round(len(network.roles) * (network.end_s - network.begin_s) / DAY_S / HELP_LINE_EVERY_DAYS)
    lines = network.rng.integers(len(network.roles), size=count)
    starts = network.times(WAKING, network.begin_s, network.end_s, count)
    network.add(EVERYDAY, lines, starts, network.talks(270, 1.1, count, 0.05), _help_lines(network, count))


# Each kind's share of these businesses.
KINDS: dict[Callable[[Business], None], float] = {
    predictive_dialler: 0.13,
    reminders: 0.15,
    courier: 0.17,
    sales_desk: 0.17,
    inbound_centre: 0.14,
    hotel: 0.1,
    bridge_office: 0.14,
}
