"""POWER roles of a population of subscribers, and what they say of one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dialwatch_core.jit import no_alloc
from dialwatch_core.model.attributes import LEVELS, MISSING, Attributes
from dialwatch_core.model.peers import habits_of
from dialwatch_core.power.infer import infer_row

N_ROLES = 12
LEAST_ROWS = 20
COLD_SWEEPS = 160
WARM_SWEEPS = 40
MEMORY_ROWS = 500  # the weight of the last roles in a refresh, which keeps their numbers on small samples
UNUSED = 0.002  # the `alpha` below which a role is spare
NAME_PARTS = (2, 3, 4)  # a name has the fewest that no commoner role's has
TELLING_KL = 0.2  # nats; a role that differs less from the population on an attribute says nothing of it


@dataclass
class Roles:
    alpha: np.ndarray
    weights: np.ndarray  # (role, attribute)
    theta: np.ndarray  # (role, attribute, level)
    usual: np.ndarray  # (attribute, level): the population's shares
    surprise: tuple[float, float]  # minus the log-likelihood of a typical row, and of the 99th percentile
    filled_minutes: int = 0  # how far the sample's windows had filled
    members: np.ndarray | None = None  # the share of the sample that has each role
    habits: np.ndarray | None = None  # of each role's members: see `peers`

    @classmethod
    def none(cls, attributes: int) -> Roles:
        """No roles, in arrays of the types that the kernels take."""
        return cls(np.zeros(0), np.zeros((0, attributes)), np.zeros((0, attributes, LEVELS)), np.zeros(0), (0.0, 1.0))

    @classmethod
    def fit(
        cls, levels: np.ndarray, last: Roles | None, seed: int, filled_minutes: int = 0, cells: np.ndarray | None = None
    ) -> Roles:
        """Starting from the last roles keeps their numbers. With the rows' `cells`, they get habits too."""
        from dialwatch_core.power.model import Power  # workers that only score never load the sampler

        sweeps = COLD_SWEEPS if last is None else WARM_SWEEPS
        power = Power(N_ROLES, "categorical", sweeps=sweeps, seed=seed, n_levels=LEVELS, threads=1)
        start = None if last is None else (last.alpha, last.weights, last.theta)
        power.fit(np.where(levels == MISSING, np.nan, levels), start=start, memory=0 if last is None else MEMORY_ROWS)
        usual = (levels[:, :, None] == np.arange(LEVELS)).sum(0) + 0.5
        alpha, weights, theta = map(np.ascontiguousarray, (power.alpha_, power.weights_, power.theta_))
        roles = cls(alpha, weights, theta, usual / usual.sum(1, keepdims=True), (0.0, 1.0), filled_minutes)
        active, log_likelihoods = roles.infer_each(levels)
        roles.members = (active > 0.5).mean(0)
        roles.habits = None if cells is None else habits_of(cells, active > 0.5)
        typical, rare = np.quantile(np.negative(log_likelihoods), [0.1, 0.99]).tolist()
        roles.surprise = (typical, max(rare, typical + 1))
        return roles

    def hold_at(self, filled_minutes: int) -> bool:
        """Whether they can judge windows that have filled so far."""
        return filled_minutes <= 2 * self.filled_minutes

    def likelihoods(self, levels: np.ndarray) -> np.ndarray:
        chosen = self.theta[:, np.arange(len(levels)), levels]
        return np.ascontiguousarray(np.where(levels == MISSING, 1.0, chosen))

    def infer(self, levels: np.ndarray) -> tuple[np.ndarray, float]:
        """The probability that each role is active in one row, and the row's log-likelihood."""
        active, log_likelihoods = self.infer_each(levels[None])
        return active[0], float(log_likelihoods[0])

    def infer_each(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`infer` for each row."""
        active = np.empty((len(levels), len(self.alpha)))
        log_likelihoods = np.empty(len(levels))
        work = np.empty(self.weights.shape), np.empty((4, self.weights.shape[1]))
        _infer_each(levels, self.alpha, self.weights, self.theta, active, log_likelihoods, *work)
        return active, log_likelihoods

    @property
    def shares(self) -> np.ndarray:
        """Of the sampled lines. For roles that were stored without them, `alpha` estimates them."""
        return self.members if self.members is not None else self.alpha * (self.alpha >= UNUSED)

    @property
    def used(self) -> list[int]:
        """The roles that some line has, but for the default. The commonest come first."""
        shares = self.shares
        return [role for role in np.argsort(-shares, kind="stable").tolist() if role and shares[role] > 0]

    @cached_property
    def divergence(self) -> np.ndarray:
        """(role, attribute): the KL divergence of the role's distribution from the population's."""
        return (self.theta * np.log(self.theta / self.usual)).sum(2)

    def _traits(self, attributes: Attributes, role: int) -> list[tuple[int, int]]:
        """The attributes that a role both weighs and changes most, each with the level that it favours."""
        ranked = np.argsort(-self.divergence[role] * self.weights[role])
        telling = attributes.one_a_topic(ranked[self.divergence[role, ranked] > TELLING_KL].tolist())
        return [(j, int((self.theta[role, j] - self.usual[j]).argmax())) for j in telling]

    @cached_property
    def _names(self) -> dict[Attributes, dict[int, str]]:
        return {}

    def names(self, attributes: Attributes) -> dict[int, str]:
        """A few plain words for each role in use, such as "busy, mostly incoming". No two are the same."""
        if attributes not in self._names:
            names: dict[int, str] = {}
            taken: list[set[str]] = []  # the same words in another order are the same name
            for role in self.used:
                words = [attributes.plain[j][level] for j, level in self._traits(attributes, role)] or [
                    "like most lines"
                ]
                choices = (words[:count] for count in NAME_PARTS if set(words[:count]) not in taken)
                parts = next(choices, [*words[: NAME_PARTS[0]], f"variant {role}"])
                taken.append(set(parts))
                names[role] = ", ".join(parts)
            self._names[attributes] = names
        return self._names[attributes]

    def _heading(self, attributes: Attributes, role: int) -> dict[str, Any]:
        return {"role": role, "name": self.names(attributes)[role], "share": round(float(self.shares[role]), 4)}

    def explain(self, attributes: Attributes, levels: np.ndarray, most: int = 3) -> list[dict[str, Any]]:
        """The row's roles, each with the behaviour that it dominates, by falling KL divergence."""
        columns = np.arange(len(levels))
        likelihoods = self.likelihoods(levels)
        active = self.infer(levels)[0] > 0.5
        dominant = (active[:, None] * self.weights * likelihoods).argmax(0)  # the role behind each attribute
        kl = self.divergence[dominant, columns]
        likelier = likelihoods[dominant, columns] > self.usual[columns, levels]
        telling = columns[(dominant > 0) & (levels != MISSING) & (kl > TELLING_KL) & likelier]
        owned: dict[int, list[int]] = {}
        for j in attributes.one_a_topic(telling[np.argsort(-kl[telling])].tolist()):
            owned.setdefault(int(dominant[j]), []).append(j)
        found: list[dict[str, Any]] = [
            {
                **self._heading(attributes, role),
                "kl": round(float(sum(kl[j] for j in own[:most])), 2),
                "behaviour": [attributes.phrases[j][levels[j]] for j in own[:most]],
            }
            for role, own in sorted(owned.items())
            if role in self.names(attributes)
        ]
        return sorted(found, key=lambda role: -role["kl"])

    def describe(self, attributes: Attributes, most: int = 3) -> list[dict[str, Any]]:
        """Every role in use, the commonest first."""
        return [
            {
                **self._heading(attributes, role),
                "behaviour": [attributes.phrases[j][level] for j, level in self._traits(attributes, role)[:most]],
            }
            for role in self.used
        ]


@no_alloc
def _infer_each(
    levels: np.ndarray,
    alpha: np.ndarray,
    weights: np.ndarray,
    theta: np.ndarray,
    active: np.ndarray,
    log_likelihoods: np.ndarray,
    likelihoods: np.ndarray,
    scratch: np.ndarray,
) -> None:
    for row in range(len(levels)):
        for j in range(weights.shape[1]):
            level = levels[row, j]
            for i in range(len(alpha)):
                likelihoods[i, j] = 1.0 if level == MISSING else theta[i, j, level]
        log_likelihoods[row] = infer_row(likelihoods, weights, alpha, active[row], scratch)


def spelled_share(share: float) -> str:
    """A role that some lines have is never said to have 0% of them."""
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
