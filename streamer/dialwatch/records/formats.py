"""How a switch writes its records. A format is data: ours are in formats.toml, and a user's in the settings."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal

import msgspec

from dialwatch.errors import UserError
from dialwatch.records.times import zone

# The fact of a Format that `--map` replaces for each field of a call.
MAPPED = {"subscriber": "caller", "start": "dial_time", "duration": "talk_seconds", "peer": "dialled"}
MAPPED |= {"end": "end_time", "from": "caller", "to": "dialled", "status": "status"}
MAPPED |= {name: name for name in ("direction", "id", "account", "cost", "caller_id", "source_ip", "sip_code")}

Test = dict[str, str]  # a row passes if all the text of each column fits its pattern
Unit = Literal["s", "ms", "cs", "ds", "min", "h", "mm:ss"]
Skip = Literal["b_leg", "unfinished", "other_event", "column_types"]  # of `notes`
_INBOUND = "(?i:in|incoming|inbound|terminating|i|missed)"


class RowLayout:
    """The columns of a row with no header, as in `type=STOP _ caller dialled [account]`.

    `_` is not read, `name=PATTERN` must fit, those in brackets may be cut off, and a last `...` allows any more.
    """

    def __init__(self, text: str) -> None:
        columns = re.sub(r"[\[\]]|\.\.\.$", " ", text).split()
        self.names = [column.partition("=")[0] for column in columns]
        self.test = dict(column.split("=", 1) for column in columns if "=" in column)
        self._least = len(text.removesuffix("...").partition("[")[0].split())
        self._is_open = text.endswith("...")

    def holds(self, cells: Sequence[str]) -> bool:
        return len(cells) >= self._least and (self._is_open or not any(cells[len(self.names) :]))


class BLeg(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to read the legs that the switch dials, where only they show a forward. The others are skipped."""

    test: Test
    gateway: str  # is set if the leg goes to one
    redirected_from: str  # the number that the call had before
    a_leg_channel: str
    a_leg_dialled: str


