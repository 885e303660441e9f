"""The settings in which the processes of a group must agree, each as a text. One at its default is left out."""

from __future__ import annotations

import zlib
from typing import Any

import msgspec

from dialwatch.settings import Settings, spans

# By these, a record is read and keyed. `serve` needs the same.
_READING = (
    "region",
    "map",
    "format",
    "trunks",
    "timezone",
    "log_timezone",
    "duration_unit",
    "codes",
    "limits",
    "rekey",
)
_JUDGING = (
    *(
        "label_map",
        "topics",
        "price_scale",
        "open_threshold",
        "close_threshold",
        "risk_threshold",
        "false_alerts",
        "ceilings",
    ),
    *("max_in_progress", "budget", "audits", "actions", "rule", "prototypes", "refresh_every"),
)
_SPANS = ("max_in_progress", "refresh_every", "actions.block_for")
_LONGEST_TEXT = 100


class Shared(msgspec.Struct, frozen=True):
    reading: dict[str, str]
    judging: dict[str, str]
    # The gate takes these two over, so that a change of them needs no restart of `serve`.
    price_scale: float | None = None
    listed: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> Shared:
        reading = _texts(settings, _READING) | settings.record_fingerprint()
        if not settings.format:
            reading.pop("trunks", None)
        judging = _texts(settings, _JUDGING)
        judging.pop("actions.never_block", None)  # which only the gate reads
        if calls := judging.pop("topics.calls", None):
            reading["topics.calls"] = calls
        return cls(reading, judging, settings.price_scale, tuple(settings.ceilings.prefixes))

    @property
    def texts(self) -> dict[str, str]:
        return self.reading | self.judging


def differences(own: dict[str, str], groups: dict[str, str]) -> str:
    """In words. It is empty if there are none."""
    return "; ".join(
        f"{name} is {own.get(name, 'not set')} here, and {groups.get(name, 'not set')} in the group"
        for name in sorted(own.keys() | groups.keys())
        if own.get(name) != groups.get(name)
    )


def _texts(settings: Settings, names: tuple[str, ...]) -> dict[str, str]:
    defaults = _flat(Settings.model_construct().model_dump(include=set(names)))
    given = _flat(settings.model_dump(include=set(names)))
    return {name: text for name, text in given.items() if text != defaults.get(name)}


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    texts: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict):
            texts |= _flat(value, f"{name}.")
        elif isinstance(value, list):
            text = ",".join(sorted(value))
            texts[name] = (
                text if len(text) <= _LONGEST_TEXT else f"a list with checksum {zlib.crc32(text.encode()):08x}"
            )
        elif value is not None:
            texts[name] = f"{spans.seconds(value):.0f}s" if name in _SPANS else str(value).removesuffix(".0")
    return texts
