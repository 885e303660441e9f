"""Whether a partition's feed is alive: for its calls in progress, and for whoever watches the group."""

from __future__ import annotations

import math
import time

import numpy as np

from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.records.times import now_ms
from dialwatch.storage.schema import HEARTBEAT_SECONDS, Feed, Heartbeat, PartitionCheckpoint
from dialwatch_core.calls import MINUTE, SECOND
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.incident import Standing
from dialwatch_core.incidents.tracker import MOST_HELD

MEMORY_MS = 30 * MINUTE  # over which a feed's pace is measured
BELIEVABLE_GAPS = 20  # a silence of this many usual gaps means that the feed is dead
SHORTEST_SILENCE_MS = MINUTE
RECOVERY_MS = MINUTE  # for a feed that was dead to send the ends that it owes
FRESH_MS = 5 * SECOND  # a record that is read this soon after it was written has no backlog behind it

WHOLE_EVERY = 15  # heartbeats; the others list the held incidents only if those have changed


class Ticker:
    """When the clock on the wall may lengthen calls in progress.

    With no record to move it, a call's time must come from the wall. But its end may be waiting in a backlog, or be
    stuck in a dead feed. So the wall counts only while the partition has read all that there is, and only for as long
    as this feed's silence is believable: a feed that had records every second is dead after a minute, and a quiet one
    after hours.
    """

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._is_caught_up = False
        self._trusted_from_ms = 0

    def heard(self, now_ms: int, written_ms: int) -> None:
        """Records have come, the last of which Kafka dates `written_ms`."""
        feed = self._feed
        if feed.heard_ms and now_ms > self._dead_from_ms:
            self._trusted_from_ms = now_ms + RECOVERY_MS
        if now_ms // SECOND > feed.heard_ms // SECOND:
            feed.busy_seconds = feed.busy_seconds * math.exp((feed.heard_ms - now_ms) / MEMORY_MS) + 1
            feed.heard_ms = now_ms
        self._is_caught_up = abs(now_ms - written_ms) <= FRESH_MS

    def reached_the_end(self) -> None:
        self._is_caught_up = True

    def fell_behind(self) -> None:
        self._is_caught_up = False

    def trusted_ms(self, now_ms: int) -> int | None:
        """The time up to which no end can be missing, if there is one."""
        if not self._is_caught_up or now_ms < self._trusted_from_ms:
            return None
        return min(now_ms, self._dead_from_ms)

    @property
    def _dead_from_ms(self) -> int:
        usual_gap_ms = MEMORY_MS / max(self._feed.busy_seconds, 1)
        return self._feed.heard_ms + max(int(BELIEVABLE_GAPS * usual_gap_ms), SHORTEST_SILENCE_MS)


class HeartbeatSender:
    """Says every few seconds that the partition is being scored, and which incidents are held.

    When that stops, the review page and `dialwatch check` know that no worker runs.
    """

    def __init__(self, engine: Engine, outbox: Outbox, checkpoint: PartitionCheckpoint) -> None:
        self.behind = 0  # call records that are yet to be read; the worker measures it
        self._engine = engine
        self._outbox = outbox
        self._held: list[Standing] = []
        self._heard_ms = checkpoint.feed.heard_ms
        self._newest_ms = max(engine.windows.watermark_ms, 0)
        self._beats = 0
        self._due = 0.0  # on the monotonic clock

    def heard(self, ends_ms: np.ndarray) -> None:
        """Of the usable calls in a batch. A feed of nothing but rejects is as dead as a silent one."""
        if len(ends_ms):
            self._heard_ms = now_ms()
            self._newest_ms = int(ends_ms.max())

    def beat(self, waiting: int) -> None:
        """Put a heartbeat in the outbox, if one is due. `waiting` counts the unanswered labels and commands."""
        if time.monotonic() < self._due:
            return
        engine = self._engine
        self._due = time.monotonic() + HEARTBEAT_SECONDS
        held = sorted(engine.held(), key=lambda standing: -standing.at_risk)[:MOST_HELD]
        whole = self._beats % WHOLE_EVERY == 0 or held != self._held
        self._held = held
        self._beats += 1
        heartbeat = Heartbeat(
            partition=self._outbox.partition,
            partitions=engine.partitions,
            heard_ms=self._heard_ms,
            newest_ms=max(self._newest_ms, engine.windows.watermark_ms),
            behind=self.behind,
            waiting=waiting,
            is_money=engine.is_money,
            whole=whole,
            standings=held if whole else [],
        )
        self._outbox.announce("pulse", heartbeat)