class Format(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """Where a switch keeps each fact about a leg.

    A column is named as in the header, in a layout, or by its dotted path in JSON. `a|b` means the first of the two
    that has a value, and `a+b` joins a date and a time. A fact that the switch does not write is left empty.
    """

    # Recognising the records.
    like: str = ""  # the format whose other facts this one has. It is also tried when that one is asked for
    shape: Test = {}  # every record passes this, and another switch's records do not
    layouts: list[str] = []  # for files without a header
    skip: dict[Skip, list[Test]] = {}  # records that are no calls, by their note
    keep_only: list[Test] = []  # in a stream of events of many kinds, those that pass one are read
    json: bool = False  # each record is a whole call in JSON, so workers can read it straight from a topic
    url_encoded: bool = False
    applies_to_maps: bool = False  # a file with these columns would be misread through `--map` alone

    # Time.
    dial_time: str
    answer_time: str = ""  # empty, 0 or a placeholder when nobody answered
    end_time: str = ""
    talk_seconds: str = ""
    ring_seconds: str = ""
    total_seconds: str = ""  # from dialling to the end
    answered_if: Test = {}  # without this test, the answer time decides
    status: str = ""  # in words such as `missed` and `busy`
    duration_unit: Unit | None = None
    timezone: str | None = None  # if the switch always logs in one
    day_first: bool | None = None  # if it always writes dates such as 01/02/2024 one way
    in_database: bool = False  # its times may be DATETIMEs, which Debezium sends as if they were in UTC
    id_has_epoch: bool = False  # the id ends like 1710410400.17, with the time at which its channel was made

    # Calls in progress. A record that passes none of these tests is a finished call.
    start_if: Test = {}
    answer_if: Test = {}
    opens_if: Test = {}  # it has no talk time, and lasts until a record with its `call_id` passes the next test
    closes_if: Test = {}

    # Numbers and money.
    caller: str
    dialled: str
    number_prefix: str = ""  # stands before some numbers, and is no part of them
    masked_numbers: bool = False  # the last digits may be stars
    id: str = ""
    account: str = ""
    cost: str = ""
    negative_cost: bool = False

    # Signalling.
    caller_id: str = ""  # the number that an outgoing call showed, which need not be its `caller`
    source_ip: str = ""
    sip_code: str = ""

    # Which legs belong together. A format has one of the first three, or none if each record is a call.
    call_id: str = ""  # shared by all legs of a call
    next_leg: str = ""  # the id of the leg that this one made
    parent_call: str = ""  # the id of the call that made this one; both stay calls
    relay: str = ""  # a pattern for channels that only pass a call on to another leg

    # Which end is inside. A switch writes either a direction, or channels that the `trunks` setting can name.
    direction: str = ""
    inbound: str = ""  # a pattern for the directions of incoming calls
    origin: list[str] = []  # the columns that say where a leg came from
    target: list[str] = []  # and where it went
    numbered_channels: bool = False  # each channel ends in a serial number, as PJSIP/201-0000001a does
    renamed_channel: str = ""  # a pattern for what is added to a channel's name in a transfer, which then ends in >
    endpoint: str = ""  # a pattern that finds the group `line` in an origin or target
    trunk_name: str = "(?P<name>[^/]+)"  # a pattern that finds the group `name`, should that end be a trunk
    originated_if: Test = {}  # the switch itself dialled the origin, which so is the target

    # Who pays, where the switch says so.
    line: str = ""  # whatever the direction
    own_caller: str = ""  # a pattern for callers that are lines, although the switch calls their calls incoming
    origin_line: str = ""
    target_line: str = ""
    forwarder: str = ""
    forwarded_if: Test = {}
    dial_string: str = ""  # holds the number that was sent to the trunk
    b_leg: BLeg | None = None

    @property
    def joins_legs(self) -> bool:
        return bool(self.call_id or self.next_leg or self.parent_call)

    @property
    def has_no_ends(self) -> bool:
        """Whether it tells only of calls in progress."""
        return bool(self.start_if) and not (self.talk_seconds or self.end_time)

    @cached_property
    def headerless(self) -> list[RowLayout]:
        return list(map(RowLayout, self.layouts))

    @cached_property
    def skips(self) -> list[Test]:
        return [test for tests in self.skip.values() for test in tests]

    @cached_property
    def tests(self) -> list[Test]:
        tests = [self.shape, *self.skips, *self.keep_only, *(layout.test for layout in self.headerless)]
        tests += [getattr(self, fact) for fact in self.__struct_fields__ if fact.endswith("_if")]
        return tests + ([self.b_leg.test] if self.b_leg else [])

    @cached_property
    def columns(self) -> list[str]:
        """Every column that is read."""
        named = [getattr(self, fact) for fact in MAPPED.values()] + [column for test in self.tests for column in test]
        named += [self.answer_time, self.ring_seconds, self.total_seconds, *self.origin, *self.target]
        named += [self.call_id, self.next_leg, self.parent_call, self.line, self.origin_line, self.target_line]
        named += [self.forwarder, self.dial_string, *(msgspec.structs.astuple(self.b_leg)[1:] if self.b_leg else ())]
        return names_in(*named)

    def mapped(self, fields: Mapping[str, str], has_trunks: bool) -> Format:
        """With the columns that the user chose. A chosen subscriber overrules the search for the line that pays."""
        changes = {MAPPED[ours]: theirs for ours, theirs in fields.items() if theirs != getattr(self, MAPPED[ours])}
        if "caller" in changes and "subscriber" in fields:
            if self.line or (has_trunks and not self.inbound):
                changes["line"] = changes.pop("caller")
            else:
                changes |= {"forwarder": "", "endpoint": "", "origin_line": "", "own_caller": "", "parent_call": ""}
        return msgspec.structs.replace(self, **changes)


def names_in(*choices: str) -> list[str]:
    """The columns that such choices as `a|b+c` may stand for. A column's own name may have those marks too."""
    names = (name for choice in choices for name in (choice, *choice.split("|"), *re.split(r"[|+]", choice)))
    return list(dict.fromkeys(filter(None, names)))


def passes(test: Test, row: Mapping[str, str]) -> bool:
    """`Batch.passing`, for one row."""
    texts = (next(filter(None, map(row.get, names_in(choice))), "") for choice in test)
    return all(re.fullmatch(pattern, text) for pattern, text in zip(test.values(), texts, strict=True))


def read_formats(tables: Mapping[str, Any], known: Mapping[str, Format]) -> dict[str, Format]:
    """The known formats and those of the tables, the latest first."""
    formats = dict(known)
    for name, table in tables.items():
        try:
            formats = {name: _format(name, table, formats)} | formats
        except (msgspec.ValidationError, re.error, UserError) as error:
            raise UserError(f"setting formats.{name}: {str(error).replace('`$.', '`')}") from None
    return formats


def _format(name: str, table: Mapping[str, Any], known: Mapping[str, Format]) -> Format:
    like = table.get("like")
    if name in known:
        raise UserError(f'that name is taken: choose another, and write like = "{name}"')
    if like and like not in list(known):
        raise UserError(f"like must be one of {', '.join(sorted(known))}")
    facts = (msgspec.to_builtins(known[like]) if like else {}) | dict(table)
    switch = msgspec.convert(facts | {"inbound": facts.get("inbound") or _INBOUND * ("direction" in table)}, Format)
    if not (switch.talk_seconds or switch.end_time or switch.start_if or switch.closes_if):
        raise UserError("it needs talk_seconds or end_time")
    if switch.closes_if and not (switch.opens_if and switch.call_id):
        raise UserError("closes_if needs opens_if and call_id")
    for fact in "endpoint", "trunk_name":
        pattern = re.compile(getattr(switch, fact) or "(?P<none>)")
        if not pattern.groups == len(pattern.groupindex) == 1 or re.search(r"\(\?<?[=!]", pattern.pattern):
            raise UserError(f"{fact} must have one group, with a name, and cannot look ahead or behind")
    patterns = [pattern for test in switch.tests for pattern in test.values()]
    for text in *patterns, switch.relay, switch.inbound, switch.own_caller, switch.renamed_channel:
        re.compile(text)
    if re.search(r'["\\\x00-\x1f]', "".join(switch.columns)):
        raise UserError("a column's name cannot have a quote or an escape")
    zone(switch.timezone or "UTC")
    return switch


FORMATS = read_formats(tomllib.loads(files(__package__).joinpath("formats.toml").read_text("utf-8")), {})
