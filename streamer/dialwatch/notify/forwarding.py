"""One receiver's way from the cases, at least once.

Each receiver has a thread and a consumer group of its own, so a dead one delays no other. The group only chooses which
`serve` tells it: the one that is given the cases topic. What it has been told is kept with each case, once delivered.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from typing import Any

import structlog
from confluent_kafka import Consumer, TopicPartition

from dialwatch.cases.group import Group
from dialwatch.cases.table import Change
from dialwatch.kafka.alerts import alerts_among
from dialwatch.kafka.cluster import Cluster, OffsetGone, sift
from dialwatch.kafka.permissions import reading_as
from dialwatch.notify import notices
from dialwatch.notify.news import Interest, News, news_of
from dialwatch.notify.notices import Notice
from dialwatch.notify.receivers import NotDelivered, Send
from dialwatch.records.times import now_ms, zone
from dialwatch.storage.cases import Opening, Receiver
from dialwatch_core.incidents.meter import RISK_THRESHOLD

SINGLES = 10  # notices in a span, after which cases are summed up once a span
SPAN_SECONDS = 60.0
MOST_SUMMED = 2000  # cases
SETTLING_SECONDS = 0.5  # for the totals that were committed with an alert, and may join it to a case that is known
JOINING_SECONDS = 15.0  # for the workers to find that a line is one of a ring, or of an attack on its account
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0
FIRST_LOOK_BACK_MS = 600_000  # a new receiver is told of the cases that had an alert or a call this lately

log = structlog.get_logger()


class Forwarder:
    """`count` is told the outcome of each attempt: "sent" or "failed"."""

    def __init__(
        self, cluster: Cluster, group: Group, name: str, over: float, send: Send, count: Callable[[str], object]
    ) -> None:
        self._cluster = cluster
        self._group = group
        self._name = name
        self._over = over
        self._send = send
        self._count = count
        self._zone = zone(cluster.settings.timezone or "UTC")
        self._began_ms = now_ms()
        self._interest: Interest | None = None  # while it is this server's turn
        self._waiting: dict[str, float] = {}  # by id: since when each case has had news that is in no notice yet
        self._put_off: set[str] = set()  # those among them that have been given the time to join another
        self._unsent: deque[tuple[Notice, list[Change]]] = deque()  # each with what to record once it is delivered
        self._noticed_at: deque[float] = deque(maxlen=SINGLES)  # on the monotonic clock, as are the next three
        self._look_at = 0.0
        self._summary_at = 0.0
        self._retry_at = 0.0
        self._retry_seconds = FIRST_RETRY_SECONDS

    def run(self, stop: threading.Event) -> None:
        cluster = self._cluster
        while not self._group.is_loaded:
            if stop.wait(0.02):
                return
        group = f"{cluster.settings.group}.notify.{self._name}"
        membership = {"group.id": group, "auto.offset.reset": "latest"}
        if cluster.settings.kafka.get("group.protocol") != "consumer":
            membership["session.timeout.ms"] = cluster.settings.kafka.get("session.timeout.ms", "10000")
        self._start_over()
        with reading_as(group), closing(cluster.consumer(**membership)) as consumer:
            consumer.subscribe([cluster.cases], on_revoke=lambda consumer, revoked: self._start_over())
            while not stop.is_set():
                if self._has_the_turn(consumer):
                    interest = self._interest or self._take_over()
                    self._look(interest)
                    self._make_notices(interest)
                    self._deliver()

    def _has_the_turn(self, consumer: Consumer) -> bool:
        """A consumer must go on polling to stay in its group, though it wants no record."""
        assigned = consumer.assignment()
        consumer.pause(assigned)
        sift(consumer.consume(1000, 0.1), is_member=True)
        return TopicPartition(self._cluster.cases, 0) in consumer.assignment()

    def _start_over(self) -> None:
        """What was not delivered is found again, here or by another process."""
        self._interest = None
        self._waiting.clear()
        self._put_off.clear()
        self._unsent.clear()

    def _take_over(self) -> Interest:
        table = self._group.table
        if self._name not in table.receivers:
            self._group.record([(f"receiver//{self._name}", Receiver(self._began_ms - FIRST_LOOK_BACK_MS))])
        small = RISK_THRESHOLD * (self._cluster.settings.policy.price_scale or 1)
        self._interest = Interest(self._name, table.receivers[self._name].since_ms, self._over, small)
        table.rewatch(self._name)
        return self._interest

    def _look(self, interest: Interest) -> None:
        """A huge case that changes all the time takes long to derive, and is then looked at less often."""
        began = time.monotonic()
        if began >= self._look_at:
            for case in self._group.table.changed(self._name):
                if case.kind != "line" and case.id in self._put_off:  # it has joined
                    self._put_off.remove(case.id)
                    del self._waiting[case.id]
                if news_of(case, interest):
                    self._waiting.setdefault(case.id, began)
            self._look_at = time.monotonic() + min(4 * (time.monotonic() - began), 2)

    def _make_notices(self, interest: Interest) -> None:
        now = time.monotonic()
        if self._unsent or now < self._summary_at:
            return
        due: dict[str, News] = {}
        has_company = cache(self._has_company)
        for name in [name for name, since in self._waiting.items() if since <= now - SETTLING_SECONDS][:MOST_SUMMED]:
            since = self._waiting.pop(name)
            if not (case := self._group.table.get(name)) or not (news := news_of(case, interest)):
                continue
            around = [("range", prefix) for prefix in case.ranges] + [("account", one) for one in case.accounts]
            may_join = news.kind == "opened" and case.kind == "line" and name not in self._put_off
            if may_join and any(has_company(*subject) for subject in around):
                self._put_off.add(name)
                self._waiting[name] = since + JOINING_SECONDS
            else:
                due[case.id] = news
        self._put_off &= self._waiting.keys()
        storm = sorted(due.values(), key=lambda news: (news.alert.written_ms, news.alert.id))
        room = SINGLES - sum(at > now - SPAN_SECONDS for at in self._noticed_at)
        if len(storm) <= max(room, 1):
            for news in storm:
                alert = self._record_of(news.alert) if news.kind == "opened" else None
                self._unsent.append((notices.of_news(news, alert, self._zone), [news.change]))
        else:
            self._unsent.append((notices.of_storm(storm, self._zone), [news.change for news in storm]))
        if len(storm) > max(room, 0):
            self._summary_at = now + SPAN_SECONDS
        self._noticed_at += [now] * len(self._unsent)

    def _has_company(self, kind: str, name: str) -> bool:
        """Whether more than one case with an incident that is still open names this range or account."""
        cases = self._group.table.around(kind, name)
        return sum(any(not one.closing and one.is_about_money for one in case.incidents) for case in cases) > 1

    def _record_of(self, alert: Opening) -> dict[str, Any] | None:
        """A case keeps only a part of it."""
        cluster = self._cluster
        if alert.origin is None:
            return None
        partition, offset = alert.origin
        source = (cluster.range_alerts if alert.kind == "range" else cluster.topics.alerts, partition)
        found: list[dict[str, Any]] = []
        with suppress(OffsetGone):
            for messages in cluster.read(source, offset, offset + 1):
                found += alerts_among(cluster, messages)
        return next((record for record in found if record["id"] == alert.id), None)

    def _deliver(self) -> None:
        if not self._unsent or time.monotonic() < self._retry_at:
            return
        notice, told = self._unsent[0]
        try:
            self._send(notice)
        except NotDelivered as error:
            self._count("failed")
            log.warning("a notification will be sent again", receiver=self._name, cause=str(error))
            self._retry_at = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)
        else:
            self._count("sent")
            self._unsent.popleft()
            self._retry_seconds = FIRST_RETRY_SECONDS
            self._group.table.owe(told)  # so that it is not told again, however long Kafka takes
            self._group.record(told)
