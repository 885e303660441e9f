"""Keeping the processes of a group to one set of settings, which is a record on the rates topic.

A worker that starts while no other runs makes its settings the group's. So does `dialwatch settings --apply`, and
workers with others then stop. Any other process whose settings differ from the group's does not go on.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import KafkaException

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.permissions import Forbidden
from dialwatch.kafka.rates import RatesTopic
from dialwatch.settings.shared import Shared, differences

WATCH_SECONDS = 1.0
SESSION_MS = 10_000  # after which the group gives a dead worker up, unless [kafka] says otherwise
TO_CHANGE = "To change the group's, stop every worker first, or run `dialwatch settings --apply` with the new ones"


class Disagreement(UserError):
    """This process's settings are not its group's."""


def settings_of_group(cluster: Cluster) -> Shared | None:
    """None if no worker has published any, or this client may not read them."""
    with suppress(Forbidden):
        cluster.require(read=[cluster.rates])
        return RatesTopic(cluster, with_deck=False).settings()
    return None


def require_same_reading(cluster: Cluster, group: Shared | None) -> None:
    """For `serve`, which keys calls and looks blocks up by how it reads a number."""
    if group and (found := differences(Shared.of(cluster.settings).reading, group.reading)):
        raise Disagreement(f"{found}: give this process the settings of group {cluster.settings.group}'s workers")


class Agreement:
    """A worker's part. Making one raises Disagreement if workers with other settings are running."""

    def __init__(self, cluster: Cluster, stop: threading.Event) -> None:
        self._cluster = cluster
        self._own = Shared.of(cluster.settings)
        self._topic = RatesTopic(cluster, with_deck=False)
        self._found = self._topic.settings()  # at the start
        self._is_owed = self._found is None or self._found.texts != self._own.texts
        if self._found and self._is_owed:
            self._wait_to_be_alone(differences(self._own.texts, self._found.texts), stop)
        # Another way of reading records may not fit the stored state, so that is published only after the restore.
        if self._is_owed and (self._found is None or self._found.reading == self._own.reading) and not stop.is_set():
            self._publish()

    def watch(self, is_ready: Callable[[], bool], stop: threading.Event) -> None:
        """Once the group's settings have become others, it sets `stop` and raises Disagreement."""
        while not stop.wait(WATCH_SECONDS):
            with suppress(UserError, KafkaException):  # the worker tells of Kafka's troubles
                if found := self._news():
                    break
                if self._is_owed and is_ready():
                    self._publish()
        else:
            return
        stop.set()
        raise Disagreement(f"the group's settings have changed: {found}. Start this worker with the new ones")

    def _news(self) -> str:
        group = self._topic.settings() if self._topic.reload() else None
        return differences(self._own.texts, group.texts) if group and group != self._found else ""

    def _wait_to_be_alone(self, found: str, stop: threading.Event) -> None:
        """A worker that was killed a moment ago is still a member."""
        session_ms = int(self._cluster.settings.kafka.get("session.timeout.ms", SESSION_MS))
        deadline = time.monotonic() + session_ms / 1000 + 2
        while self._cluster.has_workers() and not stop.wait(0.5):
            if time.monotonic() > deadline:
                raise Disagreement(
                    f"other workers of this group are running, with other settings: {found}. {TO_CHANGE}"
                )

    def _publish(self) -> None:
        self._topic.publish_settings(self._own)
        self._found = self._own
        self._is_owed = False
