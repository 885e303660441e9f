"""The lines and accounts that an analyst has allowed, each until some time."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dialwatch_core.windows.windows import subscriber_key

ENTRY = np.dtype([("key", "u8"), ("everything_ms", "i8"), ("habits_ms", "i8")])


@dataclass
class AllowList:
    """Until when, in milliseconds, by name. An entry allows everything, or only habits."""

    everything: dict[str, int] = field(default_factory=dict)
    habits: dict[str, int] = field(default_factory=dict)

    def put(self, name: str, until_ms: int, habits_only: bool) -> None:
        """0 takes it off."""
        vars(self).pop("entries", None)
        self.everything.pop(name, None)
        self.habits.pop(name, None)
        if until_ms:
            (self.habits if habits_only else self.everything)[name] = until_ms

    @cached_property
    def entries(self) -> np.ndarray:
        """Rows of ENTRY in order of key, for kernels."""
        names = self.everything | self.habits
        rows = [(subscriber_key(name), self.everything.get(name, -1), self.habits.get(name, -1)) for name in names]
        return np.array(sorted(rows), ENTRY)

    def allows_everything(self, name: str, at_ms: int) -> bool:
        return self.everything.get(name, -1) > at_ms

    def allows_habits(self, name: str, at_ms: int) -> bool:
        return self.habits.get(name, -1) > at_ms

    def has(self, name: str, at_ms: int) -> bool:
        """Either kind of entry silences a line's score."""
        return self.allows_everything(name, at_ms) or self.allows_habits(name, at_ms)

    def expire(self, now_ms: int) -> None:
        for entries in (self.everything, self.habits):
            for name in [name for name, until_ms in entries.items() if until_ms <= now_ms]:
                self.put(name, 0, False)

    def forget(self, key: int) -> None:
        for name in [name for name in self.everything | self.habits if subscriber_key(name) == key]:
            self.put(name, 0, False)
