"""How one source spells its records, and the limits that they must keep."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING, Any, get_args

from dialwatch.errors import UserError
from dialwatch.records.formats import FORMATS, MAPPED, Format, Unit, read_formats
from dialwatch.records.times import zone, zone_in_title

if TYPE_CHECKING:
    from dialwatch_core.numbers.plan import NumberPlan

SIGNALLING_FIELDS = ("caller_id", "source_ip", "sip_code")
# An odd value of these counts as absent, and rejects no record.
DISPENSABLE_FIELDS = ("account", "cost", "event", "status", *SIGNALLING_FIELDS)
CALL_FIELDS = ("subscriber", "start", "duration", "end", "peer", "from", "to", "direction", "id", *DISPENSABLE_FIELDS)
LABEL_FIELDS = ("subscriber", "label", "alert", "at", "known", "kind")
LONGEST_CALL_SECONDS = 20 * 86400  # durations are stored as 32-bit milliseconds
COST_UNITS = ("whole", "cents")
BARE_NUMBERS = ("national", "international")
CODE_MEANINGS = ("out", "in", "unanswered")
_UNMAPPED = {"from": "", "to": "", "status": "status|disposition|result|outcome"}  # others keep their own names

# How the name of a column or field declares its unit, as in `Duration (ms)`, `duration_min` or `durationMillis`.
_UNIT_NAMES = {
    "mm:ss": r"(?<![hH]:)\b(?i:mm?:ss?|min:sec)",
    "cs": r"(?:\b|_)(?i:cs|csecs?|centiseconds|hundredths|10 ?ms|1/100 ?s)",
    "ms": r"(?:\b|_)(?i:ms|msecs?|millis|milliseconds)|(?<=[a-z])(?:Ms|Millis|Milliseconds|msec)",
    "min": r"(?:\b|_)(?i:mins?|minutes)|(?<=[a-z])(?:Mins?|Minutes)",
    "ds": r"(?:\b|_)(?i:deciseconds|tenths|1/10 ?s)|(?<=[a-z])Tenths",
    "h": r"(?:\b|_)(?i:hrs|hours)|\(h(?=\))|(?<=[a-z])Hours",
}
_LONGEST_NAME = 500  # a longer cell names no column, and would be slow to fold
_HUNDREDTHS_IN_TITLE = re.compile(r"(?<![a-z])((euro)?cents?|cts?|pence|ppm)(?![a-z])|¢|\([pc]\)|\b[pc] ?/ ?min")


@dataclass(frozen=True)
class Dialect:
    """`fields` and `label_fields` map our names to the source's, with dots for nested JSON.

    River pickles a Dialect, so a new attribute needs a plain default, which an older pickle then takes.
    """

    fields: Mapping[str, str] = field(default_factory=dict)
    label_fields: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    format: str | None = None
    max_duration_seconds: int = 86400
    max_subscriber_chars: int = 128
    max_message_bytes: int = 65536
    max_ahead_seconds: int = 3600
    region: str | None = None
    trunks: tuple[str, ...] = ()
    log_timezone: str | None = None
    duration_unit: str | None = None
    codes: tuple[tuple[str, str], ...] = ()  # pairs of a meaning and the source's code for it
    cost_unit: str | None = None
    bare_numbers: str | None = None
    dial_prefixes: tuple[str, ...] = ()
    formats: Mapping[str, Any] | None = None  # the user's own, as the settings have them

    def __post_init__(self) -> None:
        for timezone in self.timezone, self.log_timezone:
            if timezone is not None:
                zone(timezone)
        for name, value, choices in (
            ("format", self.format, sorted(self.known_formats)),
            ("duration unit", self.duration_unit, get_args(Unit)),
            ("cost unit", self.cost_unit, COST_UNITS),
            ("bare_numbers", self.bare_numbers, BARE_NUMBERS),
        ):
            if value not in (None, *choices):
                raise UserError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
        if odd := [prefix for prefix in self.dial_prefixes if not re.fullmatch("[0-9]{1,12}", prefix)]:
            raise UserError(f"the dial prefix {odd[0]!r} is not 1 to 12 digits")
        if not all(pattern.strip("* ") for pattern in self.trunks):
            raise UserError("a trunk's name cannot be empty or only *, which would leave no line inside")
        _check_mapping("call", self.fields, CALL_FIELDS)
        _check_mapping("label", self.label_fields, LABEL_FIELDS)
        if self.format and "event" in self.fields:
            raise UserError(f"event cannot be mapped in the format {self.format}")
        _check_codes(self.codes)
        for name, least, most in (
            ("max_duration_seconds", 1, LONGEST_CALL_SECONDS),
            ("max_subscriber_chars", 1, 4096),
            ("max_message_bytes", 1, 1 << 24),
            ("max_ahead_seconds", 0, 10**10),
        ):
            if not least <= getattr(self, name) <= most:
                raise UserError(f"{name} must be from {least} to {most}, not {getattr(self, name)}")

    def as_plain(self) -> Dialect:
        """For plain records: the same region, zones and limits, without the source's format, names and codes."""
        return replace(self, fields={}, format=None, trunks=(), duration_unit=None, codes=(), cost_unit=None)

    @property
    def known_formats(self) -> Mapping[str, Format]:
        return read_formats(self.formats, FORMATS) if self.formats else FORMATS

    @cached_property
    def switch(self) -> Format | None:
        return self.known_formats[self.format].mapped(self.fields, bool(self.trunks)) if self.format else None

    @property
    def plan(self) -> NumberPlan:
        """For reading what a line dials."""
        from dialwatch_core.numbers.plan import NumberPlan

        return NumberPlan.of(self.region, self.bare_numbers == "international", self.dial_prefixes)

    @property
    def plan_of_callers(self) -> NumberPlan:
        """For the number that a call comes from, which nobody dialled."""
        return self.plan.of(self.region, self.bare_numbers == "international")

    @cached_property
    def call_timezone(self) -> str | None:
        """Of calls' times that have no zone. Labels are written by people, and keep `timezone`."""
        own = zone_in_title(self.fields.get("start", "")) or (self.switch and self.switch.timezone)
        return self.log_timezone or own or self.timezone

    @cached_property
    def unit(self) -> str:
        """Of durations: as declared, or else as the format or the name of their field says."""
        own = self.switch and self.switch.duration_unit
        return self.duration_unit or own or split_unit(self.fields.get("duration", ""))[1]

    @cached_property
    def costs_are_cents(self) -> bool:
        """As declared, or else as the name of their field says."""
        return self.cost_unit == "cents" if self.cost_unit else names_cents(self.fields.get("cost", ""))

    @cached_property
    def unanswered_codes(self) -> list[str]:
        """Values of the duration that mean an attempt, in lower case."""
        return [code.lower() for meaning, code in self.codes if meaning == "unanswered"]

    @cached_property
    def call_paths(self) -> dict[str, str]:
        """Where each field of a call is found."""
        if self.switch:
            return {ours: getattr(self.switch, fact) for ours, fact in MAPPED.items() if getattr(self.switch, fact)}
        return _paths(self.fields, CALL_FIELDS)

    @cached_property
    def label_paths(self) -> dict[str, str]:
        return _paths(self.label_fields, LABEL_FIELDS)


