"""A switch's columns into legs: one table, whatever the format. Every row is checked here, before any is merged."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records import notes
from dialwatch.records.batch import ABSENT, RecordBatch
from dialwatch.records.columns import Column
from dialwatch.records.faults import Fault, quoted
from dialwatch.records.formats import Format
from dialwatch.records.plain import Namer
from dialwatch.records.scanners import UNREAD, are_names, digit_counts, find_words, hashes, repeats, scanner
from dialwatch_core.calls import ANSWER, END, MINUTE, SECOND, START
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION
from dialwatch_core.numbers.spelling import without_point_zero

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
        ("opens", "?"),  # it was answered, and another leg says when the talk ended
        ("closes", "?"),
    ],
    align=True,
)

# As in PJSIP/0044...@trunk, SIP/trunk/0044..., loopback/0044...-a or PJSIP/trunk/sip:0044...@host.
_NUMBER_SENT = r"(?:^|/|sips?:)(?P<number>\+?\d{7,})(?:[@,#&;/]|-a/|-a$|$)"
_WITHHELD = ("anonymous", "unknown", "<unknown>", "unavailable", "restricted", "private", "withheld", "blocked")
_DIGITS_THAT_SHOW_A_NUMBER = 9
_LEAST_DIGITS_IN_COMMON = 5
_PREFIX_DIGITS = 2  # such as 9 for an outside line and 0 for a national call
_EPOCH_DIGITS = 10
_HALF_HOUR = 30 * MINUTE


@dataclass(frozen=True)
class Legs:
    facts: np.ndarray  # rows of LEG
    texts: dict[str, Column]

    def __len__(self) -> int:
        return len(self.facts)

    def take(self, index: np.ndarray) -> Legs:
        return Legs(self.facts.take(index), {name: col.take(column, index) for name, column in self.texts.items()})

    @property
    def nbytes(self) -> int:
        return self.facts.nbytes + sum(data.nbytes + offsets.nbytes for data, offsets in self.texts.values())

    @classmethod
    def joined(cls, parts: Sequence[Legs]) -> Legs:
        facts = np.concatenate([part.facts.view(np.uint8) for part in parts]).view(LEG)  # as bytes: far faster
        return cls(facts, {name: col.concatenated([part.texts[name] for part in parts]) for name in parts[0].texts})


def trunk_pattern(trunks: Sequence[str]) -> str:
    """A trunk's name may stand for any part of a channel between slashes and at signs, in any case."""
    patterns = []
    for name in map(str.strip, trunks):
        stem = name.removesuffix("-*")  # the star may stand for a channel's serial number, which has been taken off
        pattern = re.escape(stem).replace(r"\*", ".*").replace(r"\?", ".")
        patterns.append(pattern if stem == name else f"{pattern}(?:-.*)?")
    return rf"(?i:(?:.*[/@])?(?:{'|'.join(patterns)})(?:[/@:].*)?)"


def unless_withheld(caller_ids: Column) -> Column:
    return col.where(find_words(caller_ids, _WITHHELD) == UNREAD, caller_ids)


def are_extensions(column: Column) -> np.ndarray:
    digits = digit_counts(column)
    return (digits > 0) & (digits <= LONGEST_EXTENSION)


def are_public_numbers(column: Column) -> np.ndarray:
    return digit_counts(column) > LONGEST_EXTENSION


def are_same_numbers(one: Column, other: Column) -> np.ndarray:
    """Whether two texts are equal, or spell one number with different prefixes, as 901632960001 and +441632960001."""
    return _compare_ends(one, *other)


@scanner(np.bool_)
def _compare_ends(
    one: np.ndarray, ends: np.ndarray, other: np.ndarray, other_ends: np.ndarray, same: np.ndarray
) -> None:
    for i in range(len(same)):
        size = ends[i + 1] - ends[i]
        other_size = other_ends[i + 1] - other_ends[i]
        shorter = min(size, other_size)
        common = 0
        while common < shorter and one[ends[i + 1] - 1 - common] == other[other_ends[i + 1] - 1 - common]:
            common += 1
        needed = max(_LEAST_DIGITS_IN_COMMON, min(_DIGITS_THAT_SHOW_A_NUMBER, shorter - _PREFIX_DIGITS))
        same[i] = common == size == other_size or (common >= needed and shorter >= LONGEST_EXTENSION)


