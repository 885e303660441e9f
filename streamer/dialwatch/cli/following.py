"""`dialwatch produce --follow`: new lines, merged into calls, to Kafka.

A checkpoint holds the place in each file and the legs that wait for their calls. It is written only after Kafka has
every call from before it. So the command can be killed at any moment: it then sends its last second of calls again,
and the daemon counts a repeated call once.
"""

from __future__ import annotations

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from dialwatch.cli import screen
from dialwatch.cli.inputs import Rejects, refuse_to_send_misread, say_what_was_found
from dialwatch.errors import UserError
from dialwatch.kafka.sender import Sender
from dialwatch.records import files
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import FileReject
from dialwatch.records.files.tail import FilePosition, FileTail, NewLines, TailProgress
from dialwatch.records.outputs import replacing
from dialwatch.records.stream import CallStream
from dialwatch.records.times import now_ms
from dialwatch.storage.envelope import Damaged, pack, unpack

POLL_SECONDS = 0.2
CHECKPOINT_SECONDS = 1
REPORT_SECONDS = 60


@dataclass
class Checkpoint:
    progress: TailProgress
    legs: bytes
    has_read_a_call: bool


def default_checkpoint(path: Path, sender: Sender) -> Path:
    """One for each file and topic, in the place that systemd or the XDG convention gives."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "dialwatch")
    folder = Path(os.environ.get("STATE_DIRECTORY") or home)
    folder.mkdir(parents=True, exist_ok=True)
    feed = os.fsencode(f"{path.absolute()} {sender.cluster.brokers} {sender.calls_topic}")
    return folder / f"follow-{hashlib.sha256(feed).hexdigest()[:16]}"


def _say_passed_over(cause: str) -> None:
    screen.say(f"Passed over {cause}", screen.err)


class FileFollower:
    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        sender: Sender,
        checkpoint: Path,
        letters: BinaryIO | None,
        force: bool = False,
    ) -> None:
        try:
            saved = unpack("checkpoint", checkpoint.read_bytes(), Checkpoint) if checkpoint.exists() else None
        except Damaged as error:
            raise UserError(f"{checkpoint}: {error}. Delete it to send {path} again from its start") from None
        self._tail = FileTail(path, dialect, saved.progress if saved else None, _say_passed_over)
        self._stream = CallStream(dialect, saved=saved.legs if saved else None)
        self._has_read_a_call = bool(saved and saved.has_read_a_call)
        self._dialect = dialect
        self._sender = sender
        self._checkpoint = checkpoint
        self._rejects = Rejects(str(path), dialect, letters)
        self._position: FilePosition | None = None  # of the file whose header the stream has
        self._sent = 0
        self._is_trusted = force or self._has_read_a_call  # the reading of the feed
        self._has_unsaved_work = True
        self._has_unreported_work = False
        self._save_at = 0.0
        self._report_at = 0.0

    def run(self) -> None:
        while True:
            began = time.process_time()
            self.turn()
            time.sleep(min(max(POLL_SECONDS, time.process_time() - began), 5))  # a large directory is listed less often

    def turn(self) -> None:
        """Read all that is new, and send the calls that are complete."""
        if self._catch_up():
            self._catch_up()  # only a second look shows that what the first one read has been quiet since

    def _catch_up(self) -> bool:
        """Returns whether anything was new.

        A call is quiet only up to the moment to which every file has been read. By the clock alone, a restart or a
        wait for Kafka would part its legs.
        """
        began_ms = now_ms()
        has_news = False
        for block in self._tail.new_blocks():
            has_news = True
            self._add(block)
            self._send(read_until_ms=0)
        self._send(read_until_ms=began_ms)
        return has_news

    def _add(self, block: NewLines) -> None:
        stream = self._stream
        if block.position is not self._position:
            stream.start_file(block.position.header)
            self._position = block.position
        numbers, records = block.lines
        found = stream.add(records, now_ms(), numbers)
        block.position.header = stream.header
        rejects = [FileReject(numbers[i], reason, detail, records[i], str(block.path)) for i, reason, detail in found]
        rows = [record for record in records if record.strip() and record != stream.header]
        if len(rejects) < len(rows):
            self._has_read_a_call = True
        elif rejects and not self._has_read_a_call:
            # The flags are likely wrong. To go on would mark the whole file as read.
            first = rejects[0]
            advice = files.remedy(first, self._dialect)
            raise UserError(f"{block.path}: no row is usable; line {first.line}: {first.detail}{advice}")
        if self._has_read_a_call and not self._is_trusted:
            refuse_to_send_misread(self._rejects.name, self._findings(), self._dialect)
            self._is_trusted = True
        for reject in rejects:
            self._reject(reject)
        self._has_unsaved_work = True

    def _reject(self, reject: FileReject) -> None:
        if reject.reason not in self._rejects.counts:
            self._report_at = 0.0
        self._rejects(reject)

    def _send(self, read_until_ms: int) -> None:
        held = len(self._stream)
        for key, value in self._stream.release(read_until_ms):
            self._sender.call(key, value)
            self._sent += 1
        for record, (_, reason, detail) in self._stream.unplaced:
            self._reject(FileReject(0, reason, detail, record, self._rejects.name))
        self._stream.unplaced.clear()
        self._has_unsaved_work |= len(self._stream) != held
        if self._has_unsaved_work and time.monotonic() >= self._save_at:
            self._save()
        if self._has_unreported_work and time.monotonic() >= self._report_at:
            self._report()

    def _save(self) -> None:
        self._sender.flush()
        if self._rejects.letters:
            self._rejects.letters.flush()
        with replacing(self._checkpoint) as file:
            file.write(pack("checkpoint", Checkpoint(self._tail.progress, self._stream.save(), self._has_read_a_call)))
            file.flush()
            os.fsync(file.fileno())
        self._save_at = time.monotonic() + CHECKPOINT_SECONDS
        self._has_unsaved_work = False
        self._has_unreported_work = bool(self._sent or self._rejects.counts)

    def _report(self) -> None:
        """The totals since the start."""
        self._rejects.report()
        say_what_was_found(self._rejects.name, self._findings(), self._dialect)
        screen.say(f"Sent {self._sent:,} calls to topic {self._sender.calls_topic} so far.")
        self._report_at = time.monotonic() + REPORT_SECONDS
        self._has_unreported_work = False

    def _findings(self) -> files.Report:
        """A few calls since a restart may all be internal, so it is no sign if none met a trunk."""
        return files.Report(counts=self._stream.counts, advice=self._stream.advice, met_a_trunk=True)
