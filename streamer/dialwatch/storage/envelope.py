"""The envelope of everything stored: model files, snapshots and the records of internal topics.

    b"DWCH"  version: u16  crc32 of the rest: u32  kind  b"\\0"  cells: u16  MessagePack

`cells` is how many cells the writer's release counts; format 1 lacks it. Integers are little-endian, and nothing is
pickled. Every later format must keep the first three fields, by which a newer record is told from a damaged one.
"""

from __future__ import annotations

import struct
import zlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dialwatch.errors import UserError
from dialwatch.records.outputs import replacing
from dialwatch.storage.arrays import read_array, storable
from dialwatch.storage.migrations import migrate
from dialwatch_core.model.model import Model
from dialwatch_core.windows.channels import ALL_CELLS

VERSION = 3
MOST_MODEL_BYTES = 900_000  # so that a model fits one Kafka message
_MOST_FILE_BYTES = 16 << 20  # enough to tell that a larger model is from a newer release
_MAGIC = b"DWCH"
_HEAD = struct.Struct("<4sHI")
_INVALID = (msgspec.DecodeError, ValueError, TypeError, OverflowError, LookupError, AttributeError, RecursionError)

T = TypeVar("T")


class Damaged(UserError):
    """Bytes that are not what was stored. A reader may set them aside and go on."""


class NewerFormat(UserError):
    """A sound record from a newer release. To skip it would lose what it holds, so a reader must stop."""

    def __init__(self, kind: str, how: str) -> None:
        super().__init__(f"the {kind} is from a newer release of dialwatch ({how}): upgrade this one")


def pack(kind: str, value: object) -> bytes:
    body = kind.encode() + b"\0" + ALL_CELLS.to_bytes(2, "little") + msgspec.msgpack.encode(storable(value))
    return _HEAD.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


def unpack(kind: str, data: bytes | None, into: type[T]) -> T:
    version, content = _open(kind, data)
    try:
        if version < VERSION:
            content = memoryview(migrate(kind, content, version))
        return msgspec.msgpack.decode(content, type=into, ext_hook=read_array, dec_hook=_as_is)
    except _INVALID as error:
        raise Damaged(f"the {kind} is not valid: {error}") from None


def version_of(data: bytes | None) -> int | None:
    """The format version that a record claims, if it has an envelope."""
    if not data or len(data) < _HEAD.size or not data.startswith(_MAGIC):
        return None
    return _HEAD.unpack_from(data)[1]


def _open(kind: str, data: bytes | None) -> tuple[int, memoryview]:
    """The version and the MessagePack, if the envelope is sound and this release can read what it holds."""
    if not data or version_of(data) is None:
        raise Damaged(f"this is not a dialwatch {kind}")
    _, version, checksum = _HEAD.unpack_from(data)
    body = memoryview(data)[_HEAD.size :]
    if zlib.crc32(body) != checksum or version == 0:
        raise Damaged(f"the {kind} is damaged: its checksum is wrong")
    if version > VERSION:
        raise NewerFormat(kind, f"it has format version {version}, and this release reads up to {VERSION}")
    label = kind.encode() + b"\0"
    if body[: len(label)] != label:
        raise Damaged(f"this is not a dialwatch {kind}")
    content = body[len(label) :]
    if version == 1:
        return version, content
    if int.from_bytes(content[:2], "little") > ALL_CELLS:
        raise NewerFormat(kind, "it counts channels that this release lacks")
    return version, content[2:]


def _as_is(kind: type, value: Any) -> Any:
    return value


def unpack_model(data: bytes | None) -> Model:
    model = unpack("model", data, Model)
    try:
        model.check()
    except ValueError as error:
        raise Damaged(str(error)) from None
    return model


def load_model(path: Path | str) -> Model:
    try:
        with open(path, "rb") as file:
            return unpack_model(file.read(_MOST_FILE_BYTES))
    except (Damaged, NewerFormat) as error:
        error.args = (f"{path}: {error}",)
        raise


def save_model(model: Model, path: Path | str) -> None:
    with replacing(Path(path)) as file:
        file.write(pack("model", model))
