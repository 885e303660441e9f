"""Erasing a subscriber from the cases: its own, its place in others, and its number in their notes."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from dialwatch.cases.links import case_id
from dialwatch.cases.table import CaseTable, Change, key_of
from dialwatch.records.times import now_ms
from dialwatch.storage.cases import Erased

LONGEST_AMBIGUOUS = 6  # characters of a name that could as well be an amount or an invoice's number


class Erasure(NamedTuple):
    changes: list[Change]
    reworded: int  # notes on other cases
    left: int  # notes that have its short name, but on cases that have nothing to do with it


def erasure_of(table: CaseTable, name: str, spellings: Collection[str]) -> Erasure:
    """The table is changed too."""
    subject = case_id("line", name)
    linked = {
        action.id for own in table.around("line", name) for case in (own, *table.linked(own)) for action in case.notes
    }
    latest_ms = table.written_ms(subject)
    mark = Erased(max(now_ms(), latest_ms))  # the workers' clocks may be ahead of this one
    marks: list[Change] = [(f"erased/{case_id(kind, name)}/", mark) for kind in ("line", "account")]
    table.apply(marks)

    mention = re.compile(rf"(?<![\w+£$€])(?<!\d[.,])({'|'.join(map(re.escape, spellings))})(?!\w|[.,]\d)")
    notes = {note.id: note for case in table.all() for note in case.notes if mention.search(note.text)}
    reworded: list[Change] = [
        (key_of(note), replace(note, text=mention.sub("[erased]", note.text)))
        for note in notes.values()
        if len(name) > LONGEST_AMBIGUOUS or note.id in linked
    ]
    return Erasure([*marks, *table.owed(), *reworded], len(reworded), len(notes) - len(reworded))
