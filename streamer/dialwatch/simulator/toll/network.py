"""An operator's customers, and the calls made so far. Times are seconds on the operator's local clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dialwatch.simulator.habits import DAY_S, Rhythm
from dialwatch.simulator.toll.destinations import CHEAP, MIDDLING, PRICED, PricedDestination
from dialwatch.simulator.toll.variants import Between, Variant
from dialwatch_core.calls import OUT

PLACED = np.dtype(
    [
        ("line", "i4"),
        ("start", "i8"),
        ("talk", "i4"),
        ("peer", "i8"),
        ("direction", "u1"),
        ("story", "i4"),
        ("caller_id", "i8"),  # this and the next two are 0 where `signalling` is to fill them in
        ("source_ip", "u4"),
        ("sip_code", "i2"),
    ]
)
NOT_FOUND = 404
SHARED_ADDRESSES = 100 << 24 | 64 << 16  # 100.64.0.0/10, which is not routed on the internet
EVERYDAY = -1  # the story of a call that belongs to none


@dataclass(frozen=True)
class Storyline:
    """One fraud, or one honest event that may be taken for a fraud."""

    id: str
    kind: str
    fraud: bool
    costless: bool = False  # a fraud whose harm is not in the price of its calls


class Operator:
    def __init__(self, rng: np.random.Generator, variant: Variant, lines: int, begin_s: int, days: float) -> None:
        self.rng = rng
        self.variant = variant
        self.home = variant.home
        self.begin_s = begin_s
        self.end_s = begin_s + int(days * DAY_S)
        self.roles = _roles(variant, lines)
        self.account = self._accounts()
        self.joined_s = np.full(lines, begin_s)  # when each line came into use
        self.countries: dict[int, list[PricedDestination]] = {}  # of the lines that often call abroad
        self.allowed_s: dict[int, int] = {}  # from when the operator allows these lines' habits
        self.stories: list[Storyline] = []
        self.calls = [np.empty(0, PLACED)]

    def _accounts(self) -> np.ndarray:
        """Extensions belong to firms of 4 to 30. One household in five shares its account with the one before."""
        opens_account = np.ones(len(self.roles), bool)
        households = self.lines("household")[1:]
        opens_account[households] = self.rng.random(len(households)) > 0.2
        extensions = self.lines("extension")
        while len(extensions):
            size = self.count((4, 30))
            opens_account[extensions[1:size]] = False
            extensions = extensions[size:]
        return np.cumsum(opens_account) - 1

    def lines(self, *roles: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.roles, roles))

    def new_line(self, role: str, joined_s: float) -> int:
        """One more line, with an account of its own."""
        self.roles = np.append(self.roles, role)
        self.account = np.append(self.account, self.account.max() + 1)
        self.joined_s = np.append(self.joined_s, int(joined_s))
        return len(self.roles) - 1

    def strangers(self, count: int, mobiles: float = 0.6) -> np.ndarray:
        """Ordinary home numbers."""
        keys = self.rng.integers(10**9, size=count)
        return np.where(self.rng.random(count) < mobiles, self.home.mobile.numbers(keys), self.home.fixed.numbers(keys))

    def addresses(self, count: int) -> np.ndarray:
        return SHARED_ADDRESSES + self.rng.integers(1 << 22, size=count)

    def firm(self) -> np.ndarray:
        """The extensions of one firm. Larger firms are the likelier."""
        return np.flatnonzero(self.account == self.account[self.rng.choice(self.lines("extension"))])

    def some(self, lines: np.ndarray, count: float) -> np.ndarray:
        """That many different lines, but at least one and at most all."""
        return self.rng.permutation(lines)[: max(1, round(count))]

    def amount(self, between: Between) -> float:
        return float(np.exp(self.rng.uniform(*np.log(between))))

    def count(self, between: Between) -> int:
        return round(self.amount(between))

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def country(self, cheap: float, middling: float, high_cost: float) -> PricedDestination:
        """A foreign country from a price class chosen by these weights. Those listed first are the likelier."""
        weights = np.array([cheap, middling, high_cost])
        group: Sequence[PricedDestination] = (CHEAP, MIDDLING, PRICED)[self.rng.choice(3, p=weights / weights.sum())]
        foreign = [destination for destination in group if destination.code != self.home.fixed.code]
        return foreign[int(len(foreign) * self.rng.random() ** 1.6)]

    def onset(self, rhythm: Rhythm, after: float = 0.04, within: float = 0.88) -> float:
        """A time for a story to begin, in the rhythm's busy hours. The bounds are shares of the traffic's length."""
        span_s = self.end_s - self.begin_s
        first = self.begin_s + after * span_s
        return float(self.times(rhythm, first, first + within * span_s, 1)[0])

    def least_attacked(self, lines: np.ndarray) -> np.ndarray:
        """Those of the lines that have paid for the fewest frauds, among those in use from the start."""
        frauds = np.zeros(len(self.roles), int)
        for calls in self.calls:
            if len(calls) and (story := calls["story"][0]) != EVERYDAY and self.stories[story].fraud:
                frauds[calls["line"][calls["direction"] == OUT]] += 1
        lines = lines[self.joined_s[lines] == self.begin_s]
        return lines[frauds[lines] == frauds[lines].min()]

    def times(self, rhythm: Rhythm, first_s: float, last_s: float, count: int) -> np.ndarray:
        return np.sort(rhythm.between(self.rng, np.full(count, first_s), np.full(count, last_s)))

    def talks(self, median_s: float, sigma: float, count: int, unanswered: float = 0.0) -> np.ndarray:
        """Lengths of calls. The switch ends any call after four hours."""
        lengths = np.minimum(np.ceil(self.rng.lognormal(np.log(median_s), sigma, count)), 4 * 3600)
        return lengths * (self.rng.random(count) >= unanswered)

    def begin_story(self, kind: str, fraud: bool, costless: bool = False) -> int:
        """Returns the number that marks the story's calls."""
        number = 1 + sum(story.kind == kind for story in self.stories)
        self.stories.append(Storyline(f"{kind}-{number}", kind, fraud, costless))
        return len(self.stories) - 1

    def add(
        self,
        story: int,
        line: Any,
        start_s: np.ndarray,
        talk_s: Any,
        peer: Any,
        direction: Any = OUT,
        *,
        caller_id: Any = 0,
        source_ip: Any = 0,
        invalid: float = 0.0,
    ) -> None:
        """Add a call for each start. The other columns are arrays of the same length, or single values.

        About the share `invalid` of the calls, taken from the unanswered ones, find that the number does not exist.
        """
        calls = np.zeros(len(start_s), PLACED)
        calls["caller_id"] = caller_id
        calls["source_ip"] = source_ip
        calls["story"] = story
        calls["line"] = line
        calls["start"] = start_s
        calls["talk"] = talk_s
        calls["peer"] = peer
        calls["direction"] = direction
        if invalid:
            unanswered = self.rng.permutation(np.flatnonzero(calls["talk"] == 0))
            calls["sip_code"][unanswered[: round(invalid * len(calls))]] = NOT_FOUND
        self.calls.append(calls)


def _roles(variant: Variant, lines: int) -> np.ndarray:
    """Each line's role. However small the network, it has a switchboard and a few extensions."""
    counts = {
        "extension": max(4, round(lines * variant.extensions)),
        "switchboard": max(1, round(lines * variant.switchboards)),
        "exporter": round(lines * variant.exporters),
        "call_centre": round(lines * variant.call_centres),
        "call_shop": round(lines * variant.call_shops),
    }
    counts["household"] = lines - sum(counts.values())
    return np.repeat(np.array(list(counts), object), list(counts.values()))


def in_turn(start_s: np.ndarray, talk_s: np.ndarray, pause_s: float = 20) -> np.ndarray:
    """Delay each of one person's calls until the one before it has ended."""
    busy_before = np.cumsum(talk_s + pause_s) - (talk_s + pause_s)
    return np.maximum.accumulate(start_s - busy_before) + busy_before
