"""Gathering the settings from their sources, and naming what is wrong with them."""

from __future__ import annotations

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError, model_validator

from dialwatch.errors import UserError
from dialwatch.records.formats import FORMATS, read_formats
from dialwatch.settings.acting import ActionSettings, ServeSettings
from dialwatch.settings.detection import CeilingSettings, DetectionSettings
from dialwatch.settings.kafka import KafkaSettings, Topics
from dialwatch.settings.records import Limits

PREFIX = "DIALWATCH_"
_NOT_SETTINGS = ("config", "data")


class Settings(KafkaSettings, DetectionSettings):
    """docs/settings.md describes each one."""

    model_config = ConfigDict(extra="forbid", validate_default=True)

    @model_validator(mode="after")
    def _rekey_where_needed(self) -> Settings:
        """Only the forwarding stage can read Avro, Protobuf and a switch's CSV, or merge legs."""
        switch = read_formats(self.formats, FORMATS).get(self.format or "")
        is_wanted = switch and switch.joins_legs and "rekey" not in self.model_fields_set
        if self.schema_registry or (switch and not switch.json) or is_wanted:
            self.rekey = True
        return self

    @model_validator(mode="after")
    def _scale_is_in_the_costs_unit(self) -> Settings:
        """With no deck, a `price_scale` is in the unit in which the records have their costs, whatever that is."""
        if self.price_scale and not self.rates:
            self.cost_unit = self.cost_unit or "whole"
        return self

    @property
    def converts(self) -> bool:
        """Whether the call topic holds records that are converted on their way to the rekeyed topic."""
        return self.rekey and bool(self.format or self.schema_registry)

    @property
    def merges_legs(self) -> bool:
        return self.rekey and bool(self.dialect.switch and self.dialect.switch.joins_legs)


def load_settings(path: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    from_environment = _from_environment()
    try:
        values = {} if path is None else tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    values = _overlaid(values, from_environment)
    return settings_from(values | {name: value for name, value in flags.items() if value is not None})


def _from_environment() -> dict[str, Any]:
    ours = [variable for variable in os.environ if variable.upper().startswith(PREFIX)]
    for variable in ours:
        name = variable.lower().removeprefix(PREFIX.lower()).split("__")[0]
        if name not in (*Settings.model_fields, *_NOT_SETTINGS):
            raise UserError(f"unknown setting {variable}{_suggestion(name)}")
    if not ours:
        return {}
    from dialwatch.settings.environment import read_variables  # whose library is slow to import

    return read_variables(Settings, PREFIX)


def _overlaid(below: Any, above: Any) -> Any:
    """Tables are merged at every depth, so that a variable can give just a receiver's secret."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {name: _overlaid(below.get(name), value) for name, value in above.items()}
    return above


def settings_from(values: dict[str, Any]) -> Settings:
    """From these values alone. A name may be in any case."""
    values = {name.lower() if name.lower() in Settings.model_fields else name: value for name, value in values.items()}
    try:
        settings = Settings.model_validate(values)
        _check(settings)
    except ValidationError as error:
        raise UserError("; ".join(map(_complaint, error.errors(include_input=False)))) from None
    except ValueError as error:
        raise UserError(str(error)) from None
    return settings


def _check(settings: Settings) -> None:
    _ = settings.dialect, settings.criteria, settings.training, settings.shape
    settings.check_kafka()


def _complaint(error: Any) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"unknown setting {name}{_suggestion(str(error['loc'][-1]))}"
    cause: str = error["msg"].removeprefix("Value error, ")
    return f"setting {name}: {cause}" if name else cause


def _suggestion(name: str) -> str:
    tables = {"": Settings, "topics.": Topics, "limits.": Limits, "ceilings.": CeilingSettings}
    tables |= {"actions.": ActionSettings, "serve.": ServeSettings}
    known = {field: prefix + field for prefix, table in tables.items() for field in table.model_fields}  # type: ignore[attr-defined]
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f" (did you mean {known[close[0]]}?)" if close else ""
