"""The Gibbs chain: where it starts, and one sweep.

In the authors' conditionals a role cannot switch off while it dominates any attribute, so their chain barely moves.
This one has the same posterior. It draws each row's roles with the dominant ones summed out; then the dominant roles,
and an exponential variable that cancels the weights' denominator; then alpha and theta. Last, it moves the weights by
Metropolis exchanges between pairs of attributes.

A cold start can learn a role as its own absence. So halfway through the burn-in, each common role is tried the other
way round, and the likelier form is kept.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from dialwatch_core.jit import aligned_copy, aligned_zeros
from dialwatch_core.power.parameters import Memory, Parameters, Priors, draw_alpha, draw_theta, draw_weights, log_odds
from dialwatch_core.power.rows import Flags, Tally, sweep_rows
from dialwatch_core.power.table import MISSING, Floats, Observations, Theta

Mapper = Callable[..., Iterator[Any]]

MAX_BLOCKS = 64
LEAST_BLOCK_ROWS = 180  # a block has its own tally to clear and add up
LEAST_BLOCK_CELLS = 10_000  # less work than this is not worth handing to a thread
FIRST_ALPHA = 0.2
SETTLING_PASSES = 3
SUSPECT_ALPHA = 0.45  # a role this common may stand for the absence of another
TRIAL_SWEEPS = 15


def row_blocks(n: int, d: int) -> list[tuple[int, int]]:
    """Ranges of rows. They depend on the table's shape alone, so sums round alike at any thread count."""
    count = max(1, min(n // LEAST_BLOCK_ROWS, n * d // LEAST_BLOCK_CELLS, MAX_BLOCKS))
    return list(pairwise(n * block // count for block in range(count + 1)))


@contextmanager
def block_mapper(table: Observations, threads: int) -> Iterator[Mapper]:
    """A `map` to run over the table's blocks. The kernels release the GIL."""
    if threads == 1 or len(row_blocks(*table.codes.shape)) == 1:
        yield map
    else:
        with ThreadPoolExecutor(threads, thread_name_prefix="power") as pool:
            yield pool.map


def cold_start(rng: Generator, table: Observations, allowed: Flags, n_roles: int, epsilon: float) -> Parameters:
    """Role 0 is the whole table's distribution. Each other role is that, moved a little towards one random row."""
    n, d = table.codes.shape
    counts = np.stack([(table.codes == level).sum(axis=0) for level in range(len(allowed))])
    overall = (counts + 1.0) * allowed
    overall /= overall.sum(axis=0)
    chosen = rng.choice(n, n_roles, replace=n < n_roles)
    codes = table.codes[chosen]
    codes[0] = MISSING
    levels = overall + 0.25 * (codes[:, None] == np.arange(len(allowed))[:, None])
    mean = np.where(codes[:, table.gaussian] == MISSING, 0.0, 0.5 * table.reals[chosen])
    theta = Theta(levels / levels.sum(axis=1, keepdims=True), np.ascontiguousarray(mean), np.ones(mean.shape))
    alpha = np.full(n_roles, FIRST_ALPHA)
    weights = np.full((n_roles, d), 1 / d)
    alpha[0] = 1.0
    weights[0] = epsilon
    return Parameters(alpha, weights, theta)


def complement(parameters: Parameters, role: int, gaussian: np.ndarray) -> Parameters:
    """Make a role stand for its own absence.

    The role takes the default role's theta. The default takes the role's wherever the role outweighed it.
    """
    alpha, weights, (levels, mean, deviation) = parameters
    alpha = alpha.copy()
    alpha[role] = 1 - alpha[role]
    strong = weights[role] > weights[0]

    def traded(part: Floats, where: Flags) -> Floats:
        result = part.copy()
        result[role] = part[0]
        result[0] = np.where(where, part[role], part[0])
        return result

    theta = Theta(traded(levels, strong), traded(mean, strong[gaussian]), traded(deviation, strong[gaussian]))
    return Parameters(alpha, weights, theta)


class RowChunk:
    """A range of rows with its own tally and scratch arrays. Clearing these for each sweep is faster than new ones."""

    def __init__(self, rows: tuple[int, int], theta: Theta) -> None:
        k, _, d = theta.levels.shape
        self.rows = rows
        self.tally = Tally(np.empty(theta.levels.shape), np.empty((2, *theta.mean.shape)), aligned_zeros((k, d)))
        self.scratch = aligned_zeros((k, d)), aligned_zeros((3, d))


class Chain:
    """The state of the sampler: the parameters, and which roles are active in each row."""

    def __init__(
        self,
        rng: Generator,
        table: Observations,
        allowed: Flags,
        priors: Priors,
        start: Parameters,
        mapper: Mapper = map,
        memory: Memory | None = None,
    ) -> None:
        self.rng = rng
        self.table = table
        self.allowed = allowed
        self.priors = priors
        self.parameters = start
        self.memory = memory
        self.mapper = mapper
        self.blocks = [RowChunk(rows, start.theta) for rows in row_blocks(*table.codes.shape)]
        self.active = rng.random((len(table.codes), len(start.alpha))) < start.alpha
        # The rows' roles are random so far. Drawing the parameters from them now would wipe out a warm start.
        for _ in range(SETTLING_PASSES):
            self.draw_rows()

    def sweep(self) -> float:
        """Draw every variable once. Returns the mean over rows of log p(x | c)."""
        tally, log_likelihood = self.draw_rows()
        self.draw_parameters(tally)
        return log_likelihood / len(self.active)

    def try_complements(self) -> None:
        """Escape a trap of cold starts: the default absorbs a role, and another stands for its absence.

        Sweeps do not leave that mode. So each very common role is turned over for a few sweeps, and stays
        so if the data are then more likely. This is a search and not a Gibbs step: use it in burn-in only.
        """
        for role in np.flatnonzero(self.parameters.alpha > SUSPECT_ALPHA)[1:]:
            before = self._trial()
            saved = self.parameters, self.active.copy()
            self.parameters = complement(self.parameters, int(role), self.table.gaussian)
            self.active[:, role] ^= True
            if self._trial() < before:
                self.parameters, self.active = saved

    def _trial(self) -> float:
        """Sweep for a while. Returns the mean log-likelihood of the last three sweeps."""
        trace = [self.sweep() for _ in range(TRIAL_SWEEPS)]
        return float(np.mean(trace[-3:]))

    def draw_rows(self) -> tuple[Tally, float]:
        """Returns a tally, valid until the next call, and the sum over rows of log p(x | c)."""
        alpha, weights, theta = self.parameters
        weights = aligned_copy(weights)
        theta = theta._replace(levels=aligned_copy(theta.levels))
        odds = log_odds(alpha)
        key = int(self.rng.integers(2**62))

        def draw_block(block: RowChunk) -> float:
            for part in block.tally:
                part.fill(0)
            f, work = block.scratch
            return sweep_rows(self.table, block.rows, odds, weights, theta, self.active, key, block.tally, f, work)

        total = sum(self.mapper(draw_block, self.blocks))
        tally = self.blocks[0].tally
        for block in self.blocks[1:]:
            for whole, part in zip(tally, block.tally, strict=True):
                whole += part
        return tally, total

    def draw_parameters(self, tally: Tally) -> None:
        rows = float(len(self.active))
        active = self.active.sum(axis=0)
        if self.memory:
            rows = rows + self.memory.rows
            active = active + self.memory.active
            tally = Tally(*map(np.add, tally, self.memory.tally))
        dominated = tally.counts.sum(axis=1)
        self.parameters = Parameters(
            draw_alpha(self.rng, active, rows, self.priors.alpha),
            draw_weights(self.rng, self.parameters.weights, dominated, tally.exposure, self.priors.weight),
            draw_theta(self.rng, tally, self.allowed, self.table.gaussian, self.priors),
        )
