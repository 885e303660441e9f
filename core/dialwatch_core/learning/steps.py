"""The two learning rules, as kernels that change a codebook's arrays in place.

Each loop is flat and has no branch, so that it vectorises: over all cells, all rows of histograms, or all prototypes.
For the last, a rule works on a copy in which the prototypes run along the last axis.
"""

import math
from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import fused, inline, kernel, simd, wide
from dialwatch_core.windows.channels import ALL_CELLS

LEAST_LOG = -18.0
USE_FADES = 0.9995
CLIP = 3.0
WEIGHT_RATE = 0.05
OWN = 0.6
LEAST_WEIGHT = 1e-4


class Margin(NamedTuple):
    """How the margin rule learns."""

    rate: float  # of the prototypes
    sharpness: float  # the higher, the more it learns only from the examples near the boundary


class _Work(NamedTuple):
    """An example with shares p_ij, and a prototype that is being moved. All but the last are by cell."""

    row_of_cell: np.ndarray
    mass: np.ndarray  # p_i
    within: np.ndarray  # p_ij / p_i
    moved: np.ndarray  # the prototype's softmax weights
    theta: np.ndarray  # and their exponentials
    by_row: np.ndarray


@kernel
def _work_space(row_of_cell: np.ndarray) -> _Work:
    cells = len(row_of_cell)
    rows = row_of_cell[-1] + 1
    return _Work(row_of_cell, np.empty(cells), np.empty(cells), np.empty(cells), np.empty(cells), np.empty(rows))


@inline
def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[j, i] = source[i, j]


@inline
def _sum_rows(work: _Work, values: np.ndarray) -> None:
    for row in range(len(work.by_row)):
        work.by_row[row] = 0.0
    for j in range(len(work.row_of_cell)):
        work.by_row[work.row_of_cell[j]] += values[j]


@fused
def _measure(histograms: np.ndarray, profile: np.ndarray, log_theta: np.ndarray, out: np.ndarray) -> None:
    """out[h, k] is histogram h's divergence from prototype k."""
    for h in range(len(histograms)):
        for k in range(out.shape[1]):
            out[h, k] = profile[ALL_CELLS + h]
        for j in range(np.uint64(histograms[h, 0]), np.uint64(histograms[h, 0] + histograms[h, 1] * histograms[h, 2])):
            share = profile[j]
            if share:
                for k in range(out.shape[1]):
                    out[h, k] -= share * log_theta[j, k]


@inline
def _take_example(work: _Work, profile: np.ndarray) -> None:
    _sum_rows(work, profile)
    for j in range(len(work.mass)):
        work.mass[j] = work.by_row[work.row_of_cell[j]]
    for j in range(len(work.mass)):
        work.within[j] = profile[j] / work.mass[j] if work.mass[j] else 0.0


@inline
def _take_prototype(work: _Work, log_theta: np.ndarray, k: int) -> None:
    for j in range(len(work.moved)):
        work.moved[j] = log_theta[j, np.uint64(k)]


@fused
def _put_prototype(work: _Work, log_theta: np.ndarray, k: int) -> None:
    """Normalised. A row in which the example has nothing stays as it was."""
    for j in range(len(work.moved)):
        work.theta[j] = simd.exp(work.moved[j])
    _sum_rows(work, work.theta)
    for row in range(len(work.by_row)):
        work.by_row[row] = simd.log(work.by_row[row])
    for j in range(len(work.moved)):
        normalised = max(work.moved[j] - work.by_row[work.row_of_cell[j]], LEAST_LOG)
        log_theta[j, np.uint64(k)] = normalised if work.mass[j] else work.moved[j]


@fused
def _move(work: _Work, log_theta: np.ndarray, k: int, step: float) -> None:
    """By the natural gradient, clipped: w_ij += step min(p_i, 1) min(p_ij / (p_i theta_ij) - 1, CLIP)."""
    _take_prototype(work, log_theta, k)
    for j in range(len(work.moved)):
        work.moved[j] += step * min(work.mass[j], 1.0) * min(work.within[j] * simd.exp(-work.moved[j]) - 1, CLIP)
    _put_prototype(work, log_theta, k)


