"""One pass over a command's files."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dialwatch.errors import UserError
from dialwatch.records import columns as col
from dialwatch.records import notes
from dialwatch.records.batch import RecordBatch
from dialwatch.records.containers import (
    FilePart,
    LineBatch,
    find_files,
    in_larger_blocks,
    join_quoted_lines,
    open_parts,
)
from dialwatch.records.dialect import LABEL_FIELDS, Dialect
from dialwatch.records.faults import Fault, Reject
from dialwatch.records.files.order import CallFile
from dialwatch.records.identity import RowIds
from dialwatch.records.messages import encode_calls
from dialwatch.records.plain import Namer, Packed, read_plain
from dialwatch.records.rules import check_label
from dialwatch.records.scanners import repeats
from dialwatch.records.sources import Empty, Kind, Source, Unfit, choose_source, kind_of
from dialwatch.records.survey import Findings, Survey, UnclearDates
from dialwatch.records.switches.advice import TrunkAdvice
from dialwatch.records.switches.legs import OUTSIDE, Legs, read_legs
from dialwatch.records.switches.payers import settle
from dialwatch.records.switches.store import LegStore
from dialwatch.records.times import now_ms
from dialwatch_core.calls import Calls, Texts
from dialwatch_core.learning.labels import Label

Paths = Path | str | Sequence[Path]

# Of rows in a row that are of no use. Beyond either, the input is taken for junk, which may be endless.
MOST_USELESS_ROWS = 200_000
MOST_USELESS_CHARS = 1 << 26

# A pipe can be read once, so what `first_part` took from it is kept for the reader that follows.
_begun: dict[Path, tuple[FilePart, Generator[FilePart, None, None]]] = {}


class FileReject(NamedTuple):
    line: int
    reason: str
    detail: str
    record: str
    file: str


OnReject = Callable[[FileReject], None]


@dataclass
class Report:
    """What a reader found, beside the calls and the rejects."""

    parts: list[str] = field(default_factory=list)  # the files and sheets that were read
    passed_over: list[str] = field(default_factory=list)  # the others, each with the cause
    format: str | None = None
    counts: Counter[str] = field(default_factory=Counter)  # of each of `notes`
    advice: TrunkAdvice | None = None
    met_a_trunk: bool = False
    has_local_times: bool = False


def read_calls(
    paths: Paths,
    dialect: Dialect,
    on_reject: OnReject,
    on_progress: Callable[[int], None] | None = None,
    report: Report | None = None,
    on_batch: Callable[[Packed], None] | None = None,
) -> CallFile:
    """Read all the files. `on_progress` is given the number of records so far, and `report` is filled in.

    `on_batch` sees the calls as they are read, with the texts that the result keeps only as hashes.
    """

    def seen(batch: Packed) -> Calls:
        if on_batch:
            on_batch(batch)
        return batch.calls

    with closing(_Pass(paths, "calls", dialect, on_reject, report, on_progress).calls()) as batches:
        return CallFile(map(seen, batches))


def read_labels(paths: Paths, dialect: Dialect, on_reject: OnReject, report: Report | None = None) -> list[Label]:
    return list(_Pass(paths, "labels", dialect, on_reject, report).labels())


def read_messages(
    paths: Paths, dialect: Dialect, on_reject: OnReject, report: Report | None = None
) -> Iterator[tuple[bytes, bytes]]:
    """Each call's key and JSON, under our field names, in order of call end."""
    with closing(_Pass(paths, "calls", dialect, on_reject, report).calls()) as batches:
        ordered = CallFile(map(_carrying_messages, batches))
    with ordered:
        for calls in ordered.batches():
            for text in calls.subscribers():
                key, _, message = text.encode().partition(b"\n")
                yield key, message


def file_kind(paths: Paths, dialect: Dialect) -> Kind:
    part = first_part(paths, dialect)
    try:
        return kind_of(part.head.records, dialect)
    except UserError as error:
        raise UserError(f"{part.name}: {error}") from None


def first_part(paths: Paths, dialect: Dialect) -> FilePart:
    """The first file that is not empty, or its likeliest sheet. Only its head may be read."""
    files = find_files(_as_list(paths))
    for path in files:
        if path in _begun:
            return _begun[path][0]
        parts = open_parts(path, dialect)
        part = next(parts, None)
        if part and not path.is_file():
            _begun[path] = part, parts
        else:
            if part and part.sheet:
                part = max(chain([part], parts), key=lambda sheet: _promise(sheet, dialect))
            parts.close()
        if part and any(map(str.strip, part.head.records)):
            return part
    raise UserError(f"{files[0]}: the file is empty")


def _promise(sheet: FilePart, dialect: Dialect) -> tuple[bool, int]:
    """A workbook may begin with a cover. The sheet that is meant can be read as it is, or else is the longest."""
    lines = sheet.head.records
    try:
        choose_source(lines, kind_of(lines, dialect), dialect)
    except UserError:
        return False, len(lines)
    return True, len(lines)


