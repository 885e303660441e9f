"""Which roles are active in a row, given the parameters.

The exact answer sums over 2^(k-1) patterns of roles. This one is deterministic and local. It climbs to a
pattern that no added, dropped or exchanged role improves, and then makes a mean-field fit around it: roles
flip independently, except that each active role is taken jointly with the rival that would best replace it.
"""

import math

import numpy as np

from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.power.likelihood import add_role, clear, fill_likelihoods, log_likelihood
from dialwatch_core.power.parameters import LEAST_ALPHA
from dialwatch_core.power.table import Floats, Observations, Theta

DEFAULT_ROLE = 0
LEAST_GAIN = 1e-9  # above rounding error, so that the climb cannot circle
IN_PATTERN = -1.0  # while `infer_row` works, a negative entry of `active` marks a role of the pattern


@inline
def _bounded(alpha: float) -> float:
    return min(max(alpha, LEAST_ALPHA), 1 - LEAST_ALPHA)


@inline
def _log_odds(alpha: float) -> float:
    return math.log(_bounded(alpha) / (1 - _bounded(alpha)))


@no_alloc
def _sum_pattern(f: Floats, weights: Floats, active: Floats, without: int, sums: Floats) -> float:
    """Fill `sums` from the pattern's roles but one. Returns log p(x | those roles)."""
    clear(sums)
    for i in range(len(active)):
        if active[i] < 0 and i != without:
            add_role(sums, f, weights, i)
    return log_likelihood(sums, f, weights, without, 0.0)


@no_alloc
def infer_row(f: Floats, weights: Floats, alpha: Floats, active: Floats, scratch: Floats) -> float:
    """Set active[i] to the probability that role i is active. Returns the row's log-likelihood.

    f[i,j] is the likelihood of value j under role i, 1 where missing. `scratch` has shape (4, d).
    Both results are approximate. Nothing is allocated, and `active` and `scratch` may hold anything on entry.
    """
    k = len(alpha)
    sums = scratch[:2]
    others = scratch[2:]
    for i in range(k):
        active[i] = 0.0
    active[0] = IN_PATTERN
    clear(sums)
    add_role(sums, f, weights, DEFAULT_ROLE)

    while True:
        here = log_likelihood(sums, f, weights, DEFAULT_ROLE, 0.0)
        # `around` is the likelihood of all patterns over that of this one. The best move so far drops
        # `leaving` and adds `joining`; 0 stands for neither.
        around = 1.0
        best = LEAST_GAIN
        leaving = DEFAULT_ROLE
        joining = DEFAULT_ROLE

        for i in range(1, k):
            if active[i] >= 0:
                gain = log_likelihood(sums, f, weights, i, 1.0) + _log_odds(alpha[i]) - here
                odds = math.exp(min(gain, 0.0))
                active[i] = odds / (1 + odds)
                around *= 1 + odds
                if gain > best:
                    best = gain
                    joining = i
        if joining:
            active[joining] = IN_PATTERN
            add_role(sums, f, weights, joining)
            continue

        for i in range(1, k):
            if active[i] < 0:
                cost = here + _log_odds(alpha[i])
                drop = _sum_pattern(f, weights, active, i, others) - cost
                rival, exchange = _best_rival(f, weights, alpha, active, others)
                exchange -= cost
                if max(drop, exchange) > best:
                    best = max(drop, exchange)
                    leaving = i
                    joining = rival if exchange > drop else 0
                around *= _weigh_pair(active, i, rival, min(drop, 0.0), min(exchange, 0.0))
        if not leaving:
            break
        active[leaving] = 0.0
        active[joining] = IN_PATTERN
        _sum_pattern(f, weights, active, leaving, sums)

    for i in range(1, k):
        here += math.log(_bounded(alpha[i]) if active[i] < 0 else 1 - _bounded(alpha[i]))
    for i in range(k):
        active[i] = abs(active[i])
    return here + math.log(around)


@inline
def _best_rival(f: Floats, weights: Floats, alpha: Floats, active: Floats, others: Floats) -> tuple[int, float]:
    """The inactive role that adds most to `others` (0 if none), and log p(x | both) plus its log odds."""
    rival = 0
    best = -np.inf
    for i in range(1, len(alpha)):
        if active[i] >= 0:
            score = log_likelihood(others, f, weights, i, 1.0) + _log_odds(alpha[i])
            if score > best:
                rival = i
                best = score
    return rival, best


@inline
def _weigh_pair(active: Floats, role: int, rival: int, drop: float, exchange: float) -> float:
    """Set the probabilities of a role of the pattern and of its rival from their four joint states.

    With odds r of dropping the role, s of adding the rival and e of doing both, the states weigh
    1 + r + s + e = (1 + s) (1 + r + excess), where excess = (e - r s) / (1 + s). Returns the second factor.
    """
    r = math.exp(drop)
    p = active[rival] if rival else 0.0  # s / (1 + s)
    excess = max(math.exp(exchange) * (1 - p) - r * p, 0.0)
    factor = 1 + r + excess
    active[role] = IN_PATTERN / factor
    if rival:
        active[rival] = p + (1 - p) * excess / factor
    return factor


@no_alloc
def infer_rows(
    table: Observations,
    rows: tuple[int, int],
    alpha: Floats,
    weights: Floats,
    theta: Theta,
    active: Floats,
    scores: Floats,
    f: Floats,
    scratch: Floats,
) -> None:
    """`infer_row` over a range of rows, into `active` (n, k) and `scores` (n,)."""
    for row in range(rows[0], rows[1]):
        divided = fill_likelihoods(table, row, theta, f)
        scores[row] = divided + infer_row(f, weights, alpha, active[row], scratch)
