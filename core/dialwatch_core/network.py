"""A call partition's dealings with the rest of the network, which `ranges` watches.

A `Link` turns the engine's sightings and verdicts into messages for the watches, and gives the engine what comes
back: alerts on accounts and trunks, and word of the lines that an incident involves.
The daemon carries the messages through Kafka. A `LocalNetwork` hands them straight to one watch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import cast

from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.criteria import Ceilings
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.learning.examples import Example
from dialwatch_core.numbers.prefixes import SHORTEST_NUMBER
from dialwatch_core.ranges.accounts import AccountCeilings
from dialwatch_core.ranges.ceilings import ProfiledCeilings
from dialwatch_core.ranges.messages import IDLE, Message, Notice, Outgoing
from dialwatch_core.ranges.sightings import PAST, TAKEN, Sightings, address
from dialwatch_core.ranges.watch import Watch

MOST_NUMBERS = 1000  # of one verdict


class Link:
    """One partition's engine and its watch. The watch's own subjects are seldom those of the engine's lines."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.partition = engine.partition
        self.partitions = engine.partitions
        self.watch = Watch(engine.tariff, self.partition, self.partitions, engine.windows.shape.timezone)
        self.outgoing = Outgoing(self.partition, self.partitions)
        self._told_ms = 0  # the watermark that the watches last got, or IDLE
        self._use_limits()
        engine.send_sightings(self._send_sightings)

    # From the engine

    def _send_sightings(self, sightings: Sightings) -> None:
        """The allow-list covers a line or a whole account."""
        rows, names = sightings
        if not len(rows):
            return
        self._keep_up()
        address(rows, names, self.engine.allowed.entries, self.watch.ceilings.are_chosen)
        if rows["told_as"][0] == PAST:
            self.outgoing.to(self.partition).notice = Notice("trunk", self._now_ms, key=int(rows["key"][0]))
        if rows["told_as"][0] == TAKEN:
            self.outgoing.correct(sightings)
        else:
            self.outgoing.add(sightings)

    def send_verdict(self, example: Example, numbers: list[str]) -> None:
        """`numbers` are those that the line's intruder called."""
        notice = Notice("normal", self._now_ms, key=example.key, at_ms=example.moment_ms)
        if example.fraud:
            notice.kind = "fraud"
            notice.numbers = [number for number in numbers if len(number) > SHORTEST_NUMBER][:MOST_NUMBERS]
            if not notice.numbers:
                return
        self._tell_all(notice)

    def send_range_verdict(self, prefix: str, fraud: bool) -> None:
        self._tell_all(Notice("range_fraud" if fraud else "range_normal", self._now_ms, prefix))

    def send_range_withdrawal(self, prefix: str) -> None:
        self._tell_all(Notice("range_withdrawn", self._now_ms, prefix))

    def send_allowed(self, name: str) -> None:
        self._tell_all(Notice("allow", self._now_ms, name))

    def send_erasure(self, key: int) -> None:
        self._tell_all(Notice("forget", self._now_ms, key=key))

    def send_watermark(self, idle: bool = False) -> None:
        """Once an hour of event time, and when the partition begins or ceases to wait for calls."""
        watermark_ms = self.engine.windows.watermark_ms + self.engine.windows.days_on_trial * DAY
        if watermark_ms > 0 and watermark_ms // HOUR != self._told_ms // HOUR and not (idle and self._told_ms == IDLE):
            self._tell_watermark(watermark_ms)
        if idle and self._told_ms != IDLE:
            self._tell_watermark(IDLE)

    def _tell_watermark(self, watermark_ms: int) -> None:
        self._told_ms = watermark_ms
        for target in range(self.partitions):
            message = self.outgoing.to(target)
            message.watermark_ms, message.transit_ms = watermark_ms, self.engine.transit_since_ms

    def _tell_all(self, notice: Notice) -> None:
        for target in range(self.partitions):
            self.outgoing.to(target).notice = notice

    @property
    def _now_ms(self) -> int:
        return max(self.engine.windows.watermark_ms, 0)

    # From the other partitions, and from itself

    def receive(self, message: Message) -> bool:
        """Returns whether it has had an effect outside the watch, on the engine or in a message."""
        watch = self.watch
        self._keep_up()
        watch.take(message)
        for word in message.involvements:
            self.engine.involve(word)
        if message.account_alert:
            self.engine.pass_on(cast(Alert, message.account_alert))
        if message.crossing:
            self.engine.pass_on_crossing(message.crossing)
        for target, word in watch.involvements:
            self.outgoing.to(target).involvements.append(word)
        for target, alert in watch.account_alerts:
            self.outgoing.to(target).account_alert = dict(alert)
        for target, crossing in watch.crossings:
            self.outgoing.to(target).crossing = crossing
        sent = (watch.involvements, watch.account_alerts, watch.crossings)
        has_effect = any((*sent, message.involvements, message.account_alert, message.crossing))
        for its in sent:
            its.clear()
        return has_effect

    def drain(self) -> tuple[list[Alert], dict[str, int]]:
        """The watch's new alerts on ranges; and the prefixes whose suspicion has changed, with until when or 0."""
        drained = self.watch.range_alerts, self.watch.suspects
        self.watch.range_alerts, self.watch.suspects = [], {}
        return drained

    def drain_totals(self) -> list[Totals]:
        """Those that the watch keeps, and that have changed."""
        totals = list(self.watch.episodes.totals.values())
        self.watch.episodes.totals.clear()
        return totals

    def _keep_up(self) -> None:
        if self.watch.tariff is not self.engine.tariff or self.watch.ceilings.policy is not self.engine.policy:
            self._use_limits()

    def _use_limits(self) -> None:
        engine = self.engine
        usual = _for_accounts(engine.criteria.ceilings.in_money(engine.tariff.prices.scale))
        ceilings = ProfiledCeilings(usual, _for_accounts(engine.criteria.ceilings), engine.policy)
        self.watch.use(engine.tariff, ceilings, engine.least_at_stake)
        self.watch.block_over = engine.criteria.block_account_over or math.inf


def _for_accounts(ceilings: Ceilings) -> AccountCeilings:
    return AccountCeilings(
        hour=ceilings.account_hour or math.inf,
        day=ceilings.account_day or math.inf,
        parallel=ceilings.account_parallel or math.inf,
        line_hour=ceilings.line_hour or math.inf,
        line_day=ceilings.line_day or math.inf,
        line_parallel=ceilings.line_parallel or math.inf,
    )


class LocalNetwork:
    """For a driver that has all the calls in one engine."""

    def __init__(self, engine: Engine, on_range_alert: Callable[[Alert], object]) -> None:
        self.link = Link(engine)
        self.suspects: dict[str, int] = {}  # until when, by prefix
        self._on_range_alert = on_range_alert

    def exchange(self) -> None:
        """Deliver every message. Call it at sweeps and verdicts, not after batches, or their sizes would matter."""
        link = self.link
        watch = link.watch
        link.send_watermark()
        while messages := link.outgoing.take():
            for _, message in messages:
                link.receive(message)
        alerts, suspects = link.drain()
        for alert in alerts:
            self._on_range_alert(alert)
        watch.forget_changes()
        if suspects:
            self.suspects = {name: until_ms for name, until_ms in (self.suspects | suspects).items() if until_ms}
            link.engine.suspects = Suspects.of(self.suspects)
