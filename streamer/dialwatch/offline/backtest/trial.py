"""Test, then train. Each verdict's moment is scored when it comes; the verdict is learned when it is known."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dialwatch.offline.backtest.bookkeeping import Bookkeeper
from dialwatch.offline.replay import Event, Replay, known_at
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import DAY, Calls
from dialwatch_core.incidents.incident import Alert, Crossing
from dialwatch_core.learning.labels import Label


@dataclass
class LabelledMoment:
    subscriber: str
    at: int
    fraud: bool
    score: float
    basis: str
    labels: int  # that the model had learned by then


class Trial:
    def __init__(self, replay: Replay, batches: Iterable[Calls], labels: Sequence[Label], until: int) -> None:
        self.replay = replay
        self.until = until
        self.verdicts = labels
        self.books = Bookkeeper(replay.engine.tariff, until)
        self.moments: dict[tuple[str, int], LabelledMoment] = {}
        self.alerts: dict[str, Alert] = {}  # the opening records on lines and accounts, by id, with audits
        self.raised: list[Alert] = []  # the opening records on lines, accounts and ranges, without audits
        self.crossings: list[Crossing] = []
        self.attacks: dict[str, Totals] = {}  # as each came to, by id
        self._labels_at_alert: dict[str, int] = {}
        replay.on_alert = self._on_alert
        replay.on_range_alert = self._on_range_alert
        replay.on_crossing = self.crossings.append
        replay.on_totals = lambda totals: self.attacks.update({totals.id: totals})
        events: list[Event] = []
        for label in sorted(labels, key=lambda label: known_at(label, until)):
            known = known_at(label, until)
            events.append((label.at or min(known, until), partial(self._test, label, known)))
            events += replay.verdicts([label], until)
        replay.run(self.books.watching(batches), until, events)

    @property
    def days(self) -> float:
        return max((self.until - self.books.began_ms) / DAY, 1)

    def moment_of(self, label: Label) -> int | None:
        """An alert stands for its time."""
        alert = self.alerts.get(label.alert or "")
        return alert["at"] if alert else label.at or label.known

    def standing_verdicts(self) -> list[Label]:
        """Those that no later label on the same moment took back, each with that moment."""
        in_order = sorted(self.verdicts, key=lambda label: known_at(label, self.until))
        dated = (replace(label, at=self.moment_of(label)) for label in in_order)
        return list({(label.subscriber, label.at): label for label in dated}.values())

    def _on_alert(self, alert: Alert) -> None:
        if alert["state"] == "open":
            self.alerts[alert["id"]] = alert
            self._labels_at_alert[alert["id"]] = self.replay.engine.model.labels
            if not alert["audit"]:
                self.raised.append(alert)

    def _on_range_alert(self, alert: Alert) -> None:
        if alert["state"] == "open":
            self.raised.append(alert)

    def _test(self, label: Label, known: int) -> None:
        """A verdict on an alert is tested on that alert's score. A later verdict on a moment replaces its truth."""
        example = self.replay.example(label, min(known, self.until))
        if example is None:
            return
        model = self.replay.model
        subscriber = label.subscriber
        at = example.moment_ms
        if alert := self.alerts.get(label.alert or ""):
            score = alert["score"]
            basis = alert["basis"]
            learned = self._labels_at_alert[alert["id"]]
        else:
            score = float(model.judge(example.cells[None])["score"][0])
            basis = model.basis
            learned = model.labels
        moment = self.moments.setdefault(
            (subscriber, at), LabelledMoment(subscriber, at, label.fraud, score, basis, learned)
        )
        moment.fraud = label.fraud
