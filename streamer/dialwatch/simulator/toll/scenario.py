"""From a variant and a seed to priced and marked traffic. Times in the result are epoch milliseconds."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import IPv4Address
from typing import Any, TypeVar

import numpy as np

from dialwatch.errors import UserError
from dialwatch.simulator.habits import HOUR_S
from dialwatch.simulator.simulation import MONDAY, MOST_SUBSCRIBER_DAYS, require
from dialwatch.simulator.toll import businesses, heavy, signalling, slow
from dialwatch.simulator.toll.costless import FRAUDS as COSTLESS_FRAUDS
from dialwatch.simulator.toll.destinations import Deck, look_up, make_deck
from dialwatch.simulator.toll.frauds import FRAUDS, Fraudster, first_raid
from dialwatch.simulator.toll.honest import EVENTS, add_everyday_calls
from dialwatch.simulator.toll.network import EVERYDAY, Operator, Storyline
from dialwatch.simulator.toll.variants import VARIANTS
from dialwatch.simulator.traffic import Traffic
from dialwatch_core.calls import DAY, MINUTE, OUT, SECOND, Calls, Texts
from dialwatch_core.learning.labels import Label

USUAL_LINE_DAYS = 1500 * 28
FRAUDS_OF_EACH_KIND = 3  # in that many line-days
MOST_LINES = 100_000
LINES_LABELLED = 3  # of one story
# Each fraud of hard traffic, and how often it happens in USUAL_LINE_DAYS.
HARD_FRAUDS = {first_raid: 3, **heavy.FRAUDS, **slow.FRAUDS}


@dataclass(frozen=True, eq=False, repr=False)
class TollTraffic(Traffic):
    """Traffic with accounts, prices, and the truth about each call."""

    region: str
    timezone: str
    deck: Deck
    accounts: list[str]  # of each line; empty text if the operator has none
    rate: np.ndarray  # of each call's peer, a minute
    story: np.ndarray  # of each call: an index into `stories`, or -1
    stories: list[Storyline]  # the frauds and the honest look-alikes
    allowed: dict[str, int]  # the lines whose habits the operator allows, and from when
    # Of each call, in traffic with costless frauds. The first two are str objects, empty on incoming calls.
    caller_id: np.ndarray | None = None
    source_ip: np.ndarray | None = None
    sip_code: np.ndarray | None = None

    @property
    def cost(self) -> np.ndarray:
        """Outgoing calls are billed by the second."""
        return self.rate * self.duration / MINUTE * (self.direction == OUT)

    @property
    def frauds(self) -> list[Storyline]:
        """Those that made a call before the traffic ended."""
        present = np.unique(self.story[self.story != EVERYDAY]).tolist()
        return [self.stories[index] for index in present if self.stories[index].fraud]

    @property
    def signalling(self) -> dict[str, np.ndarray]:
        """Those of the three columns that it has, by name."""
        return {name: column for name in signalling.SIGNALLING if (column := getattr(self, name)) is not None}

    def calls(self) -> Calls:
        lines = self.subscriber.tolist()
        columns: dict[str, Any] = {
            name: Texts.of(column.tolist()) if column.dtype == object else column
            for name, column in self.signalling.items()
        }
        return Calls.of(
            Texts.of([self.names[line] for line in lines]),
            self.start,
            self.duration,
            Texts.of(self.peer.tolist()),
            self.direction,
            Texts.of([str(number) for number in self.id.tolist()]),
            Texts.of([self.accounts[line] for line in lines]),
            **columns,
        )

    def records(self) -> Iterator[dict[str, Any]]:
        """A fraud's calls also carry `fraud` and `fraud_kind`, which no detector reads."""
        columns = self.signalling
        for row, (record, line, story) in enumerate(zip(super().records(), self.subscriber, self.story, strict=True)):
            record.update((name, value) for name, column in columns.items() if (value := column.item(row)))
            if self.accounts[line]:
                record["account"] = self.accounts[line]
            if story != EVERYDAY and self.stories[story].fraud:
                record["fraud"] = self.stories[story].id
                record["fraud_kind"] = self.stories[story].kind
            yield record


