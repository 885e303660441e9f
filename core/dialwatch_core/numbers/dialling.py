"""The ways in which a region's callers write a number, as a list of readings to try in order.

A reading says: take off a prefix, such as the exit code; put a head in its place, such as the country code; and accept
the result if it is a good enough number. The same digits can fit several readings, so the order matters. Readings
that the region's own plan gives come before guesses, and a valid number comes before one that only has a possible
length. Numbers reserved for fiction, and the unallocated ranges that fraud uses, are of that second sort.
"""

from __future__ import annotations

import re
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from phonenumbers import PhoneMetadata

from dialwatch_core.numbers.automaton import Automaton
from dialwatch_core.numbers.destinations import SATELLITE_CODES

# How good a number is.
ANY = 0
POSSIBLE = 1  # a real country code, and a length that the country uses
VALID = 2
OVERDIALLED = 3  # a valid number and then more digits, which an exchange ignores

LONGEST_EXTENSION = 6
LONGEST_NUMBER = 17
LONGEST_NATIONAL = 14  # in any region, with the prefixes of an outside line and of a national call
MOST_DIALLED = 62  # digits that are looked at, with every prefix
READING = np.dtype(
    [
        (name, "<i8")
        for name in ("head", "fewest_digits", "most_digits", "needs", "marker_at", "dialled_only", "is_guess")
    ]
)
_OUTSIDE_LINE = "[09]"
# Intruders try the commonest exit codes, behind whatever might select a trunk or a carrier.
_PROBE = r"\d{0,8}(?:00|011|810)"
_COMMON_EXIT_CODES = "00|011|810|0011|010"
# By country code, what callers dial before a number to hide or show their own, or to choose a carrier.
SERVICE_CODES = {
    1: r"101\d{4}",
    44: "141|1470",
    49: r"010[1-9]\d|0100\d\d",
    61: "183[12]",
    81: "18[46]",
    353: "14[12]",
}
_OPEN_PLANS = (43, 49, 352, 358)  # whose numbers have so many lengths that nearly any digits are valid
_EVERYWHERE_EMERGENCY = "112|911"
# 3GPP TS 22.101 has a mobile phone treat these as emergency numbers when it has no SIM to tell it the country.
_ANYWHERE_EMERGENCY = "000|08|11[0289]|911|999"


class _Reading(NamedTuple):
    prefix: str  # a regular expression
    head: str
    fewest_digits: int  # after the prefix
    most_digits: int = LONGEST_NUMBER
    needs: int = VALID
    marker_at: int = 0  # Argentina's mobile marker, 15, stands this far after the prefix and is dropped
    dialled_only: bool = False  # a caller may dial so, but no line is named so
    is_guess: bool = False  # no prefix of the region's says that the number begins here


