"""Everything learned, as one value that is replaced and never changed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from dialwatch_core.intruders.chain import Chains
from dialwatch_core.intruders.owner import Network, Usual
from dialwatch_core.intruders.prototypes import (
    MOST_PROTOTYPES,
    Prototype,
    chains_of,
    starting_prototypes,
    starting_usual,
)
from dialwatch_core.jit import aligned_zeros
from dialwatch_core.model.attributes import LEVELS, Attributes
from dialwatch_core.model.codebook import Codebook, centre, distance_table
from dialwatch_core.model.peers import LEAST_TIMES, N_KINDS, Departure, departure_of
from dialwatch_core.model.profiles import Layout
from dialwatch_core.model.roles import Roles
from dialwatch_core.model.scoring import JUDGEMENT, RoleScorer, Scorer, judge_all, raises_alerts
from dialwatch_core.patterns.prototypes import MOST_PATTERNS, Matcher, Pattern, matcher_of, starting_patterns
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.shape import Shape


@dataclass
class Population:
    """The average subscriber, from an unlabelled sample."""

    log_theta: np.ndarray
    typical: np.ndarray  # each cell's mean share, as explanations quote it
    rare_distance: float  # the sample's 99th percentile
    settled: bool  # the windows had filled enough for novelty to raise alerts
    filled_minutes: int = 0  # how far

    @classmethod
    def of(cls, layout: Layout, cells: np.ndarray, settled: bool, filled_minutes: int = 0) -> Population:
        profiles = layout.profiles(cells)
        log_theta = centre(layout, profiles)
        if not len(cells):
            return cls(log_theta, np.exp(log_theta), 1.0, False)
        distances = np.einsum("nf,f->n", profiles, _population_row(layout, log_theta)[0])
        typical = profiles[:, :ALL_CELLS].mean(0, dtype=float)
        return cls(log_theta, typical, max(float(np.quantile(distances, 0.99)), 0.01), settled, filled_minutes)


def _population_row(layout: Layout, log_theta: np.ndarray) -> np.ndarray:
    return distance_table(layout, log_theta[None], np.full((1, len(layout.histograms)), 1 / len(layout.histograms)))


@dataclass(frozen=True, eq=False)
class Model:
    shape: Shape
    population: Population
    version: int = 0
    codebook: Codebook | None = None
    roles: Roles | None = None
    labels: int = 0  # how many it has learned
    coverage: float = 0.0  # labels cover behaviour within this distance of a prototype
    calibration: tuple[float, float] | None = None  # slope and intercept, from score - 0.5 to log odds
    intruders: tuple[Prototype, ...] = field(default_factory=starting_prototypes)  # those with hidden variables
    network: Network = field(default_factory=Network)  # the high-cost calls of the sampled subscribers
    patterns: tuple[Pattern, ...] = field(default_factory=starting_patterns)  # the codebook's starting prototypes
    threshold: float = 0.0  # the score that the rate of false alerts asks of the learned codebook
    novelty_times: float = LEAST_TIMES  # and how many times the expected calls it asks of novelty
    least_chance: float = 0.0  # and what chance of an intruder

    @classmethod
    def blank(cls, shape: Shape) -> Model:
        return cls(shape, Population.of(Layout.of(shape), np.zeros((0, ALL_CELLS), np.int32), False))

    def changed(self, **changes: Any) -> Model:
        """Like `replace`, but it keeps the tables that the changes leave true. So the two share their work space."""
        if not changes.keys() <= _FIELDS:
            raise TypeError(f"a model has no {changes.keys() - _FIELDS}")
        kept = _kept_with(tuple(changes))
        model = object.__new__(Model)
        vars(model).update({name: value for name, value in vars(self).items() if name in kept}, **changes)
        return model

    def after(self, earlier: Model) -> Model:
        """This model, with an earlier version's tables for the kinds of prototype that are the same in both."""
        same = {name for name in ("intruders", "patterns") if getattr(self, name) == getattr(earlier, name)}
        return earlier.changed(**{name: getattr(self, name) for name in sorted(_FIELDS - same)})

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.shape)

    @cached_property
    def basis(self) -> str:
        return "codebook" if self.codebook and self.codebook.complete else "novelty"

    def novel_beyond(self, filled_minutes: int) -> float:
        """Novelty raises no alert in windows emptier or far fuller than the model knows: everyone would look new."""
        least = self.population.filled_minutes
        most = 2 * min(least, self.roles.filled_minutes if self.roles else least)
        comparable = self.population.settled and least <= filled_minutes <= most
        return float(self.coverage) if comparable else np.inf

    @cached_property
    def prototype_of_row(self) -> np.ndarray:
        """For each row of the scorer's table, its prototype's number. Row 0 is the population, and has -1."""
        normal_first = self.codebook.fraud.argsort(kind="stable").tolist() if self.codebook else []
        return np.array([-1, *normal_first])

    @cached_property
    def _population_row(self) -> np.ndarray:
        return _population_row(self.layout, self.population.log_theta)

    @cached_property
    def scorer(self) -> Scorer:
        codebook = self.codebook if self.basis == "codebook" else None
        rows = 1 + len(codebook or ())
        space = aligned_zeros((rows + -rows % 4 + 1, self.layout.width), np.float32)
        table = space[:-1]
        table[0] = self._population_row
        if codebook:
            table[1:rows] = codebook.table(self.layout).take(self.prototype_of_row[1:], 0)
        return Scorer(
            histograms=self.layout.table,
            table=table,
            rows=rows,
            first_fraud=rows - int(np.count_nonzero(codebook.fraud)) if codebook else 0,
            threshold=float(self.threshold),
            codebook_share=float(self.codebook.share) if self.codebook else 0.0,
            rare_distance=self.population.rare_distance,
            profile=space[-1],
            distances=np.zeros(len(table)),
        )

    @cached_property
    def role_scorer(self) -> RoleScorer:
        binning = Attributes.of(self.shape).binning
        attributes = len(binning.days)
        roles = self.roles or Roles.none(attributes)
        typical, rare = roles.surprise
        return RoleScorer(
            binning=binning,
            alpha=roles.alpha,
            weights=roles.weights,
            theta=roles.theta,
            typical=typical,
            rare=rare,
            likelihoods=np.zeros_like(roles.weights),
            active=np.zeros_like(roles.alpha),
            scratch=np.zeros((4, attributes)),
        )

    @cached_property
    def chains(self) -> Chains:
        return chains_of(self.intruders)

    @cached_property
    def matcher(self) -> Matcher:
        return matcher_of(self.patterns)

    @cached_property
    def usual(self) -> Usual:
        return self.network.usual(starting_usual())._replace(least_chance=float(self.least_chance))

    def with_channels(self, channels: tuple[str, ...], population: Population) -> Model:
        """The same under more channels, with no codebook yet. Roles stay if they still describe the same things."""
        shape = replace(self.shape, channels=channels)
        same_attributes = Attributes.of(shape).names == Attributes.of(self.shape).names
        roles = self.roles if same_attributes else None
        return replace(self, shape=shape, population=population, codebook=None, roles=roles)

    def judge(self, cells: np.ndarray, roles_from: float = 0.0) -> np.ndarray:
        """A JUDGEMENT for each row. Roles are consulted where the plain novelty reaches `roles_from`."""
        out = np.zeros(len(cells), JUDGEMENT)
        judge_all(self.scorer, self.role_scorer, cells, roles_from, out)
        return out

    def looks_like_fraud(self, cells: np.ndarray, threshold: float) -> bool:
        """Whether the codebook raises an alert on one line's counts."""
        judgement = self.judge(cells[None], np.inf)[0]
        return judgement["score"] >= threshold and raises_alerts(self.scorer, cells, judgement)

    def departure(self, cells: np.ndarray, past_days: float) -> Departure | None:
        """If it is far enough for an alert. A line's peers are those of its busiest role, for each kind of call."""
        departure = departure_of(cells, past_days, np.zeros(N_KINDS))
        if departure.times >= self.novelty_times and self.roles and self.roles.habits is not None:
            has_role = self.roles.infer(Attributes.of(self.shape).levels(cells[None])[0])[0] > 0.5
            departure = departure_of(cells, past_days, self.roles.habits[has_role].max(0, initial=0.0))
        return departure if departure.times >= self.novelty_times else None

    def probability(self, score: float) -> float | None:
        if self.calibration is None or self.basis != "codebook":
            return None
        slope, intercept = self.calibration
        return 0.5 + 0.5 * math.tanh((slope * (score - 0.5) + intercept) / 2)

    def check(self) -> None:
        """Raise ValueError unless every array fits the shape. Kernels trust a model, so check one from outside."""
        histograms = len(self.layout.histograms)
        d = len(Attributes.of(self.shape).names)
        _require("population", self.population.log_theta, (ALL_CELLS,), -100, 0.001)
        _require("typical shares", self.population.typical, (ALL_CELLS,), 0, 1e9)
        _require("scales", np.array([self.population.rare_distance, 1 + self.coverage]), (2,), 1e-9, 1e9)
        _require("calibration", np.array(self.calibration or (0.0, 0.0)), (2,), -1e6, 1e6)
        if len(self.intruders) > MOST_PROTOTYPES or not any(prototype.fraud for prototype in self.intruders):
            raise ValueError("the model has too many kinds of intruder, or none")
        _require("thresholds", np.array([self.threshold, self.novelty_times], float), (2,), 0, 1e300)
        _require("chances of an intruder", np.array([self.least_chance], float), (1,), 0, 1)
        if len(self.patterns) > MOST_PATTERNS:
            raise ValueError("the model has too many starting prototypes")
        if (codebook := self.codebook) is not None:
            if codebook.fraud.dtype != bool or codebook.fraud.ndim != 1 or not 0 < len(codebook) <= 256:
                raise ValueError("the model's classes are not valid")
            if codebook.histograms != self.layout.names:
                raise ValueError("the model's channel weights are for other channels")
            _require("prototypes", codebook.log_theta, (len(codebook), ALL_CELLS), -100, 0.001)
            _require("channel weights", codebook.log_weights, (len(codebook), histograms), -200, 20)
            _require("uses", codebook.use, (len(codebook),), 0, 1e9)
            _require("shares of the score", np.array([codebook.share], float), (1,), 0, 1)
            _require("rates", codebook.rates, (len(codebook),), 0, 1)
        if (roles := self.roles) is not None:
            k = max(roles.alpha.size, 1)
            _require("role shares", roles.alpha, (k,), 0, 1)
            _require("role weights", roles.weights, (k, d), 1e-100, 1)
            _require("roles", roles.theta, (k, d, LEVELS), 1e-100, 1)
            _require("usual levels", roles.usual, (d, LEVELS), 1e-100, 1)
            if roles.members is not None:
                _require("role members", roles.members, (k,), 0, 1)
            if roles.habits is not None:
                _require("habits", roles.habits, (k, N_KINDS), 0, 1e12)
            _require("surprises", np.diff(roles.surprise), (1,), 0.5, 1e9)


_FIELDS = {one.name for one in fields(Model)}
_MADE_FROM = {
    "layout": {"shape"},
    "basis": {"codebook"},
    "prototype_of_row": {"codebook"},
    "_population_row": {"shape", "population"},
    "scorer": {"shape", "population", "codebook", "threshold"},
    "role_scorer": {"shape", "roles"},
    "chains": {"intruders"},
    "matcher": {"patterns"},
    "usual": {"network", "least_chance"},
}


@cache
def _kept_with(changes: tuple[str, ...]) -> set[str]:
    return _FIELDS | {table for table, sources in _MADE_FROM.items() if sources.isdisjoint(changes)}


def _require(name: str, values: np.ndarray, shape: tuple[int, ...], low: float, high: float) -> None:
    if values.dtype != float or values.shape != shape or not np.all((low <= values) & (values <= high)):
        raise ValueError(f"the model's {name} are not valid")
