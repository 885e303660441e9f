"""The beginning of a number, as a person lists it. Unlike a whole number, it cannot be checked against the plan."""

from __future__ import annotations

import re
from functools import cache

import numpy as np
from phonenumbers import PhoneMetadata, country_code_for_region, example_number

from dialwatch_core.calls import MAX_DIGITS, OPAQUE
from dialwatch_core.jit import inline, kernel, wide
from dialwatch_core.numbers.automaton import DEAD
from dialwatch_core.numbers.destinations import DESTINATIONS, FIRST_REAL
from dialwatch_core.numbers.kinds import POWERS, classify_peer
from dialwatch_core.numbers.plan import PREMIUM, NumberPlan
from dialwatch_core.numbers.world import VALID_NUMBERS

SHORTEST_NUMBER = 7  # digits of E.164
SHORTEST_BARE_NUMBER = 11

_CALLING_CODES = {f"+{destination.calling_code}" for destination in DESTINATIONS[FIRST_REAL:]}
_SHARED_CODES = {"+1": 3, "+7": 1}  # and how many more digits tell their countries apart


def normalise_prefix(region: str, prefix: str) -> str:
    """Digits, with or without `+`, as an E.164 prefix.

    Digits that begin with neither an exit code nor the national prefix stay as they are. The caller knows whether they
    are a country code or the start of a national number.
    """
    metadata = PhoneMetadata.metadata_for_region(region)
    assert metadata is not None
    if prefix.startswith("+"):
        return prefix
    if exit_code := re.match(f"(?:{metadata.international_prefix}|00)(?=[1-9]|$)", prefix):
        return "+" + prefix[exit_code.end() :]
    if metadata.national_prefix and prefix.startswith(metadata.national_prefix):
        return f"+{metadata.country_code}{prefix.removeprefix(metadata.national_prefix)}"
    if prefix.startswith("0") and re.match("0", getattr(metadata.fixed_line, "example_number", None) or ""):
        return f"+{metadata.country_code}{prefix}"  # as in Italy, the 0 is part of the number
    return prefix


def spellings_of_prefix(region: str, prefix: str) -> list[str]:
    """What an entry of a list must match: numbers in E.164, and short numbers, which stay as they were dialled."""
    international = normalise_prefix(region, prefix)
    if not international.startswith("+"):
        metadata = PhoneMetadata.metadata_for_region(region)
        assert metadata is not None
        # Bare digits begin a national number only where people write those without a prefix.
        is_national = metadata.country_code == 1 or not metadata.national_prefix
        international = f"+{metadata.country_code if is_national else ''}{prefix}"
    return [prefix, international]


@cache
def home_leads(region: str) -> np.ndarray:
    """By the first four digits of an E.164 number, whether it can be in the region. They tell the parts of +1 apart."""
    plan = NumberPlan.of(region)
    leads_home = plan.meanings["destination"][plan.labels] == plan.home  # by state of the automaton
    for _ in range(plan.longest_national):
        leads_home |= leads_home[plan.moves].any(axis=1)
    code = str(country_code_for_region(region))
    leads = np.zeros(10_000, np.bool_)
    for lead in range(int(code.ljust(4, "0")), int(code.ljust(4, "9")) + 1):
        state = VALID_NUMBERS
        for digit in str(lead):
            state = plan.moves[state, int(digit)]
        leads[lead] = not classify_peer(plan, int(f"2{lead}0000")).abroad if state == DEAD else leads_home[state]
    return leads


def e164(peer: int, opaque: int = int(OPAQUE)) -> str:
    """Long digits with no `+` count too, since wholesale switches write numbers so."""
    packed = str(peer)
    digits = packed[1:]
    shortest = SHORTEST_NUMBER if packed[0] == "2" else SHORTEST_BARE_NUMBER
    if peer >= opaque or len(digits) < shortest or digits[0] == "0":
        return ""
    return "+" + digits


