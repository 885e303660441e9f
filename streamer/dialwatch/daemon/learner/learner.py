"""The learner in the daemon: the partitions' reports in; models, receipts and stored examples out.

It works beside the worker's thread, so that calls are scored meanwhile. It does one job at a time, and nothing else
touches it then. It writes to an outbox of its own. A job may end by handing over all that is there, with a checkpoint
that covers just that. The next transaction takes those records whole, in partition 0's outbox. What the learner has
done since waits for a later one.
"""

from __future__ import annotations

import math
import time
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec
import structlog
from confluent_kafka import Message

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.keys import Splits
from dialwatch.daemon.learner.blocks import AutomaticBlocks
from dialwatch.daemon.learner.schedule import Schedule
from dialwatch.daemon.learner.state import RestoredLearner
from dialwatch.daemon.transaction.outbox import Outbox, are_full
from dialwatch.daemon.watermark import GroupProgress, Look
from dialwatch.kafka import background, models
from dialwatch.kafka.cluster import offset_of
from dialwatch.kafka.tail import Batch
from dialwatch.kafka.writer import Record
from dialwatch.settings import spans
from dialwatch.storage.envelope import Damaged, pack, unpack, unpack_model
from dialwatch.storage.schema import LEARNER, Answer, Command, LearnerReport, Receipt, Reply
from dialwatch_core.calls import SECOND

REPORTS_AT_ONCE = 100
CHORES_SECONDS = 0.1  # with no report, it looks this often whether a survey or a refresh needs it

SLICE_SECONDS = 0.05  # of learning, before what it has learned can be published

log = structlog.get_logger()


class LearnerThread:
    """What the worker's own thread calls. It starts a thread for each job."""

    def __init__(
        self, context: WorkerContext, outbox: Outbox, restored: RestoredLearner, progress: GroupProgress
    ) -> None:
        """`outbox` is partition 0's."""
        own = Outbox(context.cluster, context.metrics, outbox.partition)
        self._driver = LearnerDriver(context, own, restored)
        self.gauges = self._driver.gauges()  # as of the last handing over
        self._outbox = outbox
        self._progress = progress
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
            self._job.add_done_callback(lambda _: self._driver.schedule.cancel_refresh())
        else:
            self._driver.schedule.cancel_refresh()

    def step(self) -> None:
        """Start a job, if there is work and the last has ended."""
        self._end_job()
        if self._job:
            return
        self._reports.seek({self._source: self._driver.checkpoint.offset})
        batches = self._reports.poll()
        may_hand_over = not self._handed_over  # so a burst of verdicts publishes one model in each transaction
        has_work = any(batch.messages for batch in batches) or (may_hand_over and self._driver.has_changed)
        if has_work or time.monotonic() >= self._job_began + CHORES_SECONDS:
            self._job_began = time.monotonic()
            look = self._progress.look() if self._driver.schedule.awaits_watermark else None
            self._job = background.start("learn", partial(self._work, batches, look, may_hand_over))

    def prepare(self) -> None:
        """Put what has been handed over in the coming transaction."""
        self._end_job()
        self._outbox.records += self._handed_over
        self._handed_over = []

    def _end_job(self) -> None:
        if self._job and self._job.done():
            self._handed_over += self._job.result()
            self._job = None

    def _work(self, batches: list[Batch], look: Look | None, may_hand_over: bool) -> list[Record]:
        driver = self._driver
        driver.step(batches, look)
        if not (may_hand_over and driver.has_changed):
            return []
        records = driver.hand_over()
        self.gauges = driver.gauges()
        return records


