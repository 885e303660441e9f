"""The subjects of one kind that a watch holds, within limits."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from dialwatch_core.calls import DAY
from dialwatch_core.ranges.subjects import PAST_DAYS, Subject

MOST_SUBJECTS = 20_000
MOST_MARKED = 2_000
MOST_CALLS_IN_ALL = 100_000

S = TypeVar("S", bound=Subject)


class Memory(Generic[S]):
    """Past a limit, the subject that was used longest ago goes.

    Those with an incident or a verdict have a limit of their own, so that a flood of numbers cannot push them out.
    """

    def __init__(self, kind: type[S], on_drop: Callable[[S], None]) -> None:
        self.kind = kind
        self.marked: OrderedDict[str, S] = OrderedDict()
        self.changed: dict[str, S | None] = {}  # by name; None for one that is gone. The driver clears it.
        self.evicted = 0  # the driver resets it
        self._others: OrderedDict[str, S] = OrderedDict()
        self._on_drop = on_drop
        self._calls: dict[str, int] = {}  # how many each held when it was last put
        self._calls_in_all = 0

    def __len__(self) -> int:
        return len(self.marked) + len(self._others)

    def __iter__(self) -> Iterator[S]:
        return iter([*self.marked.values(), *self._others.values()])

    def get(self, name: str) -> S | None:
        return self._others.get(name) or self.marked.get(name)

    def get_or_new(self, name: str) -> S:
        """A new one is held only once it is `put`."""
        return self.get(name) or self.kind(name)

    def put(self, subject: S) -> None:
        """After any change to a subject."""
        self._remove(subject.name)
        (self.marked if subject.is_marked else self._others)[subject.name] = subject
        self._calls[subject.name] = len(subject.calls)
        self._calls_in_all += len(subject.calls)
        self.changed[subject.name] = subject
        while len(self.marked) > MOST_MARKED:
            self._evict(self.marked)
        while len(self._others) > MOST_SUBJECTS or (self._calls_in_all > MOST_CALLS_IN_ALL and len(self._others) > 1):
            self._evict(self._others)
        while self._calls_in_all > MOST_CALLS_IN_ALL and self.marked:
            self._evict(self.marked)

    def update(self, subject: S) -> None:
        """After a change to a marked subject that adds no call, and does not count as a use."""
        if subject.is_marked:
            self._calls_in_all += len(subject.calls) - self._calls[subject.name]
            self._calls[subject.name] = len(subject.calls)
            self.changed[subject.name] = subject
        else:
            self.put(subject)

    def restore(self, subjects: Iterable[S]) -> None:
        for subject in sorted(subjects, key=lambda subject: subject.last_ms):
            self.put(subject)
        self.changed = {name: None for name, subject in self.changed.items() if subject is None}

    def expire(self, now_ms: int) -> None:
        """Drop the unmarked subjects whose whole past is too old to count. A late use may have put one last."""
        for subject in [one for one in self._others.values() if one.last_ms <= now_ms - PAST_DAYS * DAY]:
            self.drop(subject)

    def _evict(self, held: OrderedDict[str, S]) -> None:
        self.drop(next(iter(held.values())))
        self.evicted += 1

    def drop(self, subject: S) -> None:
        if subject.is_marked:
            self._on_drop(subject)
        self._remove(subject.name)
        self.changed[subject.name] = None

    def _remove(self, name: str) -> None:
        if self._others.pop(name, None) or self.marked.pop(name, None):
            self._calls_in_all -= self._calls.pop(name)
