"""Time a NIPS-size Gibbs sweep against the same sweep in vectorised NumPy.

    python -m tools.bench.gibbs

The table is simulated, so that no data set is needed. Both sides start from one warmed-up state, work in
float64 and share the code that draws the parameters. The NumPy side has no loop over rows or attributes.
"""

import json
import statistics
import time

import numba
import numpy as np

from dialwatch_core.power.chain import Chain, block_mapper, cold_start
from dialwatch_core.power.parameters import Priors, log_odds
from dialwatch_core.power.rows import Tally
from dialwatch_core.power.table import Columns, Floats

ROWS = 1500
COLUMNS = 1000
ROLES = 21
WARM_UP_SWEEPS = 30
ROUNDS = 7
SWEEPS_A_ROUND = 20  # compiled ones, which take about as long as one in NumPy
PAUSE_SECONDS = 0.3  # after a matrix product, OpenBLAS's idle threads keep a core busy for a moment


class NumpyChain(Chain):
    """The chain with its row step in NumPy, for Bernoulli tables without missing values."""

    def draw_rows(self) -> tuple[Tally, float]:
        alpha, weights, theta = self.parameters
        k, d = weights.shape
        x = self.table.codes == 1
        active = self.active
        odds = log_odds(alpha)
        mass_0 = weights * theta.levels[:, 0]
        mass_1 = weights * theta.levels[:, 1]

        num = np.where(x, active @ mass_1, active @ mass_0)
        den = active @ weights
        current = np.log(num / den).sum(axis=1)
        for i in range(1, k):
            sign = np.where(active[:, i], -1.0, 1.0)
            flipped_num = num + sign[:, None] * np.where(x, mass_1[i], mass_0[i])
            flipped_den = den + sign[:, None] * weights[i]
            flipped = np.log(flipped_num / flipped_den).sum(axis=1)
            flip = self.rng.logistic(size=len(x)) < flipped - current + sign * odds[i]
            active[flip, i] ^= True
            num[flip] = flipped_num[flip]
            den[flip] = flipped_den[flip]
            current[flip] = flipped[flip]

        point = self.rng.random(x.shape) * num
        counts = np.empty((k, 2, d))
        for i in range(k):
            rows = np.flatnonzero(active[:, i])
            ones = x[rows]
            before = point[rows]
            point[rows] = after = before - np.where(ones, mass_1[i], mass_0[i])
            dominates = (before >= 0) & (after < 0)
            counts[i, 1] = (dominates & ones).sum(axis=0)
            counts[i, 0] = dominates.sum(axis=0) - counts[i, 1]
        exposure = active.T @ (self.rng.standard_exponential(x.shape) / den)
        return Tally(counts, np.zeros((2, k, 0)), exposure), float(current.sum())


def simulated_table(rng: np.random.Generator) -> Floats:
    """Rows from a POWER model whose roles are about as common as those of the NIPS papers."""
    active = rng.random((ROWS, ROLES)) < 0.25
    weights = rng.dirichlet(np.full(COLUMNS, 0.3), ROLES)
    active[:, 0] = True
    weights[0] = 1 / COLUMNS
    ones = active @ (weights * rng.beta(0.5, 1.4, weights.shape)) / (active @ weights)
    return (rng.random(ones.shape) < ones).astype(np.float64)


def milliseconds_a_sweep(chain: Chain, sweeps: int) -> float:
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    for _ in range(sweeps):
        chain.sweep()
    return (time.perf_counter() - began) * 1000 / sweeps


def measure() -> dict[str, float]:
    """Median sweep times. The two sides take turns, so that a busy machine slows both."""
    rng = np.random.default_rng(0)
    threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    matrix = simulated_table(rng)
    columns = Columns.of(matrix, "bernoulli", None)
    table = columns.encode(matrix)
    priors = Priors((1, 1), 1, 1, (0, 1, 1, 1))
    start = cold_start(rng, table, columns.allowed, ROLES, 1 / COLUMNS)
    with block_mapper(table, threads) as mapper:
        compiled = Chain(rng, table, columns.allowed, priors, start, mapper)
        milliseconds_a_sweep(compiled, WARM_UP_SWEEPS)
        reference = NumpyChain(rng, table, columns.allowed, priors, compiled.parameters)
        reference.active = compiled.active.copy()
        rounds = [
            (milliseconds_a_sweep(compiled, SWEEPS_A_ROUND), milliseconds_a_sweep(reference, 1)) for _ in range(ROUNDS)
        ]
    numba_ms, numpy_ms = (statistics.median(side) for side in zip(*rounds, strict=True))
    return {"gibbs_vs_numpy": numpy_ms / numba_ms, "numba_ms": numba_ms, "numpy_ms": numpy_ms, "threads": threads}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
