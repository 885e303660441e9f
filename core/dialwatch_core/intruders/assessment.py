"""The kernels' findings about one line, as values that Python can keep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dialwatch_core.intruders.pricing import MOST_PAST, MOST_TODAY, UP
from dialwatch_core.intruders.risk import Assessor, Workspace, assess
from dialwatch_core.intruders.traits import N_CELLS, N_TRAITS, TRAIT_NAMES, TRAIT_OF_CELL, Described
from dialwatch_core.windows.store import Store

MOST_EVIDENCE = 48  # high-cost calls that are kept for a verdict to learn from
BLAMED_SHARE = 0.5  # of the likeliest call's posterior

NONE_UP = np.zeros(0, UP)


@dataclass
class Evidence:
    """A line's latest high-cost calls at some moment, as the prototypes saw them. It holds no number."""

    values: np.ndarray  # Described.cells
    weights: np.ndarray
    owner: np.ndarray
    volume: np.ndarray
    needed: float  # the log odds of an intruder at which these calls raise an alert
    traits: tuple[str, ...] = TRAIT_NAMES

    def __post_init__(self) -> None:
        """Kernels trust their input, so a stored one is checked here."""
        calls = len(self.volume)
        expected = Described.room_for(min(calls, MOST_EVIDENCE))
        for array, like in zip(self.described, expected, strict=True):
            if array.dtype != like.dtype or array.shape != like.shape or not np.all(np.abs(array) < 1000):
                raise ValueError("the evidence has another type or length")
        in_range = np.all(self.values < N_CELLS) and np.all(TRAIT_OF_CELL[self.values] == np.arange(N_TRAITS))
        if self.traits != TRAIT_NAMES or not in_range or not abs(self.needed) < 1000:
            raise ValueError("the evidence has other traits")

    @property
    def described(self) -> Described:
        return Described(self.values, self.weights, self.owner, self.volume)


def copied(records: np.ndarray) -> np.ndarray:
    """As bytes, since NumPy would copy one field at a time."""
    return records.view(np.uint8).copy().view(records.dtype)


@dataclass(frozen=True)
class Assessment:
    risk: np.void  # RISK
    calls: np.ndarray  # PRICED: those of the last 24 hours
    described: Described  # the same calls
    known_days: float  # that the line's records cover, before the last 24 hours
    up: np.ndarray  # UP: the calls in progress that it took in

    @classmethod
    def left_in(cls, work: Workspace, up: np.ndarray) -> Assessment:
        found = work.found[0]
        return cls(
            risk=copied(work.risk)[0],
            calls=copied(work.high_cost[MOST_PAST : found["stop"]]),
            described=work.described.part(MOST_PAST, found["stop"]),
            known_days=float(found["known_days"]),
            up=up,
        )

    @classmethod
    def of(
        cls,
        store: Store,
        slot: int,
        assessor: Assessor,
        as_of_ms: int,
        allows_habits: bool = False,
        up: np.ndarray = NONE_UP,
    ) -> Assessment:
        """`up` holds at most MOST_UP calls in progress, in order of start."""
        work = assessor.work
        work.up[: len(up)] = up
        work.found["up"] = len(up)
        assess(store, slot, assessor, as_of_ms, allows_habits)
        work.found["up"] = 0  # kernels that assess other lines see only finished calls
        return cls.left_in(work, up)

    @property
    def slot(self) -> int:
        return int(self.risk["slot"])

    @property
    def at_risk(self) -> float:
        return float(self.risk["at_risk"])

    @property
    def as_of_ms(self) -> int:
        return int(self.risk["as_of_ms"])

    @property
    def is_cut(self) -> bool:
        """Whether the day may have had more high-cost calls than `calls`."""
        return len(self.calls) >= MOST_TODAY

    @property
    def blamed(self) -> np.ndarray:
        """Whether each call is the intruder's, if there is one."""
        return self.calls["posterior"] > BLAMED_SHARE * self.calls["posterior"].max(initial=0)

    def evidence(self, stake_to_alert: float, serious: float) -> Evidence | None:
        """There is none where the prototypes have not decided: in a surge, in a probe, or on a trunk."""
        if (
            not len(self.calls)
            or not self.risk["probability"]
            or (self.calls["in_surge"] | self.calls["is_probe"]).any()
        ):
            return None
        stake, money = (max(self.risk[field] / self.risk["probability"], 1e-9) for field in ("at_stake", "at_risk"))
        chance = np.clip(max(stake_to_alert / stake, min(self.risk["least_chance"], serious / money)), 0.001, 0.99)
        latest = self.described.part(max(len(self.calls) - MOST_EVIDENCE, 0), len(self.calls))
        return Evidence(*latest, needed=float(np.log(chance / (1 - chance))))
