import pickle
from dataclasses import fields, replace
from functools import cached_property

import numpy as np
import pytest
from scipy.special import expit, log_softmax, rel_entr, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from dialwatch_core.learning import lvq
from dialwatch_core.learning.examples import auc, calibrate, cells_of
from dialwatch_core.learning.training import Training
from dialwatch_core.model.codebook import Codebook, divergences
from dialwatch_core.model.model import Model
from dialwatch_core.model.profiles import Layout
from dialwatch_core.windows.channels import ALL_CELLS, DURATION, HISTOGRAM_NAMED
from dialwatch_core.windows.shape import Shape

PAPER = Shape(60, ("minute",))
LAYOUT = Layout.of(PAPER)


def minute_cells(*counts):
    cells = np.zeros((len(counts), ALL_CELLS), np.int32)
    cells[:, :4] = counts
    cells[:, DURATION] = 50
    return cells


def minute_book(weights, fraud, rate=0.5):
    log_theta = np.zeros((len(fraud), ALL_CELLS))
    log_theta[:, :4] = log_softmax(weights, axis=2).reshape(-1, 4)
    return Codebook.of(LAYOUT, log_theta, np.array(fraud), rate)


@pytest.mark.parametrize("seed", range(20))
def test_the_papers_step_is_the_winners_likelihood_gradient(seed):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(4, 2, 2))
    counts = rng.integers(1, 500, 4)
    truth = bool(seed % 2)
    p = counts.reshape(2, 2) / counts.sum()
    classes = [False, False, True, True]

    def likelihood(w):
        return (p * log_softmax(w, axis=1)).sum()

    winner = np.argmax([likelihood(w) for w in weights])
    nudges = 1e-6 * np.eye(4).reshape(4, 2, 2)
    gradient = [(likelihood(weights[winner] + h) - likelihood(weights[winner] - h)) / 2e-6 for h in nudges]
    sign = 1 if classes[winner] == truth else -1
    expected = weights.copy()
    expected[winner] += sign * 0.3 * np.reshape(gradient, (2, 2))

    training_set = lvq.TrainingSet.of(LAYOUT, minute_cells(counts), [truth])
    codebook = lvq.step(
        LAYOUT, minute_book(weights, classes, 0.3), training_set, np.array([0]), np.ones(1), Training("paper")
    )
    assert codebook.log_theta[:, :4] == pytest.approx(log_softmax(expected, axis=2).reshape(4, 4), abs=1e-6)
    assert codebook.rates.tolist() == pytest.approx([0.3 / (1 + sign * 0.3) if k == winner else 0.3 for k in range(4)])


