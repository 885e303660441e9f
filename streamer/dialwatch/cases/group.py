"""The running group, as casework sees it through Kafka. Each `follow` job must run in a thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import msgspec
import structlog
from confluent_kafka import KafkaException
from msgspec.structs import replace

from dialwatch.blocks import manual
from dialwatch.blocks.table import BlockTable
from dialwatch.cases import topic
from dialwatch.cases.accounts import Accounts
from dialwatch.cases.detector import Allowed
from dialwatch.cases.health import GroupHealth, health_of
from dialwatch.cases.table import CaseTable, Change
from dialwatch.errors import UserError
from dialwatch.kafka import models, topics
from dialwatch.kafka.cluster import Cluster, Unreachable, cause_of, is_outage
from dialwatch.kafka.requests import NoAnswer, RequestClient
from dialwatch.kafka.table import records_of
from dialwatch.kafka.writer import Origin, Writer
from dialwatch.records.times import now_ms
from dialwatch.settings import spans
from dialwatch.storage.blocks import Block, Lift
from dialwatch.storage.envelope import pack
from dialwatch.storage.schema import LEARNER, Heartbeat, Receipt
from dialwatch_core.calls import SECOND
from dialwatch_core.directory import Found, Search
from dialwatch_core.dossier import Dossier, Query
from dialwatch_core.learning.labels import Label

WRITING_SECONDS = 5.0
QUESTION_SECONDS = 3.0  # that a page waits for the workers
ORDER_SECONDS = 15.0  # that an action waits for them, before it is left to be tried again
OUT_OF_TOUCH_SECONDS = 10.0
POSITION_SECONDS = 15.0
TIDY_SECONDS = 3600.0

# What the jobs do, as the page says when one cannot.
_READING = "read the cases"
_COPYING = "copy new alerts"
_HEARING = "hear the workers"

log = structlog.get_logger()


class Group:
    is_live = True

    def __init__(self, cluster: Cluster, blocks: Callable[[], BlockTable | None]) -> None:
        self.table = CaseTable()
        self.blocks = blocks
        self._cluster = cluster
        self._writer = Writer(cluster, WRITING_SECONDS)
        self._requests = RequestClient(cluster, self._writer, partial(stand, self.table))
        self._heartbeats = self._requests.heartbeats
        self._accounts = Accounts()
        self._has_read = threading.Condition()  # of a change to the next
        self._read_to = 0  # in the cases topic
        self._bookmark: dict[str, int] = {}  # likewise, for when its job starts again
        self._has_stored = threading.Event()
        self._has_copied = threading.Event()
        self.has_heard = False  # all that the workers said lately
        self._touched = time.monotonic()  # when Kafka last answered
        self._failures: dict[str, str] = {}  # why a job has stopped, by what it does

    @property
    def is_loaded(self) -> bool:
        return self._has_stored.is_set() and self._has_copied.is_set()

    def health(self) -> GroupHealth:
        quiet_ms = spans.seconds(self._cluster.settings.serve.quiet_feed) * SECOND
        health = health_of(self._heartbeats, now_ms(), quiet_ms)
        if cause := self._failures.get(_READING):  # then nothing else is known
            health.status = "No cases"
            health.troubles = [f"This server cannot {_READING}: {cause}."]
            health.answers = False
        elif time.monotonic() - self._touched > OUT_OF_TOUCH_SECONDS:
            health.status = "No Kafka"
            health.troubles = ["Kafka does not answer. These cases may be out of date, and nothing can be decided."]
            health.answers = False
        elif failures := self._failures.copy():
            health.troubles[:0] = [f"This server cannot {job}: {cause}." for job, cause in failures.items()]
        elif not self.is_loaded:
            health.troubles.insert(0, "The cases are still being loaded, so some are missing.")
        return health

    def is_idle(self) -> bool:
        """Whether the workers have answered all that was sent, so that what is still unconfirmed never will be."""
        fresh = self._heartbeats.fresh(now_ms())
        return (
            bool(fresh) and not self._heartbeats.silent(now_ms()) and not any(heartbeat.waiting for heartbeat in fresh)
        )

    # The jobs

    def follow_cases(self, stop: threading.Event) -> None:
        cluster = self._cluster
        source = (cluster.cases, 0)
        with self._job(_READING):
            cluster.require(read=topic.sources(cluster), write=[cluster.cases])
            topics.ensure(cluster, only=cluster.cases)
            with closing(topic.topic_of(cluster, self.table).follow(self._bookmark)) as stored:
                tail = stored.tail
                if self._bookmark.keys() - tail.bookmark.keys():
                    log.warning("the topic of cases has been made anew, so this server's cases are written to it")
                    self.table.owe_everything()
                while not stop.is_set():
                    stored.poll(0.1)
                    self._bookmark = tail.bookmark
                    with self._has_read:
                        self._read_to = tail.positions[source]
                        self._has_read.notify_all()
                    if tail.is_caught_up:
                        self._has_stored.set()
                        self._failures.pop(_READING, None)
                    tail.check()
                    self._touched = time.monotonic() - tail.silent_seconds

    def follow_alerts(self, stop: threading.Event) -> None:
        """Copy the other topics. It also stores what the table owes, and deletes cases that closed long ago."""
        cluster = self._cluster
        while not self._has_stored.is_set():
            if stop.wait(0.02):
                return
        with self._job(_COPYING):
            cluster.partitions_of(cluster.topics.alerts)
            position_at = 0.0
            tidy_at = 0.0
            with closing(topic.Copier(cluster, self.table)) as copier:
                while not stop.is_set():
                    self._store([*copier.poll(0.2), *self.table.owed()], stop)
                    if not copier.is_caught_up:
                        continue
                    self._has_copied.set()
                    self._failures.pop(_COPYING, None)
                    if time.monotonic() >= position_at and not stop.is_set():
                        position_at = time.monotonic() + POSITION_SECONDS
                        if copier.position()[1] != self.table.position:
                            self._store([copier.position()], stop)
                    copier.check_topics()
                    if time.monotonic() >= tidy_at:
                        tidy_at = time.monotonic() + TIDY_SECONDS
                        self._store(self.table.too_old(now_ms()), stop)

    def follow_replies(self, stop: threading.Event) -> None:
        """Only whoever acts on cases needs this job, so it asks for their permissions."""
        cluster = self._cluster
        with self._job(_HEARING):
            writes = [cluster.topics.labels, cluster.control, cluster.queries]
            cluster.require(read=[cluster.replies, cluster.models], write=writes, describe=[cluster.state])
        while not self.is_loaded:  # a standing needs its incident
            if stop.wait(0.02):
                return
        with self._job(_HEARING), self._requests.listening(recent=True) as requests:
            while not stop.is_set():
                requests.poll(0.1)
                requests.tail.check()
                self.has_heard |= requests.tail.is_caught_up
                self._failures.pop(_HEARING, None)

    @contextmanager
    def _job(self, what: str) -> Iterator[None]:
        """Its failure shows on the page until it works again."""
        try:
            yield
        except Exception as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else "its log says why"
            self._failures[what] = str(error) if isinstance(error, UserError) else cause
            raise

    def _store(self, changes: list[Change], stop: threading.Event) -> None:
        """The table has these already, and would not give them again. So this goes on until Kafka has them."""
        while changes and not stop.is_set():
            try:
                return self.record(changes)
            except (UserError, KafkaException) as error:
                self._failures[_COPYING] = str(error)
                stop.wait(1)

    # Asking

    def _need_kafka(self) -> None:
        if time.monotonic() - self._touched > OUT_OF_TOUCH_SECONDS:
            raise NoAnswer("Kafka does not answer")

    def _write(self, name: str, changes: Sequence[Change]) -> Origin:
        with as_no_answer():
            return self._writer.write(records_of(name, changes))

    def _ask(self, action: Any, seconds: float, first: bool = False, **details: Any) -> dict[int, Any]:
        """Each part's answer, as JSON. With `first`, it is enough that one has something to say."""
        if not self.health().answers:
            raise NoAnswer("no worker is answering")
        partitions = max(heartbeat.partitions for heartbeat in self._heartbeats.latest.values())
        with as_no_answer():
            return self._requests.ask(action, partitions, seconds, first, **details)

    # What a Detector does

    def record(self, changes: Sequence[Change]) -> None:
        _, offset = self._write(self._cluster.cases, changes)
        self._read_up_to(offset + 1)

    def catch_up(self) -> None:
        if cause := self._failures.get(_READING):
            raise NoAnswer(f"this server cannot {_READING}: {cause}")
        self._need_kafka()
        if not self.is_loaded:
            raise NoAnswer(self._failures.get(_COPYING, "the cases are still being loaded"))
        source = (self._cluster.cases, 0)
        with as_no_answer():
            end = self._cluster.ends([source])[source]
        self._read_up_to(end)

    def _read_up_to(self, end: int) -> None:
        with self._has_read:
            if not self._has_read.wait_for(lambda: self._read_to >= end, 2 * WRITING_SECONDS):
                raise NoAnswer("Kafka has not answered")

    def dossier(self, line: str, query: Query) -> Dossier | None:
        answers = self._ask("dossier", QUESTION_SECONDS, first=True, subscriber=line, query=query)
        return msgspec.convert(next(filter(None, answers.values()), None), Dossier | None)

    def lines(self, search: Search) -> Found:
        answers = self._ask("lines", QUESTION_SECONDS, search=search)
        return Found.of(msgspec.convert(answer, Found) for answer in answers.values())

    def accounts(self) -> Accounts:
        self._need_kafka()
        with as_no_answer():
            self._accounts.catch_up(self._cluster)
        return self._accounts

    def judge(self, label: Label, at_ms: int) -> Receipt:
        with as_no_answer():
            origin = self._requests.send_label(label, {topic.FROM_THE_PAGE: b"1"}, at_ms)
        if (receipt := self._requests.receipt(origin, ORDER_SECONDS * self.health().answers)) is None:
            raise NoAnswer("the workers have not answered")
        return receipt

    def judge_range(self, prefix: str, fraud: bool | None) -> None:
        action = {True: "range_fraud", False: "range_normal", None: "range_withdrawn"}[fraud]
        self._ask(action, ORDER_SECONDS, subscriber=prefix)

    def judge_attacks(self, ids: Sequence[str], fraud: bool | None) -> None:
        self._ask("judge", ORDER_SECONDS, attacks=list(ids), fraud=fraud)

    def allow(self, name: str, until_ms: int, everything: bool) -> None:
        self._ask("allow", ORDER_SECONDS, subscriber=name, until_ms=until_ms, habits_only=not everything)

    def allowed(self) -> list[Allowed]:
        entries = {
            Allowed(name, until_ms, action == "allowed")
            for action in ("allowed", "allowed_habits")
            for part in self._ask(action, QUESTION_SECONDS).values()
            for name, until_ms in part.items()
        }
        return sorted(entries)

    def block(self, blocks: Sequence[Block]) -> None:
        """An account's known lines are blocked at once, since the search for its others takes a while."""
        self._change_blocks([(f"block/{block.id}", block) for block in blocks])
        for block in [block for block in blocks if block.kind == "account"]:
            with as_no_answer():
                lines = manual.every_line_under(self._cluster, block)
            self._change_blocks([(f"block/{block.id}", replace(block, lines=lines))])

    def lift(self, blocks: Sequence[str], author: str) -> None:
        self._change_blocks([(f"lift/{block}", Lift(now_ms(), author, "removed")) for block in blocks])

    def restore(self, blocks: Sequence[str]) -> None:
        self._change_blocks([(f"lift/{block}", None) for block in blocks])

    def _change_blocks(self, changes: list[tuple[str, Any]]) -> None:
        """It waits a little for this server's own gate to have them, so that the next page shows them."""
        self._write(self._cluster.blocks, changes)
        deadline = time.monotonic() + 1
        for key, record in changes[-1:]:
            kind, _, name = key.partition("/")
            while (table := self.blocks()) and time.monotonic() < deadline:
                if (name in (table.blocks if kind == "block" else table.lifts)) == (record is not None):
                    break
                time.sleep(0.01)

    def models(self) -> list[models.Published]:
        self._need_kafka()
        with as_no_answer():
            self._cluster.require(read=[self._cluster.models])
            return models.history(self._cluster) if self._cluster.models in self._cluster.partition_counts() else []

    def roll_back(self, version: int, request: str) -> int:
        with as_no_answer():
            chosen = models.find(self._cluster, version).model
        return self._ask("rollback", ORDER_SECONDS, id=request, model=pack("model", chosen))[LEARNER]


def stand(table: CaseTable, heartbeat: Heartbeat, at_ms: int) -> None:
    """Enter the incidents that a partition holds back."""
    table.stand(heartbeat.partition, heartbeat.standings, heartbeat.whole, at_ms)


@contextmanager
def as_no_answer() -> Iterator[None]:
    try:
        yield
    except (KafkaException, Unreachable) as error:
        if not is_outage(error):
            raise UserError(f"Kafka refused: {cause_of(error)}") from None
        raise NoAnswer("Kafka does not answer") from None
