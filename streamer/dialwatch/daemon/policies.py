"""Keeps a worker's policy up to date, in a thread of its own, since a large one takes a second to read.

The policy topic has the last word. The file of the `policy` setting is published there when it differs from the last
file published so. A restart with an unchanged file therefore leaves alone what people have changed since.
"""

from __future__ import annotations

import threading
from functools import cached_property
from pathlib import Path

import structlog
from confluent_kafka import KafkaException

from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.daemon.rates import stamp_of
from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster, cause_of, is_outage
from dialwatch.kafka.policies import MOST_TEXT_CHARS, PolicyConflict, PolicyTopic
from dialwatch.storage.envelope import Damaged, NewerFormat
from dialwatch.storage.policies import Version
from dialwatch_core.policy.policy import Policy

WATCH_SECONDS = 1
AUTHOR = "the policy setting"

log = structlog.get_logger()


class PolicyFollower:
    def __init__(self, cluster: Cluster, metrics: WorkerMetrics) -> None:
        self._cluster = cluster
        self._metrics = metrics
        self._path = cluster.settings.policy
        self._policy: Policy | None = None
        self._seen: Version | None = None
        self._file_seen: object = None
        self._file_done: list[object] = []  # its stamp when it was last published or refused
        self._too_new: NewerFormat | None = None
        self._last_warning = ""

    @cached_property
    def _topic(self) -> PolicyTopic:
        return PolicyTopic(self._cluster)

    def policy(self) -> Policy:
        """The first time, it raises if Kafka does not answer, so that no call is judged by the wrong limits."""
        if self._too_new:
            raise self._too_new
        if self._policy is None:
            self._step()
        assert self._policy is not None
        return self._policy

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(WATCH_SECONDS):
            try:
                if self._policy is not None:  # or else the worker's own thread is at it
                    self._step()
                self._last_warning = ""
            except NewerFormat as error:
                self._too_new = error
            except (UserError, KafkaException) as error:
                if (cause := cause_of(error)) != self._last_warning and not is_outage(error):
                    log.warning("the policy topic cannot be read, so this worker keeps its policy", cause=cause)
                self._last_warning = cause

    def _step(self) -> None:
        """A file is read once it has stood still for a turn, so that it is not caught half written."""
        self._topic.reload()
        stamp = stamp_of(self._path)
        try:
            if self._path and (self._policy is None or stamp == self._file_seen) and [stamp] != self._file_done:
                self._publish(self._path)
                self._file_done = [stamp]
        except PolicyConflict:  # it is tried again in the next turn
            pass
        except (UserError, KafkaException) as error:
            has_none_to_keep = self._policy is None and not self._topic.live
            if is_outage(error) or isinstance(error, NewerFormat) or has_none_to_keep:
                raise
            self._file_done = [stamp]
            self._refuse(error)
        self._file_seen = stamp
        self._follow_topic()

    def _publish(self, path: Path) -> None:
        topic = self._topic
        stamp = stamp_of(path)
        policy = self._cluster.settings.own_policy()
        if topic.was_configured(policy.checksum):
            return
        if stamp_of(path) != stamp or (topic.live and not policy.profiles):
            raise UserError(f"{path} seems to be half written. To have no policy, use `dialwatch policy`")
        if self._is_out_of_date(policy, path):
            raise UserError(f"{path} is an earlier version. To go back to it, use `dialwatch policy`")
        topic.publish(policy, AUTHOR, path.name[:MOST_TEXT_CHARS], topic.number)
        topic.note_configured(policy.checksum)

    def _is_out_of_date(self, policy: Policy, path: Path) -> bool:
        """As on a machine that a new file has yet to reach. Or workers with different files would take turns."""
        live = self._topic.live
        changed_ms = (stamp_of(path) or (0, 0, 0))[2] // 1_000_000
        was_live = any(one.checksum == policy.checksum for one in self._topic.versions)
        return bool(live and was_live and live.checksum != policy.checksum and changed_ms < live.at_ms)

    def _follow_topic(self) -> None:
        """A damaged version leaves the last sound one in use."""
        topic = self._topic
        if topic.live == self._seen and self._policy is not None:
            return
        versions = [None, *topic.versions]
        for version in reversed(versions):
            try:
                policy = topic.policy(version).prepared()
            except Damaged as error:
                self._refuse(error)
            else:
                self._metrics.policy_version.set(version.number if version else 0)
                if version:
                    log.info("policy in use", version=version.number, checksum=version.checksum)
                break
        self._seen, self._policy = versions[-1], policy

    def _refuse(self, error: Exception) -> None:
        self._metrics.policies_refused.inc()
        log.error("a policy is refused, and the old one stays", cause=cause_of(error))
