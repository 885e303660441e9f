"""Settings of the windows, the alerts and learning."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict

from dialwatch.errors import UserError
from dialwatch.settings import spans
from dialwatch.settings.acting import ActingSettings
from dialwatch.settings.records import RecordSettings
from dialwatch.settings.values import Items, Span
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from dialwatch_core.learning.training import FALSE_ALERTS, Training
from dialwatch_core.windows.channels import CHANNEL_NAMES
from dialwatch_core.windows.shape import Shape

if TYPE_CHECKING:
    from dialwatch_core.model.model import Model
    from dialwatch_core.numbers.tariff import Tariff
    from dialwatch_core.policy.policy import Policy


class CeilingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    line_hour: float | None = None
    line_day: float | None = None
    line_parallel: int | None = None
    account_hour: float | None = None
    account_day: float | None = None
    account_parallel: int | None = None
    prefixes: Items = []


class DetectionSettings(RecordSettings, ActingSettings):
    window: Span = "14d"
    channels: Items = ["all"]
    home_prefixes: Items = []
    prefix_lists: dict[str, Items] = {}
    label_horizon: Span | None = None
    rates: Path | None = None
    price_scale: float | None = None

    open_threshold: float | None = None
    close_threshold: float | None = None
    risk_threshold: float | None = None
    false_alerts: float = FALSE_ALERTS
    ceilings: CeilingSettings = CeilingSettings()
    policy: Path | None = None
    max_in_progress: Span = "4h"
    budget: int | None = None
    audits: int = Criteria.audits

    model: Path | None = None
    frozen: bool = False
    rule: Literal["margin", "paper"] = Training.rule
    prototypes: int | None = None
    seed: int = Training.seed
    refresh_every: Span | None = None

    @cached_property
    def criteria(self) -> Criteria:
        ceilings: dict = self.ceilings.model_dump() | {"prefixes": tuple(self.ceilings.prefixes)}
        return Criteria.of(
            self.open_threshold,
            self.close_threshold,
            budget=self.budget,
            audits=self.audits,
            horizon_minutes=spans.minutes(self.label_horizon) if self.label_horizon else None,
            refresh_minutes=spans.minutes(self.refresh_every) if self.refresh_every else None,
            risk_threshold=self.risk_threshold,
            least_pattern_odds=math.log(FALSE_ALERTS / self.training.false_alerts),
            price_scale=self.price_scale,
            ceilings=Ceilings(**ceilings),
            block_over=self.actions.block_over,
            block_account_over=self.actions.block_account_over,
            in_progress_minutes=spans.minutes(self.max_in_progress),
        )

    @cached_property
    def training(self) -> Training:
        return Training(self.rule, self.prototypes, self.seed, self.false_alerts)

    @cached_property
    def shape(self) -> Shape:
        """As the settings alone have it; `shape_with` has the last word."""
        chosen = {name.lower() for name in self.channels}
        known = tuple(name for name in CHANNEL_NAMES if name in chosen or "all" in chosen)
        return Shape(
            spans.minutes(self.window),
            known + tuple(sorted(chosen - {"all", *known})),
            self.timezone or "UTC",
            tuple(self.home_prefixes),
            {name: tuple(prefixes) for name, prefixes in self.prefix_lists.items()},
            self.region,
        )

    def tariff(self) -> Tariff:
        """The deck of `rates`, or the built-in relative prices."""
        from dialwatch_core.numbers.tariff import Tariff

        if not self.rates:
            return Tariff.built_in(self.region)
        from dialwatch.records.decks import read_deck

        return read_deck(self.rates, self.region, self.timezone)

    def own_policy(self) -> Policy:
        """That of the `policy` file, or an empty one."""
        from dialwatch.records.policies import policy_from, read_policy

        return read_policy(self.policy, self.dialect) if self.policy else policy_from({}, self.dialect)

    def first_model(self) -> Model:
        """The `model` file, or a blank one. The file keeps its channels, and scores with those."""
        from dialwatch_core.model.model import Model

        if self.model is None:
            return Model.blank(self.shape)
        from dialwatch.storage.envelope import load_model

        model = load_model(self.model)
        shape = self.shape_with(model)
        if differences := model.shape.misfits(shape):
            raise UserError(f"{self.model} does not fit the settings: {'; '.join(differences)}")
        return replace(model, shape=model.shape.moved_to(shape))

    def shape_with(self, first: Model) -> Shape:
        """The shape to run under: what the settings say, and the first model's where they are silent."""
        given = {"window_minutes" if name == "window" else name for name in self.model_fields_set}
        return replace(first.shape, **{name: value for name, value in vars(self.shape).items() if name in given})
