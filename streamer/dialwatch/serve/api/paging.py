"""Cursors. One holds the question and the last item's place in an order that never changes, so any server can go on."""

import base64
import heapq
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from pydantic import ValidationError

from dialwatch.serve.api.schemas import Paged
from dialwatch.serve.page.access import Refused

Asked = TypeVar("Asked", bound=Paged)
Item = TypeVar("Item")

_NOT_FILTERS = {"cursor", "limit"}


def cursor_of(asked: Paged, place: object) -> str:
    filters = asked.model_dump(exclude=_NOT_FILTERS, exclude_defaults=True)
    return base64.urlsafe_b64encode(msgspec.json.encode((filters, place))).decode().rstrip("=")


def resumed(asked: Asked, place_type: Any) -> tuple[Asked, Any]:
    """The question with the cursor's filters, which may be repeated or left out, and the place if there is one."""
    if not asked.cursor:
        return asked, None
    try:
        text = base64.urlsafe_b64decode(asked.cursor + "==")
        filters, place = msgspec.json.decode(text, type=tuple[dict[str, Any], place_type])
        whole = asked.model_validate(filters | {"limit": asked.limit})
    except (ValueError, RecursionError, msgspec.DecodeError, ValidationError):
        raise Refused(400, "That cursor is not the `next` of an answer from this route.") from None
    if not asked.model_dump(exclude=_NOT_FILTERS, exclude_defaults=True).items() <= filters.items():
        raise Refused(400, "That cursor belongs to other filters. Leave it out to begin again.")
    return whole, place


def page_by_id(items: Iterable[Item], after: str, limit: int) -> tuple[list[Item], bool]:
    """And whether there are more."""
    id_of = attrgetter("id")
    page = heapq.nsmallest(limit + 1, (item for item in items if id_of(item) > after), id_of)
    return page[:limit], len(page) > limit
