"""Training in many passes: gather each verdict's counts in one run over the calls, then fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dialwatch.errors import UserError
from dialwatch.offline.replay import Replay, known_at
from dialwatch_core.calls import MINUTE, Calls
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.intruders import judged_among, teach_intruders
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.onset import lookahead_ms
from dialwatch_core.learning.patterns import runs_among, teach_patterns
from dialwatch_core.learning.refresh import fit_model
from dialwatch_core.learning.training import Training
from dialwatch_core.learning.unlabelled import SampledLines
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape


@dataclass
class Gathered:
    model: Model  # with the population and roles at the end of the calls, and no codebook
    examples: list[Example | None]  # one for each label; None where it has no calls
    sample: np.ndarray
    keys: np.ndarray  # of the sample's lines

    def unlabelled(self, examples: Iterable[Example]) -> np.ndarray:
        return SampledLines(self.keys, self.sample, (example.key for example in examples)).unlabelled


def gather(shape: Shape, batches: Iterable[Calls], labels: Sequence[Label], until: int, seed: int = 0) -> Gathered:
    """A label describes its `at`, or else the end of the calls."""
    lookahead = lookahead_ms(shape)
    no_alerts = Criteria(open_threshold=1.0, audits=0, horizon_minutes=lookahead // MINUTE + 1, refresh_minutes=0)
    replay = Replay(Model.blank(shape), no_alerts, Training(seed=seed), frozen=True)
    examples: list[Example | None] = [None] * len(labels)

    def seen_until(label: Label) -> int:
        """A fraud may start at `at`, and show only in the calls from then until it was known."""
        at = label.at or until
        return max(at, min(at + lookahead, label.known or until, until)) if label.may_be_a_start else at

    def take(i: int) -> None:
        label = labels[i]
        dated = Label(label.subscriber, label.fraud, at=label.at or until)
        examples[i] = replay.example(dated, known_at(label, until), seen_until(label))

    replay.run(batches, until, [(seen_until(label), partial(take, i)) for i, label in enumerate(labels)])
    replay.learner.freeze(False)
    replay.refreshes = True
    replay.refresh_now()
    sample = replay.learner.samples[0]
    return Gathered(replay.model, examples, sample.cells, sample.keys)


def fit(gathered: Gathered, training: Training) -> tuple[Model, list[Example], np.ndarray]:
    """The model, the examples that it learned, and their cross-validated scores. The latest verdict stands."""
    matched = sorted(filter(None, gathered.examples), key=lambda example: example.known_ms)
    examples = list({example.identity: example for example in matched}.values())
    classes = Counter(example.fraud for example in examples)
    if len(classes) < 2:
        raise UserError(
            f"training needs both classes, and {classes[True]} fraud and {classes[False]} normal labels "
            f"of {len(gathered.examples)} have calls in their window: check the numbers' spelling and --window"
        )
    model, scores = fit_model(gathered.model, examples, training, gathered.unlabelled(examples))
    intruders = teach_intruders(None, model.intruders, judged_among(examples), model.usual.shares)
    patterns = teach_patterns(model.patterns, runs_among(examples))
    return replace(model, intruders=intruders, patterns=patterns), examples, scores
