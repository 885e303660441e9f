"""A model as flat arrays, and the kernels that judge one subscriber's counts with it."""

from typing import NamedTuple

import numpy as np

from dialwatch_core.attributes import MISSING, Binning, level_of
from dialwatch_core.channels import WINDOW, calls_in
from dialwatch_core.jit import lean, reordered
from dialwatch_core.power.infer import infer_row
from dialwatch_core.profiles import fill_profile

DOUBT_OF_NO_CALLS = 0.3
JUDGEMENT = np.dtype(
    [
        ("score", "f8"),
        ("plain", "f8"),  # novelty by distance from the population
        ("novelty", "f8"),  # by that and the roles; NaN unless worked out
        ("distance", "f8"),  # to the nearest prototype
        ("normal", "i4"),  # the nearest prototype of each class, as rows of Scorer.table
        ("fraud", "i4"),
    ]
)


class Scorer(NamedTuple):
    blocks: np.ndarray
    table: np.ndarray  # the population, then the normal prototypes, then the fraud ones
    first_fraud: int  # 0 without both classes
    rare_distance: float
    profile: np.ndarray  # work space


class RoleScorer(NamedTuple):
    binning: Binning
    alpha: np.ndarray  # empty without roles
    weights: np.ndarray
    theta: np.ndarray
    typical: float
    rare: float
    likelihoods: np.ndarray  # work space, like the next two
    active: np.ndarray
    scratch: np.ndarray


@reordered
def _distance(table: np.ndarray, k: int, profile: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(profile)):
        total += table[k, i] * profile[i]
    return max(np.float64(total), 0.0)


@lean
def judge(scorer: Scorer, cells: np.ndarray, out: np.void) -> None:
    """score = (dn + c) / (dn + df + 2c), where c falls as calls accumulate; without a codebook, the novelty."""
    fill_profile(scorer.blocks, cells, scorer.profile)
    unusual = _distance(scorer.table, 0, scorer.profile)
    out["score"] = out["plain"] = unusual / (unusual + scorer.rare_distance)
    out["novelty"], out["distance"] = np.nan, np.inf
    if scorer.first_fraud:
        dn, df = np.inf, np.inf
        for k in range(1, len(scorer.table)):
            d = _distance(scorer.table, k, scorer.profile)
            if k < scorer.first_fraud:
                if d < dn:
                    dn, out["normal"] = d, k
            elif d < df:
                df, out["fraud"] = d, k
        c = DOUBT_OF_NO_CALLS / (1 + calls_in(cells, WINDOW))
        out["score"], out["distance"] = (dn + c) / (dn + df + 2 * c), min(dn, df)


@lean
def judge_roles(scorer: Scorer, roles: RoleScorer, cells: np.ndarray, out: np.void) -> None:
    """After `judge`: novelty is the mean of the plain one and e / (e + e99), e being the row's excess surprise."""
    if len(roles.alpha) == 0:
        return
    for j in range(roles.weights.shape[1]):
        level = level_of(roles.binning, j, cells)
        for i in range(len(roles.alpha)):
            roles.likelihoods[i, j] = 1.0 if level == MISSING else roles.theta[i, j, level]
    surprise = -infer_row(roles.likelihoods, roles.weights, roles.alpha, roles.active, roles.scratch)
    excess = max(surprise - roles.typical, 0.0)
    out["novelty"] = (out["plain"] + excess / (excess + roles.rare - roles.typical)) / 2
    if not scorer.first_fraud:
        out["score"] = out["novelty"]


@lean
def judge_all(scorer: Scorer, roles: RoleScorer, cells: np.ndarray, roles_from: float, out: np.ndarray) -> None:
    for i in range(len(cells)):
        judge(scorer, cells[i], out[i])
        if out[i]["plain"] >= roles_from:
            judge_roles(scorer, roles, cells[i], out[i])
