"""The records of the blocks topic. It is compacted, and has these keys, none of which holds a number:

    block/ID      a Block
    lift/ID       the Lift that undid that block
    help/KEY/HOUR a CallForHelp, by the hash of a name that made one and the hour in which it did

Times are milliseconds since the epoch, by the clock on the wall unless a field says event time.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

from dialwatch_core.calls import DAY

Kind = Literal["line", "account", "range"]
KEPT_AFTER_END_MS = 7 * DAY


class Target(NamedTuple):
    """What a block is on. With a caller id, a destination or both, it is on only those calls of its subject.

    With `callers`, it is on incoming calls instead, and bars no outgoing one. A range's callers are the range itself.
    """

    kind: Kind
    name: str
    caller_id: str = ""
    destination: str = ""  # an E.164 prefix
    callers: str = ""  # likewise

    @property
    def subject(self) -> tuple[Kind, str]:
        return self.kind, self.name

    @property
    def is_narrow(self) -> bool:
        return bool(self.caller_id or self.destination or self.callers)


class Block(Struct, frozen=True, gc=False):
    """Not tracked by the collector, whose walk over many blocks would hold up the gate."""

    id: str
    kind: Kind
    target: str  # a subscriber, an account, or an E.164 prefix
    made_ms: int
    until_ms: int
    author: str
    reason: str = ""
    all_calls: bool = False  # or only the high-cost ones
    lines: tuple[str, ...] = ()  # those that are known to be an account's
    automatic: bool = False
    report_only: bool = False
    alert: str = ""  # the id of the alert behind an automatic block
    caller_id: str = ""  # this and the next two narrow it: see Target
    destination: str = ""
    callers: str = ""

    @property
    def scope(self) -> Target:
        return Target(self.kind, self.target, self.caller_id, self.destination, self.callers)


class Lift(Struct, frozen=True):
    at_ms: int
    author: str
    cause: Literal["removed", "verdict", "allowed"]


class CallForHelp(Struct, frozen=True):
    """For some hours after it, no call to its line is refused, since that may be the call back."""

    at_ms: int


class Made(Struct):
    """What the worker that blocks automatically remembers of one block, in the state topic."""

    id: str
    key: int  # of the line, or of the account's worst
    made_ms: int
    until_ms: int
    crossed_ms: int  # event time
    report_only: bool
    lifted: bool = False
    account_key: int = 0  # if the block is on an account


class Release(Struct):
    """From the partition of a line or an account: a reason to lift its automatic block."""

    key: int
    cause: Literal["verdict", "allowed"]
    at_ms: int | None = None  # the event time that a verdict describes, if it names one
