"""The thresholds that follow from the operator's rate of false alerts.

The unlabelled sample is far too small to show so rare a thing. But the top of any scores thins out about exponentially.
So that decay is measured on the sample's top hundredth, and followed out to the rate.

The learned codebook is for the frauds that the other prototypes miss. Where many were missed, more are taken to lurk in
the sample, and the threshold comes down to meet them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dialwatch_core.intruders.owner import Network
from dialwatch_core.intruders.survey import NEAR_ODDS
from dialwatch_core.learning.examples import Example, cells_of
from dialwatch_core.model.model import Model

SHARE_OF_THE_RATE = 1 / 8  # for the learned codebook, for novelty, and for the starting prototypes
INTRUDERS_SHARE = 5 / 8
THINS_OUT = 1.5  # the log odds of an intruder, over which the honest lines that reach them fall to 1/e
PEAKS = 1.6  # lines that come near at some moment of a day, for each that is near at the sample's
SHIPPED_NEAR_MISSES = 10.0  # a day for each 10,000 lines, until samples tell
SHIPPED_LINES = 4000  # the weight of that
MOST_CHANCE = 0.9  # a raid passes it within a few calls, however noisy the network
LOOKS_A_DAY = 6  # a sample sees each line once, but an alert comes at the worst of its moments
TOP = 0.01
LEAST_TOP = 8  # lines
LEAST_LINES = 20
MOST_LURKING = 5  # frauds with no verdict, for each that only the learned codebook could have found
LEAST_MISSED = 3  # or else they may be flukes
MANY_MISSED = 0.25  # of the fraud verdicts
FLAGGED_ABOVE = 0.5
SPARE_SHARE = 0.02  # of the sample, and
SPARE_LINES = 10  # these, may be flagged beyond the frauds that are thought to lurk there


@dataclass(frozen=True)
class Refusal:
    """A codebook that only its threshold keeps from flagging far too many lines. A verdict is probably wrong."""

    would_flag: int
    lines: int


def rare_level(levels: np.ndarray, false_alerts: float) -> float:
    """What honest lines reach no more often than their share of that rate, which is for 10,000 lines and a day."""
    if len(levels) < LEAST_LINES:
        return 0.0
    top = np.sort(levels)[-max(LEAST_TOP, round(TOP * len(levels))) - 1 :]
    chance = SHARE_OF_THE_RATE * false_alerts / 10_000 / LOOKS_A_DAY
    return float(top[0] + (top[1:] - top[0]).mean() * math.log((len(top) - 1) / len(levels) / chance))


def least_chance(network: Network, false_alerts: float) -> float:
    """Of an intruder, for an alert. Few lines have high-cost calls, so the decay is assumed, and its start measured."""
    near_misses = (10_000 * network.near_misses + SHIPPED_NEAR_MISSES * SHIPPED_LINES) / (network.lines + SHIPPED_LINES)
    log_odds = NEAR_ODDS + THINS_OUT * math.log(PEAKS * near_misses / (INTRUDERS_SHARE * false_alerts))
    return min(1 / (1 + math.exp(-log_odds)), MOST_CHANCE)


def are_too_many(missed: int, frauds: int) -> bool:
    """Whether the frauds that no alert found show that something is lacking."""
    return missed >= min(LEAST_MISSED, MANY_MISSED * frauds)


def codebook_threshold(
    model: Model, lines: np.ndarray, frauds: Sequence[Example], sampled: float, false_alerts: float
) -> tuple[float, Refusal | None]:
    """`lines` are the share `sampled` of all that have no verdict.

    A learned codebook's alerts are for what money and the starting prototypes miss. While they have found nearly every
    fraud, it has none to raise. Where they miss many, more lurk in the sample, among the lines that score alike.
    """
    missed = [example for example in frauds if not example.alerted_for_money]
    if not are_too_many(len(missed), len(frauds)):
        return 1.0, None
    if model.basis != "codebook" or len(lines) < LEAST_LINES:
        return 0.0, None
    scores = np.sort(model.judge(lines, np.inf)["score"])
    like_them = float(np.quantile(model.judge(cells_of(missed), np.inf)["score"], 0.25)) if missed else 0.0
    if len(missed) < MANY_MISSED * len(frauds):
        return min(max(rare_level(scores, false_alerts), like_them), 1.0), None
    lurking = int((scores > (like_them + FLAGGED_ABOVE) / 2).sum())
    lurking = min(lurking, round(MOST_LURKING * len(missed) * sampled), len(scores) // 4)
    flagged = int((scores > FLAGGED_ABOVE).sum())
    is_suspect = flagged > lurking + SPARE_SHARE * len(scores) + SPARE_LINES
    threshold = rare_level(scores[: len(scores) - lurking], false_alerts)
    if lurking and not is_suspect:
        threshold = min(threshold, float(scores[-lurking]))
    return min(threshold, 1.0), Refusal(flagged, len(scores)) if is_suspect else None