def channels(batch: RecordBatch, names: Sequence[str], switch: Format) -> tuple[Column, Column]:
    """One end of each leg: as the switch wrote it, and without its serial number."""
    whole = col.joined([without_point_zero(batch[name]) for name in names or [""]], "/")
    if switch.renamed_channel and col.ends_with(whole, ">").any():
        whole = col.computed(whole, "replace_substring_regex", switch.renamed_channel, "")
    if not switch.numbered_channels:
        return whole, whole
    up_to_dash = col.computed(whole, "ascii_rtrim", "0123456789abcdef;")
    return whole, col.where(col.ends_with(up_to_dash, "-"), col.computed(up_to_dash, "ascii_rtrim", "-"), whole)


def read_legs(batch: RecordBatch, received_ms: np.ndarray, counts: Counter[str], namer: Namer | None = None) -> Legs:
    """The legs of the records that are left `usable`. `counts` takes the notes."""
    reader = _Reader(batch, counts)
    reader.skip_what_is_no_call()
    reader.read_events()
    reader.read_times()
    batch.refuse_the_future(reader.facts["start_ms"] + reader.facts["talk_ms"], received_ms)
    reader.read_numbers_and_money()
    reader.read_signalling()
    reader.read_ends()
    reader.read_links()
    reader.follow_dial_strings()
    reader.keep_forwards_of_b_legs()
    reader.keep_doubtful_records()
    if namer:
        reader.texts["id"] = namer(batch, reader.texts["id"], reader.facts["dial_ms"])
    legs = Legs(reader.facts, reader.texts)
    return legs if batch.usable.all() else legs.take(np.flatnonzero(batch.usable))


