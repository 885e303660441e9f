"""The numbering plan as seen from one region: the tables that `spelling` and `kinds` look numbers up in."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata

from dialwatch_core.calls import Texts, pack_peers
from dialwatch_core.jit import by_reference
from dialwatch_core.numbers.destinations import DESTINATIONS, OWN_COUNTRY, SATELLITE_CODES, UNKNOWN_COUNTRY
from dialwatch_core.numbers.dialling import LONGEST_NATIONAL, emergency_numbers, reading_tables, usual_lengths
from dialwatch_core.numbers.world import IS_MOBILE, IS_PREFIX, IS_PREMIUM, IS_TOLL_FREE, world

# The kinds of number.
INTERNAL = 0  # an extension, a short code, or no number at all
EMERGENCY = 1
HOME = 2
MOBILE = 3  # at home
PREMIUM = 4  # at home or abroad
SATELLITE = 5
FOREIGN = 6
INVALID = 7  # at home or abroad
TOLL_FREE = 8  # at home
KIND_NAMES = ("internal", "emergency", "home", "mobile", "premium", "satellite", "foreign", "invalid", "toll-free")

# What a number that ends in a state of the automaton is. `kind` is what it would be at home. With no region, it is at
# home for a subscriber whose country code, packed like a peer, is `home_code`.
MEANING = np.dtype([("destination", "<i2"), ("home_code", "<i2"), ("kind", "u1")], align=True)
_NO_CODE = -1


@by_reference
class NumberPlan(NamedTuple):
    moves: np.ndarray  # the world's automaton
    labels: np.ndarray
    lengths: np.ndarray
    meanings: np.ndarray  # MEANING by label
    readings: np.ndarray  # the region's ways of dialling
    prefix_moves: np.ndarray
    prefix_ends: np.ndarray
    emergency: np.ndarray  # packed like peers, ascending
    home: int  # the region's destination, or OWN_COUNTRY with no region
    longest_national: int  # digits, with the prefixes of an outside line and of a national call

    @staticmethod
    def of(region: str | None, bare_is_international: bool = False, dial_prefixes: tuple[str, ...] = ()) -> NumberPlan:
        """The last two change how numbers are spelled, and not what a spelled number is."""
        return NumberPlan._compiled(region, bare_is_international, dial_prefixes)

    @staticmethod
    @cache
    def _compiled(region: str | None, bare_is_international: bool, dial_prefixes: tuple[str, ...]) -> NumberPlan:
        metadata = None
        home = OWN_COUNTRY
        longest_national = LONGEST_NATIONAL
        if region is not None:
            region = check_region(region)
            metadata = PhoneMetadata.metadata_for_region(region)
            home = [destination.region for destination in DESTINATIONS].index(region)
        if metadata is not None:
            longest_national = 1 + len(metadata.national_prefix or "") + usual_lengths(metadata)[1]
        readings, prefix_moves, prefix_ends = reading_tables(metadata, bare_is_international, dial_prefixes)
        return NumberPlan(
            world().moves,
            world().labels,
            world().lengths,
            _meanings(home),
            readings,
            prefix_moves,
            prefix_ends,
            np.unique(pack_peers(*Texts.of(emergency_numbers(metadata)))).astype(np.int64),
            home,
            longest_national,
        )


def check_region(text: str) -> str:
    """The ISO 3166 code that a user means."""
    region = text.strip().upper()
    region = "GB" if region == "UK" else region
    if region not in SUPPORTED_REGIONS:
        raise ValueError(f"region {text!r} is not a country's two-letter ISO 3166 code, such as GB or US")
    return region


def _meanings(home: int) -> np.ndarray:
    """Several destinations can claim a number, as all of North America does +1 800. Home wins, then the first."""
    claims: dict[int, tuple[int, int]] = {}
    for label, destination, bits in world().claims.tolist():
        if label not in claims or destination == home:
            claims[label] = (destination, bits)
    rows = [(UNKNOWN_COUNTRY, _NO_CODE, INVALID)]
    for _, (destination, bits) in sorted(claims.items()):
        code, region = DESTINATIONS[destination]
        is_an_island_of_plus_one = code == 1 and region not in ("US", "CA")
        rows.append((destination, _NO_CODE if is_an_island_of_plus_one else int(f"2{code}"), _kind(code, bits)))
    return np.array(rows, MEANING)


def _kind(code: int, bits: int) -> int:
    if code in SATELLITE_CODES:
        return SATELLITE
    if bits & IS_PREMIUM:
        return PREMIUM
    if bits & IS_TOLL_FREE:
        return TOLL_FREE
    return {IS_PREFIX: INVALID, IS_MOBILE: MOBILE}.get(bits, HOME)
