"""The two-state Markov chain of one prototype: its likelihood, each call's posterior, and the gradient.

Everything is relative to the owner having made every call. Call i's ratio is then 1 in the owner's state, and in the
intruder's

    e_i = exp(sum_t weight_it (log theta_t(x_it) - log owner_t(x_it)) - volume_i)

over the traits t that the prototype describes. The likelihood ratio Z sums the product of these over all paths.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dialwatch_core.intruders.traits import N_TRAITS, Described
from dialwatch_core.jit import by_reference, inline, no_alloc

# The columns of Chains.moves: the chance that the intruder makes the day's first high-cost call, one that follows the
# owner's, and one that follows their own.
FIRST, ENTER, STAY = range(3)
_MOST_LOG_RATIO = 60.0


@by_reference
class Chains(NamedTuple):
    """The prototypes as arrays, with a row for each."""

    fraud: np.ndarray
    log_prior: np.ndarray  # the log odds of a day with this prototype, against a day with the owner alone
    moves: np.ndarray
    log_theta: np.ndarray  # (prototype, cell)
    describes: np.ndarray  # (prototype, trait): 1, or 0 where it behaves like the owner


@inline
def _ratio(chains: Chains, k: int, calls: Described, i: int) -> float:
    log_ratio = -np.float64(calls.volume[i])
    for trait in range(N_TRAITS):
        weight = chains.describes[k, trait] * calls.weights[i, trait]
        log_ratio += weight * (chains.log_theta[k, calls.cells[i, trait]] - calls.owner[i, trait])
    return math.exp(max(-_MOST_LOG_RATIO, min(log_ratio, _MOST_LOG_RATIO)))


@no_alloc
def forward_backward(
    chains: Chains, k: int, calls: Described, first: int, stop: int, posterior: np.ndarray, expected_moves: np.ndarray
) -> float:
    """Return log Z for calls[first:stop], and leave in `posterior` the chance that the intruder made each.

    `expected_moves[m]` is left with how often move m led to the owner's state and to the intruder's.
    """
    enter = chains.moves[k, ENTER]
    stay = chains.moves[k, STAY]
    for move in range(3):
        expected_moves[move, 0] = 0.0
        expected_moves[move, 1] = 0.0
    if stop == first:
        return 0.0

    # Forward: the chance of the intruder's state, given the calls so far.
    log_z = 0.0
    predicted = chains.moves[k, FIRST]
    for i in range(first, stop):
        as_intruder = predicted * _ratio(chains, k, calls, i)
        total = as_intruder + 1 - predicted
        log_z += math.log(total)
        posterior[i] = as_intruder / total
        predicted = posterior[i] * stay + (1 - posterior[i]) * enter

    # Backward: share out each call's posterior over the states that could have come before it.
    for i in range(stop - 2, first - 1, -1):
        filtered = posterior[i]
        predicted = filtered * stay + (1 - filtered) * enter
        stayed = posterior[i + 1] * filtered * stay / predicted
        left = (1 - posterior[i + 1]) * filtered * (1 - stay) / (1 - predicted)
        expected_moves[STAY, 1] += stayed
        expected_moves[STAY, 0] += left
        expected_moves[ENTER, 1] += posterior[i + 1] - stayed
        expected_moves[ENTER, 0] += 1 - posterior[i + 1] - left
        posterior[i] = stayed + left
    expected_moves[FIRST, 1] = posterior[first]
    expected_moves[FIRST, 0] = 1 - posterior[first]
    return log_z


@no_alloc
def compete(chains: Chains, log_z: np.ndarray, shares: np.ndarray) -> float:
    """Return the log odds of fraud, and leave in `shares` each prototype's share of its own class.

    The honest class also holds the owner alone, whose log prior and log Z are both 0.
    """
    best_fraud = -np.inf
    best_honest = 0.0
    for k in range(len(chains.fraud)):
        shares[k] = chains.log_prior[k] + log_z[k]
        if chains.fraud[k]:
            best_fraud = max(best_fraud, shares[k])
        else:
            best_honest = max(best_honest, shares[k])
    fraud = 0.0
    honest = math.exp(-best_honest)
    for k in range(len(chains.fraud)):
        shares[k] = math.exp(shares[k] - (best_fraud if chains.fraud[k] else best_honest))
        if chains.fraud[k]:
            fraud += shares[k]
        else:
            honest += shares[k]
    for k in range(len(chains.fraud)):
        shares[k] /= fraud if chains.fraud[k] else honest
    return best_fraud + math.log(fraud) - best_honest - math.log(honest)
