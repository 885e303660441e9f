"""Keeps a worker's tariff up to date, in a thread of its own, since a large deck takes seconds to read.

The rates topic has the last word, so that all workers price alike. The file of the `rates` setting is published there
when it differs from the last file published so. A restart with an unchanged file therefore leaves alone a deck that
`dialwatch rates` has published since. Nor does a worker that joins others bring its own deck, or two with different
files would take turns. While Kafka is away, a worker goes by its own file.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog
from confluent_kafka import KafkaException

from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster, cause_of, is_outage
from dialwatch.kafka.rates import RatesTopic, checksum_of
from dialwatch.records.decks import check_successor, ends_with_a_newline, read_deck
from dialwatch.storage.envelope import Damaged, NewerFormat
from dialwatch_core.numbers.tariff import Tariff

WATCH_SECONDS = 1

log = structlog.get_logger()


class RateFollower:
    def __init__(self, cluster: Cluster, metrics: WorkerMetrics) -> None:
        """Returns with the live deck in place."""
        self._cluster = cluster
        self._metrics = metrics
        self._path = cluster.settings.rates
        self._tariff = Tariff.built_in(cluster.settings.region)
        self._checksum: str | None = None  # of the deck in use
        self._topic: RatesTopic | None = None
        self._live_id: str | None = None
        self._unpublished: Tariff | None = None
        self._ends_its_lines = False  # the last file that was read
        self._last_warning = ""
        self._too_new: NewerFormat | None = None
        self._file_read = self._file_seen = stamp_of(self._path)

        self._try(self._follow_topic)
        try:
            self._read_file()
        except UserError as error:
            if not self._tariff.is_money:
                raise
            self._refuse(error)
        self._try(partial(self._publish, is_joining=True))
        self._try(self._follow_topic)

    def tariff(self) -> Tariff:
        if self._too_new:
            raise self._too_new
        return self._tariff

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(WATCH_SECONDS):
            # A file is read only once it has stood still for a turn, so that it is not caught half written.
            version = stamp_of(self._path)
            if version == self._file_seen and version != self._file_read:
                self._file_read = version
                try:
                    self._read_file()
                except UserError as error:
                    self._refuse(error)
            self._file_seen = version
            self._try(self._publish)
            self._try(self._follow_topic)

    def _read_file(self) -> None:
        settings = self._cluster.settings
        if not self._path:
            return
        tariff = read_deck(self._path, settings.region, settings.timezone)
        ends_its_lines = ends_with_a_newline(self._path)
        if stamp_of(self._path) != self._file_read or (self._ends_its_lines and not ends_its_lines):
            raise UserError(f"{self._path}: it seems to be half written")
        self._ends_its_lines = ends_its_lines
        self._unpublished = tariff

    def _publish(self, is_joining: bool = False) -> None:
        tariff = self._unpublished
        if tariff is None or self._path is None:
            return
        checksum = checksum_of(tariff)
        try:
            topic = RatesTopic(self._cluster)
            if not topic.was_configured(checksum) and self._may_go_live(tariff, checksum, is_joining):
                published = topic.publish(tariff, self._path.name, configured=True)
                self._live_id = published.id
                self._use(tariff, checksum)
        except (UserError, KafkaException) as error:
            if self._may_go_live(tariff, checksum):
                self._use(tariff, checksum)
            else:
                self._unpublished = None
            if not is_outage(error):
                self._unpublished = None
            raise
        self._unpublished = None

    def _may_go_live(self, tariff: Tariff, checksum: str, is_joining: bool = False) -> bool:
        if checksum == self._checksum:
            return True
        try:
            if is_joining and self._tariff.is_money and self._cluster.has_workers():
                raise UserError(f"{self._path}: running workers use another deck. To change it, run `dialwatch rates`")
            check_successor(tariff, self._tariff, str(self._path))
        except UserError as error:
            self._refuse(error)
            return False
        return True

    def _follow_topic(self) -> None:
        if self._topic and not self._topic.reload():
            return
        topic = self._topic = self._topic or RatesTopic(self._cluster)
        try:
            live = topic.live()
            if live is None and self._live_id:
                self._use(Tariff.built_in(self._cluster.settings.region), None)
            elif live and live.id != self._live_id and live.checksum != self._checksum:
                self._use(topic.tariff(live), live.checksum)
            self._live_id = live.id if live else None
        except Damaged as error:
            self._refuse(error)

    def _use(self, tariff: Tariff, checksum: str | None) -> None:
        if checksum != self._checksum:
            self._tariff = tariff
            self._checksum = checksum
            self._metrics.deck_rows.set(len(tariff.prices.rows))
            self._metrics.decks.labels("used").inc()
            log.info("rate deck in use", rows=len(tariff.prices.rows), checksum=checksum)

    def _refuse(self, error: UserError) -> None:
        self._metrics.decks.labels("refused").inc()
        log.error("a rate deck is refused, and the old one stays", cause=str(error))

    def _try(self, step: Callable[[], None]) -> None:
        try:
            step()
        except NewerFormat as error:
            self._too_new = error
        except (UserError, KafkaException) as error:
            cause = cause_of(error)
            if cause != self._last_warning and (self._path or not is_outage(error)):
                log.warning("the rates topic cannot be used, so this worker keeps a deck of its own", cause=cause)
            self._last_warning = cause


def stamp_of(path: Path | None) -> tuple[int, int, int] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
