"""One receiver's way from the cases, at least once.

Each receiver has a thread and a consumer group of its own, so a dead one delays no other. The group only chooses which
`serve` tells it: the one that is given the cases topic. What it has been told is kept with each case, once delivered.
"""

from __future__ import annotations

import heapq
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from http import HTTPStatus
from typing import Any, NamedTuple

import structlog
from confluent_kafka import Consumer, TopicPartition

from dialwatch.cases.case import Case
from dialwatch.cases.group import Group
from dialwatch.cases.table import Change
from dialwatch.kafka.alerts import alerts_among
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.permissions import reading_as
from dialwatch.kafka.tail import OffsetGone, read, sift
from dialwatch.notify import customers, notices
from dialwatch.notify.news import MUCH_WORSE, Interest, News, decisions_of, news_of
from dialwatch.notify.receivers import NotDelivered, Send
from dialwatch.notify.retries import Retries, Unsent
from dialwatch.records.times import now_ms, zone
from dialwatch.settings.acting import ReceiverSettings
from dialwatch.storage.cases import Opening, Receiver, Told
from dialwatch_core.incidents.meter import RISK_THRESHOLD

SINGLES = 10  # notices in a span, after which cases are summed up once a span
SPAN_SECONDS = 60.0
MOST_SUMMED = 2000  # cases
MOST_UNSENT = 30  # notices, beyond which the cases of the least go into a later summary
MOST_UNSENT_DECISIONS = 1000  # which are never summed up. Any others wait with their cases
SETTLING_SECONDS = 0.5  # for the totals that were committed with an alert, and may join it to a case that is known
JOINING_SECONDS = 15.0  # for the workers to find that a line is one of a ring, or of an attack on its account
FIRST_LOOK_BACK_MS = 600_000  # a new receiver is told of the cases that had an alert or a call this lately

log = structlog.get_logger()


class _Waiting(NamedTuple):
    since: float  # on the monotonic clock
    weight: tuple[bool, float]


