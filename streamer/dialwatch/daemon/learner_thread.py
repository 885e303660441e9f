"""Running the learner beside the worker's thread, so that calls are scored while it works.

The learner does one job at a time, and nothing else touches it meanwhile. It writes to an outbox of its own. A job
may end by handing over all that is there, with a ledger that covers just that. The next transaction takes those records
whole, in partition 0's outbox. What the learner has done since waits for a later one.
"""

from __future__ import annotations

import time
from concurrent.futures import Future
from functools import partial

from dialwatch.daemon.blocking import Blocking
from dialwatch.daemon.context import Context
from dialwatch.daemon.learning import Learning, RestoredLearner
from dialwatch.daemon.outbox import Outbox
from dialwatch.kafka import background
from dialwatch.kafka.tail import Batch
from dialwatch.kafka.writer import Record
from dialwatch.storage.blocks import Made

REPORTS_AT_ONCE = 100
CHORES_SECONDS = 0.1  # with no report, it looks this often whether a survey or a refresh needs it


class LearnerThread:
    """Starts a thread for each job."""

    def __init__(self, context: Context, outbox: Outbox, restored: RestoredLearner, blocks: list[Made]) -> None:
        """`outbox` is partition 0's."""
        own = Outbox(context.cluster, context.metrics, outbox.partition)
        self._learning = Learning(context, own, Blocking(context, own, blocks), restored)
        self.gauges = self._learning.gauges()  # as of the last handing over
        self._outbox = outbox
        self._source = (context.cluster.learner, 0)
        self._reports = context.tail(REPORTS_AT_ONCE)
        self._job: Future[list[Record]] | None = None
        self._handed_over: list[Record] = []
        self._job_began = -CHORES_SECONDS  # on the monotonic clock; so the first step starts a job

    @property
    def beat(self) -> float:
        """When it was last known not to be stuck, on the monotonic clock."""
        return self._job_began if self._job and not self._job.done() else time.monotonic()

    def close(self) -> None:
        """A job that is under way runs to its end, and its output is dropped."""
        self._reports.close()
        if self._job:
            self._job.add_done_callback(lambda _: self._learning.cancel_refresh())
        else:
            self._learning.cancel_refresh()

    def step(self) -> None:
        """Start a job, if there is work and the last has ended."""
        self._end_job()
        if self._job:
            return
        self._reports.seek({self._source: self._learning.ledger.offset})
        batches = self._reports.poll()
        may_hand_over = not self._handed_over  # so a burst of verdicts publishes one model in each transaction
        has_work = any(batch.messages for batch in batches) or (may_hand_over and self._learning.has_changed)
        if has_work or time.monotonic() >= self._job_began + CHORES_SECONDS:
            self._job_began = time.monotonic()
            self._job = background.start("learn", partial(self._work, batches, may_hand_over))

    def prepare(self) -> None:
        """Put what has been handed over in the coming transaction."""
        self._end_job()
        self._outbox.records += self._handed_over
        self._handed_over = []

    def _end_job(self) -> None:
        if self._job and self._job.done():
            self._handed_over += self._job.result()
            self._job = None

    def _work(self, batches: list[Batch], may_hand_over: bool) -> list[Record]:
        learning = self._learning
        learning.step(batches)
        if not (may_hand_over and learning.has_changed):
            return []
        records = learning.hand_over()
        self.gauges = learning.gauges()
        return records
