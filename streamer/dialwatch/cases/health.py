"""Whether the group is at work, from its heartbeats. An empty queue means a quiet night only if it is."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND

if TYPE_CHECKING:
    from dialwatch.kafka.requests import Heartbeats

FAR_BEHIND = 10_000  # call records
STALE_MS = 3 * HOUR  # by which the newest call may be older than its arrival


@dataclass
class GroupHealth:
    status: str  # a few words for the head of every page
    troubles: list[str] = field(default_factory=list)  # each a reason why the queue may lack cases
    is_money: bool = False  # or else amounts are in relative units
    now_ms: int = 0  # the event time that "the last 24 hours" counts back from
    answers: bool = True  # whether a question to the workers would be answered promptly


def lasting(ms: float) -> str:
    """Such as "40 s", "12 min", "5 h" or "3 days"."""
    for size, unit in ((DAY, "days"), (HOUR, "h"), (MINUTE, "min")):
        if ms >= 2 * size:
            return f"{ms / size:.0f} {unit}"
    return f"{max(ms, 0) / SECOND:.0f} s"


def health_of(heartbeats: Heartbeats, now_ms: int, quiet_ms: float) -> GroupHealth:
    """`quiet_ms` is how long the feed may be silent."""
    fresh = heartbeats.fresh(now_ms)
    is_money = any(heartbeat.is_money for heartbeat in heartbeats.latest.values())
    if not fresh:
        since = f" for {lasting(now_ms - heartbeats.last_ms)}" if heartbeats.last_ms else ""
        trouble = f"No worker has been heard from{since}. Calls are not being scored, so no new case can appear."
        return GroupHealth("No workers", [trouble], is_money, now_ms, answers=False)

    troubles = []
    if silent := heartbeats.silent(now_ms):
        troubles.append(
            f"No worker is scoring {len(silent)} of the {len(silent) + len(fresh)} partitions, "
            "so some lines are not being watched."
        )
    heard_ms = max(heartbeat.heard_ms for heartbeat in fresh)
    newest_ms = max(heartbeat.newest_ms for heartbeat in fresh)
    behind = sum(heartbeat.behind for heartbeat in fresh)
    if not heard_ms:
        troubles.append("No usable call has come yet. Is the feed connected?")
    elif now_ms - heard_ms > quiet_ms:
        troubles.append(f"No usable call has come for {lasting(now_ms - heard_ms)}. The feed may be dead.")
    elif behind > FAR_BEHIND:
        troubles.append(f"The workers are {behind:,} calls behind, so alerts come late.")
    elif heard_ms - newest_ms > STALE_MS:
        troubles.append(f"The newest calls ended {lasting(now_ms - newest_ms)} ago. The feed is behind, or a replay.")
    status = f"Last call {lasting(now_ms - heard_ms)} ago" if heard_ms else "No calls yet"
    return GroupHealth(status, troubles, is_money, now_ms)
