"""Learning the prototypes with hidden variables from verdicts.

The LVQ paper's equation 6 says that the gradient of a prototype's log likelihood is the gradient that it would have if
each call's state were known, weighted by the posteriors. Here it is taken on softmax weights, and signed as in LVQ: a
prototype of the verdict's class moves towards the calls, and one of the other class away, each by its share of its
class. A verdict pulls only while its calls are near the wrong side of the alert threshold.

A fraud that was found anyway shows nothing that is lacking. It only holds its ground against the `normal` verdicts. So
until verdicts show that frauds were missed, no starting prototype moves, no intruder is added or made likelier than at
its start, and no honest kind is made rarer. No calls can then look more like a fraud than they did with no verdicts.
Even after that, only the missed ones widen a prototype, or the many found would lower the threshold for everybody.

Every prototype is also tied to where it started, so a few verdicts move it a little and many move it far.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from dialwatch_core.intruders.assessment import Evidence
from dialwatch_core.intruders.chain import Chains, compete, forward_backward
from dialwatch_core.intruders.prototypes import MOST_PROTOTYPES, Prototype, chains_of, prototypes_of
from dialwatch_core.intruders.traits import (
    FIRST_CELL,
    N_CELLS,
    N_TRAITS,
    TRAIT_OF_CELL,
    Described,
    normalised,
)
from dialwatch_core.jit import no_alloc
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.thresholds import are_too_many

MOST_EXAMPLES = 300  # the latest that have high-cost calls
STEPS = 8  # after each batch of verdicts
STEPS_FROM_THE_START = 60
PACE = 0.25
# In log odds: how far on its own side of the threshold an example should be. Every alert is raised just past the
# threshold, so a margin for frauds would lower the threshold a little with each true alert, without end.
NORMAL_MARGIN = 0.0
FRAUD_MARGIN = -1.5
HOLDING_MARGIN = 0.0  # for frauds, while nothing can become likelier than it started
WINDOW = 10.0  # in log odds: an example that is further than this on the wrong side is more likely mislabelled
FRAUD_WEIGHT = 2.0  # a fraud that is missed costs more than a false alert
TIE = 1.0  # to the start: the precision of a Gaussian prior on each weight
TIE_OF_ODDS = 0.3
LEAST_TO_ADD = 2  # misjudged examples that a new prototype must put right
NEW_ODDS = 2e-5

# A prototype's weights stand in one row: its cells', its three moves', and its log odds.
MOVES = N_CELLS
LOG_PRIOR = MOVES + 3
N_WEIGHTS = LOG_PRIOR + 1


class JudgedCalls(NamedTuple):
    evidence: Evidence
    fraud: bool
    was_missed: bool = False  # a fraud that no alert found


class EvidenceSet(NamedTuple):
    """The evidence of some examples, end to end."""

    calls: Described
    bounds: np.ndarray  # example j has the calls from bounds[j] up to bounds[j + 1]
    needed: np.ndarray
    signs: np.ndarray  # 1 for fraud, and -1 for normal
    was_found: np.ndarray

    @classmethod
    def of(cls, judged: Sequence[JudgedCalls]) -> EvidenceSet:
        evidence, fraud, was_missed = zip(*judged, strict=True)
        calls = Described(*map(np.concatenate, zip(*(one.described for one in evidence), strict=True)))
        bounds = np.cumsum([0, *(len(one.volume) for one in evidence)])
        needed = np.array([one.needed for one in evidence])
        return cls(calls, bounds, needed, np.where(fraud, 1.0, -1.0), np.array(fraud) & ~np.array(was_missed))


@no_alloc
def _differentiate(
    chains: Chains,
    theta: np.ndarray,
    calls: Described,
    bounds: np.ndarray,
    posteriors: np.ndarray,
    expected_moves: np.ndarray,
    log_z: np.ndarray,
    shares: np.ndarray,
    log_odds: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Equation 6: the expected counts, less the softmax's own term."""
    for j in range(len(bounds) - 1):
        for k in range(len(chains.fraud)):
            log_z[k] = forward_backward(chains, k, calls, bounds[j], bounds[j + 1], posteriors[k], expected_moves[k])
        log_odds[j] = compete(chains, log_z, shares)
        for k in range(len(chains.fraud)):
            pull = shares[k] if chains.fraud[k] else -shares[k]
            gradient = gradients[j, k]
            gradient[LOG_PRIOR] = pull
            for move in range(3):
                made = expected_moves[k, move, 0] + expected_moves[k, move, 1]
                gradient[MOVES + move] = pull * (expected_moves[k, move, 1] - made * chains.moves[k, move])
            for i in range(bounds[j], bounds[j + 1]):
                for trait in range(N_TRAITS):
                    weight = chains.describes[k, trait] * calls.weights[i, trait]
                    gradient[calls.cells[i, trait]] += pull * posteriors[k, i] * weight
            for trait in range(N_TRAITS):
                cells = range(np.uint64(FIRST_CELL[trait]), np.uint64(FIRST_CELL[trait + 1]))
                total = 0.0
                for cell in cells:
                    total += gradient[cell]
                for cell in cells:
                    gradient[cell] -= total * theta[k, cell]


