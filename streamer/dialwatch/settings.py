"""Settings: a TOML file, overridden by DIALWATCH_* variables, overridden by flags."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from dialwatch import spans
from dialwatch.errors import UserError
from dialwatch.records.dialect import Dialect, parse_map
from dialwatch_core.policy import Policy, Training
from dialwatch_core.shape import CHANNEL_NAMES, Shape

if TYPE_CHECKING:
    from dialwatch_core.model import Model

PREFIX = "DIALWATCH_"
_NOT_SETTINGS = ("config", "data")


def _span(text: str) -> str:
    spans.seconds(text)
    return text


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _flat(table: Any, prefix: str = "") -> Any:
    """librdkafka's names, whether they came quoted, as TOML's dotted keys, or with a variable's underscores."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + (key if key == "log_level" else key.replace("_", "."))
        text = str(value).lower() if isinstance(value, bool) else str(value)
        flat.update(_flat(value, f"{name}.") if isinstance(value, dict) else {name: text})
    return flat


Span = Annotated[str, AfterValidator(_span)]
Items = Annotated[list[str], NoDecode, BeforeValidator(_items)]
FieldMap = Annotated[dict[str, str], NoDecode, BeforeValidator(lambda v: parse_map(v) if isinstance(v, str) else v)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class Topics(BaseModel):
    model_config = ConfigDict(extra="forbid")

    calls: Name = "calls"
    labels: Name = "labels"
    alerts: Name = "alerts"
    dead_letters: Name = "dead-letters"
    scores: Name | None = None


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_duration_seconds: int = Dialect.max_duration_seconds
    max_subscriber_chars: int = Dialect.max_subscriber_chars
    max_message_bytes: int = Dialect.max_message_bytes
    max_ahead_seconds: int = Dialect.max_ahead_seconds


class Settings(BaseSettings):
    """docs/settings.md describes each one."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_nested_delimiter="__", extra="forbid")

    brokers: str = "localhost:9092"
    group: Name = "dialwatch"
    topics: Topics = Topics()
    kafka: Annotated[dict[str, Any], BeforeValidator(_flat), Field(repr=False)] = {}
    create_topics: bool = True
    partitions: int = Field(4, ge=1, le=1024)
    rekey: bool = False
    http: str = "127.0.0.1:9464"

    map: FieldMap = {}
    label_map: FieldMap = {}
    format: str | None = None
    timezone: str | None = None
    limits: Limits = Limits()

    window: Span = "14d"
    channels: Items = ["all"]
    home_prefixes: Items = []
    prefix_lists: dict[str, Items] = {}
    label_horizon: Span | None = None

    open_threshold: float | None = None
    close_threshold: float | None = None
    budget: int | None = None
    audits: int = Policy.audits

    model: Path | None = None
    frozen: bool = False
    rule: Literal["margin", "paper"] = Training.rule
    prototypes: int | None = None
    seed: int = Training.seed
    refresh_every: Span | None = None

    commit_interval: Span = "100ms"
    snapshot_interval: Span = "10m"
    refresh_pause: Span = "1m"
    refresh_timeout: Span = "5m"

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, **_: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return (init_settings,)  # load_settings has merged the sources

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect(self.map, self.label_map, self.timezone, self.format, **self.limits.model_dump())

    @cached_property
    def policy(self) -> Policy:
        horizon, refresh = (spans.minutes(span) if span else None for span in (self.label_horizon, self.refresh_every))
        others = {"budget": self.budget, "audits": self.audits, "horizon_minutes": horizon, "refresh_minutes": refresh}
        return Policy.of(self.open_threshold, self.close_threshold, **others)

    @cached_property
    def training(self) -> Training:
        return Training(self.rule, self.prototypes, self.seed)

    @cached_property
    def shape(self) -> Shape:
        """As the settings alone have it; `first_model` has the last word."""
        chosen = {name.lower() for name in self.channels}
        known = tuple(name for name in CHANNEL_NAMES if name in chosen or "all" in chosen)
        return Shape(
            spans.minutes(self.window),
            known + tuple(sorted(chosen - {"all", *known})),
            self.timezone or "UTC",
            tuple(self.home_prefixes),
            {name: tuple(prefixes) for name, prefixes in self.prefix_lists.items()},
        )

    def first_model(self) -> Model:
        """The `model` file, which brings its shape, or a blank one. Zone and prefixes may be set anew."""
        from dialwatch.stored import load_model
        from dialwatch_core.model import Model

        if self.model is None:
            return Model.blank(self.shape)
        model = load_model(self.model)
        parts = {"window_minutes" if name == "window" else name for name in self.model_fields_set}
        shape = replace(model.shape, **{name: value for name, value in vars(self.shape).items() if name in parts})
        if differences := model.shape.misfits(shape):
            raise UserError(f"{self.model} does not fit the settings: {'; '.join(differences)}")
        return replace(model, shape=shape)


def load_settings(path: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    for variable in os.environ:
        name = variable.lower().removeprefix(PREFIX.lower()).split("__")[0]
        if variable.upper().startswith(PREFIX) and name not in (*Settings.model_fields, *_NOT_SETTINGS):
            raise UserError(f"unknown setting {variable}{_suggestion(name)}")
    try:
        values = {} if path is None else tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    try:
        for name, value in EnvSettingsSource(Settings)().items():
            both_tables = isinstance(value, dict) and isinstance(values.get(name), dict)
            values[name] = {**values[name], **value} if both_tables else value
    except SettingsError as error:
        raise UserError(str(error)) from None
    return settings_from(values | {name: value for name, value in flags.items() if value is not None})


def settings_from(values: dict[str, Any]) -> Settings:
    """From these values alone."""
    if private := [name for name in values if name.startswith("_")]:
        raise UserError(f"unknown setting {private[0]}")
    try:
        settings = Settings(**values)
        _check(settings)
    except ValidationError as error:
        raise UserError("; ".join(map(_complaint, error.errors(include_input=False)))) from None
    except ValueError as error:
        raise UserError(str(error)) from None
    return settings


def _check(settings: Settings) -> None:
    _ = settings.dialect, settings.policy, settings.training, settings.shape
    names = [name for name in settings.topics.model_dump().values() if name]
    if len(set(names)) < len(names):
        raise UserError("topics: each needs a name of its own")
    if not 0.001 <= spans.seconds(settings.commit_interval) <= 5:
        raise UserError("commit_interval must be from 1ms to 5s")
    address = re.fullmatch(r"[^\s:]*:(\d{1,5})", settings.http)
    if not address or int(address[1]) > 65535:
        raise UserError(f"http must be HOST:PORT, not {settings.http!r}")


def _complaint(error: Any) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"unknown setting {name}{_suggestion(str(error['loc'][-1]))}"
    return f"setting {name}: {error['msg'].removeprefix('Value error, ')}"


def _suggestion(name: str) -> str:
    tables = {"": Settings, "topics.": Topics, "limits.": Limits}
    known = {field: prefix + field for prefix, table in tables.items() for field in table.model_fields}  # type: ignore[attr-defined]
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f" (did you mean {known[close[0]]}?)" if close else ""
