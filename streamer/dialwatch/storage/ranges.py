"""What is stored of ranges, destinations and accounts, beside the core's own classes."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec
import numpy as np

from dialwatch.storage.envelope import pack
from dialwatch_core.ranges.watch import Clock


@dataclass
class WatchCheckpoint:
    """The stored subjects are as they were before the message at `offset`, in the sightings topic."""

    offset: int = 0
    clock: Clock = field(default_factory=Clock)
    topic_id: str = ""


@dataclass
class Suspect:
    """On the suspects topic, keyed by its prefix."""

    until_ms: int


def pack_without_arrays(kind: str, value: object) -> bytes:
    """The same bytes as `pack` gives, many times faster, since no array has to be looked for."""
    return pack(kind, msgspec.Raw(msgspec.msgpack.encode(value, enc_hook=np.generic.item)))
