from dataclasses import replace

import numpy as np
import pytest

from dialwatch_core.learning.examples import Example, cells_of
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample, refresh
from dialwatch_core.learning.training import Training
from dialwatch_core.learning.unlabelled import with_population
from tools.compare.verdicts import work_queue


def learner_of(gathered, rule="margin"):
    learner = Learner(gathered.model, Training(rule))
    learner.take_sample(Sample(0, gathered.keys, gathered.sample, True))
    return learner


def by_novelty(gathered):
    """The sample's rows, from the most ordinary line to the oddest."""
    return gathered.sample[np.argsort(gathered.model.judge(gathered.sample)["plain"])]


def flagged(model, rows):
    scores = model.judge(rows, np.inf)["score"]
    return int((scores > max(model.threshold, 0.5)).sum())


def rebuild(learner):
    job = learner.plan_refresh()
    learner.finish_refresh(refresh(replace(job, sample=job.sample[:0])))


def test_a_queue_with_wrong_verdicts_is_never_much_worse_than_none(gathered):
    runs = [list(work_queue(gathered, gathered.examples, seed, (2, 5, 10, 20))) for seed in range(8)]
    ratios = np.array([[taught.average_precision / none.average_precision for _, taught, none in run] for run in runs])
    assert ratios.min() > 0.75
    assert ratios[:, -1].mean() > 1
    assert max(taught.honest_flagged - none.honest_flagged for run in runs for _, taught, none in run) < 0.06


def test_five_verdicts_and_a_correction_leave_the_population_alone(gathered):
    learner = learner_of(gathered)
    odd = by_novelty(gathered)[-5:]
    for key, cells in enumerate(odd):
        learner.learn(Example(key, 0, key < 4, 0, cells))
    learner.learn(Example(0, 0, False, 1, odd[0]))
    rebuild(learner)
    assert learner.model.codebook.has_population
    assert flagged(learner.model, gathered.sample) < 0.1 * len(gathered.sample)
    assert learner.refusals == []


def test_the_codebooks_share_of_the_score_grows_with_its_verdicts(gathered):
    learner = learner_of(gathered)
    keys = np.arange(len(gathered.sample), dtype=np.uint64)  # so that none has a verdict
    learner.take_sample(replace(learner.samples[0], keys=keys))
    shares = []
    for i in np.random.default_rng(0).permutation(len(gathered.examples)):
        learner.learn(gathered.examples[i])
        shares += [learner.model.codebook.share] if learner.model.basis == "codebook" else []
    assert shares == sorted(shares)
    assert shares[0] < 0.4 < 0.95 < shares[-1]

    cells = cells_of(gathered.examples)
    model = learner.model
    whole, part = (replace(model, codebook=replace(model.codebook, share=s)).judge(cells, np.inf) for s in (1, 0.25))
    assert part["score"] == pytest.approx(0.25 * whole["score"] + 0.75 * whole["plain"])


@pytest.mark.parametrize("rule", ["margin", "paper"])
def test_verdicts_that_blame_ordinary_lines_cannot_flag_everyone(gathered, rule):
    learner = learner_of(gathered, rule)
    rows = by_novelty(gathered)
    learner.learn(Example(0, 0, False, 0, rows[-1]))
    for key in range(1, 60):
        learner.learn(Example(key, 0, True, 0, rows[2 * key]))
        assert flagged(learner.model, rows) <= len(rows) / 4 + 0.02 * len(rows) + 10
    assert max(refusal.would_flag for refusal in learner.refusals) > 0.1 * len(rows)


def test_a_correction_takes_effect_though_its_rebuild_would_flag_too_many(gathered):
    learner = learner_of(gathered, "paper")  # which has no prototypes for the population to protect it
    rows = by_novelty(gathered)
    for key, (fraud, cells) in enumerate([(False, rows[-1]), (True, rows[-2]), (True, rows[0])]):
        learner.learn(Example(key, 0, fraud, 0, cells))
    assert learner.model.judge(rows[-2:-1])["score"][0] > 0.5
    learner.learn(Example(1, 0, False, 1, rows[-2]))
    learner.refusals.clear()
    rebuild(learner)
    assert len(learner.refusals) == 1
    assert flagged(learner.model, rows) < 0.1 * len(rows)
    assert learner.model.judge(rows[-2:-1])["score"][0] < 0.5


def test_a_fraud_with_no_verdict_gets_no_normal_prototype_of_its_own(gathered, trained):
    rows = by_novelty(gathered)
    lines = np.concatenate([rows[:60], rows[-1:]])
    layout = gathered.model.layout
    before = replace(trained.codebook, has_population=False)
    added = with_population(layout, before, lines, Training()).pick(np.arange(len(before), len(before) + 4))
    distances = (layout.profiles(lines) @ added.table(layout).T).min(1)
    assert distances.argmax() == len(lines) - 1
