"""The engine and the learner in one process, over calls in order of end. Replay, train and backtest use it."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import MINUTE, NEVER_MS, Calls
from dialwatch_core.engine import Engine
from dialwatch_core.hot_path import EVENT
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.incidents.incident import Alert, Crossing
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.onset import Onset, lookahead_ms
from dialwatch_core.learning.refresh import Sample, refresh
from dialwatch_core.learning.training import Training
from dialwatch_core.model.explanation import summarise
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.policy.policy import Policy
from dialwatch_core.windows.channels import DIRECTION, DURATION
from dialwatch_core.windows.counting import OUTCOMES
from dialwatch_core.windows.windows import subscriber_key

Event = tuple[int, Callable[[], object]]


def known_at(label: Label, until: int) -> int:
    """A verdict cannot be known before the moment that it describes. With no time, it comes at the end."""
    return max((t for t in (label.known, label.at) if t is not None), default=until)


def _parts(slots: np.ndarray) -> list[np.ndarray]:
    return np.array_split(slots, len(slots) // 20_000 + 1)


class Replay:
    def __init__(
        self,
        model: Model,
        criteria: Criteria,
        training: Training,
        frozen: bool = False,
        tariff: Tariff | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.learner = Learner(model, training)
        self.learner.progress.frozen = frozen
        self.engine = Engine(model, criteria, self._on_sample, tariff=tariff)
        self.engine.policy = policy or self.engine.policy
        self.refreshes = criteria.refresh_minutes != 0
        self.on_alert: Callable[[Alert], object] = lambda alert: None
        self.on_range_alert: Callable[[Alert], object] = lambda alert: None
        self.on_crossing: Callable[[Crossing], object] = lambda crossing: None
        self.on_totals: Callable[[Totals], object] = lambda totals: None
        self.alerts: Counter[str] = Counter()  # incidents, by the states that they have come to
        self.network = LocalNetwork(self.engine, self._pass_range_alert)
        self.range_alerts: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()
        self.gates: Counter[str] = Counter()
        self._waiting_for_calls: Counter[Label] = Counter()

    @property
    def model(self) -> Model:
        return self.learner.model

    def run(self, batches: Iterable[Calls], until: int, events: Iterable[Event] = ()) -> None:
        """Each event happens after the calls that end by its time, and before any later one."""
        waiting = deque(sorted((event for event in events if event[0] <= until), key=lambda event: event[0]))
        for calls in batches:
            ends = calls.ends
            done = 0
            last = int(np.searchsorted(ends, until, "right"))
            while done < last:
                stop = min(last, int(np.searchsorted(ends, waiting[0][0] if waiting else NEVER_MS, "right")))
                self.feed(calls[done:stop])
                done = stop
                if done < last:
                    waiting.popleft()[1]()
            self.calls["after_until"] += len(calls[last:].finished())
        for _, action in waiting:
            action()
        self.engine.move_to(until)
        self.network.exchange()
        self._pass_alerts()

    def verdicts(self, labels: Iterable[Label], until: int) -> list[Event]:
        """A fraud verdict with `at` and no `known` waits for the fraud's calls, unless they show at `at`."""
        lookahead = min(lookahead_ms(self.model.shape), self.engine.windows.horizon_minutes * MINUTE)
        events: list[Event] = []
        for label in labels:
            known = known_at(label, until)
            if label.known is None and label.may_be_a_start and known < until:
                later = min(known + lookahead, until)
                events.append((known, partial(self._learn_if_it_shows, label, known)))
                events.append((later, partial(self._learn_if_it_waited, label, known, later)))
            else:
                events.append((known, partial(self.learn, label, known)))
        return events

    def example(self, label: Label, known: int, seen_until: int | None = None) -> Example | None:
        """The calls that end by `seen_until`, or else by `known`, may show when a fraud began."""
        example = self.engine.example(replace(label, known=known).dated(), seen_until or known)
        return example and replace(example, known_ms=known)

    def _learn_if_it_shows(self, label: Label, at: int) -> None:
        slot = self.engine.windows.slot(label.subscriber)
        if slot is not None and Onset(self.engine.windows, slot, at).shows_already:
            self.learn(label, at)
        else:
            self._waiting_for_calls[label] += 1

    def _learn_if_it_waited(self, label: Label, at: int, now: int) -> None:
        if self._waiting_for_calls[label]:
            self._waiting_for_calls[label] -= 1
            if (subscriber_key(label.subscriber), at) in self.learner.examples:
                self.learner.note("repeated")  # another verdict on that moment has come meanwhile, and stands
            else:
                self.learn(label, at, now)

    def learn(self, label: Label, known: int, seen_until: int | None = None) -> str:
        self.network.exchange()
        example = self.example(label, known, seen_until)
        outcome = self.learner.note("unmatched") if example is None else self.learner.learn(example)
        self.learner.changed.clear()
        self.learner.settle()
        self.engine.model = self.model
        if example:
            self.network.link.send_verdict(example, self.engine.take_verdict(label, example.moment_ms))
            self.network.exchange()
        return outcome

    def refresh_now(self) -> None:
        """At the end of the calls, so that the population and the roles are those of the last window."""
        self._on_sample(self.engine.sample(whole_window=True))

    def ranking(self) -> np.ndarray:
        """The slot of each subscriber with a call in the window, the highest score first."""
        windows = self.engine.windows
        model = self.model
        slots, _ = windows.active(windows.watermark_ms - model.shape.window_minutes * MINUTE)
        roles_from = np.inf if model.basis == "codebook" else 0.0
        scores = np.concatenate(
            [
                np.where(cells[:, DURATION:DIRECTION].any(1), model.judge(cells, roles_from)["score"], -1)
                for cells in map(self._cells, _parts(slots))
            ]
        )
        return slots[np.argsort(-scores, kind="stable")[: (scores >= 0).sum()]]

    def scores(self, slots: np.ndarray) -> Iterator[dict[str, Any]]:
        windows = self.engine.windows
        model = self.model
        for part in _parts(slots):
            cells = self._cells(part)
            for slot, row, judgement in zip(part.tolist(), cells, model.judge(cells), strict=True):
                name = windows.store.name(slot)
                at = windows.now_ms(slot)
                yield {"subscriber": name, "at": at, **summarise(model, row, judgement)}

    def _cells(self, slots: np.ndarray) -> np.ndarray:
        self.engine.windows.pack_idle()  # or reading every line would leave them all unpacked
        return self.engine.windows.cells(slots)

    def feed(self, calls: Calls) -> None:
        outcomes = np.bincount(self.engine.feed(calls, self.network.exchange)["outcome"], minlength=len(OUTCOMES))
        self.calls.update(dict(zip(OUTCOMES, outcomes[:EVENT].tolist(), strict=True)))
        self._pass_alerts()

    def catch_up(self, clock_ms: int | None = None) -> None:
        """Pass on now what would wait for the next sweep. Calls in progress go on up to `clock_ms`."""
        if clock_ms is not None:
            self.engine.tick(clock_ms)
        self.network.exchange()
        self._pass_alerts()

    def _pass_alerts(self) -> None:
        output = self.engine.drain()
        self.alerts += output.transitions
        for alert in output.alerts:
            self.on_alert(alert)
        for crossing in output.crossings:
            self.on_crossing(crossing)
        for totals in (*output.totals, *self.network.link.drain_totals()):
            self.on_totals(totals)

    def _pass_range_alert(self, alert: Alert) -> None:
        self.range_alerts[alert["state"]] += 1
        self.on_range_alert(alert)

    def _on_sample(self, sample: Sample) -> None:
        self.learner.take_sample(sample)
        self.learner.survey()
        if self.refreshes and (job := self.learner.plan_refresh()):
            done = refresh(job)
            self.gates[done.gate] += 1
            self.learner.finish_refresh(done)
        self.engine.model = self.model