@kernel
def paper_steps(
    histograms: np.ndarray,
    row_of_cell: np.ndarray,
    profiles: np.ndarray,
    truth: np.ndarray,
    order: np.ndarray,
    prototypes: np.ndarray,
    fraud: np.ndarray,
    rates: np.ndarray,
    most_rate: float,
) -> None:
    """Equation 8 on the likeliest prototype: w_ij += sign rate (p_ij - p_i theta_ij), with p = n / T.

    Its rate becomes rate / (1 + sign rate).
    """
    work = _work_space(row_of_cell)
    log_theta = np.empty((ALL_CELLS, len(fraud)))
    divergences = np.empty((len(histograms), len(fraud)))
    _transpose(prototypes, log_theta)
    for i in order:
        _measure(histograms, profiles[i], log_theta, divergences)
        winner = 0
        least = np.inf
        for k in range(len(fraud)):
            distance = 0.0
            for h in range(len(histograms)):
                distance += divergences[h, k]
            if distance < least:
                winner = k
                least = distance
        sign = 1.0 if fraud[winner] == truth[i] else -1.0
        _take_example(work, profiles[i])
        _take_prototype(work, log_theta, winner)
        for h in range(len(histograms)):
            cells = range(wide(histograms[h, 0]), wide(histograms[h, 0] + histograms[h, 1] * histograms[h, 2]))
            total = 1e-12
            for j in cells:
                total += profiles[i, j]
            step = sign * rates[winner] / total
            for j in cells:
                work.moved[j] += step * (profiles[i, j] - work.mass[j] * simd.exp(work.moved[j]))
        _put_prototype(work, log_theta, winner)
        rates[winner] = min(rates[winner] / (1 + sign * rates[winner]), most_rate)
    _transpose(log_theta, prototypes)


@kernel
def margin_steps(
    histograms: np.ndarray,
    row_of_cell: np.ndarray,
    profiles: np.ndarray,
    doubts: np.ndarray,
    truth: np.ndarray,
    order: np.ndarray,
    paces: np.ndarray,
    margin: Margin,
    prototypes: np.ndarray,
    log_weights: np.ndarray,
    fraud: np.ndarray,
    use: np.ndarray,
) -> None:
    """Generalised LVQ. With d+ and d- the distances to the nearest right and wrong prototypes,

        margin = (d- - d+) / (d- + d+),    miss = sigmoid(-sharpness margin)

    and both prototypes and their histogram weights descend the margin at a pull of `miss`: the gradient of
    the logistic loss.
    """
    work = _work_space(row_of_cell)
    log_theta = np.empty((ALL_CELLS, len(fraud)))
    weights = np.empty((len(histograms), len(fraud)))
    parts = np.empty_like(weights)
    distances = np.empty(len(fraud))
    factors = np.empty((3, len(histograms)))
    _transpose(prototypes, log_theta)
    _transpose(log_weights, weights)
    simd.exp_all(weights)
    for t, i in enumerate(order):
        _measure(histograms, profiles[i], log_theta, parts)
        _weigh(parts, weights, doubts[i], distances)
        right, near = _nearest(distances, fraud, truth[i])
        wrong, far = _nearest(distances, fraud, not truth[i])
        for k in range(len(use)):
            use[k] *= USE_FADES
        use[right] += 1
        miss = 1 / (1 + math.exp(margin.sharpness * (far - near) / (far + near)))
        pull = paces[t] * miss * 2 / (far + near)
        _take_example(work, profiles[i])
        _move(work, log_theta, right, margin.rate * pull * far)
        _move(work, log_theta, wrong, -margin.rate * pull * near)
        rate = WEIGHT_RATE * pull * 2 / (far + near)
        _reweigh(weights, parts, right, -rate * far, wrong, rate * near, factors)
    simd.log_all(weights)
    _transpose(weights, log_weights)
    _transpose(log_theta, prototypes)


@inline
def _weigh(parts: np.ndarray, weights: np.ndarray, doubt: float, distances: np.ndarray) -> None:
    """Turn each divergence into its part of the distance."""
    for k in range(len(distances)):
        distances[k] = doubt
    for h in range(len(parts)):
        for k in range(len(distances)):
            parts[h, k] = max(parts[h, k], 0.0) * weights[h, k]
            distances[k] += parts[h, k]


@inline
def _nearest(distances: np.ndarray, fraud: np.ndarray, kind: bool) -> tuple[int, float]:
    nearest = 0
    least = np.inf
    for k in range(len(distances)):
        distance = distances[k] if fraud[k] == kind else np.inf
        nearest = k if distance < least else nearest
        least = min(distance, least)
    return nearest, least


@fused
def _reweigh(
    weights: np.ndarray, parts: np.ndarray, right: int, lighter: float, wrong: int, heavier: float, factors: np.ndarray
) -> None:
    """A share OWN of each log weight's step is the prototype's alone, and the rest is shared by all.

    The weights of the average prototype keep a sum of 1.
    """
    scale = weights.shape[1] / simd.total(weights)
    for h in range(len(weights)):
        factors[0, h] = OWN * lighter * parts[h, right]
        factors[1, h] = OWN * heavier * parts[h, wrong]
        factors[2, h] = (1 - OWN) * (lighter * parts[h, right] + heavier * parts[h, wrong])
    simd.exp_all(factors)
    for h in range(len(weights)):
        weights[h, right] *= factors[0, h]
        weights[h, wrong] *= factors[1, h]
    for h in range(len(weights)):
        shared = factors[2, h] * scale
        for k in range(weights.shape[1]):
            weights[h, k] = max(weights[h, k] * shared, LEAST_WEIGHT)