@inline
def e164_number(peer: np.uint64) -> int:
    """`e164`, packed as with a `+`. It is 0 for a peer that has no such form."""
    if peer >= OPAQUE:
        return 0
    digits = 0
    while digits < MAX_DIGITS and POWERS[digits + 1] <= wide(peer):
        digits += 1
    lead = wide(peer) // POWERS[digits]
    rest = wide(peer) - lead * POWERS[digits]
    if digits < (SHORTEST_NUMBER if lead == 2 else SHORTEST_BARE_NUMBER) or rest < POWERS[digits - 1]:
        return 0
    return 2 * POWERS[digits] + rest


@kernel
def e164_numbers(peers: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(peers), np.int64)
    for i in range(len(peers)):
        numbers[i] = e164_number(peers[i])
    return numbers


def range_of(number: str) -> str:
    """The number less its last four digits, or three where a small country's numbers have ten or fewer."""
    return number[:-4] if len(number) > 11 else number[:-3]


def is_wider_than_a_range_at_home(region: str, prefix: str) -> bool:
    example = example_number(region)
    lead = prefix[1:5]
    is_at_home = home_leads(region)[int(lead.ljust(4, "0")) : int(lead.ljust(4, "9")) + 1].any()
    return bool(
        is_at_home and example and len(prefix) < len(range_of(f"+{example.country_code}{example.national_number}"))
    )


def destination_of(number: str) -> str:
    """The calling code, as a prefix. Under +1 it includes the area code, so Jamaica is +1876."""
    return _destination_of(number[:5])


def all_destinations() -> list[str]:
    """In order of their digits. Each number of four digits or more begins with just one."""
    found: list[str] = []
    lead = 0
    while lead < 10_000:
        found.append(destination_of(f"+{lead:04}"))
        lead += 10 ** (len("+0000") - len(found[-1]))
    return found


def has_calling_code(prefix: str) -> bool:
    """Whether some real numbers begin so, as far as their calling code tells."""
    return any(prefix.startswith(code) or code.startswith(prefix) for code in _CALLING_CODES)


def is_ordinary_at_home(region: str, prefix: str) -> bool:
    """Whether an E.164 prefix has valid numbers in the region, and none of those at a premium rate."""
    plan = NumberPlan.of(region)
    states = np.array([VALID_NUMBERS])
    for digit in prefix[1:]:
        states = plan.moves[states, int(digit)]
    labels = set()
    while len(states := np.unique(states[states != DEAD])):
        labels |= set(plan.labels[states].tolist())
        states = plan.moves[states]
    meanings = plan.meanings[sorted(labels - {0})]
    kinds = meanings["kind"][meanings["destination"] == plan.home]
    return len(kinds) > 0 and PREMIUM not in kinds


def is_destination_or_within(prefix: str) -> bool:
    """Whether a prefix begins with a real calling code, and so tells one destination from the others."""
    code = next((prefix[:size] for size in (2, 3, 4) if prefix[:size] in _CALLING_CODES), None)
    return code is not None and len(prefix) >= len(code) + _SHARED_CODES.get(code, 0)


@cache
def _destination_of(start: str) -> str:
    code = next((start[:size] for size in (2, 3) if start[:size] in _CALLING_CODES), start[:4])
    return start[: len(code) + _SHARED_CODES.get(code, 0)]


@inline
def range_in(number: int) -> int:
    """`range_of`, for an `e164_number`."""
    return number // (10_000 if number >= 10**11 else 1000)


def packed_ranges(peers: np.ndarray) -> np.ndarray:
    """`range_of`, for packed peers. A short code or a name is a range by itself."""
    divisors = np.where(peers >= 10**11, 10_000, 1000).astype(np.uint64)
    return np.where((peers < 10**SHORTEST_NUMBER) | (peers >= OPAQUE), peers, peers // divisors)


def are_within(peers: np.ndarray, prefix: str) -> np.ndarray:
    """Which packed peers begin with an E.164 prefix."""
    packed = np.where(peers < OPAQUE, peers, 0).astype(np.int64)
    surplus = np.searchsorted(POWERS, packed, "right") - len(prefix)
    return packed // POWERS[np.maximum(surplus, 0)] == int(prefix.replace("+", "2"))


def packed_destination(peer: int) -> int:
    """`destination_of`, for a packed peer or prefix. It is 0 for one with no international form."""
    digits = str(peer)
    return int(digits[: len(destination_of(f"+{digits[1:]}"))]) if digits[0] == "2" and peer < OPAQUE else 0
