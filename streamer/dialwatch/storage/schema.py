"""The records of the internal topics. A change here is a new format version: `dialwatch.storage` gives the steps."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from msgspec import Struct

from dialwatch.storage.blocks import Release
from dialwatch_core.directory import Search
from dialwatch_core.dossier import Query
from dialwatch_core.incidents.incident import Crossing, Standing, TrackerState
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.learner import Progress
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.windows.shape import Shape


@dataclass
class Manifest:
    """A complete snapshot. With the calls from `offset` on, it gives the windows."""

    id: int
    generation: int  # which set of keys holds it
    offset: int
    clock: np.ndarray
    begins: int  # in the snapshot topic, at or before its first piece
    pieces: int = 0


@dataclass
class SnapshotPiece:
    """As much of a snapshot as fits one message. A part of the snapshot is one piece or several."""

    snapshot: int
    index: int
    ends_part: bool
    data: bytes


@dataclass
class Feed:
    """How often a partition's calls come, by the clock on the wall."""

    heard_ms: int = 0  # when they last did
    busy_seconds: float = 0.0  # the recent seconds in which any did; older ones count for less


@dataclass
class RecordCounts:
    """What became of one partition's records. The worker counts what it reads, and each stage the outcomes that it
    deals.

    Every offset from `since` on must have been read or empty, and every record that was read must have one outcome.
    """

    since: int | None = None  # the offset at which counting began; None in a checkpoint from before it did
    read: int = 0
    empty: int = 0  # offsets that hold no record: markers, aborted records, and those removed by compaction
    extra: int = 0  # calls with no offset of their own, such as the second that one row of a switch gives
    fates: dict[str, int] = field(default_factory=dict)  # by outcome, under the name that is stored

    def add(self, outcome: str, count: int) -> None:
        if count:
            self.fates[outcome] = self.fates.get(outcome, 0) + count

    def unaccounted(self, offset: int) -> int:
        """By how much the counts fail to add up, for a partition that has come to that offset."""
        if self.since is None:
            return 0
        unseen_offsets = offset - self.since - self.read - self.empty
        records_without_outcome = self.read + self.extra - sum(self.fates.values())
        return abs(unseen_offsets) + abs(records_without_outcome)


@dataclass
class PartitionCheckpoint:
    """How far a call partition has come in each topic that it reads. Each transaction that moves it writes it."""

    fingerprint: dict[str, str]  # the settings that shape its state
    origin: int  # the first call offset that it took
    offset: int  # the next
    alerting: TrackerState = field(default_factory=TrackerState)
    label_topic: str = ""
    labels: dict[int, int] = field(default_factory=dict)  # label partition -> next offset
    early_labels: dict[int, tuple[int, bytes]] = field(
        default_factory=dict
    )  # from an offset on, a bit for each answered
    commands: dict[int, int] = field(default_factory=dict)
    queries: dict[int, int] = field(default_factory=dict)
    erasures: dict[int, int] = field(default_factory=dict)
    inherited_commands: dict[int, int] | None = None  # where those end that a release before format 3 may have sent
    old_commands: dict[int, int] = field(default_factory=dict)  # where those from before a loss of state end
    snapshots: list[Manifest] = field(default_factory=list)  # the last two, newest first
    extents: dict[int, int] = field(default_factory=dict)  # generation -> keys in use
    snapshots_owed: int = 0  # to overwrite those that hold an erased subscriber
    keyed: bool = False  # a call has come with the right key
    miskeyed: int = 0  # in a row
    feed: Feed = field(default_factory=Feed)
    topic_ids: dict[str, str] = field(default_factory=dict)  # by name, of the topics that it reads and is stored in
    records: RecordCounts = field(default_factory=RecordCounts)
    clocks: list[tuple[int, int]] = field(default_factory=list)  # up to an offset, the clock that calls were ahead of


@dataclass
class ForwarderCheckpoint:
    """How far a partition of the call topic has been forwarded, with `rekey`."""

    offset: int
    topic_id: str = ""
    records: RecordCounts = field(default_factory=RecordCounts)
    passed_on: int = 0  # of the merged calls that are stored, since they wait for other partitions


@dataclass
class ErasureMark:
    """A subscriber that was forgotten. A restore must forget it again after replaying its calls."""

    key: int
    offset: int  # the subscriber's calls before it are gone