class _Pass:
    def __init__(
        self,
        paths: Paths,
        kind: Kind,
        dialect: Dialect,
        on_reject: OnReject,
        report: Report | None,
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        self._name = name_of(paths)
        self._files = find_files(_as_list(paths))
        self._kind = kind
        self._dialect = dialect
        self._on_reject = on_reject
        self._on_progress = on_progress
        self._report = report or Report()
        self._day_first: bool | None = None
        self._reasons: Counter[str] = Counter()
        self._first_rejects: dict[str, FileReject] = {}
        self._last_reject: FileReject | None = None
        self._usable = self._legs_read = self._records = 0
        self._useless_rows = self._useless_chars = 0  # since the last row that was of use

    def calls(self) -> Generator[Packed, None, None]:
        """Plain calls as they are read. Legs wait until every file has been read, since a call may span two."""
        with closing(LegStore()) as store:
            dialect_of_legs = self._dialect
            for batch, findings, block, namer in self._batches():
                received_ms = np.full(batch.rows, now_ms())
                if not (switch := batch.dialect.switch):
                    packed = read_plain(batch, received_ms, namer)
                    self._usable += len(packed.calls)
                    self._note_repeated_hour(packed.calls.rows["start_ms"], findings)
                    yield packed
                    continue
                legs = self._legs(batch, read_legs(batch, received_ms, self._report.counts, namer), findings, block)
                if switch.joins_legs:
                    dialect_of_legs = batch.dialect
                    store.add(legs)
                else:
                    yield self._calls_of(legs, batch.dialect)
            for legs in store.groups():
                yield self._calls_of(legs, dialect_of_legs)
        self._refuse_if_nothing_is_usable()

    def labels(self) -> Iterator[Label]:
        for batch, findings, _, _ in self._batches():
            columns = [col.strings(batch[self._dialect.label_paths.get(name, "")]) for name in LABEL_FIELDS]
            for i in np.flatnonzero(batch.usable).tolist():
                row = {name: column[i] for name, column in zip(LABEL_FIELDS, columns, strict=True)}
                try:
                    yield check_label(row, self._dialect, findings.day_first)
                    self._usable += 1
                except Fault as fault:
                    batch.rejects.append(Reject(i, fault.reason, fault.detail))
        self._refuse_if_nothing_is_usable()

    def _batches(self) -> Iterator[tuple[RecordBatch, Findings, LineBatch, Namer]]:
        """Each batch's rejects are reported once the caller has read it."""
        for path in self._files:
            for part, source in self._readable_parts(path):
                head = part.head.after(source.skipped_lines)
                findings = self._survey(part, head, source)
                source = findings.source
                namer = source.namer(RowIds())
                self._report.parts.append(part.name)
                self._report.format = self._report.format or source.dialect.format
                blocks: Iterator[LineBatch] = chain([head], part.rest)
                if source.dialect.switch:
                    blocks = in_larger_blocks(blocks)
                if separator := source.cutter.separator:
                    blocks = join_quoted_lines(blocks, separator)
                for block in filter(lambda block: block.records, blocks):
                    of_use = self._of_use
                    batch = source.batch(block.records, findings.day_first)
                    yield batch, findings, block, namer
                    for i, reason, detail in sorted(batch.rejects):
                        self._reject(FileReject(block.numbers[i], reason, detail, block.records[i], part.name))
                    self._refuse_junk(part, block, self._of_use > of_use)
                    self._records += len(block.records)
                    if self._on_progress:
                        self._on_progress(self._records)

    @property
    def _of_use(self) -> int:
        """It grows with each record that is taken, and each of a switch's rows that is rightly skipped."""
        return self._usable + self._legs_read + self._report.counts.total()

    def _refuse_junk(self, part: FilePart, block: LineBatch, was_of_use: bool) -> None:
        if was_of_use:
            self._useless_rows = self._useless_chars = 0
            return
        self._useless_rows += len(block.records)
        self._useless_chars += sum(map(len, block.records))
        if self._useless_rows > MOST_USELESS_ROWS or self._useless_chars > MOST_USELESS_CHARS:
            if not self._legs_read:
                self._refuse_if_nothing_is_usable()
            where = f"{part.name}: none of the {self._useless_rows:,} rows up to line {block.numbers[-1]} is usable"
            last = self._last_reject
            raise UserError(f"{where}; line {last.line}: {last.detail}" if last else where)

    def _readable_parts(self, path: Path) -> Iterator[tuple[FilePart, Source]]:
        """A workbook may have sheets of notes, and a set of files an empty one. Any other misfit is refused."""
        first, parts = _begun.pop(path, None) or (None, open_parts(path, self._dialect))
        misfits = []
        has_records = False
        with closing(parts):
            for part in chain([first] if first else [], parts):
                try:
                    source = choose_source(part.head.records, self._kind, self._dialect)
                except UserError as error:
                    if isinstance(error, Empty) and len(self._files) > 1:
                        self._report.passed_over.append(f"{part.name}: {error}")
                    elif part.sheet and isinstance(error, Unfit):
                        misfits.append((len(part.head.records), f"{part.name}: {error}"))
                    else:
                        raise UserError(f"{part.name}: {error}") from None
                else:
                    has_records = True
                    yield part, source
        if misfits and not has_records:
            raise UserError(max(misfits)[1])  # the longest sheet is the likeliest to be meant
        self._report.passed_over += [cause for _, cause in misfits]

    def _survey(self, part: FilePart, head: LineBatch, source: Source) -> Findings:
        try:
            survey = Survey(head, source, self._kind)
            try:
                findings = survey.findings(self._day_first)
            except UnclearDates:
                findings = survey.findings(self._day_first_in_any_file())
        except UserError as error:
            raise UserError(f"{part.name}: {error}") from None
        if findings.day_first is not None:
            self._day_first = findings.day_first
        self._report.has_local_times |= findings.has_local_times
        self._report.counts.update(findings.doubts)
        return findings

    def _day_first_in_any_file(self) -> bool | None:
        """A file of one day cannot show the order before the 13th, but another of its set can."""
        for path in filter(Path.is_file, self._files):
            with closing(open_parts(path, self._dialect)) as parts:
                for part in parts:
                    with suppress(UserError):
                        source = choose_source(part.head.records, self._kind, self._dialect)
                        for block in chain([part.head.after(source.skipped_lines)], part.rest):
                            with suppress(UnclearDates):
                                if (day_first := Survey(block, source, self._kind).findings().day_first) is None:
                                    break  # its dates are spelled otherwise
                                return day_first
        return None

    def _legs(self, batch: RecordBatch, legs: Legs, findings: Findings, block: LineBatch) -> Legs:
        report = self._report
        dialect = batch.dialect
        assert dialect.switch
        self._legs_read += len(legs)
        facts = legs.facts
        facts["position"] = np.array(block.numbers)[facts["position"]]
        facts["part"] = len(report.parts) - 1
        if not dialect.switch.id_has_epoch:
            self._note_repeated_hour(facts["start_ms"], findings)

        report.met_a_trunk |= bool((facts["origin"] == OUTSIDE).any() or (facts["target"] == OUTSIDE).any())
        report.advice = report.advice or TrunkAdvice(dialect.switch, dialect)
        report.advice.see(batch)
        return legs

    def _calls_of(self, legs: Legs, dialect: Dialect) -> Packed:
        settled = settle(legs, dialect, self._report.counts)
        for i, reason, detail in settled.rejects:
            leg = legs.facts[i]
            record = col.text_at(legs.texts["record"], i)
            self._reject(FileReject(int(leg["position"]), reason, detail, record, self._report.parts[leg["part"]]))
        self._usable += len(settled.packed.calls)
        return settled.packed

    def _note_repeated_hour(self, starts_ms: np.ndarray, findings: Findings) -> None:
        timezone = findings.source.dialect.call_timezone
        if findings.has_local_times and timezone and (count := np.count_nonzero(repeats(starts_ms, timezone))):
            self._report.counts[notes.REPEATED_HOUR] += int(count)

    def _reject(self, reject: FileReject) -> None:
        self._reasons[reject.reason] += 1
        self._first_rejects.setdefault(reject.reason, reject)
        self._last_reject = reject
        self._on_reject(reject)

    def _refuse_if_nothing_is_usable(self) -> None:
        if self._usable:
            return
        if not self._reasons:
            causes = [notes.SENTENCES[note].format(count) for note, count in self._report.counts.items()]
            raise UserError("; ".join([f"{self._name}: the file has no {self._kind}", *causes]))
        [(commonest, _)] = self._reasons.most_common(1)
        reject = self._first_rejects[commonest]
        advice = remedy(reject, self._dialect)
        if commonest == "missing_field" and not self._dialect.format:
            advice = "; if it has another name, use --map"
        raise UserError(f"{reject.file}: no row is usable; line {reject.line}: {reject.detail}{advice}")


def remedy(reject: FileReject, dialect: Dialect) -> str:
    """The end of a sentence about a reject that a setting may cure."""
    remedies = {
        "unreadable_field direction": "; declare its codes, as in --codes out=2,in=1",
        "negative_duration duration": "; if that means unanswered, declare it, as in --codes unanswered=-1",
        "duration_too_long duration": "; for milliseconds give --duration-unit ms, or cs for hundredths",
        "missing_field duration": "; if that means unanswered, give --codes unanswered=",
        "missing_field start": "; if attempts have another time, name both, as in --map 'start=Answered|Dialled'",
    }
    if dialect.switch and dialect.switch.origin and not dialect.trunks:
        remedies["missing_field subscriber"] = "; with --trunks, the subscriber is the endpoint"
    return remedies.get(f"{reject.reason} {reject.detail.partition(' ')[0]}", "")


def name_of(paths: Paths) -> str:
    """A short name for what the user typed."""
    first, *others = _as_list(paths)
    return f"{first} and {len(others)} more" if others else str(first)


def _as_list(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, Path | str) else list(paths)


def _carrying_messages(batch: Packed) -> Calls:
    """Calls that carry their key and message in place of a name, so that the one sort orders these too."""
    texts = [(key + b"\n" + message).decode() for key, message in encode_calls(batch)]
    return Calls.of(Texts.of(texts), batch.calls.rows["start_ms"], batch.calls.rows["duration_ms"])
