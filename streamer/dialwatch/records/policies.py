"""Policy files, read and written. A policy with any fault is refused whole, in words that name the entry."""

from __future__ import annotations

import difflib
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from dialwatch.errors import UserError
from dialwatch.records.dialect import Dialect
from dialwatch.records.rules import check_subscriber
from dialwatch.records.times import zone
from dialwatch_core.calls import Texts
from dialwatch_core.numbers.plan import check_region
from dialwatch_core.numbers.prefixes import has_calling_code, is_ordinary_at_home, normalise_prefix
from dialwatch_core.numbers.spelling import normalise_subscribers
from dialwatch_core.policy.names import is_pattern
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import (
    AMOUNTS,
    ANY_PREMIUM,
    COUNTS,
    DEFAULTS,
    MOST_CALLS_A_MINUTE,
    Profile,
    week_edges,
)

MOST_BYTES = 64 << 20
MOST_ENTRIES = 500_000  # of accounts and lines together, and of profiles
MOST_ITEMS = 20_000  # in one list
TABLES = ("profiles", "accounts", "lines")

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_PROFILE_NAME = re.compile(r"\S(.{0,198}\S)?")
_RECEIVER = re.compile(r"[a-z0-9_-]{1,40}")
_SEPARATORS = re.compile(r"[ .()-]")
_SPACED_NUMBER_PATTERN = re.compile(r"\(?[+0][0-9 .()*?-]+|(\([0-9]+\)|[0-9]+ )[0-9 .*?-]+")
_NATIONAL_PREFIX_IN_BRACKETS = re.compile(r"(?<=[0-9]) ?\(0\)")  # as in +44 (0)20
_MEANT = {"prefixes": "barred", "ceilings": "line_day", "countries": "destinations", "notify": "receiver"}


