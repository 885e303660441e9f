"""The sampled lines that have no verdict, as evidence: nearly all of them are honest.

The first verdicts are all on alerted lines, so even the normal ones are odd, and say little about everyone else.
A codebook therefore has prototypes for the population too, and learns from unlabelled lines as if they were normal.
It also leaves part of the score to novelty, until it has had verdicts enough.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dialwatch_core.learning.lvq import PAPER_RATE
from dialwatch_core.learning.training import Training
from dialwatch_core.model.codebook import Codebook, centre, cluster, divergences
from dialwatch_core.model.profiles import Layout

LEAST_LINES = 20  # fewer are no population
POPULATION_PROTOTYPES = 4
MOST_CLUSTERED = 500  # lines behind those prototypes
ODDEST = 0.1  # the share of those that is left out, or a fraud with no verdict could get a normal prototype of its own
MOST_STEPS = 0.5  # on unlabelled lines, for each step on an example
NORMALS_TO_HALVE = 100  # with this many normal verdicts, those steps are half as many
FIRST_SHARE = 0.3  # of the score, that a codebook starts with
FRAUDS_FOR_ALL = 50  # the fraud verdicts with which it has the whole score
NORMALS_FOR_ALL = 200  # or the normal ones; the two add up


class SampledLines:
    """The sampled lines of all partitions, kept apart from those that a stored example is about."""

    def __init__(self, keys: np.ndarray, cells: np.ndarray, judged: Iterable[int]) -> None:
        """`judged` has each example's key."""
        self.cells = cells
        self._keys = keys
        self._verdicts = dict.fromkeys(keys.tolist(), 0)
        self._is_unlabelled = np.ones(len(keys), bool)
        self._unlabelled: np.ndarray | None = cells
        for key in judged:
            self.count_verdict(key, 1)

    def count_verdict(self, key: int, change: int) -> None:
        if (before := self._verdicts.get(key)) is None:
            return
        self._verdicts[key] = before + change
        if not (before and before + change):
            self._is_unlabelled[self._keys == np.uint64(key)] = bool(before)
            self._unlabelled = None

    @property
    def unlabelled(self) -> np.ndarray:
        """Their cells. Functions take them as `lines`."""
        if self._unlabelled is None:
            self._unlabelled = self.cells.compress(self._is_unlabelled, axis=0)
        return self._unlabelled


def are_evidence(layout: Layout, lines: np.ndarray, training: Training) -> bool:
    return len(lines) >= LEAST_LINES and not training.is_the_papers(len(layout.histograms))


def steps_on_lines(normals: int) -> float:
    """For each step on an example. Some unlabelled lines are frauds, so they give way as normal verdicts come."""
    return MOST_STEPS * NORMALS_TO_HALVE / (NORMALS_TO_HALVE + normals)


def share_of_score(frauds: int, normals: int) -> float:
    earned = frauds / FRAUDS_FOR_ALL + normals / NORMALS_FOR_ALL
    return min(FIRST_SHARE + (1 - FIRST_SHARE) * earned, 1.0)


def with_population(
    layout: Layout, codebook: Codebook, lines: np.ndarray, training: Training, seeds: list[np.ndarray] | None = None
) -> Codebook:
    """Add normal prototypes at the lines' cluster centres, unless it has them. Steps on the lines keep them in use."""
    if codebook.has_population:
        return codebook
    profiles = layout.profiles(lines[:: len(lines) // MOST_CLUSTERED + 1].copy())
    oddness = divergences(layout, profiles, centre(layout, profiles)).sum(1)
    profiles = profiles[oddness <= np.quantile(oddness, 1 - ODDEST)]
    k = min(POPULATION_PROTOTYPES, training.most_prototypes(len(layout.histograms)))
    rng = np.random.default_rng(training.seed)
    centres = cluster(layout, profiles, k, centre(layout, profiles), seeds or [], rng)
    added = Codebook.of(layout, np.array(centres), np.zeros(len(centres), bool), PAPER_RATE)
    return replace(codebook.joined(added), has_population=True)
