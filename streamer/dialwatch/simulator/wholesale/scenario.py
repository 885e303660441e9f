"""From a variant and a seed to a trunk's priced and marked traffic. Times in the result are epoch milliseconds."""

from dataclasses import dataclass

import numpy as np

from dialwatch.errors import UserError
from dialwatch.simulator.habits import HOUR_S
from dialwatch.simulator.simulation import MONDAY, require
from dialwatch.simulator.toll.destinations import PricedDestination
from dialwatch.simulator.toll.scenario import TollTraffic, with_labels
from dialwatch.simulator.wholesale.trunk import Trunk
from dialwatch.simulator.wholesale.variants import TRUNKS
from dialwatch_core.calls import OUT, SECOND

TRUNK = "trunk-1"
NO_CALLER_ID = "anonymous"  # the line of such calls, where each caller is a line
# What a record's `subscriber` is: the trunk; the caller; or the caller, with the trunk as its `account`.
LAYOUTS = ("trunk", "callers", "account")
MOST_CALLS = 20_000_000


@dataclass(frozen=True)
class Surge:
    """The truth about one fraud."""

    story: int  # as the traffic's `story` marks its calls
    kind: str
    began: int  # the start of its first call
    destination: str  # `+` and a country code
    caller_id: str | None  # if all its calls show one
    number: str | None  # if all its calls go to one


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WholesaleTraffic(TollTraffic):
    billed_s: np.ndarray  # of each call
    increments: dict[str, tuple[int, int]]  # for each prefix of the deck, the least seconds billed and the step
    targets: dict[int, PricedDestination]  # of each story

    @property
    def cost(self) -> np.ndarray:
        return self.rate * self.billed_s / 60

    @property
    def surges(self) -> list[Surge]:
        """The frauds that made a call before the traffic ended, in the order in which they began."""
        assert self.caller_id is not None
        surges = []
        for index, story in enumerate(self.stories):
            if story.fraud and len(rows := np.flatnonzero(self.story == index)):
                began = int(self.start[rows].min())
                caller_id, number = _only(self.caller_id[rows]), _only(self.peer[rows])
                surges.append(Surge(index, story.kind, began, "+" + self.targets[index].code, caller_id, number))
        return sorted(surges, key=lambda surge: surge.began)


def _only(texts: np.ndarray) -> str | None:
    return texts[0] if np.all(texts == texts[0]) else None


def simulate_wholesale(
    calls_a_day: int = 20_000,
    days: float = 14,
    *,
    variant: str = "development",
    layout: str = "trunk",
    seed: int = 0,
    start: int = MONDAY,
    frauds: bool = True,
) -> WholesaleTraffic:
    """Simulate one of the trunks in TRUNKS. The same settings give the same calls, in any of the LAYOUTS.

    `calls_a_day` is about what the trunk carries before any surge, with its flood. Without `frauds` it has neither.
    """
    if variant not in TRUNKS:
        raise UserError(f"unknown trunk {variant!r}; choose from {', '.join(TRUNKS)}")
    if layout not in LAYOUTS:
        raise UserError(f"unknown layout {layout!r}; choose from {', '.join(LAYOUTS)}")
    require("calls a day", calls_a_day, 100)
    require("days", days, 1, 3650)
    require("calls a day times days", calls_a_day * days, 0, MOST_CALLS)
    require("seed", seed, 0)
    rng = np.random.default_rng([seed, list(TRUNKS).index(variant)])
    offset_s = TRUNKS[variant].home.utc_offset_hours * HOUR_S
    trunk = Trunk(rng, TRUNKS[variant], calls_a_day, -(-start // (60 * SECOND)) * 60 + offset_s, days)
    trunk.add_honest_calls()
    if frauds:
        for add in (trunk.add_flood, trunk.add_spender, trunk.add_pumping, trunk.add_rise, trunk.add_raid):
            add()
    return with_labels(rng, _traffic_of(trunk, layout, offset_s))


def _traffic_of(trunk: Trunk, layout: str, offset_s: int) -> WholesaleTraffic:
    variant = trunk.variant
    calls = np.concatenate(trunk.calls)
    if variant.to_the_minute:
        calls["start"] -= calls["start"] % 60
    calls = calls[calls["start"] + calls["talk"] <= trunk.end_s]
    calls = calls.take(np.argsort(calls["start"] + calls["talk"], kind="stable"))

    ids, which_id = np.unique(calls["caller_id"], return_inverse=True)
    # No plan has a number that begins 000.
    shown = [f"+{number}" if number > 0 else f"000{-number}" if number else "" for number in ids.tolist()]
    names = [TRUNK] if layout == "trunk" else [caller or NO_CALLER_ID for caller in shown]
    numbers, which_number = np.unique(calls["peer"], return_inverse=True)
    increments = {
        prefix: (60, 60) if prefix.startswith(tuple(trunk.by_the_minute)) else variant.increments
        for prefix in trunk.deck
    }
    row = _rows_in_deck(list(trunk.deck), numbers)[which_number]
    first_s, step_s = np.array(list(increments.values()))[row].T
    steps = -(-np.maximum(calls["talk"] - first_s, 0) // step_s)
    return WholesaleTraffic(
        names=names,
        subscriber=np.zeros(len(calls), np.int32) if layout == "trunk" else which_id.astype(np.int32),
        start=(calls["start"] - offset_s) * SECOND,
        duration=calls["talk"] * SECOND,
        peer=np.array([f"+{number}" for number in numbers.tolist()], object)[which_number],
        direction=np.full(len(calls), OUT, np.uint8),
        id=np.arange(1, len(calls) + 1),
        labels=[],
        kinds=dict.fromkeys(names, "trunk" if layout == "trunk" else "caller"),
        episodes={},
        region=variant.home.region,
        timezone=variant.home.timezone,
        deck=trunk.deck,
        accounts=[TRUNK if layout == "account" else ""] * len(names),
        rate=np.array([rate for rate, _ in trunk.deck.values()])[row],
        story=calls["story"].copy(),
        stories=trunk.stories,
        allowed={},
        caller_id=np.array(shown, object)[which_id],
        billed_s=(first_s + steps * step_s) * (calls["talk"] > 0),
        increments=increments,
        targets=trunk.targets,
    )


def _rows_in_deck(prefixes: list[str], numbers: np.ndarray) -> np.ndarray:
    """The index of each number's longest prefix."""
    digits = np.searchsorted(10 ** np.arange(18), numbers, side="right")
    leading = numbers // 10 ** (digits - 7)
    heads, which = np.unique(leading, return_inverse=True)
    rows = np.zeros(len(heads), np.int64)
    for row, prefix in sorted(enumerate(prefixes), key=lambda entry: len(entry[1])):
        rows[heads // 10 ** (7 - len(prefix)) == int(prefix)] = row
    return rows[which]
