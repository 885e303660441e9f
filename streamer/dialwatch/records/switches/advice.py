"""Guessing a switch's trunks from its first records, to advise the user. No call is ever read by this guess."""

import re
from collections import defaultdict

import numpy as np

from dialwatch.records import columns as col
from dialwatch.records.batch import RecordBatch
from dialwatch.records.dialect import Dialect
from dialwatch.records.formats import Format
from dialwatch.records.switches.legs import channels, trunk_pattern
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION

SAMPLE_ROWS = 10_000
_TRUNK_WORDS = re.compile(r"trunk|gw|gateway|carrier|provider|pstn|public|external", re.I)


class TrunkAdvice:
    """A phone has one or two numbers of its own. A trunk has many public ones: its callers, and those dialled on it."""

    def __init__(self, switch: Format, dialect: Dialect) -> None:
        self._switch = switch
        self._trunks = dialect.trunks
        self._callers: defaultdict[str, set[str]] = defaultdict(set)
        self._dialled: defaultdict[str, set[str]] = defaultdict(set)
        self.applies = bool(switch.origin) and not switch.inbound  # other switches write the direction
        self._rows_wanted = SAMPLE_ROWS if self.applies else 0

    def see(self, batch: RecordBatch) -> None:
        """Once it has seen enough, it reads no more."""
        if not self._rows_wanted:
            return
        switch = self._switch
        rows = np.flatnonzero(batch.usable)[: self._rows_wanted]
        self._rows_wanted -= len(rows)
        for end, number, seen in (
            (switch.origin, switch.caller, self._callers),
            (switch.target, switch.dialled, self._dialled),
        ):
            ends = col.take(channels(batch, end, switch)[1], rows)
            names = col.extract(col.where(~col.fits(ends, switch.relay), ends), switch.trunk_name)
            for name, text in zip(col.strings(names), col.strings(col.take(batch[number], rows)), strict=True):
                if name and text:
                    seen[name].add(text)

    def likely_trunks(self) -> list[str]:
        """Those that the setting does not cover yet."""
        names = sorted(filter(self._looks_like_trunk, {*self._callers, *self._dialled}))
        if not self._trunks:
            return names
        covered = [name for name in names if any(name.lower() in trunk.lower().split("/") for trunk in self._trunks)]
        return [name for name in names if name not in covered and not re.fullmatch(trunk_pattern(self._trunks), name)]

    def share_of_outside_callers(self) -> float:
        """Of the distinct caller ids."""
        everyone = set().union(*self._callers.values())
        outside = set().union(*(self._callers[name] for name in self.likely_trunks()))
        return len(outside) / max(1, len(everyone))

    def _looks_like_trunk(self, name: str) -> bool:
        # A hacked extension may send many caller ids, so of a numbered endpoint only the dialled numbers count.
        numbers = self._dialled[name] if name.isdigit() else self._dialled[name] | self._callers[name]
        public = sum(len(number) > LONGEST_EXTENSION and number.lstrip("+").isdigit() for number in numbers)
        if _TRUNK_WORDS.search(name):
            return public > 0
        is_only_a_caller = self._switch.target and len(self._dialled[name]) < 3
        return 2 * public > len(numbers) and public >= (10 if is_only_a_caller or name.isdigit() else 3)
