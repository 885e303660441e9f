"""From settings to labelled traffic."""

import math
from collections.abc import Mapping

import numpy as np

from dialwatch.errors import UserError
from dialwatch.simulator.kinds import FRAUDS, KINDS
from dialwatch.simulator.population import SimulatedLines, cast, pick_moment, populate
from dialwatch.simulator.traffic import Traffic, line_names, traffic_of
from dialwatch_core.calls import DAY, SECOND
from dialwatch_core.learning.labels import Label

MONDAY = 1_767_571_200_000  # 2026-01-05T00:00:00Z
MOST_SUBSCRIBER_DAYS = 3_000_000  # some 50 million calls, all in memory


def simulate(
    subscribers: int,
    days: float,
    *,
    seed: int = 0,
    start: int = MONDAY,
    fraud_share: float = 0.02,
    frauds: Mapping[str, float] | None = None,
    intensity: float = 1.0,
    lookalike_share: float = 0.06,
    onsets: Mapping[str, tuple[float, float]] | None = None,
    episode_days: float | None = None,
    label_delay_days: float = 2.0,
    normal_labels: int | None = None,
    wrong_labels: float = 0.0,
) -> Traffic:
    """Simulate `days` of calls from `start` (epoch milliseconds). The same settings give the same traffic.

    `frauds` weighs the kinds of fraud (default: all alike), and `intensity` multiplies their call rates.
    `onsets` gives, for any kind, the range of days in which its episodes begin. `episode_days` fixes how
    long frauds last; by default they then begin early enough to fit.

    Each fraudulent subscriber gets one label, and so do up to `normal_labels` honest ones (default: four
    for each fraud, and at least 20). Labels become known a median of `label_delay_days` after the moment
    that they describe, which may be after the last call. A share `wrong_labels` of them is flipped.
    """
    frauds = dict.fromkeys(FRAUDS, 1.0) if frauds is None else frauds
    require("subscribers", subscribers, 1, MOST_SUBSCRIBER_DAYS)
    require("days", days, 0.001, 3650)
    require("subscribers times days", subscribers * days, 0, MOST_SUBSCRIBER_DAYS)
    require("seed", seed, 0)
    require("fraud_share", fraud_share, 0, 1)
    require("lookalike_share", lookalike_share, 0, 1)
    require("fraud_share plus lookalike_share", fraud_share + lookalike_share, 0, 1)
    require("intensity", intensity, 0.01, 100)
    require("label_delay_days", label_delay_days, 0, 3650)
    require("normal_labels", normal_labels or 0, 0)
    require("wrong_labels", wrong_labels, 0, 1)
    if episode_days is not None:
        require("episode_days", episode_days, 0.001, 3650)
    _check_kinds(frauds, onsets or {}, days)

    usual = dict.fromkeys(KINDS, (0.1 * days, 0.9 * days))
    if episode_days is not None:
        usual |= dict.fromkeys(FRAUDS, (0.0, max(days - episode_days, 0.0)))
    rng = np.random.default_rng(seed)
    population = populate(
        rng,
        cast(rng, subscribers, fraud_share, lookalike_share, frauds),
        -(-start // SECOND),
        days,
        {**usual, **(onsets or {})},
        intensity=intensity,
        episode_days=episode_days,
    )
    names = line_names(subscribers)
    # Labels have a generator of their own, so that their settings leave the calls as they are.
    labels = _late_labels(rng.spawn(1)[0], population, names, label_delay_days, normal_labels, wrong_labels)
    return traffic_of(rng, population, names, labels)


def require(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not (low <= value <= high and math.isfinite(value)):
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{name} must be {allowed}, not {value}")


def _check_kinds(frauds: Mapping[str, float], onsets: Mapping[str, tuple[float, float]], days: float) -> None:
    for kind, weight in frauds.items():
        if kind not in FRAUDS:
            raise UserError(f"unknown fraud {kind!r}; choose from {', '.join(FRAUDS)}")
        require(f"the weight of {kind}", weight, 0)
    if not any(frauds.values()):
        raise UserError("frauds needs a kind with a weight above 0")
    for kind, (first, last) in onsets.items():
        if kind not in KINDS:
            raise UserError(f"unknown kind {kind!r} in onsets; choose from {', '.join(KINDS)}")
        require(f"the first onset day of {kind}", first, 0, days)
        require(f"the last onset day of {kind}", last, first, days)


def _late_labels(
    rng: np.random.Generator,
    population: SimulatedLines,
    names: list[str],
    delay_days: float,
    normal_labels: int | None,
    wrong_share: float,
) -> list[Label]:
    """Analysts look mostly at what stands out, so plain private lines are the least likely to be judged."""
    ends = population.telling_ends()
    active = np.array([len(of_line) > 0 for of_line in ends])
    fraud = np.isin(population.kinds, list(FRAUDS))
    guilty = np.flatnonzero(active & fraud)
    honest = np.flatnonzero(active & ~fraud)
    # Honest lines are judged in the order of a random wait, which is longer for plain private ones.
    wait = rng.exponential(np.where(population.kinds[honest] == "personal", 6, 1))
    wanted = max(20, 4 * len(guilty)) if normal_labels is None else normal_labels
    judged = np.r_[guilty, honest[np.argsort(wait)[:wanted]]]
    moments = [pick_moment(rng, ends[line]) * SECOND for line in judged]
    delays = (rng.lognormal(0, 0.6, len(judged)) * delay_days * DAY / SECOND).astype(np.int64) * SECOND
    wrong = rng.permutation(len(judged)) < round(wrong_share * len(judged))
    return [
        Label(names[line], bool(fraud[line] != flipped), at=at, known=at + int(delay))
        for line, at, delay, flipped in zip(judged, moments, delays, wrong, strict=True)
    ]
