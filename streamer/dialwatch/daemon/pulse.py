"""A partition's pulse: a record every few seconds that says that it is being scored, and which incidents are held.

When they stop, the review page and `dialwatch check` know that no worker runs.
"""

from __future__ import annotations

import time

import numpy as np

from dialwatch.daemon.outbox import Outbox
from dialwatch.records.times import now_ms
from dialwatch.storage.schema import PULSE_SECONDS, Ledger, Pulse
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.incident import Standing
from dialwatch_core.incidents.tracker import MOST_HELD

WHOLE_EVERY = 15  # pulses; the others list the held incidents only if those have changed


class Pulser:
    def __init__(self, engine: Engine, outbox: Outbox, ledger: Ledger) -> None:
        self.behind = 0  # call records that are yet to be read; the worker measures it
        self._engine = engine
        self._outbox = outbox
        self._held: list[Standing] = []
        self._heard_ms = ledger.feed.heard_ms
        self._newest_ms = max(engine.windows.watermark_ms, 0)
        self._beats = 0
        self._due = 0.0  # on the monotonic clock

    def heard(self, ends_ms: np.ndarray) -> None:
        """Of the usable calls in a batch. A feed of nothing but rejects is as dead as a silent one."""
        if len(ends_ms):
            self._heard_ms = now_ms()
            self._newest_ms = int(ends_ms.max())

    def beat(self, waiting: int) -> None:
        """Put a pulse in the outbox, if one is due. `waiting` counts the unanswered labels and commands."""
        if time.monotonic() < self._due:
            return
        engine = self._engine
        self._due = time.monotonic() + PULSE_SECONDS
        held = sorted(engine.held(), key=lambda standing: -standing.at_risk)[:MOST_HELD]
        whole = self._beats % WHOLE_EVERY == 0 or held != self._held
        self._held = held
        self._beats += 1
        pulse = Pulse(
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
        self._outbox.announce("pulse", pulse)
