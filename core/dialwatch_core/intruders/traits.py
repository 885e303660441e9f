"""What is noted about each high-cost call. A call has one value of each trait, and each value is a cell.

A value that repeats the last call's counts for less, because calls that come close together are alike whoever makes
them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import by_reference


class Trait(NamedTuple):
    name: str
    values: dict[str, str]  # short names, and the words that follow "3 calls" in a reason
    repeat_weight: float  # how much a value counts when the line's last high-cost call had it too


# Calls that come close together are alike whoever makes them, so a repeated value is little new evidence.
TRAITS = (
    Trait(
        "price",
        {
            "cheap": "at a low price",
            "modest": "at a modest price",
            "dear": "at a high price",
            "very_dear": "at a very high price",
            "premium": "at a premium price",
            "extreme": "at an extreme price",
        },
        0.15,
    ),
    Trait(
        "kind",
        {
            "ordinary": "to ordinary numbers",
            "unallocated": "to numbers that are in no published numbering plan",
            "home_premium": "to premium-rate numbers at home",
            "special": "to satellite or premium-rate numbers abroad",
        },
        0.15,
    ),
    Trait(
        "acquaintance",
        {
            "known_number": "to numbers that the line has long called",
            "recent_number": "to numbers first called in the last few days",
            "known_destination": "to new numbers in a country that the line calls",
            "new_destination": "to a destination that is new to the line",
        },
        0.15,
    ),
    Trait(
        "sequel",
        {
            "same_number": "to a number already called that day",
            "neighbour": "to a number next to one called that day",
            "same_destination": "to a further number in the same country",
            "other_destination": "to a further country",
        },
        0.5,
    ),
    Trait("hour", {f"from_{h:02}": f"between {h:02}:00 and {h + 4:02}:00" for h in range(0, 24, 4)}, 0.15),
    Trait("day", {"weekday": "on a weekday", "weekend": "at the weekend"}, 0.05),
    Trait(
        "length",
        {
            "unanswered": "with no answer",
            "under_15s": "of under 15 seconds",
            "under_1m": "of under a minute",
            "under_5m": "of 1 to 5 minutes",
            "under_20m": "of 5 to 20 minutes",
            "under_50m": "of 20 to 50 minutes",
            "longer": "of over 50 minutes",
        },
        0.6,
    ),
    Trait(
        "pause",
        {
            "three_at_once": "beside two or more other high-cost calls",
            "two_at_once": "beside another high-cost call",
            "under_30s": "dialled within 30 seconds of the last",
            "under_5m": "dialled within 5 minutes of the last",
            "under_1h": "dialled within an hour of the last",
            "longer": "dialled over an hour after the last",
        },
        0.6,
    ),
    Trait(
        "contact",
        {
            "none": "to numbers that have not called the line",
            "rang_first": "returning a missed call",
            "has_talked": "to people who have called and talked",
        },
        0.15,
    ),
    Trait("suspect", {"no": "to ranges that are not suspect", "yes": "to a range that is suspect"}, 0.15),
    Trait(
        "spend",
        {
            "usual": "within the line's usual spend",
            "above": "when the day's spend was already above the usual",
            "far_above": "when the day's spend was already far above the usual",
            "extreme": "when the day's spend was already out of all proportion",
        },
        0.15,
    ),
    Trait(
        "likeness",
        {
            "same_length": "of the same length as the talk before",
            "like_length": "of about the length of the talk before",
            "other_length": "of another length than the talk before",
            "far_length": "far longer or shorter than the talk before",
        },
        0.6,
    ),
)
TRAIT_NAMES = tuple(trait.name for trait in TRAITS)
N_TRAITS = len(TRAITS)
PRICE, KIND, ACQUAINTANCE, SEQUEL, HOUR_OF_DAY, DAY_OF_WEEK, LENGTH, PAUSE, CONTACT, SUSPECT, SPEND, LIKENESS = range(
    N_TRAITS
)

CELL_NAMES = tuple(f"{trait.name}.{value}" for trait in TRAITS for value in trait.values)
CELL_WORDS = tuple(words for trait in TRAITS for words in trait.values.values())
N_CELLS = len(CELL_NAMES)
FIRST_CELL = np.cumsum([0, *(len(trait.values) for trait in TRAITS)])  # of each trait, and then N_CELLS
TRAIT_OF_CELL = np.repeat(np.arange(N_TRAITS), np.diff(FIRST_CELL))
REPEAT_WEIGHTS = np.array([trait.repeat_weight for trait in TRAITS])


@by_reference
class Described(NamedTuple):
    """Some high-cost calls in order of end, as the prototypes see them. Each array has a row for each call."""

    cells: np.ndarray  # (call, trait): the cell of the call's value
    weights: np.ndarray  # (call, trait): how much that counts, and 0 where the trait does not apply
    owner: np.ndarray  # (call, trait): the log probability of the value, if the owner made the call
    volume: np.ndarray  # the log probability that the owner makes one more high-cost call that day at all

    @classmethod
    def room_for(cls, calls: int) -> Described:
        by_trait = (calls, N_TRAITS)
        return cls(
            cells=np.zeros(by_trait, np.uint8),
            weights=np.zeros(by_trait, np.float32),
            owner=np.zeros(by_trait, np.float32),
            volume=np.zeros(calls, np.float32),
        )

    def part(self, first: int, stop: int) -> Described:
        return Described(*(array[first:stop].copy() for array in self))


def normalised(amounts: np.ndarray) -> np.ndarray:
    """Scale an amount for each cell, along the last axis, so that each trait's sum to 1."""
    totals = np.add.reduceat(amounts, FIRST_CELL[:-1], axis=-1)
    return amounts / totals[..., TRAIT_OF_CELL]