class _Reader:
    """Records on their way to being legs. Each step fills in more of `facts` and `texts`."""

    def __init__(self, batch: RecordBatch, counts: Counter[str]) -> None:
        assert batch.dialect.switch
        self._batch = batch
        self._switch = batch.dialect.switch
        self._dialect = batch.dialect
        self._counts = counts
        self.facts = np.zeros(batch.rows, LEG)
        self.facts["position"] = np.arange(batch.rows)
        self.texts: dict[str, Column] = {}

    def skip_what_is_no_call(self) -> None:
        batch = self._batch
        skipped = {note: batch.passing_any(tests) for note, tests in self._switch.skip.items()}
        for choice, pattern in self._switch.shape.items():
            unfit = ~batch.passing({choice: pattern}) & ~np.logical_or.reduce(list(skipped.values()), dtype=bool)
            batch.reject(unfit, partial(_not_its_shape, choice, batch[choice]))
        if self._switch.keep_only:
            self._skip(notes.OTHER_EVENT, ~batch.passing_any(self._switch.keep_only))
        for note, flags in skipped.items():
            self._skip(note, flags)

    def read_events(self) -> None:
        batch = self._batch
        switch = self._switch
        self.facts["event"][batch.passing(switch.start_if)] = START
        self.facts["event"][batch.passing(switch.answer_if)] = ANSWER
        self.facts["opens"] = batch.passing(switch.opens_if)
        self.facts["closes"] = batch.passing(switch.closes_if)
        batch.require("id", (self.facts["event"] != END) & ~col.is_set(batch[switch.id]))

    def read_times(self) -> None:
        batch = self._batch
        switch = self._switch
        never = np.zeros(batch.rows, bool)
        answered = batch.passing(switch.answered_if) if switch.answered_if else ~never
        dial_ms = batch.times("start", switch.dial_time, batch.usable)
        answer_ms = np.where(answered, batch.times("start", switch.answer_time, answered), ABSENT)
        has_answer = answer_ms != ABSENT
        if switch.answer_time and not switch.answered_if:
            answered = has_answer
        answered = answered & (self.facts["event"] == END)  # a call in progress has no talk yet

        talk_ms = batch.durations(switch.talk_seconds, answered)
        lacks_talk = answered & (talk_ms == ABSENT)
        end_ms = batch.times("end", switch.end_time, lacks_talk | (dial_ms == ABSENT))
        if lacks_talk.any():
            talked_ms = batch.talk_until(np.where(has_answer, answer_ms, dial_ms), end_ms, lacks_talk)
            talk_ms = np.where(lacks_talk, talked_ms, talk_ms)
        if switch.status:
            answered &= ~batch.only_rang(switch.status, talk_ms)
        else:
            self._note(notes.BILLED_ATTEMPT, ~answered & (talk_ms > 0))
        lacks_talk = answered & (talk_ms == ABSENT)
        talk_ms = np.where(answered, np.maximum(talk_ms, 0), 0)
        ring_ms = np.maximum(batch.durations(switch.ring_seconds, never), 0)
        total_ms = np.maximum(talk_ms + ring_ms, batch.durations(switch.total_seconds, never))
        is_by_its_end = (end_ms >= total_ms) & (talk_ms > 0) & ~has_answer
        dial_ms = np.where((dial_ms == ABSENT) & (end_ms >= total_ms), end_ms - total_ms, dial_ms)
        dial_ms = np.where(dial_ms == ABSENT, answer_ms, dial_ms)
        batch.require("start", dial_ms == ABSENT)
        batch.require("duration", lacks_talk)
        if switch.id_has_epoch and self._dialect.call_timezone:
            dial_ms, answer_ms = self._settle_by_epoch(dial_ms, answer_ms, self._dialect.call_timezone)

        # Without an answer time, the talk is the last part of the leg.
        total_ms = np.where(is_by_its_end, np.maximum(total_ms, end_ms - dial_ms), total_ms)
        start_ms = np.where(has_answer, answer_ms, np.where(talk_ms > 0, dial_ms + total_ms - talk_ms, dial_ms))
        self.facts["dial_ms"] = dial_ms
        self.facts["start_ms"] = start_ms
        self.facts["talk_ms"] = talk_ms
        self.facts["end_ms"] = np.where(talk_ms > 0, start_ms + talk_ms, dial_ms + total_ms)

    def read_numbers_and_money(self) -> None:
        batch = self._batch
        switch = self._switch
        self.texts["caller"] = self._numbers(switch.caller)
        self.texts["dialled"] = self._numbers(switch.dialled)
        self.texts["line"] = without_point_zero(batch[switch.line])
        self.texts["id"] = batch[switch.id]
        for field, text in ("subscriber", "caller"), ("peer", "dialled"), ("id", "id"):
            batch.check_text(field, self.texts[text])
        is_forwarded = batch.passing(switch.forwarded_if) | (not switch.forwarded_if)
        self.texts["forwarder"] = col.where(is_forwarded, without_point_zero(batch[switch.forwarder]))
        self.texts["account"] = batch.optional(batch[switch.account])
        cost = batch[switch.cost]
        self.facts["cost"] = batch.costs(col.computed(cost, "ascii_ltrim", "-") if switch.negative_cost else cost)

    def read_signalling(self) -> None:
        batch = self._batch
        switch = self._switch
        self.texts["caller_id"] = batch.optional(self._numbers(switch.caller_id))
        is_called = batch.passing(switch.originated_if)  # then the address is the one that the switch called
        self.texts["source_ip"] = col.where(~is_called, batch.optional(batch[switch.source_ip]))
        code = batch[switch.sip_code]
        # On an answered leg, a failure is that of a route that was tried first, or of the hanging up.
        answered = np.flatnonzero(col.is_set(code) & (self.facts["talk_ms"] > 0))
        self.texts["sip_code"] = col.put(code, answered, col.of(["200"] * len(answered)))

    def read_ends(self) -> None:
        """Which ends face outside, and the line at each end that does not."""
        switch = self._switch
        batch = self._batch
        origin_channel, origin = channels(batch, switch.origin, switch)
        target_channel, target = channels(batch, switch.target, switch)
        if switch.originated_if:
            originated = batch.passing(switch.originated_if)
            target = col.where(originated, origin, target)
            origin = col.where(~originated, origin)
        self.facts["origin_key"] = hashes(origin_channel)
        self.facts["target_key"] = hashes(target_channel)

        if switch.inbound:
            inbound = col.fits(batch[switch.direction], switch.inbound)
            codes = [code.lower() for meaning, code in self._dialect.codes if meaning == "in"]
            inbound |= find_words(batch[switch.direction], codes) != UNREAD
            self.facts["origin"] = np.where(inbound, OUTSIDE, INSIDE)
            self.facts["target"] = np.where(inbound, INSIDE, OUTSIDE)
            if switch.own_caller:
                callers = col.where(inbound, self.texts["caller"])
                self.texts["line"] = col.where(col.fits(callers, switch.own_caller), callers)
        else:
            self.facts["origin"] = self._sides(origin)
            self.facts["target"] = self._sides(target) if switch.target else INSIDE
            if switch.direction:
                self.facts["direction"] = batch.directions(switch.direction)

        origin_line = col.first_set(batch[switch.origin_line], self._endpoints(origin))
        goes_by_name = (self.facts["origin"] == OUTSIDE) | self._lack_any_line(origin_line)
        if goes_by_name.any() and not switch.inbound:
            origin_line = col.where(goes_by_name, col.extract(origin, switch.trunk_name), origin_line)
        self.texts["origin_line"] = origin_line
        self.texts["target_line"] = col.first_set(batch[switch.target_line], self._endpoints(target))

    def read_links(self) -> None:
        """Give the legs of a call one key."""
        switch = self._switch
        facts = self.facts
        link = self._batch[switch.call_id or switch.next_leg or switch.parent_call]
        if switch.call_id:
            facts["is_child"] = facts["origin"] == RELAY
            facts["has_call_id"] = col.is_set(self._batch[switch.call_id.split("|")[0]])
        elif switch.next_leg:
            facts["is_child"] = ~col.is_set(link)
            facts["target"][col.is_set(link)] = RELAY
            facts["origin_key"] = hashes(self.texts["id"])  # the id names the leg's own channel
        elif switch.parent_call:
            facts["is_child"] = col.is_set(link)
        else:
            return
        call_id = col.first_set(link, self.texts["id"])
        facts["call_key"] = hashes(call_id)
        lacks_id = self._are_unfit_ids(call_id)
        if lacks_id.any():
            # Then legs belong together if one channel dialled one number at one moment.
            numbers = hashes(col.joined([self.texts["caller"], self.texts["dialled"]], ">"))
            key = numbers ^ facts["origin_key"] ^ facts["dial_ms"].astype(np.uint64)
            facts["call_key"][lacks_id] = key[lacks_id]
            facts["has_call_id"][lacks_id] = False

    def follow_dial_strings(self) -> None:
        """Where a line's number was dialled but another number went to the trunk, that line forwarded the call."""
        if not self._switch.dial_string:
            return
        dialled = self.texts["dialled"]
        came_in = self.facts["origin"] == OUTSIDE
        digits = digit_counts(dialled)
        leads_on = (self.facts["target"] == RELAY) & (not self._switch.joins_legs)  # no other leg will say where
        may_differ = ((self.facts["target"] == OUTSIDE) | leads_on) & (came_in | (digits <= LONGEST_EXTENSION))
        if not self._switch.target:  # only the number can be missing, as when FreePBX dials from s
            may_differ = col.fits(dialled, "s?")
        if not may_differ.any():
            return
        sent = col.extract(col.where(may_differ, self._batch[self._switch.dial_string]), _NUMBER_SENT)
        differs = col.is_set(sent) & ~are_same_numbers(sent, dialled)
        self.texts["forwarder"] = col.where(differs & (digits > 0), dialled, self.texts["forwarder"])
        self.texts["dialled"] = col.where(differs, sent, dialled)
        self.facts["target"][differs] = OUTSIDE

    def keep_forwards_of_b_legs(self) -> None:
        """A B leg that takes another number to a trunk than its A leg has is a call of the line that forwarded it."""
        if not (b_leg := self._switch.b_leg):
            return
        batch = self._batch
        dialled = self.texts["dialled"]
        is_b_leg = batch.passing(b_leg.test)
        before = batch[b_leg.redirected_from]
        is_behind_a_relay = col.fits(batch[b_leg.a_leg_channel], self._switch.relay)
        a_dialled = col.first_set(col.where(~is_behind_a_relay, batch[b_leg.a_leg_dialled]), before)
        is_forward = is_b_leg & ((self.facts["origin"] == OUTSIDE) | col.is_set(batch[b_leg.gateway]))
        is_forward &= are_public_numbers(dialled) & (digit_counts(a_dialled) > 0)
        is_forward &= ~are_same_numbers(a_dialled, dialled)
        self._skip(notes.B_LEG, is_b_leg & ~is_forward)

        # After a transfer, the A leg has the new number itself.
        was_transferred = ~is_b_leg & (self.facts["origin"] == OUTSIDE) & are_extensions(before)
        self.texts["forwarder"] = col.where(is_forward, a_dialled, col.where(was_transferred, before))
        self.texts["origin_line"] = col.where(is_forward, a_dialled, self.texts["origin_line"])
        self.facts["origin"][is_forward] = INSIDE

    def keep_doubtful_records(self) -> None:
        """A call with no fit subscriber or no start is rejected after merging. Its dead letter needs the record."""
        doubtful = self.facts["closes"].copy()
        for name in ("caller", "dialled") if self._switch.inbound else ("caller",):
            doubtful |= ~col.is_set(self.texts[name]) | ~are_names(self.texts[name], self._dialect.max_subscriber_chars)
        rows = np.flatnonzero(doubtful)
        records = (self._batch.cut.records[i] for i in rows.tolist())
        kept = col.of([record if isinstance(record, str) else "" for record in records])
        self.texts["record"] = col.put(col.blank(len(doubtful)), rows, kept)

    def _are_unfit_ids(self, ids: Column) -> np.ndarray:
        """Those that different calls may share."""
        # A spreadsheet rounds every id of a month to the same 1.71E+09.
        unfit = ~col.is_set(ids) | col.holds(ids, "E+")
        if self._switch.id_has_epoch:
            # It may also round an id to its second. And where no id is logged, `userfield` stands in its place.
            lacks_serial = ~col.holds(ids, ".")
            is_epoch = digit_counts(ids) == _EPOCH_DIGITS if lacks_serial.any() else False
            unfit |= lacks_serial & (is_epoch | ~self.facts["has_call_id"])
        return unfit

    def _settle_by_epoch(self, dial_ms: np.ndarray, answer_ms: np.ndarray, timezone: str) -> tuple[np.ndarray, ...]:
        """Move times to the second pass of a repeated hour where the id shows that the first is too early."""
        ids = self._batch[self._switch.id]
        dial_repeats = repeats(dial_ms, timezone)
        looked_at = self._batch.usable & ((dial_repeats > 0) | (np.arange(len(dial_ms)) % 64 == 0))
        made_ms = np.zeros(len(dial_ms), np.int64)
        epochs = col.extract(col.take(ids, looked_at), r"(?:^|\D)(?P<epoch>\d{10})\.\d+$")
        made_ms[looked_at] = [int(epoch or 0) * SECOND for epoch in col.strings(epochs)]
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
        numbers = without_point_zero(self._batch[choice])
        if prefix := self._switch.number_prefix:
            numbers = col.computed(numbers, "replace_substring_regex", f"^{re.escape(prefix)}", "")
        if self._switch.masked_numbers:
            unmasked = col.computed(numbers, "replace_substring", "*", "0")
            numbers = col.where(col.ends_with(numbers, "*"), unmasked, numbers)
        return numbers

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
        return col.extract(ends, self._switch.endpoint) if self._switch.endpoint else col.blank(col.count(ends))

    def _note(self, note: str, flags: np.ndarray) -> None:
        if count := int((flags & self._batch.usable).sum()):
            self._counts[note] += count

    def _skip(self, note: str, flags: np.ndarray) -> None:
        self._note(note, flags)
        self._batch.usable &= ~flags


def _not_its_shape(choice: str, column: Column, row: int) -> Fault:
    found = quoted(col.text_at(column, row))
    return Fault("wrong_format", f"{choice.replace('|', ' or ')} is {found}, which this format never writes")
