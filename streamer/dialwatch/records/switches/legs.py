"""A switch's columns into legs: one table, whatever the format. Every row is checked here, before any is merged."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dialwatch.records import notes, rules
from dialwatch.records.bulk import values
from dialwatch.records.bulk.digits import UNREAD
from dialwatch.records.bulk.plain import ending_in_the_future
from dialwatch.records.bulk.times import read_times, repeats
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Fault, Reject
from dialwatch.records.formats import Format
from dialwatch.records.switches import columns as col
from dialwatch.records.switches.columns import Column
from dialwatch.records.switches.rows import Columns, Rows, read_columns
from dialwatch_core.calls import ANSWER, END, MINUTE, SECOND, START, UNKNOWN

# What is at one end of a leg.
NOTHING = 0  # the call ended in the switch: a menu, voicemail, or no route
RELAY = 1  # a channel that passes the call on to another leg
INSIDE = 2
OUTSIDE = 3

LEG = np.dtype(
    [
        ("position", "<i8"),  # of its record: the index in the batch, until the reader numbers it otherwise
        ("call_key", "<u8"),  # the legs of a call share it
        ("origin_key", "<u8"),  # hashes of the two channels
        ("target_key", "<u8"),
        ("dial_ms", "<i8"),
        ("start_ms", "<i8"),  # of the talk, or of the attempt
        ("talk_ms", "<i8"),
        ("end_ms", "<i8"),  # of the talk, or of the ringing
        ("cost", "<f4"),
        ("part", "<i4"),  # which of the reader's files and sheets it is from
        ("origin", "u1"),
        ("target", "u1"),
        ("direction", "u1"),  # only where the user mapped a column to it
        ("event", "u1"),
        ("is_child", "?"),  # another leg may have made this one, and then knows the caller
        ("has_call_id", "?"),  # the key is the whole call's, and not just this channel's
    ],
    align=True,
)

# As in PJSIP/0044...@trunk, SIP/trunk/0044..., loopback/0044...-a or PJSIP/trunk/sip:0044...@host.
_NUMBER_SENT = r"(?:^|/|sips?:)(?P<number>\+?\d{7,})(?:[@,#&;/]|-a/|-a$|$)"
_WITHHELD = col.of(["anonymous", "unknown", "<unknown>", "unavailable", "restricted", "private", "withheld", "blocked"])
_ANSWERED = col.of(["200"])[0]
_EPOCH_DIGITS = 10
_HALF_HOUR = 30 * MINUTE


@dataclass(frozen=True)
class Legs:
    facts: np.ndarray  # rows of LEG
    texts: pa.RecordBatch

    def __len__(self) -> int:
        return len(self.facts)

    def take(self, index: np.ndarray) -> Legs:
        texts = {name: col.take(self.texts[name], index) for name in self.texts.schema.names}
        return Legs(self.facts.take(index), pa.record_batch(texts))

    @property
    def nbytes(self) -> int:
        return self.facts.nbytes + self.texts.nbytes

    @classmethod
    def joined(cls, parts: Sequence[Legs]) -> Legs:
        facts = np.concatenate([part.facts.view(np.uint8) for part in parts]).view(LEG)  # as bytes: far faster
        names = parts[0].texts.schema.names
        texts = {name: pa.concat_arrays([part.texts[name] for part in parts]) for name in names}
        return cls(facts, pa.record_batch(texts))


def trunk_pattern(trunks: Sequence[str]) -> str:
    """A trunk's name may stand for any part of a channel between slashes and at signs, in any case."""
    patterns = []
    for name in map(str.strip, trunks):
        stem = name.removesuffix("-*")  # the star may stand for a channel's serial number, which has been taken off
        pattern = re.escape(stem).replace(r"\*", ".*").replace(r"\?", ".")
        patterns.append(pattern if stem == name else f"{pattern}(?:-.*)?")
    return rf"(?i:(?:.*[/@])?(?:{'|'.join(patterns)})(?:[/@:].*)?)"