@dataclass
class LearnerCheckpoint:
    """What the learner stores beside its model, examples and samples."""

    shape: Shape
    offset: int  # in the learner topic
    progress: Progress
    tallies: dict[str, tuple[int, bool]]  # empty, except from the first release: a restore moves them into a LabelTally
    published: int = 0  # models so far, which picks the next key
    kept: int = 0  # likewise, for the models that a refresh, import or rollback replaced
    topic_id: str = ""  # of the learner topic
    old_reports: int = 0  # the offset at which those from before a loss of state end


@dataclass
class LabelTally:
    """The answers so far on a block of labels, for those that still wait for some."""

    LABELS: ClassVar[int] = 1024

    topic_id: str
    partition: int  # of the label topic
    first: int  # the offset of the first
    answers: np.ndarray  # for each label, how many call partitions have answered
    matched: np.ndarray  # and whether one had an example

    def __post_init__(self) -> None:
        for array, dtype in (self.answers, np.int32), (self.matched, np.bool_):
            if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (dtype, (self.LABELS,)):
                raise ValueError("the tally has another type or length")

    @property
    def name(self) -> str:
        return self.name_of(self.topic_id, self.partition, self.first)

    @staticmethod
    def name_of(topic_id: str, partition: int, first: int) -> str:
        return f"{topic_id}/{partition}/{first}"


class Command(Struct):
    """From the command line or the page. `kafka.requests` says through which topic."""

    id: str
    action: Literal[
        "explain",
        "dossier",
        "lines",
        "allow",
        "allowed",
        "allowed_habits",
        "held",
        "judge",
        "range_fraud",
        "range_normal",
        "range_withdrawn",
        "forget",
        "refresh",
        "freeze",
        "resume",
        "import",
        "rollback",
    ]
    subscriber: str = ""  # or the prefix of a range
    key: int = 0  # of the subscriber to forget
    until_ms: int = 0  # of an entry on the allow-list
    habits_only: bool = False  # of such an entry
    model: bytes = b""
    query: Query | None = None  # of a dossier
    attacks: list[str] = []  # to judge, by id
    fraud: bool | None = None  # the verdict on them; None takes one back
    search: Search | None = None  # for lines

    @property
    def lasts(self) -> bool:
        """Whether its effect is kept only in the state topic, so that it must be repeated if that is lost."""
        return self.action in ("allow", "forget", "judge", "range_fraud", "range_normal", "range_withdrawn")


class Reply(Struct):
    command: str
    partition: int  # LEARNER for the learner
    error: str | None = None
    json: bytes = b"null"


LEARNER = -1
HEARTBEAT_SECONDS = 2.0


class Heartbeat(Struct):
    """From a call partition to the replies topic, unasked."""

    partition: int
    partitions: int
    heard_ms: int  # when a usable call last came, by the clock on the wall; 0 for never
    newest_ms: int  # the event time of the latest calls
    behind: int  # call records that it has yet to read
    waiting: int  # labels and commands that it has yet to answer
    is_money: bool  # or else amounts are in relative units
    whole: bool  # whether `standings` is filled. It then has all the held incidents.
    standings: list[Standing]


Outcome = Literal[
    "learned", "corrected", "repeated", "withdrawn", "overruled", "set_aside", "unmatched", "no_such_moment"
]


class Receipt(Struct):
    """What became of a label, on the replies topic. The first on a label tells most.

    `overruled` means that a later verdict on the same moment stands, and `set_aside` that this one was rolled back.
    `no_such_moment` comes from the partition that holds the line, but neither the alert nor the calls. The others come
    from the learner.
    """

    label: tuple[int, int]  # partition and offset
    outcome: Outcome
    version: int = 0  # of the model afterwards
    frozen: bool = False


class Answer(Struct):
    """What one call partition knows of a label. Only the subscriber's own partition has an example."""

    label: tuple[int, int]  # partition and offset
    example: Example | None
    value: bytes  # the label as it came, should it have to be dead-lettered
    withdrawn: bool = False
    topic_id: str = ""  # of the label topic
    erased: bool = False  # the subscriber has been, since the label was sent


class LearnerReport(Struct):
    """From a call partition to the learner."""

    answers: list[Answer] = []
    sample: Sample | None = None
    command: Command | None = None
    crossings: list[Crossing] = []
    releases: list[Release] = []
    lines: tuple[int, list[int]] | None = None  # a partition, and the keys of some lines that have calls in it