class LearnerDriver:
    """What those jobs do."""

    def __init__(self, context: WorkerContext, outbox: Outbox, restored: RestoredLearner) -> None:
        learner, checkpoint, tallies, published, made = restored
        self.context = context
        self.outbox = outbox
        self.blocks = AutomaticBlocks(context, outbox, made)
        self.learner = learner
        self.checkpoint = checkpoint
        self._tallies = tallies
        self._splits = Splits(context)
        self._published = published and published._replace(answered_ms=0)
        self._cause = "start"
        self._caused = learner.model.version  # the last whose cause is noted
        self.has_changed = True  # since the last handing over. A restore may have changed the checkpoint
        self.schedule = Schedule(context, learner)
        self._look: Look | None = None  # it counts once the reports from before it have been read

    def step(self, batches: list[Batch], look: Look | None) -> None:
        """Take the reports that have come, for a slice of time, and see to surveys and refreshes."""
        deadline = time.monotonic() + SLICE_SECONDS
        for batch in batches:
            for message in batch.messages:
                self._read(message)
                if time.monotonic() > deadline or are_full([self.outbox]):
                    break
            else:
                self.checkpoint.offset = batch.stop
        look = self._look or look
        counts = look is not None and self.checkpoint.offset >= look.ends[self.context.cluster.learner, 0]
        self._look = None if counts else look
        if self.schedule.survey(look if counts else None):
            self._note_cause("sample")
            self.has_changed = True
        if self.schedule.refresh(before_replacing=partial(self._publish, keep=True)):
            self._note_cause("refresh")
            self.has_changed = True
        self.has_changed |= self.schedule.release_backlogs()

    def hand_over(self) -> list[Record]:
        """All its output so far, with the changed examples, the model and the checkpoint. They must commit together."""
        learner = self.learner
        if learner.changed:
            learner.settle()
            self._note_cause("correction")
        for (key, moment), example in learner.changed.items():
            self.outbox.keep("example", example, f"{key}/{moment}")
        learner.changed.clear()
        self._publish()
        self._tallies.save(self.outbox)
        self.outbox.keep("learner", self.checkpoint)
        self.has_changed = False
        return self.outbox.remove(len(self.outbox.records))

    def gauges(self) -> dict[str, float]:
        learner = self.learner
        seen = learner.confusion(self.context.cluster.settings.criteria.open_threshold)
        caught = seen[True, True]
        flagged = seen[True, True] + seen[True, False]
        fraud = seen[True, True] + seen[False, True]
        return {
            "learner_model_version": learner.model.version,
            "learner_frozen": learner.progress.frozen,
            "learner_examples": len(learner.examples),
            "tested_labels": seen.total(),
            "precision_ratio": caught / flagged if flagged else math.nan,
            "recall_ratio": caught / fraud if fraud else math.nan,
        }

    def _read(self, message: Message) -> None:
        try:
            report = unpack("report", message.value(), LearnerReport)
            if offset_of(message) < self.checkpoint.old_reports:
                self._drop_what_is_past(report, message.timestamp()[1])
            self._take(report)
            if report.lines:
                self._splits.hear(*report.lines, message.timestamp()[1])
        except Damaged as error:
            source = (self.context.cluster.learner, 0)
            self.outbox.dead_letter("report", "malformed", str(error), source, offset_of(message), message.value())
        self.checkpoint.offset = offset_of(message) + 1
        self.has_changed = True

    def _drop_what_is_past(self, report: LearnerReport, sent_ms: int) -> None:
        """A report from before a loss of state must not change the model again, or renew a block that has run out."""
        if report.command and not report.command.lasts:
            report.command = None
        if time.time() - sent_ms / SECOND > spans.seconds(self.context.cluster.settings.actions.block_for):
            report.crossings = []

    def _take(self, report: LearnerReport) -> None:
        for crossing in report.crossings:
            self.blocks.block(crossing)
        for release in report.releases:
            self.blocks.release(release)
        for answer in report.answers:
            self._take_answer(answer)
        if sample := report.sample:
            self.learner.take_sample(sample)
            self.outbox.keep("sample", self.learner.samples[sample.partition], sample.partition)
            self.schedule.note_sample(sample.partition)
        if report.command:
            self._obey(report.command)

    def _take_answer(self, answer: Answer) -> None:
        """Learn a partition's example for a label. The label is unmatched once all have answered without one."""
        labels = self.context.metrics.labels
        topic_id = answer.topic_id or self.context.topic_watch.id_of(self.context.cluster.topics.labels)
        had_example, is_complete = self._tallies.count(
            topic_id, answer.label, answer.example is not None or answer.erased
        )
        if answer.example and not had_example:
            take = self.learner.withdraw if answer.withdrawn else self.learner.learn
            outcome = take(answer.example)
            labels.labels(outcome).inc()
            self._give_receipt(answer, self.learner.outcome_for(answer.example, answer.withdrawn, outcome))
            self._note_cause("label")
            self.schedule.note_withdrawals()
        elif answer.erased and not had_example:  # a dead letter would quote its number
            self._give_receipt(answer, "unmatched")
        elif is_complete and not had_example:
            labels.labels(self.learner.note("unmatched")).inc()
            source = (self.context.cluster.topics.labels, answer.label[0])
            detail = "no saved alert, and no calls within label_horizon, give this subscriber's counts at that moment"
            self.outbox.dead_letter("label", "unmatched", detail, source, answer.label[1], answer.value)
            self._give_receipt(answer, "unmatched")

    def _give_receipt(self, answer: Answer, outcome: Any) -> None:
        receipt = Receipt(answer.label, outcome, self.learner.model.version, self.learner.progress.frozen)
        self.outbox.announce("receipt", receipt)

    def _obey(self, command: Command) -> None:
        learner = self.learner
        reply = Reply(command.id, LEARNER)
        if command.action == "forget":
            learner.forget(command.key)
            self.blocks.forget(command.key)
            for sample in learner.samples.values():
                self.outbox.keep("sample", sample, sample.partition)
            self.schedule.cancel_refresh()
            self.schedule.note_withdrawals()
        elif command.action == "refresh":
            self.schedule.note_command()
            reply.error = "the model is frozen" if learner.progress.frozen else None
        elif command.action in ("import", "rollback"):
            reply.error = self._import(command)
        else:
            self.schedule.cancel_refresh()
            learner.freeze(command.action == "freeze")
            self._note_cause(command.action)
        reply.json = msgspec.json.encode(learner.rolled_back_as(command.id) or learner.model.version)
        self.outbox.reply(reply)

    def _import(self, command: Command) -> str | None:
        if self.learner.rolled_back_as(command.id):
            return None
        try:
            model = unpack_model(command.model)
        except Damaged as error:
            return str(error)
        if differences := model.shape.misfits(self.context.shape):
            return f"the model does not fit this group: {'; '.join(differences)}"
        self.schedule.cancel_refresh()
        self._publish(keep=True)
        self.learner.adopt(model, earlier=command.action == "rollback", request=command.id)
        self._note_cause(command.action)
        self._publish()  # before a verdict can make another version of it
        return None

    def _note_cause(self, cause: str) -> None:
        """After anything that may have made a new version."""
        if self.learner.model.version != self._caused:
            self._caused = self.learner.model.version
            self._cause = cause

    def _report_refusals(self) -> int:
        """Returns how many codebooks had to be narrowed by their threshold since the last publication."""
        refusals = self.learner.refusals
        self.learner.refusals = []
        for refusal in refusals:
            log.warning("a codebook would have flagged too many lines, so its threshold is raised", **vars(refusal))
        self.context.metrics.refused_codebooks.inc(len(refusals))
        return len(refusals)

    def _publish(self, keep: bool = False) -> None:
        """With `keep`, the model is about to be replaced, so it also goes under a `kept` key, which lasts longer."""
        cause = f"{self._cause}, narrowed" if self._report_refusals() else self._cause
        last = self._published
        now = self._published = models.Published.following(last, self.learner, cause, self.schedule.answered_ms)
        keys = []
        is_same = last and (last.model.version, last.frozen) == (now.model.version, now.frozen)
        if not is_same or (last and now.answered_ms > last.answered_ms and not now.frozen):
            keys.append(f"recent/{self.checkpoint.published % models.RECENT}")
            self.checkpoint.published += 1
        if keep:
            keys.append(f"kept/{self.checkpoint.kept % models.KEPT}")
            self.checkpoint.kept += 1
        for key in keys:
            self.outbox.records.append(
                Record(self.context.cluster.models, key, pack("model", now.model), 0, 0, now.headers)
            )
