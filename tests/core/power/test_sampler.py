"""The sampler draws from the model's posterior, and these checks notice when it does not."""

import functools

import numpy as np
import pytest
from scipy import stats

from dialwatch_core.power import chain as chain_module
from dialwatch_core.power import parameters as parameters_module
from dialwatch_core.power.chain import Chain
from dialwatch_core.power.likelihood import log_likelihood
from dialwatch_core.power.parameters import Parameters, Priors
from dialwatch_core.power.table import Observations, Theta
from tools.bench.gibbs import NumpyChain

ROWS = 5
ROLES = 3
EPSILON = 0.2
PRIORS = Priors(alpha=(2.0, 3.0), weight=1.5, level=0.8, gaussian=(0.5, 1.0, 4.0, 2.0))
# Levels of each column; 1 is Gaussian.
TABLES = {"bernoulli": (2, 2, 2), "categorical": (3, 4, 3), "gaussian": (1, 1, 1), "mixed": (2, 1, 3)}
Z_LIMIT = 4.5


class TinyModel:
    """The generative model, drawn forwards. It shares no code with the sampler."""

    def __init__(self, family):
        self.rng = np.random.default_rng(0)
        self.n_levels = np.array(TABLES[family])
        self.gaussian = np.flatnonzero(self.n_levels == 1)
        self.allowed = np.arange(max(2, self.n_levels.max()))[:, None] < self.n_levels

    def parameters(self):
        rng = self.rng
        d = len(self.n_levels)
        alpha = np.r_[1.0, rng.beta(*PRIORS.alpha, ROLES - 1)]
        weights = np.vstack([np.full(d, EPSILON), rng.dirichlet([PRIORS.weight] * d, ROLES - 1)])
        levels = np.zeros((ROLES, *self.allowed.shape))
        for j, count in enumerate(self.n_levels):
            levels[:, :count, j] = rng.dirichlet([PRIORS.level] * count, ROLES)
        mean, strength, shape, scale = PRIORS.gaussian
        deviation = rng.gamma(shape, 1 / scale, (ROLES, len(self.gaussian))) ** -0.5
        return Parameters(alpha, weights, Theta(levels, rng.normal(mean, deviation / strength**0.5), deviation))

    def table(self, parameters, active):
        rng = self.rng
        (_, weights, theta) = parameters
        d = len(self.n_levels)
        odds = active[:, :, None] * weights
        dominant = (odds / rng.exponential(size=odds.shape)).argmax(axis=1)
        odds = theta.levels[dominant, :, np.arange(d)]
        codes = (odds / rng.exponential(size=odds.shape)).argmax(axis=2).astype(np.int16)
        cells = dominant[:, self.gaussian], np.arange(len(self.gaussian))
        reals = np.ascontiguousarray(rng.normal(theta.mean[cells], theta.deviation[cells]))
        codes[-1, 1] = -1
        return Observations(codes, reals, self.gaussian)

    def likelihoods(self, theta, table):
        """f[i,j] for the table's first row."""
        f = theta.levels[:, table.codes[0], np.arange(len(self.n_levels))]
        f[:, self.gaussian] = stats.norm.pdf(table.reals[0], theta.mean, theta.deviation)
        return np.where(table.codes[0] < 0, 1.0, f)


def statistics(parameters, active, table):
    """Functions of the joint draw: each kind of variable, its spread, and its ties to the others."""
    alpha, weights, theta = parameters
    own = [alpha[1:], weights[1:], theta.levels[:, 0], theta.mean, np.log(theta.deviation)]
    z = (table.reals[0] - theta.mean) / theta.deviation
    fit = theta.levels[:, table.codes[0], np.arange(weights.shape[1])]
    fit[:, table.gaussian] = np.exp(-z * z / 2)
    ties = [active[:, 1:] * alpha[1:], fit, fit * active[0, :, None], fit * weights]
    return [part.mean() for part in [*own, *(part**2 for part in own), active, *ties] if part.size] + [
        weights[1:, 0].mean(),
        weights[1:, 1].mean(),
    ]


@functools.cache
def forward_statistics(family):
    model = TinyModel(family)
    forward = []
    for _ in range(2000):
        parameters = model.parameters()
        active = model.rng.random((ROWS, ROLES)) < parameters.alpha
        forward.append(statistics(parameters, active, model.table(parameters, active)))
    return np.array(forward)


