"""Prototypes: for each, a distribution over every histogram, a weight for every histogram, and a class.

A distance is the paper's negative log-likelihood less the line's own entropy. That makes it a weighted sum of KL
divergences, in which a histogram with few counts has little say.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dialwatch_core.jit import no_alloc
from dialwatch_core.model.profiles import Layout
from dialwatch_core.windows.channels import ALL_CELLS

SMOOTHING = 0.03  # how much of a prior distribution a new prototype takes on
_BY_PROTOTYPE = ("log_theta", "log_weights", "fraud", "use", "rates")


@dataclass
class Codebook:
    log_theta: np.ndarray  # (prototype, cell): the paper's softmax weights, normalised
    log_weights: np.ndarray  # (prototype, histogram)
    fraud: np.ndarray
    use: np.ndarray  # a fading count of the examples of its own class that each prototype won
    rates: np.ndarray  # Kohonen's per-prototype rates, for the paper's rule
    histograms: tuple[str, ...]  # the name of each column of log_weights
    share: float = 1.0  # of the score. The rest is novelty's, until there are verdicts enough
    has_population: bool = False  # some normal prototypes were made from the unlabelled sample

    @classmethod
    def of(cls, layout: Layout, log_theta: np.ndarray, fraud: np.ndarray, rate: float) -> Codebook:
        """New prototypes, which weigh all histograms alike."""
        prototypes = len(fraud)
        histograms = len(layout.histograms)
        return cls(
            log_theta=np.array(log_theta, float),
            log_weights=np.full((prototypes, histograms), -np.log(histograms)),
            fraud=np.array(fraud, bool),
            use=np.ones(prototypes),
            rates=np.full(prototypes, rate),
            histograms=layout.names,
        )

    def __len__(self) -> int:
        return len(self.fraud)

    @property
    def complete(self) -> bool:
        """Whether it has prototypes of both classes, without which it cannot score."""
        return 0 < int(np.count_nonzero(self.fraud)) < len(self.fraud)

    def pick(self, which: np.ndarray) -> Codebook:
        return replace(self, **{name: getattr(self, name)[which] for name in _BY_PROTOTYPE})

    def copy(self) -> Codebook:
        return replace(self, **{name: getattr(self, name).copy() for name in _BY_PROTOTYPE})

    def joined(self, other: Codebook) -> Codebook:
        """With more prototypes, which start from the weights learned so far."""
        other = replace(other, log_weights=np.tile(self.log_weights.mean(0), (len(other), 1)))
        both: dict = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BY_PROTOTYPE}
        return replace(self, **both)

    def blended(self, layout: Layout, other: Codebook, share: float) -> Codebook:
        """With each prototype that share of the way to the other's in its place: their distances are averaged."""
        own = (1 - share) * np.exp(self.log_weights)
        others = share * np.exp(other.log_weights)
        pull = others / (own + others) @ layout.membership
        theta = np.exp((1 - pull) * self.log_theta + pull * other.log_theta)
        return replace(self, log_theta=_normalised(layout, theta), log_weights=np.log(own + others))

    def table(self, layout: Layout) -> np.ndarray:
        return distance_table(layout, self.log_theta, np.exp(self.log_weights))


def distance_table(layout: Layout, log_theta: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rows whose product with a profile is the weighted sum of its histograms' divergences."""
    table = np.zeros((len(log_theta), layout.width), np.float32)
    _fill_table(layout.table, np.ascontiguousarray(log_theta), np.ascontiguousarray(weights), table)
    return table


@no_alloc
def _fill_table(histograms: np.ndarray, log_theta: np.ndarray, weights: np.ndarray, table: np.ndarray) -> None:
    for h in range(len(histograms)):
        first = np.uint64(histograms[h, 0])
        for k in range(len(table)):
            table[k, ALL_CELLS + h] = weights[k, h]
        for j in range(first, first + np.uint64(histograms[h, 1] * histograms[h, 2])):
            for k in range(len(table)):
                table[k, j] = -log_theta[k, j] * weights[k, h]


def divergences(layout: Layout, profiles: np.ndarray, log_theta: np.ndarray) -> np.ndarray:
    """Each histogram's divergence from one prototype, unweighted."""
    cross = (profiles[..., :ALL_CELLS] * log_theta) @ layout.membership.T
    return np.maximum(profiles[..., ALL_CELLS : ALL_CELLS + len(layout.histograms)] - cross, 0)


def centre(layout: Layout, profiles: np.ndarray, prior: np.ndarray | None = None) -> np.ndarray:
    """The log theta nearest to all the profiles, smoothed towards a prior one so that nothing is impossible."""
    shares = profiles[:, :ALL_CELLS].sum(0, dtype=float) / max(len(profiles), 1)
    shares += SMOOTHING / 30 if prior is None else SMOOTHING * np.exp(prior)
    return _normalised(layout, shares[None])[0]


def _normalised(layout: Layout, shares: np.ndarray) -> np.ndarray:
    """For each prototype, the log theta that is in proportion to its shares within every row of a histogram."""
    rows = layout.row_of_cell
    cells = np.flatnonzero(rows)
    own = shares[:, cells]
    totals = np.add.reduceat(own, np.flatnonzero(np.diff(rows[cells], prepend=0)), axis=1)
    log_theta = np.zeros_like(shares)
    log_theta[:, cells] = np.log(own / totals[:, rows[cells] - 1])
    return log_theta


def cluster(
    layout: Layout, profiles: np.ndarray, k: int, prior: np.ndarray, seeds: list[np.ndarray], rng: np.random.Generator
) -> list[np.ndarray]:
    """Up to k centres by k-means under the divergence, begun from `seeds` and filled up as in k-means++."""

    def distances(centres: list[np.ndarray]) -> np.ndarray:
        table = distance_table(layout, np.array(centres), np.ones((len(centres), len(layout.histograms))))
        return np.einsum("nf,kf->nk", profiles, table)

    centres = seeds[:k] or [centre(layout, profiles, prior)]
    nearest = distances(centres).min(1)
    while len(centres) < k:
        odds = np.maximum(nearest, 1e-9).astype(float)
        centres.append(centre(layout, profiles[[rng.choice(len(odds), p=odds / odds.sum())]], prior))
        nearest = np.minimum(nearest, distances(centres[-1:])[:, 0])
    for _ in range(6):
        won = distances(centres).argmin(1)
        centres = [centre(layout, profiles[won == j], prior) for j in np.unique(won)]
    return centres
