"""Give each line a kind and a history. Times are epoch seconds.

A line makes everyday calls. Most kinds add a spell: some days, from the line's onset, in which it also follows one of
the kind's habits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dialwatch.simulator.habits import DAY_S, DIALLED, dial
from dialwatch.simulator.kinds import FRAUDS, KINDS, LOOKALIKES, ORDINARY_MIX, PERSON, SWITCHBOARD

# (generator, lines, begin, end) -> the private calls of those lines, as DIALLED rows
PrivateCalls = Callable[[np.random.Generator, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class SimulatedLines:
    kinds: np.ndarray  # of each line
    calls: np.ndarray  # DIALLED, in order of call end
    telling: np.ndarray  # for each call: whether it shows the line's kind, and so may be what a label describes

    def telling_ends(self) -> list[np.ndarray]:
        """For each line, the ends of its telling calls, in order."""
        calls = self.calls[self.telling]
        by_line = np.argsort(calls["line"], kind="stable")
        ends = calls["start"] + calls["talk"]
        counts = np.bincount(calls["line"], minlength=len(self.kinds))
        return np.split(ends[by_line], np.cumsum(counts)[:-1])


def cast(
    rng: np.random.Generator,
    lines: int,
    fraud_share: float,
    lookalike_share: float,
    frauds: Mapping[str, float],
    ordinary: Mapping[str, float] = ORDINARY_MIX,
) -> np.ndarray:
    """Each line's kind, in shares as exact as whole lines allow."""
    fraudulent = round(lines * fraud_share)
    alike = min(round(lines * lookalike_share), lines - fraudulent)
    groups = [
        _apportion(frauds, fraudulent),
        _apportion(dict.fromkeys(LOOKALIKES, 1.0), alike),
        _apportion(ordinary, lines - fraudulent - alike),
    ]
    return rng.permutation(np.concatenate(groups))


def _apportion(weights: Mapping[str, float], total: int) -> np.ndarray:
    edges = np.cumsum([0, *weights.values()])
    return np.repeat(list(weights), np.diff(np.rint(edges / edges[-1] * total)).astype(np.int64))


def _simulated_private_calls(
    rng: np.random.Generator, lines: np.ndarray, begin: np.ndarray, end: np.ndarray
) -> np.ndarray:
    return dial(rng, PERSON, lines, begin, end)


def populate(
    rng: np.random.Generator,
    kinds: np.ndarray,
    start: int,
    days: float,
    onsets: Mapping[str, tuple[float, float]],
    *,
    intensity: float = 1.0,
    episode_days: float | None = None,
    private_calls: PrivateCalls = _simulated_private_calls,
) -> SimulatedLines:
    """All calls that end within `days`. `onsets` gives, for every kind, the days in which spells begin."""
    stop = start + days * DAY_S
    onset = np.zeros(len(kinds))
    fresh = np.zeros(len(kinds), bool)  # comes into use at its onset
    dedicated = np.zeros(len(kinds), bool)  # makes no everyday calls
    office = np.zeros(len(kinds), bool)
    plain = np.zeros(len(kinds), bool)  # has no spell
    spells = [np.empty(0, DIALLED)]
    telling = [np.empty(0, bool)]
    for name, kind in KINDS.items():
        lines = np.flatnonzero(kinds == name)
        earliest, latest = (np.full(len(lines), start + day * DAY_S) for day in onsets[name])
        onset[lines] = rng.uniform(earliest, latest)
        history = rng.random(len(lines))
        established = history >= 1 - kind.established
        fresh[lines] = history < kind.fresh
        dedicated[lines] = history < kind.fresh * kind.dedicated
        office[lines] = kind.office
        plain[lines] = not kind.habits
        shortest, longest = np.log(kind.spell_days)
        length = np.exp(rng.uniform(shortest, longest, len(lines)))
        if name in FRAUDS and episode_days is not None:
            length[:] = episode_days
        form = rng.integers(max(len(kind.habits), 1), size=len(lines))
        for index, habit in enumerate(kind.habits):
            chosen = form == index
            callers = lines[chosen]
            always = established[chosen]
            onset[callers] = habit.rhythm.between(rng, earliest[chosen], latest[chosen])
            begin = np.where(always, start, onset[callers])
            end = np.where(always, stop, np.minimum(begin + length[chosen] * DAY_S, stop))
            scale = intensity if name in FRAUDS else 1.0
            spell = dial(rng, habit, callers, begin, end, intensity=scale, opening=~always)
            spells.append(spell)
            telling.append(spell["start"] >= onset[spell["line"]])

    begin = np.where(fresh, onset, start)
    end = np.full(len(kinds), stop)
    people = np.flatnonzero(~office & ~dedicated)
    offices = np.flatnonzero(office & ~dedicated)
    everyday = np.concatenate(
        [
            private_calls(rng, people, begin[people], end[people]),
            dial(rng, SWITCHBOARD, offices, begin[offices], end[offices]),
        ]
    )
    telling.append(plain[everyday["line"]] & (everyday["start"] >= onset[everyday["line"]]))
    calls = np.concatenate([*spells, everyday])
    ends = calls["start"] + calls["talk"]
    order = np.lexsort((calls["line"], ends))[: np.count_nonzero(ends <= stop)]
    return SimulatedLines(kinds, calls[order], np.concatenate(telling)[order])


def pick_moment(rng: np.random.Generator, ends: np.ndarray) -> int:
    """The end of a telling call, from the fifth on if there are so many. Early calls are the likelier."""
    earliest = min(5, len(ends)) + 1e-9  # so that rounding in exp and log cannot give the call before
    ordinal = int(np.exp(rng.uniform(np.log(earliest), np.log(len(ends) + 1))))
    return int(ends[ordinal - 1])
