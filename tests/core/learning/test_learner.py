from dataclasses import replace

import numpy as np
import pytest

from dialwatch_core.calls import DAY
from dialwatch_core.learning import learner as learner_module
from dialwatch_core.learning.examples import auc, cells_of
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample, refresh
from dialwatch_core.learning.training import Training


@pytest.fixture
def examples(gathered):
    return [gathered.examples[i] for i in np.random.default_rng(0).permutation(len(gathered.examples))]


@pytest.fixture
def learner(gathered):
    learner = Learner(gathered.model, Training())
    learner.take_sample(Sample(0, gathered.keys, gathered.sample, True))
    return learner


def teach(learner, examples):
    return [learner.learn(example) for example in examples]


def quality(model, examples):
    return auc(model.judge(cells_of(examples))["score"], np.array([example.fraud for example in examples]))


def test_it_learns_one_label_at_a_time_from_none(learner, examples):
    assert learner.model.basis == "novelty"
    version = learner.model.version
    teach(learner, examples[:120])
    learner.settle()
    assert (learner.model.basis, learner.model.version - version, learner.model.labels) == ("codebook", 120, 120)
    assert quality(learner.model, examples[120:]) > 0.85
    assert learner.model.probability(0.8) > 0.5 > learner.model.probability(0.2)


def test_a_repeat_is_learned_once_and_the_latest_verdict_stands(learner, examples):
    first = examples[0]
    flipped = replace(first, fraud=not first.fraud, known_ms=first.known_ms + 1)
    assert teach(learner, [first, first, flipped, first, flipped]) == ["learned", "repeated", "corrected"] + 2 * [
        "repeated"
    ]
    assert [example.fraud for example in learner.examples.values()] == [flipped.fraud]


@pytest.mark.parametrize("change", ["correction", "erasure"])
def test_a_rebuild_leaves_no_trace_of_a_withdrawn_verdict(gathered, examples, change):
    books = []
    for cells in (examples[1].cells, examples[2].cells):
        learner = Learner(gathered.model, Training())
        wrong = replace(examples[0], key=7, cells=cells)
        teach(learner, [wrong, *examples[3:40]])
        if change == "erasure":
            learner.forget(7)
        else:
            learner.learn(replace(examples[0], key=7, fraud=not wrong.fraud, known_ms=wrong.known_ms + 1))
        learner.finish_refresh(done := refresh(learner.plan_refresh()))
        assert (done.gate, learner.progress.withdrawn) == ("rebuilt", 0)
        books.append(learner.model.codebook.log_theta)
    assert np.array_equal(*books)


@pytest.mark.parametrize(("live_is_perfect", "gate"), [(True, "rejected"), (False, "accepted")])
def test_the_gate_compares_with_scores_given_before_learning(learner, examples, live_is_perfect, gate):
    teach(learner, examples)
    for example in learner.examples.values():
        example.score_before = float(example.fraud == live_is_perfect)
    live = learner.model.codebook
    learner.finish_refresh(done := refresh(learner.plan_refresh()))
    assert (done.gate, learner.model.codebook is live) == (gate, live_is_perfect)


def test_labels_that_come_during_a_refresh_are_not_lost(learner, examples):
    teach(learner, examples[:100])
    learner.progress.withdrawn = 1
    done = refresh(learner.plan_refresh())
    before = replace(learner.model, codebook=done.candidate)
    scores = before.judge(cells_of(examples[100:]))["score"]
    surprise = replace(examples[100 + np.argmin(scores)], fraud=True)
    teach(learner, [replace(surprise, key=key) for key in range(10)])
    learner.finish_refresh(done)
    assert scores.min() < 0.5 < learner.model.judge(surprise.cells[None])["score"][0]


def test_a_frozen_model_catches_up_on_resuming(learner, examples):
    teach(learner, examples[:20])
    learner.freeze(True)
    frozen = learner.model
    teach(learner, examples[20:30])
    learner.survey()
    assert (learner.model, learner.plan_refresh()) == (frozen, None)
    learner.freeze(False)
    assert learner.model.labels == 30


def test_verdicts_stored_while_frozen_are_learned_after_a_rollback(learner, examples):
    teach(learner, examples[:20])
    earlier = learner.model
    teach(learner, examples[20:25])
    learner.freeze(True)
    teach(learner, examples[25:28])
    learner.adopt(earlier, earlier=True)
    learner.freeze(False)
    assert learner.model.labels == 23


