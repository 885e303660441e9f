"""Learning a codebook from labelled profiles: in many passes, or one label at a time.

`margin` moves the nearest right and wrong prototypes and the channels' weights, by generalised LVQ with a clipped
natural gradient, and rehearses earlier examples, half of each class. `paper` moves the likeliest prototype by the
paper's equation 8, at Kohonen's rate. A misjudged verdict adds a prototype, in place of an idle one if its class is
full. A prototype that rests on few calls learns their accidents, so training blends in a broad one for its class.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dialwatch_core.learning.steps import Margin, margin_steps, paper_steps
from dialwatch_core.learning.training import Training
from dialwatch_core.model.codebook import Codebook, centre, cluster
from dialwatch_core.model.profiles import Layout
from dialwatch_core.model.scoring import DOUBT_OF_NO_CALLS
from dialwatch_core.windows.channels import DIRECTION, DURATION

PAPER_RATE = 0.9
IDLE = 0.15  # of the mean use in its class
PASSES = 60
MOST_STEPS = 80_000
EXAMPLES_PER_PROTOTYPE = 3
FINE = Margin(rate=0.06, sharpness=5.0)
BROAD = Margin(rate=0.015, sharpness=2.0)
BROAD_PASSES = 20
CALLS_FOR_HALF = 200  # in a class's examples, with which a prototype is half its own and half its class's


class TrainingSet(NamedTuple):
    """Labelled subscribers, in the form that the steps read."""

    profiles: np.ndarray
    doubts: np.ndarray
    fraud: np.ndarray

    @classmethod
    def of(cls, layout: Layout, cells: np.ndarray, fraud: np.ndarray | list[bool]) -> TrainingSet:
        doubts = DOUBT_OF_NO_CALLS / (1 + cells[:, DURATION:DIRECTION].sum(1))
        return cls(layout.profiles(cells), doubts, np.array(fraud, bool))

    def joined(self, other: TrainingSet) -> TrainingSet:
        return TrainingSet(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def start_codebook(
    layout: Layout,
    training_set: TrainingSet,
    training: Training,
    prior: np.ndarray | None = None,
    seeds: dict[bool, list[np.ndarray]] | None = None,
) -> Codebook:
    """Prototypes at the cluster centres of their own class."""
    rng = np.random.default_rng(training.seed)
    prior = centre(layout, training_set.profiles) if prior is None else prior
    centres = []
    fraud = []
    for kind in np.unique(training_set.fraud).tolist():
        own = training_set.profiles[training_set.fraud == kind]
        k = min(training.most_prototypes(len(layout.histograms)), -(-len(own) // EXAMPLES_PER_PROTOTYPE))
        found = cluster(layout, own, k, prior, (seeds or {}).get(kind, []), rng)
        centres += found
        fraud += [kind] * len(found)
    return Codebook.of(layout, np.array(centres), np.array(fraud), PAPER_RATE)


def train(
    layout: Layout,
    codebook: Codebook,
    training_set: TrainingSet,
    training: Training,
    lines: np.ndarray | None = None,
    steps_on_lines: float = 0.0,
) -> Codebook:
    """Many passes, at a pace that falls. The paper's rule and model see the classes in their own proportions.

    `lines` has the cells of unlabelled lines. They count as normal, and get that many steps for each on an example.
    """
    rng = np.random.default_rng(training.seed)
    n = min(PASSES * len(training_set.fraud), MOST_STEPS)
    if training.is_the_papers(len(layout.histograms)):
        order = rng.integers(len(training_set.fraud), size=n)
    else:
        order = balanced(training_set.fraud, n, rng)
    if lines is not None:
        drawn = rng.integers(len(lines), size=int(steps_on_lines * n))
        order = rng.permutation(np.r_[order, len(training_set.fraud) + drawn])
        training_set = training_set.joined(TrainingSet.of(layout, lines, np.zeros(len(lines), bool)))
    return step(layout, codebook, training_set, order, _falling(len(order)), training)


def backed_off(layout: Layout, codebook: Codebook, training_set: TrainingSet, training: Training) -> Codebook:
    """With each prototype drawn towards one broad prototype for its class, the further the fewer calls it rests on.

    A prototype that won two or three examples of a few calls each has learned their accidents. One prototype for a
    whole class cannot do that, but nor can it tell several kinds of fraud, so it gives way as evidence grows.
    """
    if training.is_the_papers(len(layout.histograms)):
        return codebook
    fraud = training_set.fraud
    order = balanced(fraud, min(BROAD_PASSES * len(fraud), MOST_STEPS), np.random.default_rng(training.seed))
    broad = start_codebook(layout, training_set, replace(training, prototypes=1))
    broad = step(layout, broad, training_set, order, _falling(len(order)), training, BROAD)
    calls = np.bincount(fraud, DOUBT_OF_NO_CALLS / training_set.doubts - 1).min()
    share = CALLS_FOR_HALF / (CALLS_FOR_HALF + calls)
    return codebook.blended(layout, broad.pick(codebook.fraud.astype(int)), share)


def _falling(steps: int) -> np.ndarray:
    return np.linspace(1, 0.05, steps)


def balanced(fraud: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """n indexes drawn at random, taking the classes in turn."""
    classes = [members for kind in (False, True) if len(members := np.flatnonzero(fraud == kind))]
    return np.stack([rng.choice(members, n) for members in classes], 1).ravel()[:n]


def step(
    layout: Layout,
    codebook: Codebook,
    training_set: TrainingSet,
    order: np.ndarray,
    paces: np.ndarray,
    training: Training,
    margin: Margin = FINE,
) -> Codebook:
    """The codebook after one step on each example in `order`."""
    new = codebook.copy()
    profiles, doubts, truth = training_set
    histograms = layout.table, layout.row_of_cell
    if training.rule == "paper":
        paper_steps(*histograms, profiles, truth, order, new.log_theta, new.fraud, new.rates, PAPER_RATE)
    elif new.complete:
        learned = new.log_theta, new.log_weights, new.fraud, new.use
        margin_steps(*histograms, profiles, doubts, truth, order, paces, margin, *learned)
    return new


def make_room(
    layout: Layout, codebook: Codebook | None, training_set: TrainingSet, prior: np.ndarray, training: Training
) -> Codebook:
    """Add a prototype at the training_set's first example if the codebook misjudges it, or lacks its class.

    A full class first retires its least used prototype, provided that one has fallen idle.
    The paper's rule takes each class's first examples as its prototypes.
    """
    profile = training_set.profiles[0]
    kind = bool(training_set.fraud[0])

    def at_the_example() -> Codebook:
        return Codebook.of(layout, centre(layout, profile[None], prior)[None], np.array([kind]), PAPER_RATE)

    if codebook is None:
        return at_the_example()
    own = (codebook.fraud == kind).nonzero()[0]
    most = training.most_prototypes(len(layout.histograms))
    if training.rule == "paper" or not codebook.complete:
        return codebook.joined(at_the_example()) if len(own) < most else codebook
    if codebook.fraud[(codebook.table(layout) @ profile).argmin()] == kind:
        return codebook
    if len(own) >= most:
        idlest = own[codebook.use[own].argmin()]
        if codebook.use[idlest] > IDLE * codebook.use[own].mean():
            return codebook
        codebook = codebook.pick(np.delete(np.arange(len(codebook)), idlest))
    added = at_the_example()
    added.use[0] = codebook.use.mean()
    return codebook.joined(added)
