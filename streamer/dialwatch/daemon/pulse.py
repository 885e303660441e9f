"""A partition's pulse: a record every few seconds that says that it is being scored, and how its incidents stand.

The review page ranks its queue by them. When they stop, the page and `dialwatch check` know that no worker runs.
"""

from __future__ import annotations

import time

import numpy as np

from dialwatch.daemon.outbox import Outbox
from dialwatch.records.times import now_ms
from dialwatch.storage.schema import PULSE_SECONDS, Ledger, Pulse
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.standings import Standings
from dialwatch_core.network import Link

WHOLE_EVERY = 15  # pulses; the others hold only the incidents that have changed
ASSESSED_AT_ONCE = 40


class Pulser:
    def __init__(self, engine: Engine, outbox: Outbox, ledger: Ledger, link: Link | None = None) -> None:
        self.behind = 0  # call records that are yet to be read; the worker measures it
        self._engine = engine
        self._outbox = outbox
        self._standings = Standings(engine.incidents)
        self._link = link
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
        # The first pause sets the partitions apart, so that no commit waits for the assessments of them all.
        share = 1 if self._beats else 1 - self._outbox.partition / engine.incidents.partitions
        self._due = time.monotonic() + share * PULSE_SECONDS
        busy_ms = {name: line.now_ms for name, line in engine.in_progress.table.lines.items()}
        changed = self._standings.update(engine.model, busy_ms, ASSESSED_AT_ONCE)
        whole = self._beats % WHOLE_EVERY == 0
        self._beats += 1
        pulse = Pulse(
            partition=self._outbox.partition,
            partitions=engine.incidents.partitions,
            heard_ms=self._heard_ms,
            newest_ms=max(self._newest_ms, engine.windows.watermark_ms),
            behind=self.behind,
            waiting=waiting,
            is_money=engine.tariff.is_money,
            whole=whole,
            standings=self._standings.all(self._link.standings() if self._link else ()) if whole else changed,
        )
        self._outbox.announce("pulse", pulse)
