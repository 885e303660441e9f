"""The one place where the model changes: by a verdict, a sample, a refresh or an owner's command.

A rollback sets aside the examples that its version had not learned, so that no rebuild or rehearsal brings them back.
One counts again when its verdict is given again, or after a rollback to a version that had learned it.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from dialwatch_core.intruders.owner import Network
from dialwatch_core.intruders.prototypes import Prototype, starting_prototypes
from dialwatch_core.learning import lvq, unlabelled
from dialwatch_core.learning.examples import Example, calibrate, erase_peer, tested, training_set_of
from dialwatch_core.learning.intruders import judged_among, teach_intruders
from dialwatch_core.learning.patterns import runs_among, teach_patterns
from dialwatch_core.learning.refresh import Refresh, Refreshed, Sample, coverage_of
from dialwatch_core.learning.thresholds import Refusal, codebook_threshold, least_chance, rare_level
from dialwatch_core.learning.training import Training
from dialwatch_core.model import peers
from dialwatch_core.model.codebook import Codebook
from dialwatch_core.model.model import Model, Population
from dialwatch_core.patterns.prototypes import Pattern, starting_patterns
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.shape import DAY_MINUTES

MOST_EXAMPLES = 10_000
LEAST_POPULATION = 10  # among fewer subscribers, nobody is unusual enough for an alert
PACE = 0.7  # of an online step. It never falls, so that the model follows drift
REHEARSED = 48  # stored examples that are stepped on again with each verdict
SURVEY_ROUNDS = 8  # of rehearsal at each survey, by which the population's prototypes follow the population
RECENT = 500  # examples behind the calibration, the coverage and the test-then-train figures
MOST_LESSONS = 25  # that one version names


class Lesson(NamedTuple):
    """A verdict that has changed the model. It names no subscriber."""

    known_ms: int
    moment_ms: int
    fraud: bool | None  # None for one that was withdrawn


class Rollback(NamedTuple):
    version: int  # under which the earlier one went live
    source: int  # the earlier one
    request: str


@dataclass
class Progress:
    """What a learner must remember besides its model, examples and samples."""

    serial: int = 0  # verdicts taken
    learned: int = 0  # the serial up to which the codebook has seen them
    frozen: bool = False
    withdrawn: int = 0  # corrections and erasures that the codebook has not been rebuilt for
    refreshed: int = 0  # the serial at the last refresh
    origin: Codebook | None = None  # an imported codebook, whose examples are not here
    origin_labels: int = 0
    origin_version: int = 0  # under which it went live
    outcomes: dict[str, int] = field(default_factory=dict)
    origin_intruders: tuple[Prototype, ...] | None = None  # those of an imported model, unless they are the shipped
    intruders_learned: int = 0  # the serial up to which the intruders have seen the verdicts
    intruders_stale: bool = False  # one that they learned has been corrected or erased
    origin_threshold: float = 0.0
    origin_patterns: tuple[Pattern, ...] | None = None  # those of an imported model, unless they are the shipped
    rollbacks: list[Rollback] = field(default_factory=list)

    def lineage(self, version: int) -> list[range]:
        """The versions that this one grew from, itself among them."""
        spans = []
        for rollback in reversed(self.rollbacks):
            if rollback.version <= version:
                spans.append(range(rollback.version, version + 1))
                version = rollback.source
        return [*spans, range(version + 1)]

    def start_from(self, model: Model) -> None:
        self.origin = model.codebook
        self.origin_labels = model.labels
        self.origin_threshold = model.threshold
        self.origin_intruders = None if model.intruders == starting_prototypes() else model.intruders
        self.origin_patterns = None if model.patterns == starting_patterns() else model.patterns


class Learner:
    def __init__(
        self, model: Model, training: Training, progress: Progress | None = None, channels: tuple[str, ...] = ()
    ) -> None:
        """`channels` are those wanted. A model that has fewer gains the rest with its next new codebook."""
        self.channels = channels or model.shape.channels
        self.model = model
        self.training = training
        self.progress = progress or Progress()
        if progress is None:
            self.progress.start_from(model)
        self.examples: dict[tuple[int, int], Example] = {}  # in order of serial
        self.set_aside: dict[tuple[int, int], Example] = {}  # likewise
        self.samples: dict[int, Sample] = {}  # the latest from each partition
        self.changed: dict[tuple[int, int], Example | None] = {}  # for a driver that stores them
        self.refusals: list[Refusal] = []  # for a driver to report, and clear
        self.lessons: deque[Lesson] = deque(maxlen=MOST_LESSONS)  # likewise
        self._withdrawals: deque[Lesson] = deque(maxlen=MOST_LESSONS)  # that wait for a rebuild
        self._examples_by_class: dict[bool, list[Example]] = {False: [], True: []}
        self._sampled = self._gather_samples()

    def restore(self, examples: list[Example]) -> None:
        for example in sorted(examples, key=lambda example: example.serial):
            example = example.recounted(self.model.shape)
            (self.set_aside if example.set_aside else self.examples)[example.identity] = example
            if not example.set_aside:
                self._sampled.count_verdict(example.key, 1)
            if example.has_a_profile and not example.set_aside:
                self._examples_by_class[example.fraud].append(example)

    def learn(self, example: Example) -> str:
        """Take a verdict. Returns `learned`, `corrected` or `repeated`."""
        if aside := self.set_aside.get(example.identity):
            if (example.known_ms, example.fraud != aside.fraud) <= (aside.known_ms, False):  # it was only sent twice
                return self.note("repeated")
            self._drop(aside)
            example = replace(example, versions=aside.versions if aside.fraud == example.fraud else ())
        earlier = self.examples.get(example.identity)
        if earlier and (earlier.fraud == example.fraud or example.known_ms < earlier.known_ms):
            if example.known_ms > earlier.known_ms:
                earlier.known_ms = example.known_ms
                self.changed[earlier.identity] = earlier
            return self.note("repeated")
        self.progress.serial += 1
        example = replace(example.recounted(self.model.shape), serial=self.progress.serial)
        if earlier:
            self._drop(earlier)
            self.progress.withdrawn += 1
            example.score_before = earlier.score_before
        elif self.model.basis == "codebook":
            example.score_before = float(self.model.judge(example.cells[None], np.inf)["score"][0])
        self.restore([example])
        self.changed[example.identity] = example
        if self.set_aside and len(self.examples) + len(self.set_aside) > MOST_EXAMPLES:
            self._drop(next(iter(self.set_aside.values())))
        if len(self.examples) > MOST_EXAMPLES:
            larger = max(self._examples_by_class.values(), key=len)
            self._drop(larger[0] if 3 * len(larger) > MOST_EXAMPLES else next(iter(self.examples.values())))
        self._catch_up()
        return self.note("corrected" if earlier else "learned")

    def withdraw(self, example: Example) -> str:
        """Take back the verdict on the example's moment. The next refresh rebuilds the codebook without it."""
        earlier = self.stored(example.identity)
        if earlier is None or example.known_ms < earlier.known_ms:
            return self.note("repeated")
        self._drop(earlier)
        if not earlier.set_aside:
            self.progress.withdrawn += 1
            self._withdrawals.append(Lesson(example.known_ms, example.moment_ms, None))
        return self.note("withdrawn")

    def stored(self, identity: tuple[int, int]) -> Example | None:
        return self.examples.get(identity) or self.set_aside.get(identity)

    def outcome_for(self, example: Example, withdrawn: bool, outcome: str) -> str:
        """What to tell its author, once it has been taken. The model has not learned every `repeated` verdict."""
        stands = self.stored(example.identity)
        if stands and (withdrawn or stands.fraud != example.fraud):
            return "overruled"
        if stands and stands.set_aside:
            return "set_aside"
        return "withdrawn" if withdrawn else outcome

    def note(self, outcome: str) -> str:
        self.progress.outcomes[outcome] = self.progress.outcomes.get(outcome, 0) + 1
        return outcome

    def settle(self) -> None:
        """Bring the intruders, the calibration and the coverage up to date, after a batch of verdicts."""
        self._teach_shipped()
        recent = self._recent()
        has_enough = len(recent) >= min(max(self.progress.origin_labels, 1), 100)
        if not self.progress.frozen and self.model.basis == "codebook" and has_enough:
            calibration = calibrate(*tested(recent)) or self.model.calibration
            self.model = self.model.changed(calibration=calibration, coverage=coverage_of(self.model, recent))

    def take_sample(self, sample: Sample) -> None:
        earlier = self.samples.get(sample.partition)
        self.samples[sample.partition] = sample.after(earlier) if earlier else sample
        self._sampled = self._gather_samples()

    def survey(self) -> None:
        """Measure the population anew, from the samples. It takes milliseconds, unlike a refresh."""
        cells = self._sampled.cells
        if not len(cells) or self.progress.frozen:
            return
        settled = len(cells) >= LEAST_POPULATION and any(sample.settled for sample in self.samples.values())
        if self.model.population.settled and not settled:
            return
        if self.model.codebook is None:
            self.model = self.model.with_channels(self._channels_to_learn(), self.model.population)
        network = sum((sample.network for sample in self.samples.values()), Network())
        self.model = self.model.changed(network=network, least_chance=least_chance(network, self.training.false_alerts))
        self._publish(population=Population.of(self.model.layout, cells, settled, self.filled_minutes))
        self._follow_population()
        self._set_threshold()
        self._set_novelty_times()

    @property
    def filled_minutes(self) -> int:
        """How far the windows of the median sampled subscriber had filled."""
        return median_low([s.filled_minutes for s in self.samples.values() for _ in s.keys] or [0])

    def plan_refresh(self) -> Refresh | None:
        """The work of a refresh, which may be done elsewhere while verdicts keep coming."""
        progress = self.progress
        if progress.frozen or not (self.samples or progress.withdrawn):
            return None
        examples = []
        if progress.withdrawn or progress.serial > progress.refreshed:
            examples = [
                replace(example, history=None, evidence=None)
                for example in self.examples.values()
                if example.has_a_profile
            ]
        # An imported codebook is trained further, until there are more examples here than it had learned.
        outgrown = len(self.examples) >= min(progress.origin_labels, MOST_EXAMPLES)
        origin = progress.origin
        if outgrown or (origin and origin.histograms != self.model.layout.names):
            origin = None
        return Refresh(
            model=self.model,
            training=self.training,
            sample=self._sampled.cells,
            lines=self._sampled.unlabelled,
            examples=examples,
            origin=origin,
            withdrawn=progress.withdrawn,
            serial=progress.serial,
            filled_minutes=self.filled_minutes,
            channels=self.model.shape.channels if origin else self._channels_to_learn(),
        )

    def finish_refresh(self, done: Refreshed) -> None:
        """A candidate first learns the verdicts that it was tested on, and those that came meanwhile."""
        progress = self.progress
        if progress.frozen:
            return
        self.model = self.model.changed(roles=done.roles or self.model.roles)
        codebook = self.model.codebook
        if done.replaces:
            if done.widened:
                self.model = self.model.with_channels(done.widened.shape.channels, done.widened.population)
            codebook = self._taught(done.candidate, done.trained_to, self._sampled.unlabelled)
            progress.withdrawn -= done.withdrawn
            if not progress.withdrawn:
                self.lessons += self._withdrawals
                self._withdrawals.clear()
        progress.refreshed = done.serial
        self._publish(codebook=codebook)
        if done.replaces:
            self._set_threshold()
        self.settle()

    def freeze(self, frozen: bool) -> None:
        """While frozen, verdicts are stored; they are learned on resuming."""
        self.progress.frozen = frozen
        self._catch_up()
        self.settle()

    def adopt(self, model: Model, earlier: bool = False, request: str = "") -> None:
        """Make an imported or earlier model live, under a new version. `request` is kept with a rollback.

        One that grew from the present origin does not replace it, or a rebuild would keep what it should unlearn.
        """
        self.model = replace(model, shape=model.shape.moved_to(self.model.shape), version=self.model.version + 1)
        progress = self.progress
        progress.refreshed = progress.learned
        if not earlier or model.version < progress.origin_version:
            progress.start_from(model)
            progress.origin_version = self.model.version
        if earlier:
            progress.rollbacks.append(Rollback(self.model.version, model.version, request))
            self._keep_to(progress.lineage(model.version))

    def rolled_back_as(self, request: str) -> int | None:
        """The version that this request has already made live."""
        return next((one.version for one in self.progress.rollbacks if one.request == request), None)

    def forget(self, key: int) -> None:
        for example in [example for example in self._all_stored() if example.key == key]:
            self._drop(example)
            self.progress.withdrawn += 1
        for example in erase_peer(self._all_stored(), key):
            self.changed[example.identity] = example
        self.samples = {partition: sample.without(key) for partition, sample in self.samples.items()}
        self._sampled = self._gather_samples()

    def confusion(self, threshold: float) -> Counter[tuple[bool, bool]]:
        """(scored as fraud, judged fraud) over the recent verdicts, each scored before it was learned."""
        scores, fraud = tested(self._recent())
        return Counter(zip((scores >= threshold).tolist(), fraud.tolist(), strict=True))

    def _all_stored(self) -> list[Example]:
        return [*self.examples.values(), *self.set_aside.values()]

    def _keep_to(self, lineage: list[range]) -> None:
        """Set aside just what those versions did not learn. What came while the model was frozen still waits."""
        examples = self._all_stored()
        for example in examples:
            is_known = any(version in span for version in example.versions for span in lineage)
            set_aside = bool(example.versions) and example.serial <= self.progress.learned and not is_known
            if set_aside != example.set_aside:
                example.set_aside = set_aside
                self.changed[example.identity] = example
        self.examples, self.set_aside, self._examples_by_class = {}, {}, {False: [], True: []}
        self._sampled = self._gather_samples()
        self.restore(examples)

    def _channels_to_learn(self) -> tuple[str, ...]:
        """The wanted channels, once every sample has counts for them all, and half of the fraud examples have."""
        wanted = set(self.channels)
        sampled = self.samples and all(wanted <= set(sample.channels) for sample in self.samples.values())
        frauds = self._examples_by_class[True]
        labelled = 2 * sum(wanted <= set(example.channels) for example in frauds) >= len(frauds)
        return self.channels if sampled and labelled else self.model.shape.channels

    def _recent(self) -> list[Example]:
        return list(islice((example for example in reversed(self.examples.values()) if example.has_a_profile), RECENT))

    def _gather_samples(self) -> unlabelled.SampledLines:
        samples = [self.samples[partition] for partition in sorted(self.samples)]
        keys = np.concatenate([np.zeros(0, np.uint64), *(sample.keys for sample in samples)])
        cells = np.concatenate([np.zeros((0, ALL_CELLS), np.int32), *(sample.cells for sample in samples)])
        return unlabelled.SampledLines(keys, cells, (key for key, _ in self.examples))

    def _drop(self, example: Example) -> None:
        self.changed[example.identity] = None
        if self.set_aside.pop(example.identity, None):
            return
        del self.examples[example.identity]
        self._sampled.count_verdict(example.key, -1)
        self.progress.intruders_stale |= bool(example.evidence or example.runs) and len(self.examples) < MOST_EXAMPLES
        if example.has_a_profile:
            same_class = self._examples_by_class[example.fraud]
            del same_class[bisect_left(same_class, example.serial, key=lambda other: other.serial)]

    def _publish(self, **changes: Any) -> None:
        self.model = self.model.changed(version=self.model.version + 1, **changes)

    def _teach_shipped(self) -> None:
        """Teach the intruders and the starting prototypes.

        They go out with the version that the verdicts brought on. After an erasure there is none, so make one.
        """
        progress = self.progress
        newer = self._examples_after(progress.intruders_learned)
        if progress.frozen or not (
            progress.intruders_stale or any(example.evidence or example.runs for example in newer)
        ):
            return
        current = None if progress.intruders_stale else self.model.intruders
        origin = progress.origin_intruders or starting_prototypes()
        intruders = teach_intruders(current, origin, judged_among(self.examples.values()), self.model.usual.shares)
        runs = runs_among(self.examples.values())
        patterns = teach_patterns(
            starting_patterns() if progress.origin_patterns is None else progress.origin_patterns, runs
        )
        if progress.intruders_learned == progress.serial:
            self._publish(intruders=intruders, patterns=patterns)
        else:
            self.model = self.model.changed(intruders=intruders, patterns=patterns)
        progress.intruders_learned = progress.serial
        progress.intruders_stale = False

    def _catch_up(self) -> None:
        progress = self.progress
        if not progress.frozen and progress.learned < progress.serial:
            codebook = self._taught(self.model.codebook, progress.learned, self._sampled.unlabelled)
            self._publish(codebook=codebook, labels=self.model.labels + progress.serial - progress.learned)
            for example in self._examples_after(progress.learned):
                example.versions += (self.model.version,)
                self.changed[example.identity] = example
                self.lessons.append(Lesson(example.known_ms, example.moment_ms, example.fraud))
            progress.learned = progress.serial
            self._set_threshold()

    def _examples_after(self, serial: int) -> list[Example]:
        return list(takewhile(lambda example: example.serial > serial, reversed(self.examples.values())))[::-1]

    def _follow_population(self) -> None:
        """Lines change as their windows fill, and with the seasons, whether or not verdicts come."""
        live = self.model.codebook
        if live and live.has_population and all(self._examples_by_class.values()):
            rng = np.random.default_rng([self.training.seed, self.model.version])
            lines = self._sampled.unlabelled
            codebook = live
            for _ in range(SURVEY_ROUNDS):
                codebook = self._stepped(codebook, self._rehearsal(rng), lines, rng)
            self.model = self.model.changed(codebook=codebook)

    def _set_threshold(self) -> None:
        """It goes out with the version whose codebook or sample it is for. With no sample, the last one stays."""
        if not self.samples:
            return
        frauds = self._examples_by_class[True][-RECENT:]
        sampled = len(self._sampled.cells) / max(
            sum(sample.active or len(sample.keys) for sample in self.samples.values()), 1
        )
        lines = self._sampled.unlabelled
        threshold, refusal = codebook_threshold(self.model, lines, frauds, sampled, self.training.false_alerts)
        if len(self.examples) < self.progress.origin_labels and not refusal:  # most of what it knows is not from here
            threshold = self.progress.origin_threshold
        self.refusals += [refusal] if refusal else []
        self.model = self.model.changed(threshold=threshold)

    def _set_novelty_times(self) -> None:
        past_days = self.filled_minutes / DAY_MINUTES - 1
        if past_days >= 2:
            calm = (one.cells[~np.isin(one.keys, np.array(one.attacked, np.uint64))] for one in self.samples.values())
            cells = np.concatenate(list(calm))
            times = peers.times_expected(peers.with_a_past(cells), past_days, np.zeros(peers.N_KINDS)).max(1)
            rare = math.exp(rare_level(np.log(times), self.training.false_alerts))
            self.model = self.model.changed(novelty_times=max(rare, peers.LEAST_TIMES))

    def _taught(self, codebook: Codebook | None, after: int, lines: np.ndarray) -> Codebook | None:
        """The codebook after a step for each later verdict. The margin rule rehearses earlier ones with each."""
        layout = self.model.layout
        prior = self.model.population.log_theta
        frauds = len(self._examples_by_class[True])
        for example in filter(lambda example: example.has_a_profile, self._examples_after(after)):
            rng = np.random.default_rng([self.training.seed, example.serial])
            first = codebook is None or not codebook.complete
            codebook = lvq.make_room(layout, codebook, training_set_of(layout, [example]), prior, self.training)
            if codebook.complete and unlabelled.are_evidence(layout, lines, self.training):
                earned = unlabelled.share_of_score(frauds, len(self._examples_by_class[False]))
                codebook = unlabelled.with_population(layout, codebook, lines, self.training)
                codebook = replace(codebook, share=earned if first else max(earned, codebook.share))
            codebook = self._stepped(codebook, [example, *self._rehearsal(rng)], lines, rng)
        return codebook

    def _stepped(
        self, codebook: Codebook, examples: list[Example], lines: np.ndarray, rng: np.random.Generator
    ) -> Codebook:
        """A step on each example, with some on unlabelled lines among them. The first example has the last word."""
        layout = self.model.layout
        training_set = training_set_of(layout, examples)
        order = np.arange(len(examples))
        if codebook.has_population and unlabelled.are_evidence(layout, lines, self.training):
            steps = int(len(examples) * unlabelled.steps_on_lines(len(self._examples_by_class[False])))
            drawn = lines[rng.integers(len(lines), size=steps)]
            training_set = training_set.joined(lvq.TrainingSet.of(layout, drawn, np.zeros(steps, bool)))
            order = np.r_[0, 1 + rng.permutation(len(examples) + steps - 1)]
        return lvq.step(layout, codebook, training_set, order[::-1].copy(), np.full(len(order), PACE), self.training)

    def _rehearsal(self, rng: np.random.Generator) -> list[Example]:
        """Stored examples, the classes in turn. Squaring the draw favours recent ones, to follow drift."""
        if self.training.rule == "paper" or not all(self._examples_by_class.values()):
            return []
        frauds, normals = self._examples_by_class[True], self._examples_by_class[False]
        ages = (rng.random((REHEARSED // 2, 2)) ** 2 * (len(frauds), len(normals))).astype(int).tolist()
        return [example for fraud, normal in ages for example in (frauds[~fraud], normals[~normal])]
