"""The line that pays for each call, the number at its other end, and its direction.

- A call that begins inside is paid by the endpoint that dialled.
- A call that comes in belongs to the endpoint that answered, or else to the first that rang. Its peer is the caller id.
- A call that is forwarded or transferred to a trunk is paid by the line that did so.
- Any other call that comes in and goes out again is paid by its account, or else by the trunk that it came by.
- A number that is abroad or premium rate is never taken for a line that was called.

Without `trunks` or a direction nobody knows which end is inside, and the subscriber is the caller id.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records import notes, rules
from dialwatch.records.batch import unfit_subscribers
from dialwatch.records.columns import Column
from dialwatch.records.dialect import LONGEST_CALL_SECONDS, Dialect
from dialwatch.records.faults import Reject
from dialwatch.records.plain import Packed, pack
from dialwatch.records.scanners import digit_counts
from dialwatch.records.switches import merge
from dialwatch.records.switches.legs import (
    INSIDE,
    NOTHING,
    OUTSIDE,
    RELAY,
    Legs,
    are_extensions,
    are_public_numbers,
    are_same_numbers,
    unless_withheld,
)
from dialwatch_core.calls import END, IN, OUT, SECOND, Calls
from dialwatch_core.numbers.kinds import PREMIUM, classify_calls
from dialwatch_core.numbers.spelling import normalise_peers


class Settled(NamedTuple):
    packed: Packed
    legs: np.ndarray  # the index of each call's leg
    rejects: list[Reject]  # by the index of a leg
    second_calls: int  # from a leg that gave another call too, whether or not they are usable


def settle(legs: Legs, dialect: Dialect, counts: Counter[str], alone: bool = False) -> Settled:
    """The calls that these legs make. `counts` takes the notes. Legs that are read `alone` are not merged."""
    switch = dialect.switch
    assert switch
    facts = legs.facts
    rejects = []
    if switch.closes_if:
        strays = np.flatnonzero(merge.close_dialogs(facts, dialect.max_duration_seconds * SECOND))
        rejects = [Reject(i, "missing_field", "the call's answer is missing") for i in strays.tolist()]
    if switch.joins_legs and not alone:
        merge.link_relays(facts)
        merged = merge.merged(facts, keep_every_leg=bool(switch.parent_call))
    else:
        merged = merge.unmerged(facts)
    legs_used = int(np.count_nonzero(np.bincount(merged["leg"])))
    if merged_legs := len(legs) - legs_used - len(rejects):
        counts[notes.MERGED] += merged_legs

    parties = _Parties(legs, merged, dialect)
    subscriber, peer, direction = parties.by_endpoint() if dialect.trunks or switch.inbound else parties.by_caller_id()
    subscriber = col.first_set(parties.text("line"), parties.text("line", "first_leg"), subscriber)

    usable = col.is_set(subscriber)
    reached_no_line = (direction == IN) & ~usable & bool(dialect.trunks)
    if reached_no_line.any():
        counts[notes.NO_LINE] += int(reached_no_line.sum())
    lacking = np.flatnonzero(~usable & ~reached_no_line).tolist()
    faults = dict.fromkeys(lacking, rules.missing("subscriber", switch.caller))
    for i, fault in (faults | unfit_subscribers(subscriber, dialect)).items():
        rejects.append(Reject(int(merged["leg"][i]), fault.reason, fault.detail))
        usable[i] = False

    lengths_ms = np.minimum(merged["end_ms"] - merged["start_ms"], LONGEST_CALL_SECONDS * SECOND)
    times = {"start_ms": merged["start_ms"], "duration_ms": lengths_ms, "event": parties.fact("event")}
    texts = subscriber, peer, parties.text("id"), parties.account, *parties.signalling()
    packed = pack(dialect, *texts, direction=direction, cost=merged["cost"], **times)
    packed = packed if usable.all() else packed.take(usable)
    return Settled(packed, merged["leg"][usable], rejects, len(merged) - legs_used)


class _Parties:
    """What the legs of each merged call say about its two ends."""

    def __init__(self, legs: Legs, merged: np.ndarray, dialect: Dialect) -> None:
        assert dialect.switch
        self._legs = legs
        self._merged = merged
        self._dialect = dialect
        self._switch = dialect.switch
        self._is_each_leg = {leg: np.array_equal(merged[leg], np.arange(len(legs))) for leg in merge.RELATED_LEGS}
        self.account = col.first_set(self.text("account"), self.text("account", "first_leg"))
        self._talked = (merged["end_ms"] > merged["start_ms"]) | (self.fact("event") != END)  # or may yet
        self._left_by_relay = self._end_at_relays_to_numbers()
        self._dialled = self.text("dialled")
        if self._left_by_relay.any():
            self._dialled = col.where(self._left_by_relay, self.text("target_line"), self._dialled)
        self._first_dialled = self.text("dialled", "first_leg")
        self._is_public = are_public_numbers(self._dialled)
        self._redirected = self._is_public & ~are_same_numbers(self._dialled, self._first_dialled)
        self._is_forwarded = np.zeros(len(merged), bool)  # known once the line that pays has been found

    def text(self, name: str, leg: str = "leg") -> Column:
        column = self._legs.texts[name]
        return column if self._is_each_leg[leg] else col.take(column, np.ascontiguousarray(self._merged[leg]))

    def fact(self, name: str, leg: str = "leg") -> np.ndarray:
        return self._legs.facts[name][self._merged[leg]]

    def signalling(self) -> tuple[Column, Column, Column]:
        """The leg that reached the far end knows what was shown and answered, and the first where the call began."""
        return (
            col.first_set(self.text("caller_id"), self.text("caller_id", "first_leg")),
            col.where(~self._is_forwarded, self.text("source_ip", "first_leg")),
            col.first_set(self.text("sip_code"), self.text("sip_code", "first_leg")),
        )

    def by_caller_id(self) -> tuple[Column, Column, np.ndarray]:
        caller_id = self.text("caller", "first_leg")
        endpoint = self.text("origin_line", "first_leg")
        extension = col.where(are_extensions(endpoint) & (self.fact("origin", "first_leg") == INSIDE), endpoint)
        forwarder = col.where(self._is_public, self.text("forwarder"))
        self._is_forwarded = col.is_set(forwarder)
        subscriber = col.first_set(forwarder, unless_withheld(caller_id), extension, caller_id)
        peer = col.where(self._redirected, self._dialled, self._first_dialled)
        return subscriber, peer, self.fact("direction")

    def by_endpoint(self) -> tuple[Column, Column, np.ndarray]:
        came_in = self.fact("origin", "first_leg") == OUTSIDE
        target = self.fact("target")
        no_line_has = self._numbers_of_no_line(came_in & (target != OUTSIDE))
        was_forwarded = self._is_public & col.is_set(self.text("forwarder"))
        if self._switch.target or self._switch.inbound:
            went_out = (target == OUTSIDE) | (self._left_by_relay & self._redirected)
            went_out |= (target == NOTHING) & was_forwarded  # no trunk took it
            went_out |= (target == RELAY) & no_line_has & self._talked
        else:  # the switch does not say where a leg went, so its number must
            was_put_through = self._talked | (self.fact("target", "first_leg") == RELAY)
            went_out = self._redirected | (no_line_has & was_put_through) | was_forwarded
        incoming = came_in & ~went_out

        forwarder = col.where(went_out, self._forwarder(came_in))
        self._is_forwarded = col.is_set(forwarder)
        line_out = col.first_set(forwarder, self._line_calling(came_in))
        subscriber = col.where(incoming, self._line_called(no_line_has), line_out)
        called = col.where(went_out | self._redirected, self._dialled, self._first_dialled)
        peer = col.where(incoming, unless_withheld(self.text("caller", "first_leg")), called)
        return subscriber, peer, np.where(incoming, IN, OUT)

    def _end_at_relays_to_numbers(self) -> np.ndarray:
        """Calls into a relay such as Local/0044..., whose other half was not logged. Its name shows where they went."""
        at_relay = self.fact("target") == RELAY
        if not (self._dialect.trunks and self._switch.relay and at_relay.any()):
            return np.zeros_like(at_relay)
        at_relay &= are_public_numbers(self.text("target_line"))
        if at_relay.any():
            at_relay[at_relay] = ~np.isin(self.fact("target_key")[at_relay], self._legs.facts["origin_key"])
        return at_relay

    def _numbers_of_no_line(self, among: np.ndarray) -> np.ndarray:
        """Which of these calls dialled a number that is abroad or premium rate. Only a region can tell."""
        found = among & self._is_public
        if self._switch.inbound or not self._dialect.region or not found.any():
            return np.zeros_like(found)
        numbers = normalise_peers(self._dialect.plan, col.take(self._dialled, found))
        kinds, _, abroad = classify_calls(self._dialect.plan, Calls.of(col.blank(col.count(numbers)), 0, 0, numbers))
        found[found] = abroad | (kinds == PREMIUM)
        return found

    def _line_calling(self, came_in: np.ndarray) -> Column:
        if self._switch.inbound:
            return col.first_set(self.text("origin_line"), self.text("caller"))
        endpoint = col.where(self.fact("origin", "first_leg") != RELAY, self.text("origin_line", "first_leg"))
        inside_line = col.first_set(endpoint, unless_withheld(self.text("caller", "first_leg")), self.account)
        line = col.where(came_in, col.first_set(self.account, endpoint), inside_line)
        if col.is_set(line).all():
            return line
        # The switch itself placed the call, as from a call file.
        return col.first_set(line, col.where(self.fact("target") == OUTSIDE, self.text("target_line")))

    def _line_called(self, no_line_has: np.ndarray) -> Column:
        if self._switch.inbound:
            return col.first_set(self.text("target_line"), self._dialled)
        endpoint = self.text("target_line", "rung_leg")
        side = self.fact("target", "rung_leg")
        endpoint = col.where((side == INSIDE) | ((side == RELAY) & are_extensions(endpoint)), endpoint)
        # Where endpoints are known, a public number that rang none and was not answered is somebody probing the switch.
        is_own_number = self._is_public & ~no_line_has & (self._talked | (not self._switch.endpoint))
        is_line = are_extensions(self._dialled) | is_own_number
        first_dialled = col.where(digit_counts(self._first_dialled) > 0, self._first_dialled)
        other_number = col.where(~self._is_public, first_dialled)
        return col.first_set(endpoint, col.where(is_line, self._dialled), other_number, self.account)

    def _forwarder(self, came_in: np.ndarray) -> Column:
        """The line that sent each call on, by the best evidence that the call has."""
        named = self.text("forwarder")
        if self._switch.parent_call:  # the switch may name a line that forwarded the call before it came in
            return col.first_set(col.where(came_in, self._first_dialled), named)
        handing_line = self._handing_line(came_in)
        from_relay = self.fact("origin") == RELAY
        if not from_relay.any() and not self._redirected.any():
            return col.first_set(named, handing_line)

        relay = self.text("origin_line")
        is_lines_relay = from_relay & are_extensions(relay) & self._is_public
        by_relay = col.where(is_lines_relay & ~are_same_numbers(relay, self._dialled), relay)
        previous = self._other_line(self.text("dialled", "previous_leg"), came_in)
        previous_extension = col.where(are_extensions(previous), previous)
        first = self._other_line(self._first_dialled, came_in)
        return col.first_set(named, by_relay, previous_extension, handing_line, previous, first)

    def _other_line(self, dialled_before: Column, came_in: np.ndarray) -> Column:
        """What an earlier leg dialled, if that is a line and the call then went to another number."""
        is_line = are_extensions(dialled_before) | (came_in & are_public_numbers(dialled_before))
        differs = self._is_public & ~are_same_numbers(dialled_before, self._dialled)
        return col.where(is_line & differs, dialled_before)

    def _handing_line(self, came_in: np.ndarray) -> Column:
        """The endpoint that had an outside party's call before it went on, as in a transfer."""
        was_handed = came_in & (self._merged["handing_leg"] != self._merged["leg"])
        if not was_handed.any():
            return col.blank(len(was_handed))
        was_called = self.fact("target", "handing_leg") == INSIDE
        line = col.where(was_called, self.text("target_line", "handing_leg"), self.text("origin_line", "handing_leg"))
        return col.where(was_handed, line)
