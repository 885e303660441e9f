"""Finding a subscriber's other calls with the same peer, at a cost that does not grow with the window.

Each call is linked to the next and the previous one with its peer. Links are minutes, not positions, so they survive
the insertion of late calls. A large extent also has an open-addressed index, whose words hold a tag above a minute plus
one. The tag is 31 bits of a peer's hash, and a bit that says which minute: its latest, or that of its last late call.
The index only says where to start looking, so a collision costs time and never exactness.
"""

import numpy as np

from dialwatch_core.calls import mix
from dialwatch_core.jit import inline, no_alloc, wide
from dialwatch_core.windows.store import INDEXED_ABOVE, NONE, WORDS, WORK, Store, index_room

NEARBY = 24  # a line's last calls, which are fetched ahead and so are quicker to scan than to search
MANY_LATER = 256  # calls after a late one, from which links are quicker to follow than a scan
_FIRST = True
_LAST = False
_LATEST = np.uint64(0)
_LAST_LATE = np.uint64(1)
_HALF = np.uint64(32)
_LOW = np.uint64(0xFFFFFFFF)


@inline
def first_from(calls: np.ndarray, low: int, high: int, minute: int) -> int:
    """The first of calls[low:high] whose minute is at least `minute`, or high. It is quickest near `low`."""
    stride = 2
    while low + stride < high and calls[low + stride]["minute"] < minute:
        low = low + stride
        stride = 2 * stride
    high = min(high, low + stride)
    while low < high:
        middle = (low + high) >> 1
        if calls[middle]["minute"] < minute:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def next_with(calls: np.ndarray, low: int, high: int, peer: np.uint64) -> int:
    for i in range(low, high):
        if calls[i]["peer"] == peer:
            return i
    return NONE


@inline
def previous_with(calls: np.ndarray, low: int, high: int, peer: np.uint64) -> int:
    for i in range(high - 1, low - 1, -1):
        if calls[i]["peer"] == peer:
            return i
    return NONE


@inline
def index_place(line: np.void, peer: np.uint64) -> tuple[int, int, int]:
    """In words: where an extent's index begins, its size, and where in it a search for the peer begins."""
    size = index_room(line["capacity"]) * WORDS
    return (line["base"] + line["capacity"]) * WORDS, size, wide(((mix(peer) & _LOW) * np.uint64(size)) >> _HALF)


@inline
def _entry(store: Store, line: np.void, peer: np.uint64, kind: np.uint64) -> tuple[int, np.uint64]:
    """The word that holds one of a peer's minutes, or the empty one that will; and its tag."""
    tag = (mix(peer) >> _HALF | _LAST_LATE) - kind
    (base, size, i) = index_place(line, peer)
    while store.words[base + i] != 0 and store.words[base + i] >> _HALF != tag:
        i = i + 1 if i + 1 < size else 0
    return base + i, tag << _HALF


@inline
def note_peer(store: Store, line: np.void, peer: np.uint64, minute: int) -> int:
    """Record a call in a large extent's index. Returns the peer's latest minute before that, or NONE."""
    word, tag = _entry(store, line, peer, _LATEST)
    latest = wide(store.words[word] & _LOW) - 1
    store.words[word] = tag | np.uint64(max(latest, minute) + 1)
    return latest


@inline
def latest_minute_with(store: Store, line: np.void, peer: np.uint64) -> int:
    """Of the window's calls, or NONE. It may also be that of a call which has left the window."""
    if line["capacity"] > INDEXED_ABOVE:
        return wide(store.words[_entry(store, line, peer, _LATEST)[0]] & _LOW) - 1
    i = previous_with(store.calls, line["base"] + line["first"][0], line["base"] + line["size"], peer)
    return NONE if i == NONE else wide(store.calls[i]["minute"])


@no_alloc
def neighbours(store: Store, slot: int, i: int, latest: int) -> tuple[int, int]:
    """The window's calls with the same peer just before and just after a late call i, which is not yet linked.

    Either may be NONE. `latest` is from `note_peer`.
    """
    line = store.lines[slot]
    calls = store.calls
    peer = calls[i]["peer"]
    minute = wide(calls[i]["minute"])
    low = line["base"] + line["first"][0]
    stop = line["base"] + line["size"]
    if latest < calls[low]["minute"]:
        return NONE, NONE
    word, tag = _entry(store, line, peer, _LAST_LATE)
    last_late = wide(store.words[word] & _LOW) - 1
    store.words[word] = tag | np.uint64(minute + 1)

    # 1. Find one of the two: in the call's own minute, or by the links from another minute that has the peer.
    earlier = _in_minute(store, low, i, minute, peer, _LAST)
    later = _in_minute(store, i + 1, stop, minute, peer, _FIRST)
    for start in (last_late, latest):
        if earlier == NONE and later == NONE and start < minute:
            earlier = _in_minute(store, low, i, start, peer, _LAST)
            while earlier != NONE and NONE != calls[earlier]["again"] < minute:
                earlier = _in_minute(store, earlier, i, wide(calls[earlier]["again"]), peer, _LAST)
        elif earlier == NONE and later == NONE:
            later = _in_minute(store, i + 1, stop, start, peer, _FIRST)
            while later != NONE and not calls[later]["new"] and calls[later]["before"] > minute:
                later = _in_minute(store, i + 1, later, wide(calls[later]["before"]), peer, _FIRST)
    if earlier == NONE and later == NONE:  # the index's word is another peer's
        store.totals[WORK] += stop - low
        return previous_with(calls, low, i, peer), next_with(calls, i + 1, stop, peer)

    # 2. Its link leads to the other.
    if later == NONE and calls[earlier]["again"] != NONE:
        later = _in_minute(store, i + 1, stop, wide(calls[earlier]["again"]), peer, _FIRST)
    elif earlier == NONE and not calls[later]["new"]:
        earlier = _in_minute(store, low, i, wide(calls[later]["before"]), peer, _LAST)
    return earlier, later


@no_alloc
def _in_minute(store: Store, low: int, high: int, minute: int, peer: np.uint64, first: bool) -> int:
    """Among calls[low:high] of one minute, the first or else the last with the peer."""
    low = first_from(store.calls, low, high, minute)
    high = first_from(store.calls, low, high, minute + 1)
    store.totals[WORK] += high - low
    return next_with(store.calls, low, high, peer) if first else previous_with(store.calls, low, high, peer)


@inline
def reindex(store: Store, line: np.void) -> None:
    if line["capacity"] > INDEXED_ABOVE:
        base = (line["base"] + line["capacity"]) * WORDS
        for i in range(base, base + index_room(line["capacity"]) * WORDS):
            store.words[i] = 0
        for i in range(line["base"] + line["first"][0], line["base"] + line["size"]):
            note_peer(store, line, store.calls[i]["peer"], store.calls[i]["minute"])
