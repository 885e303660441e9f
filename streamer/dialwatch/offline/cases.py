"""The cases that a replay makes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial

from dialwatch.cases.copies import copy_alert, copy_label, copy_totals
from dialwatch.cases.table import CaseTable
from dialwatch.offline.replay import Replay, known_at
from dialwatch.records import outputs
from dialwatch.records.times import now_ms
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.incidents.incident import Alert
from dialwatch_core.learning.labels import Label

FILE_AUTHOR = "the labels file"


class ReplayedCases:
    """It listens to a replay, beside whoever does already. An alert counts as raised at its own time."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._table = CaseTable()
        self._totals: dict[str, Totals] = {}  # the engine's own, which go on changing
        self._began_ms = now_ms()
        replay.on_alert = partial(self._copy, replay.on_alert)
        replay.on_range_alert = partial(self._copy, replay.on_range_alert)
        replay.on_totals = lambda totals: self._totals.update({totals.id: totals})

    def table(self) -> CaseTable:
        """As they stand now."""
        add_totals(self._table, self._totals.values())
        self._totals.clear()
        self._table.stand(0, self._replay.engine.held(), True, now_ms())
        return self._table

    def judge(self, labels: Iterable[Label], until_ms: int) -> None:
        """With the verdicts that were known by then. Each is on all that its case has come to."""
        table = self.table()
        for row, label in enumerate(sorted(labels, key=lambda label: known_at(label, until_ms))):
            if known_at(label, until_ms) <= until_ms:
                change = copy_label(table, label.dated(), f"row-{row:09}", FILE_AUTHOR, until_ms)
                table.apply([change] if change else [])

    def _copy(self, pass_on: Callable[[Alert], object], alert: Alert) -> None:
        pass_on(alert)
        change = copy_alert(self._table, outputs.with_times(alert), min(alert["at"], self._began_ms))
        self._table.apply([change] if change else [])


def add_totals(table: CaseTable, attacks: Iterable[Totals]) -> None:
    table.apply(filter(None, (copy_totals(table, deepcopy(totals), now_ms()) for totals in attacks)))