def geweke_z(family, draws):
    """The largest z between forward draws and a chain that alternates a sweep with fresh data.

    Both have the model's joint distribution only if the sweep leaves the posterior invariant.
    """
    model = TinyModel(family)
    forward = forward_statistics(family)
    chained = []
    parameters = model.parameters()
    table = model.table(parameters, np.ones((ROWS, ROLES), dtype=bool))
    chain = Chain(model.rng, table, model.allowed, PRIORS, parameters)
    for _ in range(draws):
        chain.table = model.table(chain.parameters, chain.active)
        chain.sweep()
        chained.append(statistics(chain.parameters, chain.active, chain.table))
    batches = np.reshape(chained, (30, draws // 30, -1)).mean(axis=1)
    variance = np.var(forward, axis=0) / len(forward) + batches.var(axis=0, ddof=1) / len(batches)
    return np.max(np.abs(np.mean(forward, axis=0) - batches.mean(axis=0)) / np.sqrt(variance + 1e-18))


@pytest.mark.parametrize("family", TABLES)
def test_sweep_keeps_the_joint_distribution(family):
    assert geweke_z(family, 2400) < Z_LIMIT


def tamper(monkeypatch, module, name, position, change):
    """Break a conditional by changing one of its arguments."""
    original = getattr(module, name)

    def broken(*arguments):
        return original(*arguments[:position], change(arguments[position]), *arguments[position + 1 :])

    monkeypatch.setattr(module, name, broken)


FAULTS = {
    "activation ignores alpha": (chain_module, "sweep_rows", 2, np.zeros_like),
    "alpha swaps its prior": (chain_module, "draw_alpha", 3, lambda prior: prior[::-1]),
    "weights ignore their counts": (chain_module, "draw_weights", 2, np.zeros_like),
    "levels count twice": (parameters_module, "draw_levels", 1, lambda counts: 2 * counts),
    "gaussians miscount": (parameters_module, "draw_gaussians", 1, lambda n: n + 1),
}


@pytest.mark.parametrize(
    ("family", "fault"),
    [
        ("bernoulli", "levels count twice"),
        ("categorical", "levels count twice"),
        ("gaussian", "gaussians miscount"),
        ("mixed", "activation ignores alpha"),
        ("mixed", "alpha swaps its prior"),
        ("mixed", "weights ignore their counts"),
    ],
)
def test_joint_distribution_exposes_a_broken_conditional(monkeypatch, family, fault):
    tamper(monkeypatch, *FAULTS[fault])
    assert geweke_z(family, 1800) > Z_LIMIT


def test_weight_exchanges_match_their_density():
    """Many roles with one conditional are replicates. The reference reweights Dirichlet draws."""
    rng = np.random.default_rng(0)
    copies = 4000
    dominated = np.array([0.0, 3, 10])
    exposure = np.array([1.0, 12, 6])
    weights = np.full((copies, 3), 1 / 3)
    for _ in range(40):
        weights = parameters_module.draw_weights(rng, weights, *np.tile([[dominated], [exposure]], (1, copies, 1)), 0.7)
    reference = rng.dirichlet(0.7 + dominated, 200_000)
    for power in (1, 2):
        exact = np.average(reference**power, axis=0, weights=np.exp(-reference @ exposure))
        assert (weights[1:] ** power).mean(axis=0) == pytest.approx(exact, abs=0.01)


def row_step_error(family, enumerate_patterns, chain_type=Chain, missing=False):
    """The largest gap between the row step, on many copies of one row, and exact enumeration."""
    model = TinyModel(family)
    copies = 100_000
    parameters = alpha, weights, theta = model.parameters()
    row = model.table(parameters, np.ones((2, ROLES), dtype=bool))
    if missing:
        row.codes[0, 1] = -1
    table = Observations(np.repeat(row.codes[:1], copies, 0), np.repeat(row.reals[:1], copies, 0), row.gaussian)
    chain = chain_type(model.rng, table, model.allowed, PRIORS, parameters)
    for _ in range(4):
        tally, total = chain.draw_rows()

    f = model.likelihoods(theta, table)
    seen = table.codes[0] >= 0
    patterns, joint = enumerate_patterns(f, weights, alpha)
    posterior = joint / joint.sum()
    num = patterns @ (weights * f)
    den = patterns @ weights
    gaps = [
        (chain.active[:, None] == patterns).all(axis=2).mean(axis=0) - posterior,
        tally.counts.sum(axis=1) / copies - (patterns.T * posterior) @ (1 / num) * weights * f * seen,
        (tally.exposure / copies - (patterns.T * posterior) @ (1 / den) * seen) * EPSILON,
        total / copies - posterior @ np.log(num / den).sum(axis=1),
    ]
    return max(np.abs(gap).max() for gap in gaps)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("family", TABLES)
def test_row_step_matches_enumeration(family, missing, enumerate_patterns):
    assert row_step_error(family, enumerate_patterns, missing=missing) < 0.008


@pytest.mark.parametrize("family", TABLES)
def test_enumeration_exposes_wrong_weights(monkeypatch, family, enumerate_patterns):
    tamper(monkeypatch, chain_module, "sweep_rows", 3, lambda weights: weights**0.8)
    assert row_step_error(family, enumerate_patterns) > 0.008


def test_benchmark_reference_makes_the_same_step(enumerate_patterns):
    assert row_step_error("bernoulli", enumerate_patterns, NumpyChain) < 0.008


@pytest.mark.parametrize("d", [1, 7, 1000, 2503])
def test_long_products_do_not_underflow(d):
    rng = np.random.default_rng(d)
    f = 10 ** rng.uniform(-200, 0, (2, d))
    weights = 10 ** rng.uniform(-12, 0, (2, d))
    alone = np.array([weights[0] * f[0], weights[0]])
    both = np.array([(weights * f).sum(0), weights.sum(0)])
    assert log_likelihood(alone, f, weights, 1, 0.0) == pytest.approx(np.log(f[0]).sum())
    assert log_likelihood(alone, f, weights, 1, 1.0) == pytest.approx(np.log(both[0] / both[1]).sum())
    assert log_likelihood(both, f, weights, 1, -1.0) >= np.log(f[0]).sum()
