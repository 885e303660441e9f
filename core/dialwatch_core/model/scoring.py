"""A model as flat arrays, and the kernels that judge one subscriber's counts with it."""

from typing import NamedTuple

import numpy as np

from dialwatch_core.jit import by_reference, inline, kernel, no_alloc, reordered
from dialwatch_core.model import peers
from dialwatch_core.model.attributes import MISSING, Binning, level_of
from dialwatch_core.model.profiles import fill_profile
from dialwatch_core.power.infer import infer_row
from dialwatch_core.windows.channels import LAST_DAY, WINDOW, calls_in

DOUBT_OF_NO_CALLS = 0.3
LEAST_CALLS = 5  # in the last 24 hours, for the codebook to raise an alert
ROLES_FROM = 0.5  # roles are consulted from this plain novelty on, which is the population's 99th percentile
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


@by_reference
class Scorer(NamedTuple):
    histograms: np.ndarray
    table: np.ndarray  # the population, the normal prototypes, the fraud ones, and padding to a multiple of 4
    rows: int
    first_fraud: int  # 0 without both classes
    threshold: float  # below which the codebook raises no alert
    codebook_share: float
    rare_distance: float
    profile: np.ndarray  # work space, like the next
    distances: np.ndarray


@by_reference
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
def _measure(table: np.ndarray, profile: np.ndarray, out: np.ndarray) -> None:
    """out = table @ profile. Four rows at a time share the profile's loads."""
    for group in range(len(table) // 4):
        k = np.uint64(4 * group)
        k1 = k + np.uint64(1)
        k2 = k + np.uint64(2)
        k3 = k + np.uint64(3)
        a = b = c = d = np.float32(0)
        for i in range(len(profile)):
            a += table[k, i] * profile[i]
            b += table[k1, i] * profile[i]
            c += table[k2, i] * profile[i]
            d += table[k3, i] * profile[i]
        out[k] = a
        out[k1] = b
        out[k2] = c
        out[k3] = d


@inline
def _nearest(distances: np.ndarray, first: int, stop: int) -> tuple[int, float]:
    best = first
    least = np.inf
    for k in range(first, stop):
        d = distances[np.uint64(k)]
        best = k if d < least else best
        least = min(d, least)
    return best, max(least, 0.0)


@no_alloc
def judge(scorer: Scorer, cells: np.ndarray, out: np.void) -> None:
    """The codebook's share of the score is (dn + c) / (dn + df + 2c), where c falls as calls accumulate.

    The rest, or all of it without a codebook, is the plain novelty.
    """
    fill_profile(scorer.histograms, cells, scorer.profile)
    _measure(scorer.table, scorer.profile, scorer.distances)
    unusual = max(scorer.distances[0], 0.0)
    out["score"] = out["plain"] = unusual / (unusual + scorer.rare_distance)
    out["novelty"] = np.nan
    out["distance"] = np.inf
    if scorer.first_fraud:
        out["normal"], dn = _nearest(scorer.distances, 1, scorer.first_fraud)
        out["fraud"], df = _nearest(scorer.distances, scorer.first_fraud, scorer.rows)
        c = DOUBT_OF_NO_CALLS / (1 + calls_in(cells, WINDOW))
        by_codebook = (dn + c) / (dn + df + 2 * c)
        out["score"] = scorer.codebook_share * by_codebook + (1 - scorer.codebook_share) * out["plain"]
        out["distance"] = min(dn, df)


@no_alloc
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


@no_alloc
def judge_all(scorer: Scorer, roles: RoleScorer, cells: np.ndarray, roles_from: float, out: np.ndarray) -> None:
    for i in range(len(cells)):
        judge(scorer, cells[i], out[i])
        if out[i]["plain"] >= roles_from:
            judge_roles(scorer, roles, cells[i], out[i])


@no_alloc
def raises_alerts(scorer: Scorer, cells: np.ndarray, out: np.void) -> bool:
    """After `judge`: whether the codebook's score counts."""
    return scorer.first_fraud > 0 and out["score"] >= scorer.threshold and calls_in(cells, LAST_DAY) >= LEAST_CALLS


@inline
def may_be_novel(cells: np.ndarray, out: np.void, beyond: float) -> bool:
    """After `judge`. `beyond` is the distance from every prototype at which labels no longer cover behaviour."""
    return out["plain"] >= ROLES_FROM and out["distance"] > beyond and calls_in(cells, LAST_DAY) >= peers.LEAST_CALLS


@inline
def plain_level(scorer: Scorer, roles: RoleScorer, cells: np.ndarray, out: np.void, beyond: float) -> float:
    """The alarm level before roles are consulted. Plain novelty counts only where there is nothing better."""
    if scorer.first_fraud:
        counts = raises_alerts(scorer, cells, out)
    else:
        counts = len(roles.alpha) == 0 and beyond < np.inf and calls_in(cells, LAST_DAY) >= peers.LEAST_CALLS
    return out["score"] if counts else 0.0


@no_alloc
def level_with_roles(scorer: Scorer, roles: RoleScorer, cells: np.ndarray, out: np.void, level: float) -> float:
    judge_roles(scorer, roles, cells, out)
    return out["novelty"] if out["novelty"] > level else level


@kernel
def levels_of(
    scorer: Scorer, roles: RoleScorer, cells: np.ndarray, beyond: float, enough: np.ndarray, work: np.ndarray
) -> np.ndarray:
    """Roles can only raise a level, so they are not consulted on one that has reached its `enough`."""
    levels = np.zeros(len(cells))
    out = work[0]
    for i in range(len(cells)):
        if calls_in(cells[i], WINDOW):
            judge(scorer, cells[i], out)
            levels[i] = plain_level(scorer, roles, cells[i], out, beyond)
            if levels[i] < enough[i] and may_be_novel(cells[i], out, beyond):
                levels[i] = level_with_roles(scorer, roles, cells[i], out, levels[i])
    return levels
