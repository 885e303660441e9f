"""The owner of one call partition: it drives the engine, and turns what comes out into records."""

from __future__ import annotations

import time
from dataclasses import replace
from itertools import islice
from typing import Literal

import msgspec
import numpy as np
from confluent_kafka import Message

from dialwatch.daemon.backlog import Pacer
from dialwatch.daemon.context import Context
from dialwatch.daemon.inboxes import Inbox, Item, waits_for_calls
from dialwatch.daemon.outbox import Outbox, alert_record, are_full
from dialwatch.daemon.pulse import Pulser
from dialwatch.daemon.restore import Restored
from dialwatch.daemon.scores import score_records
from dialwatch.daemon.snapshots import Snapshotter
from dialwatch.daemon.splits import LineSample
from dialwatch.daemon.ticking import Ticker
from dialwatch.daemon.timeliness import too_old_among
from dialwatch.daemon.watching import Watching
from dialwatch.errors import UserError
from dialwatch.kafka import intake
from dialwatch.kafka.cluster import Commit, offset_of, partition_of
from dialwatch.kafka.tail import Batch
from dialwatch.kafka.writer import Record
from dialwatch.records import outputs
from dialwatch.records.messages import Decoded, Reject
from dialwatch.records.times import format_time
from dialwatch.settings.costs import CostCheck
from dialwatch.storage.blocks import Release
from dialwatch.storage.envelope import pack
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch.storage.schema import Answer, Command, Erasure, Receipt, Reply, Report
from dialwatch_core.calls import MINUTE, SECOND
from dialwatch_core.dossier import Query, dossier_of
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.incident import Standing
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.model.model import Model
from dialwatch_core.network import Link
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.counting import OUTCOMES
from dialwatch_core.windows.windows import subscriber_key

ANSWERS_AT_ONCE = 50  # each may hold an example with its calls, and together they must fit one message
LABEL_QUOTED_BYTES = 4096
MOST_ALLOWED_BYTES = 500_000
MOST_SAMPLE_ROWS = 860_000 // (4 * ALL_CELLS + 8)  # a sample must fit one message
CROSSINGS_AT_ONCE = 100
MISKEYED_TO_STOP = 1000
MISKEYED_AT_FIRST = 5
FATES = (*OUTCOMES, "event")  # by the engine's number for the outcome


def _held_record(held: Standing) -> dict[str, object]:
    return {"subscriber": held.name, "at": format_time(held.at_ms), "at_risk": held.at_risk, "held_by": held.held_by}


