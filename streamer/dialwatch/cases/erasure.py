"""Erasing a subscriber from the cases: its own, its place in others, and its number in their notes."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import phonenumbers
from msgspec.structs import replace

from dialwatch.cases.links import case_id
from dialwatch.cases.table import CaseTable, Change, key_of
from dialwatch.records.times import now_ms
from dialwatch.storage.cases import Erased

LONGEST_AMBIGUOUS = 6  # characters of a name that could as well be an amount or an invoice's number


class CaseErasure(NamedTuple):
    changes: list[Change]
    reworded: int  # notes on other cases
    left: int  # notes that have its short name, but on cases that have nothing to do with it


def erasure_of(table: CaseTable, name: str, spellings: Collection[str]) -> CaseErasure:
    """The table is changed too."""
    subject = case_id("line", name)
    linked = {
        action.id for own in table.around("line", name) for case in (own, *table.linked(own)) for action in case.notes
    }
    latest_ms = table.written_ms(subject)
    mark = Erased(max(now_ms(), latest_ms))  # the workers' clocks may be ahead of this one
    marks: list[Change] = [(f"erased/{case_id(kind, name)}/", mark) for kind in ("line", "account")]
    table.apply(marks)

    patterns = "|".join([*_as_people_write(name), *map(re.escape, spellings)])
    mention = re.compile(rf"(?<![\w+£$€])(?<!\d[.,])({patterns})(?!\w|[.,]\d)")
    notes = {note.id: note for case in table.all() for note in case.notes if mention.search(note.text)}
    reworded: list[Change] = [
        (key_of(note), replace(note, text=mention.sub("[erased]", note.text)))
        for note in notes.values()
        if len(name) > LONGEST_AMBIGUOUS or note.id in linked
    ]
    return CaseErasure([*marks, *table.owed(), *reworded], len(reworded), len(notes) - len(reworded))


def _as_people_write(name: str) -> list[str]:
    """Patterns for a whole number: grouped in any way, and with or without the prefixes that dial it."""
    if len(name) <= LONGEST_AMBIGUOUS or not re.fullmatch(r"\+?[0-9]+", name):
        return []
    gap = r"[^\S\n]?[()./-]?[^\S\n]?"
    digits = name.removeprefix("+")
    before = ""
    with suppress(phonenumbers.NumberParseException):  # it has no country code
        number = phonenumbers.parse(name)
        national = phonenumbers.national_significant_number(number)
        region = phonenumbers.region_code_for_country_code(number.country_code or 0)
        trunk = phonenumbers.ndd_prefix_for_region(region, True)
        if len(national) > LONGEST_AMBIGUOUS:
            digits = national
            before = rf"(?:(?:\+|00|011)?{gap}{number.country_code}{gap})?(?:\(?{trunk or ''}{gap})?"
    return [rf"(?=[+(\d])\(?{before or '[+]?'}{gap.join(digits)}"]