def read_policy(path: Path, dialect: Dialect) -> Policy:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"a policy may be {MOST_BYTES >> 20} MB at most")
        return parse_policy(path.read_text("utf-8-sig"), dialect)
    except UnicodeError:
        raise UserError(f"{path} is not text in UTF-8") from None
    except OSError as error:
        raise UserError(f"cannot read the policy {path}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def parse_policy(text: str, dialect: Dialect) -> Policy:
    return policy_from(tables_of(text), dialect)


def tables_of(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line (\d+)", str(error))
        line = f": {_shown(text.split(chr(10))[int(at[1]) - 1].strip())}" if at else ""
        raise UserError(f"it is not TOML: {error}{line}") from None
    except RecursionError:
        raise UserError("it is nested too deeply to be a policy") from None


def policy_from(tables: Any, dialect: Dialect) -> Policy:
    """From what TOML or JSON gives. It is the inverse of `Policy.as_tables`."""
    for name, table in _table("a policy", tables).items():
        if name not in TABLES:
            raise UserError(
                f"unknown table {_shown(name)}{_suggestion(name, TABLES)}: a policy has {', '.join(TABLES)}"
            )
        _table(name, table)
    given, accounts, lines = (tables.get(name, {}) for name in TABLES)
    if max(len(given), len(accounts) + len(lines)) > MOST_ENTRIES:
        raise UserError(f"a policy may have {MOST_ENTRIES:,} entries at most, and as many profiles")
    readers = _readers(dialect.region)
    profiles = {name: _profile(name, table, readers) for name, table in given.items()}
    return Policy(
        profiles,
        _entries("accounts", accounts, profiles, dialect),
        _entries("lines", lines, profiles, dialect),
        dialect.region,
        dialect.timezone or "UTC",
    )


def policy_text(policy: Policy) -> str:
    """TOML that reads as the same policy."""
    parts = [
        f"[profiles.{_key(name)}]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in table.items())
        for name, table in policy.as_tables()["profiles"].items()
    ]
    for title, entries in (("accounts", policy.accounts), ("lines", policy.lines)):
        if entries:
            parts.append(f"[{title}]\n" + "".join(f"{_value(key)} = {_value(to)}\n" for key, to in entries.items()))
    return "\n".join(parts)


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else _value(name)


def _value(value: Any) -> str:
    """For printable text, numbers and lists of them, JSON is TOML."""
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _shown(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 80 else text[:77] + "..."


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:100].lower(), list(known)[:1000], 1)
    return f" (did you mean {close[0]}?)" if close else ""


def _table(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{name} must be a table, not {_shown(value)}")
    return value


# Profiles


def _profile(name: str, table: Any, readers: Mapping[str, Callable[[Any], Any]]) -> Profile:
    if not (name.isprintable() and _PROFILE_NAME.fullmatch(name)):
        raise UserError(f"profiles.{_shown(name)}: a name is 1 to 200 printable characters, with no space at its ends")
    where = f"profiles.{_key(name)}"
    values = {}
    for key, value in _table(where, table).items():
        if key not in DEFAULTS:
            raise UserError(f"{where}: unknown key {_shown(key)}{_suggestion(_MEANT.get(key, key), DEFAULTS)}")
        try:
            if value is not None:
                values[key] = readers[key](value)
        except ValueError as error:
            raise UserError(f"{where}.{key}: {error}") from None
    return Profile(**values)


def _readers(region: str | None) -> dict[str, Callable[[Any], Any]]:
    """By key. Many profiles share their places, so each is read once."""
    place = cache(partial(_place, region))
    return {
        **dict.fromkeys(AMOUNTS, _amount),
        **dict.fromkeys(COUNTS, partial(_count, 10**9)),
        "calls_a_minute": partial(_count, MOST_CALLS_A_MINUTE),
        "destinations": lambda value: tuple(dict.fromkeys(place(text, False) for text in _texts(value))),
        "barred": lambda value: tuple(dict.fromkeys(place(text, True) for text in _texts(value))),
        "hours": _hours,
        "timezone": lambda value: zone(_text(value)).key,
        "action": _action,
        "receiver": _receiver,
    }


def _amount(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= 1e15:
        raise ValueError(f"it must be a number, 0 or more, with no quotes, not {_shown(value)}")
    return float(value)


def _count(most: int, value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value <= most or value != int(value):
        raise ValueError(f"it must be a whole number from 0 to {most:,}, with no quotes, not {_shown(value)}")
    return int(value)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.isprintable():
        raise ValueError(f"it must be printable text in quotes, not {_shown(value)}")
    return value.strip()


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if len(items) > MOST_ITEMS:
        raise ValueError(f"it may hold {MOST_ITEMS:,} at most")
    return list(map(_text, items))


def _digits(number: str) -> str:
    return _SEPARATORS.sub("", _NATIONAL_PREFIX_IN_BRACKETS.sub("", number))


def _place(region: str | None, text: str, is_barred: bool) -> str:
    if is_barred and text.lower() == ANY_PREMIUM:
        return ANY_PREMIUM
    place = _digits(text).removesuffix("*")
    if re.fullmatch(r"(\+|0)[0-9]{1,17}", place):
        place = normalise_prefix(region, place) if region else re.sub("^00", "+", place)
    if not (re.fullmatch(r"\+[0-9]{1,15}", place) and has_calling_code(place)):
        try:
            place = check_region(text)
        except ValueError:
            raise ValueError(
                f'{_shown(text)} is neither a country\'s two-letter code, such as "FR", nor a prefix, such as "+3531"'
            ) from None
    if is_barred and region and (place == region or (place[0] == "+" and is_ordinary_at_home(region, place))):
        raise ValueError(f"{_shown(text)} is at home, where only premium-rate numbers can be barred")
    return place


def _hours(value: Any) -> tuple[str, ...]:
    hours = tuple(_texts(value))
    if not week_edges(hours):
        raise ValueError("it is empty: to allow no call abroad, write destinations = []")
    return hours


def _action(value: Any) -> str:
    if (action := _text(value).lower()) not in ("alert", "block"):
        raise ValueError(f'it must be "alert" or "block", not {_shown(value)}')
    return action


def _receiver(value: Any) -> str:
    if not (isinstance(value, str) and _RECEIVER.fullmatch(value)):  # it is not shown, since it may be a secret URL
        raise ValueError("it must be the NAME of a [notify.NAME] in the settings")
    return value


# Entries


def _entries(title: str, table: Mapping[str, Any], profiles: Mapping[str, Profile], dialect: Dialect) -> dict[str, str]:
    names = []
    for key, profile in table.items():
        try:
            names.append(_entry(key, profile, profiles, dialect))
        except ValueError as error:
            cause = str(error).replace("subscriber", "name")
            raise UserError(f"{title}.{_shown(key)}: {cause}") from None
    if title == "lines":
        names = spell_lines(names, dialect)
    entries: dict[str, str] = {}
    for key, name, profile in zip(table, names, table.values(), strict=True):
        if entries.setdefault(name, profile) != profile:
            first = list(table)[names.index(name)]
            raise UserError(f"{title}.{_shown(key)} is the same as {_shown(first)}, which has another profile")
    return entries


def _entry(key: str, profile: Any, profiles: Mapping[str, Profile], dialect: Dialect) -> str:
    if isinstance(profile, dict):
        raise ValueError("it must be the name of a profile. Put a name that has a dot in quotes")
    if not isinstance(profile, str):
        raise ValueError(f"it must be the name of a profile, in quotes, not {_shown(profile)}")
    if profile not in profiles:
        raise ValueError(f"unknown profile {_shown(profile)}{_suggestion(profile, profiles)}")
    if not (name := check_subscriber(key, dialect)):
        raise ValueError("the name is empty")
    if not name.isprintable():
        raise ValueError("the name has a character that cannot be seen")
    return name


def spell_lines(entries: list[str], dialect: Dialect) -> list[str]:
    """As a policy keeps them: names as the calls' are spelled, and patterns of numbers with no spaces."""
    data, offsets = normalise_subscribers(dialect.plan, Texts.of(["" if is_pattern(one) else one for one in entries]))
    raw = data.tobytes()
    return [
        raw[first:stop].decode() or (_digits(entry) if _SPACED_NUMBER_PATTERN.fullmatch(entry) else entry)
        for entry, (first, stop) in zip(entries, pairwise(offsets.tolist()), strict=True)
    ]
