"""Reading a command's files, with progress, and with rejected rows counted by reason on standard error."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from rich.console import Console

from dialwatch.cli import screen
from dialwatch.errors import UserError
from dialwatch.offline.ending import ending_of
from dialwatch.offline.live import with_answers
from dialwatch.records import files, notes
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import CallFile, FileReject, Report
from dialwatch.records.outputs import replacing
from dialwatch.records.times import parse_time
from dialwatch.settings import Settings
from dialwatch.settings.costs import CostCheck
from dialwatch_core.calls import Calls
from dialwatch_core.learning.labels import Label

if TYPE_CHECKING:
    from dialwatch_core.model.model import Model


class Rejects:
    """Counts the rejected rows of one input, and writes each to `letters`."""

    def __init__(self, name: str, dialect: Dialect, letters: BinaryIO | None = None) -> None:
        self.name = name
        self.dialect = dialect
        self.letters = letters
        self.counts: Counter[str] = Counter()
        self.firsts: dict[str, FileReject] = {}

    def __call__(self, reject: FileReject) -> None:
        self.counts[reject.reason] += 1
        self.firsts.setdefault(reject.reason, reject)
        if self.letters:
            letter = {"file": screen.plain(reject.file), "line": reject.line, "reason": reject.reason}
            text = {"detail": reject.detail, "value": reject.record}
            letter |= {name: value.encode(errors="replace").decode() for name, value in text.items()}
            self.letters.write(msgspec.json.encode(letter) + b"\n")

    def report(self, console: Console = screen.err) -> None:
        for reason, count in self.counts.most_common():
            first = self.firsts[reason]
            place = f"line {first.line}" if first.file == self.name else f"{first.file}, line {first.line}"
            example = f"first at {place}: {first.detail}{files.remedy(first, self.dialect)}"
            screen.say(f"{self.name}: rejected {count:,} {reason} ({example})", console)


def say_what_was_found(name: str, report: Report, dialect: Dialect, console: Console = screen.err) -> None:
    """The rows that were merged or skipped, and any sign that a setting is missing or wrong."""
    for cause in report.passed_over:
        screen.say(f"Passed over {cause}", console)
    sentences = [notes.SENTENCES[note].format(count) for note, count in report.counts.items()]
    if report.format and not dialect.format:
        sentences.insert(0, f"this has the columns that {report.format} writes, and was read in that format")
    for sentence in [*sentences, *_doubts_of_trunks(report, dialect)]:
        screen.say(f"{name}: {sentence}", console)


def refuse_to_send_misread(name: str, report: Report, dialect: Dialect) -> None:
    """Kafka takes nothing back, and calls that are sent again under other settings count twice."""
    doubts = [notes.SENTENCES[note] for note in notes.MISREADINGS if report.counts[note]]
    if report.advice and report.advice.likely_trunks():
        doubts += _doubts_of_trunks(report, dialect)
    if doubts:
        raise UserError(f"{name}: nothing was sent, since {'; '.join(doubts)}. If it is read rightly, add --force")


def _doubts_of_trunks(report: Report, dialect: Dialect) -> list[str]:
    if not (report.advice and report.advice.applies):
        return []
    likely = ",".join([*dialect.trunks, *report.advice.likely_trunks()])
    suggestion = f"try --trunks {shlex.quote(likely)}" if report.advice.likely_trunks() else ""
    if dialect.trunks and not report.met_a_trunk:
        return [f"no call came or went by a trunk of --trunks{suggestion and ': '}{suggestion}"]
    if dialect.trunks and suggestion:
        return [f"--trunks may lack a trunk, which then counts as a line: {suggestion}"]
    if not dialect.trunks and report.advice.share_of_outside_callers() > 0.5:
        return [f"most subscribers look like outside callers, and not like your lines: {suggestion}"]
    return []


@dataclass
class Inputs:
    model: Model
    calls: CallFile
    labels: list[Label]
    until: int
    name: str  # of the calls, without its folder
    longest_ms: int  # that a call may last

    def batches(self, live: bool = False) -> Iterator[Calls]:
        """With `live`, each call's answer comes before its end."""
        return with_answers(self._as_read(), self.longest_ms) if live else self._as_read()

    def _as_read(self) -> Iterator[Calls]:
        with screen.progress() as progress:
            task = progress.add_task("Scoring", total=len(self.calls))
            for batch in self.calls.batches():
                yield batch
                progress.advance(task, len(batch))


def refuse_overwriting(read: Sequence[Path | list[Path] | None], written: Sequence[Path | None]) -> None:
    """A list in `read` is a command's CALLS, which may name directories and globs."""
    seen = set()
    for names in filter(None, read):
        seen |= {path.resolve() for path in (files.find_files(names) if isinstance(names, list) else [names])}
    for path in filter(None, written):
        if path.is_file() or not path.exists():
            if path.resolve() in seen:
                raise UserError(f"{path} is named twice, and would be overwritten")
            if not path.parent.is_dir():
                raise UserError(f"{path}: the folder does not exist")
        seen.add(path.resolve())


@contextmanager
def reading(
    settings: Settings,
    calls: Path | list[Path],
    labels: Path | None,
    until: str | None,
    dead_letters: Path | None = None,
) -> Iterator[Inputs]:
    model = settings.first_model()
    dialect = settings.dialect
    try:
        end = None if until is None else parse_time(until, settings.timezone)
    except UserError as error:
        raise UserError(f"--until: {error}") from None
    with ExitStack() as stack:
        letters = stack.enter_context(replacing(dead_letters)) if dead_letters else None
        verdicts = []
        if labels:
            bad_labels = Rejects(str(labels), dialect, letters)
            verdicts = files.read_labels(labels, dialect, bad_labels)
            bad_labels.report()
        name = files.name_of(calls)
        bad_calls = Rejects(name, dialect, letters)
        report = Report()
        with screen.progress() as progress:
            task = progress.add_task("Reading", total=None)

            def on_progress(records: int) -> None:
                progress.update(task, description=f"Read {records:,} records")

            file = stack.enter_context(files.read_calls(calls, dialect, bad_calls, on_progress, report))
        bad_calls.report()
        say_what_was_found(name, report, dialect)
        for first in islice(file.batches(), 1):
            if (first.rows["cost"] > 0).any():
                CostCheck(settings).see(first, settings.tariff())
        if end is None:
            end, doubts = ending_of(file, model.shape.window_minutes)
            for doubt in doubts:
                screen.say(f"{name}: {doubt}", screen.err)
        yield Inputs(model, file, verdicts, end, Path(name).name, dialect.max_duration_seconds * 1000)