def unless_withheld(caller_ids: Column) -> Column:
    withheld = col.as_flags(pc.is_in(pc.ascii_lower(caller_ids), _WITHHELD))
    return col.where(~withheld, caller_ids)


def channels(columns: Columns, names: Sequence[str], switch: Format) -> tuple[Column, Column]:
    """One end of each leg: as the switch wrote it, and without its serial number."""
    parts = [_without_point_zero(columns[name]) for name in names]
    whole = col.joined(parts, "/") if parts else col.blank(columns.count)
    if switch.renamed_channel and col.as_flags(pc.ends_with(whole, ">")).any():
        whole = pc.replace_substring_regex(whole, switch.renamed_channel, "")
    if not switch.numbered_channels:
        return whole, whole
    up_to_dash = pc.ascii_rtrim(whole, "0123456789abcdef;")
    is_numbered = col.as_flags(pc.ends_with(up_to_dash, "-"))
    return whole, col.where(is_numbered, pc.ascii_rtrim(up_to_dash, "-"), whole)


def _without_point_zero(numbers: Column) -> Column:
    """A data frame writes 201 as 201.0 if any cell of its column is empty."""
    if not col.as_flags(pc.ends_with(numbers, ".0")).any():
        return numbers
    return pc.replace_substring_regex(numbers, r"^(\d+)\.0$", r"\1")


def read_legs(
    rows: Rows,
    records: Sequence[Any],
    received_ms: np.ndarray,
    dialect: Dialect,
    day_first: bool | None,
    counts: Counter[str],
) -> tuple[Legs, list[Reject]]:
    """`counts` takes the notes."""
    batch = _Batch(rows, records, dialect, day_first, counts)
    batch.skip_what_is_no_call()
    batch.read_events()
    batch.read_times()
    batch.refuse_the_future(received_ms)
    batch.read_numbers_and_money()
    batch.read_signalling()
    batch.read_ends()
    batch.read_links()
    batch.follow_dial_strings()
    batch.keep_forwards_of_b_legs()
    batch.keep_doubtful_records(records)

    legs = Legs(batch.facts, pa.record_batch(batch.texts))
    if not batch.usable.all():
        legs = legs.take(np.flatnonzero(batch.usable))
    return legs, sorted(batch.rejects)


