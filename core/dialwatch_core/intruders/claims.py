"""The claims by which attacks own calls, as the kernels read them.

No mark is kept on a call, since a restore counts calls without scoring them. Whose a call is follows from the call
alone: it belongs to the first attack on its line that has a claim on it.

`attacks.register` fills the table.
The rows of a line follow each other in one bucket's chain, attack by attack. An attack's first row is its *head*, and
holds what is true of the whole attack.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import DAY, NEVER_MS
from dialwatch_core.jit import by_reference, inline, no_alloc, wide
from dialwatch_core.numbers.plan import EMERGENCY, TOLL_FREE
from dialwatch_core.windows.store import NONE

LINGERS_MS = 4 * DAY  # after an attack's last call. Test calls come up to three days early, and offices have weekends.
BUCKETS = 4096
_WIDE = 10**17  # above any packed number

# Which calls with its prefix a claim is on.
OUTGOING = 0
HIGH_COST_ONLY = 1  # outgoing too
BOTH_WAYS = 2
SPARED = 3  # none: the number is the owner's, whatever the attack's later rows say
# These take in cheap calls too: the outgoing ones but for those at a high price, the incoming, or the toll-free.
EVERY_CALL_OF = (4, 5, 6)

CLAIM = np.dtype(
    [
        ("key", "u8"),  # of the line
        ("low", "u8"),  # see `bounds_of`
        ("high", "u8"),
        ("scope", "u1"),
        ("first_ms", "i8"),  # the earliest end and the latest
        ("last_ms", "i8"),
        ("longest_ms", "i8"),  # of a call
        ("caller", "u4"),  # the hash of the one caller id that it is on, or 0
        ("shortest_ms", "i8"),
        ("next", "i4"),
        ("head", "i4"),
        # These count only in a head.
        ("rank", "i4"),  # among the line's attacks
        ("until_ms", "i8"),  # the latest end
        ("lingers", "?"),  # each further call moves `until_ms` on
        ("is_habit", "?"),  # its calls count as the owner's past
        ("is_excused", "?"),  # an analyst has said that they are the owner's
        # See `incidents.leeway`.
        ("looked_ms", "i8"),
        ("leeway_ms", "i8"),  # until when it has one, or 0
        ("leeway_cost", "f8"),
        ("crossing_ms", "i8"),  # from when its money may block its line again
    ],
    align=True,
)


@by_reference
class Claims(NamedTuple):
    buckets: np.ndarray
    rows: np.ndarray

    @classmethod
    def empty(cls) -> Claims:
        return cls(np.full(BUCKETS, NONE, np.int32), np.zeros(16, CLAIM))


@inline
def first_claim(claims: Claims, key: np.uint64) -> int:
    row = wide(claims.buckets[key % np.uint64(BUCKETS)])
    while row != NONE and claims.rows[row]["key"] != key:
        row = wide(claims.rows[row]["next"])
    return row


def bounds_of(prefix: int) -> tuple[int, int]:
    """Of the packed numbers with a packed prefix, once zeros have made them all as wide. 0 is for every number."""
    shift = 10 ** (len(str(_WIDE)) - len(str(prefix)))
    return (prefix * shift, (prefix + 1) * shift - 1) if prefix else (0, 2**64 - 1)


@inline
def scopes_of(incoming: bool, costly: bool, high_cost: bool, is_high: bool, kind: int) -> int:
    """A bit for each scope that takes in such a call."""
    if incoming:
        return costly << BOTH_WAYS | 1 << EVERY_CALL_OF[1]
    of_price = costly * (1 << OUTGOING | 1 << BOTH_WAYS | 1 << SPARED) | high_cost << HIGH_COST_ONLY
    return of_price | (kind != EMERGENCY and not is_high) << EVERY_CALL_OF[2 if kind == TOLL_FREE else 0]


@no_alloc
def find_claim(
    claims: Claims, row: int, peer: np.uint64, end_ms: int, length_ms: int, scopes: int, caller: int
) -> tuple[int, bool]:
    """From a line's first row on: the head of the attack that owns a call, or NONE.

    Second is whether an intruder has had the number at any time, so that the line cannot be said to know it.
    """
    key = claims.rows[row]["key"]
    while np.uint64(0) < peer < np.uint64(_WIDE):
        peer *= np.uint64(10)
    was_abused = False
    spared_by = NONE
    while row != NONE and claims.rows[row]["key"] == key:
        claim = claims.rows[row]
        head = claims.rows[claim["head"]]
        applies = (scopes >> wide(claim["scope"])) & 1 == 1
        applies &= claim["shortest_ms"] <= length_ms <= claim["longest_ms"]
        applies &= claim["caller"] == 0 or claim["caller"] == caller
        if applies and claim["head"] != spared_by and claim["low"] <= peer <= claim["high"]:
            if claim["scope"] == SPARED:
                spared_by = wide(claim["head"])
            else:
                was_abused |= not head["is_habit"] and claim["last_ms"] == NEVER_MS
                if claim["first_ms"] <= end_ms <= min(claim["last_ms"], head["until_ms"]):
                    return wide(claim["head"]), was_abused
        row = wide(claim["next"])
    return NONE, was_abused


@inline
def has_lingering_attack(claims: Claims, key: np.uint64, at_ms: int) -> bool:
    row = first_claim(claims, key)
    while row != NONE and claims.rows[row]["key"] == key:
        if claims.rows[row]["lingers"] and at_ms <= claims.rows[row]["until_ms"]:
            return True
        row = wide(claims.rows[row]["next"])
    return False


@inline
def has_claim_of(claims: Claims, key: np.uint64, scope: int) -> bool:
    """Of an attack whose calls are no habit."""
    row = first_claim(claims, key)
    while row != NONE and claims.rows[row]["key"] == key:
        if claims.rows[row]["scope"] == scope and not claims.rows[row]["is_habit"]:
            return True
        row = wide(claims.rows[row]["next"])
    return False
