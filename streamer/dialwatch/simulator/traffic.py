"""Simulated calls as columns, with the truth about them. Times are epoch milliseconds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dialwatch.simulator.habits import HOME, NUMBERS
from dialwatch.simulator.kinds import FRAUDS
from dialwatch.simulator.population import SimulatedLines
from dialwatch_core.calls import DIRECTIONS, SECOND, Calls, Texts
from dialwatch_core.learning.labels import Label

_CHUNK = 50_000


@dataclass(frozen=True, eq=False, repr=False)
class Traffic:
    """The arrays hold a row for each call, in order of call end."""

    names: list[str]
    subscriber: np.ndarray  # an index into names
    start: np.ndarray
    duration: np.ndarray  # milliseconds, in whole seconds
    peer: np.ndarray  # str objects
    direction: np.ndarray  # OUT or IN
    id: np.ndarray  # integers; records spell them as text
    labels: list[Label]  # in order of `known`
    kinds: dict[str, str]  # of every subscriber
    episodes: dict[str, tuple[int, int]]  # fraudulent subscriber -> ends of its first and last fraud calls

    def __len__(self) -> int:
        return len(self.start)

    def calls(self) -> Calls:
        """The calls as the engine takes them."""
        return Calls.of(
            Texts.of([self.names[line] for line in self.subscriber.tolist()]),
            self.start,
            self.duration,
            Texts.of(self.peer.tolist()),
            self.direction,
            Texts.of([str(number) for number in self.id.tolist()]),
        )

    def records(self) -> Iterator[dict[str, Any]]:
        """The calls as the call topic holds them: `start` in ISO 8601 and `duration` in seconds."""
        for first in range(0, len(self), _CHUNK):
            rows = slice(first, first + _CHUNK)
            columns = (self.subscriber, self.duration, self.peer, self.direction, self.id)
            for start, line, duration, peer, direction, number in zip(
                iso_times(self.start[rows]), *(column[rows].tolist() for column in columns), strict=True
            ):
                yield {
                    "subscriber": self.names[line],
                    "start": start,
                    "duration": duration // SECOND,
                    "peer": peer,
                    "direction": DIRECTIONS[direction],
                    "id": str(number),
                }


def iso_times(times: Any) -> Any:
    """Whole-second times, one or an array of them, as ISO 8601 text."""
    return np.datetime_as_string(np.asarray(times, "datetime64[ms]"), "s", "UTC").tolist()


def line_names(lines: int, first: int = 0) -> list[str]:
    """Numbers that belong to nobody: the United Kingdom gives out none that begin +44 4."""
    return [f"+444{line:09d}" for line in range(first, first + lines)]


def traffic_of(rng: np.random.Generator, population: SimulatedLines, names: list[str], labels: list[Label]) -> Traffic:
    """A line whose fraud had no time to complete a call is reported as the honest line that it still is."""
    calls = population.calls
    kinds = {}
    episodes = {}
    for name, kind, ends in zip(names, population.kinds.tolist(), population.telling_ends(), strict=True):
        kinds[name] = kind
        if kind in FRAUDS and len(ends):
            episodes[name] = (int(ends[0]) * SECOND, int(ends[-1]) * SECOND)
        elif kind in FRAUDS:
            kinds[name] = "office_pbx" if FRAUDS[kind].office else "personal"
    return Traffic(
        names=names,
        subscriber=calls["line"].copy(),
        start=calls["start"] * SECOND,
        duration=calls["talk"] * SECOND,
        peer=_spell_peers(rng, calls["peer"]),
        direction=calls["direction"].copy(),
        id=np.arange(1, len(calls) + 1),
        labels=sorted(labels, key=lambda label: label.known or 0),
        kinds=kinds,
        episodes=episodes,
    )


def _spell_peers(rng: np.random.Generator, peers: np.ndarray) -> np.ndarray:
    """Home numbers in national form; foreign ones with `+` or `00`, by chance."""
    distinct, which = np.unique(peers, return_inverse=True)
    texts = [f"04{p % NUMBERS:09d}" if p // NUMBERS == HOME else f"+{p}" for p in distinct.tolist()]
    spelled = np.array(texts, object)[which]
    zeros = (peers // NUMBERS != HOME) & (rng.random(len(peers)) < 0.5)
    spelled[zeros] = [f"00{peer}" for peer in peers[zeros].tolist()]
    return spelled