class Partition:
    def __init__(self, context: Context, number: int, restored: Restored, model: Model) -> None:
        self.context = context
        self.number = number
        self.ledger = restored.ledger
        self.counts = restored.ledger.records
        self.outbox = Outbox(context.cluster, context.metrics, number)
        self.outbox.records += restored.closing_alerts
        self.engine = Engine(
            model,
            context.cluster.settings.policy,
            self._report_sample,
            restored.windows,
            number,
            context.partitions,
        )
        self.engine.restore(restored.engine)
        for incident in restored.engine.incidents if context.rebuild else ():
            self.outbox.keep("incident", incident, incident.id)
        for kind, name in restored.state.stale:
            self.outbox.keep(kind, None, name)
        self.snapshotter = Snapshotter(restored.windows, self.ledger, self.outbox)
        self.watching = Watching(context, self.outbox, self.engine, restored.watch)
        self.labels = Inbox(number, self.ledger.labels, restored.label_ends)
        self.commands = Inbox(number, self.ledger.commands, restored.command_ends)
        self.pacer = Pacer(context.shape, number)
        self.ticker = Ticker(self.ledger.feed)
        self.pulser = Pulser(self.engine, self.outbox, self.ledger)
        self._costs = CostCheck(context.cluster.settings)
        self._lines = LineSample()
        self.last_call = time.time()
        self._is_at_end = False
        self._is_urgent = False  # the outbox has an alert that no transaction has taken
        self._written = b""
        self._no_labels_at_ms = restored.windows.watermark_ms  # the event time at which none last waited

    @property
    def position(self) -> int:
        return self.ledger.offset

    def to_commit(self) -> Commit:
        return Commit(self.ledger.offset)

    @property
    def has_urgent_output(self) -> bool:
        """Whether an alert, or a crossing that may block a line, waits for the next commit."""
        return self._is_urgent or self.engine.has_urgent_output or bool(self.watching.watch.range_alerts)

    def is_waiting(self) -> bool:
        """For a model, or for the labels and commands that were there when it was restored."""
        return self.pacer.is_waiting() or self.labels.is_reading_ahead or self.commands.is_reading_ahead

    def reach(self, offset: int, at_end: bool) -> None:
        self.ledger.offset = offset
        self._is_at_end = at_end
        if at_end:
            self.ticker.reached_the_end()
            if self.pacer.ran_out():
                self.outbox.report(Report(ran_out=self.number))

    def tick(self) -> None:
        """Let the calls in progress go on."""
        if clock_ms := self.ticker.trusted_ms(int(time.time() * SECOND)):
            self.engine.tick(clock_ms)

    def take(self, batch: Batch) -> None:
        """Decode a batch of calls and feed the engine. Its alerts are collected by `prepare`.

        If the pacer stops the engine, `position` shows how far it came.
        """
        context = self.context
        messages = batch.messages
        decoded = intake.decode(context.decoder, messages, context.partitions > 1)
        self._watch_keys(decoded)
        self._costs.see(decoded.calls, self.engine.tariff)
        if context.partitions > 1 and not context.cluster.settings.rekey:
            self._lines.see(decoded.calls.keys())
        now_ms = int(time.time() * SECOND)
        scored = self.engine.feed(decoded.calls, self._after_sweep, now_ms)
        if len(scored) < len(decoded.calls):
            messages = messages[: decoded.index[len(scored)]]
            decoded = intake.decode(context.decoder, messages, context.partitions > 1)
        for i, reason, detail in decoded.rejects:
            self._dead_letter("call", Reject(i, reason, detail), messages[i])
            self.counts.add("rejected", 1)
        for reject in too_old_among(decoded, scored):
            self._dead_letter("call", reject, messages[reject.index])
        for fate, count in zip(FATES, np.bincount(scored["outcome"]).tolist(), strict=False):
            self.counts.add(fate, count)
        context.metrics.count_scored(scored)
        if topic := context.cluster.topics.scores:
            offsets = batch.offsets[decoded.index]
            self.outbox.records += score_records(topic, self.number, decoded.calls, scored, offsets)
        self.ledger.offset = offset_of(messages[-1]) + 1
        self.ticker.heard(now_ms, messages[-1].timestamp()[1])
        self.pulser.heard(decoded.calls.ends)
        self.last_call = time.time()
        self._is_at_end = False

    def answer(self) -> None:
        """Deal with the labels and commands whose time has come."""
        self._answer_labels()
        for item in self.commands.take(self._is_due):
            is_old = offset_of(item.message) < self.ledger.old_commands.get(partition_of(item.message)[1], 0)
            if isinstance(item.content, Command) and (item.content.lasts or not is_old):
                self._obey(item.content)
            elif isinstance(item.content, Reject) and self.number == 0 and not is_old:
                self._dead_letter("command", item.content, item.message)
            if are_full([self.outbox]):
                break

    def prepare(self) -> None:
        """Put in the outbox all that the coming transaction must hold."""
        outbox = self.outbox
        self.watching.prepare(time.time() - self.last_call if self._is_at_end else 0)
        self._drain()
        if lines := self._lines.take_news():
            outbox.report(Report(lines=(self.number, lines)))
        self._is_urgent = False
        self.pulser.beat(self.labels.waiting + self.commands.waiting)
        if (ledger := pack("ledger", self.ledger)) != self._written:
            outbox.keep("ledger", self.ledger)
            self._written = ledger

    def _after_sweep(self) -> bool:
        """Answer labels in the middle of a batch, since in a backlog one can span more than the label horizon.

        Returns whether the engine must stop and wait for a model.
        """
        while self._answer_labels() == ANSWERS_AT_ONCE:
            pass
        return self.pacer.must_stop(self.engine.windows.watermark_ms)

    def _answer_labels(self) -> int:
        """Tell the learner what this partition knows of each label that is due. Returns how many there were."""
        answers = []
        topic_id = self.ledger.topic_ids[self.ledger.label_topic]
        items = list(islice(self.labels.take(self._is_due), ANSWERS_AT_ONCE))
        for item in items:
            message = item.message
            label = item.content
            if isinstance(label, Label):
                example = self.engine.example(label, message.timestamp()[1])
                numbers = self.engine.take_verdict(label, example.moment_ms) if example else []
                if example:
                    self.watching.link.send_verdict(example, numbers)
                if not label.fraud and not label.withdrawn:
                    self._release(label.subscriber, "verdict", example.moment_ms if example else label.at)
                origin = (partition_of(message)[1], offset_of(message))
                quoted = b"" if example else (message.value() or b"")[:LABEL_QUOTED_BYTES]
                answers.append(Answer(origin, example, quoted, label.withdrawn, topic_id))
                if example is None and self.engine.windows.slot(label.subscriber) is not None:
                    self.outbox.announce("receipt", Receipt(origin, "no_such_moment"))
            elif isinstance(label, Reject) and self.number == 0:
                self._dead_letter("label", label, message)
        if answers:
            self.outbox.report(Report(answers))
        if not self.labels.waiting:
            self._no_labels_at_ms = self.engine.windows.watermark_ms
        return len(items)

    def _drain(self) -> None:
        """Put the engine's output in the outbox."""
        cluster = self.context.cluster
        outbox = self.outbox
        output = self.engine.drain()
        for alert in output.alerts:
            outbox.records.append(
                alert_record(cluster, cluster.topics.alerts, alert["subscriber"], outputs.encode(alert))
            )
        for first in range(0, len(output.crossings), CROSSINGS_AT_ONCE):
            outbox.report(Report(crossings=output.crossings[first : first + CROSSINGS_AT_ONCE]))
        for kind, value, name in output.changes():
            outbox.keep(kind, value, name)
        outbox.records += [
            Record(cluster.totals, one.id, pack_without_arrays("totals", one), 0) for one in output.totals
        ]
        outbox.records += [Record(cluster.totals, name, None, 0) for name in output.erased]
        self.context.metrics.count_output(output)
        self._is_urgent |= bool(output.alerts or output.crossings)

    def _release(self, subscriber: str, cause: Literal["verdict", "allowed"], at_ms: int | None = None) -> None:
        """Have the line's automatic block lifted, if the line is this partition's."""
        if self.engine.windows.slot(subscriber) is not None:
            self._drain()  # the crossings go first
            self.outbox.report(Report(releases=[Release(subscriber_key(subscriber), cause, at_ms)]))

    def _report_sample(self, sample: Sample, command: Command | None = None) -> None:
        fitting = replace(sample, keys=sample.keys[:MOST_SAMPLE_ROWS], cells=sample.cells[:MOST_SAMPLE_ROWS])
        self.outbox.report(Report(sample=fitting, command=command))
        self.pacer.sent(sample)

    def _is_due(self, item: Item) -> bool:
        """Whether to deal with a label or command now.

        A label or an erasure waits for the calls that were sent before it. In a backlog, the calls that a label judges
        could have expired by then. So it is due sooner if its alert is known, or event time has run past its moment.
        """
        content = item.content
        if not waits_for_calls(content) or self.position >= item.after(self.number):
            return True
        if not isinstance(content, Label):
            return False
        return self.engine.has_raised(content.alert) or (content.at is not None and self._outruns(content.at))

    def _outruns(self, moment_ms: int) -> bool:
        """Whether event time races on, well past a moment, so that its calls can be taken to have come.

        It stands still while earlier days are filled in. Re-keyed calls come from several partitions, which keep step
        only roughly, so there a label waits longer.
        """
        now = self.engine.windows.watermark_ms
        horizon = self.engine.windows.horizon_minutes * MINUTE
        racing = now - self._no_labels_at_ms >= horizon / 100 > 0
        share_of_horizon = 5 / 8 if self.context.cluster.settings.rekey else 1 / 4
        return racing and now >= moment_ms + share_of_horizon * horizon

    def _obey(self, command: Command) -> None:
        engine = self.engine
        reply = Reply(command.id, self.number)
        if command.action == "explain":
            found = engine.explain(command.subscriber)
            reply.json = outputs.encode(found) if found else reply.json
        elif command.action == "dossier":
            reply.json = msgspec.json.encode(dossier_of(engine, command.subscriber, command.query or Query()))
        elif command.action == "allowed":
            reply.json = msgspec.json.encode(engine.allowed.everything)
        elif command.action == "allowed_habits":
            reply.json = msgspec.json.encode(engine.allowed.habits)
        elif command.action == "held":
            reply.json = msgspec.json.encode([_held_record(standing) for standing in engine.held()])
        elif command.action == "judge":
            engine.judge(command.attacks, command.fraud)
        elif command.action == "allow":
            entries = engine.allowed.habits if command.habits_only else engine.allowed.everything
            if command.until_ms and len(msgspec.json.encode(entries)) > MOST_ALLOWED_BYTES:
                reply.error = f"the allow-list is full, at {len(entries)} entries"
            else:
                engine.allow(command.subscriber, command.until_ms, command.habits_only)
                self._keep_allow_list()
                reply.json = msgspec.json.encode(self._knows(command.subscriber))
                if command.until_ms:
                    self._release(command.subscriber, "allowed")
                if command.until_ms and (link := self._link_if(engine.windows.slot(command.subscriber) is not None)):
                    link.send_allowed(command.subscriber)
        elif command.action in ("range_fraud", "range_normal", "range_withdrawn"):
            if command.action == "range_normal":
                engine.give_back("range", command.subscriber)
            if self.number == 0 and command.action == "range_withdrawn":
                self.watching.link.send_range_withdrawal(command.subscriber)
            elif self.number == 0:
                self.watching.link.send_range_verdict(command.subscriber, command.action == "range_fraud")
        elif command.action == "forget":
            held = engine.forget(command.key)
            self._drain()  # so that no crossing follows the erasure
            reply.json = msgspec.json.encode(held)
            self.outbox.keep("erasure", Erasure(command.key, self.position), f"{command.key}/{self.position}")
            self._keep_allow_list()
            self.snapshotter.renew()
            if link := self._link_if(held):
                link.send_erasure(command.key)
            self.outbox.report(Report(command=command))  # after any example or sample that held the subscriber
        elif command.action == "refresh":
            self._report_sample(engine.sample(whole_window=True), command)
        elif self.number == 0:
            self.outbox.report(Report(command=command))
        self.outbox.reply(reply)

    def _knows(self, name: str) -> bool:
        """Whether it is a line of this partition, or an account that this partition watches."""
        is_account = self.watching.link.watch.accounts.get(name) is not None
        return is_account or self.engine.windows.slot(name) is not None

    def _link_if(self, holds_the_line: bool) -> Link | None:
        """The line's own partition tells the watches, after its sightings. Partition 0 does, should none hold it."""
        return self.watching.link if holds_the_line or self.number == 0 else None

    def _keep_allow_list(self) -> None:
        self.outbox.keep("allowed", self.engine.allowed.everything)
        self.outbox.keep("allowed_habits", self.engine.allowed.habits)

    def _watch_keys(self, decoded: Decoded) -> None:
        """A stray key is a bad record. A feed of them is a wrong setting, and nothing of it is committed."""
        ledger = self.ledger
        last_good = int(decoded.index[-1]) if len(decoded.index) else -1
        run = sum(reason == intake.MISKEYED and i > last_good for i, reason, _ in decoded.rejects)
        ledger.keyed |= len(decoded.index) > 0
        ledger.miskeyed = run if len(decoded.index) else ledger.miskeyed + run
        too_many = ledger.miskeyed >= (MISKEYED_TO_STOP if ledger.keyed else MISKEYED_AT_FIRST)
        if run and too_many and not self.context.rebuild:
            raise UserError(
                f"calls in {self.context.cluster.keyed_calls} are not keyed by subscriber, which would split "
                "their windows: set rekey = true, in a new `group` if this one has run before. "
                "Or mend the producer, and start once with --rebuild to dead-letter these"
            )

    def _dead_letter(self, kind: str, reject: Reject, message: Message) -> None:
        self.outbox.dead_letter(
            kind, reject.reason, reject.detail, partition_of(message), offset_of(message), message.value()
        )
