"""Keeps a worker's policy up to date, in a thread of its own, since a large one takes a second to read.

The policy topic has the last word. The file of the `policy` setting is published there when it differs from the last
file published so. A restart with an unchanged file therefore leaves alone what people have changed since.
"""

from __future__ import annotations

import threading
from contextlib import suppress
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
        self._unpublished: Policy | None = None
        self._file_read = self._file_seen = stamp_of(self._path)
        self._too_new: NewerFormat | None = None
        self._last_warning = ""

    @cached_property
    def _topic(self) -> PolicyTopic:
        return PolicyTopic(self._cluster)

    def start(self) -> None:
        """A bad file stops a worker only if there is no policy to go on with."""
        try:
            self._read_file()
        except UserError as error:
            if not self._topic.live:
                raise
            self._refuse(error)
        self._step()

    def policy(self) -> Policy:
        """It raises if Kafka has never told which is live, so that no call is judged by the wrong limits."""
        if self._too_new:
            raise self._too_new
        if self._policy is None:
            self._follow_topic()
        assert self._policy is not None
        return self._policy

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(WATCH_SECONDS):
            # A file is read only once it has stood still for a turn, so that it is not caught half written.
            stamp = stamp_of(self._path)
            if stamp == self._file_seen and stamp != self._file_read:
                self._file_read = stamp
                try:
                    self._read_file()
                except UserError as error:
                    self._refuse(error)
            self._file_seen = stamp
            self._step()

    def _step(self) -> None:
        try:
            with suppress(PolicyConflict):  # it is tried again in the next turn
                self._publish()
            self._follow_topic()
            self._last_warning = ""
        except NewerFormat as error:
            self._too_new = error
        except (UserError, KafkaException) as error:
            cause = cause_of(error)
            if not is_outage(error):
                self._unpublished = None
                if cause != self._last_warning:
                    log.warning("the policy topic cannot be used, so this worker keeps its policy", cause=cause)
            self._last_warning = cause

    def _read_file(self) -> None:
        if self._path:
            policy = self._cluster.settings.own_policy()
            if stamp_of(self._path) != self._file_read or (self._policy and not (policy or policy.profiles)):
                raise UserError(f"{self._path} seems to be half written. To have no policy, use `dialwatch policy`")
            self._unpublished = policy

    def _publish(self) -> None:
        policy, path = self._unpublished, self._path
        if policy is None or path is None:
            return
        topic = self._topic
        topic.reload()
        if not topic.was_configured(policy.checksum):
            if self._is_out_of_date(policy, path):
                self._refuse(UserError(f"{path} is an earlier version. To go back to it, use `dialwatch policy`"))
            else:
                topic.publish(policy, AUTHOR, path.name[:MOST_TEXT_CHARS], topic.number)
                topic.note_configured(policy.checksum)
        self._unpublished = None

    def _is_out_of_date(self, policy: Policy, path: Path) -> bool:
        """As on a machine that a new file has yet to reach. Or workers with different files would take turns."""
        live = self._topic.live
        changed_ms = (stamp_of(path) or (0, 0, 0))[2] // 1_000_000
        was_live = any(one.checksum == policy.checksum for one in self._topic.versions)
        return bool(live and was_live and live.checksum != policy.checksum and changed_ms < live.at_ms)

    def _follow_topic(self) -> None:
        """A damaged version leaves the last sound one in use."""
        topic = self._topic
        topic.reload()
        if topic.live == self._seen and self._policy is not None:
            return
        versions = [None, *topic.versions]
        for version in reversed(versions):
            try:
                self._policy = topic.policy(version).prepared()
            except Damaged as error:
                self._refuse(error)
            else:
                self._metrics.policy_version.set(version.number if version else 0)
                if version:
                    log.info("policy in use", version=version.number, checksum=version.checksum)
                break
        self._seen = versions[-1]

    def _refuse(self, error: UserError) -> None:
        self._metrics.policies_refused.inc()
        log.error("a policy is refused, and the old one stays", cause=str(error))
