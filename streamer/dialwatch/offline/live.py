"""Finished calls, played as if the switch had also told of each when it was answered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from dialwatch.records.files.order import BATCH_CALLS, in_order
from dialwatch_core.calls import ANSWER, END, IN, UNRATED, Calls


def with_answers(batches: Iterable[Calls], longest_ms: int) -> Iterator[Calls]:
    """The batches are in order of end, and so is the result. No call may last longer than `longest_ms`.

    A record gives one time for the dialling and the answer, so a start would add nothing to its answer.
    """
    held: list[Calls] = []  # in order
    new: list[Calls] = []
    for calls in filter(len, batches):
        new += [calls, _answers_of(calls)]
        if sum(map(len, new)) < sum(map(len, held)):  # or the same calls would be sorted many times
            continue
        complete_until_ms = calls.ends[-1] - longest_ms  # later calls were all answered since then
        ordered = in_order([*held, *new], BATCH_CALLS)
        held = []
        new = []
        for part in ordered:
            complete = int(part.ends.searchsorted(complete_until_ms))
            if complete:
                yield part[:complete]
            if complete < len(part):
                held.append(part[complete:])
    if held or new:
        yield from in_order([*held, *new], BATCH_CALLS)


def _answers_of(calls: Calls) -> Calls:
    """They keep nothing that is known only at the end."""
    rows = calls.rows
    answers = calls[(rows["event"] == END) & (rows["duration_ms"] > 0) & (rows["direction"] != IN)]
    rows = answers.rows
    made_up_ids = (rows["start_ms"] * 1_000_003 + rows["duration_ms"]).astype(np.uint32) ^ rows["peer"].astype(
        np.uint32
    )
    rows["ident"] = np.where(rows["ident"], rows["ident"], np.maximum(made_up_ids, 1))
    rows["event"] = ANSWER
    rows["duration_ms"] = 0
    rows["cost"] = UNRATED
    rows["sip_code"] = 0
    return answers
