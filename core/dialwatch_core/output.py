"""What an engine hands to its driver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from dialwatch_core.attacks.attack import Attack
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.in_progress.follower import BusyLine
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.incident import Alert, Crossing, Incident, TrackerState


@dataclass
class Snapshot:
    """All of an engine's state but its windows."""

    alerting: TrackerState = field(default_factory=TrackerState)
    incidents: list[Incident] = field(default_factory=list)
    attacks: list[Attack] = field(default_factory=list)
    allowed: AllowList = field(default_factory=AllowList)
    busy_lines: list[BusyLine] = field(default_factory=list)


@dataclass
class Output:
    """What has come of the calls since the last drain. In a map of changes, None is for what is gone."""

    alerts: list[Alert]
    crossings: list[Crossing]
    incidents: dict[str, Incident | None]
    attacks: dict[str, Attack | None]
    erased: list[str]  # the ids of attacks whose totals must go too. Those of one that is only old stay.
    busy_lines: dict[int, BusyLine | None]  # by the line's key
    transitions: Counter[str]  # of incidents, by their new state
    followed: Counter[str]  # calls that are no longer in progress, by what became of them

    @property
    def totals(self) -> list[Totals]:
        return [attack.totals for attack in self.attacks.values() if attack]

    def changes(self) -> Iterator[tuple[str, object, object]]:
        """To the snapshot's lists: the kind of each record, its new value and its name."""
        for kind, changed in (("incident", self.incidents), ("attack", self.attacks), ("busy", self.busy_lines)):
            for name, value in changed.items():
                yield kind, value, name


@dataclass
class Figures:
    """How an engine stands, for gauges."""

    at_risk: dict[str, list[float]]  # of each incident, by whether it is open or held
    calls_in_progress: int
    threshold: float  # the score at which an incident opens
