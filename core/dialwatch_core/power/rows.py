"""The half of a sweep that visits the rows: draw c, then g and u, and tally what the parameters need.

Each random number is a hash of the sweep's key and its place in the table, so no result depends on which
thread takes a row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dialwatch_core.jit import inline, no_alloc, simd
from dialwatch_core.power.likelihood import add_role, clear, fill_likelihoods, log_likelihood
from dialwatch_core.power.table import MISSING, Floats, Observations, Theta

Flags = NDArray[np.bool_]


class Tally(NamedTuple):
    """Sums over rows. Missing values are in none of them."""

    counts: Floats  # (k, most levels, d): values that each role dominated
    moments: Floats  # (2, k, Gaussian columns): the sum of those values, and of their squares
    exposure: Floats  # (k, d): U[i,j] = sum_a c[a,i] u[a,j]


@inline
def _uniforms(place: int) -> tuple[float, float]:
    """Two numbers in (0, 1): 31 bits from each half of SplitMix64's output at `place`."""
    z = np.uint64(place) * np.uint64(0x9E37_79B9_7F4A_7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58_476D_1CE4_E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D0_49BB_1331_11EB)
    z ^= z >> np.uint64(31)
    high = np.int32(z >> np.uint64(33))
    low = np.int32(z & np.uint64(0x7FFF_FFFF))
    return (np.float64(high) + 0.5) * 2.0**-31, (np.float64(low) + 0.5) * 2.0**-31


@no_alloc
def _sum_active(f: Floats, weights: Floats, active: Flags, sums: Floats) -> float:
    """Fill `sums` from the active roles. Returns log p(x | c)."""
    clear(sums)
    for i in range(len(active)):
        if active[i]:
            add_role(sums, f, weights, i)
    return log_likelihood(sums, f, weights, 0, 0.0)


@no_alloc
def _draw_active(f: Floats, weights: Floats, log_odds: Floats, active: Flags, place: int, sums: Floats) -> float:
    """Draw each c[i] with weight alpha^c (1 - alpha)^(1 - c) prod_j num[j] / den[j].

    Returns log p(x | c), and leaves num and den in `sums`.
    """
    current = _sum_active(f, weights, active, sums)
    for i in range(1, len(active)):
        # The role is on if it raises the log-likelihood by more than this logistic variate.
        uniform = _uniforms(place + i)[0]
        needed = math.log(uniform / (1 - uniform)) - log_odds[i]
        if active[i]:
            # Most active roles stay so, and a bound in O(d) shows it without rebuilding the sums.
            if current - log_likelihood(sums, f, weights, i, -1.0) > needed:
                continue
            active[i] = False
            on = current
            current = _sum_active(f, weights, active, sums)
        else:
            on = log_likelihood(sums, f, weights, i, 1.0)
        if on - current > needed:
            active[i] = True
            current = on
            add_role(sums, f, weights, i)
    return current


@no_alloc
def _tally_row(
    table: Observations, row: int, f: Floats, weights: Floats, active: Flags, place: int, work: Floats, tally: Tally
) -> None:
    """Draw g[j] with odds c[i] w[i,j] f[i,j], and u[j] from Exponential(rate den[j])."""
    k, d = f.shape
    codes = table.codes[row]
    counts = tally.counts
    exposure = tally.exposure
    # Each is overwritten in place: num by a point in (0, num), den by u.
    point = work[0]
    u = work[1]
    dominant = work[2]
    for j in range(d):
        first, second = _uniforms(place + j)
        point[j] *= first
        dominant[j] = second  # borrowed: the logarithms are quicker in a loop of their own
    for j in range(d):
        u[j] = -simd.log(dominant[j]) / u[j] * (codes[j] != MISSING)
        dominant[j] = 0.0
    previous = 0
    for i in range(k):
        if active[i]:
            step = np.float64(i - previous)
            previous = i
            for j in range(d):
                dominant[j] += step * (point[j] > 0)
                point[j] -= weights[i, j] * f[i, j]
            for j in range(d):
                exposure[i, j] += u[j]

    for j in range(d):
        if codes[j] != MISSING:
            counts[np.uint32(dominant[j]), np.uint16(codes[j]), j] += 1
    for m in range(len(table.gaussian)):
        j = table.gaussian[m]
        if codes[j] != MISSING:
            value = table.reals[row, m]
            tally.moments[0, int(dominant[j]), m] += value
            tally.moments[1, int(dominant[j]), m] += value * value


@no_alloc
def sweep_rows(
    table: Observations,
    rows: tuple[int, int],
    log_odds: Floats,
    weights: Floats,
    theta: Theta,
    active: Flags,
    key: int,
    tally: Tally,
    f: Floats,
    work: Floats,
) -> float:
    """Redraw `active` for a range of rows and add them to `tally`. Returns the sum of log p(x | c).

    `f` (k, d) and `work` (3, d) are scratch.
    """
    k, d = weights.shape
    total = 0.0
    for row in range(rows[0], rows[1]):
        place = key + row * (k + d)
        total += fill_likelihoods(table, row, theta, f)
        total += _draw_active(f, weights, log_odds, active[row], place, work)
        _tally_row(table, row, f, weights, active[row], place + k, work, tally)
    return total
