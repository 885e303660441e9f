"""Settings that say how to read calls and labels."""

from __future__ import annotations

import zlib
from functools import cached_property
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from dialwatch.records.dialect import Dialect, parse_codes, parse_map
from dialwatch.settings.values import Items, NotJson


def _region(text: str) -> str:
    from dialwatch_core.numbers.plan import check_region

    return check_region(text)


def _field_map(value: Any) -> Any:
    """In TOML a column's position may be written as a number."""
    if isinstance(value, dict):
        return {ours: str(theirs) if type(theirs) is int else theirs for ours, theirs in value.items()}
    return parse_map(value) if isinstance(value, str) else value


def _codes(value: Any) -> Any:
    """In TOML each meaning has one code or a list, and a code may be a number."""
    if isinstance(value, dict):
        lists = {meaning: codes if isinstance(codes, list) else [codes] for meaning, codes in value.items()}
        return {meaning: [str(code).strip() for code in codes] for meaning, codes in lists.items()}
    return parse_codes(value) if isinstance(value, str) else value


def _dial_prefixes(value: Any) -> Any:
    """A prefix may be written with the mark that ends it, as in 6060#. In TOML it may be a number."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    return [prefix for item in items if (prefix := str(item).strip().strip("#*"))]


Region = Annotated[str, AfterValidator(_region)]
FieldMap = Annotated[dict[str, str], NotJson, BeforeValidator(_field_map)]
Codes = Annotated[dict[str, list[str]], NotJson, BeforeValidator(_codes)]
DialPrefixes = Annotated[list[str], NotJson, BeforeValidator(_dial_prefixes)]


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_duration_seconds: int = Dialect.max_duration_seconds
    max_subscriber_chars: int = Dialect.max_subscriber_chars
    max_message_bytes: int = Dialect.max_message_bytes
    max_ahead_seconds: int = Dialect.max_ahead_seconds


class RecordSettings(BaseModel):
    map: FieldMap = {}
    label_map: FieldMap = {}
    format: str | None = None
    timezone: str | None = None
    log_timezone: str | None = None
    region: Region | None = None
    trunks: Items = []
    duration_unit: str | None = None
    cost_unit: str | None = None
    codes: Codes = {}
    bare_numbers: str | None = None
    dial_prefixes: DialPrefixes = []
    formats: dict[str, dict[str, Any]] = {}
    limits: Limits = Limits()

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect(
            fields=self.map,
            label_fields=self.label_map,
            format=self.format,
            timezone=self.timezone,
            log_timezone=self.log_timezone,
            region=self.region,
            trunks=tuple(self.trunks),
            duration_unit=self.duration_unit,
            cost_unit=self.cost_unit,
            codes=tuple((meaning, code) for meaning, codes in self.codes.items() for code in codes),
            bare_numbers=self.bare_numbers,
            dial_prefixes=tuple(self.dial_prefixes),
            formats=self.formats,
            **self.limits.model_dump(),
        )

    def record_fingerprint(self) -> dict[str, str]:
        """The newer settings that change how a record is read. One that is not set is left out."""
        values = {
            "log_timezone": self.log_timezone,
            "region": self.region,
            "trunks": ",".join(sorted(self.trunks)) if self.format else None,  # plain records name no trunk
            "duration_unit": self.duration_unit,
            "cost_unit": "cents" if self.cost_unit == "cents" else None,
            "codes": ",".join(f"{meaning}={code}" for meaning, code in sorted(self.dialect.codes)),
            "bare_numbers": "international" if self.bare_numbers == "international" else None,
            "dial_prefixes": ",".join(sorted(set(self.dial_prefixes))),
            "formats": self.format in self.formats and f"a format with checksum {self._format_checksum():08x}",
        }
        return {name: value for name, value in values.items() if value}

    def _format_checksum(self) -> int:
        """Of the user's own facts, so that it stays the same when a release mends the format that they are `like`."""
        tables = []
        name = self.format
        while name in self.formats:
            tables.append(self.formats[str(name)])
            name = tables[-1].get("like")
        return zlib.crc32(msgspec.json.encode(tables, order="sorted"))