def reading_tables(
    metadata: PhoneMetadata | None, bare_is_international: bool, dial_prefixes: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of READING, and an automaton's moves and ends. The prefixes of row i are matched from state i + 1."""
    readings = _readings(metadata) if metadata else _readings_anywhere()
    if bare_is_international:
        readings = _with_bare_international(readings)
    readings = _with_dial_prefixes(readings, dial_prefixes, bare_is_international)
    automaton = Automaton()
    moves, marks = automaton.table([automaton.match(reading.prefix, automaton.end(1)) for reading in readings])
    # A head is stored backwards behind a 1, so that division gives its digits in order.
    rows = [(int("1" + reading.head[::-1]), *reading[2:]) for reading in readings]
    return np.array(rows, READING), moves, np.array(marks, np.bool_)


def own_emergency_numbers(region: str) -> list[str]:
    """Those that the metadata has for a region, which may be none."""
    short = PhoneMetadata.short_metadata_for_region(region)
    pattern = short and short.emergency and short.emergency.national_number_pattern
    return _texts_of(pattern) if pattern else []


def _texts_of(pattern: str) -> list[str]:
    automaton = Automaton()
    return automaton.texts(automaton.match(pattern, automaton.end(1)))


def emergency_numbers(metadata: PhoneMetadata | None) -> list[str]:
    """Every spelling: alone, behind an outside line's or a national prefix, and behind the country code."""
    numbers = _texts_of(_ANYWHERE_EMERGENCY)
    prefixes = ["", "0", "9"]
    if metadata:
        numbers = [*(own_emergency_numbers(metadata.id) or numbers), *_texts_of(_EVERYWHERE_EMERGENCY)]
        prefixes += [metadata.national_prefix or "", f"+{metadata.country_code}"]
    return [prefix + number for prefix in prefixes for number in numbers]


@cache
def usual_leads(region: str | None) -> tuple[str, ...]:
    """What an owner dials before a country code: perhaps an outside line, and the region's own exit code.

    A visitor from most of the world tries 00.
    """
    codes = _COMMON_EXIT_CODES.split("|")
    lines = ["", "9", "0"]
    if metadata := PhoneMetadata.metadata_for_region(region or ""):
        codes = [code for code in codes if re.fullmatch(metadata.international_prefix or "00", code)]
        lines = lines[:2] if metadata.country_code == 1 else lines
    return ("00", *(line + code for line in lines for code in ("", "+", *codes)))


def usual_lengths(metadata: PhoneMetadata) -> tuple[int, int]:
    """The fewest and the most digits of a region's everyday national numbers. Some plans allow far more."""
    kinds = [kind for kind in (metadata.mobile, metadata.fixed_line) if kind and kind.example_number]
    lengths = [*kinds[0].possible_length, *(len(kind.example_number or "") for kind in kinds)]
    return min(lengths), max(lengths)


def _readings(metadata: PhoneMetadata) -> list[_Reading]:
    code = str(metadata.country_code)
    shortest, longest = usual_lengths(metadata)
    abroad = _Reading(metadata.international_prefix or "00", "", 7)
    national = _national_readings(metadata)
    # Where a national prefix is the rule, a short number without it is a local one whose area we cannot know.
    bare = _Reading("", code, max(shortest, 7) if metadata.national_prefix else min(shortest, 7), is_guess=True)
    own_code = _Reading(code, code, max(shortest, 6))

    valid = [abroad, *national, bare._replace(most_digits=longest), own_code]
    possible = [abroad._replace(needs=POSSIBLE)] + [
        reading._replace(fewest_digits=max(shortest, 6), most_digits=longest, needs=POSSIBLE)
        for reading in [*national[-1:], own_code]
    ]
    bare_possible = bare._replace(fewest_digits=max(shortest, 7), most_digits=longest, needs=POSSIBLE)
    probe = _Reading(_PROBE, "", 9, dialled_only=True, is_guess=True)
    bare_foreign = _Reading("", "", 10, is_guess=True)
    service_code = SERVICE_CODES.get(metadata.country_code or 0)
    service_codes = [f"{_OUTSIDE_LINE}?(?:{service_code})"] if service_code else []
    behind_service_code = [reading for code in service_codes for reading in _behind(code, valid + possible)]
    # The caller asked for an international line, whatever followed.
    attempt = abroad._replace(prefix=f"9?(?:{abroad.prefix})", fewest_digits=5, needs=ANY, dialled_only=True)
    at_home = [*national, own_code, bare]
    at_home += [reading for code in (_OUTSIDE_LINE, *service_codes) for reading in _behind(code, at_home)]
    # In Germany, 00882... is also an outside line and a valid number in Bavaria. Much of such a code is unallocated.
    satellites = [
        _Reading(f"{_OUTSIDE_LINE}?(?:{abroad.prefix}){one}", str(one), 7, needs=POSSIBLE, dialled_only=True)
        for one in sorted(SATELLITE_CODES)
    ]
    return [
        abroad,
        *(satellites if metadata.country_code in _OPEN_PLANS else []),
        *valid[1:-1],
        *_behind(_OUTSIDE_LINE, [abroad]),  # in Turkey, 900 is not the country's own code and a stray 0
        own_code,
        *_behind(_OUTSIDE_LINE, valid[1:]),
        *possible,
        *behind_service_code,
        probe._replace(prefix="00|011", dialled_only=False, is_guess=False),
        bare_foreign,
        probe,
        bare,
        *_behind(_OUTSIDE_LINE, possible),
        probe._replace(prefix="00|011", fewest_digits=7, is_guess=False),
        attempt._replace(prefix=abroad.prefix, fewest_digits=7, most_digits=max(longest - 2, 7)),
        bare_possible._replace(dialled_only=True),
        probe._replace(needs=POSSIBLE),
        bare_foreign._replace(fewest_digits=11, needs=POSSIBLE, dialled_only=True),
        attempt,
        *_overdialled([attempt, probe, *at_home, bare_foreign]),
        attempt._replace(most_digits=MOST_DIALLED),
    ]


def _readings_anywhere() -> list[_Reading]:
    """With no region. National numbers begin like exit codes too, as 0113 in Leeds, but have fewer digits after."""
    abroad = _Reading(f"{_OUTSIDE_LINE}?(?:{_COMMON_EXIT_CODES})", "", 9, dialled_only=True)
    attempt = abroad._replace(prefix="00", fewest_digits=5, needs=ANY)
    long_attempt = abroad._replace(prefix="9?(?:00|011)", fewest_digits=11, needs=ANY)
    probe = _Reading(_PROBE, "", 10, dialled_only=True, is_guess=True)
    return [
        attempt._replace(needs=VALID),
        abroad,
        attempt._replace(needs=POSSIBLE),
        abroad._replace(fewest_digits=10, needs=POSSIBLE),
        probe,
        probe._replace(fewest_digits=11, needs=POSSIBLE),
        attempt,
        long_attempt,
        *_overdialled([abroad._replace(fewest_digits=12), probe._replace(fewest_digits=13)]),
        long_attempt._replace(most_digits=MOST_DIALLED),
    ]


def _with_bare_international(readings: list[_Reading]) -> list[_Reading]:
    """A number that begins with 0 has no country code there, and is still read by the region's ways."""
    bare = _Reading("", "", LONGEST_EXTENSION + 1)
    possible = bare._replace(fewest_digits=8, needs=POSSIBLE, dialled_only=True)
    exits = [reading for reading in readings if reading.prefix and not reading.head and reading.needs == VALID]
    unallocated = possible._replace(needs=ANY)
    return [readings[0], bare, *(one for one in exits if not one.is_guess), possible, *exits, unallocated, *readings]


def _with_dial_prefixes(readings: list[_Reading], prefixes: tuple[str, ...], is_international: bool) -> list[_Reading]:
    """Not every number has a prefix, and one may begin like it. So the better number wins, and a tie loses its prefix.

    Only a valid number behind the region's own exit code or national prefix is never taken for a prefix and a number.
    """
    if not prefixes:
        return readings
    own = list(takewhile(lambda reading: reading.prefix and not reading.is_guess and reading.needs == VALID, readings))
    own = [reading for reading in own if reading.prefix != reading.head and not reading.dialled_only]
    # An operator's prefix may also stand before a number in E.164, whatever the region.
    rest = [*readings, _Reading("", "", 10, is_guess=True), _Reading("", "", 11, needs=POSSIBLE, is_guess=True)]
    if is_international:  # 9607712345 is in the Maldives, and is no German number behind a 9
        rest = [one for one in rest if not (one.head and one.is_guess)]
    behind = [
        reading._replace(is_guess=False)
        for prefix in sorted(prefixes, key=len, reverse=True)
        for reading in _behind(prefix, [one for one in rest if one.prefix != _PROBE])
    ]
    good = [reading for reading in readings if reading.needs == VALID and reading.prefix != _PROBE]
    by_need = {needs: [one for one in behind if one.needs == needs] for needs in (VALID, POSSIBLE, ANY, OVERDIALLED)}
    possible_as_dialled = [one for one in readings if one.needs == POSSIBLE and one.prefix and not one.is_guess]
    return [
        *own,
        *by_need[VALID],
        *(one for one in good if one.head or not one.is_guess),
        *possible_as_dialled,
        *by_need[POSSIBLE],
        *(one for one in readings if one.needs in (VALID, POSSIBLE)),
        *by_need[ANY],
        *readings,
        *by_need[OVERDIALLED],
    ]


def _overdialled(readings: list[_Reading]) -> list[_Reading]:
    return [
        reading._replace(most_digits=MOST_DIALLED, needs=OVERDIALLED, dialled_only=True)
        for reading in readings
        if not reading.marker_at
    ]


def _national_readings(metadata: PhoneMetadata) -> list[_Reading]:
    """The readings that a national prefix or a carrier's code begins. The plainest is the last."""
    code = str(metadata.country_code)
    pattern = metadata.national_prefix_for_parsing
    rewrite = metadata.national_prefix_transform_rule
    if metadata.id == "MX":  # until 2019, and still in many switches
        return [_Reading("01|04[45]", code, 10, 10)]
    if not pattern:
        return []
    plain = _Reading(metadata.national_prefix or "0", code, 6)
    if not rewrite:
        return [plain._replace(prefix=pattern)]
    if metadata.id == "GA":  # some of its numbers begin with a 0 of their own
        return [plain._replace(fewest_digits=8)]
    if metadata.id == "AR":
        return [*(_Reading("0?", code + "9", 12, 12, marker_at=at) for at in (2, 3, 4)), plain]
    if metadata.id == "BR":  # a carrier's two digits may follow the prefix, and 90 reverses the charge
        return [_Reading(r"(?:0|90)\d\d", code, 10), plain._replace(prefix="0|90")]
    # An island with one area code, whose callers leave it out.
    area = re.fullmatch(r"(\d+)\\1", rewrite)
    local = [_Reading("", code + area[1], LONGEST_EXTENSION + 1, 7)] if area else []
    return [*local, plain]


def _behind(code: str, readings: list[_Reading]) -> list[_Reading]:
    """The same readings, after a code that is no part of the number."""
    return [
        reading._replace(
            prefix=f"{code}(?:{reading.prefix})",
            fewest_digits=max(reading.fewest_digits, LONGEST_EXTENSION),
            dialled_only=True,
        )
        for reading in readings
    ]
