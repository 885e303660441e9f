"""Simulated calls for the benchmark, and the topic that holds them."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer

from tools.bench import topics

DAY_SECONDS = 86_400
FIRST_SECOND = 1_578_268_800  # Monday 6 January 2020, 00:00 UTC
HOURLY = np.array([2, 1, 1, 1, 1, 2, 4, 8, 14, 19, 21, 21, 20, 19, 19, 20, 21, 22, 21, 18, 14, 10, 6, 3])
Message = tuple[str, str]  # key, value

REGION = "GB"
HOME_LINES = 10**8
HOME_RATE = 0.01
FOREIGN_SHARE = 0.05
ONE_LINE_IN = 5  # has contacts abroad
RAIDS_A_DAY = 10
RAID_CALLS = 30
RINGING_SECONDS = 8


class Country(NamedTuple):
    prefix: int
    digits: int  # after the prefix
    rate: float  # a minute
    percent: int  # of the foreign calls


ABROAD = (
    Country(35387, 7, 0.02, 15),  # Ireland
    Country(1212, 7, 0.01, 15),  # the United States
    Country(9198, 8, 0.02, 12),  # India
    Country(336, 8, 0.02, 10),  # France
    Country(49151, 8, 0.02, 10),  # Germany
    Country(4860, 7, 0.03, 8),  # Poland
    Country(346, 8, 0.02, 6),  # Spain
    Country(92300, 7, 0.10, 7),  # Pakistan
    Country(234803, 7, 0.15, 6),  # Nigeria
    Country(88017, 8, 0.06, 4),  # Bangladesh
    Country(23324, 7, 0.25, 3),  # Ghana
    Country(26377, 7, 0.40, 2),  # Zimbabwe
    Country(25261, 7, 0.60, 2),  # Somalia, where the raids go too
)


class Day(NamedTuple):
    """Columns, in order of call end. Lines and peers are as `number` takes them; times are epoch seconds."""

    line: np.ndarray
    start: np.ndarray
    duration: np.ndarray
    peer: np.ndarray
    outgoing: np.ndarray


def number(line: int) -> str:
    """A home line's number. From HOME_LINES on, the argument is a whole foreign number."""
    return f"+4474{line:08}" if line < HOME_LINES else f"+{line}"


def message(line: int, start: int, duration: int, peer: int, outgoing: bool, ident: int, event: str = "") -> Message:
    subscriber = number(line)
    what = f'"event":"{event}"' if event else f'"duration":{duration}'
    return subscriber, (
        f'{{"subscriber":"{subscriber}","start":{start},{what},"peer":"{number(peer)}",'
        f'"direction":"{"out" if outgoing else "in"}","id":"sw1-{ident:010}"}}'
    )


def write_deck(path: Path) -> Path:
    rows = [("44", HOME_RATE), *((country.prefix, country.rate) for country in ABROAD)]
    path.write_text("prefix,rate\n" + "".join(f"+{prefix},{rate}\n" for prefix, rate in rows))
    return path


def _foreign_numbers(countries: np.ndarray, serials: np.ndarray) -> np.ndarray:
    """`countries` are places in ABROAD."""
    sizes = np.array([10**country.digits for country in ABROAD])[countries]
    return np.array([country.prefix for country in ABROAD])[countries] * sizes + serials % sizes


def with_events(day: Day, idents: list[int]) -> Iterator[Message]:
    """Each call's start, its answer if it has one, and its end, in order of time."""
    records = []
    for line, start, talk, peer, outgoing, ident in zip(*(column.tolist() for column in day), idents, strict=True):
        dialled = start - RINGING_SECONDS
        records.append((dialled, message(line, dialled, 0, peer, outgoing, ident, "start")))
        if talk:
            records.append((start, message(line, start, 0, peer, outgoing, ident, "answer")))
        records.append((start + talk, message(line, start, talk, peer, outgoing, ident)))
    records.sort(key=itemgetter(0))
    return map(itemgetter(1), records)


