"""The two learning rules, as kernels that change a codebook's arrays in place.

Here prototypes run along the last axis, so that loops over them vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import inline, no_alloc, wide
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


@inline
def _normalise(log_theta: np.ndarray, first: int, stop: int) -> None:
    total = 0.0
    for j in range(first, stop):
        total += math.exp(log_theta[j])
    for j in range(first, stop):
        log_theta[j] = max(log_theta[j] - math.log(total), LEAST_LOG)


@no_alloc
def _measure(histograms: np.ndarray, profile: np.ndarray, log_theta: np.ndarray, out: np.ndarray) -> None:
    """out[h, k] is histogram h's divergence from prototype k."""
    for h in range(len(histograms)):
        for k in range(out.shape[1]):
            out[h, k] = profile[ALL_CELLS + h]
        for j in range(wide(histograms[h, 0]), wide(histograms[h, 0] + histograms[h, 1] * histograms[h, 2])):
            share = profile[j]
            if share:
                for k in range(out.shape[1]):
                    out[h, k] -= share * log_theta[j, k]


@no_alloc
def _move(histograms: np.ndarray, h: int, shares: np.ndarray, log_theta: np.ndarray, step: float, clip: float) -> None:
    """w_ij += step (p_ij - p_i theta_ij), the gradient of the log-likelihood in the softmax weights.

    With `clip`, the natural gradient instead: step min(p_i, 1) min(p_ij / (p_i theta_ij) - 1, clip).
    """
    columns = wide(histograms[h, 2])
    for row in range(histograms[h, 1]):
        first = wide(histograms[h, 0]) + wide(row) * columns
        mass = 0.0
        for j in range(first, first + columns):
            mass += shares[j]
        if mass > 0:
            for j in range(first, first + columns):
                expected = mass * math.exp(log_theta[j])
                if clip:
                    log_theta[j] += step * min(mass, 1.0) * min(shares[j] / expected - 1, clip)
                else:
                    log_theta[j] += step * (shares[j] - expected)
            _normalise(log_theta, first, first + columns)


@no_alloc
def paper_steps(
    histograms: np.ndarray,
    profiles: np.ndarray,
    truth: np.ndarray,
    order: np.ndarray,
    log_theta: np.ndarray,
    fraud: np.ndarray,
    rates: np.ndarray,
    most_rate: float,
    work: np.ndarray,
) -> None:
    """Equation 8 on the likeliest prototype, with p = n / T. Its rate becomes rate / (1 + sign rate)."""
    for i in order:
        _measure(histograms, profiles[i], log_theta, work)
        winner = 0
        least = np.inf
        for k in range(len(fraud)):
            distance = 0.0
            for h in range(len(histograms)):
                distance += work[h, k]
            if distance < least:
                winner = k
                least = distance
        sign = 1.0 if fraud[winner] == truth[i] else -1.0
        for h in range(len(histograms)):
            total = 1e-12
            for j in range(histograms[h, 0], histograms[h, 0] + histograms[h, 1] * histograms[h, 2]):
                total += profiles[i, j]
            _move(histograms, h, profiles[i], log_theta[:, winner], sign * rates[winner] / total, 0.0)
        rates[winner] = min(rates[winner] / (1 + sign * rates[winner]), most_rate)


@no_alloc
def margin_steps(
    histograms: np.ndarray,
    profiles: np.ndarray,
    doubts: np.ndarray,
    truth: np.ndarray,
    order: np.ndarray,
    paces: np.ndarray,
    margin: Margin,
    log_theta: np.ndarray,
    weights: np.ndarray,
    fraud: np.ndarray,
    use: np.ndarray,
    work: np.ndarray,
) -> None:
    """Generalised LVQ. With d+ and d- the distances to the nearest right and wrong prototypes,

        margin = (d- - d+) / (d- + d+),    miss = sigmoid(-sharpness margin)

    and both prototypes and their histogram weights descend the margin at a pull of `miss`: the gradient of
    the logistic loss. A share OWN of each weight's step is the prototype's alone; the rest is shared by all.
    """
    n_histograms, prototypes = weights.shape
    for t, i in enumerate(order):
        _measure(histograms, profiles[i], log_theta, work)
        right = 0
        wrong = 0
        near = np.inf
        far = np.inf
        total = 0.0
        for k in range(prototypes):
            distance = doubts[i]
            for h in range(n_histograms):
                work[h, k] = max(work[h, k], 0.0) * weights[h, k]
                distance += work[h, k]
                total += weights[h, k]
            if fraud[k] == truth[i] and distance < near:
                right = k
                near = distance
            elif fraud[k] != truth[i] and distance < far:
                wrong = k
                far = distance
            use[k] *= USE_FADES
        use[right] += 1
        miss = 1 / (1 + math.exp(margin.sharpness * (far - near) / (far + near)))
        pull = paces[t] * miss * 2 / (far + near)
        for h in range(n_histograms):
            _move(histograms, h, profiles[i], log_theta[:, right], margin.rate * pull * far, CLIP)
            _move(histograms, h, profiles[i], log_theta[:, wrong], -margin.rate * pull * near, CLIP)
            lighter = WEIGHT_RATE * pull * 2 * far / (far + near) * work[h, right]
            heavier = WEIGHT_RATE * pull * 2 * near / (far + near) * work[h, wrong]
            weights[h, right] *= math.exp(-OWN * lighter)
            weights[h, wrong] *= math.exp(OWN * heavier)
            # The weights of the average prototype keep a sum of 1.
            shared = math.exp((1 - OWN) * (heavier - lighter)) * prototypes / total
            for k in range(prototypes):
                weights[h, k] = max(weights[h, k] * shared, LEAST_WEIGHT)
