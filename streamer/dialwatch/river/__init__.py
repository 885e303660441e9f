"""dialwatch in River: the daemon's own windows, codebook and roles, one call at a time.

>>> model = CallWindows() | ProbabilisticLVQ()
>>> for minute in range(30):
...     start = 1_767_571_200 + 60 * minute
...     model.learn_one({"subscriber": "07700900001", "start": start, "duration": 0}, True)
...     model.learn_one({"subscriber": "07700900002", "start": start, "duration": 45}, False)
>>> model.predict_one({"subscriber": "07700900001", "start": start + 60, "duration": 0})
True
"""

from __future__ import annotations

import random
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from dialwatch.errors import UserError
from dialwatch.river.calls import CallKeeper
from dialwatch.river.checks import CHECKS_ON_OTHER_DATA, check_label
from dialwatch.river.features import cells_in, cells_in_frame, features_of, frame_of, shape_in, shape_in_frame
from dialwatch.river.frames import calls_of, frame_like, labels_of
from dialwatch.river.intruders import IntruderLVQ
from dialwatch.river.reasons import of_codebook
from dialwatch.settings import settings_from, spans
from dialwatch.storage import envelope
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import SAMPLE_ROWS
from dialwatch_core.learning.training import Training
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.model import Model
from dialwatch_core.model.roles import LEAST_ROWS, N_ROLES, Roles, spelled_share
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.shape import Shape

__all__ = ["CallRoles", "CallWindows", "IntruderLVQ", "ProbabilisticLVQ"]


class CallWindows(CallKeeper, base.MiniBatchTransformer):
    """Turns a call into its subscriber's counts as of that call's end.

    `learn_one` records a call, once however often it is shown, and whatever its label.
    `transform_one` changes nothing. The parameters are the daemon's settings of the same names. Counts are
    exact for calls up to `label_horizon` (by default, a window) behind the latest.
    """

    def __init__(
        self,
        window: str = "14d",
        channels: str = "all",
        label_horizon: str | None = None,
        timezone: str | None = None,
        map: dict[str, str] | None = None,
        home_prefixes: list[str] | None = None,
        prefix_lists: dict[str, list[str]] | None = None,
        region: str | None = None,
        bare_numbers: str | None = None,
        dial_prefixes: list[str] | None = None,
    ) -> None:
        self.window = window
        self.channels = channels
        self.label_horizon = label_horizon
        self.timezone = timezone
        self.map = map
        self.home_prefixes = home_prefixes
        self.prefix_lists = prefix_lists
        self.region = region
        self.bare_numbers = bare_numbers
        self.dial_prefixes = dial_prefixes
        settings = settings_from({name: value for name, value in vars(self).items() if value is not None})
        self._keep_calls(settings)

    @classmethod
    def for_model(cls, path: Path | str, **params: Any) -> CallWindows:
        """With the window, channels, zone, region and prefixes of a model file."""
        shape = envelope.load_model(path).shape
        own: dict[str, Any] = {
            "window": spans.spell(shape.window_minutes),
            "channels": ",".join(shape.channels),
            "timezone": None if shape.timezone == "UTC" else shape.timezone,
            "home_prefixes": list(shape.home_prefixes),
            "prefix_lists": {name: list(prefixes) for name, prefixes in shape.prefix_lists.items()},
            "region": shape.region,
        }
        return cls(**own | params)

    def learn_one(self, x: Mapping[Any, Any], y: Any = None) -> None:
        self._windows.add(self._decoder.one(x))

    def transform_one(self, x: Mapping[Any, Any]) -> dict[Hashable, Any]:
        return features_of(self._windows.shape, self._preview.count(self._decoder.one(x)))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """If a row is no call, none is learned."""
        self._windows.add(calls_of(X, self._decoder))

    def transform_many(self, X: Any) -> Any:
        """A row does not see the others in its batch, unless they have been learned. It never sees a later call."""
        calls = calls_of(X, self._decoder)
        cells = np.zeros((len(calls), ALL_CELLS), np.int32)
        for row in range(len(calls)):
            cells[row] = self._preview.count(calls[row : row + 1])
        return frame_of(self._windows.shape, cells, X)

    def _unit_test_skips(self) -> set[str]:
        of_batches = {"check_learn_many_matches_learn_one", "check_transform_many_matches_transform_one"}
        return {*CHECKS_ON_OTHER_DATA, *of_batches, "check_transform_one"}


def _teach(learner: Learner, cells: np.ndarray, y: Any) -> None:
    learner.learn(Example(0, learner.progress.serial, bool(y), 0, cells))
    learner.changed.clear()


