"""Automatic blocks. They are made beside the learner, in its transactions, so one cap holds for the whole group.

A line gets no second block until its first would have run out. So a block that somebody has lifted stays lifted.
"""

from __future__ import annotations

import hashlib

import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.kafka.table import records_of
from dialwatch.records.times import now_ms
from dialwatch.settings import spans
from dialwatch.storage.blocks import Block, Lift, Made, Release
from dialwatch_core.calls import DAY, HOUR, SECOND
from dialwatch_core.incidents.incident import Crossing
from dialwatch_core.windows.windows import subscriber_key

AUTHOR = "dialwatch"

log = structlog.get_logger()


class AutomaticBlocks:
    def __init__(self, context: WorkerContext, outbox: Outbox, made: list[Made]) -> None:
        self._actions = context.cluster.settings.actions
        self._topic = context.cluster.blocks
        self._outcomes = context.metrics.automatic_blocks
        self._outbox = outbox
        self._made = {one.id: one for one in made}

    def block(self, crossing: Crossing) -> None:
        actions = self._actions
        at_ms = now_ms()
        key = subscriber_key(crossing.subscriber)
        self._drop_old(at_ms)
        alike = [made for made in self._made.values() if made.report_only == actions.report_only]
        if actions.block_over is None or any(made.key == key and made.until_ms > at_ms for made in alike):
            return
        if crossing.at_ms < at_ms - DAY:  # as when a month of records is sent at once
            self._outcomes.labels("too_old").inc()
            return
        if sum(made.made_ms > at_ms - HOUR for made in alike) >= actions.blocks_an_hour:
            self._outcomes.labels("capped").inc()
            log.warning("a line is not blocked, because actions.blocks_an_hour is used up", alert=crossing.alert)
            return

        block = Block(
            id=hashlib.blake2b(f"{crossing.alert}:{crossing.at_ms}".encode(), digest_size=16).hexdigest(),
            kind="line",
            target=crossing.subscriber,
            made_ms=at_ms,
            until_ms=at_ms + round(spans.seconds(actions.block_for) * SECOND),
            author=AUTHOR,
            reason=f"{crossing.at_risk:,.2f} at risk; the limit is {actions.block_over:,.2f}",
            automatic=True,
            report_only=actions.report_only,
            alert=crossing.alert,
        )
        self._write(f"block/{block.id}", block)
        self._keep(Made(block.id, key, at_ms, block.until_ms, crossing.at_ms, block.report_only))
        self._outcomes.labels("reported" if block.report_only else "made").inc()
        log.info("a line is blocked", alert=crossing.alert, report_only=block.report_only)

    def release(self, release: Release) -> None:
        """A verdict on an earlier day says nothing of the calls behind a block. A lifted block may hold again."""
        for made in [made for made in self._made.values() if made.key == release.key]:
            if release.at_ms is None or release.at_ms > made.crossed_ms - DAY:
                made.lifted = True
                self._write(f"lift/{made.id}", Lift(now_ms(), AUTHOR, release.cause))
                self._keep(made)

    def forget(self, key: int) -> None:
        """What is remembered of a block holds no number, and still counts towards the cap."""
        for made in [made for made in self._made.values() if made.key == key]:
            self._write(f"block/{made.id}", None)
            made.key = 0
            self._keep(made)

    def _drop_old(self, at_ms: int) -> None:
        for made in [made for made in self._made.values() if max(made.until_ms, made.made_ms + HOUR) < at_ms]:
            del self._made[made.id]
            self._outbox.keep("made", None, made.id)

    def _keep(self, made: Made) -> None:
        self._made[made.id] = made
        self._outbox.keep("made", made, made.id)

    def _write(self, key: str, record: Block | Lift | None) -> None:
        self._outbox.records += records_of(self._topic, [(key, record)])
