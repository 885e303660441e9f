"""Noticing a feed whose keys would split a line's calls over partitions.

Each partition checks that its calls are keyed by their subscriber. But two partitioners, or two spellings of a key,
pass that check, and no worker sees every partition. So each tells the learner of a few of its lines: those with the
least hashes, which are the same lines in any partition that has them. The learner notices a line that two partitions
tell of.
"""

from __future__ import annotations

import heapq
import time

import numpy as np
import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.errors import UserError
from dialwatch.kafka import intake
from dialwatch.records.messages import Decoded
from dialwatch.storage.schema import PartitionCheckpoint

MISKEYED_TO_STOP = 1000
MISKEYED_AT_FIRST = 5
TOLD_AT_ONCE = 64
TELL_SECONDS = 2.0
MOST_REMEMBERED = 5000
SPLIT_LINES_TO_STOP = 5  # fewer may be somebody's trial

log = structlog.get_logger()


class KeyCheck:
    """One partition's part."""

    def __init__(self, context: WorkerContext, checkpoint: PartitionCheckpoint) -> None:
        self._context = context
        self._checkpoint = checkpoint
        self._least = np.zeros(0, np.uint64)
        self._told: set[int] = set()
        self._tell_at = 0.0  # on the monotonic clock

    def see(self, decoded: Decoded) -> None:
        """A stray key is a bad record. A feed of them is a wrong setting, and nothing of it is committed."""
        checkpoint = self._checkpoint
        last_good = int(decoded.index[-1]) if len(decoded.index) else -1
        run = sum(reason == intake.MISKEYED and i > last_good for i, reason, _ in decoded.rejects)
        checkpoint.keyed |= len(decoded.index) > 0
        checkpoint.miskeyed = run if len(decoded.index) else checkpoint.miskeyed + run
        too_many = checkpoint.miskeyed >= (MISKEYED_TO_STOP if checkpoint.keyed else MISKEYED_AT_FIRST)
        if run and too_many and not self._context.rebuild:
            raise UserError(
                f"calls in {self._context.cluster.keyed_calls} are not keyed by subscriber, which would split "
                "their windows: set rekey = true, in a new `group` if this one has run before. "
                "Or mend the producer, and start once with --rebuild to dead-letter these"
            )
        if self._context.partitions > 1 and not self._context.cluster.settings.rekey:
            self._sample(decoded.calls.keys())

    def _sample(self, keys: np.ndarray) -> None:
        if len(self._least) == TOLD_AT_ONCE:
            keys = keys[keys < self._least[-1]]
        self._least = np.union1d(self._least, keys)[:TOLD_AT_ONCE]

    def take_news(self) -> list[int]:
        if not len(self._least) or time.monotonic() < self._tell_at:
            return []
        self._tell_at = time.monotonic() + TELL_SECONDS
        news = [key for key in self._least.tolist() if key not in self._told]
        self._least = self._least[:0]
        self._told = {*news} if len(self._told) > MOST_REMEMBERED else self._told | {*news}
        return news


class Splits:
    """The learner's part. It remembers nothing across a restart, so a feed that has been mended goes on."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._began_ms = time.time() * 1000
        self._homes: dict[int, int] = {}
        self._split: set[int] = set()

    def hear(self, partition: int, keys: list[int], sent_ms: int) -> None:
        if sent_ms < self._began_ms or len(self._split) >= SPLIT_LINES_TO_STOP:
            return
        self._split |= {key for key in keys if self._homes.setdefault(key, partition) != partition}
        if len(self._homes) > 2 * MOST_REMEMBERED:
            self._homes = dict(heapq.nsmallest(MOST_REMEMBERED, self._homes.items()))
        if len(self._split) < SPLIT_LINES_TO_STOP:
            return
        what = f"the calls of a line come in several partitions of {self._context.cluster.keyed_calls}"
        if self._context.rebuild:
            return log.error("raids may be missed", because=what)
        raise UserError(
            f"{what}, which hides raids: have every producer use one partitioner and one spelling of its keys, "
            "or set rekey = true in a new `group`. `dialwatch check` tells which. "
            "To go on meanwhile, start with --rebuild"
        )
