"""Settings as texts to compare: those in which a group's processes must agree, and those that shaped stored state."""

from __future__ import annotations

import zlib
from typing import Any

import msgspec

from dialwatch.settings import Settings, spans
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.shape import differences as differing

# By these, a record is read and keyed. `serve` needs the same. `record_fingerprint` adds the others, such as
# `bare_numbers` and `dial_prefixes`, each in one spelling.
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


def fingerprint(settings: Settings, shape: Shape, source: str, partitions: int) -> dict[str, str]:
    """Every setting that shapes a partition's state. Those that not every release has are left out unless set."""
    return {
        "window": spans.spell(shape.window_minutes),
        "label_horizon": spans.spell(settings.criteria.horizon(shape)),
        "channels": ",".join(shape.channels),
        "timezone": f"{shape.timezone}{'' if settings.timezone else ' (by default)'}",
        "home_prefixes": ",".join(sorted(shape.home_prefixes)),
        "prefix_lists": ";".join(f"{name}={_digest(group)}" for name, group in shape.prefix_lists.items()),
        "map": ",".join(f"{ours}={theirs}" for ours, theirs in sorted(settings.map.items())),
        "format": settings.format or "",
        **{name: str(value) for name, value in settings.limits},
        "source": f"{source} with {partitions} partitions",
        **settings.record_fingerprint(),
    }


def changes_since(stored: dict[str, str], wanted: dict[str, str]) -> list[str]:
    """In words, each setting that differs. More channels are no change, since windows count them all anyway."""
    stored = dict(stored)
    if set(stored.get("channels", "").split(",")) <= set(wanted["channels"].split(",")):
        stored["channels"] = wanted["channels"]
    unset = {name: None for name in stored if name not in wanted}
    return differing(stored, {**wanted, **unset})


def _digest(prefixes: tuple[str, ...]) -> str:
    return f"{len(prefixes)} prefixes, checksum {zlib.crc32(','.join(sorted(prefixes)).encode()):08x}"
