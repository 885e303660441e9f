"""`infer_row` against the sum over every pattern of roles."""

import numpy as np
import pytest

from dialwatch_core.jit import no_alloc
from dialwatch_core.power.infer import infer_row


def infer(f, weights, alpha):
    active = np.full(len(alpha), np.nan)
    return infer_row(f, weights, alpha, active, np.full((4, f.shape[1]), np.nan)), active


def random_row(rng, k, d, levels=6):
    """A random categorical model, and the likelihoods of a row drawn from it."""
    alpha = np.r_[1.0, rng.uniform(0.05, 0.4, k - 1)]
    weights = np.vstack([np.full(d, 1 / d), rng.dirichlet(np.full(d, 0.5), k - 1)])
    theta = rng.dirichlet(np.full(levels, 0.3), (k, d))
    odds = np.einsum("i,ij,ijl->jl", rng.random(k) < alpha, weights, theta)
    x = (odds / rng.exponential(size=odds.shape)).argmax(axis=1)
    return np.ascontiguousarray(theta[:, np.arange(d), x]), weights, alpha


def errors(enumerate_patterns, f, weights, alpha):
    patterns, joint = enumerate_patterns(f, weights, alpha)
    score, active = infer(f, weights, alpha)
    assert active[0] == 1
    assert ((active >= 0) & (active <= 1)).all()
    return abs(score - np.log(joint.sum())), np.abs(active - joint @ patterns / joint.sum())[1:].mean()


@pytest.mark.parametrize(("k", "d"), [(4, 3), (6, 10), (12, 25), (8, 200)])
def test_close_to_enumeration(enumerate_patterns, k, d):
    rng = np.random.default_rng(k)
    score, active = np.mean([errors(enumerate_patterns, *random_row(rng, k, d)) for _ in range(300)], axis=0)
    print(f"{k} roles, {d} attributes: mean error {score:.3f} in log-likelihood, {active:.3f} in probability")
    assert score < 0.2
    assert active < 0.03


def test_exact_with_one_free_role(enumerate_patterns):
    rng = np.random.default_rng(0)
    for _ in range(50):
        assert max(errors(enumerate_patterns, *random_row(rng, 2, 4))) < 1e-9


def test_twin_roles_share_the_credit(enumerate_patterns):
    f = np.repeat([[0.1], [0.9], [0.9]], 10, axis=1)
    weights = np.repeat([[0.001], [0.1], [0.1]], 10, axis=1)
    assert max(errors(enumerate_patterns, f, weights, np.array([1, 0.2, 0.2]))) < 1e-9


def test_row_with_every_value_missing_keeps_the_prior():
    _, weights, _ = random_row(np.random.default_rng(0), 6, 5)
    alpha = np.array([1, 0, 0.2, 0.5, 0.9, 1])
    score, active = infer(np.ones((6, 5)), weights, alpha)
    assert score == pytest.approx(0, abs=1e-9)
    assert active == pytest.approx(alpha, abs=1e-9)


def test_impossible_value_scores_low_but_finite():
    f, weights, alpha = random_row(np.random.default_rng(0), 6, 5)
    f[:, 2] = 0
    score, active = infer(f, weights, alpha)
    assert -1000 < score < -700
    assert np.isfinite(active).all()


def test_callable_from_a_kernel_without_the_runtime():
    @no_alloc
    def caller(f, w, alpha, active, scratch):
        return infer_row(f, w, alpha, active, scratch)

    row = random_row(np.random.default_rng(0), 12, 25)
    assert caller(*row, np.empty(12), np.empty((4, 25))) == infer(*row)[0]