class ProbabilisticLVQ(base.MiniBatchClassifier):
    """The daemon's codebook, on the counts from `CallWindows`. True is fraud. Other features are ignored.

    The probability of True is the daemon's score: above 0.5, the nearest prototype is a fraud one. It is 0.5
    until both classes have been seen. A label of None teaches it nothing, while the steps before it count the call.
    """

    def __init__(self, prototypes: int | None = None, rule: str = Training.rule, seed: int | None = 0) -> None:
        self.prototypes = prototypes
        self.rule = rule
        self.seed = seed
        self._training = Training(rule, prototypes, seed or 0)  # type: ignore[arg-type]
        self._learner: Learner | None = None

    @classmethod
    def load(cls, path: Path | str, **params: Any) -> ProbabilisticLVQ:
        """From `dialwatch train`, `replay --save-model` or `model export`."""
        loaded = cls(**params)
        loaded._learner = Learner(envelope.load_model(path), loaded._training)
        return loaded

    def save(self, path: Path | str) -> None:
        """For `--model` or `dialwatch model import`."""
        if self._learner is None:
            raise UserError("there is no model to save: nothing from CallWindows has been learned")
        self._learner.settle()
        envelope.save_model(self._learner.model, path)

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        check_label(y)
        if y is None:
            return
        if self._learner is None and (shape := shape_in(x)) is not None:
            self._learner = Learner(Model.blank(shape), self._training)
        if self._learner and (cells := cells_in(x, self._learner.model.shape)) is not None:
            _teach(self._learner, cells, y)

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        score = 0.5
        if self._learner and (model := self._learner.model).basis == "codebook":
            cells = cells_in(x, model.shape)
            score = score if cells is None else float(model.judge(cells[None], np.inf)["score"][0])
        return {False: 1 - score, True: score}

    def debug_one(self, x: Mapping[Any, Any]) -> str:
        """The nearest prototype, and what in the counts speaks for fraud."""
        if not self._learner or (model := self._learner.model).basis != "codebook":
            return "Score 0.500: it has not yet seen both classes"
        cells = cells_in(x, model.shape)
        return "Score 0.500: these are no counts from CallWindows" if cells is None else of_codebook(model, cells)

    def learn_many(self, X: Any, y: Any) -> None:
        """The same as `learn_one` on each row in turn."""
        labels = labels_of(X, y)
        if self._learner is None and any(y is not None for y in labels) and (shape := shape_in_frame(X)) is not None:
            self._learner = Learner(Model.blank(shape), self._training)
        if self._learner:
            for row, cells in zip(*cells_in_frame(X, self._learner.model.shape), strict=True):
                if labels[row] is not None:
                    _teach(self._learner, cells.copy(), labels[row])

    def predict_proba_many(self, X: Any) -> Any:
        scores = self._scores(X)
        return frame_like(X, (False, True), np.c_[1 - scores, scores])

    def predict_many(self, X: Any) -> Any:
        return dataframe.to_native_series(self._scores(X) > 0.5, name=None, like=dataframe.into_frame(X))

    def _scores(self, X: Any) -> np.ndarray:
        scores = np.full(len(X), 0.5)
        if self._learner and (model := self._learner.model).basis == "codebook":
            rows, cells = cells_in_frame(X, model.shape)
            scores[rows] = model.judge(cells, np.inf)["score"]
        return scores


class CallRoles(base.MiniBatchTransformer):
    """Turns the counts from `CallWindows` into the probability that each POWER role is active.

    It keeps a bounded sample of the rows that it learns, and refreshes its roles after 20 rows, at each doubling,
    and then every `refresh_every` rows. Until the first refresh, every probability is 0.
    """

    def __init__(self, refresh_every: int = 5000, seed: int | None = 0) -> None:
        if refresh_every < 1:
            raise UserError("refresh_every must be 1 or more")
        self.refresh_every = refresh_every
        self.seed = seed
        self._shape: Shape | None = None
        self._roles: Roles | None = None
        self._sample: list[np.ndarray] = []
        self._seen = 0
        self._next = LEAST_ROWS
        self._random = random.Random(seed or 0)

    @classmethod
    def load(cls, path: Path | str, **params: Any) -> CallRoles:
        """Start from the roles of a model file."""
        loaded = cls(**params)
        model = envelope.load_model(path)
        loaded._shape = model.shape
        loaded._roles = model.roles
        loaded._next = max(loaded.refresh_every, LEAST_ROWS) if model.roles else LEAST_ROWS
        return loaded

    def learn_one(self, x: Mapping[Any, Any], y: Any = None) -> None:
        self._shape = self._shape or shape_in(x)
        if (levels := self._levels(x)) is not None:
            self._learn(levels)

    def _learn(self, levels: np.ndarray) -> None:
        if not len(levels):
            return
        self._seen += 1
        if len(self._sample) < SAMPLE_ROWS:
            self._sample.append(levels)
        else:
            self._sample[self._random.randrange(SAMPLE_ROWS)] = levels  # older rows fade out
        if self._seen >= self._next:
            self._roles = Roles.fit(np.array(self._sample), self._roles, (self.seed or 0) + self._seen)
            self._next += min(self._seen, self.refresh_every)

    def transform_one(self, x: Mapping[Any, Any]) -> dict[Hashable, Any]:
        levels = self._levels(x)
        active = np.zeros(N_ROLES) if self._roles is None or levels is None else self._roles.infer(levels)[0]
        return {f"role_{role}": float(active[role]) for role in range(1, len(active))}

    def debug_one(self, x: Mapping[Any, Any]) -> str:
        """The line's roles by name, each with the behaviour that it accounts for."""
        if self._roles is None or self._shape is None or (levels := self._levels(x)) is None:
            return "There are no roles yet"
        lines = [
            f"role_{role['role']}: {role['name']} ({spelled_share(role['share'])} of sampled rows): "
            + "; ".join(role["behaviour"])
            for role in self._roles.explain(Attributes.of(self._shape), levels)
        ]
        return "\n".join(lines) or "No role stands out"

    def learn_many(self, X: Any, y: Any = None) -> None:
        self._shape = self._shape or shape_in_frame(X)
        if self._shape:
            for levels in Attributes.of(self._shape).levels(cells_in_frame(X, self._shape)[1]):
                self._learn(levels.copy())

    def transform_many(self, X: Any) -> Any:
        active = np.zeros((len(X), N_ROLES))
        if self._roles and self._shape:
            rows, cells = cells_in_frame(X, self._shape)
            active[rows] = self._roles.infer_each(Attributes.of(self._shape).levels(cells))[0]
        return frame_like(X, self.transform_one({}), active[:, 1:])

    def _levels(self, x: Mapping[Any, Any]) -> np.ndarray | None:
        if self._shape is None or (cells := cells_in(x, self._shape)) is None:
            return None
        return Attributes.of(self._shape).levels(cells[None])[0]
