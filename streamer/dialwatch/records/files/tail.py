"""The lines that are new in a growing file, or in a directory that files keep arriving in.

A file is known by its content, not by its name. A position records checksums of the start of a file and of the bytes
just before the position, and any file that has the same bytes there continues from it. That one rule follows a log
that is renamed, copied and truncated, or compressed, even if it happens while nobody is reading.
"""

import gzip
import re
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from os import fstat, stat_result
from pathlib import Path
from typing import Any, NamedTuple

from dialwatch.errors import UserError
from dialwatch.records import containers
from dialwatch.records.containers import LineBatch
from dialwatch.records.dialect import Dialect
from dialwatch.records.tables import likeliest_separator

BLOCK_BYTES = 1 << 20
SETTLED_SECONDS = 5  # a file that has not changed for this long is taken to be whole
RECENT_POSITIONS = 100  # kept after their files have gone, since a copy may turn up
_CHECKED_BYTES = 4096
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart")


@dataclass
class FilePosition:
    offset: int = 0
    lines: int = 0
    start_checksum: int = 0
    end_checksum: int = 0
    header: str | None = None  # the reader sets it, and needs it to go on from here


@dataclass
class TailProgress:
    """All that must be kept across a restart."""

    began_ns: int  # a rotated file from before this is history, and is not read
    positions: dict[str, FilePosition] = field(default_factory=dict)  # by inode; the last moved most recently
    finished: set[str] = field(default_factory=set)  # the version of each file that has been read to its end


class NewLines(NamedTuple):
    path: Path
    position: FilePosition  # one object for all the blocks of a file
    lines: LineBatch


