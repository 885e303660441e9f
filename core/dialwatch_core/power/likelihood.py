"""The likelihood of one row given its active roles. Nothing here allocates.

Rows 0 and 1 of `sums` are num and den. Roles are only ever added to them: subtracting one that explains a
value far better than the others would leave nothing but rounding error.
"""

import math

import numpy as np

from dialwatch_core.jit import inline, no_alloc, reordered
from dialwatch_core.jit.simd import LOG_2, split
from dialwatch_core.power.table import MISSING, Floats, Observations, Theta

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
LEAST_LOG_DENSITY = -500.0  # relative to the best role; keeps num above zero
ROUNDING = 1e-13  # bounds the relative error of a sum over roles
LEAST_DEN = 1e-300  # when a role is subtracted, the allowance for rounding can take den below zero
MANTISSAS_A_PRODUCT = 1000  # each is below 2, and a float64 holds 2**1023


@no_alloc
def fill_likelihoods(table: Observations, row: int, theta: Theta, f: Floats) -> float:
    """Set f[i,j] to the likelihood of the row's value j under role i, or to 1 where it is missing.

    Gaussian densities are divided by their column's largest. Returns the log of all that was divided out.
    """
    k, d = f.shape
    codes = table.codes[row]
    levels = theta.levels
    for i in range(k):
        if levels.shape[1] == 2:  # a sum compiles to SIMD; a choice or an indexed load does not
            for j in range(d):
                code = codes[j]
                f[i, j] = (code == 0) * levels[i, 0, j] + (code == 1) * levels[i, 1, j] + (code == MISSING)
        else:
            for j in range(d):
                f[i, j] = 1.0 if codes[j] == MISSING else levels[i, np.uint16(codes[j]), j]

    divided = 0.0
    for m in range(len(table.gaussian)):
        j = table.gaussian[m]
        if codes[j] == MISSING:
            continue
        best = -np.inf
        for i in range(k):
            z = (table.reals[row, m] - theta.mean[i, m]) / theta.deviation[i, m]
            f[i, j] = -0.5 * z * z - math.log(theta.deviation[i, m])
            best = max(best, f[i, j])
        for i in range(k):
            f[i, j] = math.exp(max(f[i, j] - best, LEAST_LOG_DENSITY))
        divided += best - LOG_ROOT_2PI
    return divided


@inline
def clear(sums: Floats) -> None:
    for j in range(sums.shape[1]):
        sums[0, j] = 0.0
        sums[1, j] = 0.0


@inline
def add_role(sums: Floats, f: Floats, weights: Floats, role: int) -> None:
    for j in range(sums.shape[1]):
        weight = weights[role, j]
        sums[0, j] += weight * f[role, j]
        sums[1, j] += weight


@reordered
def log_likelihood(sums: Floats, f: Floats, weights: Floats, role: int, joins: float) -> float:
    """sum_j log(num[j] / den[j]), with `role` added to the sums if `joins` is 1, and as they are if it is 0.

    With -1 the role is subtracted, and the result is an upper bound that allows for rounding.
    Multiplying mantissas and adding exponents cannot underflow, and needs one division and one logarithm in place of d.
    """
    d = sums.shape[1]
    total = 0.0
    slack = ROUNDING if joins < 0 else 0.0
    more = 1 + slack
    less = 1 - slack
    for first in range(0, d, MANTISSAS_A_PRODUCT):
        nums = 1.0
        dens = 1.0
        exponents = 0
        for offset in range(min(MANTISSAS_A_PRODUCT, d - first)):
            j = np.uint64(first + offset)  # unsigned, or the check for a negative index prevents SIMD
            weight = joins * weights[role, j]
            num = sums[0, j] * more + weight * f[role, j]
            den = sums[1, j] * less + weight
            num_mantissa, num_exponent = split(num)
            den_mantissa, den_exponent = split(den if den > LEAST_DEN else LEAST_DEN)
            nums *= num_mantissa
            dens *= den_mantissa
            exponents += num_exponent - den_exponent
        total += math.log(nums / dens) + exponents * LOG_2
    return total
