"""Finding the entry that fits a name best, among names and patterns. `*` stands for any text, and `?` for a character.

A whole name beats a pattern. Of two patterns, the one with more characters of its own wins, and then the earlier.

All entries share one trie, which a name walks along every branch that it fits. So the time follows the name's length
and the patterns that it nearly fits, and not the number of entries.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dialwatch_core.calls import Texts
from dialwatch_core.jit import inline, kernel, no_alloc, wide
from dialwatch_core.windows.store import NONE

# A node's children are listed through `sibling`. The root is node 0, and so 0 also ends a list.
NODE = np.dtype([("child", "i4"), ("sibling", "i4"), ("rank", "i4"), ("value", "i4"), ("character", "u4")])

_STAR, _ANY = b"*?"
_UNRANKED = 2**31 - 1


def is_pattern(entry: str) -> bool:
    return "*" in entry or "?" in entry


def trie_of(entries: Sequence[tuple[str, int]]) -> np.ndarray:
    """Rows of NODE, from names or patterns with their values."""
    ranked = sorted(entries, key=lambda entry: _vagueness(entry[0]))
    texts = Texts.of([text for text, _ in ranked])
    nodes = np.zeros(len(texts.data) + 1, NODE)
    nodes["rank"], nodes["value"] = _UNRANKED, NONE
    return _gathered(nodes[: _insert_all(nodes, *texts, np.array([value for _, value in ranked], np.int32))])


def _vagueness(entry: str) -> tuple[bool, int]:
    wild = entry.count("*") + entry.count("?")
    return wild > 0, wild - len(entry)


@inline
def _character_at(text: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """Its bytes in UTF-8 as one number, and where the next begins."""
    character = wide(text[at])
    at += 1
    while at < stop and text[at] & 0xC0 == 0x80:
        character = character << 8 | wide(text[at])
        at += 1
    return character, at


@kernel
def _insert_all(nodes: np.ndarray, text: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> int:
    """The entries are in order of rank. Returns the number of nodes."""
    used = 1
    for rank in range(len(values)):
        node = 0
        at = offsets[rank]
        while at < offsets[rank + 1]:
            character, at = _character_at(text, at, offsets[rank + 1])
            if character == _STAR and nodes[node]["character"] == _STAR:
                continue
            child = wide(nodes[node]["child"])
            while child and nodes[child]["character"] != character:
                child = wide(nodes[child]["sibling"])
            if not child:
                child = used
                used += 1
                nodes[child]["character"] = character
                nodes[child]["sibling"] = nodes[node]["child"]
                nodes[node]["child"] = child
            node = child
        if nodes[node]["rank"] == _UNRANKED:
            nodes[node]["rank"] = rank
            nodes[node]["value"] = values[rank]
    return used


@kernel
def _gathered(old: np.ndarray) -> np.ndarray:
    """With each node's children side by side, a star first, and each branch in one piece. That spares the cache."""
    nodes = old.copy()
    waiting = np.zeros(len(old), np.int32)
    used = count = 1
    while count:
        count -= 1
        parent = nodes[waiting[count]]
        first = used
        for wants_a_star in (True, False):
            child = wide(parent["child"])
            while child:
                if (old[child]["character"] == _STAR) == wants_a_star:
                    nodes[used] = old[child]
                    nodes[used]["sibling"] = used + 1
                    waiting[count] = used
                    count += 1
                    used += 1
                child = wide(old[child]["sibling"])
        if used > first:
            parent["child"] = first
            nodes[used - 1]["sibling"] = 0
    return nodes


@inline
def _reach(nodes: np.ndarray, node: int, reached: np.ndarray, count: int) -> int:
    """Add a node, and the star behind it, which may stand for nothing. A star that is reached stays so, once."""
    reached[count] = node
    count += 1
    star = wide(nodes[node]["child"])
    if nodes[star]["character"] != _STAR:
        return count
    for i in range(count):
        if reached[i] == star:
            return count
    reached[count] = star
    return count + 1


@no_alloc
def best_fit(nodes: np.ndarray, text: np.ndarray, work: np.ndarray) -> int:
    """The value of the entry that fits best, or NONE. `work` has two rows as long as `room_for` says."""
    at, stop = 0, len(text)
    now, then = work[0], work[1]
    count = _reach(nodes, 0, now, 0) if stop else 0
    while at < stop and count:
        character, at = _character_at(text, at, stop)
        reached = 0
        for i in range(count):
            if nodes[now[i]]["character"] == _STAR:
                then[reached] = now[i]
                reached += 1
        for i in range(count):
            child = wide(nodes[now[i]]["child"])
            while child:
                own = nodes[child]["character"]
                if own == _ANY or (own == character and own != _STAR):
                    reached = _reach(nodes, child, then, reached)
                child = wide(nodes[child]["sibling"])
        now, then, count = then, now, reached
    best = 0
    for i in range(count):
        if nodes[now[i]]["rank"] < nodes[best]["rank"]:
            best = wide(now[i])
    return wide(nodes[best]["value"])


def room_for(*tries: np.ndarray) -> int:
    """No node is reached twice at once, and with no wildcards only one is. Few places are ever touched."""
    return max(len(nodes) if np.isin(nodes["character"], (_STAR, _ANY)).any() else 1 for nodes in tries) + 1
