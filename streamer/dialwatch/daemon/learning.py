"""The learner in the daemon. It lives with call partition 0, and `learner_thread` runs it."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import structlog
from confluent_kafka import Message

from dialwatch.daemon.blocking import Blocking
from dialwatch.daemon.context import Context
from dialwatch.daemon.gathering import Gatherer
from dialwatch.daemon.outbox import Outbox, are_full
from dialwatch.daemon.refresher import Refresher
from dialwatch.daemon.splits import Splits
from dialwatch.daemon.state import State
from dialwatch.daemon.tallies import Tallies
from dialwatch.kafka import models
from dialwatch.kafka.cluster import offset_of
from dialwatch.kafka.tail import Batch
from dialwatch.kafka.writer import Record
from dialwatch.settings import spans
from dialwatch.storage.envelope import Damaged, pack, unpack, unpack_model
from dialwatch.storage.schema import LEARNER, Answer, Command, LearnerLedger, Receipt, Reply, Report, Tally
from dialwatch_core.calls import SECOND
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import LEAST_ROWS

SLICE_SECONDS = 0.05  # of learning, before what it has learned can be published
RETRY_SECONDS = 5.0

log = structlog.get_logger()


class RestoredLearner(NamedTuple):
    learner: Learner
    ledger: LearnerLedger
    tallies: Tallies
    is_published: bool  # whether its model is the one that is published


def restore_learner(context: Context, state: State, first: Model) -> RestoredLearner:
    learner, ledger, is_published = _stored_learner(context, state, first)
    watch = context.topic_watch
    reports = context.cluster.learner
    ledger.offset = context.resume_at((reports, 0), ledger.offset, ledger.topic_id)
    if watch.was_replaced(reports, ledger.topic_id):
        ledger.old_reports = 0
    ledger.topic_id = watch.id_of(reports, ledger.topic_id)
    tallies = Tallies(context.partitions, state.all("tally", Tally))
    for name, (answers, has_example) in ledger.tallies.items():
        partition, _, offset = name.partition("/")
        tallies.count(watch.id_of(context.cluster.topics.labels), (int(partition), int(offset)), has_example, answers)
    ledger.tallies = {}
    return RestoredLearner(learner, ledger, tallies, is_published)


def _stored_learner(context: Context, state: State, first: Model) -> tuple[Learner, LearnerLedger, bool]:
    """The learner as it was, or a new one. Also says whether its model is the one that is published.

    What was learned outlives a rebuild under another zone, region or prefixes, but not under another window.
    The model also outlives the loss of the state topic, and is then taken as if it had been imported.
    """
    settings = context.cluster.settings
    shape = context.shape
    history = models.history(context.cluster)
    live = history[-1].model if history else None
    ledger = state.one("learner", LearnerLedger)
    usable = ledger is not None and not ledger.shape.misfits(shape)

    if ledger and usable and live and not live.shape.misfits(shape):
        published = live.shape.serves(shape)
        model = live if published else replace(live, shape=live.shape.moved_to(shape), version=live.version + 1)
        learner = Learner(model, settings.training, ledger.progress, shape.channels)
        learner.restore(state.all("example", Example))
        learner.samples = {sample.partition: sample for sample in state.all("sample", Sample)}
        ledger.shape = shape
        return learner, ledger, published

    reports = (context.cluster.learner, 0)
    if ledger is None and live and not live.shape.misfits(shape):
        log.warning("the learner's state was lost, so it goes on from the live model", version=live.version)
        model = replace(live, shape=live.shape.moved_to(shape), version=live.version + 1)
        learner = Learner(model, settings.training, channels=shape.channels)
        learner.progress.frozen = history[-1].frozen
        old_reports = context.cluster.ends([reports])[reports]
        return learner, LearnerLedger(shape, 0, learner.progress, tallies={}, old_reports=old_reports), False

    model = replace(first, version=live.version + 1 if live else first.version)  # a copy has its own work space
    learner = Learner(model, settings.training, channels=shape.channels)
    learner.progress.frozen = settings.frozen
    state.discard("sample")
    if ledger and usable:
        context.lose(0, f"{context.cluster.models} has no sound model; it can be learned again from the examples")
        learner.restore(state.all("example", Example))
        learner.progress.serial = ledger.progress.serial
        learner.progress.withdrawn = 1  # which brings on a rebuild
        return learner, replace(ledger, shape=shape, progress=learner.progress), False
    state.discard("example")
    state.discard("tally")
    offset = context.cluster.ends([reports])[reports] if ledger else 0  # reports of another shape are useless
    return learner, LearnerLedger(shape, offset, learner.progress, tallies={}), False


class Learning:
    def __init__(self, context: Context, outbox: Outbox, blocking: Blocking, restored: RestoredLearner) -> None:
        learner, ledger, tallies, published = restored
        self.context = context
        self.outbox = outbox
        self.blocking = blocking
        self.learner = learner
        self.ledger = ledger
        self._tallies = tallies
        self._splits = Splits(context)
        self._published = (learner.model.version, learner.progress.frozen) if published else None
        self._cause = "start"
        self.has_changed = True  # since the last handing over. A restore may have changed the ledger
        sample_minutes = context.cluster.settings.policy.sample_every(context.shape)
        self._gatherer = Gatherer(context.partitions, sample_minutes, ledger.idle)
        self._refresher: Refresher | None = None
        lacks_roles = learner.samples and not learner.model.roles
        self._refreshes_unasked = context.cluster.settings.policy.refresh_minutes != 0
        self._refresh_wanted = bool(learner.progress.withdrawn or (lacks_roles and self._refreshes_unasked))
        self._not_before = 0.0
        self._survey_is_commanded = False  # a `refresh` command brings on a survey, and then a refresh
        self._refresh_is_commanded = False
        self._answered_ms = 0  # the time of the latest sample that a backlog need no longer wait for: see `backlog`
        self._published_answer_ms = 0

    def step(self, batches: list[Batch]) -> None:
        """Take the reports that have come, for a slice of time, and see to surveys and refreshes."""
        deadline = time.monotonic() + SLICE_SECONDS
        for batch in batches:
            for message in batch.messages:
                self._read(message)
                if time.monotonic() > deadline or are_full([self.outbox]):
                    break
            else:
                self.ledger.offset = batch.stop
        self._survey()
        self._refresh()
        self._release_backlogs()

    def hand_over(self) -> list[Record]:
        """All its output so far, with the changed examples, the model and the ledger. They must commit together."""
        learner = self.learner
        if learner.changed:
            learner.settle()
        for (key, moment), example in learner.changed.items():
            self.outbox.keep("example", example, f"{key}/{moment}")
        learner.changed.clear()
        self._publish()
        self._tallies.save(self.outbox)
        self.outbox.keep("learner", self.ledger)
        self.has_changed = False
        return self.outbox.remove(len(self.outbox.records))

    def gauges(self) -> dict[str, float]:
        learner = self.learner
        seen = learner.confusion(self.context.cluster.settings.policy.open_threshold)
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
            report = unpack("report", message.value(), Report)
            if offset_of(message) < self.ledger.old_reports:
                self._drop_what_is_past(report, message.timestamp()[1])
            self._take(report)
            if report.lines:
                self._splits.hear(*report.lines, message.timestamp()[1])
        except Damaged as error:
            source = (self.context.cluster.learner, 0)
            self.outbox.dead_letter("report", "malformed", str(error), source, offset_of(message), message.value())
        self.ledger.offset = offset_of(message) + 1
        self.has_changed = True

    def _drop_what_is_past(self, report: Report, sent_ms: int) -> None:
        """A report from before a loss of state must not change the model again, or renew a block that has run out."""
        if report.command and not report.command.lasts:
            report.command = None
        if time.time() - sent_ms / SECOND > spans.seconds(self.context.cluster.settings.actions.block_for):
            report.crossings = []

    def _take(self, report: Report) -> None:
        for crossing in report.crossings:
            self.blocking.block(crossing)
        for release in report.releases:
            self.blocking.release(release)
        for answer in report.answers:
            self._take_answer(answer)
        if sample := report.sample:
            self.learner.take_sample(sample)
            self.outbox.keep("sample", self.learner.samples[sample.partition], sample.partition)
            self._gatherer.took(sample, on_command=report.command is not None)
        if report.ran_out is not None:
            self._gatherer.ran_out(report.ran_out)
        if report.command:
            self._obey(report.command)

    def _take_answer(self, answer: Answer) -> None:
        """Learn a partition's example for a label. The label is unmatched once all have answered without one."""
        labels = self.context.metrics.labels
        topic_id = answer.topic_id or self.context.topic_watch.id_of(self.context.cluster.topics.labels)
        standing = self._tallies.count(topic_id, answer.label, answer.example is not None)
        if answer.example and not standing.had_example:
            take = self.learner.withdraw if answer.withdrawn else self.learner.learn
            outcome = take(answer.example)
            labels.labels(outcome).inc()
            stands = self.learner.examples.get(answer.example.identity)
            is_overruled = stands is not None and (answer.withdrawn or stands.fraud != answer.example.fraud)
            self._give_receipt(answer, "overruled" if is_overruled else outcome)
            self._cause = "label"
            self._refresh_wanted |= self.learner.progress.withdrawn > 0
        elif standing.is_complete and not standing.had_example:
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
            self.blocking.forget(command.key)
            for sample in learner.samples.values():
                self.outbox.keep("sample", sample, sample.partition)
            self.cancel_refresh()
            self._refresh_wanted |= learner.progress.withdrawn > 0
        elif command.action == "refresh":
            self._survey_is_commanded = True
            reply.error = "the model is frozen" if learner.progress.frozen else None
        elif command.action in ("import", "rollback"):
            reply.error = self._import(command)
        else:
            self.cancel_refresh()
            learner.freeze(command.action == "freeze")
            self._cause = command.action
        reply.json = msgspec.json.encode(learner.model.version)
        self.outbox.reply(reply)

    def _import(self, command: Command) -> str | None:
        try:
            model = unpack_model(command.model)
        except Damaged as error:
            return str(error)
        if differences := model.shape.misfits(self.context.shape):
            return f"the model does not fit this group: {'; '.join(differences)}"
        self.cancel_refresh()
        self._publish(keep=True)
        self.learner.adopt(model, earlier=command.action == "rollback")
        self._cause = command.action
        return None

    def _survey(self) -> None:
        """Measure the population once every partition has sent a new sample, or the others are late."""
        if self._gatherer.take_round(on_command=self._survey_is_commanded):
            self.learner.survey()
            self._cause = "sample"
            self.has_changed = True
            self._refresh_is_commanded |= self._survey_is_commanded
            self._survey_is_commanded = False
            self._refresh_wanted |= self._refresh_is_commanded or self._refreshes_unasked
            self._waive_pause()

    def _waive_pause(self) -> None:
        """`refresh_pause` does not hold back a command, nor roles for windows that have filled further."""
        roles = self.learner.model.roles
        have_filled_further = roles is not None and roles.filled_minutes < self.learner.filled_minutes
        if self._refresh_is_commanded or have_filled_further or self._roles_are_stale():
            self._not_before = 0.0

    def _roles_are_stale(self) -> bool:
        """Whether new roles are needed for novelty to raise alerts until the next sample."""
        model = self.learner.model
        policy = self.context.cluster.settings.policy
        if not self._refreshes_unasked or not model.population.settled:
            return False
        if model.roles is None:
            return sum(len(sample.keys) for sample in self.learner.samples.values()) >= LEAST_ROWS
        filled_minutes = min(self.learner.filled_minutes + policy.sample_every(model.shape), model.shape.window_minutes)
        return not model.roles.hold_at(filled_minutes)

    def _is_refreshing(self) -> bool:
        """Whether a refresh is running, or due to start."""
        return self._refresher is not None or (self._refresh_wanted and time.monotonic() >= self._not_before)

    def _release_backlogs(self) -> None:
        """Mark the surveyed sample as answered, so that partitions that wait for a model go on: see `backlog`.

        If the roles are stale, that is put off until the refresh has ended.
        """
        if self._answered_ms < self._gatherer.surveyed_ms and not (self._is_refreshing() and self._roles_are_stale()):
            self._answered_ms = self._gatherer.surveyed_ms
            self.has_changed = True

    def _refresh(self) -> None:
        """Start a refresh if one is wanted, or take the result of the one that has ended."""
        settings = self.context.cluster.settings
        metrics = self.context.metrics
        now = time.monotonic()
        if (child := self._refresher) is None:
            if self._refresh_wanted and now >= self._not_before and (job := self.learner.plan_refresh()):
                self._refresher = Refresher(job, spans.seconds(settings.refresh_timeout))
                self._refresh_wanted = False
                self._refresh_is_commanded = False
        elif child.outcome is not None:
            metrics.refreshes.labels(child.outcome).inc()
            metrics.refresh_seconds.set(now - child.began)
            self._refresher = None
            self._not_before = now + spans.seconds(settings.refresh_pause)
            if child.outcome != "done" or child.result is None:
                self._refresh_wanted = True
                self._not_before = max(self._not_before, now + RETRY_SECONDS)
                return
            self._publish(keep=True)
            self.learner.finish_refresh(child.result)
            metrics.candidates.labels(child.result.gate).inc()
            log.info("refreshed", candidate=child.result.gate, version=self.learner.model.version)
            self._waive_pause()  # for what came while this refresh worked
            self._cause = "refresh"
            self.has_changed = True

    def cancel_refresh(self) -> None:
        if self._refresher is not None:
            self._refresher.cancel()
            self._refresher = None
            self._refresh_wanted = True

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
        model = self.learner.model
        progress = self.learner.progress
        cause = f"{self._cause}, narrowed" if self._report_refusals() else self._cause
        keys = []
        answers = self._answered_ms > self._published_answer_ms and not progress.frozen
        if answers or self._published != (model.version, progress.frozen):
            keys.append(f"recent/{self.ledger.published % models.RECENT}")
            self.ledger.published += 1
        if keep:
            keys.append(f"kept/{self.ledger.kept % models.KEPT}")
            self.ledger.kept += 1
        for key in keys:
            headers: dict[str, str | bytes | None] = {"cause": cause, "frozen": str(int(progress.frozen))}
            headers["answered"] = str(self._answered_ms)
            self.outbox.records.append(Record(self.context.cluster.models, key, pack("model", model), 0, 0, headers))
        self._published = (model.version, progress.frozen)
        self._published_answer_ms = self._answered_ms
