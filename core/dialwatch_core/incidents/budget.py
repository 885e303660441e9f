"""A partition's share of the day's alerts, and the threshold that it sets.

The threshold rises a step for each incident that clears it, and sinks steadily with event time. It therefore settles
where incidents clear it at the budget's rate, and the best of them open at once. The share is also a hard limit,
of which a noisy morning can spend only part. After a burst, when nothing has cleared it for long, it falls fast.
"""

from __future__ import annotations

import math

from dialwatch_core.calls import DAY
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.incident import TrackerState

FLOOR_SINKS = 0.005  # at each sweep
SINKS_A_DAY = 0.04
FALLS_A_DAY = 0.4


def share_of(total: int, partition: int, partitions: int, day: int) -> int:
    """The shares sum to the total. The remainder goes round the partitions from day to day."""
    share, remainder = divmod(total, partitions)
    return share + ((partition + day) % partitions < remainder)


class Quota:
    """With no budget set, there is always room, and the thresholds are the operator's."""

    def __init__(self, criteria: Criteria, partition: int, partitions: int) -> None:
        self.state = TrackerState()
        self._criteria = criteria
        self._partition = partition
        self._partitions = partitions
        self._alerts_a_day = (criteria.budget or 0) / partitions

    @property
    def threshold(self) -> float:
        """The level at which an incident opens."""
        if self._criteria.budget is None:
            return self._criteria.open_threshold
        return max(self.state.budget.threshold, self._criteria.open_threshold)

    @property
    def entry_threshold(self) -> float:
        """The level at which an incident begins, held or open."""
        return max(self.state.floor, self._criteria.open_threshold)

    def release_threshold(self, next_sweep_ms: int) -> float:
        """The level at which a held incident is worth another look before then. It must not vary with batching."""
        return self.threshold if self.has_room(next_sweep_ms - 1) else math.inf

    def has_room(self, at_ms: int) -> bool:
        """Half of the day's share is there from midnight, and the rest is released evenly until noon."""
        if self._criteria.budget is None:
            return True
        share = share_of(self._criteria.budget, self._partition, self._partitions, at_ms // DAY)
        released = -(-share * (at_ms % DAY + DAY // 2) // DAY)  # rounded up
        return min(share, released) > self.state.budget.spent_by_day.get(at_ms // DAY, 0)

    def admits(self, level: float, at_ms: int) -> bool:
        """A level that clears the threshold raises it, even if the day's share is spent."""
        if level < self.threshold:
            return False
        if self._criteria.budget is not None:
            budget = self.state.budget
            budget.threshold = min(self.threshold + SINKS_A_DAY / max(self._alerts_a_day, 1), 1.0)
            budget.risen_ms = budget.sunk_ms
        return self.has_room(at_ms)

    def spend(self, at_ms: int) -> None:
        spent = self.state.budget.spent_by_day
        spent[at_ms // DAY] = spent.get(at_ms // DAY, 0) + 1

    def sink(self, now_ms: int) -> None:
        budget = self.state.budget
        quiet_days = (now_ms - budget.risen_ms) / DAY
        too_high = quiet_days > 1 and quiet_days * self._alerts_a_day > 4
        pace = (FALLS_A_DAY if too_high else SINKS_A_DAY) * min(self._alerts_a_day, 1)
        budget.threshold = max(budget.threshold - pace * (now_ms - budget.sunk_ms) / DAY, 0.0)
        budget.sunk_ms = now_ms
        budget.spent_by_day = {day: spent for day, spent in budget.spent_by_day.items() if day >= now_ms // DAY}

    def set_floor(self, best_dropped: float | None) -> None:
        """After a sweep, with the level of the best incident for which there was no room to be held, if any."""
        self.state.floor = max(self.state.floor - FLOOR_SINKS, 0.0) if best_dropped is None else best_dropped
