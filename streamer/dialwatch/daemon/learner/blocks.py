"""Automatic blocks. They are made beside the learner, in its transactions, so one cap holds for the whole group."""

from __future__ import annotations

import structlog

from dialwatch.blocks.automatic import AUTHOR, Blocker
from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.kafka.table import records_of
from dialwatch.records.times import now_ms
from dialwatch.storage.blocks import Block, Lift, Made, Release
from dialwatch_core.incidents.incident import Crossing

log = structlog.get_logger()


class AutomaticBlocks:
    def __init__(self, context: WorkerContext, outbox: Outbox, made: list[Made]) -> None:
        self._blocker = Blocker(context.cluster.settings.actions, made)
        self._topic = context.cluster.blocks
        self._outcomes = context.metrics.automatic_blocks
        self._outbox = outbox

    def block(self, crossing: Crossing) -> None:
        at_ms = now_ms()
        for name in self._blocker.drop_old(at_ms):
            self._outbox.keep("made", None, name)
        outcome, block = self._blocker.block(crossing, at_ms)
        if outcome != "needless":
            self._outcomes.labels(outcome).inc()
        if outcome == "capped":
            log.warning("nothing is blocked, because actions.blocks_an_hour is used up", alert=crossing.alert)
        if block:
            self._write(f"block/{block.id}", block)
            self._keep(self._blocker.made[block.id])
            what = "an account" if block.kind == "account" else "a line"
            log.info(f"{what} is blocked", alert=crossing.alert, report_only=block.report_only)

    def release(self, release: Release) -> None:
        for made in self._blocker.release(release):
            self._write(f"lift/{made.id}", Lift(now_ms(), AUTHOR, release.cause))
            self._keep(made)

    def forget(self, key: int) -> None:
        """What is remembered of a block holds no number, and still counts towards the cap.

        An account's block outlasts its worst line, which `manual.erase` takes out of it.
        """
        for made in self._blocker.made.values():
            if (made.account_key or made.key) == key:
                self._write(f"block/{made.id}", None)
                made.key = made.account_key = 0
                self._keep(made)
            elif made.key == key:
                made.key = 0
                self._keep(made)

    def _keep(self, made: Made) -> None:
        self._outbox.keep("made", made, made.id)

    def _write(self, key: str, record: Block | Lift | None) -> None:
        self._outbox.records += records_of(self._topic, [(key, record)])
