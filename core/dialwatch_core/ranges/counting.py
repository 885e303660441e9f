"""The kernel that every sighting passes through. It hands back to Python only where a subject has passed a bound."""

from __future__ import annotations

import numpy as np

from dialwatch_core.jit import inline, no_alloc
from dialwatch_core.numbers.prefixes import e164_number, range_in
from dialwatch_core.ranges.accounts import count_for_account
from dialwatch_core.ranges.counters import OF_ACCOUNT, OF_DESTINATION, OF_RANGE, Book, append, at, subject_of
from dialwatch_core.ranges.destinations import count_for_destination
from dialwatch_core.ranges.ranges import count_for_range
from dialwatch_core.ranges.routes import count_for_route
from dialwatch_core.ranges.sightings import ACCOUNT, DESTINATION, NEW, RANGE, ROUTE, TAKEN, destination_in
from dialwatch_core.ranges.subjects import COVERED, NOBODY, Rules, standing


@no_alloc
def count_sightings(
    retail: Book, wholesale: Book, rules: Rules, rows: np.ndarray, names: np.ndarray, first: int
) -> tuple[int, int, int]:
    """Returns where to go on, the bounds that the last row has passed, as flags, and how many rows it has marked.

    A range's and a destination's bounds are the flags RANGE and DESTINATION. The books must have room for all rows.
    """
    marked = 0
    for i in range(first, len(rows)):
        row = rows[i]
        row["number"] = e164_number(row["peer"])
        bounds = 0
        if row["to"] & ROUTE and row["number"] and row["told_as"] != TAKEN:
            serial, replaced_ms = append(wholesale, row, names)
            bounds = count_for_route(wholesale, rules, serial, replaced_ms)
        if row["to"] & (RANGE | DESTINATION | ACCOUNT):
            serial = append(retail, row, names)[0]
            to = row["to"] if row["number"] else row["to"] & ACCOUNT
            bounds |= _count_retail(retail, rules, serial, to, rules.ceilings[i])
            marked += at(retail.log, serial)["marked"] != 0
        if bounds and row["told_as"] == NEW:
            return i + 1, bounds, marked
    return len(rows), 0, marked


@inline
def _count_retail(book: Book, rules: Rules, serial: int, to: int, ceilings: np.ndarray) -> int:
    """Calls to a range that has been dealt with are not held against its destination as well."""
    call = at(book.log, serial)
    bounds = 0
    is_dealt_with = False
    if to & RANGE:
        mark = standing(rules.marks, subject_of(OF_RANGE, NOBODY, range_in(call["number"])), call["end_ms"])
        is_dealt_with = mark == COVERED
        call["marked"] |= RANGE * is_dealt_with
        bounds |= RANGE * count_for_range(book, rules, serial, mark)
    if to & DESTINATION:
        mark = standing(rules.marks, subject_of(OF_DESTINATION, NOBODY, destination_in(call["number"])), call["end_ms"])
        call["marked"] |= DESTINATION * (mark == COVERED and not is_dealt_with)
        bounds |= DESTINATION * count_for_destination(book, rules, serial, is_dealt_with)
    if to & ACCOUNT:
        mark = standing(rules.marks, subject_of(OF_ACCOUNT, call["customer"], 0), call["end_ms"])
        call["marked"] |= ACCOUNT * (mark == COVERED)
        bounds |= count_for_account(book, rules, serial, ceilings)
    return bounds