def log_odds_and_gradients(chains: Chains, calls: Described, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each example, the log odds of an intruder, and its gradient by (prototype, weight)."""
    prototypes = len(chains.fraud)
    log_odds = np.zeros(len(bounds) - 1)
    gradients = np.zeros((len(log_odds), prototypes, N_WEIGHTS))
    posteriors = np.zeros((prototypes, len(calls.volume)))
    expected_moves = np.zeros((prototypes, 3, 2))
    log_z, shares = np.zeros((2, prototypes))
    theta = np.exp(chains.log_theta)
    _differentiate(chains, theta, calls, bounds, posteriors, expected_moves, log_z, shares, log_odds, gradients)
    return log_odds, gradients


def weights_of(chains: Chains) -> np.ndarray:
    return np.c_[chains.log_theta, np.log(chains.moves / (1 - chains.moves)), chains.log_prior]


def with_weights(chains: Chains, weights: np.ndarray) -> Chains:
    return chains._replace(
        log_theta=np.ascontiguousarray(np.log(normalised(np.exp(weights[:, :N_CELLS])))),
        moves=np.ascontiguousarray(1 / (1 + np.exp(-weights[:, MOVES:LOG_PRIOR]))),
        log_prior=weights[:, LOG_PRIOR].copy(),
    )


def _margins(chains: Chains, taught: EvidenceSet) -> tuple[np.ndarray, np.ndarray]:
    """How far each example is on its own side of the alert threshold, and the gradient of its log odds."""
    log_odds, gradients = log_odds_and_gradients(chains, taught.calls, taught.bounds)
    return taught.signs * (log_odds - taught.needed), gradients


def _descend(
    chains: Chains, start: np.ndarray, starting: int, taught: EvidenceSet, steps: int, may_widen: bool
) -> Chains:
    """Steps on a logistic loss, each weight's scaled by its own curvature. The first `starting` have an origin."""
    is_fixed = chains.fraud | (np.arange(len(start)) < starting)  # an honest one that moved would leave others bare
    ties = np.r_[np.full(LOG_PRIOR, TIE), TIE_OF_ODDS]
    importance = np.where(taught.signs > 0, FRAUD_WEIGHT, 1.0)
    wanted = np.where(taught.signs > 0, FRAUD_MARGIN if may_widen else HOLDING_MARGIN, NORMAL_MARGIN)
    for _ in range(steps):
        margins, gradients = _margins(chains, taught)
        margins = np.clip(margins, -50, 50)
        wrongness = 1 / (1 + np.exp(margins - wanted))
        wrongness *= ~(may_widen & taught.was_found & (margins >= wanted))
        trust = importance / (1 + np.exp(-margins - WINDOW))
        weights = weights_of(chains)
        slope = np.einsum("j,jkw->kw", trust * wrongness * taught.signs, gradients) - ties * (weights - start)
        curvature = np.einsum("j,jkw->kw", trust * wrongness, np.square(gradients, out=gradients)) + ties
        weights = np.clip(weights + PACE * np.clip(slope / curvature, -1, 1), -20, 12)
        if not may_widen:
            odds = np.where(chains.fraud, np.minimum(weights.T, start.T), np.maximum(weights.T, start.T))[LOG_PRIOR]
            weights[is_fixed] = start[is_fixed]
            weights[:, LOG_PRIOR] = odds
        chains = with_weights(chains, weights)
    return chains


def _seeded_at(evidence: Evidence, fraud: bool, name: str, like: np.ndarray) -> Prototype:
    """A prototype at one example's calls, smoothed towards the shares `like`."""
    counts = np.bincount(evidence.values.ravel(), evidence.weights.ravel(), N_CELLS)
    totals = np.add.reduceat(counts, FIRST_CELL[:-1])[TRAIT_OF_CELL]
    chains = Chains(
        fraud=np.array([fraud]),
        log_prior=np.array([math.log(NEW_ODDS)]),
        moves=np.array([[0.8, 0.1, 0.9]]),
        log_theta=np.log(normalised(2 * counts / np.maximum(totals, 1) + like))[None],
        describes=np.ones((1, N_TRAITS)),
    )
    return prototypes_of(chains, [name])[0]


def _with_one_more(
    prototypes: tuple[Prototype, ...],
    taught: EvidenceSet,
    judged: Sequence[JudgedCalls],
    like: np.ndarray,
    may_widen: bool,
) -> tuple[Prototype, ...]:
    """Add a prototype at the newest misjudged example, if that puts several right. One wrong verdict cannot."""
    wrong = _margins(chains_of(prototypes), taught)[0] < 0
    seeds = [one for one in compress(judged, wrong) if not one.fraud or (one.was_missed and may_widen)]
    if len(seeds) < LEAST_TO_ADD or len(prototypes) >= MOST_PROTOTYPES:
        return prototypes
    evidence, fraud, _ = seeds[-1]
    name = f"{'intruder' if fraud else 'honest calling'} {len(prototypes) + 1}, from verdicts"
    more = (*prototypes, _seeded_at(evidence, fraud, name, like))
    still_wrong = _margins(chains_of(more), taught)[0] < 0
    return more if wrong.sum() - still_wrong.sum() >= LEAST_TO_ADD else prototypes


def judged_among(examples: Iterable[Example]) -> list[JudgedCalls]:
    return [
        JudgedCalls(one.evidence, one.fraud, one.fraud and not one.alerted_for_money)
        for one in examples
        if one.evidence
    ]


def _to_learn_from(origin: Chains, judged: Sequence[JudgedCalls]) -> list[JudgedCalls]:
    """Without the frauds that something else found, such as a ring or the slow sum, when their calls showed nothing."""
    if not judged:
        return []
    shows = _margins(origin, EvidenceSet.of(judged))[0] >= FRAUD_MARGIN
    return [one for one, is_shown in zip(judged, shows, strict=True) if is_shown or one.was_missed or not one.fraud]


def teach_intruders(
    current: tuple[Prototype, ...] | None,
    origin: tuple[Prototype, ...],
    judged: Sequence[JudgedCalls],
    like: np.ndarray,
) -> tuple[Prototype, ...]:
    """The prototypes after some steps on the judged evidence, which is in order of age.

    `origin` is what they are tied to. With no `current` ones, as after a correction, they start again from there.
    `like` has the network's shares, by cell.
    """
    first_chains = chains_of(origin)
    judged = _to_learn_from(first_chains, judged[-MOST_EXAMPLES:])
    if not judged:
        return current or origin
    taught = EvidenceSet.of(judged)
    prototypes = current or origin
    chains = chains_of(prototypes)

    # A prototype that verdicts added has no origin, so only its odds are tied down.
    start = weights_of(chains)
    start[:, LOG_PRIOR] = math.log(NEW_ODDS)
    for k, (now, first, weights) in enumerate(zip(prototypes, origin, weights_of(first_chains), strict=False)):
        if first.name == now.name:
            start[k] = weights
    missed = sum(one.was_missed for one in judged)
    may_widen = missed > 0 and are_too_many(missed, sum(one.fraud for one in judged))
    chains = _descend(chains, start, len(origin), taught, STEPS if current else STEPS_FROM_THE_START, may_widen)
    prototypes = prototypes_of(chains, [prototype.name for prototype in prototypes])
    return _with_one_more(prototypes, taught, judged, like, may_widen)
