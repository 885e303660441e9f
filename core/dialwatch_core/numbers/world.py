"""Every country's valid numbers as one automaton over the digits of an E.164 number.

Compiling it takes about a second, so it is kept in numba's cache, beside the compiled kernels that walk it.
"""

from __future__ import annotations

import os
import zlib
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import phonenumbers

from dialwatch_core.calls import pack_peers
from dialwatch_core.numbers.automaton import DEAD, Automaton
from dialwatch_core.numbers.destinations import DESTINATIONS, FIRST_REAL

# The two states from which to walk: one matches whole valid numbers, and one the prefixes that tell a destination.
VALID_NUMBERS = 1
DESTINATION_PREFIXES = 2

# What a destination's plan says of a number. One number can be several of these.
IS_ORDINARY = 1
IS_MOBILE = 2
IS_PREMIUM = 4
IS_PREFIX = 8
IS_TOLL_FREE = 16
_BITS = 5
_TYPES = {
    **dict.fromkeys(("fixed_line", "shared_cost", "personal_number", "voip", "pager", "uan", "voicemail"), IS_ORDINARY),
    "toll_free": IS_TOLL_FREE,
    "mobile": IS_MOBILE,
    "premium_rate": IS_PREMIUM,
}


class World(NamedTuple):
    moves: np.ndarray  # [state, digit] is the next state
    labels: np.ndarray  # by state; 0 where nothing matches
    claims: np.ndarray  # rows of (label, destination, IS_ bits), since destinations with one calling code overlap
    lengths: np.ndarray  # by calling code; bit n is set if its national numbers can have n digits


@cache
def world() -> World:
    if not hasattr(pack_peers, "whole"):  # NUMBA_DISABLE_JIT is set, so there is no cache
        return _compile()
    sources = b"".join(Path(__file__).with_stem(name).read_bytes() for name in ("world", "automaton", "destinations"))
    name = f"numbers-{phonenumbers.__version__}-{zlib.crc32(sources):08x}.npz"
    path = Path(pack_peers.whole.stats.cache_path, name)
    with suppress(OSError, BadZipFile, EOFError), np.load(path) as stored:
        return World(**stored)
    compiled = _compile()
    unfinished = path.with_suffix(f".{os.getpid()}.npz")
    with suppress(OSError):
        np.savez(unfinished, allow_pickle=False, **compiled._asdict())
        unfinished.replace(path)
    return compiled


def _compile() -> World:
    automaton = Automaton()
    numbers = DEAD
    prefixes = DEAD
    lengths = np.zeros(1000, np.int64)
    for index, destination in enumerate(DESTINATIONS[FIRST_REAL:], FIRST_REAL):
        metadata = destination.metadata()
        code = destination.calling_code
        national = DEAD
        for name, bit in _TYPES.items():
            facts = getattr(metadata, name)
            if facts and facts.national_number_pattern:
                matched = automaton.match(facts.national_number_pattern, automaton.end(bit << _BITS * index))
                national = automaton.union(national, matched)
        numbers = automaton.union(numbers, automaton.match(str(code), national))

        is_main = DESTINATIONS[index - 1].calling_code != code
        leading = "" if is_main else metadata.leading_digits or ""
        prefix = automaton.match(f"{code}(?:{leading})", automaton.end(IS_PREFIX << _BITS * index))
        prefixes = automaton.union(prefixes, prefix)
        for length in metadata.general_desc.possible_length:  # type: ignore[union-attr]
            lengths[code] |= 1 << length

    moves, marks = automaton.table([numbers, prefixes])
    label_of: dict[int, int] = defaultdict(lambda: len(label_of), {0: 0})
    labels = np.array([label_of[mark] for mark in marks], np.uint16)
    claims = [(label, *claim) for mark, label in label_of.items() for claim in _claims(mark)]
    return World(moves, labels, np.array(claims, np.int64), lengths)


def _claims(marks: int) -> list[tuple[int, int]]:
    """Each destination that has a mark, in order, with its IS_ bits."""
    claims = []
    while marks:
        destination = ((marks & -marks).bit_length() - 1) // _BITS
        bits = marks >> _BITS * destination & (1 << _BITS) - 1
        claims.append((destination, bits))
        marks ^= bits << _BITS * destination
    return claims
