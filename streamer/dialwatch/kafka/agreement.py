"""Keeping the processes of a group to one set of settings, which is a record on the rates topic.

A worker that starts while no other runs makes its settings the group's. So does `dialwatch settings --apply`, and
workers with others then stop. Any other process whose settings differ from the group's does not go on.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import structlog
from confluent_kafka import KafkaException

from dialwatch.errors import UserError
from dialwatch.kafka import members
from dialwatch.kafka.cluster import Cluster, Unreachable, is_refusal
from dialwatch.kafka.permissions import Forbidden
from dialwatch.kafka.rates import RatesTopic
from dialwatch.settings.shared import Shared, differences

WATCH_SECONDS = 1.0
SESSION_MS = 10_000  # after which the group gives a dead worker up, unless [kafka] says otherwise
TO_CHANGE = "To change the group's, stop every worker first, or run `dialwatch settings --apply` with the new ones"
_UNPUBLISHED = "other processes cannot compare their settings with this worker's"

log = structlog.get_logger()


class Disagreement(UserError):
    """This process's settings are not its group's."""


def settings_of_group(cluster: Cluster) -> Shared | None:
    """None if no worker has published any, or this client may not read them."""
    with suppress(Forbidden):
        cluster.require(read=[cluster.rates])
        return RatesTopic(cluster).settings()
    return None


def require_same_reading(cluster: Cluster, group: Shared | None) -> None:
    """For `serve`, which keys calls and looks blocks up by how it reads a number."""
    if group and (found := differences(Shared.of(cluster.settings).reading, group.reading)):
        raise Disagreement(f"{found}: give this process the settings of group {cluster.settings.group}'s workers")


def finding_on_settings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    """For `dialwatch check`."""
    if (group := settings_of_group(cluster)) is None:
        return
    if not (found := differences(Shared.of(cluster.settings).texts, group.texts)):
        yield "ok", "the settings are the group's"
    elif members.client_ids(cluster):
        yield "change", f"{found}. {TO_CHANGE}"
    else:
        yield "note", f"{found}: the first worker to start will make these the group's"


class Agreement:
    """A worker's part. Making one raises Disagreement if workers with other settings are running."""

    def __init__(self, cluster: Cluster, stop: threading.Event) -> None:
        self._cluster = cluster
        self._own = Shared.of(cluster.settings)
        self._read_to = -1  # in the topic
        self._found = settings_of_group(cluster)  # at the start
        self._is_owed = self._found is None or self._found.texts != self._own.texts
        if self._found and self._is_owed:
            self._wait_to_be_alone(differences(self._own.texts, self._found.texts), stop)
        self._is_owed = self._may_publish() and self._is_owed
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
        source = (self._cluster.rates, 0)
        if (end := self._cluster.ends([source])[source]) == self._read_to:
            return ""
        group = settings_of_group(self._cluster)
        self._read_to = end
        return differences(self._own.texts, group.texts) if group and group != self._found else ""

    def _wait_to_be_alone(self, found: str, stop: threading.Event) -> None:
        """A worker that was killed a moment ago is still a member."""
        session_ms = int(self._cluster.settings.kafka.get("session.timeout.ms", SESSION_MS))
        deadline = time.monotonic() + session_ms / 1000 + 2
        while members.client_ids(self._cluster) and not stop.wait(0.5):
            if time.monotonic() > deadline:
                raise Disagreement(
                    f"other workers of this group are running, with other settings: {found}. {TO_CHANGE}"
                )

    def _may_publish(self) -> bool:
        """That the topic cannot be read is told by whoever follows the deck."""
        try:
            self._cluster.require(read=[self._cluster.rates], write=[self._cluster.rates])
        except Forbidden as error:
            if not any(missing.startswith("read") for missing in error.missing):
                log.warning(_UNPUBLISHED, cause=str(error))
            return False
        return True

    def _publish(self) -> None:
        try:
            RatesTopic(self._cluster).publish_settings(self._own)
        except Unreachable:
            raise
        except (UserError, KafkaException) as error:
            if isinstance(error, KafkaException) and not is_refusal(error.args[0]):
                raise
            log.warning(_UNPUBLISHED, cause=str(error))
        else:
            self._found = self._own
        self._is_owed = False
