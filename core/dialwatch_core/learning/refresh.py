"""A refresh: new roles from an unlabelled sample, and a candidate codebook that must pass a gate.

It is a pure function of its input, so that it can run in another process.

The candidate is built without the newest quarter of the examples. It must rank those as well as the live model did
before it learned them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dialwatch_core.calls import DAY
from dialwatch_core.intruders.owner import Network
from dialwatch_core.learning import lvq, unlabelled
from dialwatch_core.learning.examples import Example, auc, calibrate, cells_of, tested, training_set_of
from dialwatch_core.learning.thresholds import codebook_threshold
from dialwatch_core.learning.training import Training
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.codebook import Codebook, centre
from dialwatch_core.model.model import Model, Population
from dialwatch_core.model.profiles import Layout
from dialwatch_core.model.roles import LEAST_ROWS, Roles
from dialwatch_core.windows.channels import CHANNEL_NAMES, HISTOGRAM_NAMED

SAMPLE_ROWS = 2000  # over all partitions
QUIET = 0.7  # a day with less than this share of the calls of the day before is a quiet one
MOST_QUIET_MS = 4 * DAY + DAY // 2  # a long weekend
MOST_HELD_OUT = 300
COMMON = 0.05  # the share of the sample from which a role seeds a prototype for the population
LEAST_IN_ROLE = 3  # the examples of one class from which a role seeds a prototype of that class


@dataclass
class Sample:
    """Some of a partition's recently active subscribers."""

    partition: int
    keys: np.ndarray
    cells: np.ndarray
    settled: bool
    filled_minutes: int = 0
    channels: tuple[str, ...] = CHANNEL_NAMES  # that `cells` has counts for
    network: Network = field(default_factory=Network)  # their high-cost calls
    at_ms: int = 0  # the partition's event time
    active: int = 0  # how many lines they were picked from
    attacked: list[int] = field(default_factory=list)  # the keys of those with an attack
    counted_ms: int | None = None  # where the rows are an earlier sample's, that sample's time

    def after(self, earlier: Sample) -> Sample:
        """On a quiet day, such as a Sunday, the earlier rows stay. Otherwise all of Monday would look new."""
        network = self.network.after(earlier.network)
        counted_ms = earlier.counted_ms or earlier.at_ms
        recent = earlier.settled and 0 < self.at_ms - counted_ms <= MOST_QUIET_MS
        if recent and earlier.channels == self.channels and self._day_calls() < QUIET * earlier._day_calls():
            return replace(earlier, at_ms=self.at_ms, counted_ms=counted_ms, network=network)
        return replace(self, network=network)

    def _day_calls(self) -> int:
        return int(self.cells[:, HISTOGRAM_NAMED["day.duration"].cells].sum())

    def without(self, key: int) -> Sample:
        kept = self.keys != np.uint64(key)
        return replace(
            self, keys=self.keys[kept], cells=self.cells[kept], attacked=[one for one in self.attacked if one != key]
        )


@dataclass
class Refresh:
    """All that a refresh needs."""

    model: Model
    training: Training
    sample: np.ndarray
    lines: np.ndarray  # the rows of the sample that have no verdict
    examples: list[Example]  # in order of serial; none if there is nothing new to learn
    origin: Codebook | None
    withdrawn: int
    serial: int
    filled_minutes: int
    channels: tuple[str, ...]  # of the candidate, which may be more than the live model's


@dataclass
class Refreshed:
    """What a refresh found."""

    roles: Roles | None
    serial: int
    withdrawn: int
    gate: str = "untried"  # or accepted, rejected, rebuilt
    candidate: Codebook | None = None
    trained_to: int = 0  # the serial of the last example that the candidate has seen
    widened: Model | None = None  # where the candidate has more channels than the live model, the model that fits it

    @property
    def replaces(self) -> bool:
        return self.gate in ("accepted", "rebuilt")