Priced = TypeVar("Priced", bound=TollTraffic)


def simulate_toll_fraud(
    subscribers: int = 1500,
    days: float = 28,
    *,
    variant: str = "development",
    seed: int = 0,
    start: int = MONDAY,
    hard: bool = False,
    costless: bool = False,
) -> TollTraffic:
    """Simulate one of the operators in VARIANTS. The same settings give the same traffic.

    The numbers of frauds and of honest events grow with subscribers times days. `hard` adds repeat raids, heavy
    callers and raids on them, and slow frauds with their look-alikes. `costless` adds robocalls, SIM boxes, pumping of
    toll-free numbers and floods, with their look-alikes on lines beyond `subscribers`, and gives calls a caller id, a
    source address and a SIP code. Each leaves the other calls as they were.
    """
    if variant not in VARIANTS:
        raise UserError(f"unknown scenario {variant!r}; choose from {', '.join(VARIANTS)}")
    require("subscribers", subscribers, 50, MOST_LINES)
    require("days", days, 1, 3650)
    require("subscribers times days", subscribers * days, 0, MOST_SUBSCRIBER_DAYS)
    require("seed", seed, 0)
    operator = VARIANTS[variant]
    seeds = [seed, list(VARIANTS).index(variant)]
    rng = np.random.default_rng(seeds)
    offset_s = operator.home.utc_offset_hours * HOUR_S
    network = Operator(rng, operator, subscribers, -(-start // SECOND) + offset_s, days)
    size = subscribers * days / USUAL_LINE_DAYS

    add_everyday_calls(network)
    for event, usual in EVENTS.items():
        for _ in range(_round_by_chance(rng, size * usual * operator.events.get(event.__name__, 1))):
            event(network)
    for fraud in FRAUDS:
        expected = size * FRAUDS_OF_EACH_KIND * operator.frauds.get(fraud.__name__, 1)
        for _ in range(max(1, _round_by_chance(rng, expected))):
            fraud(Fraudster(network, fraud.__name__))
    if hard:
        _add_hard_traffic(network, seeds, size)
    deck = make_deck(rng, operator.home, operator.markup, operator.zones)
    if costless:
        _add_costless_traffic(network, seeds, size)
        deck[operator.home.toll_free.prefix] = (0.0, operator.home.toll_free.name)
    return with_labels(rng, _traffic_of(network, deck, offset_s, costless))


def _use_stream(network: Operator, seeds: list[int], name: str) -> np.random.Generator:
    """Each kind draws from a random stream of its own, so that a new kind does not reshuffle the others."""
    network.rng = np.random.default_rng([*seeds, zlib.crc32(name.encode())])
    return network.rng


def _add_hard_traffic(network: Operator, seeds: list[int], size: float) -> None:
    use_stream = partial(_use_stream, network, seeds)
    for add in (heavy.add_trunks, heavy.add_allowed_lines, slow.add_service_calls):
        use_stream(add.__name__)
        add(network)
    for event, usual in (heavy.EVENTS | slow.EVENTS).items():
        for _ in range(_round_by_chance(use_stream(event.__name__), size * usual)):
            event(network)
    for fraud, usual in HARD_FRAUDS.items():
        for _ in range(max(1, _round_by_chance(use_stream(fraud.__name__), size * usual))):
            fraud(Fraudster(network, fraud.__name__))


def _add_costless_traffic(network: Operator, seeds: list[int], size: float) -> None:
    use_stream = partial(_use_stream, network, seeds)
    expected = len(network.roles) * businesses.SHARE_OF_LINES
    for kind, share in businesses.KINDS.items():
        for _ in range(_round_by_chance(use_stream(kind.__name__), expected * share)):
            kind(businesses.Business(network, kind.__name__, network.chance(businesses.NEW_CUSTOMERS)))
    use_stream("help lines")
    businesses.add_help_line_calls(network)
    for name, fraud in COSTLESS_FRAUDS.items():
        for _ in range(max(1, _round_by_chance(use_stream(name), size))):
            fraud(network, network.begin_story(name, fraud=True, costless=True))
    use_stream("signalling")


def _round_by_chance(rng: np.random.Generator, expected: float) -> int:
    return int(expected + rng.random())


def _traffic_of(network: Operator, deck: Deck, offset_s: int, signalled: bool) -> TollTraffic:
    """The calls that fall within their line's time of use, in order of end."""
    operator = network.variant
    calls = np.concatenate(network.calls)
    calls = calls[calls["start"] >= network.joined_s[calls["line"]]]
    calls = calls[calls["start"] + calls["talk"] <= network.end_s]
    calls = calls[np.argsort(calls["start"] + calls["talk"], kind="stable")]
    numbers, which = np.unique(calls["peer"], return_inverse=True)
    digits = [str(number) for number in numbers.tolist()]
    names = [f"+{number}" for number in operator.home.fixed.numbers(np.arange(len(network.roles))).tolist()]
    traffic = TollTraffic(
        names=names,
        subscriber=calls["line"].copy(),
        start=(calls["start"] - offset_s) * SECOND,
        duration=calls["talk"] * SECOND,
        peer=np.array(["+" + number for number in digits], object)[which],
        direction=calls["direction"].copy(),
        id=np.arange(1, len(calls) + 1),
        labels=[],
        kinds=dict(zip(names, network.roles.tolist(), strict=True)),
        episodes={},
        region=operator.home.region,
        timezone=operator.home.timezone,
        deck=deck,
        accounts=[f"A{account:05d}" if operator.accounts else "" for account in network.account.tolist()],
        rate=np.array([look_up(deck, number)[0] for number in digits])[which],
        story=calls["story"].copy(),
        stories=network.stories,
        allowed={names[line]: (since_s - offset_s) * SECOND for line, since_s in network.allowed_s.items()},
    )
    if not signalled:
        return traffic
    signalling.fill_in(network, calls)
    return replace(
        traffic,
        caller_id=_spelled(calls["caller_id"], "+{}".format),
        source_ip=_spelled(calls["source_ip"], lambda address: str(IPv4Address(address))),
        sip_code=calls["sip_code"].copy(),
    )


def _spelled(values: np.ndarray, spell: Callable[[int], str]) -> np.ndarray:
    distinct, which = np.unique(values, return_inverse=True)
    return np.array([spell(value) if value else "" for value in distinct.tolist()], object)[which]


def with_labels(rng: np.random.Generator, traffic: Priced) -> Priced:
    """Label the lines that paid most in each story, whether it is a fraud or honest, and each costless fraud's line.

    A label describes the end of the line's middle call in the story, and is known about two days later.
    """
    ends = traffic.start + traffic.duration
    cost = traffic.cost
    costless = np.array([story.costless for story in traffic.stories])
    paid = np.flatnonzero(((cost > 0) | costless[traffic.story]) & (traffic.story != EVERYDAY))
    labels = []
    for index, story in enumerate(traffic.stories):
        rows = paid[traffic.story[paid] == index]
        lines, which = np.unique(traffic.subscriber[rows], return_inverse=True)
        for line in lines[np.argsort(-np.bincount(which, cost[rows]))][:LINES_LABELLED]:
            own_ends = ends[rows[traffic.subscriber[rows] == line]]
            at = int(own_ends[len(own_ends) // 2])
            delay = int(rng.lognormal(0, 0.6) * 2 * DAY / SECOND) * SECOND
            labels.append(Label(traffic.names[line], story.fraud, at=at, known=at + delay, kind=story.kind))

    episodes: dict[str, tuple[int, int]] = {}
    is_fraud = np.array([story.fraud for story in traffic.stories])
    rows = paid[is_fraud[traffic.story[paid]]]
    for line, end in zip(traffic.subscriber[rows].tolist(), ends[rows].tolist(), strict=True):
        name = traffic.names[line]
        episodes[name] = (episodes[name][0] if name in episodes else end, end)
    # A line that paid for a fraud gets no honest label, which might describe the same days.
    labels = [label for label in labels if label.fraud or label.subscriber not in episodes]
    return replace(traffic, labels=sorted(labels, key=lambda label: label.known or 0), episodes=episodes)
