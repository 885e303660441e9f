"""What one partition knows of each label. It tells the learner, with an example if the line is its own."""

from __future__ import annotations

from itertools import islice

from confluent_kafka import Message

from dialwatch.daemon.partition.inbox import Inbox, Item
from dialwatch.daemon.partition.output import PartitionOutput
from dialwatch.kafka.cluster import offset_of, partition_of
from dialwatch.records.messages import Reject
from dialwatch.storage.schema import Answer, LearnerReport, PartitionCheckpoint, Receipt
from dialwatch_core.calls import MINUTE
from dialwatch_core.learning.labels import Label
from dialwatch_core.network import Link

ANSWERS_AT_ONCE = 50  # each may hold an example with its calls, and together they must fit one message
LABEL_QUOTED_BYTES = 4096


class Labels:
    def __init__(self, inbox: Inbox, checkpoint: PartitionCheckpoint, output: PartitionOutput, link: Link) -> None:
        self.inbox = inbox
        self._checkpoint = checkpoint
        self._output = output
        self._outbox = output.outbox
        self._engine = output.engine
        self._link = link
        self._no_labels_at_ms = self._engine.windows.watermark_ms  # the event time at which none last waited

    def answer(self) -> int:
        """Some of those that are due. Returns how many."""
        items = list(islice(self.inbox.take(self._is_due), ANSWERS_AT_ONCE))
        self._report(items)
        if not self.inbox.waiting:
            self._no_labels_at_ms = self._engine.windows.watermark_ms
        return len(items)

    def after_sweep(self) -> None:
        """In the middle of a batch, since in a backlog one can span more than the label horizon."""
        while self.answer() == ANSWERS_AT_ONCE:
            pass

    def _report(self, items: list[Item]) -> None:
        answers = []
        for item in items:
            if isinstance(item.content, Label):
                answers.append(self._answer_to(item.content, item.message))
            elif isinstance(item.content, Reject) and self._outbox.partition == 0:
                self._outbox.reject("label", item.content, item.message)
        if answers:
            self._outbox.report(LearnerReport(answers))

    def _answer_to(self, label: Label, message: Message) -> Answer:
        engine = self._engine
        origin = (partition_of(message)[1], offset_of(message))
        topic_id = self._checkpoint.topic_ids[self.inbox.topic]
        if example := engine.example(label, message.timestamp()[1]):
            self._link.send_verdict(example, engine.take_verdict(label, example.moment_ms))
        elif engine.windows.slot(label.subscriber) is not None:
            self._outbox.announce("receipt", Receipt(origin, "no_such_moment"))
        if not label.fraud and not label.withdrawn:
            self._output.release(label.subscriber, "verdict", example.moment_ms if example else label.at)
        quoted = b"" if example else (message.value() or b"")[:LABEL_QUOTED_BYTES]
        return Answer(origin, example, quoted, label.withdrawn, topic_id)

    def _is_due(self, item: Item) -> bool:
        label = item.content
        if item.is_due(self._outbox.partition, self._checkpoint.offset) or not isinstance(label, Label):
            return True
        return self._engine.has_raised(label.alert) or (label.at is not None and self._outruns(label.at))

    def _outruns(self, moment_ms: int) -> bool:
        """Whether event time races on, well past a moment, so that its calls can be taken to have come.

        It stands still while earlier days are filled in. Re-keyed calls come from several partitions, which keep step
        only roughly, so there a label waits longer.
        """
        now = self._engine.windows.watermark_ms
        horizon = self._engine.windows.horizon_minutes * MINUTE
        racing = now - self._no_labels_at_ms >= horizon / 100 > 0
        share_of_horizon = 5 / 8 if self._outbox.cluster.settings.rekey else 1 / 4
        return racing and now >= moment_ms + share_of_horizon * horizon
