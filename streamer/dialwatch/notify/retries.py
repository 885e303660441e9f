"""The notices that a receiver has yet to take, and when to try each. All times are on the monotonic clock.

A notice that fails waits by itself, so it holds up no other. The receiver as a whole is left alone only when it asks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from dialwatch.notify.news import DecisionNews, News
from dialwatch.notify.notices import Notification
from dialwatch.notify.receivers import NotDelivered

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 300.0
LONGEST_PAUSE_SECONDS = 60.0  # between retries of any notice, and after an answer of overload
GIVE_UP_SECONDS = 3 * 86400.0
REFUSALS_TO_GIVE_UP = 3  # of a notice, each after the receiver has taken another

_OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)


@dataclass(eq=False)
class Unsent:
    notice: Notification
    news: Sequence[News | DecisionNews]
    made_at: float
    due_at: float = 0.0
    failures: int = 0
    refusals: int = 0

    @property
    def weight(self) -> tuple[bool, float]:
        return max(news.weight for news in self.news)


class Retries:
    def __init__(self) -> None:
        self.unsent: list[Unsent] = []
        self.is_gone = False  # the receiver wants nothing more
        self._has_taken_one = False  # at the last attempt
        self._pause_seconds = FIRST_RETRY_SECONDS
        self._quiet_until = 0.0
        self._retries_at = 0.0

    def next_due(self, now: float) -> Unsent | None:
        """New notices first, and the weightiest of them."""
        if self.is_gone or now < self._quiet_until:
            return None
        if new := [one for one in self.unsent if not one.failures]:
            return max(new, key=lambda one: one.weight)
        due = [one for one in self.unsent if max(one.due_at, self._retries_at) <= now]
        return min(due, key=lambda one: (one.due_at, one.failures), default=None)

    def taken(self, one: Unsent) -> None:
        """The receiver is up, so the others need wait no longer."""
        self.unsent.remove(one)
        self._has_taken_one = True
        self._pause_seconds = FIRST_RETRY_SECONDS
        self._retries_at = 0.0
        for other in self.unsent:
            other.due_at = 0.0

    def failed(self, one: Unsent, error: NotDelivered, now: float) -> bool:
        """Returns whether the notice is given up."""
        is_overloaded = error.status in _OVERLOADED or error.retry_after_seconds is not None
        is_refused = 400 <= error.status < 500 and error.status != HTTPStatus.REQUEST_TIMEOUT and not is_overloaded
        self.is_gone = error.status == HTTPStatus.GONE
        one.refusals += is_refused and self._has_taken_one
        one.due_at = now + min(math.ldexp(FIRST_RETRY_SECONDS, min(one.failures, 20)), LONGEST_RETRY_SECONDS)
        one.failures += 1
        self._has_taken_one = False
        self._retries_at = now + self._pause_seconds
        if is_overloaded:
            self._quiet_until = now + (error.retry_after_seconds or self._pause_seconds)
        self._pause_seconds = min(2 * self._pause_seconds, LONGEST_PAUSE_SECONDS)
        if self.is_gone or (one.refusals < REFUSALS_TO_GIVE_UP and now < one.made_at + GIVE_UP_SECONDS):
            return False
        self.unsent.remove(one)
        return True
