"""Keeping a group's partitions in step through a backlog, where they are read at different paces.

Every commit carries its partition's *frontier*, the event time that it has come to. A topic's *watermark* is the
earliest frontier among its partitions that have records left. Each worker reads the group's commits for itself, and
only while something waits for them. Three things do:

- A forwarder runs no further than a lead past the call topic's watermark. Otherwise it would move the clocks of the
  partitions that score, and the other forwarders' calls would be too old.
- The learner surveys a backlog's samples once the watermark has passed them, so that it measures windows of one age.
- A label or an erasure waits for the calls that were sent before it.

A partition that scores is not held to the watermark itself, which would cost a round of commits for each lead. Its
`Pacer` stops it only where it has outrun the learner. Live calls never wait.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.kafka.background import Question
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Commit, PartitionId, read_commits
from dialwatch.kafka.models import Published
from dialwatch_core.calls import HOUR, MINUTE, SECOND
from dialwatch_core.incidents.criteria import sweep_minutes
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.windows.shape import DAY_MINUTES, Shape

LOOK_SECONDS = 0.05  # between two looks, while anything waits for them
BEHIND_MS = HOUR  # calls that are fresher than this are live
MOST_WAIT_SECONDS = 30.0  # for a model

log = structlog.get_logger()


def is_behind(at_ms: int) -> bool:
    return at_ms < time.time() * SECOND - BEHIND_MS


class Look(NamedTuple):
    """The group's commits at one moment, and the ends of the call topics and the learner's topic just after."""

    began: float  # on the monotonic clock
    commits: dict[PartitionId, Commit]
    ends: dict[PartitionId, int]
    still_since: dict[PartitionId, float]  # of each partition with records left: when it was first seen where it is

    def has_committed(self, topic: str, ends: Mapping[PartitionId, int]) -> bool:
        return all(self.commits[source].offset >= end for source, end in ends.items() if source[0] == topic)

    def watermark_ms(self, topic: str, patience_seconds: float) -> float:
        """A partition that has stood still for that long holds nobody back. With no records left, it is the latest."""
        frontiers = {source: commit.frontier_ms for source, commit in self.commits.items() if source[0] == topic}
        if lagging := frontiers.keys() & self.still_since.keys():
            moving = [source for source in lagging if self.began - self.still_since[source] < patience_seconds]
            return min((frontiers[source] for source in moving), default=math.inf)
        return max(frontiers.values())


class GroupProgress:
    """A worker's view of how far the whole group has come. Use it in a `closing` block."""

    def __init__(self, context: WorkerContext) -> None:
        self._cluster = context.cluster
        self._counts = context.partition_counts
        self._latest: Look | None = None
        self._consumer = context.cluster.consumer(
            **{"isolation.level": "read_uncommitted"}
        )  # so it waits for no commit
        self._question = Question(self._look, LOOK_SECONDS)

    def close(self) -> None:
        self._question.afterwards(self._consumer.close)

    def look(self) -> Look | None:
        """The latest, while a newer one is asked for. Whatever waits calls this at each turn."""
        self._latest = self._question.poll() or self._latest
        return self._latest

    def _look(self) -> Look:
        cluster = self._cluster
        began = time.monotonic()
        names = dict.fromkeys([cluster.topics.calls, cluster.keyed_calls])
        sources = [(topic, number) for topic in names for number in range(self._counts[topic])]
        commits = dict.fromkeys(sources, Commit(0)) | read_commits(self._consumer, sources, PATIENCE_SECONDS)
        ends = cluster.ends([*sources, (cluster.learner, 0)])
        last = self._latest or Look(began, {}, {}, {})
        still_since = {}
        for source, commit in commits.items():
            if commit.offset < ends[source]:
                was = last.commits.get(source, commit)
                has_moved = (was.offset, was.frontier_ms) != (commit.offset, commit.frontier_ms)
                still_since[source] = began if has_moved else last.still_since.get(source, began)
        return Look(began, commits, ends, still_since)


class Pacer:
    """Whether one partition should wait for a model, so that a backlog is judged about as well as live traffic.

    Novelty raises no alert in windows that are far fuller than those that the model was measured on. Live, the learner
    answers a sample within seconds, but in a backlog those may be weeks of calls. So a partition that has run on past
    an unanswered sample stops. The answer is a header on a published model: the time of the latest sample dealt with.

    Nor does novelty raise alerts among a handful of lines. Once an answer shows that the group has too few, the
    partition waits again only when it has more lines than it had then.
    """

    def __init__(self, shape: Shape, partition: int) -> None:
        self._partition = partition
        self._window_minutes = shape.window_minutes
        self._sweep_minutes = sweep_minutes(shape)
        self._filling = True
        self._asked_ms: int | None = None  # the event time of the earliest sample that is unanswered
        self._grace_ms = 0  # how far the partition may run on past it
        self._deadline: float | None = None  # on the monotonic clock, while it waits
        self._answered_ms = 0
        self._learner_answers = True
        self._asked_lines = 0  # that were active in that sample
        self._too_few_lines = -1

    def sent(self, sample: Sample) -> None:
        """Before windows have settled, novelty raises no alert anyway. Once they are full, models age slowly."""
        matters = sample.settled and sample.active > self._too_few_lines
        if matters and self._asked_ms is None and sample.at_ms > self._answered_ms:
            self._asked_ms = sample.at_ms
            self._asked_lines = sample.active
            full_grace_minutes = max(self._window_minutes // 2, DAY_MINUTES)
            self._grace_ms = (self._sweep_minutes if self._filling else full_grace_minutes) * MINUTE
        self._filling = sample.filled_minutes < self._window_minutes or not sample.settled

    def saw(self, published: Published) -> None:
        if published.frozen or published.answered_ms > self._answered_ms:
            self._learner_answers = not published.frozen
        self._answered_ms = published.answered_ms
        if published.model.population.settled:
            self._too_few_lines = -1
        elif self._asked_ms is not None and published.answered_ms >= self._asked_ms and not published.frozen:
            self._too_few_lines = self._asked_lines
        if published.frozen or published.answered_ms >= (self._asked_ms or 0):
            self._asked_ms = None
            self._deadline = None

    def must_stop(self, watermark_ms: int) -> bool:
        """Asked after each sweep. From a yes, the partition waits."""
        outran = self._asked_ms is not None and watermark_ms >= self._asked_ms + self._grace_ms
        if outran and self._learner_answers and is_behind(watermark_ms):
            self._deadline = time.monotonic() + MOST_WAIT_SECONDS
        return self._deadline is not None

    def is_waiting(self) -> bool:
        """After one wait in vain, there is no other until the learner has answered something."""
        if self._deadline is not None and time.monotonic() > self._deadline:
            log.warning("no model answered a sample in time, so the backlog goes on", partition=self._partition)
            self._learner_answers = False
            self._asked_ms = None
            self._deadline = None
        return self._deadline is not None
