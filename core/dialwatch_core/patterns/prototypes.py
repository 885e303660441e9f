"""The prototypes of runs, as a model stores them and as the kernel reads them, and how they judge a run.

A prototype has a class, odds, and a distribution over each trait's values. A run's log odds of fraud are those of the
fraud prototypes of its side against the honest ones. A trait with no value, such as `caller_id` where the records have
none, plays no part.
"""

from __future__ import annotations

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import IN, mix
from dialwatch_core.jit import by_reference, inline, no_alloc
from dialwatch_core.patterns.traits import (
    ID_ROOM,
    INCOMING,
    LEAST_CALLS,
    MISSING,
    MOST_CALLS,
    MOST_VALUES,
    N_TRAITS,
    SIDES,
    TO_TOLL_FREE,
    TRAITS,
)
from dialwatch_core.windows.channels import HISTOGRAM_NAMED, LAST_DAY, calls_in

MOST_PATTERNS = 100
_PARTIES = HISTOGRAM_NAMED["latest.parties"].start
_TAKEN = HISTOGRAM_NAMED["latest.lengths"].cells.stop - 1
_SIZES = {trait.name: len(trait.words) for trait in TRAITS}


@dataclass(frozen=True)
class Pattern:
    name: str
    fraud: bool
    side: str
    odds: float  # of a run like this, against one of an ordinary busy line
    traits: dict[str, tuple[float, ...]]  # by value; only their ratios matter. Those left out are even.

    def __post_init__(self) -> None:
        amounts = [self.odds, *(amount for values in self.traits.values() for amount in values)]
        fits = all(len(values) == _SIZES.get(name) for name, values in self.traits.items())
        if self.side not in SIDES or not fits or not all(1e-30 < amount < 1e30 for amount in amounts):
            raise ValueError(f"the prototype {self.name!r} is not valid")

    def shares(self, trait: str) -> np.ndarray:
        amounts = np.array(self.traits.get(trait, [1.0] * _SIZES[trait]))
        return amounts / amounts.sum()

    @cached_property
    def log_theta(self) -> np.ndarray:
        """By trait and value. Most prototypes outlive many versions of the model."""
        log_theta = np.zeros((N_TRAITS, MOST_VALUES))
        for t, trait in enumerate(TRAITS):
            log_theta[t, : len(trait.words)] = np.log(self.shares(trait.name))
        return log_theta


@dataclass(frozen=True)
class Run:
    """As an example keeps it. It holds no number."""

    side: int
    values: tuple[int, ...]  # by trait

    def __post_init__(self) -> None:
        fits = len(self.values) == N_TRAITS and all(
            MISSING <= value < size for value, size in zip(self.values, _SIZES.values(), strict=True)
        )
        if not fits or not 0 <= self.side < len(SIDES):
            raise ValueError("the run has other traits")


@by_reference
class Matcher(NamedTuple):
    sides: np.ndarray
    fraud: np.ndarray
    log_prior: np.ndarray
    log_theta: np.ndarray  # (prototype, trait, value)
    log_joint: np.ndarray  # it is left with the last run's, as are the next two
    values: np.ndarray
    places: np.ndarray
    ids: np.ndarray  # work space


def matcher_of(patterns: Sequence[Pattern]) -> Matcher:
    return Matcher(
        sides=np.array([SIDES.index(pattern.side) for pattern in patterns], np.int64),
        fraud=np.array([pattern.fraud for pattern in patterns], bool),
        log_prior=np.log(np.array([pattern.odds for pattern in patterns], float)),
        log_theta=np.array([pattern.log_theta for pattern in patterns]).reshape(-1, N_TRAITS, MOST_VALUES),
        log_joint=np.zeros(len(patterns)),
        values=np.zeros(N_TRAITS, np.int64),
        places=np.zeros(MOST_CALLS, np.int64),
        ids=np.zeros(ID_ROOM, np.uint32),
    )


@no_alloc
def log_odds_of(matcher: Matcher, side: int) -> float:
    """Of the run whose values the matcher holds."""
    fraud = honest = 1e-200
    for k in range(len(matcher.sides)):
        matcher.log_joint[k] = matcher.log_prior[k] if matcher.sides[k] == side else -np.inf
        for trait in range(N_TRAITS):
            if matcher.values[trait] != MISSING:
                matcher.log_joint[k] += matcher.log_theta[k, trait, matcher.values[trait]]
        if matcher.fraud[k]:
            fraud += math.exp(matcher.log_joint[k])
        else:
            honest += math.exp(matcher.log_joint[k])
    return math.log(fraud / honest) if fraud > 1e-200 else -np.inf


class Match(NamedTuple):
    log_odds: float
    fraud: int  # the likeliest prototype of each class
    honest: int


def match(matcher: Matcher, run: Run) -> Match:
    matcher.values[:] = run.values
    log_odds = log_odds_of(matcher, run.side)
    best = (int(np.where(matcher.fraud == fraud, matcher.log_joint, -np.inf).argmax()) for fraud in (True, False))
    return Match(log_odds, *best)


@inline
def is_worth_a_look(side: int, key: np.uint64, row: np.void, cells: np.ndarray) -> bool:
    """Describing a run is slow. So the latest calls must be mostly of its sort, and then a hash picks some."""
    day_calls = calls_in(cells, LAST_DAY)
    if day_calls < LEAST_CALLS[side]:
        return False
    if side == INCOMING:
        is_busy = cells[_TAKEN - 1] + cells[_TAKEN] >= 10
    else:
        new = cells[_PARTIES + 1] + cells[_PARTIES + 3]
        is_busy = side == TO_TOLL_FREE or new >= max(4, 2 * (cells[_PARTIES] + cells[_PARTIES + 2]))
    one_in = np.uint64(1 + min(day_calls // 16, 3 if side == TO_TOLL_FREE else 23))
    lot = mix(key ^ row["peer"] ^ np.uint64(row["start_ms"]))
    return is_busy and (row["direction"] == IN) == (side == INCOMING) and lot % one_in == 0


@cache
def starting_patterns() -> tuple[Pattern, ...]:
    tables = tomllib.loads(files(__package__).joinpath("starting.toml").read_text("utf-8"))["prototype"]
    return tuple(
        Pattern(**table | {"traits": {name: tuple(map(float, values)) for name, values in table["traits"].items()}})
        for table in tables
    )
