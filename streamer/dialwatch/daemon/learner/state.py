"""What the learner stores beside its model and examples, and restoring it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.state.store import State
from dialwatch.daemon.transaction.outbox import Outbox
from dialwatch.kafka import models
from dialwatch.storage.blocks import Made
from dialwatch.storage.schema import LabelTally, LearnerCheckpoint
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.model.model import Model

MOST_TALLIES = 2000  # about two million labels, in 10 MB

log = structlog.get_logger()


class Tallies:
    """Which labels still wait for some partition's answer. Only when all have answered is one known to be unmatched.

    One partition may be a whole label topic ahead of another, as when a new group's other worker has a backlog. So the
    labels are tallied in blocks, each under its own key, and a block is deleted once none of its labels waits.
    """

    def __init__(self, partitions: int, stored: list[LabelTally]) -> None:
        self._partitions = partitions
        self._tallies = {tally.name: tally for tally in sorted(stored, key=lambda tally: tally.first)}
        self._stored = set(self._tallies)
        self._changed: dict[str, None] = {}  # their names, in order

    def count(self, topic_id: str, label: tuple[int, int], has_example: bool, answers: int = 1) -> tuple[bool, bool]:
        """Returns whether an earlier answer had an example, and whether all have now answered."""
        tally = self._tally_of(topic_id, *label)
        i = label[1] - tally.first
        tally.answers[i] += answers
        had_example = bool(tally.matched[i])
        is_complete = bool(tally.answers[i] >= self._partitions)
        tally.matched[i] |= has_example
        if is_complete:
            tally.answers[i] = 0
            tally.matched[i] = False
            if not tally.answers.any():
                del self._tallies[tally.name]
        self._changed[tally.name] = None
        return had_example, is_complete

    def save(self, outbox: Outbox) -> None:
        for name in self._changed:
            if name in self._tallies:
                outbox.keep("tally", self._tallies[name], name)
                self._stored.add(name)
            elif name in self._stored:
                outbox.keep("tally", None, name)
                self._stored.remove(name)
        self._changed.clear()

    def _tally_of(self, topic_id: str, partition: int, offset: int) -> LabelTally:
        first = offset - offset % LabelTally.LABELS
        name = LabelTally.name_of(topic_id, partition, first)
        if name not in self._tallies:
            if len(self._tallies) >= MOST_TALLIES:
                self._drop_oldest()
            answers = np.zeros(LabelTally.LABELS, np.int32)
            self._tallies[name] = LabelTally(topic_id, partition, first, answers, answers.astype(bool))
        return self._tallies[name]

    def _drop_oldest(self) -> None:
        oldest = self._tallies.pop(next(iter(self._tallies)))
        self._changed[oldest.name] = None
        log.warning(
            "too many labels wait for a partition: the oldest will be learned, but not dead-lettered if unmatched",
            partition=oldest.partition,
            offset=oldest.first,
        )


class RestoredLearner(NamedTuple):
    learner: Learner
    checkpoint: LearnerCheckpoint
    tallies: Tallies
    published: models.Published | None  # its model, if that is the one that is published
    blocks: list[Made]


def restore_learner(context: WorkerContext, state: State, first: Model) -> RestoredLearner:
    history = models.history(context.cluster)
    learner, checkpoint, is_published = _stored_learner(context, state, first, history)
    watch = context.topic_watch
    reports = context.cluster.learner
    checkpoint.offset = context.resume_at((reports, 0), checkpoint.offset, checkpoint.topic_id)
    if watch.was_replaced(reports, checkpoint.topic_id):
        checkpoint.old_reports = 0
    checkpoint.topic_id = watch.id_of(reports, checkpoint.topic_id)
    tallies = Tallies(context.partitions, state.all("tally", LabelTally))
    for name, (answers, has_example) in checkpoint.tallies.items():
        partition, _, offset = name.partition("/")
        tallies.count(watch.id_of(context.cluster.topics.labels), (int(partition), int(offset)), has_example, answers)
    checkpoint.tallies = {}
    return RestoredLearner(learner, checkpoint, tallies, history[-1] if is_published else None, state.all("made", Made))


def _stored_learner(
    context: WorkerContext, state: State, first: Model, history: list[models.Published]
) -> tuple[Learner, LearnerCheckpoint, bool]:
    """The learner as it was, or a new one. Also says whether its model is the one that is published.

    What was learned outlives a rebuild under another zone, region or prefixes, but not under another window.
    The model also outlives the loss of the state topic, and is then taken as if it had been imported.
    """
    settings = context.cluster.settings
    shape = context.shape
    live = history[-1].model if history else None
    checkpoint = state.one("learner", LearnerCheckpoint)
    usable = checkpoint is not None and not checkpoint.shape.misfits(shape)

    if checkpoint and usable and live and not live.shape.misfits(shape):
        published = live.shape.serves(shape)
        model = live if published else replace(live, shape=live.shape.moved_to(shape), version=live.version + 1)
        learner = Learner(model, settings.training, checkpoint.progress, shape.channels)
        learner.restore(state.all("example", Example))
        for sample in state.all("sample", Sample):
            learner.take_sample(sample)
        checkpoint.shape = shape
        return learner, checkpoint, published

    reports = (context.cluster.learner, 0)
    if checkpoint is None and live and not live.shape.misfits(shape):
        log.warning("the learner's state was lost, so it goes on from the live model", version=live.version)
        model = replace(live, shape=live.shape.moved_to(shape), version=live.version + 1)
        learner = Learner(model, settings.training, channels=shape.channels)
        learner.progress.frozen = history[-1].frozen
        old_reports = context.cluster.ends([reports])[reports]
        return learner, LearnerCheckpoint(shape, 0, learner.progress, tallies={}, old_reports=old_reports), False

    model = replace(first, version=live.version + 1 if live else first.version)  # a copy has its own work space
    learner = Learner(model, settings.training, channels=shape.channels)
    learner.progress.frozen = settings.frozen
    state.discard("sample")
    if checkpoint and usable:
        context.lose(0, f"{context.cluster.models} has no sound model; it can be learned again from the examples")
        learner.restore(state.all("example", Example))
        learner.progress.serial = checkpoint.progress.serial
        learner.progress.withdrawn = 1  # which brings on a rebuild
        return learner, replace(checkpoint, shape=shape, progress=learner.progress), False
    state.discard("example")
    state.discard("tally")
    offset = context.cluster.ends([reports])[reports] if checkpoint else 0  # reports of another shape are useless
    return learner, LearnerCheckpoint(shape, offset, learner.progress, tallies={}), False
