"""Settings from environment variables."""

from typing import Any

from pydantic_settings import EnvSettingsSource, SettingsError

from dialwatch.errors import UserError
from dialwatch.settings.values import NotJson


class Environment(EnvSettingsSource):
    def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
        return value if field and NotJson in field.metadata else super().decode_complex_value(field_name, field, value)


def read_variables(settings_class: Any, prefix: str) -> dict[str, Any]:
    try:
        return Environment(settings_class, case_sensitive=False, env_prefix=prefix, env_nested_delimiter="__")()
    except SettingsError as error:
        raise UserError(str(error)) from None
