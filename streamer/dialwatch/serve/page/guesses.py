"""Slowing whoever guesses at passwords. Each server counts for itself, in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

FREE_FOR_A_NAME = 5
FREE_FOR_AN_ADDRESS = 30  # an office may share one
FIRST_WAIT_SECONDS = 30
LONGEST_WAIT_SECONDS = 900
MEMORY_SECONDS = 3600  # after its last failure
MOST_REMEMBERED = 10_000


class Guesses:
    """A try counts as a failure until it has succeeded, so that many at once gain nothing."""

    def __init__(self, free: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._free = free
        self._clock = clock
        self._lock = threading.Lock()
        self._failures: dict[str, tuple[int, float]] = {}  # how many, and when the last was

    def try_once(self, who: str) -> float:
        """0 if the try may go ahead. Otherwise the seconds to wait, which double with each failure."""
        now = self._clock()
        with self._lock:
            count, last = self._failures.get(who, (0, now))
            count *= now - last < MEMORY_SECONDS
            if count >= self._free:
                wait = min(FIRST_WAIT_SECONDS * 2 ** min(count - self._free, 10), LONGEST_WAIT_SECONDS)
                if now < last + wait:
                    return last + wait - now
            if who not in self._failures and len(self._failures) >= MOST_REMEMBERED:
                # The least guilty goes, so that a flood of new names cannot clear the one that is under attack.
                del self._failures[min(self._failures, key=self._failures.__getitem__)]
            self._failures[who] = (count + 1, now)
            return 0

    def take_back(self, who: str) -> None:
        """That one try was no failure."""
        with self._lock:
            if who in self._failures:
                count, last = self._failures[who]
                self._failures[who] = (max(count - 1, 0), last)

    def clear(self, who: str) -> None:
        with self._lock:
            self._failures.pop(who, None)
