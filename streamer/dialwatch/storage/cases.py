"""The records of the cases topic. It is compacted, and has these keys, none of which holds a number:

    opening/SUBJECT/ID    the Opening of an incident, copied from its alert so that it outlasts the alert topic
    closing/SUBJECT/ID    a Sequel: how that incident ended
    worst/SUBJECT/ID      a Sequel: how far its money grew. Only format 2 wrote these
    part/SUBJECT/ID       the Copy of a line's totals in one attack
    action/SUBJECT/ID     an Action
    told/SUBJECT/ID       what a receiver has been Told of a case
    erased/SUBJECT/       the Erased mark of a subscriber
    receiver//NAME        since when a Receiver is owed notices
    signout//SESSION      the SignOut of a session on the review page
    position//            the Position up to which the other topics have been copied

SUBJECT is a hash of the line, account or range. Which records make one case is derived, and never stored. Times are
milliseconds since the epoch. No Struct is tracked by the collector, whose walk over many cases would hold up the gate.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dialwatch.storage.blocks import Target
from dialwatch_core.attacks.totals import Totals

Kind = Literal["line", "account", "range", "model"]  # only actions are about the model
Subject = tuple[Kind, str]

Verb = Literal[
    "fraud",
    "normal",
    "close",
    "allow",
    "disallow",
    "block",
    "unblock",
    "take",
    "release",
    "snooze",
    "note",
    "undo",
    "withdraw",
    "rollback",
]

# An action is written `pending`, and again under the same key as it is carried out. `waiting` means that Kafka has
# what the action sent, but no worker has answered yet. One that is `refused` could not be carried out, and counts for
# nothing. A verdict that has `failed` was delivered and stands, though the model could not learn it.
Status = Literal["pending", "waiting", "done", "failed", "refused"]


class Opening(Struct, frozen=True, gc=False):
    id: str
    kind: Kind
    name: str
    at_ms: int  # event time
    written_ms: int  # when the alert was raised, by the clock on the wall
    cause: str
    summary: str
    at_risk: float
    score: float = 0.0
    line: str = ""  # that a verdict teaches the model about: the case's own, or an account's worst
    account: str = ""
    follows: str = ""  # the incident that this one escalates
    lines: tuple[str, ...] = ()  # of an account or a range
    ranges: tuple[str, ...] = ()  # that a line's intruder called
    called: str = ""  # the numbers and destinations that the alert names, for a search
    since_ms: int | None = None  # the start of the first call behind the alert
    cost: float | None = None  # of the calls behind the alert
    late_ms: int = 0  # how long before `at_ms` those calls ended, if they were reported late
    details: bytes = b"{}"  # JSON: the alert's `reasons`, `roles`, `intruder`, `calls` and `numbers`
    line_count: int = 0  # how many `lines` would be, had the alert not cut them short
    origin: tuple[int, int] | None = None  # the alert's partition and offset
    trunk: Target | None = None  # that an alert about a trunk is on, with the caller id or destination that it names


class Sequel(Struct, frozen=True, gc=False):
    at_risk: float
    summary: str
    at_ms: int = 0  # of a closing, in event time


class Copy(Struct, frozen=True, gc=False):
    totals: Totals
    written_ms: int  # when a worker wrote this revision, by the clock on the wall

    @property
    def has_calls(self) -> bool:
        """A later attack on its line may have taken them all."""
        return bool(self.totals.destinations or self.totals.up)


class Judged(Struct, frozen=True, gc=False):
    """What a verdict is on, as its label names it. With no line, it is a range: by default the action's own."""

    line: str = ""
    alert: str = ""
    at_ms: int | None = None
    range: str = ""


class Action(Struct, frozen=True, gc=False):
    id: str
    kind: Kind
    name: str
    verb: Verb
    author: str
    at_ms: int  # by the clock on the wall
    status: Status = "done"
    result: str = ""  # a sentence on what came of it
    step: int | None = None  # how many actions its author had seen. Of two with one step, only the first counts
    covers: dict[str, float] = {}  # the incidents that it closes or snoozes, each with its money at risk then
    judged: tuple[Judged, ...] = ()
    text: str = ""  # a note, a reason, or the version to roll back to
    until_ms: int = 0  # of a block, an entry on the allow-list or a snooze
    everything: bool = False  # block all calls and not only high-cost ones; allow everything and not only habits
    undoes: str = ""
    anchor: str = ""  # an incident of its case. With none, it is on the case that its subject had at the time
    attacks: tuple[str, ...] = ()  # the ids of the totals that it closes or snoozes
    calls: int = 0  # what those had come to, with the calls in progress
    cost: float = 0.0  # with the harm of calls that cost nothing, so it is only for telling when a case is much worse
    left_out: tuple[str, ...] = ()  # the ids of the totals and incidents that it leaves to be decided
    targets: tuple[Subject, ...] | None = None  # what it blocks, allows or judges, if not just its own subject
    automatic: bool = False  # a block that the workers made, their lift of it, or the undoing of that
    needs_totals: bool = False  # a label on no case, which makes one only if the workers find its fraud's calls
    scopes: tuple[Target, ...] = ()  # what it blocks or unblocks of its subjects, if any of that is narrow
    lifts: tuple[str, ...] = ()  # the ids of the blocks that it lifts

    @property
    def is_void(self) -> bool:
        """Format 2 had `failed` for `refused`."""
        return self.status == "refused" or (self.status == "failed" and self.verb not in ("fraud", "normal", "undo"))

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return ((self.kind, self.name),) if self.targets is None else self.targets

    @property
    def blocked(self) -> tuple[Target, ...]:
        """What it blocks or unblocks."""
        return self.scopes or tuple(Target(*subject) for subject in self.subjects)  # type: ignore[arg-type]

    @property
    def is_narrow(self) -> bool:
        return bool(self.scopes) and all(scope.is_narrow for scope in self.scopes)

    def only_on(self, scopes: tuple[Target, ...]) -> Action:
        """A part of what it blocks."""
        return replace(self, scopes=scopes, targets=tuple(dict.fromkeys(one.subject for one in scopes)))


class Told(Struct, frozen=True, gc=False):
    receiver: str
    anchor: str  # the alert or the action that the notice was about; for a customer, the totals
    notices: int  # on its case, so far
    amount: float  # that the case had come to, or -1 if only its block has been told
    blocked_until_ms: int = 0


class Receiver(Struct, frozen=True, gc=False):
    since_ms: int


class SignOut(Struct, frozen=True, gc=False):
    until_ms: int  # when the session would have ended by itself


class Erased(Struct, frozen=True, gc=False):
    at_ms: int  # whatever was raised or done up to then is gone


class Position(Struct, frozen=True, gc=False):
    offsets: dict[str, int]  # the next to copy, by TOPIC/ID/PARTITION. A topic that is made anew has another id


Record = Opening | Sequel | Copy | Action | Told | Receiver | SignOut | Erased | Position
RECORD_TYPES: dict[str, type[Record]] = {
    "opening": Opening,
    "worst": Sequel,
    "closing": Sequel,
    "part": Copy,
    "action": Action,
    "told": Told,
    "receiver": Receiver,
    "signout": SignOut,
    "erased": Erased,
    "position": Position,
}
