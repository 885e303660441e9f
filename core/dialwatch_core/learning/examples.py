"""Labelled examples: the counts that a verdict describes, and what can be measured on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dialwatch_core.calls import Calls, Texts, peer_text, rows_from, stored_columns
from dialwatch_core.intruders.assessment import Evidence
from dialwatch_core.learning.lvq import TrainingSet
from dialwatch_core.model.profiles import Layout
from dialwatch_core.patterns.prototypes import Run
from dialwatch_core.windows.channels import CHANNEL_NAMES, HISTOGRAMS
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows

LEAST_TO_CALIBRATE = 10
MOST_CALLS = 200  # kept with an example: the latest up to its moment


@dataclass
class History:
    """The calls behind an example, from which a channel that is added later can be counted."""

    columns: dict[str, np.ndarray]
    country: str  # the subscriber's own code, such as +44, where its number has one

    def __post_init__(self) -> None:
        rows_from(self.columns)  # which refuses a stored history that is not sound

    @classmethod
    def of(cls, windows: Windows, slot: int, moment_ms: int) -> History:
        calls = windows.calls_of(slot)
        rows = calls.rows[calls.ends <= moment_ms][-MOST_CALLS:]
        return cls(stored_columns(rows), peer_text(int(windows.store.lines[slot]["country"])) or "")

    @property
    def stand_in(self) -> str:
        """A made-up number in the subscriber's country. The real one is not kept."""
        return f"{self.country}1111111"

    def calls(self) -> Calls:
        rows = rows_from(self.columns)
        rows["name_size"] = len(self.stand_in)
        return Calls(rows, Texts.of([self.stand_in]).data)


@dataclass
class Example:
    key: int  # the subscriber's hash; the number itself is not kept
    moment_ms: int  # that the verdict describes
    fraud: bool
    known_ms: int  # when the verdict was given; of two on one moment, the later stands
    cells: np.ndarray
    serial: int = 0  # the learner's count of verdicts when it took this one
    score_before: float | None = None  # the codebook's score before it learned this example
    history: History | None = None
    channels: tuple[str, ...] = CHANNEL_NAMES  # that `cells` has counts for; the others' cells are 0
    evidence: Evidence | None = None  # the day's high-cost calls, if there were any
    shown_ms: int | None = None  # for a fraud verdict with `at`, the moment from then on at which the fraud showed
    alerted_for_money: bool = False  # or by a starting prototype: the learned codebook was not needed to find it
    has_a_profile: bool = True  # or else it is of an attack with too few calls to teach the learned codebook
    runs: tuple[Run, ...] = ()  # if it is about many calls of one side: at its moment, and at its attack's last call
    versions: tuple[int, ...] = ()  # of the model, that learned it
    set_aside: bool = False  # by a rollback to a version that had not

    @property
    def counted_ms(self) -> int:
        """The moment of the cells, the history and the evidence."""
        return self.shown_ms or self.moment_ms

    @property
    def identity(self) -> tuple[int, int]:
        return self.key, self.moment_ms

    def recounted(self, shape: Shape) -> Example:
        """With the channels that were added since its counts were taken, counted from its calls if it has them."""
        if self.history is None or set(self.channels) >= set(CHANNEL_NAMES):
            return self
        fresh = Windows(shape, 0).cells_at(self.history.stand_in, self.counted_ms, self.history.calls())
        cells = self.cells.copy()
        for histogram in HISTOGRAMS:
            if histogram.channel not in self.channels:
                cells[histogram.cells] = fresh[histogram.cells]
        return replace(self, cells=cells, channels=CHANNEL_NAMES)


def erase_peer(examples: Iterable[Example], key: int) -> list[Example]:
    """Blank a subscriber's number where it is the other party of a kept call. Returns the examples that changed."""
    with_calls = [(example, example.history.columns["peer"]) for example in examples if example.history]
    numbers = np.unique(np.concatenate([np.zeros(0, np.uint64), *(peers for _, peers in with_calls)]))
    spelled = Texts.of([peer_text(number) or "" for number in numbers.tolist()])
    erased = numbers[Calls.of(spelled, 0, 0).keys() == np.uint64(key)]
    changed = []
    for number in erased:
        for example, peers in with_calls:
            if number in peers:
                peers[peers == number] = 0
                changed.append(example)
    return changed


def cells_of(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.cells for example in examples], np.int32)


def training_set_of(layout: Layout, examples: Sequence[Example]) -> TrainingSet:
    return TrainingSet.of(layout, cells_of(examples), [example.fraud for example in examples])


def tested(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
    """Test-then-train scores, and the verdicts."""
    judged = [example for example in examples if example.score_before is not None]
    return np.array([e.score_before for e in judged], float), np.array([e.fraud for e in judged], bool)


def auc(scores: np.ndarray, fraud: np.ndarray) -> float:
    """The chance that a fraud outscores a normal subscriber, ties counting half. Needs both classes."""
    normal = np.sort(scores[~fraud])
    below = np.searchsorted(normal, scores[fraud], "left") + np.searchsorted(normal, scores[fraud], "right")
    return float(below.mean() / 2 / len(normal))


def calibrate(scores: np.ndarray, fraud: np.ndarray) -> tuple[float, float] | None:
    """Platt's logistic fit by Newton's method, with his softened targets and a weak prior on the slope."""
    frauds = int(fraud.sum())
    normals = int((~fraud).sum())
    if len(fraud) < LEAST_TO_CALIBRATE or not frauds or not normals:
        return None
    target = np.where(fraud, (frauds + 1) / (frauds + 2), 1 / (normals + 2))
    x = np.c_[scores - 0.5, np.ones(len(scores))]
    w = np.zeros(2)
    ridge = np.diag([0.003, 0.01])
    for _ in range(25):
        p = 0.5 + 0.5 * np.tanh(x @ w / 2)
        change = np.linalg.solve(x.T @ (x * (p * (1 - p))[:, None]) + ridge, x.T @ (target - p) - ridge @ w)
        w += change
        if np.abs(change).max() < 1e-4:
            break
    return (float(w[0]), float(w[1])) if w[0] > 0 else None
