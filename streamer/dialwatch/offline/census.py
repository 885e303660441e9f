"""Counting what is in a set of calls, for `dialwatch inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import phonenumbers

from dialwatch_core.calls import DIRECTIONS, Calls
from dialwatch_core.numbers.destinations import NOWHERE, destination_name
from dialwatch_core.numbers.kinds import classify_calls
from dialwatch_core.numbers.plan import KIND_NAMES, NumberPlan

FIRST_CALLS = 5


class Census:
    def __init__(self, first_calls: Calls) -> None:
        self.first_calls = first_calls
        self.calls = 0
        self.answered = 0
        self.talk_ms = 0
        self.first_start_ms = int(first_calls.rows["start_ms"].min())
        self.last_end_ms = 0
        self.lines: Counter[str] = Counter()  # this and the others count calls
        self.accounts: Counter[str] = Counter()
        self.directions: Counter[str] = Counter()
        self.countries: Counter[str] = Counter()
        self.kinds: Counter[str] = Counter()
        self.sip_codes: Counter[str] = Counter()
        self.with_caller_id = 0
        self.with_source = 0

    @classmethod
    def of(cls, batches: Iterable[Calls], region: str | None) -> Census:
        """Of one call or more."""
        batches = iter(batches)
        first = next(batches)
        census = cls(first[:FIRST_CALLS])
        for calls in chain([first], batches):
            census._add(calls, NumberPlan.of(region))
        return census

    def likeliest_region(self) -> str | None:
        """The country of most of the busiest lines, if they are international numbers."""
        busiest = [line for line, _ in self.lines.most_common(20)]
        regions: Counter[str] = Counter()
        for line in busiest:
            try:
                number = phonenumbers.parse(line)
            except phonenumbers.NumberParseException:
                continue
            main_region = phonenumbers.region_code_for_country_code(number.country_code or 0)
            regions[phonenumbers.region_code_for_number(number) or main_region] += 1
        for region, lines in regions.most_common(1):
            if 2 * lines > len(busiest) and region in phonenumbers.SUPPORTED_REGIONS:
                return region
        return None

    def _add(self, calls: Calls, plan: NumberPlan) -> None:
        rows = calls.rows
        self.calls += len(calls)
        self.answered += int(np.count_nonzero(rows["duration_ms"]))
        self.talk_ms += int(rows["duration_ms"].sum(dtype=np.int64))
        self.first_start_ms = min(self.first_start_ms, int(rows["start_ms"].min()))
        self.last_end_ms = max(self.last_end_ms, int(calls.ends.max()))
        self.lines.update(calls.subscribers())
        self.accounts.update(filter(None, calls.accounts()))
        kinds, destinations, _ = classify_calls(plan, calls)
        self.directions += _counted(rows["direction"], lambda direction: DIRECTIONS[direction] or "unknown")
        self.countries += _counted(destinations[destinations != NOWHERE], destination_name)
        self.kinds += _counted(kinds[rows["peer"] != 0], KIND_NAMES.__getitem__)
        self.sip_codes += _counted(rows["sip_code"][rows["sip_code"] != 0], str)
        self.with_caller_id += int(np.count_nonzero(rows["caller"]))
        self.with_source += int(np.count_nonzero(rows["source"]))


def _counted(values: np.ndarray, name_of: Callable[[int], str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for value, count in zip(*np.unique(values, return_counts=True), strict=True):
        counts[name_of(int(value))] += int(count)
    return counts