class Notifier:
    """`count` is told the outcome of each attempt: "sent", "failed" or "dropped". A `customer` hears its share."""

    def __init__(
        self,
        cluster: Cluster,
        group: Group,
        name: str,
        wishes: ReceiverSettings,
        send: Send,
        count: Callable[[str], object],
        customer: customers.Customer | None = None,
    ) -> None:
        self._cluster = cluster
        self._group = group
        self._name = name
        self._wishes = wishes
        self._send = send
        self._count = count
        self._customer = customer
        self._zone = zone(cluster.settings.timezone or "UTC")
        self._began_ms = now_ms()
        self._interest: Interest | None = None  # while it is this server's turn
        self._waiting: dict[str, _Waiting] = {}  # by id: the cases with news that is in no notice yet
        self._put_off: set[str] = set()  # those among them that have been given the time to join another
        self._decided: dict[str, None] = {}  # likewise, those with a decision that is in no notice yet
        self._retries = Retries()
        self._unsent_told: dict[str, Told] = {}  # by anchor, of the news in its notices
        self._greatest = 0.0  # money at risk in one case, among those that have been told since the storm began
        self._has_urgent_news = False  # that may not wait for the next summary
        self._noticed_at: deque[float] = deque(maxlen=SINGLES)  # on the monotonic clock, as are the next three
        self._hurried_at: deque[float] = deque(maxlen=SINGLES)
        self._look_at = 0.0
        self._summary_at = 0.0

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
                if not self._has_the_turn(consumer):
                    continue
                if self._retries.is_gone:
                    self._complain()
                else:
                    interest = self._interest or self._take_over()
                    self._look(interest)
                    self._make_notices(interest)
                    self._add_a_decision(interest)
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
        self._decided.clear()
        self._retries.unsent.clear()
        self._unsent_told.clear()

    def _take_over(self) -> Interest:
        self._group.catch_up()  # with what the last server has told
        small = RISK_THRESHOLD * (self._cluster.settings.criteria.price_scale or 1)
        decisions_since_ms = self._owed_since_ms(f"{self._name}/decisions") if self._wishes.hears_decisions else None
        self._interest = Interest(
            self._name, self._owed_since_ms(self._name), self._wishes.over, small, decisions_since_ms
        )
        self._group.table.rewatch(self._name)
        return self._interest

    def _owed_since_ms(self, name: str) -> int:
        """Decisions have a time of their own, so that to turn them on does not send all the old ones."""
        table = self._group.table
        if name not in table.receivers:
            self._group.record([(f"receiver//{name}", Receiver(self._began_ms - FIRST_LOOK_BACK_MS))])
        return table.receivers[name].since_ms

    def _look(self, interest: Interest) -> None:
        """A huge case that changes all the time takes long to derive, and is then looked at less often."""
        began = time.monotonic()
        if began >= self._look_at:
            changed = self._group.table.changed(self._name)
            if changed and self._customer:
                self._customer.catch_up()
            for case in changed:
                if case.kind != "line" and case.id in self._put_off:  # it has joined
                    self._put_off.remove(case.id)
                    del self._waiting[case.id]
                if news := self._news_of(case, interest):
                    self._wait(news, began)
                if decisions_of(case, interest):
                    self._decided[case.id] = None
            self._look_at = time.monotonic() + min(4 * (time.monotonic() - began), 2)

    def _news_of(self, case: Case, interest: Interest) -> News | None:
        untold = partial(news_of, interest=interest, unsent=self._unsent_told)
        return self._customer.news_of(case, untold) if self._customer else untold(case)

    def _wait(self, news: News, now: float) -> None:
        since = self._waiting[news.case.id].since if news.case.id in self._waiting else now
        self._waiting[news.case.id] = _Waiting(since, news.weight)
        self._has_urgent_news |= self._is_urgent(news.weight)

    def _is_urgent(self, weight: tuple[bool, float]) -> bool:
        is_a_block, at_risk = weight
        return is_a_block or at_risk > MUCH_WORSE * self._greatest

    def _make_notices(self, interest: Interest) -> None:
        now = time.monotonic()
        if now < self._summary_at:
            return self._hurry(interest, now)
        storm = self._take_due(list(self._waiting), MOST_SUMMED, interest, now)
        if not storm:
            return
        room = SINGLES - sum(at > now - SPAN_SECONDS for at in self._noticed_at)
        self._greatest = max(interest.small, *(news.case.harm for news in storm))
        if len(storm) > max(room, 0):
            self._summary_at = now + SPAN_SECONDS
        for part in [[news] for news in storm] if len(storm) <= room else [storm]:
            self._add(part, now)
            self._noticed_at.append(now)

    def _hurry(self, interest: Interest, now: float) -> None:
        """Between summaries, a few blocks and cases that dwarf the others are told at once."""
        room = SINGLES - sum(at > now - SPAN_SECONDS for at in self._hurried_at)
        if not (room and self._has_urgent_news):
            return
        urgent = [name for name, waiting in self._waiting.items() if self._is_urgent(waiting.weight)]
        self._has_urgent_news = bool(urgent)
        for news in self._take_due(urgent, room, interest, now):
            self._add([news], now)
            self._hurried_at.append(now)

    def _take_due(self, names: list[str], most: int, interest: Interest, now: float) -> list[News]:
        """The weightiest of these cases that have waited long enough."""
        due: dict[str, News] = {}
        has_company = cache(self._has_company)
        settled = [name for name in names if self._waiting[name].since <= now - SETTLING_SECONDS]
        for name in heapq.nlargest(most, settled, key=lambda name: self._waiting[name].weight):
            since, weight = self._waiting.pop(name)
            if not (case := self._group.table.get(name)) or not (news := self._news_of(case, interest)):
                continue
            around = [("range", prefix) for prefix in case.ranges] + [("account", one) for one in case.accounts]
            may_join = news.kind == "opened" and case.kind == "line" and name not in self._put_off
            if may_join and any(has_company(*subject) for subject in around):
                self._put_off.add(name)
                self._waiting[name] = _Waiting(since + JOINING_SECONDS, weight)
            else:
                due[case.id] = news
        self._put_off &= self._waiting.keys()
        return sorted(due.values(), key=lambda news: (news.alert.written_ms, news.alert.id))

    def _add(self, storm: list[News], now: float) -> None:
        """One notice of these."""
        if self._customer:
            notice = customers.notice_of(storm, self._zone)
        elif len(storm) > 1:
            notice = notices.of_storm(storm, self._zone)
        else:
            alert = self._record_of(storm[0].alert) if storm[0].kind == "opened" else None
            notice = notices.of_news(storm[0], alert, self._zone)
        unsent = self._retries.unsent
        summable = [one for one in unsent if isinstance(one.news[0], News)]
        if len(summable) >= MOST_UNSENT:
            least = min(summable, key=lambda one: one.weight)
            unsent.remove(least)
            self._note_unsent()
            self._waiting |= {news.case.id: _Waiting(now, news.weight) for news in least.news}
        unsent.append(Unsent(notice, storm, now))
        self._unsent_told |= {news.told.anchor: news.told for news in storm}

    def _add_a_decision(self, interest: Interest) -> None:
        """One at a time, so that it has the case as it stands. That the case has opened is told first."""
        unsent = self._retries.unsent
        if len(unsent) >= MOST_UNSENT_DECISIONS or not all(one.failures for one in unsent):
            return
        while name := next((name for name in self._decided if name not in self._waiting), None):
            case = self._group.table.get(name)
            for news in decisions_of(case, interest) if case else ():
                if news.action.id not in self._unsent_told:
                    unsent.append(Unsent(notices.of_decision(news, self._zone), [news], time.monotonic()))
                    self._unsent_told[news.action.id] = news.told
                    return
            del self._decided[name]  # it changes, and so comes again, once what is unsent has been told

    def _note_unsent(self) -> None:
        self._unsent_told = {news.told.anchor: news.told for one in self._retries.unsent for news in one.news}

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
            for messages in read(cluster, source, offset, offset + 1):
                found += alerts_among(cluster, messages)
        return next((record for record in found if record["id"] == alert.id), None)

    def _deliver(self) -> None:
        if (one := self._retries.next_due(time.monotonic())) is None:
            return
        try:
            self._send(one.notice)
        except NotDelivered as error:
            self._count("failed")
            if error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and len(one.news) > 1:
                return self._halve(one)
            if not self._retries.failed(one, error, time.monotonic()):
                return log.warning("a notification was not delivered", receiver=self._name, cause=str(error))
            self._count("dropped")
            log.error("a notification is given up", receiver=self._name, notice=one.notice.id, cause=str(error))
        else:
            self._count("sent")
            self._retries.taken(one)
        # A later notice of the same case may have overtaken this one.
        table = self._group.table
        told: list[Change] = []
        for key, new in (news.change for news in one.news):
            if not (old := table.record(key)) or old.notices < new.notices:
                told.append((key, new))
        table.owe(told)  # so that it is not told again, however long Kafka takes
        self._note_unsent()
        self._group.record(told)

    def _halve(self, one: Unsent) -> None:
        self._retries.unsent.remove(one)
        storm = [news for news in one.news if isinstance(news, News)]
        for half in storm[: len(storm) // 2], storm[len(storm) // 2 :]:
            self._add(half, one.made_at)

    def _complain(self) -> None:
        """For as long as the settings name a receiver that is gone."""
        if time.monotonic() >= self._summary_at:
            self._summary_at = time.monotonic() + SPAN_SECONDS
            self._count("failed")
            log.error("a receiver answered 410, and is sent nothing more until a restart", receiver=self._name)
