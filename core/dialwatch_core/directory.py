"""Finding lines among all that are held: by a part of a name, by a caller id, or by whom they have called."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from dialwatch_core.calls import IN, Texts, hash_callers, pack_peers
from dialwatch_core.numbers.prefixes import are_within
from dialwatch_core.windows.store import ASIDE, PLACE_BYTES, SLOTS_USED, Store
from dialwatch_core.windows.windows import Windows

MOST_LINES = 25  # that are named
MOST_SCANNED = 10_000_000  # calls, over all partitions, since scoring waits meanwhile
CALLS_AT_ONCE = 100_000

_END = 0xFF  # of a name. It is no byte of UTF-8


@dataclass
class Search:
    """A line is found if any of the first four fits it."""

    words: list[str] = field(default_factory=list)  # in lower case. Its name has every part of one of them
    names: list[str] = field(default_factory=list)
    caller_ids: list[str] = field(default_factory=list)  # whole, since only their hashes are held
    prefixes: list[str] = field(default_factory=list)  # that it has called
    known: list[str] = field(default_factory=list)  # lines to pass over


@dataclass
class Found:
    lines: dict[str, int] = field(default_factory=dict)  # the first, each with its calls that fit
    count: int = 0  # of lines
    calls: int = 0
    unscanned: int = 0  # lines whose calls were not looked through

    @classmethod
    def of(cls, parts: Iterable[Found]) -> Found:
        """Those with the most calls come first, and then the shortest names."""
        whole = cls()
        for part in parts:
            whole.lines |= part.lines
            whole.count += part.count
            whole.calls += part.calls
            whole.unscanned += part.unscanned
        whole.lines = dict(sorted(whole.lines.items(), key=lambda one: (-one[1], len(one[0]), one[0]))[:MOST_LINES])
        return whole


def mentions(text: str, words: Iterable[str]) -> bool:
    """Whether a text in lower case has every part of one of these, in any order."""
    return any(all(part in text for part in word.split()) for word in words)


def find_lines(windows: Windows, search: Search, partitions: int = 1) -> Found:
    lines = windows.store.lines[: windows.store.totals[SLOTS_USED]]
    slots = np.flatnonzero((lines["capacity"] > 0) & (windows.store.watch[: len(lines)] != ASIDE))
    found = {name: 0 for name in search.names if windows.slot(name) is not None}
    names = _names(windows.store, slots) if search.words else []
    for word in search.words:
        longest = max(word.split(), key=len)  # a quick test
        found |= {name: 0 for name in names if longest in name.lower() and mentions(name.lower(), [word])}
    unscanned = 0
    if search.caller_ids or search.prefixes:
        stop = _scan(windows, search, MOST_SCANNED // partitions, found)
        unscanned = 0 if stop is None else int(np.count_nonzero(slots >= stop))
    for name in search.known:
        found.pop(name, None)
    return Found.of([Found(found, len(found), sum(found.values()), unscanned)])


def _names(store: Store, slots: np.ndarray) -> list[str]:
    """Each lies just before its line's calls."""
    sizes = store.lines["name_size"][slots].astype(np.int64) + 1
    ends = sizes.cumsum()
    places = np.arange(sizes.sum()) + np.repeat(store.lines["base"][slots] * PLACE_BYTES + 1 - ends, sizes)
    text = store.text.take(places, mode="clip")
    text[ends - 1] = _END
    return text.tobytes().decode(errors="surrogateescape").split(chr(0xDC00 + _END))[:-1]


def _scan(windows: Windows, search: Search, most: int, found: dict[str, int]) -> int | None:
    """Count each line's outgoing calls that fit. Returns the slot at which it had to stop."""
    callers = hash_callers(pack_peers(*Texts.of(search.caller_ids)))
    slot: int | None = 0
    while slot is not None and most > 0:
        calls, slot = windows.export(slot, min(CALLS_AT_ONCE, most))
        most -= len(calls)
        fits = np.isin(calls.rows["caller"], callers[callers > 0])
        for prefix in search.prefixes:
            fits |= are_within(calls.rows["peer"], prefix)
        calls = calls[fits & (calls.rows["direction"] != IN)]
        _, firsts, counts = np.unique(calls.rows["name_at"], return_index=True, return_counts=True)
        for name, count in zip(calls[firsts].subscribers(), counts.tolist(), strict=True):
            found[name] = found.get(name, 0) + count
    return slot
