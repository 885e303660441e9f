"""A profile's calls a minute, as far as one gate can count them: those that it has itself let through."""

from __future__ import annotations

import threading
from collections import OrderedDict

from dialwatch_core.calls import MINUTE


class Pace:
    """A call that is refused does not count, so a line that dials too fast is slowed and not cut off."""

    def __init__(self) -> None:
        # By line: when each of its calls was let through, the earliest first. The line that called last comes last.
        self._lines: OrderedDict[str, OrderedDict[object, int]] = OrderedDict()
        self._lock = threading.Lock()

    def admits(self, line: str, most: int, at_ms: int, name: str = "") -> bool:
        """A call that has a `name` counts once, however often it is asked about."""
        with self._lock:
            self._forget_idle(at_ms)
            calls = self._lines.get(line) or OrderedDict()
            while calls and next(iter(calls.values())) <= at_ms - MINUTE:
                calls.popitem(last=False)
            if name not in calls:
                if len(calls) >= most:
                    return False
                calls[name or object()] = at_ms
                self._lines[line] = calls
                self._lines.move_to_end(line)
            return True

    def _forget_idle(self, at_ms: int) -> None:
        """Two at a time, which keeps up, and makes no call wait after a quiet spell."""
        for _ in range(2):
            calls = next(iter(self._lines.values()), None)
            if calls is None or next(reversed(calls.values()), 0) > at_ms - MINUTE:
                return
            self._lines.popitem(last=False)