class FileTail:
    def __init__(
        self, path: Path, dialect: Dialect, progress: TailProgress | None, on_unreadable: Callable[[str], None]
    ) -> None:
        """`on_unreadable` is told of each damaged file. It is passed over until it changes."""
        self._on_unreadable = on_unreadable
        self._path = path
        self._dialect = dialect
        self._is_spool = path.is_dir()
        if progress is None and not (self._is_spool or path.is_file()):
            raise UserError(f"{path}: there is no such file or directory to follow")
        self.progress = progress or TailProgress(0 if self._is_spool else path.stat().st_mtime_ns)
        # As logrotate and the switches name them: Master.csv.1, Master.csv.2.gz, Master-20240131.csv.
        name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
        self._rotated = re.compile(rf"({name}([-._]\d[-._\dT]*|\.old)?|{stem}[-._]\d[-._\dT]*{suffix})(\.gz)?")

    def new_blocks(self) -> Iterator[NewLines]:
        """What has been written since the last call. At each block, `progress` counts it as read."""
        files = self._files()
        for path, status in files:
            if _version(status) not in self.progress.finished:
                try:
                    yield from self._read(path, status)
                except FileNotFoundError:  # it has been renamed, and will be found under its new name
                    return
                except UserError as error:
                    self._on_unreadable(str(error))
                    self.progress.finished.add(_version(status))
        self._forget([status for _, status in files])

    def _files(self) -> list[tuple[Path, stat_result]]:
        """Oldest first."""
        if self._is_spool:
            paths = [path for path in containers.files_under(self._path) if path.suffix not in _UNFINISHED]
        else:
            paths = [path for path in self._path.parent.iterdir() if self._rotated.fullmatch(path.name)]
        files = []
        for path in paths:
            try:
                status = path.stat()
            except FileNotFoundError:
                continue
            if path == self._path or status.st_mtime_ns >= self.progress.began_ns:
                files.append((path, status))
        return sorted(files, key=lambda file: (file[0] == self._path, file[1].st_mtime_ns))

    def _read(self, path: Path, status: stat_result) -> Iterator[NewLines]:
        is_live = path == self._path
        is_settled = abs(time.time() - status.st_mtime) >= SETTLED_SECONDS
        with path.open("rb") as file:
            if fstat(file.fileno()).st_ino != status.st_ino:  # rotation has given its name to another file
                raise FileNotFoundError
            is_gzip = file.peek(1)[:1] == b"\x1f"
            if is_gzip and not is_settled:
                return
            stream: Any = gzip.GzipFile(fileobj=file) if is_gzip else file
            try:
                known = self._position_in(stream, str(status.st_ino))
                stream.seek(0)
                start = stream.read(BLOCK_BYTES)
                is_whole_document = _is_workbook_or_document(start, self._dialect)
                may_be_half_copied = known is None and not (is_live or self._is_spool)
                if not start or ((is_whole_document or may_be_half_copied) and not is_settled):
                    return
                position = self._claim(str(status.st_ino), known)
                if is_whole_document:
                    yield from self._document_blocks(path)
                else:
                    yield from self._line_blocks(path, stream, position, last_line_is_whole=is_settled and not is_live)
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise UserError(f"{path}: the gzip data is damaged or cut short") from None
            if is_settled or stream.tell() == position.offset:
                self.progress.finished.add(_version(status))

    def _position_in(self, stream: Any, inode: str) -> FilePosition | None:
        """The furthest position that this content continues from."""
        positions = self.progress.positions
        candidates = list(positions.values())[-RECENT_POSITIONS:] + ([positions[inode]] if inode in positions else [])
        start = stream.read(_CHECKED_BYTES)
        for position in sorted(candidates, key=lambda position: -position.offset):
            starts_alike = position.offset and zlib.crc32(start[: position.offset]) == position.start_checksum
            if starts_alike and _checksum_before(stream, position.offset) == position.end_checksum:
                return position
        return None

    def _claim(self, inode: str, known: FilePosition | None) -> FilePosition:
        positions = self.progress.positions
        own = positions.pop(inode, None)
        if own is not None and own is not known:  # the file was truncated, and its old content may have a copy
            positions[uuid.uuid4().hex] = own
        positions[inode] = own if own is not None and own is known else replace(known or FilePosition())
        return positions[inode]

    def _line_blocks(
        self, path: Path, stream: Any, position: FilePosition, last_line_is_whole: bool
    ) -> Iterator[NewLines]:
        """The file is read forwards only, since gzip goes back by starting over."""
        stream.seek(0)
        start = stream.read(2 * _CHECKED_BYTES)
        has_paragraphs = containers.has_paragraphs(start.decode(errors="replace"))
        start = start[: min(position.offset, _CHECKED_BYTES)]
        stream.seek(max(position.offset - _CHECKED_BYTES, 0))
        before = stream.read(min(position.offset, _CHECKED_BYTES))
        unread = b""
        while True:
            fresh = stream.read(BLOCK_BYTES)
            data = unread + fresh
            size = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if has_paragraphs:
                size = max((found.end() for found in re.finditer(rb"\n\r?\n", data)), default=0)
            if (not fresh and last_line_is_whole) or (not size and len(data) > BLOCK_BYTES):
                size = len(data)
            if size:
                lines = data[:size].splitlines()
                block = _records(lines, position.lines + 1, has_paragraphs)
                start = (start + data[: min(size, _CHECKED_BYTES)])[:_CHECKED_BYTES]
                before = (before + data[:size])[-_CHECKED_BYTES:]
                position.offset += size
                position.lines += len(lines)
                position.start_checksum = zlib.crc32(start)
                position.end_checksum = zlib.crc32(before)
                yield NewLines(path, position, block)
            unread = data[size:]
            if not fresh:
                return

    def _document_blocks(self, path: Path) -> Iterator[NewLines]:
        """A workbook or a JSON document has no position inside it. A restart reads it again from its start."""
        for part in containers.open_parts(path, self._dialect):
            position = FilePosition()
            for lines in chain([part.head], part.rest):
                yield NewLines(path, position, lines)

    def _forget(self, present: list[stat_result]) -> None:
        positions = self.progress.positions
        kept = {str(status.st_ino) for status in present} | set(list(positions)[-RECENT_POSITIONS:])
        self.progress.positions = {inode: position for inode, position in positions.items() if inode in kept}
        self.progress.finished &= set(map(_version, present))


def _records(lines: list[bytes], first_number: int, has_paragraphs: bool) -> LineBatch:
    """A quoted cell may span lines."""
    texts = [line.decode("utf-8-sig", "replace") for line in lines]
    whole = LineBatch(range(first_number, first_number + len(texts)), texts)
    if has_paragraphs:
        found = dict(containers.paragraphs_as_json([whole]))
        return LineBatch(list(found), list(found.values()))
    parts = list(containers.join_quoted_lines([whole], likeliest_separator(texts)))
    return LineBatch([n for part in parts for n in part.numbers], [text for part in parts for text in part.records])


def _version(status: stat_result) -> str:
    return f"{status.st_ino}/{status.st_size}/{status.st_mtime_ns}"


def _checksum_before(stream: Any, offset: int) -> int | None:
    size = min(offset, _CHECKED_BYTES)
    stream.seek(offset - size)
    data = stream.read(size)
    return zlib.crc32(data) if len(data) == size else None


def _is_workbook_or_document(start: bytes, dialect: Dialect) -> bool:
    is_binary = start[:4] in (*containers.WORKBOOK_SIGNATURES, containers.PARQUET_SIGNATURE)
    return is_binary or containers.is_document(start.decode("utf-8-sig", "replace"), dialect)
