"""An analyst works a queue from no labels. Few verdicts, all on alerted lines, must not make the model worse."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from dialwatch.offline.training import Gathered
from dialwatch_core.learning.examples import Example, cells_of
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample, refresh
from dialwatch_core.learning.thresholds import FLAGGED_ABOVE
from dialwatch_core.learning.training import Training
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from tools.compare.ranking import gather
from tools.compare.scenarios import overlay

VERDICT_COUNTS = (2, 5, 10, 20, 50)
WRONG_SHARE = 0.1
CORRECTED_AFTER = 3  # more verdicts
PAGE = 5  # the analyst takes any of this many lines at the top of the queue
LINES = 2000


class Quality(NamedTuple):
    """Over the lines that have no verdict yet."""

    average_precision: float
    honest_flagged: float


def scores_of(model: Model, cells: np.ndarray) -> np.ndarray:
    return model.judge(cells, np.inf if model.basis == "codebook" else 0.0)["score"]


def quality(model: Model, cells: np.ndarray, fraud: np.ndarray) -> Quality:
    scores = scores_of(model, cells)
    return Quality(average_precision_score(fraud, scores), float((scores[~fraud] > FLAGGED_ABOVE).mean()))


def work_queue(
    gathered: Gathered, examples: list[Example], seed: int, counts: Collection[int] = VERDICT_COUNTS
) -> Iterator[tuple[int, Quality, Quality]]:
    """At each of the counts of verdicts: the count, the quality with them, and the quality with none."""
    rng = np.random.default_rng(seed)
    learner = Learner(gathered.model, Training(seed=seed))
    learner.take_sample(Sample(0, gathered.keys, gathered.sample, settled=True))
    cells = cells_of(examples)
    keys = np.array([example.key for example in examples], np.uint64)
    fraud = np.array([example.fraud for example in examples])
    waiting = np.arange(len(examples))
    corrections: dict[int, Example] = {}  # by the verdict after which each comes
    for count in range(1, max(counts) + 1):
        page = waiting[np.argsort(-scores_of(learner.model, cells[waiting]))[:PAGE]]
        example = examples[rng.choice(page)]
        waiting = waiting[keys[waiting] != np.uint64(example.key)]
        if rng.random() < WRONG_SHARE:
            corrections[count + CORRECTED_AFTER] = replace(example, known_ms=example.known_ms + 1)
            example = replace(example, fraud=not example.fraud)
        learner.learn(example)
        if correction := corrections.pop(count, None):
            learner.learn(correction)
            job = learner.plan_refresh()
            assert job is not None
            learner.finish_refresh(refresh(replace(job, sample=job.sample[:0])))  # the roles would not change
        if count in counts:
            rest = (cells[waiting], fraud[waiting])
            yield count, quality(learner.model, *rest), quality(gathered.model, *rest)


def few_verdicts(seed: int) -> dict[str, dict[str, float]]:
    gathered, examples = gather(overlay(seed, train_lines=50, test_lines=LINES).test, Shape(), seed)
    return {
        f"queue, {count} verdicts": {
            "average precision": taught.average_precision,
            "average precision, against none": taught.average_precision / untaught.average_precision,
            "honest lines flagged": taught.honest_flagged,
            "honest lines flagged, with none": untaught.honest_flagged,
        }
        for count, taught, untaught in work_queue(gathered, examples, seed)
    }
