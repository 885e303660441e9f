"""A partition's share of the day's alerts, paced so that a noisy morning cannot spend the evening's.

Incidents beyond the pace are held. Each sweep releases the best of them, and the best one left sets the bar:
between sweeps, an incident that beats the bar may run a quarter of the day's share ahead of the pace.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from dialwatch_core.calls import DAY


def share_of(total: int, partition: int, partitions: int, day: int) -> int:
    """The shares sum to the total. The remainder goes round the partitions from day to day."""
    return total // partitions + ((partition + day) % partitions < total % partitions)


@dataclass
class Spending:
    by_day: dict[int, int] = field(default_factory=dict)
    bar: float = 0.0

    def left(self, share: int, at: int, urgent: bool) -> int:
        pace = -(-share * (at % DAY + 1) // DAY)
        return min(share, pace + urgent * -(-share // 4)) - self.by_day.get(at // DAY, 0)

    def spend(self, at: int) -> None:
        self.by_day[at // DAY] = self.by_day.get(at // DAY, 0) + 1

    def forget_before(self, at: int) -> None:
        self.by_day = {day: spent for day, spent in self.by_day.items() if day >= at // DAY}
