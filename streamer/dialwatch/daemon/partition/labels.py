"""What one partition knows of each label. It tells the learner, with an example if the line is its own.

A label is due once the calls that were sent before it have been read. But in a backlog, the calls that it judges could
have expired by then. So as event time runs on, the labels that wait are looked through, and one is answered out of turn
if time is well past its moment and this partition has its example. Without the example it goes on waiting, since its
calls may yet come.
"""

from __future__ import annotations

from itertools import islice

import numpy as np
from confluent_kafka import Message

from dialwatch.daemon.partition.inbox import Inbox, Item
from dialwatch.daemon.partition.output import PartitionOutput
from dialwatch.daemon.state.restore import Restore
from dialwatch.kafka.cluster import offset_of, partition_of
from dialwatch.records.messages import Reject
from dialwatch.storage.schema import Answer, LearnerReport, Receipt
from dialwatch_core.calls import MINUTE
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.labels import Label
from dialwatch_core.network import Link
from dialwatch_core.windows.watermark import ROUND
from dialwatch_core.windows.windows import subscriber_key

ANSWERS_AT_ONCE = 50  # each may hold an example with its calls, and together they must fit one message
LABEL_QUOTED_BYTES = 4096

# Shares of the label horizon. The first, the third and the last add up to less than 1, so no label's calls expire.
LOOK_EVERY = 1 / 16
WELL_PAST = 1 / 4  # and twice that with `rekey`, whose forwarders keep step only roughly
URGENT = 5 / 8  # from here, a label may overtake an earlier one on its own line
GAP = 1 / 4  # between two calls, which is not crossed before a look


class Labels:
    def __init__(self, inbox: Inbox, restored: Restore, output: PartitionOutput, link: Link) -> None:
        self.inbox = inbox
        self._checkpoint = restored.checkpoint
        self._output = output
        self._outbox = output.outbox
        self._engine = output.engine
        self._link = link
        self._erased = restored.erased
        self._began_ms = 0  # the last batch, which stands in until there is a watermark
        self._horizon_ms = self._engine.windows.horizon_minutes * MINUTE
        self._looked_ms = self._engine.windows.watermark_ms  # the event time of the last look, or when none last waited

    def answer(self) -> int:
        """Some of those that are due. Returns how many."""
        items = list(islice(self.inbox.take(self._is_due), ANSWERS_AT_ONCE))
        self._report(items)
        if not self.inbox.waiting:
            self._looked_ms = self._engine.windows.watermark_ms
        return len(items)

    def after_sweep(self) -> None:
        """In the middle of a batch, since in a backlog one can span more than the label horizon."""
        while self.answer() == ANSWERS_AT_ONCE:
            pass
        now_ms = self._engine.windows.watermark_ms
        self._looked_ms = min(self._looked_ms, now_ms)
        if now_ms >= self._looked_ms + LOOK_EVERY * self._horizon_ms:
            self._looked_ms = now_ms
            self._answer_early(now_ms)

    def calls_before_a_gap(self, ends_ms: np.ndarray) -> int:
        """How many of a batch's calls may be fed. If it begins with a gap, the labels that must be are answered now.

        A gap is one that all later calls of the batch, and at least a round of them, are beyond.
        """
        if not self._horizon_ms or len(ends_ms) < ROUND:
            return len(ends_ms)
        earliest_left_ms = np.minimum.accumulate(ends_ms[::-1])[::-1][: 1 - ROUND]
        steps_ms = np.diff(
            earliest_left_ms, prepend=self._engine.windows.watermark_ms or self._began_ms or earliest_left_ms[0]
        )
        self._began_ms = int(earliest_left_ms[0])
        gaps = np.flatnonzero(steps_ms > GAP * self._horizon_ms).tolist()
        if gaps[:1] == [0]:
            self._answer_early(int(earliest_left_ms[gaps.pop(0)]))
        return gaps[0] if gaps else len(ends_ms)

    def _answer_early(self, now_ms: int) -> None:
        engine = self._engine
        well_past = WELL_PAST * (1 + self._outbox.cluster.settings.rekey)
        must_make_room = self.inbox.is_full
        overtaken: set[str] = set()  # the lines of those that go on waiting
        answers: list[Answer] = []

        def answer_if_due(item: Item) -> bool:
            label = item.content
            if not isinstance(label, Label):
                self._report([item])
                return True
            is_ripe = engine.has_raised(label.alert)
            if label.at is not None and self._horizon_ms:
                age = (now_ms - label.at) / self._horizon_ms
                is_ripe = (is_ripe or age >= well_past) and (age >= URGENT or label.subscriber not in overtaken)
            example = engine.example(label, item.message.timestamp()[1]) if is_ripe else None
            if not (example or (is_ripe and must_make_room)):
                overtaken.add(label.subscriber)
                return False
            answers.append(self._answer_to(label, item.message, example))
            if len(answers) == ANSWERS_AT_ONCE:
                self._outbox.report(LearnerReport(answers.copy()))
                answers.clear()
            return True

        self.inbox.take_early(answer_if_due)
        if answers:
            self._outbox.report(LearnerReport(answers))

    def _report(self, items: list[Item]) -> None:
        answers = []
        for item in items:
            if isinstance(item.content, Label):
                example = self._engine.example(item.content, item.message.timestamp()[1])
                answers.append(self._answer_to(item.content, item.message, example))
            elif isinstance(item.content, Reject) and self._outbox.partition == 0:
                self._outbox.reject("label", item.content, item.message)
        if answers:
            self._outbox.report(LearnerReport(answers))

    def _answer_to(self, label: Label, message: Message, example: Example | None) -> Answer:
        engine = self._engine
        origin = (partition_of(message)[1], offset_of(message))
        topic_id = self._checkpoint.topic_ids[self.inbox.topic]
        if self._erased.covers(subscriber_key(label.subscriber), message.timestamp()[1]):
            return Answer(origin, None, b"", topic_id=topic_id, erased=True)
        if example:
            self._link.send_verdict(example, engine.take_verdict(label, example.moment_ms))
        elif engine.windows.slot(label.subscriber) is not None:
            self._outbox.announce("receipt", Receipt(origin, "no_such_moment"))
        if not label.fraud and not label.withdrawn and engine.windows.slot(label.subscriber) is not None:
            self._output.release(label.subscriber, "verdict", example.moment_ms if example else label.at)
        quoted = b"" if example else (message.value() or b"")[:LABEL_QUOTED_BYTES]
        return Answer(origin, example, quoted, label.withdrawn, topic_id)

    def _is_due(self, item: Item) -> bool:
        label = item.content
        if item.is_due(self._outbox.partition, self._checkpoint.offset) or not isinstance(label, Label):
            return True
        return self._engine.has_raised(label.alert)