@dataclass(frozen=True)
class Load:
    """About `days` of traffic make up the `calls` in the topic. The same traffic goes on after that."""

    calls: int = 5_000_000
    subscribers: int = 200_000
    days: int = 35
    seed: int = 0
    first_second: int = FIRST_SECOND  # a midnight in UTC

    @property
    def raids_a_day(self) -> int:
        """A load with fewer subscribers has fewer."""
        return -(-RAIDS_A_DAY * self.subscribers // Load.subscribers)

    def traffic(self) -> Iterator[Day]:
        """Log-normal activity and call lengths, a daily rhythm, a circle of contacts for each line, and some raids."""
        rng = np.random.default_rng(self.seed)
        activity = rng.lognormal(0, 1.2, self.subscribers)
        typical_seconds = rng.lognormal(np.log(65), 0.5, self.subscribers)
        circle = 2 + 3 * np.sqrt(activity)  # the mean rank of the contact called
        shares = [country.percent / 100 for country in ABROAD]
        own_country = rng.choice(len(ABROAD), self.subscribers, p=shares)
        size = max(-(-self.calls // self.days) - RAID_CALLS * self.raids_a_day, 1)  # honest calls a day
        for midnight in itertools.count(self.first_second, DAY_SECONDS):
            line = rng.choice(self.subscribers, size, p=activity / activity.sum())
            second = rng.choice(24, size, p=HOURLY / HOURLY.sum()) * 3600 + rng.integers(0, 3600, size)
            talk = np.minimum(typical_seconds[line] * rng.lognormal(0, 1.1, size), 4 * 3600)
            duration = np.where(rng.random(size) < 0.2, 0, np.ceil(talk)).astype(np.int64)

            contact = line * 7919 + rng.geometric(1 / circle[line]) * 104_729
            is_abroad = (line % ONE_LINE_IN == 0) & (contact % 997 < 997 * FOREIGN_SHARE * ONE_LINE_IN)
            known = np.where(is_abroad, _foreign_numbers(own_country[line], contact), contact % (10 * self.subscribers))
            serial = rng.integers(0, HOME_LINES, size)
            from_anywhere = _foreign_numbers(rng.choice(len(ABROAD), size, p=shares), serial)
            stranger = np.where(rng.random(size) < FOREIGN_SHARE, from_anywhere, serial)
            peer = np.where(rng.random(size) < 0.1, stranger, known)

            honest = Day(line, midnight + second - duration, duration, peer, rng.random(size) < 0.55)
            day = Day(*map(np.concatenate, zip(honest, self._raids(midnight, rng), strict=True)))
            # No line ends two calls in one second, so that its counts at a call's end have one right answer.
            _, order = np.unique((day.start + day.duration) * self.subscribers + day.line, return_index=True)
            yield Day(*(column[order] for column in day))

    def _raids(self, midnight: int, rng: np.random.Generator) -> Day:
        """Each is an hour of long calls to one range, at night."""
        raids = self.raids_a_day
        size = raids * RAID_CALLS
        line = rng.integers(0, self.subscribers, raids).repeat(RAID_CALLS)
        start = midnight + rng.integers(0, 4 * 3600, raids).repeat(RAID_CALLS) + rng.integers(0, 3600, size)
        serial = 10_000 * rng.integers(0, 1000, raids).repeat(RAID_CALLS) + rng.integers(0, 50, size)
        peer = _foreign_numbers(np.full(size, len(ABROAD) - 1), serial)
        return Day(line, start, rng.integers(300, 1500, size), peer, np.ones(size, bool))

    def days_in_topic(self) -> Iterator[Day]:
        left = self.calls
        for day in self.traffic():
            yield Day(*(column[:left] for column in day))
            left -= len(day.line)
            if left <= 0:
                return

    @cached_property
    def columns(self) -> Day:
        """The calls in the topic."""
        return Day(*map(np.concatenate, zip(*self.days_in_topic(), strict=True)))

    def messages(self) -> Iterator[Message]:
        """They never end."""
        idents = itertools.count()
        for day in self.traffic():
            yield from map(message, *(column.tolist() for column in day), idents)

    def messages_with_events(self) -> Iterator[Message]:
        """Of the calls in the topic."""
        idents = itertools.count()
        for day in self.days_in_topic():
            yield from with_events(day, list(itertools.islice(idents, len(day.line))))


def producer(bootstrap: str, linger_ms: int) -> Producer:
    return Producer(
        {
            "bootstrap.servers": bootstrap,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "enable.idempotence": True,
            "linger.ms": linger_ms,
            "queue.buffering.max.messages": 0,  # limited by bytes alone
            "delivery.report.only.error": True,
        }
    )


@contextmanager
def trickle(bootstrap: str, topic: str, messages: Iterator[tuple[str | None, str]], seconds: float) -> Iterator[None]:
    """Send one message every so many seconds, until the block ends."""
    done = threading.Event()

    def send() -> None:
        client = producer(bootstrap, linger_ms=0)
        while not done.wait(seconds):
            key, value = next(messages)
            client.produce(topic, value, key)
        client.flush(topics.TIMEOUT_SECONDS)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


def preload(bootstrap: str, topic: str, messages: Iterable[Message]) -> int:
    """Create the topic and fill it; return the number of calls."""
    topics.create(bootstrap, topic)
    return append(bootstrap, topic, messages)


def append(bootstrap: str, topic: str, messages: Iterable[Message], sent: int = 0) -> int:
    """To a topic that holds `sent` calls. Return the number that it then holds."""
    client = producer(bootstrap, linger_ms=20)
    for key, value in messages:
        client.produce(topic, value, key)
        sent += 1
        if sent % 200_000 == 0:  # librdkafka slows down as its queue grows
            client.flush(120)
    client.flush(120)
    if (stored := topics.size(bootstrap, topic)) != sent:
        raise RuntimeError(f"{topic} holds {stored} of the {sent} calls sent")
    return sent