class _Batch:
    """Records on their way to being legs. Each step fills in more of `facts` and `texts`."""

    def __init__(
        self, rows: Rows, records: Sequence[Any], dialect: Dialect, day_first: bool | None, counts: Counter[str]
    ) -> None:
        assert dialect.switch
        self._switch = dialect.switch
        self._dialect = dialect
        self._day_first = day_first
        self._counts = counts
        self._columns, left_out = read_columns(rows, records, self._switch)
        self.facts = np.zeros(len(records), LEG)
        self.facts["position"] = np.arange(len(records))
        self.texts: dict[str, Column] = {}
        self.usable = np.ones(len(records), bool)
        self.usable[list(left_out)] = False
        self.rejects = [Reject(i, fault.reason, fault.detail) for i, fault in left_out.items() if fault]

    def skip_what_is_no_call(self) -> None:
        if self._switch.keep_only:
            kept = np.logical_or.reduce([self._columns.passing(test) for test in self._switch.keep_only])
            self._note(notes.OTHER_EVENT, ~kept)
            self.usable &= kept
        for test, note in self._switch.skip_if.items():
            skipped = self._columns.passing(test)
            self._note(note, skipped)
            self.usable &= ~skipped

    def read_events(self) -> None:
        for event, test in (START, self._switch.start_if), (ANSWER, self._switch.answer_if):
            if test:
                self.facts["event"][self._columns.passing(test)] = event
        lacks_id = (self.facts["event"] != END) & ~col.is_set(self._columns[self._switch.id])
        for i in np.flatnonzero(self.usable & lacks_id).tolist():
            self._reject(Reject(i, "missing_field", f"id ({self._switch.id}) is missing"))

    def read_times(self) -> None:
        switch = self._switch
        answer = self._columns[switch.answer_time]
        has_answer = col.is_set(answer) & col.as_flags(pc.not_equal(answer, "0"))
        if switch.answered_if:
            answered = self._columns.passing(switch.answered_if)
        else:
            answered = has_answer if switch.answer_time else np.ones(len(answer), bool)
        has_answer = has_answer & answered
        answered = answered & (self.facts["event"] == END)  # a call in progress has no talk yet

        dial_ms = self._times(switch.dial_time, self.usable)
        answer_ms = self._times(switch.answer_time, has_answer)
        talk_ms = self._durations(switch.talk_seconds, answered)
        self._note(notes.BILLED_ATTEMPT, ~answered & (talk_ms > 0))
        talk_ms = np.where(answered, talk_ms, 0)
        total_ms = np.maximum(talk_ms, self._durations(switch.total_seconds, needed=np.zeros_like(answered)))
        if switch.id_has_epoch and self._dialect.call_timezone:
            dial_ms, answer_ms = self._settle_by_epoch(dial_ms, answer_ms, self._dialect.call_timezone)

        # Without an answer time, the talk is the last part of the leg.
        start_ms = np.where(has_answer, answer_ms, np.where(talk_ms > 0, dial_ms + total_ms - talk_ms, dial_ms))
        self.facts["dial_ms"] = dial_ms
        self.facts["start_ms"] = start_ms
        self.facts["talk_ms"] = talk_ms
        self.facts["end_ms"] = np.where(talk_ms > 0, start_ms + talk_ms, dial_ms + total_ms)

    def refuse_the_future(self, received_ms: np.ndarray) -> None:
        ends_ms = self.facts["start_ms"] + self.facts["talk_ms"]
        for reject in ending_in_the_future(ends_ms, np.where(self.usable, received_ms, 0), self._dialect):
            self._reject(reject)

    def read_numbers_and_money(self) -> None:
        switch = self._switch
        columns = self._columns
        self.texts["caller"] = self._numbers(switch.caller)
        self.texts["dialled"] = self._numbers(switch.dialled)
        self.texts["line"] = columns[switch.line]
        self.texts["id"] = columns[switch.id]
        forwarder = _without_point_zero(columns[switch.forwarder])
        if switch.forwarded_if:
            forwarder = col.where(columns.passing(switch.forwarded_if), forwarder)
        self.texts["forwarder"] = forwarder
        self.texts["account"] = self._optional(columns[switch.account])

        cost = pc.ascii_ltrim(columns[switch.cost], "-") if switch.negative_cost else columns[switch.cost]
        costs = values.read_costs(col.as_texts(cost))
        odd = np.isnan(costs)
        costs[odd] = [rules.cost_of(text) for text in cost.filter(odd).to_pylist()]
        self.facts["cost"] = costs

    def read_signalling(self) -> None:
        switch = self._switch
        self.texts["caller_id"] = self._optional(self._numbers(switch.caller_id))
        source = self._optional(self._columns[switch.source_ip])
        if switch.originated_if:  # then the address is the one that the switch called
            source = col.where(~self._columns.passing(switch.originated_if), source)
        self.texts["source_ip"] = source
        code = self._columns[switch.sip_code]
        # On an answered leg, a failure is that of a route that was tried first, or of the hanging up.
        answered = col.is_set(code) & (self.facts["talk_ms"] > 0)
        self.texts["sip_code"] = pc.if_else(answered, _ANSWERED, code) if answered.any() else code

    def read_ends(self) -> None:
        """Which ends face outside, and the line at each end that does not."""
        switch = self._switch
        columns = self._columns
        origin_channel, origin = channels(columns, switch.origin, switch)
        target_channel, target = channels(columns, switch.target, switch)
        if switch.originated_if:
            originated = columns.passing(switch.originated_if)
            target = col.where(originated, origin, target)
            origin = col.where(~originated, origin)
        self.facts["origin_key"] = col.hashes(origin_channel)
        self.facts["target_key"] = col.hashes(target_channel)

        if switch.inbound:
            inbound = col.fits(columns[switch.direction], switch.inbound)
            self.facts["origin"] = np.where(inbound, OUTSIDE, INSIDE)
            self.facts["target"] = np.where(inbound, INSIDE, OUTSIDE)
            if switch.own_caller:
                callers = col.where(inbound, self.texts["caller"])
                self.texts["line"] = col.where(col.fits(callers, switch.own_caller), callers)
        else:
            self.facts["origin"] = self._sides(origin)
            self.facts["target"] = self._sides(target) if switch.target else INSIDE
            self.facts["direction"] = self._directions()

        origin_line = col.first_set(columns[switch.origin_line], self._endpoints(origin))
        goes_by_name = (self.facts["origin"] == OUTSIDE) | self._lack_any_line(origin_line)
        if goes_by_name.any():
            origin_line = col.where(goes_by_name, col.extract(origin, switch.trunk_name), origin_line)
        self.texts["origin_line"] = origin_line
        self.texts["target_line"] = col.first_set(columns[switch.target_line], self._endpoints(target))

    def read_links(self) -> None:
        """Give the legs of a call one key."""
        switch = self._switch
        facts = self.facts
        link = self._columns[switch.call_id or switch.next_leg or switch.parent_call]
        if switch.call_id:
            facts["is_child"] = facts["origin"] == RELAY
            facts["has_call_id"] = col.is_set(self._columns[switch.call_id.split("|")[0]])
        elif switch.next_leg:
            facts["is_child"] = ~col.is_set(link)
            facts["target"][col.is_set(link)] = RELAY
            facts["origin_key"] = col.hashes(self.texts["id"])  # the id names the leg's own channel
        elif switch.parent_call:
            facts["is_child"] = col.is_set(link)
        else:
            return
        call_id = col.first_set(link, self.texts["id"])
        facts["call_key"] = col.hashes(call_id)
        lacks_id = self._are_unfit_ids(call_id)
        if lacks_id.any():
            # Then legs belong together if one channel dialled one number at one moment.
            numbers = col.hashes(col.joined([self.texts["caller"], self.texts["dialled"]], ">"))
            key = numbers ^ facts["origin_key"] ^ facts["dial_ms"].astype(np.uint64)
            facts["call_key"][lacks_id] = key[lacks_id]
            facts["has_call_id"][lacks_id] = False

    def follow_dial_strings(self) -> None:
        """Where a line's number was dialled but another number went to the trunk, that line forwarded the call."""
        if not self._switch.dial_string:
            return
        dialled = self.texts["dialled"]
        came_in = self.facts["origin"] == OUTSIDE
        digits = col.digit_counts(dialled)
        leads_on = (self.facts["target"] == RELAY) & (not self._switch.joins_legs)  # no other leg will say where
        may_differ = ((self.facts["target"] == OUTSIDE) | leads_on) & (came_in | (digits <= col.LONGEST_EXTENSION))
        if not may_differ.any():
            return
        sent = col.extract(col.where(may_differ, self._columns[self._switch.dial_string]), _NUMBER_SENT)
        differs = col.is_set(sent) & ~col.are_same_numbers(sent, dialled)
        self.texts["forwarder"] = col.where(differs & (digits > 0), dialled, self.texts["forwarder"])
        self.texts["dialled"] = col.where(differs, sent, dialled)
        self.facts["target"][differs] = OUTSIDE

    def keep_forwards_of_b_legs(self) -> None:
        """A B leg that takes another number to a trunk than its A leg has is a call of the line that forwarded it."""
        if not (b_leg := self._switch.b_leg):
            return
        columns = self._columns
        dialled = self.texts["dialled"]
        is_b_leg = columns.passing(b_leg.test)
        before = columns[b_leg.redirected_from]
        is_behind_a_relay = col.fits(columns[b_leg.a_leg_channel], self._switch.relay)
        a_dialled = col.first_set(col.where(~is_behind_a_relay, columns[b_leg.a_leg_dialled]), before)
        is_forward = is_b_leg & ((self.facts["origin"] == OUTSIDE) | col.is_set(columns[b_leg.gateway]))
        is_forward &= col.are_public_numbers(dialled) & (col.digit_counts(a_dialled) > 0)
        is_forward &= ~col.are_same_numbers(a_dialled, dialled)
        self._note(notes.B_LEG, is_b_leg & ~is_forward)
        self.usable &= is_forward | ~is_b_leg

        # After a transfer, the A leg has the new number itself.
        was_transferred = ~is_b_leg & (self.facts["origin"] == OUTSIDE) & col.are_extensions(before)
        self.texts["forwarder"] = col.where(is_forward, a_dialled, col.where(was_transferred, before))
        self.texts["origin_line"] = col.where(is_forward, a_dialled, self.texts["origin_line"])
        self.facts["origin"][is_forward] = INSIDE

    def keep_doubtful_records(self, records: Sequence[Any]) -> None:
        """A call is rejected after merging if it has no fit subscriber. Its dead letter then needs the record."""
        doubtful = ~values.are_names(col.as_texts(self.texts["caller"]), self._dialect)
        if self._switch.inbound:
            doubtful |= ~values.are_names(col.as_texts(self.texts["dialled"]), self._dialect)
        kept = [records[i] if isinstance(records[i], str) else "" for i in np.flatnonzero(doubtful).tolist()]
        self.texts["record"] = col.put(col.blank(len(records)), doubtful, kept)

    def _are_unfit_ids(self, ids: Column) -> np.ndarray:
        """Those that different calls may share."""
        # A spreadsheet rounds every id of a month to the same 1.71E+09.
        unfit = ~col.is_set(ids) | col.as_flags(pc.match_substring(ids, "E+"))
        if self._switch.id_has_epoch:
            # It may also round an id to its second. And where no id is logged, `userfield` stands in its place.
            lacks_serial = ~col.as_flags(pc.match_substring(ids, "."))
            is_epoch = col.digit_counts(ids) == _EPOCH_DIGITS if lacks_serial.any() else False
            unfit |= lacks_serial & (is_epoch | ~self.facts["has_call_id"])
        return unfit

    def _times(self, choice: str, needed: np.ndarray) -> np.ndarray:
        column = self._columns[choice]
        if self._switch.microseconds:
            column = pc.replace_substring_regex(column, r"^(\d{13})\d{3}$", r"\1")
        timezone = self._dialect.call_timezone
        rule = partial(rules.check_time, "start", timezone=timezone, day_first=self._day_first)
        return self._mended(read_times(col.as_texts(column), timezone), column, needed, "start", rule)

    def _durations(self, choice: str, needed: np.ndarray) -> np.ndarray:
        column = self._columns[choice]
        rule = partial(rules.check_duration, dialect=self._dialect)
        read = values.read_durations(col.as_texts(column), self._dialect)
        return self._mended(read, column, needed, "duration", rule)

    def _directions(self) -> np.ndarray | int:
        if not self._switch.direction:
            return UNKNOWN
        column = self._columns[self._switch.direction]
        rule = partial(rules.check_direction, dialect=self._dialect)
        read = values.read_directions(col.as_texts(column), self._dialect)
        return self._mended(read, column, self.usable, "direction", rule)

    def _mended(
        self, read: np.ndarray, column: Column, needed: np.ndarray, field: str, rule: Callable[[str], int]
    ) -> np.ndarray:
        """What a kernel read, with the rule's reading of each needed value that it did not."""
        odd = np.flatnonzero((read == UNREAD) & needed & self.usable)
        for i, text in zip(odd.tolist(), column.take(odd).to_pylist(), strict=True):
            try:
                rules.require(field, text, self._dialect.call_paths)
                read[i] = rule(text)
            except Fault as fault:
                self._reject(Reject(i, fault.reason, fault.detail))
        return read

    def _settle_by_epoch(self, dial_ms: np.ndarray, answer_ms: np.ndarray, timezone: str) -> tuple[np.ndarray, ...]:
        """Move times to the second pass of a repeated hour where the id shows that the first is too early."""
        ids = self._columns[self._switch.id]
        dial_repeats = repeats(dial_ms, timezone)
        looked_at = self.usable & ((dial_repeats > 0) | (np.arange(len(ids)) % 64 == 0))
        made_ms = np.zeros(len(ids), np.int64)
        epochs = col.extract(ids.filter(looked_at), r"(?:^|\D)(?P<epoch>\d{10})\.\d+$")
        made_ms[looked_at] = [int(epoch or 0) * SECOND for epoch in epochs.to_pylist()]
        has_epoch = made_ms > 0

        dial_ms = dial_ms + dial_repeats * (has_epoch & (dial_ms < made_ms - MINUTE))
        answer_ms = answer_ms + repeats(answer_ms, timezone) * (answer_ms < dial_ms)
        self._note(notes.REPEATED_HOUR, (dial_repeats > 0) & ~has_epoch)

        # A wrong zone puts most legs a whole number of half hours from the making of their channel.
        gaps = (dial_ms - made_ms)[has_epoch] + SECOND
        shifted = (gaps % _HALF_HOUR <= 2 * SECOND) & (gaps // _HALF_HOUR != 0)
        if 2 * shifted.sum() > len(gaps):
            self._counts[notes.OTHER_ZONE] += 1
        return dial_ms, answer_ms

    def _numbers(self, choice: str) -> Column:
        numbers = _without_point_zero(self._columns[choice])
        if prefix := self._switch.number_prefix:
            numbers = pc.replace_substring(numbers, prefix, "", max_replacements=1)
        if self._switch.masked_numbers:
            masked = col.as_flags(pc.ends_with(numbers, "*"))
            numbers = col.where(masked, pc.replace_substring(numbers, "*", "0"), numbers)
        return numbers

    def _optional(self, column: Column) -> Column:
        """With odd values left out."""
        odd = ~values.are_names(col.as_texts(column), self._dialect, optional=True)
        if not odd.any():
            return column
        return col.put(
            column, odd, [rules.optional_text(text, self._dialect) for text in column.filter(odd).to_pylist()]
        )

    def _sides(self, ends: Column) -> np.ndarray:
        sides = np.where(col.is_set(ends), INSIDE, NOTHING)
        if self._dialect.trunks:
            sides[col.fits(ends, trunk_pattern(self._dialect.trunks))] = OUTSIDE
        if self._switch.relay:
            sides[col.fits(ends, self._switch.relay)] = RELAY
        return sides

    def _lack_any_line(self, origin_line: Column) -> np.ndarray:
        """Legs from inside with no endpoint, caller id or account. Only the name of their device or context is left."""
        lacking = (self.facts["origin"] == INSIDE) & ~col.is_set(origin_line) & ~col.is_set(self.texts["account"])
        if not (self._dialect.trunks and lacking.any()):
            return np.zeros_like(lacking)
        return lacking & ~col.is_set(unless_withheld(self.texts["caller"]))

    def _endpoints(self, ends: Column) -> Column:
        return col.extract(ends, self._switch.endpoint) if self._switch.endpoint else col.blank(len(ends))

    def _note(self, note: str, flags: np.ndarray) -> None:
        if count := int((flags & self.usable).sum()):
            self._counts[note] += count

    def _reject(self, reject: Reject) -> None:
        self.rejects.append(reject)
        self.usable[reject.index] = False