def parse_map(text: str) -> dict[str, str]:
    """Read `subscriber=user,start=timestamp`."""
    mapping: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        ours, _, theirs = map(str.strip, pair.partition("="))
        if not ours or not theirs:
            raise UserError(f"cannot read {pair!r} in the map: write pairs such as subscriber=user,start=time")
        if ours in mapping:
            raise UserError(f"the map names {ours!r} twice")
        mapping[ours] = theirs
    return mapping


def parse_codes(text: str) -> dict[str, list[str]]:
    """Read `out=2,in=1,in=3,unanswered=`."""
    codes: dict[str, list[str]] = {}
    for pair in filter(str.strip, text.split(",")):
        meaning, equals, code = map(str.strip, pair.partition("="))
        if not equals:
            raise UserError(f"cannot read {pair!r} in the codes: write pairs such as out=2,in=1,in=3,unanswered=-1")
        codes.setdefault(meaning, []).append(code)
    return codes


def split_unit(name: str) -> tuple[str, str]:
    """A column's name without the unit that it ends in, and that unit."""
    name = unicodedata.normalize("NFKC", name)
    for unit, pattern in _UNIT_NAMES.items():
        if match := re.search(rf"(?:{pattern})[)\]]?\s*$", name):
            return name[: match.start()], unit
    return name, "s"


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation.

    `Duration (s)` is `duration`. Any other unit stays in the name, so that it is not taken for seconds.
    """
    if len(name) > _LONGEST_NAME:
        return name
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[(\[](s|secs?|seconds)[)\]]|[\W_]", "", folded) or name


def names_cents(name: str) -> bool:
    """As `Cost (pence)` and `priceCents` do."""
    return bool(_HUNDREDTHS_IN_TITLE.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _check_codes(codes: Sequence[tuple[str, str]]) -> None:
    directions: dict[str, str] = {}
    for meaning, code in codes:
        if meaning not in CODE_MEANINGS:
            raise UserError(f"a code cannot mean {meaning!r}: write MEANING=CODE, with {', '.join(CODE_MEANINGS)}")
        if meaning != "unanswered" and directions.setdefault(code.lower(), meaning) != meaning:
            raise UserError(f"the code {code!r} means both out and in")


def _paths(mapping: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """An unmapped field keeps its own name, unless the mapping has given that name another meaning."""
    taken = {theirs.split(".")[0] for theirs in mapping.values()}
    own = {name: "|".join(one for one in _UNMAPPED.get(name, name).split("|") if one not in taken) for name in names}
    return {name: path for name, path in (own | dict(mapping)).items() if path}


def _check_mapping(record: str, mapping: Mapping[str, str], names: Sequence[str]) -> None:
    for ours, theirs in mapping.items():
        if ours not in names:
            raise UserError(f"a {record} has no field {ours!r}: a map reads OURS=YOURS, with {', '.join(names)}")
        if not theirs or re.search(r'["\\\x00-\x1f\ud800-\udfff]', theirs):
            raise UserError(f"{ours} cannot be mapped to {theirs!r}: it is empty or has a quote or an escape")
    for (one, path), (other, inner) in permutations(mapping.items(), 2):
        if f"{inner}.".startswith(f"{path}."):
            raise UserError(f"{one} and {other} are both mapped to {path!r}")
