"""Kinds of value that several settings share."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from dialwatch.settings import spans


class NotJson:
    """Marks a list or a table whose environment variable has a spelling of its own."""


def _span(text: str) -> str:
    spans.seconds(text)
    return text


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


Span = Annotated[str, AfterValidator(_span)]
Items = Annotated[list[str], NotJson, BeforeValidator(_items)]
