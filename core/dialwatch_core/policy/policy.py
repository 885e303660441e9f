"""Which profile each account and line has."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from phonenumbers import country_code_for_region

from dialwatch_core.calls import Calls, peer_text
from dialwatch_core.jit import by_reference, kernel, no_alloc
from dialwatch_core.numbers.emergency import may_be_for_help
from dialwatch_core.numbers.kinds import classify_peer, own_country
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.prefixes import spellings_of_prefix
from dialwatch_core.policy.names import best_fit, is_pattern, room_for, trie_of
from dialwatch_core.policy.profile import AMOUNTS, COUNTS, Profile
from dialwatch_core.policy.rules import BREACHES, Rules, breach_of, find_breaches
from dialwatch_core.windows.store import NONE

EVERY_LINE = "*"  # the entry of the lines that no other entry fits, neither their own nor their account's

# A profile's numbers, for kernels. One that is turned off is infinite.
LIMITS = np.dtype([(name, "f8") for name in (*AMOUNTS, *COUNTS)])
UNSET = -1.0

_NUMBER_PATTERN = re.compile(r"([0-9]+)([*?][0-9*?]*)")
_SHORTEST_LEAD = 4  # digits of a pattern that may be a whole number's. With fewer, it is of extensions


@by_reference
class Entries(NamedTuple):
    lines: np.ndarray  # tries, whose values are the places of profiles
    accounts: np.ndarray
    otherwise: int
    room: int  # that a look-up needs to work in


@dataclass(frozen=True)
class Policy:
    """A line has the profile of its own entry, else of its account's, else of EVERY_LINE. `names` ranks patterns.

    Whole names are spelled as in the calls. Nothing in it may be changed.
    """

    profiles: Mapping[str, Profile] = field(default_factory=dict)
    accounts: Mapping[str, str] = field(default_factory=dict)  # the name of a profile, by name or pattern
    lines: Mapping[str, str] = field(default_factory=dict)
    region: str | None = None  # these two are the operator's
    timezone: str = "UTC"

    def __bool__(self) -> bool:
        """Whether anybody has a profile."""
        return bool(self.accounts or self.lines)

    def as_tables(self) -> dict[str, dict[str, Any]]:
        """As a policy file has it."""
        profiles = {name: profile.as_table() for name, profile in self.profiles.items()}
        return {"profiles": profiles, "accounts": dict(self.accounts), "lines": dict(self.lines)}

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(json.dumps(self.as_tables()).encode()).hexdigest()[:16]

    @property
    def receivers(self) -> set[str]:
        """The names of those that its profiles tell."""
        return {profile.receiver for profile in self.profiles.values() if profile.receiver}

    # Whose profile is which

    def name_for(self, line: str, account: str = "") -> str | None:
        """The name of a line's profile. With no line, it is that of the account's."""
        place = self.place_for(line, account)
        return None if place == NONE else self.names[place]

    def profile_for(self, line: str, account: str = "") -> Profile | None:
        return self.profiles.get(self.name_for(line, account) or "")

    def place_for(self, line: str, account: str = "") -> int:
        """In `names`, or NONE."""
        if not self:
            return NONE
        return _place_of_one(*self.entries, _bytes(line), _bytes(account))

    def places_for(self, calls: Calls) -> np.ndarray:
        """Likewise for each call."""
        places = np.full(len(calls), NONE, np.int32)
        if self:
            _find_places(self.entries, calls.rows, calls.names, places)
        return places

    # What a profile permits

    def breach(self, profile: str, line: str, peer: int, start_ms: int) -> str | None:
        """Why an outgoing call is outside a profile: one of BREACHES. The peer is packed."""
        name = _bytes(line)
        country = own_country(name, 0, len(name))
        found = breach_of(self.rules, self._places[profile], self.plan, np.uint64(peer), country, start_ms)
        return BREACHES[found] if found and not self.may_be_for_help(peer) else None

    def breaches(self, calls: Calls, places: np.ndarray) -> np.ndarray:
        """Likewise for each call, as an index into BREACHES. `places` are from `places_for`."""
        found = self.possible_breaches(calls, places)
        peers = calls.rows["peer"]
        found[np.isin(peers, [*filter(self.may_be_for_help, np.unique(peers[found > 0]).tolist())])] = 0
        return found

    def possible_breaches(self, calls: Calls, places: np.ndarray) -> np.ndarray:
        """The same, far faster, but with those that `may_be_for_help` left in."""
        found = np.zeros(len(calls), np.uint8)
        find_breaches(self.rules, self.plan, calls.rows, calls.names, places, found)
        return found

    def may_be_for_help(self, peer: int) -> bool:
        return may_be_for_help(peer_text(peer) or "", classify_peer(self.plan, peer), self.region)

    # For kernels

    def prepared(self) -> Policy:
        """With its tables made and its kernels loaded, so that no call waits for that."""
        if self:
            _ = self.checksum, self.limits
            self.place_for("")
            self.breach(self.names[0], "", 0, 0)
        return self

    @property
    def plan(self) -> NumberPlan:
        return NumberPlan.of(self.region)

    @cached_property
    def names(self) -> list[str]:
        """Of the profiles."""
        return list(self.profiles)

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(list(self.profiles.values()), self.timezone)

    @cached_property
    def limits(self) -> np.ndarray:
        """Rows of LIMITS, by profile."""
        rows = np.zeros(len(self.profiles), LIMITS)
        for name in (*AMOUNTS, *COUNTS):
            given = map(attrgetter(name), self.profiles.values())
            rows[name] = [UNSET if one is None else one or np.inf for one in given]
        return rows

    @cached_property
    def entries(self) -> Entries:
        places = self._places
        lines = trie_of(
            [
                (spelling, places[profile])
                for entry, profile in self.lines.items()
                if entry != EVERY_LINE
                for spelling in _spellings(entry, self.region)
            ]
        )
        accounts = trie_of([(entry, places[profile]) for entry, profile in self.accounts.items()])
        otherwise = places[self.lines[EVERY_LINE]] if EVERY_LINE in self.lines else NONE
        return Entries(lines, accounts, otherwise, room_for(lines, accounts))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.profiles)}


def _bytes(name: str) -> np.ndarray:
    return np.frombuffer(bytearray(name, "utf-8", "replace"), np.uint8)


def _spellings(entry: str, region: str | None) -> Iterator[str]:
    """Whole numbers are kept in E.164, so a pattern such as 020* must fit those too."""
    yield entry
    if region and is_pattern(entry) and (match := _NUMBER_PATTERN.fullmatch(entry)):
        lead, rest = match.groups()
        home = f"+{country_code_for_region(region)}"
        if lead.startswith("0") or len(lead) >= _SHORTEST_LEAD:
            for spelling in (spellings_of_prefix(region, lead)[-1], f"+{lead}"):
                if spelling.startswith(home) or (lead.startswith("00") and not spelling.startswith("+0")):
                    yield spelling + rest


@no_alloc
def place_of(
    lines: np.ndarray, accounts: np.ndarray, otherwise: int, line: np.ndarray, account: np.ndarray, work: np.ndarray
) -> int:
    place = best_fit(lines, line, work)
    if place == NONE:
        place = best_fit(accounts, account, work)
    return otherwise if place == NONE and len(line) else place


@kernel
def _place_of_one(
    lines: np.ndarray, accounts: np.ndarray, otherwise: int, room: int, line: np.ndarray, account: np.ndarray
) -> int:
    """It takes the fields of Entries, since Python passes a tuple to a kernel slowly."""
    return place_of(lines, accounts, otherwise, line, account, np.empty((2, room), np.int32))


@kernel
def _find_places(entries: Entries, rows: np.ndarray, names: np.ndarray, out: np.ndarray) -> None:
    work = np.empty((2, entries.room), np.int32)
    for i in range(len(rows)):
        at, account_at = rows[i]["name_at"], rows[i]["account_at"]
        line, account = names[at : at + rows[i]["name_size"]], names[account_at : account_at + rows[i]["account_size"]]
        out[i] = place_of(entries.lines, entries.accounts, entries.otherwise, line, account, work)