def test_the_score_is_the_ratio_of_weighted_divergences(trained, gathered):
    cells = cells_of(gathered.examples[::9])
    codebook = trained.codebook
    for row, score in zip(cells, trained.judge(cells)["score"], strict=True):
        distances = np.zeros(len(codebook))
        for h, histogram in enumerate(trained.layout.histograms):
            n = row[histogram.cells].reshape(histogram.kind.rows, -1)
            theta = np.exp(codebook.log_theta[:, histogram.cells]).reshape(-1, *n.shape)
            kl = rel_entr(n, n.sum(1, keepdims=True) * theta).sum((1, 2))
            distances += (
                np.exp(codebook.log_weights[:, h]) * kl / (n.sum() // (10 if histogram.channel == "minute" else 1) + 10)
            )
        dn = distances[~codebook.fraud].min()
        df = distances[codebook.fraud].min()
        doubt = 0.3 / (1 + row[DURATION : DURATION + 7].sum())
        assert score == pytest.approx((dn + doubt) / (dn + df + 2 * doubt), abs=1e-3)


@pytest.mark.parametrize("rule", ["margin", "paper"])
@pytest.mark.parametrize("classes", [[False, True], [True, True]])
def test_identical_prototypes_extreme_windows_and_one_class_stay_finite(rule, classes):
    cells = minute_cells([60, 0, 0, 0], [0, 0, 0, 60], [0, 30, 30, 0], [60, 0, 0, 0])
    training_set = lvq.TrainingSet.of(LAYOUT, cells, classes * 2)
    for start in (
        minute_book(np.zeros((2, 2, 2)), classes),
        lvq.start_codebook(LAYOUT, training_set, Training(rule)),
    ):
        for codebook in (start, lvq.train(LAYOUT, start, training_set, Training(rule))):
            (model := replace(Model.blank(PAPER), codebook=codebook)).check()
            assert all(0 <= score <= 1 for score in model.judge(cells)["score"])


def test_a_changed_model_keeps_just_the_tables_that_are_still_true(trained):
    tables = [name for name, value in vars(Model).items() if isinstance(value, cached_property)]

    def tables_of(model):
        return [pickle.dumps(getattr(model, name)) for name in tables]

    model = replace(trained)
    tables_of(model)
    other = replace(
        Model.blank(replace(trained.shape, window_minutes=60)),
        intruders=trained.intruders[:-1],
        patterns=trained.patterns[:-1],
        threshold=0.123,
    )
    for field in fields(Model):
        change = {field.name: getattr(other, field.name)}
        if field.name == "shape":
            change["codebook"] = None
        assert tables_of(model.changed(**change)) == tables_of(replace(model, **change)), field.name
    assert tables_of(other.after(model)) == tables_of(other)
    assert (
        model.changed(codebook=None).chains is pickle.loads(pickle.dumps(trained)).after(model).chains is model.chains
    )
    with pytest.raises(TypeError, match="has no"):
        model.changed(versions=1)


def test_margin_steps_follow_their_formulas(trained, gathered):
    layout, codebook = trained.layout, trained.codebook
    examples = lvq.TrainingSet.of(layout, cells_of(gathered.examples[:12]), np.arange(12) % 2 == 0)
    log_theta, weights = codebook.log_theta.copy(), np.exp(codebook.log_weights)
    for profile, doubt, fraud in zip(*examples, strict=True):
        profile = profile.astype(float)
        parts = weights * [divergences(layout, profile, one) for one in log_theta]
        distances = doubt + parts.sum(1)
        right, wrong = (np.where(codebook.fraud == kind, distances, np.inf).argmin() for kind in (fraud, not fraud))
        near, far = distances[[right, wrong]]
        pull = 0.7 * expit(-lvq.FINE.sharpness * (far - near) / (far + near)) * 2 / (far + near)
        for k, step in (right, lvq.FINE.rate * pull * far), (wrong, -lvq.FINE.rate * pull * near):
            for histogram in layout.histograms:
                for row in np.arange(ALL_CELLS)[histogram.cells].reshape(histogram.kind.rows, -1):
                    if mass := profile[row].sum():
                        gradient = np.minimum(profile[row] / mass / np.exp(log_theta[k, row]) - 1, 3)
                        moved = log_theta[k, row] + step * min(mass, 1) * gradient
                        log_theta[k, row] = np.maximum(log_softmax(moved), -18)
        change = 0.05 * pull * 2 / (far + near) * np.array([-far * parts[right], near * parts[wrong]])
        shared = np.exp(0.4 * change.sum(0)) * len(weights) / weights.sum()
        weights[[right, wrong]] *= np.exp(0.6 * change)
        weights = np.maximum(weights * shared, 1e-4)
    stepped = lvq.step(layout, codebook, examples, np.arange(12), np.full(12, 0.7), Training())
    assert stepped.log_theta == pytest.approx(log_theta, abs=1e-9)
    assert stepped.log_weights == pytest.approx(np.log(weights), abs=1e-9)


def test_a_blend_weighs_each_prototype_by_its_share_and_its_weights():
    one = minute_book(np.log([[[0.9, 0.1], [0.5, 0.5]]]), [True])
    other = minute_book(np.log([[[0.1, 0.9], [0.5, 0.5]]]), [True])
    other.log_weights += np.log(3)
    blend = one.blended(LAYOUT, other, 0.25)
    assert np.exp(blend.log_theta[0, :4]) == pytest.approx([0.5] * 4)
    assert np.exp(blend.log_weights[0]) == pytest.approx([1.5])


def test_backing_off_ranks_better_when_examples_have_few_calls():
    """Only the pauses tell the classes apart. The hours and lengths of ten calls are accidents."""
    shape = Shape(channels=("duration", "hours", "intervals"))
    layout = Layout.of(shape)
    rng = np.random.default_rng(0)

    def lines(fraud):
        cells = np.zeros((len(fraud), ALL_CELLS), np.int32)
        for name, size in ("window.duration", 7), ("window.hours", 6):
            cells[:, HISTOGRAM_NAMED[name].cells] = rng.multinomial(10, np.ones(size) / size, len(fraud))
        pauses = softmax(np.outer(fraud, np.linspace(0.8, -0.8, 7)), axis=1)
        cells[:, HISTOGRAM_NAMED["window.intervals"].cells] = rng.multinomial(9, pauses)
        return cells

    def ranking(codebook):
        truth = np.arange(4000) < 2000
        (model := replace(Model.blank(shape), codebook=codebook)).check()
        return auc(model.judge(lines(truth))["score"], truth)

    gains = []
    for _ in range(5):
        fraud = np.arange(200) < 15
        training_set = lvq.TrainingSet.of(layout, lines(fraud), fraud)
        fine = lvq.train(layout, lvq.start_codebook(layout, training_set, Training()), training_set, Training())
        gains.append(ranking(lvq.backed_off(layout, fine, training_set, Training())) - ranking(fine))
    assert np.mean(gains) > 0.02


def test_a_misjudged_example_takes_the_place_of_an_idle_prototype():
    quiet = [[5, 0], [0, 0]]
    busy = [[0, 0], [0, 5]]
    codebook = minute_book(np.array([quiet, busy, busy], float), [False, True, True])
    training_set = lvq.TrainingSet.of(LAYOUT, minute_cells([56, 2, 2, 0]), [True])
    prior = codebook.log_theta[0]
    assert len(lvq.make_room(LAYOUT, codebook, training_set, prior, Training(prototypes=3))) == 4
    assert lvq.make_room(LAYOUT, codebook, training_set, prior, Training(prototypes=2)) is codebook
    codebook.use[2] = 0.01
    renewed = lvq.make_room(LAYOUT, codebook, training_set, prior, Training(prototypes=2))
    assert len(renewed) == 3
    assert np.exp(renewed.log_theta[2, 0]) > 0.9


def test_auc_and_calibration_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.random(4000).round(2)
    fraud = rng.random(4000) < 1 / (1 + np.exp(1 - 8 * (scores - 0.5)))
    fitted = LogisticRegression(C=1e6).fit(scores[:, None] - 0.5, fraud)
    assert auc(scores, fraud) == pytest.approx(roc_auc_score(fraud, scores))
    assert calibrate(scores, fraud) == pytest.approx((fitted.coef_[0, 0], fitted.intercept_[0]), rel=0.03)
    assert calibrate(scores, ~fraud) is None
