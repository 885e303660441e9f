"""What dialwatch writes for others to read: JSON records, and files that are whole or untouched."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from dialwatch.records.times import format_time


def with_times(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record from the engine, with its milliseconds in ISO 8601."""
    timed = {**record, "at": format_time(record["at"])}
    if "calls" in record:
        timed["calls"] = _with_starts(record["calls"])
    if intruder := record.get("intruder"):
        since = format_time(intruder["since"])
        timed["intruder"] = {**intruder, "since": since, "calls": _with_starts(intruder["calls"])}
    return timed


def _with_starts(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{**call, "start": format_time(call["start"])} for call in calls]


def encode(record: Mapping[str, Any]) -> bytes:
    return msgspec.json.encode(with_times(record))


def plain(value: object) -> str:
    """For people to read. What is invisible, or would move the cursor or turn the text around, becomes an escape."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if _shows(text, at) else c.encode("unicode_escape").decode() for at, c in enumerate(text))


def _shows(text: str, at: int) -> bool:
    """Any kind of space does. So does a joiner where it shapes an emoji or a word, as in Persian."""
    if text[at] in "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}":
        return at > 0 and not text[at - 1].isascii() and text[at - 1].isprintable()
    return text[at].isprintable() or unicodedata.category(text[at]) == "Zs"


def as_cell(text: str) -> str:
    """For a spreadsheet, which would run a formula, and strip a telephone number of its `+` or its zeros."""
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.isdigit() else text


def is_stream(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_file())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the path's place only if all goes well. A pipe or device is written directly."""
    if is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        file = draft.open("wb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