def test_a_rollback_does_not_shield_an_erased_example_but_does_undo_an_import(learner, examples, trained):
    teach(learner, examples[:20])
    learner.adopt(own := learner.model, earlier=True)
    learner.forget(examples[0].key)
    assert learner.plan_refresh().origin is None
    learner.adopt(trained)
    assert learner.plan_refresh().origin is trained.codebook
    learner.adopt(own, earlier=True)
    assert learner.plan_refresh().origin is own.codebook


def test_a_rollback_holds_through_a_rebuild_and_a_restore(learner, gathered, examples):
    teach(learner, examples[:20])
    earlier = learner.model
    teach(learner, examples[20:30])
    learner.adopt(earlier, earlier=True)
    restored = Learner(learner.model, Training(), learner.progress)
    restored.restore(list(learner.changed.values()))
    restored.withdraw(examples[0])
    never_taught = Learner(gathered.model, Training())
    teach(never_taught, examples[:20])
    never_taught.withdraw(examples[0])
    assert np.array_equal(*(refresh(one.plan_refresh()).candidate.log_theta for one in (restored, never_taught)))


def test_a_verdict_that_was_rolled_back_counts_only_when_it_is_given_again(learner, examples):
    blank = learner.model
    first, second, third = examples[:3]
    teach(learner, examples[:3])
    learner.adopt(blank, earlier=True)
    assert learner.outcome_for(first, False, learner.learn(first)) == "set_aside"
    assert (learner.learn(replace(first, known_ms=first.known_ms + 1)), learner.model.labels) == ("learned", 1)
    assert (learner.withdraw(second), learner.progress.withdrawn) == ("withdrawn", 0)
    learner.forget(third.key)
    assert (learner.set_aside, learner.changed[second.identity], learner.changed[third.identity]) == ({}, None, None)


def test_after_any_rollbacks_the_examples_are_those_that_the_version_had(learner, examples):
    rng = np.random.default_rng(0)
    had = [(learner.model, set())]
    for step in range(60):
        if rng.random() < 0.3:
            model, expected = had[rng.integers(len(had))]
            learner.adopt(model, earlier=True)
        else:
            example = examples[rng.integers(15)]
            learner.learn(replace(example, known_ms=step))
            expected = had[-1][1] | {example.identity}
        assert learner.examples.keys() == expected
        had.append((learner.model, expected))


def test_stored_examples_are_bounded_and_the_rarer_class_stays(learner, examples, monkeypatch):
    monkeypatch.setattr(learner_module, "MOST_EXAMPLES", 30)
    teach(learner, [replace(example, fraud=i < 3) for i, example in enumerate(examples[:60])])
    assert (len(learner.examples), sum(example.fraud for example in learner.examples.values())) == (30, 3)


def test_role_numbers_survive_a_refresh(learner):
    before = learner.model.roles
    learner.finish_refresh(refresh(learner.plan_refresh()))
    old, new = ((roles.theta * roles.weights[:, :, None]).reshape(12, -1) for roles in (before, learner.model.roles))
    common = [role for role in before.used if before.alpha[role] > 0.05]
    assert len(common) >= 3
    assert [int(np.abs(new - old[role]).sum(1).argmin()) for role in common] == common


def test_a_weekend_does_not_replace_fridays_sample_but_a_lasting_lull_does(gathered):
    learner = Learner(gathered.model, Training())
    rows = []
    for day, lines in enumerate([200, 40, 40, 190, 40, 40, 40, 40, 40], 1):
        learner.take_sample(Sample(0, gathered.keys[:lines], gathered.sample[:lines], True, at_ms=day * DAY))
        rows.append(len(learner.samples[0].keys))
    assert rows == [200, 200, 200, 190, 190, 190, 190, 190, 40]


def test_a_sampled_line_is_unlabelled_while_no_stored_example_is_about_it(learner, gathered, examples):
    rng = np.random.default_rng(0)
    for _ in range(80):
        key = int(rng.choice(gathered.keys[:4]))
        example = replace(examples[0], key=key, moment_ms=int(rng.integers(2)), fraud=bool(rng.integers(2)))
        [learner.learn, learner.learn, learner.withdraw][rng.integers(3)](example)
        if rng.random() < 0.1:
            learner.take_sample(Sample(0, gathered.keys, gathered.sample, True))
        judged = {key for key, _ in learner.examples}
        expected = gathered.sample[[key not in judged for key in gathered.keys.tolist()]]
        assert np.array_equal(learner.plan_refresh().lines, expected)
