"""When the learner surveys the population, when it refreshes, and when a backlog may go on.

A survey follows each round of samples, and a refresh follows a survey. Live, all partitions send their samples at about
the same moment. In a backlog, the quickest must not be answered at once: it would run on, and the population would be
measured on windows that are fuller than the others'. So a backlog's round waits for the group's watermark.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import structlog

from dialwatch.daemon.context import WorkerContext
from dialwatch.daemon.learner.refresh import Refresher
from dialwatch.daemon.watermark import Look, is_behind
from dialwatch.settings import spans
from dialwatch_core.calls import MINUTE
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.model.roles import LEAST_ROWS

GATHER_SECONDS = 2.0  # for the other partitions' samples, after the first
MOST_HOLD_SECONDS = 20.0  # in a backlog. It is less than a partition will wait for the answer
RETRY_SECONDS = 5.0  # after a refresh has failed

log = structlog.get_logger()


class Schedule:
    def __init__(self, context: WorkerContext, learner: Learner) -> None:
        self.answered_ms = 0  # the time of the latest sample that a backlog need no longer wait for
        self.awaits_watermark = False
        self._context = context
        self._learner = learner
        self._fresh: dict[int, float] = {}  # partitions with a sample that awaits a survey, and when it came
        self._surveyed_ms = 0  # the time of the latest settled sample that has had its survey
        self._refresher: Refresher | None = None
        self._refreshes_unasked = context.cluster.settings.criteria.refresh_minutes != 0
        self._refresh_wanted = bool(learner.samples and not learner.model.roles and self._refreshes_unasked)
        self._not_before = 0.0
        self._survey_is_commanded = False  # a `refresh` command brings on a survey, and then a refresh
        self._refresh_is_commanded = False
        self.note_withdrawals()

    def note_sample(self, partition: int) -> None:
        self._fresh.setdefault(partition, time.monotonic())

    def note_withdrawals(self) -> None:
        """A verdict that was taken back or erased leaves the codebook only in a refresh."""
        self._refresh_wanted |= self._learner.progress.withdrawn > 0

    def note_command(self) -> None:
        self._survey_is_commanded = True

    def survey(self, look: Look | None) -> bool:
        """Have the learner survey if a round is complete, and return whether it did.

        It must have read all the reports that were committed at the `look`.
        """
        if not self._take_round(look):
            return False
        self._learner.survey()
        self._refresh_is_commanded |= self._survey_is_commanded
        self._survey_is_commanded = False
        self._refresh_wanted |= self._refresh_is_commanded or self._refreshes_unasked
        self._waive_pause()
        return True

    def refresh(self, before_replacing: Callable[[], object]) -> bool:
        """Start a refresh if one is wanted, or give the learner the result of one. Returns whether it gave one."""
        settings = self._context.cluster.settings
        metrics = self._context.metrics
        now = time.monotonic()
        child = self._refresher
        if child is None and self._is_refreshing() and (job := self._learner.plan_refresh()):
            self._refresher = Refresher(job, spans.seconds(settings.refresh_timeout))
            self._refresh_wanted = False
            self._refresh_is_commanded = False
        if child is None or child.outcome is None:
            return False
        metrics.refreshes.labels(child.outcome).inc()
        metrics.refresh_seconds.set(now - child.began)
        self._refresher = None
        self._not_before = now + spans.seconds(settings.refresh_pause)
        if child.outcome != "done" or child.result is None:
            self._refresh_wanted = True
            self._not_before = max(self._not_before, now + RETRY_SECONDS)
            return False
        before_replacing()
        self._learner.finish_refresh(child.result)
        metrics.candidates.labels(child.result.gate).inc()
        log.info("refreshed", candidate=child.result.gate, version=self._learner.model.version)
        self._waive_pause()  # for what came while this refresh worked
        return True

    def release_backlogs(self) -> bool:
        """Answer the surveyed samples, and return whether that is news. Stale roles must first be refreshed."""
        if self.answered_ms >= self._surveyed_ms or (self._is_refreshing() and self._roles_are_stale()):
            return False
        self.answered_ms = self._surveyed_ms
        return True

    def cancel_refresh(self) -> None:
        if self._refresher is not None:
            self._refresher.cancel()
            self._refresher = None
            self._refresh_wanted = True

    def _take_round(self, look: Look | None) -> bool:
        """A round is complete when every partition that can has sent a new sample, or the others are late."""
        if not self._fresh:
            return False
        now = time.monotonic()
        since = min(self._fresh.values())
        samples = [self._learner.samples[partition] for partition in self._fresh]
        unanswered = [sample for sample in samples if sample.settled and sample.at_ms > self._surveyed_ms]
        due_ms = min((sample.at_ms for sample in unanswered), default=0)
        self.awaits_watermark = bool(unanswered) and is_behind(due_ms) and not self._survey_is_commanded
        look = look if look and look.began >= since and self.awaits_watermark else None
        if self._may_yet_send(look) - self._fresh.keys() and now - since <= GATHER_SECONDS:
            return False

        ahead = []
        if self.awaits_watermark:
            topic = self._context.cluster.keyed_calls
            watermark_ms = look.watermark_ms(topic, MOST_HOLD_SECONDS) if look else 0
            if watermark_ms < due_ms:
                if now - since <= MOST_HOLD_SECONDS:
                    return False
                log.warning("a backlog goes on without its slowest partitions")
            ahead = [one.partition for one in unanswered if one.at_ms > max(watermark_ms, due_ms) + self._slack_ms(one)]
        answered = [sample.at_ms for sample in unanswered if sample.partition not in ahead]
        self._surveyed_ms = max(answered, default=self._surveyed_ms)
        self._fresh = dict.fromkeys(ahead, now)
        self.awaits_watermark = bool(ahead)
        return True

    def _may_yet_send(self, look: Look | None) -> set[int]:
        """In a backlog, a partition that has no calls left sends no sample, unless a forwarder may bring it more."""
        if look and all(topic == self._context.cluster.keyed_calls for topic, _ in look.still_since):
            return {partition for _, partition in look.still_since}
        return set(range(self._context.partitions))

    def _slack_ms(self, sample: Sample) -> int:
        """Samples that are this near in event time belong to one round."""
        sample_minutes = self._context.cluster.settings.criteria.sample_every(self._context.shape)
        return min(sample_minutes, sample.filled_minutes) * MINUTE // 2

    def _waive_pause(self) -> None:
        """`refresh_pause` does not hold back a command, nor roles for windows that have filled further."""
        roles = self._learner.model.roles
        have_filled_further = roles is not None and roles.filled_minutes < self._learner.filled_minutes
        if self._refresh_is_commanded or have_filled_further or self._roles_are_stale():
            self._not_before = 0.0

    def _roles_are_stale(self) -> bool:
        """Whether new roles are needed for novelty to raise alerts until the next sample."""
        model = self._learner.model
        criteria = self._context.cluster.settings.criteria
        if not self._refreshes_unasked or not model.population.settled:
            return False
        if model.roles is None:
            return sum(len(sample.keys) for sample in self._learner.samples.values()) >= LEAST_ROWS
        filled_minutes = min(
            self._learner.filled_minutes + criteria.sample_every(model.shape), model.shape.window_minutes
        )
        return not model.roles.hold_at(filled_minutes)

    def _is_refreshing(self) -> bool:
        """Whether a refresh is running, or due to start."""
        return self._refresher is not None or (self._refresh_wanted and time.monotonic() >= self._not_before)
