"""Who has lately called for help, so that the call back is not refused, whatever number it shows.

A gate notes each such call that it is asked about, and shares it with the other servers on the blocks topic.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from dialwatch.blocks.table import BlockTable
from dialwatch.kafka.table import Change
from dialwatch.storage.blocks import CallForHelp
from dialwatch_core.calls import HOUR

OPEN_HOURS = 4  # at least, for which a line then takes every call
MOST_UNSHARED = 100_000


def key_of(name: str, hour: int | str = "") -> str:
    return f"{hashlib.blake2b(name.encode(errors='replace'), digest_size=8).hexdigest()}/{hour}"


class Callbacks:
    def __init__(self) -> None:
        self._unshared: dict[str, CallForHelp] = {}  # until the table has them

    def expect(self, names: Iterable[str], at_ms: int) -> None:
        for name in filter(None, names):
            if len(self._unshared) < MOST_UNSHARED:
                self._unshared[key_of(name, at_ms // HOUR)] = CallForHelp(at_ms)

    def are_expected(self, table: BlockTable, names: Iterable[str], at_ms: int) -> bool:
        hours = range(at_ms // HOUR - OPEN_HOURS, at_ms // HOUR + 2)  # another server's clock may be ahead
        keys = (key_of(name, hour) for name in filter(None, names) for hour in hours)
        return any(key in self._unshared or key in table.calls_for_help for key in keys)

    def unshared(self, table: BlockTable) -> list[Change]:
        """What is still to be written."""
        for key in [key for key in self._unshared.copy() if key in table.calls_for_help]:
            del self._unshared[key]
        return [(f"help/{key}", call) for key, call in self._unshared.copy().items()]