def refresh(job: Refresh) -> Refreshed:
    model = job.model
    attributes = Attributes.of(job.model.shape)
    if len(job.sample) >= LEAST_ROWS and attributes.names:
        seed = job.training.seed + int(job.sample.sum())  # not the version, or each verdict would draw other roles
        roles = Roles.fit(attributes.levels(job.sample), model.roles, seed, job.filled_minutes, job.sample)
        model = replace(model, roles=roles)
    done = Refreshed(model.roles, job.serial, job.withdrawn)
    if job.channels != model.shape.channels:
        layout = Layout.of(replace(model.shape, channels=job.channels))
        population = Population.of(layout, job.sample, model.population.settled, job.filled_minutes)
        model = model.with_channels(job.channels, population)
        done.widened = model
    if job.withdrawn:
        candidate = build_codebook(model, job.examples, job.training, job.lines, job.origin)
        return replace(done, gate="rebuilt", candidate=candidate, trained_to=job.serial)

    cut = len(job.examples) - min(len(job.examples) // 4, MOST_HELD_OUT)
    taught = job.examples[:cut]
    held_out = [e for e in job.examples[cut:] if e.score_before is not None]
    live_scores, fraud = tested(held_out)
    if len({e.fraud for e in taught}) < 2 or len(set(fraud.tolist())) < 2:
        return done
    candidate = build_codebook(model, taught, job.training, job.lines, job.origin)
    scores = replace(model, codebook=candidate).judge(cells_of(held_out), np.inf)["score"]
    if auc(scores, fraud) < auc(live_scores, fraud):
        return replace(done, gate="rejected")
    return replace(done, gate="accepted", candidate=candidate, trained_to=taught[-1].serial)


def build_codebook(
    model: Model,
    examples: Sequence[Example],
    training: Training,
    lines: np.ndarray | None = None,
    origin: Codebook | None = None,
) -> Codebook | None:
    """Train in many passes, from `origin` or else from roles and cluster centres. `lines` are unlabelled ones."""
    if not examples:
        return origin
    layout = model.layout
    training_set = training_set_of(layout, examples)
    frauds = int(training_set.fraud.sum())
    normals = len(examples) - frauds
    if origin is not None and origin.complete:
        codebook = origin
        share = max(origin.share, unlabelled.share_of_score(frauds, normals))
    else:
        prior = centre(layout, training_set.profiles)
        seeds = {
            fraud: _role_centres(model, cells_of(examples)[training_set.fraud == fraud], prior, LEAST_IN_ROLE)
            for fraud in (False, True)
            if training.rule == "margin"
        }
        codebook = lvq.start_codebook(layout, training_set, training, prior, seeds)
        share = unlabelled.share_of_score(frauds, normals)
    if not frauds or not normals:
        return codebook
    if lines is None or not unlabelled.are_evidence(layout, lines, training):
        codebook = lvq.train(layout, codebook, training_set, training)
    else:
        common = _role_centres(model, lines, model.population.log_theta, COMMON * len(lines))
        codebook = replace(unlabelled.with_population(layout, codebook, lines, training, common), share=share)
        codebook = lvq.train(layout, codebook, training_set, training, lines, unlabelled.steps_on_lines(normals))
    if origin is not None and origin.complete:
        return codebook  # it rests on more than these examples
    return lvq.backed_off(layout, codebook, training_set, training)


def _role_centres(model: Model, cells: np.ndarray, prior: np.ndarray, least: float) -> list[np.ndarray]:
    """The centre of the rows that have each role, for the roles that `least` of them have."""
    if model.roles is None or not len(cells):
        return []
    members = model.roles.infer_each(Attributes.of(model.shape).levels(cells))[0] > 0.5
    profiles = model.layout.profiles(cells)
    return [centre(model.layout, profiles[own], prior) for own in members.T[1:] if own.sum() >= least]


def coverage_of(model: Model, examples: Sequence[Example]) -> float:
    """The distance to the nearest prototype within which nine examples in ten lie."""
    return float(np.quantile(model.judge(cells_of(examples), np.inf)["distance"], 0.9))


def fit_model(
    model: Model, examples: Sequence[Example], training: Training, lines: np.ndarray | None = None
) -> tuple[Model, np.ndarray]:
    """Train on all examples. Also returns each one's score from a codebook that never saw its subscriber.

    Those scores, by three folds, calibrate the model. They are NaN where the other folds lack a class.
    """
    fraud = np.array([example.fraud for example in examples])
    scores = np.full(len(examples), np.nan)
    subscribers = dict.fromkeys(example.key for example in sorted(examples, key=lambda e: (e.fraud, e.key)))
    fold_of = {key: i % 3 for i, key in enumerate(subscribers)}
    folds = np.array([fold_of[example.key] for example in examples])
    for fold in np.unique(folds):
        others = [example for example, own in zip(examples, folds, strict=True) if own != fold]
        blind = replace(model, codebook=build_codebook(model, others, training, lines))
        if blind.basis == "codebook":
            scores[folds == fold] = blind.judge(cells_of(examples)[folds == fold], np.inf)["score"]
    model = replace(model, codebook=build_codebook(model, examples, training, lines), labels=len(examples))
    calibration = calibrate(scores[np.isfinite(scores)], fraud[np.isfinite(scores)])
    coverage = coverage_of(model, examples) if model.basis == "codebook" else 0.0
    if lines is not None:
        frauds = [example for example in examples if example.fraud]
        model = replace(model, threshold=codebook_threshold(model, lines, frauds, 1.0, training.false_alerts)[0])
    return replace(model, version=model.version + 1, calibration=calibration, coverage=coverage), scores
